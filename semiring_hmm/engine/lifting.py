"""Gathers a problem's factors into tables, and lifts them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import Float64Array, Int32Array, Int64Array
from .._util.numerics import exp
from ..backends import Backend
from ..compiler.capture import Constants
from ..compiler.language import UNUSED
from ..compiler.values import ValueBuffer
from ..semiring import Factor, Names
from .algebras.algebra import Algebra
from .algebras.factors import make_factor
from .chunks import Tiling
from .kernels.lift import HAS_INVALID_SCORE, FactorArgs, LiftSpecialization, build_lift
from .problem import Problem
from .scores import SymbolScores, check_log_scores

_MIN_VECTOR_CELLS, _MIN_VECTOR_COLUMNS = 2048, 16
_MIN_LARGE_JOB_CELLS = 64
"""A smaller table costs a large job nothing, even in Python."""
_ZERO = np.zeros(1, np.int64)


@dataclass
class FactorTable:
    """Factors with a column for each arc or state, and a row for each symbol or position.

    Attributes:
        logs, probs: Shape (rows or 1, columns), in the same order.
        ends: The sources and targets of arcs; None for emissions.
        symbols, positions: One for each row, if ``lift`` may read them.
    """

    row_count: int
    logs: Float64Array
    probs: NDArray[Any] | None
    names: Names | None
    ends: tuple[Int32Array, Int32Array] | None = None
    symbols: Int64Array | None = None
    positions: Int64Array | None = None

    def get_factor(self, row: int, column: int) -> Factor:
        cell = row % len(self.logs), column
        log_prob = float(self.logs[cell])
        prob = exp(log_prob) if self.probs is None else self.probs.item(cell)
        position = 0 if self.positions is None else int(self.positions[row])
        if self.ends is not None:
            indices = int(self.ends[0][column]), int(self.ends[1][column])
        else:
            indices = 0 if self.symbols is None else int(self.symbols[row]), -1
        return make_factor(
            self.ends is None, prob, log_prob, position, column, *indices, self.names
        )


class LiftedTable(NamedTuple):
    """Values as [row][column], or transposed, and then at least a pack of zeros."""

    values: ValueBuffer
    row_stride: int
    column_stride: int
    underflow_free: bool
    shifts: Float64Array | None


def get_indices(count: int, backend: Backend) -> Int32Array:
    """``arange(count)``, which on the host is shared."""
    if backend.is_device:
        return backend.xp.arange(count, dtype=np.int32)  # type: ignore[no-any-return]
    return (
        _build_indices(count.bit_length())[:count]
        if count < 1 << 22
        else np.arange(count, dtype=np.int32)
    )


@cache
def _build_indices(bits: int) -> Int32Array:
    return np.arange(1 << bits, dtype=np.int32)


def lift_table(
    algebra: Algebra,
    backend: Backend,
    table: FactorTable,
    padding: int,
    is_shifted: bool = False,
    may_transpose: bool = False,
    row_padding: int = 0,
    is_large_job: bool = False,
    specializes: bool = False,
) -> LiftedTable:
    """``padding`` zeros follow the table, and ``row_padding`` undefined values follow each row."""
    logs, row_count = table.logs, table.row_count
    column_count = logs.shape[1]
    size = row_count * (column_count + row_padding)
    tiling, strides = Tiling(1, 1), (column_count + row_padding, 1)
    if size >= _MIN_VECTOR_CELLS or backend.is_device:
        has_row_lanes = column_count < _MIN_VECTOR_COLUMNS or (
            may_transpose and not logs.flags.c_contiguous
        )
        tiling = Tiling(backend.lane_count, 1) if has_row_lanes else Tiling(1, backend.vector_width)
        strides = (1, row_count) if has_row_lanes and may_transpose else strides
    out = backend.allocate_values(algebra.value_type, size + padding)
    if padding:
        out[:, size:] = backend.from_host(algebra.constants[:, :1])
    shifts = backend.allocate(row_count) if is_shifted else None
    symbols, positions = table.symbols, table.positions
    sources, targets = table.ends or (UNUSED, UNUSED)
    args = FactorArgs(
        logs=logs,
        probs=UNUSED if table.probs is None else table.probs,
        row_count=row_count,
        column_count=column_count,
        row_stride=logs.strides[0] // 8 * (len(logs) > 1),
        column_stride=logs.strides[1] // 8,
        indices=get_indices(column_count, backend),
        sources=sources,
        targets=targets,
        symbols=_ZERO if symbols is None else symbols,
        symbol_step=symbols is not None,
        positions=_ZERO if positions is None else positions,
        position_step=positions is not None,
        names=UNUSED if table.names is None else table.names,
        out=out,
        out_row_stride=strides[0],
        out_column_stride=strides[1],
        shifts=UNUSED if shifts is None else shifts,
    )
    specialization = LiftSpecialization(
        table.ends is None, table.probs is not None, is_shifted, tiling
    )
    constants = _get_constants(args) if specializes and size >= _MIN_VECTOR_CELLS else ()
    kernel = algebra.get_kernel(backend, build_lift, algebra, specialization, constants=constants)
    if is_large_job and size >= _MIN_LARGE_JOB_CELLS:
        kernel.note_large_job()
    flags = kernel(12 * size, args)
    if flags >= HAS_INVALID_SCORE:
        check_log_scores(
            backend.to_host(logs),
            table.names.states if table.names else range(column_count),
            symbols,
        )
    return LiftedTable(out, *strides, not flags, shifts)


def _get_constants(args: FactorArgs) -> Constants:
    """The sizes that follow from the number of columns, in a table with more rows than that."""
    names = "column_count", "row_stride", "column_stride", "out_row_stride", "out_column_stride"
    sizes = ((name, getattr(args, name)) for name in names)
    return tuple(item for item in sizes if item[1] <= args.column_count)


def get_arc_factors(problem: Problem, uses_fractions: bool) -> FactorTable:
    """A row for each row of the weights."""
    weights = problem.weights
    probs: Any = weights.fractions if uses_fractions else weights.probs
    if weights.variation is None:
        return FactorTable(
            1,
            weights.logs[None],
            probs[None],
            Names(weights.names),
            (weights.sources, weights.targets),
        )
    return FactorTable(
        len(probs), weights.logs, probs, Names(weights.names), (weights.sources, weights.targets)
    )


def get_symbol_factors(problem: Problem, symbols: Any, uses_fractions: bool) -> FactorTable:
    """A row for each of these codes, given as an array or a slice."""
    assert isinstance(problem.scores, SymbolScores)
    table = problem.scores.table
    probs: Any = table.fractions if uses_fractions else table.probs
    codes = np.arange(symbols.stop) if isinstance(symbols, slice) else symbols.astype(np.int64)
    logs = np.ascontiguousarray(table.logs[symbols])
    names = Names(problem.weights.names, table.symbols)
    return FactorTable(len(codes), logs, np.ascontiguousarray(probs[symbols]), names, None, codes)


def sample_factors(problem: Problem, uses_fractions: bool) -> Iterator[Factor]:
    """A few real factors, from which to learn what a semiring's values look like."""
    tables, scores = [get_arc_factors(problem, uses_fractions)], problem.scores
    if isinstance(scores, SymbolScores):
        tables.append(get_symbol_factors(problem, scores.codes[:1], uses_fractions))
    elif len(scores):
        logs = problem.backend.to_host(scores.get_logs(slice(0, 1)))
        tables.append(
            FactorTable(
                1,
                logs,
                None,
                Names(problem.weights.names, problem.observed.get_symbols()),
                None,
                problem.observed.get_symbol_indices(slice(0, 1)),
            )
        )
    for table in tables:
        columns = np.flatnonzero(np.isfinite(table.logs[:1, :4096])).tolist()
        for column in sorted({*columns[:: len(columns) // 3 + 1], *columns[-1:]}):
            yield table.get_factor(0, column)
