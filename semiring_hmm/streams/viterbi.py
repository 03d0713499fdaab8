"""Exact Viterbi on a stream."""

from typing import Any, Self

import numpy as np

from ..engine import Backpointers, ChartPart, trace_parts
from ..graphs.automaton import Automaton
from ..graphs.graph import Graph
from ..models.hmm import HMM
from ..semiring import Label, Semiring
from ..semirings import MAX_PLUS
from ..trellis.paths import require_selective
from .base import Stream, StreamChunk, make_end_error, require_live_states


class OnlineViterbi[V = float](Stream[V]):
    """Releases a best path's states as soon as the best paths into all live states agree on them.

    It holds the chart of the `pending` positions only.

    Args:
        model: An HMM, or a graph that is fed log scores.
        semiring: A selective semiring, which says which path is best.
        full: Release silent states too.
        constraint: Only the paths that this automaton accepts compete.

    Attributes:
        released: How many positions have been decided.
        log_prob: That of the whole path, once finished; in a semiring with no scaling, its value.

    Raises:
        ValueError: `semiring` is not selective.
    """

    def __init__(
        self,
        model: HMM[Any] | Graph,
        semiring: Semiring[V] = MAX_PLUS,  # type: ignore[assignment]
        *,
        full: bool = False,
        constraint: Automaton | None = None,
    ) -> None:
        super().__init__(model, semiring, constraint)
        self.full, self.released = full, 0
        self.log_prob: V | None = None
        require_selective(self._first_plan)
        self._parts: list[ChartPart | Backpointers] = []
        self._roots: dict[int, int] = {}
        """For each live state, the first pending state of the best path into it."""

    def __copy__(self) -> Self:
        branch = object.__new__(type(self))
        vars(branch).update(vars(self), _parts=self._parts.copy())
        return branch

    @property
    def pending(self) -> int:
        """How many positions are still undecided."""
        return self.position - self.released

    def feed(self, piece: StreamChunk) -> tuple[Label, ...]:
        """Take the next symbols, as `Filter.feed` does, and return the states that are now certain.

        Raises:
            NoPathError: No path can emit a symbol.
        """
        # Backpointers skip the silent states.
        code = None if self.full and self._graph.silent_states else self._find_code(piece)
        if step := self._step(self._state, code):
            self._state, stepper = step
            return self._name_states(self._release(stepper.find_backpointers()))
        state, parts = self._advance(self._read_chunk(piece), lambda part: part)
        self._state = require_live_states(state)
        return self._name_states([index for part in parts for index in self._release(part)])

    def finish(self) -> tuple[Label, ...]:
        """End the sequence, and return the rest of the path.

        Raises:
            NoPathError: No path can reach END.
        """
        self._require_open()
        last, totals = self._state.close()
        if totals.get_logs()[0] == -np.inf:
            raise make_end_error(self.position)
        states = trace_parts([*self._parts, last], None)
        value: Any = (
            totals.get_logs().item()
            if self._first_plan.capabilities.is_rescalable
            else totals.get_values()[0]
        )
        self._is_finished, self._parts, self.log_prob = True, [], value
        return self._name_states(states)

    def _release(self, newest: ChartPart | Backpointers) -> list[int]:
        parts, live = self._parts, newest.get_live_states()
        parts.append(newest)
        if len(live) == 1:
            self._parts = []
            return trace_parts(parts, live[0])
        index = len(parts) - 1
        boundary, states, successors = newest.find_ancestors(live)
        # The roots show at once whether the search through the older parts will find anything.
        if boundary is None and len(set(roots := list(map(self._roots.__getitem__, states)))) > 1:
            self._roots = dict(zip(live, roots, strict=True))
            return []
        while boundary is None:
            index -= 1
            boundary, states, successors = parts[index].find_ancestors(states)
        self._roots, split = dict(zip(live, successors, strict=True)), parts[index]
        self._parts = [split.cut(boundary, len(split)), *parts[index + 1 :]]
        decided = parts[:index] + ([split.cut(0, boundary)] if boundary else [])
        return trace_parts(decided, states[0])

    def _name_states(self, indices: list[int]) -> tuple[Label, ...]:
        if not indices:
            return ()
        graph, bases = self._graph, self._first_plan.problem.topology.base_state_indices
        states = np.array(indices) if bases is None else bases[indices]
        emitting = states[states < len(graph.emitting_states)] if graph.silent_states else states
        self.released += len(emitting)
        return graph.named(states if self.full and graph.factorization is None else emitting)
