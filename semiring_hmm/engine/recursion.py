"""The recursion. Every algorithm in the library is this loop in some semiring.

A sequence of T symbols has T + 1 boundaries. At each boundary the loop holds a *column*: for each
state, the sum over the paths that have consumed the symbols so far and are in that state.

Backward is this loop over the reversed graph, from the last boundary to the first, with the
operands of ``times`` swapped. How columns and arcs are stored is up to the ``StepFunctions``.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..compiler.language import broadcast, has_failed, local_array, parallel_range, synchronize
from .chunks import ChunkArgs

LANE_STATE_SIZE = 9


class StepFunctions(NamedTuple):
    """Each takes the graph, the chunk, the sweep's arguments, the lanes' state, group and step."""

    init_column: Callable[..., bool]
    """Start the segments that begin at this step, from START or from a carry.

    It returns ``is_edge``, which the others take too: whether a segment may start or end here.
    """
    propagate_silent: Callable[..., None]
    """Fill the column's silent states from the same column, in dependency order."""
    apply_transitions: Callable[..., None]
    """Follow every arc into an emitting state, giving the *sums*."""
    store_column: Callable[..., bool]
    """Write a row of the chart. False stops the sweep."""
    compute_total: Callable[..., None]
    """Follow the arcs into END, for the segments that end at this step."""
    rescale_column: Callable[..., None]
    """Keep the sums in range."""
    apply_emissions: Callable[..., None]
    """Multiply the sums by the next symbol's factors, giving the next column."""


def build_recursion(steps: StepFunctions, lane_count: int) -> Callable[..., int]:
    """The kernel, which sweeps ``lane_count`` segments at once."""
    init_column, propagate_silent, apply_transitions, store_column = steps[:4]
    compute_total, rescale_column, apply_emissions = steps[4:]

    def sweep(graph: Any, chunk: ChunkArgs, args: Any) -> int:
        lanes = local_array(broadcast(0.0, lane_count), LANE_STATE_SIZE)
        for group in parallel_range(chunk.group_count):
            length = chunk.group_offsets[group + 1] - chunk.group_offsets[group]
            for step in range(length + 1):
                needs_sums = step < length or args.is_backward != 0
                is_edge = init_column(graph, chunk, args, lanes, group, step)
                propagate_silent(graph, chunk, args, lanes, group, step, is_edge)
                synchronize()
                if needs_sums:
                    apply_transitions(graph, chunk, args, lanes, group, step, is_edge)
                    synchronize()
                if not store_column(graph, chunk, args, lanes, group, step, is_edge):
                    return 0
                compute_total(graph, chunk, args, lanes, group, step, is_edge)
                if needs_sums:
                    rescale_column(graph, chunk, args, lanes, group, step, is_edge)
                synchronize()
                if step < length:
                    apply_emissions(graph, chunk, args, lanes, group, step, is_edge)
                if has_failed():
                    return 0
        return 0

    return sweep
