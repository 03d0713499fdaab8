"""Pseudo-residuals, which check a model against its data."""

from typing import overload

import numpy as np
lazy from scipy.special import ndtri_exp

from .._util.arrays import Float64Array
from .._util.validation import Seed, make_rng
from ..emissions.distributions import mix_log_tails
from ..trellis import Batch, Trellis
from ..trellis.mixed import map_mixed_batch
from .filtering import compute_log_predictions, get_model, get_observations

_CHUNK_CELLS = 1 << 18


@overload
def pseudo_residuals(
    trellis: Trellis, *, randomize: bool = True, seed: Seed = 0
) -> Float64Array: ...
@overload
def pseudo_residuals(
    trellis: Batch, *, randomize: bool = True, seed: Seed = 0
) -> list[Float64Array]: ...
@map_mixed_batch()
def pseudo_residuals(
    trellis: Trellis | Batch, *, randomize: bool = True, seed: Seed = 0
) -> Float64Array | list[Float64Array]:
    """Return the normal quantile of each observation in its one-step-ahead forecast.

    If the model is right, each feature's residuals are independent and standard normal.

    Args:
        trellis: From `model.trellis` or `model.batch`.
        randomize: A discrete value covers an interval of quantiles. By default a random point of
            it is taken, which keeps the residuals normal; with False, its midpoint.
        seed: For `randomize`.

    Returns:
        Shape (positions, features), or a list of those for a batch. A value that is missing or
        only conditioned on has NaN.

    Raises:
        ValueError: `trellis` has no model, or its family does not define `make_distribution`.
        NoPathError: A sequence has probability zero.
    """
    # A child stream, since the seed that drew the data would correlate with it.
    family, rng = get_model(trellis).family, make_rng(seed).spawn(1)[0]
    chunk_length = _CHUNK_CELLS // (family.n_states * (family.n_features or 1)) + 1

    def compute_residuals(sequence: Trellis) -> Float64Array:
        observations, parts = get_observations(sequence), []
        if not len(observations):
            return np.empty((0, family.n_features or 1))
        predictions = compute_log_predictions(sequence)
        for start in range(0, len(observations), chunk_length):
            rows = slice(start, start + chunk_length)
            tails = family.compute_log_tails(observations[rows])
            parts.append(mix_log_tails(tails, predictions[rows]))
        below, at, above = np.concatenate(parts, axis=1)
        fractions = rng.uniform(2**-53, 1, at.shape) if randomize else 0.5
        with np.errstate(invalid="ignore"):  # NaN stays NaN
            lower = np.logaddexp(below, at + np.log(fractions))
            upper = np.logaddexp(above, at + np.log1p(-fractions))
        # The smaller tail is the accurate one.
        return np.asarray(np.where(lower < upper, 1, -1) * ndtri_exp(np.minimum(lower, upper)))

    residuals = list(map(compute_residuals, trellis.sequences))
    return residuals if isinstance(trellis, Batch) else residuals[0]
