"""Finds which identities of real weights a semiring's `lift` preserves on arcs.

The traced `lift` must be an analytic function of an arc's weight alone. An identity of such
functions that holds at unrelated points holds everywhere, up to rounding.
"""

from functools import partial
from itertools import product
from math import log
from typing import Any, NamedTuple

import numpy as np

from ...compiler.symbols import TraceError
from ...compiler.values import Value, ValueTypeError
from ...semiring import Semiring
from .analysis import SemiringAnalysis, get_analysis
from .factors import LOG_PROB, PROB, make_factor

_ANALYTIC_OPS = {"input", "literal", "data", "add", "sub", "mul", "divide", "neg", "exp", "log"}
_PROBES = (3.1e-9, 0.0173, 0.41, 0.93, 57.3)


class LiftLaws(NamedTuple):
    """What holds for all arc weights a and b."""

    preserves_products: bool = False
    """`lift(a * b)` is `times(lift(a), lift(b))`."""
    preserves_sums: bool = False
    """`lift(a + b)` is `plus(lift(a), lift(b))`."""
    absorbs_smaller: bool = False
    """`lift(a + b)` is `plus(lift(a + b), lift(b))`, as in max-plus."""


def get_lift_laws(semiring: Semiring[Any]) -> LiftLaws:
    """Return the laws of `semiring`. One that cannot be established is reported as false."""
    analysis = get_analysis(semiring)
    if (laws := vars(analysis).get("lift_laws")) is None:
        try:
            laws = _find_laws(analysis)
        except TraceError, ValueTypeError, ArithmeticError, ValueError:
            laws = LiftLaws()
        vars(analysis)["lift_laws"] = laws
    return laws


@np.errstate(all="ignore")
def _find_laws(analysis: SemiringAnalysis) -> LiftLaws:
    semiring = analysis.semiring
    # A law may hold at the current params, and still not for the gradient by them.
    if not analysis.lifts or semiring.params is not None:
        return LiftLaws()
    program, value_type = analysis.lifts[False].program, analysis.traced_values.value_type
    is_analytic = all(op in _ANALYTIC_OPS for op, _, _ in program.instructions)
    if not (is_analytic and program.used_inputs <= {PROB, LOG_PROB} and value_type.is_numeric):
        return LiftLaws()
    plus, times = semiring.plus, semiring.times
    for operation in plus, times:  # so that an edit to either discards the analysis
        analysis.trace(operation, [value_type] * 2, value_type)

    def lift(weight: float) -> Value:
        return semiring.lift(make_factor(False, weight, log(weight), 0, 0, 0, 0, None))

    pairs, flatten = list(product(_PROBES, repeat=2)), value_type.flatten
    are_close = partial(np.allclose, rtol=1e-12, atol=0)
    products = [flatten(lift(a * b)) for a, b in pairs]
    sums = [flatten(lift(a + b)) for a, b in pairs]
    return LiftLaws(
        are_close(products, [flatten(times(lift(a), lift(b))) for a, b in pairs]),
        are_close(sums, [flatten(plus(lift(a), lift(b))) for a, b in pairs]),
        are_close(sums, [flatten(plus(lift(a + b), lift(b))) for a, b in pairs]),
    )
