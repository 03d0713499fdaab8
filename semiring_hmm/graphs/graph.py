"""A weighted graph of emitting and silent states."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._util.arrays import (
    Float64Array,
    Int32Array,
    IntArray,
    ObjectArray,
    group_by,
    make_read_only,
    to_int_array,
    to_numeric_array,
)
from .._util.display import model_html
from .._util.mappings import Row, Table
from .._util.markers import END, START, Marker
from .._util.weights import validate_log_weights, validate_weights
from ..engine import ONE, Topology, Weights
from ..semiring import Label
from .factored import read_structure, weigh_arcs
from .factorizations import Factorization
from .routes import expand_graph
from .structures import Kronecker, LowRank, Structure

type Transitions = Mapping[Label, Mapping[Label, SupportsFloat]]
"""`transitions[source][target]` is the weight of an arc."""


class SparseMatrix(Protocol):
    """A SciPy sparse array or matrix."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def tocoo(self, copy: bool = ...) -> Any: ...


class Graph:
    """States joined by arcs of any non-negative weight. Immutable.

    States are numbered in the order of `states`: emitting ones, then silent ones. START and END
    come next, as `start_index` and `end_index`. Arc `i` goes from `sources[i]` to
    `targets[i]` with `weights[i]`. An arc given with weight zero is left out.
    With no arc into END, a path may stop in any emitting state.

    Args:
        transitions: `transitions[source][target]` is a weight. It needs a row for START.
        emitting: The states that emit. The others are silent.
        log: The weights are natural logarithms, of any size.

    Raises:
        ValueError: A state is unknown, or a weight is negative, infinite or NaN.
    """

    states: tuple[Label, ...]
    """Emitting states, and then silent ones."""
    emitting_states: tuple[Label, ...]
    """The states that emit: the columns of scores and posteriors."""
    sources: Int32Array
    """Shape (arcs,): the index in `names` of each arc's source."""
    targets: Int32Array
    """Shape (arcs,): the index in `names` of each arc's target."""
    weights: Float64Array
    """Shape (arcs,): each arc's weight."""
    exact_weights: ObjectArray | None
    """The weights as Fractions, if every one was given as an integer or a Fraction."""
    labels: Int32Array
    """For each emitting state, which label of a `SparseScores` scores it."""
    _given_logs: Float64Array | None = None
    factorization: Factorization | None = None
    """If it is built from a structure: how its silent states stand for that."""
    has_end: bool
    """Whether an arc enters END."""

    def __init__(
        self,
        transitions: Transitions,
        emitting: Iterable[Hashable],
        *,
        log: bool = False,
    ) -> None:
        if not isinstance(transitions, Mapping):
            raise ValueError(
                f"transitions is a {type(transitions).__name__}; expected a mapping from each "
                "state to its row (for arrays, use from_arrays)"
            )
        for state, row in transitions.items():
            if not isinstance(row, Mapping):
                raise ValueError(
                    f"transitions[{state!r}] is a {type(row).__name__}; expected a mapping "
                    "from states to weights"
                )
        if START not in transitions:
            raise ValueError("transitions has no row for START (the marker semiring_hmm.START)")
        if transitions.get(END):
            raise ValueError("END cannot have transitions")
        emitting = tuple(emitting)
        targets = [target for row in transitions.values() for target in row]
        mentioned = dict.fromkeys([*transitions, *targets])
        for state in emitting:
            if state not in mentioned:
                raise ValueError(f"unknown state {state!r}: it emits, but is in no transition")
        others = {START, END, *emitting}
        states = (*emitting, *(state for state in mentioned if state not in others))
        numbers = {state: number for number, state in enumerate((*states, START, END))}
        sources = np.repeat([numbers[s] for s in transitions], list(map(len, transitions.values())))
        weights = [weight for row in transitions.values() for weight in row.values()]
        self._build(states, len(emitting), sources, [numbers[t] for t in targets], weights, log)

    @classmethod
    def from_arrays(
        cls,
        start: ArrayLike,
        transitions: ArrayLike | SparseMatrix | Structure,
        end: ArrayLike | None = None,
        *,
        states: Sequence[Hashable] | None = None,
        silent: int = 0,
        log: bool = False,
    ) -> Graph:
        """Build a graph from a square matrix.

        Args:
            start: Shape (states,): the weights from START.
            transitions: Shape (states, states), dense or scipy-sparse. Or a `LowRank` or a
                `Kronecker`, which adds the silent states of its factored graph.
            end: Shape (states,): the weights into END. By default a path may stop anywhere.
            states: Their names; by default, their indices.
            silent: How many of the last states do not emit.
            log: The weights are natural logarithms. An entry absent from a sparse matrix is no arc.

        Raises:
            ValueError: A shape or a weight is invalid.
        """
        count = len(to_numeric_array(start, "start", (None,)))
        if isinstance(transitions, Structure):
            if silent or log:
                name = f"silent is {silent}" if silent else "log is True"
                raise ValueError(f"{name}; with a structure, expected silent=0 and log=False")
            return cls.from_factorization(*weigh_arcs(transitions, count), start, end, states)
        if hasattr(transitions, "tocoo"):
            matrix = transitions.tocoo(copy=True)
            if (shape := matrix.shape) != (count, count):
                raise ValueError(f"transitions has shape {shape}; expected {(count, count)}")
            matrix.sum_duplicates()
            sources, targets, weights = matrix.row, matrix.col, matrix.data
        else:
            weights = to_numeric_array(transitions, "transitions", (count, count)).ravel()
            numbers = np.arange(count, dtype=np.int32)
            sources, targets = np.repeat(numbers, count), np.tile(numbers, count)
        return cls.from_arcs(
            sources, targets, weights, start=start, end=end, states=states, silent=silent, log=log
        )

    @classmethod
    def from_factorization(
        cls,
        factorization: Factorization,
        arcs: tuple[IntArray, IntArray, ArrayLike],
        start: ArrayLike,
        end: ArrayLike | None,
        states: Sequence[Hashable] | None,
        labels: ArrayLike | None = None,
    ) -> Graph:
        """For `from_arrays`: `from_arcs`, with the hidden states after the emitting `states`."""
        count, silent = factorization.state_count, factorization.hidden_count
        if len(names := tuple(range(count) if states is None else states)) != count:
            raise ValueError(f"states has {len(names)} names; expected {count}")
        zeros = np.zeros(silent, np.int8)
        graph = cls.from_arcs(
            *arcs,
            start=np.append(to_numeric_array(start, "start", (count,)), zeros),
            end=None if end is None else np.append(to_numeric_array(end, "end", (count,)), zeros),
            states=[*names, *map(factorization.get_hidden_name, range(silent))],
            silent=silent,
            labels=labels,
        )
        graph.__dict__["factorization"] = factorization
        return graph

    @classmethod
    def from_arcs(
        cls,
        sources: ArrayLike,
        targets: ArrayLike,
        weights: ArrayLike,
        *,
        start: ArrayLike,
        end: ArrayLike | None = None,
        states: Sequence[Hashable] | None = None,
        silent: int = 0,
        labels: ArrayLike | None = None,
        log: bool = False,
    ) -> Graph:
        """Build a graph from lists of arcs between state indices.

        Args:
            sources: Shape (arcs,).
            targets: Shape (arcs,).
            weights: Shape (arcs,).
            start: Shape (states,): the weights from START.
            end: Shape (states,): the weights into END. By default a path may stop anywhere.
            states: Their names; by default, their indices.
            silent: How many of the last states do not emit.
            labels: Shape (emitting states,): the label of `SparseScores`, or the column of scores
                given `by_label`, that scores each state. By default, its own index.
            log: The weights are natural logarithms.

        Raises:
            ValueError: A shape, an index or a weight is invalid, or an arc is given twice.
        """
        start = to_numeric_array(start, "start", (None,))
        count = len(start)
        states = tuple(range(count) if states is None else states)
        if len(states) != count:
            raise ValueError(
                f"states has {len(states)} names; expected {count}, the length of start"
            )
        if not 0 <= silent <= count:
            raise ValueError(f"silent is {silent}; expected 0 to {count}, the number of states")
        ends = to_int_array(sources, "sources"), to_int_array(targets, "targets")
        weights = to_numeric_array(weights, "weights", (None,))
        if not len(ends[0]) == len(ends[1]) == len(weights):
            raise ValueError(
                f"sources, targets and weights have lengths {len(ends[0])}, {len(ends[1])} and "
                f"{len(weights)}; expected equal lengths"
            )
        for name, numbers in zip(("sources", "targets"), ends, strict=True):
            if len(numbers) and not 0 <= numbers.min() <= numbers.max() < count:
                index = np.argmax((numbers < 0) | (numbers >= count))
                raise ValueError(f"{name}[{index}] is {numbers[index]}; expected 0 to {count - 1}")
        keys = ends[0].astype(np.int64) * count + ends[1].astype(np.int64, copy=False)
        if (keys[1:] <= keys[:-1]).any():
            keys.sort()
            if len(repeated := keys[1:][keys[1:] == keys[:-1]]):
                source, target = divmod(int(repeated[0]), count)
                raise ValueError(f"the arc {states[source]!r} -> {states[target]!r} is given twice")
        indices = np.arange(count, dtype=np.int32)
        parts = [(np.full_like(indices, count), indices, start), (*ends, weights)]
        if end is not None:
            parts.append(
                (indices, np.full_like(indices, count + 1), to_numeric_array(end, "end", (count,)))
            )
        columns = [
            [array for array in column if len(array)] or column
            for column in zip(*parts, strict=True)
        ]
        graph = object.__new__(cls)
        sources, targets, weights = map(np.concatenate, columns)
        graph._build(states, count - silent, sources, targets, weights, log)
        if labels is not None:
            labels = to_int_array(labels, "labels")
            if (
                len(labels) != count - silent
                or not 0 <= labels.min(initial=0) <= labels.max(initial=0) < 2**31
            ):
                raise ValueError(
                    f"labels is {labels}; expected a non-negative int32 for each of "
                    f"{count - silent} emitting states"
                )
            graph.__dict__["labels"] = make_read_only(labels.astype(np.int32))
        return graph

    def _build(
        self,
        states: tuple[Label, ...],
        emitting_count: int,
        sources: ArrayLike,
        targets: ArrayLike,
        weights: NDArray[Any] | Sequence[SupportsFloat],
        log: bool,
    ) -> None:
        self.states, self.emitting_states = states, states[:emitting_count]
        if len(self._indices) != len(states) + 2:
            repeated = next(s for i, s in enumerate(states) if self._indices[s] != i)
            problem = (
                "cannot emit or name a state" if isinstance(repeated, Marker) else "is listed twice"
            )
            raise ValueError(f"{repeated!r} {problem}")
        self.sources, self.targets = np.asarray(sources, np.int32), np.asarray(targets, np.int32)
        floats, fractions, logs = self._read_weights(weights, log)
        is_present = (
            logs > -np.inf
            if logs is not None
            else floats > 0
            if fractions is None
            else fractions > 0
        )
        if not is_present.all():
            self.sources, self.targets = self.sources[is_present], self.targets[is_present]
            floats = floats[is_present]
            fractions = None if fractions is None else fractions[is_present]
            logs = None if logs is None else logs[is_present]
        if (self.targets == self.start_index).any():
            arc = int(np.argmax(self.targets == self.start_index))
            raise ValueError(f"{self._describe_arc(arc)} leads into START")
        self.weights, self.exact_weights, self._given_logs = floats, fractions, logs
        self.labels = np.arange(emitting_count, dtype=np.int32)
        self.has_end = bool((self.targets == self.end_index).any())
        for array in (self.sources, self.targets, self.labels, floats, fractions, logs):
            if array is not None:
                make_read_only(array)

    def with_weights(self, weights: ArrayLike, *, log: bool = False) -> Graph:
        """Return the same arcs with new weights. An arc of weight zero stays listed.

        Args:
            weights: Shape (arcs,), in the order of `arcs`.
            log: They are natural logarithms.

        Returns:
            A graph that shares this one's states, arcs and labels.

        Raises:
            ValueError: The shape differs, or a weight is negative, infinite or NaN.
        """
        graph = object.__new__(Graph)
        graph.__dict__.update(self.__dict__, topology=self.topology)
        for stale in ("arc_weights", "transitions", "_counts_semiring"):
            graph.__dict__.pop(stale, None)
        floats, fractions, logs = self._read_weights(
            to_numeric_array(weights, "weights", (self.n_arcs,)), log
        )
        graph.__dict__.update(weights=floats, exact_weights=fractions, _given_logs=logs)
        return graph

    def _read_weights(
        self, weights: NDArray[Any] | Sequence[SupportsFloat], log: bool
    ) -> tuple[Float64Array, ObjectArray | None, Float64Array | None]:
        """Return the weights as floats, as Fractions if exact, and as logarithms if `log`."""
        if not log:
            return *validate_weights(weights, self._describe_arc), None
        logs = validate_log_weights(weights, self._describe_arc)
        with np.errstate(over="ignore", under="ignore"):
            return make_read_only(np.exp(logs)), None, logs

    @property
    def structure(self) -> LowRank | Kronecker | None:
        """The structure that it was built from, at the current weights; or None."""
        return read_structure(self)

    def to_dense(self) -> Graph:
        """Return the graph of `structure.to_dense()`, or this graph if it has no structure.

        Raises:
            TooLargeError: The matrix cannot fit in memory.
        """
        return self if self.factorization is None else expand_graph(self)

    @property
    def log_weights(self) -> Float64Array:
        """Shape (arcs,): the logarithms of `weights`, accurate at any range."""
        return make_read_only(self.arc_weights.logs)

    @property
    def silent_states(self) -> tuple[Label, ...]:
        """The states that do not emit."""
        return self.states[len(self.emitting_states) :]

    @property
    def start_index(self) -> int:
        """The index of START in `names`."""
        return len(self.states)

    @property
    def end_index(self) -> int:
        """The index of END in `names`."""
        return len(self.states) + 1

    @property
    def n_arcs(self) -> int:
        """The number of arcs."""
        return len(self.sources)

    @cached_property
    def n_labels(self) -> int:
        """One more than the highest of `labels`."""
        return int(self.labels.max(initial=-1)) + 1

    @cached_property
    def names(self) -> tuple[Label, ...]:
        """`states`, and then START and END."""
        return (*self.states, START, END)

    @cached_property
    def arcs(self) -> tuple[tuple[Label, Label], ...]:
        """Each arc's (source, target), by name."""
        return tuple(zip(self.named(self.sources), self.named(self.targets), strict=True))

    @cached_property
    def transitions(self) -> Table:
        """`transitions[source][target]`. An absent arc reads 0."""
        return self.by_arc(self.weights if self.exact_weights is None else self.exact_weights)

    def by_arc(self, values: NDArray[Any]) -> Table:
        """Return `values`, of shape (arcs,), as a table like `transitions`."""

        def make_row(source: Hashable) -> Row:
            order, starts = self._by_source
            arcs = order[starts[self._indices[source]] : starts[self._indices[source] + 1]]
            entries = zip(self.named(self.targets[arcs]), values[arcs].tolist(), strict=True)
            return Row(dict(entries), self._indices)

        return Table((START, *self.states), make_row)

    def named(self, indices: IntArray) -> tuple[Label, ...]:
        """Return the item of `names` at each of `indices`."""
        return tuple(self._name_array.take(indices).tolist())

    def index(self, state: Hashable) -> int:
        """Return the index of `state` in `names`, or raise `ValueError` if it is unknown."""
        try:
            return self._indices[state]
        except KeyError, TypeError:
            raise ValueError(f"unknown state {state!r}") from None

    def arc_index(self, source: Hashable, target: Hashable) -> int:
        """Return the index in `arcs` of `source` -> `target`, or raise `ValueError` if absent."""
        arc = int(
            self.arc_indices(np.array([self.index(source)]), np.array([self.index(target)]))[0]
        )
        if arc < 0:
            raise ValueError(f"there is no arc {source!r} -> {target!r}")
        return arc

    def arc_indices(self, sources: IntArray, targets: IntArray) -> IntArray:
        """Return the arc between each pair of state indices, or -1."""
        return np.maximum(self.topology.find_arcs(sources, targets), -1)

    def has_same_arcs(self, other: Graph) -> bool:
        """Return whether `other` has the same states, and the same arcs in the same order."""
        if self.topology is other.topology:
            return True
        return (
            self.states == other.states
            and np.array_equal(self.sources, other.sources)
            and np.array_equal(self.targets, other.targets)
        )

    @cached_property
    def topology(self) -> Topology:
        """For the engine: the arcs, with those that let a path stop if there is no END."""
        count, silent_count = len(self.emitting_states), len(self.silent_states)
        sources, targets, arcs = self.sources, self.targets, np.arange(self.n_arcs, dtype=np.int32)
        if not self.has_end:
            stops = np.append(np.arange(count), self.start_index).astype(np.int32)
            sources = np.append(sources, stops)
            targets = np.append(targets, np.full_like(stops, self.end_index))
            arcs = np.append(arcs, np.full_like(stops, ONE))
        return Topology(count, silent_count, sources, targets, arcs)

    @cached_property
    def arc_weights(self) -> Weights:
        """For the engine: the weights, with the states that they join."""
        count = len(self.emitting_states)
        return Weights(
            self.names,
            count,
            self.sources,
            self.targets,
            self.weights,
            self.exact_weights,
            self._given_logs,
        )

    @cached_property
    def _indices(self) -> dict[Any, int]:
        return {state: number for number, state in enumerate(self.names)}

    @cached_property
    def _name_array(self) -> NDArray[np.object_]:
        return np.fromiter(self.names, object, len(self.names))

    @cached_property
    def _by_source(self) -> tuple[NDArray[Any], NDArray[Any]]:
        return group_by(self.sources, len(self.names))

    def _describe_arc(self, arc: int) -> str:
        return f"the arc {self.names[self.sources[arc]]!r} -> {self.names[self.targets[arc]]!r}"

    def __setattr__(self, name: str, value: object) -> None:
        if "has_end" in self.__dict__:  # the last attribute that construction sets
            raise AttributeError("a Graph is immutable; with_weights makes a changed copy")
        object.__setattr__(self, name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Graph.__annotations__}  # without the caches

    def __repr__(self) -> str:
        counts = (
            f"{len(self.emitting_states):,} emitting and {len(self.silent_states):,} silent states"
        )
        return f"<Graph of {counts}, {self.n_arcs:,} arcs>"

    def _repr_html_(self) -> str:
        return model_html(self)
