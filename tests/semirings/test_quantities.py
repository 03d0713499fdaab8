"""Each semiring of the catalogue gives the quantity that it is named for."""

import math
import operator
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import entropy

import semiring_hmm as sh
from semiring_hmm import semirings as sr
from semiring_hmm import testing
from semiring_hmm.demo import tutorial_model

MODEL = tutorial_model()
TRELLIS = MODEL.trellis("XXXX")
PATHS = testing.enumerate_paths(TRELLIS)
JOINT = np.array([float(path.prob) for path in PATHS])
POSTERIOR = JOINT / JOINT.sum()
ONES = np.array([path.states.count(1) for path in PATHS])
SWITCHES = np.array([np.count_nonzero(np.diff(path.states)) for path in PATHS])


def emits_from_1(factor):
    return float(factor.state_index == 0)


def switches(factor):
    return float(factor.source_index + factor.target_index == 1)


def test_single_numbers():
    assert (TRELLIS.total(sr.BOOLEAN), MODEL.trellis("").total(sr.BOOLEAN)) == (True, False)
    assert TRELLIS.total(sr.MIN_PLUS) == pytest.approx(-math.log(4116 / 2**24))
    assert TRELLIS.total(sr.BOTTLENECK) == pytest.approx(math.log(1 / 8))
    assert TRELLIS.total(sr.ENTROPY).entropy == pytest.approx(1.7403706973)


@pytest.mark.parametrize("temperature", [1e-3, 0.5, 1, 7])
def test_tempered(temperature):
    expected = temperature * logsumexp(np.log(JOINT) / temperature)
    assert TRELLIS.total(sr.tempered(temperature)) == pytest.approx(expected)


def test_signed_log():
    parity = sr.signed_log(lambda factor: 1 - 2 * emits_from_1(factor))
    assert float(TRELLIS.total(parity)) == pytest.approx(JOINT @ (-1) ** ONES)


def test_means_and_covariances():
    both = sr.second_order(lambda f: np.array([emits_from_1(f), switches(f)]), 2)
    total = TRELLIS.total(both)
    assert_allclose(total.mean, [POSTERIOR @ ONES, POSTERIOR @ SWITCHES])
    assert_allclose(total.covariance, np.cov([ONES, SWITCHES], aweights=POSTERIOR, bias=True))
    assert TRELLIS.total(sr.second_order(switches)).variance == pytest.approx(total.variance[1])


def test_expectation_over_fractions_is_exact():
    visits = sr.expectation_over(sr.EXACT, lambda factor: int(factor.state == 1))
    total = TRELLIS.total(visits)
    assert total.weighted / total.total == Fraction(49336, 17143)


def test_divergences():
    rows = {1: {1: 0.3, 2: 0.3, sh.END: 0.4}, 2: {1: 0.1, 2: 0.8, sh.END: 0.1}}
    other = sh.HMM({sh.START: {1: 1}, **rows}, {2: {"X": 0.5, "Y": 0.5}, 1: {"Y": 0.6, "X": 0.4}})
    theirs = other.trellis("XXXX")
    kl = entropy(POSTERIOR, [math.exp(theirs.path(path.states).log_prob) for path in PATHS])
    assert sh.kl_divergence(TRELLIS, theirs) == pytest.approx(kl)
    assert sh.cross_entropy(TRELLIS, theirs) == pytest.approx(kl + entropy(POSTERIOR))
    assert TRELLIS.total(sr.divergence(MODEL, other)).kl == pytest.approx(kl)
    assert sh.kl_divergence(TRELLIS, theirs.forbid({1: 2})) == math.inf


@pytest.mark.parametrize("degree", [2, 4, 20])
def test_the_distribution_of_a_count(degree):
    expected = np.bincount(np.minimum(ONES, degree), JOINT, degree + 1)
    assert_allclose(TRELLIS.total(sr.polynomial(sr.PROBABILITY, emits_from_1, degree)), expected)


def test_ties_and_rankings():
    assert TRELLIS.total(sr.BEST_WITH_TIES).paths == 2
    assert MODEL.trellis("X" * 20).total(sr.BEST_WITH_TIES).paths == 10
    assert TRELLIS.total(sr.lexicographic(sr.MAX_TIMES, sr.COUNT)) == (Fraction(4116, 2**24), 2)
    assert_allclose(np.exp(TRELLIS.total(sr.k_best_over(sr.MAX_PLUS, 4))), np.sort(JOINT)[:-5:-1])
    listed = Counter(word.states for word in TRELLIS.total(sr.ALL_PATHS).elements())
    assert listed == Counter(path.states for path in PATHS)


def test_opposite_multiplies_last_first():
    backwards = TRELLIS.total(sr.opposite(sr.ALL_PATHS))
    assert {word.states[::-1] for word in backwards} == {path.states for path in PATHS}


@pytest.mark.parametrize(
    ("combine", "lacks"),
    [
        (lambda: sr.lexicographic(sr.BOTTLENECK, sr.LOG), "cancellative"),
        (lambda: sr.lexicographic(sr.LOG, sr.MAX_PLUS), "selective"),
        (lambda: sr.k_best_over(sr.BOTTLENECK, 2), "cancellative"),
        (lambda: sr.k_best_over(sr.PROBABILITY, 2), "selective"),
    ],
)
def test_unlawful_combination_raises_value_error(combine, lacks):
    with pytest.raises(ValueError, match=f"needs a {lacks} semiring"):
        combine()


def test_underflow_in_a_part_raises_range_error():
    with pytest.raises(sh.RangeError, match="underflow"):
        MODEL.trellis("X" * 2000).total(sr.product(sr.PROBABILITY, sr.MAX_PLUS))


def test_derivatives_of_the_symbolic_likelihood_are_the_expected_counts():
    sympy = pytest.importorskip("sympy")
    values = {}

    def lift(f):
        name = f"e_{f.state}_{f.symbol}" if f.is_emission else f"t_{f.source}_{f.target}"
        values[symbol := sympy.Symbol(name)] = sympy.Rational(f.prob)
        return symbol

    symbolic = sh.Semiring(sympy.S.Zero, sympy.S.One, operator.add, operator.mul, lift)
    likelihood = TRELLIS.total(symbolic).expand()
    assert likelihood.subs(values) == sympy.Rational(17143, 2**24)
    counts = {str(x): (x * likelihood.diff(x) / likelihood).subs(values) * 17143 for x in values}
    assert {name: count for name, count in counts.items() if count} == {
        "t_START_1": 17143, "t_1_1": 19845, "t_1_2": 18270, "t_1_END": 11221, "t_2_1": 12348,
        "t_2_2": 966, "t_2_END": 5922, "e_1_X": 49336, "e_2_X": 19236,
    }  # fmt: skip


def test_best_with_ties_compiles_and_ties_equal_products():
    assert sh.route(sr.BEST_WITH_TIES).lift_compiled
    for first, second in [
        ((0.1, 0.6), (0.2, 0.3)),
        ((46368 / 75025, 75025 / 99991), (1, 46368 / 99991)),
    ]:
        graph = sh.Graph.from_arrays([first[0], second[0]], np.diag([first[1], second[1]]))
        assert sh.Trellis(graph, np.zeros((2, 2))).total(sr.BEST_WITH_TIES).paths == 2
