"""Detects underflow and overflow in functions that cannot be traced, on any values."""

import copy
import math
from collections.abc import Callable, Collection
from numbers import Rational

import numpy as np

from ..._util.numerics import MIN_NORMAL
from ...compiler.values import Value, ValueType, get_fields, is_record_class
from ...errors import RangeError
from ...semiring import Factor
from .algebra import BinaryOperation
from .underflow import ADVICE, make_range_error

_MAX_EXPONENT = 300
"""A product of three float64 numbers with smaller exponents is in range."""
_OBJECT_DEPTH, _NUMERIC_DEPTH = 3, 32
"""Deeper parts of an object, such as backpointers, are not searched. A record counts as two."""
_ATOMIC_TYPES = frozenset({int, bool, str, type(None)})


def check_times(
    times: BinaryOperation, one: Value, value_type: ValueType, name: str
) -> BinaryOperation:
    """Return `times`, raising `RangeError` if it underflows or overflows.

    Python's floats report neither, so with an extreme operand it is run again on NumPy's.
    """
    if not value_type.is_numeric and isinstance(one, Rational):
        return times
    depth = _NUMERIC_DEPTH if value_type.is_numeric else _OBJECT_DEPTH

    def checked_times(a: Value, b: Value) -> Value:
        if _is_extreme(a, depth) or _is_extreme(b, depth):
            try:
                with np.errstate(all="ignore", under="raise", over="raise"):
                    times(_to_numpy(a, depth), _to_numpy(b, depth))
            except FloatingPointError as error:
                raise RangeError(f"{name}: {error}; {ADVICE}") from None
        return times(a, b)

    return checked_times


def detect_exponentiation(lift: Callable[[Factor], Value], name: str) -> Callable[[Factor], Value]:
    """Return `lift`, raising `RangeError` where it would take `exp(log_prob)` and get zero."""

    def is_extreme_at(factor: Factor, log_prob: float) -> bool:
        value = lift(factor._replace(prob=math.exp(log_prob), log_prob=log_prob))
        return _is_extreme(value, _OBJECT_DEPTH)

    def checked_lift(factor: Factor) -> Value:
        is_lost = type(factor.prob) is float and factor.prob < MIN_NORMAL
        if is_lost and is_extreme_at(factor, -300.0) and not is_extreme_at(factor, -1.0):
            raise make_range_error(name, factor.log_prob)
        return lift(factor)

    return checked_lift


def _get_children(value: Value, depth: int) -> tuple[Collection[Value], int]:
    """Return the items or fields that may hold floats, and the depth that is left for them."""
    items: Collection[Value] = ()
    if depth >= 1 and isinstance(value, tuple | list | dict):
        items, depth = value.values() if isinstance(value, dict) else value, depth - 1
    elif depth >= 2 and is_record_class(type(value)):
        items, depth = get_fields(value).values(), depth - 2
    return () if _ATOMIC_TYPES.issuperset(map(type, items)) else items, depth


def _is_extreme(value: Value, depth: int) -> bool:
    if type(value) in (float, complex):
        return abs(math.frexp(abs(value))[1]) > _MAX_EXPONENT
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind not in "fc":
            return False
        limit = _MAX_EXPONENT * np.finfo(value.dtype.name).maxexp / 1024
        return bool(np.abs(np.frexp(np.abs(value))[1]).max(initial=0) > limit)
    children, depth = _get_children(value, depth)
    return any(_is_extreme(child, depth) for child in children)


def _to_numpy(value: Value, depth: int) -> Value:
    """Return a copy of `value` whose Python floats are NumPy scalars."""
    if type(value) in (float, complex):
        return np.array(value)[()]
    children, depth = _get_children(value, depth)
    if not (items := [_to_numpy(child, depth) for child in children]):
        return value
    if isinstance(value, tuple):
        return tuple.__new__(type(value), items)
    result = copy.copy(value)
    if isinstance(value, list | dict):
        keys = value if isinstance(value, dict) else range(len(items))
        for key, item in zip(keys, items, strict=True):
            result[key] = item
    else:
        for field, item in zip(get_fields(value), items, strict=True):
            object.__setattr__(result, field, item)
    return result
