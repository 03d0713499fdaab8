"""Cuts a problem into schedules. It goes by size alone, so no result depends on the threads."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from ..._util.arrays import Int64Array, to_offsets
from ..._util.threads import get_threads, parallel_map
from ...backends import Backend
from ..binding import Binding
from ..chunks import Chunk
from ..layout import choose_operator
from .base import Schedule
from .bidirectional import BidirectionalSchedule
from .segments import FIRST_WARM_UP, SegmentSchedule
from .whole import WholeSchedule

CHUNK_CELLS = 1 << 18
"""Values in a chunk's largest buffer, so that it stays in the cache."""
LANE_CHUNK_CELLS, MAX_GROUP_CELLS = 1 << 19, 1 << 22
CHUNK_OPS, MIN_PARALLEL_OPS = 200_000_000, 3_000_000
_MAX_SEGMENT_STATES = 40
_LENGTH_GROWTH = 12
"""On a device, segments that are too short to converge are retried this many times longer."""


def count_cells(binding: Binding, keeps_charts: bool) -> int:
    """Values that a chunk stores for each symbol."""
    topology = binding.problem.topology
    cells = topology.start if keeps_charts or not binding.lifts_by_symbol else 1
    varies_by_boundary = binding.weights_vary and binding.problem.weights.variation != "sequence"
    return max(
        (cells + varies_by_boundary * len(topology.sources)) * binding.algebra.value_type.planes, 1
    )


def _count_parts(backend: Backend, size: int, cells: int, step_ops: int, max_cells: int) -> int:
    """Above one, it is even, so that two threads get equal work."""
    if backend.is_device:
        return max(-(-size * cells // (max_cells * backend.chunk_scale)), 1)
    count = max(
        -(-size * cells // max_cells),
        -(-size * step_ops // CHUNK_OPS),
        1 + (size * step_ops > MIN_PARALLEL_OPS),
    )
    return count if count == 1 else count + count % 2


def split_sequence(binding: Binding, sequence: int, part_count: int) -> list[Chunk]:
    start, stop = binding.problem.offsets[sequence : sequence + 2].tolist()
    part_count = max(min(part_count, stop - start), 1)
    edges = [start + (stop - start) * index // part_count for index in range(part_count + 1)]
    return [Chunk.from_range(a, b, sequence, a == start, b == stop) for a, b in pairwise(edges)]


def split_by_size(binding: Binding, sequence: int, cells: int, step_ops: int = 0) -> list[Chunk]:
    start, stop = binding.problem.offsets[sequence : sequence + 2].tolist()
    return split_sequence(
        binding,
        sequence,
        _count_parts(
            binding.backend,
            stop - start,
            cells,
            step_ops or binding.problem.topology.step_op_count,
            CHUNK_CELLS,
        ),
    )


def pack_sequences(
    binding: Binding, first: int, last: int, cells: int, step_ops: int
) -> Iterator[Chunk]:
    """Chunks of the consecutive whole sequences ``first:last``."""
    offsets = binding.problem.offsets[first : last + 1]
    for low, high in _cut_evenly(
        binding.backend, offsets + np.arange(len(offsets)), cells, step_ops, CHUNK_CELLS
    ):
        part = offsets[low : high + 1] - offsets[low]
        yield Chunk(
            slice(int(offsets[low]), int(offsets[high])), part, part, high - low, first + low
        )


def _cut_evenly(
    backend: Backend, offsets: Int64Array, cells: int, step_ops: int, max_cells: int
) -> Iterator[tuple[int, int]]:
    first, last = offsets.item(0), offsets.item(-1)
    if (count := _count_parts(backend, last - first, cells, step_ops, max_cells)) == 1:
        return iter([(0, len(offsets) - 1)] if last > first else [])
    return pairwise(
        sorted({0, *np.searchsorted(offsets, np.linspace(first, last, count + 1)).tolist()})
    )


def _schedule_sequence(binding: Binding, sequence: int, cells: int, allows_lanes: bool) -> Schedule:
    problem, forced = binding.problem, binding.problem.strategy.schedule
    start, stop = problem.offsets[sequence : sequence + 2].tolist()
    length, topology, lanes = stop - start, problem.topology, problem.backend.lane_count
    part_count = _count_parts(binding.backend, length, cells, topology.step_op_count, CHUNK_CELLS)
    if forced:
        part_count = 1 if forced in ("sequential", "lanes") else max(part_count, 4)
    if part_count == 1 or length < 2:
        offsets = np.array([0, length])
        whole = WholeSchedule(Chunk(slice(start, stop), offsets, offsets, 1, sequence))
        if length < 2 * lanes * problem.backend.min_segment_length:
            return whole
        fallback: Schedule = whole
    else:
        fallback = BidirectionalSchedule(split_sequence(binding, sequence, part_count))
    shortest = 8 * FIRST_WARM_UP if forced == "segments" else problem.backend.min_segment_length
    # Lanes speed up the sweep alone, which is the smaller part where each position is lifted.
    min_length = 2 * lanes * shortest * (1 if binding.lifts_by_symbol or forced else 2)
    is_suitable = topology.emitting_count <= _MAX_SEGMENT_STATES and length >= min_length
    if not (
        allows_lanes and is_suitable and forced in (None, "segments") and topology.is_recurrent
    ):
        return fallback
    chunk_count = _count_parts(
        binding.backend, length, cells, topology.step_op_count, LANE_CHUNK_CELLS
    )
    chunk_count = max(min(chunk_count, length // (lanes * shortest)), 2 * bool(forced))
    group_counts = [1]
    while binding.backend.is_device and (count := length // (chunk_count * lanes * shortest)) > 1:
        group_counts.insert(1, count)
        shortest *= _LENGTH_GROWTH
    for size in (lanes * count for count in group_counts):
        edges = start + np.arange(chunk_count * size + 1) * length // (chunk_count * size)
        fallback = SegmentSchedule(sequence, edges, size, lanes, fallback)
    return fallback


def _group_in_lanes(
    binding: Binding, lengths: Int64Array, cells: int, lanes: int
) -> tuple[Int64Array, list[Schedule]]:
    """The sequences that are too long to share a group, and schedules for the others."""
    problem, longest = binding.problem, int(lengths.max())

    if is_sorted := longest == lengths.min():
        order = np.arange(len(lengths))
    else:
        order = np.argsort(
            (longest - lengths).astype(np.uint16 if longest < 1 << 16 else np.int64), kind="stable"
        )
        lengths = lengths[order]
    step_ops, reach = problem.topology.step_op_count, lanes // 2
    # A group needs half of its lanes to be nearly full, unless it costs less than a call does.
    is_filled = (3 * lengths[reach:] >= 2 * lengths[:-reach]) | (
        lengths[:-reach] * step_ops * lanes < 200_000
    )
    is_filled &= lengths[:-reach] * (cells * lanes) <= MAX_GROUP_CELLS * problem.backend.chunk_scale
    first = (
        0
        if problem.strategy.schedule
        else int(is_filled.argmax())
        if is_filled.any()
        else len(lengths)
    )
    schedules: list[Schedule] = []
    for low, high in _cut_evenly(
        binding.backend,
        to_offsets(lanes * (lengths[first::lanes] + 1)),
        cells,
        step_ops,
        LANE_CHUNK_CELLS,
    ):
        part = slice(first + low * lanes, first + high * lanes)
        sequences = part.start if is_sorted else order[part]
        schedules.append(
            WholeSchedule(
                Chunk.from_segments(problem.offsets[order[part]], lengths[part], sequences, lanes)
            )
        )
    return order[:first], schedules


def _suits_lane_weights(binding: Binding) -> bool:
    """Whether each lane should have its own weights. Sparse rows, which allow that, gain most."""
    problem = binding.problem
    operator: str | None = problem.strategy.operator
    operator = operator or problem.topology.get_or_compute(choose_operator)
    return problem.weights.variation == "sequence" and operator != "dense" and binding.uses_threads


def build_schedules(
    binding: Binding, keeps_charts: bool, allows_lanes: bool = True, allows_segments: bool = True
) -> list[Schedule]:
    allows_lanes = allows_lanes and binding.is_vectorized
    if binding.weights_vary:
        allows_lanes = allows_lanes and not keeps_charts and _suits_lane_weights(binding)
        allows_segments = False
    key = count_cells(binding, keeps_charts), allows_lanes, allows_segments
    if (schedules := binding.problem.schedules.get(key)) is None:
        schedules = binding.problem.schedules[key] = _partition(binding, *key)
    return schedules


def _partition(
    binding: Binding, cells: int, allows_lanes: bool, allows_segments: bool
) -> list[Schedule]:
    problem = binding.problem
    backend = binding.problem.backend
    forced = binding.problem.strategy.schedule
    count, step_ops = problem.sequence_count, problem.topology.step_op_count
    if count == 1 and forced != "lanes":
        return [_schedule_sequence(binding, 0, cells, allows_lanes and allows_segments)]
    lengths = problem.offsets[1:] - problem.offsets[:-1]
    schedules: list[Schedule] = []
    lanes = backend.lane_count if forced else backend.choose_lane_count(step_ops, count)
    if allows_lanes and count and (forced == "lanes" or (not forced and count > lanes // 2 > 0)):
        alone, schedules = _group_in_lanes(binding, lengths, cells, lanes)
    else:
        is_long = (lengths * cells > CHUNK_CELLS * backend.chunk_scale) | (
            lengths * step_ops > CHUNK_OPS * backend.chunk_scale
        )
        is_long |= (
            allows_lanes
            and count < 64
            and lengths >= 4 * backend.lane_count * backend.min_segment_length
        )
        alone = np.flatnonzero(is_long | (forced not in (None, "sequential", "lanes")))
        for before, after in pairwise([-1, *alone.tolist(), count]):
            schedules += map(
                WholeSchedule, pack_sequences(binding, before + 1, after, cells, step_ops)
            )
    return [
        _schedule_sequence(binding, index, cells, allows_lanes and allows_segments)
        for index in alone.tolist()
    ] + schedules


def run_tasks[Task, T](
    binding: Binding, tasks: Sequence[Task], work: Callable[[Task, Binding], T]
) -> Iterator[T]:
    """``work`` on each task, in the first algebra whose range suffices for that task.

    The results come in order, a few at a time, so that they need not all be held.
    """

    def run(task: Task) -> T:
        return binding.run_in_range(lambda suitable: work(task, suitable))

    if len(tasks) == 1:
        yield run(tasks[0])
        return
    # A few long sequences do better in turn, each on all threads.
    long_count = sum(isinstance(task, BidirectionalSchedule | SegmentSchedule) for task in tasks)
    first, size = long_count if long_count <= 5 else 0, 16 * get_threads()
    yield from map(run, tasks[:first])
    for start in range(first, len(tasks), size):
        yield from parallel_map(run, tasks[start : start + size], binding.uses_threads)
