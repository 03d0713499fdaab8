"""What forecasts and pseudo-residuals read from a trellis."""

import numpy as np
lazy from scipy.special import log_softmax

from .. import semirings as sr
from .._util.arrays import Float64Array
from ..emissions import Family
from ..emissions.observations import Observations
from ..inference.algorithms import log_likelihood, posteriors
from ..models.hmm import HMM
from ..trellis import Batch, Trellis

_MIN_SCORE = -1e6
"""Scores this far below a position's best are raised to it, so that they can be subtracted."""


def get_model(trellis: object) -> HMM:
    """Return the model of `trellis`, or raise unless it is from `model.trellis` and has a path."""
    if not isinstance(trellis, Trellis | Batch) or trellis.model is None:
        actual = "has no model" if hasattr(trellis, "model") else f"is a {type(trellis).__name__}"
        raise ValueError(f"trellis {actual}; expected model.trellis(sequence) or model.batch(...)")
    if trellis.automaton is not None:
        raise ValueError("trellis is constrained by an automaton; expected a Markov chain")
    if np.any(log_likelihood(trellis) == -np.inf) and not trellis.graph.has_end:
        posteriors(trellis)  # raises the NoPathError that names the position
    model: HMM = trellis.model
    return model


def get_observations(trellis: Trellis) -> Observations:
    """Return the encoded observations of `trellis`, with any covariates and lags."""
    symbols = trellis.symbols
    if isinstance(symbols, np.ndarray):
        return np.asarray(symbols, np.float64)
    assert trellis.model is not None
    family: Family = trellis.model.family
    return family.encode(list(symbols or ()))[0]


def compute_log_predictions(trellis: Trellis) -> Float64Array:
    """Return the log probabilities (positions, states) of each state, given earlier positions."""
    scores = trellis.scores
    scores = np.maximum(scores - scores.max(axis=1, keepdims=True), _MIN_SCORE)
    chart = trellis.with_scores(scores).forward(sr.LOG).array
    return np.asarray(log_softmax(chart[1:, : scores.shape[1]] - scores, axis=1))
