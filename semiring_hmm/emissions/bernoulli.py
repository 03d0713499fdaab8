"""Emissions of binary features."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import stats

from .._util.arrays import Float64Array
from .estimation import NO_RULES, Rules, estimate_means
from .observations import check_rows
from .parameters import Domain, compute_logs
from .univariate import ExponentialFamily


class Bernoulli(ExponentialFamily, immutable=True):
    """Features that are 0 or 1. They are independent given the state, and any may be missing.

    Args:
        probabilities: Of a 1. Shape (states, features), or (states,) for one feature.

    Raises:
        ValueError: The shape is wrong, or a probability is outside 0 to 1.
    """

    probabilities: Float64Array
    """Shape (states, features)."""
    is_stackable = True
    _DOMAINS: ClassVar[Mapping[str, Domain]] = {"probabilities": "probability"}

    def __init__(self, probabilities: ArrayLike) -> None:
        self._initialize(probabilities=probabilities)

    @staticmethod
    def _freeze(*parameters: Float64Array) -> Any:
        return stats.bernoulli(*parameters)

    def check(self, observations: Float64Array) -> None:
        check_rows(observations, lambda x: abs(x * (1 - x)) > 0, "is not binary; expected 0 or 1")

    def _compute_terms(self, x: Float64Array) -> Sequence[Float64Array]:
        return x, 1 - x

    def _compute_coefficients(self) -> Sequence[Float64Array]:
        return compute_logs(self.probabilities), compute_logs(1 - self.probabilities)

    def compute_expected_statistics(self, visit_count: float) -> Float64Array:
        return np.array([self.probabilities, 1 - self.probabilities]) * visit_count

    def compute_initial_statistics(
        self, observations: Float64Array, posteriors: Float64Array, rng: np.random.Generator
    ) -> Float64Array:
        # EM is slow to leave a probability near zero or one.
        counts = self.statistics(observations, posteriors)
        overall = counts.sum(axis=1, keepdims=True) + 0.5
        return np.asarray(counts + (counts.sum(axis=0) / 10 + 1) * overall / overall.sum(axis=0))

    def update(self, statistics: Float64Array, rules: Rules = NO_RULES) -> Self:
        rule = rules["probabilities"]
        if rule.prior is not None:
            statistics = np.maximum(statistics + rule.prior.reshape(statistics.shape[1:]) - 1, 0)
        ones, zeros = statistics
        return self._replace(
            probabilities=estimate_means(ones, ones + zeros, self.probabilities, rule)
        )
