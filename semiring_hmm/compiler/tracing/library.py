"""The library functions that the tracer models. A call to any other cannot be traced."""

import cmath
import heapq
import math
import operator
from collections.abc import Callable
from functools import cache, partial, reduce
from types import BuiltinFunctionType, FunctionType, SimpleNamespace, UnionType
from typing import cast

import numpy as np

from ..._util import numerics
from ..context import get_context, raise_if
from ..symbols import (
    LIBM_FUNCTIONS,
    Number,
    Symbol,
    Traced,
    TraceError,
    apply,
    is_finite,
    logical_not,
    to_float,
    with_kind,
)
from ..values import get_fields, is_record_class, values_equal
from . import objects, operators, scalars, vectors

COLLECTION_TYPES = (list, range, dict, frozendict, set, frozenset, str)
NAMESPACE_TYPES = (SimpleNamespace,)
BINARY_OPERATORS = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod"},
    **{"**": "pow", "@": "matmul", "&": "and_", "|": "or_", "^": "xor", "<<": "lshift"},
    **{">>": "rshift", "<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"},
}


def find_model(function: Traced) -> Callable[..., Traced] | None:
    if type(function) is FunctionType and vars(function).get("accepts_symbols"):
        return function
    if type(function) is operator.itemgetter and len(keys := function.__reduce__()[1]) == 1:
        return lambda value: objects.get_item(value, keys[0])
    if type(function) is operator.attrgetter and len(names := function.__reduce__()[1]) == 1:
        return lambda value: reduce(objects.get_attribute, names[0].split("."), value)
    if type(function) is BuiltinFunctionType and id(function.__self__) in _get_ufunc_ids():
        ufunc, is_reduce = cast(np.ufunc, function.__self__), function.__name__ == "reduce"
        return partial(vectors.reduce_elements, ufunc, axis=0) if is_reduce else None
    return _get_models().get(id(function))


@cache
def _get_ufunc_ids() -> set[int]:
    return set(map(id, vectors.UFUNCS))


def get_number_attribute(number: Number, name: str) -> Traced:
    parts = scalars.to_complex(number) if scalars.is_complex(number) else None
    if name in ("real", "imag"):
        return getattr(parts, name) if parts else number if name == "real" else 0.0
    if name == "conjugate":
        return vectors.Model(lambda: parts.conjugate() if parts else number)
    raise TraceError(f"the attribute {name} of a number")


def get_method(value: Traced, name: str) -> Traced:
    """A method of a built-in type, or None."""
    methods: dict[str, Callable[..., Traced]] = {}
    if type(value) is list:
        methods = {"append": lambda items, x: _extend(items, (x,)), "extend": _extend}
    elif type(value) in (dict, frozendict):
        methods = {
            "get": lambda mapping, key, default=None: get_dict_item(mapping, key, default),
            "items": lambda mapping: tuple(_get_dict_items(mapping)),
            "keys": lambda mapping: tuple(key for key, _ in _get_dict_items(mapping)),
            "values": lambda mapping: tuple(item for _, item in _get_dict_items(mapping)),
        }
    elif type(value) is np.ufunc and name == "reduce":
        return value.reduce
    elif name == "_replace" and _is_generated(value, name):
        methods = {name: _replace_fields}
    return vectors.Model(methods[name], value) if name in methods else None


def _is_generated(value: Traced, name: str) -> bool:
    method = objects.get_class_attribute(type(value), name)
    return type(method) is FunctionType and method.__module__ == "collections"


def _replace_fields(value: Traced, **changes: Traced) -> Traced:
    items = [changes.pop(name, item) for name, item in zip(value._fields, value, strict=True)]
    if changes:
        raise TraceError(f"_replace with the unknown field {next(iter(changes))}")
    return objects.make_tuple(items, type(value))


def _extend(items: list[Traced], more: Traced) -> None:
    if get_context().get_write_mask(items) is not True:
        raise TraceError("a list whose length depends on the values")
    items.extend(objects.get_items(more, is_lazy=False))


def _get_dict_items(mapping: Traced) -> list[tuple[Traced, Traced]]:
    contents = objects.read_contents(mapping)
    return [(key, objects.wrap_item(mapping, item)) for key, item in contents.items()]


def get_dict_item(mapping: Traced, key: Traced, *default: Traced) -> Traced:
    contents = objects.read_contents(mapping)
    if type(key) is not Symbol:
        is_present = objects.check_key(key) in contents or not default
        return objects.wrap_item(mapping, contents[key]) if is_present else default[0]
    if len(contents) > 256 or not all(type(known) in (int, bool) for known in contents):
        raise TraceError("a dict lookup by a computed key; use a NumPy array")
    rows = _get_dict_items(mapping)
    raise_if(not default and logical_not(operators.contains(tuple(contents), key)))
    result = default[0] if default else rows[0][1]
    for known, item in rows:
        result = operators.merge(to_float(key) == known, item, result)
    return result


def _is_instance(value: Traced, classes: Traced) -> bool:
    options = classes.__args__ if type(classes) is UnionType else classes
    if isinstance(value, vectors.Vector):
        return issubclass(np.ndarray, options)
    if type(value) in (objects.Opaque, objects.LazyItems):
        raise TraceError("isinstance on this value")
    if type(value) not in (Symbol, scalars.Complex):
        return issubclass(type(value), options)
    # Branches that give 0 and 0.5 merge into one float, so the answer must not tell types apart.
    kinds = (float, int, bool, value.kind) if type(value) is Symbol else (float, int, complex)
    if len(answers := {issubclass(kind, options) for kind in kinds}) > 1:
        raise TraceError("isinstance on a computed number")
    return answers.pop()


def _get_type(value: Traced) -> type:
    if not (isinstance(value, tuple) or is_record_class(type(value))) or (
        __package__.rpartition(".")[0] in type(value).__module__
    ):
        raise TraceError("type() of a number or an array")
    return type(value)


def _to_float(value: Traced = 0.0) -> Number:
    if method := objects.get_special_method(value, "__float__"):
        return objects.call(method)
    if not (scalars.is_real(value) or type(value) is str):
        raise TraceError(f"float() of a {type(value).__name__}")
    return with_kind(to_float(value), float)


def _build_math_function(op: str, raises: bool = True) -> Callable[..., Number]:
    def compute(*values: Traced) -> Number:
        if op == "log" and len(values) == 2:
            return scalars.compute_binary("truediv", *map(compute, values))
        if len(values) != (2 if op in ("pow", "hypot", "atan2", "copysign", "divide") else 1):
            raise TraceError(f"{op} of {len(values)} arguments")
        numbers = map(_to_float, values)
        return (
            scalars.compute_function(op, *numbers, raises=True) if raises else apply(op, *numbers)
        )

    return compute


def _build_extremum(op: str) -> Callable[..., Traced]:
    def find(*values: Traced, key: Traced = None) -> Traced:
        items = list(values) if len(values) > 1 else objects.get_items(values[0], is_lazy=False)
        return operators.find_extremum(op, items, key)

    return find


def _fold(function: Traced, values: Traced, *initial: Traced) -> Traced:
    return reduce(partial(objects.call, function), objects.get_items(values, False), *initial)


def _build_iterator(function: Callable[..., Traced]) -> Callable[..., Traced]:
    """A model of a function of iterables, which only regroups their items."""

    def iterate(*arguments: Traced, **keywords: Traced) -> Traced:
        def produce() -> list[Traced]:
            lists = [a if type(a) is int else objects.get_items(a) for a in arguments]
            return list(function(*lists, **keywords))

        return objects.LazyItems(produce)

    return iterate


def _map(function: Traced, *iterables: Traced, strict: bool = False) -> Traced:
    rows = _build_iterator(zip)(*iterables, strict=strict)
    return objects.LazyItems(
        lambda: [objects.call(function, *row) for row in objects.get_items(rows)]
    )


def _get_masks(values: Traced) -> list[Number]:
    return list(map(operators.to_mask, objects.get_items(values, False)))


def _are_values_equal(a: Traced, b: Traced) -> Number:
    if isinstance(a, vectors.Vector):
        return vectors.FUNCTIONS[np.array_equal](a, b)
    if isinstance(a, tuple):
        pairs = list(zip(a, b, strict=True))
    elif is_record_class(type(a)) and not operators.is_number(a):
        get = objects.get_attribute
        pairs = [(get(a, name), get(b, name)) for name in get_fields(a)]
    else:
        return operators.to_mask(operators.compute_binary("eq", a, b))
    return reduce(operator.and_, (_are_values_equal(x, y) for x, y in pairs))


@cache
def _get_models() -> dict[int, Callable[..., Traced]]:
    """By identity, as hashing a user's callable would run its code."""
    binary, sort = operators.compute_binary, operators.sort_items

    def own(items: list[Traced]) -> list[Traced]:
        return get_context().own(items)

    round_with = {name: partial(apply, name) for name in ("floor", "trunc", "rint")}
    math_names = (
        *LIBM_FUNCTIONS,
        "exp",
        "log",
        "log1p",
        "sqrt",
        "copysign",
        "erf",
        "erfc",
        "lgamma",
    )
    numerics_names = (
        "exp",
        "log",
        "log1p",
        "divide",
        "power_of_two",
        "power_of_half",
        "get_exponent",
        "detach",
    )
    models: dict[Traced, Callable[..., Traced]] = {
        **vectors.FUNCTIONS,
        **{getattr(math, op): _build_math_function(op) for op in math_names},
        **{getattr(numerics, op): _build_math_function(op, False) for op in numerics_names},
        **{getattr(operator, op): partial(binary, op) for op in BINARY_OPERATORS.values()},
        **{getattr(operator, op): partial(operators.compute_unary, op) for op in ("neg", "abs")},
        **{function: _build_iterator(function) for function in (zip, enumerate, reversed)},
        abs: partial(operators.compute_unary, "abs"),
        all: lambda values: reduce(operator.and_, _get_masks(values), True),
        any: lambda values: reduce(operator.or_, _get_masks(values), False),
        bool: operators.to_mask,
        complex: lambda real, imag=0.0: binary(
            "add", scalars.to_complex(real), scalars.Complex(0.0, _to_float(imag))
        ),
        divmod: lambda a, b: (binary("floordiv", a, b), binary("mod", a, b)),
        float: _to_float,
        getattr: objects.get_attribute,
        int: scalars.build_rounding(round_with["trunc"]),
        isinstance: _is_instance,
        len: objects.get_length,
        list: lambda values=(): own(objects.get_items(values, False)),
        map: _map,
        max: _build_extremum("gt"),
        min: _build_extremum("lt"),
        pow: partial(binary, "pow"),
        range: range,
        round: scalars.build_rounding(round_with["rint"]),
        sorted: sort,
        sum: lambda values, start=0: _fold(operator.add, values, start),
        tuple: lambda values=(): objects.make_tuple(objects.get_items(values, False)),
        type: _get_type,
        object.__new__: objects.create_instance,
        object.__setattr__: objects.set_attribute,
        tuple.__new__: lambda cls, values: objects.make_tuple(objects.get_items(values), cls),
        reduce: _fold,
        operator.getitem: objects.get_item,
        heapq.nlargest: lambda n, values, key=None: own(sort(values, key=key, reverse=True)[:n]),
        heapq.nsmallest: lambda n, values, key=None: own(sort(values, key=key)[:n]),
        math.ceil: scalars.build_rounding(lambda x: -apply("floor", -x)),
        math.fabs: _build_math_function("abs"),
        math.floor: scalars.build_rounding(round_with["floor"]),
        math.isfinite: lambda x: is_finite(_to_float(x)),
        math.isinf: lambda x: abs(_to_float(x)) == math.inf,
        math.isnan: lambda x: _to_float(x) != _to_float(x),
        math.prod: lambda values, start=1: _fold(operator.mul, values, start),
        math.trunc: scalars.build_rounding(round_with["trunc"]),
        cmath.exp: scalars.compute_complex_exp,
        cmath.rect: scalars.from_polar,
        values_equal: _are_values_equal,
    }
    return {id(function): model for function, model in models.items()}
