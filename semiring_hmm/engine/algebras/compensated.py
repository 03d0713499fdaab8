"""Sums of logarithms in which a huge term does not absorb the small ones.

A sum is three floats: the huge terms, their rounding errors, and the other terms.
"""

import math

from ...compiler.values import FLOAT, make_tuple_type

type Sum = tuple[float, float, float]

VALUE_TYPE = make_tuple_type(FLOAT, FLOAT, FLOAT)
_HUGE = 2.0**20


def from_float(x: float) -> Sum:
    return (x, 0.0, 0.0) if abs(x) > _HUGE else (0.0, 0.0, x)


def to_float(a: Sum) -> float:
    return a[0] + (a[1] + a[2])


def negate(a: Sum) -> Sum:
    return -a[0], -a[1], -a[2]


def add(a: Sum, b: Sum) -> Sum:
    high = a[0] + b[0]
    if not abs(high) < math.inf:
        return high, 0.0, 0.0
    from_b = high - a[0]  # Knuth's two-sum
    error = (a[0] - (high - from_b)) + (b[0] - from_b)
    return high, a[1] + b[1] + error, a[2] + b[2]


def subtract(a: Sum, b: Sum) -> float:
    return ((a[0] - b[0]) + (a[1] - b[1])) + (a[2] - b[2])
