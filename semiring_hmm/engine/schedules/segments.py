"""One long sequence, cut into segments that are swept at once, in all lanes and on all threads.

A recurrent model forgets its distant past: sweeps from any two columns become proportional (rank
convergence; Maleki, Musuvathi and Mytkowicz 2016). So each segment starts from a column that a
short warm-up has guessed. Afterwards the guess is compared with the column that its predecessor
really ended in. If they are not proportional to within rounding, another schedule does the work.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._util.arrays import Float64Array, Int64Array
from ..._util.numerics import LOG_2
from ..._util.threads import parallel_map
from ...compiler.symbols import ScalingRangeError
from ..binding import Binding, LoadedChunk
from ..chunks import NONE, Chunk
from ..kernels.sweep import COLUMNS, NO_CHART, SUMS
from ..results import ScaledValues, Totals
from ..sweeper import Carry, Sweep, Sweeper, get_max_log
from .base import Entry, Schedule, TotalsCheck, Visitor, Walked, Walker, join_carries

FIRST_WARM_UP = 24
_WARM_UP_GROWTH, _WARM_UP_TOLERANCE = 3, 1e-6
"""If two warm-ups agree to this, the longer one's error is about its cube."""
_TOLERANCE, _RELATIVE_TOLERANCE = 1e-13, 32 * 2.0**-53


class NotConvergedError(Exception):
    """A guess was wrong, or led to no path."""


def _take_segments(carry: Carry, count: int, segments: slice | Int64Array) -> Carry:
    values = carry.values.reshape(len(carry.values), -1, count)[:, :, segments]
    return Carry(
        values.reshape(len(values), -1).copy(),
        carry.exponents[:count][segments].copy(),
        carry.underflow_free,
    )


def _compare_columns(
    binding: Binding, a: Carry, b: Carry, count: int
) -> tuple[Float64Array, Float64Array]:
    """For each segment, the logarithm of ``a / b``, and how much that differs between states."""
    size = binding.problem.topology.emitting_count * count
    to_host = binding.backend.to_host
    zero = np.zeros(1)
    logs = to_host(
        ScaledValues(binding, a.values[:, :size], zero, zero).convert("log_ratio", b.values)
    ).reshape(-1, count)
    low, high = (
        np.fmin.reduce(logs),
        np.fmax.reduce(logs),
    )  # a ratio of zeros is NaN, and is ignored
    with np.errstate(invalid="ignore"):
        spread = high - low - _RELATIVE_TOLERANCE * np.abs(high)
    return high + to_host(a.exponents[:count] - b.exponents[:count]) * LOG_2, spread


@dataclass
class SegmentSchedule:
    """``edges`` are the boundaries of the segments, of which each chunk has ``chunk_size``."""

    sequence: int
    edges: Int64Array
    chunk_size: int
    lane_count: int
    fallback: Schedule

    @cached_property
    def _count(self) -> int:
        return len(self.edges) - 1

    def _guess_carries(self, binding: Binding, is_backward: bool) -> Carry:
        """At each edge. The guesses at the two ends are never used, so they repeat others."""
        sweeper, algebra = Sweeper(binding, self.lane_count, is_backward), binding.algebra
        edges = self.edges[1:-1]
        state_count = binding.problem.topology.emitting_count
        xp = binding.backend.xp
        pending, length, guesses, previous = np.arange(len(edges)), FIRST_WARM_UP, None, None
        while count := len(pending):
            if length > (self.edges[1] - self.edges[0]) // 2:
                raise NotConvergedError
            starts, lengths = edges[pending] - length * (not is_backward), np.full(count, length)
            chunk = Chunk.from_segments(
                starts, lengths, self.sequence, self.lane_count, (NONE, NONE)
            )
            uniform = binding.allocate_values(state_count * count)
            uniform[:] = binding.backend.from_host(algebra.value_type.pack([algebra.unit]))
            carry = sweeper.sweep(binding.load(chunk), Carry(uniform, xp.zeros(count), True)).carry
            if guesses is None or previous is None:
                guesses, is_open = _take_segments(carry, count, slice(None)), np.ones(count, bool)
            else:
                by_segment = carry.values.reshape(len(carry.values), -1, count)
                guesses.values.reshape(len(by_segment), -1, len(edges))[:, :, pending] = by_segment
                guesses = guesses._replace(
                    underflow_free=guesses.underflow_free and carry.underflow_free
                )
                is_open = ~(
                    _compare_columns(binding, carry, previous, count)[1] <= _WARM_UP_TOLERANCE
                )
            pending, length = pending[is_open], length * _WARM_UP_GROWTH
            previous = (
                _take_segments(carry, count, np.flatnonzero(is_open)) if len(pending) else None
            )
        assert guesses is not None
        return _take_segments(
            guesses, len(edges), np.clip(np.arange(-1, len(edges) + 1), 0, len(edges) - 1)
        )

    def _get_guesses(self, guesses: Carry, first: int) -> Carry:
        return _take_segments(guesses, self._count + 1, slice(first, first + self.chunk_size))

    def _load(self, binding: Binding, first: int) -> LoadedChunk:
        edges = self.edges[first : first + self.chunk_size + 1]
        terminals = (
            0 if first == 0 else NONE,
            self.chunk_size - 1 if edges[-1] == self.edges[-1] else NONE,
        )
        return binding.load(
            Chunk.from_segments(
                edges[:-1], np.diff(edges), self.sequence, self.lane_count, terminals
            )
        )

    def _sweep(
        self, sweeper: Sweeper, loaded: LoadedChunk, first: int, guesses: Carry, chart_mode: int
    ) -> tuple[Sweep, float]:
        """Sweep and verify a chunk. The float is what its segments add to the total's shift."""
        chunk, is_backward = loaded.chunk, sweeper.is_backward
        sweep = sweeper.sweep(loaded, self._get_guesses(guesses, first + is_backward), chart_mode)
        expected = self._get_guesses(guesses, first + 1 - is_backward)
        logs, spread = _compare_columns(sweeper.binding, sweep.carry, expected, chunk.segment_count)
        if (terminal := chunk.starting_segment if is_backward else chunk.ending_segment) != NONE:
            logs[terminal] = 0
            spread[terminal] = (
                0
                if sweep.summary[chunk.group_count * chunk.lane_count + terminal] > -np.inf
                else np.inf
            )
        if not spread.max() <= _TOLERANCE:
            raise NotConvergedError
        if np.abs(logs).max() > get_max_log(sweeper.binding):
            raise ScalingRangeError
        return sweep, float(logs.sum()) + float(sweeper.binding.sum_shifts(sweep.loaded).sum())

    def _run[T](
        self, binding: Binding, guesses: Carry, chart_mode: int, read: Callable[[int, Sweep], T]
    ) -> tuple[Totals, list[T]]:
        """Sweep forward, and call ``read`` with each chunk's first segment and sweep."""
        sweeper = Sweeper(binding, self.lane_count)

        def process(first: int) -> tuple[Totals, float, T]:
            sweep, shift = self._sweep(
                sweeper, self._load(binding, first), first, guesses, chart_mode
            )
            return (
                Totals.from_sweep(binding, sweep, binding.backend.xp.zeros(self.chunk_size)),
                shift,
                read(first, sweep),
            )

        parts, shifts, results = zip(
            *parallel_map(process, range(0, self._count, self.chunk_size), binding.uses_threads),
            strict=True,
        )
        (_, values, exponents, _), shift = parts[-1].scaled, binding.backend.xp.array([sum(shifts)])
        scaled = ScaledValues(binding, values[:, -1:], exponents[-1:], shift)
        return Totals(
            slice(self.sequence, self.sequence + 1), scaled, parts[-1].logs[-1:] + shift
        ), list(results)

    def compute_totals(self, binding: Binding) -> Totals:
        try:
            return self._run(
                binding, self._guess_both(binding, [False])[0], NO_CHART, lambda *_: None
            )[0]
        except NotConvergedError:
            return self.fallback.compute_totals(binding)

    def _guess_both(self, binding: Binding, directions: list[bool]) -> list[Carry]:
        if binding.algebra.get_log_ratio is None:
            raise NotConvergedError
        return [self._guess_carries(binding, is_backward) for is_backward in directions]

    def visit_charts[T](
        self, binding: Binding, visit: Visitor[T], check: TotalsCheck, needs_backward: bool = True
    ) -> tuple[Totals, list[T]]:
        def read(first: int, forward: Sweep) -> T:
            return visit(
                binding, forward, self._sweep(sweeper, forward.loaded, first, from_right, SUMS)[0]
            )

        try:
            sweeper = Sweeper(binding, self.lane_count, is_backward=True)
            from_left, from_right = self._guess_both(binding, [False, True])
            return self._run(binding, from_left, COLUMNS, read)
        except NotConvergedError:
            return self.fallback.visit_charts(binding, visit, check)

    def walk_back[T](
        self, binding: Binding, walk: Walker[T], check: TotalsCheck
    ) -> tuple[Totals, list[T]]:
        """Each walk starts from a guess too, and is repeated if its successor ends elsewhere."""
        sweeper, size = Sweeper(binding, self.lane_count), self.chunk_size

        def read(first: int, sweep: Sweep, last_slot: int | None = None) -> tuple[Walked[T], int]:
            totals, slots = join_carries(
                binding, sweep.carry, self._get_guesses(from_right, first + 1), size
            )
            is_last, zero = sweep.loaded.chunk.ending_segment != NONE, np.zeros(1)
            if (
                ScaledValues(binding, totals[:, : size - is_last], zero, zero).convert("log").min()
                == -np.inf
            ):
                raise NotConvergedError
            slots[-1] = (
                sweeper.layout.chart_width + 1
                if is_last
                else slots[-1]
                if last_slot is None
                else last_slot
            )
            while True:
                walked = walk(sweeper, sweep, Entry(slots))
                if np.array_equal(
                    slots[:-1], exits := binding.backend.to_host(walked.exit_slots)[1:]
                ):
                    return walked, int(slots[-1])
                slots = np.append(exits, slots[-1])

        try:
            from_left, from_right = self._guess_both(binding, [False, True])
            totals, walks = self._run(binding, from_left, COLUMNS, read)
        except NotConvergedError:
            return self.fallback.walk_back(binding, walk, check)
        for index in reversed(range(len(walks) - 1)):
            if walks[index][1] != (slot := int(walks[index + 1][0].exit_slots[0])):
                first = index * size
                walks[index] = read(
                    first,
                    self._sweep(sweeper, self._load(binding, first), first, from_left, COLUMNS)[0],
                    slot,
                )
        return totals, [walked.result for walked, _ in walks]
