import math
from fractions import Fraction as F
from itertools import groupby, product

import pytest

import semiring_hmm as sh
from semiring_hmm import END, START, builders
from semiring_hmm import semirings as sr

COINS = {"a": {"x": F(3, 4), "y": F(1, 4)}, "b": {"x": F(1, 3), "y": F(2, 3)}}
DURATIONS = {"a": {1: F(1, 5), 3: F(4, 5)}, "b": {2: F(1, 2), 3: F(1, 3), 4: F(1, 6)}}
FIRST = {"a": F(2, 3), "b": F(1, 3)}
WITHOUT_END = sh.HMM({START: FIRST, "a": {"b": 1}, "b": {"a": 1}}, COINS)
WITH_END = sh.HMM({START: FIRST, "a": {"b": F(1, 2), END: F(1, 2)}, "b": {"a": 1}}, COINS)


def compute_segmentation_probability(base, states, sequence):
    runs = [(state, len(list(run))) for state, run in groupby(states)]
    factors = [COINS[state][symbol] for state, symbol in zip(states, sequence, strict=True)]
    previous = START
    for state, length in runs:
        factors += [base.transitions[previous][state], DURATIONS[state].get(length, 0)]
        previous = state
    if base.graph.has_end:
        return math.prod(factors) * base.transitions[previous][END]
    return math.prod(factors[:-1]) * sum(p for n, p in DURATIONS[state].items() if n >= length)


@pytest.mark.parametrize("base", [WITH_END, WITHOUT_END], ids=["with END", "last run censored"])
@pytest.mark.parametrize("sequence", ["x", "xyy", "xyyxxyx"])
def test_each_segmentation_is_one_path_with_its_probability(base, sequence):
    expected = {
        states: probability
        for states in product("ab", repeat=len(sequence))
        if (probability := compute_segmentation_probability(base, states, sequence))
    }
    trellis = builders.explicit_durations(base, DURATIONS).trellis(sequence)
    assert trellis.total(sr.EXACT) == sum(expected.values())
    paths = sh.k_best(trellis, 200)
    assert len(paths) == len(expected)
    for path in paths:
        assert math.exp(path.log_prob) == pytest.approx(expected[tuple(s for s, _ in path.states)])


def test_durations_read_back_exactly():
    model = builders.explicit_durations(WITH_END, DURATIONS)
    assert {state: builders.duration_probabilities(model, state) for state in "ab"} == DURATIONS


def test_a_geometric_duration_is_a_self_loop():
    rows = {START: {"a": 1}, "b": {"b": 0.3, "silent": 0.6, END: 0.1}, "silent": {"a": 1}}
    looped = sh.HMM({**rows, "a": {"a": 0.5, "b": 0.5}}, COINS)
    geometric = [0.5**n for n in range(1, 8)] + [0.5**7, 0]
    semi_markov = builders.explicit_durations(
        sh.HMM({**rows, "a": {"b": 1}}, COINS), {"a": geometric}
    )
    expected = sh.log_likelihood(looped.trellis("xxyxyy"))
    assert sh.log_likelihood(semi_markov.trellis("xxyxyy")) == pytest.approx(expected)


def test_training_counts_run_lengths():
    base = sh.HMM.from_graph(WITH_END.graph, sh.Gaussian([0, 10], [1, 1]))
    model = builders.explicit_durations(base, {"a": [0.25] * 4, "b": [0.25] * 4})
    data = [0.1, 9, 11, 0, 0.2, -0.3, 10, 10, 0.1, 0.3, -0.4]
    trained = sh.baum_welch(model, [data], max_iter=2, tol=None).model
    estimated = builders.duration_probabilities(trained, "a")
    assert [estimated.get(n, 0) for n in (1, 2, 3, 4)] == pytest.approx([1 / 3, 0, 2 / 3, 0])
    assert trained.family.family.means.ravel() == pytest.approx([0, 10])


@pytest.mark.parametrize(
    ("durations", "message"),
    [
        ({"c": [1]}, "'c', which is not an emitting state"),
        ({"a": [0.5, 0.4]}, "durations of 'a' sum to 0.9"),
        ({"a": {0: 1}}, "at least 1, not 0"),
        ({"a": {1: 1.5, 2: -0.5}}, "length 2 among the durations of 'a' is -0.5"),
        ({"a": {}}, "sum to 0"),
        ({"a": 3}, "must have shape"),
        ({"a": {10**12: 1}}, "memory"),
        ([[1], [1]], "must map each state"),
    ],
)
def test_invalid_durations_raise_value_error(durations, message):
    with pytest.raises(ValueError, match=message):
        builders.explicit_durations(WITH_END, durations)


def test_ambiguous_model_raises_value_error():
    with pytest.raises(ValueError, match="arc to itself"):
        builders.explicit_durations(builders.left_to_right(COINS), {"a": [1]})
    colliding = builders.left_to_right({"a": {"x": 1}, ("a", 1): {"x": 1}}, stay=0)
    with pytest.raises(ValueError, match="rename"):
        builders.explicit_durations(colliding, {("a", 1): [1]})
    with pytest.raises(ValueError, match="no explicit duration"):
        builders.duration_probabilities(builders.explicit_durations(WITH_END, {"a": [1]}), "b")
