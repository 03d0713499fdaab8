"""Small kernels that map or reduce buffers of values."""

from collections.abc import Callable
from dataclasses import dataclass

from ..._util.arrays import Float64Array, Int64Array
from ...backends import KernelArgs
from ...compiler.language import (
    UNUSED,
    broadcast,
    load,
    load_strided,
    parallel_range,
    reduce_lanes,
    store_strided,
)
from ...compiler.values import ValueBuffer
from ..algebras import algebra as floats
from ..algebras.algebra import Algebra, Operations

type OutputBuffer = ValueBuffer

_BLOCK_SIZE, _SUM_BLOCK_SIZE = 256, 16
"""The columns that one worker takes at a time."""


@dataclass(eq=False)
class MapArgs(KernelArgs):
    """Rows of values, each with an exponent and a shift; with no ``row_step``, each column has."""

    values: ValueBuffer
    others: ValueBuffer
    exponents: Float64Array
    shifts: Float64Array
    row_count: int
    column_count: int
    row_step: int
    column_step: int
    out: OutputBuffer


def build_map(algebra: Algebra, name: str, width: int) -> Callable[..., int]:
    """Applies one of the algebra's conversions to every value."""
    restore = algebra.restore
    get_log = algebra.get_log_or_sign
    get_log_ratio = algebra.get_log_ratio or UNUSED
    ratios = algebra.ratios or UNUSED
    function, result = {
        "restore": (lambda a, b, exponent, shift: restore(a, exponent, shift), "r"),
        "normalize": (lambda a, b, exponent, shift: ratios.normalize(a), "r"),
        "log": (lambda a, b, exponent, shift: get_log(a, exponent) + shift, "f"),
        "log_ratio": (lambda a, b, exponent, shift: get_log_ratio(a, b), "f"),
    }[name]
    convert = algebra.operations.define(function, "vvff", result)

    def map_values(args: MapArgs) -> int:
        block_count = (args.column_count + _BLOCK_SIZE - 1) // _BLOCK_SIZE
        for block in parallel_range(args.row_count * block_count):
            row = block if block_count == 1 else block // block_count
            first = (block - row * block_count) * _BLOCK_SIZE
            for column in range(first, min(first + _BLOCK_SIZE, args.column_count), width):
                cell, count = row * args.column_count + column, args.column_count - column
                index = row * args.row_step + column * args.column_step
                exponent = load_strided(args.exponents, index, args.column_step, count, width)
                shift = load_strided(args.shifts, index, args.column_step, count, width)
                a = load_strided(args.values, cell, 1, count, width)
                b = load_strided(args.others, cell, 1, count, width)
                store_strided(args.out, cell, 1, count, convert(a, b, exponent, shift))
        return 0

    return map_values


@dataclass(eq=False)
class ColumnSumArgs(KernelArgs):
    """Column ``j`` of the output is the sum of the columns ``columns[starts[j]:starts[j + 1]]``."""

    values: OutputBuffer
    row_count: int
    column_count: int
    columns: Int64Array
    starts: Int64Array
    out: OutputBuffer
    out_column_count: int


def build_column_sum(operations: Operations | None, selects: bool) -> Callable[..., int]:
    """With no ``operations``, of floats."""
    plus = operations.plus if operations else floats.maximum if selects else floats.add
    get_zero = (
        operations.get_zero if operations else floats.define_float_operation(lambda: 0.0, "", "f")
    )

    def sum_columns(args: ColumnSumArgs) -> int:
        block_count = (args.out_column_count + _SUM_BLOCK_SIZE - 1) // _SUM_BLOCK_SIZE
        for block in parallel_range(args.row_count * block_count):
            row = block // block_count
            first = (block - row * block_count) * _SUM_BLOCK_SIZE
            for column in range(first, min(first + _SUM_BLOCK_SIZE, args.out_column_count)):
                total = get_zero()
                for index in range(args.starts[column], args.starts[column + 1]):
                    total = plus(total, args.values[row * args.column_count + args.columns[index]])
                args.out[row * args.out_column_count + column] = total
        return 0

    return sum_columns


@dataclass(eq=False)
class InnerProductArgs(KernelArgs):
    """Two tables stored as [state][segment]."""

    forward: ValueBuffer
    backward: ValueBuffer
    state_count: int
    segment_count: int
    totals: ValueBuffer
    best_states: Int64Array
    """In a selective semiring, the state whose product is the total."""


def build_inner_product(operations: Operations) -> Callable[..., int]:
    algebra = operations.algebra
    plus = operations.plus
    get_zero = operations.get_zero
    is_better = operations.is_better
    times = operations.define(algebra.times_in_range or algebra.times, "vv", "v")
    is_selective, ratios = algebra.selective, algebra.ratios or UNUSED
    # A shared exponent is accurate only if the product is large enough to divide by.
    check = (
        operations.define(lambda total: ratios.invert(total, 1.0), "v", "v")
        if algebra.rescale
        else UNUSED
    )
    is_checked = check is not None

    def inner_product(args: InnerProductArgs) -> int:
        for segment in parallel_range(args.segment_count):
            total, best_state = get_zero(), 0
            for state in range(args.state_count):
                cell = state * args.segment_count + segment
                product = times(args.forward[cell], args.backward[cell])
                if is_selective and is_better(product, total):
                    best_state = state
                total = plus(total, product)
            args.totals[segment], args.best_states[segment] = total, best_state
            if is_checked:
                check(total)
        return 0

    return inner_product


@dataclass(eq=False)
class RangeSumArgs(KernelArgs):
    terms: Float64Array
    offsets: Int64Array
    count: int
    sums: Float64Array


def build_range_sum(width: int) -> Callable[..., int]:
    def sum_ranges(args: RangeSumArgs) -> int:
        for index in parallel_range(args.count):
            partial = broadcast(0.0, width)
            first = args.offsets[index]
            stop = args.offsets[index + 1]
            while first + width <= stop:
                partial, first = floats.add(partial, load(args.terms, first, width)), first + width
            total = reduce_lanes(floats.add, partial)
            for term in range(first, stop):
                total += args.terms[term]
            args.sums[index] = total
        return 0

    return sum_ranges
