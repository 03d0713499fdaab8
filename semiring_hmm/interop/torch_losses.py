"""What the CRF and CTC losses share: a log total and its gradient from one pass."""

from typing import Any, NamedTuple

from .. import semirings as sr
from .._util.extras import require_extra
from ..engine import Plan
from ..graphs.graph import Graph
from .torch_batches import Packing, from_engine_array, get_sum_dtype
from .torch_totals import compute_possible_counts

with require_extra("torch"):
    import torch
    from torch import Tensor


class LogTotals(NamedTuple):
    """Shape (sequences,), and the gradients if they were requested."""

    values: Tensor
    by_score: Tensor = None
    """By packed row and state."""
    by_weight: Tensor = None


def compute_log_totals(
    graph: Graph,
    rows: Tensor,
    log_weights: Tensor,
    packing: Packing,
    arc_rows: Any,
    *,
    by_label: bool = False,
    has_arcs: bool = True,
) -> LogTotals:
    """`arc_rows` is `"sum"`, `"sequence"`, or None for no gradients. `by_weight` needs `has_arcs`.

    A sequence with no path has gradient zero. NaN or plus infinity gives NaN and no error, as in
    PyTorch's own losses, so that `GradScaler` can skip a step that overflowed.
    """
    try:
        batch = packing.build_batch(graph, rows, log_weights, by_label)
    except ValueError:
        is_valid = (rows < torch.inf).all(1) & (log_weights < torch.inf).all()
        if is_valid.all():
            raise
        rows, log_weights = (x.where(x < torch.inf, 0) for x in (rows, log_weights))
        result = compute_log_totals(
            graph, rows, log_weights, packing, arc_rows, by_label=by_label, has_arcs=has_arcs
        )
        result.values[packing.unpack(~is_valid).any(1)] = torch.nan
        if arc_rows:
            result.by_score[~is_valid] = torch.nan
        return result
    plan, dtype = Plan(batch.problem, sr.PROBABILITY), get_sum_dtype(rows)
    if not arc_rows:
        return LogTotals(from_engine_array(plan.compute_totals().get_logs(), rows, dtype))
    counts = compute_possible_counts(plan, arc_rows, has_arcs)
    return LogTotals(
        from_engine_array(counts.totals.get_logs(), rows, dtype),
        from_engine_array(counts.scores, rows),
        from_engine_array(counts.arcs, rows),
    )
