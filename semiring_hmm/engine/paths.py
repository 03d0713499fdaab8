"""Best paths, by a traceback."""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._util.arrays import (
    EMPTY_INT32,
    EMPTY_INT64,
    BoolArray,
    Float64Array,
    Int32Array,
    Int64Array,
    IntArray,
    to_offsets,
)
from .._util.memory import require_memory
from ..compiler.language import UNUSED
from ..compiler.values import ValueBuffer
from .binding import Binding
from .chunks import Chunk, Tiling
from .in_arcs import InArcs
from .kernels.traceback import OUT_OF_SPACE, ChartArgs, TraceArgs, build_traceback
from .results import BatchTotals, Totals, require_no_nan
from .rows import Ranges, take_rows
from .schedules import Entry, Schedule, Walked, build_schedules, run_tasks
from .sweeper import Sweep, Sweeper
from .topology import Topology


class PackedPaths[V](NamedTuple):
    """Paths end to end, as the topology's states without START and END.

    Attributes:
        values: The value of each path, if the algorithm finds it.
        counts: How many paths each sequence has, if not one.
        are_pruned: For each sequence, whether a beam dropped a state.
    """

    states: Int32Array
    lengths: Int64Array
    values: BatchTotals[V] | None = None
    counts: Int64Array | None = None
    are_pruned: BoolArray | None = None


class PathParts(NamedTuple):
    """Parts of paths, end to end. The parts of one sequence go in the order of their ``ranks``."""

    states: Int32Array
    lengths: Int64Array
    sequences: Int64Array
    ranks: Int64Array


def join_path_parts(parts: list[PathParts], sequence_count: int) -> tuple[Int32Array, Int64Array]:
    """The states of each sequence's path, and how many each has."""
    columns = (
        parts[0]
        if len(parts) == 1
        else map(np.concatenate, zip((EMPTY_INT32, *[EMPTY_INT64] * 3), *parts, strict=True))
    )
    states, lengths, sequences, ranks = columns
    if len(lengths) == 1:
        return states, lengths
    order = np.lexsort((ranks, sequences))
    states = take_rows(states, Ranges(to_offsets(lengths)[order], to_offsets(lengths[order])))
    return states, np.bincount(sequences, lengths, sequence_count).astype(np.int64)


def prepare_walk(sweeper: Sweeper, chunk: Chunk, chart: ValueBuffer) -> tuple[InArcs, ChartArgs]:
    """What a kernel needs to walk back through a chart of columns."""
    binding, topology = sweeper.binding, sweeper.binding.problem.topology
    arcs = (topology.reversed if sweeper.is_backward else topology).get_or_compute(
        InArcs, sweeper.layout
    )
    weights = binding.get_weights(chunk, arcs)[:3]
    if not arcs.specialization.has_cycles:
        return arcs, ChartArgs(chart, *weights, UNUSED, UNUSED, UNUSED)
    size, backend = sweeper.layout.chart_width, binding.backend
    args = ChartArgs(
        chart,
        *weights,
        binding.allocate_values(size),
        backend.allocate(size, np.int32),
        backend.xp.full(2, -1),
    )
    args.max_worker_count = 1  # there is one space in which to route
    return arcs, args


def trace_chunk(
    sweeper: Sweeper,
    sweep: Sweep,
    entry: Entry,
    out: Int32Array | None = None,
    is_strict: bool = True,
) -> Walked[PathParts | None]:
    """With ``out``, which needs a graph without silent states, each state goes to its position."""
    binding, chunk, backend = sweeper.binding, sweep.loaded.chunk, sweeper.binding.backend
    arcs, chart = prepare_walk(sweeper, chunk, sweep.chart)
    count, width = chunk.segment_count, sweeper.layout.chart_width
    tiling = sweeper.tiling if arcs.specialization.is_full else Tiling(chunk.lane_count, 1)
    kernel = binding.get_kernel(build_traceback, sweeper.operations, arcs.specialization, tiling)
    slots = entry.slots
    lengths, exit_slots = backend.allocate(count, np.int64), backend.allocate(count, np.int64)
    per_symbol, extra = (1, 0) if out is not None else (2, 16)
    while True:
        if out is None:
            regions = to_offsets(chunk.lengths * per_symbol + extra)
            states = backend.allocate(regions.item(-1), np.int32)
        else:
            regions, states = chunk.starts, out
        args = TraceArgs(
            sweeper.is_backward,
            UNUSED if slots is None else slots,
            slots is not None,
            entry.is_inside,
            states,
            regions,
            per_symbol,
            extra,
            lengths,
            exit_slots,
        )
        status = kernel(
            chunk.boundary_count * chunk.lane_count * (min(width, 64) + 16),
            arcs.args,
            sweep.loaded.args,
            chart,
            args,
        )
        if not status or not (is_strict or status & OUT_OF_SPACE):
            break
        if not status & OUT_OF_SPACE or per_symbol > 4 * width + 4:
            require_no_nan(binding, sweep.totals)
            raise ValueError(
                f"{binding.analysis.semiring!r} is declared selective, and its plus is not"
            )
        per_symbol = 2 * per_symbol
        extra = 4 * extra + width
        chart = prepare_walk(sweeper, chunk, sweep.chart)[1]
    if out is not None:
        return Walked(None, exit_slots)
    lengths = backend.to_host(lengths)
    starts = regions[:-1] if sweeper.is_backward else regions[1:] - lengths
    states = take_rows(backend.to_host(states), Ranges(starts, to_offsets(lengths)))
    return Walked(
        PathParts(states, lengths, chunk.sequence_indices, chunk.starts),
        exit_slots,
    )


def find_best_paths[V](binding: Binding, weights: Float64Array | None = None) -> PackedPaths[V]:
    """A sequence of weight zero needs no path, and gets arbitrary states if it has none."""
    binding = binding.fallback if binding.algebra.rescale else binding
    problem, topology = binding.problem, binding.problem.topology
    require_memory(4 * len(problem.scores), "the paths")
    out = None if topology.silent_count else binding.backend.allocate(len(problem.scores), np.int32)

    def check(totals: Totals) -> None:
        totals.require_paths(True if weights is None else weights)

    def run(schedule: Schedule, suitable: Binding) -> tuple[Totals, list[PathParts | None]]:
        walk = partial(trace_chunk, out=out, is_strict=weights is None)
        return schedule.walk_back(suitable, walk, check)

    results = list(run_tasks(binding, build_schedules(binding, True, not topology.has_cycles), run))
    values: BatchTotals[V] = BatchTotals(
        [totals for totals, _ in results], problem.sequence_count, binding.algebra.result_type
    )
    if out is not None:
        return PackedPaths(out, problem.offsets[1:] - problem.offsets[:-1], values)
    return PackedPaths(
        *join_path_parts([p for _, parts in results for p in parts if p], problem.sequence_count),
        values,
    )


def get_path_arcs(
    topology: Topology, states: Int32Array, lengths: Int64Array, has_boundaries: bool
) -> tuple[IntArray, Int64Array]:
    """For each step of some paths, START to END: its arc, or ONE or ZERO; and if asked for, its
    boundary, counted over all the paths."""
    ends = np.cumsum(lengths)
    sources = np.insert(states, ends - lengths, topology.start)
    targets = np.insert(states, ends, topology.end)
    advances = (
        (targets < topology.emitting_count) | (targets == topology.end)
        if has_boundaries
        else EMPTY_INT64
    )
    return topology.find_arcs(sources, targets), np.cumsum(advances) - advances
