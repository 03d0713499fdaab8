"""The semirings behind Forward, Viterbi and path counting."""

import math
import operator
from fractions import Fraction
from typing import Any

from .._util.numerics import LOG_2, log_add
from ..errors import DivergenceError, RangeError
from ..semiring import Factor, Scaling, Semiring

FLOAT_SCALING: Scaling[Any] = Scaling(magnitude=abs, rescale=operator.mul)
"""For a semiring whose values are single floats."""


def _lift_prob(factor: Factor) -> float | Fraction:
    return factor.prob


def _lift_float_prob(factor: Factor) -> float:
    return float(factor.prob)


def _lift_log_prob(factor: Factor) -> float:
    return factor.log_prob


def _lift_fraction(factor: Factor) -> Fraction:
    if isinstance(factor.prob, Fraction) or 1e-300 < factor.prob < 1e300:
        return Fraction(factor.prob)
    if abs(factor.log_prob) > 1e7:
        raise RangeError(
            f"log_prob is {factor.log_prob:g}; EXACT expects at most 1e7 in magnitude. Use LOG"
        )
    bits, rest = divmod(factor.log_prob, LOG_2)  # prob is out of range
    return Fraction(math.exp(rest)) * Fraction(2) ** int(bits)


def _geometric_series(ratio: Any) -> Any:
    if not abs(ratio) < 1:
        raise DivergenceError(f"the cycle has weight {ratio}; expected below 1")
    return 1 / (1 - ratio)


def log_geometric_series(log_ratio: float) -> float:
    """Return `log(1 / (1 - exp(log_ratio)))`, or raise `DivergenceError`."""
    if not log_ratio < 0:
        raise DivergenceError(f"the cycle has log weight {log_ratio}; expected below 0")
    return -math.log(-math.expm1(log_ratio))


def _lift_one(factor: Factor) -> int:
    return 1


def _add_counts(a: int | float, b: int | float) -> int | float:
    return math.inf if math.inf in (a, b) else a + b  # a huge integer cannot be added to a float


def _multiply_counts(a: int | float, b: int | float) -> int | float:
    return 0 if a == 0 or b == 0 else math.inf if math.inf in (a, b) else a * b


def _count_cycles(count: int | float) -> int | float:
    return 1 if count == 0 else math.inf


PROBABILITY: Semiring[float] = Semiring(
    0.0, 1.0, operator.add, operator.mul, _lift_float_prob, _geometric_series,
    commutative=True, cancellative=True, scaling=FLOAT_SCALING, name="PROBABILITY",
)  # fmt: skip
"""The probability of the sequence. Raises `RangeError` if a float cannot hold the answer."""

LOG: Semiring[float] = Semiring(
    -math.inf, 0.0, log_add, operator.add, _lift_log_prob, log_geometric_series,
    commutative=True, cancellative=True, name="LOG",
)  # fmt: skip
"""The logarithm of the probability of the sequence."""

EXACT: Semiring[Fraction] = Semiring(
    Fraction(0), Fraction(1), operator.add, operator.mul, _lift_fraction, _geometric_series,
    commutative=True, cancellative=True, name="EXACT",
)  # fmt: skip
"""The probability of the sequence as a Fraction. A float weight counts at its exact value."""

MAX_TIMES: Semiring[float | Fraction] = Semiring(
    0, 1, max, operator.mul, _lift_prob,
    commutative=True, cancellative=True, selective=True, scaling=FLOAT_SCALING, name="MAX_TIMES",
)  # fmt: skip
"""The probability of the best path: a Fraction if the model's numbers are."""

MAX_PLUS: Semiring[float] = Semiring(
    -math.inf, 0.0, max, operator.add, _lift_log_prob,
    commutative=True, cancellative=True, selective=True, name="MAX_PLUS",
)  # fmt: skip
"""The log-probability of the best path."""

COUNT: Semiring[int | float] = Semiring(
    0, 1, _add_counts, _multiply_counts, _lift_one, _count_cycles, commutative=True, name="COUNT"
)
"""The number of paths, as an integer of any size; infinite if one can repeat a silent cycle."""
