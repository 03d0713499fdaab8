"""numba types for packs, buffers and kernel arguments: bare pointers, with no counts or checks."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer_getattr,
    infer_global,
)
from numba.extending import lower_builtin, lower_getattr_generic, models, register_model
from numba.np.numpy_support import from_dtype

from ..values import BOOL, FLOAT, INT, ValueType
from .programs import DOUBLE, INT64, Register, get_width, get_word, widen

_SCALAR_FIELDS = {"float": types.float64, "int": types.int64}


class KeyedType(types.Type):  # type: ignore[misc]
    """A type that is identified by the arguments of its constructor."""

    def __init__(self, *key: Any) -> None:
        self._key = key
        super().__init__(type(self).__name__)

    @property
    def key(self) -> Any:
        return self._key


class PackType(KeyedType):
    """``planes`` registers, each with ``register_width`` of the ``width`` lanes."""

    def __init__(self, planes: int, width: int, register_width: int) -> None:
        self.planes, self.width, self.register_width = planes, width, register_width
        super().__init__(planes, width, register_width)


class BufferType(KeyedType):
    """An address and the stride between planes. ``element`` is a value type or a numba scalar."""

    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(element)

    @property
    def value_type(self) -> ValueType:
        if isinstance(self.element, ValueType):
            return self.element
        return FLOAT if isinstance(self.element, types.Float) else INT


class LocalArrayType(KeyedType):
    """With ``is_private``, a thread holds only its own item, so the index is ignored."""

    def __init__(self, item: Any, is_private: bool = False) -> None:
        self.item, self.is_private = item, is_private
        super().__init__(item, is_private)


class ArgsType(KeyedType):
    """A pointer to two words for each field: a number, or a buffer's address and plane stride."""

    def __init__(self, fields: Mapping[str, str | ValueType | np.dtype[Any]]) -> None:
        self.fields = {name: _get_field_type(field) for name, field in fields.items()}
        super().__init__(*self.fields.items())


def _get_field_type(field: str | ValueType | np.dtype[Any]) -> Any:
    if isinstance(field, str):
        return _SCALAR_FIELDS.get(field, types.none)
    return BufferType(field if isinstance(field, ValueType) else from_dtype(field))


@register_model(PackType)
class _PackModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, pack: PackType) -> None:
        super().__init__(
            manager, pack, ir.ArrayType(widen(DOUBLE, pack.register_width), pack.planes)
        )


@register_model(BufferType)
class _BufferModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, buffer: BufferType) -> None:
        super().__init__(manager, buffer, [("data", types.voidptr), ("stride", types.int64)])


register_model(LocalArrayType)(models.OpaqueModel)
register_model(ArgsType)(models.OpaqueModel)


def get_pack_type(value_type: ValueType, width: int, register_width: int) -> Any:
    """A single float or bool is numba's own type, so that a kernel can compute with it."""
    if width == 1 and value_type in (FLOAT, BOOL):
        return types.float64 if value_type == FLOAT else types.boolean
    return PackType(value_type.planes, width, register_width)


def get_pack_width(pack_type: Any) -> int:
    return pack_type.width if isinstance(pack_type, PackType) else 1


def to_planes(context: Any, builder: Any, value: Register, value_type: Any) -> list[Register]:
    if isinstance(value_type, PackType):
        return [builder.extract_value(value, plane) for plane in range(value_type.planes)]
    return [context.cast(builder, value, value_type, types.float64)]


def from_planes(context: Any, builder: Any, planes: list[Register], value_type: Any) -> Register:
    if isinstance(value_type, PackType):
        return cgutils.pack_array(builder, planes)
    return context.cast(builder, planes[0], types.float64, value_type)


def get_addresses(
    context: Any, builder: Any, buffer: Register, buffer_type: BufferType, index: Register
) -> list[Register]:
    """The address of an item in each plane."""
    data, stride = cgutils.unpack_tuple(builder, buffer, 2)
    is_value = isinstance(buffer_type.element, ValueType)
    element = DOUBLE if is_value else context.get_value_type(buffer_type.element)
    first = builder.bitcast(data, element.as_pointer())
    planes = range(buffer_type.value_type.planes)
    starts = (builder.gep(first, [builder.mul(stride, INT64(plane))]) for plane in planes)
    return [builder.gep(start, [index], inbounds=True) for start in starts]


def to_double(builder: Any, loaded: Register, buffer_type: BufferType) -> Register:
    double = widen(DOUBLE, get_width(loaded))
    if isinstance(buffer_type.element, types.Integer):
        return (builder.sitofp if buffer_type.element.signed else builder.uitofp)(loaded, double)
    return loaded if loaded.type == double else builder.fpext(loaded, double)


@infer_getattr
class _ArgsFields(AttributeTemplate):  # type: ignore[misc]
    key = ArgsType

    def generic_resolve(self, args: ArgsType, name: str) -> Any:
        return args.fields.get(name)


@lower_getattr_generic(ArgsType)  # type: ignore[untyped-decorator]
def _read_field(context: Any, builder: Any, args_type: ArgsType, args: Register, name: str) -> Any:
    index, field = 2 * list(args_type.fields).index(name), args_type.fields[name]
    if field == types.none:
        return context.get_dummy_value()
    if not isinstance(field, BufferType):
        return builder.load(get_word(builder, args, index, context.get_value_type(field)))
    data = builder.load(get_word(builder, args, index, cgutils.voidptr_t))
    return cgutils.pack_struct(builder, [data, builder.load(get_word(builder, args, index + 1))])


def _get_item_type(container: Any) -> Any:
    if isinstance(container, LocalArrayType):
        return container.item
    if isinstance(container.element, ValueType):
        return get_pack_type(container.element, 1, 1)
    return types.int64 if container.value_type == INT else types.float64


@infer_global(operator.getitem)
class _Load(AbstractTemplate):  # type: ignore[misc]
    def generic(self, arguments: Any, keywords: Any) -> Any:
        if not isinstance(container := arguments[0], BufferType | LocalArrayType):
            return None
        return _get_item_type(container)(container, types.int64)


@infer_global(operator.setitem)
class _Store(AbstractTemplate):  # type: ignore[misc]
    def generic(self, arguments: Any, keywords: Any) -> Any:
        if not isinstance(container := arguments[0], BufferType | LocalArrayType):
            return None
        return types.none(container, types.int64, _get_item_type(container))


def get_item_address(
    context: Any, builder: Any, array: Register, array_type: LocalArrayType, index: Register
) -> Register:
    first = builder.bitcast(array, context.get_value_type(array_type.item).as_pointer())
    return first if array_type.is_private else builder.gep(first, [index], inbounds=True)


@lower_builtin(operator.getitem, LocalArrayType, types.int64)  # type: ignore[untyped-decorator]
def _load_local(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(get_item_address(context, builder, values[0], signature.args[0], values[1]))


@lower_builtin(operator.setitem, LocalArrayType, types.int64, types.Any)  # type: ignore[untyped-decorator]
def _store_local(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address = get_item_address(context, builder, values[0], signature.args[0], values[1])
    builder.store(values[2], address)
    return context.get_dummy_value()


@lower_builtin(operator.getitem, BufferType, types.int64)  # type: ignore[untyped-decorator]
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    buffer_type, item_type = signature.args[0], signature.return_type
    planes = list(
        map(builder.load, get_addresses(context, builder, values[0], buffer_type, values[1]))
    )
    if isinstance(buffer_type.element, ValueType):
        return from_planes(context, builder, planes, item_type)
    return context.cast(builder, planes[0], buffer_type.element, item_type)


@lower_builtin(operator.setitem, BufferType, types.int64, types.Any)  # type: ignore[untyped-decorator]
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    buffer_type, _, item_type = signature.args
    if isinstance(buffer_type.element, ValueType):
        planes = to_planes(context, builder, values[2], item_type)
    else:
        planes = [context.cast(builder, values[2], item_type, buffer_type.element)]
    addresses = get_addresses(context, builder, values[0], buffer_type, values[1])
    for plane, address in zip(planes, addresses, strict=True):
        builder.store(plane, address)
    return context.get_dummy_value()
