"""Aligned float buffers, which are reused once they are unreferenced.

Fresh memory costs a page fault for every 4 KB, which is more than a sweep spends on it; and a
vector that straddles two cache lines takes twice as long to load.
"""

import ctypes
import weakref

import numpy as np

from .._util.arrays import Float64Array

MAX_IDLE_BYTES = 96 << 20
_POOLED_SIZES = range(1 << 13, (1 << 22) + 1)

_idle: dict[int, list[memoryview]] = {1 << power: [] for power in range(13, 23)}
_in_use: dict[int, tuple[object, memoryview]] = {}


def allocate_floats(size: int) -> Float64Array:
    """Like ``np.empty(size)``."""
    if size not in _POOLED_SIZES:
        return _allocate_aligned(size) if size >= 256 else np.empty(size)
    capacity = 1 << int(size - 1).bit_length()
    try:
        memory = _idle[capacity].pop()
    except IndexError:
        memory = _allocate_aligned(capacity).data
    # Every view of this array keeps it alive, so the memory is free when the array is collected.
    array = np.frombuffer(memory, np.float64, size)
    reference = weakref.ref(array, _reclaim)
    _in_use[id(reference)] = reference, memory
    return array


def release_idle_buffers() -> None:
    for buffers in _idle.values():
        buffers.clear()


def _allocate_aligned(size: int) -> Float64Array:
    padded = np.empty(size + 8)
    first = -ctypes.addressof(ctypes.c_char.from_buffer(padded)) % 64 // 8
    return padded[first : first + size]


def _reclaim(reference: object) -> None:
    _, memory = _in_use.pop(id(reference))
    idle_bytes = 8 * sum([size * len(buffers) for size, buffers in _idle.items()])
    if memory.nbytes + idle_bytes > MAX_IDLE_BYTES:
        release_idle_buffers()  # in favor of the sizes that are in use now
    _idle[len(memory)].append(memory)
