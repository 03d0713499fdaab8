"""Fixed-lag smoothing."""

from typing import Any, NamedTuple

import numpy as np

from .._util.arrays import Float64Array, softmax
from .._util.validation import validate_int
from ..engine import MatrixScores, Plan, Problem, Topology
from ..errors import RangeError
from ..graphs.automaton import Automaton
from ..graphs.graph import Graph
from ..models.hmm import HMM
from ..semirings import PROBABILITY
from ..trellis.scoring import center_scores
from .base import Stream, StreamChunk, make_end_error, require_live_states

_MIN_PRECISE_LOG = -(2.0**32)
"""Below this, a logarithm's rounding error passes 1e-6."""


def _require_precision(logs: Float64Array) -> None:
    """A state that led by a vast margin and then had no path leaves its rivals' logs too coarse."""
    best = logs.max(axis=1, keepdims=True, initial=-np.inf)
    is_coarse = (best[:, 0] < _MIN_PRECISE_LOG) & ((logs > best * (1 + 1e-8)).sum(axis=1) > 1)
    if is_coarse.any():
        raise RangeError(
            f"the paths that survive were {-best[is_coarse].max():.3g} nats behind one that ended, "
            "which is too far for a stream to compare them; use sh.posteriors on the whole sequence"
        )


class _Pending(NamedTuple):
    """Logarithms for the positions that are not yet released."""

    filtered: Float64Array
    scores: Float64Array
    arcs: Float64Array | None
    """A row for each boundary; None while the weights are the graph's own."""

    def drop(self, count: int) -> _Pending:
        return _Pending(*(rows if rows is None else rows[count:].copy() for rows in self))  # type: ignore[arg-type]


class FixedLagSmoother(Stream[float]):
    """Gives each position's posterior, given all symbols up to `lag` after it.

    It holds `lag` positions, and each symbol costs a backward sweep of that length.

    Args:
        model: An HMM, or a graph that is fed log scores.
        lag: How many later symbols a position waits for.
        constraint: Only the paths that this automaton accepts are summed.
    """

    def __init__(
        self, model: HMM[Any] | Graph, lag: int, *, constraint: Automaton | None = None
    ) -> None:
        self.lag = validate_int("lag", lag, 0)
        super().__init__(model, PROBABILITY, constraint)
        widths = self._first_plan.problem.topology.emitting_count, len(self._graph.emitting_states)
        self._pending = _Pending(np.empty((0, widths[0])), np.empty((0, widths[1])), None)
        self._recent_codes: tuple[int, ...] = ()
        """Those of the latest symbols, up to `lag`, that were each fed alone."""

    def feed(self, piece: StreamChunk) -> Float64Array:
        """Take the next symbols, as `Filter.feed` does.

        Returns:
            Shape (positions now ready, emitting states): their posteriors.

        Raises:
            NoPathError: No path can emit a symbol.
        """
        code = self._find_code(piece)
        codes = () if code is None or not self.lag else (*self._recent_codes, code)[-self.lag :]
        logs = self._slide_window(code, codes) if code is not None else None
        posteriors = softmax(self._sweep_chunk(piece)) if logs is None else softmax(logs)[None]
        self._recent_codes = codes
        return self._merge_product_states(posteriors)

    def _slide_window(self, code: int, codes: tuple[int, ...]) -> Float64Array | None:
        """Take one symbol, and return the released position's logs; or change nothing."""
        filtered, scores, arcs = self._pending
        if arcs is not None or not len(codes) == len(scores) == self.lag:
            return None
        if not (step := self._step(self._state, code)):
            return None
        state, stepper = step
        window_logs = stepper.compute_window_logs(codes) if codes else 0.0
        if window_logs is None:
            return None
        filtered = np.concatenate((filtered, state.get_relative_logs()[None]))
        scores = np.concatenate((scores, stepper.table.logs[code : code + 1]))
        logs: Float64Array = filtered[0] + window_logs
        if logs.max() < _MIN_PRECISE_LOG:
            return None
        self._state, self._pending = state, _Pending(filtered[1:], scores[1:], None)
        return logs

    def _sweep_chunk(self, chunk: StreamChunk) -> Float64Array:
        """Take `chunk`, and return the released positions' logs."""
        problem = self._read_chunk(chunk)
        state, parts = self._advance(problem, lambda part: center_scores(part.get_logs()))
        require_live_states(state)
        pending = self._extend_pending(problem, parts) if parts else self._pending
        ready_count = max(len(pending.scores) - self.lag, 0)
        logs = pending.filtered[:ready_count]
        if ready_count and self.lag:
            logs = logs + self._make_plan(pending, problem.topology.open_ended).compute_window_logs(
                self.lag
            )
        _require_precision(logs)
        self._state, self._pending = state, pending.drop(ready_count)
        return logs

    def finish(self) -> Float64Array:
        """End the sequence, and return the posteriors of its last `lag` positions.

        Raises:
            NoPathError: No path can reach END.
        """
        self._require_open()
        if self._state.get_ending_logs().max() == -np.inf:
            raise make_end_error(self.position)
        logs = self._pending.filtered
        if len(logs):
            plan = self._make_plan(self._pending, self._first_plan.problem.topology)
            logs = logs + plan.compute_chart(True, "log")[0, 1:, : logs.shape[1]]
        _require_precision(logs)
        self._is_finished = True
        return self._merge_product_states(softmax(logs))

    def _extend_pending(self, problem: Problem, filtered: list[Float64Array]) -> _Pending:
        pending = self._pending
        length = len(problem.scores)
        own = self._graph.arc_weights
        arcs = None
        if pending.arcs is not None or problem.weights is not own:
            old, count = own.logs if pending.arcs is None else pending.arcs[:-1], self._graph.n_arcs
            new = np.broadcast_to(problem.weights.logs, (length + 1, count))
            arcs = np.concatenate([np.broadcast_to(old, (len(pending.scores), count)), new])
        logs = np.concatenate(filtered)
        # An outlier's score in an unreachable state would absorb those of the others.
        is_reachable = self._merge_product_states(np.isfinite(logs).astype(np.float64)) > 0
        scores = center_scores(np.where(is_reachable, problem.get_logs(slice(0, length)), -np.inf))
        return _Pending(
            np.vstack([pending.filtered, logs]), np.vstack([pending.scores, scores]), arcs
        )

    def _make_plan(self, pending: _Pending, topology: Topology) -> Plan[float]:
        weights = self._graph.arc_weights
        weights = weights if pending.arcs is None else weights.with_logs(pending.arcs, "boundary")
        return Plan(
            Problem(
                topology, weights, MatrixScores(pending.scores), np.array([0, len(pending.scores)])
            ),
            PROBABILITY,
        )
