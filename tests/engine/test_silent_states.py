import math
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse
from engine_oracle import check_against_oracle, close, with_layout

import semiring_hmm as sh
from semiring_hmm import END, START
from semiring_hmm import semirings as sr

BOTTLENECK = sh.Semiring(-math.inf, math.inf, max, min, lambda f: f.log_prob, selective=True)


def looping(weight, exit_weight=1.0):
    rows = {START: {"s": 1.0}, "s": {"s": weight, "A": exit_weight}, "A": {END: 1.0}}
    return sh.Trellis(sh.Graph(rows, ["A"]), [[0.0]])


def test_a_chain_thousands_long_given_in_any_order():
    chain = [f"d{i}" for i in range(3000)]
    rows = {source: {target: 0.5, END: 0.5} for source, target in pairwise([*chain, "A"])}
    rows = {START: {"d0": 1.0}, **dict(reversed(rows.items())), "A": {"d0": 1.0}}
    trellis = sh.HMM(rows, {"A": {"x": 1.0}}).trellis("xx")
    assert sh.log_likelihood(trellis) == close(6000 * math.log(0.5))
    assert sh.viterbi(trellis).full == (*chain, "A", *chain, "A", "d0")
    assert sh.expected_counts(trellis).transitions["d2999"]["A"] == close(2)


def test_a_ring_of_a_thousand_silent_states():
    ring = [f"r{i}" for i in range(1000)]
    rows = {source: {target: 1.0} for source, target in pairwise(ring)}
    rows |= {START: {"r0": 1.0}, "r999": {"r0": 0.75, "A": 0.25}, "A": {END: 1.0}}
    trellis = sh.HMM(rows, {"A": {"x": 1.0}}).trellis("x")
    assert sh.log_likelihood(trellis) == close(0)
    assert sh.expected_counts(trellis).transitions["r500"]["r501"] == close(4)
    assert sh.viterbi(trellis).full == (*ring, "A")


def test_interlocking_cycles_are_summed_exactly():
    third = Fraction(1, 3)
    rows = {
        START: {"p": 1},
        "p": {"p": third, "q": third, "A": third},
        "q": {"p": third, "q": third, "B": third},
        "A": {END: 1},
        "B": {END: 1},
    }
    model = sh.HMM(rows, {"A": {"a": 1}, "B": {"b": 1}})
    assert model.batch(["a", "b"]).total(sr.EXACT) == [2 * third, third]
    assert model.trellis("a").total(sr.COUNT) == math.inf


def test_cycle_weight_just_below_one_keeps_its_precision():
    trellis = looping(1 - 2**-50, 2**-50)
    assert sh.log_likelihood(trellis) == close(0)
    assert trellis.total(sr.LOG) == close(0)


@pytest.mark.parametrize("weight", [1.0, 2.0])
@pytest.mark.parametrize("algorithm", [sh.log_likelihood, sh.posteriors, sh.entropy])
def test_a_diverging_cycle_is_named(algorithm, weight):
    with pytest.raises(sh.DivergenceError, match="cycle through 's' diverges"):
        algorithm(looping(weight))


def test_improving_cycle_raises_divergence_error():
    assert sh.viterbi(looping(1.0)).full == ("s", "A")
    for algorithm in (sh.viterbi, lambda trellis: sh.k_best(trellis, 2)):
        with pytest.raises(sh.DivergenceError, match="'s'"):
            algorithm(looping(2.0))


@pytest.mark.parametrize("block", ["none", "dense", "banded"])
@pytest.mark.parametrize(
    "dead",
    [
        {"A": {"A": 0.5, "t": 0.25, END: 0.25}, "t": {"t": 3.0}},
        {"A": {"A": 0.5, END: 0.25}, "t": {"t": 3.0, "A": 1.0}},
    ],
    ids=["no way out", "no way in"],
)
def test_diverging_cycle_on_no_path_is_ignored(dead, block):
    trellis = sh.Trellis(sh.Graph({START: {"A": 1.0}, **dead}, ["A"]), np.zeros((2, 1)))
    trellis = with_layout(trellis, block)
    assert sh.log_likelihood(trellis) == close(math.log(1 / 8))
    assert sh.viterbi(trellis).full == ("A", "A")
    assert [path.full for path in sh.k_best(trellis, 3)] == [("A", "A")]
    assert sh.expected_counts(trellis).arcs.sum() == close(3)
    assert trellis.total(sr.COUNT) == 1


def test_a_cycle_needs_a_star():
    starless = sh.Semiring(0.0, 1.0, lambda a, b: a + b, lambda a, b: a * b, lambda f: f.prob)
    with pytest.raises(ValueError, match=r"needs a star.*'s'"):
        looping(0.5).total(starless)


def test_a_traceback_leaves_a_cycle_of_tied_arcs():
    rows = {START: {"p": 0.1}, "p": {"q": 1.0}, "q": {"p": 1.0, "A": 1.0}, "A": {END: 1.0}}
    trellis = sh.Trellis(sh.Graph(rows, ["A"]), [[0.0]])
    assert trellis.best_path(BOTTLENECK).full == ("p", "q", "A")


def test_without_end_a_path_stops_only_in_an_emitting_state():
    rows = {START: {"s": 1.0}, "s": {"A": 1.0}, "A": {"s": 0.5, "A": 0.5}}
    model = sh.HMM(rows, {"A": {"x": 1.0}})
    assert model.batch(["", "x", "xx"]).total(sr.COUNT) == [1, 1, 2]
    assert check_against_oracle(model.batch(["", "x", "xx"]))


def test_a_hundred_thousand_sparse_states_cost_only_their_arcs():
    count = 100_000
    ring = scipy.sparse.eye(count, k=1) + scipy.sparse.eye(count, k=1 - count)
    emissions = np.full((count, 2), 0.5)
    emissions[777:780] = [1.0, 0.0]
    trellis = sh.HMM.from_arrays(np.full(count, 1 / count), ring, emissions).trellis([0, 0, 0])
    assert sh.viterbi(trellis).states == (777, 778, 779)
    assert sh.log_likelihood(trellis) == close(math.log((2.5 + (count - 5) / 8) / count))
