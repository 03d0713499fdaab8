"""The boundaries of stacked sequences, in a form that cross-validation can split."""

import numpy as np
from numpy.typing import ArrayLike

from .._util.arrays import Int64Array, IntArray, to_array, to_int_array

_ADVICE = "in cross-validation, pass row_index(lengths) as y"


def row_index(lengths: ArrayLike) -> Int64Array:
    """Return each row's sequence and its position in that sequence.

    A splitter cuts this along with `X`, which it cannot do to `lengths`. Pass it as `y`, and its
    first column as `groups`.

    Args:
        lengths: Shape (sequences,). The positive length of each.

    Returns:
        An array (rows, 2).

    Raises:
        ValueError: A length is not a positive integer.
    """
    lengths = _validate_lengths(lengths)
    sequences, starts = np.repeat(np.arange(len(lengths)), lengths), np.cumsum(lengths) - lengths
    return np.column_stack([sequences, np.arange(len(sequences)) - starts[sequences]])


def parse_lengths(lengths: ArrayLike | None, row_count: int) -> Int64Array:
    """Return the lengths, from None (one sequence), lengths, or some rows of a `row_index`."""
    array = to_array([row_count] if lengths is None else lengths, "lengths")
    result = _parse_row_index(array) if array.ndim == 2 else _validate_lengths(array)
    if result.sum() != row_count:
        raise ValueError(f"lengths sum to {result.sum()}, but X has {row_count} rows; {_ADVICE}")
    return result


def _validate_lengths(lengths: ArrayLike) -> Int64Array:
    array = to_int_array(lengths, "lengths").astype(np.int64)
    if array.min(initial=1) < 1:
        raise ValueError(f"lengths must be positive, not {array.min()}; {_ADVICE}")
    return array


def _parse_row_index(index: IntArray) -> Int64Array:
    if index.shape[1] != 2 or index.dtype.kind not in "iu" or not len(index):
        raise ValueError(f"expected lengths or a row_index, not an array of shape {index.shape}")
    sequences, positions = index.astype(np.int64).T
    is_adjacent = (np.diff(sequences) == 0) & (np.diff(positions) == 1)
    starts = np.flatnonzero(np.append(True, ~is_adjacent))
    distinct, chunk_counts = np.unique(sequences[starts], return_counts=True)
    if chunk_counts.max() > 1:
        raise ValueError(
            f"the rows of sequence {distinct[chunk_counts.argmax()]} were shuffled or have a gap; "
            "split with GroupKFold and groups=y[:, 0], or with TimeSeriesSplit"
        )
    return np.diff(starts, append=len(index))
