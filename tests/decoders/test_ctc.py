import math
from collections import defaultdict
from itertools import groupby

import numpy as np
import pytest

import semiring_hmm as sh
from semiring_hmm import decoders


def collapse(alignment, blank):
    return tuple(label for label, _ in groupby(alignment) if label != blank)


def sum_by_output(log_scores, blank):
    sums, (frame_count, label_count) = defaultdict(float), log_scores.shape
    for alignment in np.ndindex((label_count,) * frame_count):
        log_prob = log_scores[range(frame_count), list(alignment)].sum()
        sums[collapse(alignment, blank)] += math.exp(log_prob)
    return sums


def test_sum_over_alignments_beats_greedy_output():
    output = decoders.ctc_prefix_search(np.log([[0.6, 0.4], [0.6, 0.4]]))
    assert output == ((1,), pytest.approx(math.log(0.64)), False)


def test_matches_enumeration():
    rng, beam_miss_count = np.random.default_rng(0), 0
    for _ in range(100):
        log_scores = rng.normal(size=(rng.integers(7), rng.choice([1, 2, 3, 3, 3])))
        log_scores[:, 1:][rng.random(log_scores[:, 1:].shape) < 0.1] = -np.inf
        blank = int(rng.integers(log_scores.shape[1]))
        sums = sum_by_output(log_scores, blank)
        exact, beam = (decoders.ctc_prefix_search(log_scores, blank, width) for width in (None, 1))
        assert math.exp(exact.log_prob) == pytest.approx(max(sums.values()))
        for output in (exact, beam):
            assert math.exp(output.log_prob) == pytest.approx(sums[output.labels])
        assert sums[beam.labels] >= sums[collapse(log_scores.argmax(axis=1), blank)]
        assert not exact.pruned and (beam.pruned or beam.log_prob == pytest.approx(exact.log_prob))
        beam_miss_count += beam.log_prob < exact.log_prob - 1e-9
    assert beam_miss_count


def test_row_offset_does_not_change_output():
    log_scores = np.random.default_rng(1).normal(size=(6, 3))
    log_scores[2] = 0
    expected = decoders.ctc_prefix_search(log_scores).labels
    log_scores[2] = -1e30
    assert decoders.ctc_prefix_search(log_scores).labels == expected


def test_exceeding_budget_raises_too_large_error():
    with pytest.raises(sh.TooLargeError, match="budget=10 "):
        decoders.ctc_prefix_search(np.zeros((12, 4)), budget=10)


@pytest.mark.parametrize(
    ("log_scores", "blank", "message"),
    [
        (np.zeros((2, 1, 3)), 0, "log_scores .*shape"),
        (np.zeros((2, 3)), 3, "blank is 3"),
        ([[0, 0], [0, np.nan]], 0, r"log_scores\[1, 1\] is nan"),
        ([[0, 0], [-np.inf, -np.inf]], 0, "frame 1"),
    ],
)
def test_invalid_input_raises_value_error(log_scores, blank, message):
    with pytest.raises(ValueError, match=message):
        decoders.ctc_prefix_search(log_scores, blank)
