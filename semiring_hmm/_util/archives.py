"""Reading zip archives of NumPy arrays without trusting the sizes that they declare."""

import io
import math
from collections.abc import Sequence
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
from numpy.typing import NDArray

from .memory import require_memory

_MEMORY_PER_ARRAY_BYTE = 4
"""Peak memory per byte of array data: the bytes, the array and the constructors' copies."""
MEMORY_PER_JSON_BYTE = 32
"""Peak memory per byte of JSON text, in the worst case of many small containers."""
_MAX_EMPTY_SIZE = 1 << 20


def read_member(archive: ZipFile, name: str, memory_per_byte: int) -> bytes:
    """Return the content of member `name`, decompressing no more than its declared size.

    Raises:
        TooLargeError: `memory_per_byte` times the declared size exceeds the available memory.
        ValueError: The compression method has no output limit in `zipfile`.
    """
    info = archive.getinfo(name)
    if info.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise ValueError(f"{name} has compression method {info.compress_type}; expected 0 or 8")
    require_memory(memory_per_byte * info.file_size, f"{name} in {archive.filename}")
    with archive.open(info) as member:
        return member.read(info.file_size + 1)  # reaching the end verifies the checksum


def read_arrays(archive: ZipFile) -> dict[str, NDArray[np.generic]]:
    """Return every `.npy` member by name, after checking its header against its data.

    Raises:
        TooLargeError: The arrays do not fit in the available memory.
        ValueError: An array is not numeric, or declares a shape that its data does not fill.
    """
    members = [info for info in archive.infolist() if info.filename.endswith(".npy")]
    byte_count = sum(info.file_size for info in members)
    require_memory(_MEMORY_PER_ARRAY_BYTE * byte_count, f"the arrays in {archive.filename}")
    return {info.filename: _read_array(archive, info.filename) for info in members}


def _read_array(archive: ZipFile, name: str) -> NDArray[np.generic]:
    content = read_member(archive, name, 2)
    stream, npy = io.BytesIO(content), np.lib.format
    is_version_1 = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.kind not in "biuf":
        raise ValueError(f"{name} has dtype {dtype}; expected a real number type")
    check_shape(name, shape, (len(content) - stream.tell()) // dtype.itemsize)
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def check_shape(name: str, shape: Sequence[int], item_count: int) -> None:
    """Raise `ValueError` unless the `item_count` stored items account for the declared `shape`."""
    # An empty array stores nothing, but a reduction over its empty axis allocates the other axes.
    nonzero_size = math.prod(max(int(size), 1) for size in shape)
    if math.prod(map(int, shape)) != item_count or nonzero_size > max(item_count, _MAX_EMPTY_SIZE):
        raise ValueError(f"{name} declares shape {tuple(shape)}, but holds {item_count:,} items")
