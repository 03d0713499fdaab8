"""Totals, entropies and marginals as differentiable PyTorch functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import semirings as sr
from .._util.extras import require_extra
from ..compiler.values import ValueType
from ..engine import Plan
from ..graphs.graph import Graph
from ..semiring import Semiring
from ..trellis import AnyTrellis, Trellis
from .torch_batches import Packing, require_floats, to_lengths
from .torch_operators import make_handle, materialize
from .torch_totals import apply_entropy, apply_marginals, apply_total

with require_extra("torch"):
    import torch
    from torch import Tensor

type Lengths = Tensor | Sequence[int] | None
type _Layout = tuple[int, str, tuple[int, ...], tuple[str, ...], tuple[_Layout, ...]]
"""A `ValueType`'s planes, kind, shape, fields and parts, as literals that `torch.compile` folds."""


def total(
    graph: Graph,
    log_scores: Tensor,
    semiring: Semiring[Any],
    log_weights: Tensor | None = None,
    lengths: Lengths = None,
) -> Any:
    """Return the sum over all paths in `semiring`, differentiable by both tensors.

    At a tie in a selective semiring, the gradient is that of one best path.

    Args:
        graph: The states and arcs.
        log_scores: Shape (positions, emitting states), or a padded batch (sequences, positions,
            emitting states).
        semiring: Any semiring whose values are made of floats.
        log_weights: Replaces the weights of `graph.arcs`. Shape (arcs,); for a batch also
            (sequences, arcs) or (sequences, positions + 1, arcs), where `sequences` may be 1; for
            one sequence also (positions + 1, arcs). Row `t` applies after `t` symbols.
        lengths: Shape (sequences,). Padding is never read, and has gradient zero.

    Returns:
        The semiring's value, with a tensor instead of each number or array: a tensor for `LOG`,
        and `Entropy(log_prob, entropy)` for `ENTROPY`. For a batch, the first dimension of each is
        `sequences`. A sequence with no path has `semiring.zero`.

    Raises:
        ValueError: A shape or length is invalid, a number is NaN or plus infinity, or the
            semiring's values hold no floats.
        RangeError: The dtype cannot hold a total.
        NoPathError: In the backward pass, if a sequence with no path has a gradient other than 0.
    """
    materialize(semiring)
    arguments = _to_batch_arguments(graph, log_scores, log_weights, lengths)
    layout = _infer_layout(graph, semiring)
    planes = apply_total(*arguments, make_handle(graph), make_handle(semiring), layout[0])
    return _assemble_value(layout, semiring.zero, planes if log_scores.ndim == 3 else planes[:, 0])


def log_partition(
    graph: Graph, log_scores: Tensor, log_weights: Tensor | None = None, lengths: Lengths = None
) -> Tensor:
    """Return the logarithm of the sum over all paths: `total` in `LOG`.

    Args:
        graph: The states and arcs.
        log_scores: As for `total`.
        log_weights: As for `total`.
        lengths: As for `total`.

    Returns:
        A scalar, or for a batch shape (sequences,). It is minus infinity if there is no path.

    Raises:
        ValueError: As for `total`.
    """
    return total(graph, log_scores, sr.LOG, log_weights, lengths)


def entropy(
    graph: Graph, log_scores: Tensor, log_weights: Tensor | None = None, lengths: Lengths = None
) -> Tensor:
    """Return the entropy of the distribution over paths, from `total` in `ENTROPY`.

    Args:
        graph: The states and arcs.
        log_scores: As for `total`.
        log_weights: As for `total`.
        lengths: As for `total`.

    Returns:
        Nats: a scalar, or for a batch shape (sequences,). It is NaN if there is no path.

    Raises:
        ValueError: As for `total`.
    """
    arguments = _to_batch_arguments(graph, log_scores, log_weights, lengths)
    return apply_entropy(*arguments, make_handle(graph)).view(log_scores.shape[:-2])


def marginals(
    graph: Graph, log_scores: Tensor, log_weights: Tensor | None = None, lengths: Lengths = None
) -> Tensor:
    """Return the probability that each state emits at each position. It is differentiable.

    Args:
        graph: The states and arcs.
        log_scores: As for `total`.
        log_weights: As for `total`.
        lengths: As for `total`.

    Returns:
        The shape of `log_scores`, with 0 in the padding, and NaN for a sequence with no path.

    Raises:
        ValueError: As for `total`.
    """
    arguments = _to_batch_arguments(graph, log_scores, log_weights, lengths)
    return apply_marginals(*arguments, make_handle(graph)).view(log_scores.shape)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def to_trellis(
    graph: Graph, log_scores: Tensor, log_weights: Tensor | None = None, lengths: Lengths = None
) -> AnyTrellis:
    """Return the trellis or batch that `total` sums, for any decoder or semiring.

    Args:
        graph: The states and arcs.
        log_scores: As for `total`.
        log_weights: As for `total`.
        lengths: As for `total`.

    Returns:
        A `Trellis`, or a `Batch` for scores of three dimensions. It copies the tensors.

    Raises:
        ValueError: As for `total`.
    """
    scores, weights, lengths = _to_batch_arguments(graph, log_scores, log_weights, lengths)
    packing = Packing(scores, lengths)
    batch = packing.build_batch(graph, packing.pack(scores.detach()).clone(), weights)
    return batch if log_scores.ndim == 3 else batch[0]


def _to_batch_arguments(
    graph: Graph, log_scores: Tensor, log_weights: Tensor | None, lengths: Lengths
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Check types and shapes, and make one sequence a batch. The operators check the values."""
    if not isinstance(graph, Graph):
        raise ValueError(
            f"graph is a {type(graph).__name__}; expected a Graph, such as model.graph"
        )
    require_floats(log_scores, "log_scores")
    state_count, arc_count = _get_graph_size(graph)
    is_batch = log_scores.ndim == 3 or lengths is not None
    if log_scores.ndim != 2 + is_batch or log_scores.shape[-1] != state_count:
        raise ValueError(
            f"log_scores must have shape (sequences, positions, {state_count} emitting states), "
            f"or the last two with no lengths, not {tuple(log_scores.shape)}"
        )
    scores = log_scores if is_batch else log_scores[None]
    count, boundary_count = scores.shape[0], scores.shape[1] + 1
    lengths = None if lengths is None else to_lengths(lengths, scores, "lengths")
    if log_weights is None:
        return scores, None, lengths
    require_floats(log_weights, "log_weights")
    weights = log_weights if is_batch or log_weights.ndim == 1 else log_weights[None]
    if weights.ndim > 1 and weights.shape[0] == 1:
        weights = weights.expand(count, *weights.shape[1:])
    shapes = [(arc_count,), (count, arc_count), (count, boundary_count, arc_count)]
    if not 1 <= weights.ndim <= 3 or weights.shape != shapes[weights.ndim - 1]:
        varying = f"{shapes[1]} or {shapes[2]}" if is_batch else f"or {shapes[2][1:]}"
        raise ValueError(
            f"log_weights must have shape ({arc_count}), {varying}, not {tuple(log_weights.shape)}"
        )
    return scores, weights, lengths


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _get_graph_size(graph: Graph) -> tuple[int, int]:
    return len(graph.emitting_states), graph.n_arcs


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _infer_layout(graph: Graph, semiring: Semiring[Any]) -> _Layout:
    def describe(value_type: ValueType) -> _Layout:
        parts = tuple(map(describe, value_type.parts))
        return value_type.planes, value_type.kind, value_type.shape, value_type.fields, parts

    trellis = Trellis(graph, np.zeros((1, len(graph.emitting_states))))
    return describe(Plan(trellis.problem, semiring).get_float_type())


def _assemble_value(layout: _Layout, zero: Any, planes: Tensor) -> Any:
    """From shape (planes, ...): a value with the classes of `zero`, whose numbers are tensors."""
    _, kind, shape, fields, parts = layout
    if kind == "complex":
        return torch.complex(planes[0], planes[1])
    if not parts:
        return planes.movedim(0, -1).reshape((*planes.shape[1:], *shape))
    zeros = zero if kind == "tuple" else [getattr(zero, name) for name in fields]
    children = list(map(_assemble_value, parts, zeros, planes.split([part[0] for part in parts])))
    if kind == "tuple":
        return type(zero)(*children) if hasattr(zero, "_fields") else tuple(children)
    record = object.__new__(type(zero))  # its constructor may convert or check numbers
    for name, child in zip(fields, children, strict=True):
        object.__setattr__(record, name, child)
    return record
