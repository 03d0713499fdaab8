"""Samples follow the enumerated posterior."""

import math
from collections import Counter

import numpy as np
import pytest
from fixtures import CASINO, COINS, sample_rolls, with_options
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import semiring_hmm as sh
from semiring_hmm import decoders, testing
from semiring_hmm.backends import kernel
from semiring_hmm.engine.schedules import partition
from semiring_hmm.engine.sweeper import Sweeper


def assert_frequencies(counts, probabilities, n):
    """Each count passes an exact binomial test, at a level that chance almost never meets."""
    counts, probabilities = np.ravel(counts), np.clip(np.ravel(probabilities), 0, 1)
    assert stats.binom.cdf(counts, n, probabilities).min(initial=1) > 1e-8
    assert stats.binom.sf(counts - 1, n, probabilities).min(initial=1) > 1e-8


@settings(max_examples=30)
@given(with_options(testing.trellises(max_length=3)), st.sampled_from([1, 1, 0.5, 3]))
def test_frequencies_match_enumeration(trellis, temperature):
    logs = {path.full: path.log_prob for path in testing.enumerate_paths(trellis)}
    weights = np.exp(np.array(list(logs.values())) / temperature)
    drawn = decoders.samples(trellis, 1000, seed=1, temperature=temperature)
    counts = Counter(path.full for path in drawn)
    assert set(counts) <= set(logs)
    assert_frequencies([counts[full] for full in logs], weights / weights.sum(), 1000)
    np.testing.assert_allclose(
        [p.log_prob for p in drawn], [logs[p.full] for p in drawn], atol=1e-9
    )


def test_silent_cycle_count_is_geometric():
    model = sh.HMM(
        {sh.START: {"s": 1}, "s": {"s": 0.99, "A": 0.01}, "A": {sh.END: 1}}, {"A": {"x": 1}}
    )
    laps = [len(decoders.sample(model.trellis("x"), seed).full) - 2 for seed in range(600)]
    edges = np.array([0, 10, 33, 60, 135, 300, 10**6])
    assert_frequencies(np.histogram(laps, edges)[0], -np.diff(0.99**edges), 600)


@pytest.mark.parametrize("model", [CASINO, COINS])
def test_chunked_batch_matches_posteriors_on_both_routes(model, monkeypatch):
    monkeypatch.setattr(partition, "CHUNK_CELLS", 64)
    random = np.random.default_rng(0)
    batch = model.batch(
        [list(random.choice(model.symbols, length)) for length in (70, 1, 4, 3, 40)]
    )
    monkeypatch.setattr(kernel, "JIT_THRESHOLD_OPS", math.inf)
    first = decoders.samples(batch, 20, seed=5)
    monkeypatch.setattr(kernel, "JIT_THRESHOLD_OPS", -1)
    assert decoders.samples(batch, 20, seed=5) == first != decoders.samples(batch, 20, seed=6)
    for trellis, drawn in zip(batch, decoders.samples(batch, 5000, seed=0), strict=True):
        counts = np.sum([path.indices for path in drawn], axis=0)
        assert_frequencies(counts, sh.posteriors(trellis)[:, 1], 5000)
        assert max(path.log_prob - trellis.path(path).log_prob for path in drawn[:20]) < 1e-9


@pytest.mark.parametrize("n_states", [5, 70])
def test_padded_and_tiled_columns_with_scores_out_of_float_range(n_states):
    random = np.random.default_rng(0)
    graph = sh.Graph.from_arrays(np.ones(n_states), np.triu(random.random((n_states, n_states))))
    scores = random.normal(size=(4, n_states))
    scores[0, 0], scores[3, 0] = -2000, 2000.0
    for trellis in (sh.Trellis(graph, scores), sh.Trellis(graph, scores[1:3])):
        drawn = np.array([path.indices for path in decoders.samples(trellis, 400, seed=0)])
        counts = (drawn[:, :, None] == np.arange(n_states)).sum(axis=0)
        assert_frequencies(counts, sh.posteriors(trellis), 400)


def test_samples_share_one_forward_pass(monkeypatch):
    swept, sweep = [], Sweeper.sweep

    def counting(self, chunk, *arguments):
        swept.append(chunk.chunk.position_count)
        return sweep(self, chunk, *arguments)

    trellis = CASINO.trellis(sample_rolls(3000))
    monkeypatch.setattr(Sweeper, "sweep", counting)
    assert len(set(decoders.samples(trellis, 1000, seed=0))) == 1000
    assert sum(swept) == 3000


def test_low_temperature_sample_is_viterbi_and_sampled_risk_is_max_accuracy():
    trellis = CASINO.trellis("1266662613")
    assert decoders.sample(trellis, 0, temperature=1e-4) == sh.viterbi(trellis)
    trellis = CASINO.trellis("1216666")
    assert decoders.minimum_risk(trellis, n_samples=20_000, seed=0) == decoders.max_accuracy(
        trellis
    )
