"""Conversion of sequences and batches, in any container, to arrays."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._util.arrays import (
    BoolArray,
    Float64Array,
    Int64Array,
    has_array_items,
    is_container_type,
    make_read_only,
    to_array,
)
from .._util.markers import MISSING

type SequenceLike = Iterable[object]
"""One sequence: a string, list, array, tensor, or pandas or pyarrow object."""
type Sequences = Iterable[SequenceLike]
"""Several sequences: a list of them, or an array whose first axis indexes them."""
type Observations = NDArray[Any]
"""Encoded observations: symbol codes (positions,), or real numbers (positions, features)."""

_MIN_FLOAT32_CELLS = 1 << 20


class ObservationError(ValueError):
    """An invalid observation. The message is `{subject} at position {position}{detail}`."""

    def __init__(self, position: int, detail: str, subject: str = "the observation") -> None:
        super().__init__(position, detail, subject)
        self.position, self.detail, self.subject = position, detail, subject

    def __str__(self) -> str:
        return f"{self.subject} at position {self.position}{self.detail}"

    def locate_in_batch(self, lengths: Int64Array) -> ValueError:
        """Return the error for concatenated sequences of `lengths`, naming the sequence."""
        index = int(np.searchsorted(np.cumsum(lengths), self.position, side="right"))
        position = self.position - int(lengths[:index].sum())
        return ValueError(f"sequence {index}: {self.subject} at position {position}{self.detail}")


def make_unwrapped_error(sequences: object) -> ValueError:
    """Return the error for a table or column that was passed as a list of sequences."""
    shape = getattr(sequences, "shape", None)
    actual = type(sequences).__name__ + ("" if shape is None else f" of shape {tuple(shape)}")
    return ValueError(
        f"sequences is one {actual}; expected a list of sequences. If X is a single sequence, "
        "pass [X]. If each row is a sequence, pass list(X), after X.to_numpy() for a DataFrame. "
        "For stacked sequences, pass np.split(X, np.cumsum(lengths)[:-1])"
    )


def parse_batch(sequences: Any) -> tuple[list[Any] | NDArray[Any], Int64Array]:
    """Return `sequences` as a list or an array of two or more dimensions, and their lengths."""
    batch = sequences
    if type(batch) is not list:
        if is_data_frame(batch) or not is_sequence(batch) or isinstance(batch, str | bytes):
            raise make_unwrapped_error(sequences)
        if getattr(batch, "ndim", 1) > 1 and is_container_type(type(batch)):
            array = to_array(batch, "sequences")
            return array, np.full(len(array), array.shape[1], np.int64)
        batch = batch.to_pylist() if hasattr(batch, "to_pylist") else list(batch)
    if batch and type(batch[0]) is tuple and len(batch[0]) == 2 and hasattr(batch[0][1], "iloc"):
        raise ValueError(
            "sequences holds the (key, group) pairs of a groupby, as list(X) does; expected a "
            "list of sequences. Pass [group for _, group in X], or [X] for one ungrouped table X"
        )
    try:
        return batch, np.fromiter(map(len, batch), np.int64, len(batch))
    except TypeError:
        raise make_unwrapped_error(sequences) from None


def is_sequence(value: object) -> bool:
    """Return whether `value` is an ordered iterable."""
    return isinstance(value, Iterable) and not isinstance(value, Set | Mapping)


def is_missing(item: object) -> bool:
    """Return whether `item` is MISSING, None, `pd.NA` or NaN."""
    if isinstance(item, (float, np.floating)):
        return bool(item != item)
    return item is MISSING or item is None or type(item).__name__ == "NAType"


def is_data_frame(value: object) -> bool:
    """Return whether `value` is a table with columns, from pandas, polars or pyarrow."""
    return hasattr(type(value), "columns")


def get_column_names(table: Any) -> tuple[str, ...] | None:
    """Return the column names of a data frame, if they are two or more distinct strings."""
    if not is_data_frame(table):
        return None
    names = tuple(table.column_names if hasattr(type(table), "column_names") else table.columns)
    is_named = len(set(names)) == len(names) > 1 and all(isinstance(n, str) for n in names)
    return tuple(map(str, names)) if is_named else None


def find_feature_names(sequences: object) -> tuple[str, ...] | None:
    """Return the column names of the first sequence in a list that has any."""
    if isinstance(sequences, list | tuple) and set(map(type, sequences)) - {np.ndarray, list, str}:
        return next(filter(None, map(get_column_names, sequences)), None)
    return None


def select_columns(table: Any, names: Sequence[str] | None) -> Any:
    """Return the columns `names` of `table`, in that order, if both have names."""
    actual = names and get_column_names(table)
    if not names or not actual or actual == names:
        return table
    if not set(names) <= set(actual):
        raise ValueError(
            f"the sequence has the columns {list(actual)}; expected {list(names)}. "
            "To match columns by position, pass an array, such as frame.to_numpy()"
        )
    return table.select(list(names)) if hasattr(type(table), "select") else table[list(names)]


def to_table(sequence: Any, feature_count: int | None, dtype: DTypeLike | None = None) -> Any:
    """Return `sequence` as an array (positions, features). One MISSING fills a whole row.

    `dtype` applies to a list only. A `feature_count` of None accepts any.
    """
    if type(sequence) is np.ndarray or is_container_type(type(sequence)):
        table = to_array(sequence, "sequence")
    elif isinstance(sequence, str | bytes) or not is_sequence(sequence):
        raise ValueError(f"expected a sequence of observations, not {type(sequence).__name__}")
    else:
        rows = list(sequence)
        try:
            table = to_array(rows, "sequence") if has_array_items(rows) else np.array(rows, dtype)
        except ValueError:
            table = np.fromiter(rows, object, len(rows))
    if table.dtype == object and table.ndim == 1:
        table = _stack_rows(table, feature_count)
    if table.ndim == 1:
        table = table.reshape(len(table), 1 if len(table) else feature_count or 1)
    if table.ndim != 2 or feature_count not in (None, table.shape[1]):
        expected = f"(positions, {feature_count or 'features'})"
        raise ValueError(f"a sequence must have shape {expected}, not {table.shape}")
    return table


def _stack_rows(rows: NDArray[Any], feature_count: int | None) -> NDArray[Any]:
    is_nested = [isinstance(row, list | tuple) or getattr(row, "ndim", 0) > 0 for row in rows]
    expected = feature_count or (len(rows[is_nested.index(True)]) if any(is_nested) else 1)
    table = np.empty((len(rows), expected), object)
    for position, row in enumerate(rows):
        actual = len(row) if is_nested[position] else expected if is_missing(row) else 1
        if actual != expected:
            raise ObservationError(position, f" has {actual} features, not {expected}")
        table[position] = to_array(row, "sequence") if is_container_type(type(row)) else row
    return table


def to_real_matrix(table: NDArray[Any], copy: bool) -> Observations:
    """Return `table` with a real dtype and NaN where missing: a read-only copy if `copy`."""
    if table.dtype == object:
        if not set(map(type, table.flat)) <= {int, float, bool, type(None)}:
            numbers = (_to_float(x, cell // table.shape[1]) for cell, x in enumerate(table.flat))
            table = np.fromiter(numbers, np.float64, table.size).reshape(table.shape)
    elif table.dtype.kind not in "fiub":
        raise ValueError(f"observations must be real numbers, not {table.dtype.name}")
    elif not copy:
        return table
    return make_read_only(table.astype(get_storage_dtype([table], table.size), order="C"))


def get_storage_dtype(arrays: Iterable[object], cell_count: int) -> type[np.floating]:
    """Return float32 if `arrays` are large and it holds them exactly, else float64."""
    if cell_count < _MIN_FLOAT32_CELLS:
        return np.float64
    dtypes = {getattr(array, "dtype", object) for array in arrays}
    return np.float32 if all(np.can_cast(dtype, np.float32) for dtype in dtypes) else np.float64


def _to_float(item: Any, position: int) -> float:
    if is_missing(item):
        return np.nan
    if isinstance(item, str | bytes | complex) or not hasattr(item, "__float__"):
        raise ObservationError(position, f" holds {item!r}, which is not a real number")
    return float(item)


def count_features(sequences: Sequences) -> int:
    """Return the number of features of the first observation that is not MISSING."""
    batch = parse_batch(sequences)[0]
    if isinstance(batch, np.ndarray) and batch.ndim == 2:
        raise make_unwrapped_error(sequences)
    for sequence in batch:
        table = to_table(sequence, None)
        if table.shape[1] > 1 or not all(map(is_missing, table.flat)):
            return int(table.shape[1])
    raise ValueError("sequences holds no observation to train on")


def check_rows(
    matrix: Float64Array, is_invalid: Callable[[Float64Array], BoolArray], reason: str
) -> None:
    """Raise `ObservationError` for the first row in which `is_invalid` marks a cell."""
    if np.count_nonzero(mask := is_invalid(matrix)):
        position = int(np.argwhere(mask)[0, 0])
        raise ObservationError(position, f" ({matrix[position].squeeze().tolist()}) {reason}")


def contains_nan(matrix: Float64Array) -> bool:
    """Return whether any cell is NaN, without a temporary array."""
    return bool(matrix.size and np.isnan(matrix.min()))
