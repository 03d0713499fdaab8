"""A branch-free list of instructions, which can be evaluated in any arithmetic."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from .context import is_tracing
from .symbols import FLOAT_RULES, Number, Symbol, apply, is_boolean, select

type Rules = dict[str, Callable[..., Any]]
"""A function for each instruction, and ``literal``, which converts a constant."""


class Instruction(NamedTuple):
    op: str
    operands: tuple[int, ...]
    """Indices of earlier instructions."""
    immediate: Any = None
    """The value of a ``literal``; the index of an ``input``, or of an item of ``Program.data``."""


class Program:
    """The instructions that ``outputs`` depend on, each once, in dependency order.

    Attributes:
        data: Captured floats and arrays. They are passed at run time, so they are not in ``key``.
    """

    def __init__(self, outputs: Iterable[Number]) -> None:
        self.instructions: list[Instruction] = []
        self.data: list[Any] = []
        self._indices: dict[Any, int] = {}
        visited: dict[int, int] = {}
        outputs = list(outputs)
        pending = [output for output in reversed(outputs) if type(output) is Symbol]
        while pending:  # not recursive: a chain of instructions can be very long
            node = pending[-1]
            children = () if node.op in ("input", "data") else node.operands
            if missing := [c for c in children if type(c) is Symbol and id(c) not in visited]:
                pending += reversed(missing)
            elif id(pending.pop()) not in visited:
                visited[id(node)] = self._add_node(node, visited)
        self.outputs = [self._get_index(output, visited) for output in outputs]

    def _add_node(self, node: Symbol, visited: dict[int, int]) -> int:
        if node.op == "input":
            return self._add(Instruction("input", (), node.operands[0]))
        if node.op == "data":
            return self._add_data(node.operands[0])
        operands = tuple(self._get_index(operand, visited) for operand in node.operands)
        return operands[0] if node.op == "copy" else self._add(Instruction(node.op, operands))

    def _get_index(self, number: Number, visited: dict[int, int]) -> int:
        if type(number) is Symbol:
            return visited[id(number)]
        if isinstance(number, np.ndarray):
            return self._add_data(number)
        value = bool(number) if is_boolean(number) else float(number)
        return self._add(Instruction("literal", (), value), repr(value))

    def _add_data(self, item: Any) -> int:
        op = "table" if isinstance(item, np.ndarray) else "data"
        if id(item) not in self._indices:
            self._add(Instruction(op, (), len(self.data)), id(item))
            self.data.append(item)
        return self._indices[id(item)]

    def _add(self, instruction: Instruction, key: Any = None) -> int:
        index = self._indices.setdefault(key or instruction, len(self.instructions))
        if index == len(self.instructions):
            self.instructions.append(instruction)
        return index

    @cached_property
    def key(self) -> str:
        """Equal for two programs only if they compile to the same code."""
        return repr(([tuple(instruction) for instruction in self.instructions], self.outputs))

    @cached_property
    def used_inputs(self) -> frozenset[int]:
        return frozenset(index for op, _, index in self.instructions if op == "input")

    def evaluate(
        self, inputs: Sequence[Any], rules: Rules | None = None, data: Sequence[Any] | None = None
    ) -> list[Any]:
        """The outputs, by default on floats or symbols. With ``rules``, in their arithmetic."""
        function = FunctionType(self._code, rules or GENERIC_RULES)
        values = function(inputs, self.data if data is None else data, self._literals)
        return [values[index] for index in self.outputs]

    def evaluate_all(self, inputs: Sequence[Any]) -> list[Number]:
        """The value of every instruction."""
        return list(FunctionType(self._code, GENERIC_RULES)(inputs, self.data, self._literals))

    @cached_property
    def _literals(self) -> list[Any]:
        return [instruction.immediate for instruction in self.instructions]

    @cached_property
    def _code(self) -> CodeType:
        """Python code, in which each instruction is a call to the global of its name."""
        special = {
            "input": "inputs[{1}]",
            "literal": "literal(literals[{0}])",
            "data": "data(items[{1}])",
            "table": "items[{1}]",
        }
        lines = ["def evaluate(inputs, items, literals):"]
        for index, (op, operands, immediate) in enumerate(self.instructions):
            call = f"{op}({', '.join(f'v{operand}' for operand in operands)})"
            lines.append(f" v{index} = {special.get(op, call).format(index, immediate)}")
        lines.append(f" return [{', '.join(f'v{i}' for i in range(len(self.instructions)))}]")
        namespace: dict[str, Any] = {}
        exec("\n".join(lines), namespace)
        code: CodeType = namespace["evaluate"].__code__
        return code

    def get_degrees(self, input_degrees: Mapping[int, float]) -> list[set[float]]:
        """For each output, the degrees of its terms as a polynomial in the given inputs.

        An output that is no polynomial has the degree NaN. A literal zero has no terms.
        """

        def get_other_degrees(*operands: Any) -> set[float]:
            is_constant = all(not isinstance(d, set) or d <= {0} for d in operands)
            return {0} if is_constant else {np.nan}

        rules: dict[str, Callable[..., Any]] = dict.fromkeys(FLOAT_RULES, get_other_degrees)
        rules |= dict.fromkeys(("add", "sub", "neg", "abs"), set.union)
        rules |= {
            "literal": lambda value: {0} if value else set(),
            "data": lambda value: {0},
            "mul": lambda a, b: {x + y if x + y < 16 else np.nan for x in a for y in b},
            "divide": lambda a, b: a if b <= {0} else {np.nan},
            "select": lambda condition, a, b: a | b,
        }
        degrees = defaultdict(lambda: {0.0}, {i: {d} for i, d in input_degrees.items()})
        return self.evaluate(degrees, rules)  # type: ignore[arg-type]


class FloatTable(np.ndarray[Any, Any]):
    """The floats of a captured list or tuple, as data that a computed index can look up."""

    sources: Sequence[float]
    """The original objects, to which a gradient is attributed."""

    @classmethod
    def from_floats(cls, sources: Sequence[float]) -> FloatTable:
        table = np.array(sources).view(cls)
        table.sources = sources
        return table


def capture_float(value: float) -> Symbol:
    """A captured float, as data."""
    return Symbol("data", (value,), type(value))


def _look_up(table: Any, index: Number) -> Number:
    return Symbol("lookup", (table, index)) if is_tracing() else FLOAT_RULES["lookup"](table, index)


GENERIC_RULES: dict[str, Callable[..., Any]] = {
    **{op: partial(apply, op) for op in FLOAT_RULES},
    "and_": lambda a, b: a & b,
    "or_": lambda a, b: a | b,
    "select": select,
    "lookup": _look_up,
    "literal": lambda value: value,
    "data": lambda value: capture_float(value) if is_tracing() else value,
}
"""The instructions on any mixture of floats and symbols."""
