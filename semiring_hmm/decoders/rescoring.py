"""Moves a search to a trellis with better-conditioned scores, and its result back."""

from functools import partial

import numpy as np

from .. import semirings as sr
from .._util.arrays import Float64Array
from ..inference.algorithms import log_likelihood, require_trellis
from ..trellis import Paths, Trellis, TrellisBase
from ..trellis.path import Path, PathSet
from ..trellis.scoring import score_paths
from .arrays import add_centered_scores

_MAX_SPREAD = 1e4
"""Scores within this many nats of their row's best lose no significant digits when summed."""


def center_trellis(trellis: TrellisBase[Paths]) -> TrellisBase[Paths]:
    """Return a trellis with the same posterior, whose best score is 0 at each position.

    An offset such as -1e30 in one row would absorb the difference of any two log-probabilities.
    """
    original = require_trellis(trellis).scores_at(slice(None))
    scores = add_centered_scores(np.zeros(original.shape), original)
    if np.any((scores < -_MAX_SPREAD) & (scores > -np.inf)):
        # A row's best score may lie on no path, and then leaves an offset in all that do.
        is_on_a_path = trellis.marginals(sr.BOOLEAN, stacked=True)
        scores = add_centered_scores(
            np.zeros(scores.shape), np.where(is_on_a_path, original, -np.inf)
        )
    return trellis.with_scores(lambda rows: scores[rows])


def compute_log_totals(trellis: TrellisBase[Paths]) -> Float64Array:
    """Return the log-likelihoods (sequences,), or raise `NoPathError` if one is minus infinity."""
    log_totals = np.atleast_1d(log_likelihood(trellis))
    if np.any(log_totals == -np.inf):
        trellis.best_path()  # raises, with the position at fault
    return log_totals


def rescore_path(trellis: Trellis, path: Path, pruned: bool = False) -> Path:
    """Return `path` as a path of `trellis`. Unlike `trellis.path`, it keeps the silent route."""
    states, lengths = path.full_indices, np.array([len(path.full_indices)])
    get_log_probs = partial(score_paths, trellis.graph, trellis.problem, states, lengths)
    paths = PathSet(trellis.graph, states, lengths, get_log_probs, trellis.problem)
    paths.are_pruned = np.array([pruned])
    return Path(paths, 0)
