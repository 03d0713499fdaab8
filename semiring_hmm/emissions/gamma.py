"""Gamma emissions, with an optional point mass at zero."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy import stats
lazy from scipy.special import digamma, gammaln, zeta

from .._util.arrays import Float64Array
from .estimation import NO_RULES, Rules, estimate_means
from .family import smooth_posteriors
from .observations import Sequences, check_rows, count_features
from .parameters import Domain, compute_logs
from .univariate import ExponentialFamily, maximize_positive

_MAX_SHAPE = 1e9
"""Beyond this, the log density loses more than 1e-5 to cancellation."""


class Gamma(ExponentialFamily, immutable=True):
    """Positive features, such as durations or step lengths, independent given the state.

    The mean of a positive value is `shapes * scales`. Any feature may be missing.

    Args:
        shapes: Shape (states, features), or (states,) for one feature.
        scales: Of the same shape, or a number.
        zero_probabilities: Of the same shape, or a number: the probability of exactly zero. With
            None, a zero is an invalid observation.

    Raises:
        ValueError: A shape is wrong, or a value is out of range.
    """

    shapes: Float64Array
    """Shape (states, features)."""
    scales: Float64Array
    """Shape (states, features)."""
    zero_probabilities: Float64Array | None = None
    """Shape (states, features), or None."""
    is_stackable = True
    _DOMAINS: ClassVar[Mapping[str, Domain]] = {
        "shapes": "positive",
        "scales": "positive",
        "zero_probabilities": "probability",
    }

    def __init__(
        self, shapes: ArrayLike, scales: ArrayLike, zero_probabilities: ArrayLike | None = None
    ) -> None:
        masses = {} if zero_probabilities is None else {"zero_probabilities": zero_probabilities}
        self._initialize(shapes=shapes, scales=scales, **masses)

    @classmethod
    def blank(cls, n_states: int, sequences: Sequences, /, zero_mass: bool | None = None) -> Self:
        """Return placeholder parameters, with a `zero_mass` by default if the data has a zero."""
        ones = np.ones((n_states, count_features(sequences)))
        family = cls(ones, ones, 0.5)
        if zero_mass is None:
            zero_mass = bool((family.encode_many(sequences, False)[0] == 0).any())
        return family if zero_mass else cls(ones, ones)

    @staticmethod
    def _freeze(*parameters: Float64Array) -> Any:
        shapes, scales, *masses = parameters
        positive = stats.gamma(shapes, scale=scales)
        return _ZeroInflated(positive, *masses) if masses else positive

    def check(self, observations: Float64Array) -> None:
        check_rows(observations, lambda x: x < 0, "is negative; expected a positive number")
        if self.zero_probabilities is None:
            reason = "holds a zero; give the Gamma zero_probabilities, or fit with zero_mass=True"
            check_rows(observations, lambda x: x == 0, reason)

    def _compute_terms(self, x: Float64Array) -> Sequence[NDArray[Any]]:
        is_zero = x == 0
        terms = [~is_zero, x, np.log(x + is_zero)]
        return terms if self.zero_probabilities is None else [*terms, is_zero]

    def _compute_coefficients(self) -> Sequence[Float64Array]:
        constants = -gammaln(self.shapes) - self.shapes * np.log(self.scales)
        slopes = -1 / self.scales, self.shapes - 1
        if (masses := self.zero_probabilities) is None:
            return constants, *slopes
        return constants + compute_logs(1 - masses), *slopes, compute_logs(masses)

    def compute_expected_statistics(self, visit_count: float) -> Float64Array:
        logs, masses = digamma(self.shapes) + np.log(self.scales), self.zero_probabilities
        sums = np.array([np.ones_like(logs), self.shapes * self.scales, logs])
        return visit_count * (sums if masses is None else np.array([*sums * (1 - masses), masses]))

    def compute_initial_statistics(
        self, observations: Float64Array, posteriors: Float64Array, rng: np.random.Generator
    ) -> Float64Array:
        statistics = self.statistics(observations, posteriors)
        is_degenerate = self.update(statistics)._is_collapsed | (statistics[0] == 0)
        smoothed = self.statistics(observations, smooth_posteriors(posteriors))
        statistics[3:] = smoothed[3:]  # EM never leaves a probability of zero
        return np.where(is_degenerate, smoothed, statistics)

    def get_clustering_features(
        self, observations: Float64Array, rng: np.random.Generator
    ) -> Float64Array:
        return np.cbrt(observations)  # the Wilson-Hilferty transform, which is nearly normal

    def update(self, statistics: Float64Array, rules: Rules = NO_RULES) -> Self:
        weights, sums, log_sums, *zero_counts = statistics
        if rules["scales"].is_unconstrained:
            means = np.divide(sums, weights, out=np.ones_like(sums), where=sums > 0)
            spreads = weights * np.log(means) - log_sums
            spreads = estimate_means(spreads, weights, sums * np.nan, rules["shapes"])
            shapes = np.where(np.isnan(spreads), self.shapes, _solve_shapes(spreads))
        else:
            slopes = log_sums - weights * np.log(self.scales)
            shapes = maximize_positive(
                lambda k: k * slopes - weights * gammaln(k),
                self.shapes,
                rules["shapes"],
                _MAX_SHAPE,
            )
        scales = estimate_means(sums, weights * shapes * (sums > 0), self.scales, rules["scales"])
        parameters = {"shapes": shapes, "scales": scales}
        if (masses := self.zero_probabilities) is not None:
            totals, rule = weights + zero_counts[0], rules["zero_probabilities"]
            parameters["zero_probabilities"] = estimate_means(zero_counts[0], totals, masses, rule)
        return self._replace(shapes >= _MAX_SHAPE, **parameters)


def _solve_shapes(spreads: Float64Array) -> Float64Array:
    """Solve `log(k) - digamma(k) = spreads`, by Newton's method on `1 / k`."""
    spreads = np.maximum(spreads, 0.25 / _MAX_SHAPE)
    shapes = (3 - spreads + np.sqrt((spreads - 3) ** 2 + 24 * spreads)) / (12 * spreads)
    for _ in range(2):
        errors = np.log(shapes) - digamma(shapes) - spreads
        shapes = 1 / (1 / shapes + errors / (shapes - shapes**2 * zeta(2, shapes)))
    return np.asarray(np.minimum(shapes, _MAX_SHAPE))


@dataclass
class _ZeroInflated:
    """A frozen scipy distribution of `positive` values, mixed with point `masses` at zero."""

    positive: Any
    masses: Float64Array

    def mean(self) -> Any:
        return (1 - self.masses) * self.positive.mean()

    def logpmf(self, x: Float64Array) -> Any:
        return np.where(x == 0, compute_logs(self.masses), -np.inf)

    def logcdf(self, x: Float64Array) -> Any:
        logs = np.log1p(-self.masses) + self.positive.logcdf(x)
        return np.logaddexp(compute_logs(self.masses), logs)

    def logsf(self, x: Float64Array) -> Any:
        return np.log1p(-self.masses) + self.positive.logsf(x)

    def rvs(self, size: tuple[int, int], random_state: np.random.Generator) -> Any:
        values = self.positive.rvs(size, random_state=random_state)
        return values * (random_state.random(size) >= self.masses)
