"""Gaussian emissions whose mean is linear in covariates or in earlier observations."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import stats

from .._util.arrays import BoolArray, Float64Array, IntArray, make_read_only, to_array
from .._util.validation import validate_int
from .distributions import Distribution
from .estimation import NO_RULES, Rules
from .family import Family, smooth_posteriors
from .gaussian import CovarianceType, Gaussian
from .least_squares import compute_residual_moments, solve_constrained, solve_slopes
from .moments import Moments
from .observations import Sequences, count_features, to_table
from .parameters import Domain, validate_parameter


class Regression(Family[Moments], immutable=True):
    """Switching linear regression: `intercepts[s] + coefficients[s] @ covariates`, plus noise.

    An observation is missing whole or not at all.

    Args:
        intercepts: Shape (states, features), or (states,) for one feature.
        coefficients: Shape (states, features, covariates). With one feature, (states, covariates)
            or, for one covariate, (states,).
        covariances: Of the normal noise, as for `Gaussian`. If `"tied"`, all states share one.
        covariance_type: As for `Gaussian`.
        min_variance: As for `Gaussian`.

    Raises:
        ValueError: A shape is wrong, a value is not finite, or a covariance is invalid.
    """

    intercepts: Float64Array
    """Shape (states, features)."""
    coefficients: Float64Array
    """Shape (states, features, covariates)."""
    covariances: Float64Array
    """In the shape that `covariance_type` takes."""
    covariance_type: CovarianceType
    min_variance: float | None
    n_features: int
    is_stackable = True
    parameter_names: tuple[str, ...] = ("intercepts", "coefficients", "covariances")
    _noise: Gaussian
    """The distribution of an observation less its slopes' terms: its means are the intercepts."""
    _slopes: Float64Array
    """Shape (states, features, regressors): the coefficients, then those of the lags."""

    def __init__(
        self,
        intercepts: ArrayLike,
        coefficients: ArrayLike,
        covariances: ArrayLike,
        covariance_type: CovarianceType | None = None,
        *,
        min_variance: float | None = None,
    ) -> None:
        intercepts = validate_parameter(intercepts, "intercepts", (None, None))
        noise = Gaussian(intercepts, covariances, covariance_type, min_variance=min_variance)
        self._set_parameters(noise, _validate_slopes(coefficients, "coefficients", noise))

    def _set_parameters(self, noise: Gaussian, slopes: Float64Array) -> None:
        covariate_count = slopes.shape[2] - self.n_lags * noise.n_features
        self._set_attributes(
            intercepts=noise.means,
            coefficients=make_read_only(slopes)[:, :, :covariate_count],
            covariances=noise.covariances,
            covariance_type=noise.covariance_type,
            min_variance=noise.min_variance,
            collapse=noise.collapse,
            n_states=noise.n_states,
            n_features=noise.n_features,
            n_covariates=covariate_count,
            _noise=noise,
            _slopes=slopes,
        )

    @classmethod
    def blank(
        cls,
        n_states: int,
        sequences: Sequences,
        /,
        n_covariates: int = 0,
        covariance_type: CovarianceType = "diag",
        min_variance: float | None = None,
    ) -> Self:
        """Return zero coefficients, with the number of features of `sequences`."""
        if not n_covariates:
            raise ValueError("covariates is None; a Regression needs a table for each sequence")
        noise = Gaussian.blank(n_states, sequences, covariance_type)
        slopes = np.zeros((*noise.means.shape, n_covariates))
        return cls(
            noise.means, slopes, noise.covariances, covariance_type, min_variance=min_variance
        )

    def _to_regressors(self, covariates: ArrayLike | None, length: int | None) -> Float64Array:
        if covariates is None:
            raise ValueError(f"covariates is None; a {type(self).__name__} needs them")
        table = np.asarray(to_table(covariates, self._slopes.shape[2]), np.float64)
        if length not in (None, len(table)):
            raise ValueError(f"covariates has {len(table)} rows; expected {length}")
        return table

    def log_density(
        self, observations: Float64Array, covariates: Float64Array | None = None
    ) -> Float64Array:
        values = np.asarray(to_table(observations, self.n_features), np.float64)
        rows = np.vstack([self._to_regressors(covariates, len(values)).T, values.T])
        identity = np.broadcast_to(np.eye(self.n_features), (self.n_states, *[self.n_features] * 2))
        whitening, constants = self._noise.get_whitening()
        residuals = whitening @ np.concatenate([-self._slopes, identity], axis=2)
        whitened = residuals.reshape(-1, len(rows)) @ rows
        whitened -= (whitening @ self.intercepts[:, :, None]).reshape(-1, 1)
        with np.errstate(over="ignore"):
            squares = np.square(whitened, out=whitened).reshape(*self.intercepts.shape, -1)
        logs = np.empty((len(values), self.n_states))
        np.subtract(constants[:, None], squares.sum(axis=1), out=logs.T)
        return logs

    def statistics(
        self,
        observations: Float64Array,
        posteriors: Float64Array,
        covariates: Float64Array | None = None,
    ) -> Moments:
        """Return each state's weight, mean and scatter of the regressors and the features."""
        regressors = self._to_regressors(covariates, len(observations))
        rows = np.column_stack([*regressors.T, *observations.T])
        center = rows[:: len(rows) // 16 + 1].mean(axis=0) if len(rows) else np.zeros(rows.shape[1])
        return Moments.compute(rows, posteriors, np.tile(center, (self.n_states, 1)), True)

    def compute_initial_statistics(
        self, observations: Float64Array, posteriors: Float64Array, rng: np.random.Generator
    ) -> Moments:
        # A cluster with hardly more points than coefficients would fit them exactly.
        is_small = posteriors.sum(axis=0) < 3 * (observations.shape[1] + 1)
        smoothed = np.where(is_small, 10 * smooth_posteriors(posteriors), posteriors)
        return self.compute_statistics(observations, np.minimum(smoothed, 1))

    def get_clustering_features(
        self, observations: Float64Array, rng: np.random.Generator
    ) -> Float64Array:
        """Return what separates regimes: a pooled fit's residuals, its scores, or the levels."""
        values, regressors = self._split_covariates(observations)
        if not (is_used := ~np.isnan(observations).any(axis=1)).any():
            return values
        values, regressors = (a - a[is_used].mean(axis=0) for a in (values, regressors))
        slopes = np.linalg.lstsq(regressors[is_used], values[is_used])[0]
        residuals = values - regressors @ slopes
        scores = residuals[:, :1] * regressors[:, rng.integers(regressors.shape[1]), None]
        return (residuals, residuals, scores, values)[rng.integers(4)]

    def update(self, statistics: Moments, rules: Rules = NO_RULES) -> Self:
        names = [name for name in self.parameter_names if name != "covariances"]
        if all(rules[name].is_unconstrained for name in names):
            slopes = solve_slopes(statistics, self._slopes)
        else:
            blocks = [(self.parameters[name], rules[name]) for name in names]
            slopes = solve_constrained(statistics, self._noise.get_whitening()[0], blocks)
        noise_rules = Rules(means=rules["intercepts"], covariances=rules["covariances"])
        moments = compute_residual_moments(statistics, slopes, self.covariance_type)
        family = object.__new__(type(self))
        family._set_attributes(**vars(self))
        family._set_parameters(self._noise.update(moments, noise_rules), slopes)
        return family

    def count_parameters(self, rules: Rules) -> int:
        noise_rules = Rules(means=rules["intercepts"], covariances=rules["covariances"])
        slopes = (rules[n].count_free(self.parameters[n].size) for n in self.parameter_names[1:-1])
        return self._noise.count_parameters(noise_rules) + sum(slopes)

    def get_domain(self, name: str) -> Domain:
        return self._noise.get_domain(name)

    def find_limited_cells(self, name: str) -> BoolArray:
        mask = self._noise.find_limited_cells(name if name == "covariances" else "means")
        return np.broadcast_to(mask.T, self.parameters[name].T.shape).T

    def make_distribution(self, covariates: Float64Array | None = None) -> Distribution:
        regressors = self._to_regressors(covariates, None)
        means = self.intercepts + np.tensordot(regressors, self._slopes, (1, 2))
        distribution: Distribution = stats.norm(means, self._noise.compute_deviations())
        return distribution

    @property
    def full_covariances(self) -> Float64Array:
        """The covariances as (states, features, features), whatever their type. Read-only."""
        return self._noise.full_covariances

    def sample(
        self, states: IntArray, rng: np.random.Generator, covariates: Float64Array | None = None
    ) -> Float64Array:
        terms = np.matvec(self.coefficients[states], self._to_regressors(covariates, len(states)))
        return np.asarray(self._noise.sample(states, rng) + terms)


class Autoregression(Regression, immutable=True):
    """Switching (vector) autoregression: a `Regression` on the previous `order` observations.

    The mean is `intercepts[s] + sum(lag_coefficients[s, k] @ x[t - 1 - k])`, plus any covariates'
    terms. The first `order` observations of a sequence, and those after a missing one, are
    conditioned on: they have a state, and add nothing to the likelihood.

    Args:
        intercepts: Shape (states, features), or (states,) for one feature.
        lag_coefficients: Shape (states, order, features, features). With one feature,
            (states, order) or, for order one, (states,).
        covariances: As for `Regression`.
        covariance_type: As for `Regression`.
        coefficients: Of any covariates, as for `Regression`.
        min_variance: As for `Regression`.

    Raises:
        ValueError: A shape is wrong, a value is not finite, or a covariance is invalid.
    """

    lag_coefficients: Float64Array
    """Shape (states, order, features, features)."""
    order: int
    """The number of lags."""
    is_stackable = True

    def __init__(
        self,
        intercepts: ArrayLike,
        lag_coefficients: ArrayLike,
        covariances: ArrayLike,
        covariance_type: CovarianceType | None = None,
        *,
        coefficients: ArrayLike | None = None,
        min_variance: float | None = None,
    ) -> None:
        intercepts = validate_parameter(intercepts, "intercepts", (None, None))
        noise = Gaussian(intercepts, covariances, covariance_type, min_variance=min_variance)
        lags, feature_count = to_array(lag_coefficients, "lag_coefficients"), noise.n_features
        if feature_count == 1 and lags.ndim in (1, 2):
            lags = lags.reshape(len(lags), -1, 1, 1)
        shape = noise.n_states, None, feature_count, feature_count
        lags = validate_parameter(lags, "lag_coefficients", shape)
        slopes, names = _flatten_lags(lags), ["intercepts", "lag_coefficients", "covariances"]
        if coefficients is not None and np.size(coefficients):
            slopes = np.dstack([_validate_slopes(coefficients, "coefficients", noise), slopes])
            names.insert(1, "coefficients")
        self._set_attributes(
            order=lags.shape[1], n_lags=lags.shape[1], parameter_names=tuple(names)
        )
        self._set_parameters(noise, slopes)

    def _set_parameters(self, noise: Gaussian, slopes: Float64Array) -> None:
        super()._set_parameters(noise, slopes)
        lags = slopes[:, :, self.n_covariates :].reshape(*noise.means.shape, self.order, -1)
        self._set_attributes(lag_coefficients=lags.swapaxes(1, 2))

    @classmethod
    def blank(
        cls,
        n_states: int,
        sequences: Sequences,
        /,
        n_covariates: int = 0,
        covariance_type: CovarianceType = "diag",
        min_variance: float | None = None,
        order: int = 1,
    ) -> Self:
        """Return zero coefficients, with the number of features of `sequences`."""
        noise = Gaussian.blank(n_states, sequences, covariance_type)
        return cls(
            noise.means,
            np.zeros((n_states, validate_int("order", order), *[count_features(sequences)] * 2)),
            noise.covariances,
            covariance_type,
            coefficients=np.zeros((*noise.means.shape, n_covariates)),
            min_variance=min_variance,
        )

    @property
    def lag_matrices(self) -> Float64Array:
        """`lag_coefficients` side by side, as (states, features, order * features). Read-only."""
        return self._slopes[:, :, self.n_covariates :]

    def sample(
        self, states: IntArray, rng: np.random.Generator, covariates: Float64Array | None = None
    ) -> Float64Array:
        """Return one sequence. It starts from its first state's long-run mean, if there is one."""
        values, matrices = self._noise.sample(states, rng), self.lag_matrices
        if self.n_covariates:
            values += np.matvec(self.coefficients[states], to_table(covariates, self.n_covariates))
        history = np.zeros(matrices.shape[2])
        if len(states):
            total = self.lag_coefficients[states[0]].sum(axis=0)
            if abs(np.linalg.eigvals(total)).max() < 1:
                mean = np.linalg.solve(np.eye(len(total)) - total, self.intercepts[states[0]])
                history = np.tile(mean, self.order)
        for row, state in zip(values, states.tolist(), strict=True):
            row += matrices[state] @ history
            history = np.concatenate([row, history[: -self.n_features]])
        return values


def _flatten_lags(lags: Float64Array) -> Float64Array:
    return lags.swapaxes(1, 2).reshape(len(lags), lags.shape[2], -1)


def _validate_slopes(values: ArrayLike, name: str, noise: Gaussian) -> Float64Array:
    array = to_array(values, name)
    if noise.n_features == 1 and array.ndim in (1, 2):
        array = array.reshape(len(array), 1, -1)
    return validate_parameter(array, name, (*noise.means.shape, None))
