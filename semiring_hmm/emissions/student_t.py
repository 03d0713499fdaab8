"""Emissions with heavy tails."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import stats
lazy from scipy.special import poch

from .._util.arrays import Float64Array
from .estimation import NO_RULES, Rules, estimate_means
from .family import smooth_posteriors
from .observations import contains_nan
from .parameters import Domain
from .univariate import Univariate, maximize_positive

_MAX_DEGREES = 1e6
_INITIAL_DEGREES = 8.0
_RELATIVE_FLOOR = 1e-12
"""A scale below this fraction of its location, or of the largest scale, counts as zero."""


class StudentT(Univariate[Float64Array], immutable=True):
    """Real features with heavy tails, independent given the state. Any may be missing.

    Args:
        locations: Shape (states, features), or (states,) for one feature.
        scales: Of the same shape, or a number. As the degrees of freedom grow, the distribution
            tends to the normal with this standard deviation.
        degrees_of_freedom: Of the same shape, or a number.

    Raises:
        ValueError: A shape is wrong, or a scale or the degrees of freedom are not positive.
    """

    locations: Float64Array
    """Shape (states, features)."""
    scales: Float64Array
    """Shape (states, features)."""
    degrees_of_freedom: Float64Array
    """Shape (states, features)."""
    is_stackable = True
    _DOMAINS: ClassVar[Mapping[str, Domain]] = {
        "locations": "real",
        "scales": "positive",
        "degrees_of_freedom": "positive",
    }
    _CAPS: ClassVar[Mapping[str, float]] = {"degrees_of_freedom": _MAX_DEGREES}

    def __init__(
        self, locations: ArrayLike, scales: ArrayLike, degrees_of_freedom: ArrayLike
    ) -> None:
        self._initialize(locations=locations, scales=scales, degrees_of_freedom=degrees_of_freedom)

    @staticmethod
    def _freeze(*parameters: Float64Array) -> Any:
        return stats.t(parameters[2], *parameters[:2])

    def _standardize(self, observations: Float64Array, feature: int) -> Float64Array:
        """Return `(x - location) / (scale * sqrt(degrees))`, as (states, positions)."""
        z = observations[:, feature] - self.locations[:, feature, None]
        z *= 1 / (self.scales * np.sqrt(self.degrees_of_freedom))[:, feature, None]
        return z

    def log_density(self, observations: Float64Array) -> Float64Array:
        x, degrees = self._to_matrix(observations), self.degrees_of_freedom
        constants = _compute_log_normalizers(degrees) - np.log(self.scales)
        total = np.zeros((self.n_states, len(x)))
        for feature in range(self.n_features):
            logs = np.square(z := self._standardize(x, feature), out=z)
            logs += 1
            np.log(logs, out=logs)  # twice as fast as log1p, and the error is absolute
            logs *= -(degrees[:, feature, None] + 1) / 2
            logs += constants[:, feature, None]
            total += np.where(np.isnan(logs), 0, logs) if contains_nan(x) else logs
        return np.column_stack(list(total))

    def statistics(self, observations: Float64Array, posteriors: Float64Array) -> Float64Array:
        """Return weighted sums, as (10, states, features).

        With `z` from `_standardize`, `u = 1 / (1 + z**2)` and `v = 1 - u`, they are the sums of
        1, `u`, `u * z`, `v`, `v**2`, `v**3` and `-log(u)`; then of the three parameters.
        """
        x, sums = self._to_matrix(observations), np.empty((7, self.n_states, self.n_features))
        for feature in range(self.n_features):
            z, weights = self._standardize(x, feature), np.ascontiguousarray(posteriors.T)
            if contains_nan(x):
                z, weights = np.nan_to_num(z), weights * ~np.isnan(x[:, feature])
            v = z * z
            u = 1 + v
            sums[6, :, feature] = np.vecdot(weights, np.log(u))
            np.reciprocal(u, out=u)
            v *= u
            z *= u
            sums[:4, :, feature] = [weights.sum(1), *(np.vecdot(weights, a) for a in (u, z, v))]
            squares = np.square(v, out=z)
            sums[4, :, feature] = np.vecdot(weights, squares)
            sums[5, :, feature] = np.vecdot(weights, np.multiply(squares, v, out=z))
        origins = np.array([self.locations, self.scales, 1 / self.degrees_of_freedom])
        return np.concatenate([sums, sums[0] * origins])

    def compute_initial_statistics(
        self, observations: Float64Array, posteriors: Float64Array, rng: np.random.Generator
    ) -> Float64Array:
        """Return the statistics about each cluster's median and quantiles."""
        posteriors, shape = smooth_posteriors(posteriors), self.locations.shape
        locations, scales = np.zeros(shape), np.ones(shape)
        for feature, column in enumerate(observations.T):
            rows = np.argsort(column)[: np.count_nonzero(~np.isnan(column))]
            for state, ranks in enumerate(posteriors[rows].T.cumsum(axis=1) if len(rows) else ()):
                levels = ranks[-1] * np.array([0.16, 0.5, 0.84])
                low, locations[state, feature], high = np.interp(levels, ranks, column[rows])
                scales[state, feature] = (high - low) / 2 or column[rows].std() or 1
        return StudentT(locations, scales, _INITIAL_DEGREES).statistics(observations, posteriors)

    def update(self, statistics: Float64Array, rules: Rules = NO_RULES) -> Self:
        weights, u, uz, *powers, log_sums = statistics[:7]
        is_active = weights > 1e-200
        divisors = np.where(is_active, weights, np.inf)
        # Online EM adds statistics from several steps, so they hold their mean origin.
        current = self.locations, self.scales, 1 / self.degrees_of_freedom
        origins, old_scales, inverses = np.where(is_active, statistics[7:] / divisors, current)
        widths = old_scales / np.sqrt(inverses)
        factors = (1 + inverses) * is_active  # `factors * u` is the expected latent precision
        precisions = factors / old_scales**2
        sums = precisions * (u * origins + uz * widths)
        locations = estimate_means(sums, precisions * u, self.locations, rules["locations"])
        shifts = (locations - origins) / widths
        squares = np.maximum(powers[0] - 2 * shifts * uz + shifts**2 * u, 0) * widths**2 * factors
        # Dividing by the precisions converges faster (Kent, Tyler and Vardi 1994).
        totals = factors * u if rules["scales"].is_unconstrained else weights * is_active
        scales = np.sqrt(estimate_means(squares, totals, self.scales**2, rules["scales"]))
        floors = _RELATIVE_FLOOR * np.maximum(abs(locations), self.scales.max(axis=0)) + 1e-100
        is_collapsed = (scales <= floors) & (scales != self.scales)
        scales = np.where(is_collapsed, np.minimum(floors, self.scales), scales)

        nodes, masses = _compute_quadrature(np.array(powers) / divisors)
        ratios = np.square(widths / scales)

        def compute_scores(degrees: Float64Array) -> Float64Array:
            """Return a lower bound on the expected log density, which is tight at the origin."""
            changes = (masses * np.log1p(nodes * (ratios / degrees - 1)[:, None])).sum(axis=1)
            logs = log_sums / divisors + changes
            scores = _compute_log_normalizers(degrees) - (degrees + 1) / 2 * logs
            return np.asarray(weights * scores)

        degrees = maximize_positive(
            compute_scores, self.degrees_of_freedom, rules["degrees_of_freedom"], _MAX_DEGREES
        )
        return self._replace(
            is_collapsed, locations=locations, scales=scales, degrees_of_freedom=degrees
        )


def _compute_log_normalizers(degrees: Float64Array) -> Float64Array:
    return np.asarray(np.log(poch(degrees / 2, 0.5) / np.sqrt(math.pi * degrees)))


def _compute_quadrature(moments: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the two nodes in [0, 1) and their masses that have the first three `moments`.

    The fourth derivative of `log(1 + c * v)` is negative, so they bound its mean from above.
    """
    mean, second, third = moments
    variance = np.maximum(second - mean**2, 1e-12 * second + 1e-300)
    skew = (third - 3 * mean * second + 2 * mean**3) / (2 * variance)
    radius = np.sqrt(skew**2 + variance)
    nodes = np.array([mean + skew - radius, mean + skew + radius]).clip(0, 1 - 1e-15)
    return nodes, np.array([radius + skew, radius - skew]) / (2 * radius)
