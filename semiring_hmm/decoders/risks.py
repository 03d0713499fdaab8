"""Decoders between posterior decoding and Viterbi: the risk family of Lember and Koloydenko."""

from functools import reduce
from operator import iadd

import numpy as np

from .._util.arrays import Float64Array
from .._util.validation import validate_float
from ..inference.algorithms import require_trellis, viterbi
from ..trellis import Paths, TrellisBase
from ..trellis.mixed import map_mixed_batch
from .arrays import add_centered_scores, best_columns, floored_logs
from .pointwise import log_posteriors, stacked_posteriors

_MIN_ACCURATE_POSTERIOR = 1e-40
"""A float posterior below this may have lost digits, or have underflowed to zero."""


def posterior_viterbi(trellis: TrellisBase[Paths]) -> Paths:
    """Find the possible path with the largest product of posteriors (Fariselli et al. 2005).

    Args:
        trellis: A trellis or a batch.

    Returns:
        A path, or for a batch a list of them.

    Raises:
        NoPathError: A sequence has no path.
    """
    return risk(trellis, pointwise=1, possible=True)


def hybrid(trellis: TrellisBase[Paths], alpha: float = 0.5) -> Paths:
    """Maximise `(1 - alpha) * sum of log posteriors + alpha * log_prob`.

    Args:
        trellis: A trellis or a batch.
        alpha: From 0, which is posterior decoding, to 1, which is Viterbi.

    Returns:
        A path, or for a batch a list of them. It is possible if `alpha` is above 0.

    Raises:
        ValueError: `alpha` is out of range.
        NoPathError: A sequence has no path.
    """
    alpha = validate_float("alpha", alpha, most=1)
    return risk(trellis, pointwise=1 - alpha, joint=alpha)


@map_mixed_batch()
def risk(
    trellis: TrellisBase[Paths],
    *,
    pointwise: float = 0,
    joint: float = 0,
    prior_pointwise: float = 0,
    prior: float = 0,
    logarithmic: bool = True,
    possible: bool = False,
) -> Paths:
    """Find the path s that maximises a weighted sum of four terms (Lember and Koloydenko 2014).

    A term of weight zero excludes no path.

    Args:
        trellis: A trellis or a batch, of observations x.
        pointwise: The weight of the sum over positions t of `log P(s_t | x)`.
        joint: The weight of `log P(s, x)`.
        prior_pointwise: The weight of the sum of `log P(s_t)`.
        prior: The weight of `log P(s)`.
        logarithmic: If false, the two sums are of probabilities, and not of their logarithms.
        possible: Whether to exclude paths of probability zero.

    Returns:
        A path, or for a batch a list of them.

    Raises:
        ValueError: A weight is negative or not finite, or all are zero.
        NoPathError: A sequence has no path.
    """
    names = ("pointwise", "joint", "prior_pointwise", "prior")
    weights = list(map(validate_float, names, (pointwise, joint, prior_pointwise, prior)))
    if not any(weights):
        raise ValueError(f"all weights are 0; expected one of {', '.join(names)} to be above 0")
    # Only ratios matter, and with a joint weight of 1 the arc weights need no new power.
    divisor = weights[1] if 1e-6 < weights[1] < 1e6 else 1
    pointwise, joint, prior_pointwise, prior = (weight / divisor for weight in weights)
    require_trellis(trellis)
    terms = [(pointwise, trellis)] if pointwise else []
    if prior_pointwise:
        terms.append((prior_pointwise, trellis.with_scores(np.zeros_like(trellis.scores))))

    def decode(tables: list[tuple[float, Float64Array]], takes_logs: bool) -> Paths:
        def compute_scores(rows: slice) -> Float64Array:
            parts = [
                floored_logs(table[rows], _MIN_ACCURATE_POSTERIOR, weight)
                if takes_logs
                else weight * table[rows]
                for weight, table in tables
            ]
            scores = reduce(iadd, parts) if parts else np.zeros(trellis.scores_at(rows).shape)
            return add_centered_scores(scores, trellis.scores_at(rows), joint) if joint else scores

        if joint or prior or possible:
            rescored = trellis.with_scores(compute_scores, joint + prior, keep_zeros=possible)
            return trellis.path(viterbi(rescored))
        return trellis.path_from_indices(best_columns(compute_scores(slice(None))))

    # A floor can only raise the score of a path through an inaccurate cell. So a best path that
    # avoids those cells is optimal, and only otherwise are the slower logarithms needed.
    posteriors = [(weight, stacked_posteriors(source)) for weight, source in terms]
    best = decode(posteriors, takes_logs=logarithmic)
    if logarithmic and any(_uses_inaccurate_cell(trellis, table, best) for _, table in posteriors):
        return decode(
            [(weight, log_posteriors(source)) for weight, source in terms], takes_logs=False
        )
    return best


def _uses_inaccurate_cell(
    trellis: TrellisBase[Paths], posteriors: Float64Array, paths: Paths
) -> bool:
    if posteriors.min(initial=1) > _MIN_ACCURATE_POSTERIOR:
        return False
    cells = np.take_along_axis(posteriors, trellis.indices_of(paths)[:, None], axis=1)
    return bool(cells.min() <= _MIN_ACCURATE_POSTERIOR)
