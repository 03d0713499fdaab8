"""Compiles kernels to machine code for this processor."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import llvmlite.binding as llvm

from ..compiler.cache import load_or_compile
from ..compiler.capture import CapturedCallGraph
from .arguments import build_packer, pack_data
from .base import Backend, FieldTypes, Launcher, describe_kernel
from .python import check_array
lazy from ..compiler.lowering.modules import build_module, optimize_module
lazy from ..compiler.lowering.targets import SimdTarget

_EXTENSIONS = str(np.show_config("dicts")["SIMD Extensions"].get("found"))
_ENTRY_TYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)  # which releases the GIL
_FLOAT64 = np.dtype(np.float64)


class CpuBackend(Backend):
    lane_count = 8
    vector_width = 8 if "AVX512" in _EXTENSIONS or "X86_V4" in _EXTENSIONS else 4
    compiles = vectorizes = True

    def __init__(self) -> None:
        self._entries: dict[str, Any] = {}

    def __reduce__(self) -> str:
        return "CPU"

    def load_kernel(self, graph: CapturedCallGraph, fields: Sequence[FieldTypes]) -> Launcher:
        if (key := describe_kernel(graph, fields)) not in self._entries:
            self._entries[key] = _load_entry(key, graph, fields)
        owners: list[Any] = []
        entry, pack = self._entries[key], build_packer(fields, _locate, is_host=True)
        data = pack_data(graph.data, _locate, owners)
        return lambda arguments: entry(data + pack(arguments, owners))


def _locate(array: NDArray[Any], dtype: np.dtype[Any] | None, _: list[Any]) -> tuple[int, int]:
    first, stride = (array[0], array.strides[0] // 8) if dtype is None else (array, 0)
    check_array(first, dtype or _FLOAT64)
    return first.ctypes.data, stride


def _load_entry(key: str, graph: CapturedCallGraph, fields: Sequence[FieldTypes]) -> Any:
    linker, machine, processor = _get_toolchain()

    def compile_kernel(name: str) -> bytes:
        module = build_module(name, graph, fields, SimdTarget())
        # A kernel that works on values chooses its own packs.
        has_values = any(hasattr(t, "planes") for group in fields for t in group.values())
        optimize_module(module, name, machine, vectorizes=not has_values)
        return bytes(machine.emit_object(module))

    name, code = load_or_compile(key + processor, compile_kernel)
    linker.add_object_file(llvm.ObjectFileRef.from_data(code))
    linker.finalize_object()
    return _ENTRY_TYPE(linker.get_function_address(name))


@cache
def _get_toolchain() -> tuple[Any, Any, str]:
    """A linker, which needs no numba; a target machine; and a description of the processor."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(triple := llvm.get_process_triple())
    name, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    machine = target.create_target_machine(name, features, opt=2, jit=True)
    linker = llvm.create_mcjit_compiler(
        llvm.parse_assembly(""), target.create_target_machine(jit=True)
    )
    return linker, machine, repr((triple, name, features))


CPU = CpuBackend()
