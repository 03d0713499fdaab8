"""Recovers best paths from a chart, in any selective semiring, with no stored backpointers."""

from collections.abc import Callable
from dataclasses import dataclass

from ..._util.arrays import Int32Array, Int64Array
from ...backends import KernelArgs
from ...compiler.language import (
    Buffer,
    any_lane,
    broadcast,
    gather,
    get_lane,
    get_lane_indices,
    get_view,
    lane_array,
    lane_range,
    load,
    parallel_range,
    reduce_lanes,
)
from ...compiler.values import Value, ValueBuffer
from ..algebras import algebra as floats
from ..algebras.algebra import Operations
from ..chunks import ALL, ChunkArgs, Tiling
from ..in_arcs import START, InArcArgs, TracebackSpecialization

OUT_OF_SPACE, BROKEN_PATH = 1, 2


@dataclass(eq=False)
class ChartArgs(KernelArgs):
    """A chart of columns, the weights of its in-arcs, and space to route silent cycles."""

    chart: ValueBuffer
    weights: ValueBuffer
    weights_per_boundary: int
    weights_per_group: int
    relaxed: ValueBuffer
    parents: Int32Array
    routed: Int64Array
    """The row and the cycle that ``parents`` describes."""


def build_predecessor_lookup(
    operations: Operations, specialization: TracebackSpecialization, lanes: int
) -> Callable[..., int]:
    """``find_source(arcs, chart, group, row, lane, target, at_start)``: the best path's source."""
    plus, times, is_better = operations.plus, operations.times, operations.is_better
    get_zero, (is_full, has_cycles) = operations.get_zero, specialization

    def find_best_arc(
        arcs: InArcArgs, weights: Buffer, column: Buffer, target: int, at_start: bool
    ) -> tuple[Value, int]:
        best = weights[target] if at_start else get_zero()
        winner = START
        first = arcs.starts[target]
        for arc in range(first, arcs.starts[target + 1]):
            source = arc - first if is_full else arcs.sources[arc]
            value = times(column[source * lanes], weights[arcs.chart_width + 2 + arc])
            winner = source if is_better(value, best) else winner
            best = plus(best, value)
        return best, winner

    def route_cycle(
        arcs: InArcArgs, chart: ChartArgs, weights: Buffer, row: int, cycle: int, at_start: bool
    ) -> None:
        """Choosing any tied arc could loop for ever, so a parent stays until strictly beaten."""
        first, last = arcs.cycle_starts[cycle], arcs.cycle_starts[cycle + 1]
        if chart.routed[0] != row or chart.routed[1] < cycle:
            for slot in range(arcs.chart_width):
                chart.relaxed[slot] = chart.chart[row * arcs.chart_width + slot]
        for member in range(first, last):
            chart.relaxed[arcs.cycle_slots[member]] = get_zero()
        for iteration in range(last - first + 1):
            has_improved = False
            for member in range(first, last):
                slot = arcs.cycle_slots[first + last - 1 - member if iteration & 1 else member]
                best, winner = find_best_arc(arcs, weights, chart.relaxed, slot, at_start)
                if is_better(best, chart.relaxed[slot]):
                    chart.relaxed[slot], chart.parents[slot], has_improved = best, winner, True
            if not has_improved:
                break
        chart.routed[0], chart.routed[1] = row, cycle

    def find_source(
        arcs: InArcArgs,
        chart: ChartArgs,
        group: int,
        row: int,
        lane: int,
        target: int,
        at_start: bool,
    ) -> int:
        weights = get_view(
            chart.weights, row * chart.weights_per_boundary + group * chart.weights_per_group
        )
        if has_cycles and arcs.cycle_indices[target] >= 0:
            if chart.routed[0] != row or chart.routed[1] != arcs.cycle_indices[target]:
                route_cycle(arcs, chart, weights, row, arcs.cycle_indices[target], at_start)
            return int(chart.parents[target])
        column = get_view(chart.chart, row * arcs.chart_width * lanes + lane)
        return find_best_arc(arcs, weights, column, target, at_start)[1]

    return find_source


def get_state(arcs: InArcArgs, slot: int) -> int:
    return slot if slot < arcs.width else slot - arcs.width + arcs.emitting_count


@dataclass(eq=False)
class TraceArgs(KernelArgs):
    """Each segment's path goes in a region of ``states``: at its end, after a forward sweep."""

    is_backward: int
    entry_slots: Int64Array
    """Where each trace begins: END, the state that emits next, or one in the last row."""
    has_entries: int
    """Without them, every trace begins at END."""
    is_inside: int
    """Whether an entry other than END is in the last row."""
    states: Int32Array
    region_starts: Int64Array
    slots_per_symbol: int
    extra_slots: int
    """These two give a region's size."""
    lengths: Int64Array
    exit_slots: Int64Array


def build_traceback(
    operations: Operations, specialization: TracebackSpecialization, tiling: Tiling
) -> Callable[..., int]:
    (lanes, vector_width), width = tiling, tiling.width
    find_source = build_predecessor_lookup(operations, specialization, lanes)
    plus = operations.plus
    times = operations.times
    is_better = operations.is_better
    is_equal = operations.is_equal
    get_zero, uses_packs = operations.get_zero, specialization.is_full and width > 1

    def find_sources(
        arcs: InArcArgs, chart: ChartArgs, group: int, row: int, targets: Buffer
    ) -> Value:
        """``find_source`` for every lane, in a full table, after the first symbol."""
        offset = row * chart.weights_per_boundary + group * chart.weights_per_group
        weights, offsets = get_view(chart.weights, offset + arcs.chart_width + 2), lane_array(lanes)
        for lane in lane_range(lanes):
            offsets[lane] = targets[lane] * arcs.width
        best, winners = broadcast(get_zero(), width), broadcast(-1.0, width)
        for slot in range(0, arcs.width, vector_width):
            weight = (
                gather(weights, offsets, slot, width)
                if lanes > 1
                else load(weights, offsets[0] + slot, width)
            )
            value = times(load(chart.chart, (row * arcs.chart_width + slot) * lanes, width), weight)
            winners = floats.select(
                is_better(value, best), floats.add(get_lane_indices(vector_width), slot), winners
            )
            best = plus(best, value)
        if lanes > 1:
            return winners
        return reduce_lanes(
            floats.minimum, floats.select(is_equal(best, reduce_lanes(plus, best)), winners, 1e18)
        )

    def trace(arcs: InArcArgs, chunk: ChunkArgs, chart: ChartArgs, args: TraceArgs) -> int:
        slots, cursors, origins, status = lane_array(lanes), lane_array(lanes), lane_array(lanes), 0
        direction = 1 if args.is_backward else -1
        terminal_segment = chunk.ending_segment if args.is_backward else chunk.starting_segment
        for group in parallel_range(chunk.group_count):
            first, last = chunk.group_offsets[group], chunk.group_offsets[group + 1]
            for lane in lane_range(lanes):
                segment = min(group * lanes + lane, chunk.segment_count - 1)
                slots[lane] = (
                    args.entry_slots[segment] if args.has_entries else arcs.chart_width + 1
                )
                length = chunk.offsets[segment + 1] - chunk.offsets[segment]
                size = length * args.slots_per_symbol + args.extra_slots
                origins[lane] = args.region_starts[segment] + (0 if args.is_backward else size - 1)
                cursors[lane] = 0
            ends = load(chunk.offsets, group * lanes + 1, lanes)
            shortest = int(
                reduce_lanes(
                    floats.minimum, floats.subtract(ends, load(chunk.offsets, group * lanes, lanes))
                )
            )
            for step in range(last - first, -1, -1):
                row = group + (last - step if args.is_backward else first + step)
                sources = find_sources(arcs, chart, group, row, slots) if uses_packs else 0.0
                if uses_packs and 0 < step < shortest:  # no lane starts or ends
                    status |= BROKEN_PATH if any_lane(floats.is_less(sources, 0.0)) else 0
                    sources = floats.maximum(sources, 0.0)
                    for lane in lane_range(lanes):
                        slots[lane] = args.states[origins[lane] + direction * cursors[lane]] = int(
                            get_lane(sources, lane)
                        )
                        cursors[lane] = cursors[lane] + 1
                    continue
                for lane in lane_range(lanes):
                    segment = group * lanes + lane
                    length = chunk.offsets[segment + 1] - chunk.offsets[segment]
                    if step > length or segment >= chunk.segment_count:
                        continue
                    at_start = step == 0 and (terminal_segment == ALL) | (
                        terminal_segment == segment
                    )
                    slot, written = slots[lane], cursors[lane]
                    size = length * args.slots_per_symbol + args.extra_slots
                    origin = origins[lane]
                    if step < length or not args.is_inside or slot > arcs.chart_width:
                        slot = (
                            int(get_lane(sources, lane))
                            if uses_packs
                            else find_source(arcs, chart, group, row, lane, slot, at_start)
                        )
                    while not uses_packs and slot >= arcs.width and written < size:
                        args.states[origin + direction * written] = get_state(arcs, slot)
                        slot = find_source(arcs, chart, group, row, lane, slot, at_start)
                        written = written + 1
                    if slot >= arcs.width or (step > 0 and written == size):
                        status, slot = status | OUT_OF_SPACE, 0
                    elif step > 0 and slot < 0:
                        status, slot = status | BROKEN_PATH, 0
                    elif step > 0:
                        args.states[origin + direction * written] = slot
                        written += 1
                    else:
                        args.lengths[segment], args.exit_slots[segment] = written, slot
                    slots[lane], cursors[lane] = slot, written
        return status

    return trace


@dataclass(eq=False)
class SurvivorArgs(KernelArgs):
    """Some states at the last boundary of one segment."""

    survivors: Int32Array
    survivor_count: int
    length: int
    is_sequence_start: int
    ancestors: Int32Array
    successors: Int32Array
    """Where each survivor's path is, one symbol after its ancestor."""
    sources: Int32Array
    """Each state's source at the row ``source_rows``, since many survivors soon share a state."""
    source_rows: Int64Array


def build_survivor_merge(
    operations: Operations, specialization: TracebackSpecialization
) -> Callable[..., int]:
    """The kernel returns the last boundary at which all the survivors' paths agree, or -1."""
    find_source = build_predecessor_lookup(operations, specialization, 1)

    def merge_survivors(arcs: InArcArgs, chart: ChartArgs, args: SurvivorArgs) -> int:
        for state in range(arcs.emitting_count):
            args.source_rows[state] = -1
        for index in range(args.survivor_count):
            args.ancestors[index] = args.survivors[index]
        for row in range(args.length - 1, -1, -1):
            at_start, all_agree = args.is_sequence_start != 0 and row == 0, True
            for index in range(args.survivor_count):
                state = args.ancestors[index]
                if args.source_rows[state] != row:
                    slot = find_source(arcs, chart, 0, row, 0, state, at_start)
                    while slot >= arcs.width:
                        slot = find_source(arcs, chart, 0, row, 0, slot, at_start)
                    args.sources[state], args.source_rows[state] = slot, row
                args.successors[index], args.ancestors[index] = state, args.sources[state]
                all_agree = all_agree and args.ancestors[index] == args.ancestors[0]
            if all_agree:
                return row
        return -1

    return merge_survivors
