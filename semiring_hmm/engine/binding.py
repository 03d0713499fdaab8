"""A problem bound to one algebra: its layouts, and its factors as values."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import Float64Array
from ..backends import PYTHON, Kernel
from ..backends import kernel as kernels
from ..compiler.capture import Constants
from ..compiler.symbols import ScalingRangeError
from ..compiler.values import FLOAT, ValueBuffer, ValueType
from ..semiring import Names
from .algebras.algebra import Algebra
from .algebras.analysis import SemiringAnalysis
from .algebras.factors import PROB
from .algebras.selection import AlgebraChoice
from .chunks import Chunk, ChunkArgs, Tiling
from .closure import close_cycles
from .cycles import Cycle
from .kernels.maps import RangeSumArgs, build_range_sum
from .layout import Layout, choose_operator
from .lazy_weights import gather_columns, get_shared_columns, read_rows
from .lifting import (
    FactorTable,
    LiftedTable,
    get_arc_factors,
    get_indices,
    get_symbol_factors,
    lift_table,
)
from .problem import Problem
from .rows import take_rows
from .scores import LabelScores, SymbolScores

MAX_TINY_OPS = 20_000
"""A smaller job is not vectorized: packs are slow in Python, and gain nothing on a call's cost."""
MAX_SPECIALIZED_STATES, SPECIALIZATION_POSITIONS = 24, 4_000_000
"""With few states, loop counters cost as much as the arcs. After this many positions, kernels are
compiled for the number of states, which unrolls those loops."""


class WeightOrder(Protocol):
    gather_indices: NDArray[np.intp]


class ArcWeights(NamedTuple):
    """Lifted arcs in some order. The two strides are 0 unless the weights vary."""

    values: ValueBuffer
    per_boundary: int
    per_group: int
    underflow_free: bool


class LoadedChunk(NamedTuple):
    """A chunk with its lifted emissions, from each row of which a shift may have been removed."""

    chunk: Chunk
    args: ChunkArgs
    underflow_free: bool
    shifts: Float64Array | None


def _interleave_weights(weights: ArcWeights, chunk: Chunk) -> ArcWeights:
    """From a row for each segment, to [group][weight][lane]. Spare lanes repeat the last row."""
    planes, lanes = len(weights.values), chunk.lane_count
    rows = weights.values.reshape(planes, chunk.segment_count, -1)
    if spare_count := chunk.group_count * lanes - chunk.segment_count:
        rows = np.pad(rows, ((0, 0), (0, spare_count), (0, 0)), "edge")
    values = rows.reshape(planes, chunk.group_count, lanes, -1).swapaxes(2, 3)
    return weights._replace(
        values=np.ascontiguousarray(values).reshape(planes, -1), per_group=weights.per_group * lanes
    )


class Binding:
    """Lifts each factor as seldom as the semiring's analysis allows.

    Attributes:
        weights_vary: Whether the lifted arcs differ between boundaries or between sequences.
        lifts_by_symbol: Whether each symbol is lifted once, as opposed to each position.
        workspaces: What readers keep from one call to the next. It depends on the topology alone.
    """

    def __init__(
        self, problem: Problem, analysis: SemiringAnalysis, choice: AlgebraChoice, algebra: Algebra
    ) -> None:
        self.analysis, self.choice, self.algebra = analysis, choice, algebra
        self._arcs_are_positional, self._emissions_are_positional = analysis.is_positional
        self.backend = problem.backend if choice.reason is None else PYTHON
        self.uses_threads = self.backend.compiles and not self.backend.is_device
        self._tables: dict[Any, Any] = {}
        self.workspaces: dict[Any, Any] = {}
        self.set_problem(problem)

    def set_problem(self, problem: Problem) -> None:
        if self._arcs_are_positional and problem.weights.variation == "sequence":
            problem = replace(problem, weights=problem.get_weights_by_boundary())
        self.problem, scores, length = problem, problem.scores, problem.offsets.item(-1)
        self.uses_fractions = (
            self.choice.takes_fractions and problem.is_exact and self.analysis.reads_field(PROB)
        )
        self.lift_backend = (
            self.backend if self.analysis.lifts and not self.uses_fractions else PYTHON
        )
        self.weights_vary = self._arcs_are_positional or problem.weights.variation is not None
        self.lifts_by_symbol = (
            type(scores) is SymbolScores
            and problem.allowed is None
            and not self._emissions_are_positional
            and len(scores.table.probs) <= max(64, 8 * length)
        )
        is_tiny = length * problem.topology.step_op_count < MAX_TINY_OPS and self.backend.interprets
        self.is_large = length * problem.topology.step_op_count > 5 * kernels.JIT_THRESHOLD_OPS
        self.is_vectorized = self.backend.vectorizes and not is_tiny
        if problem.strategy != (None, None):
            self.is_vectorized = self.algebra.value_type.is_numeric
        size = problem.topology.emitting_count * self.algebra.value_type.planes
        self._may_specialize = self.uses_threads and size <= MAX_SPECIALIZED_STATES
        self._specializes = (
            self._may_specialize and self.is_vectorized and self._record_work(length)
        )
        self._tables.clear()
        self.__dict__.pop("fallback", None)

    def with_problem(self, problem: Problem) -> Binding:
        """Another problem in the same algebra."""
        return Binding(problem, self.analysis, self.choice, self.algebra)

    def _record_work(self, length: int) -> bool:
        """Whether kernels for this number of states have come to be worth compiling."""
        state_count, counts = self.problem.topology.emitting_count, self.algebra.position_counts
        counts[state_count] += length
        return counts[state_count] > SPECIALIZATION_POSITIONS

    @cached_property
    def fallback(self) -> Binding:
        """For when this algebra's range does not suffice."""
        assert self.algebra.fallback is not None
        return Binding(self.problem, self.analysis, self.choice, self.algebra.fallback)

    @property
    def depth(self) -> int:
        """How many narrower algebras the semiring has."""
        return self.choice.algebra.get_chain().index(self.algebra)

    @property
    def unbounded(self) -> Binding:
        """One whose values stand alone: they share no exponent, and cannot leave a range."""
        return self if self.algebra.unbounded is self.algebra else self.fallback

    def run_in_range[T](self, work: Callable[[Binding], T]) -> T:
        """``work(binding)``, in the first algebra whose range suffices."""
        try:
            return work(self)
        except ScalingRangeError:
            if self.algebra.fallback is None:
                raise
        return self.fallback.run_in_range(work)

    def get_kernel(
        self,
        build: Callable[..., Callable[..., int]],
        *options: object,
        output: ValueType = FLOAT,
        constants: Constants = (),
    ) -> Kernel:
        """The kernel is compiled for ``constants`` once that is worthwhile.

        Unrolling changes which products are fused, so neither version fuses any, and they agree.
        """
        contracts = not (constants and self._may_specialize)
        constants = constants if self._specializes else ()
        kernel = self.algebra.get_kernel(
            self.backend, build, *options, output=output, constants=constants, contracts=contracts
        )
        if self.is_large:
            kernel.note_large_job()
        return kernel

    def allocate_values(self, size: int, is_zeroed: bool = False) -> ValueBuffer:
        values = self.backend.allocate_values(self.algebra.value_type, size)
        if is_zeroed:
            values[:] = self.backend.from_host(self.algebra.constants[:, :1])
        return values

    def sum_shifts(self, loaded: LoadedChunk) -> Float64Array:
        """For each segment."""
        chunk, backend = loaded.chunk, self.backend
        if loaded.shifts is None:
            return backend.xp.zeros(chunk.segment_count)  # type: ignore[no-any-return]
        if chunk.segment_count == 1:
            return backend.from_host(loaded.shifts).sum(keepdims=True)
        args = RangeSumArgs(
            loaded.shifts, chunk.offsets, chunk.segment_count, backend.allocate(chunk.segment_count)
        )
        self.get_kernel(build_range_sum, backend.vector_width)(chunk.position_count, args)
        return args.sums

    def get_tiling(self, lane_count: int) -> Tiling:
        is_vector = lane_count == 1 and self.is_vectorized
        return Tiling(lane_count, self.problem.backend.vector_width if is_vector else 1)

    def get_layout(
        self,
        tiling: Tiling,
        is_backward: bool = False,
        for_marginals: bool = False,
        operator: str | None = None,
    ) -> Layout:
        topology, operator = self.problem.topology, operator or self.problem.strategy.operator
        # A block's marginals take the weight out of a sum, which only a commutative times allows.
        if not self.is_vectorized or (for_marginals and not self.algebra.commutative):
            operator = "sparse"
        operator = operator or topology.get_or_compute(choose_operator)
        closes_cycles = not (for_marginals and topology.has_cycles)
        options = len(self.problem.weights.sources), operator, tiling.vector_width, closes_cycles
        return (topology.reversed if is_backward else topology).get_or_compute(Layout, *options)

    def get_weights(
        self,
        chunk: Chunk,
        order: WeightOrder,
        cycles: Sequence[Cycle] = (),
        is_backward: bool = False,
    ) -> ArcWeights:
        """With ``cycles``, the order may name the arcs of their circuits."""
        if self.weights_vary:
            varying = self._arrange_arcs(chunk, order, cycles, is_backward)
            return varying if chunk.lane_count == 1 else _interleave_weights(varying, chunk)
        # A product's layouts come and go while the graph's weights stay.
        weights = self.problem.weights
        is_product = self.problem.topology.base_state_indices is not None
        owner, key = (order, weights) if is_product else (weights, order)
        tables = self._get_tables(owner, not cycles or self.choice.closes_purely)
        if (arranged := tables.get(key)) is None:
            arranged = tables[key] = self._arrange_arcs(chunk, order, cycles, is_backward)
        return arranged

    def _get_tables(self, owner: object, is_pure: bool = True) -> dict[Any, Any]:
        """A cache that lasts as long as ``owner``, if every edit to the semiring is noticed."""
        is_shared = is_pure and self.choice.is_cacheable
        caches = self.algebra.tables if is_shared else self._tables
        if (by_kind := caches.get(owner)) is None:
            by_kind = caches[owner] = {}
        if (tables := by_kind.get(kind := (self.backend, self.uses_fractions))) is None:
            tables = by_kind[kind] = {}
        return tables

    def _arrange_arcs(
        self, chunk: Chunk, order: WeightOrder, cycles: Sequence[Cycle], is_backward: bool
    ) -> ArcWeights:
        columns = None if cycles else get_shared_columns(self.problem.weights, self.analysis)
        values, underflow_free = self.lift_arcs(chunk, columns is not None)
        if cycles:
            table = self.get_arc_factors(chunk)
            values, is_closure_exact = close_cycles(
                self, cycles, table, self.backend.to_host(values), is_backward
            )
            values = self.backend.from_host(values)
            underflow_free = underflow_free and is_closure_exact
        stride = len(order.gather_indices) * self.weights_vary
        strides = (0, stride) if self.problem.weights.variation == "sequence" else (stride, 0)
        if columns is not None:
            indices = columns[order.gather_indices].astype(np.intp, copy=False)
            values = gather_columns(self.backend, self.algebra.value_type, values, indices)
            return ArcWeights(values, *strides, underflow_free)
        return ArcWeights(
            self.backend.gather(values, order.gather_indices), *strides, underflow_free
        )

    def get_arc_factors(self, chunk: Chunk, by_column: bool = False) -> FactorTable:
        problem = self.problem
        table = get_arc_factors(problem, self.uses_fractions)
        if (variation := problem.weights.variation) is not None:
            rows = chunk.get_boundary_rows() if variation == "boundary" else chunk.sequence_indices
            table.probs, table.logs = read_rows(table.probs, table.logs, rows, by_column)
            table.row_count = len(table.logs)
        if self._arcs_are_positional:
            table.positions = chunk.get_positions(problem.offsets, True) + problem.first_position
            table.row_count = chunk.boundary_count
        return table

    def lift_arcs(self, chunk: Chunk, by_column: bool = False) -> tuple[ValueBuffer, bool]:
        """Shape (planes, rows, arcs + 2): the user's arcs, then zero and one."""
        tables = {} if self.weights_vary else self._get_tables(self.problem.weights)
        if (result := tables.get("arcs")) is None:
            table = self.get_arc_factors(chunk, by_column)
            lifted = lift_table(
                self.algebra, self.lift_backend, table, 0, row_padding=2, is_large_job=self.is_large
            )
            values = self.backend.from_host(lifted.values).reshape(
                len(lifted.values), table.row_count, -1
            )
            values[:, :, -2:] = self.backend.from_host(self.algebra.constants)[:, None]
            result = tables["arcs"] = values, lifted.underflow_free
        return result

    def load(self, chunk: Chunk) -> LoadedChunk:
        scores = self.problem.scores
        if self.lifts_by_symbol:
            assert isinstance(scores, SymbolScores)
            row_count = len(scores.table.probs) - (not scores.has_missing)
            lifted = self._lift_symbols(scores, row_count)
            rows = scores.get_codes(chunk.rows, self.problem.backend)
        else:
            rows = get_indices(chunk.position_count, self.backend)
            table, columns = self.get_emission_factors(chunk)
            is_shifted = table.probs is None and self.algebra.get_shift is not None
            lifted = self._lift_emissions(table, columns, is_shifted, chunk.lane_count > 1)
        args = ChunkArgs(
            chunk.offsets,
            chunk.group_offsets,
            chunk.group_count,
            chunk.segment_count,
            chunk.starting_segment,
            chunk.ending_segment,
            lifted.values,
            rows,
            lifted.row_stride,
            lifted.column_stride,
        )
        return LoadedChunk(chunk, args, lifted.underflow_free, lifted.shifts)

    def _lift_symbols(self, scores: SymbolScores, row_count: int) -> LiftedTable:
        problem, columns = self.problem, self.problem.topology.emitting_bases
        # Factors carry the graph's names, and a product repeats columns.
        key: object = row_count, None if self.analysis.lifts else problem.weights
        owner, key = (
            (scores.table, key) if columns is None else (problem.topology, (scores.table, key))
        )
        tables = self._get_tables(owner)
        if (lifted := tables.get(key)) is None:
            table = get_symbol_factors(problem, slice(0, row_count), self.uses_fractions)
            lifted = tables[key] = self._lift_emissions(table, columns)
        return lifted

    def get_emission_factors(self, chunk: Chunk) -> tuple[FactorTable, NDArray[Any] | None]:
        """A row for each position; and the column of each emitting state, unless it is its own."""
        problem = self.problem
        scores = self.problem.scores
        columns = self.problem.topology.emitting_bases
        if isinstance(scores, SymbolScores):
            table = get_symbol_factors(
                problem, take_rows(scores.codes, chunk.rows), self.uses_fractions
            )
            if problem.allowed is not None:
                table.logs = np.where(take_rows(problem.allowed, chunk.rows), table.logs, -np.inf)
        else:
            if (
                isinstance(scores, LabelScores)
                and problem.allowed is None
                and self.analysis.ignores_emitter
            ):
                logs = scores.scores.get_logs(chunk.rows)
                columns = scores.state_labels if columns is None else scores.state_labels[columns]
            else:
                logs = problem.get_logs(chunk.rows)
            table = FactorTable(
                len(logs), logs, None, Names(problem.weights.names, problem.observed.get_symbols())
            )
            if not self.analysis.ignores_emitter:
                table.symbols = problem.observed.get_symbol_indices(chunk.rows)
        if self._emissions_are_positional:
            table.positions = chunk.get_positions(problem.offsets, False) + problem.first_position
        return table, columns

    def _lift_emissions(
        self,
        table: FactorTable,
        columns: NDArray[Any] | None,
        is_shifted: bool = False,
        may_transpose: bool = False,
    ) -> LiftedTable:
        padding, row_count = self.problem.backend.vector_width, table.row_count
        lifted = lift_table(
            self.algebra,
            self.lift_backend,
            table,
            padding,
            is_shifted,
            may_transpose and columns is None,
            is_large_job=self.is_large,
            specializes=self._specializes and self.lift_backend.compiles,
        )
        if columns is None:
            return lifted
        values = self.allocate_values(row_count * len(columns) + padding)
        cells = lifted.values[:, :-padding].reshape(len(values), row_count, lifted.row_stride)
        values[:, :-padding] = self.backend.gather(cells, columns)
        values[:, -padding:] = self.backend.from_host(lifted.values[:, -padding:])
        return lifted._replace(values=values, row_stride=len(columns))
