"""Structural comparison and transformation of semiring values."""

import cmath
import copy
import dataclasses
import enum
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from numbers import Number, Rational
from types import ModuleType
from typing import Any

import numpy as np

from ..trellis.chart import Chart
from ..trellis.path import Path

type KeyPath = tuple[Hashable, ...]
"""The indices, keys and attribute names that lead to a leaf of a value."""

_MAX_OBJECT_DEPTH = 4
"""Attributes are followed only this far into a value, since objects may refer to each other."""
_LEAF_TYPES = frozenset([float, int, bool, complex, str, bytes, type(None)])


def get_leaves(value: Any, key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield each number or other indivisible part of `value`, with its key path."""
    value = _unwrap(value)
    if (children := _get_children(value, len(key_path))) is None:
        yield key_path, value
    else:
        for key, child in children.items():
            yield from get_leaves(child, (*key_path, key))


def _unwrap(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    # Rounding decides between tied paths, so only a path's score is compared.
    return value.log_prob if isinstance(value, Path) else value


def _get_children(value: Any, depth: int) -> Mapping[Any, Any] | None:
    """Return the parts of a container or an object by key, or None for a leaf."""
    if type(value) in _LEAF_TYPES:
        return None
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, Mapping):
        return value
    if isinstance(value, Chart):
        return {position: value[position] for position in range(len(value))}
    if isinstance(value, Number | enum.Enum | type | ModuleType) or callable(value):
        return None
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
    if depth >= _MAX_OBJECT_DEPTH or isinstance(value, set | frozenset | str | bytes):
        return None
    state: Any = object.__getstate__(value)  # __dict__, or a pair of it and the __slots__ values
    return ((state[0] or {}) | state[1] if isinstance(state, tuple) else state) or None


def values_agree(
    left: Any,
    right: Any,
    rel_tol: float = 0.0,
    abs_tol: float | Callable[[KeyPath], float] = 0.0,
    *,
    round_rationals: bool = False,
) -> bool:
    """Return whether two values have the same structure and equal leaves. NaN equals nothing.

    An inexact leaf (float, complex, Decimal, mpmath) may differ by `rel_tol`, or by `abs_tol`,
    which may be a function of its key path. With `round_rationals`, so may a Fraction.
    """

    def compare(a: Any, b: Any, key_path: KeyPath) -> bool:
        a, b = _unwrap(a), _unwrap(b)
        a_parts, b_parts = _get_children(a, len(key_path)), _get_children(b, len(key_path))
        if a_parts is not None and b_parts is not None:
            if not isinstance(a, tuple | list | Mapping | Chart):
                if not dataclasses.is_dataclass(a) and _are_equal_objects(a, b):
                    return True
                if type(a) is not type(b):
                    return False
            return a_parts.keys() == b_parts.keys() and all(
                compare(part, b_parts[key], (*key_path, key)) for key, part in a_parts.items()
            )
        if a == b:
            return True
        if not (isinstance(a, Number) and isinstance(b, Number)):
            return False
        is_rounded = round_rationals and not (isinstance(a, int) and isinstance(b, int))
        tolerance = abs_tol(key_path) if callable(abs_tol) else abs_tol
        return (is_rounded or is_inexact(a) or is_inexact(b)) and _are_close(
            a, b, rel_tol, tolerance
        )

    return compare(left, right, ())


def _are_equal_objects(a: Any, b: Any) -> bool:
    """Apply the class's own `==`, which may identify several representations of one value."""
    try:
        return bool(a == b)
    except ValueError:  # it compared arrays
        return False


def _are_close(a: Any, b: Any, rel_tol: float, abs_tol: float) -> bool:
    if abs_tol == math.inf:
        return True
    if not (is_finite(a) and is_finite(b)):
        return False
    try:
        if isinstance(a, float | complex) or type(a) is not type(b):
            a, b = complex(a), complex(b)  # also drops the operators of a float subclass
        difference = abs(a - b)
        return bool(float(difference / max(abs(a), abs(b))) <= rel_tol or difference <= abs_tol)
    except OverflowError:  # an exact number outside float range
        return False
    except ZeroDivisionError:  # both round to zero
        return True


def is_inexact(leaf: Any) -> bool:
    """Return whether `leaf` is a number whose arithmetic rounds."""
    return isinstance(leaf, Number) and not isinstance(leaf, Rational)


def is_finite(number: Any) -> bool:
    """Return whether `number`, of any numeric type, is neither infinite nor NaN."""
    if isinstance(number, float | complex):
        return cmath.isfinite(number)
    return bool(number == number and abs(number) != math.inf)


def get_magnitude(number: Any) -> float:
    """Return `abs(number)` as a float, saturating at infinity."""
    try:
        return abs(complex(number))
    except OverflowError:
        return math.inf


def map_inexact(value: Any, transform: Callable[[Any], Any], depth: int = 0) -> Any:
    """Return a copy of `value` with `transform` applied to each finite, inexact leaf."""
    if isinstance(value, Number):
        return transform(value) if is_inexact(value) and is_finite(value) else value
    if isinstance(value, np.ndarray):
        return np.array(map_inexact(value.tolist(), transform, depth))
    if isinstance(value, Path | Chart) or (children := _get_children(value, depth)) is None:
        return value
    parts = {key: map_inexact(child, transform, depth + 1) for key, child in children.items()}
    if isinstance(value, tuple | list):
        items = parts.values()
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, Mapping) and not isinstance(value, dict):
        return value
    result = copy.copy(value)
    for key, part in parts.items() if result is not value else ():
        (dict.__setitem__ if isinstance(value, dict) else object.__setattr__)(result, key, part)
    return result
