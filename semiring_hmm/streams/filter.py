"""The forward recursion over a stream, in any semiring and constant memory."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from .._util.arrays import Float64Array, softmax
from .._util.markers import END
from ..engine import MatrixScores, Plan, StreamState, SymbolScores
from ..errors import NoPathError
from ..graphs.automaton import Automaton
from ..graphs.graph import Graph
from ..models.hmm import HMM
from ..semiring import Label, Semiring
from ..semirings import PROBABILITY
from .base import Stream, StreamChunk, require_live_states

_MAX_BUFFERED = 4096


class Filter[V = float](Stream[V]):
    """Holds the last column of the forward chart. `copy.copy` makes an independent branch.

    `total` and `values` work in any semiring. The other readers need one that sums probabilities,
    such as `PROBABILITY` or `LOG`.

    Args:
        model: An HMM, or a graph that is fed log scores.
        semiring: Any semiring.
        constraint: Only the paths that this automaton accepts are summed.
    """

    _swept_state: StreamState

    def __init__(
        self,
        model: HMM[Any] | Graph,
        semiring: Semiring[V] = PROBABILITY,  # type: ignore[assignment]
        *,
        constraint: Automaton | None = None,
    ) -> None:
        self._buffer: list[Label] = []
        """Symbols that have been checked but not swept: a sweep costs far more than a symbol."""
        super().__init__(model, semiring, constraint)
        # A sum of probabilities cannot fail, so deferring it hides no error.
        self._sums_probabilities = self._first_plan.sums_probabilities
        self._symbols = frozenset(self._codes if self._sums_probabilities else ())

    @property
    def _state(self) -> StreamState:
        if symbols := self._buffer:
            self._swept_state, self._buffer = self._sweep(self._swept_state, symbols), []
        return self._swept_state

    @_state.setter
    def _state(self, state: StreamState) -> None:
        self._swept_state = state

    def _sweep(self, state: StreamState, chunk: StreamChunk) -> StreamState:
        if step := self._step(state, self._find_code(chunk)):
            return step[0]
        return Plan(self._read_chunk(chunk), self.semiring).advance_stream(state)[0]

    @property
    def position(self) -> int:
        """How many symbols have been fed."""
        return self._swept_state.position + len(self._buffer)

    def __copy__(self) -> Self:
        branch = object.__new__(type(self))
        vars(branch).update(vars(self), _buffer=self._buffer.copy())
        return branch

    def feed(self, piece: StreamChunk) -> Self:
        """Take the next symbols, and return this filter. If that raises, the filter is unchanged.

        Args:
            piece: Observations; log scores (positions, emitting states) for a graph; or a trellis.

        Raises:
            ValueError: An observation is invalid.
        """
        symbols = (
            piece.tolist()
            if type(piece) is np.ndarray and piece.size < 64 and piece.dtype.kind in "iuU"
            else piece
        )
        if type(symbols) in (list, tuple, str) and len(self._buffer) + len(symbols) < _MAX_BUFFERED:
            try:
                if symbols and self._symbols.issuperset(symbols):
                    self._buffer += symbols
                    return self
            except TypeError:  # an item that is no symbol, which the general path explains
                pass
        self._state = self._sweep(self._state, piece)
        return self

    def track(self, piece: StreamChunk) -> Float64Array:
        """Do `feed`, and return `probabilities` after each, as (symbols, emitting states).

        Raises:
            NoPathError: No path can emit a symbol.
        """
        self._require_probabilities("track")
        state, parts = self._advance(
            self._read_chunk(piece),
            lambda part: self._merge_product_states(softmax(part.get_logs())),
        )
        self._state = require_live_states(state)
        return np.concatenate([np.empty((0, len(self._graph.emitting_states))), *parts])

    def total(self) -> V:
        """Return the semiring's total if the sequence ends here."""
        return self._state.close()[1].get_values()[0]  # type: ignore[no-any-return]

    def values(self) -> dict[Label, V]:
        """Return each state's forward value at the current position."""
        problem = self._first_plan.problem
        names = problem.product_names or problem.weights.names[:-2]
        return dict(zip(names, self._state.get_values(), strict=True))

    def log_likelihood(self) -> float:
        """Return that of the symbols so far as a whole sequence, with any step into END."""
        self._require_probabilities("log_likelihood")
        return float(self._state.close()[1].get_logs()[0])

    def prefix_log_likelihood(self) -> float:
        """Return the log-likelihood of the symbols so far, whatever follows them."""
        self._require_probabilities("prefix_log_likelihood")
        state = self._state
        return (
            float(np.logaddexp.reduce(state.get_emitting_logs())) + state.shift
            if state.position
            else 0.0
        )

    def probabilities(self) -> Float64Array:
        """Return shape (emitting states,): that each emitted the last symbol, given those so far.

        Raises:
            NoPathError: No path emits the symbols so far.
        """
        self._require_probabilities("probabilities")
        if not (state := self._state).position:
            raise ValueError("no symbol has been fed yet; next_states gives the first state's odds")
        return self._merge_product_states(softmax(require_live_states(state).get_relative_logs()))

    def next_states(self) -> Float64Array:
        """Return shape (emitting states,): that each emits the next symbol.

        The rest is that of END, and of any silent loop that cannot be left.
        """
        return self._predict_states("next_states")[0]

    def predict(self) -> dict[Label, float]:
        """Return the distribution of the next symbol, with END if the model has it.

        The sum is short of one by the probability of a silent loop that cannot be left.

        Raises:
            ValueError: The emissions are not categorical.
        """
        states, ending = self._predict_states("predict")
        model, scores = self.model, None
        if not isinstance(model, Graph) and not model.family.is_conditional:
            scores = model.family.make_scores(*model.family.encode([]))
        if not isinstance(scores, SymbolScores) or isinstance(model, Graph):
            raise ValueError("predict needs categorical emissions; weight yours by next_states()")
        prediction = dict(
            zip(
                model.symbols,
                (scores.table.probs[: len(model.symbols)] @ states).tolist(),
                strict=True,
            )
        )
        return {**prediction, END: ending} if self._graph.has_end else prediction

    def _predict_states(self, name: str) -> tuple[Float64Array, float]:
        self._require_probabilities(name)
        state = require_live_states(self._state).rescale()
        problem, regression = state.problem, getattr(self.model, "transition_regression", None)
        if regression and regression.has_stationary_start and not self.position:
            raise ValueError(f"{name} needs a symbol, as the start depends on covariates")
        weights = (
            problem.weights.take_rows([-1, -1], "boundary")
            if problem.weights.variation
            else problem.weights
        )
        scores = MatrixScores(np.zeros((1, weights.emitting_count)))
        following = replace(
            problem,
            weights=weights,
            scores=scores,
            offsets=np.array([0, 1]),
            allowed=None,
            source=None,
        )
        ending = state.close()[1].get_logs()[0] if self._graph.has_end else -np.inf
        next_state = Plan(following, self.semiring).advance_stream(state)[0]
        logs = np.append(next_state.get_emitting_logs(), ending)
        if logs.max() == -np.inf:
            raise NoPathError(f"no path goes on from position {self.position}", self.position)
        if isinstance(self.model, Graph) or self._constraint or weights.variation:
            probabilities = softmax(logs)  # the weights out of a state need not sum to one
        else:
            prefix_log = np.logaddexp.reduce(state.get_emitting_logs()) if self.position else 0.0
            probabilities = np.exp(logs - prefix_log)
        return self._merge_product_states(probabilities[:-1]), float(probabilities[-1])

    def _require_probabilities(self, name: str) -> None:
        if not self._sums_probabilities:
            raise ValueError(
                f"{name} needs a filter in a semiring like PROBABILITY, not {self.semiring!r}"
            )
