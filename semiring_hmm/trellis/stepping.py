"""One step of a trellis's forward sweep, from columns that the caller chooses."""

import numpy as np

from .._util.arrays import Float64Array
from ..graphs.graph import Graph
from ..semirings import LOG
from .trellis import Batch, Trellis


class ColumnStepper:
    """Advances many forward columns at once, as a batch of sequences of two positions.

    A column holds a logarithm for each emitting state of the trellis's charts. Under an automaton
    those are pairs, and `base_state_indices` gives the graph's state of each.
    """

    def __init__(self, trellis: Trellis) -> None:
        topology, weights = trellis.problem.topology, trellis.problem.weights
        count, bases = topology.emitting_count, topology.base_state_indices
        self.base_state_indices = np.arange(count) if bases is None else bases[:count]
        self.first_column: Float64Array = trellis.forward(LOG).array[1, :count].copy()
        self._scores = trellis.scores
        is_inner = (topology.sources < topology.start) & (topology.targets < topology.start)
        self._arcs, self._log_weights = topology.arcs[is_inner], weights.logs
        self._graph = Graph.from_arcs(
            topology.sources[is_inner],
            topology.targets[is_inner],
            np.ones(len(self._arcs)),
            start=np.arange(topology.start) < count,
            silent=topology.start - count,
        )
        if self._log_weights.ndim == 1:
            self._graph = self._reweight(self._log_weights)

    def advance(self, columns: Float64Array, position: int) -> Float64Array:
        """Return the columns (count, states) at `position`, given those at `position - 1`."""
        is_constant = self._log_weights.ndim == 1
        graph = self._graph if is_constant else self._reweight(self._log_weights[position])
        # Every state starts with weight one, so the first position's scores set the column.
        scores = np.repeat(columns, 2, axis=0)
        scores[1::2] = self._scores[position, self.base_state_indices]
        batch = Batch(graph, scores, np.full(len(columns), 2))
        return np.asarray(batch.marginals(LOG, stacked=True)[1::2])

    def _reweight(self, log_weights: Float64Array) -> Graph:
        logs = np.append(np.zeros(len(self.base_state_indices)), log_weights[self._arcs])
        return self._graph.with_weights(logs, log=True)
