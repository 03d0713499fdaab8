"""Decoding by the number of segments (Titsias, Holmes and Yau 2016)."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any, overload

import numpy as np

from .._util.arrays import Float64Array
from .._util.validation import validate_int
from ..errors import NoPathError
from ..graphs.automaton import Automaton
from ..graphs.graph import Graph
from ..graphs.labels import Labels, resolve_labels
from ..inference.algorithms import require_trellis, viterbi
from ..trellis import Paths, TrellisBase
from ..trellis.mixed import map_mixed_batch
from ..trellis.path import Path


@map_mixed_batch()
def k_segments(trellis: TrellisBase[Paths], k: int, labels: Labels = None) -> Paths:
    """Find the most probable path with exactly `k` runs of equal labels.

    Args:
        trellis: A trellis or a batch.
        k: The number of runs. The time is proportional to it.
        labels: The label of each emitting state. By default, the state itself.

    Returns:
        A path, or for a batch a list of them.

    Raises:
        ValueError: `k` or `labels` is invalid.
        NoPathError: A sequence has no path with `k` runs.
    """
    k, lengths = validate_int("k", k, 0), require_trellis(trellis).lengths
    if len(lengths) and k > lengths.min():
        min_length = int(lengths.min())
        raise NoPathError(f"k is {k}, but a sequence has only {min_length} positions", min_length)
    try:
        return viterbi(_count_segments(trellis, labels, k, saturates=False))
    except NoPathError as error:
        message = f"with exactly k = {k} segments, {error}"
        raise NoPathError(message, error.position, error.sequence) from None


@overload
def segment_count_posterior(
    trellis: TrellisBase[Path], max_k: int | None = None, labels: Labels = None
) -> Float64Array: ...
@overload
def segment_count_posterior(
    trellis: TrellisBase[list[Path]], max_k: int | None = None, labels: Labels = None
) -> list[Float64Array]: ...
@map_mixed_batch()
def segment_count_posterior(
    trellis: TrellisBase[Any], max_k: int | None = None, labels: Labels = None
) -> Any:
    """Compute the probability of each number of runs of equal labels.

    Args:
        trellis: A trellis or a batch.
        max_k: The largest number; by default, the longest length. The time is proportional to it.
        labels: The label of each emitting state. By default, the state itself.

    Returns:
        Shape (max_k + 1,), for 0 to `max_k` runs; or for a batch, a list of those. The sum is short
        of one by the probability of more runs.

    Raises:
        ValueError: `max_k` or `labels` is invalid.
        NoPathError: A sequence has no path.
    """
    max_length = int(require_trellis(trellis).lengths.max(initial=0))
    max_k = max_length if max_k is None else validate_int("max_k", max_k, 0)
    counted = _count_segments(trellis, labels, min(max_k, max_length), saturates=True)
    results = counted.memory_posteriors()
    rows = np.zeros((len(trellis.lengths), max_k + 2))
    for row, posteriors in zip(
        rows, results if isinstance(results, list) else [results], strict=True
    ):
        np.add.at(row, [run_count for run_count, _ in posteriors], list(posteriors.values()))
    return trellis.each(list(rows[:, :-1]))


def _count_segments(
    trellis: TrellisBase[Paths], labels: Labels, k: int, saturates: bool
) -> TrellisBase[Paths]:
    """Keep the paths of `k` runs; or with `saturates`, all paths, counting at most `k + 1` runs."""
    codes = resolve_labels(trellis.graph, labels).codes.tolist()
    return trellis.constrain(_make_counter(trellis.graph, tuple(codes), k, saturates))


@lru_cache(4)  # a frozen automaton holds its table, and its product with the graph
def _make_counter(graph: Graph, codes: tuple[int, ...], k: int, saturates: bool) -> Automaton:
    exact = Automaton.segments(k, codes)
    if not saturates:
        return exact.freeze(graph)

    def step(state: Hashable, label: Hashable) -> Hashable:
        assert callable(exact.step)
        return exact.step(state, label) or (k + 1, None)

    return Automaton(exact.start, step, labels=codes).freeze(graph)
