"""A semiring's fast evaluation equals its literal operations."""

import math
import operator
import pickle
from dataclasses import replace

import numpy as np
import pytest
from fixtures import CASINO, COINS, with_options
from hypothesis import given, settings
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm import semirings as sr
from semiring_hmm import testing

TRELLISES = with_options(testing.trellises(cycles=True, missing=True, max_length=3))
BASES = [
    sr.MAX_PLUS,
    sr.MAX_TIMES,
    sr.MIN_PLUS,
    sr.lexicographic(sr.MAX_PLUS, replace(sr.MIN_PLUS, lift=lambda f: 1.0)),
    sh.Semiring(
        -math.inf, 0.0, max, operator.add,
        lambda f: f.log_prob - (f.state == "A") * f.position, name="positional",
    ),
]  # fmt: skip


def to_literal(semiring):
    return replace(semiring, evaluation=None)


def assert_same_values(actual, expected):
    rows = [[np.asarray(path.value, float) for path in paths] for paths in (actual, expected)]
    assert_allclose(*rows, atol=1e-12)


@pytest.mark.parametrize("base", [*BASES, sr.BOTTLENECK], ids=repr)
@settings(max_examples=10)
@given(TRELLISES)
def test_with_path(base, trellis):
    semiring = sr.with_path(base)
    actual, expected = trellis.total(semiring), trellis.total(to_literal(semiring))
    assert isinstance(actual, sh.Path) and not isinstance(expected, sh.Path)
    assert_same_values([actual], [expected])
    assert actual.log_prob == pytest.approx(sum(factor.log_prob for factor in actual.factors))


@pytest.mark.parametrize("base", BASES, ids=repr)
@settings(max_examples=10)
@given(TRELLISES)
def test_k_best(base, trellis):
    semiring = sr.k_best(4, base)
    actual = trellis.total(semiring)
    assert_same_values(actual, trellis.total(to_literal(semiring)))
    assert len(set(actual)) == len(actual)


@settings(max_examples=20)
@given(TRELLISES)
def test_expected_counts(trellis):
    semiring = sr.expected_counts(trellis.model)
    actual, expected = trellis.total(semiring), trellis.total(to_literal(semiring))
    assert actual.log_prob == pytest.approx(expected.log_prob)
    assert_allclose(actual.arcs, expected.arcs, atol=1e-12)
    assert_allclose(actual.statistics, expected.statistics, atol=1e-12)


def test_expected_counts_of_continuous_emissions_and_bare_scores():
    model = sh.HMM.from_arrays([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], sh.Gaussian([0, 5], [1, 2]))
    trellis = model.trellis([0.5, math.nan, 4.0, 2.0])
    semiring = sr.expected_counts(model)
    means = [
        model.reestimate(trellis.total(s)).family.means for s in (semiring, to_literal(semiring))
    ]
    assert_allclose(*means)
    bare, semiring = sh.Trellis(model.graph, trellis.scores), sr.expected_counts(model.graph)
    assert_allclose(bare.total(semiring).statistics, bare.total(to_literal(semiring)).statistics)


def test_sequence_without_a_path_totals_zero():
    batch = COINS.batch(["HT", "", "T"])
    for semiring in (sr.VITERBI, sr.k_best(2), sr.expected_counts(COINS)):
        totals = batch.total(semiring)
        assert [total is semiring.zero for total in totals] == [False, True, False]


def test_copy_with_another_lift_drops_the_evaluation():
    trellis, lift = CASINO.trellis("666"), sr.VITERBI.lift
    fair = replace(sr.VITERBI, lift=lambda f: sr.VITERBI.zero if f.state == "loaded" else lift(f))
    assert fair.evaluation is None and trellis.total(fair).states == ("fair",) * 3


def test_evaluation_of_a_user_is_called_and_may_decline():
    evaluation = sh.Evaluation(lambda t: None if t.is_batch else [2 ** len(t)])
    semiring = replace(sr.COUNT, evaluation=evaluation)
    assert CASINO.trellis("6" * 10_000).total(semiring) == 2**10_000
    assert CASINO.batch(["6", "66"]).total(semiring) == [2, 4]


def test_model_pickles_after_counting():
    expected = sh.expected_counts(CASINO.trellis("16"))
    model = pickle.loads(pickle.dumps(CASINO))
    assert_allclose(sh.expected_counts(model.trellis("16")).arcs, expected.arcs)
    assert_allclose(pickle.loads(pickle.dumps(expected)).arcs, expected.arcs)


def test_counts_of_another_model_raise_value_error():
    with pytest.raises(ValueError, match="trellis of model"):
        COINS.trellis("HT").total(sr.expected_counts(CASINO))
