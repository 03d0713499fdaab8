"""Algebras for a semiring whose values a float can multiply, from the fastest to the widest.

1. *Shared exponent* (block floating point): one power of two for each column. It is as fast as
   plain floats, but a value far below its column's largest can underflow and matter later. So every
   sum over arcs is checked:

   - A sum of at least ``SAFE`` is right. What has underflowed, in a factor or a product, is below
     2**-1074 of a value no larger than 2**510, so it is negligible beside the sum.
   - A sum of zero is right while no factor has been below ``FLOOR``, as then nothing underflows.

2. *Extended range*: an exponent for each value. It is a few times slower.
3. *Compensated*: a logarithm for each value, in which a huge factor does not absorb small ones.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._util.numerics import (
    LOG_2,
    MIN_NORMAL,
    detach,
    divide,
    exp,
    get_exponent,
    log,
    power_of_half,
    power_of_two,
)
from ...compiler.context import raise_if
from ...compiler.symbols import ScalingRangeError
from ...compiler.values import FLOAT, Value, ValueType, make_tuple_type
from ...semiring import Factor, Scaling
from . import compensated
from .algebra import Algebra, BinaryOperation, Bounds, Ratios

FLOOR, CEILING = 2.0**-480, 2.0**20
"""Bounds on the factors, with a shared exponent."""
SAFE, LOW, TOP_EXPONENT, HIGH = 2.0**-100, 2.0**150, 420.0, 2.0**470
"""When a sum leaves LOW..HIGH, the column is rescaled so that its largest is 2**TOP_EXPONENT."""
MIN_NORMALIZER = 2.0**-40
"""``SAFE``, for a sum of products of forward and backward values."""
MAX_EXTENDED_LOG = 2.0**30
_ROUNDER = 1.5 * 2**52


class ScaledForm(NamedTuple):
    """A semiring as values that a float can multiply: its own, or those of an isomorphic one."""

    value_type: ValueType
    zero: Value
    one: Value
    plus: BinaryOperation
    times: BinaryOperation
    star: Callable[[Value], Value]
    scaling: Scaling[Value]
    lift: Callable[[Factor, float | None], tuple[Value, float]]
    """A value and the logarithm of its scale, less the shift."""
    get_shift: Callable[[Factor], float]
    restore: Callable[[Value, float, float, float], Value]
    """From a value of magnitude 1 to 2 (or zero), its exponent, its log scale and the shift."""
    lift_unscaled: Callable[[Factor], Value] | None = None
    """A cheaper ``lift``, which may underflow."""


def build_scaled_algebras(form: ScaledForm, **common: Any) -> Algebra:
    """``common`` holds the fields of ``Algebra`` that the three share."""
    widest = _build_compensated(form, common)
    extended = _build_extended(form, common, widest)
    return _build_shared_exponent(form, common, extended)


def _build_shared_exponent(form: ScaledForm, common: dict[str, Any], fallback: Algebra) -> Algebra:
    magnitude, rescale = form.scaling
    get_signed = _get_signed_magnitude(form)
    lift_scaled = form.lift
    lift_unscaled = form.lift_unscaled
    restore_scaled = form.restore
    one = form.one

    def lift(factor: Factor, shift: float | None) -> Value:
        if shift is None and lift_unscaled is not None:
            value = lift_unscaled(factor)
        else:
            value, log_scale = lift_scaled(factor, shift)
            value = rescale(value, exp(log_scale))
        raise_if(not magnitude(value) <= CEILING, ScalingRangeError)
        return value

    def get_smallest(value: Value, exempt: float) -> float:
        return HIGH if magnitude(value) == exempt else magnitude(value)

    def get_log(value: Value, exponent: float) -> float:
        bits = get_exponent(magnitude(value))  # so that the two large terms cancel exactly
        return log(magnitude(value) * power_of_two(-bits)) + (exponent + bits) * LOG_2

    def restore(value: Value, exponent: float, shift: float) -> Value:
        bits = get_exponent(magnitude(value))
        return restore_scaled(rescale(value, power_of_two(-bits)), exponent + bits, 0.0, shift)

    def invert(value: Value, weight: float) -> Value:
        raise_if(not MIN_NORMALIZER <= magnitude(value) < math.inf, ScalingRangeError)
        return rescale(one, divide(weight, get_signed(value)))

    return Algebra(
        form.value_type,
        zero=form.zero,
        one=one,
        plus=form.plus,
        times=form.times,
        star=form.star,
        lift=lift,
        restore=restore,
        get_shift=form.get_shift,
        get_log=get_log,
        get_log_ratio=(lambda a, b: log(divide(a, b))) if form.value_type == FLOAT else None,
        is_tiny=lambda value: magnitude(value) < FLOOR,
        bounds=Bounds(get_smallest, magnitude, SAFE, LOW, HIGH, 2.0**500),
        ratios=Ratios(
            lambda a, b: divide(get_signed(a), get_signed(b)),
            invert,
            lambda value: value,
            lambda value: _normalize(form.scaling, value),
        ),
        rescale=lambda value, exponent: rescale(value, power_of_two(exponent)),
        unit_exponent=-TOP_EXPONENT,
        fallback=fallback,
        **common,
    )


def _get_signed_magnitude(form: ScaledForm) -> Callable[[Value], float]:
    """A ratio of two single floats keeps its sign."""
    return float if form.value_type == FLOAT else form.scaling.magnitude


def _normalize(scaling: Scaling[Value], value: Value) -> Value:
    size = scaling.magnitude(value)
    return scaling.rescale(value, divide(1.0, size) if size else 1.0)


def _build_extended(form: ScaledForm, common: dict[str, Any], fallback: Algebra) -> Algebra:
    """Values are pairs of a value of magnitude about one and an exponent."""
    magnitude, rescale = form.scaling
    get_signed = _get_signed_magnitude(form)
    base_plus, base_times, base_star, one = form.plus, form.times, form.star, form.one
    lift_scaled, restore_scaled = form.lift, form.restore

    def apply_exponent(value: Value, exponent: float) -> Value:
        size = magnitude(value)
        bits = min(get_exponent(size), 1022.0)
        return rescale(value, power_of_two(-bits)), exponent + bits if size else -math.inf

    def lift(factor: Factor, shift: float | None) -> Value:
        value, log_scale = lift_scaled(factor, shift)
        raise_if(log_scale > MAX_EXTENDED_LOG, ScalingRangeError)
        # Adding the rounder is a floor that every processor vectorizes.
        bits = log_scale * (1 / LOG_2)
        bits, is_huge = detach((bits + _ROUNDER) - _ROUNDER), not abs(bits) < 2e15
        remainder = 0.0 if is_huge else log_scale - bits * LOG_2
        return apply_exponent(rescale(value, exp(remainder)), bits)

    def plus(a: Value, b: Value) -> Value:
        exponent = max(a[1], b[1])
        left = rescale(a[0], power_of_half(exponent - a[1]))
        return base_plus(left, rescale(b[0], power_of_half(exponent - b[1]))), exponent

    def plus_aligned(total: Value, term: Value) -> Value:
        return base_plus(total[0], rescale(term[0], power_of_half(total[1] - term[1]))), total[1]

    def restore(value: Value, _: float, shift: float) -> Value:
        mantissa, exponent = apply_exponent(*value)
        return restore_scaled(mantissa, exponent, 0.0, shift)

    def get_log_ratio(a: tuple[float, float], b: tuple[float, float]) -> float:
        return log(divide(a[0], b[0])) + (a[1] - b[1]) * LOG_2

    def to_float(value: Value) -> Value:
        return rescale(value[0], power_of_two(min(value[1], 900.0)))

    return Algebra(
        make_tuple_type(form.value_type, FLOAT),
        zero=(form.zero, -math.inf),
        one=apply_exponent(one, 0.0),
        plus=plus,
        times=lambda a, b: apply_exponent(base_times(a[0], b[0]), a[1] + b[1]),
        star=lambda value: apply_exponent(base_star(to_float(value)), 0.0),
        lift=lift,
        restore=restore,
        get_shift=form.get_shift,
        get_log=lambda value, _: log(magnitude(value[0])) + value[1] * LOG_2,
        get_log_ratio=get_log_ratio if form.value_type == FLOAT else None,
        max_log=MAX_EXTENDED_LOG,
        ratios=Ratios(
            lambda a, b: divide(get_signed(a[0]), get_signed(b[0])) * power_of_two(a[1] - b[1]),
            lambda value, weight: (rescale(one, divide(weight, get_signed(value[0]))), -value[1]),
            to_float,
            lambda value: _normalize(form.scaling, value[0]),
        ),
        times_unnormalized=lambda a, b: (base_times(a[0], b[0]), a[1] + b[1]),
        normalize=lambda value: apply_exponent(value[0], value[1]),
        aligned_sum=(lambda total, term: (total[0], max(total[1], term[1])), plus_aligned),
        align=lambda a, like: (rescale(a[0], power_of_two(a[1] - like[1])), like[1]),
        widen=apply_exponent,
        fallback=fallback,
        **common,
    )


def _build_compensated(form: ScaledForm, common: dict[str, Any]) -> Algebra:
    """Values are pairs of a value of magnitude about one and a compensated logarithm."""
    magnitude, rescale = form.scaling
    get_signed = _get_signed_magnitude(form)
    base_plus, base_times, base_star, one = form.plus, form.times, form.star, form.one
    lift_scaled, restore_scaled = form.lift, form.restore
    zero = form.zero, compensated.from_float(-math.inf)

    def apply_log(value: Value, log_scale: compensated.Sum) -> Value:
        size = magnitude(value)
        if size == 0 or log_scale[0] == -math.inf:
            return zero
        bits = min(get_exponent(size), 1022.0)
        return rescale(value, power_of_two(-bits)), compensated.add(
            log_scale, (0.0, 0.0, bits * LOG_2)
        )

    def from_log(value: Value, log_scale: float) -> Value:
        return apply_log(value, compensated.from_float(log_scale))

    def get_weight(a: Value, b: Value) -> float:
        return exp(compensated.subtract(a[1], b[1])) if a[1][0] > -math.inf else 0.0

    def plus(a: Value, b: Value) -> Value:
        high, low = (b, a) if compensated.subtract(b[1], a[1]) > 0 else (a, b)
        return base_plus(high[0], rescale(low[0], get_weight(low, high))), high[1]

    def restore(value: Value, _: float, shift: float) -> Value:
        mantissa, log_scale = apply_log(*value)
        return restore_scaled(mantissa, 0.0, compensated.to_float(log_scale), shift)

    def to_float(value: Value) -> Value:
        return rescale(value[0], exp(min(compensated.to_float(value[1]), 600.0)))

    def invert(value: Value, weight: float) -> Value:
        return rescale(one, divide(weight, get_signed(value[0]))), compensated.negate(value[1])

    return Algebra(
        make_tuple_type(form.value_type, compensated.VALUE_TYPE),
        zero=zero,
        one=from_log(one, 0.0),
        plus=plus,
        times=lambda a, b: apply_log(base_times(a[0], b[0]), compensated.add(a[1], b[1])),
        star=lambda value: from_log(base_star(to_float(value)), 0.0),
        lift=lambda factor, _: from_log(*lift_scaled(factor, None)),
        restore=restore,
        get_log=lambda value, _: log(magnitude(value[0])) + compensated.to_float(value[1]),
        ratios=Ratios(
            lambda a, b: divide(get_signed(a[0]), get_signed(b[0])) * get_weight(a, b),
            invert,
            to_float,
            lambda value: _normalize(form.scaling, value[0]),
        ),
        align=lambda a, like: (rescale(a[0], get_weight(a, like)), like[1]),
        widen=lambda value, _: from_log(value[0], value[1] * LOG_2),
        **common,
    )


def is_normal(prob: float) -> bool:
    """Whether a float holds this probability with full precision, and with room to multiply."""
    return 2.0**60 * MIN_NORMAL < prob < 1e290
