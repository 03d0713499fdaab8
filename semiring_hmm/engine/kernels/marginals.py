"""Forward times backward, for states and for arcs, in any algebra."""

from collections.abc import Callable
from dataclasses import dataclass

from ..._util.arrays import Float64Array, Int64Array
from ...backends import KernelArgs
from ...compiler.language import (
    UNUSED,
    Buffer,
    accumulate,
    any_lane,
    broadcast,
    get_lane,
    get_scratch,
    get_view,
    has_failed,
    lane_array,
    lane_range,
    load,
    load_strided,
    parallel_range,
    reduce_lanes,
    scatter,
    store,
    store_strided,
    synchronize,
)
from ...compiler.values import Value, ValueBuffer, values_equal
from ..algebras import algebra as floats
from ..algebras.algebra import Operations
from ..chunks import ALL, ChunkArgs, Tiling
from ..layout import SweepSpecialization
from ..operators import GraphArgs, SparseOperator
from .maps import OutputBuffer
from .segments import build_emission_reader, build_segment_test


@dataclass(eq=False)
class MarginalArgs(KernelArgs):
    """The outputs are floats if they are normalized, and otherwise the algebra's values."""

    forward: ValueBuffer
    backward: ValueBuffer
    forward_exponents: Float64Array
    backward_exponents: Float64Array
    totals: ValueBuffer
    total_exponents: Float64Array
    segment_weights: Float64Array
    weight_step: int
    """1; or 0, if all segments have the first weight."""
    arc_scale: float
    """Multiplies the weights, for the arcs."""
    states: OutputBuffer
    state_rows: Int64Array
    """Each segment's first row of ``states``."""
    has_states: int
    weights: ValueBuffer
    weights_per_boundary: int
    weights_per_group: int
    terms: ValueBuffer
    """For ``block_rows`` boundaries: what follows an arc into each slot."""
    block_rows: int
    arcs: OutputBuffer
    """In the order of the weights."""
    arcs_per_boundary: int
    arcs_per_group: int


def build_marginals(
    operations: Operations,
    specialization: SweepSpecialization | None,
    tiling: Tiling,
    normalizes: bool,
) -> Callable[..., int]:
    """With no ``specialization``, it leaves out the arcs."""
    algebra, define = operations.algebra, operations.define
    (lanes, vector_width), width = tiling, tiling.width
    plus, select, rescale = operations.plus, operations.select, operations.rescale
    get_zero, get_one, get_unit_if = operations.get_zero, operations.get_one, operations.get_unit_if
    times = (
        operations.times_unnormalized
        if normalizes
        else define(algebra.times_in_range or algebra.times, "vv", "v")
    )
    locate_emissions, read_emission = build_emission_reader(tiling)
    is_marked = build_segment_test(lanes)
    ratios, zero, has_arcs = algebra.ratios or UNUSED, algebra.zero, specialization is not None
    has_exponent, unit_exponent = algebra.rescale is not None, algebra.unit_exponent

    def invert_if(is_valid: bool, total: Value, weight: float) -> Value:
        is_used = is_valid and weight != 0 and (has_exponent or not values_equal(total, zero))
        return ratios.invert(total, weight) if is_used else zero

    def get_posterior(product: Value, total: Value, weight: float) -> float:
        posterior: float = ratios.divide(product, total) * weight if weight != 0 else 0.0
        return posterior

    invert = define(invert_if, "bvf", "v") if normalizes else UNUSED
    divide = define(get_posterior, "vvf", "f") if normalizes else UNUSED
    to_float = define(ratios.to_float, "v", "f") if normalizes and has_arcs else UNUSED

    def record(out: Buffer, index: int, value: Value) -> None:
        if not normalizes:
            store(out, index, value)
        elif lanes > 1:
            accumulate(out, index, reduce_lanes(floats.add, to_float(value)))
        else:
            accumulate(out, index, to_float(value))

    block = specialization.block if specialization else None
    has_block, has_rows = block is not None, bool(specialization and specialization.has_rows)
    sum_block = block.build_outer_sum(operations, tiling, record) if block else UNUSED
    sum_rows = SparseOperator.build_outer_sum(operations, tiling, record)

    def get_exponent(exponents: Float64Array, row: int) -> Value:
        return load(exponents, row * lanes, lanes) if has_exponent else broadcast(0.0, lanes)

    def get_product(args: MarginalArgs, cell: int) -> Value:
        return times(load(args.forward, cell, width), load(args.backward, cell, width))

    def compute_normalizer(graph: GraphArgs, args: MarginalArgs, row: int) -> Value:
        first = row * graph.chart_width * lanes
        total = get_product(args, first)
        for cell in range(first + width, first + graph.width * lanes, width):
            total = plus(total, get_product(args, cell))
        return reduce_lanes(plus, total) if vector_width > 1 else total

    def store_states(
        graph: GraphArgs, args: MarginalArgs, offsets: Buffer, row: int, total: Value, weight: Value
    ) -> None:
        for slot in range(0, graph.width, vector_width):
            product = get_product(args, (row * graph.chart_width + slot) * lanes)
            value = divide(product, total, weight) if normalizes else product
            if lanes > 1:
                scatter(args.states, offsets, slot, value)
            else:
                store_strided(args.states, offsets[0] + slot, 1, graph.emitting_count - slot, value)

    def record_terminals(
        graph: GraphArgs,
        weights: Buffer,
        forward: Buffer,
        terms: Buffer,
        out: Buffer,
        start: Value,
        end: Value,
    ) -> None:
        """``start`` and ``end`` are what precedes START and follows END, in the lanes at either."""
        first, count = graph.terminal_weights_offset, graph.slot_count
        for slot in range(count):
            after = load(terms, slot * lanes, lanes)
            record(out, first + slot, times(times(start, weights[first + slot]), after))
            before = times(load(forward, slot * lanes, lanes), weights[first + count + slot])
            record(out, first + count + slot, times(before, end))
        record(out, first + 2 * count, times(times(start, weights[first + 2 * count]), end))

    def compute_marginals(graph: GraphArgs, chunk: ChunkArgs, args: MarginalArgs) -> int:
        offsets, row_size = lane_array(lanes), graph.chart_width * lanes
        block_terms = get_scratch(args.terms, args.block_rows * row_size + width)
        for group in parallel_range(chunk.group_count):
            first, first_row = group * lanes, chunk.group_offsets[group] + group
            length = chunk.group_offsets[group + 1] - chunk.group_offsets[group]
            lengths = floats.subtract(
                load(chunk.offsets, first + 1, lanes), load(chunk.offsets, first, lanes)
            )
            step, count = args.weight_step, chunk.segment_count - first
            weight = load_strided(args.segment_weights, first * step, step, count, lanes)
            weight = floats.multiply(weight, is_marked(chunk, group, ALL))
            arc_weight = floats.multiply(weight, args.arc_scale)
            starts = is_marked(chunk, group, chunk.starting_segment)
            ends = is_marked(chunk, group, chunk.ending_segment)
            # A product times ``scale`` is normalized, if its exponent is ``reference``.
            scale, reference = broadcast(get_one(), lanes), broadcast(0.0, lanes)
            if normalizes and has_arcs:
                scale = invert(
                    floats.is_equal(lengths, 0.0), load(args.totals, first, lanes), arc_weight
                )
                reference = load(args.total_exponents, first, lanes)
            pending = 0
            for position in range(length + 1):
                row, is_inside = first_row + position, floats.is_less(position, lengths)
                if position < length:
                    total = compute_normalizer(graph, args, row + 1) if normalizes else scale
                    if normalizes:
                        scale = select(is_inside, invert(is_inside, total, arc_weight), scale)
                        exponent = floats.add(
                            get_exponent(args.forward_exponents, row + 1),
                            get_exponent(args.backward_exponents, row + 1),
                        )
                        reference = floats.select(is_inside, exponent, reference)
                    if args.has_states:
                        for lane in lane_range(lanes):
                            is_stored = position < get_lane(lengths, lane)
                            offsets[lane] = (
                                (args.state_rows[first + lane] + position) * graph.emitting_count
                                if is_stored
                                else -1
                            )
                        store_states(graph, args, offsets, row + 1, total, weight)
                if has_arcs:
                    terms = get_view(block_terms, pending * row_size)
                    offset = floats.subtract(get_exponent(args.forward_exponents, row), reference)
                    if position < length:
                        exponent = floats.add(
                            offset, get_exponent(args.backward_exponents, row + 1)
                        )
                        factor = select(is_inside, rescale(scale, exponent), get_zero())
                        locate_emissions(chunk, offsets, group, position)
                        for slot in range(0, graph.width, vector_width):
                            after = times(
                                load(args.backward, (row + 1) * row_size + slot * lanes, width),
                                factor,
                            )
                            store(
                                terms,
                                slot * lanes,
                                times(read_emission(chunk, offsets, slot), after),
                            )
                    else:
                        for cell in range(0, graph.width * lanes, width):
                            store(terms, cell, broadcast(get_zero(), width))
                    is_end = floats.both(floats.is_equal(position, lengths), ends)
                    if has_rows:
                        exponent = floats.add(offset, get_exponent(args.backward_exponents, row))
                        factor = select(
                            floats.is_less(position, floats.add(lengths, ends)),
                            rescale(scale, exponent),
                            get_zero(),
                        )
                        for cell in range(graph.width * lanes, row_size, lanes):
                            store(
                                terms,
                                cell,
                                times(load(args.backward, row * row_size + cell, lanes), factor),
                            )
                    synchronize()
                    weights = get_view(
                        args.weights,
                        row * args.weights_per_boundary + group * args.weights_per_group,
                    )
                    out = get_view(
                        args.arcs, row * args.arcs_per_boundary + group * args.arcs_per_group
                    )
                    if position == 0 or any_lane(is_end):
                        start = get_unit_if(floats.both(starts, position == 0))
                        factor = select(
                            is_end, rescale(scale, floats.add(offset, unit_exponent)), get_zero()
                        )
                        forward = get_view(args.forward, row * row_size)
                        record_terminals(
                            graph,
                            weights,
                            forward,
                            terms,
                            out,
                            start,
                            times(get_unit_if(is_end), factor),
                        )
                    pending += 1
                    if pending == args.block_rows or position == length:
                        forward = get_view(args.forward, (row + 1 - pending) * row_size)
                        if has_block:
                            sum_block(graph, weights, forward, block_terms, pending, out)
                        if has_rows:
                            sum_rows(graph, weights, forward, block_terms, pending, out)
                        pending = 0
                        synchronize()
                if has_failed():
                    return 0
        return 0

    return compute_marginals
