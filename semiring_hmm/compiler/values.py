"""Value types: how a Python value maps to float64 planes.

A buffer of ``n`` values is an array of shape ``(planes, n)``. A numeric value takes one plane for
each number in it, so that adjacent values fill a SIMD register. Any other value takes a single
plane of Python objects.
"""

import enum
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MemberDescriptorType
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

type Value = Any
"""A value of the user's, of any type."""
type ValueBuffer = NDArray[Any]
"""Shape (planes, values)."""

MAX_PLANES = 256
"""Larger values take longer to compile than NumPy takes to process them."""
MAX_EXACT_INTEGER = 2**53

_HEAP_TYPE_FLAG, _IMMUTABLE_TYPE_FLAG = 1 << 9, 1 << 8
_SCALARS: dict[str, Callable[[Any], Any]] = {"bool": bool, "int": int, "float": float}
_RANKS = {"bool": 0, "int": 1, "float": 2, "complex": 3}


class ValueTypeError(Exception):
    """A value has no numeric type, or does not match the one that was inferred."""


@dataclass(frozen=True)
class ValueType:
    """The structure common to a set of values."""

    kind: Literal["bool", "int", "float", "complex", "tuple", "record", "vector", "object"]
    parts: tuple[ValueType, ...] = ()
    python_type: type = tuple
    fields: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()

    def __hash__(self) -> int:
        return hash(self.kind)

    @cached_property
    def leaf_kinds(self) -> tuple[str, ...]:
        """The kind of number in each plane."""
        if self.kind in ("vector", "complex"):
            return ("float",) * (math.prod(self.shape) if self.shape else 2)
        return tuple(kind for part in self.parts for kind in part.leaf_kinds) or (self.kind,)

    @cached_property
    def planes(self) -> int:
        return len(self.leaf_kinds)

    @cached_property
    def is_numeric(self) -> bool:
        return self.kind != "object"

    def get_children(self, value: Value) -> Sequence[Value]:
        """The items of a tuple, or the fields of a record."""
        if self.kind == "record" and type(value) is self.python_type:
            fields = get_fields(value)
            if fields.keys() == set(self.fields):
                return [fields[name] for name in self.fields]
        elif self.kind == "tuple" and isinstance(value, tuple) and len(value) == len(self.parts):
            return tuple.__getitem__(value, slice(None))
        raise ValueTypeError("its values differ in length or structure")

    def from_children(self, children: Iterable[Value]) -> Value:
        """The inverse of ``get_children``. It runs no constructor, which might convert again."""
        if self.kind == "tuple":
            return tuple.__new__(self.python_type, children)
        value: Value = object.__new__(self.python_type)
        for name, child in zip(self.fields, children, strict=True):
            object.__setattr__(value, name, child)
        return value

    def flatten(self, value: Value) -> list[float]:
        """A number for each plane. Raises ``ValueTypeError`` if anything would be lost."""
        if self.parts:
            pairs = zip(self.parts, self.get_children(value), strict=True)
            return [number for part, child in pairs for number in part.flatten(child)]
        actual = infer_type(value)
        if self.kind == "vector" and actual == self:
            return list(value.ravel().tolist())
        if _RANKS.get(actual.kind, 4) > _RANKS.get(self.kind, -1):
            raise ValueTypeError(f"the value {value!r} is not a {self.kind} like the others")
        if actual.kind == "int" and abs(value) >= MAX_EXACT_INTEGER:
            raise ValueTypeError(f"the integer {value} is not below 2**53")
        return [float(value.real), float(value.imag)] if self.kind == "complex" else [float(value)]

    def assemble(self, numbers: Iterator[float]) -> Value:
        """The inverse of ``flatten``."""
        if self.parts:
            return self.from_children([part.assemble(numbers) for part in self.parts])
        if self.kind == "vector":
            return np.fromiter(numbers, np.float64, self.planes).reshape(self.shape)
        if self.kind == "complex":
            return complex(next(numbers), next(numbers))
        return _SCALARS[self.kind](next(numbers))

    def coerce_value(self, value: Value) -> Value:
        """The value as it would be read back from a buffer."""
        return self.assemble(iter(self.flatten(value))) if self.is_numeric else value

    def pack(self, values: Sequence[Value]) -> ValueBuffer:
        if not self.is_numeric:
            return np.fromiter(values, object, len(values))[None]
        rows = np.array(list(map(self.flatten, values))).reshape(len(values), self.planes)
        return np.ascontiguousarray(rows.T)

    def unpack(self, buffer: ValueBuffer) -> list[Value]:
        if self.kind in ("float", "object"):
            return list(buffer[0].tolist())
        return [self.assemble(iter(numbers)) for numbers in buffer.T.tolist()]


FLOAT, BOOL, INT = ValueType("float"), ValueType("bool"), ValueType("int")
COMPLEX, OBJECT = ValueType("complex"), ValueType("object")
_SCALAR_TYPES: dict[type, ValueType] = {
    **dict.fromkeys((float, np.float64), FLOAT),
    **dict.fromkeys((bool, np.bool_), BOOL),
    **dict.fromkeys((int, np.int64), INT),
    **dict.fromkeys((complex, np.complex128), COMPLEX),
}


def make_tuple_type(*parts: ValueType) -> ValueType:
    return ValueType("tuple", parts) if all(part.is_numeric for part in parts) else OBJECT


def is_python_class(cls: type) -> bool:
    """Whether the class was made by a ``class`` statement, so that all its code is Python."""
    return cls.__flags__ & (_HEAP_TYPE_FLAG | _IMMUTABLE_TYPE_FLAG) == _HEAP_TYPE_FLAG


def is_record_class(cls: type) -> bool:
    """Whether the attributes of an instance are all of its state."""
    is_python = len(cls.__mro__) > 1 and all(map(is_python_class, cls.__mro__[:-1]))
    return is_python and not issubclass(cls, enum.Enum)


def get_fields(record: object) -> dict[str, Value]:
    """The attributes in an instance's slots and dictionary."""
    slots = (
        name
        for cls in type(record).__mro__
        for name, member in vars(cls).items()
        if type(member) is MemberDescriptorType and name != "__dict__" and hasattr(record, name)
    )
    return {name: getattr(record, name) for name in slots} | getattr(record, "__dict__", {})


def infer_type(
    value: Value, infer_leaf: Callable[[Value], ValueType | None] | None = None, depth: int = 0
) -> ValueType:
    """The type of one value. ``infer_leaf`` is tried first on each part."""
    cls = type(value)
    if leaf := _SCALAR_TYPES.get(cls) or (infer_leaf and infer_leaf(value)):
        return leaf
    if cls is np.ndarray:
        if value.dtype == np.float64 and value.ndim and value.size:
            return ValueType("vector", shape=value.shape)
        raise ValueTypeError(
            f"its values hold {value.dtype} arrays of shape {value.shape}; use float64 vectors"
        )
    if depth < 16 and isinstance(value, tuple) and len(value) and not getattr(value, "__dict__", 0):
        return ValueType("tuple", tuple(infer_type(v, infer_leaf, depth + 1) for v in value), cls)
    if depth < 8 and is_record_class(cls) and (fields := get_fields(value)):
        try:
            parts = tuple(infer_type(part, infer_leaf, depth + 1) for part in fields.values())
        except ValueTypeError:
            parts = ()
        if any("float" in part.leaf_kinds for part in parts):
            return ValueType("record", parts, cls, tuple(fields))
    raise ValueTypeError(f"its values hold a {cls.__name__}, which has no fixed-size numeric form")


def merge_types(types: Sequence[ValueType]) -> ValueType:
    """The narrowest type that holds values of all these types."""
    first = types[0]
    if all(value_type.kind in _RANKS for value_type in types):
        return max(types, key=lambda value_type: _RANKS[value_type.kind])
    if len({(t.kind, t.python_type, t.fields, t.shape, len(t.parts)) for t in types}) > 1:
        raise ValueTypeError("its values differ in length or structure")
    parts = tuple(map(merge_types, zip(*(t.parts for t in types), strict=True)))
    return ValueType(first.kind, parts, first.python_type, first.fields, first.shape)


def values_equal(a: Value, b: Value) -> bool:
    """Exact equality of two values, which may hold arrays or have no ``==``."""
    if isinstance(a, np.ndarray):
        return np.array_equal(a, b)
    if type(a) is tuple or (isinstance(a, tuple) and hasattr(a, "_fields")):
        return isinstance(b, tuple) and len(a) == len(b) and all(map(values_equal, a, b))
    equality: object = type(a).__eq__
    if type(a) is type(b) and equality is object.__eq__ and is_record_class(type(a)):
        left, right = get_fields(a), get_fields(b)
        if left and left.keys() == right.keys():
            return all(x is right[name] or values_equal(x, right[name]) for name, x in left.items())
    return bool(a == b)
