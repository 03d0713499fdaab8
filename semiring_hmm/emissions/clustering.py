"""Clusterings of observations, from which training makes its initial models."""

import warnings
from collections import deque

import numpy as np
lazy from scipy.cluster.vq import kmeans2, vq

from .._util.arrays import Float64Array, IntArray

_MAX_EXTRA_CLUSTERS = 24
_LABEL_COST = 0.7
"""The fraction of a label's entropy that a clustering pays. A Markov chain predicts the rest."""


def standardize(points: Float64Array) -> Float64Array:
    """Return the features that vary, with median zero and variance one. NaN becomes zero."""
    points = points[:, np.fmax.reduce(points) > np.fmin.reduce(points)]
    if not points.size:
        return np.zeros((len(points), 1))
    centered = points - np.median(points, axis=0)
    if np.isnan(centered[0]).any():  # nanmedian has ten times the overhead
        centered = np.nan_to_num(points - np.nanmedian(points, axis=0))
    centered /= np.abs(centered).max(axis=0)  # so that squares cannot overflow
    return np.asarray(centered / centered.std(axis=0))


def rank_transform(points: Float64Array) -> Float64Array:
    """Return each value's quantile within its feature, standardised. No outlier dominates it."""
    ranks = [
        np.searchsorted(ordered, column) + np.searchsorted(ordered, column, "right")
        for ordered, column in zip(np.sort(points.T), points.T, strict=True)
    ]
    return standardize(np.where(np.isnan(points), np.nan, np.transpose(ranks)))


def cluster_kmeans(points: Float64Array, cluster_count: int, rng: np.random.Generator) -> IntArray:
    """Return the k-means cluster of each point, numbered along the first feature."""
    if len(points) <= cluster_count:
        return rng.permutation(cluster_count)[: len(points)]
    points = standardize(points)
    # The noise separates equal points, so that there are always enough distinct ones.
    points += 1e-6 * rng.standard_normal(points.shape)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # an empty cluster
        centers, labels = kmeans2(points, cluster_count, minit="++", check_finite=False, rng=rng)
    return np.asarray(np.argsort(np.argsort(centers[:, 0]))[labels])


def cluster_at_random(
    points: Float64Array, cluster_count: int, rng: np.random.Generator
) -> IntArray:
    """Return the nearest of some random points by rank. Unlike k-means, this varies with `rng`."""
    points = rank_transform(points)
    distinct = np.unique(points[rng.integers(len(points), size=20 * cluster_count)], axis=0)
    return np.asarray(vq(points, rng.permutation(distinct)[:cluster_count], check_finite=False)[0])


def cluster_by_merging(
    points: Float64Array, cluster_count: int, rng: np.random.Generator
) -> IntArray:
    """Return clusters that each have their own scale.

    The ranks are clustered finely. Clusters are then merged, always at the least loss in the
    likelihood of a mixture of diagonal Gaussians.
    """
    fine_count = min(cluster_count + min(3 * cluster_count, _MAX_EXTRA_CLUSTERS), len(points) // 4)
    labels = cluster_kmeans(rank_transform(points), max(fine_count, cluster_count), rng)
    points = standardize(points)
    members = _split_at_gaps(points, [np.flatnonzero(labels == c) for c in np.unique(labels)])
    # A value's resolution keeps a cluster of equal values from having an infinite likelihood.
    resolutions = np.transpose(list(map(_compute_spacings, points.T))) ** 2 / 12 + 1e-300
    sizes = np.array(list(map(len, members)))
    means = np.array([points[rows].mean(axis=0) for rows in members])
    variances = np.array([points[rows].var(axis=0) + resolutions[rows].mean(0) for rows in members])
    parents = np.arange(len(sizes))

    def compute_costs(sizes: IntArray, variances: Float64Array) -> Float64Array:
        return np.asarray(
            sizes * (np.log(variances).sum(axis=-1) / 2 - _LABEL_COST * np.log(sizes))
        )

    def merge_with_each(index: int) -> tuple[IntArray, Float64Array]:
        other = (sizes / (sizes + sizes[index]))[:, None]
        own = (1 - other) * (variances[index] + other * (means - means[index]) ** 2)
        return sizes + sizes[index], own + other * variances

    def compute_losses(index: int) -> Float64Array:
        losses = compute_costs(*merge_with_each(index)) - costs - costs[index]
        return np.where((parents == np.arange(len(sizes))) & (parents != index), losses, np.inf)

    costs = compute_costs(sizes, variances)
    losses = np.array(list(map(compute_losses, range(len(sizes)))))
    for _ in range(len(sizes) - cluster_count):
        kept, merged = divmod(int(losses.argmin()), len(sizes))
        sizes[kept], variances[kept] = (values[merged] for values in merge_with_each(kept))
        means[kept] += (means[merged] - means[kept]) * (sizes[merged] / sizes[kept])
        parents[parents == merged], costs[kept] = kept, compute_costs(sizes[kept], variances[kept])
        losses[kept] = losses[:, kept] = compute_losses(kept)
        losses[merged] = losses[:, merged] = np.inf
    roots, clusters = np.unique(parents, return_inverse=True)
    for rows, cluster in zip(
        members, np.argsort(np.argsort(means[roots, 0]))[clusters], strict=True
    ):
        labels[rows] = cluster
    return labels


def _split_at_gaps(points: Float64Array, clusters: list[IntArray]) -> list[IntArray]:
    """Split each cluster of row indices that straddles a gap, which ranks do not show."""
    pending, result = deque(clusters), list[IntArray]()
    max_count = len(clusters) + 2 * _MAX_EXTRA_CLUSTERS
    while pending:
        ordered = np.sort(points[rows := pending.popleft()], axis=0)
        gaps = np.diff(ordered, axis=0) / (ordered[-1] - ordered[0] + 1e-300)
        if len(rows) < 8 or gaps.max() < 0.4 or len(pending) + len(result) >= max_count:
            result.append(rows)
            continue
        index, feature = np.unravel_index(gaps.argmax(), gaps.shape)
        is_low = points[rows, feature] <= ordered[index, feature]
        pending += rows[is_low], rows[~is_low]
    return result


def _compute_spacings(values: Float64Array) -> Float64Array:
    """Return the distance from each of the standardised `values` to the nearest different one."""
    distinct, inverse = np.unique(values, return_inverse=True)
    gaps = np.diff(distinct, prepend=distinct[0] - 1e3, append=distinct[-1] + 1e3)
    return np.minimum(gaps[:-1], gaps[1:])[inverse]


def make_posteriors(labels: IntArray, cluster_count: int) -> Float64Array:
    """Return one-hot rows (points, clusters). An empty cluster gets a little of every point."""
    posteriors = np.zeros((len(labels), cluster_count))
    posteriors[:, np.bincount(labels, minlength=cluster_count) == 0] = 1 / max(len(labels), 10)
    posteriors[np.arange(len(labels)), labels] = 1
    return posteriors
