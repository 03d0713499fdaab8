"""Faster forms of NumPy expressions that would cost a decoder as much as its Viterbi pass."""

import math
import sys
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._util.arrays import Float64Array, IntArray
from ..backends import Kernel, KernelArgs
from ..backends.pool import allocate_floats

_LOWEST_FLOAT = -sys.float_info.max


def best_columns(scores: Float64Array) -> IntArray:
    """Compute `scores.argmax(axis=1)`, at which NumPy is slow for two columns.

    Args:
        scores: Shape (rows, columns).

    Returns:
        Shape (rows,): the first column that has each row's maximum.
    """
    if scores.shape[1] == 2:
        return (scores[:, 1] > scores[:, 0]).astype(np.int32)
    return scores.argmax(axis=1) if scores.size else np.empty(0, np.int32)


@dataclass
class _LogArgs(KernelArgs):
    cell_count: int
    values: Float64Array
    floor: float
    weight: float
    out: Float64Array


def _compute_logs(args: _LogArgs) -> int:
    for cell in range(args.cell_count):
        value = args.values[cell]
        nan_unless_finite = value - value
        args.out[cell] = args.weight * math.log(max(value, args.floor)) + nan_unless_finite
    return 0


_LOG_KERNEL = Kernel(_compute_logs)


def floored_logs(values: ArrayLike, floor: float, weight: float = 1.0) -> Float64Array:
    """Compute `weight * np.log(np.maximum(values, floor))`, to within a few ulps.

    Args:
        values: Of any shape. One that is not finite gives NaN.
        floor: A normal float that is at most 1.
        weight: The factor of each logarithm.

    Returns:
        An array in the shape of `values`.

    Raises:
        ValueError: `floor` is out of range.
    """
    if not sys.float_info.min <= floor <= 1:
        raise ValueError(f"floor is {floor!r}; expected from {sys.float_info.min:.3g} to 1")
    values = np.ascontiguousarray(values, np.float64)
    out = allocate_floats(values.size).reshape(values.shape)
    _LOG_KERNEL(8 * values.size, _LogArgs(values.size, values, float(floor), float(weight), out))
    return out


@dataclass
class _CenterArgs(KernelArgs):
    row_count: int
    column_count: int
    scores: Float64Array
    weight: float
    out: Float64Array


def _add_centered_rows(args: _CenterArgs) -> int:
    for row in range(args.row_count):
        start, max_score = row * args.column_count, _LOWEST_FLOAT
        for cell in range(start, start + args.column_count):
            max_score = max(max_score, args.scores[cell])
        for cell in range(start, start + args.column_count):
            args.out[cell] += args.weight * (args.scores[cell] - max_score)
    return 0


_CENTER_KERNEL = Kernel(_add_centered_rows)


def add_centered_scores(
    out: Float64Array, scores: Float64Array, weight: float = 1.0
) -> Float64Array:
    """Return `out` plus `weight` times each score less its row's maximum. `out` may be overwritten.

    Without the subtraction, an offset such as -1e30 in a row of `scores` would absorb `out`.
    """
    out, scores = np.ascontiguousarray(out), np.ascontiguousarray(scores)
    _CENTER_KERNEL(3 * out.size, _CenterArgs(len(out), out.shape[1], scores, float(weight), out))
    return out
