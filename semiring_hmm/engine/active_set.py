"""Best paths over the active states alone: for sparse scores, and for beam search."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np

from .._util.arrays import EMPTY_INT32, EMPTY_INT64, Int32Array, group_by
from .._util.memory import require_memory
from .._util.threads import stop_if_abandoned
from ..errors import DivergenceError, NoPathError
from .binding import Binding
from .chunks import NONE, Chunk
from .kernels import active_set as kernels
from .kernels.active_set import ActiveSetArgs, CandidateArgs, OutArcArgs
from .lifting import FactorTable, lift_table
from .path_lists import lift_margin
from .paths import PackedPaths
from .results import BatchTotals, ScaledValues, Totals, ZeroTotalError
from .schedules import count_cells, pack_sequences, run_tasks, split_by_size
from .scores import SparseScores
from .sweeper import get_max_log
from .topology import ZERO, Topology

_STEP_OPS = 300
"""An estimate for each symbol: how many states stay active is not known beforehand."""
_MIN_CAPACITY = 16_384


@dataclass(frozen=True)
class Beam:
    """Prunes a search for the best path. After each symbol it keeps only the best emitting states.

    Attributes:
        width: The most states to keep; None for any number.
        threshold: The most nats by which a state may be behind the best; None for any.

    Raises:
        ValueError: If ``width`` is not a positive integer, or ``threshold`` is negative.
    """

    width: int | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        width, threshold = self.width, self.threshold
        if width is not None and (not isinstance(width, Integral) or width < 1):
            raise ValueError(f"width must be a positive integer, not {width!r}")
        if threshold is not None and not (isinstance(threshold, Real) and threshold >= 0):
            raise ValueError(f"threshold must be a number of nats, at least 0, not {threshold!r}")


class OutArcs:
    """The arcs out of each state. ``label_bytes`` holds the states' labels, for sparse scores."""

    def __init__(self, topology: Topology, label_bytes: bytes | None, label_count: int) -> None:
        count = topology.emitting_count
        state_count = topology.start
        is_last = topology.targets == topology.end
        labels = EMPTY_INT32 if label_bytes is None else np.frombuffer(label_bytes, np.int32).copy()
        labels = (
            labels
            if topology.emitting_bases is None or label_bytes is None
            else labels[topology.emitting_bases]
        )
        last = np.full(state_count + 1, ZERO, np.int32)
        last[topology.sources[is_last]] = topology.arcs[is_last]
        sources, targets, arcs = (
            column[~is_last] for column in (topology.sources, topology.targets, topology.arcs)
        )
        size = (state_count + 1) * label_count
        self.is_table = (
            label_bytes is not None and not topology.silent_count and size <= 3 * len(sources)
        )
        if self.is_table:
            cells = sources * np.intp(label_count) + labels.take(targets)
            arc_table, target_table = np.full(size, ZERO, np.int32), np.zeros(size, np.int32)
            arc_table[cells], target_table[cells] = arcs, targets
            self.is_table = bool(np.count_nonzero(arc_table != ZERO) == len(cells))
        if self.is_table:
            arcs = arc_table
            targets = target_table
            starts = (np.arange(2 * state_count + 3) + 1) // 2 * label_count
        else:
            order, starts = group_by(2 * sources + (targets >= count), 2 * state_count + 2)
            arcs, targets = arcs[order], targets[order]
        by_rank = np.array(
            [state for states, _ in topology.components for state in states], np.int32
        )
        ranks = np.concatenate([np.argsort(by_rank), by_rank], dtype=np.int32)
        self.gather_indices = np.concatenate([last, arcs], dtype=np.intp)
        self.args = OutArcArgs(count, state_count, label_count, starts, targets, labels, ranks)


def reads_sparse_scores(binding: Binding) -> bool:
    """Whether each listed score can be lifted once, whichever states share its label."""
    problem = binding.problem
    return (
        type(problem.scores) is SparseScores
        and problem.allowed is None
        and binding.analysis.ignores_emitter
    )


class ActiveSetSearch:
    """The recursion on active states, for one binding and beam. It keeps its idle workspaces."""

    def __init__(self, binding: Binding, beam: Beam | None) -> None:
        if beam is not None and not isinstance(beam, Beam):
            raise ValueError(f"beam must be a Beam, such as Beam(width=10), not {beam!r}")
        algebra = binding.algebra
        topology = binding.problem.topology
        scores = binding.problem.scores
        beam = beam or Beam()
        self.binding, self.is_sparse = binding, reads_sparse_scores(binding)
        if self.is_sparse and isinstance(scores, SparseScores):
            self._arcs = topology.get_or_compute(
                OutArcs, scores.state_labels.tobytes(), scores.label_count
            )
        else:
            self._arcs = topology.get_or_compute(OutArcs, None, 0)
        shifts_rows = (
            self.is_sparse and algebra.get_shift is not None and algebra.value_type.planes == 1
        )
        self._stores_logs = shifts_rows and binding.choice.adds_log_probs
        options = self.is_sparse, self._arcs.is_table, topology.silent_count > 0, shifts_rows
        self._kernel = binding.get_kernel(
            kernels.build_active_set_sweep, algebra.operations, *options
        )
        self._width = min(int(beam.width or 2**62), 2**62)
        self._margin = (
            None if beam.threshold in (None, math.inf) else lift_margin(binding, beam.threshold)
        )
        active_count = 0 if self.is_sparse else min(self._width, topology.start)
        self.step_ops = _STEP_OPS + active_count * len(topology.sources) // max(topology.start, 1)
        self._idle: list[ActiveSetArgs] = []

    def prepare(self) -> None:
        """Run once on no symbols, with the cost of a job as large as the graph."""
        step_ops, self.step_ops = self.step_ops, len(self.binding.problem.topology.sources)
        try:
            self.decode(split_by_size(self.binding, 0, 1))
        finally:
            self.step_ops = step_ops

    def _load(self, chunk: Chunk) -> tuple[CandidateArgs, float | np.ndarray]:
        """The chunk's emissions, and what has been removed from each segment's."""
        binding, scores = self.binding, self.binding.problem.scores
        ends = (
            chunk.group_offsets,
            chunk.group_count,
            chunk.starting_segment != NONE,
            chunk.ending_segment != NONE,
        )
        if not (self.is_sparse and isinstance(scores, SparseScores)):
            loaded = binding.load(chunk)
            emissions = loaded.args.emissions
            return CandidateArgs(
                *ends, emissions, emissions.shape[1], loaded.args.rows, EMPTY_INT64, EMPTY_INT64
            ), binding.sum_shifts(loaded)
        candidates, logs, labels = scores.offsets, scores.log_scores, scores.labels
        if chunk.position_count < len(scores):
            part = scores.get_part(chunk.rows)  # type: ignore[arg-type]
            candidates, logs, labels = part.offsets, part.log_scores, part.labels
        table = None if self._stores_logs else FactorTable(len(logs), logs[:, None], None, None)
        emissions = (
            logs[None]
            if table is None
            else lift_table(binding.algebra, binding.lift_backend, table, 0).values
        )
        return CandidateArgs(*ends, emissions, len(logs), EMPTY_INT32, candidates, labels), 0.0

    def _allocate(self, capacity: int, previous: ActiveSetArgs | None) -> ActiveSetArgs:
        """A workspace for ``capacity`` entries, which holds those of ``previous``."""
        binding, arcs = self.binding, self._arcs.args
        require_memory(capacity * (12 + 8 * binding.algebra.value_type.planes), "the active states")
        values = binding.allocate_values(capacity + 1)
        entries = np.empty(kernels.FIELD_COUNT * capacity, np.int32)
        if self._margin is not None:
            values[:, capacity:] = self._margin
        if previous is not None:
            values[:, : previous.capacity] = previous.values[:, :-1]
            entries[: len(previous.entries)] = previous.entries
            return replace(previous, values=values, entries=entries, capacity=capacity)
        return ActiveSetArgs(
            is_backward=False,
            weights=values,
            weights_per_boundary=0,
            weights_per_group=0,
            max_total_log=0.0,
            beam_width=self._width,
            has_margin=self._margin is not None,
            values=values,
            selection=binding.allocate_values(arcs.emitting_count),
            entries=entries,
            capacity=capacity,
            marks=np.empty(2 * arcs.state_count + 1 + arcs.label_count, np.int32),
            cursors=np.zeros(kernels.CURSOR_COUNT, np.int64),
            states=EMPTY_INT32,
            state_capacity=0,
            lengths=EMPTY_INT64,
            totals=values,
            shifts=np.empty(0),
            are_pruned=EMPTY_INT32,
        )

    def _sweep(self, chunk: Chunk, candidates: CandidateArgs, args: ActiveSetArgs) -> ActiveSetArgs:
        """Sweep one chunk, in more space until it fits."""
        binding, count = self.binding, chunk.segment_count
        if binding.problem.topology.has_cycles:  # this rejects one that diverges
            layout = binding.get_layout(binding.get_tiling(1))
            binding.get_weights(chunk, layout, layout.cycles)
        args.weights, args.weights_per_boundary, args.weights_per_group, _ = binding.get_weights(
            chunk, self._arcs
        )
        args.max_total_log = get_max_log(binding)
        if len(args.lengths) < count:
            args.lengths, args.are_pruned = np.empty(count, np.int64), np.empty(count, np.int32)
            args.totals, args.shifts = binding.allocate_values(count), np.empty(count)
        is_first = candidates.is_sequence_start
        cursors = 0 if is_first else args.cursors.copy()
        state_capacity = (
            chunk.position_count
            if is_first
            else int(args.cursors[kernels.USED]) + chunk.position_count
        )
        while True:
            if args.state_capacity < state_capacity and candidates.is_sequence_end:
                args.states = np.empty(state_capacity, np.int32)
                args.state_capacity = state_capacity
            args.cursors[:] = cursors
            self._kernel(chunk.boundary_count * self.step_ops, self._arcs.args, candidates, args)
            if not (status := args.cursors.item(kernels.STATUS)):
                return args
            if status == kernels.DIVERGES:
                raise DivergenceError("a silent cycle improves the path with each lap")
            if status == kernels.INVALID_SCORES:
                getattr(binding.problem.scores, "check_entries", bool)()
                raise ValueError("a symbol's code is out of range: its shared array was changed")
            if args.cursors[kernels.USED] == args.capacity:
                args = self._allocate(3 * args.capacity, args)
            else:
                state_capacity = 4 * args.state_capacity + 64

    def decode(self, chunks: list[Chunk]) -> tuple[Int32Array, np.ndarray, np.ndarray, Totals]:
        """States, lengths and pruned flags, for a chunk of whole sequences or the parts of one."""
        count, first = chunks[0].segment_count, chunks[0].sequences
        assert isinstance(first, int)
        try:
            args = self._idle.pop()
        except IndexError:
            args = self._allocate(_MIN_CAPACITY + 4 * chunks[0].position_count // count, None)
        shifts, empty_position, position = np.zeros(count), None, 0
        for chunk in chunks:
            stop_if_abandoned()
            candidates, removed = self._load(chunk)
            args = self._sweep(chunk, candidates, args)
            shifts = args.shifts[:count] + (removed + shifts)
            if empty_position is None and (step := args.cursors.item(kernels.EMPTY_POSITION)) >= 0:
                empty_position = position + step
            position += chunk.position_count
        lengths, are_pruned = args.lengths[:count].copy(), args.are_pruned[:count] != 0
        if (lengths.item() if count == 1 else lengths.min()) < 0:
            index = int(np.argmax(lengths < 0))
            if not are_pruned[index]:
                raise ZeroTotalError(first + index)
            if count > 1:  # alone, it reports its own position
                self.decode(split_by_size(self.binding, first + index, 1))
            raise self._make_empty_beam_error(first, position, empty_position)
        scaled = ScaledValues(self.binding, args.totals[:, :count].copy(), np.zeros(count), shifts)
        states = args.states[: args.cursors.item(kernels.WRITTEN)].copy()
        if args.capacity < 64 * _MIN_CAPACITY:
            self._idle.append(args)
        return (
            states,
            lengths,
            are_pruned,
            Totals(slice(first, first + count), scaled, scaled.shifts),
        )

    def _make_empty_beam_error(
        self, sequence: int, length: int, position: int | None
    ) -> NoPathError:
        is_batch = self.binding.problem.sequence_count > 1
        outcome = "none can reach END" if position is None else "none can emit the symbol"
        position = length if position is None else position
        return NoPathError(
            f"{f'sequence {sequence}: ' * is_batch}the beam is empty at position {position}: of "
            f"the states that it kept, {outcome}; raise its width or threshold",
            position,
            sequence if is_batch else None,
        )


def get_search(binding: Binding, beam: Beam | None) -> ActiveSetSearch:
    key = ActiveSetSearch, beam if isinstance(beam, Beam) else None, reads_sparse_scores(binding)
    if (search := binding.workspaces.get(key)) is None or key[1] is not beam:
        search = binding.workspaces[key] = ActiveSetSearch(binding, beam)
    return search


def find_surviving_paths[V](binding: Binding, beam: Beam | None) -> PackedPaths[V]:
    """Each sequence's best path among those that the beam keeps."""
    binding = binding.unbounded
    problem, search = binding.problem, get_search(binding, beam)
    cells = (
        4 + binding.weights_vary * len(problem.topology.sources)
        if search.is_sparse
        else count_cells(binding, False)
    )
    tasks = [
        [chunk]
        if chunk.segment_count > 1 or chunk.position_count < 256
        else split_by_size(binding, int(chunk.sequence_indices[0]), cells, 4 * search.step_ops)
        for chunk in pack_sequences(binding, 0, problem.sequence_count, cells, 2 * search.step_ops)
    ]
    results = list(
        run_tasks(
            binding, tasks, lambda chunks, suitable: get_search(suitable, beam).decode(chunks)
        )
    )
    empty = EMPTY_INT32, EMPTY_INT64, np.empty(0, bool)
    states, lengths, are_pruned = (
        results[0][:3]
        if len(results) == 1
        else (np.concatenate([e, *(r[i] for r in results)]) for i, e in enumerate(empty))
    )
    values: BatchTotals[V] = BatchTotals(
        [result[3] for result in results], problem.sequence_count, binding.algebra.result_type
    )
    return PackedPaths(states, lengths, values, None, are_pruned)
