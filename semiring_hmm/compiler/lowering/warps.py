"""How lanes map to an NVIDIA GPU: a worker is a warp, and each of its threads holds one lane.

All threads of a warp compute a value of width 1 alike, so a kernel's control flow is uniform.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from ..capture import CapturedCallGraph
from ..symbols import TraceError
from .modules import build_module, optimize_module
from .programs import BIT, DOUBLE, INT32, INT64, POINTER, Register, call_function
from .targets import SimdTarget

_TRIPLE, _ALL_LANES = "nvptx64-nvidia-cuda", INT32(-1)


def _read_register(builder: Any, name: str) -> Register:
    return builder.zext(call_function(builder, f"llvm.nvvm.read.ptx.sreg.{name}.x", INT32), INT64)


def _shuffle(builder: Any, mode: str, value: Register, lane: int) -> Register:
    """Another thread's float, which moves as two halves."""
    bits, name = builder.bitcast(value, INT64), f"llvm.nvvm.shfl.sync.{mode}.i32"
    halves = (builder.trunc(half, INT32) for half in (bits, builder.lshr(bits, INT64(32))))
    low, high = (
        builder.zext(
            call_function(builder, name, INT32, _ALL_LANES, half, INT32(lane), INT32(31)), INT64
        )
        for half in halves
    )
    return builder.bitcast(builder.or_(low, builder.shl(high, INT64(32))), DOUBLE)


class WarpTarget(SimdTarget):
    """A block is one warp. Its entry takes the words by value, and then the result's address."""

    def define_entry(self, module: Any, name: str, word_count: int) -> tuple[Any, list[Register]]:
        signature = ir.FunctionType(ir.VoidType(), [ir.ArrayType(INT64, word_count + 1)])
        entry = ir.Function(module, signature, name)
        entry.calling_convention = "ptx_kernel"
        builder = ir.IRBuilder(entry.append_basic_block())
        return builder, [builder.extract_value(entry.args[0], i) for i in range(word_count)]

    def return_result(self, builder: Any, result: Register) -> None:
        """The workers' results are flags, which are joined."""
        (words,) = builder.function.args
        address = builder.inttoptr(
            builder.extract_value(words, words.type.count - 1), INT64.as_pointer()
        )
        with builder.if_then(builder.icmp_signed("!=", result, INT64(0))):
            builder.atomic_rmw("or", address, result, "monotonic")
        builder.ret_void()

    def get_register_width(self, width: int) -> int:
        return 1

    def get_lanes(self, builder: Any, width: int) -> list[Register]:
        return [_read_register(builder, "tid") if width > 1 else INT64(0)]

    def get_lane_range(self, builder: Any, width: int) -> tuple[Register, Register, Register]:
        (lane,) = self.get_lanes(builder, width)
        return lane, builder.add(lane, INT64(1)), INT64(1)

    def get_worker(self, builder: Any) -> tuple[Register, Register]:
        return _read_register(builder, "ctaid"), _read_register(builder, "nctaid")

    def load(self, builder: Any, address: Register, width: int) -> Register:
        return builder.load(builder.gep(address, self.get_lanes(builder, width)))

    def store(self, builder: Any, address: Register, value: Register, width: int) -> None:
        if width == 1:  # every thread may have read the old value, and must do so first
            self.synchronize(builder)
        builder.store(value, builder.gep(address, self.get_lanes(builder, width)))

    def accumulate(self, builder: Any, address: Register, value: Register, width: int) -> None:
        lane = _read_register(builder, "tid")
        is_needed = builder.fcmp_unordered("!=", value, DOUBLE(0))
        with builder.if_then(builder.and_(is_needed, builder.icmp_signed("<", lane, INT64(width)))):
            builder.atomic_rmw("fadd", builder.gep(address, [lane]), value, "monotonic")

    def store_lanes(
        self, builder: Any, addresses: list[Register], masks: list[Register], value: Register
    ) -> None:
        with builder.if_then(masks[0]):
            builder.store(value, addresses[0])

    def get_scratch(self, builder: Any, buffer: Register, size: Register, planes: int) -> Register:
        """A null buffer stands for the block's shared memory."""
        module, data = builder.module, builder.extract_value(buffer, 0)
        shared = module.globals.get("shared") or ir.GlobalVariable(
            module, ir.ArrayType(DOUBLE, 0), "shared", addrspace=3
        )
        shared.linkage, shared.align = "external", 8
        is_shared = builder.icmp_unsigned("==", builder.ptrtoint(data, INT64), INT64(0))
        offset = builder.mul(builder.mul(self.get_worker(builder)[0], size), INT64(8))
        own = builder.select(
            is_shared, builder.addrspacecast(shared, POINTER), builder.gep(data, [offset])
        )
        return builder.insert_value(buffer, own, 0)

    def any_lane(self, builder: Any, mask: Register, width: int) -> Register:
        return (
            mask
            if width == 1
            else call_function(builder, "llvm.nvvm.vote.any.sync", BIT, _ALL_LANES, mask)
        )

    def reduce_lanes(
        self,
        builder: Any,
        combine: Callable[..., list[Register]],
        planes: list[Register],
        width: int,
    ) -> list[Register]:
        if width == 1:
            return planes
        while width := width // 2:
            planes = combine(
                planes, [_shuffle(builder, "bfly", plane, width) for plane in planes], 1
            )
        # At a tie, a selective operation may leave the threads with different values.
        return [_shuffle(builder, "idx", plane, 0) for plane in planes]

    def synchronize(self, builder: Any) -> None:
        call_function(builder, "llvm.nvvm.bar.warp.sync", ir.VoidType(), _ALL_LANES)


@cache
def _get_machine() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(_TRIPLE).create_target_machine("sm_75", "+ptx70", opt=3)


def emit_ptx(name: str, graph: CapturedCallGraph, fields: Sequence[Mapping[str, Any]]) -> str:
    """Raises ``TraceError`` if the kernel needs a function that only a C library has."""
    module, machine = build_module(name, graph, fields, WarpTarget()), _get_machine()
    module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
    optimize_module(module, name, machine, vectorizes=False)
    ptx: str = machine.emit_assembly(module)
    if missing := re.findall(r"\.extern \.func\s+(?:\([^)]*\)\s*)?(\w+)", ptx):
        raise TraceError(f"it calls {missing[0]}, which a GPU kernel does not have")
    return ptx
