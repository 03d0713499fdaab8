"""Initial models: cluster a subsample, and count as if the clusters were the states."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from itertools import permutations

import numpy as np
lazy from scipy.ndimage import uniform_filter1d
lazy from scipy.optimize import linear_sum_assignment

from .._util.arrays import Float64Array, IntArray
from .._util.memory import require_memory
from ..emissions.clustering import (
    cluster_at_random,
    cluster_by_merging,
    cluster_kmeans,
    make_posteriors,
    standardize,
)
from ..errors import NoPathError
from ..graphs.graph import Graph
from ..models.hmm import HMM
from ..models.sampling import find_reachable
from .constraints import Constraints, ModelParameters
from .data import Dataset, to_dataset
from .executors import map_tasks
from .steps import run_e_step

SUBSAMPLE_LENGTH = 20_000
_CHUNK_LENGTH = 500
_STRATEGIES = (
    *((cluster_by_merging, 1), (cluster_kmeans, 8), (cluster_kmeans, 1), (cluster_kmeans, 64)),
    *((cluster_at_random, 1), (cluster_kmeans, 3), (cluster_by_merging, 1), (cluster_kmeans, 24)),
)
"""The clustering and the window length of each restart, in turn. Single observations reveal
distinct levels, and moving averages reveal long regimes that differ only slightly."""
_MAX_ASSIGNMENTS = 24
"""How many assignments of clusters to the states of a given graph are compared."""


class Initializer:
    """Makes random initial models of one shape from one set of data."""

    def __init__(
        self,
        blank: HMM,
        shards: Sequence[object],
        constraints: Constraints,
        keeps_arcs: bool,
        executor: Executor | None = None,
    ) -> None:
        """With `keeps_arcs`, every initial model has the arc weights of `blank`."""
        self._blank, self._keeps_arcs = blank, keeps_arcs
        self._constraints, state_count = constraints.without_priors(), blank.family.n_states
        length = max(SUBSAMPLE_LENGTH // len(shards), _CHUNK_LENGTH)
        require_memory(40 * length * len(shards) * state_count, "the initial model")
        tasks = [(blank, shard, length) for shard in shards]
        self._parts, times = zip(*map_tasks(_take_subsample, tasks, executor), strict=True)
        self._times = np.concatenate(times)
        if not len(self._times):
            raise ValueError("sequences holds no observation to train on")
        observations = np.concatenate([part.observations for part in self._parts])
        self._observations = observations.astype(float) if observations.ndim > 1 else observations
        self._allowed = np.ones((len(observations), state_count), bool)
        stops = np.cumsum(list(map(len, times)))
        for part, allowed in zip(self._parts, np.split(self._allowed, stops[:-1]), strict=True):
            allowed &= True if part.allowed is None else part.allowed
        # States that share a distribution form one cluster.
        rows = blank.family.get_parameter_rows()
        _, self._clusters, self._sizes = np.unique(rows, return_inverse=True, return_counts=True)
        self._order = _find_left_to_right_order(blank.graph, self._clusters) if keeps_arcs else None

    def make_model(self, restart: int, rng: np.random.Generator) -> HMM:
        """Return the initial model of the restart with index `restart`."""
        cluster_count, candidate_counts = len(self._sizes), self._allowed.sum(axis=1)
        if candidate_counts.max() <= 1:
            return self._estimate_model(self._clusters[self._allowed.argmax(axis=1)], rng)
        if self._order is None:
            labels = self.cluster_observations(restart, rng)
        else:  # one segment of each sequence for each cluster
            lengths = (
                rng.dirichlet(np.full(cluster_count, 4)) if restart else np.ones(cluster_count)
            )
            labels = self._order[np.searchsorted(lengths.cumsum() / lengths.sum(), self._times)]
        if candidate_counts.min() < len(self._clusters):
            evidence = self._allowed / np.maximum(candidate_counts, 1)[:, None]
            agreement = make_posteriors(labels, cluster_count).T @ evidence
            agreement = agreement @ make_posteriors(self._clusters, cluster_count)
            labels = linear_sum_assignment(agreement, maximize=True)[1][labels]
        elif self._keeps_arcs and self._order is None:
            # In a given graph the states are not interchangeable.
            if restart % 2:
                assignments = [rng.permutation(cluster_count)]
            elif math.factorial(cluster_count) <= _MAX_ASSIGNMENTS:
                assignments = list(map(np.array, permutations(range(cluster_count))))
            else:
                assignments = [rng.permutation(cluster_count) for _ in range(_MAX_ASSIGNMENTS // 3)]
            models = (self._estimate_model(assignment[labels], rng) for assignment in assignments)
            return max(models, key=self._score_subsample)
        return self._estimate_model(labels, rng)

    def cluster_observations(self, restart: int, rng: np.random.Generator) -> IntArray:
        """Return the cluster of each position of the subsample, for the index `restart`."""
        cluster, window = _STRATEGIES[restart % len(_STRATEGIES)]
        points = self._blank.family.get_clustering_features(self._observations, rng)
        if (window := min(window, len(points) // (2 * len(self._sizes)))) > 1:
            points = standardize(points)
            # Distances from the median separate regimes that differ only in variance.
            points = uniform_filter1d(np.hstack([points, abs(points)]), window, axis=0)
        return cluster(points, len(self._sizes), rng)

    def _estimate_model(self, labels: IntArray, rng: np.random.Generator) -> HMM:
        """Return the M-step's model if each observation is in a state of the cluster `labels`."""
        graph, family, sizes = self._blank.graph, self._blank.family, self._sizes
        offsets = (sizes.cumsum() - sizes)[labels] + rng.integers(sizes[labels])
        states = np.argsort(self._clusters)[offsets]
        is_allowed = self._allowed[np.arange(len(states)), states]
        states = np.where(is_allowed, states, self._allowed.argmax(axis=1))
        posteriors = make_posteriors(self._clusters[states], len(sizes)) / sizes
        posteriors = posteriors.take(self._clusters, axis=1)
        statistics = family.compute_initial_statistics(self._observations, posteriors, rng)
        arc_counts = graph.weights
        if not self._keeps_arcs:
            is_adjacent = np.diff(self._times) > 0
            arcs = graph.arc_indices(states[:-1][is_adjacent], states[1:][is_adjacent])
            arc_counts = arc_counts * family.n_states + np.bincount(arcs, minlength=graph.n_arcs)
        blank = ModelParameters.from_model(self._blank)
        return self._constraints.run_m_step(blank, arc_counts, statistics).model

    def _score_subsample(self, model: HMM) -> float:
        try:
            return run_e_step(model, self._parts, needs_counts=False).log_likelihood
        except NoPathError:  # the graph may not emit a chunk that is cut from a sequence
            return -math.inf


def _take_subsample(model: HMM, shard: object, length: int) -> tuple[Dataset, Float64Array]:
    """Return about `length` positions, and how far through its sequence each is, from 0 to 1."""
    data = to_dataset(model, shard)
    offsets = np.append(0, np.cumsum(data.lengths))
    if offsets[-1] <= length:
        rows = np.arange(offsets[-1])
    else:
        starts = np.linspace(0, offsets[-1] - _CHUNK_LENGTH, length // _CHUNK_LENGTH).astype(int)
        if data.observations.ndim == 2:  # an outlier that no state expects would ruin one
            columns = data.observations.T[: len(starts) // 2]
            extremes = [(c == f.reduce(c)).argmax() for c in columns for f in (np.fmin, np.fmax)]
            starts = np.append(starts, np.minimum(extremes, starts[-1]))
        rows = np.unique(np.add.outer(starts, np.arange(_CHUNK_LENGTH)))
    sequences = np.searchsorted(offsets, rows, side="right") - 1
    times = (rows - offsets[sequences] + 0.5) / data.lengths[sequences]
    starts = np.flatnonzero((np.diff(rows, prepend=-2) > 1) | (rows == offsets[sequences]))
    return data.take_chunks(sequences[starts], rows, np.diff(starts, append=len(rows))), times


def _find_left_to_right_order(graph: Graph, clusters: IntArray) -> IntArray | None:
    """Return the clusters by distance from START, if the farthest cannot reach the nearest."""
    cluster_count = int(clusters.max()) + 1
    nodes = np.append(clusters, np.arange(len(clusters), len(graph.names))).astype(np.int32)
    arcs = len(nodes), nodes[graph.sources], nodes[graph.targets]
    order = find_reachable(*arcs, np.array([graph.start_index]))
    order = order[order < cluster_count]
    if len(order) < cluster_count or order[0] in find_reachable(*arcs, order[-1:]):
        return None
    return order
