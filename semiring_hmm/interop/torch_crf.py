"""A linear-chain conditional random field, with pytorch-crf's interface."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from .. import semirings as sr
from .._util.arrays import to_numeric_array
from .._util.extras import require_extra
from .._util.validation import validate_int
from ..inference.algorithms import k_best, log_likelihood
from ..trellis import Batch
from .torch_batches import Packing, require_floats, to_integers
from .torch_crf_likelihood import apply_log_likelihood, get_crf_graph
from .torch_operators import make_handle
from .torch_totals import apply_entropy, apply_marginals

with require_extra("torch"):
    import torch
    from torch import Tensor, nn


class CRF(nn.Module):  # type: ignore[misc]
    """A linear-chain CRF, with the calls and the `state_dict` of pytorch-crf's `CRF`.

    In every method, `emissions` has shape (positions, sequences, num_tags) and `mask` has shape
    (positions, sequences); `batch_first` swaps the first two dimensions. A position where `mask`
    is false is removed from its sequence, wherever it lies.

    Args:
        num_tags: The number of tags.
        batch_first: Whether the first dimension of each tensor is `sequences`.
        allowed_transitions: Bools (num_tags, num_tags): whether the row's tag may precede the
            column's. Like the next two, it is not part of the `state_dict`.
        allowed_start: Bools (num_tags,): whether a sequence may start with the tag.
        allowed_end: Bools (num_tags,): whether a sequence may end with the tag.

    Attributes:
        start_transitions: Shape (num_tags,).
        end_transitions: Shape (num_tags,).
        transitions: Shape (num_tags, num_tags), from the row's tag to the column's.

    Raises:
        ValueError: `num_tags` is not a positive integer, or a table has another shape or dtype.
    """

    def __init__(
        self,
        num_tags: int,
        batch_first: bool = False,
        *,
        allowed_transitions: ArrayLike | None = None,
        allowed_start: ArrayLike | None = None,
        allowed_end: ArrayLike | None = None,
    ) -> None:
        super().__init__()
        self.num_tags, self.batch_first = validate_int("num_tags", num_tags), batch_first
        self.start_transitions = nn.Parameter(torch.empty(num_tags))
        self.end_transitions = nn.Parameter(torch.empty(num_tags))
        self.transitions = nn.Parameter(torch.empty(num_tags, num_tags))
        self.reset_parameters()
        is_allowed = np.ones((num_tags + 1, num_tags + 1), bool)
        for name, values, cells in (
            ("allowed_transitions", allowed_transitions, is_allowed[:-1, :-1]),
            ("allowed_start", allowed_start, is_allowed[-1, :-1]),
            ("allowed_end", allowed_end, is_allowed[:-1, -1]),
        ):
            table = cells if values is None else to_numeric_array(values, name, cells.shape)
            if table.dtype != bool:
                raise ValueError(f"{name} has dtype {table.dtype}; expected bools")
            cells[:] = table
        # Not a buffer: `to_empty` would erase it, and no `state_dict` would restore it.
        self._is_forbidden = None if is_allowed.all() else torch.from_numpy(~is_allowed.ravel())

    @classmethod
    def from_tags(cls, tags: Sequence[str], batch_first: bool = False) -> Self:
        """Return a CRF that allows only well-formed entities, in BIO, BIOES or BILOU.

        Args:
            tags: The name of each tag, such as `["O", "B-PER", "I-PER"]`. If any is an `E` or `L`
                tag, every entity must end with one, or be a single `S` or `U` tag.
            batch_first: As for `CRF`.

        Raises:
            ValueError: A name is not of these schemes.
        """
        names = list(tags)
        for index, tag in enumerate(names):
            if tag != "O" and not (isinstance(tag, str) and tag[:2].rstrip("-") in [*"BIESLU"]):
                raise ValueError(f"tags[{index}] is {tag!r}; expected 'O' or a tag such as 'B-PER'")
        prefixes, types = np.array([tag[0] for tag in names]), np.array([tag[2:] for tag in names])
        is_open, continues = np.isin(prefixes, [*"BI"]), np.isin(prefixes, [*"IEL"])
        may_end = ~(is_open & np.isin(prefixes, [*"EL"]).any())
        extends = is_open[:, None] & (types[:, None] == types)
        return cls(
            len(names),
            batch_first,
            allowed_transitions=np.where(continues, extends, may_end[:, None]),
            allowed_start=~continues,
            allowed_end=may_end,
        )

    def reset_parameters(self) -> None:
        """Draw the parameters uniformly from -0.1 to 0.1."""
        for parameter in self.start_transitions, self.end_transitions, self.transitions:
            nn.init.uniform_(parameter, -0.1, 0.1)

    def extra_repr(self) -> str:
        """Return the arguments that `repr` shows."""
        return f"num_tags={self.num_tags}"

    def forward(
        self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum"
    ) -> Tensor:
        """Return the log-likelihood of `tags`. The loss is its negative.

        Args:
            emissions: The score of each tag at each position.
            tags: Integers in the shape of `mask`, where a negative one is unknown; or bools in the
                shape of `emissions`, which are true for each tag that may be correct.
            mask: The positions to keep. By default, all.
            reduction: `"none"`, `"sum"`, `"mean"` over sequences, or `"token_mean"`.

        Returns:
            A scalar, or shape (sequences,) for `"none"`. A sequence whose tags are forbidden has
            minus infinity, and gradient zero. NaN or plus infinity in its scores gives NaN.

        Raises:
            ValueError: A shape, a tag or `reduction` is invalid.
        """
        if reduction not in ("none", "sum", "mean", "token_mean"):
            raise ValueError(
                f"reduction is {reduction!r}; expected 'none', 'sum', 'mean' or 'token_mean'"
            )
        scores, weights, mask = self._to_batch_arguments(emissions, mask)
        tags = torch.as_tensor(tags, device=scores.device)
        is_mask = tags.dtype == torch.bool and tags.ndim == 3
        _require_shape(tags, emissions.shape[: 2 + is_mask], "tags")
        tags = self._to_batch_first(tags if is_mask else to_integers(tags, "tags"))
        result = apply_log_likelihood(
            scores, weights, mask, tags, reduction != "none", torch.is_grad_enabled()
        )
        if reduction == "token_mean":
            return result / (scores.shape[0] * scores.shape[1] if mask is None else mask.sum())
        return result / scores.shape[0] if reduction == "mean" else result

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """Find the most probable tags.

        Args:
            emissions: The score of each tag at each position.
            mask: The positions to keep. By default, all.

        Returns:
            For each sequence, the tag of each position that is kept.

        Raises:
            ValueError: A shape is invalid, or a score is NaN or plus infinity.
            NoPathError: Every tagging of a sequence is forbidden.
        """
        batch = self._build_batch(emissions, mask)
        states = batch.run(sr.MAX_PLUS, lambda plan: plan.find_best_paths().states)
        return [row.tolist() for row in batch.split(states)]

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def k_best(
        self, emissions: Tensor, k: int, mask: Tensor | None = None
    ) -> list[list[tuple[list[int], float]]]:
        """Find the `k` most probable taggings, or all if there are fewer.

        Args:
            emissions: The score of each tag at each position.
            k: The most taggings for one sequence.
            mask: The positions to keep. By default, all.

        Returns:
            For each sequence, pairs of tags and their log-likelihood, best first.

        Raises:
            ValueError: As for `decode`, or `k` is not a positive integer.
        """
        batch = self._build_batch(emissions, mask)
        return [
            [(path.indices.tolist(), path.log_prob - log_total) for path in paths]
            for paths, log_total in zip(
                k_best(batch, k), log_likelihood(batch).tolist(), strict=True
            )
        ]

    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the probability of each tag at each position. It is differentiable.

        Args:
            emissions: The score of each tag at each position.
            mask: The positions to keep. By default, all.

        Returns:
            The shape of `emissions`, with 0 where `mask` is false.

        Raises:
            ValueError: A shape is invalid, or a score is NaN or plus infinity.
        """
        graph = _get_graph_handle(self.num_tags)
        return self._to_batch_first(
            apply_marginals(*self._to_batch_arguments(emissions, mask), graph)
        )

    def entropy(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the entropy of the distribution over taggings. It is differentiable.

        Args:
            emissions: The score of each tag at each position.
            mask: The positions to keep. By default, all.

        Returns:
            Shape (sequences,), in nats.

        Raises:
            ValueError: A shape is invalid, or a score is NaN or plus infinity.
        """
        graph = _get_graph_handle(self.num_tags)
        return apply_entropy(*self._to_batch_arguments(emissions, mask), graph)

    def _to_batch_first(self, tensor: Tensor) -> Tensor:
        return tensor if self.batch_first else tensor.transpose(0, 1)

    def _to_batch_arguments(
        self, emissions: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the scores, the log weights of the arcs of `get_crf_graph`, and the mask."""
        require_floats(emissions, "emissions")
        if emissions.ndim != 3 or emissions.shape[2] != self.num_tags:
            leading = "sequences, positions" if self.batch_first else "positions, sequences"
            raise ValueError(
                f"emissions has shape {tuple(emissions.shape)}; "
                f"expected ({leading}, {self.num_tags})"
            )
        if mask is not None:
            mask = _to_bool_mask(torch.as_tensor(mask, device=emissions.device))
            _require_shape(mask, emissions.shape[:2], "mask")
            mask = self._to_batch_first(mask)
        rows = torch.column_stack([self.transitions, self.end_transitions])
        weights = torch.cat([rows.flatten(), self.start_transitions, rows.new_zeros(1)])
        if self._is_forbidden is not None:
            weights = weights.masked_fill(self._is_forbidden.to(weights.device), -torch.inf)
        return self._to_batch_first(emissions), weights, mask

    def _build_batch(self, emissions: Tensor, mask: Tensor | None) -> Batch:
        with torch.no_grad():
            scores, weights, mask = self._to_batch_arguments(emissions, mask)
            packing = Packing(scores, mask)
            return packing.build_batch(get_crf_graph(self.num_tags), packing.pack(scores), weights)


def _to_bool_mask(mask: Tensor) -> Tensor:
    """An additive attention mask, of 0 and a negative number, would otherwise be read inverted."""
    is_checked = mask.dtype not in (torch.bool, torch.uint8) and not torch.compiler.is_compiling()
    if is_checked and (is_invalid := (mask != 0) & (mask != 1)).any():
        raise ValueError(f"mask holds {mask[is_invalid][0]}; expected 1 to keep a position, or 0")
    return mask.bool()


def _require_shape(tensor: Tensor, shape: Sequence[int], name: str) -> None:
    if tensor.shape != shape:
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)}; expected {tuple(shape)}, as emissions"
        )


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _get_graph_handle(tag_count: int) -> int:
    return int(make_handle(get_crf_graph(tag_count)))
