"""The steps of the recursion on a full column, for any operator and algebra."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ..._util.arrays import Float64Array
from ...backends import KernelArgs
from ...compiler.language import (
    UNUSED,
    Buffer,
    any_lane,
    broadcast,
    get_lane,
    get_lane_indices,
    get_scratch,
    get_view,
    lane_array,
    load,
    load_strided,
    reduce_lanes,
    store,
    store_strided,
    synchronize,
)
from ...compiler.values import Value, ValueBuffer
from ..algebras import algebra as floats
from ..algebras.algebra import Operations
from ..chunks import ALL, ChunkArgs, Tiling
from ..layout import SweepSpecialization
from ..operators import GraphArgs, SparseOperator
from ..recursion import StepFunctions, build_recursion
from .checks import RangeChecks
from .segments import build_emission_reader, build_segment_test

NO_CHART, COLUMNS, SUMS = range(3)
"""What a sweep stores in its chart."""
_EXPONENT, _FIRST_STEP, _LAST_STEP, _FROM_TERMINAL, _TO_TERMINAL = range(5)
_FIRST_CHECKED, _LAST_CHECKED, _LATEST_START, _EARLIEST_END = range(5, 9)
"""The items of the lanes' state."""


@dataclass(eq=False)
class SweepArgs(KernelArgs):
    """One sweep of a chunk. A per-segment array is stored as [row][segment]."""

    is_backward: int
    weights: ValueBuffer
    weights_per_boundary: int
    weights_per_group: int
    underflow_free: int
    """No factor so far was small enough for a product to underflow, so zeros are exact."""
    max_total_log: float
    max_carry_log: float
    scratch: ValueBuffer
    chart_mode: int
    chart: ValueBuffer
    exponents: Float64Array
    """For each row of the chart and each lane."""
    totals: ValueBuffer
    summary: Float64Array
    """Two rows: each total's exponent, and its logarithm."""
    carry_in: ValueBuffer
    carry_exponents: Float64Array
    carry_out: ValueBuffer
    """A row for each emitting state of the last column, and then one for each of its sums."""


def get_scratch_size(graph: GraphArgs, vector_width: int) -> int:
    """Slots for the sums, and for a column with its margins."""
    return graph.width + graph.slot_count + 2 * graph.margin + vector_width


def build_sweep(
    operations: Operations,
    specialization: SweepSpecialization,
    tiling: Tiling,
    has_lane_weights: bool,
) -> Callable[..., int]:
    """With ``has_lane_weights``, which needs sparse rows, weights are stored as [weight][lane]."""
    algebra, (lanes, vector_width), width = operations.algebra, tiling, tiling.width
    plus, times, select = operations.plus, operations.times, operations.select
    normalize, rescale = operations.normalize, operations.rescale
    get_zero, get_unit_if = operations.get_zero, operations.get_unit_if
    has_block, has_rows = specialization.block is not None, specialization.has_rows
    matvec = (
        specialization.block.build_matvec(operations, tiling) if specialization.block else UNUSED
    )
    weight_width = lanes if has_lane_weights else 1
    start_width = weight_width * vector_width
    row_sum = SparseOperator.build_row_sum(operations, tiling, weight_width)
    locate_emissions, read_emission = build_emission_reader(tiling)
    is_marked = build_segment_test(lanes)
    checks = RangeChecks(operations)
    has_bounds, has_exponent = algebra.bounds is not None, algebra.rescale is not None
    unit_exponent = algebra.unit_exponent

    def get_sums(graph: GraphArgs, args: SweepArgs) -> Buffer:
        return get_scratch(args.scratch, get_scratch_size(graph, vector_width) * lanes)

    def get_padded_column(graph: GraphArgs, args: SweepArgs) -> Buffer:
        return get_view(get_sums(graph, args), graph.width * lanes)

    def get_column(graph: GraphArgs, args: SweepArgs) -> Buffer:
        return get_view(get_padded_column(graph, args), graph.margin * lanes)

    def get_boundary(chunk: ChunkArgs, args: SweepArgs, group: int, step: int) -> int:
        """The row of the chart."""
        first, last = chunk.group_offsets[group], chunk.group_offsets[group + 1]
        row: int = group + (last - step if args.is_backward else first + step)
        return row

    def get_weights(chunk: ChunkArgs, args: SweepArgs, group: int, step: int) -> Buffer:
        offset = get_boundary(chunk, args, group, step) * args.weights_per_boundary
        return get_view(args.weights, offset + group * args.weights_per_group)

    def get_terminal_weight(graph: GraphArgs, weights: Buffer, index: int) -> Value:
        return load(weights, (graph.terminal_weights_offset + index) * weight_width, weight_width)

    def get_start_mask(state: Buffer, step: int) -> Value:
        """The lanes that leave START, or in a backward sweep END, at this step."""
        return floats.both(floats.is_equal(state[_FIRST_STEP], step), state[_FROM_TERMINAL])

    def get_carry_layout(
        graph: GraphArgs, chunk: ChunkArgs, args: SweepArgs, group: int, slot: int
    ) -> tuple[int, int, int]:
        """The index, stride and count of a pack."""
        index = slot * chunk.segment_count + group * lanes
        if lanes > 1:
            return index, 1, chunk.segment_count - group * lanes
        return index, chunk.segment_count, graph.emitting_count - slot

    def init_lanes(chunk: ChunkArgs, args: SweepArgs, state: Buffer, group: int) -> None:
        first = group * lanes
        lengths = floats.subtract(
            load(chunk.offsets, first + 1, lanes), load(chunk.offsets, first, lanes)
        )
        longest = broadcast(
            float(chunk.group_offsets[group + 1] - chunk.group_offsets[group]), lanes
        )
        starts = is_marked(chunk, group, chunk.starting_segment)
        ends = is_marked(chunk, group, chunk.ending_segment)
        state[_FIRST_STEP] = floats.multiply(floats.subtract(longest, lengths), args.is_backward)
        state[_LAST_STEP] = longest if args.is_backward else lengths
        state[_FROM_TERMINAL] = ends if args.is_backward else starts
        state[_TO_TERMINAL] = starts if args.is_backward else ends
        # The arcs from START count as part of the first symbol's factors, so are not checked.
        state[_FIRST_CHECKED] = floats.add(state[_FIRST_STEP], state[_FROM_TERMINAL])
        is_real = is_marked(chunk, group, ALL)
        state[_LAST_CHECKED] = floats.select(
            is_real, floats.add(state[_LAST_STEP], args.is_backward - 1), -1.0
        )
        state[_EXPONENT] = broadcast(unit_exponent, lanes)
        latest = reduce_lanes(floats.maximum, floats.select(is_real, state[_FIRST_STEP], 0.0))
        earliest = reduce_lanes(floats.minimum, floats.select(is_real, state[_LAST_STEP], longest))
        state[_LATEST_START] = broadcast(latest, lanes)
        state[_EARLIEST_END] = broadcast(earliest, lanes)

    def init_column(
        graph: GraphArgs, chunk: ChunkArgs, args: SweepArgs, state: Buffer, group: int, step: int
    ) -> bool:
        if step == 0:
            init_lanes(chunk, args, state, group)
            padded = get_padded_column(graph, args)
            size = (graph.slot_count + 2 * graph.margin) * lanes
            for cell in range(0, size, width):
                store(padded, cell, broadcast(get_zero(), width))
        if get_lane(state[_LATEST_START], 0) < step < get_lane(state[_EARLIEST_END], 0):
            return False
        is_first = floats.is_equal(state[_FIRST_STEP], step)
        if chunk.starting_segment != ALL and any_lane(is_first):
            is_inside = floats.subtract(is_marked(chunk, group, ALL), state[_FROM_TERMINAL])
            resumes = floats.both(is_first, is_inside)
            if any_lane(resumes):
                column = get_column(graph, args)
                for slot in range(0, graph.width, vector_width):
                    index, stride, count = get_carry_layout(graph, chunk, args, group, slot)
                    carried = load_strided(args.carry_in, index, stride, count, width)
                    store(
                        column,
                        slot * lanes,
                        select(resumes, carried, load(column, slot * lanes, width)),
                    )
                index, stride, count = get_carry_layout(graph, chunk, args, group, 0)
                exponent = load_strided(args.carry_exponents, index, 1, count, lanes)
                state[_EXPONENT] = floats.select(resumes, exponent, state[_EXPONENT])
        return True

    def propagate_silent(
        graph: GraphArgs,
        chunk: ChunkArgs,
        args: SweepArgs,
        state: Buffer,
        group: int,
        step: int,
        is_edge: bool,
    ) -> None:
        if has_rows and graph.silent_row_count > 0:
            column, weights = get_column(graph, args), get_weights(chunk, args, group, step)
            is_start = get_start_mask(state, step)
            any_starts = is_edge and any_lane(is_start)
            exempt = 0.0 if args.underflow_free else -1.0
            low, high = broadcast(math.inf, lanes), broadcast(0.0, lanes)
            synchronize()
            for row in range(graph.silent_row_count):
                slot, total = graph.row_slots[row], row_sum(graph, weights, column, row)
                if any_starts:
                    weight = get_terminal_weight(graph, weights, slot)
                    total = plus(total, times(get_unit_if(is_start), weight))
                store(column, slot * lanes, normalize(total))
                if has_bounds:
                    low = checks.update_low(low, total, exempt)
                    high = checks.update_high(high, total)
            if has_bounds:
                is_active = floats.is_between(
                    state[_FIRST_STEP], step, floats.add(state[_LAST_CHECKED], 1.0)
                )
                checks.check_sums(low, high, is_active)

    def apply_transitions(
        graph: GraphArgs,
        chunk: ChunkArgs,
        args: SweepArgs,
        state: Buffer,
        group: int,
        step: int,
        is_edge: bool,
    ) -> None:
        column, sums = get_column(graph, args), get_sums(graph, args)
        weights, is_start = get_weights(chunk, args, group, step), get_start_mask(state, step)
        if has_block:
            if step == 0 and chunk.starting_segment == ALL:  # every emitting state is zero
                for cell in range(0, graph.width * lanes, width):
                    store(sums, cell, broadcast(get_zero(), width))
            else:
                matvec(graph, weights, get_padded_column(graph, args), sums)
            synchronize()
        if has_rows:
            for row in range(graph.silent_row_count, graph.row_count):
                cell, total = graph.row_slots[row] * lanes, row_sum(graph, weights, column, row)
                store(sums, cell, plus(load(sums, cell, lanes), total) if has_block else total)
        if is_edge and any_lane(is_start):
            synchronize()
            for slot in range(0, graph.width, vector_width):
                weight = load(
                    weights, (graph.terminal_weights_offset + slot) * weight_width, start_width
                )
                entering = times(get_unit_if(is_start), weight)
                store(sums, slot * lanes, plus(load(sums, slot * lanes, width), entering))

    def store_column(
        graph: GraphArgs,
        chunk: ChunkArgs,
        args: SweepArgs,
        state: Buffer,
        group: int,
        step: int,
        is_edge: bool,
    ) -> bool:
        if args.chart_mode != NO_CHART:
            boundary, column = get_boundary(chunk, args, group, step), get_column(graph, args)
            row = get_view(args.chart, boundary * graph.chart_width * lanes)
            source = column if args.chart_mode == COLUMNS else get_sums(graph, args)
            for cell in range(0, graph.width * lanes, width):
                store(row, cell, load(source, cell, width))
            if has_rows:
                for cell in range(graph.width * lanes, graph.chart_width * lanes, lanes):
                    store(row, cell, load(column, cell, lanes))
            if has_exponent:
                store(args.exponents, boundary * lanes, state[_EXPONENT])
        return True

    def store_carry(
        graph: GraphArgs, chunk: ChunkArgs, args: SweepArgs, group: int, is_last: Value
    ) -> None:
        for part in range(1 + args.is_backward):
            source = get_sums(graph, args) if part else get_column(graph, args)
            out = get_view(args.carry_out, part * graph.emitting_count * chunk.segment_count)
            for slot in range(0, graph.width, vector_width):
                index, stride, count = get_carry_layout(graph, chunk, args, group, slot)
                value = load(source, slot * lanes, width)
                checks.check_precision(value, args.max_carry_log)
                if lanes > 1:
                    value = select(is_last, value, load_strided(out, index, stride, count, width))
                store_strided(out, index, stride, count, value)

    def compute_total(
        graph: GraphArgs,
        chunk: ChunkArgs,
        args: SweepArgs,
        state: Buffer,
        group: int,
        step: int,
        is_edge: bool,
    ) -> None:
        is_last = floats.is_equal(state[_LAST_STEP], step)
        if is_edge and any_lane(is_last):
            column = get_column(graph, args)
            weights = get_weights(chunk, args, group, step)
            direct = get_terminal_weight(graph, weights, 2 * graph.slot_count)
            total = times(get_unit_if(get_start_mask(state, step)), direct)
            is_end = floats.both(is_last, state[_TO_TERMINAL])
            if any_lane(is_end):
                for slot in range(graph.chart_width):
                    weight = get_terminal_weight(graph, weights, graph.slot_count + slot)
                    total = plus(total, times(load(column, slot * lanes, lanes), weight))
            exempt, exponent = 0.0 if args.underflow_free else -1.0, state[_EXPONENT]
            log_total = checks.check_total(total, exponent, exempt, args.max_total_log, is_end)
            first, size = group * lanes, chunk.group_count * lanes
            # The lanes that end at other steps keep what they have stored, or will store.
            store(
                args.totals,
                first,
                select(is_last, total, load(args.totals, first, lanes)) if lanes > 1 else total,
            )
            for row in range(2):
                item, cell = log_total if row else exponent, row * size + first
                store(
                    args.summary,
                    cell,
                    floats.select(is_last, item, load(args.summary, cell, lanes)),
                )
            if chunk.starting_segment != ALL:
                store_carry(graph, chunk, args, group, is_last)

    def rescale_column(
        graph: GraphArgs,
        chunk: ChunkArgs,
        args: SweepArgs,
        state: Buffer,
        group: int,
        step: int,
        is_edge: bool,
    ) -> None:
        if has_bounds:
            sums, exempt = get_sums(graph, args), 0.0 if args.underflow_free else -1.0
            low, high = broadcast(math.inf, width), broadcast(0.0, width)
            last = graph.width - vector_width
            for slot in range(0, last, vector_width):
                value = load(sums, slot * lanes, width)
                low, high = checks.update_low(low, value, exempt), checks.update_high(high, value)
            if last >= 0:
                value = load(sums, last * lanes, width)
                is_state = floats.is_less(
                    get_lane_indices(vector_width), graph.emitting_count - last
                )
                updated = checks.update_low(low, value, exempt)
                low = floats.select(is_state, updated, low) if vector_width > 1 else updated
                high = checks.update_high(high, value)
            is_checked = floats.is_between(state[_FIRST_CHECKED], step, state[_LAST_CHECKED])
            if any_lane(checks.needs_rescaling(low, high, is_checked)):
                smallest = reduce_lanes(floats.minimum, low) if vector_width > 1 else low
                largest = reduce_lanes(floats.maximum, high) if vector_width > 1 else high
                bits = checks.choose_rescaling(smallest, largest, is_checked)
                for cell in range(0, graph.width * lanes, width):
                    store(sums, cell, rescale(load(sums, cell, width), bits))
                state[_EXPONENT] = floats.subtract(state[_EXPONENT], bits)

    def apply_emissions(
        graph: GraphArgs,
        chunk: ChunkArgs,
        args: SweepArgs,
        state: Buffer,
        group: int,
        step: int,
        is_edge: bool,
    ) -> None:
        column, sums, offsets = get_column(graph, args), get_sums(graph, args), lane_array(lanes)
        length = chunk.group_offsets[group + 1] - chunk.group_offsets[group]
        locate_emissions(chunk, offsets, group, length - 1 - step if args.is_backward else step)
        for slot in range(0, graph.width, vector_width):
            value = times(load(sums, slot * lanes, width), read_emission(chunk, offsets, slot))
            store(column, slot * lanes, value)
        if lanes > 1 and is_edge:
            has_ended = floats.is_equal(state[_LAST_STEP], step)
            if any_lane(has_ended):
                for cell in range(0, graph.width * lanes, width):
                    store(column, cell, select(has_ended, get_zero(), load(column, cell, width)))

    steps = StepFunctions(
        init_column,
        propagate_silent,
        apply_transitions,
        store_column,
        compute_total,
        rescale_column,
        apply_emissions,
    )
    return build_recursion(steps, lanes)
