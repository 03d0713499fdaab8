"""The reverse pass: the cotangent of every factor, from a forward chart, in any algebra.

It runs the recursion's steps in reverse. Each step recomputes one sum over arcs, and then undoes it
term by term with the algebra's local derivatives.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ..._util.arrays import Float64Array, Int64Array
from ...backends import KernelArgs
from ...compiler.context import run_natively
from ...compiler.language import (
    UNUSED,
    Buffer,
    accumulate,
    any_lane,
    broadcast,
    gather,
    get_lane,
    get_scratch,
    get_view,
    has_failed,
    lane_array,
    lane_range,
    load,
    parallel_range,
    reduce_lanes,
    scatter,
    store,
    store_strided,
    synchronize,
)
from ...compiler.values import Value, ValueBuffer
from ..algebras import algebra as floats
from ..algebras.derivatives import AlgebraDerivatives
from ..chunks import NONE, ChunkArgs, Tiling
from ..operators import GraphArgs
from .maps import OutputBuffer
from .segments import build_emission_reader, build_segment_test


@dataclass(eq=False)
class AdjointArgs(KernelArgs):
    """An ``OutputBuffer`` holds cotangents."""

    chart: ValueBuffer
    exponents: Float64Array
    weights: ValueBuffer
    weights_per_boundary: int
    weights_per_group: int
    totals: ValueBuffer
    total_exponents: Float64Array
    seeds: OutputBuffer
    """The cotangent of each total."""
    continuation: ValueBuffer
    continuation_exponent: float
    """If the segment does not end its sequence: the backward values at its last boundary."""
    column: ValueBuffer
    """A column, and then the partial sums of one row."""
    partial_count: int
    column_cotangents: OutputBuffer
    tangents: OutputBuffer
    """The derivative of each emission by its log score, stored as the emissions are."""
    scores: Float64Array
    score_rows: Int64Array
    emission_cotangents: OutputBuffer
    weight_cotangents: OutputBuffer
    """Stored as [weight][lane]."""
    cotangents_per_boundary: int
    cotangents_per_group: int
    discarded: OutputBuffer
    data_cotangents: Float64Array
    """For each use of data in ``term``, ``plus`` and ``emit``: its index, and its cotangent."""


def build_adjoint(
    derivatives: AlgebraDerivatives, is_dense: bool, tiling: Tiling, has_data: bool
) -> Callable[..., int]:
    """The layout is a dense block alone, or sparse rows alone. ``has_data`` is for parameters."""
    operations, define = derivatives.algebra.operations, derivatives.define
    (lanes, vector_width), width, zero = tiling, tiling.width, derivatives.zero
    plus = operations.plus
    term = operations.times_unnormalized
    get_one = operations.get_one
    get_unit_if = operations.get_unit_if
    pull_left, pull_right = (define(derivatives.plus.get_pullback(i), "vvc", "c") for i in range(2))
    pull_source, pull_weight = (
        define(derivatives.term.get_pullback(i), "vvc", "c") for i in range(2)
    )
    pull_total, pull_factor = (
        define(derivatives.emit.get_pullback(i), "vvfvc", "c") for i in range(2)
    )
    add = define(derivatives.add, "cc", "c")
    dot = define(derivatives.dot, "cc", "f")
    get_nothing = define(lambda: zero, "", "c")
    keep_if = define(lambda mask, cotangent: cotangent if mask else zero, "bc", "c")
    has_ties = bool(derivatives.compared_planes)
    keeps_partials = derivatives.plus.reads_arguments or has_data
    is_tied, break_tie = (
        (define(derivatives.is_tied, "vv", "b"), define(derivatives.break_tie, "vv", "v"))
        if has_ties
        else (UNUSED, UNUSED)
    )
    locate_emissions, read_emission = build_emission_reader(tiling)
    is_marked = build_segment_test(lanes)
    has_exponent = derivatives.algebra.rescale is not None
    normalize = operations.normalize
    note_term, note_plus, note_emit = _build_data_notes(derivatives, has_data)

    def build_row(is_listed: bool, step: int) -> tuple[Callable[..., Value], Callable[..., None]]:
        """A row's sources are listed, or are the slots in order. It has ``step`` targets."""
        row_width = lanes * step  # a width must be a compile-time constant

        def get_source(graph: GraphArgs, first: int, index: int) -> int:
            return (
                int(graph.row_sources[first - graph.row_weights_offset + index])
                if is_listed
                else index
            )

        def get_term(
            graph: GraphArgs, weights: Buffer, column: Buffer, first: int, index: int
        ) -> Value:
            return term(
                load(column, get_source(graph, first, index) * lanes, lanes),
                load(weights, first + index * step, step),
            )

        def fold(
            graph: GraphArgs, weights: Buffer, column: Buffer, first: int, count: int, total: Value
        ) -> Value:
            for index in range(count):
                if keeps_partials:
                    store(column, graph.slot_count * lanes + index * width, total)
                total = plus(total, get_term(graph, weights, column, first, index))
            return total

        def unfold(
            graph: GraphArgs,
            args: AdjointArgs,
            weights: Buffer,
            column: Buffer,
            first: int,
            count: int,
            cotangent: Value,
            sources: Buffer,
            out: Buffer,
        ) -> Value:
            for index in range(count - 1, -1, -1):
                source, cell = get_source(graph, first, index), first + index * step
                before, weight = load(column, source * lanes, lanes), load(weights, cell, step)
                value = term(before, weight)
                partial = (
                    load(column, graph.slot_count * lanes + index * width, row_width)
                    if keeps_partials
                    else value
                )
                if has_ties and any_lane(is_tied(partial, value)):
                    partial = break_tie(partial, value)
                note_plus(args, (partial, value, cotangent))
                of_term = pull_right(partial, value, cotangent)
                cotangent = pull_left(partial, value, cotangent)
                note_term(args, (before, weight, of_term))
                store(
                    sources,
                    source * width,
                    add(
                        load(sources, source * width, row_width),
                        pull_source(before, weight, of_term),
                    ),
                )
                accumulate(out, cell * lanes, pull_weight(before, weight, of_term))
            return cotangent

        return fold, unfold

    fold_row, unfold_row = build_row(not is_dense, vector_width)
    fold_end, unfold_end = build_row(False, 1)

    def undo_start(
        args: AdjointArgs, unit: Value, weight: Value, cotangent: Value, out: Buffer, index: int
    ) -> None:
        note_term(args, (unit, weight, cotangent))
        accumulate(out, index * lanes, pull_weight(unit, weight, cotangent))

    def get_row(graph: GraphArgs, row: int) -> tuple[int, int, int]:
        """Its slot, its first weight, and its number of terms."""
        if is_dense:
            return row * vector_width, row * graph.block_size, graph.emitting_count
        first = graph.row_starts[row]
        return (
            int(graph.row_slots[row]),
            graph.row_weights_offset + first,
            graph.row_starts[row + 1] - first,
        )

    def get_exponent(args: AdjointArgs, row: int) -> Value:
        return load(args.exponents, row * lanes, lanes) if has_exponent else broadcast(0.0, lanes)

    def undo_total(
        graph: GraphArgs,
        chunk: ChunkArgs,
        args: AdjointArgs,
        weights: Buffer,
        column: Buffer,
        group: int,
        bits: Value,
        unit: Value,
        is_last: Value,
        sources: Buffer,
        out: Buffer,
    ) -> None:
        first, count = graph.terminal_weights_offset + graph.slot_count, graph.chart_width
        direct = weights[first + graph.slot_count]
        if chunk.ending_segment == NONE:
            weights = args.continuation
            first = 0
            count = graph.emitting_count
            out = args.discarded
            direct = operations.get_zero()
        total = fold_end(graph, weights, column, first, count, term(unit, direct))
        like = load(args.totals, group * lanes, lanes)
        seed = keep_if(is_last, load(args.seeds, group * lanes, lanes))
        bits = floats.subtract(
            floats.add(bits, args.continuation_exponent),
            load(args.total_exponents, group * lanes, lanes),
        )
        cotangent = pull_total(
            total, get_one(), floats.select(is_last, bits, 0.0) if has_exponent else 0.0, like, seed
        )
        cotangent = unfold_end(
            graph, args, weights, column, first, count, keep_if(is_last, cotangent), sources, out
        )
        undo_start(args, unit, direct, cotangent, out, first + graph.slot_count)

    def compute_adjoint(graph: GraphArgs, chunk: ChunkArgs, args: AdjointArgs) -> int:
        column = get_scratch(args.column, graph.slot_count * lanes + args.partial_count * width)
        arriving = get_scratch(
            args.column_cotangents, graph.width * lanes + graph.slot_count * width
        )
        sources = get_view(arriving, graph.width * lanes)
        offsets = lane_array(lanes)
        outputs = lane_array(lanes)
        row_count = graph.width // vector_width if is_dense else graph.row_count
        for group in parallel_range(chunk.group_count):
            first = group * lanes
            length = chunk.group_offsets[group + 1] - chunk.group_offsets[group]
            lengths = floats.subtract(
                load(chunk.offsets, first + 1, lanes), load(chunk.offsets, first, lanes)
            )
            for position in range(length, -1, -1):
                row = chunk.group_offsets[group] + group + position
                weights = get_view(
                    args.weights, row * args.weights_per_boundary + group * args.weights_per_group
                )
                out = get_view(
                    args.weight_cotangents,
                    row * args.cotangents_per_boundary + group * args.cotangents_per_group,
                )
                unit = get_unit_if(
                    floats.both(is_marked(chunk, group, chunk.starting_segment), position == 0)
                )
                for cell in range(0, graph.width * lanes, width):
                    store(
                        column,
                        cell,
                        load(args.chart, row * graph.chart_width * lanes + cell, width),
                    )
                for slot in range(graph.slot_count):
                    store(sources, slot * width, broadcast(get_nothing(), width))
                synchronize()
                if not is_dense:  # the chart lacks the hidden slots of cycles
                    for index in range(graph.silent_row_count):
                        slot, start, count = get_row(graph, index)
                        total = term(unit, weights[graph.terminal_weights_offset + slot])
                        store(
                            column,
                            slot * lanes,
                            normalize(fold_row(graph, weights, column, start, count, total)),
                        )
                is_last = floats.is_equal(lengths, position)
                is_inside = floats.is_less(position, lengths)
                if any_lane(is_last):
                    undo_total(
                        graph,
                        chunk,
                        args,
                        weights,
                        column,
                        group,
                        get_exponent(args, row),
                        unit,
                        is_last,
                        sources,
                        out,
                    )
                    synchronize()
                bits = broadcast(0.0, lanes)
                if position < length:
                    bits = floats.subtract(get_exponent(args, row), get_exponent(args, row + 1))
                    locate_emissions(chunk, offsets, group, position)
                    for lane in lane_range(lanes):
                        is_stored = position < get_lane(lengths, lane)
                        outputs[lane] = (
                            (args.score_rows[first + lane] + position) * graph.emitting_count
                            if is_stored
                            else -1
                        )
                for index in range(
                    row_count - 1 if position < length else graph.silent_row_count - 1, -1, -1
                ):
                    slot, start, count = get_row(graph, index)
                    entering = load(weights, graph.terminal_weights_offset + slot, vector_width)
                    total = fold_row(graph, weights, column, start, count, term(unit, entering))
                    if not is_dense and slot >= graph.width:
                        like = load(column, slot * lanes, width)
                        seed = load(sources, slot * width, width)
                        cotangent = pull_total(total, get_one(), 0.0, like, seed)
                    elif slot < graph.emitting_count:
                        like = load(
                            args.chart, ((row + 1) * graph.chart_width + slot) * lanes, width
                        )
                        factor = read_emission(chunk, offsets, slot)
                        seed = keep_if(is_inside, load(arriving, slot * lanes, width))
                        of_factor = pull_factor(total, factor, bits, like, seed)
                        cotangent = pull_total(total, factor, bits, like, seed)
                        note_emit(args, (total, factor, bits, like, seed))
                        if lanes > 1:
                            scatter(
                                args.scores,
                                outputs,
                                slot,
                                dot(
                                    of_factor,
                                    gather(
                                        args.tangents, offsets, slot * chunk.column_stride, width
                                    ),
                                ),
                            )
                        else:
                            slope = dot(of_factor, load(args.tangents, offsets[0] + slot, width))
                            store_strided(
                                args.scores,
                                outputs[0] + slot,
                                1,
                                graph.emitting_count - slot,
                                slope,
                            )
                            if has_data:
                                store_strided(
                                    args.emission_cotangents,
                                    outputs[0] + slot,
                                    1,
                                    graph.emitting_count - slot,
                                    of_factor,
                                )
                    else:
                        continue
                    cotangent = unfold_row(
                        graph, args, weights, column, start, count, cotangent, sources, out
                    )
                    if position == 0:
                        undo_start(
                            args,
                            unit,
                            entering,
                            cotangent,
                            out,
                            graph.terminal_weights_offset + slot,
                        )
                synchronize()
                for slot in range(graph.width):
                    cotangent = load(sources, slot * width, width)
                    store(
                        arriving,
                        slot * lanes,
                        reduce_lanes(add, cotangent) if vector_width > 1 else cotangent,
                    )
                if has_failed():
                    return 0
        return 0

    return compute_adjoint


def _build_data_notes(derivatives: AlgebraDerivatives, has_data: bool) -> list[Callable[..., None]]:
    """For ``term``, ``plus`` and ``emit``: ``note(args, operands)`` adds to ``data_cotangents``."""

    def build_notes(derivative: Buffer, letters: str, use: int, offset: int) -> Callable[..., None]:
        if not has_data or use == len(derivative.items):
            return _ignore_operands
        get_index, get_cotangent = (
            derivatives.define(
                run_natively(lambda *values, i=i: derivative.get_data_uses(*values)[use][i]),
                letters,
                "f",
            )
            for i in (1, 2)
        )
        note_others = build_notes(derivative, letters, use + 1, offset + 2)

        def note(args: AdjointArgs, operands: Buffer) -> None:
            args.data_cotangents[offset] = reduce_lanes(floats.maximum, get_index(*operands))
            accumulate(
                args.data_cotangents, offset + 1, reduce_lanes(floats.add, get_cotangent(*operands))
            )
            note_others(args, operands)

        return note

    notes, offset = [], 0
    for derivative, letters in (
        (derivatives.term, "vvc"),
        (derivatives.plus, "vvc"),
        (derivatives.emit, "vvfvc"),
    ):
        notes.append(build_notes(derivative, letters, 0, offset))
        offset += 2 * len(derivative.items) if has_data else 0
    return notes


def _ignore_operands(args: AdjointArgs, operands: Buffer) -> None:
    pass
