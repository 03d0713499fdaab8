"""A forward sweep that stops after each part of a sequence, and resumes with the next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._util.arrays import Float64Array, to_offsets
from ..backends import Kernel, KernelArgs
from ..compiler.symbols import ScalingRangeError
from ..compiler.values import OBJECT, Value, ValueBuffer
from .algebras.algebra import Algebra
from .binding import Binding, LoadedChunk
from .chunks import NONE, Chunk
from .kernels.sweep import COLUMNS, NO_CHART
from .kernels.traceback import SurvivorArgs, build_survivor_merge
from .lifting import FactorTable, lift_table
from .marginals import convert_chart
from .paths import prepare_walk, trace_chunk
from .problem import Problem
from .results import BatchTotals, ScaledValues, Totals
from .schedules import Entry, count_cells, split_by_size
from .sweeper import Carry, Sweep, Sweeper

WINDOW_CELLS = 1 << 19
MAX_PRECISE_LOG = 2.0**16
"""A larger logarithm is too coarse for its difference from another to be a probability's."""


type Ancestors = tuple[int | None, Sequence[int], Sequence[int]]
"""For the best paths into some states: the last boundary of a chart at which they all agree; their
states there, or with None, at its first boundary; and their states one symbol later."""


class ChartPart(NamedTuple):
    """The forward chart of some consecutive symbols of a stream."""

    sweeper: Sweeper
    sweep: Sweep

    def __len__(self) -> int:
        return self.sweep.loaded.chunk.position_count

    def get_logs(self) -> Float64Array:
        """Shape (symbols, emitting states): the log values after each symbol, less a constant."""
        layout, rows = self.sweeper.layout, len(self) + 1
        cells = self.sweep.chart[:, : rows * layout.chart_width].reshape(
            -1, rows, layout.chart_width
        )
        return _compute_relative_logs(self.sweeper.binding, cells[:, 1:, : layout.emitting_count])

    def get_live_states(self) -> Sequence[int]:
        """Those whose values after the last symbol are not zero."""
        return find_live_states(_get_carry_logs(self.sweeper.binding, self.sweep.carry))

    def cut(self, first: int, last: int) -> ChartPart:
        """The part from one boundary to another, with its own copy of the chart."""
        loaded, width = self.sweep.loaded, self.sweeper.layout.chart_width
        start = loaded.chunk.starts.item()
        is_first = loaded.chunk.starting_segment != NONE and first == 0
        chunk = Chunk.from_range(start + first, start + last, 0, is_first, False)
        args = replace(
            loaded.args,
            offsets=chunk.offsets,
            group_offsets=chunk.offsets,
            starting_segment=chunk.starting_segment,
        )
        chart = self.sweep.chart[:, first * width : (last + 1) * width].copy()
        return ChartPart(
            self.sweeper,
            self.sweep._replace(loaded=LoadedChunk(chunk, args, True, None), chart=chart),
        )

    def find_ancestors(self, survivors: Sequence[int]) -> Ancestors:
        merge, args = prepare_merge(self.sweeper, self.sweep.loaded, self.sweep.chart, survivors)
        boundary = merge()
        return None if boundary < 0 else boundary, args.ancestors.tolist(), args.successors.tolist()

    def trace(self, state: int | None) -> tuple[list[int], int]:
        """The best path into the last emitting state, or with None, END; and the state before."""
        traced, exit_slots = trace_chunk(*self, Entry(None if state is None else np.array([state])))
        assert traced is not None
        return traced.states.tolist(), exit_slots.item()


@dataclass(slots=True)
class Backpointers:
    """What a traceback needs of one symbol's chart: each emitting state's best emitting source."""

    sources: list[int]
    live_states: Sequence[int]

    def __len__(self) -> int:
        return 1

    def get_live_states(self) -> Sequence[int]:
        return self.live_states

    def cut(self, first: int, last: int) -> Backpointers:
        return self

    def find_ancestors(self, survivors: Sequence[int]) -> Ancestors:
        sources = self.sources
        ancestors = [sources[state] for state in survivors]
        return 0 if ancestors.count(ancestors[0]) == len(ancestors) else None, ancestors, survivors

    def trace(self, state: int | None) -> tuple[list[int], int]:
        assert state is not None
        return [state], self.sources[state]


def trace_parts(parts: Sequence[ChartPart | Backpointers], state: int | None) -> list[int]:
    """The best path through consecutive parts into the last emitting state, or with None, END."""
    reversed_path: list[int] = []
    for part in reversed(parts):
        states, state = part.trace(state)
        reversed_path += states[::-1]
    return reversed_path[::-1]


def prepare_call(kernel: Kernel, op_count: int, *arguments: KernelArgs) -> Callable[[], int]:
    """A call whose arguments are packed once. Only the contents of their buffers may change."""
    for args in arguments:
        args.is_constant = True
    return partial(kernel, op_count, *arguments)


def prepare_merge(
    sweeper: Sweeper, loaded: LoadedChunk, chart: ValueBuffer, survivors: Sequence[int]
) -> tuple[Callable[[], int], SurvivorArgs]:
    chunk, count, state_count = loaded.chunk, len(survivors), sweeper.layout.emitting_count
    arcs, chart_args = prepare_walk(sweeper, chunk, chart)
    args = SurvivorArgs(
        np.array(survivors, np.int32),
        count,
        chunk.position_count,
        chunk.starting_segment != NONE,
        np.empty(count, np.int32),
        np.empty(count, np.int32),
        np.empty(state_count, np.int32),
        np.empty(state_count, np.int64),
    )
    kernel = sweeper.binding.get_kernel(
        build_survivor_merge, sweeper.operations, arcs.specialization
    )
    op_count = chunk.position_count * count * (min(state_count, 64) + 8)
    return prepare_call(kernel, op_count, arcs.args, chart_args, args), args


def find_live_states(logs: Float64Array) -> Sequence[int]:
    if -np.inf not in logs.tolist():
        return range(len(logs))
    states: list[int] = np.flatnonzero(logs > -np.inf).tolist()
    return states


def _compute_relative_logs(binding: Binding, values: ValueBuffer) -> Float64Array:
    """From values (planes, rows, columns): their logarithms, less a constant in each row."""
    shape, zero = values.shape[1:], np.zeros(1)
    scaled = ScaledValues(
        binding, np.ascontiguousarray(values).reshape(len(values), -1), zero, zero
    )
    logs = scaled.convert("log").reshape(shape)
    # After an outlier, quotients keep what logarithms round away. Each pass gains 16 digits.
    for _ in range(20 if binding.algebra.ratios and not binding.algebra.rescale else 0):
        maxima = logs.max(axis=1, initial=-np.inf)
        if not (is_coarse := np.isfinite(maxima) & (abs(maxima) > MAX_PRECISE_LOG)).any():
            break
        largest = np.take_along_axis(values, logs.argmax(axis=1)[None, :, None], axis=2)
        divisors = np.ascontiguousarray(largest[:, :, 0])
        args = _QuotientArgs(scaled.values, divisors, shape[0], shape[1], np.empty(shape))
        binding.get_kernel(_build_log_quotient, binding.algebra)(40 * logs.size, args)
        logs[is_coarse] = args.logs[is_coarse]
    return logs


@dataclass(eq=False)
class _QuotientArgs(KernelArgs):
    values: ValueBuffer
    divisors: ValueBuffer
    """One for each row of ``values``."""
    row_count: int
    column_count: int
    logs: Float64Array


def _build_log_quotient(algebra: Algebra) -> Callable[..., int]:
    assert algebra.ratios and algebra.get_log
    times, invert, get_log = algebra.times, algebra.ratios.invert, algebra.get_log
    convert = algebra.operations.define(
        lambda a, b: get_log(times(a, invert(b, 1.0)), 0.0), "vv", "f"
    )

    def compute_log_quotients(args: _QuotientArgs) -> int:
        for row in range(args.row_count):
            for cell in range(row * args.column_count, (row + 1) * args.column_count):
                args.logs[cell] = convert(args.values[cell], args.divisors[row])
        return 0

    return compute_log_quotients


def _get_carry_logs(binding: Binding, carry: Carry) -> Float64Array:
    scaled = ScaledValues(binding, carry.values, carry.exponents[:1], np.zeros(1))
    return scaled.convert("log").ravel()


class StreamState(NamedTuple):
    """Where a sweep has got to. Advancing makes a new one, so a part that fails changes nothing.

    Attributes:
        binding: That of the latest part, whose last boundary is the current one.
        zero_position: The position of the first symbol that left every value zero.
        relative_logs: The result of ``get_relative_logs``, if it is known already.
    """

    binding: Binding
    carry: Carry | None = None
    position: int = 0
    shift: float = 0.0
    zero_position: int | None = None
    relative_logs: Float64Array | None = None

    def advance[T](
        self, binding: Binding, visit: Callable[[ChartPart], T] | None
    ) -> tuple[StreamState, list[T]]:
        """The state after the symbols of ``binding``, and ``visit`` of each part of their chart."""
        length = len(binding.problem.scores)

        def attempt(suitable: Binding) -> tuple[StreamState, list[T]]:
            (carry, shift) = self._convert_carry(suitable)
            results = []
            zero_position = self.zero_position
            sweeper = Sweeper(suitable, checks_carry=True)
            for chunk in (
                split_by_size(suitable, 0, count_cells(suitable, visit is not None))
                if length
                else ()
            ):
                chunk.starting_segment, chunk.ending_segment = 0 if carry is None else NONE, NONE
                sweep = sweeper.sweep(
                    suitable.load(chunk), carry, NO_CHART if visit is None else COLUMNS
                )
                if not sweep.underflow_free:
                    raise ScalingRangeError  # an underflow may matter to a later part
                if (
                    zero_position is None
                    and _get_carry_logs(suitable, sweep.carry).max(initial=-np.inf) == -np.inf
                ):
                    zero_position = self.position + _find_zero_position(sweeper, chunk, carry)
                if visit is not None and zero_position is None:
                    results.append(visit(ChartPart(sweeper, sweep)))
                carry, shift = sweep.carry, shift + suitable.sum_shifts(sweep.loaded).item()
            return StreamState(
                suitable, carry, self.position + length, shift, zero_position
            ), results

        if self.position and not length:
            return self, []
        # Once a stream has needed a wider algebra, it stays in it.
        while self.position and binding.depth < self.binding.depth and binding.algebra.fallback:
            binding = binding.fallback
        return (binding.unbounded if binding.algebra.selective and visit else binding).run_in_range(
            attempt
        )

    def _convert_carry(self, binding: Binding) -> tuple[Carry | None, float]:
        """The carry and shift in the algebra of ``binding``."""
        carry, old, new = self.carry, self.binding.algebra, binding.algebra
        if carry is None or new is old:
            return carry, self.shift
        if new.result_type == OBJECT != old.result_type:
            buffer = ScaledValues(
                self.binding, carry.values, carry.exponents[:1], np.array([self.shift])
            ).restore()
            return Carry(
                new.value_type.pack(old.result_type.unpack(buffer)), np.zeros(1), True
            ), 0.0
        values, exponent = old.value_type.unpack(carry.values), carry.exponents.item(0)
        for algebra in binding.choice.algebra.get_chain()[
            self.binding.depth + 1 : binding.depth + 1
        ]:
            values, exponent = [algebra.widen(value, exponent) for value in values], 0.0
        return Carry(
            new.value_type.pack(values), np.array([exponent]), carry.underflow_free
        ), self.shift

    def close(self) -> tuple[ChartPart, BatchTotals[Value]]:
        """The current boundary's row of the chart, and the total if the sequence ends here."""
        length = len(self.binding.problem.scores)
        chunk = Chunk.from_range(length, length, 0, self.carry is None, True)

        def attempt(binding: Binding) -> tuple[ChartPart, BatchTotals[Value]]:
            sweeper, (carry, shift) = Sweeper(binding), self._convert_carry(binding)
            sweep = sweeper.sweep(binding.load(chunk), carry, COLUMNS)
            if not sweep.underflow_free:
                raise ScalingRangeError
            totals = Totals.from_sweep(binding, sweep, np.array([shift]))
            return ChartPart(sweeper, sweep), BatchTotals([totals], 1, binding.algebra.result_type)

        return self.binding.run_in_range(attempt)

    @property
    def problem(self) -> Problem:
        return self.binding.problem

    def get_values(self) -> list[Value]:
        """The value of each of the topology's states at the current boundary."""
        part, _ = self.close()
        return part.sweeper.binding.algebra.result_type.unpack(
            convert_chart(*part, np.array([self.shift]), "restore")
        )

    def get_emitting_logs(self) -> Float64Array:
        """The logarithms of the emitting states' values, less ``shift``."""
        assert self.carry is not None
        return _get_carry_logs(self.binding, self.carry)

    def get_relative_logs(self) -> Float64Array:
        """The same, less any constant."""
        if self.relative_logs is not None:
            return self.relative_logs
        assert self.carry is not None
        return _compute_relative_logs(self.binding, self.carry.values[:, None]).ravel()

    def rescale(self) -> StreamState:
        """This state times a constant, so that its logarithms are precise, with no ``shift``.

        The semiring must sum probabilities.
        """
        binding, carry = self.binding, self.carry
        if carry is not None and binding.algebra.rescale:
            carry = carry._replace(exponents=np.zeros(1))
        elif carry is not None and abs(self.get_emitting_logs().max()) > MAX_PRECISE_LOG:
            table = FactorTable(1, self.get_relative_logs()[None], None, None)
            lifted = lift_table(binding.algebra, binding.lift_backend, table, 0)
            carry = carry._replace(values=lifted.values)
        return self._replace(carry=carry, shift=0.0)

    def get_ending_logs(self) -> Float64Array:
        """For each state, then START: the log total of the paths that go from it to END, less a
        constant. The semiring's lifted arcs must be their probabilities."""
        topology, weights = self.binding.problem.topology, self.binding.problem.weights
        is_last = topology.targets == topology.end
        logs = weights.logs[-1] if weights.variation else weights.logs
        leaving = np.full(topology.start + 1, -np.inf)
        leaving[topology.sources[is_last]] = np.append(logs, 0.0)[topology.arcs[is_last]]
        row = convert_chart(*self.close()[0], np.zeros(1), "log")[0]
        leaving += np.append(row, -np.inf if self.position else 0.0)
        return leaving


def _find_zero_position(sweeper: Sweeper, chunk: Chunk, carry: Carry | None) -> int:
    """Bisect a chunk for the first symbol after which every value is zero."""
    low, high = chunk.starts.item(), chunk.starts.item() + chunk.position_count
    while high - low > 1:
        middle = (low + high) // 2
        after = sweeper.sweep(
            sweeper.binding.load(Chunk.from_range(low, middle, 0, carry is None, False)), carry
        ).carry
        if _get_carry_logs(sweeper.binding, after).max(initial=-np.inf) == -np.inf:
            high = middle
        else:
            low, carry = middle, after
    return int(low)


def compute_window_logs(binding: Binding, lag: int) -> Float64Array:
    """For each position with ``lag`` more after it: their log-likelihood from each state, less a
    constant. The topology must be open-ended."""
    problem, count = binding.problem, binding.problem.topology.emitting_count
    out = np.empty((len(problem.scores) - lag, count))
    step = max(WINDOW_CELLS // (count_cells(binding, False) * (lag + 1) + count), 1)

    def sweep_windows(first: int, size: int, suitable: Binding) -> Float64Array:
        # The windows run as a batch, in which each symbol is lifted once and read many times.
        loaded = suitable.load(Chunk.from_range(first + 1, first + size + lag, 0, False, False))
        boundaries = np.add.outer(np.arange(size), np.arange(lag + 1))
        lanes = (
            problem.backend.lane_count
            if suitable.is_vectorized and size > 4 and not suitable.weights_vary
            else 1
        )
        chunk = Chunk.from_segments(
            to_offsets(np.full(size, lag))[:-1], np.full(size, lag), 0, lanes
        )
        if problem.weights.variation:
            weights = problem.weights.take_rows(first + 1 + boundaries.ravel(), "boundary")
            suitable = suitable.with_problem(replace(problem, weights=weights))
        sweeper = Sweeper(suitable, lanes, is_backward=True)
        fields = {
            name: getattr(chunk, name)
            for name in ("offsets", "group_offsets", "group_count", "segment_count")
        }
        args = replace(
            loaded.args,
            **fields,
            starting_segment=NONE,
            ending_segment=chunk.ending_segment,
            rows=loaded.args.rows[boundaries[:, :-1].ravel()],
        )
        chunk.starting_segment, chunk.sequences = NONE, 0
        carry = sweeper.sweep(loaded._replace(chunk=chunk, args=args)).carry
        sums = carry.values[:, count * size :].reshape(-1, count, size)
        return _compute_relative_logs(suitable, sums.swapaxes(1, 2))

    for first in range(0, len(out), step):
        size = min(step, len(out) - first)
        out[first : first + size] = binding.run_in_range(partial(sweep_windows, first, size))
    return out
