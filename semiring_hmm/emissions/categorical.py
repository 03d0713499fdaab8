"""Emissions from a finite alphabet."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._util.arrays import (
    Float64Array,
    Int32Array,
    Int64Array,
    IntArray,
    ObjectArray,
    make_read_only,
    to_numeric_array,
)
from .._util.mappings import Row, Table
from .._util.markers import MISSING
from .._util.memory import require_memory
from .._util.weights import require_unit_sums, validate_weights
from ..backends import Backend, Kernel, KernelArgs
from ..engine import SymbolScores, SymbolTable
from .alphabet import Alphabet, is_string_column, join_sequences
from .estimation import NO_RULES, Rules, count_probabilities, estimate_distributions
from .family import Family
from .observations import SequenceLike, Sequences, make_unwrapped_error
from .parameters import compute_logs

_MAX_JOINED_LENGTH = 4096
"""Longer arrays are narrowed first and concatenated afterwards, which moves fewer bytes."""


class Categorical(Family[Float64Array], immutable=True):
    """A distribution over a finite alphabet for each state.

    If the symbols are exactly the residues of DNA, RNA or proteins, observations match in either
    case, and an IUPAC ambiguity code has the total probability of the residues it stands for.

    Args:
        probabilities: Shape (states, symbols). Each row sums to one. Fractions stay exact.
        symbols: The symbol of each column. By default 0, 1, and so on.
        states: The name of each row, for error messages.

    Raises:
        ValueError: The shape is wrong, a probability is invalid or a row does not sum to one.
    """

    probabilities: Float64Array
    """Shape (states, symbols)."""
    exact_probabilities: ObjectArray | None
    """`probabilities` as Fractions, if every one was given as an integer or a Fraction."""
    symbols: tuple[Hashable, ...]
    """The symbol of each column."""
    alphabet: Alphabet
    n_features = 1
    handles_missing = True
    is_stackable = True
    parameter_names = ("probabilities",)

    def __init__(
        self,
        probabilities: ArrayLike,
        symbols: Iterable[Hashable] | Alphabet | None = None,
        *,
        states: Sequence[Hashable] | None = None,
    ) -> None:
        matrix = to_numeric_array(probabilities, "emissions", (None, None))
        state_count, symbol_count = matrix.shape
        symbols = range(symbol_count) if symbols is None else symbols
        alphabet = symbols if isinstance(symbols, Alphabet) else Alphabet(symbols)
        if len(alphabet.symbols) != symbol_count:
            raise ValueError(
                f"there are {len(alphabet.symbols)} symbols for {symbol_count} columns of emissions"
            )
        names = dict(enumerate(states or ()))

        def describe_cell(cell: int) -> str:
            row, column = divmod(cell, symbol_count)
            return f"the emission of {alphabet.symbols[column]!r} by state {names.get(row, row)!r}"

        floats, fractions = validate_weights(matrix, describe_cell)
        floats = floats.reshape(matrix.shape)
        fractions = None if fractions is None else fractions.reshape(matrix.shape)
        divisors = require_unit_sums(
            (floats if fractions is None else fractions).sum(axis=1),
            lambda row: f"the emissions of state {names.get(row, row)!r}",
        )
        self._set_attributes(
            n_states=state_count,
            alphabet=alphabet,
            symbols=alphabet.symbols,
            probabilities=make_read_only(
                floats if divisors is None else floats / divisors[:, None]
            ),
            exact_probabilities=fractions,
        )

    @classmethod
    def from_rows[State, Symbol](cls, rows: Mapping[State, Mapping[Symbol, SupportsFloat]]) -> Self:
        """Build a family from `rows[state][symbol]`, with symbols in order of first appearance.

        Raises:
            ValueError: A row is not a mapping, or is not a distribution.
        """
        for state, row in rows.items():
            if not isinstance(row, Mapping):
                raise ValueError(
                    f"the emissions of state {state!r} must map symbols to probabilities, "
                    f"not be a {type(row).__name__}"
                )
        alphabet = Alphabet(dict.fromkeys(symbol for row in rows.values() for symbol in row))
        require_table_memory(len(rows), len(alphabet.symbols))
        matrix = np.zeros((len(rows), len(alphabet.symbols)), object)
        for index, row in enumerate(rows.values()):
            for symbol, probability in row.items():
                matrix[index, alphabet.codes[symbol]] = probability
        return cls(matrix, alphabet, states=list(rows))

    @classmethod
    def blank(
        cls, n_states: int, sequences: Sequences, /, symbols: Iterable[Hashable] | None = None
    ) -> Self:
        """Return uniform distributions over `symbols`, by default the alphabet of `sequences`."""
        alphabet = Alphabet.from_sequences(sequences) if symbols is None else Alphabet(symbols)
        if not (symbol_count := len(alphabet.symbols)):
            raise ValueError("sequences holds no symbol to train on")
        require_table_memory(n_states, symbol_count)
        return cls(np.full((n_states, symbol_count), 1 / symbol_count), alphabet)

    @property
    def encoding(self) -> Hashable:
        return self.symbols

    def encode(self, sequence: SequenceLike, copy: bool | None = None) -> tuple[IntArray, bool]:
        return self.alphabet.encode(sequence, copy)

    def encode_many(
        self, sequences: Sequences, copy: bool | None = None
    ) -> tuple[IntArray, bool, Int64Array]:
        if type(sequences) is not list and hasattr(sequences, "__array__"):
            first_items = [item for item, _ in zip(sequences, range(2), strict=False)]
            if is_string_column(sequences, first_items) and first_items[0] in self.alphabet.codes:
                raise make_unwrapped_error(sequences)
        return super().encode_many(sequences, copy)

    def _encode_joined(
        self, sequences: list[Any], lengths: Int64Array
    ) -> tuple[IntArray, bool] | None:
        if len(lengths) == 1 or lengths.sum() > _MAX_JOINED_LENGTH * len(lengths):
            return None
        return self.alphabet.encode(join_sequences(sequences))

    def _build_table(self, is_extended: bool) -> SymbolTable:
        """Return a row for each symbol and MISSING, then for ambiguity codes if `is_extended`."""
        symbols, is_exact = (*self.symbols, MISSING), self.exact_probabilities is not None
        matrix = self.get_exact_or_float_probabilities()
        rows = np.empty((len(symbols), self.n_states), matrix.dtype)
        rows[:-1], rows[-1] = matrix.T, matrix.sum(axis=1) if is_exact else 1
        if is_extended:
            symbols = (*symbols, *self.alphabet.ambiguous_symbols.values())
            rows = np.vstack([rows, self.alphabet.ambiguity_matrix @ rows[:-1]])
        floats, fractions = rows.astype(np.float64, copy=False), rows if is_exact else None
        return SymbolTable(symbols, floats, fractions)

    @cached_property
    def _table(self) -> SymbolTable:
        return self._build_table(False)

    @cached_property
    def _extended_table(self) -> SymbolTable:
        """`_table` with the ambiguity codes, which a lift sees only if the data has any."""
        return self._build_table(True) if self.alphabet.ambiguous_symbols else self._table

    def get_exact_or_float_probabilities(self) -> NDArray[Any]:
        """Return `exact_probabilities`, or `probabilities` if that is None."""
        return self.probabilities if self.exact_probabilities is None else self.exact_probabilities

    def make_scores(self, observations: IntArray, has_missing: bool) -> SymbolScores:
        may_be_ambiguous = has_missing and self.alphabet.ambiguous_symbols
        if may_be_ambiguous and observations.max(initial=0) > self.alphabet.missing_code:
            return SymbolScores(self._extended_table, observations, True)
        return SymbolScores(self._table, observations, has_missing)

    def log_density(self, observations: IntArray) -> Float64Array:
        return self._extended_table.logs.take(observations, axis=0)

    def make_table(self, states: Sequence[Hashable], matrix: NDArray[Any] | None = None) -> Table:
        """Return `matrix` (states, symbols), by default the probabilities, indexed by name."""
        indices = {state: index for index, state in enumerate(states)}
        values = self.get_exact_or_float_probabilities() if matrix is None else matrix
        return Table(
            states,
            lambda s: Row(dict(zip(self.symbols, values[indices[s]].tolist(), strict=True)), ()),
        )

    def statistics(self, observations: IntArray, posteriors: Float64Array) -> Float64Array:
        """Return the expected counts, as (states, symbols)."""
        counts = np.empty((self.alphabet.code_count, self.n_states))
        codes = np.ascontiguousarray(observations, np.int32)
        posteriors = np.ascontiguousarray(posteriors, np.float64)
        if posteriors.shape != (len(codes), self.n_states):
            expected = len(codes), self.n_states
            raise ValueError(f"posteriors has shape {posteriors.shape}; expected {expected}")
        args = _CountArgs(codes, len(codes), len(counts), self.n_states, posteriors, counts)
        _COUNT_KERNEL(posteriors.size, args)
        return self.reduce_code_counts(counts.T)

    def _device_statistics(
        self, observations: IntArray, posteriors: Float64Array, backend: Backend
    ) -> Float64Array:
        shape = self.n_states, self.alphabet.code_count
        cells = observations[:, None] + backend.xp.arange(shape[0]) * shape[1]
        counts = np.bincount(cells.ravel(), posteriors.ravel(), shape[0] * shape[1])
        return self.reduce_code_counts(backend.to_host(counts).reshape(shape))

    def reduce_code_counts(self, counts: NDArray[Any]) -> NDArray[Any]:
        """Convert counts (states, codes) to counts (states, symbols).

        MISSING is dropped, and an ambiguity code is divided among its symbols by probability.
        """
        symbol_count = len(self.symbols)
        ambiguous = counts[:, symbol_count + 1 :]
        if not np.count_nonzero(ambiguous):
            return counts[:, :symbol_count]
        is_exact, members = counts.dtype == object, self.alphabet.ambiguity_matrix
        matrix = self.get_exact_or_float_probabilities() if is_exact else self.probabilities
        terms = matrix[:, None, :] * members
        totals = terms.sum(axis=2, keepdims=True)
        divided = ambiguous[:, :, None] * (terms / np.where(totals > 0, totals, 1))
        return np.asarray(counts[:, :symbol_count] + divided.sum(axis=1))

    def compute_expected_statistics(self, visit_count: float) -> Float64Array:
        return self.probabilities * visit_count

    def compute_initial_statistics(
        self, observations: IntArray, posteriors: Float64Array, rng: np.random.Generator
    ) -> Float64Array:
        # EM is slow to leave a probability near zero, and the subsample may lack a symbol.
        counts = self.statistics(observations, posteriors)
        overall = counts.sum(axis=0) + 1 / len(self.symbols)
        counts = counts + (counts.sum(axis=1, keepdims=True) / 4 + 1) * overall / overall.sum()
        return np.where(self.probabilities > 0, counts * rng.uniform(0.8, 1.2, counts.shape), 0)

    def get_clustering_features(
        self, observations: IntArray, rng: np.random.Generator
    ) -> Float64Array:
        """Return a random point for each symbol."""
        points = rng.standard_normal((self.alphabet.code_count, min(len(self.symbols), 8)))
        points[self.alphabet.missing_code :] = np.nan
        return points[observations]

    def update(self, statistics: Float64Array, rules: Rules = NO_RULES) -> Categorical:
        counts = np.ascontiguousarray(statistics, np.float64)
        rows = estimate_distributions(counts, self.probabilities, rules["probabilities"])
        family = object.__new__(Categorical)
        family._set_attributes(
            n_states=self.n_states,
            alphabet=self.alphabet,
            symbols=self.symbols,
            probabilities=make_read_only(rows),
            exact_probabilities=None,
        )
        return family

    def count_parameters(self, rules: Rules) -> int:
        return count_probabilities(self.probabilities, rules["probabilities"])

    def sample(self, states: IntArray, rng: np.random.Generator) -> NDArray[Any]:
        return self.alphabet.symbol_array.take(sample_categorical(self.probabilities, states, rng))

    def compute_means(self, probabilities: Float64Array, covariates: Float64Array) -> Float64Array:
        """Return the probability of each symbol, which is the mean of its indicator."""
        return probabilities @ self.probabilities

    def compute_log_tails(self, observations: IntArray) -> Float64Array:
        """Order the symbols as in `symbols`. MISSING and ambiguity codes give NaN."""
        masses = self.probabilities.T
        table = np.full((3, self.alphabet.code_count, self.n_states, 1), np.nan)
        below, above = masses.cumsum(axis=0) - masses, masses[::-1].cumsum(axis=0)[::-1] - masses
        table[:, : len(masses), :, 0] = compute_logs(np.array([below, masses, above]))
        return table.take(observations, axis=1)

    def __getstate__(self) -> dict[str, object]:
        return {k: v for k, v in vars(self).items() if k not in ("_table", "_extended_table")}

    def __repr__(self) -> str:
        return f"<Categorical emissions: {self.n_states:,} states, {len(self.symbols):,} symbols>"


def require_table_memory(state_count: int, symbol_count: int) -> None:
    """Raise `TooLargeError` unless a dense emission table and its logarithms fit in memory."""
    description = f"a table of {state_count:,} states and {symbol_count:,} symbols"
    require_memory(40 * state_count * symbol_count, description)


def sample_categorical(
    probabilities: Float64Array, rows: IntArray, rng: np.random.Generator
) -> IntArray:
    """Sample a column of `probabilities` for each of `rows`, by a vectorised binary search."""
    thresholds, span = np.cumsum(probabilities, axis=1), probabilities.shape[1]
    thresholds /= thresholds[:, -1:]
    row_starts: IntArray = np.multiply(rows, span, dtype=np.intp)
    cells, uniforms = row_starts.copy(), rng.random(len(rows))
    while span > 1:
        cells += (span // 2) * (thresholds.take(cells + (span // 2 - 1)) <= uniforms)
        span -= span // 2
    return cells - row_starts


@dataclass
class _CountArgs(KernelArgs):
    codes: Int32Array
    length: int
    code_count: int
    state_count: int
    posteriors: Float64Array
    counts: Float64Array


def _count_codes(args: _CountArgs) -> int:
    state_count = args.state_count
    for cell in range(args.code_count * state_count):  # a kernel may be rerun
        args.counts[cell] = 0.0
    for position in range(args.length):
        code = args.codes[position]
        if 0 <= code < args.code_count:
            for state in range(state_count):
                posterior = args.posteriors[position * state_count + state]
                cell = code * state_count + state
                args.counts[cell] = args.counts[cell] + posterior
    return 0


_COUNT_KERNEL = Kernel(_count_codes)
