"""Arrays of a semiring's values, which store numbers and box a value only when it is read."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compiler.values import Value, ValueBuffer, ValueType

_DTYPES = {"float": np.float64, "int": np.int64, "bool": np.bool_, "complex": np.complex128}


class ValueArray(np.ndarray[Any, Any]):
    """A structured array with a field for each part of a value.

    Indexing one element gives the semiring's own value. `array["name"]` gives a field of all the
    elements, as numbers; the fields of a plain tuple are `"f0"`, `"f1"` and so on.
    """

    value_type: ValueType

    def __array_finalize__(self, source: Any) -> None:
        self.value_type = getattr(source, "value_type", None)  # type: ignore[assignment]

    def __getitem__(self, key: Any) -> Any:
        result = self.view(np.ndarray)[key]
        if isinstance(key, str) or result.dtype != self.dtype:
            return result
        if isinstance(result, np.void):
            return _box(self.value_type, result)
        return _wrap(result, self.value_type)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def to_objects(self) -> NDArray[np.object_]:
        """Return an array of the boxed values."""
        values = (_box(self.value_type, item) for item in self.view(np.ndarray).flat)
        return np.fromiter(values, object, self.size).reshape(self.shape)

    @property  # type: ignore[misc]
    def flat(self) -> Any:
        return self.to_objects().flat

    def item(self, *indices: Any) -> Any:
        return self.to_objects().item(*indices)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        result = super().__array_function__(function, types, arguments, keywords)
        is_values = type(result) is np.ndarray and result.dtype == self.dtype
        return _wrap(result, self.value_type) if is_values else result

    def tolist(self) -> Any:
        return self.to_objects().tolist()

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        operands = (x.to_objects() if isinstance(x, ValueArray) else x for x in inputs)
        return getattr(ufunc, method)(*operands, **keywords)

    def __eq__(self, other: Any) -> Any:
        return np.equal(self, other)

    def __ne__(self, other: Any) -> Any:
        return np.not_equal(self, other)

    def __reduce__(self) -> tuple[Any, ...]:
        return _wrap, (self.view(np.ndarray), self.value_type)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray)) if self.size > 1000 else repr(self.to_objects())

    def __str__(self) -> str:
        return str(self.view(np.ndarray)) if self.size > 1000 else str(self.to_objects())


def _wrap(array: NDArray[Any], value_type: ValueType) -> ValueArray:
    result = array.view(ValueArray)
    result.value_type = value_type
    return result


def _box(value_type: ValueType, item: Any) -> Value:
    if value_type.parts:
        return value_type.from_children(map(_box, value_type.parts, item))
    return (
        np.array(item[0] if item.dtype.names else item)
        if value_type.kind == "vector"
        else item.item()
    )


def _get_dtype(value_type: ValueType) -> np.dtype[Any]:
    if not value_type.parts:
        return np.dtype(
            (np.float64, value_type.shape) if value_type.shape else _DTYPES[value_type.kind]
        )
    names = (
        value_type.fields
        or getattr(value_type.python_type, "_fields", None)
        or [""] * len(value_type.parts)
    )
    return np.dtype(list(zip(names, map(_get_dtype, value_type.parts), strict=True)))


def _fill(out: NDArray[Any], value_type: ValueType, planes: ValueBuffer) -> None:
    first = 0
    for name, part in zip(out.dtype.names or (), value_type.parts, strict=False):
        _fill(out[name], part, planes[first : first + part.planes])
        first += part.planes
    if value_type.kind == "complex":
        out.real, out.imag = planes
    elif not value_type.parts:
        out[...] = np.moveaxis(planes, 0, -1).reshape(out.shape)


def to_value_array(planes: ValueBuffer, value_type: ValueType) -> NDArray[Any]:
    """Convert shape (planes, *shape) to an array of numbers or objects, or a `ValueArray`."""
    if value_type.kind in ("float", "object"):
        return planes[0]  # type: ignore[no-any-return]
    is_vector = value_type.kind == "vector"
    out = np.empty(
        planes.shape[1:],
        [("vector", _get_dtype(value_type))] if is_vector else _get_dtype(value_type),
    )
    _fill(out["vector"] if is_vector else out, value_type, planes)
    return _wrap(out, value_type) if out.dtype.names else out
