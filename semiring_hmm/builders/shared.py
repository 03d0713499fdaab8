"""Emission distributions that several states share, also through training."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy.sparse import csr_array

from .._util.arrays import (
    BoolArray,
    Float64Array,
    Int64Array,
    IntArray,
    make_read_only,
    to_array,
    to_int_array,
)
from .._util.mappings import Table
from ..emissions import Categorical, Family
from ..emissions.alphabet import Alphabet
from ..emissions.categorical import require_table_memory
from ..emissions.estimation import NO_RULES, Rules
from ..emissions.observations import Observations, SequenceLike, Sequences
from ..emissions.parameters import Domain
from ..engine import Scores


def share[F: Family](family: F, rows: ArrayLike) -> Shared[F]:
    """Return emissions in which state `i` has the distribution `rows[i]` of `family`.

    Args:
        family: The distinct distributions.
        rows: Shape (states,). An index into `family` for each state.

    Returns:
        A family of `len(rows)` states. Training pools the counts of states that share a row.

    Raises:
        ValueError: `family` is not a `Family`, or `rows` is empty or holds an invalid index.
    """
    if not isinstance(family, Family):
        raise ValueError(f"expected a Family, such as Gaussian, not {type(family).__name__}")
    indices: IntArray = to_int_array(rows, "rows").astype(np.intp)
    if not len(indices) or not 0 <= indices.min() <= indices.max() < family.n_states:
        raise ValueError(
            f"rows is {indices}; expected for each state an index from 0 to {family.n_states - 1}"
        )
    inner: Any = family
    if isinstance(family, Shared):
        inner, indices = family.family, family.rows[indices]
    shared_type: type[Shared] = SharedCategorical if isinstance(inner, Categorical) else Shared
    return shared_type(inner, make_read_only(indices))


class Shared[F: Family = Any](Family, immutable=True):
    """The result of `share`. Each distribution is scored once, and trained on all its states."""

    family: F
    """The distinct distributions."""
    rows: IntArray
    """Shape (states,). The index into `family` of each state."""
    handles_missing = True

    def __init__(self, family: F, rows: IntArray) -> None:
        self._set_attributes(
            family=family.make_immutable(),
            rows=rows,
            n_states=len(rows),
            n_features=family.n_features,
            feature_names=family.feature_names,
            n_covariates=family.n_covariates,
            covariate_names=family.covariate_names,
            n_lags=family.n_lags,
            parameter_names=family.parameter_names,
            collapse=family.collapse,
        )

    def pool(self, posteriors: ArrayLike) -> Float64Array:
        """Sum `posteriors` (positions, states) to (positions, distributions)."""
        return np.ascontiguousarray(to_array(posteriors, "posteriors") @ self._pooling_matrix)

    @cached_property
    def _pooling_matrix(self) -> Any:
        cells = np.ones(self.n_states), (np.arange(self.n_states), self.rows)
        return csr_array(cells, shape=(self.n_states, self.family.n_states))

    @property
    def encoding(self) -> Hashable:
        return self.family.encoding

    @property
    def parameters(self) -> Mapping[str, Float64Array]:
        return self.family.parameters

    def get_parameter_owner(self, name: str) -> Family:
        return self.family.get_parameter_owner(name)

    def get_parameter_rows(self) -> IntArray:
        return self.rows

    def with_feature_names(self, names: Sequence[str] | None) -> Self:
        return type(self)(self.family.with_feature_names(names), self.rows)

    def with_covariate_names(self, names: Sequence[str] | None) -> Self:
        return type(self)(self.family.with_covariate_names(names), self.rows)

    def with_parameters(self, **parameters: Float64Array) -> Self:
        return type(self)(self.family.with_parameters(**parameters), self.rows)

    def get_domain(self, name: str) -> Domain:
        return self.family.get_domain(name)

    def find_limited_cells(self, name: str) -> BoolArray:
        return self.family.find_limited_cells(name)

    def compute_means(self, probabilities: Float64Array, covariates: Float64Array) -> Float64Array:
        return self.family.compute_means(self.pool(probabilities), covariates)

    def compute_log_tails(self, observations: Observations) -> Float64Array:
        return self.family.compute_log_tails(observations).take(self.rows, axis=2)

    def _split_covariates(self, observations: Observations) -> tuple[Observations, ...]:
        return (observations,)  # `family` splits them

    def encode(self, sequence: SequenceLike, copy: bool | None = None) -> tuple[Observations, bool]:
        return self.family.encode(sequence, copy)

    def encode_many(
        self, sequences: Sequences, copy: bool | None = None
    ) -> tuple[Observations, bool, Int64Array]:
        return self.family.encode_many(sequences, copy)

    def log_density(self, observations: Observations) -> Float64Array:
        return self.family.compute_log_scores(observations).take(self.rows, axis=1)

    def statistics(self, observations: Observations, posteriors: Float64Array) -> object:
        return self.family.compute_statistics(observations, self.pool(posteriors))

    def compute_expected_statistics(self, visit_count: float) -> object:
        states_per_row = self.n_states / self.family.n_states
        return self.family.compute_expected_statistics(visit_count * states_per_row)

    def compute_initial_statistics(
        self, observations: Observations, posteriors: Float64Array, rng: np.random.Generator
    ) -> object:
        return self.family.compute_initial_statistics(observations, self.pool(posteriors), rng)

    def get_clustering_features(
        self, observations: Observations, rng: np.random.Generator
    ) -> Float64Array:
        return self.family.get_clustering_features(observations, rng)

    def update(self, statistics: Any, rules: Rules = NO_RULES) -> Shared[F]:
        family: Any = self.family.update_constrained(statistics, rules)
        return type(self)(family, self.rows)

    def count_parameters(self, rules: Rules) -> int:
        return self.family.count_parameters(rules)

    def sample(
        self, states: IntArray, rng: np.random.Generator, *covariates: Float64Array
    ) -> NDArray[Any]:
        return self.family.sample(self.rows[states], rng, *covariates)

    def __reduce__(self) -> tuple[Any, ...]:
        return share, (self.family, self.rows)  # without the caches

    def __repr__(self) -> str:
        return f"<{self.n_states:,} states that share {self.family!r}>"


class SharedCategorical(Shared[Categorical], immutable=True):
    """A `Shared` categorical, which keeps exact Fractions and counts per state and symbol."""

    @property
    def symbols(self) -> tuple[Hashable, ...]:
        """The symbols of `family`."""
        return self.family.symbols

    @property
    def alphabet(self) -> Alphabet:
        return self.family.alphabet

    @cached_property
    def _expanded(self) -> Categorical:
        """The same distributions, with a row for each state."""
        require_table_memory(self.n_states, len(self.symbols))
        return Categorical(self.family.get_exact_or_float_probabilities()[self.rows], self.alphabet)

    def make_scores(self, observations: IntArray, has_missing: bool) -> Scores:
        return self._expanded.make_scores(observations, has_missing)

    def make_table(self, states: Sequence[Hashable], matrix: NDArray[Any] | None = None) -> Table:
        return self._expanded.make_table(states, matrix)

    def reduce_code_counts(self, counts: NDArray[Any]) -> NDArray[Any]:
        return self._expanded.reduce_code_counts(counts)

    def statistics(self, observations: IntArray, posteriors: Float64Array) -> Float64Array:
        return self._expanded.statistics(observations, posteriors)

    def compute_expected_statistics(self, visit_count: float) -> Float64Array:
        return self._expanded.compute_expected_statistics(visit_count)

    def compute_initial_statistics(
        self, observations: IntArray, posteriors: Float64Array, rng: np.random.Generator
    ) -> Float64Array:
        pooled = self.family.compute_initial_statistics(observations, self.pool(posteriors), rng)
        return pooled[self.rows] / np.bincount(self.rows)[self.rows, None]

    def update(self, statistics: Float64Array, rules: Rules = NO_RULES) -> Shared[Categorical]:
        return super().update(self.pool(np.asarray(statistics, np.float64).T).T, rules)


def parse_emissions[State, Symbol](
    emissions: Mapping[State, Mapping[Symbol, SupportsFloat]] | ArrayLike | Family,
) -> tuple[tuple[Hashable, ...], Family]:
    """Return the states and their family, from `{state: {symbol: p}}`, a matrix or a family."""
    if isinstance(emissions, Mapping):
        return tuple(emissions), Categorical.from_rows(emissions)
    family = emissions if isinstance(emissions, Family) else Categorical(emissions)
    return tuple(range(family.n_states)), family
