"""What `with_transitions` does with structures: weights by position, from their few parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._util.arrays import Float64Array, IntArray, expand_ranges, to_array
from ..engine import (
    ZERO,
    LazyWeights,
    Problem,
    Weights,
    compute_logs,
    find_distinct_columns,
    from_lazy,
    to_lazy,
)
from ..graphs.factored import find_cells, list_arcs
from ..graphs.factorizations import Factorization
from ..graphs.graph import Graph
from ..graphs.routes import derive_route_weights
from ..graphs.structures import BoundStructure, Structure
from .expansion import expand_problem
from .reweighting import parse_varying_weights


def replace_transitions(
    graph: Graph, problem: Problem, given: Any, log: bool, is_batch: bool
) -> tuple[Graph, Problem]:
    """Return the graph and the problem of `with_transitions(given, log)`."""
    count = problem.sequence_count
    items = [given] * (count if isinstance(given, Structure) else 1)
    is_list = is_batch and isinstance(given, list | tuple) and len(given) == count
    items = list(given) if is_list else items
    if any(isinstance(item, Structure) for item in items):
        if log:
            raise ValueError("log is True; expected False, as a structure holds weights")
        state_count = len(graph.emitting_states if graph.factorization else graph.states)
        steps = np.maximum(np.diff(problem.offsets) - 1, 0).tolist()
        bound = {
            index: item.bind(state_count, steps[index])
            for index, item in enumerate(items)
            if isinstance(item, Structure)
        }
        if len(bound) == count and (result := _apply_structures(graph, problem, [*bound.values()])):
            return result
        for index, structure in bound.items():
            shape = steps[index], state_count, state_count
            items[index] = np.broadcast_to(structure.multiply_parts(), shape)
        given = items if is_batch else items[0]
    if graph.factorization is not None and any(map(_names_states, items)):
        graph, problem = expand_problem(graph, problem)
    weights = parse_varying_weights(graph, problem, given, log, is_batch)
    return graph, replace(problem, weights=weights)


def _names_states(item: Any) -> bool:
    """Return whether `item` gives weights by pair of states, and not by arc."""
    return isinstance(item, Mapping) or to_array(item, "transitions").ndim > 2


def _apply_structures(
    graph: Graph, problem: Problem, structures: Sequence[BoundStructure]
) -> tuple[Graph, Problem] | None:
    """Apply one structure to each sequence. Return None if only their dense forms can serve."""
    factorization = structures[0].factorization
    has_own_silent_states = graph.factorization is None and graph.silent_states
    if has_own_silent_states or any(s.factorization != factorization for s in structures):
        return None
    if problem.is_exact and all(s.parts[0].dtype == object for s in structures):
        return None
    lengths = np.diff(problem.offsets)
    steps = np.maximum(lengths - 1, 0)
    parts = [_stack_parts(p, steps) for p in zip(*(s.parts for s in structures), strict=True)]
    shapes = [part.shape[1:] for part in parts]
    sources, targets, cells = list_arcs(factorization, shapes)
    is_used = np.concatenate([part.any(axis=0).ravel() for part in parts])[cells]
    sources, targets = sources[is_used], targets[is_used]
    weights = problem.get_weights_by_boundary()
    if graph.factorization != factorization or (graph.arc_indices(sources, targets) < 0).any():
        if problem.product_names is not None:
            return None
        graph, weights = _replace_arcs(graph, weights, factorization, sources, targets)
        problem = replace(problem, topology=graph.topology)

    row_count = len(problem.scores) + len(lengths)
    step_indices = np.full(row_count, -1)
    first_rows = problem.offsets[:-1] + np.arange(len(lengths))
    step_indices[expand_ranges(first_rows + 1, steps)] = np.arange(steps.sum())
    old, cells = to_lazy(weights, row_count), find_cells(graph, shapes)
    distinct, columns = find_distinct_columns(np.stack([_merge_cells(parts, cells), old.columns]))
    compute = _StructureRows(old, parts, step_indices, distinct[1], distinct[0])
    weights = from_lazy(weights, LazyWeights(compute, np.arange(row_count), columns))
    return graph, replace(problem, weights=replace(weights, variation="boundary"))


def _stack_parts(parts: Sequence[Float64Array], steps: IntArray) -> Float64Array:
    """Return one part of each sequence as shape (all steps, ...); or (1, ...) if it is constant."""
    first = parts[0]
    if len(first) == 1 and all(np.array_equal(first, part) for part in parts[1:]):
        return first.astype(np.float64)
    shape = np.broadcast_shapes(*(part.shape[1:] for part in parts))
    blocks = [np.broadcast_to(p, (n, *shape)) for p, n in zip(parts, steps.tolist(), strict=True)]
    stacked = np.concatenate(blocks).astype(np.float64, copy=False)
    return stacked if len(stacked) else np.ones((1, *shape))


def _merge_cells(parts: Sequence[Float64Array], cells: IntArray) -> IntArray:
    """Return `cells`, with one cell instead of all the equal cells of each constant part."""
    firsts, offset = [], 0
    for part in parts:
        keys = part[0].ravel() if len(part) == 1 else np.arange(part[0].size)
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        firsts.append(first[inverse] + offset)
        offset += len(keys)
    return np.concatenate([*firsts, [-1]])[cells]


def _replace_arcs(
    graph: Graph,
    weights: Weights,
    factorization: Factorization,
    sources: IntArray,
    targets: IntArray,
) -> tuple[Graph, Weights]:
    """Return a graph with these arcs at weight zero, and START's and END's from `graph`."""
    states = np.arange(factorization.state_count)
    first = graph.arc_indices(np.full_like(states, graph.start_index), states)
    last = graph.arc_indices(states, np.full_like(states, graph.end_index))
    factored = graph.from_factorization(
        factorization,
        (sources, targets, np.ones(len(sources))),
        1.0 * (first >= 0),
        1.0 * (last >= 0),
        graph.emitting_states,
        graph.labels,
    )
    arcs = np.concatenate([first[first >= 0], np.full(len(sources), ZERO), last[last >= 0]])
    own = derive_route_weights(graph.arc_weights, arcs[None, None], factored.arc_weights)
    return factored.with_weights(own.logs, log=True), derive_route_weights(
        weights, arcs[None, None], own
    )


@dataclass(frozen=True, eq=False)
class _StructureRows:
    """The `RowFunction` that has the cells of `parts` between two symbols, and `old` elsewhere."""

    old: LazyWeights
    parts: Sequence[Float64Array]
    step_indices: IntArray
    """For each boundary, its row of `parts`, or -1."""
    old_columns: IntArray
    cells: IntArray
    """For each column, its cell among the flattened parts, or -1, in ascending order."""

    def __call__(self, rows: IntArray) -> Float64Array:
        planes = self.old.compute_planes(rows).take(self.old_columns, axis=2)
        steps, offset = self.step_indices[rows], 0
        inner = np.flatnonzero(steps >= 0)
        for part in self.parts:
            table = part.reshape(len(part), -1)
            columns = slice(*np.searchsorted(self.cells, [offset, offset + table.shape[1]]))
            probs = table[steps[inner]] if len(table) > 1 else table
            probs = probs.take(self.cells[columns] - offset, axis=1)
            planes[0, inner, columns], planes[1, inner, columns] = probs, compute_logs(probs)
            offset += table.shape[1]
        return planes
