"""Forecasts of states and observations."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import overload

import numpy as np
lazy from scipy.special import logsumexp

from .._util.arrays import Float64Array, make_read_only
from .._util.memory import require_memory
from .._util.validation import validate_int
from ..emissions import Family
from ..emissions.observations import SequenceLike, Sequences, is_sequence
from ..emissions.parameters import compute_logs
from ..models.hmm import HMM
from ..streams import Filter
from ..trellis import Batch, Trellis
from ..trellis.mixed import map_mixed_batch
from .autoregression import AutoregressiveForecast
from .filtering import get_model, get_observations


@dataclass(frozen=True, eq=False)
class Forecast:
    """The distribution at each of the next `horizon` positions, given the sequence so far."""

    model: HMM
    """The model that made it."""
    state_probabilities: Float64Array
    """Shape (horizon, emitting states). The first row is one step ahead."""
    _covariates: Float64Array = field(repr=False)
    _autoregression: AutoregressiveForecast | None = field(repr=False)

    @cached_property
    def means(self) -> Float64Array:
        """The expected observations, as (horizon, features).

        A categorical feature has a column for each symbol, which holds its probability. An angle
        has its circular mean.

        Raises:
            ValueError: The family does not define `make_distribution`.
        """
        if self._autoregression:
            return make_read_only(self._autoregression.compute_means())
        family: Family = self.model.family
        return make_read_only(family.compute_means(self.state_probabilities, self._covariates))

    def log_density(self, x: object) -> Float64Array:
        """Return the log density, or log probability, of `x` at each step.

        Args:
            x: One observation, as a scalar or (features,); or a sequence of n candidates.

        Returns:
            Shape (horizon,) for one observation, and otherwise (horizon, n).

        Raises:
            ValueError: An observation is invalid.
            TooLargeError: The model is autoregressive, and has too many paths over the horizon.
        """
        family, logs = self.model.family, compute_logs(self.state_probabilities)
        is_single = self._is_one_observation(x)
        values = family.encode([x] if is_single else x)[0]
        if self._autoregression:
            result = self._autoregression.compute_log_densities(values)
        elif family.n_covariates:
            tables = (np.hstack([values, np.tile(z, (len(values), 1))]) for z in self._covariates)
            scores = np.array(list(map(family.compute_log_scores, tables)))
            result = logsumexp(logs[:, None] + scores, axis=2)
        else:
            result = logsumexp(logs[:, None] + family.compute_log_scores(values), axis=2)
        return result[:, 0] if is_single else result

    def _is_one_observation(self, x: object) -> bool:
        family = self.model.family
        if not is_sequence(x) or getattr(x, "ndim", 1) == 0:
            return True
        if hasattr(family, "symbols"):
            return isinstance(x, str | bytes | tuple) and x in family.symbols
        return np.asarray(x, object).shape == (family.n_features,)

    def __repr__(self) -> str:
        return f"<Forecast of {len(self.state_probabilities):,} steps>"


@overload
def forecast(
    trellis: Trellis,
    horizon: int = 1,
    *,
    covariates: SequenceLike | None = None,
    transition_covariates: SequenceLike | None = None,
) -> Forecast: ...
@overload
def forecast(
    trellis: Batch,
    horizon: int = 1,
    *,
    covariates: Sequences | None = None,
    transition_covariates: Sequences | None = None,
) -> list[Forecast]: ...
@map_mixed_batch("covariates", "transition_covariates")
def forecast(
    trellis: Trellis | Batch,
    horizon: int = 1,
    *,
    covariates: SequenceLike | None = None,
    transition_covariates: SequenceLike | None = None,
) -> Forecast | list[Forecast]:
    """Forecast the positions after a sequence. With END, each step assumes that it is reached.

    Args:
        trellis: From `model.trellis` or `model.batch`.
        horizon: The number of steps.
        covariates: Shape (horizon, covariates), if the emissions read any: those of the forecast
            positions. A batch takes a list.
        transition_covariates: The same, if the transitions read any. Row 0 belongs to the last
            observed position, as it drives the first step.

    Returns:
        The forecast, or a list of them for a batch.

    Raises:
        ValueError: An argument is invalid, or the model cannot emit `horizon` more observations.
        NoPathError: A sequence has probability zero.
    """
    model, horizon = get_model(trellis), validate_int("horizon", horizon)
    require_memory(24 * horizon * model.family.n_states, "the forecast")
    if isinstance(trellis, Trellis):
        return _forecast_sequence(model, trellis, horizon, covariates, transition_covariates)
    tables = [
        [None] * len(trellis) if t is None else list(t) for t in (covariates, transition_covariates)
    ]
    if any(len(table) != len(trellis) for table in tables):
        raise ValueError(f"expected a list of covariates for each of the {len(trellis)} sequences")
    return [
        _forecast_sequence(model, s, horizon, *t) for s, *t in zip(trellis, *tables, strict=True)
    ]


def _forecast_sequence(
    model: HMM,
    trellis: Trellis,
    horizon: int,
    covariates: SequenceLike | None,
    transition_covariates: SequenceLike | None,
) -> Forecast:
    table, drivers, _ = model.parse_future_covariates(covariates, transition_covariates, horizon)
    table = np.empty((horizon, 0)) if table is None else table
    if model.transition_regression is None or drivers is None:
        matrices = [model.transition_matrix] * horizon
    elif not len(trellis) or np.isnan(drivers).any():
        raise ValueError(
            "transition_covariates has a missing value, or trellis is empty; "
            "expected a complete row for the last observed position and each later one"
        )
    else:
        matrices = list(
            np.exp(model.transition_regression.compute_log_matrices(model.graph, drivers))
        )
    if len(trellis):
        current = Filter(model.graph).feed(trellis).probabilities()
    else:
        current, matrices[0] = np.ones(1), model.start_probabilities[None]
    rows = [current]
    for step, matrix in enumerate(matrices, 1):
        if not (row := rows[-1] @ matrix).any():
            raise ValueError(f"horizon is {horizon}, but every path ends before step {step}")
        rows.append(row / row.sum())
    autoregression = None
    if model.family.n_lags:
        history = get_observations(trellis)
        autoregression = AutoregressiveForecast(model.family, history, current, matrices, table)
    return Forecast(model, make_read_only(np.array(rows[1:])), table, autoregression)
