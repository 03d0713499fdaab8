"""The default algorithms are right at any range of weights and scores."""

import math
from fractions import Fraction

import numpy as np
import pytest
from engine_oracle import (
    check_against_oracle,
    close,
    dense_model,
    extreme_trellis,
    left_to_right_model,
    with_layout,
)
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm import semirings as sr
from semiring_hmm._util.numerics import log_fraction


@pytest.mark.parametrize("block", ["none", "dense", "banded"])
def test_random_extreme_weights_and_scores(block, chunking_mode):
    # In 145, a small total once made the scale of forward times backward underflow.
    trellises = [with_layout(extreme_trellis(seed), block) for seed in [*range(40), 145]]
    assert sum(check_against_oracle(trellis, 1e-8) for trellis in trellises) > 25


@pytest.mark.parametrize("states", [2, 8])
def test_left_to_right_states_recover_from_below_float_range(states, compiled, chunking_mode):
    model = left_to_right_model(np.random.default_rng(1), states)
    favourite = np.argmax(model.family.probabilities[-1] / model.family.probabilities[0])
    worst = np.argmin(model.family.probabilities[-1] / model.family.probabilities[0])
    trellis = model.trellis([favourite] * 400 + [worst] * 800)
    first_state = trellis.forward(sr.LOG).array[400, [0, states - 1]]
    assert first_state[0] - first_state[1] < -750  # beyond what one exponent a column can hold
    assert check_against_oracle(trellis, 1e-8)


def test_a_dense_model_with_tiny_arcs_and_sharp_scores():
    # More states than one tile holds, and more positions than the arc counts take at once.
    rng, states = np.random.default_rng(0), 67
    arcs = np.roll(np.eye(states), 1, axis=1) + 10 ** rng.uniform(-300, -6, (states, states))
    graph = sh.Graph.from_arrays(np.ones(states), arcs)
    assert check_against_oracle(sh.Trellis(graph, 300 * rng.normal(size=(70, states))), 1e-8)


def test_out_of_range_sequence_does_not_affect_its_batch():
    model = sh.HMM.from_arrays([0.5, 0.5], np.eye(2), [[0.9, 0.1], [0.1, 0.9]])
    assert check_against_oracle(model.batch([[0, 1], [0] * 400 + [1] * 800, [], [1]]))


@pytest.mark.parametrize("weight", [1e-300, 5e-324, 1e-150, 1e150, 1e308])
def test_scaling_every_arc_changes_only_the_total(weight, chunking_mode):
    scores = np.random.default_rng(0).normal(size=(30, 2))
    plain, scaled = (
        sh.Trellis(sh.Graph.from_arrays([w, w], [[w, w], [0, w]], [w, w]), scores)
        for w in (1.0, weight)
    )
    assert sh.log_likelihood(scaled) == close(sh.log_likelihood(plain) + 31 * math.log(weight))
    assert_allclose(sh.posteriors(scaled), sh.posteriors(plain), atol=1e-12)
    assert_allclose(sh.expected_counts(scaled).arcs, sh.expected_counts(plain).arcs, atol=1e-11)


@pytest.mark.parametrize("shift", [-1e4, 1e4, -1e6])
def test_shifting_every_score_changes_only_the_total(shift, chunking_mode):
    rng = np.random.default_rng(0)
    graph, scores = dense_model(rng, 3).graph, rng.integers(-8, 8, (20, 3)) / 4
    plain, shifted = sh.Trellis(graph, scores), sh.Trellis(graph, scores + shift)
    assert sh.log_likelihood(shifted) == close(sh.log_likelihood(plain) + 20 * shift)
    assert_allclose(sh.posteriors(shifted), sh.posteriors(plain), atol=1e-12)
    assert sh.entropy(shifted) == close(sh.entropy(plain))
    assert sh.viterbi(shifted) == sh.viterbi(plain)


def test_fractions_beyond_float_range():
    rare = Fraction(1, 10**400)
    model = sh.HMM.from_arrays([1, 0], [[1 - rare, rare], [0, 1]], [[1, 0], [1 - rare, rare]])
    trellis = model.trellis([0, 0, 1])
    assert sh.log_likelihood(trellis) == close(log_fraction(trellis.total(sr.EXACT)))
    assert sh.log_likelihood(trellis) == close(math.log(2) - 800 * math.log(10))
    assert_allclose(sh.posteriors(trellis), [[1, 0], [0.5, 0.5], [0, 1]], atol=1e-12)


@pytest.mark.parametrize("weight", [1e-100, 1e200])
def test_extreme_sequence_weights_scale_the_counts(weight):
    batch = dense_model(np.random.default_rng(0), 2).batch([[0, 1, 2, 3]])
    assert_allclose(
        sh.expected_counts(batch, [weight]).arcs / weight, sh.expected_counts(batch).arcs
    )


@pytest.mark.parametrize("semiring", [sr.PROBABILITY, sr.MAX_TIMES], ids=repr)
def test_total_beyond_float_range_raises_range_error(semiring):
    trellis = dense_model(np.random.default_rng(0), 2).trellis([0, 1] * 600)
    with pytest.raises(sh.RangeError, match=r"LOG|MAX_PLUS"):
        trellis.total(semiring)
    with pytest.raises(sh.RangeError):
        trellis.forward(semiring)


def test_probability_recovers_from_intermediate_underflow():
    graph = sh.Graph.from_arrays([1.0], [[1.0]])
    trellis = sh.Trellis(graph, [[-700.0], [-700.0], [699.0], [700.0]])
    assert trellis.total(sr.PROBABILITY) == close(math.exp(-1))
