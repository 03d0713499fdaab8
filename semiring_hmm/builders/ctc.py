"""The graph of connectionist temporal classification (Graves et al. 2006)."""

import numpy as np
from numpy.typing import ArrayLike

from .._util.arrays import to_int_array
from .._util.validation import validate_int
from ..graphs.graph import Graph


def ctc(target: ArrayLike, blank: int = 0) -> Graph:
    """Build the graph whose paths are the CTC alignments of `target`. Every arc has weight one.

    On `Trellis(graph, log_probs, by_label=True)`, minus `log_likelihood` is the CTC loss, and
    `viterbi` is forced alignment.

    Args:
        target: Shape (labels,): the output, as columns of the scores. It may be empty.
        blank: The column of the blank.

    Returns:
        A graph in which state `2 * i + 1` emits `target[i]`, and the even states emit blanks.
        `graph.labels` has the column of each state.

    Raises:
        ValueError: `blank` or a label is not a non-negative integer, or a label equals `blank`.
    """
    target, blank = to_int_array(target, "target"), validate_int("blank", blank, 0)
    for index in np.flatnonzero((target < 0) | (target == blank))[:1].tolist():
        raise ValueError(
            f"target[{index}] is {target[index]}; "
            f"expected a non-negative label other than blank={blank}"
        )
    labels = np.full(2 * len(target) + 1, blank)
    labels[1::2] = target
    states = np.arange(len(labels))
    skip_sources = np.flatnonzero(labels[:-2] != labels[2:])
    sources = np.concatenate([states, states[:-1], skip_sources])
    targets = np.concatenate([states, states[1:], skip_sources + 2])
    # An empty target also aligns with no frames, through a silent state from START to END.
    silent_count = int(not len(target))
    is_initial = np.arange(len(labels) + silent_count) < 2
    return Graph.from_arcs(
        sources,
        targets,
        np.ones(len(sources)),
        start=is_initial.astype(float),
        end=is_initial[::-1].astype(float),
        silent=silent_count,
        labels=labels,
    )
