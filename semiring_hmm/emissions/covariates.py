"""Covariates: known numbers at each position, on which emissions or transitions depend."""

from collections.abc import Sequence

import numpy as np

from .._util.arrays import BoolArray, Float64Array, Int64Array, make_read_only
from .observations import (
    ObservationError,
    Observations,
    Sequences,
    check_rows,
    find_feature_names,
    parse_batch,
    select_columns,
    to_real_matrix,
    to_table,
)


def parse_covariates(
    covariates: Sequences | None,
    name: str,
    lengths: Int64Array | None = None,
    column_count: int | None = None,
    column_names: Sequence[str] | None = None,
) -> Float64Array:
    """Return a table for each sequence as one new array (positions, columns). It may hold NaN.

    Args:
        covariates: A list of tables (positions, columns), or (positions,) for one column.
        name: The parameter's name, for error messages.
        lengths: The length of each sequence. None accepts any.
        column_count: The number of columns that the model reads. None accepts any.
        column_names: The names to which a data frame's columns are matched.

    Raises:
        ValueError: `covariates` is absent, is not read by the model, or has the wrong shape.
    """
    if covariates is None:
        if column_count or lengths is None:
            raise ValueError(f"{name} is None; this model reads {column_count} at each position")
        return np.empty((int(lengths.sum()), 0))
    if column_count == 0:
        raise ValueError(f"{name} is given; this model reads none")
    try:
        tables = parse_batch(covariates)[0]
    except ValueError:
        tables = None
    if tables is None or getattr(tables, "ndim", 3) == 2:
        raise ValueError(f"{name} is one table; expected a list with one for each sequence, as [X]")
    if lengths is not None and len(tables) != len(lengths):
        raise ValueError(
            f"{name} has {len(tables)} tables; expected {len(lengths)}, one for each sequence"
        )
    column_names, parts = column_names or find_feature_names(tables), []
    for index, table in enumerate(tables):
        try:
            table = to_table(select_columns(table, column_names), column_count)
            parts.append(part := np.asarray(to_real_matrix(table, False), np.float64))
            check_rows(part, np.isinf, "is infinite")
        except ValueError as error:
            if isinstance(error, ObservationError):
                error.subject = "the row"
            raise ValueError(f"{name} of sequence {index}: {error}") from None
        if lengths is not None and len(part) != lengths[index]:
            raise ValueError(
                f"{name} of sequence {index} has {len(part)} rows; expected {lengths[index]}, "
                "one for each position"
            )
        column_count = part.shape[1]
    return np.concatenate(parts or [np.empty((0, column_count or 0))])


def require_aligned(sequences: object, covariates: object, transition_covariates: object) -> None:
    """Raise `ValueError` if a table has the pandas index of its sequence in another order."""
    for name, tables in (
        ("covariates", covariates),
        ("transition_covariates", transition_covariates),
    ):
        if not (isinstance(tables, list | tuple) and isinstance(sequences, list | tuple)):
            continue
        for index, pair in enumerate(zip(sequences, tables, strict=False)):
            if not all(hasattr(item, "iloc") for item in pair):
                continue
            expected, actual = (item.index for item in pair)
            if (
                not actual.equals(expected)
                and actual.isin(expected).all()
                and expected.isin(actual).all()
            ):
                raise ValueError(
                    f"{name} of sequence {index} has the sequence's index in another order. To "
                    "match rows by index, use .reindex(sequence.index); by position, .to_numpy()"
                )


def require_present(
    covariates: Float64Array, is_used: BoolArray, name: str, lengths: Int64Array, advice: str = ""
) -> None:
    """Raise `ValueError` if a row of the concatenated `covariates` is used and holds a NaN."""
    if (is_invalid := np.isnan(covariates).any(axis=1) & is_used).any():
        detail = f" has a missing value; expected a number in each column{advice}"
        error = ObservationError(int(is_invalid.argmax()), detail, f"the row of {name}")
        raise error.locate_in_batch(lengths)


def append_covariates(
    observations: Observations, covariates: Float64Array, lengths: Int64Array, order: int
) -> Float64Array:
    """Return rows of an observation, its `covariates` and the previous `order` observations.

    A previous observation is NaN where it would precede its sequence.
    """
    lags = []
    positions = np.arange(len(observations)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    for lag in range(1, order + 1):
        lags.append(np.where(positions[:, None] < lag, np.nan, np.roll(observations, lag, axis=0)))
    is_used = ~np.isnan(observations).all(axis=1) & (positions >= order)
    advice = ". Drop that position, or mark its observation as missing too"
    require_present(covariates, is_used, "covariates", lengths, advice)
    return make_read_only(np.hstack([observations, covariates, *lags], dtype=np.float64))
