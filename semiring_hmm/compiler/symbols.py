"""Symbolic numbers: the nodes of an expression graph."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from .._util import numerics

type Number = Any
"""A ``Symbol``, or a Python or NumPy scalar."""
type Traced = Any
"""A value of a function that is being traced: any Python object, which may hold symbols."""


class TraceError(Exception):
    """A function uses something that the tracer does not model."""


class ScalingRangeError(Exception):
    """A value left the range in which its representation is accurate.

    The caller must retry with a representation of greater range.
    """


def _wrap_ufunc(ufunc: Callable[..., Any]) -> Callable[..., float]:
    @np.errstate(all="ignore")
    def evaluate(*operands: float) -> float:
        return float(ufunc(*map(float, operands)))

    return evaluate


LIBM_FUNCTIONS = (
    *("expm1", "exp2", "log2", "log10", "pow", "cbrt", "hypot", "sin", "cos", "tan", "asin"),
    *("acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
"""Instructions that have the same name in C, ``math`` and NumPy."""

FLOAT_RULES: dict[str, Callable[..., Any]] = {
    **{
        name: _wrap_ufunc(getattr(np, name))
        for name in (*LIBM_FUNCTIONS, "sqrt", "floor", "trunc", "rint")
    },
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "not_")},
    **{name: getattr(operator, name) for name in ("lt", "le", "eq", "ne", "and_", "or_", "xor")},
    **{name: getattr(numerics, name) for name in ("exp", "log", "log1p", "divide")},
    **{
        name: getattr(numerics, name)
        for name in ("power_of_two", "power_of_half", "get_exponent", "detach")
    },
    "erf": math.erf,
    "erfc": math.erfc,
    "lgamma": lambda x: math.inf if x <= 0 and x % 1 == 0 else math.lgamma(x),
    "copysign": math.copysign,
    "fma": lambda a, b, c: math.fma(a, b, c) if math.isfinite(a * b + c) else a * b + c,
    "bit_and": lambda a, b: float(int(a) & int(b)),
    "bit_or": lambda a, b: float(int(a) | int(b)),
    "bit_xor": lambda a, b: float(int(a) ^ int(b)),
    "to_float": float,
    "select": lambda condition, a, b: a if condition else b,
    "lookup": lambda table, index: float(table.flat[int(index) if 0 <= index < table.size else 0]),
}
"""What each instruction means on floats. None of them raises."""

_PREDICATES = frozenset({"lt", "le", "eq", "ne", "and_", "or_", "xor", "not_"})


def apply(op: str, *operands: Number) -> Number:
    """The instruction ``op``: a new ``Symbol``, or its value if no operand is symbolic."""
    for operand in operands:
        if type(operand) is Symbol:
            return Symbol(op, operands, bool if op in _PREDICATES else float)
    return FLOAT_RULES[op](*operands)


def _build_operators(op: str) -> tuple[Callable[..., Number], Callable[..., Number]]:
    return (lambda a, b: apply(op, a, b)), (lambda a, b: apply(op, b, a))


class Symbol:
    """The result of the instruction ``op`` on ``operands``: a float64, or a boolean mask.

    Its operators are machine arithmetic, with no checks. ``kind`` is the type that the number has
    in the traced function; an integer is held exactly in a float64.
    """

    __slots__ = ("kind", "op", "operands")

    def __init__(self, op: str, operands: tuple[Number, ...], kind: type = float) -> None:
        self.op, self.operands, self.kind = op, operands, kind

    __add__, __radd__ = _build_operators("add")
    __sub__, __rsub__ = _build_operators("sub")
    __mul__, __rmul__ = _build_operators("mul")
    __truediv__, __rtruediv__ = _build_operators("divide")
    __lt__, __gt__ = _build_operators("lt")
    __le__, __ge__ = _build_operators("le")
    __eq__, __ne__ = _build_operators("eq")[0], _build_operators("ne")[0]

    def __and__(self, other: Number) -> Number:
        return apply("and_", self, other) if type(other) is Symbol else self if other else False

    def __or__(self, other: Number) -> Number:
        return apply("or_", self, other) if type(other) is Symbol else True if other else self

    __rand__, __ror__ = __and__, __or__

    def __neg__(self) -> Number:
        return apply("neg", self)

    def __abs__(self) -> Number:
        return apply("abs", self)

    def _raise_unknown(self) -> NoReturn:
        raise TraceError("a computed number where a constant is needed")

    __bool__ = __index__ = __float__ = __hash__ = _raise_unknown


logical_not = partial(apply, "not_")


def select(condition: Number, a: Number, b: Number) -> Number:
    """``a if condition else b``, without a branch."""
    if type(condition) is not Symbol:
        return a if condition else b
    if a is b:
        return a
    is_mask = is_boolean(a) and is_boolean(b)
    return Symbol("select", (condition, a, b), bool if is_mask else float)


def maximum(a: Number, b: Number) -> Number:
    return select(b > a, b, a)


def minimum(a: Number, b: Number) -> Number:
    return select(b < a, b, a)


def is_finite(x: Number) -> Number:
    return abs(x) < math.inf


def get_kind(number: Number) -> type:
    return number.kind if type(number) is Symbol else type(number)


def is_boolean(number: Number) -> bool:
    return get_kind(number) in (bool, np.bool_)


def to_float(number: Number) -> Number:
    """The number as a float64 operand."""
    if type(number) is not Symbol:
        return float(number)
    return apply("to_float", number) if is_boolean(number) else number


def with_kind(number: Number, kind: type) -> Number:
    """The same machine value, with another type in the traced function."""
    if type(number) is not Symbol:
        return kind(number)
    return number if number.kind is kind else Symbol("copy", (number,), kind)
