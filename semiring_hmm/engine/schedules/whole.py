"""Whole sequences in one chunk: one after another, or a group at a time in lanes."""

from dataclasses import dataclass

from ...compiler.language import UNUSED
from ..binding import Binding
from ..chunks import Chunk
from ..kernels.sweep import COLUMNS, SUMS
from ..results import Totals
from ..sweeper import Sweeper
from .base import Entry, TotalsCheck, Visitor, Walker


@dataclass
class WholeSchedule:
    chunk: Chunk

    def compute_totals(self, binding: Binding) -> Totals:
        return Totals.from_sweep(
            binding, Sweeper(binding, self.chunk.lane_count).sweep(binding.load(self.chunk))
        )

    def visit_charts[T](
        self, binding: Binding, visit: Visitor[T], check: TotalsCheck, needs_backward: bool = True
    ) -> tuple[Totals, list[T]]:
        loaded, lane_count = binding.load(self.chunk), self.chunk.lane_count
        forward = Sweeper(binding, lane_count).sweep(loaded, None, COLUMNS)
        check(totals := Totals.from_sweep(binding, forward))
        backward = (
            Sweeper(binding, lane_count, is_backward=True).sweep(loaded, None, SUMS)
            if needs_backward
            else UNUSED
        )
        return totals, [visit(binding, forward, backward)]

    def walk_back[T](
        self, binding: Binding, walk: Walker[T], check: TotalsCheck
    ) -> tuple[Totals, list[T]]:
        sweeper = Sweeper(binding, self.chunk.lane_count)
        forward = sweeper.sweep(binding.load(self.chunk), None, COLUMNS)
        check(totals := Totals.from_sweep(binding, forward))
        return totals, [walk(sweeper, forward, Entry(None)).result]
