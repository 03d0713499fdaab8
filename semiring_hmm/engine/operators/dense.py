"""Every pair of emitting states."""

from collections.abc import Callable

import numpy as np

from ..._util.arrays import EMPTY_INT32, Int32Array
from ...compiler.language import Buffer, broadcast, load, local_array, store
from ..algebras.algebra import Operations
from ..chunks import Tiling
from .base import GraphArgs

_SUM_REGISTERS = 8
"""Enough independent sums to hide the latency of an addition, and few enough to fit."""


class DenseOperator:
    """Weights are stored as [panel][source][target], where a panel is one pack of targets.

    ``block_size`` is the stride between panels.
    """

    indices, margin = EMPTY_INT32, 0

    def __init__(self, sources: Int32Array, targets: Int32Array, state_count: int, width: int):
        # A stride that is a power of two would put all the panels in one cache set.
        self.size = state_count * width + 8 * (state_count * width % 256 == 0)
        self.weight_count = self.size * -(-state_count // width)
        self.is_held = sources < state_count
        panels, lanes = np.divmod(targets[self.is_held].astype(np.int64), width)
        self.cells = panels * self.size + sources[self.is_held] * np.int64(width) + lanes

    @staticmethod
    def build_matvec(operations: Operations, tiling: Tiling) -> Callable[..., None]:
        """Tiles of panels, largest first, so that one kernel suits any number of states."""
        registers = operations.algebra.value_type.planes * tiling.register_count
        largest = max(_SUM_REGISTERS >> (registers - 1).bit_length(), 1)
        apply_tiles = _build_tiles(operations, tiling, largest, largest)

        def matvec(graph: GraphArgs, weights: Buffer, column: Buffer, sums: Buffer) -> None:
            apply_tiles(graph, weights, column, sums, 0)

        return matvec

    @staticmethod
    def build_outer_sum(
        operations: Operations, tiling: Tiling, record: Callable[..., None]
    ) -> Callable[..., None]:
        """A matrix product over the rows, for a tile of sources by two panels."""
        plus, times, get_zero = operations.plus, operations.times_unnormalized, operations.get_zero
        (lanes, vector_width), width = tiling, tiling.width
        source_count = max((2 if lanes > 1 else 4) // operations.algebra.value_type.planes, 1)
        tile_size = 2 * source_count

        def outer_sum(
            graph: GraphArgs,
            weights: Buffer,
            forward: Buffer,
            terms: Buffer,
            rows: int,
            out: Buffer,
        ) -> None:
            sums = local_array(broadcast(get_zero(), width), tile_size)
            last_source, last_panel = graph.emitting_count - 1, graph.width // vector_width - 1
            for panel in range(0, last_panel + 1, 2):
                for source in range(0, last_source + 1, source_count):
                    for cell in range(tile_size):
                        sums[cell] = broadcast(get_zero(), width)
                    for row in range(rows):
                        first = row * graph.chart_width * lanes
                        for cell in range(tile_size):
                            i = min(source + cell // 2, last_source)
                            j = min(panel + cell % 2, last_panel)
                            before = load(forward, first + i * lanes, lanes)
                            sums[cell] = plus(
                                sums[cell], times(before, load(terms, first + j * width, width))
                            )
                    for cell in range(tile_size):
                        i, j = source + cell // 2, panel + cell % 2
                        if i <= last_source and j <= last_panel:
                            index = j * graph.block_size + i * vector_width
                            record(
                                out, index, times(load(weights, index, vector_width), sums[cell])
                            )

        return outer_sum


def _build_tiles(
    operations: Operations, tiling: Tiling, size: int, largest: int
) -> Callable[..., None]:
    """Covers the panels from ``panel`` on with tiles of ``size``, and the rest with smaller ones.

    Sources go outside and targets inside, so the loop vectorizes with no reassociation.
    """
    (lanes, vector_width), width = tiling, tiling.width
    times, plus, get_zero = operations.times_unnormalized, operations.plus, operations.get_zero
    aligned_sum = operations.algebra.aligned_sum
    is_two_pass, has_smaller = aligned_sum is not None, size > 1
    align, add_term = (
        (operations.define(f, "vv", "v") for f in aligned_sum) if aligned_sum else (plus, plus)
    )
    apply_smaller = _build_tiles(operations, tiling, size // 2, largest) if has_smaller else None
    # A small tile alternates between two sets of sums.
    is_split = size < largest and not is_two_pass
    second = size * is_split
    sum_count = size + second

    def get_term(
        graph: GraphArgs, weights: Buffer, column: Buffer, panel: int, source: int
    ) -> Buffer:
        weight = load(weights, panel * graph.block_size + source * vector_width, vector_width)
        return times(load(column, source * lanes, lanes), weight)

    def apply_tiles(
        graph: GraphArgs, weights: Buffer, column: Buffer, sums: Buffer, panel: int
    ) -> None:
        partial = local_array(broadcast(get_zero(), width), sum_count)
        count = graph.emitting_count
        while (panel + size) * vector_width <= graph.width:
            for i in range(size):
                partial[i] = (
                    broadcast(get_zero(), width)
                    if is_two_pass
                    else get_term(graph, weights, column, panel + i, 0)
                )
            if is_two_pass:
                for source in range(count):
                    for i in range(size):
                        partial[i] = align(
                            partial[i], get_term(graph, weights, column, panel + i, source)
                        )
            source = 0 if is_two_pass else 1
            if is_split and count > 3:
                for i in range(size):
                    partial[second + i] = get_term(graph, weights, column, panel + i, 1)
                source = 2
                while source + 1 < count:
                    for i in range(sum_count):
                        term = get_term(
                            graph, weights, column, panel + i % size, source + i // size
                        )
                        partial[i] = plus(partial[i], term)
                    source += 2
                for i in range(size):
                    partial[i] = plus(partial[i], partial[second + i])
            while source < count:
                for i in range(size):
                    partial[i] = add_term(
                        partial[i], get_term(graph, weights, column, panel + i, source)
                    )
                source += 1
            for i in range(size):
                store(sums, (panel + i) * width, partial[i])
            panel += size
        if has_smaller:
            apply_smaller(graph, weights, column, sums, panel)  # type: ignore[misc]

    return apply_tiles
