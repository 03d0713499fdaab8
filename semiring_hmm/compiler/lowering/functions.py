"""Compiles a kernel and its undecorated helpers with numba.

Every function gets a hidden first argument, the *frame*, through which operations read their data
and report faults. So a new value of a parameter compiles nothing.
"""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from numba import types
from numba.core import analysis, compiler, ir, ir_utils, typed_passes, typing, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_builtin, lower_getattr_generic, models, register_model

from ..capture import CapturedCallGraph, DottedName, is_helper
from ..language import PRIMITIVES, Signature
from . import primitives
from .targets import SimdTarget
from .types import BufferType, KeyedType

_LOWERINGS: dict[Any, Callable[..., primitives.Lowering]] = {
    **{function: getattr(primitives, function.__name__) for function in PRIMITIVES},
    max: partial(primitives.choose_extremum, ">"),
    min: partial(primitives.choose_extremum, "<"),
}


class _CachingTypingContext:
    """numba's typing context, with a cache for operators: it tries every overload on each use."""

    def __init__(self) -> None:
        self._signatures: dict[Any, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(cpu_target.typing_context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        resolve, key = cpu_target.typing_context.resolve_function_type, (function, *arguments)
        plain_types = (types.Function, types.Number, types.Boolean, BufferType)
        if keywords or not all(isinstance(item, plain_types) for item in key):
            return resolve(function, arguments, keywords)
        if key not in self._signatures:
            self._signatures[key] = resolve(function, arguments, keywords)
        return self._signatures[key]


_TYPING_CONTEXT = _CachingTypingContext()


class _Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """numba's passes, without those for closures, overloads and arrays, which kernels never use."""

    def define_pipelines(self) -> list[Any]:
        manager = PassManager("kernel")
        for compiler_pass in (
            untyped_passes.IRProcessing,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.IRLegalization,
            typed_passes.AnnotateTypes,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            manager.add_pass(compiler_pass)
        manager.finalize()
        return [manager]


class OperationUse(NamedTuple):
    """A function that a lowered kernel declares: an operation, by its index, at one width."""

    operation_index: int
    input_count: int
    width: int


class CompilationUnit:
    """One kernel being compiled. All its functions go into one library, optimized as a whole."""

    def __init__(self, graph: CapturedCallGraph, library: Any, target: SimdTarget) -> None:
        self.graph, self.library, self.target = graph, library, target
        self.callables: list[Any] = []
        self.frame_type = FrameType(self)
        self.operation_uses: dict[str, OperationUse] = {}
        self._compiled: dict[Any, Any] = {}

    def compile(self, function: Any, argument_types: tuple[Any, ...]) -> Any:
        key = function, argument_types
        if key not in self._compiled:
            flags = compiler.Flags()
            flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
            flags.forceinline = flags.no_rewrites = True
            flags.error_model, flags.fastmath, flags.nrt = "numpy", {"contract"}, False
            self._compiled[key] = compiler.compile_ir(
                _TYPING_CONTEXT,
                cpu_target.target_context,
                self._translate(function),
                (self.frame_type, *argument_types),
                None,
                flags,
                {},
                library=self.library,
                pipeline_class=_Pipeline,
            )
        return self._compiled[key]

    def declare_operation(self, operation: Signature, input_count: int, width: int) -> str:
        """The name of the operation's LLVM function for this width."""
        index = list(self.graph.operations).index(operation)
        name = f"operation_{index}_{width}"
        self.operation_uses[name] = OperationUse(index, input_count, width)
        return name

    def _translate(self, function: Any) -> Any:
        """numba's IR, in which constants are inlined and callables are attributes of the frame."""
        code, names = compiler.run_frontend(function), self.graph.functions[function]
        entry = code.blocks[min(code.blocks)]
        frame = ir.Var(entry.scope, "$frame", code.loc)
        prefixes: dict[str, DottedName] = {}

        def replace(statement: Any) -> Any:
            value = statement.value
            if isinstance(value, ir.Arg):
                return ir.Arg(value.name, value.index + 1, value.loc)
            if isinstance(value, ir.Global | ir.FreeVar):
                dotted: DottedName = (value.name,)
            elif getattr(value, "op", None) == "getattr" and value.value.name in prefixes:
                dotted = (*prefixes[value.value.name], value.attr)
            else:
                return value
            if any(name[: len(dotted)] == dotted != name for name in names):
                prefixes[statement.target.name] = dotted
                return ir.Const(None, value.loc)
            if dotted not in names:  # numba put it there
                return value
            item = names[dotted]
            if isinstance(item, Signature) or is_helper(item) or item in _LOWERINGS:
                self.callables.append(item)
                return ir.Expr.getattr(frame, f"_{len(self.callables) - 1}", value.loc)
            return (
                ir.Global(dotted[-1], item, value.loc)
                if callable(item)
                else ir.Const(item, value.loc)
            )

        for label in sorted(code.blocks):
            for statement in code.blocks[label].find_insts(ir.Assign):
                statement.value = replace(statement)
        _prune_constant_branches(code)
        entry.prepend(ir.Assign(ir.Arg("$frame", 0, code.loc), frame, code.loc))
        code.arg_names, code.arg_count = ("$frame", *code.arg_names), code.arg_count + 1
        return code


def _prune_constant_branches(code: Any) -> None:
    """Remove the code that captured constants disable, which need not be well typed."""
    definitions: dict[str, list[Any]] = {}

    def evaluate(variable: Any) -> Any:
        (value,) = definitions[variable.name]
        if isinstance(value, ir.Var):
            return evaluate(value)
        if isinstance(value, ir.Const) or (isinstance(value, ir.Global) and value.value is bool):
            return value.value
        if (op := getattr(value, "op", None)) in ("binop", "unary"):
            return value.fn(
                *map(evaluate, (value.lhs, value.rhs) if op == "binop" else (value.value,))
            )
        if op == "call":
            return evaluate(value.func)(*map(evaluate, value.args))
        raise ValueError

    has_changed = True
    while has_changed:
        has_changed, definitions = False, ir_utils.build_definitions(code.blocks)
        for block in code.blocks.values():
            if isinstance(branch := block.terminator, ir.Branch):
                with contextlib.suppress(ValueError):
                    block.body[-1] = ir.Jump(
                        branch.truebr if evaluate(branch.cond) else branch.falsebr, branch.loc
                    )
                    has_changed = True
        for label in analysis.compute_cfg_from_blocks(code.blocks).dead_nodes():
            del code.blocks[label]
    code._definitions = definitions


class FrameType(KeyedType):
    """A pointer to the frame. Its attribute ``_n`` is ``unit.callables[n]``."""

    def __init__(self, unit: CompilationUnit) -> None:
        self.unit = unit
        super().__init__(unit)


class CallableType(KeyedType, types.Callable):  # type: ignore[misc]
    """A helper, an operation or a primitive. At run time it is the frame pointer."""

    def __init__(self, unit: CompilationUnit, function: Any) -> None:
        self.unit, self.function = unit, function
        super().__init__(unit, function)

    def get_lowering(self, call: primitives.Call, argument_types: Any) -> primitives.Lowering:
        if isinstance(self.function, Signature):
            return primitives.call_operation(self.function, call, *argument_types)
        if self.function in _LOWERINGS:
            return _LOWERINGS[self.function](call, *argument_types)
        callee = self.unit.compile(self.function, tuple(argument_types))

        def emit(*values: Any) -> Any:
            arguments = callee.fndesc, callee.signature, [call.frame, *values]
            return call.context.call_internal_no_propagate(call.builder, *arguments)[1]

        return callee.signature.return_type, emit

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        if is_helper(self.function):  # or it would be compiled again for each literal
            arguments = tuple(map(types.unliteral, arguments))
        result_type, _ = self.get_lowering(primitives.Call(self.unit), arguments)
        return typing.signature(result_type, *arguments, recvr=self)

    def get_call_signatures(self) -> Any:
        return (), True

    def get_impl_key(self, signature: Any) -> Any:
        return CallableType


register_model(FrameType)(models.OpaqueModel)
register_model(CallableType)(models.OpaqueModel)


@lower_builtin(CallableType, CallableType, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
def _lower_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    callee, *argument_types = signature.args
    call = primitives.Call(callee.unit)
    call.context, call.builder, call.frame = context, builder, values[0]
    result = callee.get_lowering(call, argument_types)[1](*values[1:])
    return context.get_dummy_value() if result is None else result


@infer_getattr
class _FrameAttributes(AttributeTemplate):  # type: ignore[misc]
    key = FrameType

    def generic_resolve(self, frame: FrameType, name: str) -> Any:
        return CallableType(frame.unit, frame.unit.callables[int(name[1:])])


@lower_getattr_generic(FrameType)  # type: ignore[untyped-decorator]
def _read_frame(context: Any, builder: Any, frame_type: FrameType, frame: Any, name: str) -> Any:
    return frame
