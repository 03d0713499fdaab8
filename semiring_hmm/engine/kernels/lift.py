"""Applies ``lift`` to a table of factors. A factor of probability zero is never lifted."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._util.arrays import Float64Array, Int32Array, Int64Array
from ..._util.numerics import exp
from ...backends import KernelArgs
from ...compiler.language import (
    UNUSED,
    broadcast,
    load_strided,
    make_operation,
    parallel_range,
    reduce_lanes,
    store_strided,
)
from ...compiler.values import FLOAT, Value, ValueBuffer
from ...semiring import Names
from ..algebras import algebra as floats
from ..algebras.algebra import Algebra
from ..algebras.factors import FACTOR_TYPES, NAMES, make_factor
from ..chunks import Tiling

HAS_TINY_FACTOR, HAS_INVALID_SCORE = 1, 2


@dataclass(eq=False)
class FactorArgs(KernelArgs):
    """A table with a column for each arc or state, and a row for each symbol or position.

    A step of 0 gives every row the first item of an array that ``lift`` does not read.
    """

    logs: Float64Array
    probs: Float64Array
    row_count: int
    column_count: int
    row_stride: int
    column_stride: int
    indices: Int32Array
    """The arc or state of each column."""
    sources: Int32Array
    targets: Int32Array
    symbols: Int64Array
    symbol_step: int
    positions: Int64Array
    position_step: int
    names: Names
    out: ValueBuffer
    out_row_stride: int
    out_column_stride: int
    shifts: Float64Array


class LiftSpecialization(NamedTuple):
    is_emission: bool
    has_probs: bool
    is_shifted: bool
    tiling: Tiling
    """Here the lanes are rows, and the vector is columns."""


def build_lift(algebra: Algebra, specialization: LiftSpecialization) -> Callable[..., int]:
    is_emission, has_probs, is_shifted, tiling = specialization
    (lanes, vector_width), width = tiling, tiling.width
    lift, is_tiny, zero = algebra.lift, algebra.is_tiny, algebra.zero
    get_shift = algebra.get_shift or UNUSED

    def define(function: Callable[..., Value], impossible: Value, result_type: Any) -> Any:
        def apply_to_factor(shift: float, prob: float, log_prob: float, *fields: Any) -> Value:
            if not -math.inf < log_prob < math.inf:
                return impossible
            factor = make_factor(
                is_emission, prob if has_probs else exp(log_prob), log_prob, *fields
            )
            return function(factor, shift if is_shifted else None)

        types = (FLOAT, *FACTOR_TYPES, NAMES)
        return make_operation(apply_to_factor, types, result_type)

    def update_flags(flags: float, value: Value, number: float) -> float:
        if not number < math.inf:
            return HAS_INVALID_SCORE
        is_possible = number > -math.inf
        return (
            max(flags, HAS_TINY_FACTOR)
            if is_tiny is not None and is_possible and is_tiny(value)
            else flags
        )

    lift_factor = define(lift, zero, algebra.value_type)
    measure_factor = (
        define(lambda factor, _: get_shift(factor), -math.inf, FLOAT) if is_shifted else UNUSED
    )
    note_factor = algebra.operations.define(update_flags, "fvf", "f")
    clear_infinity = floats.define_float_operation(
        lambda x: x if abs(x) < math.inf else 0.0, "f", "f"
    )

    def load_number(args: FactorArgs, table: Float64Array, row: int, column: int) -> Value:
        index = row * args.row_stride + column * args.column_stride
        if lanes > 1:
            return load_strided(table, index, args.row_stride, args.row_count - row, width)
        return load_strided(table, index, args.column_stride, args.column_count - column, width)

    def apply(
        operation: Callable[..., Value], args: FactorArgs, shift: Value, row: int, column: int
    ) -> Value:
        rows, columns = args.row_count - row, args.column_count - column
        log_prob = load_number(args, args.logs, row, column)
        prob = load_number(args, args.probs, row, column) if has_probs else log_prob
        position = load_strided(
            args.positions, row * args.position_step, args.position_step, rows, lanes
        )
        index = load_strided(args.indices, column, 1, columns, vector_width)
        if is_emission:
            symbol = load_strided(
                args.symbols, row * args.symbol_step, args.symbol_step, rows, lanes
            )
            return operation(shift, prob, log_prob, position, index, symbol, -1, args.names)
        source = load_strided(args.sources, column, 1, columns, vector_width)
        target = load_strided(args.targets, column, 1, columns, vector_width)
        return operation(shift, prob, log_prob, position, index, source, target, args.names)

    def lift_table(args: FactorArgs) -> int:
        flags = broadcast(0.0, width)
        for block in parallel_range((args.row_count + lanes - 1) // lanes):
            row, shift = block * lanes, broadcast(0.0, lanes)
            if is_shifted:
                top = broadcast(-math.inf, width)
                for column in range(0, args.column_count, vector_width):
                    top = floats.maximum(top, apply(measure_factor, args, shift, row, column))
                shift = clear_infinity(
                    reduce_lanes(floats.maximum, top) if vector_width > 1 else top
                )
                store_strided(args.shifts, row, 1, args.row_count - row, shift)
            for column in range(0, args.column_count, vector_width):
                value = apply(lift_factor, args, shift, row, column)
                flags = note_factor(flags, value, load_number(args, args.logs, row, column))
                index = row * args.out_row_stride + column * args.out_column_stride
                if lanes > 1:
                    store_strided(args.out, index, args.out_row_stride, args.row_count - row, value)
                else:
                    store_strided(
                        args.out, index, args.out_column_stride, args.column_count - column, value
                    )
        return int(reduce_lanes(floats.maximum, flags))

    return lift_table
