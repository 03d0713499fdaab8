"""Arranges a topology's arcs for the recursion: in a block that vectorizes, and in sparse rows.

A column's *slots* are the emitting states (padded to a whole pack), the silent states, and the
hidden entries of silent cycles. One boundary's weights are stored as

    [ block | START to each slot | each slot to END | START to END | sparse rows ]
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._util.arrays import EMPTY_INT32, Int32Array, Int64Array, IntArray, group_by
from ..compiler.capture import Constants
from .cycles import Cycle, find_cycles
from .operators import BandedOperator, DenseOperator, GraphArgs, SparseOperator, TransitionOperator
from .topology import ZERO, Topology

BLOCK_OPERATORS: dict[str, type[TransitionOperator] | None] = {
    "dense": DenseOperator,
    "banded": BandedOperator,
    "sparse": None,
}
MIN_DENSE_DENSITY = 0.12
"""With this fraction of all pairs of states joined, a dense block is faster than sparse rows."""


class SweepSpecialization(NamedTuple):
    """What a kernel is compiled for. All else about a graph is data."""

    block: type[TransitionOperator] | None
    has_rows: bool


def choose_operator(topology: Topology) -> str:
    count = topology.emitting_count
    is_inner = (topology.sources < count) & (topology.targets < count)
    arc_count = np.count_nonzero(is_inner)
    if count > 8 and 3 * arc_count <= count * count:
        band = BandedOperator(topology.sources[is_inner], topology.targets[is_inner], count, 1)
        if len(band.cells) >= max(0.8 * arc_count, count / 2) and 3 * band.size <= count:
            return "banded"
    is_small = count <= 16 and not topology.silent_count
    return (
        "dense" if count and (is_small or arc_count >= MIN_DENSE_DENSITY * count**2) else "sparse"
    )


class Layout:
    """The slots and the order of weights of a topology.

    Attributes:
        gather_indices: Where each weight comes from: one of the user's ``arc_count`` arcs, an arc
            of a circuit (which follow those), or ONE or ZERO, which count from the end.
        cycles: The silent cycles that circuits replace. If ``closes_cycles`` is false there are
            none, and the silent rows are in no useful order.
    """

    def __init__(
        self,
        topology: Topology,
        arc_count: int,
        operator: str,
        vector_width: int,
        closes_cycles: bool,
    ) -> None:
        count = self.emitting_count = topology.emitting_count
        self.width = -(-count // vector_width) * vector_width
        self.chart_width = self.width + topology.silent_count
        self.cycles: list[Cycle] = []
        self._arc_count = arc_count
        sources, targets = self.get_slots(topology.sources), self.get_slots(topology.targets)
        from_start, to_end = topology.sources == topology.start, topology.targets == topology.end
        is_listed = ~(from_start | to_end)
        silent_order = np.arange(self.width, self.chart_width)
        circuits = np.empty((3, 0), np.int32)
        if topology.silent_count and closes_cycles:
            self.cycles, is_in_cycle = topology.get_or_compute(find_cycles)
            silent_order, entries, circuits = self._open_cycles(topology)
            targets, is_listed = entries[targets], is_listed & ~is_in_cycle
        slot_count = self.width + len(silent_order)

        first, last = np.full((2, slot_count), ZERO)
        first[targets[from_start & ~to_end]] = topology.arcs[from_start & ~to_end]
        last[sources[to_end & ~from_start]] = topology.arcs[to_end & ~from_start]
        direct = [*topology.arcs[from_start & to_end], ZERO][:1]

        block_class = BLOCK_OPERATORS[operator] if count else None
        block_arcs, block_fields, margin = np.empty(0, np.int32), (EMPTY_INT32, 0), 0
        if block_class is not None:
            candidates = np.flatnonzero(is_listed & (targets < count))
            block = block_class(
                sources[candidates].astype(np.int32),
                targets[candidates].astype(np.int32),
                count,
                vector_width,
            )
            held = candidates[block.is_held]
            block_arcs = np.full(block.weight_count, ZERO, np.int32)
            block_arcs[block.cells], is_listed[held] = topology.arcs[held], False
            block_fields, margin = (block.indices, block.size), block.margin

        listed = np.stack([sources[is_listed], targets[is_listed], topology.arcs[is_listed]])
        listed = np.concatenate([listed, circuits], axis=1)
        emitting_rows = (
            np.unique(listed[1][listed[1] < count]) if block_class else np.arange(self.width)
        )
        rows = SparseOperator(np.concatenate([silent_order, emitting_rows]), listed, slot_count)
        self.gather_indices = np.concatenate(
            [block_arcs, first, last, direct, rows.arcs], dtype=np.intp
        )
        self.specialization = SweepSpecialization(block_class, len(rows.slots) > 0)
        self.args = GraphArgs(
            emitting_count=count,
            width=self.width,
            chart_width=self.chart_width,
            slot_count=slot_count,
            margin=margin,
            terminal_weights_offset=len(block_arcs),
            block_indices=block_fields[0],
            block_size=block_fields[1],
            row_weights_offset=len(block_arcs) + 2 * slot_count + 1,
            silent_row_count=len(silent_order),
            row_count=len(rows.slots),
            row_slots=rows.slots,
            row_starts=rows.starts,
            row_sources=rows.sources,
        )

    @cached_property
    def constants(self) -> Constants:
        """The sizes in ``args``, if the arcs are one block, so that few sizes occur."""
        if self.specialization.has_rows or self.specialization.block is None:
            return ()
        return tuple(item for item in vars(self.args).items() if type(item[1]) is int)

    def get_slots(self, states: IntArray) -> IntArray:
        """The slots of states. START and END come right after the slots of a chart."""
        padding = self.width - self.emitting_count
        return states + np.int32(padding) * (states >= self.emitting_count) if padding else states

    @cached_property
    def weights_by_arc(self) -> tuple[Int64Array, Int64Array]:
        """The indices of each arc's weights, circuits' too, and where each arc's run starts."""
        count = max(self._arc_count, int(self.gather_indices.max()) + 1)
        order, starts = group_by(
            np.where(self.gather_indices < 0, count, self.gather_indices), count + 1
        )
        return order, starts[:-1]

    def _open_cycles(self, topology: Topology) -> tuple[Int64Array, Int32Array, Int32Array]:
        """The order in which to fill the silent slots; the slot where arcs into each slot arrive;
        and the sources, targets and indices of the circuits' arcs."""
        padding, hidden = self.width - self.emitting_count, self.chart_width
        entries = np.arange(self.chart_width + 2, dtype=np.int32)
        order: list[int] = []
        circuits: list[tuple[int, int, int]] = []
        cycles = iter(self.cycles)
        for states, is_cycle in topology.components:
            if not is_cycle:
                order.append(states[0] + padding)
                continue
            cycle = next(cycles)
            slots = [state + padding for state in cycle.states]
            entries[slots] = range(hidden, hidden + len(slots))
            hidden += len(slots)
            order += [*entries[slots].tolist(), *reversed(slots)]
            for arc in cycle.close([0] * len(cycle.arcs), 0, max, max, abs):
                source, target = arc.source + padding, arc.target + padding
                source = int(entries[source]) if arc.from_entry else source
                target = int(entries[target]) if arc.to_entry else target
                circuits.append((source, target, self._arc_count + len(circuits)))
        return np.array(order), entries, np.array(circuits, np.int32).reshape(-1, 3).T
