"""The Markov chain of a model's emitting states, as dense arrays."""

import numpy as np
lazy from scipy.sparse import csgraph

from .._util.arrays import Float64Array, IntArray
from .._util.memory import require_memory
from ..graphs.graph import Graph


def make_arc_matrix(graph: Graph, values: Float64Array, fill_value: float = 0.0) -> Float64Array:
    """Return `values` (arcs,) as a matrix: the states and START, by the states and END."""
    size = len(graph.states) + 1
    require_memory(24 * size**2, f"the transition matrix of {size - 1:,} states")
    matrix = np.full((size, size), fill_value)
    matrix[graph.sources, np.minimum(graph.targets, size - 1)] = values
    return matrix


def compute_emitting_chain(graph: Graph) -> Float64Array:
    """Return the probability of each next emitting state, from each of those and from START."""
    count, is_first = len(graph.emitting_states), graph.sources == graph.start_index
    if (structure := graph.structure) is not None:
        start = np.bincount(graph.targets[is_first], graph.weights[is_first], count)
        return np.vstack([structure.to_dense().astype(np.float64), start])
    matrix = make_arc_matrix(graph, graph.weights)
    # Eliminating one state at a time needs no subtraction, so it is accurate for any cycle.
    for silent in reversed(range(count, len(graph.states))):
        matrix[silent, silent] = 0
        if total := matrix[silent].sum():
            sources = np.flatnonzero(matrix[:, silent])
            matrix[sources] += np.outer(matrix[sources, silent], matrix[silent] / total)
        else:  # it never emits again, which counts as END
            matrix[:, -1] += matrix[:, silent]
        matrix[:, silent] = 0
    return np.vstack([matrix[:count, :count], matrix[-1, :count]])


def find_closed_classes(matrix: Float64Array) -> list[IntArray]:
    """Return the states of each communicating class that the chain `matrix` never leaves."""
    if matrix.all():
        return [np.arange(len(matrix))]
    class_count, labels = csgraph.connected_components(matrix > 0, connection="strong")
    sources, targets = labels[np.array(np.nonzero(matrix))]
    closed = np.setdiff1d(np.arange(class_count), sources[sources != targets])
    return [np.flatnonzero(labels == label) for label in closed]


def solve_stationary(matrices: Float64Array) -> Float64Array:
    """Return the stationary distributions (..., states) of irreducible `matrices`.

    This is the elimination of Grassmann, Taksar and Heyman, which stays accurate when states are
    almost never left. A reducible matrix may give NaN.
    """
    reduced, result = matrices.copy(), np.ones(matrices.shape[:-1])
    with np.errstate(all="ignore"):
        for state in range(result.shape[-1] - 1, 0, -1):
            column, row = reduced[..., :state, state], reduced[..., state, :state]
            column /= row.sum(axis=-1, keepdims=True)
            reduced[..., :state, :state] += column[..., :, None] * row[..., None, :]
        for state in range(1, result.shape[-1]):
            result[..., state] = np.vecdot(result[..., :state], reduced[..., :state, state])
        return result / result.sum(axis=-1, keepdims=True)


def compute_start_gradients(
    matrices: Float64Array, stationary: Float64Array, counts: Float64Array
) -> Float64Array:
    """Return the gradient of `counts @ log(stationary)` by the logits of the rows of `matrices`.

    The shapes are those of `solve_stationary`, and the result has that of `matrices`.
    """
    system = np.eye(counts.shape[-1]) - matrices + stationary[..., None, :]
    potentials = np.linalg.solve(system, (counts / np.maximum(stationary, 1e-300))[..., None])
    advantages = potentials.swapaxes(-1, -2) - matrices @ potentials
    return np.asarray(stationary[..., None] * matrices * advantages)


def require_plain_chain(graph: Graph, subject: str) -> None:
    """Raise `ValueError` if `graph` has a silent state or END. `subject` names what needs none."""
    if graph.silent_states or graph.has_end:
        actual = "arcs into END" if graph.has_end else "silent states"
        raise ValueError(f"{subject} needs a model with no silent states or END; it has {actual}")


def require_stationary_start(graph: Graph) -> None:
    """Raise `ValueError` unless each state of `graph` can start, and can reach every other."""
    require_plain_chain(graph, "a stationary start")
    matrix = make_arc_matrix(graph, graph.weights)[:-1, :-1]
    if len(closed := find_closed_classes(matrix)[0]) < len(matrix):
        other = np.setdiff1d(np.arange(len(matrix)), closed)[0]
        raise ValueError(
            "a stationary start needs each state to reach every other; "
            f"{graph.states[closed[0]]!r} cannot reach {graph.states[other]!r}"
        )
    starts = graph.targets[graph.sources == graph.start_index]
    if len(absent := np.setdiff1d(np.arange(len(matrix)), starts)):
        raise ValueError(
            "a stationary start needs an arc from START to every state; "
            f"{graph.states[absent[0]]!r} has none"
        )
