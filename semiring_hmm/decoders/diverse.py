"""Diverse M-best paths, under a penalty on Hamming similarity."""

from typing import Any, overload

import numpy as np

from .._util.arrays import IntArray
from .._util.validation import validate_float, validate_int
from ..graphs.labels import Labels, resolve_labels
from ..inference.algorithms import k_best, viterbi
from ..trellis import Trellis, TrellisBase
from ..trellis.mixed import map_mixed_batch
from ..trellis.path import Path
from .rescoring import center_trellis, compute_log_totals, rescore_path


@overload
def diverse_m_best(
    trellis: TrellisBase[Path], m: int, penalty: float = 1.0, labels: Labels = None
) -> list[Path]: ...
@overload
def diverse_m_best(
    trellis: TrellisBase[list[Path]], m: int, penalty: float = 1.0, labels: Labels = None
) -> list[list[Path]]: ...
@map_mixed_batch()
def diverse_m_best(
    trellis: TrellisBase[Any], m: int, penalty: float = 1.0, labels: Labels = None
) -> Any:
    """Find `m` distinct paths that are probable and unlike each other.

    The first is Viterbi's. Each later one maximises, among the paths not yet chosen, `log_prob`
    minus `penalty` for each earlier path and position at which the two have the same label.

    Args:
        trellis: A trellis or a batch.
        m: The number of paths. The time is quadratic in it.
        penalty: In nats. At 0, the result is that of `k_best`.
        labels: The label of each emitting state. By default, the state itself.

    Returns:
        The paths in the order chosen, or all of them if there are fewer than `m`; for a batch,
        such a list for each sequence. `log_prob` excludes the penalty.

    Raises:
        ValueError: `m` is not a positive integer, `penalty` is negative or not finite, or `labels`
            is invalid.
        NoPathError: A sequence has no path.
    """
    m, penalty = validate_int("m", m), validate_float("penalty", penalty)
    centered = center_trellis(trellis)
    compute_log_totals(centered)  # of a whole batch, so that an error names its sequence
    codes = resolve_labels(trellis.graph, labels).codes
    results = [
        [rescore_path(original, path) for path in _choose_paths(sequence, m, penalty, codes)]
        for original, sequence in zip(trellis.sequences, centered.sequences, strict=True)
    ]
    return trellis.each(results)


def _choose_paths(trellis: Trellis, m: int, penalty: float, codes: IntArray) -> list[Path]:
    scores, chosen = trellis.scores, [viterbi(trellis)]
    agreement_counts = np.zeros(scores.shape)
    while len(chosen) < m:
        agreement_counts += codes[chosen[-1].indices, None] == codes
        # Counts common to a whole row rank nothing, and times a large penalty would lose digits.
        row_minima = agreement_counts.min(axis=1, where=scores > -np.inf, initial=m, keepdims=True)
        penalized = trellis.with_scores(scores - penalty * (agreement_counts - row_minima))
        ranked = k_best(penalized, len(chosen) + 1)
        seen = {path.full_indices.tobytes() for path in chosen}
        unseen = [path for path in ranked if path.full_indices.tobytes() not in seen]
        if not unseen:
            break
        chosen.append(unseen[0])
    return chosen
