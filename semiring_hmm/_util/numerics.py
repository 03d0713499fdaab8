"""Float functions that return IEEE 754 special values where ``math`` raises."""

import math
from fractions import Fraction

LOG_2 = math.log(2)
MAX_EXP_ARGUMENT = 709.782712893384
MIN_NORMAL = 2.0**-1022


def exp(x: float) -> float:
    """``math.exp``, but infinite on overflow."""
    return math.inf if x > MAX_EXP_ARGUMENT else math.exp(x)


def log(x: float) -> float:
    """``math.log``, but minus infinity at zero and NaN below it."""
    return math.log(x) if x > 0 else -math.inf if x == 0 else math.nan


def log1p(x: float) -> float:
    """``math.log1p``, but minus infinity at -1 and NaN below it."""
    return math.log1p(x) if x > -1 else -math.inf if x == -1 else math.nan


def divide(a: float, b: float) -> float:
    """``a / b``, but infinite or NaN if ``b`` is zero."""
    return a / b if b else a * math.copysign(math.inf, b)


def log_add(a: float, b: float) -> float:
    """``log(exp(a) + exp(b))``."""
    gap = 0.0 if a == b else -abs(a - b)  # equal infinities have no difference
    return max(a, b) + log1p(exp(gap))


def log_fraction(weight: Fraction) -> float:
    """The logarithm of a Fraction, accurate near one and outside float range."""
    if 0.5 < weight < 2:
        return math.log1p(weight - 1)
    if weight and not 1e-300 < weight < 1e300:
        return math.log(weight.numerator) - math.log(weight.denominator)
    return log(float(weight))


def power_of_two(exponent: float) -> float:
    """``2 ** exponent`` for an integral exponent: 0 below -1022 or for NaN, infinite above 1023."""
    return 0.0 if not exponent > -1023 else math.inf if exponent > 1023 else 2.0**exponent


def power_of_half(exponent: float) -> float:
    """``power_of_two(-exponent)`` for ``exponent >= 0``, in fewer machine instructions."""
    return power_of_two(-exponent)


def detach(x: float) -> float:
    """``x``, with a derivative of zero."""
    return x


def get_exponent(x: float) -> float:
    """``floor(log2(abs(x)))``; -1023 for zero and subnormals, 1024 for infinities and NaN."""
    if abs(x) < MIN_NORMAL:
        return -1023.0
    return math.frexp(x)[1] - 1.0 if math.isfinite(x) else 1024.0
