"""Variance floors. Each function takes a row of variances, or a matrix, for each state.

A variance is raised only if it is zero to within the rounding of its own state, so that no
state's scale limits another's. A matrix is treated through its pivots: the variance of each
feature given the earlier ones. The likelihood factorises over them, so a floor that is at most
the previous pivot never decreases it.
"""

from typing import NamedTuple

import numpy as np

from .._util.arrays import BoolArray, Float64Array, IntArray
from .family import Collapse
from .moments import Moments

_MEAN_RESOLUTION = 1e-14
"""A standard deviation below this fraction of its mean is rounding error."""
_PIVOT_RESOLUTION = 1e-10
"""A pivot below this fraction of the variances that cancelled in it counts as zero."""
_PIVOT_ROUNDING = 1e-13
"""The rounding error of a pivot, as a fraction of the same variances."""
_MIN_VARIANCE = 1e-290
_RELATIVE_FLOOR = 1e-10
"""A zero variance becomes at most this fraction of the smallest squared scale of its feature."""
_ISOLATION_DEVIATIONS = 10


class Covariances(NamedTuple):
    """Per-state covariances: rows of variances (states, features), or matrices."""

    values: Float64Array
    roots: Float64Array
    """Standard deviations or Cholesky factors, which hold a small pivot more exactly."""
    is_collapsed: BoolArray = np.zeros((1, 1), bool)
    """Which pivots are at a floor. It broadcasts to (states, features)."""


def get_diagonals(values: Float64Array) -> Float64Array:
    """Return the diagonal of each state's matrix, or `values` if it holds only diagonals."""
    return values if values.ndim == 2 else values.diagonal(0, 1, 2)


def factorize_if_regular(values: Float64Array, means: Float64Array) -> Covariances | None:
    """Return `values` with their roots, or None if a pivot is small enough to need a floor."""
    bounds = np.square(means * (1e3 * _MEAN_RESOLUTION)) + _MIN_VARIANCE
    if values.ndim == 2:
        roots, pivots = np.sqrt(values), values
    else:
        try:
            roots = np.linalg.cholesky(values).astype(np.float64, copy=False)
        except np.linalg.LinAlgError:
            return None
        pivots, bounds = np.square(get_diagonals(roots)), bounds + 1e-6 * get_diagonals(values)
    return Covariances(values, roots) if np.count_nonzero(pivots > bounds) == means.size else None


def clip_eigenvalues(matrices: Float64Array, min_variance: float) -> Float64Array:
    """Return the nearest matrices with a variance of at least `min_variance` in any direction."""
    identity = np.eye(matrices.shape[-1])
    shifted = matrices + (min_variance + 1e-14 * matrices) * identity
    # The small eigenvalues are the large ones of the inverse, which are accurate at any scaling.
    scales = np.sqrt(shifted.diagonal(0, -1, -2))
    products = scales[..., :, None] * scales[..., None, :]
    inverses, vectors = np.linalg.eigh(np.linalg.inv(shifted / products) / products)
    deficits = np.maximum(2 * min_variance - 1 / np.maximum(inverses, 0.25 / min_variance), 0)
    increments = (vectors * deficits[..., None, :]) @ vectors.swapaxes(-1, -2)
    return np.asarray(matrices + (increments + increments.swapaxes(-1, -2)) / 2)


def floor_covariances(
    values: Float64Array, previous: Covariances, moments: Moments, representatives: IntArray
) -> tuple[Covariances, Collapse | None]:
    """Raise the zero pivots of `values`, the maximum-likelihood covariances, to a floor.

    Args:
        values: Shape (states, features), or (states, features, features).
        previous: The covariances before this M-step.
        moments: The statistics that gave `values`.
        representatives: For each (state, feature), the flat index of the first that it is tied to.
    """
    means = moments.means.take(representatives)
    was_collapsed = np.broadcast_to(previous.is_collapsed, means.shape)
    # The margin keeps a pivot near the tolerance from entering and leaving the floor in turn.
    margins = np.where(was_collapsed, 1e3, 1).take(representatives)
    tolerances = margins * (np.square(_MEAN_RESOLUTION * means) + _MIN_VARIANCE)
    is_unchanged = values == previous.values  # frozen, or with no weight
    if values.ndim == 2:
        pivots, noise, is_zero = values, np.zeros(means.shape), values <= tolerances
    else:
        factors, pivots, noise, is_zero = _decompose(values, means, margins)
        is_unchanged = np.broadcast_to(is_unchanged.all(axis=(1, 2))[:, None], means.shape)
    is_zero = np.where(is_unchanged, was_collapsed, is_zero)
    is_active = moments.weights > 0
    previous_pivots, rounding = np.square(get_diagonals(previous.roots)), _PIVOT_ROUNDING * noise
    resolutions = 1e2 * rounding + tolerances / margins
    # A previous pivot near the rounding error is a placeholder, and no bound.
    bounds = np.where(was_collapsed | (previous_pivots >= 1e2 * rounding), previous_pivots, np.inf)
    floors = _RELATIVE_FLOOR * _get_smallest_scales(pivots, means, is_active & ~is_zero, is_active)
    floors = np.maximum(floors, 1e2 * _PIVOT_RESOLUTION * noise)
    # A feature that is degenerate in every state gets one floor, so that it favours none.
    is_degenerate = (is_zero | ~is_active).all(axis=0)
    floors = np.where(is_degenerate, np.minimum(floors.max(axis=0), bounds.min(axis=0)), floors)
    floors = np.minimum(np.maximum(floors, resolutions), bounds).take(representatives)
    floors = np.maximum(floors, pivots * (pivots > rounding))
    pivots = np.where(is_unchanged, previous_pivots, np.where(is_zero, floors, pivots))
    if values.ndim == 2:
        values = np.where(is_unchanged, previous.values, pivots)
        roots = np.sqrt(values)
    else:
        # The stored matrix must stay positive definite after rounding.
        stored_pivots = np.maximum(pivots, rounding)
        rebuilt = (factors * stored_pivots[:, None, :]) @ factors.swapaxes(1, 2)
        is_rebuilt = (is_zero & ~is_unchanged).any(axis=1)[:, None, None]
        values = np.where(is_rebuilt, (rebuilt + rebuilt.swapaxes(1, 2)) / 2, values)
        roots = np.where(is_unchanged[:, None], previous.roots, factors * np.sqrt(pivots)[:, None])
    if not is_zero.any():
        return Covariances(values, roots), None
    # The gain is measured from a variance that depends only on the data, to compare restarts.
    pooled = moments.compute_pooled_variances()
    references = np.where(pooled > tolerances.max(axis=0), pooled, 1)
    gain = 0.5 * (moments.weights * (np.log(references) - np.log(pivots)))[is_zero].sum()
    is_spike = (is_zero & ~is_degenerate).any(axis=1)
    is_regular = is_active.any(axis=1) & ~is_spike
    distances = abs(moments.means[is_spike, None] - moments.means[is_regular])
    is_near = distances <= _ISOLATION_DEVIATIONS * np.sqrt(get_diagonals(values)[is_regular])
    feature, is_spurious = int(is_zero.any(axis=0).argmax()), bool(is_near.all(axis=2).any())
    return Covariances(values, roots, is_zero), Collapse(feature, is_spurious, float(gain))


def _decompose(
    matrices: Float64Array, means: Float64Array, margins: Float64Array
) -> tuple[Float64Array, Float64Array, Float64Array, BoolArray]:
    """Factor each semidefinite matrix as L D L', with no regression on a zero pivot.

    Returns:
        L; the pivots D; the variance that cancelled in each pivot; and which pivots are zero.
    """
    residuals, deviations = matrices.copy(), np.sqrt(get_diagonals(matrices))
    factors = np.zeros_like(matrices) + np.eye(means.shape[1])
    inverses, noise, is_zero = factors.copy(), np.empty(means.shape), np.empty(means.shape, bool)
    for index in range(means.shape[1]):
        pivots, magnitudes = residuals[:, index, index], abs(inverses[:, index])
        noise[:, index] = np.square(np.vecdot(magnitudes, deviations))
        rounding = np.square(_MEAN_RESOLUTION * np.vecdot(magnitudes, abs(means))) + _MIN_VARIANCE
        tolerances = margins[:, index] * (_PIVOT_RESOLUTION * noise[:, index] + rounding)
        is_zero[:, index], later = pivots <= tolerances, slice(index + 1, None)
        slopes = residuals[:, later, index] / np.where(is_zero[:, index], np.inf, pivots)[:, None]
        factors[:, later, index] = slopes
        residuals[:, later, later] -= slopes[:, :, None] * residuals[:, None, index, later]
        inverses[:, later] -= slopes[:, :, None] * inverses[:, None, index]
    return factors, get_diagonals(residuals), noise, is_zero


def _get_smallest_scales(
    pivots: Float64Array, means: Float64Array, is_regular: BoolArray, is_active: BoolArray
) -> Float64Array:
    """Return each feature's smallest variance or squared distance between two states' means."""
    levels = np.sort(np.where(is_active, means, np.nan), axis=0)
    gaps = np.diff(levels, axis=0)
    is_resolved = gaps > 1e2 * _MEAN_RESOLUTION * abs(levels[1:])
    scales = np.minimum(
        pivots.min(axis=0, where=is_regular, initial=np.inf),
        np.square(gaps).min(axis=0, where=is_resolved, initial=np.inf),
    )
    return np.where(scales < np.inf, scales, np.where(abs(levels[0]) > 0, levels[0] ** 2, 1))
