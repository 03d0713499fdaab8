"""Builds a kernel's LLVM module, with one entry point, and optimizes it."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from ..._util.gc import pause_collector
from ..capture import CapturedCallGraph, Constants, describe_fields
from ..values import ValueType
from .functions import CompilationUnit, OperationUse
from .primitives import FRAME_HEADER_WORDS
from .programs import DOUBLE, INT64, POINTER, emit_program, get_word
from .targets import SimdTarget
from .types import ArgsType


class _UnoptimizedLibrary(codegen.AOTCodeLibrary):  # type: ignore[misc]
    """Only links. So no setting of numba's changes the code, and it is optimized once."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _LoweredKernel(NamedTuple):
    """A kernel's code, in which its operations are only declared."""

    bitcode: bytes
    descriptor: Any
    return_type: Any
    operation_uses: dict[str, OperationUse]


_lowered_kernels: dict[object, _LoweredKernel] = {}
"""Semirings whose values have the same shape share this half of the compiler's work."""


def _lower_kernel(
    graph: CapturedCallGraph, fields: Sequence[Mapping[str, Any]], target: SimdTarget
) -> _LoweredKernel:
    key = graph.structure_key, describe_fields(fields), type(target)
    if key not in _lowered_kernels:
        library = _UnoptimizedLibrary(cpu_target.target_context.codegen(), "kernel")
        unit = CompilationUnit(graph, library, target)
        kernel = unit.compile(graph.root, tuple(map(ArgsType, fields)))
        library.finalize()
        _lowered_kernels[key] = _LoweredKernel(
            library._final_module.as_bitcode(),
            kernel.fndesc,
            kernel.signature.return_type,
            unit.operation_uses,
        )
        vars(unit).clear()  # the descriptor's types refer to it, and it holds a user's data
    return _lowered_kernels[key]


def _define_operations(
    module: Any, graph: CapturedCallGraph, uses: Mapping[str, OperationUse], target: SimdTarget
) -> None:
    operations = list(graph.operations.items())
    for name, use in uses.items():
        operation, data_index = operations[use.operation_index]
        contracts = operation.contracts and graph.contracts
        emitter = partial(target.emitter_class, width=use.width, contracts=contracts)
        data_offset = FRAME_HEADER_WORDS + 2 * data_index
        emit_program(module, name, operation.traced.program, use.input_count, data_offset, emitter)


def _store_constants(
    builder: Any, frame: Any, offset: int, fields: Mapping[str, Any], constants: Constants
) -> None:
    """Overwrite one argument's words, which start at ``offset``."""
    for name, value in constants:
        if name not in fields:
            continue
        index = offset + 2 * list(fields).index(name)
        if isinstance(fields[name], ValueType):
            buffer = builder.alloca(ir.ArrayType(DOUBLE, value * fields[name].planes))
            buffer.align = 64
            builder.store(
                builder.bitcast(buffer, POINTER), get_word(builder, frame, index, POINTER)
            )
            index += 1
        builder.store(INT64(value), get_word(builder, frame, index))


def build_module(
    name: str, graph: CapturedCallGraph, fields: Sequence[Mapping[str, Any]], target: SimdTarget
) -> Any:
    """An unoptimized module that defines ``int64 name(words*)``.

    ``words`` holds two 64-bit words for each item of ``graph.data``, and then for each field of
    each argument. The result is the kernel's; or, if an operation raised, the minimum int64 plus
    the flags.
    """
    context = cpu_target.target_context
    with global_compiler_lock, warnings.catch_warnings(action="ignore"), pause_collector():
        context.refresh()
        kernel = _lower_kernel(graph, fields, target)
        module = context.codegen()._create_empty_module(name)
        _define_operations(module, graph, kernel.operation_uses, target)
        sizes = [2 * len(graph.data), *(2 * len(group) for group in fields)]
        builder, words = target.define_entry(module, name, sum(sizes))
        # On the stack, no store to a buffer can appear to change them, so they stay in registers.
        frame = cgutils.alloca_once(builder, ir.ArrayType(INT64, FRAME_HEADER_WORDS + sum(sizes)))
        builder.store(INT64(0), get_word(builder, frame, 0))
        for index, word in enumerate(words):
            builder.store(word, get_word(builder, frame, FRAME_HEADER_WORDS + index))
        offsets = [0, *(FRAME_HEADER_WORDS + sum(sizes[:end]) for end in range(1, len(sizes)))]
        for offset, group in zip(offsets[1:], fields, strict=True):
            _store_constants(builder, frame, offset, group, graph.constants)
        arguments = [builder.bitcast(get_word(builder, frame, i), POINTER) for i in offsets]
        signature = kernel.return_type(*kernel.descriptor.argtypes)
        _, result = context.call_internal_no_propagate(
            builder, kernel.descriptor, signature, arguments
        )
        result = context.cast(builder, result, kernel.return_type, types.int64)
        flags = builder.load(get_word(builder, frame, 0))
        has_failed = builder.icmp_signed("!=", flags, INT64(0))
        target.return_result(
            builder, builder.select(has_failed, builder.or_(flags, INT64(-(2**63))), result)
        )
        linked = llvm.parse_assembly(str(module))
        linked.link_in(llvm.parse_bitcode(kernel.bitcode))
        return linked


def optimize_module(module: Any, entry_name: str, machine: Any, vectorizes: bool) -> None:
    """With ``vectorizes``, loops are vectorized before they are unrolled.

    LLVM's own order unrolls a short constant loop first, and then cannot vectorize it.
    """
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and not symbol.name.startswith((entry_name, "llvm.")):
            symbol.linkage = "internal"
    for is_vectorizing in (True, False) if vectorizes else (False,):
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization, options.loop_unrolling = is_vectorizing, not is_vectorizing
        options.loop_interleaving = options.slp_vectorization = False
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
