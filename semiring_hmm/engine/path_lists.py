"""Several paths for each sequence, from one whole chart: the k best, or random ones."""

import math

import numpy as np

from .._util.arrays import EMPTY_INT32, EMPTY_INT64, Int32Array, Int64Array
from .._util.memory import require_memory
from .._util.threads import parallel_map
from ..compiler.symbols import ScalingRangeError
from ..compiler.values import ValueBuffer
from ..errors import TooLargeError
from ..semiring import Factor
from .binding import Binding
from .chunks import Chunk
from .kernels import k_best
from .kernels.sampling import SampleArgs, build_sampler
from .kernels.sweep import COLUMNS
from .paths import PackedPaths, PathParts, join_path_parts, prepare_walk
from .results import BatchTotals, ScaledValues, Totals
from .schedules import count_cells, pack_sequences, run_tasks
from .sweeper import Sweep, Sweeper, get_max_log

_GROUP_STATES, _GROUP_SIZES = 1 << 19, (8, 4096)
"""Samples are drawn in groups of about this many states."""


def _get_chunks(binding: Binding) -> list[Chunk]:
    problem = binding.problem
    return list(
        pack_sequences(
            binding,
            0,
            problem.sequence_count,
            count_cells(binding, True),
            problem.topology.step_op_count,
        )
    )


def _sweep_whole(binding: Binding, chunk: Chunk) -> tuple[Sweeper, Sweep, Totals]:
    sweeper = Sweeper(binding)
    require_memory(16 * count_cells(binding, True) * chunk.boundary_count, "the chart")
    sweep = sweeper.sweep(binding.load(chunk), None, COLUMNS)
    (totals := Totals.from_sweep(binding, sweep)).require_paths()
    return sweeper, sweep, totals


def lift_margin(binding: Binding, nats: float | None) -> ValueBuffer:
    """The value of a factor of probability ``exp(-nats)``; for None, zero."""
    algebra = binding.algebra
    if nats is None or nats == math.inf:
        return algebra.value_type.pack([algebra.zero])
    return algebra.value_type.pack([algebra.lift(Factor(math.exp(-nats), -float(nats)), None)])


def find_ranked_paths[V](
    binding: Binding, k: int, margin: float | None = None, fails_above_k: bool = False
) -> PackedPaths[V]:
    """Up to k paths for each sequence, best first, and less than ``margin`` nats below the best.

    With ``fails_above_k``, it raises ``TooLargeError`` as soon as it knows of more.
    """
    binding = binding.unbounded
    silent_count = binding.problem.topology.silent_count

    def search(
        chunk: Chunk, suitable: Binding
    ) -> tuple[Int32Array, Int64Array, Int64Array, ScaledValues]:
        sweeper, sweep, totals = _sweep_whole(suitable, chunk)
        arcs, chart = prepare_walk(sweeper, chunk, sweep.chart)
        kernel = suitable.get_kernel(k_best.build_k_best, sweeper.operations, arcs.specialization)
        count = chunk.segment_count
        path_size = chunk.position_count + 8 * chunk.segment_count * silent_count.bit_length()
        # With a margin there may be far fewer than k paths, so the space grows with need.
        capacity = path_size * (k if margin is None else min(k, 4))
        while True:
            require_memory(32 * capacity + k * (160 + 100 * count), f"a list of {k:,} paths")
            args = k_best.SearchArgs(
                k=k,
                totals=sweep.totals,
                margin=lift_margin(suitable, margin),
                fails_above_k=fails_above_k,
                values=suitable.allocate_values(3 * k + 1),
                suffixes=suitable.allocate_values(3 * k + 1),
                sidetracks=np.empty(k_best.FIELD_COUNT * (3 * k + 1), np.int64),
                states=np.empty(capacity, np.int32),
                capacity=capacity,
                lengths=np.empty(k * count, np.int64),
                path_values=suitable.allocate_values(k * count),
                path_counts=np.empty(count, np.int64),
            )
            op_count = (
                6
                * (capacity + k)
                * (len(arcs.gather_indices) // (sweeper.layout.chart_width + 2) + 1)
            )
            if (
                written := kernel(op_count, arcs.args, sweep.loaded.args, chart, args)
            ) == k_best.TOO_MANY_PATHS:
                raise TooLargeError
            if written != k_best.OUT_OF_SPACE:
                break
            capacity = 4 * capacity + 64
        lengths = args.lengths[: args.path_counts.sum()]
        shifts = np.repeat(totals.scaled.shifts, args.path_counts)
        values = ScaledValues(
            suitable, args.path_values[:, : len(lengths)], np.zeros(len(lengths)), shifts
        )
        if suitable.algebra.max_log < math.inf and np.abs(
            values._replace(shifts=values.exponents).convert("log")
        ).max() > get_max_log(suitable):
            raise ScalingRangeError
        # Each path was written from its end.
        indices = np.repeat(2 * np.cumsum(lengths) - lengths - 1, lengths) - np.arange(written)
        return args.states[indices], lengths, args.path_counts, values

    results = list(run_tasks(binding, _get_chunks(binding), search))
    states, lengths, counts = (
        np.concatenate([empty, *(r[i] for r in results)])
        for i, empty in enumerate((EMPTY_INT32, EMPTY_INT64, EMPTY_INT64))
    )
    edges = np.cumsum([0, *(len(result[1]) for result in results)]).tolist()
    parts = [
        Totals(slice(first, first + len(r[1])), r[3], r[3].shifts)
        for first, r in zip(edges, results, strict=False)
    ]
    return PackedPaths(
        states, lengths, BatchTotals(parts, len(lengths), binding.algebra.result_type), counts
    )


def sample_paths(binding: Binding, count: int, rng: np.random.Generator) -> PackedPaths[None]:
    """``count`` rounds of one path for each sequence, each in proportion to its magnitude."""
    problem, key = binding.problem, rng.integers(2**63, size=2).tolist()
    has_silent, sequence_count = problem.topology.silent_count > 0, problem.sequence_count
    require_memory(count * (12 * len(problem.scores) + 100 * sequence_count), f"{count:,} samples")

    def sample_chunk(chunk: Chunk, suitable: Binding) -> list[PathParts]:
        sweeper, sweep, _ = _sweep_whole(suitable, chunk)
        arcs, chart = prepare_walk(sweeper, chunk, sweep.chart)
        kernel = suitable.get_kernel(build_sampler, sweeper.operations, arcs.specialization)
        row_count = sweeper.layout.chart_width + 2
        group_size = min(
            max(_GROUP_STATES // chunk.boundary_count, _GROUP_SIZES[0]), _GROUP_SIZES[1]
        )

        def sample_group(first: int) -> PathParts:
            size = min(group_size, count - first)
            capacity = 2 * chunk.boundary_count + 30 if has_silent else chunk.position_count
            while True:
                require_memory(14 * size * capacity, "paths with so many silent states")
                # A second attempt repeats the first one's numbers, or long paths would be rarer.
                generator = np.random.default_rng([*key, int(chunk.sequence_indices[0]), first])
                args = SampleArgs(
                    size,
                    generator.random(size * (capacity + chunk.segment_count) + 1),
                    np.empty((size, capacity), np.int32),
                    capacity,
                    np.empty(size * chunk.segment_count, np.int64),
                    np.empty(size, np.int64),
                    np.empty(size, np.int32),
                    np.empty(arcs.args.starts[-1] + row_count),
                    np.empty(row_count, np.int64),
                )
                if not kernel(
                    size * chunk.boundary_count * (min(row_count, 64) + 8),
                    arcs.args,
                    sweep.loaded.args,
                    chart,
                    args,
                ):
                    break
                capacity *= 4
            states = (
                args.states[np.arange(capacity) >= args.cursors[:, None]]
                if has_silent
                else args.states.ravel()
            )
            indices = np.add.outer(
                np.arange(first, first + size) * sequence_count, chunk.sequence_indices
            ).ravel()
            return PathParts(states, args.lengths, indices, indices)

        return parallel_map(sample_group, range(0, count, group_size))

    parts = [
        part for parts in run_tasks(binding, _get_chunks(binding), sample_chunk) for part in parts
    ]
    return PackedPaths(*join_path_parts(parts, count * sequence_count))
