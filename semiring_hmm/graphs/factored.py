"""Conversion between a structure's parts and the arcs of its factored graph."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import Float64Array, Int32Array, Int64Array, IntArray, to_offsets
from .._util.memory import require_memory
from .._util.weights import ROW_TOLERANCE
from .factorizations import FACTORIZATIONS, Factorization, LowRankFactorization
from .structures import Kronecker, LowRank, Structure

if TYPE_CHECKING:
    from .graph import Graph


def list_arcs(
    factorization: Factorization, part_shapes: Sequence[tuple[int, ...]]
) -> tuple[IntArray, IntArray, IntArray]:
    """Return each arc's source, target, and cell among the flattened parts.

    `part_shapes` holds the (rows, columns) of each part, where an axis of size 1 is broadcast.
    """
    count = factorization.state_count
    width = sum(min(shape) for shape in factorization.part_shapes)
    require_memory(200 * count * width, f"the factored graph of {count:,} states")
    columns, offset = [], 0
    for arcs, (height, width) in zip(factorization.iterate_parts(), part_shapes, strict=True):
        cells = offset + arcs.rows % height * width + arcs.columns % width
        columns.append([arcs.sources, arcs.targets, cells])
        offset += height * width
    sources, targets, cells = np.concatenate(columns, axis=1)
    return sources, targets, cells


def weigh_arcs(
    structure: Structure, state_count: int
) -> tuple[Factorization, tuple[IntArray, IntArray, NDArray[Any]]]:
    """Return the factorization of a constant `structure`; and its sources, targets and weights."""
    factorization, parts, _ = structure.bind(state_count, None)
    if max(map(len, parts)) > 1 or not all(map(len, parts)):
        raise ValueError(
            f"transitions is {structure!r}; expected constant parts for {state_count} states. "
            "Give one that varies by position to trellis.with_transitions"
        )
    sources, targets, cells = list_arcs(factorization, [part.shape[1:] for part in parts])
    return factorization, (sources, targets, np.concatenate(parts, axis=None)[cells])


def attach_factorization(graph: Graph, kind: str, sizes: Sequence[int]) -> Graph:
    """Return `graph` with a factorization from a file.

    Raises:
        ValueError: It does not describe the states and arcs of `graph`.
    """
    count = len(graph.emitting_states)
    is_valid = kind in FACTORIZATIONS and all(type(size) is int and size >= 0 for size in sizes)
    if is_valid and (len(sizes) == 2 if kind == "LowRank" else sizes):
        factorization, graph = FACTORIZATIONS[kind](tuple(sizes)), copy.copy(graph)
        vars(graph)["factorization"] = factorization
        if (factorization.state_count, factorization.hidden_count) == (
            count,
            len(graph.silent_states),
        ):
            is_first = (graph.sources == graph.start_index) & (graph.targets < count)
            is_last = (graph.targets == graph.end_index) & (graph.sources < count)
            if (is_first | is_last | (find_cells(graph, factorization.part_shapes) >= 0)).all():
                return graph
    raise ValueError(f"structure is {kind!r} of sizes {sizes}; expected one that fits {graph!r}")


def find_cells(graph: Graph, part_shapes: Sequence[tuple[int, ...]]) -> IntArray:
    """Return the cell of each arc of `graph`, as `list_arcs` does; -1 for START's and END's."""
    assert graph.factorization is not None
    sources, targets, cells = list_arcs(graph.factorization, part_shapes)
    result = np.full(graph.n_arcs + 1, -1)  # absent arcs are written to the last item
    result[graph.arc_indices(sources, targets)] = cells
    return result[:-1]


def find_tied_arcs(graph: Graph) -> IntArray | None:
    """Return, for each arc, the first one that must have its weight; None if none are tied."""
    factorization = graph.factorization
    if factorization is None or factorization.has_parallel_routes:
        return None
    cells = find_cells(graph, factorization.part_shapes)
    # A state's probability of END is what its row of the first factor leaves.
    first_rows = graph.sources * np.int64(factorization.sizes[0]) // factorization.state_count
    cells = np.where(graph.targets == graph.end_index, -1 - graph.n_arcs - first_rows, cells)
    cells = np.where(graph.sources == graph.start_index, -1 - np.arange(graph.n_arcs), cells)
    _, firsts, inverse = np.unique(cells, return_index=True, return_inverse=True)
    return np.asarray(firsts[inverse])


def read_structure(graph: Graph) -> LowRank | Kronecker | None:
    """Return the structure that the weights of `graph` form, if there is one."""
    if (factorization := graph.factorization) is None:
        return None
    shapes = factorization.part_shapes
    cells, offsets = find_cells(graph, shapes), to_offsets(np.prod(shapes, axis=1))
    weights = _get_weights(graph)[cells >= 0]
    values, cells = np.zeros(offsets[-1], weights.dtype), cells[cells >= 0]
    values[cells] = weights
    if not np.allclose(values[cells].astype(float), weights.astype(float), rtol=1e-9, atol=0):
        return None
    parts = list(map(np.reshape, np.split(values, offsets[1:-1]), shapes))
    if isinstance(factorization, LowRankFactorization):
        return LowRank(parts[0][:, 0], *parts[1:])
    return Kronecker(parts)


def normalize_hidden_states(graph: Graph) -> Graph:
    """Return a graph of the same matrix, in which the arcs of each hidden state sum to one.

    Raises:
        ValueError: The factors of a `Kronecker` cannot be normalised separately.
    """
    if graph.factorization is None:
        return graph
    weights, count = _get_weights(graph), len(graph.emitting_states)
    masses = np.ones(len(graph.names), weights.dtype)
    for _ in graph.factorization.sizes:  # no route has more arcs
        sums = np.zeros_like(masses)
        np.add.at(sums, graph.sources, weights * masses[graph.targets])
        masses[count:-2] = sums[count:-2]
    if abs(masses - 1).max() <= (0 if masses.dtype == object else 1e-9):
        return graph
    weights = weights * masses[graph.targets] / np.where(masses > 0, masses, 1)[graph.sources]
    if (ties := find_tied_arcs(graph)) is not None:
        if (abs(weights - weights[ties]) > ROW_TOLERANCE).any():
            raise ValueError(
                "the rows of a Kronecker factor have different sums; in a model, expected each "
                "row to sum to one, less the probability of END in the first factor"
            )
        weights = weights[ties]
    return graph.with_weights(weights)


def drop_hidden_states(
    graph: Graph, states: Int32Array, lengths: Int64Array
) -> tuple[Int32Array, Int64Array]:
    """Return paths of `lengths`, whose `states` are end to end, without the hidden states."""
    if graph.factorization is None:
        return states, lengths
    is_emitting = states < len(graph.emitting_states)
    offsets = np.append(0, is_emitting.cumsum())[to_offsets(lengths)]
    return states[is_emitting], offsets[1:] - offsets[:-1]


def _get_weights(graph: Graph) -> Float64Array | NDArray[Any]:
    return graph.weights if graph.exact_weights is None else graph.exact_weights
