"""Finds the helpers, operations and constants that a kernel uses: the compiler's input."""

import builtins
import dis
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .._util import numerics
from .language import PRIMITIVES, Signature, make_operation
from .values import FLOAT, ValueType

type DottedName = tuple[str, ...]
type Constants = tuple[tuple[str, int], ...]
"""Fields of a kernel's arguments, with the values that it is compiled for. That of a scratch buffer
is its size, and the buffer is then on the stack."""

_OVERRIDES = {
    function: make_operation(getattr(numerics, function.__name__), [FLOAT], FLOAT)
    for function in (math.exp, math.log, math.log1p, numerics.exp, numerics.log, numerics.log1p)
}
"""The C library's versions would stop a loop from being vectorized."""


class CapturedCallGraph:
    """A kernel with all that it reaches. Raises ``TraceError`` if an operation cannot be traced.

    Attributes:
        contracts: Whether an operation that allows it may fuse a product with a sum.
        functions: For each plain function, the value of each name that it reads from outside.
        operations: For each operation, the index in ``data`` of its first item.
        data: The floats and arrays that the operations capture.
    """

    def __init__(
        self, root: Callable[..., int], constants: Constants = (), contracts: bool = True
    ) -> None:
        self.root, self.constants, self.contracts = root, constants, contracts
        self.functions: dict[Any, dict[DottedName, Any]] = {}
        self.operations: dict[Signature, int] = {}
        self.data: list[Any] = []
        self._visit(root)

    def _visit(self, function: Any) -> None:
        names = self.functions[function] = {}
        for dotted in _find_outer_names(function.__code__):
            name, value = _resolve(function, dotted)
            value = _OVERRIDES.get(value, value) if callable(value) else value
            names[name] = value = getattr(value, "signature", value)
            if isinstance(value, Signature) and value not in self.operations:
                self.operations[value] = len(self.data)
                self.data += value.traced.program.data
            elif is_helper(value) and value not in self.functions:
                self._visit(value)

    @cached_property
    def key(self) -> str:
        """Equal for two graphs only if they compile to the same code."""
        programs = [(s.traced.program.key, s.contracts) for s in self.operations]
        return repr((self.structure_key, programs, self.constants, self.contracts))

    @cached_property
    def structure_key(self) -> str:
        """Equal only for graphs that differ in nothing but constants and operation bodies."""
        indices = {item: i for i, item in enumerate([*self.functions, *self.operations])}

        def describe(value: object) -> object:
            if isinstance(value, Signature) or is_helper(value):
                return "#", indices[value]
            return getattr(value, "__name__", value)

        functions = [
            (_describe_code(function.__code__), [(n, describe(v)) for n, v in names.items()])
            for function, names in self.functions.items()
        ]
        signatures = [
            [describe_type(t) for t in (*s.argument_types, s.result_type)] for s in self.operations
        ]
        return repr((functions, signatures))


def describe_type(value_type: object) -> object:
    """All of a type that compiled code depends on."""
    is_scalar = getattr(value_type, "kind", None) in ("float", "bool")
    return getattr(value_type, "leaf_kinds", None), is_scalar


def describe_fields(fields: Sequence[Mapping[str, object]]) -> str:
    """All of a kernel's argument types that compiled code depends on."""

    def describe(field: object) -> object:
        return describe_type(field) if isinstance(field, ValueType) else str(field)

    return repr([[(name, describe(t)) for name, t in group.items()] for group in fields])


def is_helper(value: object) -> bool:
    return isinstance(value, FunctionType) and value not in PRIMITIVES


def _resolve(function: FunctionType, dotted: DottedName) -> tuple[DottedName, Any]:
    """Follow attributes, as in ``operations.plus``, as far as a function or a constant."""
    free = function.__code__.co_freevars
    if function.__closure__ and dotted[0] in free:
        value = function.__closure__[free.index(dotted[0])].cell_contents
    else:
        value = function.__globals__.get(dotted[0], getattr(builtins, dotted[0], None))
    depth = 1
    while depth < len(dotted) and (isinstance(value, ModuleType) or not callable(value)):
        value, depth = getattr(value, dotted[depth], None), depth + 1
    return dotted[:depth], value


@cache
def _find_outer_names(code: CodeType) -> list[DottedName]:
    names: list[DottedName] = []
    is_open = False
    for instruction in dis.get_instructions(code):
        if is_open and instruction.opname == "LOAD_ATTR":
            names[-1] += (instruction.argval,)
        elif instruction.opname != "EXTENDED_ARG":
            is_open = instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
            names += [(instruction.argval,)] * is_open
    return list(dict.fromkeys(names))


@cache
def _describe_code(code: CodeType) -> str:
    names = (code.co_names, code.co_freevars, code.co_varnames, code.co_argcount)
    return repr((code.co_code, code.co_consts, names))
