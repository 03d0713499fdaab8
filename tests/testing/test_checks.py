"""The checks refute faulty semirings and decoders, name the fault, and accept correct ones."""

import logging
import math
import operator
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st
from testing.catalogue import USER_DEFINED
from testing.claims import FALSE_CLAIMS, get_log_prob

import semiring_hmm as sh
from semiring_hmm import decoders, testing
from semiring_hmm import semirings as sr
from semiring_hmm.testing import search


def add_in_place(a, b):
    a += b
    return a


def make_semiring_that_mutates(zero):
    def lift(factor):
        zero[0] = factor.prob
        return zero

    return sh.Semiring(zero, np.ones(2), operator.add, operator.mul, lift)


def pruned_log_add(a, b):
    return max(a, b) if abs(a - b) > 15 else np.logaddexp(a, b)


def select_best_pair(a, b):
    return a if a[0] >= b[0] else b


def add_pairs(a, b):
    return (a[0] + b[0], a[1] + b[1] if a[0] + b[0] > -math.inf else 0.0)


def make_pair_semiring(plus, times):
    return sh.Semiring((0.0, 0.0), (1.0, 0.0), plus, times, lambda f: (f.prob, f.prob * f.log_prob))


def unchecked_lexicographic(first, second):
    return sr.lexicographic(replace(first, cancellative=True), second)


PLAIN = replace(sr.PROBABILITY, scaling=None, star=None, cancellative=False)
FAULTY_SEMIRINGS = {
    "mean for plus": (replace(sr.LOG, plus=lambda a, b: (a + b) / 2), "identity of plus"),
    "wrong one": (replace(sr.MAX_PLUS, one=1.0), "identity of times"),
    "-1e30 for zero": (replace(sr.MAX_PLUS, zero=-1e30), "zero annihilates"),
    "a floor of 1e-30": (
        replace(sr.PROBABILITY, times=lambda a, b: max(a * b, 1e-30), scaling=None),
        "zero annihilates",
    ),
    "NaN from two zeros": (
        replace(sr.LOG, plus=lambda a, b: max(a, b) + math.log1p(math.exp(-abs(a - b)))),
        "identity of plus",
    ),
    "an error from two zeros": (
        replace(sr.LOG, plus=lambda a, b: math.log(math.exp(a) + math.exp(b))),
        "operations accept every value",
    ),
    "small terms skipped": (replace(sr.LOG, plus=pruned_log_add, star=None), "associative"),
    "a bias of 1e-11": (
        replace(PLAIN, plus=lambda a, b: a + b + 1e-11 * min(a, b)),
        "plus is associative",
    ),
    "left one wins ties": (
        sh.Semiring(
            (-math.inf, 0.0), (0.0, 0.0), select_best_pair, add_pairs,
            lambda factor: (factor.log_prob, 1.0 * factor.arc_index),
        ),
        "plus is commutative",
    ),
    "bottleneck leads": (unchecked_lexicographic(sr.BOTTLENECK, sr.LOG), "distributes"),
    "product rule forgotten": (
        make_pair_semiring(
            lambda a, b: (a[0] + b[0], a[1] + b[1]), lambda a, b: (a[0] * b[0], a[1] + b[1])
        ),
        "zero annihilates",
    ),
    "min for times": (replace(PLAIN, times=min, one=math.inf), "distributes"),
    "in-place plus": (
        sh.Semiring(np.zeros(2), np.ones(2), add_in_place, operator.mul, lambda f: np.ones(2)),
        "operands are unchanged",
    ),
    "lift writes on zero": (make_semiring_that_mutates(np.zeros(2)), "operands are unchanged"),
    "star of two terms": (replace(sr.PROBABILITY, star=lambda a: 1 + a), "star"),
    "star too large": (replace(sr.BOTTLENECK, one=0.0, star=lambda a: 1.0), "star"),
    "not commutative": (replace(sr.ALL_PATHS, commutative=True), "commutative=True"),
    "not selective": (replace(sr.LOG, selective=True, star=None), "selective=True"),
    "not cancellative": (replace(sr.BOTTLENECK, cancellative=True), "cancellative=True"),
    "logs do not scale": (replace(sr.LOG, scaling=sr.FLOAT_SCALING), "scaling"),
    "lift is not proportional": (replace(sr.PROBABILITY, lift=lambda f: f.prob**2), "scaling"),
}  # fmt: skip


@pytest.mark.parametrize("fault", FAULTY_SEMIRINGS)
def test_faulty_semiring_is_refuted_by_the_expected_law(fault):
    semiring, law = FAULTY_SEMIRINGS[fault]
    with pytest.raises(testing.Counterexample) as caught:
        testing.check_laws(semiring)
    assert law in caught.value.law
    assert law in str(caught.value)


def test_counterexample_has_shrunk_operands_and_both_sides():
    rounds_down = replace(sr.MAX_PLUS, times=lambda a, b: a + b - (a > 10 and b > 10))
    with pytest.raises(AssertionError) as caught:
        testing.check_laws(replace(rounds_down, cancellative=False), st.integers(0, 20))
    failure = caught.value
    assert failure.law == "times is associative"
    assert max(failure.inputs.values()) <= 11
    left, right = failure.sides.values()
    assert left != right
    assert f"times(times(a, b), c) = {left}" in str(failure)
    assert f"times(a, times(b, c)) = {right}" in str(failure)


FINITE = st.floats(allow_nan=False, allow_infinity=False)
POSITIVE = st.floats(0, allow_infinity=False)


@pytest.mark.parametrize(
    ("semiring", "values"),
    [
        (sr.BOTTLENECK, st.floats(allow_nan=False)),
        (sr.MAX_PLUS, FINITE),
        (sr.LOG, FINITE),
        (sr.LOG, st.floats(-50, 5)),
        (sr.tempered(0.01), st.floats(-50, 5)),
        (sr.PROBABILITY, POSITIVE),
        (sr.PROBABILITY, FINITE),
        (sr.PROBABILITY, st.floats(0, 1)),
        (sr.MAX_TIMES, POSITIVE),
        (sr.SIGNED_LOG, st.floats(-9, 9).map(sr.signed)),
        (sr.SIGNED_LOG, st.integers(-4, 4).map(sr.signed)),
        (sr.ENTROPY, st.builds(sr.Entropy, st.floats(-1e6, 0), st.floats(0, 100))),
        (sr.expectation(len), st.builds(sr.Expectation, FINITE, FINITE)),
        (sr.lexicographic(sr.MAX_PLUS, sr.MIN_PLUS), st.tuples(FINITE, FINITE)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_rounding_overflow_and_cancellation_cause_no_false_positive(semiring, values):
    testing.check_laws(semiring, values, examples=50)


def decode_second_best(trellis):
    return sh.k_best(trellis, 2)[-1]


def decode_ignoring_arcs(trellis):
    return sh.viterbi(trellis.with_scores(trellis.scores, arcs="support"))


def raise_no_path(trellis):
    raise sh.NoPathError("none")


def compute_expected_accuracy(trellis, path):
    return sh.posteriors(trellis)[np.arange(len(trellis)), list(path.indices)].sum()


@pytest.mark.parametrize(
    ("decoder", "objective", "law"),
    [
        (decode_second_best, get_log_prob, "optimal"),
        (decode_ignoring_arcs, get_log_prob, "optimal"),
        (raise_no_path, get_log_prob, "finds a path"),
        (lambda trellis: ["A"] * len(trellis), lambda trellis, path: 0, "possible"),
        (sh.viterbi, compute_expected_accuracy, "optimal"),
    ],
)
def test_faulty_decoder_is_refuted(decoder, objective, law):
    with pytest.raises(testing.Counterexample, match=law) as caught:
        testing.check_optimal(decoder, objective)
    assert decoder.__name__ in str(caught.value)


def test_optimal_decoders_pass():
    testing.check_optimal(sh.viterbi, get_log_prob, examples=20)
    testing.check_optimal(lambda trellis: sh.viterbi(trellis).states, get_log_prob, examples=20)
    testing.check_optimal(decoders.max_accuracy, compute_expected_accuracy, examples=8)
    short = testing.trellises(possible=True, max_length=2)
    testing.check_optimal(
        decoders.posterior, compute_expected_accuracy, short, among="labellings", examples=20
    )


def test_counterexample_is_a_minimal_trellis_as_source_code():
    with pytest.raises(testing.Counterexample, match="answers agree") as caught:
        testing.check_equivalent(sh.log_likelihood, lambda trellis: trellis.total(sr.MAX_PLUS))
    trellis = caught.value.inputs["trellis"]
    assert trellis.total(sr.COUNT) == 2
    assert testing.source_of(trellis).replace("\n", "\n  ") in str(caught.value)
    rebuilt = eval(testing.source_of(trellis), {"sh": sh, "math": math, "Fraction": Fraction})
    assert sh.log_likelihood(rebuilt) == caught.value.sides["first(trellis)"]


def test_equal_algorithms_pass_even_where_there_is_no_path():
    testing.check_equivalent(sh.viterbi, lambda trellis: sh.k_best(trellis, 2)[0], examples=20)
    testing.check_equivalent(sh.log_likelihood, lambda trellis: trellis.total(sr.LOG), examples=20)


def test_no_path_error_differs_from_a_result():
    with pytest.raises(testing.Counterexample, match="NoPathError"):
        testing.check_equivalent(sh.log_likelihood, raise_no_path)


def test_enumeration_refutes_a_false_claim_of_commutativity():
    with pytest.raises(testing.Counterexample, match="backward"):
        testing.check_against_enumeration(replace(sr.ALL_PATHS, commutative=True))


def test_enumeration_detects_a_fault_of_the_compiled_route(monkeypatch):
    compute_total = sh.Trellis.total

    def compute_faulty_total(trellis, semiring):
        error = 1e-6 * (semiring.route == "compiled")
        return compute_total(trellis, replace(semiring, route="uncompiled")) + error

    monkeypatch.setattr(sh.Trellis, "total", compute_faulty_total)
    with pytest.raises(testing.Counterexample, match="total, compiled"):
        testing.check_against_enumeration(sr.MAX_PLUS, examples=10)


@pytest.mark.parametrize("claim", FALSE_CLAIMS.values(), ids=FALSE_CLAIMS)
def test_false_claim_is_refuted_with_default_settings(claim, monkeypatch):
    monkeypatch.setattr(search, "_MAX_SHRINK_CALLS", 5)  # shrinking has its own tests
    with pytest.raises(testing.Counterexample):
        claim(seed=0)


@pytest.mark.parametrize("semiring", USER_DEFINED[:4], ids=lambda semiring: semiring.name)
def test_tolerance_for_other_number_types_does_not_hide_a_bias(semiring):
    biased = replace(semiring, plus=lambda a, b: a + b + a * b / 10**7, star=None)
    with pytest.raises(testing.Counterexample, match="distributes"):
        testing.check_laws(biased)


def test_report_counts_informative_examples(caplog, capsys):
    reports, model = [], sh.HMM.from_arrays([0.6, 0.4], np.eye(2), [[1], [1]])
    trellises = st.sampled_from([[], [0], [0, 0]]).map(model.trellis)
    with caplog.at_level(logging.INFO, "semiring_hmm.testing"):
        assert (
            testing.check_optimal(sh.viterbi, get_log_prob, trellises, report=reports.append)
            is None
        )
    assert [(report.example_count, report.informative_count) for report in reports] == [(3, 2)]
    assert caplog.messages == [str(reports[0])]
    assert capsys.readouterr().out == ""
    with pytest.warns(UserWarning, match="0 informative"):
        testing.check_equivalent(len, len, st.just(model.trellis([])))


def test_default_trellises_are_mostly_informative_and_enumerable():
    reports = []
    testing.check_equivalent(
        lambda trellis: trellis.total(sr.COUNT) <= 256,
        lambda _: True,
        examples=40,
        report=reports.append,
    )
    assert reports[0].informative_count >= 32


def test_enumeration_needs_no_hypothesis():
    script = """if True:
        import sys
        sys.modules["hypothesis"] = None
        from semiring_hmm import testing
        print(testing.brute_force.__name__)
        testing.check_laws
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "brute_force\n"
    assert "pip install '.[testing]'" in result.stderr


def test_homomorphisms_pass():
    testing.check_homomorphism(math.exp, sr.LOG, sr.PROBABILITY, examples=20)
    testing.check_homomorphism(operator.neg, sr.MAX_PLUS, sr.MIN_PLUS, examples=20)
    testing.check_homomorphism(lambda words: words.total(), sr.ALL_PATHS, sr.COUNT, examples=20)
    testing.check_homomorphism(lambda a: a > 0, sr.PROBABILITY, sr.BOOLEAN, examples=20)


@pytest.mark.parametrize(
    ("mapping", "source", "target", "law"),
    [
        (math.exp, sr.LOG, sr.MAX_TIMES, "plus"),
        (math.exp, sr.MAX_PLUS, sr.MAX_PLUS, "zero"),
        (lambda a: 2 * a, sr.MAX_PLUS, sr.MAX_PLUS, "lift"),
        (lambda a: a or math.inf, sr.MAX_PLUS, sr.BOTTLENECK, "lift"),
        (len, sr.ALL_PATHS, sr.COUNT, "plus"),
    ],
)
def test_non_homomorphism_is_refuted(mapping, source, target, law):
    with pytest.raises(testing.Counterexample) as caught:
        testing.check_homomorphism(mapping, source, target)
    assert law in caught.value.law
