"""Constraints on a path, as finite automata that read its states."""

import copy
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypedDict, Unpack
from weakref import WeakKeyDictionary

import numpy as np

from .._util.arrays import BoolArray, Int64Array
from .._util.validation import validate_int
from ..engine import REJECT, UNREAD, Problem, Topology, build_product
from ..errors import TooLargeError
from .graph import Graph
from .labels import Labels, resolve_labels, to_builtin

MAX_AUTOMATON_STATES = 200_000


class AutomatonOptions(TypedDict, total=False):
    """The keyword arguments that `Automaton`'s factory methods pass to its constructor."""

    labels: Labels
    reads_silent: bool


class _TransitionTable(NamedTuple):
    """A deterministic automaton over one graph's labels. Its initial state has index 0."""

    automaton_states: list[Hashable]
    label_indices: Int64Array
    """For each graph state, its column of `transitions`, or `UNREAD`."""
    transitions: Int64Array
    is_accepting: BoolArray


class _Snapshot(NamedTuple):
    graph: Graph
    table: _TransitionTable


@dataclass(frozen=True, eq=False)
class Automaton:
    """A finite automaton that reads the label of each emitting state of a path, in order.

    Its own states (*memories* in the manual) are any hashable values but None. `step`, `accepting`
    and `labels` are evaluated again by each `trellis.constrain(automaton)`.

    Args:
        start: The initial automaton state.
        step: `step[state][label]` or `step(state, label)` is the next automaton state. None, or no
            entry, rejects the path. In a mapping, a `set` is a nondeterministic choice; a path
            still counts once, however many runs accept it.
        accepting: The accepting automaton states, or a predicate. By default, all accept.
        labels: The label of each emitting state. By default, the state itself.
        reads_silent: Whether silent states are read too, each as its own name.
        mentions: Labels that the graph must have, so that a misspelt one is an error.

    Raises:
        ValueError: `start`, `step` or `accepting` has none of these forms.
    """

    start: Hashable
    step: Mapping[Any, Mapping[Any, object]] | Callable[[Any, Any], Hashable]
    accepting: Collection[Hashable] | Callable[[Any], bool] | None = None
    _: KW_ONLY
    labels: Labels = None
    reads_silent: bool = False
    mentions: Collection[Hashable] = ()
    _snapshot: _Snapshot | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        step, accepting = self.step, self.accepting
        for row in step.values() if isinstance(step, Mapping) else [{} if callable(step) else step]:
            if not isinstance(row, Mapping):
                raise ValueError(
                    f"step must be {{state: {{label: state}}}} or a function, but holds {row!r}"
                )
        if self.start is None or not isinstance(self.start, Hashable):
            raise ValueError(f"start must be hashable and not None, but is {self.start!r}")
        is_valid = isinstance(accepting, Collection | None) or callable(accepting)
        if isinstance(accepting, str) or not is_valid:
            raise ValueError(f"accepting must be a set of states or a function, not {accepting!r}")

    @classmethod
    def segments(cls, k: int, labels: Labels = None) -> Automaton:
        """Accept paths with exactly `k` runs of equal labels.

        Args:
            k: The number of runs.
            labels: The label of each emitting state.

        Returns:
            An automaton whose state is (runs so far, last label).

        Raises:
            ValueError: `k` is not a non-negative integer.
        """
        k = validate_int("k", k, 0)

        def step(state: tuple[int, Hashable], label: Hashable) -> Hashable:
            run_count = state[0] + (state[0] == 0 or state[1] != label)
            return (run_count, label) if run_count <= k else None

        return cls((0, None), step, lambda state: state[0] == k, labels=labels)

    @classmethod
    def visits(
        cls,
        label: Hashable,
        least: int = 0,
        most: int | None = None,
        **options: Unpack[AutomatonOptions],
    ) -> Automaton:
        """Accept paths that read `label` from `least` to `most` times.

        Args:
            label: The label to count.
            least: The minimum count.
            most: The maximum count, or None for no maximum.
            **options: `labels` and `reads_silent`, as in the constructor.

        Returns:
            An automaton whose state is the count, saturating at `least` if `most` is None.

        Raises:
            ValueError: The bounds are not integers with `0 <= least <= most`.
        """
        least = validate_int("least", least, 0)
        most = None if most is None else validate_int("most", most, least)

        def step(count: int, next_label: Hashable) -> int | None:
            count += next_label == label
            return min(count, least) if most is None else count if count <= most else None

        return cls(0, step, lambda count: count >= least, mentions=[label], **options)

    @classmethod
    def min_duration(cls, length: int, labels: Labels = None) -> Automaton:
        """Accept paths in which every run of equal labels has at least `length` positions.

        Args:
            length: The minimum run length.
            labels: The label of each emitting state.

        Returns:
            An automaton whose state is (positions that the current run still needs, its label).

        Raises:
            ValueError: `length` is not a positive integer.
        """
        length = validate_int("length", length)

        def step(state: tuple[Any, ...], label: Hashable) -> Hashable:
            if state[1:] == (label,):
                return max(state[0] - 1, 0), label
            return None if state[0] else (length - 1, label)

        return cls((0,), step, lambda state: state[0] == 0, labels=labels)

    @classmethod
    def containing(
        cls, pattern: Iterable[Hashable], **options: Unpack[AutomatonOptions]
    ) -> Automaton:
        """Accept paths whose labels contain `pattern` as a contiguous subsequence.

        Args:
            pattern: The labels to match, in order.
            **options: `labels` and `reads_silent`, as in the constructor.

        Returns:
            An automaton whose state is the length of the matched prefix of `pattern`.
        """
        pattern = tuple(to_builtin(pattern, "pattern"))
        step = _build_matcher(pattern, len(pattern))
        return cls(0, step, {len(pattern)}, mentions=pattern, **options)

    @classmethod
    def avoiding(
        cls, pattern: Iterable[Hashable], **options: Unpack[AutomatonOptions]
    ) -> Automaton:
        """Accept paths whose labels do not contain `pattern` as a contiguous subsequence.

        Args:
            pattern: The labels to match, in order.
            **options: `labels` and `reads_silent`, as in the constructor.

        Returns:
            An automaton whose state is the length of the matched prefix of `pattern`.
        """
        pattern = tuple(to_builtin(pattern, "pattern"))
        step = _build_matcher(pattern, None)
        return cls(0, step, range(len(pattern)), mentions=pattern, **options)

    def freeze(self, graph: Graph) -> Automaton:
        """Evaluate `step`, `accepting` and `labels` once, to constrain many trellises alike.

        Args:
            graph: The graph of the trellises to constrain.

        Returns:
            A copy that, on `graph`, ignores later edits to whatever those three read.

        Raises:
            ValueError: The automaton reads a label that `graph` does not have.
            TooLargeError: It has over 200,000 reachable states.
        """
        frozen = copy.copy(self)
        object.__setattr__(frozen, "_snapshot", _Snapshot(graph, self._tabulate(graph)))
        return frozen

    @property
    def first_memory(self) -> Hashable:
        """The initial state after determinization: `start`, or its set if `step` has choices."""
        if self._snapshot is not None:
            return self._snapshot.table.automaton_states[0]
        return frozenset([self.start]) if self._has_choices() else self.start

    def applied_to(self, graph: Graph, problem: Problem) -> Problem:
        """Return the engine's `problem` over `graph`, restricted to the accepted paths."""
        table, base = self._tabulate(graph), problem.topology
        cached_table, result, names = self._products.get(base, (None, None, None))
        # The product depends only on the topology and the table's arrays, so it cannot be stale.
        if cached_table is None or not all(map(np.array_equal, table[1:], cached_table[1:])):
            columns = table.label_indices
            columns = (
                columns if base.base_state_indices is None else columns[base.base_state_indices]
            )
            result = build_product(base, columns, table.transitions, table.is_accepting)
        topology, state_indices, automaton_indices = result
        if table is not cached_table or problem.product_names is not None:
            base_names = problem.product_names or graph.names
            pairs = zip(state_indices.tolist(), automaton_indices.tolist(), strict=True)
            names = [(base_names[i], table.automaton_states[j]) for i, j in pairs]
            self._products[base] = table, result, names
        return replace(problem, topology=topology, product_names=names)

    @cached_property
    def _products(self) -> WeakKeyDictionary[Topology, Any]:
        return WeakKeyDictionary()

    def _has_choices(self) -> bool:
        return any(isinstance(target, set) for _, target in self._get_entries())

    def _get_entries(self) -> list[tuple[Hashable, object]]:
        """Return each (label, target) of `step`, if it is a mapping."""
        rows = self.step.values() if isinstance(self.step, Mapping) else ()
        return [entry for row in rows for entry in row.items()]

    def _tabulate(self, graph: Graph) -> _TransitionTable:
        if self._snapshot is not None and self._snapshot.graph is graph:
            return self._snapshot.table
        alphabet, codes = resolve_labels(graph, self.labels)
        silent_codes = np.full(len(graph.silent_states), UNREAD)
        if self.reads_silent and graph.factorization is None:
            silent_codes = np.arange(len(silent_codes)) + len(alphabet)
            alphabet += graph.silent_states
        known_labels = set(alphabet)
        for label in (*self.mentions, *(label for label, _ in self._get_entries())):
            if label not in known_labels:
                hint = "; it is silent, so set reads_silent" if label in graph.silent_states else ""
                raise ValueError(f"the automaton reads {label!r}, which is not a label{hint}")
        initial_state, step, accepts = self._determinize()
        states, transitions = _explore_states(initial_state, step, alphabet)
        is_accepting = np.fromiter(map(accepts, states), bool, len(states))
        return _TransitionTable(states, np.append(codes, silent_codes), transitions, is_accepting)

    def _determinize(self) -> tuple[Hashable, Callable[..., Any], Callable[..., bool]]:
        """Return the initial state, `step` and `accepting`, after any subset construction."""
        rows: Any = self.step
        accepting = (lambda _: True) if self.accepting is None else self.accepting
        accepts = accepting if callable(accepting) else accepting.__contains__
        step = rows if callable(rows) else lambda state, label: rows.get(state, {}).get(label)

        def step_subset(states: frozenset[Hashable], label: Hashable) -> Hashable:
            targets = (step(state, label) for state in states)
            choices = (target if isinstance(target, set) else {target} for target in targets)
            return frozenset().union(*choices) - {None} or None

        if self._has_choices():
            return frozenset([self.start]), step_subset, lambda states: any(map(accepts, states))
        return self.start, step, accepts

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_products"}


def _explore_states(
    initial_state: Hashable, step: Callable[..., Any], alphabet: Sequence[Hashable]
) -> tuple[list[Hashable], Int64Array]:
    """Return the reachable states, breadth first, and an array (states, labels) of transitions."""
    states, indices, transitions = [initial_state], {None: REJECT, initial_state: 0}, []
    for state in states:
        for label in alphabet:
            target = step(state, label)
            try:
                index = indices.setdefault(target, len(states))
            except TypeError:
                raise ValueError(
                    f"step({state!r}, {label!r}) is {target!r}; expected a hashable value"
                ) from None
            if index == len(states):
                states.append(target)
            transitions.append(index)
        if len(states) > MAX_AUTOMATON_STATES:
            raise TooLargeError(
                f"step reaches over {MAX_AUTOMATON_STATES:,} memories (automaton states); "
                "expected at most that many"
            )
    return states, np.array(transitions, np.int64).reshape(len(states), len(alphabet))


def _build_matcher(pattern: Sequence[Hashable], on_match: int | None) -> Callable[..., int | None]:
    """Return the Knuth-Morris-Pratt step function. A complete match leads to `on_match`."""
    rows: list[dict[Hashable, int]] = []  # transitions to 0 are implicit, so the size is linear
    fallback = 0
    for prefix_length, label in enumerate(pattern):
        fallback_row = rows[fallback] if rows else {}
        rows.append(fallback_row | {label: prefix_length + 1})
        fallback = fallback_row.get(label, 0)

    def step(prefix_length: int, label: Hashable) -> int | None:
        if prefix_length < len(rows):
            prefix_length = rows[prefix_length].get(label, 0)
        return on_match if prefix_length == len(rows) else prefix_length

    return step
