"""The inner loops of the numeric families: log densities, weighted sums and mixtures.

The first two transpose a tile of observations, so that SIMD lanes run along time and are full
at any number of states and features. NaN marks a missing feature.
"""

import math
from dataclasses import dataclass

import numpy as np

from .._util.arrays import EMPTY_FLOAT64, Float64Array
from ..backends import Kernel, KernelArgs, local_array
from ..backends.pool import allocate_floats

LANES = 32
_SUM_LANES = 16
_SUM_TILE = 256
_MAX_CANCELLATION = 1e3
LARGE_COUNT = 65536.0
"""From this count, cancellation in `x * log(rate) - log(x!)` can exceed 1e-10."""
POISSON, MULTINOMIAL, DIAGONAL, TRIANGULAR = range(4)
_TABLE_SIZE = 1024
_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(_TABLE_SIZE)])
_LOG_TWO_PI = math.log(2 * math.pi)

type ScoreTerms = tuple[Float64Array, Float64Array, Float64Array]
"""The centers, slopes and constants of `compute_scores`."""


@dataclass
class _ScoreArgs(KernelArgs):
    form: int
    length: int
    state_count: int
    feature_count: int
    observations: Float64Array
    centers: Float64Array
    slopes: Float64Array
    constants: Float64Array
    log_factorials: Float64Array
    tile: Float64Array
    out: Float64Array


def _compute_log_factorial(count: float, table: Float64Array) -> float:
    """Return `log(count!)`, or zero for NaN. Above the table, Stirling's series is exact."""
    if count < _TABLE_SIZE:
        return float(table[int(max(count, 0.0))])
    if count != count:
        return 0.0
    series = (1 / 12 - 1 / (360 * count * count)) / count
    return (count + 0.5) * math.log(count) - count + 0.5 * _LOG_TWO_PI + series


def _score_tiles(args: _ScoreArgs) -> int:
    state_count, feature_count = args.state_count, args.feature_count
    common_offset = (feature_count + 1) * LANES  # of the term that is the same for every state
    total_offset, has_large_counts = feature_count * LANES, 0
    total, whitened = local_array(0.0, LANES), local_array(0.0, LANES)
    for first in range(0, args.length, LANES):
        tile_length = min(args.length - first, LANES)
        for feature in range(feature_count):
            for lane in range(tile_length):
                source = (first + lane) * feature_count + feature
                args.tile[feature * LANES + lane] = args.observations[source]
        for lane in range(tile_length if args.form <= MULTINOMIAL else 0):
            log_coefficient, trials = 0.0, 0.0
            for feature in range(feature_count):
                x = args.tile[feature * LANES + lane]
                log_coefficient -= _compute_log_factorial(x, args.log_factorials)
                trials += x
                has_large_counts |= 1 if x >= LARGE_COUNT else 0
            if args.form == MULTINOMIAL:
                log_coefficient += _compute_log_factorial(trials, args.log_factorials)
            args.tile[common_offset + lane] = log_coefficient
        for state in range(state_count):
            for lane in range(LANES):
                total[lane] = args.tile[common_offset + lane]
            for feature in range(feature_count):
                cell, row = state * feature_count + feature, feature * LANES
                constant = args.constants[cell]
                if args.form <= MULTINOMIAL:
                    slope = args.slopes[cell]
                    for lane in range(LANES):
                        x = args.tile[row + lane]
                        term = constant + (x * slope if x > 0.0 else 0.0)
                        total[lane] = total[lane] + (term if x == x else 0.0)
                elif args.form == DIAGONAL:
                    center, slope = args.centers[cell], args.slopes[cell]
                    for lane in range(LANES):
                        z = (args.tile[row + lane] - center) * slope
                        total[lane] = total[lane] + (constant - z * z if z == z else 0.0)
                else:
                    for lane in range(LANES):
                        whitened[lane] = 0.0
                    for other in range(feature + 1):
                        center = args.centers[state * feature_count + other]
                        slope = args.slopes[cell * feature_count + other]
                        for lane in range(LANES):
                            offset = args.tile[other * LANES + lane] - center
                            whitened[lane] = whitened[lane] + offset * slope
                    for lane in range(LANES):
                        z = whitened[lane]  # NaN here comes from an overflow
                        total[lane] = total[lane] + (constant - z * z if z == z else -math.inf)
            for lane in range(LANES):
                args.tile[total_offset + lane] = total[lane]
            for lane in range(tile_length):
                args.out[(first + lane) * state_count + state] = args.tile[total_offset + lane]
    return has_large_counts


_SCORE_KERNEL = Kernel(_score_tiles)


def compute_scores(form: int, x: Float64Array, terms: ScoreTerms) -> tuple[Float64Array, bool]:
    """Return log densities (positions, states), and whether a count is at least `LARGE_COUNT`.

    Each sums, over the features that are present, a constant and a term that depends on `form`:

    - POISSON: `x * slope - log(x!)`, where `x` is a count and zero times infinity is zero;
    - MULTINOMIAL: the same, and once per row the log factorial of its sum;
    - DIAGONAL: `-((x - center) * slope) ** 2`;
    - TRIANGULAR: `-(slopes @ (x - centers)) ** 2`, with no feature missing.
    """
    state_count, feature_count = terms[2].shape
    x = _to_matrix(x, feature_count, "observations")
    out = allocate_floats(len(x) * state_count).reshape(-1, state_count)
    tile = np.zeros((feature_count + 2) * LANES)
    args = _ScoreArgs(
        form, len(x), state_count, feature_count, x, *terms, _LOG_FACTORIALS, tile, out
    )
    return out, _SCORE_KERNEL((len(x) + LANES) * (terms[1].size + 2 * state_count), args) > 0


@dataclass
class _SumArgs(KernelArgs):
    is_full: int
    length: int
    state_count: int
    feature_count: int
    observations: Float64Array
    posteriors: Float64Array
    centers: Float64Array
    tile: Float64Array
    sums: Float64Array
    out: Float64Array


def _sum_tiles(args: _SumArgs) -> int:
    state_count, feature_count = args.state_count, args.feature_count
    stride, weights_offset = 3 + args.is_full * feature_count, feature_count * _SUM_TILE
    zeroth = local_array(0.0, _SUM_LANES)
    first, second = local_array(0.0, _SUM_LANES), local_array(0.0, _SUM_LANES)
    for cell in range(state_count * feature_count * stride * _SUM_LANES):
        args.sums[cell] = 0.0
    for start in range(0, args.length, _SUM_TILE):
        tile_length = min(args.length - start, _SUM_TILE)
        for feature in range(feature_count):
            for t in range(tile_length):
                source = (start + t) * feature_count + feature
                args.tile[feature * _SUM_TILE + t] = args.observations[source]
        for t in range(tile_length, _SUM_TILE):
            args.tile[weights_offset + t] = 0.0
        for state in range(state_count):
            for t in range(tile_length):
                args.tile[weights_offset + t] = args.posteriors[(start + t) * state_count + state]
            for feature in range(feature_count):
                center, row = args.centers[state * feature_count + feature], feature * _SUM_TILE
                out = (state * feature_count + feature) * stride * _SUM_LANES
                for lane in range(_SUM_LANES):
                    zeroth[lane] = args.sums[out + lane]
                    first[lane] = args.sums[out + _SUM_LANES + lane]
                    second[lane] = args.sums[out + 2 * _SUM_LANES + lane]
                for t in range(0, tile_length, _SUM_LANES):
                    for lane in range(_SUM_LANES):
                        offset = args.tile[row + t + lane] - center
                        weight = args.tile[weights_offset + t + lane]
                        weight = weight if offset == offset else 0.0
                        offset = offset if offset == offset else 0.0
                        zeroth[lane] = zeroth[lane] + weight
                        first[lane] = first[lane] + weight * offset
                        second[lane] = second[lane] + weight * offset * offset
                for lane in range(_SUM_LANES):
                    args.sums[out + lane] = zeroth[lane]
                for lane in range(_SUM_LANES):
                    args.sums[out + _SUM_LANES + lane] = first[lane]
                for lane in range(_SUM_LANES):
                    args.sums[out + 2 * _SUM_LANES + lane] = second[lane]
                for other in range(args.is_full * feature):
                    other_center = args.centers[state * feature_count + other]
                    cell = out + (3 + other) * _SUM_LANES
                    for lane in range(_SUM_LANES):
                        second[lane] = args.sums[cell + lane]
                    for t in range(0, tile_length, _SUM_LANES):
                        for lane in range(_SUM_LANES):
                            weight = args.tile[weights_offset + t + lane]
                            product = (args.tile[row + t + lane] - center) * weight
                            offset = args.tile[other * _SUM_TILE + t + lane] - other_center
                            second[lane] = second[lane] + product * offset
                    for lane in range(_SUM_LANES):
                        args.sums[cell + lane] = second[lane]
    return _reduce_lanes(args)


def _reduce_lanes(args: _SumArgs) -> int:
    """Fill `out`, and return the number of sums of squares that lost digits to cancellation."""
    cell_count, cancelled_count = args.state_count * args.feature_count, 0
    stride = 3 + args.is_full * args.feature_count
    for cell in range(cell_count):
        for plane in range(stride):
            total = 0.0
            for lane in range(_SUM_LANES):
                total += args.sums[(cell * stride + plane) * _SUM_LANES + lane]
            args.out[(plane + 1) * cell_count + cell] = total
        weight = args.out[cell_count + cell]
        first, second = args.out[2 * cell_count + cell], args.out[3 * cell_count + cell]
        shift = first / weight if weight > 0.0 else 0.0
        squares = max(second - first * shift, 0.0)
        args.out[cell], args.out[3 * cell_count + cell] = args.centers[cell] + shift, squares
        cancelled_count += 1 if second > _MAX_CANCELLATION * squares else 0
    return cancelled_count


_SUM_KERNEL = Kernel(_sum_tiles)


def compute_weighted_sums(
    x: Float64Array, posteriors: Float64Array, centers: Float64Array, is_full: bool = False
) -> tuple[Float64Array, bool]:
    """Return the weighted sums as planes (states, features), and whether any has cancelled.

    The planes are the means, and the sums of `p`, `p * (x - center)` and `p * (x - mean) ** 2`.
    With `is_full`, and no feature missing, a plane follows for each feature: its products with
    later features, about `centers`. After cancellation, the means are better `centers`.
    """
    state_count, feature_count = centers.shape
    x = _to_matrix(x, feature_count, "observations")
    posteriors = _to_matrix(posteriors, state_count, "posteriors", len(x))
    plane_count = 3 + is_full * feature_count
    sums = np.empty(plane_count * centers.size * _SUM_LANES)
    out = np.empty((plane_count + 1, state_count, feature_count))
    tile = np.zeros((feature_count + 1) * _SUM_TILE)
    args = _SumArgs(
        int(is_full), len(x), state_count, feature_count, x, posteriors, centers, tile, sums, out
    )
    return out, _SUM_KERNEL((len(x) + 2 * _SUM_LANES) * plane_count * centers.size, args) > 0


@dataclass
class _MixArgs(KernelArgs):
    length: int
    state_count: int
    component_count: int
    logs: Float64Array
    log_weights: Float64Array
    is_weighted: int
    posteriors: Float64Array
    terms: Float64Array
    sums: Float64Array
    totals: Float64Array


def _mix_rows(args: _MixArgs) -> int:
    # exp and log are in separate flat loops, which vectorise.
    state_count, component_count = args.state_count, args.component_count
    for position in range(args.length):
        for state in range(state_count):
            row, max_log = (position * state_count + state) * component_count, -math.inf
            weights_row = state * component_count
            for index in range(component_count):
                term = args.logs[row + index] + args.log_weights[weights_row + index]
                max_log = max(max_log, term)
            args.totals[position * state_count + state] = max_log
            for index in range(component_count):
                term = args.logs[row + index] + args.log_weights[weights_row + index]
                args.terms[row + index] = term - max_log if max_log > -math.inf else 0.0
    for cell in range(args.length * state_count * component_count):
        args.terms[cell] = math.exp(args.terms[cell])
    for cell in range(args.length * state_count):
        total = 0.0
        for index in range(component_count):
            total += args.terms[cell * component_count + index]
        args.sums[cell] = total
    for cell in range(args.length * state_count * args.is_weighted):
        row, scale = cell * component_count, args.posteriors[cell] / args.sums[cell]
        for index in range(component_count):
            args.terms[row + index] = args.terms[row + index] * scale
    for cell in range(args.length * state_count * (1 - args.is_weighted)):
        args.totals[cell] = args.totals[cell] + math.log(args.sums[cell])
    return 0


_MIX_KERNEL = Kernel(_mix_rows)


def mix_components(
    logs: Float64Array, log_weights: Float64Array, posteriors: Float64Array | None = None
) -> Float64Array:
    """Return the mixtures' log densities, from the components' (positions, states * components).

    With the states' `posteriors`, return the components' posteriors instead.
    """
    logs, shape = _to_matrix(logs, log_weights.size, "logs"), (len(logs), len(log_weights))
    terms = allocate_floats(logs.size).reshape(logs.shape)
    sums, totals = (allocate_floats(shape[0] * shape[1]).reshape(shape) for _ in range(2))
    weighting = 0, EMPTY_FLOAT64
    if posteriors is not None:
        weighting = 1, _to_matrix(posteriors, shape[1], "posteriors", shape[0])
    args = _MixArgs(
        *shape, log_weights.shape[1], logs, log_weights, *weighting, terms, sums, totals
    )
    _MIX_KERNEL(5 * logs.size, args)
    return totals if posteriors is None else terms


def _to_matrix(
    values: Float64Array, column_count: int, name: str, row_count: int | None = None
) -> Float64Array:
    """Return `values` as contiguous floats, and check the shape: kernels check no bounds."""
    matrix = np.ascontiguousarray(values, np.float64)
    has_columns = matrix.shape[1:] == (column_count,) or matrix.ndim == column_count == 1
    if not has_columns or row_count not in (None, len(matrix)):
        expected = f"({row_count or 'positions'}, {column_count})"
        raise ValueError(f"{name} must have shape {expected}, not {matrix.shape}")
    return matrix
