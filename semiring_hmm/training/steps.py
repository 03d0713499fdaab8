"""The E-step, in this process or on an executor."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial, reduce
from typing import Any, NamedTuple

from .. import semirings as sr
from .._util.arrays import Float64Array
from ..emissions import Family
from ..engine import Plan, Weights, ZeroTotalError
from ..models.hmm import HMM
from ..semiring import Semiring
from ..trellis.counting import sum_log_scores, summarize_posteriors
from .data import to_dataset
from .executors import map_tasks


class EStepResult(NamedTuple):
    """The result of an E-step. The results of several shards add."""

    arcs: Any
    """The expected count of each arc; or None, as is `statistics`, without `needs_counts`."""
    statistics: Any
    log_likelihood: float
    n_observations: float

    def add(self, other: EStepResult) -> EStepResult:
        sums: list[Any] = [None if a is None else a + b for a, b in zip(self, other, strict=True)]
        return EStepResult(*sums)


class EStep:
    """The E-step on one shard, in one semiring. Its plan is reused from step to step."""

    def __init__(self, model: HMM, shard: object, semiring: Semiring[Any]) -> None:
        self._data = data = to_dataset(model, shard)
        self._batch, self._family = data.make_batch(model), model.family
        self._weights = data.weights if (data.weights != 1).any() else None
        self.plan = Plan(self._batch.resolve_structure(semiring, "arcs").problem, semiring)

    def update(self, arc_weights: Float64Array, family: Family) -> None:
        """Replace the parameters by those of a model with the same states and arcs."""
        old, data, self._family = self.plan.problem.weights, self._data, family
        weights = Weights(old.names, old.emitting_count, old.sources, old.targets, arc_weights)
        self.plan.update(
            weights=weights, scores=family.make_scores(data.observations, data.has_missing)
        )

    def run(self, needs_counts: bool = True) -> EStepResult:
        plan, data, weights = self.plan, self._data, self._weights
        arcs: Float64Array | None
        try:
            if needs_counts or (plan.is_selective and not plan.adds_log_probs):
                totals, statistics, arcs, _, paths = plan.compute_counts(
                    weights, partial(summarize_posteriors, self._family, plan.problem)
                )
            else:
                (totals := plan.compute_totals()).require_paths()
                statistics = arcs = paths = None
        except ZeroTotalError as error:
            self._batch.problem = plan.problem
            raise data.reindex_error(
                self._batch.make_no_path_error(error.sequence, plan.semiring)
            ) from None
        score = sum_log_scores(self._batch.graph, plan, totals, paths, weights)
        return EStepResult(
            plan.problem.backend.to_host(arcs) if needs_counts and arcs is not None else None,
            statistics if needs_counts else None,
            score,
            data.n_observations,
        )


def run_e_step(
    model: HMM,
    shards: Sequence[object],
    semiring: Semiring[Any] = sr.PROBABILITY,
    needs_counts: bool = True,
    executor: Executor | None = None,
) -> EStepResult:
    """Return the counts in `semiring`, and the total on a logarithmic scale."""
    tasks = [(model, shard, semiring, needs_counts) for shard in shards]
    return reduce(EStepResult.add, map_tasks(_process_shard, tasks, executor))


def _process_shard(
    model: HMM, shard: object, semiring: Semiring[Any], needs_counts: bool
) -> EStepResult:
    return EStep(model, shard, semiring).run(needs_counts)
