"""How far one model's posterior over paths is from another's, on the same sequence."""

from typing import overload

import numpy as np

from .. import semirings as sr
from .._util.arrays import Float64Array
from ..semirings.information import align_graphs
from ..trellis import AnyTrellis, Batch, Trellis
from ..trellis.mixed import MixedBatch, map_mixed_batch
from ..trellis.scoring import center_scores
from .algorithms import log_likelihood, require_paths, require_trellis


@overload
def kl_divergence(trellis: Trellis, other: Trellis) -> float: ...
@overload
def kl_divergence(trellis: Batch, other: Batch) -> Float64Array: ...
@map_mixed_batch("other", combine=np.array)
def kl_divergence(trellis: AnyTrellis, other: AnyTrellis) -> object:
    """Return KL(p || q), between two posteriors over paths.

    Args:
        trellis: A trellis or a batch, whose posterior over paths is p.
        other: One with the same states and lengths, whose posterior is q.

    Returns:
        Nats: a float, or for batches shape (sequences,). It is infinite if q excludes a path of p.

    Raises:
        NoPathError: A sequence of `trellis` has no path.
        ValueError: The states or the lengths differ.
    """
    if isinstance(trellis, Batch) and isinstance(other, MixedBatch):
        return kl_divergence(MixedBatch(trellis), other)
    return trellis.each(np.array([total.kl for total in _compare_posteriors(trellis, other)]))


@overload
def cross_entropy(trellis: Trellis, other: Trellis) -> float: ...
@overload
def cross_entropy(trellis: Batch, other: Batch) -> Float64Array: ...
@map_mixed_batch("other", combine=np.array)
def cross_entropy(trellis: AnyTrellis, other: AnyTrellis) -> object:
    """Return the entropy of p plus KL(p || q).

    Args:
        trellis: A trellis or a batch, whose posterior over paths is p.
        other: One with the same states and lengths, whose posterior is q.

    Returns:
        Nats: a float, or for batches shape (sequences,). It is infinite if q excludes a path of p.

    Raises:
        NoPathError: A sequence of `trellis` has no path.
        ValueError: The states or the lengths differ.
    """
    if isinstance(trellis, Batch) and isinstance(other, MixedBatch):
        return cross_entropy(MixedBatch(trellis), other)
    return trellis.each(
        np.array([total.cross_entropy for total in _compare_posteriors(trellis, other)])
    )


def _compare_posteriors(trellis: AnyTrellis, other: AnyTrellis) -> list[sr.Divergence]:
    if not np.array_equal(require_trellis(trellis).lengths, require_trellis(other).lengths):
        raise ValueError(
            f"other has lengths {other.lengths}; expected {trellis.lengths}, those of trellis"
        )
    if other.problem.weights.variation or other.problem.topology.base_state_indices is not None:
        raise ValueError("other has time-varying arcs or an automaton; expected neither")
    trellis, other = trellis.to_dense(), other.to_dense()
    columns, arcs = align_graphs(trellis.graph, other.graph, other.problem.weights.logs)
    # Each posterior ignores a constant in a row, which would absorb the other terms.
    other = other.with_scores(center_scores(other.scores))
    semiring = sr.divergence_from(sr.look_up(arcs, other.scores[:, columns]))
    # Without observations, a factor's symbol_index is its row.
    bare = trellis.with_scores(center_scores(trellis.scores), keep_observations=False)
    totals = bare.total(semiring) if isinstance(bare, Batch) else [bare.total(semiring)]
    if any(total.log_prob == -np.inf for total in totals):
        require_paths(trellis)
    # The other model may have paths that this trellis lacks.
    other_totals = np.atleast_1d(log_likelihood(other)).tolist()
    return [t._replace(other_log_prob=total) for t, total in zip(totals, other_totals, strict=True)]
