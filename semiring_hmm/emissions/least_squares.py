"""Weighted least squares, from each state's moments of the regressors followed by the features."""

from collections.abc import Sequence

import numpy as np

from .._util.arrays import Float64Array
from .estimation import Rule
from .moments import Moments

_RIDGE = 1e-11
"""In units of correlation. It pulls a step towards zero, so it does not bias the fixed point."""
_MEAN_RESOLUTION = 1e-13
_RESIDUAL_RESOLUTION = 1e-14
"""A residual scatter below this fraction of the terms that cancelled in it counts as zero."""


def solve_slopes(moments: Moments, previous: Float64Array) -> Float64Array:
    """Return each state's slopes (states, features, regressors); `previous` where undetermined."""
    count = previous.shape[2]
    gram, products = moments.scatter[:, :count, :count], moments.scatter[:, :count, count:]
    rounding = (moments.weights * np.square(_MEAN_RESOLUTION * moments.means))[:, :count]
    steps = _solve_scaled(gram, products - gram @ previous.swapaxes(1, 2), rounding)
    return previous + steps.swapaxes(1, 2)


def solve_constrained(
    moments: Moments, whitening: Float64Array, blocks: Sequence[tuple[Float64Array, Rule]]
) -> Float64Array:
    """Return the generalised least-squares slopes, when some coefficients are frozen or tied.

    Args:
        moments: As for `solve_slopes`.
        whitening: Shape (states, features, features). A multiple of it whitens the noise.
        blocks: The intercepts, and each array of slopes in the order of the regressors, with its
            rule. An array has shape (states, features, ...) or (states, lags, features, features).
    """
    shape, offset, columns = whitening.shape[:2], 0, []
    for values, rule in blocks:
        is_free, groups = rule.get_cells(values.size)
        first = np.unique(groups, return_index=True)[1]
        cells = np.array([values.ravel()[first][groups], is_free, groups + offset])
        cells = cells.reshape(3, *values.shape)
        columns.append((cells.swapaxes(2, 3) if values.ndim == 4 else cells).reshape(3, *shape, -1))
        offset += values.size
    previous, free_cells, cell_groups = np.concatenate(columns, axis=3)
    count, weights = previous.shape[2] - 1, moments.weights[:, :1, None]
    means = np.insert(moments.means, 0, 1, axis=1)
    raw = weights * means[:, :, None] * means[:, None, :]
    raw[:, 1:, 1:] += moments.scatter
    gram, precisions = raw[:, : count + 1, : count + 1], whitening.swapaxes(1, 2) @ whitening
    gradients = precisions @ (raw[:, count + 1 :, : count + 1] - previous @ gram)
    design = (cell_groups[..., None] == np.unique(cell_groups[free_cells > 0])).astype(np.float64)
    weighted = np.einsum("kfg,kgqj->kfqj", precisions, gram[:, None] @ design)
    hessian = np.tensordot(design, weighted, ((0, 1, 2), (0, 1, 2)))
    steps = _solve_scaled(hessian, np.tensordot(gradients, design, 3)[:, None], 0.0)
    return np.asarray(previous + design @ steps[:, 0])[:, :, 1:]


def compute_residual_moments(
    moments: Moments, slopes: Float64Array, covariance_type: str
) -> Moments:
    """Return the moments of the features less `slopes` times the regressors."""
    state_count, feature_count, count = slopes.shape
    transform = np.empty((state_count, feature_count, count + feature_count))
    transform[:, :, :count], transform[:, :, count:] = -slopes, np.eye(feature_count)
    scatter = transform @ moments.scatter @ transform.swapaxes(1, 2)
    cancelled = np.matvec(abs(transform), np.sqrt(abs(moments.scatter.diagonal(0, 1, 2))))
    is_resolved = scatter.diagonal(0, 1, 2) > _RESIDUAL_RESOLUTION * cancelled**2
    scatter *= is_resolved[:, :, None] & is_resolved[:, None, :]
    if covariance_type not in ("full", "tied"):
        scatter = scatter.diagonal(0, 1, 2)
    return Moments(moments.weights[:, count:], np.matvec(transform, moments.means), scatter)


def _solve_scaled(
    gram: Float64Array, right: Float64Array, rounding: Float64Array | float
) -> Float64Array:
    """Solve `gram @ x = right` at any scaling, with zero where a diagonal is within `rounding`."""
    diagonals = gram.diagonal(0, -1, -2)
    scales = (np.where(diagonals > rounding + 1e-280, diagonals, np.inf) ** -0.5)[..., None]
    scaled = gram * scales * scales.swapaxes(-1, -2) + _RIDGE * np.eye(gram.shape[-1])
    return np.asarray(scales * np.linalg.solve(scaled, scales * right))
