import numpy as np
import pytest
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm import END, START
from semiring_hmm.inference.gradients import gradients, with_log_weights

RNG = np.random.default_rng
GRAPHS = {
    "dense, no END": sh.Graph.from_arrays([2.0, 0.5], [[1.5, 0.2], [3.0, 0.7]]),
    "silent cycle": sh.Graph(
        {
            START: {"a": 2, "s": 0.3},
            "a": {"a": 1, "s": 0.5, END: 3},
            "s": {"t": 0.5, "b": 2},
            "t": {"s": 0.8, END: 0.1},
            "b": {"a": 0.2, "t": 1},
        },
        "ab",
    ),
}
each_graph = pytest.mark.parametrize("graph", GRAPHS.values(), ids=GRAPHS)


def differences(function, point):
    steps = np.eye(point.size).reshape(-1, *point.shape) * 1e-6
    slopes = [(function(point + step) - function(point - step)) / 2e-6 for step in steps]
    return np.reshape(slopes, point.shape)


@each_graph
@pytest.mark.parametrize(
    "weights", [[1, 1, 1], [2, 0, 0.5], [-1, -2, -1], [1.5, -1, -0.5], [0] * 3]
)
def test_a_weighted_batch(graph, weights):
    scores = RNG(0).normal(size=(5, 2))
    scores[1, 0] = -np.inf

    def total(scores=scores, arcs=graph.weights):
        return weights @ sh.log_likelihood(sh.Batch(graph.with_weights(arcs), scores, [3, 0, 2]))

    actual = gradients(sh.Batch(graph, scores, [3, 0, 2]), weights)
    assert actual.log_likelihood == pytest.approx(total())
    assert_allclose(actual.log_scores, differences(total, scores), atol=1e-7)
    assert_allclose(actual.weights, differences(lambda w: total(arcs=w), graph.weights), atol=1e-7)
    by_log = differences(lambda logs: total(arcs=np.exp(logs)), np.log(graph.weights))
    assert_allclose(actual.log_weights, by_log, atol=1e-7)


@each_graph
@pytest.mark.parametrize(
    "option",
    [lambda t: t, lambda t: t.forbid({1: t.graph.states[0]})],
    ids=["plain", "masked"],
)
def test_weights_that_vary_with_time(graph, option):
    trellis = option(sh.Trellis(graph, RNG(1).normal(size=(2, 2))))
    table = RNG(2).uniform(0.1, 0.9, (3, graph.n_arcs))
    expected = differences(lambda w: sh.log_likelihood(trellis.with_transitions(w)), table)
    assert_allclose(gradients(trellis.with_transitions(table)).weights, expected, atol=1e-7)


def test_log_weights_beyond_the_range_of_floats():
    trellis = sh.Trellis(GRAPHS["dense, no END"], RNG(3).normal(size=(4, 2)))
    logs = RNG(4).normal(size=6)
    usual = gradients(with_log_weights(trellis, logs))
    for shift in -1e4, 1e4:
        shifted = gradients(with_log_weights(trellis, logs + shift))
        assert shifted.log_likelihood == pytest.approx(usual.log_likelihood + 4 * shift, abs=1e-8)
        assert_allclose(shifted.log_weights, usual.log_weights, atol=1e-9)
        assert_allclose(shifted.log_scores, usual.log_scores, atol=1e-9)
        with pytest.raises(sh.RangeError, match=r"START -> 0 .* use \.log_weights"):
            shifted.weights  # noqa: B018


def test_a_long_sequence_gives_the_posteriors_and_counts():
    trellis = sh.Trellis(GRAPHS["dense, no END"], RNG(5).normal(size=(150_000, 2)))
    actual = gradients(trellis)
    assert_allclose(actual.log_scores, sh.posteriors(trellis), atol=1e-12)
    assert actual.log_weights.sum() == pytest.approx(150_000)


def test_bad_input():
    graph = GRAPHS["dense, no END"]
    batch = sh.Batch(graph, [[0, 0], [-np.inf, -np.inf]], [1, 1])
    with pytest.raises(sh.NoPathError, match="sequence 1"):
        gradients(batch)
    with pytest.raises(ValueError, match="sequence 1 is not finite"):
        gradients(batch, [1, np.nan])
    with pytest.raises(ValueError, match="0 -> 1 has log weight nan"):
        with_log_weights(batch, [0, 0, 0, np.nan, 0, 0])
    with pytest.raises(ValueError, match=r"shape \(2, 6\)"):
        with_log_weights(batch, np.zeros((2, 2)))
