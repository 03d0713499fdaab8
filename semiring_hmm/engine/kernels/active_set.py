"""The steps of the recursion when a column lists only its active states, for selective semirings.

A sequence's columns are runs of *entries*, each a state, a value and the entry that it came from.
Nothing is done for a state that no path reaches, not even clearing it.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ..._util.arrays import Float64Array, Int32Array, Int64Array
from ...backends import KernelArgs
from ...compiler.language import Buffer
from ...compiler.values import Value, ValueBuffer
from ..algebras.algebra import Operations
from ..recursion import StepFunctions, build_recursion
from .checks import RangeChecks

FIRST, NEXT, USED, WRITTEN, EMPTY_POSITION, IS_PRUNED, STATUS, CURSOR_COUNT = range(8)
"""The cursors: where this column's entries and the next's begin, and where they end; the states
written; the position at which the column emptied; whether the beam cut anything; the status."""
OUT_OF_SPACE, DIVERGES, INVALID_SCORES = 1, 2, 3
STATE, PARENT, SCORE, FIELD_COUNT = range(4)
_SHIFT = 0


@dataclass(eq=False)
class OutArcArgs(KernelArgs):
    """The arcs out of each state and START.

    One boundary's weights are each state's arc into END, then one for each item of ``targets``.
    A state's arcs into emitting states are ``starts[2s]:starts[2s + 1]``, and the silent ones
    follow. In a table, the former are one for each label.
    """

    is_constant = True

    emitting_count: int
    state_count: int
    label_count: int
    starts: Int64Array
    targets: Int32Array
    labels: Int32Array
    ranks: Int32Array
    """Each silent state's index in dependency order; then the inverse."""


@dataclass(eq=False)
class CandidateArgs(KernelArgs):
    """A chunk, with dense emissions and their ``rows``, or sparse ones and their labels."""

    group_offsets: Int64Array
    group_count: int
    is_sequence_start: int
    is_sequence_end: int
    emissions: ValueBuffer
    emission_count: int
    rows: Int32Array
    candidates: Int64Array
    """Each position's range of ``emissions`` and ``labels``."""
    labels: Int64Array


@dataclass(eq=False)
class ActiveSetArgs(KernelArgs):
    is_backward: int
    weights: ValueBuffer
    weights_per_boundary: int
    weights_per_group: int
    max_total_log: float
    beam_width: int
    has_margin: int
    values: ValueBuffer
    """Each entry's value; then, at ``capacity``, the beam's margin."""
    selection: ValueBuffer
    entries: Int32Array
    capacity: int
    marks: Int32Array
    """Never cleared, so each is checked before use: a state's entry, the queue of silent states,
    and a label's candidate."""
    cursors: Int64Array
    states: Int32Array
    state_capacity: int
    lengths: Int64Array
    """For each sequence, how many states its path visits, or -1 if it has none."""
    totals: ValueBuffer
    shifts: Float64Array
    are_pruned: Int32Array


def _enqueue(marks: Int32Array, offset: int, size: int, rank: int) -> None:
    while size > 0 and marks[offset + (size - 1) // 2] > rank:
        marks[offset + size] = marks[offset + (size - 1) // 2]
        size = (size - 1) // 2
    marks[offset + size] = rank


def _dequeue(marks: Int32Array, offset: int, size: int) -> int:
    first, last, hole = marks[offset], marks[offset + size - 1], 0
    while 2 * hole + 2 < size:
        child = 2 * hole + 1
        child += 1 if marks[offset + child + 1] < marks[offset + child] else 0
        if marks[offset + child] >= last:
            break
        marks[offset + hole], hole = marks[offset + child], child
    marks[offset + hole] = last
    return int(first)


def build_active_set_sweep(
    operations: Operations, is_sparse: bool, is_table: bool, has_silent: bool, shifts_rows: bool
) -> Callable[..., int]:
    """``is_table``: a state has at most one arc for each label, found by indexing.

    ``shifts_rows``: values are floats, from which each position's best sparse score is subtracted.
    """
    plus = operations.plus
    times = operations.times
    is_better = operations.is_better
    is_zero = operations.is_zero
    get_zero, get_one, is_equal = operations.get_zero, operations.get_one, operations.is_equal
    check_precision = RangeChecks(operations).check_precision
    subtract = operations.define(
        (lambda a, b: a - b) if shifts_rows else (lambda a, b: a), "vv", "v"
    )

    def relax(
        args: ActiveSetArgs, first: int, state: int, value: Value, parent: int, score: int
    ) -> bool:
        """Add a path to the state's entry in the column that begins at ``first``."""
        entry, used = args.marks[state], args.cursors[USED]
        if first <= entry < used and args.entries[FIELD_COUNT * entry + STATE] == state:
            if not is_better(value, args.values[entry]):
                return False
        elif is_zero(value):
            return False
        elif used == args.capacity:
            args.cursors[STATUS] = OUT_OF_SPACE
            return False
        else:
            entry = args.marks[state] = used
            args.entries[FIELD_COUNT * entry + STATE] = state
            args.entries[FIELD_COUNT * entry + SCORE] = score
            args.cursors[USED] = used + 1
        args.values[entry], args.entries[FIELD_COUNT * entry + PARENT] = value, parent
        return True

    def get_weights_offset(chunk: CandidateArgs, args: ActiveSetArgs, group: int, step: int) -> int:
        boundary = chunk.group_offsets[group] + group + step
        return int(boundary * args.weights_per_boundary + group * args.weights_per_group)

    def init_column(
        arcs: OutArcArgs,
        chunk: CandidateArgs,
        args: ActiveSetArgs,
        lanes: Buffer,
        group: int,
        step: int,
    ) -> bool:
        if step == 0:
            lanes[_SHIFT] = 0.0
            if chunk.is_sequence_start:
                args.cursors[FIRST] = args.cursors[USED] = args.cursors[IS_PRUNED] = 0
                args.cursors[EMPTY_POSITION] = -1
                relax(args, 0, arcs.state_count, get_one(), -1, 0)
        return True

    def propagate_silent(
        arcs: OutArcArgs,
        chunk: CandidateArgs,
        args: ActiveSetArgs,
        lanes: Buffer,
        group: int,
        step: int,
        is_edge: bool,
    ) -> None:
        # A chunk that resumes a sequence starts from a finished column.
        if has_silent and (step > 0 or chunk.is_sequence_start):
            silent_count, queue = arcs.state_count - arcs.emitting_count, arcs.state_count + 1
            offset = get_weights_offset(chunk, args, group, step) + arcs.state_count + 1
            first_silent, waiting, size = args.cursors[USED], args.cursors[FIRST], 0
            remaining_pops = (silent_count + 1) * (silent_count + 1)
            while (waiting < first_silent or size > 0) and remaining_pops >= 0:
                entry = waiting
                if waiting < first_silent:
                    waiting += 1
                else:
                    entry = args.marks[arcs.ranks[silent_count + _dequeue(args.marks, queue, size)]]
                    size, remaining_pops = size - 1, remaining_pops - 1
                    args.entries[FIELD_COUNT * entry + SCORE] = 0
                state = args.entries[FIELD_COUNT * entry + STATE]
                for arc in range(arcs.starts[2 * state + 1], arcs.starts[2 * state + 2]):
                    target = arcs.targets[arc]
                    value = times(args.values[entry], args.weights[offset + arc])
                    # A silent entry has no score, so that field says whether it is queued.
                    if relax(args, first_silent, target, value, entry, 0):
                        is_queued = FIELD_COUNT * args.marks[target] + SCORE
                        if args.entries[is_queued] == 0:
                            args.entries[is_queued] = 1
                            _enqueue(
                                args.marks, queue, size, arcs.ranks[target - arcs.emitting_count]
                            )
                            size += 1
            if remaining_pops < 0:
                args.cursors[STATUS] = DIVERGES

    def mark_labels(
        arcs: OutArcArgs, chunk: CandidateArgs, args: ActiveSetArgs, low: int, high: int
    ) -> bool:
        """Note each label's sparse score. False for an unknown or repeated label, or a NaN."""
        for score in range(low, high):
            label, value = chunk.labels[score], chunk.emissions[score]
            if not (
                0 <= label < arcs.label_count
                and is_equal(subtract(value, value), subtract(value, value)) | is_zero(value)
            ):
                return False
            earlier = args.marks[2 * arcs.state_count + 1 + label]
            if low <= earlier < score and chunk.labels[earlier] == label:
                return False
            args.marks[2 * arcs.state_count + 1 + label] = score
        return True

    def find_shift(chunk: CandidateArgs, position: int) -> Value:
        best = get_zero()
        if shifts_rows:
            for score in range(chunk.candidates[position], chunk.candidates[position + 1]):
                best = plus(best, chunk.emissions[score])
        return get_one() if is_zero(best) else best

    def apply_transitions(
        arcs: OutArcArgs,
        chunk: CandidateArgs,
        args: ActiveSetArgs,
        lanes: Buffer,
        group: int,
        step: int,
        is_edge: bool,
    ) -> None:
        offset = get_weights_offset(chunk, args, group, step) + arcs.state_count + 1
        position, label_marks = chunk.group_offsets[group] + step, 2 * arcs.state_count + 1
        following = args.cursors[NEXT] = args.cursors[USED]
        low = (
            chunk.candidates[position] if is_sparse else chunk.rows[position] * arcs.emitting_count
        )
        high = chunk.candidates[position + 1] if is_sparse else low + arcs.emitting_count
        if not 0 <= low <= high <= chunk.emission_count or (
            is_sparse and not mark_labels(arcs, chunk, args, low, high)
        ):
            args.cursors[STATUS] = INVALID_SCORES
            return
        # What is already behind the beam need not be stored, once it is known that the beam cuts.
        prunes_early = is_sparse and args.has_margin != 0 and args.cursors[IS_PRUNED] != 0
        floor, margin = get_zero(), args.values[args.capacity] if prunes_early else get_zero()
        shift = find_shift(chunk, position)
        for entry in range(args.cursors[FIRST], following):
            state, value = args.entries[FIELD_COUNT * entry + STATE], args.values[entry]
            first, last = arcs.starts[2 * state], arcs.starts[2 * state + 1]
            for index in range(high - low if is_table else last - first):
                arc = first + (chunk.labels[low + index] if is_table else index)
                target = arcs.targets[arc]
                score = low + (index if is_table else target)
                if is_sparse and not is_table:
                    score = args.marks[label_marks + arcs.labels[target]]
                    if not (low <= score < high and chunk.labels[score] == arcs.labels[target]):
                        continue
                arriving = times(value, args.weights[offset + arc])
                if prunes_early:
                    emitted = times(arriving, subtract(chunk.emissions[score], shift))
                    if is_better(floor, emitted):
                        continue
                    floor = plus(floor, times(emitted, margin))
                relax(args, following, target, arriving, entry, score)

    def store_column(
        arcs: OutArcArgs,
        chunk: CandidateArgs,
        args: ActiveSetArgs,
        lanes: Buffer,
        group: int,
        step: int,
        is_edge: bool,
    ) -> bool:
        return bool(args.cursors[STATUS] == 0)  # the entries are the chart

    def find_nth_best(values: ValueBuffer, size: int, rank: int) -> Value:
        """Quickselect."""
        low, high = 0, size - 1
        while low < high:
            pivot, left, right = values[(low + high) // 2], low, high
            while left <= right:
                while left < high and is_better(values[left], pivot):
                    left += 1
                while right > low and is_better(pivot, values[right]):
                    right -= 1
                if left <= right:
                    values[left], values[right] = values[right], values[left]
                    left, right = left + 1, right - 1
            low, high = left if rank >= left else low, right if rank <= right else high
            if right < rank < left:
                break
        return values[rank]

    def apply_emissions(
        arcs: OutArcArgs,
        chunk: CandidateArgs,
        args: ActiveSetArgs,
        lanes: Buffer,
        group: int,
        step: int,
        is_edge: bool,
    ) -> None:
        first, last, best = args.cursors[NEXT], args.cursors[USED], get_zero()
        shift = find_shift(chunk, chunk.group_offsets[group] + step)
        if shifts_rows:
            lanes[_SHIFT] = lanes[_SHIFT] + shift
        for entry in range(first, last):
            emission = subtract(chunk.emissions[args.entries[FIELD_COUNT * entry + SCORE]], shift)
            value = args.values[entry] = times(args.values[entry], emission)
            best = plus(best, value)
        floor = times(best, args.values[args.capacity]) if args.has_margin else get_zero()
        tie_count = last
        if last - first > args.beam_width:
            for entry in range(first, last):
                args.selection[entry - first] = args.values[entry]
            cut = find_nth_best(args.selection, last - first, args.beam_width - 1)
            if not is_better(floor, cut):
                floor, tie_count = cut, args.beam_width
                for entry in range(first, last):
                    tie_count -= 1 if is_better(args.values[entry], floor) else 0
        kept = first
        for entry in range(first, last):
            value = args.values[entry]
            if is_zero(value):
                continue
            tie_count -= 1 if is_equal(value, floor) else 0
            if is_better(floor, value) or (tie_count < 0 and is_equal(value, floor)):
                args.cursors[IS_PRUNED] = 1
                continue
            args.values[kept] = value
            args.entries[FIELD_COUNT * kept + STATE] = args.entries[FIELD_COUNT * entry + STATE]
            args.entries[FIELD_COUNT * kept + PARENT] = args.entries[FIELD_COUNT * entry + PARENT]
            kept += 1
        args.cursors[FIRST], args.cursors[USED] = first, kept
        if kept == first and args.cursors[EMPTY_POSITION] < 0:
            args.cursors[EMPTY_POSITION] = step

    def compute_total(
        arcs: OutArcArgs,
        chunk: CandidateArgs,
        args: ActiveSetArgs,
        lanes: Buffer,
        group: int,
        step: int,
        is_edge: bool,
    ) -> None:
        if step < chunk.group_offsets[group + 1] - chunk.group_offsets[group]:
            return
        args.shifts[group] = lanes[_SHIFT]
        if not chunk.is_sequence_end:
            return
        total, winner, offset = get_zero(), -1, get_weights_offset(chunk, args, group, step)
        for entry in range(args.cursors[FIRST], args.cursors[USED]):
            value = times(
                args.values[entry], args.weights[offset + args.entries[FIELD_COUNT * entry + STATE]]
            )
            if is_better(value, total):
                total, winner = value, entry
        check_precision(total, args.max_total_log)
        args.totals[group], args.are_pruned[group] = total, args.cursors[IS_PRUNED]
        length, entry = 0, winner
        while entry > 0 and length <= args.state_capacity:
            length, entry = length + 1, args.entries[FIELD_COUNT * entry + PARENT]
        args.lengths[group] = length if winner >= 0 else -1
        if args.cursors[WRITTEN] + length > args.state_capacity:
            args.cursors[STATUS] = OUT_OF_SPACE
            return
        args.cursors[WRITTEN] = args.cursors[WRITTEN] + length
        for index in range(length):
            args.states[args.cursors[WRITTEN] - 1 - index] = args.entries[
                FIELD_COUNT * winner + STATE
            ]
            winner = args.entries[FIELD_COUNT * winner + PARENT]

    def rescale_column(
        arcs: OutArcArgs,
        chunk: CandidateArgs,
        args: ActiveSetArgs,
        lanes: Buffer,
        group: int,
        step: int,
        is_edge: bool,
    ) -> None:
        """Its algebra has no shared exponent."""

    steps = StepFunctions(
        init_column,
        propagate_silent,
        apply_transitions,
        store_column,
        compute_total,
        rescale_column,
        apply_emissions,
    )
    return build_recursion(steps, 1)
