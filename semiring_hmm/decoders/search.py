"""Decoders that consider a subset of the paths: samples, minimum Bayes risk, and beam search."""

from collections.abc import Callable
from typing import Any, overload

import numpy as np

from .._util.arrays import Float64Array
from .._util.validation import Seed, validate_int
from ..engine import Beam
from ..inference.algorithms import k_best, require_trellis, viterbi
from ..semiring import Label
from ..trellis import Paths, TrellisBase
from ..trellis.mixed import map_mixed_batch
from ..trellis.path import Path
from .rescoring import center_trellis

type Loss = Callable[[tuple[Label, ...], tuple[Label, ...]], float]
"""A function of the true states and the decoded states."""


@overload
def samples(
    trellis: TrellisBase[Path], n: int, seed: Seed = None, temperature: float = 1.0
) -> list[Path]: ...
@overload
def samples(
    trellis: TrellisBase[list[Path]], n: int, seed: Seed = None, temperature: float = 1.0
) -> list[list[Path]]: ...
def samples(trellis: TrellisBase[Any], n: int, seed: Seed = None, temperature: float = 1.0) -> Any:
    """Draw independent paths from the posterior. They share one forward pass.

    Args:
        trellis: A trellis or a batch.
        n: The number of paths for each sequence.
        seed: An integer, a `Generator`, a `RandomState`, or None for fresh entropy.
        temperature: Each path's probability is raised to the power `1 / temperature`.

    Returns:
        A list of `n` paths, or for a batch a list of those. `log_prob` is not tempered.

    Raises:
        ValueError: `n`, `seed` or `temperature` is invalid.
        NoPathError: A sequence has no path.
        TooLargeError: The paths cannot fit in memory.
    """
    return require_trellis(trellis).sampled_paths(n, seed, temperature)


def sample(trellis: TrellisBase[Paths], seed: Seed = None, temperature: float = 1.0) -> Paths:
    """Draw one path from the posterior.

    Args:
        trellis: A trellis or a batch.
        seed: As for `samples`.
        temperature: As for `samples`.

    Returns:
        A path, or for a batch a list of them.

    Raises:
        ValueError: `seed` or `temperature` is invalid.
        NoPathError: A sequence has no path.
    """
    draws = _list_by_sequence(trellis, samples(trellis, 1, seed, temperature))
    paths: Paths = trellis.each([path for (path,) in draws])
    return paths


def beam(
    trellis: TrellisBase[Paths], width: int | None = None, threshold: float | None = None
) -> Paths:
    """Run Viterbi over the states that survive pruning at each position.

    Args:
        trellis: A trellis or a batch.
        width: The most states to keep.
        threshold: Keep only the states within this many nats of the best.

    Returns:
        A path, or for a batch a list of them. It is optimal if its `pruned` is false.

    Raises:
        ValueError: `width` or `threshold` is invalid, or both are None.
        NoPathError: No path of a sequence survives.
    """
    if width is None and threshold is None:
        raise ValueError("width and threshold are both None; expected a width or a threshold")
    return viterbi(trellis, Beam(width, threshold))


@map_mixed_batch()
def minimum_risk(
    trellis: TrellisBase[Paths],
    loss: Loss | None = None,
    *,
    k: int | None = None,
    n_samples: int | None = None,
    seed: Seed = None,
) -> Paths:
    """Choose the candidate of least expected loss, among the `k` best paths or among samples.

    The expectation is over the candidates too: by their probabilities, or by their frequencies.

    Args:
        trellis: A trellis or a batch.
        loss: `loss(true states, decoded states)`. By default, the number of positions that differ.
        k: The number of best paths; by default 100.
        n_samples: The number of samples, instead of `k`.
        seed: As for `samples`.

    Returns:
        A path, or for a batch a list of them.

    Raises:
        ValueError: An argument is invalid, both `k` and `n_samples` are given, or a loss is NaN.
        NoPathError: A sequence has no path.
    """
    if k is not None and n_samples is not None:
        raise ValueError(f"k is {k!r} and n_samples is {n_samples!r}; expected one, not both")
    if loss is not None and not callable(loss):
        raise ValueError(f"loss is {loss!r}; expected a function of two tuples of states")
    if n_samples is None:
        candidates = k_best(center_trellis(trellis), 100 if k is None else k)
    else:
        candidates = samples(trellis, validate_int("n_samples", n_samples), seed)

    def choose_path(paths: list[Path]) -> Path:
        log_weights = np.array([0.0 if n_samples else path.log_prob for path in paths])
        groups: dict[bytes, int] = {}  # paths that differ only in silent states are one candidate
        indices = [groups.setdefault(path.indices.tobytes(), i) for i, path in enumerate(paths)]
        weights = np.bincount(indices, np.exp(log_weights - log_weights.max()))
        distinct = [paths[index] for index in groups.values()]
        return distinct[_compute_risks(distinct, weights[list(groups.values())], loss).argmin()]

    return trellis.path(
        trellis.each(list(map(choose_path, _list_by_sequence(trellis, candidates))))
    )


def _compute_risks(paths: list[Path], weights: Float64Array, loss: Loss | None) -> Float64Array:
    if loss is None:  # errors add over positions, so no two paths need to be compared
        state_count, length = len(paths[0].graph.emitting_states), len(paths[0].indices)
        votes, row_offsets = np.zeros(length * state_count), np.arange(length) * state_count
        for path, weight in zip(paths, weights, strict=True):
            votes[row_offsets + path.indices] += weight
        return -np.array([votes.take(row_offsets + path.indices).sum() for path in paths])
    states = [path.states for path in paths]
    risks = np.array(
        [np.dot(weights, [loss(true, decoded) for true in states]) for decoded in states]
    )
    if np.isnan(risks).any():
        raise ValueError(
            "loss gave an expectation of NaN; expected a number for each pair of paths"
        )
    return risks


def _list_by_sequence(trellis: TrellisBase[Paths], results: Any) -> list[list[Path]]:
    return results if trellis.is_batch else [results]
