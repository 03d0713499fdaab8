"""The most probable output of connectionist temporal classification (CTC)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .. import semirings as sr
from .._util.arrays import Float64Array, to_numeric_array
from .._util.markers import START
from .._util.validation import validate_int
from ..errors import NoPathError
from ..graphs.graph import Graph
from ..trellis import Batch
from .pruning import DEFAULT_BUDGET, ROUNDING_TOLERANCE, Candidate, run_search, validate_limits

# The alignments of a prefix's last label. The score of "first" includes the rest of the prefix.
_LAST_LABEL_GRAPH = Graph(
    {
        START: {"before": 1, "first": 1},
        "before": {"before": 1, "first": 1},
        "first": {"repeat": 1, "blank": 1},
        "repeat": {"repeat": 1, "blank": 1},
        "blank": {"blank": 1},
    },
    ["before", "first", "repeat", "blank"],
)


class CTCOutput(NamedTuple):
    """The result of `ctc_prefix_search`."""

    labels: tuple[int, ...]
    """The output, as columns of the scores, with repeats merged and blanks removed."""
    log_prob: float
    """The log of the sum over all its alignments: minus its CTC loss."""
    pruned: bool
    """Whether the beam dropped a prefix that might have led to a more probable output."""


def ctc_prefix_search(
    log_scores: ArrayLike, blank: int = 0, width: int | None = None, *, budget: int = DEFAULT_BUDGET
) -> CTCOutput:
    """Find the output whose CTC alignments have the largest total probability.

    Prefixes grow by one label at a time, and are ranked by the probability of all outputs that
    begin with them. The result is never less probable than the greedy output.

    Args:
        log_scores: Shape (frames, labels): one sequence's natural-log scores, such as the result
            of `log_softmax`. Rows need not be normalised.
        blank: The column of the blank.
        width: The number of prefixes of each length to keep, or None for an exact search.
        budget: The most prefixes of one length that the exact search may keep.

    Returns:
        The output, its log-probability, and whether a better one may exist.

    Raises:
        ValueError: A score is NaN or plus infinity, or another argument is out of range.
        NoPathError: Every score of a frame is minus infinity.
        TooLargeError: The exact search exceeds `budget`.
    """
    width, budget = validate_limits(width, budget)
    scores = to_numeric_array(log_scores, "log_scores", (None, None)).astype(np.float64)
    if (blank := validate_int("blank", blank, 0)) >= scores.shape[1]:
        raise ValueError(
            f"blank is {blank}; expected a column of log_scores, below {scores.shape[1]}"
        )
    for frame, label in np.argwhere(~(scores < np.inf))[:1].tolist():
        raise ValueError(
            f"log_scores[{frame}, {label}] is {scores[frame, label]}; "
            "expected a finite number or minus infinity"
        )
    maxima = scores.max(axis=1, keepdims=True)
    for frame in np.flatnonzero(maxima == -np.inf)[:1].tolist():
        raise NoPathError(f"every score of frame {frame} is minus infinity", frame)
    scores -= maxima
    normalizers = np.logaddexp.reduce(scores, axis=1, keepdims=True)
    search = _PrefixSearch(scores - normalizers, blank)
    best, pruned = run_search(search.run, search.decode_greedily(), width, budget)
    return CTCOutput(best.solution, float(best.log_prob + normalizers.sum() + maxima.sum()), pruned)


class _Prefixes(NamedTuple):
    """Outputs of one length. The arrays are logarithms, of shape (prefixes, frames + 1)."""

    outputs: list[tuple[int, ...]]
    total: Float64Array
    """The sum over the alignments of the output with that many frames."""
    ending_in_blank: Float64Array


class _PrefixSearch:
    def __init__(self, log_probs: Float64Array, blank: int) -> None:
        self._log_probs, self._probs, self._blank = log_probs, np.exp(log_probs), blank
        only_blanks = np.append(0, log_probs[:, blank].cumsum())[None]
        self._root = _Prefixes([()], only_blanks, only_blanks)

    def decode_greedily(self) -> Candidate[tuple[int, ...]]:
        best_labels, prefix = self._log_probs.argmax(axis=1), self._root
        is_output = (np.diff(best_labels, prepend=-1) != 0) & (best_labels != self._blank)
        for label in best_labels[is_output].tolist():
            prefix = self._extend(prefix, [0], [label])
        return Candidate(prefix.outputs[0], prefix.total[0, -1])

    def run(
        self, best: Candidate[tuple[int, ...]], width: int, stops_on_overflow: bool
    ) -> tuple[Candidate[tuple[int, ...]], float]:
        prefixes, dropped_bound = self._root, -np.inf
        while True:
            index = int(prefixes.total[:, -1].argmax())
            if prefixes.total[index, -1] > best.log_prob:
                best = Candidate(prefixes.outputs[index], prefixes.total[index, -1])
            bounds = self._bound_extensions(prefixes)
            cells = np.flatnonzero(bounds > best.log_prob + ROUNDING_TOLERANCE)
            cells = cells[np.argsort(-bounds.take(cells), kind="stable")]
            if len(cells) > width:
                dropped_bound = max(dropped_bound, bounds.take(cells[width]))
            if not len(cells) or (stops_on_overflow and len(cells) > width):
                return best, dropped_bound
            parents, labels = np.divmod(cells[:width], bounds.shape[1])
            prefixes = self._extend(prefixes, parents.tolist(), labels.tolist())

    def _bound_extensions(self, prefixes: _Prefixes) -> Float64Array:
        """Return the log-probability (prefixes, labels) that the output begins with each."""
        entries = prefixes.total[:, :-1]
        scales = entries.max(axis=1, keepdims=True, initial=-np.inf)
        sums = np.exp(entries - np.nan_to_num(scales, neginf=0)) @ self._probs
        # Adding the most that underflow can have removed keeps this an upper bound.
        bounds: Float64Array = scales + np.log(sums + (len(self._probs) + 1) * np.finfo(float).tiny)
        if prefixes.outputs[0]:
            last_labels = [output[-1] for output in prefixes.outputs]
            repeats = prefixes.ending_in_blank[:, :-1] + self._log_probs.T[last_labels]
            bounds[np.arange(len(bounds)), last_labels] = np.logaddexp.reduce(repeats, axis=1)
        bounds[:, self._blank] = -np.inf
        return bounds

    def _extend(self, prefixes: _Prefixes, parents: list[int], labels: list[int]) -> _Prefixes:
        outputs = [(*prefixes.outputs[i], label) for i, label in zip(parents, labels, strict=True)]
        needs_blank = np.array([[output[-2:-1] == output[-1:]] for output in outputs])
        entries = np.where(needs_blank, prefixes.ending_in_blank[parents], prefixes.total[parents])
        label_scores = self._log_probs.T[labels]
        columns = (
            0.0,
            entries[:, :-1] + label_scores,
            label_scores,
            self._log_probs[:, self._blank],
        )
        scores = np.stack(np.broadcast_arrays(*columns), axis=-1).reshape(-1, len(columns))
        batch = Batch(_LAST_LABEL_GRAPH, scores, np.full(len(labels), len(self._log_probs)))
        _, first, repeat, blank, *_ = np.stack([c.array.T for c in batch.forward(sr.LOG)], axis=1)
        return _Prefixes(outputs, np.logaddexp(np.logaddexp(first, repeat), blank), blank)
