"""Python's operators on traced values, and the merging of the values of two branches."""

import enum
import operator
from functools import reduce
from types import BuiltinFunctionType, FunctionType, ModuleType

import numpy as np

from ..context import get_context
from ..symbols import Number, Symbol, Traced, TraceError, logical_not, select
from ..values import get_fields, is_record_class
from . import objects, scalars, vectors

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_CONSTANT_TYPES = (str, bytes, type(None), type, enum.Enum, range, slice)
_UNIQUE_TYPES = (type(None), type, enum.Enum, FunctionType, BuiltinFunctionType, ModuleType)


def is_number(value: Traced) -> bool:
    return scalars.is_real(value) or scalars.is_complex(value)


def to_mask(value: Traced) -> Number:
    """``bool(value)``."""
    if is_number(value):
        mask = scalars.compute_binary("ne", value, 0) if scalars.is_complex(value) else value
        return scalars.to_mask(mask) if type(mask) is Symbol else bool(mask)
    if type(value) is objects.Opaque or isinstance(value, vectors.Vector):
        raise TraceError(getattr(value, "reason", "the truth of an array"))
    if method := objects.get_special_method(value, "__bool__"):
        return to_mask(objects.call(method))
    if isinstance(value, _UNIQUE_TYPES) or (
        is_record_class(type(value)) and not hasattr(value, "__len__")
    ):
        return value is not None and bool(value)
    return to_mask(objects.get_length(value))


def compute_binary(op: str, a: Traced, b: Traced) -> Traced:
    """``operator.<op>(a, b)``."""
    if is_number(a) and is_number(b):
        return scalars.compute_binary(op, a, b)
    name = op.rstrip("_")
    attempts = [(a, f"__{name}__", b), (b, f"__{_MIRRORED.get(op, f'r{name}')}__", a)]
    if type(a) is not type(b) and isinstance(b, type(a)):
        attempts.reverse()
    elif type(a) is type(b) and op not in _MIRRORED:
        attempts.pop()
    for receiver, method_name, other in attempts:
        if method := objects.get_special_method(receiver, method_name):
            if (result := objects.call(method, other)) is not NotImplemented:
                return result
        elif isinstance(receiver, vectors.Vector):
            if op == "matmul":
                return vectors.FUNCTIONS[np.matmul](a, b)
            return vectors.map_elements(lambda x, y: vectors.compute_elementwise(op, x, y), a, b)
        elif op == "ne" and objects.get_special_method(receiver, "__eq__"):
            return logical_not(to_mask(compute_binary("eq", a, b)))
        elif receiver is a and _is_sequence(a) and _is_sequence(b):
            break
    return _compute_on_builtins(op, a, b)


def _is_sequence(value: Traced) -> bool:
    return isinstance(value, tuple) or type(value) is list


def _compute_on_builtins(op: str, a: Traced, b: Traced) -> Traced:
    for value in (a, b):
        if type(value) is objects.Opaque:
            raise TraceError(value.reason)
    if op == "mul" and _is_sequence(b):
        a, b = b, a
    is_list = type(a) is list
    if _is_sequence(a) and (type(b) is int or (_is_sequence(b) and is_list == (type(b) is list))):
        left = objects.get_items(a, is_lazy=False)
        right: Traced = b if type(b) is int else objects.get_items(b, is_lazy=False)
        if op in _MIRRORED and type(b) is not int:
            return _compare_sequences(op, left, right)
        items = getattr(operator, op)(left, right)
        if type(items) is list:
            return get_context().own(items) if is_list else objects.make_tuple(items)
    if all(isinstance(value, _CONSTANT_TYPES) or type(value) is int for value in (a, b)):
        return getattr(operator, op)(a, b)
    if op in ("eq", "ne") and any(value is None or type(value) is str for value in (a, b)):
        other = b if a is None or type(a) is str else a
        if is_number(other) or _is_sequence(other):
            return op == "ne"
    raise TraceError(f"{op} on a {type(a).__name__} and a {type(b).__name__}")


def _compare_sequences(op: str, a: list[Traced], b: list[Traced]) -> Number:
    result = getattr(operator, op)(len(a), len(b))
    for x, y in reversed(list(zip(a, b, strict=False))):
        is_equal = to_mask(compute_binary("eq", x, y))
        if op in ("eq", "ne"):
            result = is_equal & result if op == "eq" else logical_not(is_equal) | result
        else:
            result = select(is_equal, result, to_mask(compute_binary(op, x, y)))
    return result


def compute_in_place(op: str, a: Traced, b: Traced) -> Traced:
    """``a <op>= b``."""
    if method := objects.get_special_method(a, f"__i{op.rstrip('_')}__"):
        return objects.call(method, b)
    if type(a) is list:
        return objects.call(objects.get_attribute(a, {"add": "extend"}[op]), b) or a
    result = compute_binary(op, a, b)
    if not isinstance(a, vectors.Vector):
        return result
    a.set_item(..., result)
    return a


def compute_unary(op: str, value: Traced) -> Traced:
    if method := objects.get_special_method(value, f"__{op}__"):
        return objects.call(method)
    if isinstance(value, vectors.Vector):
        return vectors.map_elements(lambda x: scalars.compute_unary(op, x), value)
    if not is_number(value):
        raise TraceError(f"{op} on a {type(value).__name__}")
    return scalars.compute_unary(op, value)


def is_identical(a: Traced, b: Traced) -> bool:
    """``a is b``, where that does not depend on how a number or a value is stored."""
    for value, other in ((a, b), (b, a)):
        if type(value) is objects.Opaque:
            raise TraceError(value.reason)
        is_marker = type(value) in (object, sentinel) or value is NotImplemented
        is_flag = type(value) is bool and type(other) is not Symbol
        if type(other) is not objects.Opaque and (
            is_marker or is_flag or isinstance(value, _UNIQUE_TYPES)
        ):
            return a is b
    raise TraceError("a comparison with `is`, as stored numbers have no identity; use ==")


def contains(container: Traced, item: Traced) -> Number:
    if type(container) in (dict, set, frozenset, frozendict) and type(item) is not Symbol:
        return objects.check_key(item) in objects.read_contents(container)
    if type(container) is str or objects.get_special_method(container, "__contains__"):
        raise TraceError(f"`in` on a {type(container).__name__}")
    items = objects.get_items(container, is_lazy=False)
    return reduce(operator.or_, (to_mask(compute_binary("eq", x, item)) for x in items), False)


def merge(mask: Number, a: Traced, b: Traced) -> Traced:
    """``a if mask else b``. Raises ``TraceError`` if they differ in structure."""
    if type(mask) is not Symbol or a is b:
        return b if mask is False else a
    if is_number(a) and is_number(b):
        return scalars.merge_scalars(mask, a, b)
    if isinstance(a, vectors.Vector) and isinstance(b, vectors.Vector):
        return vectors.merge_vectors(mask, a, b)
    context, cls = get_context(), type(a)
    if cls is type(b) and _is_sequence(a) and len(a) == len(b):
        pairs = zip(objects.get_items(a), objects.get_items(b), strict=True)
        items = [merge(mask, x, y) for x, y in pairs]
        merged = context.own(items) if cls is list else objects.make_tuple(items, cls)
    elif cls is type(b) and is_record_class(cls) and __package__ not in cls.__module__:
        if get_fields(a).keys() != get_fields(b).keys():
            raise TraceError(f"a {cls.__name__} whose attributes depend on a branch")
        merged = objects.create_instance(cls)
        for name in get_fields(a):
            fields = objects.get_attribute(a, name), objects.get_attribute(b, name)
            object.__setattr__(merged, name, merge(mask, *fields))
    else:
        raise TraceError(
            f"a value that is a {cls.__name__} on one branch and a different "
            f"{type(b).__name__} on another"
        )
    for value in (a, b, merged):  # a mutation of one would not be seen in the others
        context.freeze(value)
    return merged


def find_extremum(op: str, items: list[Traced], key: Traced = None) -> Traced:
    """``max`` for the operator gt, and ``min`` for lt."""
    keys = items if key is None else [objects.call(key, item) for item in items]
    best = items[0], keys[0]
    for candidate in zip(items[1:], keys[1:], strict=True):
        best = merge(to_mask(compute_binary(op, candidate[1], best[1])), candidate, best)
    return best[0]


def sort_items(values: Traced, *, key: Traced = None, reverse: bool = False) -> list[Traced]:
    """``sorted``, as a stable sorting network."""
    items = objects.get_items(values, is_lazy=False)
    rows = [(item, item if key is None else objects.call(key, item)) for item in items]
    for end in range(1, len(rows)):
        for index in range(end, 0, -1):
            left, right = rows[index - 1 : index + 1]
            keys = (left[1], right[1]) if reverse else (right[1], left[1])
            swaps = to_mask(compute_binary("lt", *keys))
            rows[index - 1 : index + 1] = merge(swaps, right, left), merge(swaps, left, right)
    return get_context().own([item for item, _ in rows])
