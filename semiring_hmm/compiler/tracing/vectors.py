"""Small NumPy arrays, as one symbolic number for each element."""

import math
import operator
from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.numerics import LOG_2
from ..context import get_context, raise_if
from ..symbols import (
    LIBM_FUNCTIONS,
    Number,
    Symbol,
    TraceError,
    apply,
    get_kind,
    is_finite,
    logical_not,
    maximum,
    select,
    to_float,
    with_kind,
)
from ..values import MAX_EXACT_INTEGER, MAX_PLANES
from . import objects, operators, scalars
from .scalars import compute_binary, compute_function, merge_scalars, to_mask

type Cells = NDArray[np.object_]
MAX_ELEMENTS = 16 * MAX_PLANES


class Vector:
    """An array of symbolic numbers, whose kinds are all the same NumPy type."""

    def __init__(self, cells: Cells) -> None:
        self._cells, self.shape = cells, cells.shape

    @property
    def cells(self) -> Cells:
        get_context().is_owned(_get_base(self._cells))  # records the read
        return self._cells

    def get_item(self, index: Any) -> Any:
        first, *rest = indices = index if type(index) is tuple and index else (index,)
        if not any(type(item) is Symbol for item in indices):
            return _wrap_cells(self.cells[_to_constant_index(index)])
        if type(first) is Symbol:
            item = select_item(list(self.cells), first, _merge_cells)
            if len(self.shape) > 1:  # NumPy would give a view, and this is a copy
                self.freeze()
            return Vector(item).get_item(tuple(rest)) if rest else _wrap_cells(item)
        if type(first) is int:
            return Vector(self.cells[first]).get_item(tuple(rest))
        raise TraceError("a slice before a computed index")

    def freeze(self) -> None:
        get_context().freeze(_get_base(self.cells))

    def set_item(self, index: Any, value: Any) -> None:
        mask = get_context().get_write_mask(_get_base(self.cells))
        cells = _convert(to_cells(value), get_kind(self.cells.flat[0]))
        first, *rest = index if type(index) is tuple else (index,)
        targets = [(mask, index)]
        if type(first) is Symbol:
            row = normalize_index(first, len(self.cells))
            targets = [(mask & (row == i), (i, *rest)) for i in range(len(self.cells))]
        for is_target, key in targets:
            key = _to_constant_index(key)
            self.cells[key] = _merge_cells(is_target, cells, self.cells[key])


class Table(Vector):
    """A captured array, or a row of one. An element is loaded when it is used."""

    def __init__(self, array: NDArray[Any], shape: tuple[int, ...], offset: Number = 0.0) -> None:
        self.array, self.shape, self.offset = array, shape, offset

    @classmethod
    def from_array(cls, array: NDArray[Any]) -> Table:
        if array.dtype.kind not in "fiub" or array.dtype.itemsize > 8 or not array.size:
            raise TraceError(f"an array of {array.dtype} with shape {array.shape}")
        return cls(array, array.shape)

    @cached_property
    def cells(self) -> Cells:
        if (size := math.prod(self.shape)) > MAX_ELEMENTS:
            raise TraceError(f"an operation on a whole array of {size:,} elements")
        return np.fromiter(map(self._load, range(size)), object).reshape(self.shape)

    def get_item(self, index: Any) -> Any:
        first, *rest = index if type(index) is tuple and index else (index,)
        if not (type(first) is Symbol or type(first) in (int, np.int64)):
            return super().get_item(index)
        offset = self.offset + normalize_index(first, self.shape[0]) * math.prod(self.shape[1:])
        row = Table(self.array, self.shape[1:], offset)
        return row.get_item(tuple(rest)) if rest else row if row.shape else row._load(0)

    def _load(self, index: int) -> Number:
        number, dtype = Symbol("lookup", (self.array, self.offset + index)), self.array.dtype
        if dtype.kind in "iu" and dtype.itemsize == 8:
            raise_if(abs(number) >= MAX_EXACT_INTEGER)
        return with_kind(number != 0 if dtype.kind == "b" else number, dtype.type)


def normalize_index(index: Number, length: int) -> Number:
    """A Python index as an offset from the start."""
    if not scalars.is_integer(index) or get_kind(index) is np.bool_:
        raise TraceError(f"an index of type {get_kind(index).__name__}")
    x = to_float(index)
    raise_if((x < -length) | (x >= length))
    return select(x < 0, x + length, x)


def select_item(items: list[Any], index: Symbol, merge: Callable[..., Any]) -> Any:
    """``items[index]``, as a chain of selections."""
    offset, result = normalize_index(index, len(items)), items[0]
    for position, item in enumerate(items[1:], 1):
        result = merge(offset == position, item, result)
    return result


def _to_constant_index(index: Any) -> Any:
    if type(index) is tuple:
        return tuple(map(_to_constant_index, index))
    return np.array(index.cells.tolist()) if isinstance(index, Vector) else index


def _get_base(cells: Cells) -> Cells:
    return cells if cells.base is None else _get_base(cells.base)


def _wrap_cells(result: Any) -> Any:
    return Vector(result) if isinstance(result, np.ndarray) else result


def _wrap_new(result: Any) -> Any:
    if isinstance(result, np.ndarray) and not result.ndim:
        return result.item()
    if isinstance(result, np.ndarray):
        if result.size > MAX_ELEMENTS:
            raise TraceError(f"an array of {result.size:,} elements")
        get_context().own(_get_base(result))
    return _wrap_cells(result)


def _box(value: Any) -> Cells:
    """An array that holds NumPy scalars as they are; ``np.array`` would unwrap them."""
    if isinstance(value, np.ndarray):
        return value
    cells = np.empty((), object)
    cells[()] = value
    return cells


def map_cells(function: Callable[..., Number], *arrays: Any) -> Any:
    return np.frompyfunc(function, len(arrays), 1)(*map(_box, arrays))


def _merge_cells(mask: Number, a: Any, b: Any) -> Any:
    if type(mask) is not Symbol:
        return map_cells(lambda x, y: x if mask else y, a, b)
    return map_cells(partial(merge_scalars, mask), a, b)


def merge_vectors(mask: Number, a: Vector, b: Vector) -> Vector:
    if a.shape != b.shape:
        raise TraceError(f"arrays of shapes {a.shape} and {b.shape} on different branches")
    a.freeze()
    b.freeze()
    return Vector(_merge_cells(mask, a.cells, b.cells))


def to_cells(value: Any) -> Cells:
    """What ``np.asarray`` makes of a vector, a scalar or nested sequences."""
    if isinstance(value, Vector):
        return value.cells
    if scalars.is_real(value) or scalars.is_complex(value):
        return _box(value)
    if not (isinstance(value, tuple) or type(value) in (list, range)):
        raise TraceError(f"an array made from a {type(value).__name__}")
    cells = np.stack([to_cells(item) for item in objects.get_items(value, is_lazy=False)])
    return _convert(cells, None)


def _convert(cells: Any, kind: Any) -> Cells:
    """``astype``, where it loses nothing. With no ``kind``, to the elements' common type."""
    cells = _box(cells)
    kinds = set(map(get_kind, cells.flat))
    kind = (np.result_type(*kinds) if kind is None else np.dtype(kind)).type
    if kind not in (np.float64, np.int64, np.bool_) or not all(np.can_cast(k, kind) for k in kinds):
        raise TraceError(f"a conversion to {kind.__name__}")
    return _box(map_cells(lambda x: with_kind(x if kind is np.bool_ else to_float(x), kind), cells))


def map_elements(function: Callable[..., Number], *values: Any) -> Any:
    """An elementwise NumPy function."""
    return _wrap_new(map_cells(function, *map(to_cells, values)))


def _to_numpy(number: Number) -> Number:
    kinds = {float: np.float64, int: np.int64, bool: np.bool_}
    return with_kind(number, kinds[get_kind(number)]) if get_kind(number) in kinds else number


def compute_elementwise(op: str, a: Number, b: Number) -> Number:
    if not any(issubclass(get_kind(number), np.generic) for number in (a, b)):
        a = _to_numpy(a)
    return compute_binary(op, a, b, raises=False)


def _build_float_function(op: str) -> Callable[..., Number]:
    def compute(*numbers: Number) -> Number:
        if op == "exp" and scalars.is_complex(numbers[0]):
            return scalars.compute_complex_exp(numbers[0])
        scalars.get_result_kind(*map(_to_numpy, numbers))
        if op in ("floor", "trunc") and scalars.is_integer(numbers[0]):
            return _to_numpy(numbers[0])
        return with_kind(compute_function(op, *numbers, raises=False), np.float64)

    return compute


def _build_extremum(op: str) -> Callable[[Number, Number], Number]:
    def choose(a: Number, b: Number) -> Number:
        is_first = to_mask(compute_binary(op, a, b)) | to_mask(compute_binary("ne", a, a))
        return _box(_merge_cells(is_first, _to_numpy(a), _to_numpy(b))).item()

    return choose


def _add_logs(a: Number, b: Number) -> Number:
    scalars.get_result_kind(_to_numpy(a), _to_numpy(b))
    x, y = to_float(a), to_float(b)
    growth = apply("log1p", apply("exp", select(x == y, 0.0, -abs(x - y))))
    return with_kind(maximum(x, y) + growth, np.float64)


def _build_predicate(test: Callable[..., Number]) -> Callable[..., Number]:
    return lambda *numbers: with_kind(test(*map(to_float, numbers)), np.bool_)


_OPERATORS: dict[Any, str] = {
    **{np.add: "add", np.subtract: "sub", np.multiply: "mul", np.divide: "truediv"},
    **{np.power: "pow", np.mod: "mod", np.floor_divide: "floordiv", np.less: "lt"},
    **{np.less_equal: "le", np.greater: "gt", np.greater_equal: "ge", np.equal: "eq"},
    np.not_equal: "ne",
}
_FLOAT_FUNCTIONS = {*LIBM_FUNCTIONS, "exp", "log", "log1p", "sqrt", "floor", "trunc", "rint"}
UFUNCS: dict[Any, Callable[..., Number]] = {
    **{getattr(np, name): _build_float_function(name) for name in _FLOAT_FUNCTIONS},
    **{ufunc: partial(compute_elementwise, op) for ufunc, op in _OPERATORS.items()},
    np.maximum: _build_extremum("gt"),
    np.minimum: _build_extremum("lt"),
    np.logaddexp: _add_logs,
    np.logaddexp2: lambda a, b: _add_logs(a * LOG_2, b * LOG_2) / LOG_2,
    np.negative: lambda x: scalars.compute_unary("neg", _to_numpy(x)),
    np.abs: lambda x: scalars.compute_unary("abs", _to_numpy(x)),
    np.square: lambda x: compute_elementwise("mul", x, x),
    np.isfinite: _build_predicate(is_finite),
    np.isinf: _build_predicate(lambda x: abs(x) == math.inf),
    np.isnan: _build_predicate(lambda x: x != x),
    np.logical_and: _build_predicate(lambda x, y: (x != 0) & (y != 0)),
    np.logical_or: _build_predicate(lambda x, y: (x != 0) | (y != 0)),
    np.logical_not: _build_predicate(lambda x: logical_not(x != 0)),
}


def reduce_elements(
    ufunc: np.ufunc, value: Any, axis: int | None = None, *, keepdims: bool = False
) -> Any:
    cells = to_cells(value)
    if ufunc in (np.logical_and, np.logical_or):
        cells = map_cells(lambda x: with_kind(to_mask(x), np.bool_), cells)
    elif ufunc in (np.add, np.multiply) and scalars.is_integer(cells.flat[0]):
        cells = _convert(cells, np.int64)
    rows = np.moveaxis(cells if axis is not None else np.ravel(cells), axis or 0, 0)
    result = _box(reduce(partial(map_cells, UFUNCS[ufunc]), rows)).copy()
    if keepdims:
        result = np.expand_dims(result, tuple(range(cells.ndim)) if axis is None else axis)
    return _wrap_new(result)


def _build_linear(function: Callable[..., Any], array_count: int = 1) -> Callable[..., Any]:
    """A function that only moves, adds and multiplies floats, which NumPy does on symbols too."""

    def compute(*arguments: Any, **keywords: Any) -> Any:
        if not keywords.keys() <= {"axis", "mode", "k"}:
            raise TraceError(f"{function.__name__} with {', '.join(keywords)}")
        if array_count:
            arrays: list[Any] = [to_cells(value) for value in arguments[:array_count]]
        else:
            arrays = [[to_cells(value) for value in arguments[0]]]
        operands = arrays if array_count else arrays[0]
        if np.result_type(*(get_kind(cells.flat[0]) for cells in operands)) != np.float64:
            raise TraceError(f"{function.__name__} on arrays that are not float64")
        for index, cells in enumerate(operands):
            operands[index] = _box(map_cells(to_float, cells))
        result = function(*arrays, *arguments[array_count or 1 :], **keywords)
        converted = _convert(result, np.float64)
        if function not in (np.diag, np.flip):
            return _wrap_new(converted)
        Vector(to_cells(arguments[0])).freeze()  # NumPy would give a view, and this is a copy
        return Vector(converted)

    return compute


def _build_constructor(function: Callable[..., Any]) -> Callable[..., Any]:
    def construct(*arguments: Any, **keywords: Any) -> Any:
        array = function(*arguments, **keywords)
        return _wrap_new(np.fromiter(array.flat, object, array.size).reshape(array.shape))

    return construct


def _make_array(value: Any, dtype: Any = None) -> Any:
    return _wrap_new(_convert(to_cells(value), dtype))


def _make_full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return _wrap_new(_convert(np.broadcast_to(to_cells(fill_value), shape), dtype))


def _make_like(like: Any, fill_value: Any) -> Any:
    cells = to_cells(like)
    return _make_full(cells.shape, fill_value, get_kind(cells.flat[0]))


def _sort_elements(value: Any) -> Any:
    if (cells := to_cells(value)).ndim != 1:
        raise TraceError(f"sort on shape {cells.shape}")
    return _make_array(tuple(operators.sort_items(tuple(cells))))


def _are_arrays_equal(a: Any, b: Any) -> Number:
    x, y = to_cells(a), to_cells(b)
    pairs = zip(x.flat, y.flat, strict=False)
    masks = (to_mask(compute_binary("eq", *pair)) for pair in pairs)
    return x.shape == y.shape and reduce(operator.and_, masks)


def _choose_elements(condition: Any, a: Any, b: Any) -> Any:
    def choose(mask: Number, x: Number, y: Number) -> Number:
        kind = scalars.get_result_kind(_to_numpy(x), _to_numpy(y))
        return with_kind(select(to_mask(mask), to_float(x), to_float(y)), kind)

    return map_elements(choose, condition, a, b)


def _build_view(function: Callable[..., Cells]) -> Callable[..., Any]:
    return lambda value, *arguments: Vector(function(to_cells(value), *arguments))


_REDUCTIONS = {np.sum: np.add, np.prod: np.multiply, np.max: np.maximum, np.min: np.minimum}
_REDUCTIONS |= {np.all: np.logical_and, np.any: np.logical_or}
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{ufunc: partial(map_elements, function) for ufunc, function in UFUNCS.items()},
    **{function: partial(reduce_elements, ufunc) for function, ufunc in _REDUCTIONS.items()},
    **{f: _build_linear(f, 0) for f in (np.concatenate, np.stack, np.hstack, np.vstack)},
    **{f: _build_linear(f) for f in (np.roll, np.flip, np.cumsum, np.trace, np.diag, np.tile)},
    **{f: _build_linear(f, 2) for f in (np.dot, np.matmul, np.outer, np.convolve, np.append)},
    **{f: _build_constructor(f) for f in (np.zeros, np.ones, np.eye, np.identity, np.arange)},
    **{f: _build_view(f) for f in (np.reshape, np.ravel, np.transpose)},
    np.empty: _build_constructor(np.zeros),
    np.array: _make_array,
    np.asarray: lambda x: x if isinstance(x, Vector) else _make_array(x),
    np.copy: _make_array,
    np.astype: _make_array,
    np.full: _make_full,
    np.full_like: _make_like,
    np.zeros_like: lambda like: _make_like(like, False),
    np.empty_like: lambda like: _make_like(like, False),
    np.ones_like: lambda like: _make_like(like, True),
    np.float64: lambda x: with_kind(to_float(x), np.float64),
    np.sort: _sort_elements,
    np.where: _choose_elements,
    np.array_equal: _are_arrays_equal,
    np.clip: lambda x, low, high: FUNCTIONS[np.minimum](FUNCTIONS[np.maximum](x, low), high),
}
"""A model of each NumPy function that can be traced."""
_METHODS = ("sum", "prod", "max", "min", "all", "any", "copy", "astype", "dot", "ravel", "cumsum")


class Model:
    """A callable that the tracer runs directly."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.call = partial(function, *arguments)


def get_attribute(vector: Vector, name: str) -> Any:
    if name in _METHODS:
        return Model(FUNCTIONS[getattr(np, name)], vector)
    if name == "reshape":
        return Model(lambda *shape: Vector(vector.cells.reshape(*shape)))
    if name == "T":
        return Vector(vector.cells.T)
    sizes = {"shape": vector.shape, "ndim": len(vector.shape), "size": math.prod(vector.shape)}
    if name not in sizes:
        raise TraceError(f"ndarray.{name}")
    return sizes[name]
