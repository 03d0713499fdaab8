"""The diagonals of the transition matrix that are mostly full, as in a left-to-right model."""

from collections.abc import Callable

import numpy as np

from ..._util.arrays import Int32Array
from ...compiler.language import Buffer, broadcast, load, store
from ..algebras.algebra import Operations
from ..chunks import Tiling
from .base import GraphArgs

MIN_DIAGONAL_DENSITY = 0.3
"""With this fraction of its arcs present, a diagonal is faster than sparse rows."""


class BandedOperator:
    """Weights are stored as [diagonal][target], with a pack of zeros after each diagonal.

    ``block_indices`` is each diagonal's source minus its target, and ``block_size`` their number.
    """

    def __init__(self, sources: Int32Array, targets: Int32Array, state_count: int, width: int):
        gaps = sources - targets
        counts = np.bincount(gaps[sources < state_count] + state_count, minlength=2 * state_count)
        is_full = counts >= MIN_DIAGONAL_DENSITY * state_count
        is_full[state_count] |= not is_full.any()
        self.indices = (np.flatnonzero(is_full) - state_count).astype(np.int32)
        self.size = len(self.indices)
        self.margin = -(-int(abs(self.indices).max()) // width) * width
        self.is_held = (sources < state_count) & np.isin(gaps, self.indices)
        stride = state_count + -state_count % width + width
        self.weight_count = self.size * stride
        diagonals = np.searchsorted(self.indices, gaps[self.is_held])
        self.cells = diagonals * stride + targets[self.is_held]

    @staticmethod
    def build_matvec(operations: Operations, tiling: Tiling) -> Callable[..., None]:
        plus, times = operations.plus, operations.times_unnormalized
        (lanes, vector_width), width = tiling, tiling.width

        def get_term(
            graph: GraphArgs, weights: Buffer, column: Buffer, target: int, index: int
        ) -> Buffer:
            source = graph.margin + target + graph.block_indices[index]
            weight = load(weights, index * (graph.width + vector_width) + target, vector_width)
            return times(load(column, source * lanes, width), weight)

        def matvec(graph: GraphArgs, weights: Buffer, column: Buffer, sums: Buffer) -> None:
            for target in range(0, graph.width, vector_width):
                total = get_term(graph, weights, column, target, 0)
                for index in range(1, graph.block_size):
                    total = plus(total, get_term(graph, weights, column, target, index))
                store(sums, target * lanes, total)

        return matvec

    @staticmethod
    def build_outer_sum(
        operations: Operations, tiling: Tiling, record: Callable[..., None]
    ) -> Callable[..., None]:
        """A diagonal's last pack reads past its end, where the results belong to no arc."""
        plus, times, get_zero = operations.plus, operations.times_unnormalized, operations.get_zero
        (lanes, vector_width), width = tiling, tiling.width

        def outer_sum(
            graph: GraphArgs,
            weights: Buffer,
            forward: Buffer,
            terms: Buffer,
            rows: int,
            out: Buffer,
        ) -> None:
            for diagonal in range(graph.block_size):
                gap = graph.block_indices[diagonal]
                for target in range(max(-gap, 0), graph.emitting_count - max(gap, 0), vector_width):
                    total = broadcast(get_zero(), width)
                    for row in range(rows):
                        cell = (row * graph.chart_width + target) * lanes
                        before = load(forward, cell + gap * lanes, width)
                        total = plus(total, times(before, load(terms, cell, width)))
                    index = diagonal * (graph.width + vector_width) + target
                    record(out, index, times(load(weights, index, vector_width), total))

        return outer_sum
