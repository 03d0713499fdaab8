"""Evaluates a program in decimal arithmetic, at the precision of the current decimal context."""

import operator
from decimal import ROUND_FLOOR, Decimal
from functools import partial

from .program import Rules
from .symbols import FLOAT_RULES


def _compute_on_floats(op: str, *operands: Decimal) -> Decimal:
    return Decimal(FLOAT_RULES[op](*map(float, operands)))


DECIMAL_RULES: Rules = {
    **{op: partial(_compute_on_floats, op) for op in FLOAT_RULES},
    **{op: FLOAT_RULES[op] for op in ("add", "sub", "mul", "neg", "abs", "select", "not_")},
    **{op: FLOAT_RULES[op] for op in ("lt", "le", "eq", "ne", "and_", "or_", "xor")},
    "divide": operator.truediv,
    "pow": operator.pow,
    "exp": Decimal.exp,
    "log": Decimal.ln,
    "sqrt": Decimal.sqrt,
    "expm1": lambda x: x.exp() - 1,
    "log1p": lambda x: (x + 1).ln(),
    "floor": lambda x: x.to_integral_value(ROUND_FLOOR),
    "to_float": Decimal,
    "literal": lambda value: value if type(value) is bool else Decimal(value),
    "data": Decimal,
    "lookup": lambda table, index: Decimal(FLOAT_RULES["lookup"](table, float(index))),
}
"""The context must have no traps, so that it gives infinities and NaN as floats do."""
