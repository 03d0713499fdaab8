"""Reverse-mode derivatives of pure functions: from their programs, or else by differences."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from .context import CONTEXT, Guards, TraceContext, run_natively
from .program import Program, Rules
from .symbols import FLOAT_RULES, Number, Symbol, TraceError, apply, select
from .tracing import Opaque, assemble, flatten, trace
from .values import FLOAT, Value, ValueType, make_tuple_type

_exp, _sqrt = partial(apply, "exp"), partial(apply, "sqrt")
_LOG_2, _STEP = math.log(2), 6e-6

PARTIALS: dict[str, Callable[..., tuple[Number, ...]]] = {
    "add": lambda y, a, b: (1.0, 1.0),
    "sub": lambda y, a, b: (1.0, -1.0),
    "mul": lambda y, a, b: (b, a),
    "fma": lambda y, a, b, c: (b, a, 1.0),
    "divide": lambda y, a, b: (apply("divide", 1.0, b), -apply("divide", y, b)),
    "neg": lambda y, a: (-1.0,),
    "abs": lambda y, a: (select(a < 0, -1.0, 1.0),),
    "copysign": lambda y, a, b: (apply("copysign", 1.0, a) * apply("copysign", 1.0, b),),
    "exp": lambda y, a: (y,),
    "expm1": lambda y, a: (_exp(a),),
    "exp2": lambda y, a: (y * _LOG_2,),
    "log": lambda y, a: (1 / a,),
    "log1p": lambda y, a: (1 / (1 + a),),
    "log2": lambda y, a: (1 / (a * _LOG_2),),
    "log10": lambda y, a: (1 / (a * math.log(10)),),
    "pow": lambda y, a, b: (b * apply("pow", a, b - 1), select(y == 0, 0.0, y * apply("log", a))),
    "sqrt": lambda y, a: (0.5 / y,),
    "cbrt": lambda y, a: (1 / (3 * y * y),),
    "hypot": lambda y, a, b: (a / y, b / y),
    "sin": lambda y, a: (apply("cos", a),),
    "cos": lambda y, a: (-apply("sin", a),),
    "tan": lambda y, a: (1 + y * y,),
    "asin": lambda y, a: (1 / _sqrt(1 - a * a),),
    "acos": lambda y, a: (-1 / _sqrt(1 - a * a),),
    "atan": lambda y, a: (1 / (1 + a * a),),
    "atan2": lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "sinh": lambda y, a: (apply("cosh", a),),
    "cosh": lambda y, a: (apply("sinh", a),),
    "tanh": lambda y, a: (1 - y * y,),
    "asinh": lambda y, a: (1 / _sqrt(a * a + 1),),
    "acosh": lambda y, a: (1 / _sqrt(a * a - 1),),
    "atanh": lambda y, a: (1 / (1 - a * a),),
    "erf": lambda y, a: (_exp(-a * a) * (2 / math.sqrt(math.pi)),),
    "erfc": lambda y, a: (_exp(-a * a) * (-2 / math.sqrt(math.pi)),),
    "lgamma": lambda y, a: (
        (apply("lgamma", a * (1 + _STEP)) - apply("lgamma", a * (1 - _STEP))) / (2 * _STEP * a),
    ),
}
"""From an instruction's result and operands. One that is absent is piecewise constant."""

NUMPY_RULES: Rules = {
    **{
        op: getattr(np, op, None) or np.vectorize(rule, [float]) for op, rule in FLOAT_RULES.items()
    },
    **{
        op: FLOAT_RULES[op]
        for op in ("add", "sub", "mul", "neg", "abs", "lt", "le", "eq", "ne", "and_", "or_", "xor")
    },
    "not_": np.logical_not,
    "select": np.where,
    "to_float": lambda mask: np.asarray(mask, float),
    "power_of_two": lambda x: np.where(x > -1023, np.exp2(x), 0.0),
    "power_of_half": lambda x: np.where(x < 1023, np.exp2(-x), 0.0),
    "get_exponent": lambda x: np.where(abs(x) < 2.0**-1022, -1023.0, np.frexp(x)[1] - 1.0),
    "detach": lambda x: x,
    "lookup": lambda table, index: table.take(np.asarray(index, np.intp), mode="clip").astype(
        float
    ),
    "literal": lambda value: np.asarray(value)[()],
    "data": np.float64,
}
"""The instructions on arrays."""


def get_cotangent_type(planes: int) -> ValueType:
    return FLOAT if planes == 1 else make_tuple_type(*[FLOAT] * planes)


class DataUse(NamedTuple):
    """A captured float, or one lookup in a captured array, with its cotangent."""

    item: Any
    index: Number
    cotangent: Number


def backpropagate(
    program: Program, inputs: Sequence[Number], cotangents: Sequence[Number], is_finite: bool
) -> tuple[list[Number], list[DataUse]]:
    """The cotangents of a program's inputs and data, as symbols. It must run in a trace.

    Unless ``is_finite``, a cotangent of zero annihilates an infinite derivative.
    """
    values, terms = program.evaluate_all(inputs), [[] for _ in program.instructions]  # type: ignore[var-annotated]
    for output, cotangent in zip(program.outputs, cotangents, strict=False):
        terms[output] += [cotangent] * (type(cotangent) is Symbol or cotangent != 0)
    results, uses = [0.0] * len(inputs), []
    for index, (op, operands, immediate) in reversed(list(enumerate(program.instructions))):
        if not terms[index]:
            continue
        total, arguments = reduce(add, terms[index]), [values[operand] for operand in operands]
        if op == "input":
            results[immediate] = total
        elif op in ("data", "lookup"):
            uses.append(DataUse(*(arguments or (program.data[immediate], 0.0)), total))  # type: ignore[call-arg]
        elif op == "select":
            terms[operands[1]].append(select(arguments[0], total, 0.0))
            terms[operands[2]].append(select(arguments[0], 0.0, total))
        elif op in PARTIALS and type(values[index]) is Symbol:
            for operand, slope in zip(
                operands, PARTIALS[op](values[index], *arguments), strict=False
            ):
                is_constant = type(slope) is not Symbol
                term = total if is_constant and slope == 1 else total * slope
                is_safe = (is_constant and math.isfinite(slope)) or (is_finite and op == "mul")
                terms[operand].append(term if is_safe else select(total == 0, 0.0, term))
    return results, uses


class Derivative:
    """The vector-Jacobian product of a function. Raises ``TraceError`` if it cannot be traced.

    Attributes:
        program: From the planes of the arguments and of the result's cotangent: the cotangent of
            each argument's planes; then an index and a cotangent for each of ``items``.
        items: The captured float or array behind each use of data.
    """

    def __init__(
        self,
        function: Callable[..., Value],
        argument_types: Sequence[ValueType | Opaque],
        result_type: ValueType,
        is_finite: bool = False,
        guards: Guards | None = None,
    ) -> None:
        self._types = [t for t in argument_types if isinstance(t, ValueType)]
        self._result_type = result_type
        self._offsets = np.cumsum([0, *(t.planes for t in self._types)]).tolist()
        self.primal = trace(function, argument_types, result_type, guards).program
        count = self._offsets[-1]
        symbols = [Symbol("input", (index,)) for index in range(count + result_type.planes)]
        token = CONTEXT.set(TraceContext(Guards()))
        try:
            cotangents, uses = backpropagate(
                self.primal, symbols[:count], symbols[count:], is_finite
            )
        finally:
            CONTEXT.reset(token)
        self.items = [use.item for use in uses]
        self.program = Program([*cotangents, *(number for use in uses for number in use[1:])])

    @cached_property
    def reads_arguments(self) -> bool:
        """False for a linear function."""
        return any(index < self._offsets[-1] for index in self.program.used_inputs)

    def evaluate(self, *arguments: Value) -> list[Number]:
        """``program``, on the arguments' values and then the result's cotangent."""
        types = *self._types, get_cotangent_type(self._result_type.planes)
        return self.program.evaluate(
            [x for t, value in zip(types, arguments, strict=True) for x in flatten(t, value)]
        )

    def get_pullback(self, index: int) -> Callable[..., Value]:
        """Like ``evaluate``, but it returns the cotangent of one argument."""
        first, last = self._offsets[index : index + 2]
        result_type = get_cotangent_type(last - first)
        return run_natively(
            lambda *arguments: assemble(result_type, iter(self.evaluate(*arguments)[first:last]))
        )

    def get_data_uses(self, *arguments: Value) -> list[DataUse]:
        return self.pair_data(self.evaluate(*arguments))

    def pair_data(self, outputs: list[Number]) -> list[DataUse]:
        numbers = outputs[self._offsets[-1] :]
        return list(map(DataUse, self.items, numbers[::2], numbers[1::2]))


class NumericDerivative:
    """``Derivative.get_pullback`` by central differences, for a function that cannot be traced.

    ``is_additive`` marks the planes of a value that are logarithms, and so take an absolute step.
    """

    reads_arguments = True

    def __init__(
        self,
        function: Callable[..., Value],
        argument_types: Sequence[ValueType],
        result_type: ValueType,
        is_additive: Sequence[bool],
    ) -> None:
        self._function = function
        self._types = argument_types
        self._result_type = result_type
        self._is_additive = is_additive

    def get_pullback(self, index: int) -> Callable[..., Value]:
        value_type = self._types[index]

        def pull_back(*arguments: Value) -> Value:
            *values, cotangent = arguments
            numbers, weights = value_type.flatten(values[index]), np.ravel(cotangent)
            rows = np.abs(
                [
                    value_type.flatten(v)
                    for v, t in zip(values, self._types, strict=True)
                    if t == value_type
                ]
            )
            results = [0.0] * len(numbers)
            for plane, x in enumerate(numbers):
                if (
                    not (weights.any() and math.isfinite(x))
                    or value_type.leaf_kinds[plane] != "float"
                ):
                    continue
                size = abs(x) or rows[:, plane].max() or rows[rows < np.inf].max() or 1.0
                step, sides = _STEP * (1.0 if self._is_additive[plane] else size), []
                for shifted in (x + step, x - step):
                    values[index] = value_type.assemble(
                        iter([*numbers[:plane], shifted, *numbers[plane + 1 :]])
                    )
                    sides.append(
                        np.array(self._result_type.flatten(self._function(*values)))[weights != 0]
                    )
                with np.errstate(invalid="ignore"):
                    change = np.where(sides[0] == sides[1], 0.0, sides[0] - sides[1])
                results[plane] = float(weights[weights != 0] @ change) / ((x + step) - (x - step))
            return results[0] if len(results) == 1 else tuple(results)

        return pull_back


def differentiate(
    function: Callable[..., Value],
    argument_types: Sequence[ValueType],
    result_type: ValueType,
    is_additive: Sequence[bool],
    guards: Guards | None = None,
) -> Derivative | NumericDerivative:
    try:
        return Derivative(function, argument_types, result_type, not any(is_additive), guards)
    except TraceError:
        return NumericDerivative(function, argument_types, result_type, is_additive)
