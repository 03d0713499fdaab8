"""Array types, and the conversion of user input to NumPy arrays."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Float64Array = NDArray[np.float64]
type Int32Array = NDArray[np.int32]
type Int64Array = NDArray[np.int64]
type IntArray = NDArray[np.integer]
type BoolArray = NDArray[np.bool_]
type ObjectArray = NDArray[np.object_]

EMPTY_FLOAT64: Float64Array = np.empty(0)
EMPTY_INT32: Int32Array = np.empty(0, np.int32)
EMPTY_INT64: Int64Array = np.empty(0, np.int64)


def to_array(values: object, name: str) -> NDArray[Any]:
    """Convert ``values`` to a plain NumPy array, which may share its memory.

    Args:
        values: An array, a masked array, a torch tensor (any device, dtype or ``requires_grad``),
            a pandas or pyarrow object, or nested lists of these or of scalars.
        name: The parameter's name, for error messages.

    Returns:
        The array. A masked or null entry is NaN in a float array, and otherwise None in an
        object array.

    Raises:
        ValueError: If the rows of ``values`` differ in length.
    """
    if type(values) is np.ndarray:
        return values
    try:
        array = np.asarray(_unwrap_container(values))
    except ValueError as error:
        raise ValueError(f"{name} has no shape, as its rows differ in length") from error
    # JAX's bfloat16 and float8 are opaque dtypes to NumPy.
    is_extension_float = array.dtype.kind == "V" and "float" in array.dtype.name
    return array.astype(np.float32) if is_extension_float else array


def _unwrap_container(values: Any) -> object:
    """Return an object that ``np.asarray`` converts without an error or the loss of a mask."""
    if isinstance(values, list | tuple):
        if has_array_items(values):
            return list(map(_unwrap_container, values))
    elif isinstance(values, np.ndarray):
        if hasattr(values, "mask"):
            data, mask = np.asarray(values), np.ma.getmaskarray(values)
            fill_value: Any = np.nan if data.dtype.kind == "f" else None
            return np.where(mask, fill_value, data) if mask.any() else data
    elif hasattr(values, "detach"):  # a torch tensor
        tensor = values.detach().cpu().to_dense()
        if tensor.is_floating_point() and tensor.element_size() < 4:
            tensor = tensor.float()
        return tensor.numpy(force=True)
    elif hasattr(values, "as_py"):  # a pyarrow scalar
        return values.as_py()
    elif hasattr(values, "to_pylist") and hasattr(values, "null_count"):  # a pyarrow array
        if values.type.num_fields:
            return values.to_pylist()
        if values.null_count and not str(values.type).endswith(("float", "double")):
            return np.fromiter(values.to_pylist(), object, len(values))
    return values


def has_array_items(items: Sequence[Any]) -> bool:
    """Return whether nested lists hold an array of any library, or a pyarrow scalar."""
    while (item_types := set(map(type, items))) and item_types <= {list, tuple}:
        items = list(chain.from_iterable(items))
    return any(map(is_container_type, item_types))


def is_container_type(value_type: type) -> bool:
    """Return whether ``value_type`` is an array type of any library, or a pyarrow scalar."""
    has_protocol = hasattr(value_type, "__array__") or hasattr(value_type, "as_py")
    return has_protocol and not issubclass(value_type, np.generic)


def to_int_array(values: object, name: str) -> IntArray:
    """Convert ``values`` as ``to_array`` does, and require a one-dimensional integer array."""
    array = to_array(values, name)
    if array.ndim != 1:
        raise ValueError(
            f"{name} has shape {array.shape}; expected a one-dimensional sequence of integers"
        )
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"{name} has dtype {array.dtype.name}; expected integers")
    return array if array.size else array.astype(np.int64)


def to_numeric_array(values: object, name: str, shape: tuple[int | None, ...]) -> NDArray[Any]:
    """Convert ``values`` as ``to_array`` does, and require ``shape``, where None is any size.

    The dtype is real or ``object``, so Fractions stay Fractions.
    """
    array = to_array(values, name)
    if array.shape != shape and (
        array.ndim != len(shape)
        or any(size not in (None, actual) for size, actual in zip(shape, array.shape, strict=True))
    ):
        expected = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} must have shape ({expected}), not {array.shape}")
    if array.dtype.kind not in "fiubO":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype.name}")
    return array


def should_copy(values: object, copy: bool | None) -> bool:
    """Resolve a ``copy`` argument: None copies everything but a memory-mapped file."""
    if copy is None:
        # The copy of a memmap is a memmap too, with no file and so no mode.
        return not isinstance(values, np.memmap) or values.mode is None
    return copy


def make_read_only[Array: NDArray[Any]](array: Array) -> Array:
    """Clear the ``writeable`` flag of ``array`` and return it."""
    array.setflags(write=False)
    return array


def to_offsets(lengths: IntArray) -> Int64Array:
    """Return where each of some consecutive ranges starts, and then where the last one stops."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def expand_ranges(starts: IntArray, lengths: IntArray) -> Int64Array:
    """Return the indices of the ranges ``starts[i]:starts[i] + lengths[i]``, end to end."""
    offsets = to_offsets(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def sum_ranges(terms: Float64Array, offsets: Int64Array) -> Float64Array:
    """Return the sum of each range ``terms[offsets[i]:offsets[i + 1]]``. They cover ``terms``."""
    if len(offsets) == 2:
        return terms.sum(keepdims=True)
    sums, is_filled = np.zeros(len(offsets) - 1), offsets[1:] > offsets[:-1]
    sums[is_filled] = np.add.reduceat(terms, offsets[:-1][is_filled])
    return sums


def group_by(keys: IntArray, group_count: int) -> tuple[Int64Array, Int64Array]:
    """Return a stable order that sorts ``keys``, and the offsets of each key's run in it."""
    # NumPy sorts 16-bit keys in linear time.
    order = np.argsort(keys.astype(np.uint16) if group_count <= 1 << 16 else keys, kind="stable")
    return order, to_offsets(np.bincount(keys, minlength=group_count))


def softmax(logs: Float64Array) -> Float64Array:
    """Return `exp(logs)`, divided by its sum over the last axis."""
    if logs.ndim == 1:  # the methods `max` and `sum` would double the cost of a short row
        row: Float64Array = np.exp(logs - np.maximum.reduce(logs, initial=-np.inf))
        row /= np.add.reduce(row)
        return row
    by_item = np.ascontiguousarray(logs.T)  # NumPy is slow to reduce short rows
    weights = np.exp(by_item - by_item.max(axis=0, initial=-np.inf))
    return np.ascontiguousarray((weights / weights.sum(axis=0)).T)
