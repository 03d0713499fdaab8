"""A trellis owns its data, and is right at any range."""

import copy
import math
from fractions import Fraction

import numpy as np
import pytest
from fixtures import CASINO
from numpy.testing import assert_allclose, assert_array_equal

import semiring_hmm as sh
from semiring_hmm import END, START
from semiring_hmm import semirings as sr

GRAPH = sh.Graph.from_arrays([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]])
GAUSSIAN = sh.HMM.from_graph(GRAPH, sh.Gaussian([0, 5], [1, 1]))
BUILDERS = {
    "trellis": lambda scores: sh.Trellis(GRAPH, scores),
    "batch": lambda scores: sh.Batch(GRAPH, scores, [3])[0],
    "by_label": lambda scores: sh.Trellis(GRAPH, scores, by_label=True),
    "with_scores": lambda scores: GAUSSIAN.trellis([0.0] * 3).with_scores(scores),
    "sparse": lambda scores: sh.Trellis(
        GRAPH, sh.SparseScores([0, 2, 4, 6], [0, 1] * 3, scores.ravel())
    ),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_refilled_scores_change_no_trellis_and_no_path(name):
    scores = np.array([[0.0, -9], [0, -9], [-9, 0]])
    trellis = BUILDERS[name](scores)
    path = trellis.path([0, 0, 1])
    scores[:] = scores[:, ::-1].copy()
    assert sh.viterbi(trellis).states == (0, 0, 1)
    assert path.log_prob == pytest.approx(math.log(0.5 * 0.9 * 0.1))


def test_refilled_options_change_no_trellis():
    base = sh.Trellis(GRAPH, np.zeros((2, 2)))
    weights, logs, mask = np.ones((3, 6)), np.zeros(6), np.eye(2, dtype=bool)
    trellises = base.with_transitions(weights), sh.with_log_weights(base, logs), base.allow(mask)
    weights[:], logs[:], mask[:] = 2, 1, True
    assert_allclose([t.total(sr.PROBABILITY) for t in trellises], [4, 4, 0.05])


def test_copy_false_shares_the_scores():
    scores = np.zeros((1, 2))
    trellis = sh.Trellis(GRAPH, scores, copy=False)
    scores += 1
    assert sh.log_likelihood(trellis) == pytest.approx(1)


def test_first_row_of_huge_scores_changes_no_stream():
    scores = GAUSSIAN.trellis([5.0, 5, 5, 0, 0, 5, 5]).scores
    scores[0] = -1e30
    outlier = GAUSSIAN.trellis([1e12, 5, 5, 0, 0, 5, 5])
    for trellis in (sh.Trellis(GRAPH, scores), outlier):
        stream, smoother = sh.OnlineViterbi(GRAPH), sh.FixedLagSmoother(GRAPH, 3)
        assert stream.feed(trellis) + stream.finish() == (1, 1, 1, 0, 0, 1, 1)
        rows = np.concatenate([smoother.feed(trellis), smoother.finish()])
        assert rows.argmax(axis=1).tolist() == [1, 1, 1, 0, 0, 1, 1]
        assert sh.Filter(GRAPH).track(trellis).argmax(axis=1)[1:].tolist() == [1, 1, 0, 0, 1, 1]


@pytest.mark.parametrize("log_weight", [-800, 800])
@pytest.mark.parametrize(
    "changes", [{}, None, {1: {1: {0: 0.5}}}, {1: {1: {0: Fraction(1, 2)}}}], ids=str
)
def test_with_transitions_keeps_log_weights_beyond_float_range(log_weight, changes):
    trellis = sh.Trellis(GRAPH, [[0, -np.inf], [0, 0]])
    trellis = sh.with_log_weights(trellis, np.full(6, log_weight))
    changed = trellis.with_transitions(changes)
    assert sh.log_likelihood(changed) == pytest.approx(2 * log_weight + math.log(2))
    replaced = trellis.with_transitions({1: {0: {1: 0.25}}})
    assert sh.log_likelihood(replaced) == pytest.approx(log_weight + math.log(0.25))


def test_with_transitions_replaces_an_underflowed_weight_by_zero():
    trellis = sh.with_log_weights(sh.Trellis(GRAPH, np.zeros((2, 2))), np.full(6, -800))
    changed = trellis.with_transitions([[[0, 1], [0, 0]]])
    assert changed.total(sr.COUNT) == 1 and sh.log_likelihood(changed) == -800


def test_sparse_scores_with_an_unreachable_highest_label():
    graph = sh.Graph.from_arrays([0.5, 0.5, 0], [[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]])
    scores, automaton = np.log([[3, 1, 9], [2, 1, 9]]), sh.Automaton.segments(2)
    sparse = sh.SparseScores([0, 3, 6], [0, 1, 2] * 2, scores.ravel())
    paths = [sh.viterbi(sh.Trellis(graph, s).constrain(automaton)) for s in (sparse, scores)]
    assert paths[0].states == paths[1].states == (0, 1)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_feeding_a_copy_leaves_the_stream_unchanged(duplicate):
    stream = sh.OnlineViterbi(CASINO)
    states = stream.feed("163")
    duplicate(stream).feed("666")
    assert (
        states + stream.feed("241") + stream.finish() == sh.viterbi(CASINO.trellis("163241")).states
    )


def test_exact_silent_loop_just_below_one():
    rest = Fraction(1, 10**17)
    rows = {START: {"s": 1}, "s": {"s": 1 - rest, "A": rest}, "A": {END: 1}}
    trellis = sh.HMM(rows, {"A": {"x": 1}}).trellis("x")
    assert sh.log_likelihood(trellis) == pytest.approx(0, abs=1e-12)
    assert trellis.total(sr.LOG) == pytest.approx(0, abs=1e-12)
    assert_array_equal(sh.posteriors(trellis), [[1]])
    assert sh.expected_counts(trellis).transitions["s"]["s"] == pytest.approx(1e17)


def test_sampling_a_nearly_closed_silent_loop_raises_too_large_error():
    rows = {START: {"s": 1}, "s": {"s": 1 - 1e-12, "A": 1e-12}, "A": {END: 1}}
    with pytest.raises(sh.TooLargeError):
        sh.HMM(rows, {"A": {"x": 1}}).trellis("x").sampled_paths(1)


def test_long_tied_sequence_raises_too_large_error():
    trellis = sh.Trellis(sh.Graph.from_arrays([1, 1], np.ones((2, 2))), np.zeros((100_000, 2)))
    with pytest.raises(sh.TooLargeError):
        sh.best_paths(trellis)
    with pytest.raises(sh.TooLargeError):
        sh.k_best(trellis, 10**9)
