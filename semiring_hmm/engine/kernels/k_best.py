"""Lists paths in order, best first, from one chart of a selective semiring.

Every path is the best one with some *sidetracks* (Eppstein 1998): arcs other than the best into
their state. So the next path is the best single sidetrack from those already found. That costs k
tracebacks, where a semiring of k values would make the whole sweep k times slower.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ..._util.arrays import Int32Array, Int64Array
from ...backends import KernelArgs
from ...compiler.language import get_view
from ...compiler.values import Value, ValueBuffer
from ..algebras.algebra import Operations
from ..chunks import ChunkArgs
from ..in_arcs import START, InArcArgs, TracebackSpecialization
from .traceback import ChartArgs, build_predecessor_lookup, get_state

OUT_OF_SPACE, TOO_MANY_PATHS = -1, -2
_PARENT, _SHARED, _ROW, _SLOT, FIELD_COUNT = range(5)


@dataclass(eq=False)
class SearchArgs(KernelArgs):
    k: int
    totals: ValueBuffer
    margin: ValueBuffer
    """One value. Only the paths that are better than the total times this are listed."""
    fails_above_k: int
    """Whether to stop as soon as more than k paths are known to exist."""
    values: ValueBuffer
    """A binary heap of sidetracks, best first; then space to prune it. Each is a path's value."""
    suffixes: ValueBuffer
    """The value of that path from the sidetrack on."""
    sidetracks: Int64Array
    """Where its parent path starts in ``states``, their common length, a row and a slot."""
    states: Int32Array
    """The paths found, each from its end to its start."""
    capacity: int
    lengths: Int64Array
    path_values: ValueBuffer
    path_counts: Int64Array


def build_k_best(
    operations: Operations, specialization: TracebackSpecialization
) -> Callable[..., int]:
    find_source = build_predecessor_lookup(operations, specialization, 1)
    is_full = specialization.is_full
    times, is_better, has_cycles = operations.times, operations.is_better, specialization.has_cycles
    get_one = operations.get_one

    def move(args: SearchArgs, source: int, target: int) -> None:
        args.values[target], args.suffixes[target] = args.values[source], args.suffixes[source]
        for field in range(FIELD_COUNT):
            args.sidetracks[FIELD_COUNT * target + field] = args.sidetracks[
                FIELD_COUNT * source + field
            ]

    def push(
        args: SearchArgs, size: int, value: Value, suffix: Value, fields: tuple[int, int, int, int]
    ) -> None:
        while size > 0 and is_better(value, args.values[(size - 1) // 2]):
            move(args, (size - 1) // 2, size)
            size = (size - 1) // 2
        args.values[size], args.suffixes[size] = value, suffix
        for field in range(FIELD_COUNT):
            args.sidetracks[FIELD_COUNT * size + field] = fields[field]

    def pop(args: SearchArgs, size: int, target: int) -> None:
        move(args, 0, target)
        hole, last = 0, size - 1
        while 2 * hole + 1 < last:
            child = 2 * hole + 1
            if child + 1 < last and is_better(args.values[child + 1], args.values[child]):
                child += 1
            if not is_better(args.values[child], args.values[last]):
                break
            move(args, child, hole)
            hole = child
        move(args, last, hole)

    def prune(args: SearchArgs, size: int) -> None:
        """Keep the k best sidetracks, in order, which is still a heap."""
        for rank in range(args.k):
            pop(args, size - rank, 2 * args.k + rank)
        for rank in range(args.k):
            move(args, 2 * args.k + rank, rank)

    def search(arcs: InArcArgs, chunk: ChunkArgs, chart: ChartArgs, args: SearchArgs) -> int:
        written, path_count, current = 0, 0, 3 * args.k
        for sequence in range(chunk.segment_count):
            first, last = chunk.offsets[sequence] + sequence, chunk.offsets[sequence + 1] + sequence
            push(args, 0, args.totals[sequence], get_one(), (0, 0, last, arcs.chart_width + 1))
            size, rank, limit = 1, 0, times(args.totals[sequence], args.margin[0])
            while size > 0 and rank < args.k:
                pop(args, size, current)
                size -= 1
                value, suffix, start = args.values[current], args.suffixes[current], written
                fields = get_view(args.sidetracks, FIELD_COUNT * current)
                row, slot = fields[_ROW], fields[_SLOT]
                if written + fields[_SHARED] > args.capacity:
                    return OUT_OF_SPACE
                for index in range(fields[_SHARED]):
                    args.states[written + index] = args.states[fields[_PARENT] + index]
                written += fields[_SHARED]
                if has_cycles:
                    chart.routed[0] = -1
                while slot != START:
                    if slot < arcs.chart_width:
                        if written == args.capacity:
                            return OUT_OF_SPACE
                        args.states[written] = get_state(arcs, slot)
                        written += 1
                    if slot < arcs.width:
                        row -= 1
                        suffix = times(
                            chunk.emissions[chunk.rows[row - sequence] * chunk.row_stride + slot],
                            suffix,
                        )
                    target, after = slot, suffix
                    slot = find_source(arcs, chart, sequence, row, 0, target, row == first)
                    weights = get_view(
                        chart.weights,
                        row * chart.weights_per_boundary + sequence * chart.weights_per_group,
                    )
                    # The index before the row's first arc stands for the arc from START.
                    for arc in range(arcs.starts[target] - (row == first), arcs.starts[target + 1]):
                        if arc < arcs.starts[target]:
                            source, tail = START, times(weights[target], after)
                            candidate = tail
                        else:
                            source = arc - arcs.starts[target] if is_full else arcs.sources[arc]
                            tail = times(weights[arcs.chart_width + 2 + arc], after)
                            candidate = times(chart.chart[row * arcs.chart_width + source], tail)
                        if source == slot:
                            suffix = tail
                        elif is_better(candidate, limit):
                            # Rounding must not rank a path above the one that it branches from.
                            candidate = value if is_better(candidate, value) else candidate
                            push(args, size, candidate, tail, (start, written - start, row, source))
                            size += 1
                            if args.fails_above_k and rank + size >= args.k:
                                return TOO_MANY_PATHS
                            if size == 2 * args.k:
                                prune(args, size)
                                size, limit = args.k, args.values[args.k - 1]
                args.lengths[path_count], args.path_values[path_count] = written - start, value
                path_count += 1
                rank += 1
            args.path_counts[sequence] = rank
        return written

    return search
