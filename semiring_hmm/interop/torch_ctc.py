"""PyTorch's CTC loss, computed by this engine."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from .._util.extras import require_extra
from ..builders.ctc import ctc
from ..graphs.graph import Graph
from .torch_batches import (
    Packing,
    allocate_result,
    get_result_dtype,
    require_floats,
    require_lengths,
    to_lengths,
)
from .torch_losses import compute_log_totals
from .torch_operators import define_differentiable

with require_extra("torch"):
    import torch
    from torch import Tensor


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int] | int,
    target_lengths: Tensor | Sequence[int] | int,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Return the CTC loss, as `torch.nn.functional.ctc_loss` does.

    The gradient is the true derivative by `log_probs`, which need not be normalised. PyTorch adds
    `exp(log_probs)` to it, so the two agree after `log_softmax`.

    Args:
        log_probs: Shape (frames, sequences, classes), or (frames, classes) for one sequence.
        targets: Shape (sequences, longest target), or all targets end to end in one dimension.
        input_lengths: Shape (sequences,): the number of frames of each.
        target_lengths: Shape (sequences,): the number of labels of each.
        blank: The class of the blank.
        reduction: `"none"`, `"sum"`, or `"mean"`, which first divides by each target's length.
        zero_infinity: A target with no alignment has loss 0, and not infinity.

    Returns:
        A scalar, or shape (sequences,) for a batch with `reduction="none"`. A target with no
        alignment has gradient zero. NaN or plus infinity in a sequence's scores gives NaN.

    Raises:
        ValueError: A shape, a length, a label, `blank` or `reduction` is invalid.
    """
    require_floats(log_probs, "log_probs")
    if log_probs.ndim not in (2, 3):
        raise ValueError(
            f"log_probs has shape {tuple(log_probs.shape)}; "
            "expected (frames, sequences, classes) or (frames, classes)"
        )
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f"reduction is {reduction!r}; expected 'none', 'sum' or 'mean'")
    if not 0 <= blank < log_probs.shape[-1]:
        raise ValueError(f"blank is {blank}; expected 0 <= blank < {log_probs.shape[-1]}")
    scores = log_probs.transpose(0, 1) if log_probs.ndim == 3 else log_probs[None]
    input_lengths = to_lengths(input_lengths, scores, "input_lengths")
    target_lengths = to_lengths(target_lengths, scores, "target_lengths")
    targets = torch.as_tensor(targets, device=scores.device).detach()
    losses = _apply_loss(
        scores, targets, input_lengths, target_lengths, blank, torch.is_grad_enabled()
    )
    if zero_infinity:
        losses = losses.masked_fill(losses == torch.inf, 0)
    if reduction == "mean":
        return (losses / target_lengths.clamp(min=1)).mean()
    return losses if reduction == "none" and log_probs.ndim == 3 else losses.sum()


@lru_cache(128)
def _get_chain(label_count: int) -> tuple[Graph, Tensor, Tensor]:
    """Return a graph that has the arcs of every target up to this length; its sources; its targets.

    Score column 0 is the blank's, and column `i + 1` is that of a target's label `i`.
    """
    chain = ctc(np.arange(1, label_count + 1))
    is_inner = (chain.sources < chain.start_index) & (chain.targets < chain.start_index)
    graph = Graph.from_arcs(
        chain.sources[is_inner],
        chain.targets[is_inner],
        chain.weights[is_inner],
        start=np.arange(len(chain.states)) < 2,
        end=np.ones(len(chain.states)),
        labels=chain.labels,
    )
    sources, targets = torch.from_numpy(np.array([graph.sources, graph.targets], np.int64))
    return graph, sources, targets


def _read_classes(targets: Tensor, lengths: Tensor, blank: int, class_count: int) -> Tensor:
    """Return shape (sequences, longest target + 1): a blank, a target, and blanks as padding."""
    if targets.ndim not in (1, 2) or (targets.ndim == 2 and len(targets) != len(lengths)):
        raise ValueError(
            f"targets has shape {tuple(targets.shape)}; "
            f"expected ({len(lengths)}, longest target), or one dimension"
        )
    require_lengths(lengths, targets.shape[-1], "target_lengths")
    width = max([1, *lengths.tolist()])
    is_label = torch.arange(width, device=lengths.device) < lengths[:, None]
    if targets.ndim == 2:
        targets = targets[:, :width][is_label[:, : targets.shape[1]]]
    elif len(targets) != lengths.sum():
        raise ValueError(
            f"targets has {len(targets)} labels; "
            f"expected {lengths.sum()}, the sum of target_lengths"
        )
    labels = targets.long()  # PyTorch accepts floats
    is_invalid = (labels < 0) | (labels >= class_count) | (labels == blank) | (labels != targets)
    for sequence, index in is_label.nonzero()[is_invalid][:1].tolist():
        raise ValueError(
            f"label {index} of targets[{sequence}] is {targets[is_invalid][0]}; "
            f"expected an integer from 0 to {class_count - 1}, other than blank={blank}"
        )
    classes = lengths.new_full((len(lengths), width + 1), blank)
    classes[:, 1:][is_label] = labels
    return classes


def _select_arcs(classes: Tensor, lengths: Tensor) -> tuple[Graph, Tensor]:
    """Return the chain, and shape (sequences, arcs): whether each target's graph has the arc."""
    graph, sources, targets = _get_chain(classes.shape[1] - 1)
    sources, targets = sources.to(classes.device), targets.to(classes.device)
    last_states = 2 * lengths[:, None]
    is_final = (
        (targets == graph.end_index) & (sources >= last_states - 1) & (sources <= last_states)
    )
    is_present = (targets <= last_states) | is_final
    is_skip = (targets == sources + 2) & (targets < graph.start_index)
    is_present[:, is_skip] &= classes[:, 1:-1] != classes[:, 2:]
    return graph, is_present


def _compute_loss(
    scores: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    has_gradient: bool,
) -> tuple[Tensor, Tensor]:
    packing = Packing(scores, input_lengths, "input_lengths")
    classes = _read_classes(targets, target_lengths, blank, scores.shape[2])
    graph, is_present = _select_arcs(classes, target_lengths)
    columns = classes[:, None].expand(-1, scores.shape[1], -1)
    rows, arc_rows = packing.pack(scores.gather(2, columns)), "sum" if has_gradient else None
    totals = compute_log_totals(
        graph, rows, is_present.float().log(), packing, arc_rows, by_label=True, has_arcs=False
    )
    losses = -totals.values.to(get_result_dtype(scores))
    losses.masked_fill_(input_lengths + target_lengths == 0, 0)
    if not has_gradient:
        return losses, allocate_result(scores, 0)
    by_state = totals.by_score
    by_label = torch.column_stack([by_state[:, ::2].sum(1), by_state[:, 1::2]])
    gradient = by_label.new_zeros(scores.shape).scatter_add_(2, columns, packing.unpack(by_label))
    return losses, gradient


_apply_loss = define_differentiable(
    "ctc_loss",
    _compute_loss,
    lambda scores, *args: (
        allocate_result(scores, scores.shape[0]),
        allocate_result(scores, *(scores.shape if args[-1] else (0,))),
    ),
    lambda cotangent, saved, *_: (saved[0] * -cotangent[:, None, None],),
)
