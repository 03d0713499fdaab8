"""Algebras for single floats that add along a path, and whose ``plus`` is max or min."""

import math
import operator
from collections.abc import Callable
from typing import Any

from ..._util.numerics import exp, log
from ...compiler.context import raise_if
from ...compiler.symbols import ScalingRangeError
from ...compiler.values import FLOAT
from ...semiring import Factor
from . import compensated
from .algebra import Algebra, Ratios
from .compensated import Sum

MAX_SHIFTED_SCORE = 2.0**24


def build_tropical_algebras(
    sign: float, lift: Callable[[Factor], float], star: Callable[[float], float], **common: Any
) -> Algebra:
    """Shifted floats, and then compensated sums. ``sign`` is 1 for max and -1 for min.

    Stored values are scores: they are negated for min, so that larger is always better.
    """

    def get_score(factor: Factor) -> float:
        return lift(factor) if sign > 0 else -lift(factor)

    def restore(score: float, _: float, shift: float) -> float:
        return score + shift if sign > 0 else 0.0 - (score + shift)

    def close_cycle(score: float) -> float:
        return sign * star(sign * score)

    def lift_shifted(factor: Factor, shift: float | None) -> float:
        score = get_score(factor) if shift is None else get_score(factor) - shift
        raise_if(MAX_SHIFTED_SCORE < score < math.inf, ScalingRangeError)
        return score

    def choose_larger(a: Sum, b: Sum) -> Sum:
        return b if compensated.subtract(b, a) > 0 else a

    negate: Callable[[float], float] = operator.neg
    fallback = Algebra(
        compensated.VALUE_TYPE,
        zero=compensated.from_float(-math.inf),
        one=compensated.from_float(0.0),
        plus=choose_larger,
        times=compensated.add,
        star=lambda a: compensated.from_float(close_cycle(compensated.to_float(a))),
        lift=lambda factor, _: compensated.from_float(get_score(factor)),
        restore=lambda a, _, shift: restore(compensated.to_float(a), 0.0, shift),
        get_log=lambda a, _: compensated.to_float(a),
        ratios=_build_ratios(
            compensated.subtract,
            compensated.from_float,
            compensated.negate,
            compensated.add,
            compensated.to_float,
        ),
        widen=lambda score, _: compensated.from_float(score),
        **common,
    )
    return Algebra(
        FLOAT,
        zero=-math.inf,
        one=0.0,
        plus=max,
        times=operator.add,
        star=close_cycle,
        lift=lift_shifted,
        restore=restore,
        get_shift=get_score,
        get_log=lambda score, _: score,
        get_log_ratio=operator.sub,
        ratios=_build_ratios(operator.sub, float, negate, operator.add, float),
        max_log=MAX_SHIFTED_SCORE,
        fallback=fallback,
        **common,
    )


def _build_ratios[V](
    subtract: Callable[[V, V], float],
    from_float: Callable[[float], V],
    negate: Callable[[V], V],
    add: Callable[[V, V], V],
    to_float: Callable[[V], float],
) -> Ratios:
    """A score's magnitude is its exponential."""
    return Ratios(
        lambda a, b: exp(subtract(a, b)),
        lambda a, weight: add(from_float(log(weight)), negate(a)),
        lambda a: exp(to_float(a)),
        lambda a: 0.0,
    )
