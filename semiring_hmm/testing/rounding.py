"""Distinguishes a false equation from a true one with rounding error.

A fixed tolerance cannot: `(1e16 + 1) - 1e16` is far from 1, while an added 1e-30 is a real fault.
So when two sides differ, they are evaluated again in Fractions, which is decisive for any semiring
of arithmetic and comparisons. If `exp` or `log` reintroduces floats, the tolerance is the sides'
sensitivity to perturbations of the intermediate results.
"""

import math
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from .values import (
    KeyPath,
    get_leaves,
    get_magnitude,
    is_finite,
    is_inexact,
    map_inexact,
    values_agree,
)

REL_TOL, ABS_TOL = 1e-9, 1e-12
"""The default tolerances between the results of two algorithms."""
_EPSILON = sys.float_info.epsilon
_LAW_REL_TOL = 1e-13
_OVERFLOW_THRESHOLD = 1e150
_PERTURBATION_COUNT = 16
"""Two nearly cancelling terms may get equal perturbations, which hide their sensitivity."""

type Transform = Callable[[Any], Any]
type Equation = Callable[..., tuple[Any, Any]]
"""`equation(on_input, on_result)` returns two sides. It passes each operand through `on_input`,
and each operation's result through `on_result`."""


def identity[Value](value: Value) -> Value:
    """Return `value`."""
    return value


def evaluate_exactly(equation: Equation) -> tuple[Any, Any] | None:
    """Return both sides in Fractions, or None if the operations do not stay exact."""

    def to_fraction(number: Any) -> Any:
        # A subclass may overload its operators, which a Fraction would lose.
        return Fraction(number) if type(number) in (float, np.float64, Decimal) else number

    def zero_to_fraction(number: Any) -> Any:
        return to_fraction(number) if number == 0 else number  # a literal, as in flush-to-zero

    try:
        sides = equation(
            *(partial(map_inexact, transform=f) for f in (to_fraction, zero_to_fraction))
        )
    except Exception:  # the user's code may require floats
        return None
    is_rounded = any(is_inexact(leaf) and is_finite(leaf) for _, leaf in get_leaves(sides))
    return None if is_rounded else sides


def holds_within_rounding(equation: Equation, sides: tuple[Any, Any]) -> bool:
    """Return whether rounding error explains any difference between the `sides` of `equation`."""
    if values_agree(*sides, _LAW_REL_TOL):
        return True
    if (exact := evaluate_exactly(equation)) is not None:
        return values_agree(*exact)
    intermediates: list[Any] = list(sides)

    def record(value: Any) -> Any:
        intermediates.append(value)
        return value

    equation(record, record)
    magnitudes = _get_magnitudes(intermediates)
    if max(magnitudes.values(), default=0.0) > _OVERFLOW_THRESHOLD:
        return True
    sensitivity = _estimate_sensitivity(equation, sides)

    def abs_tol(key_path: KeyPath) -> float:
        # An error in one field, such as a log-weight, propagates to the others.
        magnitude = magnitudes.get(key_path, 0.0)
        other_magnitude = max(
            (size for other, size in magnitudes.items() if other != key_path), default=0.0
        )
        return (
            32 * _EPSILON * (magnitude + other_magnitude + magnitude * other_magnitude)
            + 8 * sensitivity[key_path]
        )

    return values_agree(*sides, _LAW_REL_TOL, abs_tol)


def is_near_overflow(values: Sequence[Any]) -> bool:
    """Return whether `values` are so large that an overflow is not a fault."""
    return max(_get_magnitudes(values).values(), default=0.0) > _OVERFLOW_THRESHOLD


def _get_magnitudes(values: Sequence[Any]) -> dict[KeyPath, float]:
    magnitudes: dict[KeyPath, float] = {}
    for value in values:
        for key_path, leaf in get_leaves(value):
            if is_inexact(leaf) and is_finite(leaf):
                magnitudes[key_path] = max(magnitudes.get(key_path, 0.0), get_magnitude(leaf))
    return magnitudes


def _estimate_sensitivity(equation: Equation, sides: tuple[Any, Any]) -> dict[KeyPath, float]:
    """Return how far each leaf of `sides` moves when intermediate results are perturbed."""
    sensitivity: dict[KeyPath, float] = defaultdict(float)
    for trial in range(_PERTURBATION_COUNT):
        try:
            perturbed = equation(identity, partial(map_inexact, transform=partial(_perturb, trial)))
        except ArithmeticError, ValueError:
            continue
        for side, perturbed_side in zip(sides, perturbed, strict=True):
            perturbed_leaves = dict(get_leaves(perturbed_side))
            for key_path, leaf in get_leaves(side):
                other: Any = perturbed_leaves.get(key_path)
                if is_inexact(leaf) and is_inexact(other) and leaf != other:
                    distance = abs(complex(leaf) - complex(other))
                    sensitivity[key_path] = max(sensitivity[key_path], distance)  # ignores NaN
    return sensitivity


def _perturb(trial: int, number: Any) -> Any:
    """Move `number` by a few ulps. Equal numbers stay equal, and integers are unchanged."""
    if type(number) is complex:
        return complex(_perturb(trial, number.real), _perturb(trial, number.imag))
    if not isinstance(number, float):
        return number
    value = float.__float__(number)
    if value.is_integer() and abs(value) < 2**40:
        return number
    steps: int = (1 + zlib.crc32(f"{trial // 2} {value.hex()}".encode()) % 3) * (-1) ** trial
    return type(number)(value + 2 * steps * math.ulp(value))


def round_to_grid(log_prob: float) -> float:
    """Round `log_prob` by under 1e-11, so that small sums of such numbers are exact."""
    return (log_prob + 98304.0) - 98304.0 if abs(log_prob) < 1e4 else log_prob
