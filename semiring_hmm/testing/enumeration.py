"""The definition of a total, applied literally: list the paths, multiply along each, and add.

Nothing here orders states, closes cycles or fills a chart, so it shares no code with the engine.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from heapq import heappop, heappush
from typing import Any, overload

from .._util.markers import END
from .._util.numerics import exp
from ..errors import TooLargeError
from ..semiring import Factor, Names, Semiring
from ..trellis import AnyTrellis, Batch, Trellis

MAX_PATHS = 1_000_000

type Node = tuple[int, int]
"""The number of symbols consumed, and a state index."""
type _Edges = dict[Node, list[tuple[Node, tuple[Factor, ...]]]]


@dataclass(frozen=True, repr=False)
class ListedPath:
    """A START-to-END path, as its factors in order."""

    factors: tuple[Factor, ...]

    @property
    def states(self) -> tuple[Hashable, ...]:
        """The state that emits each symbol."""
        return tuple(factor.state for factor in self.factors if factor.is_emission)

    @property
    def indices(self) -> tuple[int, ...]:
        """`states`, as indices into `emitting_states`."""
        return tuple(factor.state_index for factor in self.factors if factor.is_emission)

    @property
    def full(self) -> tuple[Hashable, ...]:
        """Every state visited, silent ones too, without START and END."""
        return tuple(f.target for f in self.factors if not f.is_emission and f.target is not END)

    @property
    def prob(self) -> float | Fraction:
        """The product of the factors' probabilities: a Fraction if the trellis is exact."""
        probs: list[float] = [factor.prob for factor in self.factors]
        return math.prod(probs)

    @property
    def log_prob(self) -> float:
        """The natural logarithm of `prob`."""
        return math.fsum(factor.log_prob for factor in self.factors)

    def value[V](self, semiring: Semiring[V]) -> V:
        """Return the product of the path's lifted factors in `semiring`."""
        return reduce(semiring.times, map(semiring.lift, self.factors), semiring.one)

    def __repr__(self) -> str:
        return f"ListedPath({', '.join(map(repr, self.full))}; log_prob={self.log_prob:.6g})"


class InfinitePathsError(ValueError):
    """A path can repeat a silent cycle, so there are infinitely many."""


@overload
def enumerate_paths(trellis: Trellis, max_factors: int | None = None) -> list[ListedPath]: ...
@overload
def enumerate_paths(trellis: Batch, max_factors: int | None = None) -> list[list[ListedPath]]: ...
def enumerate_paths(trellis: AnyTrellis, max_factors: int | None = None) -> Any:
    """List every path of a trellis.

    Args:
        trellis: A trellis or a batch.
        max_factors: Omit paths with more factors than this. Silent cycles require it.

    Returns:
        A list of `ListedPath`; for a batch, one such list per sequence.

    Raises:
        ValueError: A path can repeat a silent cycle and `max_factors` is None.
        TooLargeError: There are over 1,000,000 paths.
    """
    return trellis.each([list(paths) for paths in _iterate_paths(trellis, max_factors)])


@overload
def brute_force[V](
    trellis: Trellis, semiring: Semiring[V], max_factors: int | None = None
) -> V: ...
@overload
def brute_force[V](
    trellis: Batch, semiring: Semiring[V], max_factors: int | None = None
) -> list[V]: ...
def brute_force(
    trellis: AnyTrellis, semiring: Semiring[Any], max_factors: int | None = None
) -> Any:
    """Compute `trellis.total(semiring)` from its definition, path by path.

    Args:
        trellis: A trellis or a batch.
        semiring: The semiring.
        max_factors: As in `enumerate_paths`.

    Returns:
        The total; for a batch, a list with one per sequence.

    Raises:
        ValueError: A path can repeat a silent cycle and `max_factors` is None.
        TooLargeError: There are over 1,000,000 paths.
    """
    return trellis.each(
        [
            reduce(semiring.plus, (path.value(semiring) for path in paths), semiring.zero)
            for paths in _iterate_paths(trellis, max_factors)
        ]
    )


def list_factors(trellis: Trellis) -> list[Factor]:
    """Return each factor at each position, whether or not a path uses it."""
    edges, _, _ = build_edges(trellis, 0)
    return [
        factor for out_edges in edges.values() for _, factors in out_edges for factor in factors
    ]


def _iterate_paths(trellis: AnyTrellis, max_factors: int | None) -> Iterator[Iterator[ListedPath]]:
    if max_factors is not None and not max_factors >= 0:
        raise ValueError(f"max_factors is {max_factors!r}; expected a non-negative integer")
    for index in range(len(trellis.lengths)):
        yield _search_paths(*build_edges(trellis.to_dense(), index), max_factors)


def _search_paths(
    edges: _Edges, first: Node, last: Node, max_factors: int | None
) -> Iterator[ListedPath]:
    # Distances to the end prune dead ends, so that the time is linear in the output.
    remaining, path_count = _compute_distances(last, edges), 0
    pending: list[tuple[Node, tuple[Factor, ...], tuple[Node, ...]]] = [(first, (), ())]
    while pending:
        node, factors, column = pending.pop()
        if node not in remaining:
            continue
        if max_factors is not None and len(factors) + remaining[node] > max_factors:
            continue
        if max_factors is None and node in column:
            raise InfinitePathsError(
                f"a silent cycle through {factors[-1].target!r} gives infinitely many paths; "
                "pass max_factors"
            )
        if node == last:
            if (path_count := path_count + 1) > MAX_PATHS:
                raise TooLargeError(f"there are over {MAX_PATHS:,} paths; use a shorter sequence")
            yield ListedPath(factors)
        for target, edge_factors in reversed(edges.get(node, ())):
            pending.append(
                (target, factors + edge_factors, (*column, node) * (target[0] == node[0]))
            )


def _compute_distances(last: Node, edges: _Edges) -> dict[Node, int]:
    in_edges = defaultdict(list)
    for node, out_edges in edges.items():
        for target, factors in out_edges:
            in_edges[target].append((node, len(factors)))
    distances: dict[Node, int] = {}
    queue = [(0, last)]
    while queue:
        distance, node = heappop(queue)
        if node not in distances:
            distances[node] = distance
            for source, cost in in_edges[node]:
                heappush(queue, (distance + cost, source))
    return distances


def build_edges(trellis: AnyTrellis, index: int) -> tuple[_Edges, Node, Node]:
    """Return sequence `index`'s out-edges with their factors, and its first and last node."""
    problem = trellis.problem
    topology = problem.topology
    start, stop = problem.offsets[index : index + 2].tolist()
    edges: _Edges = defaultdict(list)
    all_arcs = _list_arcs(trellis)
    for position in range(stop - start + 1):
        absolute_position = position + problem.first_position
        arcs = _build_arc_factors(problem, start + index + position, absolute_position)
        is_last = start + position == stop
        emissions = (
            {} if is_last else _build_emission_factors(problem, start + position, absolute_position)
        )
        for source, target, arc in all_arcs:
            if arc >= 0 and arc not in arcs:
                continue
            arc_factors = (arcs[arc],) if arc >= 0 else ()
            if target < topology.emitting_count:
                state = (
                    target
                    if topology.base_state_indices is None
                    else int(topology.base_state_indices[target])
                )
                if state in emissions:
                    edge = (position + 1, target), (*arc_factors, emissions[state])
                    edges[position, source].append(edge)
            elif target != topology.end or is_last:
                edges[position, source].append(((position, target), arc_factors))
    return edges, (0, topology.start), (stop - start, topology.end)


def _list_arcs(trellis: AnyTrellis) -> list[tuple[int, int, int]]:
    """Return each (source, target, arc index). The index is negative if there is no factor."""
    graph, product = trellis.graph, trellis.problem.topology
    if product.base_state_indices is not None:
        columns = (product.sources.tolist(), product.targets.tolist(), product.arcs.tolist())
        return list(zip(*columns, strict=True))
    ends = (graph.sources.tolist(), graph.targets.tolist())
    arcs = list(zip(*ends, range(graph.n_arcs), strict=True))
    if not graph.has_end:
        final_states = (*range(len(graph.emitting_states)), graph.start_index)
        arcs += [(state, graph.end_index, -1) for state in final_states]
    return arcs


def _build_arc_factors(problem: Any, boundary: int, position: int) -> dict[int, Factor]:
    weights = problem.get_weights_by_boundary()
    tables = (weights.fractions if problem.is_exact else weights.probs, weights.logs)
    probs, logs = ((t[boundary] if weights.variation else t).ravel().tolist() for t in tables)
    ends = zip(weights.sources.tolist(), weights.targets.tolist(), strict=True)
    return {
        arc: Factor(probs[arc], logs[arc], False, position, arc, *pair, names=Names(weights.names))
        for arc, pair in enumerate(ends)
        if logs[arc] > -math.inf
    }


def _build_emission_factors(problem: Any, row: int, position: int) -> dict[int, Factor]:
    scores = problem.scores
    logs = scores.get_logs(slice(row, row + 1))[0].tolist()
    if hasattr(scores, "codes"):
        table, symbol = scores.table, int(scores.codes[row])
        probs = (table.fractions if problem.is_exact else table.probs)[symbol].tolist()
        names = Names(problem.weights.names, table.symbols)
    else:
        probs, observed = list(map(exp, logs)), problem.observed
        symbol = int(observed.get_symbol_indices(slice(row, row + 1))[0])
        names = Names(problem.weights.names, observed.get_symbols())
    return {
        state: Factor(probs[state], log, True, position, -1, -1, -1, state, symbol, names)
        for state, log in enumerate(logs)
        if log > -math.inf and (problem.allowed is None or problem.allowed[row, state])
    }
