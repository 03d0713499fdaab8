"""Decoders that score each position by its posterior."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from .. import semirings as sr
from .._util.arrays import Float64Array, to_numeric_array
from ..graphs.labels import Labels, resolve_labels
from ..inference.algorithms import require_trellis, viterbi
from ..semiring import Label
from ..trellis import Paths, TrellisBase
from ..trellis.mixed import map_mixed_batch, stack_rows
from .arrays import best_columns
from .rescoring import center_trellis, compute_log_totals

type Gain = (
    ArrayLike | Mapping[Label, Mapping[Label, float]] | Callable[[Label, Label], float] | None
)
"""The gain by true label and decoded label: a matrix, a mapping or a function."""


def stacked_posteriors(trellis: TrellisBase[Paths]) -> Float64Array:
    """Compute `posteriors` as one array, for a trellis and a batch alike.

    Args:
        trellis: A trellis or a batch.

    Returns:
        Shape (positions, emitting states), with a batch's sequences one after another.

    Raises:
        NoPathError: A sequence has no path.
    """
    return np.asarray(
        require_trellis(trellis).marginals(sr.PROBABILITY, normalise=True, stacked=True)
    )


@map_mixed_batch(combine=stack_rows)
def log_posteriors(trellis: TrellisBase[Paths]) -> Float64Array:
    """Compute the logarithms of `stacked_posteriors`, more slowly but with no underflow.

    Args:
        trellis: A trellis or a batch.

    Returns:
        Shape (positions, emitting states), with a batch's sequences one after another.

    Raises:
        NoPathError: A sequence has no path.
    """
    centered = center_trellis(trellis)
    log_totals = np.repeat(compute_log_totals(centered), trellis.lengths)
    return np.asarray(centered.marginals(sr.LOG, stacked=True) - log_totals[:, None])


@map_mixed_batch()
def posterior(trellis: TrellisBase[Paths]) -> Paths:
    """Choose the most probable state at each position.

    Args:
        trellis: A trellis or a batch.

    Returns:
        A path, or for a batch a list of them. It may be impossible, with a `log_prob` of -inf.

    Raises:
        NoPathError: A sequence has no path.
    """
    indices = best_columns(stacked_posteriors(trellis))
    return trellis.path_from_indices(indices)


@map_mixed_batch()
def max_accuracy(trellis: TrellisBase[Paths], labels: Labels = None, gain: Gain = None) -> Paths:
    """Find the possible path with the most expected gain (Käll, Krogh and Sonnhammer 2005).

    Args:
        trellis: A trellis or a batch.
        labels: The label of each emitting state. By default, the state itself.
        gain: `gain[true label][decoded label]` is earned at each position. It is a mapping, in
            which an absent entry is 0; a function of both; or a matrix (labels, labels) in their
            order of first appearance. By default, 1 for a match.

    Returns:
        A path, or for a batch a list of them.

    Raises:
        ValueError: `labels` or `gain` is invalid.
        NoPathError: A sequence has no path.
    """
    gains = stacked_posteriors(trellis)
    if labels is not None or gain is not None:
        labelling = resolve_labels(trellis.graph, labels)
        label_gains = gains @ labelling.members
        if gain is not None:
            label_gains = label_gains @ _make_gain_matrix(gain, labelling.names)
        gains = label_gains[:, labelling.codes]
    rescored = trellis.with_scores(lambda rows: gains[rows], arcs="support", keep_zeros=True)
    return trellis.path(viterbi(rescored))


def _make_gain_matrix(gain: Gain, names: tuple[Hashable, ...]) -> Float64Array:
    if isinstance(gain, Mapping):
        for true, row in gain.items():
            if not isinstance(row, Mapping):
                raise ValueError(f"gain[{true!r}] is {row!r}; expected {{decoded label: gain}}")
        for label in {*gain, *(label for row in gain.values() for label in row)} - set(names):
            raise ValueError(f"gain names {label!r}; expected one of the labels {names}")
        gain = [[gain.get(true, {}).get(decoded, 0) for decoded in names] for true in names]
    elif callable(gain):
        gain = [[gain(true, decoded) for decoded in names] for true in names]
    matrix = to_numeric_array(gain, "gain", (len(names), len(names))).astype(np.float64)
    for row_index, column in np.argwhere(~np.isfinite(matrix))[:1].tolist():
        raise ValueError(
            f"gain[{names[row_index]!r}][{names[column]!r}] is {matrix[row_index, column]}; "
            "expected a finite number"
        )
    return matrix
