"""Viterbi on sparse scores with the set-up done once, for callers that decode in a tight loop."""

import numpy as np
from numpy.typing import ArrayLike

from .._util.arrays import Int32Array, to_int_array, to_offsets
from ..engine import Beam, Plan, SparseScores, ZeroTotalError
from ..graphs.factored import drop_hidden_states
from ..graphs.graph import Graph
from ..semirings import MAX_PLUS
from ..trellis import Batch, Trellis


class PreparedViterbi:
    """Decodes `SparseScores` on one graph, reusing its tables and workspace. Threads may share one.

    Args:
        graph: The states and arcs, with their `labels`.
        beam: Prunes the search.
    """

    def __init__(self, graph: Graph, beam: Beam | None = None) -> None:
        self.graph, self.beam = graph, beam
        self._idle_plans = [self._make_plan()]

    def _make_plan(self) -> Plan[float]:
        trellis = Trellis(self.graph, SparseScores([0], [], [])).resolve_structure(MAX_PLUS)
        plan = Plan(trellis.problem, MAX_PLUS)
        plan.prepare_search(self.beam)
        return plan

    def __call__(
        self,
        offsets: ArrayLike,
        labels: ArrayLike,
        log_scores: ArrayLike,
        lengths: ArrayLike | None = None,
    ) -> Int32Array:
        """Return `viterbi(Trellis(graph, SparseScores(...)), beam).full_indices`.

        Args:
            offsets: As for `SparseScores`.
            labels: As for `SparseScores`.
            log_scores: As for `SparseScores`.
            lengths: Decode a batch of these lengths, and return its paths end to end.

        Returns:
            The index in `graph.states` of each state visited, silent ones too.

        Raises:
            NoPathError: A sequence has no path.
            ValueError: The scores are invalid.
        """
        graph = self.graph
        scores = SparseScores.from_unchecked(
            offsets, labels, log_scores, graph.labels, graph.n_labels
        )
        edges = (
            np.array([0, len(scores)])
            if lengths is None
            else to_offsets(to_int_array(lengths, "lengths"))
        )
        if lengths is not None and (
            edges[-1] != len(scores) or np.count_nonzero(edges[1:] < edges[:-1])
        ):
            Batch(graph, scores, lengths)  # raises the error
        try:
            plan = self._idle_plans.pop()
        except IndexError:
            plan = self._make_plan()
        try:
            plan.update(scores=scores, offsets=edges)
            paths = plan.find_best_paths(self.beam)
            return drop_hidden_states(graph, paths.states, paths.lengths)[0]
        except ZeroTotalError as error:
            trellis = Trellis(graph, scores) if lengths is None else Batch(graph, scores, lengths)
            raise trellis.make_no_path_error(error.sequence, MAX_PLUS) from None
        finally:
            self._idle_plans.append(plan)

    def __reduce__(self) -> tuple[type, tuple[Graph, Beam | None]]:
        return PreparedViterbi, (self.graph, self.beam)
