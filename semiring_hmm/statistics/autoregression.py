"""Exact forecasts of a switching autoregression, whose observations feed back."""

from collections.abc import Sequence

import numpy as np
lazy from scipy.special import logsumexp

from .._util.arrays import Float64Array
from ..builders.shared import Shared
from ..emissions import Autoregression, Family, Gaussian
from ..errors import TooLargeError

_MAX_CELLS = 1 << 23
"""A limit on the cells of the covariances of all state paths."""
_CHUNK_CELLS = 1 << 21


class AutoregressiveForecast:
    """The companion form `lags' = offsets[step, state] + dynamics[state] @ lags + noise`."""

    def __init__(
        self,
        family: Family,
        history: Float64Array,
        filtered: Float64Array,
        matrices: Sequence[Float64Array],
        covariates: Float64Array,
    ) -> None:
        """`history` is encoded; `filtered` (states,) and each of `matrices` follow it."""
        rows = family.get_parameter_rows()
        family = family.family if isinstance(family, Shared) else family
        if not isinstance(family, Autoregression):
            raise ValueError(f"{family!r} has lags; forecasts expect an Autoregression")
        self._feature_count, size = family.n_features, family.order * family.n_features
        features = slice(family.n_features)
        self._lags = history[::-1][: family.order, features].ravel()
        if len(self._lags) < size or np.isnan(self._lags).any():
            raise ValueError(
                f"a forecast of order {family.order} needs that many last observations, with none "
                "missing; end the sequence at its last complete ones"
            )
        self._filtered, self._matrices = filtered, matrices
        self._dynamics = np.tile(np.eye(size, k=-family.n_features), (len(rows), 1, 1))
        self._dynamics[:, features] = family.lag_matrices[rows]
        self._noise = np.zeros_like(self._dynamics)
        self._noise[:, features, features] = family.full_covariances[rows]
        self._offsets = np.zeros((len(matrices), len(rows), size))
        terms = np.tensordot(covariates, family.coefficients[rows], (1, 2))
        self._offsets[:, :, features] = family.intercepts[rows] + terms

    def compute_means(self) -> Float64Array:
        """Return the means (horizon, features), from the mean of the lags within each state."""
        weights, sums, means = self._filtered, np.outer(self._filtered, self._lags), []
        for matrix, offsets in zip(self._matrices, self._offsets, strict=True):
            weights = weights @ matrix
            sums = weights[:, None] * offsets + np.matvec(self._dynamics, matrix.T @ sums)
            weights, sums = weights / weights.sum(), sums / weights.sum()
            means.append(sums.sum(axis=0)[: self._feature_count])
        return np.array(means)

    def compute_log_densities(self, values: Float64Array) -> Float64Array:
        """Return the log densities (horizon, n) of `values`: a Gaussian for each path of states."""
        weights, means = self._filtered[None], self._lags[None]
        covariances, features = np.zeros((1, *self._noise.shape[1:])), slice(self._feature_count)
        result = np.zeros((len(self._matrices), len(values)))
        for step, matrix in enumerate(self._matrices):
            weights = weights @ matrix
            paths, states = np.nonzero(weights)
            if len(paths) * max(covariances[0].size, len(matrix), 8) > _MAX_CELLS:
                raise TooLargeError(
                    f"the density at step {step + 1} is a mixture of {len(paths):,} paths; "
                    f"expected a horizon of at most {step} for log_density"
                )
            masses, dynamics = weights[paths, states] / weights.sum(), self._dynamics[states]
            means = self._offsets[step, states] + np.matvec(dynamics, means[paths])
            covariances = dynamics @ covariances[paths] @ dynamics.mT + self._noise[states]
            weights = np.eye(len(matrix))[states] * masses[:, None]
            mixture = Gaussian(means[:, features], covariances[:, features, features], "full")
            chunk_length = _CHUNK_CELLS // len(paths) + 1
            for start in range(0, len(values), chunk_length):
                logs = mixture.compute_log_scores(values[start : start + chunk_length])
                result[step, start : start + chunk_length] = logsumexp(logs, axis=1, b=masses)
        return result
