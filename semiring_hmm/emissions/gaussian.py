"""Gaussian emissions."""

import math
from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy import stats
lazy from scipy.sparse import block_diag, csr_array
lazy from scipy.sparse.linalg import spsolve

from .._util.arrays import BoolArray, Float64Array, IntArray, make_read_only, to_array
from .._util.validation import validate_float
from ..backends import Backend
from . import kernels
from .covariance import (
    Covariances,
    clip_eigenvalues,
    factorize_if_regular,
    floor_covariances,
    get_diagonals,
)
from .distributions import Distribution
from .estimation import NO_RULES, Rule, Rules, estimate_means
from .family import Family, smooth_posteriors
from .moments import Moments
from .observations import Sequences, contains_nan, count_features
from .parameters import Domain, validate_parameter

type CovarianceType = Literal["spherical", "diag", "full", "tied"]

_SYMMETRY_TOLERANCE = 1e-4
"""In units of correlation. It admits a matrix that was computed in float32."""


class Gaussian(Family[Moments], immutable=True):
    """Multivariate normal observations. Missing features are integrated out.

    Args:
        means: Shape (states, features), or (states,) for one feature.
        covariances: Variances, never standard deviations. The shape is (states,) if spherical,
            (states, features) if diag, (states, features, features) if full, and
            (features, features) if tied.
        covariance_type: By default, the type other than tied that has the shape of `covariances`.
        min_variance: The lowest variance, in any direction, that training may give.

    Raises:
        ValueError: A shape is wrong, a value is not finite, or a covariance is not symmetric and
            positive definite.
    """

    means: Float64Array
    """Shape (states, features)."""
    covariances: Float64Array
    """In the shape that `covariance_type` takes."""
    covariance_type: CovarianceType
    min_variance: float | None
    n_features: int
    handles_missing = True
    is_stackable = True
    parameter_names = ("means", "covariances")
    _is_full: bool
    """Whether a state has a matrix, as opposed to a row of variances."""
    _per_state: Covariances
    _terms: kernels.ScoreTerms

    def __init__(
        self,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: CovarianceType | None = None,
        *,
        min_variance: float | None = None,
    ) -> None:
        means = validate_parameter(means, "means", (None, None))
        (state_count, feature_count), values = means.shape, to_array(covariances, "covariances")
        covariance_type = resolve_covariance_type(covariance_type, values.ndim, feature_count)
        shape = get_covariance_shape(means.shape, covariance_type)
        # A mixture ties the components of each state, so it has a matrix for each run of rows.
        if covariance_type == "tied" and values.ndim == 3 and not state_count % (len(values) or 1):
            shape = (len(values), *shape)
        values = validate_parameter(values, "covariances", shape)
        if min_variance is not None:
            min_variance = validate_float("min_variance", min_variance, positive=True)
        self._set_attributes(
            n_states=state_count,
            n_features=feature_count,
            covariance_type=covariance_type,
            min_variance=min_variance,
            _is_full=covariance_type in ("full", "tied"),
        )
        if self._is_full and _check_symmetry(self._expand(values)) > 1e-8:
            values = (values + values.swapaxes(-1, -2)) / 2
        per_state = self._expand(values)
        self._set_parameters(means, values, Covariances(per_state, _factorize(per_state)))

    def _set_parameters(
        self, means: Float64Array, covariances: Float64Array, per_state: Covariances
    ) -> None:
        self._set_attributes(
            means=make_read_only(means),
            covariances=make_read_only(covariances),
            _per_state=per_state,
            _terms=_make_score_terms(means, per_state.roots),
        )

    def _expand(self, covariances: NDArray[Any]) -> NDArray[Any]:
        """Repeat an array shaped as `covariances`, to give each state a matrix or a whole row."""
        if self._is_full:
            matrices = covariances.reshape(-1, self.n_features, self.n_features)
            return matrices.repeat(self.n_states // len(matrices), axis=0)
        is_spherical = covariances.ndim == 1
        return covariances[:, None].repeat(self.n_features, 1) if is_spherical else covariances

    @classmethod
    def blank(
        cls,
        n_states: int,
        sequences: Sequences,
        /,
        covariance_type: CovarianceType = "diag",
        min_variance: float | None = None,
    ) -> Self:
        """Return standard normal distributions, with the number of features of `sequences`."""
        means = np.zeros((n_states, count_features(sequences)))
        covariances = make_identity_covariances(means.shape, covariance_type)
        return cls(means, covariances, covariance_type, min_variance=min_variance)

    @property
    def full_covariances(self) -> Float64Array:
        """The covariances as (states, features, features), whatever their type. Read-only."""
        values = self._per_state.values
        identity = np.eye(self.n_features)
        return make_read_only(values.copy() if self._is_full else values[:, :, None] * identity)

    def log_density(self, observations: Float64Array) -> Float64Array:
        if not self._is_full:
            return kernels.compute_scores(kernels.DIAGONAL, observations, self._terms)[0]
        logs = kernels.compute_scores(kernels.TRIANGULAR, observations, self._terms)[0]
        for rows, is_observed in _group_by_missing_pattern(observations):
            logs[rows] = 0
            if is_observed.any():
                # QR gives the marginal's Cholesky factor without squaring the condition number.
                upper = np.linalg.qr(self._per_state.roots[:, is_observed].swapaxes(1, 2), "r")
                terms = _make_score_terms(self.means[:, is_observed], upper.swapaxes(1, 2))
                observed = observations[rows][:, is_observed]
                logs[rows] = kernels.compute_scores(kernels.TRIANGULAR, observed, terms)[0]
        return logs

    def _device_log_density(self, observations: Float64Array, backend: Backend) -> Float64Array:
        centers, slopes, constants = map(backend.from_host, self._terms)
        offsets = observations[:, None, :] - centers
        whitened = np.einsum("kij,tkj->tki", slopes, offsets) if self._is_full else offsets * slopes
        logs: Float64Array = constants.sum(axis=1) - (whitened * whitened).sum(axis=2)
        return np.where(np.isnan(logs), -np.inf, logs)  # NaN comes from an overflow

    def _device_statistics(
        self, observations: Float64Array, posteriors: Float64Array, backend: Backend
    ) -> Moments:
        weights = posteriors.sum(axis=0)[:, None]
        means = posteriors.T @ observations.astype(np.float64) / np.where(weights > 0, weights, 1)
        offsets = (observations[:, None, :] - means).swapaxes(0, 1)
        weighted = offsets * posteriors.T[:, :, None]
        scatter = (
            weighted.swapaxes(1, 2) @ offsets if self._is_full else (weighted * offsets).sum(axis=1)
        )
        return Moments(*map(backend.to_host, (weights + 0 * means, means, scatter)))

    def statistics(self, observations: Float64Array, posteriors: Float64Array) -> Moments:
        """Return each state's weight, mean and scatter."""
        if not (self._is_full and contains_nan(observations)):
            return Moments.compute(observations, posteriors, self.means, self._is_full)
        complete = ~np.isnan(observations).any(axis=1)
        moments = Moments.compute(observations[complete], posteriors[complete], self.means, True)
        for rows, is_observed in _group_by_missing_pattern(observations):
            if is_observed.any():
                observed = observations[rows][:, is_observed]
                moments += self._impute_moments(observed, posteriors[rows], is_observed)
        return moments

    def _impute_moments(
        self, observed: Float64Array, posteriors: Float64Array, is_observed: BoolArray
    ) -> Moments:
        """Return the expected moments of all the features, given the `observed` ones."""
        roots, observed_count = self._per_state.roots, observed.shape[1]
        centers = np.ascontiguousarray(self.means[:, is_observed])
        moments = Moments.compute(observed, posteriors, centers, True)
        # In this basis of the noise, the observed features depend on the first coordinates only.
        basis, upper = np.linalg.qr(roots[:, is_observed].swapaxes(1, 2), "complete")
        explained, residual = np.split(roots @ basis, [observed_count], axis=2)
        regression = np.linalg.solve(upper[:, :observed_count], explained.swapaxes(1, 2))
        regression[:, :, is_observed], residual[:, is_observed] = np.eye(observed_count), 0
        transposed, weights = regression.swapaxes(1, 2), moments.weights[:, :1]
        unexplained = residual @ residual.swapaxes(1, 2)
        return Moments(
            weights * np.ones(self.n_features),
            self.means + np.einsum("ks,ksf->kf", moments.means - centers, regression),
            transposed @ moments.scatter @ regression + weights[:, :, None] * unexplained,
        )

    def compute_expected_statistics(self, visit_count: float) -> Moments:
        return Moments(np.ones_like(self.means), self.means, self._per_state.values) * visit_count

    def compute_initial_statistics(
        self, observations: Float64Array, posteriors: Float64Array, rng: np.random.Generator
    ) -> Moments:
        # Only a cluster without a variance is smoothed: a far state or outlier would swamp others.
        moments = self.statistics(observations, posteriors)
        is_collapsed = self.update(moments)._per_state.is_collapsed
        if not (is_spike := (is_collapsed & ~is_collapsed.all(axis=0)).any(axis=1)).any():
            return moments
        smoothed = np.where(is_spike, smooth_posteriors(posteriors), posteriors)
        return self.statistics(observations, smoothed)

    def update(self, statistics: Moments, rules: Rules = NO_RULES) -> Gaussian:
        means, rule = self._estimate_means(statistics, rules["means"]), rules["covariances"]
        covariances = self._estimate_covariances(statistics, means, rule)
        values, collapse = self._expand(covariances), None
        per_state = None if self.collapse else factorize_if_regular(values, means)
        if per_state is None:
            cells = self._expand(np.arange(covariances.size).reshape(covariances.shape))
            groups = rule.get_cells(covariances.size)[1][cells]
            groups = groups.diagonal(0, 1, 2) if self._is_full else groups
            _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
            per_state, collapse = floor_covariances(
                values, self._per_state, statistics, first[inverse]
            )
            covariances = np.empty_like(covariances)
            covariances.put(cells, per_state.values)
        family = object.__new__(Gaussian)
        family.__dict__.update(self.__dict__, collapse=None if self.min_variance else collapse)
        family._set_parameters(means, covariances, per_state)
        return family

    def _estimate_covariances(
        self, moments: Moments, means: Float64Array, rule: Rule
    ) -> Float64Array:
        scatter = moments.compute_scatter(means)
        weights = moments.weights
        previous = self.covariances
        if self._is_full:
            self._check_whole_matrices(rule)
            scatter = (scatter + scatter.swapaxes(1, 2)) / 2  # removes rounding asymmetry
            weights = weights[:, :1].repeat(scatter[0].size, axis=1).reshape(scatter.shape)
            if self.covariance_type == "tied":
                shape = (*previous.shape[:-2], -1, *scatter.shape[1:])
                scatter, weights = scatter.reshape(shape).sum(-3), weights.reshape(shape).sum(-3)
        elif self.covariance_type == "spherical":
            scatter, weights = scatter.sum(axis=1), weights.sum(axis=1)
        estimates = estimate_means(scatter, weights, previous, rule)
        if np.count_nonzero(np.isfinite(estimates)) < estimates.size:
            raise ValueError("a variance overflows float64; rescale the observations")
        if self.min_variance is None:
            return estimates
        is_unchanged = estimates == previous
        if not self._is_full:
            return np.where(is_unchanged, previous, np.maximum(estimates, self.min_variance))
        clipped = clip_eigenvalues(estimates, self.min_variance)
        return np.where(is_unchanged.all(axis=(-1, -2), keepdims=True), previous, clipped)

    def _estimate_means(self, moments: Moments, rule: Rule) -> Float64Array:
        """Maximise at the current covariances, which matter only for frozen or tied means."""
        if rule.is_unconstrained:
            if np.count_nonzero(moments.weights) == moments.weights.size:
                return moments.means
            return np.where(moments.weights > 0, moments.means, self.means)
        if not self._is_full:
            precisions = moments.weights / self._per_state.values
            return estimate_means(precisions * moments.means, precisions, self.means, rule)
        is_free, groups = rule.get_cells(self.means.size)
        is_free = is_free & (np.bincount(groups, moments.weights.ravel())[groups] > 0)
        means = self.means.flatten()
        if is_free.any():
            _, first, inverse = np.unique(groups[is_free], return_index=True, return_inverse=True)
            means[is_free] = means[is_free][first][inverse]
            cells = (np.ones(len(inverse)), (np.flatnonzero(is_free), inverse))
            design = csr_array(cells, shape=(len(means), len(first)))
            precisions = moments.weights[:, :1, None] * np.linalg.inv(self._per_state.values)
            weighted = design.T @ block_diag(list(map(csr_array, precisions)), "csr")
            residuals = moments.means.ravel() - means
            means += design @ spsolve((weighted @ design).tocsc(), weighted @ residuals)
        return means.reshape(self.means.shape)

    def _check_whole_matrices(self, rule: Rule) -> None:
        if rule.is_unconstrained:
            return
        (is_free, groups), shape = rule.get_cells(self.covariances.size), (-1, self.n_features**2)
        is_free, groups = is_free.reshape(shape), groups.reshape(shape)
        sizes = np.bincount(groups.ravel())[groups]
        index_sums = np.bincount(groups.ravel(), np.indices(groups.shape)[1].ravel())[groups]
        if (
            (is_free != is_free[:, :1]).any()
            or (sizes != sizes[:, :1]).any()
            or (index_sums != sizes * np.arange(groups.shape[1])).any()
        ):
            raise ValueError(
                "frozen or tied names single entries of covariances; "
                f"a {self.covariance_type} covariance is frozen or tied whole"
            )

    def get_domain(self, name: str) -> Domain:
        if name != "covariances":
            return "real"
        return "covariance" if self._is_full else "positive"

    def find_limited_cells(self, name: str) -> BoolArray:
        values, is_collapsed = self._per_state.values, self._per_state.is_collapsed
        is_limited = np.broadcast_to(is_collapsed, self.means.shape)
        if name == "means":
            return is_limited
        variances = np.linalg.eigvalsh(values) if self._is_full else values
        is_limited = is_limited | (variances <= (self.min_variance or 0) * (1 + 1e-6))
        cells = self._expand(np.arange(self.covariances.size).reshape(self.covariances.shape))
        mask = np.zeros(self.covariances.shape, bool)
        mask.put(cells[is_limited.any(axis=1) if self._is_full else is_limited], True)
        return mask

    def make_distribution(self) -> Distribution:
        distribution: Distribution = stats.norm(self.means, self.compute_deviations())
        return distribution

    def get_whitening(self) -> tuple[Float64Array, Float64Array]:
        """Return `W` (states, features, features) and `c` (states,).

        The log density of `x` is `c - sum((W @ (x - means)) ** 2)`.
        """
        _, slopes, constants = self._terms
        matrices = slopes if self._is_full else slopes[:, :, None] * np.eye(self.n_features)
        return matrices, constants.sum(axis=1)

    def compute_deviations(self) -> Float64Array:
        """Return the standard deviations, as (states, features)."""
        return np.sqrt(get_diagonals(self._per_state.values))

    def count_parameters(self, rules: Rules) -> int:
        cell_count = rules["covariances"].count_free(self.covariances.size)
        if self._is_full:
            cell_count = cell_count * (self.n_features + 1) // (2 * self.n_features)
        return rules["means"].count_free(self.means.size) + cell_count

    def sample(self, states: IntArray, rng: np.random.Generator) -> Float64Array:
        noise, roots = rng.standard_normal((len(states), self.n_features)), self._per_state.roots
        if self._is_full:
            for feature in reversed(range(self.n_features)):
                noise[:, feature] = np.vecdot(roots[:, feature].take(states, axis=0), noise)
        else:
            noise *= roots.take(states, axis=0)
        return noise + self.means.take(states, axis=0)


def resolve_covariance_type(
    covariance_type: CovarianceType | None, dimension_count: int, feature_count: int
) -> CovarianceType:
    """Validate `covariance_type`, or infer it from the dimensions of per-state covariances."""
    if covariance_type is None:
        if dimension_count == 3:
            return "full"
        return "spherical" if dimension_count == 1 < feature_count else "diag"
    if covariance_type not in (known := ["spherical", "diag", "full", "tied"]):
        raise ValueError(f"covariance_type must be one of {known}, not {covariance_type!r}")
    return covariance_type


def get_covariance_shape(mean_shape: tuple[int, ...], covariance_type: str) -> tuple[int, ...]:
    """Return the shape of the covariances that go with means of `mean_shape`."""
    *rows, feature_count = mean_shape
    if covariance_type in ("full", "tied"):
        return (*(rows if covariance_type == "full" else rows[:-1]), feature_count, feature_count)
    return tuple(rows) if covariance_type == "spherical" else mean_shape


def make_identity_covariances(mean_shape: tuple[int, ...], covariance_type: str) -> Float64Array:
    """Return identity covariances for means of `mean_shape`."""
    ones = np.ones(get_covariance_shape(mean_shape, covariance_type))
    return ones * np.eye(mean_shape[-1]) if covariance_type in ("full", "tied") else ones


def _check_symmetry(matrices: Float64Array) -> float:
    """Return the largest asymmetry as a correlation, or raise if rounding cannot explain it."""
    scales = np.sqrt(abs(matrices.diagonal(0, 1, 2)) + 1e-300)
    asymmetry = abs(matrices - matrices.swapaxes(1, 2)) / scales[:, None] / scales[..., None]
    if asymmetry.max() > _SYMMETRY_TOLERANCE:
        state, row, column = np.unravel_index(asymmetry.argmax(), asymmetry.shape)
        raise ValueError(
            f"the covariance of state {state} is not symmetric: entry ({row}, {column}) is "
            f"{matrices[state, row, column]}; expected {matrices[state, column, row]}"
        )
    return float(asymmetry.max())


def _factorize(values: Float64Array) -> Float64Array:
    if values.ndim == 2:
        if values.min() > 0:
            return np.sqrt(values)
        state = int(values.min(axis=1).argmin())
        raise ValueError(f"the variance of state {state} must be positive, not {values.min()}")
    try:
        return np.linalg.cholesky(values).astype(np.float64, copy=False)
    except np.linalg.LinAlgError:
        eigenvalues = np.linalg.eigvalsh(values)[:, 0]
        raise ValueError(
            f"the covariance of state {eigenvalues.argmin()} is not positive definite: "
            f"its smallest eigenvalue is {eigenvalues.min():.6g}"
        ) from None


def _make_score_terms(means: Float64Array, roots: Float64Array) -> kernels.ScoreTerms:
    """Return the terms of the log density, from standard deviations or triangular factors."""
    if roots.ndim == 2:
        diagonals = slopes = math.sqrt(0.5) / roots
    else:
        # LU does not pivot on an upper triangle, so this is plain back substitution.
        inverses = np.linalg.inv(roots.swapaxes(1, 2)).swapaxes(1, 2)
        slopes = np.multiply(inverses, math.sqrt(0.5), order="C")
        diagonals = np.abs(slopes.diagonal(0, 1, 2), order="C")
    return np.ascontiguousarray(means), slopes, np.log(diagonals / math.sqrt(math.pi))


def _group_by_missing_pattern(observations: Float64Array) -> Iterator[tuple[IntArray, BoolArray]]:
    """Yield, for each pattern of missing features, its rows and the mask of observed features."""
    if not contains_nan(observations):
        return
    is_missing = np.isnan(observations).reshape(len(observations), -1)
    rows = np.flatnonzero(is_missing.any(axis=1))
    rows = rows[np.lexsort(is_missing[rows].T)]
    changes = np.flatnonzero((is_missing[rows[1:]] != is_missing[rows[:-1]]).any(axis=1)) + 1
    for group in np.split(rows, changes):
        yield group, ~is_missing[group[0]]
