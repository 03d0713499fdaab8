"""What every stream does with the chunks that it is fed."""

import copy
import threading
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from .._util.arrays import Float64Array
from ..emissions import Categorical
from ..engine import ChartPart, Plan, Problem, StreamState, SymbolStepper
from ..errors import NoPathError
from ..graphs.automaton import Automaton
from ..graphs.graph import Graph
from ..models.hmm import HMM
from ..semiring import Label, Semiring
from ..trellis import Trellis
from .conditioning import fill_first_transitions, fill_lags

type StreamChunk = Any
"""Observations for the model, log scores for a bare graph, or a `Trellis`. A trellis brings its own
covariates, partial labels and time-varying weights, counted from its start."""


_SYMBOL_TYPES = frozenset(
    {str, int, np.str_, *(np.dtype(c).type for c in np.typecodes["AllInteger"])}
)


class _Workspace(threading.local):
    """The buffers that a stream shares with its copies in one thread."""

    stepper: SymbolStepper | None = None


class Stream[V]:
    """A sweep that resumes with each chunk. `copy.copy` makes an independent branch."""

    def __init__(
        self, model: HMM[Any] | Graph, semiring: Semiring[V], constraint: Automaton | None
    ) -> None:
        if not isinstance(model, HMM | Graph):
            raise ValueError(f"model is a {type(model).__name__}; expected an HMM or a Graph")
        self.model, self.semiring, self._is_finished = model, semiring, False
        self._graph = model if isinstance(model, Graph) else model.graph
        self._constraint = constraint and constraint.freeze(self._graph)
        self._first_plan = Plan(self._read_chunk(Trellis(self._graph, [])), semiring)
        self._state = self._first_plan.open_stream()
        self._codes: dict[Label, int] = {}
        """The row of each symbol in the emission table, if a symbol alone decides a step."""
        if isinstance(model, HMM) and type(model.family) is Categorical:
            symbols = () if model.transition_regression else model.symbols
            self._codes = {symbol: code for code, symbol in enumerate(symbols)}
        self._workspace = _Workspace()

    @property
    def position(self) -> int:
        """How many symbols have been fed."""
        return self._state.position

    def _read_chunk(self, chunk: StreamChunk) -> Problem:
        self._require_open()
        try:
            trellis = chunk if isinstance(chunk, Trellis) else self._make_trellis(chunk)
            if trellis.problem.topology is not self._graph.topology:
                raise ValueError(
                    "expected a trellis over the stream's own graph; give an automaton to the "
                    "stream, as constraint="
                )
            trellis = self._condition_on_previous(trellis)
        except ValueError as error:
            raise ValueError(f"in the piece from position {self.position}: {error}") from None
        if self._constraint is not None:
            trellis = trellis.constrain(self._constraint)
        return trellis.resolve_structure(self.semiring).problem.to_host()

    def _make_trellis(self, chunk: StreamChunk) -> Trellis:
        if isinstance(model := self.model, Graph):
            return Trellis(model, chunk)
        if model.family.n_covariates or model.transition_regression:
            name = "covariates" if model.family.n_covariates else "transition_covariates"
            raise ValueError(f"this model reads {name}; expected model.trellis(piece, {name}=...)")
        return model.trellis(chunk)

    def _condition_on_previous(self, trellis: Trellis) -> Trellis:
        """Return `trellis` as a continuation of the latest chunk, and not a sequence of its own."""
        model = trellis.model
        if model is None or not (model.family.n_lags or model.transition_regression):
            return trellis
        if not (len(trellis) and self.position):
            return trellis
        trellis, previous = copy.copy(trellis), self._state.problem
        if model.family.n_lags:
            trellis.problem = fill_lags(trellis.problem, previous, model.family)
        if model.transition_regression:
            trellis.problem = fill_first_transitions(trellis.problem, previous, self._graph)
        return trellis

    def _advance[T](
        self, problem: Problem, visit: Callable[[ChartPart], T] | None = None
    ) -> tuple[StreamState, list[T]]:
        return Plan(problem, self.semiring).advance_stream(self._state, visit)

    def _find_code(self, chunk: StreamChunk) -> int | None:
        """Return the code of the symbol in `chunk`, if it is a plain sequence of just one."""
        self._require_open()
        if type(chunk) is np.ndarray:
            is_single = chunk.shape == (1,) and chunk.dtype.kind in "iuU"
            return self._codes.get(chunk.item()) if is_single else None
        if (
            type(chunk) in (list, tuple, str)
            and len(chunk) == 1
            and type(chunk[0]) in _SYMBOL_TYPES
        ):
            return self._codes.get(chunk[0])
        return None

    def _step(
        self, state: StreamState, code: int | None
    ) -> tuple[StreamState, SymbolStepper] | None:
        """Advance `state` by one symbol, at a small fixed cost. None means that `_advance` must."""
        if code is None or not state.position:
            return None
        if (stepper := self._workspace.stepper) is None or not stepper.supports(state):
            assert isinstance(self.model, HMM)
            table = self.model.family.make_scores(*self.model.family.encode([])).table
            stepper = self._workspace.stepper = SymbolStepper(
                state, self._first_plan.problem, table
            )
        following = stepper.advance(state, code)
        return None if following is None else (following, stepper)

    def _merge_product_states(self, probabilities: Float64Array) -> Float64Array:
        """Sum the last axis over an automaton's copies of each emitting state."""
        if (bases := self._first_plan.problem.topology.emitting_bases) is None:
            return probabilities
        sums = np.zeros((*probabilities.shape[:-1], len(self._graph.emitting_states)))
        states, firsts = np.unique(bases, return_index=True)
        sums[..., states] = np.add.reduceat(probabilities, firsts, axis=-1)
        return sums

    def _require_open(self) -> None:
        if self._is_finished:
            raise ValueError(f"this {type(self).__name__} has finished; make another")

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return copy.copy(self)  # nothing that the two then share holds any state

    def __repr__(self) -> str:
        return f"<{type(self).__name__} at position {self.position:,} over {self._graph!r}>"


def require_live_states(state: StreamState) -> StreamState:
    if (position := state.zero_position) is not None:
        raise NoPathError(f"no path can emit the symbol at position {position}", position)
    return state


def make_end_error(position: int) -> NoPathError:
    return NoPathError(
        f"no path can reach END at position {position}, after the last symbol", position
    )
