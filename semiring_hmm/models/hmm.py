"""Hidden Markov models: a graph whose rows sum to one, and emissions."""

from collections.abc import Mapping, Sized
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, SupportsFloat, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._util.arrays import Float64Array, Int64Array, IntArray, make_read_only
from .._util.display import model_html
from .._util.mappings import Table
from .._util.markers import END
from .._util.memory import require_memory
from .._util.validation import Seed, make_rng, validate_int
from .._util.weights import require_unit_sums
from ..emissions import Categorical, Family
from ..emissions.covariates import parse_covariates, require_aligned, require_present
from ..emissions.estimation import Rule, Rules, estimate_distributions
from ..emissions.observations import SequenceLike, Sequences
from ..graphs.factored import find_tied_arcs, normalize_hidden_states
from ..graphs.graph import Graph, SparseMatrix
from ..graphs.structures import Kronecker, LowRank, Structure
from ..semirings import Counts
from ..trellis import Batch, Trellis
from ..trellis.path import Path, PathSet
from ..trellis.scoring import score_paths
from .chain import compute_emitting_chain
from .sampling import sample_walks, sample_walks_of_length
from .transition_regression import TransitionRegression, find_boundaries_after

type ProbabilityTable = Mapping[Any, Mapping[Any, SupportsFloat]]
"""`table[row][column]`, with any hashable keys."""


class Sample(NamedTuple):
    """A sequence drawn from a model, and the path that emitted it."""

    observations: NDArray[Any]
    """Symbols (positions,), or numbers (positions, features)."""
    path: Path
    """The true path."""


class HMM[F: Family = Any]:
    """An immutable hidden Markov model, with silent states anywhere.

    A state with no emissions is silent. With no arc into END, any emitting state may be last.
    A row of floats whose sum is within 3e-4 of one is accepted, and normalised.

    Args:
        transitions: `transitions[source][target]` is a probability. There is a row for START.
        emissions: `emissions[state][symbol]` is a probability.

    Raises:
        ValueError: A state is unknown, a probability is invalid or a row does not sum to one.
    """

    graph: Graph
    """The states and arcs."""
    family: F
    """The emission distributions of `emitting_states`, in that order."""
    transition_regression: TransitionRegression | None = None
    """If set, it gives the transition probabilities, and `graph` only says which arcs exist."""

    def __init__(self, transitions: ProbabilityTable, emissions: ProbabilityTable) -> None:
        if not isinstance(emissions, Mapping):
            raise ValueError(
                f"emissions must map each state to its row, not be a {type(emissions).__name__}; "
                "for arrays use from_arrays"
            )
        graph = Graph(transitions, emissions)
        for source, row in transitions.items():
            for target in row:
                if target not in transitions and target is not END:
                    raise ValueError(
                        f"unknown state {target!r}: {source!r} leads to it, "
                        "and it has no transitions"
                    )
        self._initialize(graph, Categorical.from_rows(emissions))

    @classmethod
    def from_arrays[G: Family = Categorical](
        cls,
        start: ArrayLike,
        transitions: ArrayLike | SparseMatrix | Structure,
        emissions: G | ArrayLike,
        end: ArrayLike | None = None,
    ) -> HMM[G]:
        """Build a model with states 0, 1, and so on.

        Args:
            start: Shape (states,).
            transitions: Shape (states, states), dense or scipy-sparse; a `LowRank`; a `Kronecker`.
            emissions: A family, or probabilities (states, symbols) for symbols 0, 1, and so on.
            end: Shape (states,). The probability of END after each state.

        Returns:
            The model. It holds copies of the arrays.

        Raises:
            ValueError: A shape or a probability is invalid, or a row does not sum to one.
        """
        family: Any = emissions if isinstance(emissions, Family) else Categorical(emissions)
        return cls.from_graph(Graph.from_arrays(start, transitions, end), family)

    @classmethod
    def from_graph[G: Family](cls, graph: Graph, family: G) -> HMM[G]:
        """Build a model from a graph and the emissions of its emitting states.

        Args:
            graph: Each state's arcs sum to one.
            family: A distribution for each of `graph.emitting_states`. It becomes immutable.

        Returns:
            The model.

        Raises:
            ValueError: A row does not sum to one, or the numbers of states differ.
        """
        model: HMM[Any] = object.__new__(cls)
        model._initialize(graph, family)
        return model

    def _initialize(self, graph: Graph, family: Family) -> None:
        if not isinstance(graph, Graph):
            raise ValueError(f"expected a Graph, not {type(graph).__name__}")
        if not isinstance(family, Family):
            raise ValueError(f"expected a Family, such as Gaussian, not {type(family).__name__}")
        if family.n_states != (expected := len(graph.emitting_states)):
            raise ValueError(
                f"emissions has shape for {family.n_states} states, but {expected} emit"
            )
        graph = normalize_hidden_states(graph)
        if graph.exact_weights is None:
            sums = np.bincount(graph.sources, graph.weights, graph.end_index)
        else:
            sums = np.zeros(graph.end_index, object)
            np.add.at(sums, graph.sources, graph.exact_weights)
        if graph.factorization is not None:  # an unused hub may have no arcs
            sums[len(graph.emitting_states) : graph.start_index] = 1
        names = graph.names
        divisors = require_unit_sums(sums, lambda row: f"the transitions of state {names[row]!r}")
        if divisors is not None:
            graph = graph.with_weights(graph.weights / divisors[graph.sources])
        self.__setstate__({"graph": graph, "family": family})

    @property
    def states(self) -> tuple[Any, ...]:
        """The emitting states, then the silent ones."""
        return self.graph.states

    @property
    def emitting_states(self) -> tuple[Any, ...]:
        """The states that emit, in the order of the family's rows."""
        return self.graph.emitting_states

    @property
    def silent_states(self) -> tuple[Any, ...]:
        """The states that do not emit, apart from START and END."""
        return self.graph.silent_states

    @property
    def symbols(self) -> tuple[Any, ...]:
        """The alphabet. Only a model with categorical emissions has this attribute."""
        return self._get_categorical().symbols

    @cached_property
    def transitions(self) -> Table:
        """The read-only table `transitions[source][target]`. An absent arc reads 0.

        With a `structure`, it is the table of `to_dense()`.
        """
        return self.graph.to_dense().transitions

    @cached_property
    def emissions(self) -> Table:
        """The read-only table `emissions[state][symbol]`, for categorical emissions only."""
        return self._get_categorical().make_table(self.emitting_states)

    @property
    def transition_matrix(self) -> Float64Array:
        """The probability of each next emitting state, as (emitting states, emitting states).

        Routes through silent states are summed. A row is short of one by the probability of END.

        Raises:
            ValueError: The transitions depend on covariates; see `fix_transition_covariates`.
        """
        if self.transition_regression is not None:
            raise ValueError(
                "this model's transitions depend on covariates; "
                "use model.fix_transition_covariates(values) for the chain at given values"
            )
        return self._chain[:-1]

    @property
    def structure(self) -> LowRank | Kronecker | None:
        """The structure of `transition_matrix`, if the model was built or trained from one."""
        return self.graph.structure

    def to_dense(self) -> HMM[F]:
        """Return the same model with no structure: with an arc for each pair of states.

        Raises:
            TooLargeError: The matrix cannot fit in memory.
        """
        graph = self.graph.to_dense()
        return self if graph is self.graph else HMM.from_graph(graph, self.family)

    @property
    def start_probabilities(self) -> Float64Array:
        """The probability that each emitting state is the first, as (emitting states,).

        Raises:
            ValueError: The start depends on covariates; see `fix_transition_covariates`.
        """
        if self.transition_regression and self.transition_regression.has_stationary_start:
            return self.transition_matrix  # raises
        return np.asarray(self._chain[-1])

    @cached_property
    def _chain(self) -> Float64Array:
        return make_read_only(compute_emitting_chain(self.graph))

    def with_transition_regression(self, regression: TransitionRegression | None) -> HMM[F]:
        """Return a model whose transitions follow `regression`; or `graph`, if that is None.

        Raises:
            ValueError: The numbers of states differ, or the model has silent states or END.
        """
        if regression is not None:
            if not isinstance(regression, TransitionRegression):
                raise ValueError(f"regression is {regression!r}; expected a TransitionRegression")
            regression.check_graph(self.graph)
        model: HMM[F] = object.__new__(type(self))
        model.__setstate__(self.__getstate__() | {"transition_regression": regression})
        return model

    def fix_transition_covariates(self, values: ArrayLike | Mapping[str, float]) -> HMM[F]:
        """Return the model with the constant transitions that hold at these covariates.

        Args:
            values: Shape (covariates,), a number for one covariate, or `{column: number}`.

        Raises:
            ValueError: The transitions do not depend on covariates, or `values` is invalid.
        """
        if self.transition_regression is None:
            raise ValueError("this model's transitions do not depend on covariates")
        return HMM.from_graph(self.transition_regression.fix_graph(self.graph, values), self.family)

    def _get_categorical(self) -> Categorical:
        if not hasattr(self.family, "symbols"):
            raise AttributeError(f"{self.family!r} has no table of symbols; read model.family")
        return cast(Categorical, self.family)

    def trellis(
        self,
        sequence: SequenceLike,
        *,
        covariates: SequenceLike | None = None,
        transition_covariates: SequenceLike | None = None,
        copy: bool | None = None,
    ) -> Trellis:
        """Unroll the model over one sequence.

        Args:
            sequence: Symbols (positions,), or numbers (positions, features), as a string, list,
                array, tensor or data frame. MISSING, None and NaN mark a missing value.
            covariates: Shape (positions, covariates), if the emissions depend on any.
            transition_covariates: The same, for the transitions. Row t drives t -> t + 1.
            copy: By default the trellis has its own copy, unless `sequence` is an `np.memmap`.
                False shares an array that needs no encoding; it must then stay unchanged.

        Returns:
            The trellis of all paths that emit `sequence`.

        Raises:
            ValueError: The shape or an observation is invalid.
        """
        observations, has_missing = self.family.encode(sequence, copy)
        lengths, tables = np.array([len(observations)]), _wrap(covariates)
        transition_tables = _wrap(transition_covariates)
        if tables or transition_tables:
            require_aligned([sequence], tables, transition_tables)
        observations = self.family.attach_covariates(observations, lengths, tables)
        trellis = Trellis(self.graph, self.family.make_scores(observations, has_missing))
        trellis.model = self
        table = self.parse_transition_covariates(transition_tables, lengths)
        return self.apply_transition_covariates(trellis, table)

    def batch(
        self,
        sequences: Sequences,
        *,
        covariates: Sequences | None = None,
        transition_covariates: Sequences | None = None,
        copy: bool | None = None,
    ) -> Batch:
        """Unroll the model over several sequences, of any lengths.

        Args:
            sequences: A list of sequences, or an array whose first axis indexes them.
            covariates: For each sequence, what `trellis` takes.
            transition_covariates: For each sequence, what `trellis` takes.
            copy: As for `trellis`. A list of several arrays is always copied, to concatenate it.

        Returns:
            The batch of their trellises.

        Raises:
            ValueError: A shape or an observation is invalid.
        """
        observations, has_missing, lengths = self.family.encode_many(sequences, copy)
        require_aligned(sequences, covariates, transition_covariates)
        observations = self.family.attach_covariates(observations, lengths, covariates)
        batch = Batch(self.graph, self.family.make_scores(observations, has_missing), lengths)
        batch.model = self
        table = self.parse_transition_covariates(transition_covariates, lengths)
        return self.apply_transition_covariates(batch, table)

    def reestimate(self, counts: Counts) -> HMM[F]:
        """Return the model that maximises the likelihood of `counts`: the M-step of Baum-Welch.

        Args:
            counts: From `sh.expected_counts` on this model's trellises, in any semiring.

        Raises:
            ValueError: `counts` is of a model with other states, arcs or emissions.
        """
        if self.transition_regression is not None:
            raise ValueError("this model's transitions depend on covariates; train it with fit")
        is_counts = isinstance(counts, Counts) and self.graph.has_same_arcs(counts.graph)
        if not is_counts or getattr(counts.family, "encoding", None) != self.family.encoding:
            raise ValueError("counts must come from expected_counts on a trellis of this model")
        arcs, statistics = counts.arcs.astype(np.float64), counts.statistics
        if isinstance(statistics, np.ndarray) and statistics.dtype == object:
            statistics = statistics.astype(np.float64)
        rule = Rule(groups=find_tied_arcs(self.graph))
        graph = self.graph.with_weights(
            estimate_distributions(arcs, self.graph.weights, rule, self.graph.sources)
        )
        family: Any = self.family.update_constrained(statistics, Rules({}))
        return HMM.from_graph(graph, family.copy_names(self.family))

    def parse_transition_covariates(
        self, tables: Sequences | None, lengths: Int64Array
    ) -> Float64Array | None:
        """Return a table for each sequence of `lengths` as one array; None if none is read.

        Raises:
            ValueError: `tables` does not match the sequences or this model.
        """
        if self.transition_regression is not None:
            return self.transition_regression.parse_covariates(tables, lengths)
        if tables is not None:
            raise ValueError("transition_covariates is given; this model reads none")
        return None

    def apply_transition_covariates[T: (Trellis, Batch)](
        self, trellis: T, table: Float64Array | None
    ) -> T:
        """Return `trellis` under the transitions at `table`, from `parse_transition_covariates`."""
        if self.transition_regression is None or table is None:
            return trellis
        logs = self.transition_regression.compute_log_weights(self.graph, table, trellis.lengths)
        # Only a stream can use the row after a sequence's last position, so it may be undefined.
        logs[find_boundaries_after(trellis.lengths)[np.isnan(table).any(axis=1)]] = -np.inf
        return trellis.with_transitions(trellis.split(logs, boundaries=True), log=True)

    def sample(
        self,
        length: int | None = None,
        seed: Seed = None,
        *,
        covariates: SequenceLike | None = None,
        transition_covariates: SequenceLike | None = None,
    ) -> Sample:
        """Draw a random sequence and its path.

        Args:
            length: The sample is conditioned on this length. With None, it runs until END, or
                for as many positions as the covariates have.
            seed: An integer, a `Generator` or a `RandomState`.
            covariates: As for `trellis`.
            transition_covariates: As for `trellis`.

        Returns:
            The observations and the path.

        Raises:
            ValueError: `length` is None and the model may never reach END.
            NoPathError: The model emits no sequence of this length.
            TooLargeError: The sample would not fit in memory.
        """
        return self.sample_many(
            1, length, seed, covariates=covariates, transition_covariates=transition_covariates
        )[0]

    def sample_many(
        self,
        count: int,
        length: int | None = None,
        seed: Seed = None,
        *,
        covariates: SequenceLike | None = None,
        transition_covariates: SequenceLike | None = None,
    ) -> list[Sample]:
        """Draw independent samples.

        Args:
            count: The number of samples.
            length: As for `sample`.
            seed: As for `sample`.
            covariates: As for `sample`. All the samples have the same.
            transition_covariates: As for `sample`. All the samples have the same.

        Returns:
            A list of `count` samples.

        Raises:
            ValueError: As for `sample`.
        """
        graph, rng, count = self.graph, make_rng(seed), validate_int("count", count, 0)
        length = None if length is None else validate_int("length", length, 0)
        table, transition_table, length = self.parse_future_covariates(
            covariates, transition_covariates, length
        )
        if length is None and not graph.has_end:
            raise ValueError("length is None; a model with no arc into END needs a length")
        cell_count = (length or 1) * (self.family.n_features or 1)
        require_memory(count * (200 + 48 * cell_count), "a sample")
        if not count:
            return []
        if length is None or not (graph.has_end or self.transition_regression):
            state_indices, lengths = sample_walks(graph, count, length, rng)
        else:
            unobserved = Trellis(graph, np.broadcast_to(0.0, (length, self.family.n_states)))
            unobserved = self.apply_transition_covariates(unobserved, transition_table)
            state_indices, lengths = sample_walks_of_length(unobserved, count, rng)
        is_emitting = state_indices < len(graph.emitting_states)
        ends = np.append(0, np.cumsum(is_emitting))[np.cumsum(lengths)].tolist()
        observations = self._sample_emissions(state_indices[is_emitting], ends, table, rng)
        sequences = [observations[start:stop] for start, stop in pairwise([0, *ends])]
        snapshot = observations.copy()  # log_prob is lazy, and the caller may change a sequence

        def compute_log_probs() -> Float64Array:
            batch = self.batch(
                np.split(snapshot, ends[:-1]),
                covariates=_wrap(table, count),
                transition_covariates=_wrap(transition_table, count),
            )
            return score_paths(graph, batch.problem, state_indices, lengths)

        paths = PathSet(graph, state_indices, lengths, compute_log_probs).list_paths()
        return list(map(Sample, sequences, paths))

    def parse_future_covariates(
        self,
        covariates: SequenceLike | None,
        transition_covariates: SequenceLike | None,
        length: int | None,
    ) -> tuple[Float64Array | None, Float64Array | None, int | None]:
        """Return the two tables for positions that are not observed yet, and their length.

        A table that this model does not read is None. A `length` of None accepts any.

        Raises:
            ValueError: A table does not match `length` or this model, or has a missing value.
        """
        family, table, transition_table = self.family, None, None
        for argument in covariates, transition_covariates:
            if length is None and isinstance(argument, Sized):
                length = len(argument)
        lengths = np.array([length or 0])
        if family.n_covariates or covariates is not None:
            columns = family.n_covariates, family.covariate_names
            table = parse_covariates(_wrap(covariates), "covariates", lengths, *columns)
            require_present(table, np.ones(len(table), bool), "covariates", lengths)
        transition_table = self.parse_transition_covariates(_wrap(transition_covariates), lengths)
        return table, transition_table, length

    def _sample_emissions(
        self,
        states: IntArray,
        ends: list[int],
        table: Float64Array | None,
        rng: np.random.Generator,
    ) -> NDArray[Any]:
        if not self.family.is_conditional:
            return self.family.sample(states, rng)
        tables = [] if table is None else [table]
        parts = np.split(states, ends[:-1])
        return np.concatenate([self.family.sample(part, rng, *tables) for part in parts])

    def __setattr__(self, name: str, value: object) -> None:
        self.__delattr__(name)

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"cannot change {name!r}: an HMM is immutable")

    def __getstate__(self) -> dict[str, Any]:
        return {n: getattr(self, n) for n in ("graph", "family", "transition_regression")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, family=state["family"].make_immutable())

    def _repr_html_(self) -> str:
        return model_html(self)

    def __repr__(self) -> str:
        parts = filter(None, (self.graph, self.family, self.transition_regression))
        return f"<HMM: {', '.join(map(repr, parts))}>"


def _wrap(table: SequenceLike | None, count: int = 1) -> Sequences | None:
    return None if table is None else [table] * count
