"""Problems that give a structure's dense answer, where its factored graph would give another."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
lazy from scipy.sparse import csr_array

from .._util.arrays import Float64Array, IntArray
from ..engine import LazyWeights, Problem, Topology, Weights, derive_weights, get_lift_laws
from ..graphs.graph import Graph
from ..graphs.routes import derive_route_weights, find_routes, get_dense_arcs, sum_routes
from ..semiring import Semiring
from .reweighting import ArcPower, parse_power, raise_weights

type ResultKind = Literal["states", "ranking", "arcs"]
"""A total or a result by emitting state; a list of distinct paths; or a result for each arc."""

_DERIVED: WeakKeyDictionary[Weights, dict[str, Any]] = WeakKeyDictionary()
"""The engine keeps lifted arcs for as long as their `Weights` live."""


def _get_derived[T](weights: Weights, key: str, compute: Callable[[], T]) -> T:
    cache: dict[str, T] = _DERIVED.setdefault(weights, {})
    return cache[key] if key in cache else cache.setdefault(key, compute())


def resolve_structure(
    graph: Graph, problem: Problem, semiring: Semiring[Any], kind: ResultKind
) -> tuple[Graph, Problem]:
    """Return the cheapest graph and problem that give the dense matrix's result in `semiring`.

    Raises:
        ValueError: `kind` is `"arcs"`, and the arcs of `graph` cannot give that result.
    """
    factorization, laws = graph.factorization, get_lift_laws(semiring)
    assert factorization is not None
    merges_routes = laws.preserves_sums and kind != "ranking"
    if laws.preserves_products and (merges_routes or not factorization.has_parallel_routes):
        return graph, problem
    if kind == "arcs":
        raise ValueError(
            f"counts, gradients and arc marginals in {semiring!r} differ between a "
            f"{factorization.kind}'s factored arcs and its matrix; expected a semiring like LOG, "
            "or the to_dense() of the trellis or the model"
        )
    is_absorbing = laws.preserves_products and laws.absorbs_smaller
    if kind == "ranking" or not is_absorbing or factorization.hidden_count > 1:
        return expand_problem(graph, problem)
    # A loop that has the whole diagonal entry absorbs the route through the only hub.
    own = problem.weights
    weights = _get_derived(own, "loops", lambda: derive_route_weights(own, _find_own(graph), own))
    return remove_structure(graph), replace(problem, weights=weights)


def remove_structure(graph: Graph) -> Graph:
    """Return `graph` with its hidden states as ordinary silent ones."""
    if graph.factorization is None:
        return graph
    plain = copy.copy(graph)
    vars(plain).update(factorization=None, topology=graph.topology)
    return plain


def expand_problem(graph: Graph, problem: Problem) -> tuple[Graph, Problem]:
    """Return the dense form of `graph`, and `problem` over it."""
    if graph.factorization is None:
        return graph, problem
    dense = _get_derived(graph.arc_weights, "graph", graph.to_dense)
    own, weights, topology = problem.weights, dense.arc_weights, dense.topology
    if own is not graph.arc_weights:
        derive = partial(derive_route_weights, own, get_dense_arcs(graph)[1], weights)
        weights = _get_derived(own, "dense", derive)
    if (names := problem.product_names) is not None:
        topology = problem.topology.get_or_compute(_expand_product, topology)
        names = names[: topology.emitting_count]
    return dense, replace(problem, topology=topology, weights=weights, product_names=names)


def raise_problem(graph: Graph, problem: Problem, arcs: ArcPower) -> tuple[Graph, Problem]:
    """Return `problem` with each entry of the transition matrix to a power, and its graph."""
    power, factorization = parse_power(arcs), graph.factorization
    if power == 1 or (factorization is None and not isinstance(problem.weights.probs, LazyWeights)):
        return graph, replace(problem, weights=raise_weights(problem.weights, power))
    if factorization and factorization.has_parallel_routes and factorization.hidden_count > 1:
        return raise_problem(*expand_problem(graph, problem), power)
    routes = _find_own(graph) if factorization else np.arange(graph.n_arcs)[None, None]
    weights = derive_weights(problem.weights, partial(_raise_routes, power), routes)
    return graph, replace(problem, weights=weights)


@np.errstate(all="ignore")
def _raise_routes(power: float, planes: Float64Array, routes: IntArray) -> Float64Array:
    """The `Formula` for the power of the sum over `routes`, less the power of the indirect ones."""
    total = sum_routes(planes, routes)[1]
    logs = np.where(total > -np.inf, power * total, -np.inf)
    if len(routes) > 1:
        indirect = sum_routes(planes, routes[1:])[1]
        remainder = np.log(-np.expm1(power * np.minimum(indirect - total, 0)))
        logs += np.where(indirect > -np.inf, remainder, 0)
    return np.stack([np.exp(logs), logs])


def _find_own(graph: Graph) -> IntArray:
    """Return the routes between the ends of each arc of `graph`."""
    assert graph.factorization is not None
    return find_routes(graph.topology, graph.factorization, graph.sources, graph.targets)


def _expand_product(product: Topology, dense: Topology) -> Topology:
    """Return the product of `dense` and an automaton, given that of the factored graph."""
    assert product.emitting_bases is not None
    count, size = product.emitting_count, product.end + 1
    arcs = csr_array((np.ones(len(product.arcs)), (product.sources, product.targets)), (size, size))
    hidden, visible = slice(count, product.start), np.r_[:count, product.start : size]
    reached = frontier = arcs[visible]
    while (frontier := frontier[:, hidden] @ arcs[hidden]).nnz:
        reached = reached + frontier
    sources, targets = reached[:, visible].nonzero()
    bases = np.append(product.emitting_bases, [dense.start, dense.end])
    indices = dense.find_arcs(bases[sources], bases[targets])
    order = np.argsort(indices.astype(np.uint32), kind="stable")  # ONE is last, as in `dense`
    columns = (column[order].astype(np.int32) for column in (sources, targets, indices))
    return Topology(count, 0, *columns, product.emitting_bases)  # type: ignore[call-arg]
