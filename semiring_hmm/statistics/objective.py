"""The log-likelihood as a function of named parameter arrays, in two stages.

Parameters give the trellis's inputs, which are its log scores and log weights. The engine gives
the exact gradient by those inputs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from .._util.arrays import BoolArray, Float64Array, Int64Array
from ..emissions.estimation import Rule
from ..emissions.observations import Observations
from ..emissions.parameters import compute_logs
from ..inference.gradients import gradients, with_log_weights
from ..models.chain import make_arc_matrix, solve_stationary
from ..models.hmm import HMM
from ..models.transition_regression import find_free_logits, find_start_arcs
from ..trellis import Batch
from .coordinates import ParameterArray

ARC_NAMES = ("transitions", "transition_intercepts", "transition_coefficients")
"""The parameters that give the log weights. All others give the log scores."""


class Shard(Protocol):
    """What this package reads of a `Dataset`."""

    observations: Observations
    lengths: Int64Array
    weights: Float64Array
    allowed: BoolArray | None
    transition_covariates: Float64Array | None


class ConstraintSet(Protocol):
    """What this package reads of the training constraints."""

    has_stationary_start: bool

    def get_rule(self, name: str) -> Rule: ...


class Objective:
    """The weighted log-likelihood of `shards`, near the parameters of `model`."""

    def __init__(self, model: HMM, shards: Sequence[Shard], constraints: ConstraintSet) -> None:
        self.model, self.has_stationary_start = model, constraints.has_stationary_start
        self._shards, self.covariates = shards, shards[0].transition_covariates
        self._lengths = np.concatenate([shard.lengths for shard in shards])
        self._weights = np.concatenate([shard.weights for shard in shards])
        graph, family, regression = model.graph, model.family, model.transition_regression
        is_start, rule = find_start_arcs(graph), constraints.get_rule("transitions")
        is_derived = np.where(is_start, self.has_stationary_start, regression is not None)
        rule = replace(rule, frozen=is_derived | ~rule.get_cells(graph.n_arcs)[0])
        unlimited = np.zeros(graph.n_arcs, bool)
        arrays = {
            "transitions": ParameterArray(
                graph.weights, "distribution", rule, unlimited, graph.sources
            )
        }
        if regression is not None:
            is_fixed = ~find_free_logits(graph)
            for name, values in zip(
                ARC_NAMES[1:], (regression.intercepts, regression.coefficients), strict=True
            ):
                rule = Rule(is_fixed.repeat(values.size // is_fixed.size))
                arrays[name] = ParameterArray(values, "real", rule, np.zeros(values.shape, bool))
        for name, values in family.parameters.items():
            domain, is_limited = family.get_domain(name), family.find_limited_cells(name)
            values = np.asarray(values, np.float64)
            arrays[name] = ParameterArray(values, domain, constraints.get_rule(name), is_limited)
        self.arrays: Mapping[str, ParameterArray] = arrays

    def compute_log_scores(self, changes: Mapping[str, Float64Array]) -> Float64Array:
        """Return the log scores (positions, states), with `changes` to the family's parameters."""
        family, parts = self.model.family, []
        family = family.with_parameters(**changes) if changes else family
        for shard in self._shards:
            scores = family.compute_log_scores(shard.observations)
            parts.append(
                scores if shard.allowed is None else np.where(shard.allowed, scores, -np.inf)
            )
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def compute_log_weights(self, changes: Mapping[str, Float64Array]) -> Float64Array:
        """Return the log weights, as (1, arcs) or (boundaries, arcs), with `changes`."""
        graph, regression = self.model.graph, self.model.transition_regression
        weights = changes.get("transitions", graph.weights)
        if regression is not None and self.covariates is not None:
            fields = {
                n.removeprefix("transition_"): changes[n] for n in ARC_NAMES[1:] if n in changes
            }
            regression, graph = replace(regression, **fields), graph.with_weights(weights)  # type: ignore[arg-type]
            return regression.compute_log_weights(graph, self.covariates, self._lengths)
        if self.has_stationary_start:
            matrix = make_arc_matrix(graph, weights)[:, :-1]
            matrix[-1] = solve_stationary(matrix[:-1])
            weights = matrix[graph.sources, graph.targets]
        return compute_logs(weights)[None]

    def compute_gradients(
        self, log_scores: Float64Array, log_weights: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        """Return the gradients by `log_scores` and by `log_weights`, in their shapes.

        Each has a first axis of alternative inputs, which are evaluated as one batch.
        """
        count, arc_count = len(log_scores), log_weights.shape[2]
        scores = log_scores.reshape(-1, log_scores.shape[2])
        weights = log_weights.reshape(-1, arc_count)
        batch = Batch(self.model.graph, scores, np.tile(self._lengths, count))
        if self.covariates is not None:
            batch = batch.with_transitions(batch.split(weights, boundaries=True), log=True)
        else:
            rows = weights.repeat(len(self._lengths), axis=0) if count > 1 else weights[0]
            batch = with_log_weights(batch, rows)
        result = gradients(batch, np.tile(self._weights, count))
        arcs = result.log_weights.reshape(count, -1, *log_weights.shape[1:]).sum(axis=1)
        return result.log_scores.reshape(log_scores.shape), arcs
