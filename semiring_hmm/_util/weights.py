"""Validation of weights and probabilities."""

import numbers
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Float64Array, ObjectArray, is_container_type, make_read_only, to_array

ROW_TOLERANCE = 3e-4
"""How far a row of floats may sum from one. A row of Fractions must sum to exactly one."""
_RESCALE_THRESHOLD = 1e-6
"""A row that is this close to one keeps its bits, so that a saved model loads unchanged."""


def validate_weights(
    values: NDArray[Any] | Sequence[Any], describe: Callable[[int], str]
) -> tuple[Float64Array, ObjectArray | None]:
    """Copy finite, non-negative `values` to flat read-only arrays.

    Args:
        values: An array of any shape, or a flat list.
        describe: Names the element at a flat index, for error messages.

    Returns:
        The values as floats; and as Fractions if all are integers or Fractions, else None.

    Raises:
        ValueError: An element is not a number, or is negative, infinite or NaN.
    """
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        floats, fractions = values.astype(np.float64, order="C").reshape(-1), None
    else:
        items = values.ravel().tolist() if isinstance(values, np.ndarray) else values
        if any(map(is_container_type, set(map(type, items)))):
            items = [to_array(item, "a weight").tolist() for item in items]
        item_types = set(map(type, items))
        for item_type in item_types:
            if not issubclass(item_type, numbers.Real | Decimal):
                index = next(i for i, item in enumerate(items) if type(item) is item_type)
                raise ValueError(f"{describe(index)} is {items[index]!r}, which is not a number")
        fractions = None
        if all(issubclass(item_type, numbers.Rational) for item_type in item_types):
            # The numerator of a NumPy integer would overflow in Fraction arithmetic.
            exact = {x: Fraction(int(x.numerator), int(x.denominator)) for x in set(items)}
            fractions = np.array([exact[item] for item in items], object)
            # The conversion must neither overflow nor round a negative number to -0.0.
            items = [-1.0 if x < 0 else float(x) if x < 2**1023 else np.inf for x in items]
        floats = np.array(items, np.float64)
    # argmin finds any NaN, and has less call overhead than min.
    if (
        floats.size
        and not 0 <= floats.item(floats.argmin()) <= floats.item(floats.argmax()) < np.inf
    ):
        index = int(np.argmin((floats >= 0) & (floats < np.inf)))
        value = floats[index] if fractions is None else fractions[index]
        raise ValueError(f"{describe(index)} is {value}; weights must be finite and not negative")
    return make_read_only(floats), None if fractions is None else make_read_only(fractions)


def validate_log_weights(
    values: NDArray[Any] | Sequence[Any], describe: Callable[[int], str]
) -> Float64Array:
    """Copy `values` to a read-only array. `describe` names a flat index that is NaN or infinity."""
    logs = np.array(values, np.float64, order="C")
    if not logs.max(initial=0) < np.inf:
        index = int(np.argmin(logs < np.inf))
        raise ValueError(
            f"{describe(index)} has log weight {logs.flat[index]}; "
            "expected a finite number or minus infinity"
        )
    return make_read_only(logs)


def require_unit_sums(sums: NDArray[Any], describe: Callable[[int], str]) -> Float64Array | None:
    """Check that each row of probabilities sums to one, up to the rounding of its input.

    Args:
        sums: The sum of each row, as floats or Fractions.
        describe: Names the row at an index, for error messages.

    Returns:
        The divisor that normalises each row, or None if no row needs one.

    Raises:
        ValueError: A sum is further than `ROW_TOLERANCE` from one, or is a Fraction other than 1.
    """
    errors, is_exact = abs(sums - 1), sums.dtype == object
    if (is_invalid := errors > (0 if is_exact else ROW_TOLERANCE)).any():
        index = int(np.argmax(is_invalid))
        total = sums[index] if is_exact else f"{sums[index]:.10g}"
        raise ValueError(
            f"{describe(index)} sum to {total}, not 1; to normalise, divide each row by its sum, "
            "as in p / p.sum(axis=-1, keepdims=True)"
        )
    is_rounded = errors > _RESCALE_THRESHOLD
    return np.where(is_rounded, sums, 1) if is_rounded.any() else None


def normalize_rows(matrix: Float64Array, name: str) -> Float64Array:
    """Apply `require_unit_sums` to the parameter `name`, a matrix with one row per state."""
    divisors = require_unit_sums(matrix.sum(axis=1), lambda state: f"the {name} of state {state}")
    return matrix if divisors is None else make_read_only(matrix / divisors[:, None])
