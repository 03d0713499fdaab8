"""One long sequence, swept from both ends to its middle, on two threads."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._util.arrays import Int64Array
from ..._util.memory import require_memory
from ..._util.threads import parallel_map
from ...compiler.symbols import ScalingRangeError
from ..binding import Binding
from ..chunks import Chunk
from ..kernels.sweep import COLUMNS, NO_CHART, SUMS
from ..results import ScaledValues, Totals
from ..sweeper import Carry, Sweep, Sweeper, get_max_log
from .base import Entry, TotalsCheck, Visitor, Walker, join_carries

MAX_HELD_BYTES = 200 << 20
"""Larger charts are recomputed from checkpoints, which costs a second sweep."""


class _Stage(NamedTuple):
    chunk: Chunk
    checkpoint: Carry | None
    held: Sweep | None


class _Half(NamedTuple):
    sweeper: Sweeper
    chart_mode: int
    stages: list[_Stage]
    last: Sweep
    shift: float

    def get_sweep(self, stage: _Stage) -> Sweep:
        chunk, checkpoint, held = stage
        return held or self.sweeper.sweep(
            self.sweeper.binding.load(chunk), checkpoint, self.chart_mode
        )


@dataclass
class BidirectionalSchedule:
    """``chunks`` are at least two consecutive parts that cover the sequence."""

    chunks: list[Chunk]

    def _sweep_inward(
        self, binding: Binding, chart_modes: tuple[int, int]
    ) -> tuple[list[_Half], Totals, Int64Array]:
        """The two halves, the total, and in a selective semiring the best state between them."""
        middle, width = len(self.chunks) // 2, binding.problem.topology.start + 8
        row_bytes = 8 * width * binding.algebra.value_type.planes
        rows = sum(chunk.boundary_count for chunk in self.chunks)
        keeps_charts = chart_modes[0] != NO_CHART
        holds = (
            keeps_charts
            and 2 * rows * row_bytes <= MAX_HELD_BYTES
            and binding.problem.strategy.schedule != "checkpoints"
        )
        if keeps_charts:
            require_memory(
                (3 * len(self.chunks) + 6 * self.chunks[0].boundary_count) * row_bytes,
                "the checkpoints",
            )

        def sweep_half(side: int) -> _Half:
            sweeper, stages, carry, shift = Sweeper(binding, 1, bool(side)), [], None, 0.0
            chunks = self.chunks[middle:][::-1] if side else self.chunks[:middle]
            for chunk, sweep in zip(
                chunks, sweeper.sweep_in_order(chunks, chart_modes[side] * holds), strict=True
            ):
                stages += [_Stage(chunk, carry, sweep if holds else None)] * keeps_charts
                carry, shift = sweep.carry, shift + binding.sum_shifts(sweep.loaded).item()
            return _Half(sweeper, chart_modes[side], stages, sweep, shift)

        left, right = halves = parallel_map(sweep_half, (0, 1), binding.uses_threads)
        total, best_states = join_carries(binding, left.last.carry, right.last.carry, 1)
        exponents = left.last.summary[:1] + right.last.summary[:1]
        sequence = self.chunks[0].sequence_indices
        scaled = ScaledValues(binding, total, exponents, np.zeros(1))
        logs = scaled.convert("log")[0]
        if get_max_log(binding) < abs(logs.item()) < np.inf:
            raise ScalingRangeError
        shifts = binding.backend.xp.array([left.shift + right.shift])
        return halves, Totals(sequence, scaled._replace(shifts=shifts), logs + shifts), best_states

    def compute_totals(self, binding: Binding) -> Totals:
        if binding.backend.compiles or binding.problem.strategy.schedule:
            return self._sweep_inward(binding, (NO_CHART, NO_CHART))[1]
        shifts = np.zeros(1)  # one thread gains nothing from a second direction
        for sweep in Sweeper(binding).sweep_in_order(self.chunks):
            shifts += binding.sum_shifts(sweep.loaded)
        return Totals.from_sweep(binding, sweep, shifts)

    def visit_charts[T](
        self, binding: Binding, visit: Visitor[T], check: TotalsCheck, needs_backward: bool = True
    ) -> tuple[Totals, list[T]]:
        halves, totals, _ = self._sweep_inward(binding, (COLUMNS, SUMS))
        check(totals)

        def sweep_outward(side: int) -> list[T]:
            """Go on through the other half, whose chart is known."""
            own, other, results = halves[side], halves[1 - side], []
            carry = own.last.carry
            while other.stages:
                known = other.get_sweep(other.stages.pop())
                new = own.sweeper.sweep(known.loaded, carry, own.chart_mode)
                results.append(visit(binding, known, new) if side else visit(binding, new, known))
                carry = new.carry
            return results

        first, second = parallel_map(sweep_outward, (0, 1), binding.uses_threads)
        return totals, first + second

    def walk_back[T](
        self, binding: Binding, walk: Walker[T], check: TotalsCheck
    ) -> tuple[Totals, list[T]]:
        halves, totals, best_states = self._sweep_inward(binding, (COLUMNS, COLUMNS))
        check(totals)

        def walk_outward(half: _Half) -> list[T]:
            entry, results = Entry(best_states, not half.sweeper.is_backward), []
            while half.stages:
                result, exit_slots = walk(half.sweeper, half.get_sweep(half.stages.pop()), entry)
                entry = Entry(exit_slots)
                results.append(result)
            return results

        first, second = parallel_map(walk_outward, halves, binding.uses_threads)
        return totals, first + second
