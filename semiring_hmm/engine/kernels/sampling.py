"""Draws paths from the posterior, by a random traceback over one forward chart."""

from collections.abc import Callable
from dataclasses import dataclass

from ..._util.arrays import Float64Array, Int32Array, Int64Array
from ...backends import KernelArgs
from ...compiler.language import Buffer, get_view
from ...compiler.values import Value
from ..algebras.algebra import Operations
from ..chunks import ChunkArgs
from ..in_arcs import START, InArcArgs, TracebackSpecialization
from .traceback import OUT_OF_SPACE, ChartArgs, get_state


@dataclass(eq=False)
class SampleArgs(KernelArgs):
    """The samples step back together, and share each state's table of sources."""

    sample_count: int
    uniforms: Float64Array
    states: Int32Array
    """A row of ``capacity`` for each sample, filled from its end."""
    capacity: int
    lengths: Int64Array
    cursors: Int64Array
    slots: Int32Array
    cumulative: Float64Array
    """For each slot, the running sum of the probabilities of its sources, START first."""
    cumulative_rows: Int64Array
    """The row of the chart for which each slot's running sums were computed."""


def build_sampler(
    operations: Operations, specialization: TracebackSpecialization
) -> Callable[..., int]:
    plus = operations.plus
    times = operations.times_unnormalized
    get_unit_if = operations.get_unit_if
    assert operations.algebra.ratios is not None
    divide = operations.define(operations.algebra.ratios.divide, "vv", "f")
    is_full = specialization.is_full

    def get_term(arcs: InArcArgs, weights: Buffer, column: Buffer, first: int, arc: int) -> Value:
        source = arc - first if is_full else arcs.sources[arc]
        return times(column[source], weights[arcs.chart_width + 2 + arc])

    def sum_sources(
        arcs: InArcArgs,
        weights: Buffer,
        column: Buffer,
        args: SampleArgs,
        slot: int,
        at_start: bool,
    ) -> None:
        first, last = arcs.starts[slot], arcs.starts[slot + 1]
        entering = total = times(get_unit_if(at_start), weights[slot])
        for arc in range(first, last):
            total = plus(total, get_term(arcs, weights, column, first, arc))
        running = args.cumulative[first + slot] = divide(entering, total)
        for arc in range(first, last):
            running += divide(get_term(arcs, weights, column, first, arc), total)
            args.cumulative[slot + 1 + arc] = running

    def draw_source(arcs: InArcArgs, args: SampleArgs, slot: int, uniform: float) -> int:
        first = arcs.starts[slot]
        span, index = arcs.starts[slot + 1] - first + 1, 0
        cumulative = get_view(args.cumulative, first + slot)
        level = uniform * cumulative[span - 1]
        while span > 1:
            half = span >> 1
            index += half * (1 if cumulative[index + half - 1] <= level else 0)
            span -= half
        if is_full:
            return index - 1
        return START if index == 0 else int(arcs.sources[first + index - 1])

    def sample(arcs: InArcArgs, chunk: ChunkArgs, chart: ChartArgs, args: SampleArgs) -> int:
        draw_count = 0
        for slot in range(arcs.chart_width + 2):
            args.cumulative_rows[slot] = -1
        for index in range(args.sample_count):
            args.cursors[index] = args.capacity
        for sequence in range(chunk.segment_count - 1, -1, -1):
            first = chunk.offsets[sequence] + sequence
            for index in range(args.sample_count):
                args.slots[index] = arcs.chart_width + 1
                args.lengths[index * chunk.segment_count + sequence] = args.cursors[index]
            for row in range(chunk.offsets[sequence + 1] + sequence, first - 1, -1):
                weights = get_view(
                    chart.weights,
                    row * chart.weights_per_boundary + sequence * chart.weights_per_group,
                )
                column = get_view(chart.chart, row * arcs.chart_width)
                for index in range(args.sample_count):
                    slot, cursor = args.slots[index], args.cursors[index]
                    while True:
                        if args.cumulative_rows[slot] != row:
                            sum_sources(arcs, weights, column, args, slot, row == first)
                            args.cumulative_rows[slot] = row
                        slot = draw_source(arcs, args, slot, args.uniforms[draw_count])
                        draw_count += 1
                        if slot == START:
                            break
                        if cursor == 0:
                            return OUT_OF_SPACE
                        cursor -= 1
                        args.states[index * args.capacity + cursor] = get_state(arcs, slot)
                        if slot < arcs.width:
                            break
                    args.slots[index], args.cursors[index] = slot, cursor
            for index in range(args.sample_count):
                cell = index * chunk.segment_count + sequence
                args.lengths[cell] = args.lengths[cell] - args.cursors[index]
        return 0

    return sample
