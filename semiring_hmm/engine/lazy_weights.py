"""Varying weights that are computed from a few parameters, for the rows that are read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._util.arrays import Float64Array, IntArray
from .._util.memory import require_memory
from ..backends import Backend
from ..compiler.values import ValueBuffer, ValueType
from .algebras.analysis import SemiringAnalysis
from .algebras.factors import LOG_PROB, POSITION, PROB
from .problem import Weights
from .topology import ONE, ZERO

type RowFunction = Callable[[IntArray], Float64Array]
"""From row indices to shape (2, rows, columns): weights, and then their logarithms."""
type Formula = Callable[[Float64Array, IntArray], Float64Array]
"""From the result of a `RowFunction`, and indices (..., columns) into it, to such a result."""

_BLOCK_CELLS = 1 << 17
"""The most weights that are computed at once, or stored."""
_MIN_RUN_LENGTH = 128


@dataclass(frozen=True, eq=False)
class LazyWeights:
    """A read-only array (rows, arcs), as `Weights.probs` or `given_logs`.

    Its item `[i, arc]` is `compute(rows)[plane, i, columns[arc]]`. A selection of rows is lazy too.
    """

    compute: RowFunction
    rows: IntArray
    columns: IntArray
    plane: int = 0
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.columns)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, tuple):
            selection = replace(self, rows=np.atleast_1d(rows := self.rows[key]))
            return selection if rows.ndim else np.asarray(selection)[0]
        if not isinstance(key[0], np.ndarray):
            return np.asarray(self[key[0]])[..., key[1]]
        rows, columns = np.broadcast_arrays(self.rows[key[0]], self.columns[key[1]])
        items, step = np.empty(rows.shape), _BLOCK_CELLS // (self.columns.max(initial=0) + 1) + 1
        for first in range(0, rows.shape[-1], step):
            block = np.s_[..., first : first + step]
            distinct, indices = np.unique(rows[block], return_inverse=True)
            items[block] = self.compute(distinct)[self.plane, indices, columns[block]]
        return items

    def item(self, index: int | tuple[int, int]) -> float:
        row, arc = index if isinstance(index, tuple) else divmod(index, len(self.columns))
        return float(self.compute(self.rows[[row]])[self.plane, 0, self.columns[arc]])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Float64Array:
        require_memory(32 * self.size, "a weight for each position and arc")
        return np.asarray(self.compute(self.rows)[self.plane].take(self.columns, axis=1), dtype)

    def compute_planes(self, rows: IntArray | slice) -> Float64Array:
        """Return shape (2, rows, columns). It is a `RowFunction`."""
        return np.ascontiguousarray(self.compute(self.rows[rows]))


def read_rows(probs: Any, logs: Any, rows: IntArray | slice, by_column: bool) -> Sequence[Any]:
    """Return those rows of varying weights. With `by_column`, lazy ones are not spread to arcs."""
    if not isinstance(probs, LazyWeights):
        return probs[rows], logs[rows]
    planes = probs.compute_planes(rows)
    return list(planes if by_column else planes.take(probs.columns, axis=2))


def get_shared_columns(weights: Weights, analysis: SemiringAnalysis) -> IntArray | None:
    """Return the column of each arc, then of ZERO and ONE, if one lift can serve each column."""
    if not isinstance(table := weights.probs, LazyWeights) or not analysis.lifts:
        return None
    reads_arc = analysis.lifts[False].program.used_inputs - {PROB, LOG_PROB, POSITION}
    return None if reads_arc else np.append(table.columns, [ZERO, ONE])


def gather_columns(
    backend: Backend, value_type: ValueType, values: ValueBuffer, indices: NDArray[np.intp]
) -> ValueBuffer:
    """Return `backend.gather(values, indices)`, faster if `indices` has long runs of one value."""
    starts = np.flatnonzero(np.diff(indices, prepend=ZERO - 1)).tolist()
    if len(starts) * _MIN_RUN_LENGTH > len(indices):
        return backend.gather(values, indices)
    result = backend.allocate_values(value_type, values.shape[1] * len(indices))
    rows = result.reshape(*values.shape[:2], -1)
    for start, stop in pairwise([*starts, len(indices)]):
        rows[:, :, start:stop] = values[:, :, indices.item(start), None]
    return result


def to_lazy(weights: Weights, row_count: int) -> LazyWeights:
    """Return `weights` in lazy form. Constant ones are repeated `row_count` times."""
    if isinstance(weights.probs, LazyWeights):
        return weights.probs
    planes = np.stack([weights.probs, weights.logs])
    if weights.variation:
        compute = partial(np.take, planes, axis=1)
        return LazyWeights(compute, np.arange(planes.shape[1]), np.arange(planes.shape[2]))
    _, firsts, columns = np.unique(planes[1], return_index=True, return_inverse=True)
    compute = partial(np.take, planes[:, None, firsts], axis=1, mode="clip")
    return LazyWeights(compute, np.arange(row_count), columns)


def from_lazy(weights: Weights, table: LazyWeights) -> Weights:
    """Return the arcs of `weights`, with the values of `table`."""
    if len(table) * (table.columns.max(initial=0) + 1) <= _BLOCK_CELLS:
        compute = partial(np.take, table.compute_planes(slice(None)), axis=1)
        table = LazyWeights(compute, np.arange(len(table)), table.columns)
    probs: Any = table
    logs: Any = replace(table, plane=1)
    return replace(weights, probs=probs, fractions=None, given_logs=logs)


def find_distinct_columns(indices: IntArray) -> tuple[IntArray, IntArray]:
    """Return the sorted distinct columns of `indices`, and the index of each column among them."""
    firsts = inverse = np.zeros(indices.shape[-1], np.intp)
    for row in indices.reshape(np.prod(indices.shape[:-1], dtype=int), -1):
        keys = inverse * (int(row.max(initial=0)) - ZERO + 1) + (row - ZERO)
        _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return indices[..., firsts], inverse


def derive_weights(weights: Weights, formula: Formula, arcs: IntArray) -> Weights:
    """Return a weight for each column of `arcs`, by `formula`. It is lazy if `weights` varies.

    `arcs` holds arc indices, ZERO and ONE. The result keeps the names and ends of `weights`.
    """
    if weights.variation is None:
        planes = np.stack([weights.probs, weights.logs])[:, None]
        probs, logs = formula(append_constants(planes), arcs)[:, 0]
        return replace(weights, probs=probs, fractions=None, given_logs=logs)
    source = to_lazy(weights, 0)
    indices, columns = find_distinct_columns(np.append(source.columns, [ZERO, ONE])[arcs])
    compute = partial(_apply_formula, formula, source, indices)
    return from_lazy(weights, LazyWeights(compute, np.arange(len(source)), columns))


def _apply_formula(
    formula: Formula, source: LazyWeights, indices: IntArray, rows: IntArray
) -> Float64Array:
    return formula(append_constants(source.compute_planes(rows)), indices)


def append_constants(planes: Float64Array) -> Float64Array:
    """Return `planes` (2, rows, columns) with the columns that ZERO and ONE index."""
    constants = np.broadcast_to([[[0.0, 1.0]], [[-np.inf, 0.0]]], (2, planes.shape[1], 2))
    return np.concatenate([planes, constants], axis=2)


def take_logs(weights: Weights, rows: IntArray | None, arcs: NDArray[Any]) -> Float64Array:
    """Return the log weights of `arcs` (..., steps), or ZERO or ONE, in `rows` (steps,) if any."""
    if rows is None or not len(weights.sources):
        return np.append(weights.logs, [-np.inf, 0.0]).take(arcs, mode="wrap")
    logs = weights.logs[rows, np.maximum(arcs, 0)]
    return np.where(arcs >= 0, logs, np.where(arcs == ONE, 0.0, -np.inf))
