"""The operator `crf_log_likelihood`, which computes its gradient in the same pass."""

from functools import cache
from typing import Any

from .._util.extras import require_extra
from .._util.markers import END, START
from ..graphs.graph import Graph
from .torch_batches import Packing, allocate_result, get_result_dtype, get_sum_dtype
from .torch_losses import LogTotals, compute_log_totals
from .torch_operators import define_differentiable

with require_extra("torch"):
    import torch
    from torch import Tensor


@cache
def get_crf_graph(tag_count: int) -> Graph:
    """Its arcs are a square matrix in row order. The last row is START, and the last column END."""
    row = dict.fromkeys([*range(tag_count), END], 1.0)
    return Graph(dict.fromkeys([*range(tag_count), START], row), range(tag_count))


def _read_tags(tags: Tensor, tag_count: int) -> Tensor:
    """Return `tags`, or if one is unknown, bools (rows, tags) for those that are allowed."""
    if tags.ndim == 2 or not len(tags):
        return tags
    min_tag, max_tag = map(int, tags.aminmax())
    if max_tag >= tag_count:
        raise ValueError(f"tags holds {max_tag}; expected less than num_tags={tag_count}")
    if min_tag >= 0:
        return tags
    return (tags[:, None] == torch.arange(tag_count, device=tags.device)) | (tags[:, None] < 0)


def _score_tags(
    rows: Tensor, weights: Tensor, tags: Tensor, packing: Packing, arc_rows: str | None
) -> LogTotals:
    """Return the log weight of one path of each sequence, and its counts of arcs."""
    (row_count, tag_count), count = rows.shape, len(packing.length_list)
    sequences = torch.repeat_interleave(packing.lengths + 1, output_size=row_count + count)
    # Each sequence enters END last. It has the index of START, which the next one leaves first.
    boundaries = (sequences.diff() == 0).nonzero()[:, 0]
    targets = tags.new_full((row_count + count,), tag_count).index_copy_(0, boundaries, tags)
    arcs, dtype = targets.add(targets.roll(1), alpha=tag_count + 1), get_sum_dtype(rows)
    terms = weights.to(rows.device, dtype).index_select(0, arcs)
    terms.index_add_(0, boundaries, rows.gather(1, tags[:, None]).to(dtype)[:, 0])
    values = terms.new_zeros(count).index_add_(0, sequences, terms)
    if arc_rows == "sequence":
        arc_count = len(weights)
        counts = arcs.add(sequences, alpha=arc_count).bincount(minlength=count * arc_count)
        return LogTotals(values, by_weight=counts.view(count, arc_count))
    return LogTotals(values, by_weight=arcs.bincount(minlength=len(weights)))


def _compute_log_likelihood(
    scores: Tensor,
    weights: Tensor,
    mask: Tensor | None,
    tags: Tensor,
    is_summed: bool,
    has_gradient: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the log-likelihoods, and the gradients of their negatives by scores and weights."""
    packing, graph = Packing(scores, mask), get_crf_graph(scores.shape[2])
    rows, labels = packing.pack(scores), _read_tags(packing.pack(tags), scores.shape[2])
    arc_rows = None if not has_gradient else "sum" if is_summed else "sequence"
    if labels.ndim == 1:
        correct = _score_tags(rows, weights, labels, packing, arc_rows)
    else:
        allowed_rows = rows.masked_fill(~labels, -torch.inf)
        correct = compute_log_totals(graph, allowed_rows, weights, packing, arc_rows)
    if -torch.inf in correct.values.tolist():
        # A sequence whose tags are forbidden gets the gradient of an empty one, which is zero.
        is_forbidden = correct.values == -torch.inf
        mask = packing.unpack(~is_forbidden.repeat_interleave(packing.lengths))
        values, by_score, by_weight = _compute_log_likelihood(
            scores, weights, mask, tags, is_summed, has_gradient
        )
        is_infinite = is_forbidden.any() if is_summed else is_forbidden
        return values.masked_fill(is_infinite, -torch.inf), by_score, by_weight
    overall = compute_log_totals(graph, rows, weights, packing, arc_rows)
    values = correct.values - overall.values
    values = (values.sum() if is_summed else values).to(get_result_dtype(scores))
    if not has_gradient:
        return values, allocate_result(scores, 0), allocate_result(scores, 0)
    if labels.ndim == 1:
        minus_ones = overall.by_score.new_full((len(labels), 1), -1)
        by_score = overall.by_score.scatter_add_(1, labels[:, None], minus_ones)
    else:
        by_score = overall.by_score.sub_(correct.by_score)
    return values, packing.unpack(by_score), overall.by_weight.sub_(correct.by_weight)


def _allocate_results(scores: Tensor, weights: Tensor, *args: Any) -> tuple[Tensor, ...]:
    is_summed, has_gradient = args[-2:]
    shape = () if is_summed else scores.shape[:1]
    gradient_shapes = [scores.shape, (*shape, *weights.shape)] if has_gradient else [(0,), (0,)]
    return tuple(allocate_result(scores, *size) for size in (shape, *gradient_shapes))


def _pull_back(cotangent: Tensor, gradients: tuple[Tensor, Tensor], *_: Any) -> tuple[Tensor, ...]:
    (by_score, by_weight), factors = gradients, -cotangent
    if factors.ndim == 0:
        return by_score * factors, by_weight * factors
    return by_score * factors[:, None, None], (by_weight * factors[:, None]).sum(0)


apply_log_likelihood = define_differentiable(
    "crf_log_likelihood", _compute_log_likelihood, _allocate_results, _pull_back
)
