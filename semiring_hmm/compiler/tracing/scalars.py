"""Python's arithmetic on symbolic scalars.

Where Python would raise, or an integer would not fit a float64 exactly, a fault is recorded. The
caller then runs the function itself.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ..._util.numerics import MAX_EXP_ARGUMENT, MIN_NORMAL
from ..context import get_context, raise_if, record_underflow
from ..program import capture_float
from ..symbols import (
    Number,
    Symbol,
    TraceError,
    apply,
    get_kind,
    is_boolean,
    is_finite,
    logical_not,
    maximum,
    select,
    to_float,
    with_kind,
)
from ..values import MAX_EXACT_INTEGER

COMPARISONS = frozenset({"lt", "le", "eq", "ne", "gt", "ge"})
_BITWISE = {"and_": "bit_and", "or_": "bit_or", "xor": "bit_xor"}
_IMPRECISE_BELOW = MIN_NORMAL * 2**53


@dataclass(frozen=True, eq=False)
class Complex:
    """A complex number with symbolic parts."""

    real: Number
    imag: Number

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)


def is_real(value: object) -> bool:
    return type(value) in (Symbol, float, int, bool) or isinstance(
        value, np.integer | np.floating | np.bool_
    )


def is_complex(value: object) -> bool:
    return type(value) in (Complex, complex, np.complex128)


def is_integer(number: Number) -> bool:
    return issubclass(get_kind(number), int | np.integer | np.bool_)


def get_result_kind(*numbers: Number) -> type:
    """The type of a sum of these numbers. NumPy's narrow types wrap or round, so they raise."""
    kinds = set(map(get_kind, numbers))
    if kinds <= {float, int, bool}:
        return float if float in kinds else int
    kind: type = np.result_type(*(kind(0) for kind in kinds)).type
    if kind not in (np.float64, np.int64):
        raise TraceError(f"arithmetic in {kind.__name__}; convert with int() or float()")
    return kind


def to_operand(number: Number) -> Number:
    if type(number) is int and float(number) != number:
        raise TraceError(f"the integer {number}, which a float cannot hold")
    if type(number) is int and number in get_context().captured_integers:
        # It stayed a constant while it might be an index or a length. In arithmetic it is data.
        return capture_float(get_context().captured_integers[number])
    return to_float(number)


def to_mask(number: Number) -> Number:
    return with_kind(number, bool) if is_boolean(number) else number != 0


def compute_binary(op: str, a: Number, b: Number, raises: bool = True) -> Number:
    """``operator.<op>(a, b)``. Without ``raises``, floats give special values, as in NumPy."""
    if Symbol not in (type(a), type(b)) and Complex not in (type(a), type(b)):
        return getattr(operator, op)(a, b)
    if is_complex(a) or is_complex(b):
        return _compute_complex(op, to_complex(a), b)
    is_numpy = issubclass(get_kind(a), np.generic) or issubclass(get_kind(b), np.generic)
    if op in COMPARISONS:
        if not (is_integer(a) and is_integer(b)):
            get_result_kind(a, b)
        mask = getattr(operator, op)(to_operand(a), to_operand(b))
        return with_kind(mask, np.bool_ if is_numpy else bool)
    if op in _BITWISE and is_boolean(a) and is_boolean(b):
        masks = with_kind(a, bool), with_kind(b, bool)
        return with_kind(apply(op, *masks), np.bool_ if is_numpy else bool)
    kind, x, y = get_result_kind(a, b), to_operand(a), to_operand(b)
    float_kind = np.float64 if is_numpy else float
    is_inverse_power = op == "pow" and type(b) is int and b < 0 and not is_numpy
    if op == "truediv" or is_inverse_power or kind is float_kind:
        return with_kind(_compute_float(op, x, y, raises), float_kind)
    result = _compute_integer(op, x, y)
    raise_if(logical_not(abs(result) < MAX_EXACT_INTEGER))
    return with_kind(result + 0.0, kind)  # an integer has no negative zero


def _compute_float(op: str, x: Number, y: Number, raises: bool) -> Number:
    if op in ("add", "sub"):
        return apply(op, x, y)
    if op in ("floordiv", "mod"):
        return _divide_with_remainder(x, y)[op == "mod"]
    if op == "pow":
        return compute_power(x, y, raises)
    if op not in ("mul", "truediv"):
        raise TraceError(f"{op} on floats")
    result = apply("mul" if op == "mul" else "divide", x, y)
    if op == "truediv":
        raise_if(raises & (y == 0))
        _record_amplification(y)
    record_underflow((abs(result) < MIN_NORMAL) & (x != 0) & (y != 0) & is_finite(y))
    return result


def _compute_integer(op: str, x: Number, y: Number) -> Number:
    if op in ("add", "sub", "mul"):
        return apply(op, x, y)
    if op in ("floordiv", "mod"):
        return _divide_with_remainder(x, y)[op == "mod"]
    if op in _BITWISE:
        is_exact = (abs(x) < MAX_EXACT_INTEGER) & (abs(y) < MAX_EXACT_INTEGER)
        raise_if(logical_not(is_exact))
        return apply(_BITWISE[op], select(is_exact, x, 0.0), select(is_exact, y, 0.0))
    if op not in ("pow", "lshift", "rshift"):
        raise TraceError(f"{op} on integers")
    raise_if((y < 0) | (y > 1000))
    if op == "pow":
        return apply("rint", compute_power(x, y, False))
    return apply("floor", x * apply("power_of_two", y if op == "lshift" else -y))


def _divide_with_remainder(x: Number, y: Number) -> tuple[Number, Number]:
    quotient = apply("floor", apply("divide", x, y))
    raise_if(logical_not((abs(quotient) < MAX_EXACT_INTEGER / 2) & is_finite(y)))
    remainder = apply("fma", -quotient, y, x)
    rounded_up = ((remainder < 0) & (y > 0)) | ((remainder > 0) & (y < 0))
    return select(rounded_up, quotient - 1, quotient), select(rounded_up, remainder + y, remainder)


def compute_power(x: Number, y: Number, raises: bool) -> Number:
    is_small = type(y) is not Symbol and y in (0, 1, 2, 3, 4)
    result = reduce(operator.mul, [x] * int(y) or [1.0]) if is_small else apply("pow", x, y)
    raise_if(raises & logical_not(is_finite(result)) & is_finite(x) & is_finite(y))
    record_underflow((abs(result) < MIN_NORMAL) & (x != 0) & is_finite(x))
    return result


def compute_function(op: str, *numbers: Number, raises: bool = True) -> Number:
    """A float function of ``math``; or without ``raises``, of NumPy."""
    if not all(map(is_real, numbers)):
        raise TraceError(f"{op} of a {type(numbers[0]).__name__}")
    x, *rest = operands = list(map(to_float, numbers))
    if op == "pow":
        return compute_power(x, rest[0], raises)
    result = apply(op, *operands)
    if op in ("exp", "exp2"):
        record_underflow((result < MIN_NORMAL) & is_finite(x))
    if op in ("log", "log2", "log10"):
        _record_amplification(x)
    if not raises or op in ("abs", "copysign"):
        return result
    if op in ("log", "log1p"):
        raise_if(x <= (0 if op == "log" else -1))
    elif op == "exp":
        raise_if((x > MAX_EXP_ARGUMENT) & (x < math.inf))
    else:
        are_finite = reduce(operator.and_, map(is_finite, operands))
        raise_if((result != result) | (logical_not(is_finite(result)) & are_finite))
    return result


def _record_amplification(x: Number) -> None:
    """A logarithm of ``x``, or a division by it, turns a tiny absolute error into a large one."""
    pending, visited = [x], set()
    while pending:
        node = pending.pop()
        if type(node) is not Symbol or id(node) in visited:
            continue
        visited.add(id(node))
        if node.op in ("exp", "exp2", "pow"):
            record_underflow(abs(x) < _IMPRECISE_BELOW, is_amplified=True)
            return
        is_offset = node.op == "add" and any(type(y) is not Symbol and y for y in node.operands)
        if node.op in ("add", "sub", "mul", "copy", "select", "abs", "neg") and not is_offset:
            pending += node.operands[node.op == "select" :]


def compute_unary(op: str, number: Number) -> Number:
    """``operator.<op>(number)``, for neg, pos, abs and invert."""
    if type(number) is Complex:
        if op == "abs":
            return compute_function("hypot", number.real, number.imag)
        return {"neg": Complex(-number.real, -number.imag), "pos": number}[op]
    if type(number) is not Symbol:
        return getattr(operator, op)(number)
    if op == "invert":
        if is_boolean(number) or not is_integer(number):
            raise TraceError(f"~ on a {number.kind.__name__}")
        return compute_binary("sub", -1, number)
    kind, x = get_result_kind(number), to_float(number)
    result = x if op == "pos" else apply(op, x)
    return with_kind(result + 0.0 if is_integer(number) else result, kind)


def build_rounding(round_float: Callable[[Number], Number]) -> Callable[[Number], Number]:
    """A model of ``int``, ``round``, ``math.floor`` or the like."""

    def round_to_integer(number: Number) -> Number:
        x = to_operand(number)
        if is_integer(number):
            return with_kind(x, int)
        raise_if(logical_not(is_finite(x)))
        return with_kind(round_float(x) + 0.0, int)

    return round_to_integer


def merge_scalars(mask: Number, a: Number, b: Number) -> Number:
    """``a if mask else b``."""
    if is_complex(a) or is_complex(b):
        a, b = to_complex(a), to_complex(b)
        return Complex(select(mask, a.real, b.real), select(mask, a.imag, b.imag))
    if Symbol not in (type(a), type(b)) and repr(a) == repr(b):
        return a
    if is_boolean(a) and is_boolean(b):
        kind = bool if get_kind(a) is get_kind(b) is bool else np.bool_
        return with_kind(select(mask, with_kind(a, bool), with_kind(b, bool)), kind)
    if get_kind(a) is get_kind(b):
        return with_kind(select(mask, to_operand(a), to_operand(b)), get_kind(a))
    if np.bool_ in (get_kind(a), get_kind(b)):
        raise TraceError("a value that is a NumPy bool on one branch and a number on another")
    kind = get_result_kind(with_kind(0, get_kind(a)), with_kind(0, get_kind(b)))
    get_result_kind(a), get_result_kind(b)  # a narrow type must not be widened on one branch
    return with_kind(select(mask, to_operand(a), to_operand(b)), kind)


def to_complex(number: Any) -> Complex:
    if is_complex(number):
        return Complex(with_kind(number.real, float), with_kind(number.imag, float))
    return Complex(with_kind(to_float(number), float), 0.0)


def _compute_complex(op: str, a: Complex, other: Number) -> Number:
    def multiply(x: Number, y: Number) -> Number:
        return compute_binary("mul", x, y)

    b = to_complex(other)
    if op in ("add", "sub"):
        return Complex(apply(op, a.real, b.real), apply(op, a.imag, b.imag))
    if op in ("eq", "ne"):
        is_equal = (a.real == b.real) & (a.imag == b.imag)
        return is_equal if op == "eq" else logical_not(is_equal)
    if op in ("mul", "truediv") and is_real(other):
        return Complex(compute_binary(op, a.real, b.real), compute_binary(op, a.imag, b.real))
    if op == "mul":
        return Complex(
            multiply(a.real, b.real) - multiply(a.imag, b.imag),
            multiply(a.real, b.imag) + multiply(a.imag, b.real),
        )
    if op == "truediv":
        scale = maximum(abs(b.real), abs(b.imag))  # so that the squares stay in range
        unit = _compute_complex(op, b, scale)
        norm = (unit.real * unit.real + unit.imag * unit.imag) * scale
        return _compute_complex(op, _compute_complex("mul", a, unit.conjugate()), norm)
    if op == "pow" and type(other) is int and 0 < other <= 8:
        return reduce(lambda x, y: _compute_complex("mul", x, y), [a] * other)
    raise TraceError(f"{op} on complex numbers")


def from_polar(radius: Number, angle: Number) -> Number:
    unit = Complex(compute_function("cos", angle), compute_function("sin", angle))
    return compute_binary("mul", unit, radius)


def compute_complex_exp(number: Number) -> Number:
    z = to_complex(number)
    return from_polar(compute_function("exp", z.real), z.imag)
