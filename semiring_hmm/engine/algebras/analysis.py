"""What tracing proves about a semiring's functions. It is kept until one of them is edited."""

import contextlib
import math
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...compiler.context import Guards
from ...compiler.symbols import TraceError
from ...compiler.tracing import TracedFunction, trace
from ...compiler.values import (
    FLOAT,
    OBJECT,
    Value,
    ValueType,
    ValueTypeError,
    infer_type,
    merge_types,
    values_equal,
)
from ...semiring import Factor, Semiring
from .algebra import BinaryOperation
from .factors import FACTOR_TYPES, INDEX, LOG_PROB, NAMES, POSITION, PROB, lift_fields
from .structure import is_proportional


class ValueAnalysis(NamedTuple):
    """What depends on the values, which can differ from one trellis to another."""

    value_type: ValueType
    """OBJECT if they are not numeric."""
    reason: str | None = None
    """Why they are not."""
    mutates_operands: bool = False


class SemiringAnalysis:
    """The analysis of one semiring.

    Attributes:
        lifts: The traces of ``lift`` for an arc and for an emission; or None, for ``lift_reason``.
        is_positional: For an arc and for an emission, whether ``lift`` is known to read the
            position. One that could not be traced may reveal that as it runs.
        algebras: Its algebras, for ``selection.choose_algebra``.
    """

    def __init__(self, semiring: Semiring[Any]) -> None:
        self.semiring, self.guards = semiring, Guards()
        self.algebras: dict[object, Any] = {}
        self.lifts: list[TracedFunction] | None = None
        self.lift_reason: str | None = None
        lift = semiring.lift
        try:
            self.lifts = [
                self.trace(
                    lambda *fields: lift_fields(lift, False, *fields), (*FACTOR_TYPES, NAMES)
                ),
                self.trace(
                    lambda *fields: lift_fields(lift, True, *fields), (*FACTOR_TYPES, NAMES)
                ),
            ]
        except TraceError as error:
            self.lift_reason = str(error)
        reads = [POSITION in traced.program.used_inputs for traced in self.lifts or ()]
        self.is_positional = tuple(reads or [semiring.positional] * 2)

    def trace(
        self, function: Callable[..., Value], types: Any, result_type: ValueType | None = None
    ) -> TracedFunction:
        return trace(function, types, result_type, self.guards)

    def reads_field(self, *fields: int) -> bool:
        """Whether ``lift`` may read one of these inputs."""
        lifts = self.lifts
        return not lifts or any(field in t.program.used_inputs for t in lifts for field in fields)

    @cached_property
    def ignores_emitter(self) -> bool:
        """Whether an emission's value depends on its probability alone."""
        used = self.lifts[True].program.used_inputs if self.lifts else {INDEX}
        return used <= {PROB, LOG_PROB}

    @cached_property
    def lifts_prob(self) -> bool:
        return self._returns_field(PROB)

    @cached_property
    def lifts_log_prob(self) -> bool:
        return self._returns_field(LOG_PROB)

    def _returns_field(self, field: int) -> bool:
        return bool(self.lifts) and all(
            traced.result_type == FLOAT
            and traced.program.instructions[traced.program.outputs[0]] == ("input", (), field)
            and not traced.can_fault
            for traced in self.lifts or ()
        )

    @cached_property
    def traced_values(self) -> ValueAnalysis:
        """The values on any trellis of floats, if ``lift`` was traced."""
        return self._analyze_types(traced.result_type for traced in self.lifts or ())

    def sample_values(self, factors: Iterable[Factor]) -> ValueAnalysis:
        """The values, judging by those of some factors."""
        values = []
        for factor in factors:
            with contextlib.suppress(ArithmeticError, ValueError):  # it is raised again in its turn
                values.append(self.semiring.lift(factor))
        analysis = self._analyze_types(map(infer_type, values))
        mutates = not analysis.value_type.is_numeric and self._detect_mutation(values[:2])
        return analysis._replace(mutates_operands=mutates)

    def check_scaling(self, value_type: ValueType, factor: Factor) -> None:
        """A false declaration of ``scaling`` would give wrong answers, so try it on one factor."""
        lift, scaling = self.semiring.lift, self.semiring.scaling
        if scaling is None or not value_type.is_numeric or not 1e-100 < factor.prob < 1e100:
            return
        prob = float(factor.prob)
        try:
            actual = value_type.flatten(lift(factor._replace(prob=prob / 4)))
            expected = value_type.flatten(scaling.rescale(lift(factor._replace(prob=prob)), 0.25))
        except ArithmeticError, ValueError:
            return
        if not np.allclose(actual, expected, rtol=1e-9, atol=0, equal_nan=True):
            raise ValueError(
                f"{self.semiring!r} declares scaling, but its lift is not proportional to "
                "factor.prob; read any other use of the probability from factor.log_prob"
            )

    @cached_property
    def needs_samples(self) -> bool:
        """Whether ``lift`` must be run on real factors, to learn what tracing did not prove."""
        return not self.lifts or not (self.semiring.scaling is None or is_proportional(self.lifts))

    def _analyze_types(self, lifted_types: Iterable[ValueType]) -> ValueAnalysis:
        semiring = self.semiring
        try:
            value_type = merge_types([infer_type(semiring.one), *lifted_types])
            if "int" in value_type.leaf_kinds and semiring.route != "compiled":
                raise ValueTypeError(
                    "its values hold integers, which overflow when compiled; use floats"
                )
            value_type.flatten(semiring.zero)
        except ValueTypeError as error:
            return ValueAnalysis(OBJECT, str(error))
        return ValueAnalysis(value_type)

    def _detect_mutation(self, values: list[Value]) -> bool:
        """Whether ``plus`` or ``times`` changes an operand, as ``a += b`` does to a list."""
        operands = [self.semiring.zero, self.semiring.one, *values]
        with contextlib.suppress(TypeError):
            if all(
                type(v).__hash__ is not object.__hash__ and hash(v) is not None  # type: ignore[comparison-overlap]
                for v in operands
            ):
                return False
        pairs = zip(operands, operands[1:] + operands[-1:], strict=True)
        return any(
            mutates_operands(operation, *order)
            for a, b in pairs
            for order in ((a, b), (b, a))
            for operation in (self.semiring.plus, self.semiring.times)
        )


@np.errstate(all="ignore")
def mutates_operands(operation: BinaryOperation, a: Value, b: Value) -> bool:
    with contextlib.suppress(Exception):  # what cannot be copied or compared shows no mutation
        copies = deepcopy(a), deepcopy(b)
        if values_equal(copies, (a, b)):
            operation(*copies)
            return not values_equal(copies, (a, b))
    return False


@np.errstate(all="ignore")
def rejects_zero(
    operation: BinaryOperation, zero: Value, one: Value, value_type: ValueType
) -> bool:
    """Whether the operation fails on ``zero``, as ``log(exp(a) + exp(b))`` does."""
    for operands in ((zero, zero), (zero, one), (one, zero)):
        try:
            result = operation(*map(deepcopy, operands) if value_type.kind != "float" else operands)
            if any(map(math.isnan, value_type.flatten(result))):
                return True
        except ArithmeticError, ValueError:
            return True
        except ValueTypeError:
            pass
    return False


def get_analysis(semiring: Semiring[Any]) -> SemiringAnalysis:
    if not isinstance(semiring, Semiring):
        raise ValueError(f"semiring is {semiring!r}; expected a Semiring, such as semirings.LOG")
    analysis: SemiringAnalysis | None = semiring.__dict__.get("_analysis")
    if analysis is None or not analysis.guards.are_valid():
        analysis = semiring.__dict__["_analysis"] = SemiringAnalysis(semiring)
    return analysis
