"""The language of kernels, and what its primitives mean in Python.

A kernel is a plain function of ``KernelArgs`` that returns an int. It loops over flat buffers, and
no index is checked once it is compiled. The numbers that it captures are compiled in.

A *pack* is one value for each of ``width`` SIMD lanes; a pack of width 1 is the value itself.
Kernels compute on values and packs only through operations, which apply lane by lane.
"""

import annotationlib
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, reduce
from itertools import repeat
from operator import add
from typing import Any

from .tracing import Opaque, TracedFunction, trace
from .values import Value, ValueType

FAULT_FLAG, OUT_OF_RANGE_FLAG = 1, 2
"""How compiled code notes that an operation raised: anything, or ``ScalingRangeError``."""

type Buffer = Any
"""In a kernel: a buffer field, or the result of ``local_array`` or ``lane_array``."""


UNUSED: Any = None
"""Stands for a buffer or an operation in code that a constant or an argument disables."""


class KernelArgs:
    """Base of a kernel's arguments. A subclass is a dataclass.

    A field is annotated ``int``, ``float``, ``Float64Array``, ``Int32Array``, ``Int64Array``, or a
    name that the kernel's ``buffer_types`` defines. One of any other type is None when compiled.
    A buffer that the call does not use may be ``UNUSED``.
    """

    max_worker_count = 2**31
    """How many workers may share the call's ``parallel_range``."""
    is_constant = False
    """Whether no field ever changes, so that a back end may keep what it derives from them."""


@cache
def get_field_types(args_class: type) -> dict[str, str]:
    return annotationlib.get_annotations(args_class, format=annotationlib.Format.STRING)


class Pack(list[Value]):
    """A pack of width above 1, in Python."""


class Signature:
    """What the compiler needs to know about an operation."""

    def __init__(
        self,
        function: Callable[..., Value],
        argument_types: Sequence[ValueType | Opaque],
        result_type: ValueType,
        contracts: bool,
    ) -> None:
        self.function, self.contracts = function, contracts
        self.argument_types, self.result_type = argument_types, result_type

    @cached_property
    def traced(self) -> TracedFunction:
        return trace(self.function, self.argument_types, self.result_type)


def make_operation(
    function: Callable[..., Value],
    argument_types: Sequence[ValueType | Opaque],
    result_type: ValueType,
    contracts: bool = False,
) -> Callable[..., Value]:
    """``function`` for use in kernels, where it also takes packs.

    With ``contracts``, the compiler may fuse a multiplication and an addition.
    """

    def apply_to_lanes(*arguments: Value) -> Value:
        if Pack not in map(type, arguments):
            return function(*arguments)
        return Pack(map(function, *(a if type(a) is Pack else repeat(a) for a in arguments)))

    def apply_to_pair(a: Value, b: Value) -> Value:
        return apply_to_lanes(a, b) if type(a) is Pack or type(b) is Pack else function(a, b)

    operation: Any = apply_to_pair if len(argument_types) == 2 else apply_to_lanes
    operation.signature = Signature(function, argument_types, result_type, contracts)
    return operation  # type: ignore[no-any-return]


def _make_pack(values: list[Value]) -> Value:
    return values[0] if len(values) == 1 else Pack(values)


def _get_lanes(pack: Value) -> list[Value]:
    return pack if type(pack) is Pack else [pack]


def local_array(fill: Value, size: int) -> Buffer:
    """Registers or stack for a constant number of items, each of the type of ``fill``.

    Its contents are undefined until written, and it must not outlive the calling function.
    """
    return [fill] * size


def get_view(buffer: Buffer, start: int) -> Buffer:
    """The part of a buffer from ``start`` on."""
    return buffer[start:]


def broadcast(value: Value, width: int) -> Value:
    return value if width == 1 or type(value) is Pack else Pack([value] * width)


def load(buffer: Buffer, index: int, width: int) -> Value:
    return buffer[index] if width == 1 else Pack([buffer[index + i] for i in range(width)])


def store(buffer: Buffer, index: int, pack: Value) -> None:
    if type(pack) is not Pack:
        buffer[index] = pack
        return
    for lane, value in enumerate(pack):
        buffer[index + lane] = value


def load_strided(buffer: Buffer, index: int, stride: int, count: int, width: int) -> Value:
    """Items ``stride`` apart. Lanes from ``count`` on repeat the last one before them."""
    return _make_pack([buffer[index + min(lane, count - 1) * stride] for lane in range(width)])


def store_strided(buffer: Buffer, index: int, stride: int, count: int, pack: Value) -> None:
    """The inverse of ``load_strided``: only the first ``count`` lanes are stored."""
    for lane, value in enumerate(_get_lanes(pack)[:count]):
        buffer[index + lane * stride] = value


def accumulate(buffer: Buffer, index: int, pack: Value) -> None:
    """Add a pack of floats, or of tuples of them, to a buffer that other workers also add to."""
    for lane, value in enumerate(_get_lanes(pack)):
        old = buffer[index + lane]
        buffer[index + lane] = tuple(map(add, old, value)) if type(old) is tuple else old + value


def lane_array(width: int) -> Buffer:
    """An integer for each lane. Only a loop over ``lane_range`` may index it."""
    return [0] * width


def lane_range(width: int) -> Iterable[int]:
    """The lanes, for scalar code in which they are independent."""
    return range(width)


def gather(buffer: Buffer, offsets: Buffer, index: int, width: int) -> Value:
    """``buffer[offsets[lane] + index]`` in each lane. ``offsets`` is a ``lane_array``."""
    return _make_pack([buffer[offsets[lane] + index] for lane in range(width)])


def scatter(buffer: Buffer, offsets: Buffer, index: int, pack: Value) -> None:
    """The inverse of ``gather``. A lane whose offset is negative stores nothing."""
    for offset, value in zip(offsets, _get_lanes(pack), strict=True):
        if offset >= 0:
            buffer[offset + index] = value


def get_lane_indices(width: int) -> Value:
    """The floats from 0 to ``width - 1``, as a pack."""
    return _make_pack(list(map(float, range(width))))


def get_lane(pack: Value, lane: int) -> float:
    """One lane of a pack of floats, in a loop over ``lane_range``."""
    return float(_get_lanes(pack)[lane])


def any_lane(mask: Value) -> bool:
    return any(mask) if type(mask) is Pack else bool(mask)


def reduce_lanes(operation: Callable[[Value, Value], Value], pack: Value) -> Value:
    """Combine the lanes with an associative and commutative operation."""
    return reduce(operation, _get_lanes(pack))


def parallel_range(count: int) -> Iterable[int]:
    """``range(count)``, for an outermost loop whose iterations are independent."""
    return range(count)


def get_scratch(buffer: Buffer, size: int) -> Buffer:
    """This worker's ``size`` items of a buffer from ``Backend.allocate_scratch``."""
    return buffer


def synchronize() -> None:
    """Make what each lane has stored visible to the others."""


def has_failed() -> bool:
    """Whether an operation has raised. Compiled code notes that and goes on, so loops must ask."""
    return False


PRIMITIVES = (
    *(local_array, get_view, broadcast, load, store, load_strided, store_strided, accumulate),
    *(lane_array, lane_range, gather, scatter, get_lane, any_lane, reduce_lanes, parallel_range),
    *(get_lane_indices, get_scratch, synchronize, has_failed),
)
