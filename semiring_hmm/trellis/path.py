"""Paths through a trellis."""

import contextlib
import reprlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from functools import cache, cached_property
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import EMPTY_INT32, Float64Array, Int32Array, Int64Array, make_read_only
from .._util.display import html_table, notebook_html, shown
from .._util.gc import pause_collector
from ..engine import PackedPaths, Problem
from ..errors import RangeError
from ..graphs.factored import drop_hidden_states
from ..graphs.graph import Graph
from ..graphs.labels import Labelling, Labels, resolve_labels
from ..semiring import Factor, Label
from ..semirings import Derivation
from .scoring import iterate_factors

_SHOWN_RUNS = 20


class Segment(NamedTuple):
    """A run of one label, over the positions `start:stop`."""

    label: Label
    """The state, or its label."""
    start: int
    """The first position."""
    stop: int
    """One past the last position."""


class PathSet:
    """Paths end to end, so that making thousands costs almost nothing until one is read."""

    def __init__(
        self,
        graph: Graph,
        states: Int32Array,
        lengths: Int64Array,
        get_log_probs: Callable[[], Float64Array],
        problem: Problem | None = None,
        packed: PackedPaths[Any] | None = None,
    ) -> None:
        self.graph, self.problem = graph, problem
        states, self.lengths = drop_hidden_states(graph, states, lengths)
        self.states = make_read_only(states)
        self._get_log_probs, self._packed = get_log_probs, packed
        self.are_pruned = None if packed is None else packed.are_pruned

    @cached_property
    def log_probs(self) -> list[float]:
        return list(self._get_log_probs().tolist())

    @cached_property
    def values(self) -> list[Any]:
        totals = None if self._packed is None else self._packed.values
        return self.log_probs if totals is None else totals.get_values()

    @cached_property
    def offsets(self) -> list[int]:
        return [0, *self.lengths.cumsum().tolist()]

    def list_paths(self) -> list[Path]:
        if len(self.lengths) == 1:
            return [Path(self, 0)]
        with pause_collector():
            return list(map(Path, repeat(self), range(len(self.lengths))))

    def get_emitting(self, index: int) -> Int32Array:
        graph, states = self.graph, self.get_visited(index)
        count = len(graph.emitting_states)
        return states if count == len(graph.states) else states[states < count]

    def get_visited(self, index: int) -> Int32Array:
        return (
            self.states
            if len(self.lengths) == 1
            else self.states[self.offsets[index] : self.offsets[index + 1]]
        )

    def get_factors(self, index: int) -> tuple[Factor, ...]:
        if self.problem is None:
            raise ValueError(
                "this path has no trellis to take its factors from; use trellis.path(path)"
            )
        counts = None if self._packed is None else self._packed.counts
        sequence = (
            index % self.problem.sequence_count
            if counts is None
            else int(np.searchsorted(counts.cumsum(), index, "right"))
        )
        return tuple(
            iterate_factors(
                self.graph, self.problem.get_sequence(sequence), self.get_visited(index)
            )
        )


class UnroutedPathSet(PathSet):
    """Emitting states alone. The best silent routes through them are found when one is read."""

    def __init__(
        self,
        graph: Graph,
        indices: Int32Array,
        lengths: Int64Array,
        find_routes: Callable[[], list[Path]],
        problem: Problem,
    ) -> None:
        self._get_routed = routed = cache(find_routes)
        super().__init__(
            graph, indices, lengths, lambda: np.array([path.log_prob for path in routed()]), problem
        )

    def get_emitting(self, index: int) -> Int32Array:
        return super().get_visited(index)

    def get_visited(self, index: int) -> Int32Array:
        return self._get_routed()[index].full_indices


class Path(Derivation[Any]):
    """A path from START to END. Two paths are equal if they visit the same states."""

    __slots__ = ("_index", "_names", "_set")
    _names: tuple[Label, ...]

    def __init__(self, paths: PathSet, index: int) -> None:
        self._set, self._index = paths, index

    @property
    def graph(self) -> Graph:
        """The graph that it is a path of."""
        return self._set.graph

    @property
    def full_indices(self) -> Int32Array:
        """`full`, as an array of state indices."""
        return self._set.get_visited(self._index)

    @property
    def indices(self) -> Int32Array:
        """`states`, as an array of indices into `emitting_states`."""
        return self._set.get_emitting(self._index)

    @property
    def states(self) -> tuple[Label, ...]:
        """The state that emits each symbol."""
        try:
            return self._names
        except AttributeError:
            self._names = self.graph.named(self.indices)
            return self._names

    @property
    def full(self) -> tuple[Label, ...]:
        """Every state visited, silent ones too, without START and END."""
        return self.graph.named(self.full_indices) if self.graph.silent_states else self.states

    @property
    def log_prob(self) -> float:
        """The natural log of the joint probability of the path and the sequence."""
        return self._set.log_probs[self._index]

    @property
    def value(self) -> Any:
        """Its value in the semiring that found it; otherwise `log_prob`."""
        return self._set.values[self._index]

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The arcs and emissions, in path order."""
        return self._set.get_factors(self._index)

    @property
    def length(self) -> int:
        """The number of factors."""
        return len(self.full_indices) + len(self.indices) + self.graph.has_end

    @property
    def pruned(self) -> bool:
        """Whether a beam pruned an active state, so that a better path may exist."""
        return self._set.are_pruned is not None and bool(self._set.are_pruned[self._index])

    def segments(self, labels: Labels = None) -> list[Segment]:
        """Return the runs of equal emitting states.

        Args:
            labels: A label for each emitting state. The runs are then of equal labels.

        Raises:
            ValueError: `labels` lacks a state.
        """
        names, codes = resolve_labels(self.graph, labels)
        codes = codes[self.indices]
        edges = find_run_edges(codes)
        run_labels = (names[code] for code in codes[edges[:-1]].tolist())
        return list(map(Segment, run_labels, edges[:-1].tolist(), edges[1:].tolist()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Derivation) and self.full == other.full

    def __hash__(self) -> int:
        return hash(self.full)

    def __reduce__(self) -> tuple[object, ...]:
        visited, log_probs = self.full_indices.copy(), np.array([self.log_prob])
        paths = PathSet(self.graph, visited, np.array([len(visited)]), log_probs.copy)
        paths.are_pruned = np.array([self.pruned])
        with contextlib.suppress(RangeError):
            paths.values = [self.value]
        return Path, (paths, 0)

    def __repr__(self) -> str:
        visited = self.full_indices
        first = ", ".join(map(repr, self.graph.named(visited[:24])))
        more = f", ... {len(visited):,} states" if len(visited) > 24 else ""
        return f"Path({first}{more}; log_prob={self.log_prob:.6g})"

    def _repr_html_(self) -> str:
        """A row for each run of one state, silent ones too."""
        visited, count = self.full_indices, len(self.graph.emitting_states)
        edges, rows, start = find_run_edges(visited), [], 0
        for first, after in pairwise(edges[: _SHOWN_RUNS + 1].tolist()):
            stop = start + (after - first) * int(visited[first] < count)
            span = f"{start}:{stop}" if stop > start else f"silent, after {start}"
            rows.append([shown(self.graph.names[visited[first]]), span, str(after - first)])
            start = stop
        if (hidden := len(edges) - 1 - _SHOWN_RUNS) > 0:
            rows.append([f"... {hidden:,} more runs", "", ""])
        caption = f"Path over {len(self.indices):,} positions; log_prob = {self.log_prob:.6g}"
        return notebook_html(html_table(rows, ["state", "positions", "visits"]), caption)


def find_run_edges(codes: NDArray[Any]) -> NDArray[np.intp]:
    """Return the start of each run of equal numbers, and then the stop of the last."""
    return (
        np.flatnonzero(np.diff(codes, prepend=-1, append=-1))
        if len(codes)
        else np.zeros(1, np.intp)
    )


def to_label_indices(
    graph: Graph, labelling: Labelling, labels: object, length: int
) -> NDArray[np.intp]:
    """Convert a `Path`, or `length` labels, to indices into `labelling.names`."""
    if isinstance(labels, Path) and labels.graph.emitting_states == graph.emitting_states:
        codes = labelling.codes[labels.indices]
    else:
        # Another model's path has states of its own, which must be labels here.
        names = list(_iterate_states(labels))
        indices = {name: index for index, name in enumerate(labelling.names)}
        codes = np.array(
            [indices.get(name, -1) if isinstance(name, Hashable) else -1 for name in names], np.intp
        )
        if codes.min(initial=0) < 0:
            position = int(codes.argmin())
            raise ValueError(
                f"{names[position]!r}, at position {position}, is not among the labels "
                f"{reprlib.repr(labelling.names)}"
            )
    if len(codes) != length:
        raise ValueError(f"there are {len(codes)} labels for {length} positions")
    return codes


def _iterate_states(row: object) -> Iterable[Any]:
    if isinstance(row, Path):
        return row.states
    if not isinstance(row, Iterable) or isinstance(row, Mapping | Set):
        raise ValueError(f"expected a Path or a state for each position, not {type(row).__name__}")
    return row.tolist() if isinstance(row, np.ndarray) else row


def get_emitting_indices(graph: Graph, rows: Sequence[Any]) -> tuple[Int32Array, Any]:
    """Convert paths, or lists of states, to concatenated state indices and their lengths."""
    if len(rows) > 1 and isinstance(rows[0], Path):
        path_set = rows[0]._set
        is_in_order = (
            path_set.graph is graph
            and len(rows) == len(path_set.lengths)
            and all(
                type(row) is Path and row._set is path_set and row._index == index
                for index, row in enumerate(rows)
            )
        )
        if is_in_order and not graph.silent_states:
            return path_set.states, path_set.lengths

    def get_indices(row: object) -> Int32Array:
        if isinstance(row, Path) and row.graph.emitting_states == graph.emitting_states:
            return row.indices
        return np.array([graph.index(state) for state in _iterate_states(row)], np.int32)

    parts = list(map(get_indices, rows))
    indices = parts[0] if len(parts) == 1 else np.concatenate([EMPTY_INT32, *parts])
    return indices, list(map(len, parts))
