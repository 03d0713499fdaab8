"""Any arcs, as compressed rows. It holds those that no block does, and all into silent states."""

from collections.abc import Callable

import numpy as np

from ..._util.arrays import Int32Array, IntArray, group_by
from ...compiler.language import Buffer, load
from ..algebras.algebra import Operations
from ..chunks import Tiling
from ..topology import ZERO
from .base import GraphArgs


class SparseOperator:
    """A row for each of ``slots``, in that order. ``arcs`` is the arc behind each weight."""

    def __init__(self, slots: IntArray, arcs: IntArray, slot_count: int) -> None:
        """``arcs`` has three rows: sources, targets and arc indices."""
        # A row starts from its first arc, so one with no arcs gets one of weight zero.
        empty = slots[np.bincount(arcs[1], minlength=slot_count)[slots] == 0]
        filler = np.stack([np.zeros_like(empty), empty, np.full_like(empty, ZERO)])
        sources, targets, indices = np.concatenate([arcs, filler], axis=1)
        ranks = np.zeros(slot_count, np.int32)
        ranks[slots] = np.arange(len(slots))
        order, self.starts = group_by(ranks[targets], len(slots))
        self.slots: Int32Array = slots.astype(np.int32)
        self.sources: Int32Array = sources[order].astype(np.int32)
        self.arcs = indices[order]

    @staticmethod
    def build_row_sum(
        operations: Operations, tiling: Tiling, weight_width: int = 1
    ) -> Callable[..., Buffer]:
        """``row_sum(graph, weights, column, row)``. A weight is a pack of ``weight_width``."""
        plus, times, lanes = operations.plus, operations.times_unnormalized, tiling.lane_count

        def get_term(graph: GraphArgs, weights: Buffer, column: Buffer, arc: int) -> Buffer:
            weight = load(weights, (graph.row_weights_offset + arc) * weight_width, weight_width)
            return times(load(column, graph.row_sources[arc] * lanes, lanes), weight)

        def row_sum(graph: GraphArgs, weights: Buffer, column: Buffer, row: int) -> Buffer:
            total = get_term(graph, weights, column, graph.row_starts[row])
            for arc in range(graph.row_starts[row] + 1, graph.row_starts[row + 1]):
                total = plus(total, get_term(graph, weights, column, arc))
            return total

        return row_sum

    @staticmethod
    def build_outer_sum(
        operations: Operations, tiling: Tiling, record: Callable[..., None]
    ) -> Callable[..., None]:
        """As ``TransitionOperator.build_outer_sum``. Its products are in path order."""
        plus, times, lanes = operations.plus, operations.times_unnormalized, tiling.lane_count

        def outer_sum(
            graph: GraphArgs,
            weights: Buffer,
            forward: Buffer,
            terms: Buffer,
            rows: int,
            out: Buffer,
        ) -> None:
            stride = graph.chart_width * lanes
            for row in range(graph.row_count):
                target = graph.row_slots[row] * lanes
                for arc in range(graph.row_starts[row], graph.row_starts[row + 1]):
                    source, index = graph.row_sources[arc] * lanes, graph.row_weights_offset + arc
                    weight = weights[index]
                    total = times(
                        times(load(forward, source, lanes), weight), load(terms, target, lanes)
                    )
                    for first in range(stride, rows * stride, stride):
                        before = times(load(forward, first + source, lanes), weight)
                        total = plus(total, times(before, load(terms, first + target, lanes)))
                    record(out, index, total)

        return outer_sum
