"""Weighted automata and transducers: labels and weights on arcs."""

import math
import reprlib
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._util.gc import pause_collector
from .._util.markers import MISSING
from ..engine import SparseScores
from ..graphs.graph import Graph
from ..graphs.labels import to_builtin, to_label_list
from ..semiring import Semiring
from ..trellis import Batch, Trellis
from ..trellis.path import Path
from .arc_graph import Arc, build_arc_graph

type Terminals = Hashable | Collection[Hashable] | Mapping[Any, float]
"""One state; a collection of states; or `{state: log weight}`."""


@dataclass(frozen=True, eq=False, init=False, repr=False)
class WeightedAutomaton:
    """A finite automaton or transducer with labelled, parallel and epsilon arcs. Immutable.

    Args:
        arcs: Each is `(source, target, label, log_weight)`, or for a transducer that and an output
            label. States and labels are any hashable values, and a label of None is epsilon.
        start: A state, a collection of states, or `{state: log weight}`.
        final: Likewise.

    Raises:
        ValueError: An arc has another form, or a log weight is NaN, plus infinity or no number.
    """

    arcs: tuple[Arc, ...]
    """The arcs, in the order given."""
    states: tuple[Hashable, ...]
    """The states, in order of first appearance in `start`, `arcs` and `final`."""
    start: Mapping[Hashable, float]
    """The log weight of each start state."""
    final: Mapping[Hashable, float]
    """The log weight of each final state."""

    def __init__(
        self, arcs: Iterable[Sequence[object]], start: Terminals, final: Terminals
    ) -> None:
        if not isinstance(arcs, Iterable) or isinstance(arcs, str | Mapping):
            raise ValueError(f"arcs is a {type(arcs).__name__}; expected a list of tuples")
        with pause_collector():
            parsed = tuple(_parse_arc(*item) for item in enumerate(to_builtin(arcs, "arcs")))
        known = dict.fromkeys(chain.from_iterable(arc[:2] for arc in parsed))
        start = _parse_terminals(start, "start", known)
        final = _parse_terminals(final, "final", known)
        states = tuple(dict.fromkeys([*start, *known, *final]))
        vars(self).update(arcs=parsed, states=states, start=start, final=final)

    @cached_property
    def labels(self) -> tuple[Hashable, ...]:
        """The labels that arcs read, without epsilon, in order of first appearance."""
        return tuple(dict.fromkeys(arc.label for arc in self.arcs if arc.label is not None))

    @cached_property
    def graph(self) -> Graph:
        """The graph of `trellis(labels)`. Its emitting states are the labelled arcs.

        `Trellis(machine.graph, log_scores, by_label=True)` scores `labels` at each position.
        """
        return self._build_graph(self._label_indices)

    @property
    def arc_slice(self) -> slice:
        """The arcs of any trellis's graph that have the weights of `arcs`, in that order.

        It selects this automaton's arcs from gradients, counts and arc posteriors.
        """
        return slice(len(self.start), len(self.start) + len(self.arcs))

    def trellis(self, labels: Iterable[Hashable] | None = None) -> Trellis:
        """Return the trellis of the paths that read `labels`.

        Args:
            labels: A string, list or array. `MISSING` matches any label, and a label that no arc
                reads leaves no path. With None, the trellis has every path from a start state to
                a final state, and no positions.

        Raises:
            ValueError: A label is None or is not hashable.
        """
        if labels is None:
            return self._all_paths
        return Trellis(self.graph, self._encode([self._match_labels(labels, "labels")]))

    def batch(self, sequences: Iterable[Iterable[Hashable]]) -> Batch:
        """Return the batch of `trellis(labels)` for each of `sequences`.

        Raises:
            ValueError: `sequences` is not a list of sequences of labels.
        """
        if not isinstance(sequences, Iterable) or isinstance(sequences, str | bytes | Mapping):
            raise ValueError(
                f"sequences is {reprlib.repr(sequences)}; expected a list of sequences"
            )
        rows = [self._match_labels(row, f"sequences[{i}]") for i, row in enumerate(sequences)]
        return Batch(self.graph, self._encode(rows), list(map(len, rows)))

    def total[V](self, semiring: Semiring[V]) -> V:
        """Return the sum in `semiring` over all paths, whatever they read, cycles included.

        Raises:
            DivergenceError: The sum over a cycle that lies on some path has no finite value.
            ValueError: There is a cycle, and `semiring` has no `star`.
        """
        return self._all_paths.total(semiring)

    def get_arcs(self, path: Path) -> tuple[Arc, ...]:
        """Return the arcs of `path` in order, epsilon arcs included.

        Raises:
            ValueError: `path` is not a possible path of one of this automaton's trellises.
        """
        if not isinstance(path, Path):
            raise ValueError(f"path is a {type(path).__name__}; expected a Path, as viterbi gives")
        graph = self.graph if path.graph.emitting_states else self._all_paths.graph
        if path.graph is not graph and path.graph.states != graph.states:
            raise ValueError(f"path is over {path.graph!r}; expected this automaton's graph")
        if path.log_prob == -math.inf:
            raise ValueError("path.log_prob is -inf; expected a possible path")
        states = path.full_indices
        indices = graph.arc_indices(states[:-1], states[1:]) - self.arc_slice.start
        return tuple(self.arcs[index] for index in indices[indices < len(self.arcs)].tolist())

    def get_output(self, path: Path) -> tuple[Hashable, ...]:
        """Return the labels that `path` writes, without epsilons. Errors are as for `get_arcs`."""
        return tuple(arc.output for arc in self.get_arcs(path) if arc.output is not None)

    @cached_property
    def _label_indices(self) -> dict[Hashable, int]:
        return {label: index for index, label in enumerate(self.labels)}

    @cached_property
    def _all_paths(self) -> Trellis:
        return Trellis(self._build_graph({}), [])

    def _build_graph(self, label_indices: Mapping[Hashable, int]) -> Graph:
        states = self.states or (0,)  # a graph needs a state
        return build_arc_graph(self.arcs, states, self.start, self.final, label_indices)

    def _match_labels(self, labels: Iterable[Hashable], name: str) -> list[Sequence[int]]:
        """Return, for each position, the indices of the labels that it matches."""
        values = to_label_list(labels, name)
        if not isinstance(values, Iterable) or isinstance(values, Mapping | set | frozenset):
            raise ValueError(f"{name} is {reprlib.repr(labels)}; expected a sequence of labels")
        matches: list[Sequence[int]] = []
        for position, label in enumerate(values):
            if label is None or not isinstance(label, Hashable):
                raise ValueError(
                    f"{name}[{position}] is {label!r}; expected a hashable label or MISSING"
                )
            index = self._label_indices.get(label)
            matches.append(
                range(len(self.labels)) if label is MISSING else () if index is None else (index,)
            )
        return matches

    @staticmethod
    def _encode(sequences: list[list[Sequence[int]]]) -> SparseScores:
        matches = list(chain.from_iterable(sequences))
        labels = np.fromiter(chain.from_iterable(matches), np.int64)
        return SparseScores(np.cumsum([0, *map(len, matches)]), labels, np.zeros(len(labels)))

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.arcs, self.start, self.final)

    def __repr__(self) -> str:
        return f"<WeightedAutomaton of {len(self.states):,} states, {len(self.arcs):,} arcs>"


def _parse_arc(index: int, fields: Any) -> Arc:
    if isinstance(fields, Arc):
        fields = fields[:5]
    if not isinstance(fields, tuple | list) or len(fields) not in (4, 5):
        raise ValueError(
            f"arcs[{index}] is {fields!r}; expected (source, target, label, log_weight), "
            "and optionally an output label"
        )
    source, target, label, log_weight = fields[:4]
    output = fields[4] if len(fields) == 5 else label
    try:
        hash((source, target, label, output))
    except TypeError:
        raise ValueError(
            f"arcs[{index}] is {fields!r}; expected hashable states and labels"
        ) from None
    return Arc(source, target, label, _parse_log_weight(log_weight, "arcs", index), output, index)


def _parse_log_weight(value: object, name: str, key: Hashable) -> float:
    if isinstance(value, float | Real) and float(value) < math.inf:
        return float(value)
    raise ValueError(
        f"{name}[{key!r}] has the log weight {value!r}; expected a finite number or minus infinity"
    )


def _parse_terminals(
    terminals: Terminals, name: str, known: Collection[Hashable]
) -> Mapping[Hashable, float]:
    values: Any = to_builtin(terminals, name)
    try:
        if not isinstance(values, Mapping):
            is_state = not isinstance(values, Collection) or isinstance(values, str | bytes)
            is_state = is_state or (isinstance(values, tuple | frozenset) and values in known)
            values = dict.fromkeys([values] if is_state else values, 0.0)
    except TypeError:
        raise ValueError(f"{name} is {reprlib.repr(terminals)}; expected hashable states") from None
    # A state need not be on an arc, but one of another type is a weight, a pair or a misspelling.
    for state in values:
        state_type = Integral if isinstance(state, Integral) else type(state)
        if known and state not in known and not any(isinstance(s, state_type) for s in known):
            raise ValueError(
                f"{name} names {state!r}, unlike the states of arcs such as {next(iter(known))!r}; "
                "expected a state, a list of states or {state: log weight}"
            )
    return frozendict({state: _parse_log_weight(w, name, state) for state, w in values.items()})
