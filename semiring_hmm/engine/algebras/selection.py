"""Chooses the algebras of a semiring, from what it declares and what tracing proves."""

import math
import operator
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from ..._util.numerics import LOG_2, exp, log, power_of_two
from ...compiler.symbols import TraceError
from ...compiler.tracing import TracedFunction
from ...compiler.values import FLOAT, MAX_PLANES, OBJECT, Value, ValueType, infer_type, values_equal
from ...errors import DivergenceError
from ...semiring import Factor, Isomorphism, Scaling, Semiring
from . import structure, underflow, untraced
from .algebra import Algebra, BinaryOperation
from .analysis import SemiringAnalysis, ValueAnalysis, mutates_operands, rejects_zero
from .factors import detect_lost_probability, detect_position_use
from .scaling import ScaledForm, build_scaled_algebras, is_normal
from .tropical import build_tropical_algebras

_FLOAT_SCALING: Scaling[float] = Scaling(abs, operator.mul)
_REALS = Semiring(0.0, 1.0, operator.add, operator.mul, lambda f: f.prob, scaling=_FLOAT_SCALING)


class MissingStarError(Exception):
    """A silent cycle needs a ``star`` that the semiring does not have."""


class AlgebraChoice(NamedTuple):
    """The first algebra to try, and what the engine may assume.

    Attributes:
        reason: Why ``plus`` and ``times`` run in Python; None if they compile.
        own_type: That of the semiring's values, even if they are stored as objects.
        temperature: If a value is one float, which is a probability or its logarithm: 1 if ``plus``
            sums those, 0 if it selects, and otherwise the temperature of its log-sum-exp.
        takes_fractions: Whether ``lift`` is given the Fractions of an exact trellis.
        is_cacheable: Whether every edit to the semiring is noticed, so that tables can be kept.
        is_rescalable: Whether the semiring's own values are the ones that are scaled.
        closes_purely: ``is_cacheable``, for ``star``.
        adds_log_probs: Whether a path's value is its log-probability, and ``plus`` is max.
    """

    algebra: Algebra
    reason: str | None
    own_type: ValueType
    takes_fractions: bool
    is_cacheable: bool
    is_rescalable: bool
    temperature: float | None
    closes_purely: bool
    adds_log_probs: bool


def choose_algebra(analysis: SemiringAnalysis, values: ValueAnalysis) -> AlgebraChoice:
    is_positional = any(analysis.is_positional)
    key = values, is_positional
    if key not in analysis.algebras:
        analysis.algebras[key] = _AlgebraBuilder(analysis, values, is_positional).build()
    choice: AlgebraChoice = analysis.algebras[key]
    return choice


class _AlgebraBuilder:
    def __init__(
        self, analysis: SemiringAnalysis, values: ValueAnalysis, is_positional: bool
    ) -> None:
        self.analysis, self.semiring = analysis, analysis.semiring
        self.value_type = values.value_type
        self.reason = values.reason
        self.name = repr(self.semiring)
        semiring, value_type = self.semiring, values.value_type
        self.zero = semiring.zero
        self.one = semiring.one
        self.plus = semiring.plus
        self.times = semiring.times
        self.traces: list[TracedFunction] = []
        self.sign = 0.0
        self.temperature: float | None = None
        if value_type.is_numeric:
            self._handle_zero_operands()
            self._trace_operations()
        if self.traces:
            self.zero, self.one = map(value_type.coerce_value, (self.zero, self.one))
        elif values.mutates_operands or self._may_mutate_numbers():
            self.plus, self.times = _copy_operands(self.plus), _copy_operands(self.times)
        self.storage_type = value_type if self.traces else OBJECT
        self.star = semiring.star or self._build_default_star()
        self.closes_purely = bool(self.traces) and self._can_trace_star()
        self.lift = self._build_lift(is_positional)
        self.common: dict[str, Any] = {
            "result_type": self.storage_type,
            "commutative": semiring.commutative,
            "selective": semiring.selective,
            "is_eager": semiring.route == "compiled",
        }

    def _handle_zero_operands(self) -> None:
        """Dense layouts add zeros that sparse ones omit, and must not fail where those succeed."""
        zero, plus, times = self.zero, self.plus, self.times
        if rejects_zero(plus, zero, self.one, self.value_type):
            self.plus = lambda a, b: (
                b if values_equal(a, zero) else a if values_equal(b, zero) else plus(a, b)
            )
        if rejects_zero(times, zero, self.one, self.value_type):
            self.times = lambda a, b: (
                zero if values_equal(a, zero) or values_equal(b, zero) else times(a, b)
            )

    def _trace_operations(self) -> None:
        trace, value_type, zero, one = self.analysis.trace, self.value_type, self.zero, self.one
        if value_type.planes > MAX_PLANES:
            self.reason = f"its values hold {value_type.planes} numbers; the limit is {MAX_PLANES}"
            return
        try:
            traces = [trace(f, [value_type] * 2, value_type) for f in (self.plus, self.times)]
            trace(lambda: (zero, one), [])  # so that a change to an array in them is noticed
            if scaling := self.semiring.scaling:
                trace(scaling.magnitude, [value_type], FLOAT)
                trace(scaling.rescale, [value_type, FLOAT], value_type)
            self.traces = traces
        except TraceError as error:
            self.reason = str(error)

    def _can_trace_star(self) -> bool:
        try:
            self.analysis.trace(self.star, [self.value_type], self.value_type)
        except TraceError:
            return False
        return True

    def _may_mutate_numbers(self) -> bool:
        if not self.value_type.is_numeric or self.value_type.kind not in (
            "tuple",
            "record",
            "vector",
        ):
            return False
        numbers = iter(np.linspace(0.25, 0.75, 2 * self.value_type.planes).tolist())
        a, b = self.value_type.assemble(numbers), self.value_type.assemble(numbers)
        return any(
            mutates_operands(f, *pair) for f in (self.plus, self.times) for pair in ((a, b), (b, a))
        )

    def _build_default_star(self) -> Callable[[Value], Value]:
        plus, one, is_selective = self.plus, self.one, self.semiring.selective

        def star(value: Value) -> Value:
            if values_equal(plus(one, value), one):
                return one
            raise (
                DivergenceError("each cycle improves the path")
                if is_selective
                else MissingStarError
            )

        return star

    def _build_lift(self, is_positional: bool) -> Callable[[Factor], Value]:
        lift, coerce = self.semiring.lift, self.value_type.coerce_value
        if self.analysis.lifts:
            return lift
        if self.semiring.scaling is None:
            lift = untraced.detect_exponentiation(
                detect_lost_probability(lift, self.name), self.name
            )
        if not is_positional:
            lift = detect_position_use(lift)
        return (lambda factor: coerce(lift(factor))) if self.traces else lift

    def build(self) -> AlgebraChoice:
        semiring, lifts = self.semiring, self.analysis.lifts
        reason = (
            "it was declared with route='uncompiled'"
            if semiring.route == "uncompiled"
            else self.reason
        )
        is_cacheable = bool(lifts and self.traces)
        scaling = semiring.scaling if self.value_type.is_numeric else None
        if self._is_rescalable_float():
            scaling = scaling or _FLOAT_SCALING
            self.temperature = float(structure.is_operator(self.traces[0], "add"))
            self.common |= {"commutative": True, "selective": not self.temperature}
        if scaling is not None:
            algebra = build_scaled_algebras(self._make_scaled_form(scaling), **self.common)
        else:
            algebra = self._build_traced() if self.traces else self._build_untraced()
        return AlgebraChoice(
            algebra=algebra,
            reason=reason,
            own_type=self.value_type,
            takes_fractions=scaling is None,
            is_cacheable=is_cacheable,
            is_rescalable=scaling is not None,
            temperature=self.temperature,
            closes_purely=self.closes_purely,
            adds_log_probs=self.sign == 1 and self.analysis.lifts_log_prob,
        )

    def _is_rescalable_float(self) -> bool:
        lifts = self.analysis.lifts
        if not (self.traces and lifts and structure.is_operator(self.traces[1], "mul")):
            return False
        plus = self.traces[0]
        is_sum = structure.is_operator(plus, "add") or structure.find_selection_sign(plus) == 1
        return is_sum and (self.zero, self.one) == (0, 1) and structure.is_proportional(lifts)

    def _build_plain(self, **fields: Any) -> Algebra:
        lift = self.lift
        defaults = {"plus": self.plus, "times": self.times, "lift": lambda factor, _: lift(factor)}
        fields = defaults | fields | self.common
        return Algebra(self.storage_type, zero=self.zero, one=self.one, star=self.star, **fields)

    def _build_untraced(self) -> Algebra:
        times = untraced.check_times(self.times, self.one, self.value_type, self.name)
        return self._build_plain(times=times)

    def _build_traced(self) -> Algebra:
        (plus, times), lifts, value_type = self.traces, self.analysis.lifts, self.value_type
        planes = underflow.find_multiplied_planes(times.program, value_type.planes)
        planes = [plane for plane in planes if value_type.leaf_kinds[plane] == "float"]
        lift = underflow.guard_lift(self.lift, lifts, bool(planes)) if lifts else self.lift
        fallback = underflow.build_extended_range(
            self._build_plain(), plus, times, lifts, self.name
        )
        if algebra := self._build_in_log_space(lift):
            last = algebra
            while last.fallback is not None:
                last = last.fallback
            if lift is not self.lift:
                widen, restore = fallback.widen, last.restore
                fallback.widen = lambda value, exponent: widen(restore(value, exponent, 0.0), 0.0)
                last.fallback = fallback
            return algebra
        fields: dict[str, Any] = {
            "plus": underflow.guard_operation(self.plus, plus, value_type),
            "times": underflow.guard_operation(self.times, times, value_type),
            "lift": lambda factor, _: lift(factor),
        }
        if planes:
            sums, factors = underflow.build_bounds(times.program, value_type, planes)
            fields["lift"] = lambda factor, _: underflow.require_bounds(factors, lift(factor))
            fields["bounds"] = sums
            require, guarded_times = underflow.require_bounds, fields["times"]
            fields["times_in_range"] = lambda a, b: guarded_times(
                require(sums, a), require(sums, b)
            )
        return self._build_plain(fallback=fallback, **fields)

    def _build_in_log_space(self, lift: Callable[[Factor], Value]) -> Algebra | None:
        isomorphism, (plus, times) = self.semiring.isomorphism, self.traces
        if isomorphism is None and structure.is_operator(times, "add") and self.one == 0:
            sign = structure.find_selection_sign(plus)
            if sign is not None and self.zero == -sign * math.inf:
                self.sign = sign
                self.temperature = 0.0
                common = self.common | {"commutative": True, "selective": True}
                return build_tropical_algebras(sign, lift, self.star, **common)
            temperature = structure.find_temperature(self.plus)
            if temperature is not None and self.zero == -temperature * math.inf:
                own_plus, self.temperature = self.plus, temperature
                # A gradient by params must see how the temperature depends on them.
                has_params = self.semiring.params is not None
                isomorphism = _make_log_isomorphism(
                    (lambda: own_plus(0.0, 0.0) / LOG_2) if has_params else lambda: temperature
                )
        if isomorphism is None:
            return None
        common = self.common | {
            "commutative": isomorphism.target.commutative or self.value_type == FLOAT
        }
        return build_scaled_algebras(self._make_isomorphic_form(isomorphism, lift), **common)

    def _make_scaled_form(self, scaling: Scaling[Value]) -> ScaledForm:
        lift, zero, name, (magnitude, rescale) = self.lift, self.zero, self.name, scaling

        def lift_scaled(factor: Factor, shift: float | None) -> tuple[Value, float]:
            is_direct = shift is None and is_normal(factor.prob)
            value = lift(factor._replace(prob=factor.prob if is_direct else 1.0))
            return value, 0.0 if is_direct else factor.log_prob - (0.0 if shift is None else shift)

        def restore(value: Value, exponent: float, log_scale: float, shift: float) -> Value:
            if magnitude(value) == 0:
                return zero
            log_size = log(magnitude(value)) + exponent * LOG_2 + log_scale + shift
            if log_size < -708.39 or log_size > 709.78:
                raise underflow.make_range_error(name, log_size)
            bits = ((log_scale + shift) / LOG_2) // 1.0
            value = rescale(value, exp(log_scale + shift - bits * LOG_2))
            half = ((exponent + bits) * 0.5) // 1.0
            return rescale(rescale(value, power_of_two(half)), power_of_two(exponent + bits - half))

        operations = zero, self.one, self.plus, self.times, self.star
        return ScaledForm(
            self.storage_type,
            *operations,
            scaling,
            lift_scaled,
            lambda f: f.log_prob,
            restore,
            lift,
        )

    def _make_isomorphic_form(
        self, isomorphism: Isomorphism[Value, Value], lift: Callable[[Factor], Value]
    ) -> ScaledForm:
        target = isomorphism.target
        to_target = isomorphism.to_target
        from_target = isomorphism.from_target
        if target.scaling is None:
            raise ValueError(f"the isomorphism of {self.name} has a target without scaling")
        (magnitude, rescale), zero, own_star = target.scaling, self.zero, self.star

        def lift_scaled(factor: Factor, shift: float | None) -> tuple[Value, float]:
            return to_target(lift(factor), 0.0 if shift is None else shift)

        def restore(value: Value, exponent: float, log_scale: float, shift: float) -> Value:
            size = magnitude(value)
            if size == 0:
                return zero
            return from_target(
                rescale(value, 1 / size), log(size) + exponent * LOG_2 + log_scale, shift
            )

        def star(value: Value) -> Value:
            closure, log_scale = to_target(own_star(restore(value, 0.0, 0.0, 0.0)), 0.0)
            return rescale(closure, exp(log_scale))

        return ScaledForm(
            infer_type(target.one),
            target.zero,
            target.one,
            target.plus,
            target.times,
            star,
            target.scaling,
            lift_scaled,
            lambda factor: lift_scaled(factor, None)[1],
            restore,
        )


def _make_log_isomorphism(get_temperature: Callable[[], float]) -> Isomorphism[float, float]:
    return Isomorphism(
        _REALS,
        lambda x, shift: (1.0, x * (1 / get_temperature()) - shift),
        lambda _, x, shift: (x + shift) * get_temperature(),
    )


def _copy_operands(operation: BinaryOperation) -> BinaryOperation:
    return lambda a, b: operation(deepcopy(a), deepcopy(b))
