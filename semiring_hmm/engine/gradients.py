"""Gradients of totals, by the cheapest method that the semiring's structure proves right.

A float that is summed like a probability has the posteriors as its gradient, and a selective one
has its best path. Everything else takes the reverse pass of ``adjoint``.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from .._util.arrays import Float64Array, sum_ranges
from .._util.memory import require_memory
from ..compiler.differentiation import DataUse
from .adjoint import Seeds, compute_chunk_gradients, get_derivatives, seed_totals
from .binding import Binding
from .chunks import Chunk
from .marginals import (
    ChunkMarginals,
    compute_chunk_marginals,
    visit_charts,
    write_boundaries,
    write_rows,
)
from .paths import PackedPaths, find_best_paths, get_path_arcs
from .results import BatchTotals, Totals
from .rows import Rows
from .schedules import Schedule, build_schedules, run_tasks
from .schedules.bidirectional import BidirectionalSchedule
from .sweeper import Sweep

type ArcRows = Literal["sum", "boundary", "sequence"]
type Summarizer = Callable[[Rows, Float64Array], Any]
"""From some positions and their rows of the gradient by log scores: something that adds."""

_PATH_CELLS = 1 << 18


class Gradient[V](NamedTuple):
    """Derivatives by log scores, or the sum of their summaries; by log weights; and by data."""

    totals: BatchTotals[V]
    scores: Any
    arcs: Float64Array
    data: list[DataUse] | None = None
    paths: PackedPaths[V] | None = None
    """The best paths, if those were counted."""


@dataclass
class GradientCollector:
    """Gathers the gradients of chunks, which may arrive from several threads."""

    binding: Binding
    arc_rows: ArcRows
    summarize: Summarizer | None
    has_arcs: bool = True
    """If not, the gradient by weights may be left at zero."""

    def __post_init__(self) -> None:
        problem, xp = self.binding.problem, self.binding.backend.xp
        self.shape = len(problem.scores), problem.weights.emitting_count
        rows = {
            "sum": (),
            "boundary": (self.shape[0] + problem.sequence_count,),
            "sequence": (problem.sequence_count,),
        }
        self.arcs = xp.zeros((*rows[self.arc_rows], len(problem.weights.sources)))
        self.scores: Any = None
        """An array of the back end; or with ``summarize``, the sum of its results."""
        if self.summarize is None:
            require_memory(8 * self.shape[0] * self.shape[1], "the gradient by scores")
            self.scores = xp.empty(self.shape)

    def store(
        self, chunk: Chunk, gradients: ChunkMarginals, is_written: bool = False
    ) -> tuple[Chunk, Any, Any]:
        """Write what belongs to this chunk alone, and return the rest for ``add``."""
        summary, arcs = None, gradients.arcs[0]
        if self.summarize is not None:
            summary = self.summarize(
                chunk.rows, gradients.states.reshape(chunk.position_count, self.shape[1])
            )
        elif not is_written:
            write_rows(self.binding.backend, self.scores, chunk.rows, gradients.states)
        if not self.has_arcs:
            return chunk, summary, None
        if self.arc_rows == "boundary":
            write_boundaries(self.arcs, chunk, arcs)
        return chunk, summary, None if self.arc_rows == "boundary" else arcs

    def add(self, chunk: Chunk, summary: Any, arcs: Any) -> None:
        if arcs is not None and self.arc_rows == "sum":
            self.arcs += arcs
        elif arcs is not None:
            self.arcs[chunk.sequence_indices] += arcs.reshape(chunk.segment_count, -1)
        self.add_summary(summary)

    def add_summary(self, summary: Any) -> None:
        if self.summarize is not None:
            self.scores = summary if self.scores is None else self.scores + summary

    def finish[V](self, results: Iterator[tuple[Totals, list[Any]]]) -> Gradient[V]:
        parts = []
        for totals, stored in results:
            parts.append(totals)
            for item in stored:
                self.add(*item)
        if self.scores is None and self.summarize is not None:
            self.scores = self.summarize(slice(0, 0), np.empty((0, self.shape[1])))
        return Gradient(
            BatchTotals(
                parts, self.binding.problem.sequence_count, self.binding.algebra.result_type
            ),
            self.scores,
            self.arcs,
        )


def sum_posteriors[V](collector: GradientCollector, weights: Float64Array | None) -> Gradient[V]:
    """Expected counts, each sequence's times its weight. One of weight zero needs no path."""

    def visit(suitable: Binding, forward: Sweep, backward: Sweep) -> Any:
        chunk = forward.loaded.chunk
        own = None if weights is None else weights[chunk.sequence_indices]
        out = None if collector.summarize else collector.scores
        marginals = compute_chunk_marginals(
            suitable,
            forward,
            backward,
            normalizes=True,
            arc_rows=collector.arc_rows if collector.has_arcs else None,
            weights=own,
            out=out,
        )
        return collector.store(chunk, marginals, is_written=True)

    return collector.finish(
        visit_charts(
            collector.binding,
            visit,
            True if weights is None else weights,
            collector.arc_rows == "sum",
        )
    )


def count_paths[V](
    collector: GradientCollector,
    weights: Float64Array | None,
) -> Gradient[V]:
    """The counts along each sequence's best path, times its weight."""
    binding, (length, width) = collector.binding, collector.shape
    problem, topology = binding.problem, binding.problem.topology
    weights = np.ones(problem.sequence_count) if weights is None else weights
    paths: PackedPaths[V] = find_best_paths(binding, weights)
    visited = binding.backend.to_host(paths.states)
    arcs, boundaries = get_path_arcs(
        topology, visited, paths.lengths, collector.arc_rows == "boundary"
    )
    sequences = np.repeat(np.arange(len(weights)), paths.lengths + 1)
    rows = {"sum": 0, "boundary": boundaries, "sequence": sequences}[collector.arc_rows]
    cells = np.where(arcs < 0, collector.arcs.size, arcs + rows * collector.arcs.shape[-1])
    counts = np.bincount(cells, weights[sequences], collector.arcs.size + 1)[:-1]
    collector.arcs = binding.backend.from_host(counts.reshape(collector.arcs.shape))
    states = visited[visited < topology.emitting_count] if topology.silent_count else visited
    states = states if topology.emitting_bases is None else topology.emitting_bases[states]
    by_position = np.repeat(weights, np.diff(problem.offsets))
    step = max(_PATH_CELLS // max(width, 1), 1)
    for start in range(0, length, step):
        rows = slice(start, min(start + step, length))
        scores = np.zeros((rows.stop - start, width))
        scores.ravel()[np.arange(len(scores)) * width + states[rows]] = by_position[rows]
        if collector.summarize:
            collector.add_summary(collector.summarize(rows, binding.backend.from_host(scores)))
        else:
            collector.scores[rows] = binding.backend.from_host(scores)
    return collector.finish(iter(()))._replace(totals=paths.values, paths=paths)  # type: ignore[arg-type]


def run_reverse_pass[V](
    collector: GradientCollector, cotangents: Float64Array, of_logs: bool, has_data: bool = False
) -> Gradient[V]:
    """``cotangents`` has shape (planes, sequences): of the totals, or of their logarithms."""
    binding, is_required = collector.binding, cotangents.any(axis=0)
    data: list[DataUse] = []
    if binding.algebra.selective and binding.problem.topology.base_state_indices is None:
        # Chunks that broke a tie in different ways would give the gradient of no single path.
        counts = count_paths(
            GradientCollector(binding, "sum", None), is_required.astype(float)
        ).scores
        allowed = (
            binding.backend.to_host(counts != 0)
            | ~np.repeat(is_required, np.diff(binding.problem.offsets))[:, None]
        )
        binding = binding.with_problem(replace(binding.problem, allowed=allowed))

    def run(schedule: Schedule, suitable: Binding) -> tuple[Totals, list[Any]]:
        seeds: list[Seeds] = []
        uses: list[DataUse] | None = [] if has_data else None

        def seed(totals: Totals) -> None:
            totals.require_paths(is_required if suitable.algebra.get_log else False)
            seeds.append(seed_totals(totals, cotangents, of_logs, uses))

        def visit(_: Binding, forward: Sweep, backward: Sweep | None) -> Any:
            gradients = compute_chunk_gradients(
                suitable, forward, backward, seeds[0], collector.arc_rows, uses
            )
            return collector.store(forward.loaded.chunk, gradients)

        result = schedule.visit_charts(suitable, visit, seed, needs_backward=False)
        data.extend(uses or ())
        return result

    allows_lanes = collector.arc_rows == "sum" and not has_data
    schedules = build_schedules(binding, True, allows_lanes, allows_segments=False)
    if any(isinstance(s, BidirectionalSchedule) for s in schedules) and _may_break_ties(binding):
        strategy = binding.problem.strategy._replace(schedule="sequential")
        problem = replace(binding.problem, strategy=strategy)
        binding = binding.with_problem(problem)
        schedules = build_schedules(binding, True, allows_lanes, allows_segments=False)
    return collector.finish(run_tasks(binding, schedules, run))._replace(data=data)


def _may_break_ties(binding: Binding) -> bool:
    """Whether two chunks of a sequence could each follow a different one of some tied paths."""
    if binding.algebra.selective:
        return binding.problem.topology.base_state_indices is not None
    return bool(get_derivatives(binding).compared_planes)


def normalize_gradient[V](
    collector: GradientCollector, weights: Float64Array | None
) -> Gradient[V]:
    """``run_reverse_pass``, scaled so that each position's counts sum to its sequence's weight."""
    binding, offsets = collector.binding, collector.binding.problem.offsets
    has_logs, kinds = binding.algebra.get_log is not None, binding.choice.own_type.leaf_kinds
    weights = np.ones(len(offsets) - 1) if weights is None else weights
    unit = np.ones((1, 1)) if has_logs else (np.arange(len(kinds)) == kinds.index("float"))[:, None]
    first: Gradient[V] = run_reverse_pass(
        GradientCollector(binding, "sum", None), unit * (weights != 0) * 1.0, of_logs=True
    )
    first.totals.require_paths(weights)
    scores, lengths = binding.backend.to_host(first.scores), np.diff(offsets)
    sums, by_position = scores.sum(axis=1), np.repeat(weights, lengths)
    if np.any(
        is_degenerate := (by_position != 0) & ~(np.abs(sums) > 1e-9 * np.abs(scores).sum(axis=1))
    ):
        raise ValueError(
            f"{binding.analysis.semiring!r} gives no counts: the gradient of its total by the "
            f"scores of position {np.argmax(is_degenerate)} sums to zero"
        )
    means = np.where(
        lengths * weights != 0, sum_ranges(sums, offsets) / np.maximum(lengths, 1), 1.0
    )
    arcs = run_reverse_pass(
        GradientCollector(binding, collector.arc_rows, None), unit * (weights / means), of_logs=True
    ).arcs
    scores = binding.backend.from_host(
        scores
        * np.divide(by_position, sums, out=np.zeros(len(sums)), where=by_position != 0)[:, None]
    )
    return Gradient(
        first.totals,
        collector.summarize(slice(0, len(scores)), scores) if collector.summarize else scores,
        arcs,
    )
