"""Moves padded tensors into a `Batch`, and the engine's arrays back into tensors."""

from typing import Any

from numpy.typing import NDArray

from .._util.extras import require_extra
from ..graphs.graph import Graph
from ..inference.gradients import with_log_weights
from ..trellis import Batch

with require_extra("torch"):
    import torch
    from torch import Tensor


def to_engine_array(tensor: Tensor) -> NDArray[Any]:
    """Return an array that the engine can read. It may share the tensor's memory."""
    if tensor.dtype not in (torch.float32, torch.float64) and tensor.is_floating_point():
        tensor = tensor.float()
    array: NDArray[Any] = tensor.numpy(force=True)
    return array


def from_engine_array(
    array: NDArray[Any], like: Tensor, dtype: torch.dtype | None = None
) -> Tensor:
    """Return a contiguous copy on the device of `like`; by default, in its result dtype."""
    dtype = dtype or get_result_dtype(like)
    return torch.tensor(array, dtype=dtype, device=like.device).contiguous()


def get_result_dtype(like: Tensor) -> torch.dtype:
    """Half precision cannot hold a long sum, or a gradient before it is scaled."""
    return torch.float64 if like.dtype == torch.float64 else torch.float32


def get_sum_dtype(like: Tensor) -> torch.dtype:
    """For log totals that are subtracted from each other. Apple's GPUs have no float64."""
    return torch.float32 if like.is_mps else torch.float64


def allocate_result(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=get_result_dtype(like))


def require_floats(tensor: Tensor, name: str) -> None:
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        actual = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise ValueError(f"{name} must be a floating-point tensor, not {actual}")


def to_integers(values: Any, name: str) -> Tensor:
    """Convert a tensor, an array, a list or a number to an int64 tensor."""
    tensor = values if isinstance(values, Tensor) else torch.tensor(values)
    if (tensor.is_floating_point() or tensor.dtype == torch.bool) and tensor.numel():
        raise ValueError(f"{name} has dtype {tensor.dtype}; expected integers")
    return tensor.long()


def to_lengths(values: object, scores: Tensor, name: str) -> Tensor:
    lengths = to_integers(values, name).reshape(-1)
    if lengths.shape[0] != scores.shape[0]:
        raise ValueError(
            f"{name} has {lengths.shape[0]} items; expected {scores.shape[0]}, one per sequence"
        )
    return lengths.to(scores.device)


def require_lengths(lengths: Tensor, max_length: int, name: str) -> None:
    for index, length in enumerate(lengths.tolist()):
        if not 0 <= length <= max_length:
            raise ValueError(
                f"{name}[{index}] is {length}; expected from 0 to {max_length} positions"
            )


class Packing:
    """Selects the rows of a padded batch that are not padding.

    Args:
        padded: Shape (sequences, positions, ...).
        lengths: Shape (sequences,); or a bool mask (sequences, positions); or None for all rows.
    """

    def __init__(self, padded: Tensor, lengths: Tensor | None, name: str = "lengths") -> None:
        self._shape = count, max_length = padded.shape[:2]
        mask = None
        if lengths is None:
            lengths = torch.full((count,), max_length, device=padded.device)
        elif lengths.ndim == 2:
            mask, lengths = lengths, lengths.sum(1)
        else:
            require_lengths(lengths, max_length, name)
        self.lengths = lengths.to(padded.device)
        self.length_list: list[int] = lengths.tolist()
        self._indices = None
        if sum(self.length_list) < count * max_length:
            if mask is None:
                mask = torch.arange(max_length, device=padded.device) < self.lengths[:, None]
            self._indices = mask.flatten().nonzero()[:, 0].to(padded.device)

    def pack(self, padded: Tensor) -> Tensor:
        """From shape (sequences, positions, ...) to (rows, ...)."""
        rows = padded.flatten(0, 1)
        return rows if self._indices is None else rows.index_select(0, self._indices)

    def unpack(self, rows: Tensor) -> Tensor:
        """The inverse of `pack`, with zeros as padding."""
        if self._indices is not None:
            padded = rows.new_zeros(self._shape.numel(), *rows.shape[1:])
            rows = padded.index_copy_(0, self._indices, rows)
        # Autograd forbids in-place changes to an operator's result if that is a view.
        return rows.view(*self._shape, *rows.shape[1:]).detach()

    def build_batch(
        self, graph: Graph, rows: Tensor, log_weights: Tensor | None, by_label: bool = False
    ) -> Batch:
        """`log_weights` is (arcs,), (sequences, arcs) or (sequences, positions + 1, arcs).

        The batch may share the memory of `rows`.
        """
        batch = Batch(graph, to_engine_array(rows), self.length_list, by_label=by_label, copy=False)
        if log_weights is None:
            return batch
        if log_weights.ndim < 3:
            return with_log_weights(batch, to_engine_array(log_weights))
        by_boundary = Packing(log_weights, self.lengths + 1).pack(log_weights)
        return batch.with_transitions(to_engine_array(by_boundary), log=True)
