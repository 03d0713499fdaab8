"""Recognizes the semirings of one float that have a faster or safer representation.

A traced program proves what ``times`` is. If it is addition, the semiring laws leave only three
continuous choices of ``plus``: max, min, and ``T log(exp(a / T) + exp(b / T))`` for some T.
"""

import math
from collections.abc import Callable

import numpy as np

from ...compiler.tracing import TracedFunction
from ...compiler.values import FLOAT
from .factors import PROB

_PROBE_GAPS = (0.0, 1e-3, 0.3, 1.0, 2.5, 7.0, 19.0, 33.0, 150.0)
_PROBE_LEVELS = (0.0, 3.7, -41.0)


def is_operator(traced: TracedFunction, op: str) -> bool:
    """Whether a function of two floats is exactly this instruction."""
    instructions = traced.program.instructions
    result = instructions[traced.program.outputs[0]]
    inputs = {instructions[operand] for operand in result.operands}
    is_binary = result.op == op and inputs == {("input", (), 0), ("input", (), 1)}
    return is_binary and traced.result_type == FLOAT and not traced.can_fault


def find_selection_sign(traced: TracedFunction) -> float | None:
    """1 if a function of two floats is max, -1 if it is min, and else None."""
    if (
        any(op not in _SELECTING_OPS for op, _, _ in traced.program.instructions)
        or traced.can_fault
    ):
        return None
    # Comparisons can tell only the order of the operands and of the program's constants.
    literals = [x for op, _, x in traced.program.instructions if op == "literal"]
    if not all(type(x) is bool or math.isinf(x) for x in (*literals, *traced.program.data)):
        return None
    results = [traced.program.evaluate(pair)[0] for pair in ((1.0, 2.0), (2.0, 1.0), (1.0, 1.0))]
    return {(2.0, 2.0, 1.0): 1.0, (1.0, 1.0, 1.0): -1.0}.get(tuple(results))


_SELECTING_OPS = {
    "input",
    "literal",
    "data",
    "select",
    "lt",
    "le",
    "eq",
    "ne",
    "and_",
    "or_",
    "not_",
}


@np.errstate(all="ignore")
def find_temperature(plus: Callable[[float, float], float]) -> float | None:
    """The T for which ``plus`` is ``T log(exp(a / T) + exp(b / T))``, if there is one."""
    try:
        temperature = float(plus(0.0, 0.0)) / math.log(2)
        temperature = float(f"{temperature:.15g}")
        for level in _PROBE_LEVELS:
            for gap in _PROBE_GAPS:
                a, b = level * temperature, (level - gap) * temperature
                expected = a + temperature * math.log1p(math.exp(-gap))
                tolerance = 4e-15 * abs(temperature) * (1 + abs(level))
                if not max(abs(plus(a, b) - expected), abs(plus(b, a) - expected)) <= tolerance:
                    return None
    except ArithmeticError, ValueError:
        return None
    return temperature if 1e-100 < abs(temperature) < 1e100 else None


def is_proportional(lifts: list[TracedFunction]) -> bool:
    """Whether ``lift`` is ``factor.prob`` times something that does not depend on it."""
    for traced in lifts:
        instructions = traced.program.instructions
        degrees = set().union(*traced.program.get_degrees({PROB: 1})[:-2])
        if (
            not degrees <= {1}
            or traced.can_fault
            or any(op == "select" for op, _, _ in instructions)
        ):
            return False
    return True
