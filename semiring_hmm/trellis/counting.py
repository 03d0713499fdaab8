"""Expected counts of a trellis's arcs and emissions, in any semiring that has a gradient."""

from functools import partial
from itertools import pairwise
from typing import Any

from .._util.arrays import Float64Array
from ..engine import BatchTotals, PackedPaths, Plan, Problem, Rows, take_rows
from ..graphs.graph import Graph
from ..semiring import Semiring
from ..semirings import Counts
from .base import TrellisData
from .scoring import score_paths


def summarize_posteriors(
    family: Any, problem: Problem, rows: Rows, posteriors: Float64Array
) -> Any:
    """The family's statistics of some positions; with no family, the visits to each state."""
    scores, backend = problem.observed, problem.backend
    if family is None:
        return backend.to_host(posteriors.sum(axis=0))
    is_portable = (
        backend.is_device and len(posteriors) and getattr(scores, "device_log_density", True)
    )
    if is_portable and (compute := family.get_device_method("statistics")):
        return compute(
            take_rows(scores.observations, rows, backend), backend.from_host(posteriors), backend
        )
    return family.compute_statistics(
        take_rows(scores.observations, rows), backend.to_host(posteriors)
    )


def get_log_scores(
    graph: Graph, plan: Plan[Any], totals: BatchTotals[Any], paths: PackedPaths[Any] | None
) -> Float64Array:
    """Return each total on a logarithmic scale, or each best path's `log_prob`."""
    if paths is None or plan.adds_log_probs:
        return plan.problem.backend.to_host(plan.get_log_scores(totals))
    states = plan.problem.backend.to_host(paths.states)
    bases = plan.problem.topology.base_state_indices
    return score_paths(
        graph, plan.problem, states if bases is None else bases[states], paths.lengths
    )


def sum_log_scores(
    graph: Graph,
    plan: Plan[Any],
    totals: BatchTotals[Any],
    paths: PackedPaths[Any] | None,
    weights: Float64Array | None,
) -> float:
    """Return what training increases: the weighted sum of `get_log_scores`."""
    scores = get_log_scores(graph, plan, totals, paths)
    if weights is None:
        return scores.item() if len(scores) == 1 else float(scores.sum())
    return float(weights[weights != 0] @ scores[weights != 0])


class TrellisCounts(TrellisData):
    """The methods of a trellis or batch that count arcs and emissions."""

    def sum_counts(self, semiring: Semiring[Any], weights: Float64Array | None = None) -> Counts:
        """Return the counts of all sequences, each times its weight. See `sh.expected_counts`."""
        family = None if self.model is None else self.model.family

        def work(plan: Plan[Any]) -> Counts:
            counts = plan.compute_counts(
                weights, partial(summarize_posteriors, family, self.problem)
            )
            to_host = self.problem.backend.to_host

            return Counts(
                self.graph,
                family,
                to_host(counts.arcs),
                counts.scores,
                sum_log_scores(self.graph, plan, counts.totals, counts.paths, weights),
            )

        return self.run(semiring, work)

    def list_counts(self, semiring: Semiring[Any]) -> list[Counts]:
        """Return the counts of each sequence. Raises `NoPathError` if one has no path."""
        if self.problem.sequence_count == 1:
            return [self.sum_counts(semiring)]
        family = None if self.model is None else self.model.family
        to_host = self.problem.backend.to_host

        def work(plan: Plan[Any]) -> list[Counts]:
            counts = plan.compute_counts(arc_rows="sequence")
            summarize = partial(summarize_posteriors, family, self.problem)
            posteriors = counts.scores
            rows = (slice(*edges) for edges in pairwise(self.problem.offsets.tolist()))
            items = zip(
                to_host(counts.arcs),
                rows,
                get_log_scores(self.graph, plan, counts.totals, counts.paths).tolist(),
                strict=True,
            )
            return [
                Counts(self.graph, family, arcs, summarize(part, posteriors[part]), score)
                for arcs, part, score in items
            ]

        return self.run(semiring, work)
