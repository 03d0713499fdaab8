"""Traces a function whose arguments and result have value types."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import count
from operator import or_

import numpy as np

from ..context import CONTEXT, Guards, TraceContext, is_tracing, raise_if, run_natively
from ..program import Program
from ..symbols import Number, Symbol, Traced, TraceError, get_kind, to_float, with_kind
from ..values import (
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    MAX_EXACT_INTEGER,
    Value,
    ValueType,
    ValueTypeError,
    infer_type,
)
from . import interpreter, objects, scalars, vectors

_KINDS = {"float": float, "int": int, "bool": bool}


@dataclass(frozen=True, eq=False)
class TracedFunction:
    """A function as a program.

    The program's inputs are the planes of the arguments. Its outputs are the planes of the result,
    and then two masks: ``TraceContext.fault`` and ``TraceContext.out_of_range``.
    """

    program: Program
    result_type: ValueType
    underflows: list[tuple[Number, bool]]
    """As ``TraceContext.underflows``."""

    def get_underflow_program(self, amplified_only: bool) -> Program | None:
        """A program of the same inputs, which says whether precision was lost; None if never."""
        masks = (mask for mask, is_amplified in self.underflows if is_amplified >= amplified_only)
        mask: Number = reduce(or_, masks, False)
        return Program([mask]) if type(mask) is Symbol else None

    @cached_property
    def can_fault(self) -> bool:
        return self.program.instructions[self.program.outputs[-2]].op != "literal"


def trace(
    function: Callable[..., Value],
    argument_types: Sequence[ValueType | objects.Opaque],
    result_type: ValueType | None = None,
    guards: Guards | None = None,
) -> TracedFunction:
    """Trace a call. Raises ``TraceError``, with the reason, if that cannot be done.

    Args:
        function: A pure function.
        argument_types: A type for each argument, or an ``Opaque`` for one that must not be used.
        result_type: What the result is converted to. By default it is inferred.
        guards: Receives all that the trace reads, also if it fails.
    """
    context = TraceContext(guards or Guards())
    token = CONTEXT.set(context)
    inputs = (Symbol("input", (index,)) for index in count())
    try:
        with np.errstate(all="ignore"):
            arguments = [
                _assemble_input(t, inputs) if isinstance(t, ValueType) else t
                for t in argument_types
            ]
            result = objects.call(objects.capture(function), *arguments)
            result_type = result_type or infer_type(result, _infer_traced_type)
            outputs = flatten(result_type, result)
    except interpreter.UnconditionalRaise:
        raise TraceError("it always raises an exception") from None
    except interpreter.LocatedTraceError:
        raise
    except ValueTypeError as error:
        raise TraceError(str(error)) from None
    except Exception as error:
        raise TraceError(f"cannot compile {error}") from None
    finally:
        CONTEXT.reset(token)
    program = Program([*outputs, context.fault, context.out_of_range])
    return TracedFunction(program, result_type, context.underflows)


def _assemble_input(value_type: ValueType, inputs: Iterator[Symbol]) -> Traced:
    """Every input is a float64; a bool is 0 or 1."""
    numbers = [next(inputs) for _ in value_type.leaf_kinds]
    pairs = zip(numbers, value_type.leaf_kinds, strict=True)
    return assemble(value_type, iter([x != 0 if kind == "bool" else x for x, kind in pairs]))


@run_natively
def assemble(value_type: ValueType, numbers: Iterator[Number]) -> Traced:
    """``ValueType.assemble``, which in a trace takes symbols."""
    if not is_tracing():
        return value_type.assemble(numbers)
    if value_type.parts:
        return value_type.from_children([assemble(part, numbers) for part in value_type.parts])
    if value_type.kind == "vector":
        items = (with_kind(next(numbers), np.float64) for _ in range(value_type.planes))
        return vectors.Vector(np.fromiter(items, object).reshape(value_type.shape))
    if value_type.kind == "complex":
        return scalars.Complex(next(numbers), next(numbers))
    number = next(numbers)
    return (
        scalars.to_mask(number)
        if value_type == BOOL
        else with_kind(number, _KINDS[value_type.kind])
    )


@run_natively
def flatten(value_type: ValueType, value: Traced) -> list[Number]:
    """``ValueType.flatten``, which in a trace gives symbols."""
    if not is_tracing():
        return value_type.flatten(value)
    if value_type.parts:
        children = value_type.get_children(value)
        if value_type.kind == "record":
            children = [objects.get_attribute(value, name) for name in value_type.fields]
        pairs = zip(value_type.parts, children, strict=True)
        return [number for part, child in pairs for number in flatten(part, child)]
    actual = infer_type(value, _infer_traced_type)
    if value_type == COMPLEX and actual.kind in (*_KINDS, "complex"):
        return [scalars.to_complex(value).real, scalars.to_complex(value).imag]
    if value_type.kind == "vector" and actual == value_type:
        return list(map(to_float, value.cells.flat))
    if actual != value_type and (actual, value_type) not in (
        (BOOL, INT),
        (BOOL, FLOAT),
        (INT, FLOAT),
    ):
        raise ValueTypeError(
            f"a result holds a {actual.kind} where the others hold a {value_type.kind}"
        )
    if actual == INT:
        raise_if(abs(scalars.to_operand(value)) >= MAX_EXACT_INTEGER)
    return [to_float(value)]


def _infer_traced_type(value: Traced) -> ValueType | None:
    if type(value) is Symbol:
        return infer_type(value.kind(0))
    if isinstance(value, vectors.Vector):
        return infer_type(np.zeros(value.shape, get_kind(value.cells.flat[0])))
    return COMPLEX if type(value) is scalars.Complex else None
