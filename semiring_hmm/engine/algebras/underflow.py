"""Keeps underflow from silently changing the result of a semiring that declares no scaling.

If its functions can be traced, a result that may have lost precision sends the work to the same
programs in floats of unlimited range. `untraced` handles the others.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..._util.numerics import MIN_NORMAL
from ...compiler import extended_range
from ...compiler.context import raise_if, run_natively
from ...compiler.extended_range import EXTENDED_RULES, Extended
from ...compiler.program import Program, Rules
from ...compiler.symbols import (
    FLOAT_RULES,
    Number,
    ScalingRangeError,
    logical_not,
    select,
    to_float,
)
from ...compiler.tracing import TracedFunction, assemble, flatten
from ...compiler.values import FLOAT, Value, ValueType, make_tuple_type
from ...errors import RangeError
from ...semiring import Factor
from .algebra import Algebra, BinaryOperation, Bounds
from .factors import get_factor_inputs

ADVICE = (
    "work with logarithms, as semirings.LOG and semirings.MAX_PLUS do, or call "
    "trellis.scaled_total on a semiring with scaling"
)


def make_range_error(name: str, log_size: float) -> RangeError:
    return RangeError(
        f"a value in {name} is about exp({log_size:.6g}), which a float cannot hold "
        f"({'underflow' if log_size < 0 else 'overflow'}); {ADVICE}"
    )


def find_multiplied_planes(times: Program, planes: int) -> list[int]:
    """The planes of a value that ``times`` multiplies by other planes."""
    multiplied: set[int] = set()

    def unite(*operands: Any) -> set[int]:
        return {plane for operand in operands if type(operand) is set for plane in operand}

    def multiply(a: set[int], b: set[int]) -> set[int]:
        multiplied.update(a | b if a and b else ())
        return a | b

    rules: Rules = dict.fromkeys((*FLOAT_RULES, "literal", "data"), unite)
    overrides: Rules = {"mul": multiply, "divide": multiply, "select": lambda _, a, b: a | b}
    times.evaluate([{index % planes} for index in range(2 * planes)], rules | overrides)
    return sorted(multiplied)


def build_bounds(times: Program, value_type: ValueType, planes: list[int]) -> tuple[Bounds, Bounds]:
    """Bounds on sums and on factors, within which no product of a sweep underflows or overflows."""
    degrees = times.get_degrees(dict.fromkeys(range(2 * value_type.planes), 1))
    is_bilinear = all(degree <= 2 for output in degrees[:-2] for degree in output)

    def get_smallest(value: Value, _: float) -> float:
        numbers = flatten(value_type, value)
        return min([abs(numbers[plane]) if numbers[plane] else 1.0 for plane in planes])

    def get_largest(value: Value) -> float:
        sizes = [abs(flatten(value_type, value)[plane]) for plane in planes]
        return max([size if size < math.inf else 1.0 for size in sizes])

    def make_bounds(limit: float) -> Bounds:
        return Bounds(get_smallest, get_largest, 1 / limit, 1 / limit, limit, limit)

    exponents = (500, 250) if is_bilinear else (100, 25)
    return make_bounds(2.0 ** exponents[0]), make_bounds(2.0 ** exponents[1])


def require_bounds(bounds: Bounds, value: Value) -> Value:
    is_small = bounds.get_smallest(value, 0.0) < bounds.minimum
    raise_if(is_small | (bounds.get_largest(value) > bounds.maximum), ScalingRangeError)
    return value


def guard_operation(
    operation: BinaryOperation, traced: TracedFunction, value_type: ValueType
) -> BinaryOperation:
    """The operation, raising where it takes the logarithm of what underflowed, or divides by it."""
    if (program := traced.get_underflow_program(amplified_only=True)) is None:
        return operation

    @run_natively
    def check(a: Value, b: Value) -> None:
        inputs = flatten(value_type, a) + flatten(value_type, b)
        raise_if(program.evaluate(inputs)[0], ScalingRangeError)

    return lambda a, b: check(a, b) or operation(a, b)


def guard_lift(
    lift: Callable[[Factor], Value], traces: Sequence[TracedFunction], is_multiplied: bool
) -> Callable[[Factor], Value]:
    """The lift, raising where it reads a probability that a float cannot hold, or underflows."""
    programs = [traced.get_underflow_program(not is_multiplied) for traced in traces]
    reads_prob = [0 in traced.program.used_inputs for traced in traces]
    if not any(programs) and not any(reads_prob):
        return lift

    @run_natively
    def check(factor: Factor) -> None:
        inputs = list(map(to_float, get_factor_inputs(factor)))
        if reads_prob[factor.is_emission]:
            raise_if((inputs[0] < MIN_NORMAL) | (inputs[0] == math.inf), ScalingRangeError)
        if program := programs[factor.is_emission]:
            raise_if(program.evaluate(inputs)[0], ScalingRangeError)

    return lambda factor: check(factor) or lift(factor)


def build_extended_range(
    base: Algebra,
    plus: TracedFunction,
    times: TracedFunction,
    lifts: Sequence[TracedFunction] | None,
    name: str,
) -> Algebra:
    """``base``, with a mantissa and an exponent for each of its planes."""
    value_type, base_star, base_lift = base.value_type, base.star, base.lift

    message = f"{name} fails beyond the range of floats; {ADVICE}"

    def split(numbers: Sequence[Number]) -> list[Extended]:
        return list(zip(numbers[::2], numbers[1::2], strict=True))

    def run(traced: TracedFunction, inputs: list[Extended]) -> Value:
        *outputs, fault, _ = traced.program.evaluate(inputs, EXTENDED_RULES)
        raise_if(fault, RangeError, message)
        return tuple(number for pair in outputs for number in pair)

    @run_natively
    def widen(value: Value, _: float = 0.0) -> Value:
        return tuple(n for x in flatten(value_type, value) for n in extended_range.widen(x))

    @run_natively
    def narrow(value: Value) -> Value:
        return assemble(value_type, map(extended_range.narrow, split(value)))

    @run_natively
    def find_unrepresentable_exponent(value: Value) -> float:
        exponent = 0.0
        for pair in split(value):
            exponent = select(extended_range.fits_float(pair), exponent, pair[1])
        return exponent

    @run_natively
    def align(value: Value, like: Value) -> Value:
        pairs = zip(split(value), split(like), strict=True)
        return tuple(
            n
            for (x, exponent), (_, target) in pairs
            for n in (extended_range.narrow((x, exponent - target)), target)
        )

    def restore(value: Value, _: float, shift: float) -> Value:
        if exponent := find_unrepresentable_exponent(value):
            raise make_range_error(name, exponent * math.log(2))
        return narrow(value)

    @run_natively
    def lift(factor: Factor, _: float | None) -> Value:
        assert lifts is not None
        prob, *others = map(to_float, get_factor_inputs(factor))
        is_lost = logical_not((prob >= MIN_NORMAL) & (prob < math.inf))
        pairs = extended_range.from_log(factor.log_prob), extended_range.widen(prob)
        exact_prob = EXTENDED_RULES["select"](is_lost, *pairs)
        return run(lifts[factor.is_emission], [exact_prob, *map(extended_range.widen, others)])

    return Algebra(
        make_tuple_type(*[FLOAT] * (2 * value_type.planes)),
        base.result_type,
        widen(base.zero),
        widen(base.one),
        run_natively(lambda a, b: run(plus, split(a + b))),
        run_natively(lambda a, b: run(times, split(a + b))),
        lambda value: widen(base_star(narrow(value))),
        lift if lifts else lambda factor, shift: widen(base_lift(factor, shift)),
        base.commutative,
        base.selective,
        restore,
        align=align,
        has_own_exponents=True,
        widen=widen,
        is_eager=base.is_eager,
    )
