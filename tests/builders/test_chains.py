import math
from fractions import Fraction as F
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm import END, START, builders
from semiring_hmm import semirings as sr

COINS = {"a": {"x": F(3, 4), "y": F(1, 4)}, "b": {"x": F(1, 3), "y": F(2, 3)}}
HISTORIES = [(START, START), (START, "a"), (START, "b"), *product("ab", repeat=2)]
SECOND_ORDER = {
    history: {"a": F(n, 10), "b": F(9 - n, 10), END: F(1, 10)}
    for n, history in enumerate(HISTORIES, 1)
}


def enumerate_second_order_paths(sequence):
    for states in product("ab", repeat=len(sequence)):
        padded = (START, START, *states, END)
        arcs = [SECOND_ORDER[padded[t : t + 2]][padded[t + 2]] for t in range(len(states) + 1)]
        emitted = [COINS[state][symbol] for state, symbol in zip(states, sequence, strict=True)]
        yield states, math.prod(arcs + emitted)


@pytest.mark.parametrize("length", range(8))
def test_left_to_right_lengths_are_negative_binomial(length):
    model = builders.left_to_right([[1]] * 3, stay=F(1, 3))
    path_count = math.comb(length - 1, 2) if length else 0
    assert model.trellis([0] * length).total(sr.EXACT) == path_count * F(2, 3) ** 3 / F(3) ** (
        length - 3
    )


def test_left_to_right_jumps_and_an_absorbing_last_state():
    model = builders.left_to_right({s: {"x": 1} for s in "abc"}, [0.5, 0.25, 0], 2, end=False)
    assert {state: dict(row) for state, row in model.transitions.items()} == {
        START: {"a": 1},
        "a": {"a": 0.5, "b": 0.25, "c": 0.25},
        "b": {"b": 0.25, "c": 0.75},
        "c": {"c": 1},
    }


def test_training_preserves_left_to_right_topology():
    model = builders.left_to_right(sh.Gaussian([0, 1, 2], [4, 4, 4]))
    levels = np.repeat([-2.0, 1, 5], [10, 20, 5]) + np.random.default_rng(0).normal(0, 0.1, 35)
    trained = sh.baum_welch(model, [levels], max_iter=20).model
    assert trained.graph.arcs == model.graph.arcs
    assert_allclose([trained.transitions[s][s] for s in range(3)], [0.9, 0.95, 0.8], atol=1e-6)


@pytest.mark.parametrize("sequence", ["", "x", "xy", "xyyxx"])
def test_second_order_equals_its_formula(sequence):
    trellis = builders.higher_order(SECOND_ORDER, COINS).trellis(sequence)
    paths = dict(enumerate_second_order_paths(sequence))
    assert trellis.total(sr.EXACT) == sum(paths.values())
    assert paths[tuple(h[-1] for h in sh.viterbi(trellis).states)] == max(paths.values())


def test_em_step_pools_emission_counts_across_histories():
    sequence, model = "xyyxx", builders.higher_order(SECOND_ORDER, COINS)
    counts = {state: dict.fromkeys("xy", 0) for state in "ab"}
    for states, probability in enumerate_second_order_paths(sequence):
        for state, symbol in zip(states, sequence, strict=True):
            counts[state][symbol] += probability
    trained = sh.baum_welch(model, [sequence], max_iter=1, tol=None).model
    for history, row in trained.emissions.items():
        assert row["x"] == pytest.approx(
            counts[history[-1]]["x"] / sum(counts[history[-1]].values())
        )
    exact = sh.expected_counts(model.trellis(sequence), method="exact")
    fast = sh.expected_counts(model.trellis(sequence))
    assert dict(fast.emissions["a", "b"]) == pytest.approx(dict(exact.emissions["a", "b"]))


@pytest.mark.parametrize("order", [1, 2, 3])
def test_raising_the_order_changes_no_probability(order):
    rows = {
        START: {"a": F(1, 2), "silent": F(1, 2)},
        "silent": {"silent": F(1, 3), "b": F(2, 3)},
        "a": {"a": F(1, 4), "silent": F(1, 2), END: F(1, 4)},
        "b": {"a": F(1, 2), END: F(1, 2)},
    }
    model, sequences = sh.HMM(rows, COINS), ["", "y", ["x", sh.MISSING, "y", "x"]]
    expanded = builders.raise_order(model, order)
    assert expanded.batch(sequences).total(sr.EXACT) == model.batch(sequences).total(sr.EXACT)


def test_second_order_learns_what_first_order_cannot():
    model = sh.HMM.from_arrays([0.5, 0.5], np.full((2, 2), 0.5), sh.Gaussian([0.2, 0.8], [1, 1]))
    data = np.tile([0, 0, 1, 1], 10) + np.random.default_rng(0).normal(0, 0.05, 40)
    data[7] = np.nan
    expanded = builders.raise_order(model, 2)
    assert_allclose(
        expanded.family.pool(sh.posteriors(expanded.trellis(data))),
        sh.posteriors(model.trellis(data)),
    )
    low_variance = builders.raise_order(
        sh.HMM.from_graph(model.graph, sh.Gaussian([0.2, 0.8], [0.1, 0.1])), 2
    )
    fit = sh.baum_welch(low_variance, [data], max_iter=10, frozen=[("covariances", (0, 1))])
    assert fit.model.transitions[0, 0][0, 1] == pytest.approx(1, abs=1e-3)
    assert fit.model.transitions[1, 0][0, 0] == pytest.approx(1, abs=1e-3)
    assert (fit.model.family.family.covariances.ravel() == 0.1).tolist() == [False, True]
    assert fit.n_parameters == 7 + 2 + 1


def test_samples_come_from_the_shared_distribution():
    model = builders.raise_order(builders.left_to_right({"a": {"x": 1}, "b": {"y": 1}}), 2)
    symbols, path = model.sample(seed=1)
    assert list(symbols) == [{"a": "x", "b": "y"}[history[-1]] for history in path.states]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: builders.left_to_right({}), "no state"),
        (lambda: builders.left_to_right(COINS, 1), "no path leaves the state 'a'"),
        (lambda: builders.left_to_right(COINS, -0.1), "stay must be"),
        (lambda: builders.left_to_right(COINS, [0.5]), "1 items; expected 2"),
        (lambda: builders.left_to_right(COINS, max_jump=0), "max_jump"),
        (lambda: builders.higher_order({START: {"a": 1}}, COINS), "must be tuples"),
        (
            lambda: builders.higher_order({(START,): {"a": 1, "b": 0}}, COINS),
            r"\('a',\) is reachable",
        ),
        (lambda: builders.higher_order({(START,): {"A": 1}}, COINS), "unknown state 'a'"),
        (lambda: builders.raise_order(COINS, 2), "expected an HMM"),
        (lambda: builders.raise_order(builders.higher_order(SECOND_ORDER, COINS), 30), "too high"),
        (lambda: builders.share(sh.Gaussian([0], [1]), [0, 1]), "from 0 to 0"),
    ],
)
def test_invalid_input_raises_value_error(build, message):
    with pytest.raises(ValueError, match=message):
        build()
