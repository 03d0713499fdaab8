"""The local derivatives of an algebra, which one reverse pass chains."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from ..._util.numerics import exp
from ...compiler.context import Guards, run_natively
from ...compiler.differentiation import Derivative, differentiate, get_cotangent_type
from ...compiler.language import make_operation
from ...compiler.symbols import FLOAT_RULES, Number, is_finite, select, to_float
from ...compiler.tracing import assemble, flatten
from ...compiler.values import BOOL, FLOAT, Value, ValueType, infer_type, merge_types
from ...semiring import Factor
from .algebra import Algebra
from .analysis import SemiringAnalysis
from .factors import FACTOR_TYPES, LOG_PROB, NAMES, PROB, get_factor_inputs, lift_fields

_TIE_STEP, _LIFT_STEP = 1.37 * 2.0**-46, 6e-6


class AlgebraDerivatives:
    """Pullbacks of an algebra's operations. A cotangent is a float for each plane of a value.

    Attributes:
        emit: Of ``align(times(rescale(total, bits), factor), like)``, which ends each sum.
    """

    def __init__(
        self, algebra: Algebra, own_type: ValueType, is_lift_traced: bool, guards: Guards
    ) -> None:
        self.algebra = algebra
        self._own_type = own_type
        self._is_lift_traced = is_lift_traced
        self.guards = guards
        self.value_type = value_type = (
            algebra.value_type
            if algebra.value_type.is_numeric
            else _infer_float_type(algebra, own_type)
        )
        self.cotangent_type = get_cotangent_type(value_type.planes)
        self._is_additive = [not math.isfinite(x) for x in value_type.flatten(algebra.zero)]
        times = algebra.times
        align = algebra.align
        rescale = algebra.rescale or (lambda value, _: value)
        self.emit_value = lambda total, factor, bits, like: align(
            times(rescale(total, bits), factor), like
        )
        self.plus = self.differentiate(algebra.plus, "vv")
        self.times = self.differentiate(times, "vv")
        self.term = self.differentiate(algebra.times_unnormalized or times, "vv")
        self.emit = self.differentiate(self.emit_value, "vvfv")
        self.zero = self.cotangent_type.assemble(iter([0.0] * value_type.planes))

    def differentiate(
        self, function: Callable[..., Value], arguments: str, result_type: ValueType | None = None
    ) -> Any:
        types = [self.value_type if letter == "v" else FLOAT for letter in arguments]
        return differentiate(
            function, types, result_type or self.value_type, self._is_additive, self.guards
        )

    @cached_property
    def star(self) -> Any:
        return self.differentiate(self.algebra.star, "v")

    @cached_property
    def restore(self) -> Any:
        return self.differentiate(self.algebra.restore, "vff", self._own_type)

    @cached_property
    def log(self) -> Any:
        get_log = self.algebra.get_log_or_sign
        return self.differentiate(lambda value, exponent, _: get_log(value, exponent), "vff", FLOAT)

    def define(
        self, function: Callable[..., Value], arguments: str, result: str | ValueType
    ) -> Any:
        """An operation, with a letter for each type: value, cotangent, float or bool."""
        types: dict[Any, ValueType] = {
            "v": self.algebra.value_type,
            "c": self.cotangent_type,
            "f": FLOAT,
            "b": BOOL,
        }
        return make_operation(
            function,
            [types[a] for a in arguments],
            types[result] if isinstance(result, str) else result,
            not self.algebra.selective,
        )

    @run_natively
    def add(self, a: Value, b: Value) -> Value:
        pairs = zip(flatten(self.cotangent_type, a), flatten(self.cotangent_type, b), strict=True)
        return assemble(self.cotangent_type, (x + y for x, y in pairs))

    @run_natively
    def dot(self, a: Value, b: Value) -> float:
        pairs = zip(flatten(self.cotangent_type, a), flatten(self.cotangent_type, b), strict=True)
        return sum(select(x == 0, 0.0, x * y) for x, y in pairs)

    @cached_property
    def compared_planes(self) -> list[int]:
        """The planes on which a smooth ``plus`` branches. At a tie, each branch is wrong."""
        if self.algebra.selective or self.algebra.ratios or not isinstance(self.plus, Derivative):
            return []
        planes, compared, exponents = self.value_type.planes, set(), set()  # type: ignore[var-annotated]

        def unite(*operands: Any, noted: set[int] | None = None) -> set[int]:
            united = {plane for operand in operands if type(operand) is set for plane in operand}
            (set() if noted is None else noted).update(united)
            return united

        rules: dict[str, Any] = dict.fromkeys((*FLOAT_RULES, "literal", "data"), unite)
        rules |= dict.fromkeys(("lt", "le", "eq", "ne", "abs"), partial(unite, noted=compared))
        rules |= dict.fromkeys(("power_of_two", "power_of_half"), partial(unite, noted=exponents))
        rules |= {"get_exponent": lambda _: set(), "select": lambda _, a, b: a | b}
        self.plus.primal.evaluate([{index % planes} for index in range(2 * planes)], rules)
        return sorted(
            plane for plane in compared - exponents if self.value_type.leaf_kinds[plane] == "float"
        )

    @run_natively
    def is_tied(self, a: Value, b: Value) -> Number:
        left, right, result = flatten(self.value_type, a), flatten(self.value_type, b), False
        for plane in self.compared_planes:
            result = result | ((left[plane] == right[plane]) & is_finite(left[plane]))
        return result

    @run_natively
    def break_tie(self, a: Value, b: Value) -> Value:
        """``a``, moved off a tie with ``b`` if ``plus`` is continuous there."""
        old, right, is_continuous = flatten(self.value_type, a), flatten(self.value_type, b), True
        new = list(old)
        for plane in self.compared_planes:
            x = old[plane]
            new[plane] = select(
                (x == right[plane]) & is_finite(x),
                x + select(x == 0, 1e-150, abs(x) * _TIE_STEP),
                x,
            )
        before, after = (
            self.plus.primal.evaluate([*numbers, *right])[:-2] for numbers in (old, new)
        )
        for x, y in zip(before, after, strict=True):
            is_continuous = is_continuous & ((x == y) | (abs(x - y) <= 1e-6 * abs(x) + 1e-12))
        return assemble(self.value_type, map(partial(select, is_continuous), new, old))

    @cached_property
    def lifts(self) -> list[Derivative]:
        """For an arc and an emission, without a shift and then with one."""
        lift, types = self.algebra.lift, (FLOAT, *FACTOR_TYPES, NAMES)

        def build(is_emission: bool, is_shifted: bool) -> Callable[..., Value]:
            return lambda shift, *fields: lift_fields(
                lambda f: lift(f, shift if is_shifted else None), is_emission, *fields
            )

        options = [(False, False), (True, False), (True, True)][
            : 2 + (self.algebra.get_shift is not None)
        ]
        return [
            Derivative(build(*option), types, self.value_type, guards=self.guards)
            for option in options
        ]

    @cached_property
    def tangents(self) -> Algebra:
        """For lifting alone: a factor lifts to the derivative of its value by ``log_prob``."""
        lift, value_type, result_type = self.algebra.lift, self.value_type, self.cotangent_type
        derivatives = self.lifts if self._is_lift_traced else []

        @run_natively
        def lift_traced(factor: Factor, shift: float | None) -> Value:
            inputs = [0.0 if shift is None else shift, *map(to_float, get_factor_inputs(factor))]
            program, slopes = derivatives[factor.is_emission + (shift is not None)].program, []
            for plane in range(value_type.planes):
                partials = program.evaluate(
                    [*inputs, *(float(i == plane) for i in range(value_type.planes))]
                )[1:]
                slopes.append(
                    partials[LOG_PROB]
                    + select(partials[PROB] == 0, 0.0, partials[PROB] * inputs[1 + PROB])
                )
            return assemble(result_type, iter(slopes))

        def lift_numerically(factor: Factor, shift: float | None) -> Value:
            logs = factor.log_prob + _LIFT_STEP, factor.log_prob - _LIFT_STEP
            factors = (
                factor._replace(prob=factor.prob * exp(x - factor.log_prob), log_prob=x)
                for x in logs
            )
            pairs = zip(
                *(value_type.flatten(align(lift(f, shift), lift(factor, shift))) for f in factors),
                strict=True,
            )
            return result_type.assemble(
                0.0 if a == b else (a - b) / (logs[0] - logs[1]) for a, b in pairs
            )

        align, function = self.algebra.align, lift_traced if derivatives else lift_numerically
        return replace(
            self.algebra,
            value_type=result_type,
            zero=self.zero,
            one=self.zero,
            lift=function,
            is_tiny=None,
            rescale=None,
        )


def _infer_float_type(algebra: Algebra, own_type: ValueType) -> ValueType:
    """That of values which are numbers, but are stored as objects."""
    if algebra.stores_own_values or algebra.rescale:
        return own_type
    pair = infer_type(algebra.zero)
    return replace(pair, parts=(merge_types([own_type, pair.parts[0]]), pair.parts[1]))


def find_constant_slopes(
    analysis: SemiringAnalysis, is_rescalable: bool
) -> tuple[float, float] | None:
    """For an arc and an emission: the derivative by ``log_prob`` of a lifted float, or if it is
    rescalable of its logarithm. None, unless both are proved to be constant."""
    slopes = []
    for traced in analysis.lifts or ():
        program = traced.program
        if is_rescalable:
            slopes += [1.0] * (LOG_PROB not in program.used_inputs)
            continue
        is_emission = len(slopes) > 0
        derivative = Derivative(
            partial(lift_fields, analysis.semiring.lift, is_emission),
            (*FACTOR_TYPES, NAMES),
            FLOAT,
            True,
        )
        if PROB in program.used_inputs or derivative.reads_arguments:
            return None
        slopes.append(derivative.program.evaluate([0.0] * len(FACTOR_TYPES) + [1.0])[LOG_PROB])
    return (slopes[0], slopes[1]) if len(slopes) == 2 else None
