from itertools import groupby, product

import numpy as np
import pytest

import semiring_hmm as sh
from semiring_hmm import builders


@pytest.mark.parametrize("target", [[], [0], [0, 2], [2, 2], [0, 2, 2]], ids=str)
@pytest.mark.parametrize("frame_count", [0, 1, 4])
def test_paths_are_the_alignments_of_the_target(target, frame_count):
    scores = np.random.default_rng(0).normal(size=(frame_count, 3))
    alignments = {
        labels: scores[range(frame_count), labels].sum() if labels else 0.0
        for labels in product(range(3), repeat=frame_count)
        if [label for label, _ in groupby(labels) if label != 1] == target
    }
    graph = builders.ctc(target, blank=1)
    trellis = sh.Trellis(graph, scores, by_label=True)
    assert sh.log_likelihood(trellis) == pytest.approx(np.logaddexp.reduce([*alignments.values()]))
    if alignments:
        best_labels = tuple(graph.labels[sh.viterbi(trellis).indices])
        assert best_labels == max(alignments, key=alignments.get)


def test_known_loss():
    trellis = sh.Trellis(builders.ctc([1]), np.log(np.full((3, 2), 0.5)), by_label=True)
    assert -sh.log_likelihood(trellis) == pytest.approx(0.287682, abs=1e-6)


@pytest.mark.parametrize(
    ("target", "message"),
    [([1, 0], r"target\[1\] is 0"), ([-1], r"target\[0\] is -1"), ([1.5], "expected integers")],
)
def test_invalid_target_raises_value_error(target, message):
    with pytest.raises(ValueError, match=message):
        builders.ctc(target)
