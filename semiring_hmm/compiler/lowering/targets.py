"""How lanes map to hardware. On a CPU, they are the elements of a vector register."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from .programs import (
    BIT,
    DOUBLE,
    INT32,
    INT64,
    POINTER,
    Emitter,
    Register,
    get_width,
    get_word,
    join_lanes,
    split_lanes,
    widen,
)


class SimdTarget:
    """The primitives of ``language`` on one plane. An ``address`` is that of the first lane."""

    emitter_class = Emitter

    def define_entry(self, module: Any, name: str, word_count: int) -> tuple[Any, list[Register]]:
        """A builder for the kernel's entry point, and the words of its arguments."""
        entry = ir.Function(module, ir.FunctionType(INT64, [POINTER]), name)
        builder = ir.IRBuilder(entry.append_basic_block())
        return builder, [
            builder.load(get_word(builder, entry.args[0], i)) for i in range(word_count)
        ]

    def return_result(self, builder: Any, result: Register) -> None:
        builder.ret(result)

    def get_register_width(self, width: int) -> int:
        """How many lanes of a pack one thread holds."""
        return width

    def load(self, builder: Any, address: Register, width: int) -> Register:
        vector_type = widen(address.type.pointee, width)
        return builder.load(builder.bitcast(address, vector_type.as_pointer()), align=1)

    def store(self, builder: Any, address: Register, value: Register, width: int) -> None:
        builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)

    def accumulate(self, builder: Any, address: Register, value: Register, width: int) -> None:
        self.store(builder, address, builder.fadd(self.load(builder, address, width), value), width)

    def get_lanes(self, builder: Any, width: int) -> list[Register]:
        """The index of each lane that this thread holds."""
        return list(map(INT64, range(width)))

    def get_lane_range(self, builder: Any, width: int) -> tuple[Register, Register, Register]:
        return INT64(0), INT64(width), INT64(1)

    def get_worker(self, builder: Any) -> tuple[Register, Register]:
        """The index of this worker, and the number of workers."""
        return INT64(0), INT64(1)

    def get_scratch(self, builder: Any, buffer: Register, size: Register, planes: int) -> Register:
        return buffer

    def any_lane(self, builder: Any, mask: Register, width: int) -> Register:
        bits = ir.IntType(get_width(mask))
        return builder.icmp_unsigned("!=", builder.bitcast(mask, bits), bits(0))

    def reduce_lanes(
        self,
        builder: Any,
        combine: Callable[..., list[Register]],
        planes: list[Register],
        width: int,
    ) -> list[Register]:
        """``combine(left, right, width)`` applies the operation to the planes of two packs."""

        def take(plane: Register, first: int) -> Register:
            if width == 1:
                return builder.extract_element(plane, INT32(first))
            indices = widen(INT32, width)(list(map(INT32, range(first, first + width))))
            return builder.shuffle_vector(plane, plane, indices)

        while width > 1:
            width //= 2
            planes = combine([take(p, 0) for p in planes], [take(p, width) for p in planes], width)
        return planes

    def synchronize(self, builder: Any) -> None:
        pass

    def access_strided(
        self,
        builder: Any,
        address: Register,
        stride: Register,
        count: Register,
        width: int,
        value: Register | None,
    ) -> Register:
        """Load a pack; or store ``value``, if there is one."""
        register_width = self.get_register_width(width)
        result = cgutils.alloca_once(builder, widen(address.type.pointee, register_width))
        lanes, last = self.get_lanes(builder, width), builder.sub(count, INT64(1))
        is_full = builder.icmp_signed(">=", count, INT64(width))

        def access_lanes(inside: list[Register]) -> None:
            clamped = map(builder.select, inside, lanes, [last] * len(lanes))
            addresses = [builder.gep(address, [builder.mul(i, stride)]) for i in clamped]
            if value is None:
                builder.store(join_lanes(builder, list(map(builder.load, addresses))), result)
            else:
                self.store_lanes(builder, addresses, inside, value)

        with builder.if_else(is_full, likely=True) as (full, partial):
            with full, builder.if_else(builder.icmp_signed("==", stride, INT64(1))) as branches:
                with branches[0]:
                    if value is None:
                        builder.store(self.load(builder, address, width), result)
                    else:
                        self.store(builder, address, value, width)
                with branches[1]:
                    access_lanes([BIT(1)] * len(lanes))
            with partial:
                access_lanes([builder.icmp_signed("<=", lane, last) for lane in lanes])
        return builder.load(result)

    def store_lanes(
        self, builder: Any, addresses: list[Register], masks: list[Register], value: Register
    ) -> None:
        """Masked lanes store to a dummy, which costs less than a branch."""
        dummy = cgutils.alloca_once(builder, DOUBLE)
        for address, mask, lane in zip(addresses, masks, split_lanes(builder, value), strict=True):
            builder.store(lane, builder.select(mask, address, dummy))
