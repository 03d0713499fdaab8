"""Expectation semirings: a total, with the expected sum of a feature along the path."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._util.arrays import Float64Array
from ..semiring import Factor, Isomorphism, Scaling, Semiring
from .basic import PROBABILITY, log_geometric_series
from .parts import get_star, inherit_options, require_semiring

type Feature = Callable[[Factor], float | Float64Array]
type Statistic = Any
"""A float for a scalar feature, and an array for a vector."""


def split_log_sum(a: float, b: float) -> tuple[float, float, float]:
    """Return the logarithm of `exp(a) + exp(b)`, and the fraction of each term in it."""
    # Fractions from the gap sum to one, however large the logarithms have grown.
    odds = math.exp(0.0 if a == b else -abs(a - b))
    high = 1 / (1 + odds)
    low = odds * high
    return max(a, b) + math.log1p(odds), high if a >= b else low, low if a >= b else high


def get_expected_cycles(log_prob: float) -> float:
    """Return the expected repetitions of a cycle that has this log-probability."""
    return math.exp(log_prob + log_geometric_series(log_prob))


class Expectation(NamedTuple):
    """A value of `expectation`."""

    log_prob: float
    """The logarithm of the total probability."""
    mean: Statistic
    """The feature's sum along a path, averaged over the paths by their probability."""


def expectation(feature: Feature, size: int | None = None) -> Semiring[Expectation]:
    """Return the semiring of the expected sum of a feature along the path.

    Args:
        feature: Gives a number of either sign, or a NumPy vector, for each factor.
        size: The length of a vector feature. It is needed for the semiring to compile.

    Returns:
        A semiring of `Expectation(log_prob, mean)`, which cannot underflow.
    """
    zero_mean = 0.0 if size is None else np.zeros(size)

    def plus(a: Expectation, b: Expectation) -> Expectation:
        log_prob, left, right = split_log_sum(a.log_prob, b.log_prob)
        return Expectation(log_prob, left * a.mean + right * b.mean)

    def times(a: Expectation, b: Expectation) -> Expectation:
        log_prob = a.log_prob + b.log_prob
        return Expectation(log_prob, a.mean + b.mean if log_prob > -math.inf else zero_mean)

    def star(a: Expectation) -> Expectation:
        return Expectation(
            log_geometric_series(a.log_prob), a.mean * get_expected_cycles(a.log_prob)
        )

    return Semiring(
        Expectation(-math.inf, zero_mean), Expectation(0.0, zero_mean), plus, times,
        lambda factor: Expectation(factor.log_prob, zero_mean + feature(factor)), star,
        commutative=True, cancellative=True, name="expectation",
        isomorphism=Isomorphism(
            build_moment_semiring(zero_mean),
            lambda a, shift: (Moment(1.0, a.mean), a.log_prob - shift),
            lambda a, log_scale, shift: Expectation(log_scale + shift, a.weighted),
        ),
    )  # fmt: skip


class Spread(NamedTuple):
    """A value of `second_order`."""

    log_prob: float
    """The logarithm of the total probability."""
    mean: Statistic
    """The mean of the feature's sum along a path."""
    covariance: Statistic
    """Of the feature's sum along a path: a number, or for a vector feature a matrix."""

    @property
    def variance(self) -> Statistic:
        """The diagonal of `covariance`."""
        return np.diag(self.covariance) if np.ndim(self.covariance) else self.covariance


def second_order(feature: Feature, size: int | None = None) -> Semiring[Spread]:
    """Return the semiring of the mean and covariance of a feature's sum along the path.

    Args:
        feature: Gives a number, or a NumPy vector, for each factor.
        size: The length of a vector feature.

    Returns:
        A semiring of `Spread(log_prob, mean, covariance)`. The moments are central, so a small
        variance beside a large mean loses nothing to cancellation.
    """
    is_scalar = size is None
    zero_mean: Any = 0.0 if size is None else np.zeros(size)
    zero_covariance: Any = 0.0 if size is None else np.zeros((size, size))
    outer: Any = operator.mul if size is None else np.outer

    def plus(a: Spread, b: Spread) -> Spread:
        log_prob, left, right = split_log_sum(a.log_prob, b.log_prob)
        gap = a.mean - b.mean
        within = left * a.covariance + right * b.covariance
        between = outer(left * gap, right * gap)
        return Spread(log_prob, left * a.mean + right * b.mean, within + between)

    def times(a: Spread, b: Spread) -> Spread:
        log_prob = a.log_prob + b.log_prob
        if log_prob == -math.inf:
            return Spread(log_prob, zero_mean, zero_covariance)
        return Spread(log_prob, a.mean + b.mean, a.covariance + b.covariance)

    def lift(factor: Factor) -> Spread:
        value = zero_mean + feature(factor)
        # float() raises on a vector that came with no size, whose covariances would be wrong.
        return Spread(factor.log_prob, float(value) if is_scalar else value, zero_covariance)

    def star(a: Spread) -> Spread:
        cycles = get_expected_cycles(a.log_prob)
        covariance = cycles * a.covariance + cycles * (cycles + 1) * outer(a.mean, a.mean)
        return Spread(log_geometric_series(a.log_prob), cycles * a.mean, covariance)

    return Semiring(
        Spread(-math.inf, zero_mean, zero_covariance), Spread(0.0, zero_mean, zero_covariance),
        plus, times, lift, star, commutative=True, cancellative=True, name="second_order",
    )  # fmt: skip


class Moment[V](NamedTuple):
    """A value of `expectation_over`: two values of its base."""

    total: V
    """The total in the base."""
    weighted: V
    """The sum over paths of the path's value times the sum of the feature along it."""


def expectation_over[V](base: Semiring[V], feature: Callable[[Factor], V]) -> Semiring[Moment[V]]:
    """Return the expectation semiring over any base.

    Args:
        base: Any semiring. If it has `scaling`, so does the result.
        feature: Gives a value of `base` for each factor.

    Returns:
        A semiring of `Moment(total, weighted)`.

    Raises:
        ValueError: `base` is not a semiring.
    """
    require_semiring("expectation_over", base)
    add, multiply, lift, base_star = base.plus, base.times, base.lift, get_star(base)

    def lift_pair(factor: Factor) -> Moment[V]:
        value = lift(factor)
        return Moment(value, multiply(value, feature(factor)))

    def star(a: Moment[V]) -> Moment[V]:
        closure = base_star(a.total)
        return Moment(closure, multiply(multiply(closure, a.weighted), closure))

    options = inherit_options("expectation_over", base)
    if base.scaling is not None:
        magnitude, rescale = base.scaling
        options["scaling"] = Scaling(
            lambda a: magnitude(a.total),
            lambda a, c: Moment(rescale(a.total, c), rescale(a.weighted, c)),
        )
    return Semiring(
        Moment(base.zero, base.zero),
        Moment(base.one, base.zero),
        lambda a, b: Moment(add(a.total, b.total), add(a.weighted, b.weighted)),
        lambda a, b: Moment(
            multiply(a.total, b.total),
            add(multiply(a.total, b.weighted), multiply(a.weighted, b.total)),
        ),
        lift_pair,
        star,
        **options,
    )


def build_moment_semiring(zero_feature: Statistic) -> Semiring[Moment[Any]]:
    """Return the rescalable pairs to which a mean in log space is isomorphic."""
    pairs = expectation_over(PROBABILITY, lambda factor: zero_feature)
    return replace(pairs, zero=Moment(0.0, zero_feature), one=Moment(1.0, zero_feature))
