"""Python's object model on traced values: attributes, items, iteration and calls.

A traced value is a real Python object that may hold symbols. One that the function did not create
is *captured*: each read from it is guarded, and it cannot be mutated.
"""

import enum
import operator
from collections.abc import Callable, Hashable
from functools import partial
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    LazyImportType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from ..context import get_context
from ..program import FloatTable, capture_float
from ..symbols import Symbol, Traced, TraceError, with_kind
from ..values import MAX_EXACT_INTEGER, get_fields, is_python_class, is_record_class
from . import interpreter, library, operators, scalars, vectors

UNSET = sentinel("UNSET")
"""An empty variable, or an absent attribute."""
MAX_ITEMS = 10_000
_MAX_SELECTED_ITEMS = 256
_TUPLE_FIELD = type(NamedTuple("_Probe", [("field", int)]).field)  # type: ignore[attr-defined]
_KEY_TYPES = (str, int, bytes, float, type(None), type, enum.Enum)


class Opaque:
    """An argument that cannot be used, and the reason to give if it is."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


class LazyItems:
    """A generator or another iterator. Its items are computed once, when first needed."""

    def __init__(self, produce: Callable[[], list[Traced]]) -> None:
        self._produce: Callable[[], list[Traced]] | None = produce

    def consume(self, is_lazy: bool) -> list[Traced]:
        produce, self._produce = self._produce, None
        if produce is None:
            raise TraceError("an iterator that is used twice")
        return get_context().run_iterator(produce, is_lazy)


def capture(value: object) -> Traced:
    """A value read from outside the function. Its floats and arrays become run-time data."""
    if type(value) is LazyImportType:
        return capture(value.resolve())
    if type(value) in (float, np.float64):
        return capture_float(value)  # type: ignore[arg-type]
    if type(value) is int and abs(value) < MAX_EXACT_INTEGER:
        get_context().captured_integers.setdefault(value, float(value))
    if type(value) is np.ndarray and value.ndim:
        return vectors.Table.from_array(get_context().guards.snapshot(value))
    if isinstance(value, tuple) and len(value) <= _MAX_SELECTED_ITEMS:
        if getattr(value, "__dict__", None):
            raise TraceError(f"a {type(value).__name__} with attributes")
        return tuple.__new__(type(value), map(capture, tuple.__iter__(value)))
    if type(value).__module__.startswith("numba."):
        return get_context().guards.read(getattr, value, "py_func")
    if is_record_class(type(value)):
        get_context().guards.read(type, value)
    return value


def read_contents(container: Traced) -> Traced:
    """A list, dict or set as it is now. If captured, it is guarded against change."""
    context = get_context()
    is_mutable = type(container) in (list, dict, set) and not context.is_owned(container)
    return context.guards.snapshot(container) if is_mutable else container


def wrap_item(container: Traced, item: object) -> Traced:
    """An item of ``container``, as a traced value."""
    is_traced = get_context().is_owned(container) or (
        isinstance(container, tuple) and len(container) <= _MAX_SELECTED_ITEMS
    )
    return item if is_traced else capture(item)


def get_class_attribute(cls: type, name: str) -> Any:
    return get_context().guards.read(_find_in_bases, cls, name)


def _find_in_bases(cls: type, name: str) -> Any:
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return UNSET


def get_special_method(value: Traced, name: str) -> Traced:
    """``type(value).<name>``, bound, if it is written in Python; else None."""
    if type(value) in (Symbol, scalars.Complex, LazyItems) or isinstance(value, vectors.Vector):
        return None
    method = get_class_attribute(type(value), name) if is_python_class(type(value)) else None
    return MethodType(method, value) if type(method) is FunctionType else None


def _get_instance_attribute(value: object, name: str) -> Any:
    return getattr(value, "__dict__", {}).get(name, UNSET)


def get_attribute(value: Traced, name: str, default: Traced = UNSET) -> Traced:
    cls = type(value)
    if cls is Opaque:
        raise TraceError(value.reason)
    if isinstance(value, vectors.Vector):
        return vectors.get_attribute(value, name)
    if (scalars.is_real(value) or scalars.is_complex(value)) and cls is not int:
        return library.get_number_attribute(value, name)
    if cls is ModuleType:
        found = get_context().guards.read(_get_instance_attribute, value, name)
        return capture(getattr(value, name) if found is UNSET else found)
    if isinstance(value, type) and get_special_method(value, "__getattribute__") is None:
        found = get_class_attribute(value, name)
        found = found if found is UNSET else _bind(found, UNSET, value)
    elif method := library.get_method(value, name):
        return method
    elif name == "__class__":
        return cls
    else:
        found = _find_attribute(value, name)
    if found is UNSET and (default is UNSET or get_special_method(value, "__getattr__")):
        raise TraceError(f"the attribute {name} of a {cls.__name__}")
    return default if found is UNSET else found


def _find_attribute(value: Traced, name: str) -> Traced:
    cls, context = type(value), get_context()
    if not (is_python_class(cls) or cls in library.NAMESPACE_TYPES):
        raise TraceError(f"{cls.__name__}.{name}")
    if get_special_method(value, "__getattribute__"):
        raise TraceError(f"{cls.__name__}.__getattribute__")
    member = get_class_attribute(cls, name)
    if type(member) is _TUPLE_FIELD:
        return wrap_item(value, member.__get__(value))
    is_slot = type(member) is MemberDescriptorType
    if is_slot or not hasattr(type(member), "__set__"):
        read = getattr if is_slot else _get_instance_attribute
        if context.is_owned(value):
            found = read(value, name)
        else:
            found = capture(context.guards.read(read, value, name))
        if found is not UNSET:
            return found
    return member if member is UNSET else _bind(member, value, cls)


def _bind(member: Any, instance: Traced, cls: type) -> Traced:
    if type(member) is staticmethod:
        return member.__func__
    if type(member) is classmethod:
        return MethodType(member.__func__, cls)
    if not hasattr(type(member), "__get__") or instance is UNSET:
        return capture(member)
    if type(member) is FunctionType:
        return MethodType(member, instance)
    if type(member) is property:
        return call(member.fget, instance)
    raise TraceError(f"a {type(member).__name__} of {cls.__name__}")


def set_attribute(value: Traced, name: str, item: Traced) -> None:
    """``object.__setattr__``."""
    mask, member = get_context().get_write_mask(value), get_class_attribute(type(value), name)
    if hasattr(type(member), "__set__") and type(member) is not MemberDescriptorType:
        raise TraceError(f"an assignment to the property {name}")
    previous = get_fields(value).get(name, item)
    object.__setattr__(value, name, operators.merge(mask, item, previous))


def read_cell(cell: CellType) -> Traced:
    context = get_context()
    if context.is_owned(cell):
        return cell.cell_contents
    return capture(context.guards.read(getattr, cell, "cell_contents"))


def check_key(key: Traced) -> Hashable:
    """A key whose hash and equality run no user code."""
    if not (isinstance(key, _KEY_TYPES) or (type(key) is tuple and [*map(check_key, key)])):
        raise TraceError(f"a dict or set lookup by a {_describe_type(key)}")
    return key


def _describe_type(value: Traced) -> str:
    return "computed number" if type(value) is Symbol else type(value).__name__


def get_items(value: Traced, is_lazy: bool = True) -> list[Traced]:
    """``list(value)``. ``is_lazy`` says that Python would see later changes to ``value``."""
    if type(value) is LazyItems:
        return value.consume(is_lazy)
    if method := get_special_method(value, "__iter__"):
        return get_items(call(method))
    if isinstance(value, vectors.Vector):
        if is_lazy and type(value) is not vectors.Table:
            value.freeze()
        return [value.get_item(index) for index in range(value.shape[0])]
    if not (isinstance(value, tuple) or type(value) in library.COLLECTION_TYPES):
        raise TraceError(f"a loop over a {_describe_type(value)}")
    if len(value) > MAX_ITEMS:
        raise TraceError(f"a loop of over {MAX_ITEMS:,} iterations")
    items = [wrap_item(value, item) for item in read_contents(value)]
    if is_lazy:
        get_context().freeze(value)
    return items


def make_tuple(items: list[Traced], cls: type = tuple) -> Traced:
    result: tuple[Traced, ...] = tuple.__new__(cls, items)
    return get_context().own(result) if len(result) > _MAX_SELECTED_ITEMS else result


def get_item(container: Traced, index: Traced) -> Traced:
    if method := get_special_method(container, "__getitem__"):
        return call(method, index)
    if isinstance(container, vectors.Vector):
        return container.get_item(index)
    if type(container) is Opaque:
        raise TraceError(container.reason)
    contents = read_contents(container)
    if type(container) in (dict, frozendict):
        return library.get_dict_item(container, index)
    if not (isinstance(container, tuple) or type(container) in (list, str, range)):
        raise TraceError(f"an item of a {_describe_type(container)}")
    if type(index) is slice:
        items = get_items(container, is_lazy=False)[index]
        return get_context().own(items) if type(container) is list else make_tuple(items)
    if type(index) is not Symbol:
        if not scalars.is_integer(index):
            raise TraceError(f"an index of type {type(index).__name__}")
        return wrap_item(container, contents[index])
    if len(contents) > 8 and all(type(item) is float for item in contents):
        item = vectors.Table.from_array(FloatTable.from_floats(contents)).get_item(index)
        return with_kind(item, float)
    if len(contents) > _MAX_SELECTED_ITEMS:
        raise TraceError(f"a computed index into {len(contents):,} items; use a NumPy array")
    return vectors.select_item(get_items(container, is_lazy=False), index, operators.merge)


def set_item(container: Traced, index: Traced, item: Traced) -> None:
    if isinstance(container, vectors.Vector):
        container.set_item(index, item)
        return
    mask = get_context().get_write_mask(container)
    if type(container) is dict and mask is True:
        container[check_key(index)] = item
    elif type(container) is list and type(index) is not slice:
        offset = vectors.normalize_index(index, len(container))
        for position, previous in enumerate(container):
            container[position] = operators.merge(mask & (offset == position), item, previous)
    else:
        raise TraceError(f"this assignment to an item of a {type(container).__name__}")


def call(function: Traced, /, *arguments: Traced, **keywords: Traced) -> Traced:
    cls = type(function)
    if cls is vectors.Model:
        return function.call(*arguments, **keywords)
    if cls is MethodType:
        return call(function.__func__, capture_receiver(function), *arguments, **keywords)
    if model := library.find_model(function):
        return model(*arguments, **keywords)
    if cls is FunctionType:
        return interpreter.run_function(function, arguments, keywords)
    if cls is partial:
        bound = get_context().guards.read(getattr, function, "keywords")
        keywords = {name: capture(item) for name, item in read_contents(bound).items()} | keywords
        return call(capture(function.func), *capture(function.args), *arguments, **keywords)
    if method := get_special_method(function, "__call__"):
        return call(method, *arguments, **keywords)
    if isinstance(function, type) and is_python_class(function):
        return _construct(function, arguments, keywords)
    if cls is BuiltinFunctionType and type(function.__self__) in (dict, list, frozendict):
        return call(get_attribute(function.__self__, function.__name__), *arguments, **keywords)
    raise TraceError(getattr(function, "__name__", None) or f"a {cls.__name__}")


def capture_receiver(method: MethodType) -> Traced:
    receiver = method.__self__
    return receiver if get_context().is_owned(receiver) else capture(receiver)


def _construct(cls: type, arguments: tuple[Traced, ...], keywords: dict[str, Traced]) -> Traced:
    new, initialize = (get_class_attribute(cls, name) for name in ("__new__", "__init__"))
    if type(new) is staticmethod:
        instance = call(new.__func__, cls, *arguments, **keywords)
    else:
        instance = call(new, cls, *(arguments if new is tuple.__new__ else ()))
    if initialize is not object.__init__ and isinstance(instance, cls):
        call(initialize, instance, *arguments, **keywords)
    return instance


def create_instance(cls: type) -> Traced:
    """``object.__new__``."""
    if not is_record_class(cls) or hasattr(cls, "__del__"):
        raise TraceError(cls.__name__)
    return get_context().own(object.__new__(cls))


def get_length(value: Traced) -> Traced:
    if method := get_special_method(value, "__len__"):
        return call(method)
    if isinstance(value, vectors.Vector):
        return value.shape[0]
    if not (isinstance(value, tuple) or type(value) in library.COLLECTION_TYPES):
        raise TraceError(f"len of a {_describe_type(value)}")
    return operator.length_hint(read_contents(value))
