"""The arcs into each state, which every walk back through a chart reads."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._util.arrays import EMPTY_INT32, Int32Array, Int64Array, group_by
from ..backends import KernelArgs
from .layout import Layout
from .operators import DenseOperator
from .topology import ZERO, Topology

START = -1
"""The source of a path's first arc."""


@dataclass(eq=False)
class InArcArgs(KernelArgs):
    """A row of arcs for each slot. END's row is ``chart_width + 1``.

    One boundary's weights are those from START to each row, then one for each item of ``sources``.
    """

    is_constant = True

    emitting_count: int
    width: int
    chart_width: int
    starts: Int64Array
    sources: Int32Array
    cycle_indices: Int32Array
    """The silent cycle that each slot is in, or -1."""
    cycle_starts: Int64Array
    cycle_slots: Int32Array


class TracebackSpecialization(NamedTuple):
    is_full: bool
    """Every row lists every emitting slot, in order, and nothing else."""
    has_cycles: bool


class InArcs:
    def __init__(self, topology: Topology, layout: Layout) -> None:
        row_count, from_start = layout.chart_width + 2, topology.sources == topology.start
        sources, targets = layout.get_slots(topology.sources), layout.get_slots(topology.targets)
        first = np.full(row_count, ZERO, np.int32)
        first[targets[from_start]] = topology.arcs[from_start]
        sources = sources[~from_start]
        targets = targets[~from_start]
        arcs = topology.arcs[~from_start]
        is_full = layout.specialization.block is DenseOperator and not topology.silent_count
        if is_full:
            table = np.full((row_count, layout.width), ZERO, np.int32)
            table[targets, sources] = arcs
            arcs = table.ravel()
            sources = EMPTY_INT32
            starts = np.arange(row_count + 1) * layout.width
        else:  # by source too, so that ties break alike in every layout
            order = np.argsort(targets.astype(np.int64) * row_count + sources, kind="stable")
            arcs, sources, starts = arcs[order], sources[order], group_by(targets, row_count)[1]
        self.gather_indices = np.concatenate([first, arcs], dtype=np.intp)
        cycle_indices = np.full(row_count, -1, np.int32)
        for index, cycle in enumerate(layout.cycles):
            cycle_indices[layout.get_slots(np.array(cycle.states))] = index
        slots, cycle_starts = group_by(cycle_indices + 1, len(layout.cycles) + 1)
        self.specialization = TracebackSpecialization(is_full, bool(layout.cycles))
        self.args = InArcArgs(
            layout.emitting_count,
            layout.width,
            layout.chart_width,
            starts,
            sources,
            cycle_indices,
            cycle_starts[1:],
            slots.astype(np.int32),
        )
