"""The distribution of each single feature, for forecasts and pseudo-residuals."""

from typing import Protocol

import numpy as np
lazy from scipy.special import logsumexp

from .._util.arrays import Float64Array


class Distribution(Protocol):
    """The part of a frozen `scipy.stats` distribution that is used.

    Its parameters broadcast to (positions, states, features). One with point masses also has
    `logpmf`.
    """

    def mean(self) -> Float64Array: ...
    def logcdf(self, x: Float64Array, /) -> Float64Array: ...
    def logsf(self, x: Float64Array, /) -> Float64Array: ...


def compute_log_tails(distribution: Distribution, x: Float64Array) -> Float64Array:
    """Return the log probabilities of a value below, at and above `x`, along a new first axis."""
    with np.errstate(divide="ignore", invalid="ignore"):
        below, above = distribution.logcdf(x), distribution.logsf(x)
        at = np.full_like(below, -np.inf)
        if hasattr(getattr(distribution, "dist", distribution), "logpmf"):
            at = distribution.logpmf(x)  # type: ignore[attr-defined]
            below = np.where(at < below, below + np.log1p(-np.exp(at - below)), -np.inf)
    return np.array([below, at, above])


def mix_log_tails(log_tails: Float64Array, log_weights: Float64Array) -> Float64Array:
    """Sum `log_tails` (..., components, features) with `log_weights` (..., components)."""
    return np.asarray(logsumexp(log_tails + log_weights[..., None], axis=-2))
