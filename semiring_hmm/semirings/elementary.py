"""Semirings of one number, or of a sign and a number."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from .._util.numerics import exp, log, log_add
from ..errors import DivergenceError
from ..semiring import Factor, Semiring
from .basic import log_geometric_series

BOOLEAN: Semiring[bool] = Semiring(
    False, True, operator.or_, operator.and_, lambda factor: True,
    commutative=True, selective=True, cancellative=True, name="BOOLEAN",
)  # fmt: skip
"""Whether any path exists."""

MIN_PLUS: Semiring[float] = Semiring(
    math.inf, 0.0, min, operator.add, lambda factor: -factor.log_prob,
    commutative=True, selective=True, cancellative=True, name="MIN_PLUS",
)  # fmt: skip
"""The cost of the cheapest path, in nats: the tropical semiring."""

BOTTLENECK: Semiring[float] = Semiring(
    -math.inf, math.inf, max, min, lambda factor: factor.log_prob,
    commutative=True, selective=True, name="BOTTLENECK",
)  # fmt: skip
"""The log-probability of the weakest factor, on the path where that is strongest."""


def tempered(temperature: float) -> Semiring[float]:
    """Return the semiring of `temperature * log(sum(p ** (1 / temperature)))`.

    Args:
        temperature: At 1 it is `LOG`, and towards 0 `MAX_PLUS`.

    Raises:
        ValueError: `temperature` is not positive and finite.
    """
    if not 1e-300 < temperature < 1e300:
        raise ValueError(f"temperature is {temperature!r}; expected a positive, finite number")
    temperature, inverse = float(temperature), 1 / float(temperature)

    def plus(a: float, b: float) -> float:
        gap = 0.0 if a == b else abs(a - b)
        return max(a, b) + temperature * math.log1p(math.exp(-gap * inverse))

    return Semiring(
        -math.inf, 0.0, plus, operator.add, lambda factor: factor.log_prob,
        lambda a: temperature * log_geometric_series(a * inverse),
        commutative=True, cancellative=True, name=f"tempered({temperature:g})",
    )  # fmt: skip


class Signed(NamedTuple):
    """The real number `sign * exp(log_abs)`. The sign is 1, -1, or 0 for zero."""

    sign: float
    log_abs: float

    def __float__(self) -> float:
        return self.sign * exp(self.log_abs)


def signed(number: float) -> Signed:
    """Return `number` as a value of `SIGNED_LOG`."""
    return Signed(1.0 if number > 0 else -1.0 if number < 0 else 0.0, log(abs(number)))


def _add_signed(a: Signed, b: Signed) -> Signed:
    if a.sign * b.sign >= 0:
        return Signed(a.sign if a.sign != 0 else b.sign, log_add(a.log_abs, b.log_abs))
    if a.log_abs == b.log_abs:
        return Signed(0.0, -math.inf)
    high = a if a.log_abs > b.log_abs else b
    return Signed(high.sign, high.log_abs + math.log(-math.expm1(-abs(a.log_abs - b.log_abs))))


def _multiply_signed(a: Signed, b: Signed) -> Signed:
    return Signed(a.sign * b.sign, a.log_abs + b.log_abs)


def _signed_series(a: Signed) -> Signed:
    if not a.log_abs < 0:
        raise DivergenceError(f"the cycle has weight {float(a)}; expected below 1 in magnitude")
    return Signed(1.0, -_add_signed(Signed(1.0, 0.0), Signed(-a.sign, a.log_abs)).log_abs)


SIGNED_LOG: Semiring[Signed] = Semiring(
    Signed(0.0, -math.inf), Signed(1.0, 0.0), _add_signed, _multiply_signed,
    lambda factor: Signed(1.0, factor.log_prob), _signed_series,
    commutative=True, cancellative=True, name="SIGNED_LOG",
)  # fmt: skip
"""LOG for all real numbers. As the base of `expectation_over`, it allows negative features."""


def signed_log(multiplier: Callable[[Factor], float]) -> Semiring[Signed]:
    """Return `SIGNED_LOG` with signed weights.

    Args:
        multiplier: Gives a real number for each factor, which multiplies its probability.
    """

    def lift(factor: Factor) -> Signed:
        return _multiply_signed(Signed(1.0, factor.log_prob), signed(multiplier(factor)))

    return replace(SIGNED_LOG, lift=lift, name="signed_log")
