"""Counts, training and streams in semirings other than PROBABILITY."""

import math
import operator
from dataclasses import replace

import numpy as np
import pytest
from fixtures import CASINO, COINS, sample_rolls
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm import semirings as sr

DATA = [sample_rolls(12), sample_rolls(7, seed=1)]
USER_LOG = sh.Semiring(-math.inf, 0.0, np.logaddexp, operator.add, lambda f: f.log_prob)
USER_MAX = sh.Semiring(-math.inf, 0.0, max, operator.add, lambda f: f.log_prob)
SUMS = {
    "LOG": sr.LOG,
    "copy": replace(sr.PROBABILITY, name="copy"),
    "user log": USER_LOG,
    "user product": sh.Semiring(0.0, 1.0, operator.add, operator.mul, lambda f: f.prob),
    "cost": sh.Semiring(
        math.inf, 0.0, lambda a, b: -np.logaddexp(-a, -b), operator.add, lambda f: -f.log_prob
    ),
    "untraceable": replace(USER_LOG, plus=np.frompyfunc(np.logaddexp, 2, 1)),
    "names": replace(USER_LOG, lift=lambda f: f.log_prob + 0 * (f.state == "fair")),
    "ENTROPY": sr.ENTROPY,
}
MAXIMA = {
    "user max": USER_MAX,
    "MAX_TIMES": sr.MAX_TIMES,
    "MIN_PLUS": sr.MIN_PLUS,
    "pairs": sr.lexicographic(sr.MAX_PLUS, sr.MIN_PLUS),
    "VITERBI": sr.VITERBI,
}


def train(semiring, model=CASINO, steps=2):
    return sh.baum_welch(model, DATA, steps, None, semiring=semiring)


def assert_models_close(actual, expected):
    assert_allclose(actual.graph.weights, expected.graph.weights, atol=1e-7)
    assert_allclose(actual.family.probabilities, expected.family.probabilities, atol=1e-7)


def test_tempered_counts():
    model = sh.HMM.from_arrays([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], [[0.9, 0.1], [0.2, 0.8]])
    trellis, semiring = model.trellis([0, 1]), sr.tempered(2)
    assert trellis.total(semiring) == pytest.approx(-0.428987, abs=1e-6)
    assert trellis.marginals(semiring, normalise=True)[0, 0] == pytest.approx(0.687059, abs=1e-6)
    counts = sh.expected_counts(trellis, semiring=semiring)
    assert counts.transitions[0][1] == pytest.approx(0.446124, abs=1e-6)
    assert counts.log_prob == pytest.approx(-0.428987, abs=1e-6)


@pytest.mark.parametrize("name", [*SUMS, *MAXIMA])
def test_equivalent_semiring_trains_the_same_model(name):
    actual, expected = train((SUMS | MAXIMA)[name]), train(None if name in SUMS else sr.MAX_PLUS)
    assert_models_close(actual.model, expected.model)
    assert_allclose(actual.log_likelihoods, expected.log_likelihoods, rtol=1e-7)


def test_tempered_training_increases_its_total():
    fit = train(sr.tempered(2), steps=5)
    assert np.diff(fit.log_likelihoods).min() > 0
    assert fit.log_likelihood == pytest.approx(sum(fit.model.batch(DATA).total(sr.tempered(2))))


def test_schedule_equals_repeated_reestimation():
    schedule, model = [sr.tempered(3), sr.tempered(1.5), sr.LOG], CASINO
    for semiring in [*schedule, sr.LOG]:
        model = model.reestimate(sh.expected_counts(model.batch(DATA), semiring=semiring))
    assert_models_close(train(iter(schedule), steps=4).model, model)


def test_reestimate_rejects_counts_of_another_model():
    with pytest.raises(ValueError, match="counts"):
        CASINO.reestimate(sh.expected_counts(COINS.trellis("HT")))


def test_with_scores_keeps_the_model_and_observations():
    trellis = CASINO.trellis("166")
    changed = trellis.with_scores(trellis.scores / 2, arcs=0.5)
    assert changed.model is CASINO and list(changed.symbols) == list("166")
    expected = sh.expected_counts(trellis, semiring=sr.tempered(2))
    assert_models_close(CASINO.reestimate(sh.expected_counts(changed)), CASINO.reestimate(expected))
    sixes = sr.expectation(lambda f: float(f.symbol == "6") + (f.symbol_index == 5))
    assert changed.total(sixes).mean == pytest.approx(4)
    assert [f.symbol for f in sh.viterbi(changed).factors if f.is_emission] == list("166")


@pytest.mark.parametrize("name", SUMS)
def test_filter_in_an_equivalent_semiring(name):
    stream = sh.Filter(CASINO, SUMS[name]).feed(DATA[0][:5]).feed(DATA[0][5:])
    assert_allclose(stream.total(), CASINO.trellis(DATA[0]).total(SUMS[name]))
    if name in ("LOG", "copy", "user log", "user product"):
        assert_allclose(stream.probabilities(), sh.Filter(CASINO).feed(DATA[0]).probabilities())


@pytest.mark.parametrize(
    "semiring",
    [
        *MAXIMA.values(),
        replace(USER_MAX, lift=lambda f: f.log_prob + 9 * (f.state_index == f.position % 2)),
        replace(USER_MAX, lift=lambda f: f.log_prob + 9 * (f.state == "loaded" and f.position > 8)),
    ],
    ids=repr,
)
def test_online_viterbi_equals_best_path(semiring):
    stream = sh.OnlineViterbi(CASINO, semiring=semiring)
    states = stream.feed(DATA[0][:5]) + stream.feed(DATA[0][5:]) + stream.finish()
    assert states == CASINO.trellis(DATA[0]).best_path(semiring).states
