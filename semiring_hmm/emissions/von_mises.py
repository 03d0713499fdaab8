"""Emissions of angles."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import stats
lazy from scipy.special import i0e, i1e

from .._util.arrays import Float64Array
from .estimation import NO_RULES, Rules, estimate_means
from .family import smooth_posteriors
from .observations import check_rows
from .parameters import Domain, compute_logs
from .univariate import ExponentialFamily

_MAX_CONCENTRATION = 1e10


class VonMises(ExponentialFamily, immutable=True):
    """Angles in radians, from -2 pi to 2 pi, independent given the state. Any may be missing.

    Args:
        means: The mean directions. Shape (states, features), or (states,) for one feature.
        concentrations: Of the same shape, or a number. Zero gives the uniform distribution.

    Raises:
        ValueError: A shape is wrong, or a concentration is negative.
    """

    means: Float64Array
    """Shape (states, features). Training gives values from -pi to pi."""
    concentrations: Float64Array
    """Shape (states, features)."""
    is_stackable = True
    _DOMAINS: ClassVar[Mapping[str, Domain]] = {"means": "real", "concentrations": "nonnegative"}

    def __init__(self, means: ArrayLike, concentrations: ArrayLike) -> None:
        self._initialize(means=means, concentrations=concentrations)

    @staticmethod
    def _freeze(*parameters: Float64Array) -> Any:
        return stats.vonmises(parameters[1], parameters[0])

    def check(self, observations: Float64Array) -> None:
        reason = "is outside -2 pi to 2 pi; expected radians, as from np.deg2rad"
        check_rows(observations, lambda x: abs(x) > 2 * math.pi + 1e-2, reason)

    def _compute_terms(self, x: Float64Array) -> Sequence[Float64Array]:
        # One tangent of a small angle takes a third of the time of a cosine and a sine.
        tangents = np.tan(x / 4)
        factors = 2 / (1 + tangents * tangents)
        half_sines = factors * tangents
        return np.ones_like(x), 1 - 2 * half_sines * half_sines, 2 * half_sines * (factors - 1)

    def _compute_coefficients(self) -> Sequence[Float64Array]:
        means, kappas = self.means, self.concentrations
        constants = -np.log(2 * math.pi * i0e(kappas)) - kappas
        return constants, kappas * np.cos(means), kappas * np.sin(means)

    def compute_expected_statistics(self, visit_count: float) -> Float64Array:
        lengths = _compute_resultant_lengths(self.concentrations)
        terms = np.ones_like(lengths), lengths * np.cos(self.means), lengths * np.sin(self.means)
        return np.array(terms) * visit_count

    def compute_initial_statistics(
        self, observations: Float64Array, posteriors: Float64Array, rng: np.random.Generator
    ) -> Float64Array:
        statistics = self.statistics(observations, smooth_posteriors(posteriors))
        statistics[0] += 0.1  # uniform pseudo-observations, so that no state starts collapsed
        return statistics

    def get_clustering_features(
        self, observations: Float64Array, rng: np.random.Generator
    ) -> Float64Array:
        return np.hstack([np.cos(observations), np.sin(observations)])

    def update(self, statistics: Float64Array, rules: Rules = NO_RULES) -> Self:
        (weights, cosines, sines), unset = statistics, self.means * np.nan
        # Tied means weigh each member by its concentration.
        factors = 1 if rules["means"].groups is None else self.concentrations + 1e-100
        x, y = (estimate_means(s * factors, weights, unset, rules["means"]) for s in statistics[1:])
        means = np.where(np.isnan(x), self.means, np.arctan2(y, x))
        projections = cosines * np.cos(means) + sines * np.sin(means)
        lengths = estimate_means(projections, weights, unset, rules["concentrations"])
        kappas = np.where(np.isnan(lengths), self.concentrations, _solve_concentrations(lengths))
        return self._replace(kappas >= _MAX_CONCENTRATION, means=means, concentrations=kappas)

    def compute_means(self, probabilities: Float64Array, covariates: Float64Array) -> Float64Array:
        """Return the circular means, from -pi to pi."""
        _, cosines, sines = probabilities @ self.compute_expected_statistics(1)
        return np.asarray(np.arctan2(sines, cosines))

    def compute_log_tails(self, observations: Float64Array) -> Float64Array:
        """Order the angles from -pi to pi."""
        angles = np.remainder(observations[:, None] + math.pi, 2 * math.pi) - math.pi
        distribution = self._freeze(self.means, self.concentrations)
        below = (distribution.cdf(np.nan_to_num(angles)) - distribution.cdf(-math.pi)).clip(0, 1)
        tails = compute_logs(np.array([below, np.zeros_like(below), 1 - below]))
        return np.where(np.isnan(angles), np.nan, tails)


def _compute_resultant_lengths(concentrations: Float64Array) -> Float64Array:
    return np.asarray(i1e(concentrations) / i0e(concentrations))


def _solve_concentrations(lengths: Float64Array) -> Float64Array:
    """Invert `_compute_resultant_lengths` by Newton's method; or by its series, near one."""
    deficits = np.maximum(1 - lengths, 0.25 / _MAX_CONCENTRATION)
    targets = np.clip(lengths, 1e-100, 1 - 1e-4)
    kappas = targets * (2 - targets**2) / (1 - targets**2)
    for _ in range(3):
        actual = _compute_resultant_lengths(kappas)
        kappas -= (actual - targets) / (1 - actual * (actual + 1 / kappas))
    kappas = np.where(deficits < 1e-4, 0.5 / deficits + 0.25, kappas * (lengths > 0))
    return np.minimum(kappas, _MAX_CONCENTRATION)
