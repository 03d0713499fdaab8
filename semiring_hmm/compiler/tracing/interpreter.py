"""Interprets CPython bytecode on traced values.

A branch on a symbolic mask splits the current path in two. Paths advance in bytecode order, and
merge when they reach the same instruction, so the work is linear in the length of the function.
"""

import dis
import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, reduce
from types import CellType, CodeType, FunctionType
from typing import NamedTuple

from ..context import Condition, count_shared_branches, get_context, raise_if, to_mask
from ..symbols import Number, Symbol, Traced, TraceError, logical_not
from . import library, objects, operators

MAX_STEPS = 600_000
MAX_DEPTH = 100
MAX_PATHS = 64
MAX_CONDITIONAL_ITERATIONS = 128

_NULL = sentinel("NULL")
_NO_OPS = {"RESUME", "NOP", "NOT_TAKEN", "EXTENDED_ARG", "COPY_FREE_VARS", "END_FOR"}
_UNARY_OPS = {"UNARY_NEGATIVE": "neg", "UNARY_INVERT": "invert"}
_FUNCTION_ATTRIBUTES = {1: "argdefs", 2: "kwdefaults", 8: "closure"}


class _Code(NamedTuple):
    instructions: list[dis.Instruction]
    indices: dict[int, int]
    """The index of the instruction at each offset."""
    loop_ends: dict[int, int]
    """For the first instruction of each loop, the index of its last."""
    raises: set[int]
    """The instructions from which no branch leads away from a ``raise``."""


@lru_cache(1024)
def _decode(code: CodeType) -> _Code:
    instructions = list(dis.get_instructions(code))
    indices = {instruction.offset: index for index, instruction in enumerate(instructions)}
    if any(instruction.opname == "PUSH_EXC_INFO" for instruction in instructions):
        raise TraceError("a try or with statement")
    loop_ends: dict[int, int] = {}
    raises: set[int] = set()
    for index, instruction in reversed(list(enumerate(instructions))):
        if instruction.opname.startswith("JUMP_BACKWARD"):
            loop_ends.setdefault(indices[instruction.argval], index)
        is_exit = instruction.jump_target is not None or instruction.opname in (
            "RETURN_VALUE",
            "RERAISE",
            "YIELD_VALUE",
        )
        if instruction.opname == "RAISE_VARARGS" or (index + 1 in raises and not is_exit):
            raises.add(index)
    return _Code(instructions, indices, loop_ends, raises)


class _Cursor(NamedTuple):
    """The state of a ``for`` loop."""

    items: list[Traced]
    position: int


@dataclass
class _Path:
    index: int
    stack: list[Traced]
    variables: dict[str, Traced]
    condition: Condition
    order: float = 0
    """Paths advance in this order. One that starts an iteration waits for the rest of the last."""

    def pop(self, count: int) -> list[Traced]:
        return [self.stack.pop() for _ in range(count)][::-1]


def run_function(
    function: FunctionType, arguments: tuple[Traced, ...], keywords: dict[str, Traced]
) -> Traced:
    """The traced result of a call."""
    context = get_context()
    code = function.__code__
    if not context.is_owned(function):
        code = context.guards.read(getattr, function, "__code__")
    frame = _Frame(function, code, _bind_arguments(function, arguments, dict(keywords)))
    return objects.LazyItems(frame.run) if code.co_flags & inspect.CO_GENERATOR else frame.run()


def _bind_arguments(
    function: FunctionType, arguments: tuple[Traced, ...], keywords: dict[str, Traced]
) -> dict[str, Traced]:
    code, context = function.__code__, get_context()
    positional_count, named_count = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
    variables = dict(zip(code.co_varnames[:positional_count], arguments, strict=False))
    for index, name in enumerate(code.co_varnames[:named_count]):
        if name in variables:
            continue
        if name in keywords and index >= code.co_posonlyargcount:
            variables[name] = keywords.pop(name)
            continue
        is_positional = index < positional_count
        attribute = "__defaults__" if is_positional else "__kwdefaults__"
        defaults = getattr(function, attribute)
        if not context.is_owned(function):
            defaults = objects.capture(context.guards.read(getattr, function, attribute))
        variables[name] = objects.get_item(
            defaults, index - positional_count if is_positional else name
        )
    rest, extra_names = arguments[positional_count:], iter(code.co_varnames[named_count:])
    if code.co_flags & inspect.CO_VARARGS:
        variables[next(extra_names)], rest = rest, ()
    if code.co_flags & inspect.CO_VARKEYWORDS:
        variables[next(extra_names)], keywords = context.own(keywords), {}
    if rest or keywords:
        raise TraceError(f"a call to {function.__name__} with unexpected arguments")
    return variables | dict(zip(code.co_freevars, function.__closure__ or (), strict=True))


class UnconditionalRaise(Exception):
    """Every path of a call ends in a ``raise``."""


class _Frame:
    """One call of one function."""

    def __init__(self, function: FunctionType, code: CodeType, variables: dict[str, Traced]):
        self._function, self._code, self._variables = function, code, variables
        self._pending: list[_Path] = []
        self._results: list[tuple[Condition, Traced]] = []
        self._yielded: list[Traced] = []
        self._disjunctions: dict[int, tuple[object, list[Condition]]] = {}

    def run(self) -> Traced:
        context = get_context()
        self._entry, context.depth = context.condition, context.depth + 1
        try:
            if context.depth > MAX_DEPTH:
                raise TraceError("a recursion whose depth depends on the values")
            self._decoded = _decode(self._code)
            self._pending.append(_Path(0, [], self._variables, self._entry))
            while self._pending:
                self._advance(self._take_next_path())
            context.condition = self._entry
            return self._merge_results()
        except UnconditionalRaise:
            raise
        except Exception as error:
            raise _locate(error, self._function) from None
        finally:
            context.condition, context.depth = self._entry, context.depth - 1

    def _merge_results(self) -> Traced:
        if not self._results:
            raise UnconditionalRaise
        if self._code.co_flags & inspect.CO_GENERATOR:
            return self._yielded
        result = self._results[-1][1]
        for condition, value in reversed(self._results[:-1]):
            result = operators.merge(to_mask(condition[len(self._entry) :]), value, result)
        return result

    def _take_next_path(self) -> _Path:
        pending = self._pending
        if len(pending) > MAX_PATHS:
            raise TraceError("branches whose values differ in structure")
        pending.sort(key=lambda path: -path.order)
        path = pending.pop()
        for other in [other for other in reversed(pending) if other.order == path.order]:
            with suppress(TraceError):  # then they go on separately
                path = self._merge_paths(path, other)
                pending[:] = [item for item in pending if item is not other]
        if not pending and not self._results:
            path.condition = self._entry
        return path

    def _merge_paths(self, a: _Path, b: _Path) -> _Path:
        shared = count_shared_branches(a.condition, b.condition)
        get_context().condition, mask = a.condition[:shared], to_mask(a.condition[shared:])

        def merge(x: Traced, y: Traced) -> Traced:
            if type(x) is _Cursor and x is not y:
                if x.items is not y.items or x.position != y.position:
                    raise TraceError("different iterations")
                return x
            return operators.merge(mask, x, y)

        stack = [merge(x, y) for x, y in zip(a.stack, b.stack, strict=True)]
        names = [name for name in a.variables if name in b.variables]
        variables = {name: merge(a.variables[name], b.variables[name]) for name in names}
        union = self._unite(a.condition[shared:], b.condition[shared:])
        return _Path(a.index, stack, variables, a.condition[:shared] + union, a.order)

    def _unite(self, *conditions: Condition) -> Condition:
        """Their disjunction. Both sides of a branch cancel, so that ``if`` leaves no condition."""
        terms: list[Condition] = []
        for condition in conditions:
            known = self._disjunctions.get(id(condition[0])) if len(condition) == 1 else None
            for term in known[1] if known else [condition]:
                while siblings := [other for other in terms if _are_siblings(term, other)]:
                    terms, term = [other for other in terms if other is not siblings[0]], term[:-1]
                terms.append(term)
        if len(terms) == 1:
            return terms[0]
        branch = reduce(operator.or_, map(to_mask, conditions)), True
        self._disjunctions[id(branch)] = branch, terms
        return (branch,)

    def _advance(self, path: _Path) -> None:
        """Run a path until it ends, branches, or reaches an instruction that another may."""
        context, code = get_context(), self._decoded
        context.condition = path.condition
        if len(path.condition) > len(self._entry) + MAX_CONDITIONAL_ITERATIONS:
            raise TraceError("a loop whose length depends on the values")
        while path.index not in code.raises:
            instruction = code.instructions[path.index]
            path.order = path.index = path.index + 1
            context.step_count += 1
            if context.step_count > MAX_STEPS:
                raise TraceError(f"over {MAX_STEPS:,} steps")
            try:
                if instruction.jump_target is not None:
                    self._jump(path, instruction)
                    return
                if instruction.opname == "RETURN_VALUE":
                    self._results.append((path.condition, path.stack.pop()))
                    return
                if instruction.opname not in _NO_OPS:
                    self._execute(path, instruction.opname, instruction)
            except UnconditionalRaise:
                return
            if self._pending and code.instructions[path.index].is_jump_target:
                self._pending.append(path)
                return
        raise_if(True)

    def _jump(self, path: _Path, instruction: dis.Instruction) -> None:
        name, target = instruction.opname, self._decoded.indices[instruction.argval]
        mask: Number = True
        if name == "FOR_ITER":
            cursor = path.stack[-2]
            if type(cursor) is not _Cursor:
                cursor = _Cursor(objects.get_items(cursor), 0)
            mask = cursor.position == len(cursor.items)
            path.stack[-2] = cursor._replace(position=cursor.position + 1)
            path.stack += cursor.items[cursor.position : cursor.position + 1]
        elif name.startswith("POP_JUMP_IF"):
            value = path.stack.pop()
            mask = (
                operators.is_identical(value, None) if "NONE" in name else operators.to_mask(value)
            )
            mask = logical_not(mask) if name.endswith(("FALSE", "NOT_NONE")) else mask
        elif not name.startswith("JUMP"):
            raise TraceError(f"the instruction {name}")
        if type(mask) is Symbol:
            stack, variables = path.stack.copy(), path.variables.copy()
            condition = *path.condition, (mask, False)
            self._pending.append(_Path(path.index, stack, variables, condition, path.order))
            path.condition += ((mask, True),)
        if type(mask) is Symbol or mask:
            is_backward = target < path.index
            path.index = target
            path.order = self._decoded.loop_ends[target] + 0.5 if is_backward else target
        self._pending.append(path)

    def _execute(self, path: _Path, name: str, instruction: dis.Instruction) -> None:
        stack, variables, context = path.stack, path.variables, get_context()
        argument, count, push = instruction.argval, instruction.arg or 0, path.stack.append
        match name:
            case "LOAD_FAST" | "LOAD_FAST_BORROW" | "LOAD_FAST_CHECK":
                push(variables[argument])
            case "LOAD_FAST_LOAD_FAST" | "LOAD_FAST_BORROW_LOAD_FAST_BORROW":
                stack += variables[argument[0]], variables[argument[1]]
            case "LOAD_FAST_AND_CLEAR":
                push(variables.pop(argument, _NULL))
            case "STORE_FAST" | "STORE_FAST_STORE_FAST" | "STORE_FAST_LOAD_FAST":
                names = [argument] if name == "STORE_FAST" else argument
                for variable in names[: name.count("STORE")]:
                    variables[variable] = stack.pop()
                    if variables[variable] is _NULL:
                        del variables[variable]
                stack += [variables[names[1]]] if "LOAD" in name else []
            case "LOAD_CONST" | "LOAD_SMALL_INT" | "LOAD_COMMON_CONSTANT":
                push(_get_constant(instruction))
            case "LOAD_GLOBAL":
                stack += [self._read_global(argument), _NULL][: 1 + (count & 1)]
            case "LOAD_ATTR":
                stack += [objects.get_attribute(stack.pop(), argument), _NULL][: 1 + (count & 1)]
            case "STORE_ATTR":
                item, target = path.pop(2)
                objects.call(
                    objects.get_class_attribute(type(target), "__setattr__"), target, argument, item
                )
            case "MAKE_CELL":
                contents = [variables[argument]] if argument in variables else []
                variables[argument] = context.own(CellType(*contents))
            case "LOAD_DEREF":
                push(objects.read_cell(variables[argument]))
            case "STORE_DEREF":
                cell, item = variables[argument], stack.pop()
                mask = context.get_write_mask(cell)
                with suppress(ValueError):  # an empty cell
                    item = operators.merge(mask, item, cell.cell_contents)
                cell.cell_contents = item
            case "PUSH_NULL":
                push(_NULL)
            case "POP_TOP" | "POP_ITER":
                path.pop(1 + (name == "POP_ITER"))
            case "COPY":
                push(stack[-count])
            case "SWAP":
                stack[-1], stack[-count] = stack[-count], stack[-1]
            case "BINARY_OP":
                push(_get_binary_operator(instruction.argrepr)(*path.pop(2)))
            case "COMPARE_OP":
                result = operators.compute_binary(library.BINARY_OPERATORS[argument], *path.pop(2))
                push(operators.to_mask(result) if count & 16 else result)
            case "IS_OP":
                # A generated __eq__ tests identity only as a shortcut.
                is_shortcut = (
                    self._code.co_name == "__eq__" and self._code.co_filename == "<string>"
                )
                a, b = path.pop(2)
                is_same = a is b if is_shortcut else operators.is_identical(a, b)
                push(is_same != bool(count))
            case "CONTAINS_OP":
                mask = operators.contains(stack.pop(), stack.pop())
                push(logical_not(mask) if count else mask)
            case "TO_BOOL" | "UNARY_NOT":
                mask = operators.to_mask(stack.pop())
                push(mask if name == "TO_BOOL" else logical_not(mask))
            case "UNARY_NEGATIVE" | "UNARY_INVERT":
                push(operators.compute_unary(_UNARY_OPS[name], stack.pop()))
            case "CALL_INTRINSIC_1" if instruction.argrepr == "INTRINSIC_UNARY_POSITIVE":
                push(operators.compute_unary("pos", stack.pop()))
            case "CALL_INTRINSIC_1" if instruction.argrepr == "INTRINSIC_LIST_TO_TUPLE":
                push(objects.make_tuple(stack.pop()))
            case "BUILD_TUPLE":
                push(objects.make_tuple(path.pop(count)))
            case "BUILD_LIST":
                push(context.own(path.pop(count)))
            case "BUILD_SLICE":
                push(slice(*path.pop(count)))
            case "BUILD_MAP":
                items = path.pop(2 * count)
                push(
                    context.own(
                        dict(zip(map(objects.check_key, items[::2]), items[1::2], strict=True))
                    )
                )
            case "LIST_APPEND" | "LIST_EXTEND":
                item = stack.pop()
                objects.call(objects.get_attribute(stack[-count], name[5:].lower()), item)
            case "DICT_MERGE":
                for key, item in objects.call(objects.get_attribute(stack.pop(), "items")):
                    objects.set_item(stack[-count], key, item)
            case "BINARY_SLICE":
                container, *bounds = path.pop(3)
                push(objects.get_item(container, slice(*bounds)))
            case "STORE_SUBSCR" | "STORE_SLICE":
                item, container, *key = path.pop(3 + (name == "STORE_SLICE"))
                objects.set_item(container, slice(*key) if len(key) > 1 else key[0], item)
            case "UNPACK_SEQUENCE" | "UNPACK_EX":
                stack += _unpack(stack.pop(), count, name == "UNPACK_EX")
            case "GET_ITER":
                push(_NULL)
            case "RETURN_GENERATOR":
                push(None)
            case "YIELD_VALUE":
                if path.condition is not self._entry:
                    raise TraceError("a generator whose length depends on the values")
                self._yielded.append(stack[-1])
            case "MAKE_FUNCTION" | "SET_FUNCTION_ATTRIBUTE":
                push(self._build_function(path, count))
            case "CALL" | "CALL_KW" | "CALL_FUNCTION_EX":
                push(_call(path, name, count))
            case _:
                raise TraceError(_describe_instruction(name))

    def _read_global(self, name: str) -> Traced:
        function: Traced = self._function
        for namespace in (function.__globals__, function.__builtins__):
            value = get_context().guards.read(dict.get, namespace, name, objects.UNSET)
            if value is not objects.UNSET:
                return objects.capture(value)
        raise TraceError(f"{name}, which is not defined")

    def _build_function(self, path: _Path, attribute: int) -> Traced:
        """A function is built from its code, and then given one attribute at a time."""
        top = path.stack.pop()
        parts = top.parts if attribute else {"code": top}
        if attribute:
            parts[_FUNCTION_ATTRIBUTES.get(attribute, "annotations")] = path.stack.pop()
        if self._decoded.instructions[path.index].opname == "SET_FUNCTION_ATTRIBUTE":
            return _UnfinishedFunction(parts)
        parts.pop("annotations", None)
        return get_context().own(FunctionType(globals=self._function.__globals__, **parts))


class _UnfinishedFunction(NamedTuple):
    parts: dict[str, Traced]


def _are_siblings(a: Condition, b: Condition) -> bool:
    is_aligned = len(a) == len(b) > 0 and count_shared_branches(a, b) == len(a) - 1
    return is_aligned and a[-1][0] is b[-1][0] and a[-1][1] != b[-1][1]


def _get_constant(instruction: dis.Instruction) -> Traced:
    if instruction.opname == "LOAD_COMMON_CONSTANT":
        return dis._common_constants[instruction.arg]  # type: ignore[attr-defined]
    return instruction.argval


def _get_binary_operator(symbol: str) -> Callable[[Traced, Traced], Traced]:
    if symbol == "[]":
        return objects.get_item
    compute = operators.compute_in_place if symbol.endswith("=") else operators.compute_binary
    return lambda a, b: compute(library.BINARY_OPERATORS[symbol.rstrip("=")], a, b)


def _unpack(value: Traced, count: int, is_starred: bool) -> Iterator[Traced]:
    items = objects.get_items(value, is_lazy=False)
    if is_starred:
        before, after = count & 255, len(items) - (count >> 8)
        items[before:after] = [get_context().own(items[before:after])]
        count = before + (count >> 8) + 1 + (after < before)
    if len(items) != count:
        raise TraceError(f"the unpacking of {len(items)} items into {count} names")
    return reversed(items)


def _call(path: _Path, name: str, count: int) -> Traced:
    if name == "CALL_FUNCTION_EX":
        function, receiver, packed, keywords = path.pop(4)
        arguments = objects.get_items(packed, is_lazy=False)
        keywords = {} if keywords is _NULL else keywords
    else:
        names = path.stack.pop() if name == "CALL_KW" else ()
        function, receiver, *arguments = path.pop(count + 2)
        keywords = {key: arguments.pop() for key in reversed(names)}
    receivers = [] if receiver is _NULL else [receiver]
    return objects.call(function, *receivers, *arguments, **dict(reversed(keywords.items())))


def _describe_instruction(name: str) -> str:
    if name.startswith(("MATCH", "IMPORT")):
        return f"a{'n' * (name[0] == 'I')} {name.partition('_')[0].lower()} statement"
    if name == "STORE_GLOBAL":
        return "an assignment to a global"
    return "a formatted string" if name.startswith(("FORMAT", "CONVERT")) else name


class LocatedTraceError(TraceError):
    """A ``TraceError`` whose message names the function at fault."""


def _locate(error: Exception, function: FunctionType) -> Exception:
    """Name the innermost function of the user's, as one of a library means little to them."""
    module = str(function.__module__).partition(".")[0]
    is_library = module in (__name__.partition(".")[0], "numpy", "scipy", *sys.stdlib_module_names)
    reason = str(error) if isinstance(error, TraceError) else f"{type(error).__name__}: {error}"
    if isinstance(error, LocatedTraceError) or (is_library and get_context().depth > 1):
        return error if isinstance(error, TraceError) else TraceError(reason)
    code = function.__code__
    file_name = code.co_filename.replace("\\", "/").rpartition("/")[2]
    location = f"{function.__name__} ({file_name}, line {code.co_firstlineno})"
    return LocatedTraceError(f"{location}: cannot compile {reason}")
