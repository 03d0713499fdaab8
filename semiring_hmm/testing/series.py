"""Sums over silent cycles using `plus` and `times` alone: the oracle for `star`.

Each round doubles the number of terms of the series I + M + M^2 + ..., by repeated squaring.
"""

import enum
from collections.abc import Sized
from functools import reduce
from numbers import Number, Rational
from typing import Any, NamedTuple

from ..semiring import Semiring
from .values import KeyPath, get_leaves, get_magnitude, is_finite, values_agree

type Matrix[V] = list[list[V]]

_MAX_ROUNDS = 40
_MAX_CONVERGENT_ROUNDS = 16
"""The limit of a series that converges more slowly is too ill-conditioned to compare."""
_MAX_OPAQUE_ROUNDS = 5
"""The limit for values with non-numeric parts, whose growth cannot be measured."""
_MAX_VALUE_SIZE = 400
_MAX_MAGNITUDE = 1e30
_GROWTH_FACTOR, _GROWTH_ROUNDS = 1.5, 4
_DIVERGENCE_RATIO = 1e6


class Status(enum.Enum):
    """What the partial sums show about a series."""

    CONVERGED = enum.auto()
    GROWING = enum.auto()
    TOO_LARGE = enum.auto()
    """The values are symbolic, and became too large to go on."""
    UNDECIDED = enum.auto()


class Series[V](NamedTuple):
    """The last partial sum that was computed, and its status."""

    status: Status
    partial_sum: Matrix[V]


def multiply[V](semiring: Semiring[V], left: Matrix[V], right: Matrix[V]) -> Matrix[V]:
    """Return the matrix product in `semiring`."""
    columns = list(zip(*right, strict=True))
    return [[reduce(semiring.plus, map(semiring.times, row, c)) for c in columns] for row in left]


def _add[V](semiring: Semiring[V], left: Matrix[V], right: Matrix[V]) -> Matrix[V]:
    return [list(map(semiring.plus, *rows)) for rows in zip(left, right, strict=True)]


def sum_series[V](
    semiring: Semiring[V], matrix: Matrix[V], *, divergence: bool = True
) -> Series[V]:
    """Sum the powers of the square `matrix`. Without `divergence`, test convergence only."""
    indices = range(len(matrix))
    total = [[semiring.one if i == j else semiring.zero for j in indices] for i in indices]
    power, magnitudes = matrix, dict[KeyPath, float]()
    growth_streaks: dict[KeyPath, int] = {}
    for round_index in range(_MAX_ROUNDS if divergence else _MAX_CONVERGENT_ROUNDS):
        try:
            previous, total = total, _add(semiring, total, multiply(semiring, power, total))
            # The second test fails for an oscillating series, such as the powers of -1.
            if _are_equal(previous, total) and _are_equal(total, _add(semiring, total, power)):
                is_fast = round_index < _MAX_CONVERGENT_ROUNDS
                return Series(Status.CONVERGED if is_fast else Status.UNDECIDED, total)
            leaves = dict(get_leaves(total))
            is_opaque = not all(isinstance(leaf, Number | None) for leaf in leaves.values())
            size = sum(map(_get_size, leaves.values())) / len(matrix) ** 2
            if size > _MAX_VALUE_SIZE or (is_opaque and round_index >= _MAX_OPAQUE_ROUNDS):
                return Series(Status.TOO_LARGE, total)
            previous_magnitudes, magnitudes = magnitudes, _get_magnitudes(leaves)
            growth_streaks = {
                key_path: growth_streaks.get(key_path, 0) + 1
                for key_path, magnitude in magnitudes.items()
                if magnitude > _GROWTH_FACTOR * previous_magnitudes.get(key_path, magnitude)
            }
            if any(magnitudes[key_path] > _MAX_MAGNITUDE for key_path in growth_streaks):
                break
            power = multiply(semiring, power, power)
        except ArithmeticError, MemoryError, RecursionError:
            return Series(Status.UNDECIDED, total)
    is_growing = divergence and max(growth_streaks.values(), default=0) >= _GROWTH_ROUNDS
    return Series(Status.GROWING if is_growing else Status.UNDECIDED, total)


def outgrows(partial_sum: Any, limit: Any) -> bool:
    """Return whether a growing `partial_sum` is too large for its series to converge to `limit`."""
    limits = dict(get_leaves(limit))
    if any(leaf != leaf for leaf in limits.values()):
        return True
    if not all(isinstance(leaf, Number) and is_finite(leaf) for leaf in limits.values()):
        return False  # an infinite element is a valid sum of a divergent series
    bounds = _get_magnitudes(limits)
    magnitudes = _get_magnitudes(dict(get_leaves(partial_sum)))
    return any(magnitudes.get(key, 0) > _DIVERGENCE_RATIO * (bounds[key] + 1) for key in bounds)


def _are_equal(left: Any, right: Any) -> bool:
    # Below one ulp: floats must be identical, and more precise types equal as floats.
    return values_agree(left, right, 1e-17, round_rationals=True)


def _get_magnitudes(leaves: dict[KeyPath, Any]) -> dict[KeyPath, float]:
    return {
        key_path: get_magnitude(leaf)
        for key_path, leaf in leaves.items()
        if isinstance(leaf, Number) and is_finite(leaf)
    }


def _get_size(leaf: Any) -> int:
    if isinstance(leaf, Rational):
        return 1 + (int(leaf.numerator).bit_length() + int(leaf.denominator).bit_length()) // 64
    return 1 + len(leaf) if isinstance(leaf, Sized) else 1
