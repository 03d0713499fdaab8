"""What the engine asks of a back end."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..compiler.capture import CapturedCallGraph, describe_fields
from ..compiler.language import KernelArgs, get_field_types
from ..compiler.values import ValueBuffer, ValueType
from .pool import allocate_floats

type BufferTypes = Mapping[str, ValueType | np.dtype[Any]]
"""The element type for each annotation of a buffer field."""
type FieldTypes = dict[str, str | ValueType | np.dtype[Any]]
type Launcher = Callable[[Sequence[KernelArgs]], int]

_NO_CONTEXT = nullcontext()
FAILED = -(2**63)
"""If an operation raised, a compiled kernel returns ``FAILED`` plus its flags."""
_ARRAY_TYPES = {f"{name.title()}Array": np.dtype(name) for name in ("float64", "int32", "int64")}


def resolve_fields(args_class: type, buffer_types: BufferTypes) -> FieldTypes:
    """The element type of each buffer field, and the annotation of each other field."""
    known = _ARRAY_TYPES | dict(buffer_types)
    return {name: known.get(text, text) for name, text in get_field_types(args_class).items()}


def describe_kernel(graph: CapturedCallGraph, fields: Sequence[FieldTypes]) -> str:
    """Equal for two kernels only if they compile to the same code."""
    return graph.key + describe_fields(fields)


def _allocate_planes(planes: int, size: int) -> ValueBuffer:
    # An odd number of cache lines in a plane keeps the planes in different cache sets.
    stride = size if planes == 1 else 8 * (-(-size // 8) | 1)
    return allocate_floats(planes * stride).reshape(-1, stride)[:, :size]


class Backend:
    """A back end whose buffers are in the host's memory.

    Attributes:
        xp: The array library of its buffers.
        lane_count: The width of a pack whose lanes are sequences.
        vector_width: The width of a pack whose lanes are states.
        compiles: False if ``load_kernel`` must not be called.
        interprets: Whether a kernel may run in Python.
        vectorizes: Whether packs are worth using.
        is_device: Whether it runs a chunk's groups in parallel, so that threads gain nothing.
        chunk_scale: How many times larger than a CPU's cache its chunks should be.
        min_segment_length: The shortest segment into which it pays to cut a long sequence.
    """

    xp: ModuleType = np
    lane_count = vector_width = 1
    chunk_scale, min_segment_length = 1, 8192
    compiles, interprets, vectorizes, is_device = False, True, False, False

    def activate(self) -> AbstractContextManager[None]:
        """The context in which to use its buffers."""
        return _NO_CONTEXT

    def choose_lane_count(self, step_op_count: int, sequence_count: int) -> int:
        """Weights that overflow the cache are read half as often by a group twice as large."""
        is_large = step_op_count > 1 << 18 and sequence_count >= 4 * self.lane_count
        return self.lane_count * (1 + is_large)

    def allocate(self, size: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
        if size < 256:
            return np.empty(size, dtype)
        return allocate_floats(-(-size * np.dtype(dtype).itemsize // 8)).view(dtype)[:size]

    def allocate_values(self, value_type: ValueType, size: int) -> ValueBuffer:
        if not value_type.is_numeric:
            return np.empty((1, size), object)
        return (
            np.empty((value_type.planes, size))
            if size < 256
            else _allocate_planes(value_type.planes, size)
        )

    def allocate_scratch(
        self, value_type: ValueType, size: int, item_count: int, is_fast: bool = False
    ) -> ValueBuffer:
        """``size`` values for each worker of a ``parallel_range(item_count)``.

        One buffer of a kernel may be ``is_fast``, and then only the kernel can use it.
        """
        return self.allocate_values(value_type, size)

    def gather(self, values: ValueBuffer, indices: NDArray[np.intp]) -> ValueBuffer:
        """From shape (planes, rows, columns): those columns of each row, as a flat buffer."""
        planes, row_count, _ = values.shape
        if row_count * len(indices) < 256 or values.dtype == object:
            return values.take(indices, axis=2).reshape(planes, -1)
        result = _allocate_planes(planes, row_count * len(indices))
        for plane, out in zip(values, result, strict=True):
            plane.take(indices, axis=1, out=out.reshape(row_count, -1), mode="wrap")
        return result

    def from_host(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def to_host(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def copy_to_host(self, args: KernelArgs) -> KernelArgs:
        """Arguments that Python can run the kernel on."""
        return args

    def load_kernel(self, graph: CapturedCallGraph, fields: Sequence[FieldTypes]) -> Launcher:
        """Compile a kernel, or load it from the cache."""
        raise NotImplementedError
