"""Random walks over a graph whose rows sum to one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csgraph, csr_array

from .._util.arrays import Float64Array, Int32Array, Int64Array
from .._util.memory import require_memory
from ..backends import Kernel, KernelArgs
from ..errors import NoPathError
from ..graphs.graph import Graph
from ..trellis import Trellis

_MAX_CHUNK_STEPS = 1 << 20
_BYTES_PER_STEP = 24
_MAX_SOLVED_STATES = 1000
_MIN_EXIT_PROBABILITY = 1e-13


@dataclass
class _WalkArgs(KernelArgs):
    row_starts: Int64Array
    thresholds: Float64Array
    targets: Int32Array
    uniforms: Float64Array
    max_steps: int
    emitting_count: int
    end: int
    length: int
    state: int
    emission_count: int
    walks_left: int
    state_indices: Int32Array
    progress: Int64Array


def _take_steps(args: _WalkArgs) -> int:
    """Take up to `max_steps` steps and return their number. END separates consecutive walks."""
    state, emission_count, walks_left, step = args.state, args.emission_count, args.walks_left, 0
    while step < args.max_steps and walks_left > 0:
        if emission_count == args.length:
            state = args.end
        else:
            low, size = args.row_starts[state], args.row_starts[state + 1] - args.row_starts[state]
            while size > 1:
                half = size >> 1
                low += half * (args.thresholds[low + half - 1] <= args.uniforms[step])
                size -= half
            state = args.targets[low] + 0
        args.state_indices[step] = state
        step += 1
        emission_count += state < args.emitting_count
        if state == args.end:
            state, emission_count, walks_left = args.end - 1, 0, walks_left - 1
    args.progress[0], args.progress[1], args.progress[2] = state, emission_count, walks_left
    return step


_TAKE_STEPS = Kernel(_take_steps)


def sample_walks_of_length(
    unobserved: Trellis, count: int, rng: np.random.Generator
) -> tuple[Int32Array, Int64Array]:
    """Sample walks through a trellis of zero scores, which conditions them on its length."""
    try:
        paths = [path.full_indices for path in unobserved.sampled_paths(count, rng)]
    except NoPathError:
        raise NoPathError(f"the model emits no sequence of length {len(unobserved)}") from None
    return np.concatenate(paths), np.fromiter(map(len, paths), np.int64, count)


def sample_walks(
    graph: Graph, count: int, length: int | None, rng: np.random.Generator
) -> tuple[Int32Array, Int64Array]:
    """Return the concatenated state indices of `count` random walks, and each walk's length.

    A walk stops at END, or after `length` emitting states.
    """
    arcs = np.flatnonzero(graph.weights > 0)
    arcs = arcs[np.argsort(graph.sources[arcs], kind="stable")]
    sources, targets = graph.sources[arcs], graph.targets[arcs]
    if length != 0:
        _require_termination(graph, sources, targets, length is None)
    row_starts = np.searchsorted(sources, np.arange(graph.end_index + 1))
    rows = map(np.cumsum, np.split(graph.weights[arcs], row_starts[1:-1]))
    thresholds = np.concatenate([row / row[-1] for row in rows if len(row)])
    progress, chunks = np.array([graph.start_index, 0, count]), [np.empty(0, np.int32)]
    chunk_steps, max_emissions = count * ((length or 64) + 1), -1 if length is None else length
    step_count, next_check = 0, max(_MAX_CHUNK_STEPS, 4 * count * (max_emissions + 1))
    while progress[2]:
        chunk_steps = min(chunk_steps, _MAX_CHUNK_STEPS)
        state, emission_count, walks_left = progress.tolist()
        # Only a walk that is already long pays for the estimate.
        if step_count >= next_check:
            next_check = 2 * step_count
            current, fresh = _estimate_walk_lengths(graph, state, length)
            expected = step_count + current + (walks_left - 1) * fresh
            what = f"a sample whose expected number of state visits is at least {expected:.2g}"
            require_memory(_BYTES_PER_STEP * max(expected, 2 * step_count), what)
        state_indices, uniforms = np.empty(chunk_steps, np.int32), rng.random(chunk_steps)
        shape = len(graph.emitting_states), graph.end_index
        args = _WalkArgs(
            row_starts,
            thresholds,
            targets,
            uniforms,
            chunk_steps,
            *shape,
            max_emissions,
            state,
            emission_count,
            walks_left,
            state_indices,
            progress,
        )
        chunks.append(state_indices[: _TAKE_STEPS(4 * chunk_steps, args)])
        step_count, chunk_steps = step_count + chunk_steps, 2 * chunk_steps
    state_indices = np.concatenate(chunks)
    is_end = state_indices == graph.end_index
    return state_indices[~is_end], np.diff(np.flatnonzero(is_end), prepend=-1) - 1


def _estimate_walk_lengths(graph: Graph, state: int, length: int | None) -> tuple[float, float]:
    """Return lower estimates of the expected steps left in a walk from `state` and from START."""
    node_count, emitting_count = len(graph.names), len(graph.emitting_states)
    sources, targets = graph.sources, graph.targets
    weights = graph.weights / np.bincount(sources, graph.weights)[sources]
    is_final = targets == graph.end_index if length is None else targets < emitting_count
    stop_probability = is_final / (length or 1)  # a geometric horizon with mean `length`

    # Solve (I - Q) t = 1 on the nearest states; leaving them counts as stopping. The added exit
    # probability keeps the matrix regular where the true one is lost in rounding.
    origins = np.array([state, graph.start_index])
    nearest = find_reachable(node_count, sources, targets, origins)[:_MAX_SOLVED_STATES]
    rank = np.full(node_count, -1)
    rank[nearest] = np.arange(len(nearest))
    is_inside = (rank[sources] >= 0) & (rank[targets] >= 0)
    matrix = np.eye(len(nearest)) * (1 + _MIN_EXIT_PROBABILITY)
    cells = rank[sources[is_inside]], rank[targets[is_inside]]
    matrix[cells] -= (weights * (1 - stop_probability))[is_inside]
    current, fresh = np.linalg.solve(matrix, np.ones(len(nearest)))[rank[origins]].tolist()

    # A bound for cycles of any size: no step is final with more than the largest such probability.
    is_open = ~is_final & (weights > 0)
    region = find_reachable(node_count, sources[is_open], targets[is_open], origins[:1])
    exit_probability = np.bincount(sources, weights * is_final, node_count)[region].max()
    return max(current, 1 / (exit_probability + _MIN_EXIT_PROBABILITY)), fresh


def _require_termination(
    graph: Graph, sources: Int32Array, targets: Int32Array, must_reach_end: bool
) -> None:
    """Raise `ValueError` if a walk can enter a state from which it never terminates."""
    if not must_reach_end and not graph.silent_states:
        return
    final_states = (
        np.array([graph.end_index]) if must_reach_end else np.arange(len(graph.emitting_states))
    )
    node_count = len(graph.names)
    reached = find_reachable(node_count, sources, targets, np.array([graph.start_index]))
    if len(
        dead_states := np.setdiff1d(
            reached, find_reachable(node_count, targets, sources, final_states)
        )
    ):
        expected = "END; give a length" if must_reach_end else "an emitting state"
        raise ValueError(
            f"a sample may not terminate: {graph.names[dead_states[0]]!r} cannot reach {expected}"
        )


def find_reachable(
    node_count: int, sources: Int32Array, targets: Int32Array, origins: NDArray[Any]
) -> NDArray[Any]:
    """Return the nodes reachable from `origins`, in breadth-first order."""
    ends = np.append(sources, np.full(len(origins), node_count)), np.append(targets, origins)
    matrix = csr_array((np.ones(len(ends[0])), ends), shape=(node_count + 1, node_count + 1))
    return csgraph.breadth_first_order(matrix, node_count, return_predecessors=False)[1:]  # type: ignore[no-any-return]
