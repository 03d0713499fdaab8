"""Published and hand-derived answers, and faults that users of other libraries have met."""

import gzip
import json
import math
from fractions import Fraction

import numpy as np
import pytest
from engine_oracle import close
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm import END, MISSING, START, decoders
from semiring_hmm import semirings as sr
from semiring_hmm.demo import tutorial_model

TUTORIAL = tutorial_model().trellis("XXXX")
M = sh.HMM(
    {START: {"A": 0.6, "B": 0.4}, "A": {"A": 0.7, "B": 0.3}, "B": {"A": 0.4, "B": 0.6}},
    {"A": {"x": 0.9, "y": 0.1}, "B": {"x": 0.2, "y": 0.8}},
)


def format_states(path):
    return "".join(map(str, path.states))


def fractions(text):
    return [Fraction(item) for item in text.split()]


class TestSmithsTutorial:
    """Noah Smith (2004), on XXXX. Where its print differs, enumeration decides."""

    def test_total(self):
        assert TUTORIAL.total(sr.EXACT) == Fraction(17143, 2**24)
        assert TUTORIAL.total(sr.PROBABILITY) == 17143 / 2**24
        assert TUTORIAL.total(sr.COUNT) == 8
        assert sh.log_likelihood(TUTORIAL) == close(math.log(17143 / 2**24))
        assert sh.entropy(TUTORIAL) == close(1.7403706973)

    def test_every_path(self):
        units = {"1121": 4116, "1211": 4116, "1212": 3528, "1111": 2401}
        units |= {"1112": 2058, "1221": 588, "1122": 294, "1222": 42}
        for paths in (sh.k_best(TUTORIAL, 10), TUTORIAL.total(sr.k_best(10))):
            actual = {format_states(path): math.exp(path.log_prob) * 2**24 for path in paths}
            assert actual == close(units)
            assert list(actual)[2:] == list(units)[2:]

    def test_ties(self):
        assert TUTORIAL.total(sr.MAX_TIMES) == Fraction(4116, 2**24)
        assert sorted(map(format_states, sh.best_paths(TUTORIAL))) == ["1121", "1211"]
        assert format_states(sh.viterbi(TUTORIAL)) in ("1121", "1211")

    def test_ties_survive_rounding(self):
        model = sh.HMM.from_arrays(
            [1.0, 0.0], [[1 / 8, 3 / 4], [1 / 2, 1 / 4]], [[7 / 8, 1 / 8], [1 / 16, 15 / 16]],
            end=[1 / 8, 1 / 4],
        )  # fmt: skip
        assert len(sh.best_paths(model.trellis([0] * 20))) == 10
        assert len(sh.best_paths(tutorial_model().trellis("X" * 20))) == 10

    def test_charts(self):
        forward, backward = TUTORIAL.forward(sr.EXACT), TUTORIAL.backward(sr.EXACT)
        assert forward[:, 1] == fractions("0 7/8 49/512 931/32768 11221/2097152")
        assert forward[:, 2] == fractions("0 0 21/512 21/4096 2961/2097152")
        assert forward[:, END] == fractions("0 7/64 91/4096 1267/262144 17143/16777216")
        assert backward[:, START] == forward[:, END][::-1]
        best = TUTORIAL.forward(sr.MAX_TIMES)
        assert (best[4, 2], best[1, END]) == (Fraction(441, 2**19), Fraction(7, 64))
        assert str(forward).splitlines()[3].split() == ["1", *map(str, forward[:, 1])]

    def test_posteriors(self):
        expected = np.array([17143, 8869, 12103, 11221]) * Fraction(1, 17143)
        assert sh.posteriors(TUTORIAL, exact=True)[:, 0].tolist() == expected.tolist()
        assert_allclose(sh.posteriors(TUTORIAL)[:, 0], expected.astype(float))
        assert format_states(decoders.posterior(TUTORIAL)) == "1111"

    @pytest.mark.parametrize("method", ["exact", "forward-backward", "expectation"])
    def test_counts(self, method):
        counts = sh.expected_counts(TUTORIAL, method=method)
        actual = [counts.transitions[source][target] for source in (1, 2) for target in (1, 2, END)]
        actual += [counts.emissions[state]["X"] for state in (1, 2)]
        expected = [19845, 18270, 11221, 12348, 966, 5922, 49336, 19236]
        assert [17143 * count for count in actual] == (
            expected if method == "exact" else close(expected)
        )


class TestEisnersIceCream:
    @pytest.fixture
    def sheet(self, shared_data):
        return json.loads((shared_data / "worked.json").read_text())["ice_cream"]

    @staticmethod
    def trellis(sheet):
        tables = (sheet["initial"][name] for name in ("start", "transition", "emission", "stop"))
        return sh.HMM.from_arrays(*tables).trellis(np.array(sheet["observations"]) - 1)

    def test_tables(self, sheet):
        trellis = self.trellis(sheet)
        assert_allclose(trellis.total(sr.PROBABILITY), sheet["likelihood"], rtol=1e-12)
        for name in ("forward", "backward"):
            chart = getattr(trellis, name)(sr.PROBABILITY)
            assert_allclose(chart.array[1:, :2], sheet[name], rtol=1e-12)
        assert_allclose(sh.posteriors(trellis), sheet["posterior"], rtol=1e-12)

    @pytest.mark.parametrize(
        ("steps", "key"), [(1, "after_1_iteration"), (10, "after_10_iterations")]
    )
    def test_training(self, sheet, steps, key):
        trellis, expected = self.trellis(sheet), sheet[key]
        fit = sh.baum_welch(trellis.model, [list(trellis.symbols)], max_iter=steps, tol=None)
        likelihoods = sheet["likelihood_after_0_to_10_iterations"][: steps + 1]
        assert_allclose(np.exp(fit.log_likelihoods), likelihoods, rtol=1e-9)
        rows = fit.model.transitions
        assert_allclose([rows[START][b] for b in (0, 1)], expected["start"])
        assert_allclose([[rows[a][b] for b in (0, 1)] for a in (0, 1)], expected["transition"])
        assert_allclose([rows[a][END] for a in (0, 1)], expected["stop"])
        assert_allclose(fit.model.family.probabilities, expected["emission"])


@pytest.mark.parametrize(
    ("file", "expected", "tolerance"),
    [
        ("lambda_NC_001416.fa", (-66925.277634, -66982.730095, -66678.071538), 2e-6),
        ("c_diphtheriae_NZ_LN831026.fa.gz", (-3415749.7135, -3421061.7010, -3401583.6135), 5e-4),
    ],
)
def test_dna_against_hmmlearn(shared_data, file, expected, tolerance):
    with (gzip.open if file.endswith(".gz") else open)(shared_data / "dna" / file, "rt") as lines:
        genome = "".join(line.strip() for line in lines if not line.startswith(">"))
    model = sh.HMM(
        {START: {0: 0.5, 1: 0.5}, 0: {0: 0.999, 1: 0.001}, 1: {0: 0.001, 1: 0.999}},
        {0: {"A": 0.3, "C": 0.2, "G": 0.2, "T": 0.3}, 1: {"A": 0.2, "C": 0.3, "G": 0.3, "T": 0.2}},
    )
    trellis, fit = model.trellis(genome), sh.baum_welch(model, [genome], max_iter=10, tol=None)
    actual = sh.log_likelihood(trellis), sh.viterbi(trellis).log_prob, fit.log_likelihoods[-1]
    assert actual == close(expected, tolerance)
    if file.startswith("lambda"):
        starts = np.flatnonzero(np.diff(sh.viterbi(fit.model.trellis(genome)).indices, prepend=-1))
        assert starts.tolist() == [0, 176, 22499, 31224, 33186, 38365, 46493]


def test_state_below_float_range_recovers():
    model = sh.HMM.from_arrays([0.5, 0.5], np.eye(2), [[0.9, 0.1], [0.1, 0.9]])
    trellis = model.trellis([0] * 400 + [1] * 800)
    assert sh.log_likelihood(trellis) == close(-1006.0155969, 1e-7)
    assert_allclose(sh.posteriors(trellis), [[0, 1]] * 1200, atol=1e-12)
    assert set(sh.viterbi(trellis).states) == {1}
    assert sh.expected_counts(trellis).transitions[1][1] == close(1199)


def test_fewer_paths_than_k():
    paths = sh.k_best(M.trellis("xy"), 6)
    assert list(map(format_states, paths)) == ["AB", "BB", "AA", "BA"]
    assert [math.exp(path.log_prob) for path in paths] == close([0.1296, 0.0384, 0.0378, 0.0032])


def test_unequal_lengths():
    assert np.exp(sh.log_likelihood(M.batch(["x", "xy"]))) == close([0.62, 0.209])


def test_a_missing_symbol():
    trellis = M.trellis(["x", MISSING, "y"])
    path = sh.viterbi(trellis)
    assert trellis.total(sr.PROBABILITY) == close(0.2363)
    assert (format_states(path), math.exp(path.log_prob)) == ("AAB", close(0.09072))
    assert sh.expected_counts(trellis).statistics.sum() == close(2)


def test_a_decoded_path_has_its_own_score():
    path = decoders.posterior(M.trellis("xy"))
    assert (format_states(path), path.log_prob) == ("AB", close(-2.04330, 1e-5))


def test_training_keeps_the_rows_of_unvisited_states():
    model = sh.HMM.from_arrays([1.0, 0.0, 0.0], np.full((3, 3), 1 / 3), np.eye(3))
    trained = sh.baum_welch(model, [[0, 0, 1]], max_iter=1, tol=None).model
    rows = [[trained.transitions[a][b] for b in range(3)] for a in range(3)]
    assert_allclose(rows, [[1 / 2, 1 / 2, 0], [1 / 3] * 3, [1 / 3] * 3])
    assert_allclose(trained.family.probabilities, np.eye(3))


def test_zeros_give_no_nan_and_no_warning(recwarn):
    model = sh.HMM.from_arrays(
        [1, 0, 0], [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]], np.ones((3, 1))
    )
    assert sh.posteriors(model.trellis([0, 0])).tolist() == [[1, 0, 0], [0.5, 0.5, 0]]
    assert not recwarn


def test_nothing_emits():
    model = sh.HMM({START: {"s": 1}, "s": {END: 1}}, {})
    assert model.batch([[], [MISSING]]).total(sr.EXACT) == [1, 0]
    assert list(sh.log_likelihood(model.batch([[], [MISSING]]))) == [0, -math.inf]
    assert sh.viterbi(model.trellis([])).full == ("s",)
    assert sh.expected_counts(model.trellis([])).transitions["s"][END] == 1


def test_a_silent_cycle():
    half = Fraction(1, 2)
    model = sh.HMM({START: {"s": 1}, "s": {"s": half, "A": half}, "A": {END: 1}}, {"A": {"x": 1}})
    trellis = model.trellis("x")
    assert (trellis.total(sr.EXACT), trellis.total(sr.MAX_TIMES)) == (1, half)
    assert sh.expected_counts(trellis).transitions["s"]["s"] == close(1)
    assert sh.entropy(trellis) == close(1.386294, 1e-6)
    assert [path.full.count("s") for path in sh.k_best(trellis, 3)] == [1, 2, 3]
