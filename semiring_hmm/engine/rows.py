"""Selects the rows of an array that a chunk covers."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import Int64Array, expand_ranges
from ..backends import CPU, Backend, Kernel, KernelArgs

type ItemArray = NDArray[np.unsignedinteger]

_MIN_KERNEL_ROWS = 16_384


@dataclass(eq=False)
class Ranges:
    """Range ``i`` has ``offsets[i + 1] - offsets[i]`` rows, from ``starts[i]``."""

    starts: Int64Array
    offsets: Int64Array

    @cached_property
    def indices(self) -> Int64Array:
        return expand_ranges(self.starts, np.diff(self.offsets))


type Rows = slice[int, int, None] | Ranges


def count_rows(rows: Rows) -> int:
    return rows.stop - rows.start if isinstance(rows, slice) else int(rows.offsets[-1])


def get_row_indices(rows: Rows) -> Int64Array:
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows.indices


def take_rows(array: Any, rows: Rows, backend: Backend = CPU) -> Any:
    """The rows, end to end. For a slice, it is a view."""
    array = backend.from_host(array)
    if isinstance(rows, slice):
        return array[rows]
    is_plain = type(array) is np.ndarray and array.flags.c_contiguous and array.dtype.kind in "fiub"
    if not is_plain or rows.offsets[-1] < _MIN_KERNEL_ROWS or array.itemsize > 8:
        return array[backend.from_host(rows.indices)]
    result = np.empty((rows.offsets[-1], *array.shape[1:]), array.dtype)
    dtype, row_size = np.dtype(f"u{array.itemsize}"), array.size // len(array)
    args = _CopyArgs(
        array.view(dtype), result.view(dtype), rows.starts, rows.offsets, len(rows.starts), row_size
    )
    _get_copy_kernel(dtype)(4 * result.size, args)
    return result


@dataclass
class _CopyArgs(KernelArgs):
    source: ItemArray
    target: ItemArray
    starts: Int64Array
    offsets: Int64Array
    range_count: int
    row_size: int


def _copy_ranges(args: _CopyArgs) -> int:
    for index in range(args.range_count):
        source, target = args.starts[index] * args.row_size, args.offsets[index] * args.row_size
        for item in range(args.offsets[index + 1] * args.row_size - target):
            args.target[target + item] = args.source[source + item]
    return 0


@cache
def _get_copy_kernel(dtype: np.dtype[Any]) -> Kernel:
    return Kernel(_copy_ranges, {"ItemArray": dtype})
