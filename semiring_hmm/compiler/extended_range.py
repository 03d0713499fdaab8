"""Evaluates a program in floats of unlimited range: pairs of a mantissa and an exponent."""

from functools import partial
from typing import Any

from .._util.numerics import LOG_2, MIN_NORMAL
from .program import GENERIC_RULES, Rules
from .symbols import FLOAT_RULES, Number, apply, is_finite, maximum, minimum, select

type Extended = tuple[Number, Number]
"""``mantissa * 2 ** exponent``. The mantissa's size is from 1 to 2, or it is 0, infinite or NaN."""

_SPECIAL_EXPONENT = 1e300
"""Zero has minus this, and infinities and NaN have this, so that they align without a test."""
_LINEAR_NEAR_ZERO = (
    "log1p",
    "expm1",
    "sin",
    "tan",
    "asin",
    "atan",
    "sinh",
    "tanh",
    "asinh",
    "atanh",
)


def _scale(x: Number, exponent: Number) -> Number:
    exponent = minimum(maximum(exponent, -2040.0), 2040.0)
    half = apply("floor", exponent * 0.5)
    return x * apply("power_of_two", half) * apply("power_of_two", exponent - half)


def _normalize(mantissa: Number, exponent: Number) -> Extended:
    shift = minimum(apply("get_exponent", mantissa), 1022.0)
    exponent = select(is_finite(mantissa), exponent + shift, _SPECIAL_EXPONENT)
    return mantissa * apply("power_of_two", -shift), select(
        mantissa == 0, -_SPECIAL_EXPONENT, exponent
    )


def widen(x: Number) -> Extended:
    return _normalize(*_normalize(x, 0.0))  # the second pass is for subnormals


def narrow(x: Extended) -> Number:
    """The nearest float, which may be zero or infinite."""
    return _scale(*x)


def fits_float(x: Extended) -> Number:
    return (abs(x[1]) == _SPECIAL_EXPONENT) | ((x[1] >= -1022) & (x[1] <= 1023))


def from_log(log: Number) -> Extended:
    """``exp(log)``."""
    is_extreme = is_finite(log) & (abs(log) > 700)
    exponent = select(is_extreme, apply("floor", log / LOG_2), 0.0)
    remainder = select(is_extreme & (abs(log) > 2.0**50), 0.0, log - exponent * LOG_2)
    return _normalize(apply("exp", remainder), exponent)


def _align(a: Extended, b: Extended) -> tuple[Number, Number, Number]:
    top = maximum(a[1], b[1])
    return *(x * apply("power_of_half", top - exponent) for x, exponent in (a, b)), top


def _add(op: str, a: Extended, b: Extended) -> Extended:
    x, y, exponent = _align(a, b)
    return _normalize(apply(op, x, y), exponent)


def _compute_log(x: Extended) -> Number:
    return select(fits_float(x), apply("log", narrow(x)), apply("log", x[0]) + x[1] * LOG_2)


def _select(mask: Number, a: Any, b: Any) -> Any:
    return tuple(map(partial(select, mask), a, b)) if type(a) is tuple else select(mask, a, b)


def _compute_power(x: Extended, y: Extended) -> Extended:
    direct = apply("pow", narrow(x), narrow(y))
    is_special = (abs(x[1]) == _SPECIAL_EXPONENT) | (abs(y[1]) == _SPECIAL_EXPONENT)
    is_direct = is_special | (fits_float(x) & is_finite(direct) & (abs(direct) >= MIN_NORMAL))
    mantissa, exponent = from_log(narrow(y) * _compute_log((abs(x[0]), x[1])))
    sign = select(x[0] < 0, apply("pow", -1.0, narrow(y)), 1.0)
    return _select(is_direct, widen(direct), (sign * mantissa, exponent))  # type: ignore[no-any-return]


def _compute_on_floats(op: str, *operands: Extended) -> Extended:
    result = widen(apply(op, *map(narrow, operands)))
    if op in _LINEAR_NEAR_ZERO:
        return _select(operands[0][1] < -1000, operands[0], result)  # type: ignore[no-any-return]
    return result


def _compare(op: str, a: Extended, b: Extended) -> Number:
    return apply(op, *_align(a, b)[:2])


EXTENDED_RULES: Rules = {
    **{op: partial(_compute_on_floats, op) for op in FLOAT_RULES},
    **{op: partial(_compare, op) for op in ("lt", "le", "eq", "ne")},
    **{op: partial(_add, op) for op in ("add", "sub")},
    **{op: GENERIC_RULES[op] for op in ("and_", "or_", "xor", "not_")},
    "mul": lambda a, b: _normalize(a[0] * b[0], a[1] + b[1]),
    "divide": lambda a, b: _normalize(apply("divide", a[0], b[0]), a[1] - b[1]),
    "neg": lambda a: (-a[0], a[1]),
    "abs": lambda a: (abs(a[0]), a[1]),
    "exp": lambda a: from_log(narrow(a)),
    "exp2": lambda a: from_log(narrow(a) * LOG_2),
    "log": lambda a: widen(_compute_log(a)),
    "log2": lambda a: widen(_compute_log(a) / LOG_2),
    "log10": lambda a: widen(_compute_log(a) / 2.302585092994046),
    "pow": _compute_power,
    "sqrt": lambda a: _compute_power(a, widen(0.5)),
    "select": _select,
    "to_float": lambda mask: widen(apply("to_float", mask)),
    "literal": lambda value: value if type(value) is bool else widen(value),
    "data": lambda value: widen(GENERIC_RULES["data"](value)),
    "lookup": lambda table, index: widen(GENERIC_RULES["lookup"](table, narrow(index))),
}
EXTENDED_RULES["hypot"] = lambda a, b: EXTENDED_RULES["sqrt"](
    _add("add", EXTENDED_RULES["mul"](a, a), EXTENDED_RULES["mul"](b, b))
)
