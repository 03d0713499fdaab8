"""Runs a kernel's own source in Python."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compiler.language import KernelArgs
from ..compiler.values import FLOAT, Value, ValueType
from .base import Backend, FieldTypes

PYTHON = Backend()


@np.errstate(all="ignore")
def interpret(
    function: Callable[..., int], arguments: Sequence[KernelArgs], fields: Sequence[FieldTypes]
) -> int:
    views = (
        SimpleNamespace({name: _make_view(getattr(args, name), t) for name, t in types.items()})
        for args, types in zip(arguments, fields, strict=True)
    )
    return function(*views)


def _make_view(field: Any, field_type: str | ValueType | np.dtype[Any]) -> Any:
    """A field in a form that yields Python numbers and values."""
    if field is None:
        return None
    if isinstance(field_type, str):
        return (
            int(field) if field_type == "int" else float(field) if field_type == "float" else field
        )
    if not isinstance(field_type, ValueType):
        check_array(field, field_type, allows_objects=True)
        return _view_numbers(field.ravel("K"))
    if field_type.kind == "object":
        return field[0]
    planes = list(map(_view_numbers, field))
    return planes[0] if field_type == FLOAT else _ValueView(field_type, planes)


def check_array(array: NDArray[Any], dtype: np.dtype[Any], allows_objects: bool = False) -> None:
    if not (
        (array.flags.c_contiguous or array.flags.f_contiguous)
        and (array.dtype == dtype or (allows_objects and array.dtype == object))
    ):
        raise TypeError(f"a kernel expected a contiguous {dtype} array, not {array!r}")


def _view_numbers(array: NDArray[Any]) -> Any:
    if array.dtype == object:
        return array
    view: Any = array.data
    return view if array.flags.aligned else view.cast("B").cast(array.dtype.char)


class _ValueView:
    def __init__(self, value_type: ValueType, planes: list[Any]) -> None:
        self._value_type, self._planes = value_type, planes

    def __getitem__(self, index: int | slice) -> Value:
        items = [plane[index] for plane in self._planes]
        if type(index) is slice:
            return _ValueView(self._value_type, items)
        return self._value_type.assemble(iter(items))

    def __setitem__(self, index: int, value: Value) -> None:
        for plane, number in zip(self._planes, self._value_type.flatten(value), strict=True):
            plane[index] = number
