"""The operators `total` and `marginals`, and their derivatives.

Each takes a padded batch, as `Packing` describes it, and handles for its graph and semiring.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import semirings as sr
from .._util.arrays import Float64Array
from .._util.extras import require_extra
from ..engine import Gradient, Plan, ZeroTotalError
from ..errors import RangeError
from ..semiring import Factor
from ..trellis import Batch
from .torch_batches import (
    Packing,
    allocate_result,
    from_engine_array,
    get_result_dtype,
    to_engine_array,
)
from .torch_operators import define_differentiable, define_operator, make_handle, resolve_handle

with require_extra("torch"):
    import torch
    from torch import Tensor


def compute_possible_counts(
    plan: Plan[float], arc_rows: Any, has_arcs: bool = True
) -> Gradient[float]:
    """Return the expected counts, which are zero for a sequence that has no path."""
    try:
        return plan.compute_counts(arc_rows=arc_rows, has_arcs=has_arcs)
    except ZeroTotalError:
        is_possible = plan.compute_totals().get_logs() > -np.inf
        return plan.compute_counts(
            is_possible.astype(np.float64), arc_rows=arc_rows, has_arcs=has_arcs
        )


def _compute_total(
    scores: Tensor,
    weights: Tensor | None,
    lengths: Tensor | None,
    graph: int,
    semiring: int,
    plane_count: int,
) -> tuple[Tensor]:
    packing = Packing(scores, lengths)
    batch = packing.build_batch(resolve_handle(graph), packing.pack(scores), weights)
    plan = batch.run(resolve_handle(semiring), lambda plan: plan, "states")
    planes = plan.get_planes(totals := plan.compute_totals())
    if plan.capabilities.is_rescalable:
        _require_range(totals.get_logs(), get_result_dtype(scores))
    return (from_engine_array(planes.reshape(plane_count, len(scores)), scores),)


def _require_range(logs: Float64Array, dtype: torch.dtype) -> None:
    limits = torch.finfo(dtype)
    is_outside = (logs < np.log(limits.tiny)) | (logs > np.log(limits.max))
    for index in np.flatnonzero(is_outside & (logs > -np.inf))[:1].tolist():
        raise RangeError(
            f"the total of sequence {index} is exp({logs[index]:.6g}), which {dtype} cannot hold; "
            "use a semiring of logarithms, such as LOG"
        )


def _compute_total_backward(
    cotangent: Tensor,
    scores: Tensor,
    weights: Tensor | None,
    lengths: Tensor | None,
    graph: int,
    semiring: int,
) -> tuple[Tensor, Tensor]:
    def compute_vjp(batch: Batch, finite: Tensor) -> Gradient[Any]:
        return _run_vjp(batch, resolve_handle(semiring), to_engine_array(finite).T)

    return _pull_back(compute_vjp, cotangent.T, scores, weights, Packing(scores, lengths), graph)


def _run_vjp(batch: Batch, semiring: Any, cotangents: Any) -> Gradient[Any]:
    def work(plan: Plan[Any]) -> Gradient[Any]:
        planes = np.ascontiguousarray(cotangents, np.float64)
        gradient = plan.compute_vjp(planes, arc_rows=batch.problem.weights.variation or "sum")
        gradient.totals.require_paths(planes.any(axis=0))
        return gradient

    has_own_weights = batch.problem.weights is batch.graph.arc_weights
    return batch.run(semiring, work, "states" if has_own_weights else "arcs")


def _pull_back(
    compute_vjp: Callable[[Batch, Tensor], Gradient[Any]],
    cotangent: Tensor,
    scores: Tensor,
    weights: Tensor | None,
    packing: Packing,
    graph: int,
) -> tuple[Tensor, Tensor]:
    """Return the gradients of `scores` and `weights`. `cotangent` has a row for each sequence."""
    batch = packing.build_batch(resolve_handle(graph), packing.pack(scores), weights)
    is_finite = bool(cotangent.isfinite().all())
    gradient = compute_vjp(batch, cotangent if is_finite else cotangent.nan_to_num(1, 1, -1))
    by_score = from_engine_array(gradient.scores, scores)
    by_weight = from_engine_array(gradient.arcs, scores if weights is None else weights)
    if not is_finite:  # the engine takes finite cotangents, and GradScaler must see an overflow
        factors = cotangent.abs().flatten(1).amax(1, keepdim=True)
        factors = factors.masked_fill(factors.isfinite(), 1)
        by_score *= factors.repeat_interleave(packing.lengths, 0)
        if weights is not None and weights.ndim == 3:
            factors = factors.repeat_interleave(packing.lengths + 1, 0)
        by_weight *= (factors if by_weight.ndim == 2 else factors.max()).to(by_weight.device)
    if weights is None:
        by_weight = allocate_result(scores, 0)
    elif weights.ndim == 3:
        by_weight = Packing(weights, packing.lengths + 1).unpack(by_weight)
    return packing.unpack(by_score), by_weight


def _allocate_gradients(
    cotangent: Tensor, scores: Tensor, weights: Tensor | None, *_: object
) -> tuple[Tensor, Tensor]:
    return allocate_result(scores, *scores.shape), (
        allocate_result(scores, 0) if weights is None else allocate_result(weights, *weights.shape)
    )


def _compute_marginals(
    scores: Tensor, weights: Tensor | None, lengths: Tensor | None, graph: int
) -> tuple[Tensor]:
    packing = Packing(scores, lengths)
    batch = packing.build_batch(resolve_handle(graph), packing.pack(scores), weights)
    counts = compute_possible_counts(Plan(batch.problem, sr.PROBABILITY), "sum")
    rows = from_engine_array(counts.scores, scores)
    rows[rows.sum(1) == 0] = torch.nan
    return (packing.unpack(rows),)


def _compute_marginals_backward(
    cotangent: Tensor, scores: Tensor, weights: Tensor | None, lengths: Tensor | None, graph: int
) -> tuple[Tensor, Tensor]:
    packing = Packing(scores, lengths)

    def compute_vjp(batch: Batch, finite: Tensor) -> Gradient[Any]:
        # The sum of cotangents times marginals is the expected sum of the cotangents along a path.
        table = to_engine_array(packing.pack(finite).double())
        is_used = to_engine_array(packing.unpack(packing.pack(finite)).flatten(1).any(1))
        semiring = sr.expectation(partial(_look_up_emission, table))
        return _run_vjp(batch, semiring, np.outer([0, 1], is_used))

    return _pull_back(compute_vjp, cotangent, scores, weights, packing, graph)


def _look_up_emission(table: Float64Array, factor: Factor) -> float:
    return float(table[factor.symbol_index, factor.state_index]) if factor.is_emission else 0.0


_total_backward = define_operator("total_backward", _compute_total_backward, _allocate_gradients)
_marginals_backward = define_operator(
    "marginals_backward", _compute_marginals_backward, _allocate_gradients
)

apply_total = define_differentiable(
    "total",
    _compute_total,
    lambda scores, *args: (allocate_result(scores, args[-1], scores.shape[0]),),
    lambda cotangent, _, *args: _total_backward(cotangent, *args[:-1]),
)
"""Returns shape (planes, sequences)."""

apply_marginals = define_differentiable(
    "marginals",
    _compute_marginals,
    lambda scores, *_: (allocate_result(scores, *scores.shape),),
    lambda cotangent, _, *args: _marginals_backward(cotangent, *args),
)
"""Returns the shape of the scores."""


def apply_entropy(
    scores: Tensor, weights: Tensor | None, lengths: Tensor | None, graph: int
) -> Tensor:
    """Returns shape (sequences,), with NaN for a sequence that has no path."""
    log_probs, nats = apply_total(scores, weights, lengths, graph, make_handle(sr.ENTROPY), 2)
    return nats.where(log_probs > -torch.inf, nats + torch.nan)
