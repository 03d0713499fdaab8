"""The sufficient statistics of Gaussians, in a form that is accurate far from the origin."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .._util.arrays import Float64Array
from .kernels import compute_weighted_sums


@dataclass(eq=False)
class Moments:
    """Weighted means and the scatter about them. They support `a + b` and `a * number`."""

    weights: Float64Array
    """Shape (states, features), since a feature may be missing where others are not."""
    means: Float64Array
    """Shape (states, features)."""
    scatter: Float64Array
    """Sums of squares (states, features), or of products (states, features, features)."""

    @classmethod
    def compute(
        cls,
        observations: Float64Array,
        posteriors: Float64Array,
        centers: Float64Array,
        is_full: bool,
    ) -> Moments:
        """Compute the moments. `centers` estimates the means; a poor one costs another pass."""
        for _ in range(4):
            sums, has_cancelled = compute_weighted_sums(observations, posteriors, centers, is_full)
            centers = sums[0]
            if not has_cancelled:
                break
        weights, squares = sums[1], sums[3]
        if not is_full:
            return cls(weights, centers, squares)
        offsets = sums[2] / np.where(weights > 0, weights, 1)
        products = sums[4:].transpose(1, 2, 0) - sums[2][:, :, None] * offsets[:, None, :]
        lower_mask, identity = _get_masks(centers.shape[1])
        lower = products * lower_mask
        return cls(weights, centers, lower + lower.swapaxes(1, 2) + squares[:, :, None] * identity)

    def compute_scatter(self, centers: Float64Array) -> Float64Array:
        """Return the scatter about `centers`, of shape (states, features)."""
        if centers is self.means:
            return self.scatter
        return self.scatter + self._compute_outer(self.weights, self.means - centers)

    def compute_pooled_variances(self) -> Float64Array:
        """Return the variance of each feature over all states."""
        totals = self.weights.sum(axis=0)
        totals = np.where(totals > 0, totals, 1)
        squares = self.compute_scatter((self.weights * self.means).sum(axis=0) / totals)
        squares = squares if squares.ndim == 2 else squares.diagonal(0, 1, 2)
        return np.asarray(squares.sum(axis=0) / totals)

    def _compute_outer(self, weights: Float64Array, offsets: Float64Array) -> Float64Array:
        if self.scatter.ndim == 2:
            return weights * offsets * offsets
        return (weights * offsets)[:, :, None] * offsets[:, None, :]

    def __add__(self, other: Moments) -> Moments:
        weights, offsets = self.weights + other.weights, other.means - self.means
        divisors = np.where(weights > 0, weights, 1)
        left, right = self.weights / divisors, other.weights / divisors
        means = np.where(right > left, other.means - left * offsets, self.means + right * offsets)
        between = self._compute_outer(self.weights * right, offsets)
        return Moments(weights, means, self.scatter + other.scatter + between)

    def __mul__(self, factor: float) -> Moments:
        return Moments(self.weights * factor, self.means, self.scatter * factor)


@lru_cache(8)
def _get_masks(feature_count: int) -> tuple[Float64Array, Float64Array]:
    """Return the strictly lower triangle of ones, and the identity."""
    return np.tri(feature_count, k=-1), np.eye(feature_count)
