"""Sequences drawn from a model."""

import tracemalloc
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from scipy import stats

import semiring_hmm as sh
from semiring_hmm import END, START

CASINO = sh.HMM(
    {
        START: {"fair": 0.5, "swap": 0.4, END: 0.1},
        "fair": {"fair": 0.3, "swap": 0.2, END: 0.5},
        "swap": {"loaded": 0.7, "swap": 0.3},
        "loaded": {"loaded": 0.4, "fair": 0.2, END: 0.4},
    },
    {"fair": {"H": 0.5, "T": 0.5}, "loaded": {"H": 0.9, "T": 0.1}},
)
WITHOUT_END = sh.HMM.from_arrays([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], [[0.9, 0.1], [0.2, 0.8]])


@pytest.mark.parametrize(("model", "length"), [(CASINO, None), (CASINO, 3), (WITHOUT_END, 3)])
def test_frequencies_match_the_likelihood(model, length):
    frequencies = Counter(tuple(s.observations) for s in model.sample_many(3000, length, seed=0))
    assert length is None or set(map(len, frequencies)) == {length}
    common = [sequence for sequence in frequencies if len(sequence) <= 3]
    counts = np.array([frequencies[sequence] for sequence in common])
    probabilities = np.exp(sh.log_likelihood(model.batch(common)))
    assert (
        stats.chisquare(counts, probabilities / probabilities.sum() * counts.sum()).pvalue > 0.001
    )
    assert length or counts.sum() / 3000 == pytest.approx(probabilities.sum(), abs=0.03)


@pytest.mark.parametrize("length", [None, 0, 4])
def test_sample_includes_its_path_and_log_prob(length):
    for observations, path in CASINO.sample_many(20, length, seed=1):
        states = [START, *path.full, END]
        factors = [CASINO.transitions[a][b] for a, b in pairwise(states)]
        factors += [CASINO.emissions[s][x] for s, x in zip(path.states, observations, strict=True)]
        assert path.log_prob == pytest.approx(np.log(factors).sum())


def test_seed_determines_the_sample():
    first, repeated, other = (
        WITHOUT_END.sample(50, seed).observations.tolist() for seed in (1, 1, 2)
    )
    assert first == repeated != other
    assert WITHOUT_END.sample_many(0, 5) == []


def test_invalid_request_raises_value_error():
    single_symbol = sh.HMM({START: {"a": 1}, "a": {END: 1}}, {"a": {"x": 1}})
    nonterminating = sh.HMM({START: {"a": 0.5, END: 0.5}, "a": {"a": 1}}, {"a": {"x": 1}})
    for draw, message in [
        (lambda: WITHOUT_END.sample(), "needs a length"),
        (lambda: WITHOUT_END.sample(-1), "length must be an integer"),
        (lambda: WITHOUT_END.sample(3, "seed"), "seed must be"),
        (lambda: WITHOUT_END.sample(10**15), "a sample"),
        (lambda: single_symbol.sample(2), "no sequence of length 2"),
        (lambda: nonterminating.sample(), "'a' cannot reach END"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw()


def make_ring(state_count, end_probability):
    states = np.arange(state_count)
    graph = sh.Graph.from_arcs(
        states,
        (states + 1) % state_count,
        np.full(state_count, 1 - end_probability),
        start=1.0 * (states == 0),
        end=np.full(state_count, end_probability),
    )
    return sh.HMM.from_graph(graph, sh.Categorical(np.ones((state_count, 1))))


def make_silent_loop(exit_probability, successor="s"):
    loop = {"s": 1 - exit_probability, "a": exit_probability}
    return sh.HMM({START: {"s": 1}, "s": loop, "a": {successor: 1}}, {"a": {"x": 1}})


def make_drifting_chain():
    """No probability is small, but END is 60 steps away against the drift."""
    rows = {n: {max(n - 1, 0): 0.7, n + 1 if n < 60 else END: 0.3} for n in range(61)}
    return sh.HMM({START: {0: 1}} | rows, {n: {"x": 1} for n in rows})


@pytest.mark.parametrize(
    ("model", "count", "length"),
    [
        (make_ring(1, 1e-15), 1, None),
        (make_ring(3, 1e-30), 1, None),
        (make_ring(5000, 1e-15), 1, None),
        (make_ring(2, 1e-6), 10**6, None),
        (make_drifting_chain(), 1, None),
        (make_silent_loop(1e-12), 1, 1),
        (make_silent_loop(1e-12, END), 1, None),
        (make_silent_loop(1e-7), 1, 10**5),
    ],
)
def test_huge_expected_length_raises_too_large_error_early(model, count, length):
    tracemalloc.start()
    try:
        with pytest.raises(sh.TooLargeError, match="expected number of state visits"):
            model.sample_many(count, length, seed=0)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_long_walk_that_fits_in_memory_is_sampled():
    observations, path = make_silent_loop(3e-7, "a").sample(10**5, seed=2)
    assert len(observations) == 10**5
    assert len(path.full_indices) > 2**21
