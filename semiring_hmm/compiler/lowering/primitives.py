"""The compiled form of each primitive of ``language``, and of a call to an operation.

Each function here takes a ``Call`` and the numba types of the arguments. It returns the type of the
result, and a function that emits the code from the arguments' registers.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..language import FAULT_FLAG, OUT_OF_RANGE_FLAG, Signature
from ..values import FLOAT, ValueType
from .programs import (
    BIT,
    DOUBLE,
    INT64,
    Register,
    call_function,
    get_word,
    join_lanes,
    splat,
    widen,
)
from .types import (
    BufferType,
    LocalArrayType,
    PackType,
    from_planes,
    get_addresses,
    get_item_address,
    get_pack_type,
    get_pack_width,
    to_double,
    to_planes,
)

if TYPE_CHECKING:
    from .functions import CompilationUnit

type NumbaType = Any
type Lowering = tuple[NumbaType, Callable[..., Register]]

FRAME_HEADER_WORDS = 2
"""The frame starts with a word of flags, and then has two words for each item of data."""


class Call:
    """One call site: its types first, and its builder once code is emitted."""

    context: Any
    builder: Any
    frame: Register

    def __init__(self, unit: CompilationUnit) -> None:
        self.unit, self.target = unit, unit.target

    def get_pack_type(self, value_type: ValueType, width: int) -> NumbaType:
        return get_pack_type(value_type, width, self.target.get_register_width(width))

    def to_planes(self, value: Register, value_type: NumbaType, width: int = 1) -> list[Register]:
        """The planes of a value, broadcast to ``width`` if it is a single one."""
        planes = to_planes(self.context, self.builder, value, value_type)
        if get_pack_width(value_type) > 1:
            return planes
        return [splat(self.builder, p, self.target.get_register_width(width)) for p in planes]

    def from_planes(self, planes: list[Register], value_type: NumbaType) -> Register:
        return from_planes(self.context, self.builder, planes, value_type)

    def get_addresses(self, buffer: Register, buffer_type: BufferType, index: Register) -> Any:
        return get_addresses(self.context, self.builder, buffer, buffer_type, index)

    def run_operation(self, operation: Signature, inputs: list[Register], width: int) -> Any:
        builder, register_width = self.builder, self.target.get_register_width(width)
        planes = [widen(DOUBLE, register_width)] * operation.result_type.planes
        result_type = ir.LiteralStructType(planes + [widen(BIT, register_width)] * 2)
        name = self.unit.declare_operation(operation, len(inputs), register_width)
        result = call_function(builder, name, result_type, self.frame, *inputs)
        *outputs, fault, out_of_range = cgutils.unpack_tuple(builder, result, len(planes) + 2)
        flags = get_word(builder, self.frame, 0)
        for mask, flag in ((fault, FAULT_FLAG), (out_of_range, OUT_OF_RANGE_FLAG)):
            bits = ir.IntType(register_width)
            is_set = builder.icmp_unsigned("!=", builder.bitcast(mask, bits), bits(0))
            raised = builder.select(is_set, INT64(flag), INT64(0))
            builder.store(builder.or_(builder.load(flags), raised), flags)
        return outputs

    def allocate(self, item_type: NumbaType, size: int) -> Register:
        with self.builder.goto_entry_block():
            array = self.builder.alloca(ir.ArrayType(self.context.get_value_type(item_type), size))
            array.align = 64
        return self.builder.bitcast(array, cgutils.voidptr_t)

    def read_offsets(self, offsets: Register, offsets_type: LocalArrayType, width: int) -> Any:
        locate = partial(get_item_address, self.context, self.builder, offsets, offsets_type)
        return [
            self.builder.load(locate(lane)) for lane in self.target.get_lanes(self.builder, width)
        ]


def call_operation(operation: Signature, call: Call, *argument_types: NumbaType) -> Lowering:
    width = max(map(get_pack_width, argument_types), default=1)
    result_type = call.get_pack_type(operation.result_type, width)

    def emit(*values: Register) -> Register:
        triples = zip(values, argument_types, operation.argument_types, strict=True)
        inputs = [
            plane
            for value, actual, declared in triples
            if isinstance(declared, ValueType)
            for plane in call.to_planes(value, actual, width)
        ]
        return call.from_planes(call.run_operation(operation, inputs, width), result_type)

    return result_type, emit


def reduce_lanes(call: Call, function: NumbaType, pack: NumbaType) -> Lowering:
    operation = function.function
    result_type = call.get_pack_type(operation.result_type, 1)

    def emit(_: Register, value: Register) -> Register:
        planes = call.target.reduce_lanes(
            call.builder,
            lambda left, right, width: call.run_operation(operation, left + right, width),
            call.to_planes(value, pack),
            get_pack_width(pack),
        )
        return call.from_planes(planes, result_type)

    return result_type, emit


def local_array(call: Call, fill: NumbaType, size: NumbaType) -> Lowering:
    item_type = types.unliteral(fill)
    return LocalArrayType(item_type), lambda *_: call.allocate(item_type, size.literal_value)


def lane_array(call: Call, width: NumbaType) -> Lowering:
    size = call.target.get_register_width(width.literal_value)
    return LocalArrayType(types.int64, size == 1), lambda _: call.allocate(types.int64, size)


def get_view(call: Call, buffer: BufferType, start: NumbaType) -> Lowering:
    def emit(value: Register, index: Register) -> Register:
        data = call.builder.bitcast(call.get_addresses(value, buffer, index)[0], cgutils.voidptr_t)
        return call.builder.insert_value(value, data, 0)

    return buffer, emit


def get_scratch(call: Call, buffer: BufferType, size: NumbaType) -> Lowering:
    planes = buffer.value_type.planes
    return buffer, lambda value, size: call.target.get_scratch(call.builder, value, size, planes)


def broadcast(call: Call, value_type: NumbaType, width: NumbaType) -> Lowering:
    lanes, planes = width.literal_value, getattr(value_type, "planes", 1)
    if lanes == 1:
        return types.unliteral(value_type), lambda value, _: value
    result_type = PackType(planes, lanes, call.target.get_register_width(lanes))
    return result_type, lambda value, _: call.from_planes(
        call.to_planes(value, value_type, lanes), result_type
    )


def _build_load(
    call: Call, buffer: BufferType, width: int, load_plane: Callable[..., Register]
) -> Lowering:
    result_type = call.get_pack_type(buffer.value_type, width)

    def emit(value: Register, index: Register, *rest: Register) -> Register:
        loaded = [load_plane(a, *rest[:-1]) for a in call.get_addresses(value, buffer, index)]
        return call.from_planes([to_double(call.builder, x, buffer) for x in loaded], result_type)

    return result_type, emit


def _build_store(
    call: Call, buffer: BufferType, pack: NumbaType, store_plane: Callable[..., Any]
) -> Lowering:
    def emit(value: Register, index: Register, *rest: Register) -> None:
        addresses, planes = call.get_addresses(value, buffer, index), call.to_planes(rest[-1], pack)
        for address, plane in zip(addresses, planes, strict=True):
            store_plane(address, plane, get_pack_width(pack), *rest[:-1])

    return types.none, emit


def load(call: Call, buffer: BufferType, index: NumbaType, width: NumbaType) -> Lowering:
    lanes = width.literal_value
    return _build_load(call, buffer, lanes, lambda a: call.target.load(call.builder, a, lanes))


def store(call: Call, buffer: BufferType, index: NumbaType, pack: NumbaType) -> Lowering:
    return _build_store(call, buffer, pack, lambda *a: call.target.store(call.builder, *a))


def accumulate(call: Call, buffer: BufferType, index: NumbaType, pack: NumbaType) -> Lowering:
    return _build_store(call, buffer, pack, lambda *a: call.target.accumulate(call.builder, *a))


def load_strided(call: Call, buffer: BufferType, *rest: NumbaType) -> Lowering:
    width = rest[-1].literal_value

    def load_plane(address: Register, stride: Register, count: Register) -> Register:
        return call.target.access_strided(call.builder, address, stride, count, width, None)

    return _build_load(call, buffer, width, load_plane)


def store_strided(call: Call, buffer: BufferType, *rest: NumbaType) -> Lowering:
    def store_plane(
        address: Register, plane: Register, width: int, stride: Register, count: Register
    ) -> None:
        call.target.access_strided(call.builder, address, stride, count, width, plane)

    return _build_store(call, buffer, rest[-1], store_plane)


def gather(call: Call, buffer: BufferType, offsets: LocalArrayType, *rest: NumbaType) -> Lowering:
    width = rest[-1].literal_value

    def load_plane(address: Register, array: Register) -> Register:
        lanes = call.read_offsets(array, offsets, width)
        return join_lanes(
            call.builder, [call.builder.load(call.builder.gep(address, [o])) for o in lanes]
        )

    result_type, emit = _build_load(call, buffer, width, load_plane)
    return result_type, lambda value, array, index, size: emit(value, index, array, size)


def scatter(call: Call, buffer: BufferType, offsets: LocalArrayType, *rest: NumbaType) -> Lowering:
    def store_plane(address: Register, plane: Register, width: int, array: Register) -> None:
        builder, lanes = call.builder, call.read_offsets(array, offsets, width)
        masks = [builder.icmp_signed(">=", offset, INT64(0)) for offset in lanes]
        call.target.store_lanes(builder, [builder.gep(address, [o]) for o in lanes], masks, plane)

    result_type, emit = _build_store(call, buffer, rest[-1], store_plane)
    return result_type, lambda value, array, index, pack: emit(value, index, array, pack)


def get_lane(call: Call, pack: NumbaType, lane: NumbaType) -> Lowering:
    def emit(value: Register, index: Register) -> Register:
        (plane,) = call.to_planes(value, pack)
        return plane if plane.type == DOUBLE else call.builder.extract_element(plane, index)

    return types.float64, emit


def get_lane_indices(call: Call, width: NumbaType) -> Lowering:
    result_type = call.get_pack_type(FLOAT, width.literal_value)

    def emit(_: Register) -> Register:
        lanes = call.target.get_lanes(call.builder, width.literal_value)
        plane = join_lanes(call.builder, [call.builder.sitofp(lane, DOUBLE) for lane in lanes])
        return call.from_planes([plane], result_type)

    return result_type, emit


def any_lane(call: Call, mask_type: NumbaType) -> Lowering:
    def emit(mask: Register) -> Register:
        (plane,) = call.to_planes(mask, mask_type)
        is_set = call.builder.fcmp_unordered("!=", plane, plane.type(None))
        return call.target.any_lane(call.builder, is_set, get_pack_width(mask_type))

    return types.boolean, emit


def lane_range(call: Call, width: NumbaType) -> Lowering:
    def emit(_: Register) -> Register:
        bounds = call.target.get_lane_range(call.builder, width.literal_value)
        return cgutils.pack_struct(call.builder, bounds)

    return types.range_state64_type, emit


def parallel_range(call: Call, count: NumbaType) -> Lowering:
    def emit(stop: Register) -> Register:
        index, worker_count = call.target.get_worker(call.builder)
        return cgutils.pack_struct(call.builder, [index, stop, worker_count])

    return types.range_state64_type, emit


def synchronize(call: Call) -> Lowering:
    return types.none, lambda: call.target.synchronize(call.builder)


def has_failed(call: Call) -> Lowering:
    def emit() -> Register:
        flags = call.builder.load(get_word(call.builder, call.frame, 0))
        return call.target.any_lane(
            call.builder, call.builder.icmp_signed("!=", flags, INT64(0)), 0
        )

    return types.boolean, emit


def choose_extremum(symbol: str, call: Call, *operand_types: NumbaType) -> Lowering:
    """``max`` or ``min`` of two numbers. Unlike numba's, it is one instruction."""
    is_float = any(isinstance(operand, types.Float) for operand in operand_types)
    result_type = types.float64 if is_float else types.int64

    def emit(*values: Register) -> Register:
        cast = partial(call.context.cast, call.builder)
        a, b = (cast(*pair, result_type) for pair in zip(values, operand_types, strict=True))
        compare = call.builder.fcmp_ordered if is_float else call.builder.icmp_signed
        return call.builder.select(compare(symbol, b, a), b, a)

    return result_type, emit
