"""Emissions of overdispersed counts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import stats
lazy from scipy.special import betaln, gammaln, xlog1py, xlogy

from .._util.arrays import Float64Array, IntArray
from .counting import check_counts
from .estimation import NO_RULES, Rules, estimate_means
from .family import smooth_posteriors
from .observations import contains_nan
from .parameters import Domain
from .univariate import Univariate, maximize_positive

_MAX_SIZE = 1e8
_MIN_SERIES_SIZE = 1e3


@dataclass(frozen=True, eq=False)
class Histogram:
    """The weight of each distinct count: the size has no shorter sufficient statistic."""

    counts: Float64Array
    """Shape (distinct counts,)."""
    weights: Float64Array
    """Shape (states, features, distinct counts)."""

    def __add__(self, other: Histogram) -> Histogram:
        counts = np.union1d(self.counts, other.counts)
        weights = np.zeros((*self.weights.shape[:2], len(counts)))
        for part in self, other:
            weights[:, :, np.searchsorted(counts, part.counts)] += part.weights
        return Histogram(counts, weights)

    def __mul__(self, factor: float) -> Histogram:
        return Histogram(self.counts, self.weights * factor)


class NegativeBinomial(Univariate[Histogram], immutable=True):
    """Counts with variance `means + means**2 / sizes`, independent given the state.

    As a size grows, the distribution tends to the Poisson. Any feature may be missing.

    Args:
        means: Shape (states, features), or (states,) for one feature.
        sizes: Of the same shape, or a number. This is `n` in scipy and `size` in R.

    Raises:
        ValueError: A shape is wrong, a mean is negative or a size is not positive.
    """

    means: Float64Array
    """Shape (states, features)."""
    sizes: Float64Array
    """Shape (states, features)."""
    is_stackable = True
    _DOMAINS: ClassVar[Mapping[str, Domain]] = {"means": "nonnegative", "sizes": "positive"}
    _CAPS: ClassVar[Mapping[str, float]] = {"sizes": _MAX_SIZE}

    def __init__(self, means: ArrayLike, sizes: ArrayLike) -> None:
        self._initialize(means=means, sizes=sizes)

    @staticmethod
    def _freeze(*parameters: Float64Array) -> Any:
        means, sizes = parameters
        return stats.nbinom(sizes, sizes / (sizes + means))

    def check(self, observations: Float64Array) -> None:
        check_counts(observations)

    def log_density(self, observations: Float64Array) -> Float64Array:
        counts, indices = _index_counts(self._to_matrix(observations))
        tables = np.zeros((self.n_features, len(counts) + 1, self.n_states))
        tables[:, :-1] = _compute_logs(counts, self.means, self.sizes).transpose(1, 2, 0)
        logs = (table.take(column, axis=0) for table, column in zip(tables, indices, strict=True))
        return np.asarray(sum(logs, next(logs)))

    def statistics(self, observations: Float64Array, posteriors: Float64Array) -> Histogram:
        """Return the weight of each distinct count."""
        counts, indices = _index_counts(self._to_matrix(observations))
        rows = np.ascontiguousarray(posteriors.T)
        weights = [[np.bincount(i, row, len(counts) + 1)[:-1] for i in indices] for row in rows]
        return Histogram(counts, np.array(weights, np.float64))

    def compute_initial_statistics(
        self, observations: Float64Array, posteriors: Float64Array, rng: np.random.Generator
    ) -> Histogram:
        return self.statistics(observations, smooth_posteriors(posteriors))

    def get_clustering_features(
        self, observations: Float64Array, rng: np.random.Generator
    ) -> Float64Array:
        return np.cbrt(observations)

    def update(self, statistics: Histogram, rules: Rules = NO_RULES) -> Self:
        counts, weights = statistics.counts, statistics.weights
        # Tied means weigh each member by its precision, which depends on the mean.
        means = self.means
        for _ in range(1 if rules["means"].groups is None else 10):
            factors = self.sizes / (self.sizes + means)
            sums, totals = weights @ counts * factors, weights.sum(axis=2) * factors
            means = estimate_means(sums, totals, self.means, rules["means"])

        def compute_scores(sizes: Float64Array) -> Float64Array:
            logs = _compute_logs(counts, np.maximum(means, 1e-300), sizes)
            return np.asarray(np.vecdot(logs, weights))

        sizes = maximize_positive(compute_scores, self.sizes, rules["sizes"], _MAX_SIZE)
        return self._replace(means=means, sizes=sizes)


def _index_counts(observations: Float64Array) -> tuple[Float64Array, IntArray]:
    """Return the distinct counts, and indices (features, positions). NaN indexes past the end."""
    columns = np.ascontiguousarray(observations.T)
    limit = np.fmax.reduce(columns, axis=None, initial=0) + 1
    if contains_nan(columns):
        columns = np.where(np.isnan(columns), limit, columns)
    if limit > max(4 * columns.size, 4096):
        counts, indices = np.unique(columns, return_inverse=True)
        return counts[counts < limit], indices
    integers = columns.astype(np.intp)
    is_present = np.bincount(integers.ravel(), minlength=int(limit) + 1) > 0
    is_present[-1] = True
    counts = np.flatnonzero(is_present[:-1]).astype(np.float64)
    return counts, (np.cumsum(is_present) - 1).take(integers)


def _compute_logs(counts: Float64Array, means: Float64Array, sizes: Float64Array) -> Float64Array:
    """Return the log probabilities, with a last axis for `counts`."""
    means, sizes = means[..., None], sizes[..., None]
    with np.errstate(divide="ignore"):
        odds = sizes / means
    coefficients = -betaln(sizes, counts + 1) - np.log(sizes + counts)
    if sizes.max() >= _MIN_SERIES_SIZE:  # betaln cancels there, and Stirling's series does not
        totals = sizes + counts
        series = (totals - 0.5) * np.log1p(counts / sizes) - counts - counts / (12 * sizes * totals)
        series += xlogy(counts, sizes) - gammaln(counts + 1)
        coefficients = np.where(sizes >= _MIN_SERIES_SIZE, series, coefficients)
    return np.asarray(coefficients - xlog1py(counts, odds) - sizes * np.log1p(means / sizes))
