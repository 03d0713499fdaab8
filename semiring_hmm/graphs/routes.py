"""The entries of a structure's matrix, as sums over routes through its factored graph."""

from collections.abc import Hashable
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from .._util.arrays import Float64Array, Int32Array, Int64Array, IntArray
from .._util.memory import require_memory
from ..engine import ONE, ZERO, Topology, Weights, compute_logs, derive_weights
from .factorizations import Factorization

if TYPE_CHECKING:
    from .graph import Graph

_MAX_LOG = 690.0
"""A product whose logarithm has a smaller magnitude is a normal float."""


def find_routes(
    topology: Topology, factorization: Factorization, sources: IntArray, targets: IntArray
) -> IntArray:
    """Return shape (routes, steps, pairs): the arcs, ZERO or ONE along each route between pairs.

    Route 0 is the direct arc, which is the only route unless both states emit.
    """
    is_inner = np.maximum(sources, targets) < topology.emitting_count
    first, last = sources[is_inner], targets[is_inner]
    waypoints = factorization.list_waypoints(first, last)
    shape = 1 + len(waypoints), 1 + max(map(len, waypoints), default=0), len(sources)
    routes = np.full(shape, ZERO, np.int32)
    routes[0], routes[0, 0] = ONE, topology.find_arcs(sources, targets)
    for route, states in zip(routes[1:], waypoints, strict=True):
        for step, ends in zip(route, pairwise([first, *states, last]), strict=True):
            step[is_inner] = topology.find_arcs(*ends)
    return routes


def find_path_routes(graph: Graph, states: Int32Array, lengths: Int64Array) -> IntArray:
    """Return `find_routes` for each step, START to END, of paths with no hidden states."""
    assert graph.factorization is not None
    ends = np.cumsum(lengths)
    sources = np.insert(states, ends - lengths, graph.start_index)
    targets = np.insert(states, ends, graph.end_index)
    return find_routes(graph.topology, graph.factorization, sources, targets)


@np.errstate(all="ignore")
def sum_routes(planes: Float64Array, routes: IntArray) -> Float64Array:
    """The `Formula` for the sum over `routes` of the product of their weights."""
    probs, logs = planes
    magnitude = max(logs.max(initial=0), -logs.min(initial=0, where=logs > -np.inf))
    if magnitude * routes.shape[1] < _MAX_LOG:  # this gives the bits of a dense matrix
        sums = reduce(np.add, (probs.take(route, axis=1).prod(axis=1) for route in routes))
        return np.stack([sums, np.log(sums)])
    sums = reduce(np.logaddexp, (logs.take(route, axis=1).sum(axis=1) for route in routes))
    return np.stack([np.exp(sums), sums])


def derive_route_weights(weights: Weights, routes: IntArray, arcs: Weights) -> Weights:
    """Return `arcs`, each with the sum of `weights` over its `routes`. Fractions stay exact."""
    result = derive_weights(weights, sum_routes, routes)
    if weights.fractions is not None and weights.variation is None:
        fractions = np.append(weights.fractions, [0, 1])[routes].prod(axis=1).sum(axis=0)
        result = replace(result, fractions=fractions)
    return replace(result, names=arcs.names, sources=arcs.sources, targets=arcs.targets)


def expand_graph(graph: Graph) -> Graph:
    """Return the graph of the dense matrix that the factored `graph` stands for."""
    dense, routes = get_dense_arcs(graph)
    weights = derive_route_weights(graph.arc_weights, routes, dense.arc_weights)
    if weights.fractions is not None:
        return dense.with_weights(weights.fractions)
    is_in_range = np.array_equal(compute_logs(weights.probs), weights.logs)
    return dense.with_weights(weights.probs if is_in_range else weights.logs, log=not is_in_range)


def get_dense_arcs(graph: Graph) -> tuple[Graph, IntArray]:
    """Return the arcs of the dense form of `graph`, with weight one; and the routes of each."""
    arguments: tuple[Any, ...] = type(graph), graph.factorization, graph.emitting_states
    return graph.topology.get_or_compute(_build_dense_arcs, *arguments)


def _build_dense_arcs(
    topology: Topology, cls: type[Graph], factorization: Factorization, states: tuple[Hashable, ...]
) -> tuple[Graph, IntArray]:
    count = factorization.state_count
    route_cells = 2 * min(factorization.hidden_count, count) * factorization.has_parallel_routes
    size = (250 + 8 * route_cells + 24 * len(factorization.sizes)) * count**2
    require_memory(size, f"the dense transition matrix of {count:,} states")
    indices = np.arange(count, dtype=np.int32)
    start, end = np.full_like(indices, topology.start), np.full_like(indices, topology.end)
    sources = np.concatenate([start, np.repeat(indices, count), indices])
    targets = np.concatenate([indices, np.tile(indices, count), end])
    routes = find_routes(topology, factorization, sources, targets)
    is_present = (routes != ZERO).all(axis=1).any(axis=0) & (routes[0, 0] != ONE)
    first, matrix, last = np.split(is_present.astype(np.float64), [count, -count])
    graph = cls.from_arrays(first, matrix.reshape(count, count), last, states=states)
    return graph, routes[..., is_present]
