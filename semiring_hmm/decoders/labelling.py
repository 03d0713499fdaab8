"""The most probable labelling, where several paths may have the same label at every position."""

from collections.abc import Iterable
from typing import Any, overload

import numpy as np

from .. import semirings as sr
from .._util.arrays import Float64Array, IntArray
from ..graphs.labels import Labels, resolve_labels
from ..inference.algorithms import log_likelihood, require_trellis, viterbi
from ..trellis import Paths, Trellis, TrellisBase
from ..trellis.mixed import map_mixed_batch
from ..trellis.path import Path
from ..trellis.stepping import ColumnStepper
from .pruning import DEFAULT_BUDGET, ROUNDING_TOLERANCE, Candidate, run_search, validate_limits
from .rescoring import center_trellis, compute_log_totals, rescore_path


@overload
def labelling_log_prob(
    trellis: TrellisBase[Path],
    labelling: Iterable[object],
    labels: Labels = None,
    conditional: bool = False,
) -> float: ...
@overload
def labelling_log_prob(
    trellis: TrellisBase[list[Path]],
    labelling: Iterable[object],
    labels: Labels = None,
    conditional: bool = False,
) -> Float64Array: ...
@map_mixed_batch("labelling", combine=np.array)
def labelling_log_prob(
    trellis: TrellisBase[Any],
    labelling: Iterable[object],
    labels: Labels = None,
    conditional: bool = False,
) -> Any:
    """Compute the log of the sum over the paths that have a labelling.

    Args:
        trellis: A trellis or a batch.
        labelling: A label for each position, in any form that `allow` takes. A batch takes a list.
        labels: The label of each emitting state. By default, the state itself.
        conditional: Whether the probability is given the sequence. By default it is joint with the
            sequence, as `Path.log_prob` is.

    Returns:
        A float, or for a batch shape (sequences,).

    Raises:
        ValueError: `labelling` or `labels` is invalid.
        NoPathError: A sequence has no path, and `conditional` is true.
    """
    if not conditional:
        return log_likelihood(require_trellis(trellis).allow(labelling, labels))
    centered = center_trellis(trellis)
    return log_likelihood(centered.allow(labelling, labels)) - trellis.each(
        compute_log_totals(centered)
    )


@map_mixed_batch()
def best_labelling(
    trellis: TrellisBase[Paths],
    labels: Labels,
    width: int | None = None,
    *,
    budget: int = DEFAULT_BUDGET,
) -> Paths:
    """Find the labelling whose paths have the largest total probability.

    A labelling has a label for each position. The problem is NP-hard, so the search has a limit:
    `budget` if it is exact, or `width` if it is a prefix beam search. Neither gives a labelling
    less probable than that of the Viterbi path.

    Args:
        trellis: A trellis or a batch.
        labels: The label of each emitting state. With None, only silent routes are summed.
        width: The number of prefixes to keep at each position, or None for an exact search.
        budget: The most prefixes that the exact search may keep at one position.

    Returns:
        The best path that has this labelling, or for a batch a list of them. `log_prob` is the
        path's own; `labelling_log_prob` gives the labelling's. `pruned` is true if the beam dropped
        a prefix that might have led to a more probable labelling.

    Raises:
        ValueError: `labels` is invalid, or `width` or `budget` is not a positive integer.
        NoPathError: A sequence has no path.
        TooLargeError: The exact search exceeds `budget`.
    """
    width, budget = validate_limits(width, budget)
    names, codes = resolve_labels(require_trellis(trellis).graph, labels)
    if len(names) == len(trellis.graph.states):  # each labelling has one path
        return viterbi(trellis)

    def decode(original: Trellis, centered: Trellis) -> Path:
        labelling: IntArray = codes[viterbi(centered).indices]
        if not len(labelling):
            return viterbi(original)
        incumbent = Candidate(
            labelling, log_likelihood(centered.allow(labelling[:, None] == codes))
        )
        best, pruned = run_search(_PrefixSearch(centered, codes).run, incumbent, width, budget)
        path = viterbi(centered.allow(best.solution[:, None] == codes))
        return rescore_path(original, path, pruned)

    centered = center_trellis(trellis)
    compute_log_totals(centered)  # of a whole batch, so that an error names its sequence
    results = map(decode, trellis.sequences, centered.sequences)
    paths: Paths = trellis.each(list(results))
    return paths


class _PrefixSearch:
    """Extends prefixes of a labelling by one position at a time, the most probable first.

    A prefix has the forward column of the paths that agree with it. Its product with the backward
    column sums all its completions, and so is an upper bound on each.
    """

    def __init__(self, trellis: Trellis, codes: IntArray) -> None:
        self._stepper = ColumnStepper(trellis)
        self._codes = codes[self._stepper.base_state_indices]
        self._backward = trellis.backward(sr.LOG).array[1:, : len(self._codes)]
        self._labels = np.unique(self._codes)
        self._members = [np.flatnonzero(self._codes == label) for label in self._labels]
        self._by_label = np.concatenate(self._members)
        self._label_offsets = np.searchsorted(self._codes[self._by_label], self._labels)

    def run(
        self, incumbent: Candidate[IntArray], width: int, stops_on_overflow: bool
    ) -> tuple[Candidate[IntArray], float]:
        columns, dropped_bound = self._stepper.first_column[None], -np.inf
        backpointers: list[tuple[IntArray, IntArray]] = []
        for position, backward in enumerate(self._backward):
            if position:
                columns = self._stepper.advance(columns, position)
            parents, labels, bounds = self._extend(
                columns + backward, incumbent.log_prob, width + 1
            )
            if len(bounds) > width:
                dropped_bound = max(dropped_bound, bounds[width])
            if not len(bounds) or (stops_on_overflow and len(bounds) > width):
                return incumbent, dropped_bound
            parents, labels = parents[:width], labels[:width]
            backpointers.append((parents, labels))
            columns = np.where(labels[:, None] == self._codes, columns[parents], -np.inf)
        labelling, index = [], 0
        for parents, labels in reversed(backpointers):
            labelling.append(labels[index])
            index = parents[index]
        return Candidate(np.array(labelling[::-1]), bounds[0]), dropped_bound

    def _extend(
        self, marginals: Float64Array, lower_bound: float, limit: int
    ) -> tuple[IntArray, IntArray, Float64Array]:
        """Return the parent, label and bound of the best `limit` extensions that can be optimal.

        `marginals` (prefixes, states) is forward times backward, as logarithms.
        """
        bounds = np.logaddexp.reduceat(marginals[:, self._by_label], self._label_offsets, axis=1)
        extensions = []
        for column in np.argsort(-bounds.max(axis=0), kind="stable")[:limit].tolist():
            rows = np.flatnonzero(bounds[:, column] > lower_bound + ROUNDING_TOLERANCE)
            if not len(rows):
                break
            rows = rows[np.argsort(-bounds[rows, column], kind="stable")]
            kept = _find_undominated(marginals[rows[:, None], self._members[column]], limit)
            extensions += [(row, column) for row in rows[kept].tolist()]
        parents, columns = np.array(extensions, np.intp).reshape(-1, 2).T
        order = np.argsort(-bounds[parents, columns], kind="stable")[:limit]
        parents, columns = parents[order], columns[order]
        return parents, self._labels[columns], bounds[parents, columns]


def _find_undominated(vectors: Float64Array, limit: int) -> list[int]:
    """Return the indices of the first `limit` rows that exceed each earlier row in some column.

    A prefix that is no better than another in any state is no better after any continuation.
    Where the model forgets its past, this keeps the search linear in the length.
    """
    remaining, kept = np.arange(len(vectors)), list[int]()
    while len(remaining) and len(kept) < limit:
        kept.append(remaining[0])
        is_better = vectors[remaining] > vectors[remaining[0]] + ROUNDING_TOLERANCE
        remaining = remaining[is_better.any(axis=1)]
    return kept
