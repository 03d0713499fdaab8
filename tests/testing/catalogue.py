"""Lawful semirings: the catalogue, and users' semirings over other number types."""

import math
import operator
from dataclasses import dataclass, replace
from decimal import Decimal

import mpmath
import numpy as np

import semiring_hmm as sh
from semiring_hmm import semirings as sr


def in_first_state(factor):
    return factor.state_index == 0


def two_features(factor):
    return np.array([1.0 * factor.is_emission, factor.log_prob])


def _as_matrix(factor):
    return np.array([[0.5, 0.25 * factor.is_emission], [0.125, 0.25]]) * float(factor.prob)


MATRICES = sh.Semiring(
    np.zeros((2, 2)), np.eye(2), operator.add, lambda a, b: a[:, :1] * b[:1] + a[:, 1:] * b[1:],
    _as_matrix, name="matrices",
)  # fmt: skip
ORDERED_PAIR = sr.lexicographic(sr.MAX_PLUS, replace(sr.MIN_PLUS, lift=lambda f: 1.0))

NUMERIC = [
    sr.PROBABILITY,
    sr.LOG,
    sr.MAX_TIMES,
    sr.MAX_PLUS,
    sr.BOOLEAN,
    sr.MIN_PLUS,
    sr.BOTTLENECK,
    sr.ENTROPY,
    sr.SIGNED_LOG,
    sr.BEST_WITH_TIES,
    sr.tempered(0.3),
    sr.signed_log(lambda factor: -1.0 if factor.state_index == 0 else 0.5),
    sr.expectation(lambda factor: factor.log_prob + 1),
    sr.second_order(in_first_state),
    sr.divergence_from(lambda f: -math.inf if f.arc_index == 3 else f.log_prob / 2 - 1),
    sr.polynomial(sr.PROBABILITY, in_first_state, 2),
    sr.product(sr.LOG, sr.MAX_TIMES, sr.BOOLEAN),
    sr.lexicographic(sr.MAX_PLUS, sr.ENTROPY),
    sr.expectation_over(sr.PROBABILITY, lambda factor: factor.log_prob),
    sr.k_best_over(ORDERED_PAIR, 2),
]
SLOW_TO_COMPILE = [
    sr.expectation(two_features, 2),
    sr.second_order(two_features, 2),
    sr.polynomial(sr.LOG, lambda factor: 6 * factor.is_emission, 17),
    sr.k_best_over(sr.MIN_PLUS, 17),
    sr.k_best_over(sr.MAX_TIMES, 3),
    sr.expectation_over(sr.MAX_PLUS, lambda factor: -1.0 * factor.state_index),
    sr.lexicographic(sr.MIN_PLUS, sr.BOTTLENECK),
    ORDERED_PAIR,
    sr.opposite(MATRICES),
]
OBJECTS = [
    sr.EXACT,
    sr.COUNT,
    sr.VITERBI,
    sr.k_best(3),
    sr.ALL_PATHS,
    sr.opposite(sr.ALL_PATHS),
    sr.lexicographic(sr.MAX_TIMES, sr.COUNT),
    sr.polynomial(sr.COUNT, in_first_state, 2),
    sr.polynomial(sr.ALL_PATHS, in_first_state, 1),
    sr.expectation_over(sr.EXACT, lambda factor: -factor.state_index),
    sr.k_best_over(sr.VITERBI, 2),
]
CATALOGUE = NUMERIC + SLOW_TO_COMPILE + OBJECTS


class LogFloat:
    """A wrapped float with no `__eq__`."""

    __slots__ = ("log",)

    def __init__(self, log):
        self.log = log

    def __add__(self, other):
        return LogFloat(sr.LOG.plus(self.log, other.log))

    def __mul__(self, other):
        return LogFloat(self.log + other.log)


class LogSubclass(float):
    def __add__(self, other):
        return LogSubclass(sr.LOG.plus(float(self), float(other)))

    def __mul__(self, other):
        return LogSubclass(float(self) + float(other))


class Boxed:
    """A wrapped float whose `__eq__` is exact."""

    def __init__(self, value):
        self.value = float(value)

    def __eq__(self, other):
        return self.value == other.value

    def __add__(self, other):
        return Boxed(self.value + other.value)

    def __mul__(self, other):
        return Boxed(self.value * other.value)


@dataclass(frozen=True, slots=True)
class Dual:
    value: float
    derivative: float

    def __add__(self, other):
        return Dual(self.value + other.value, self.derivative + other.derivative)

    def __mul__(self, other):
        derivative = self.value * other.derivative + self.derivative * other.value
        return Dual(self.value * other.value, derivative)


def sum_geometric_series(ratio):
    if abs(ratio) >= 1:
        raise sh.DivergenceError(f"ratio is {ratio}; expected a magnitude below 1")
    return 1 / (1 - ratio)


def make_semiring(name, zero, one, lift, star=None):
    operations = operator.add, operator.mul, lift, star
    return sh.Semiring(zero, one, *operations, commutative=True, name=name)


def lift_phase(factor):
    angle = 0.7 * factor.arc_index + 1.3 * factor.state_index
    return float(factor.prob) * complex(math.cos(angle), math.sin(angle))


USER_DEFINED = [
    make_semiring("complex", 0j, 1 + 0j, lift_phase, sum_geometric_series),
    make_semiring(
        "mpf", mpmath.mpf(0), mpmath.mpf(1), lambda f: mpmath.mpf(f.prob) / 3, sum_geometric_series
    ),
    make_semiring("mpc", mpmath.mpc(0), mpmath.mpc(1), lambda f: mpmath.mpc(lift_phase(f))),
    make_semiring(
        "Decimal", Decimal(0), Decimal(1), lambda f: Decimal(f.prob) / 3, sum_geometric_series
    ),
    make_semiring(
        "LogFloat",
        LogFloat(-math.inf),
        LogFloat(0.0),
        lambda f: LogFloat(f.log_prob),
        lambda a: LogFloat(sr.LOG.star(a.log)),
    ),
    make_semiring(
        "LogSubclass", LogSubclass("-inf"), LogSubclass(0), lambda f: LogSubclass(f.log_prob)
    ),
    make_semiring("Boxed", Boxed(0), Boxed(1), lambda f: Boxed(f.prob / 3)),
    make_semiring(
        "Dual", Dual(0.0, 0.0), Dual(1.0, 0.0), lambda f: Dual(float(f.prob), f.prob * f.log_prob)
    ),
    replace(
        sr.PROBABILITY,
        name="infinite star",
        times=lambda a, b: a and b and a * b,
        star=lambda a: 1 / (1 - a) if a < 1 else math.inf,
        scaling=None,
        cancellative=False,
    ),
]


def get_comparison_key(semiring):
    """Signed logs that cancel keep no significant digits, so they are compared as floats."""
    return float if semiring.name == "signed_log" else lambda value: value
