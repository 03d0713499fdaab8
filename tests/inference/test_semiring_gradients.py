"""Gradients in the catalogue's semirings and in a user's, against finite differences."""

import cmath
import math
import operator
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm import END, START, testing
from semiring_hmm import semirings as sr

SCORES = np.random.default_rng(0).normal(size=(3, 2))
DENSE = sh.Graph.from_arrays([0.6, 0.4], [[0.7, 0.3], [0.45, 0.55]])
CYCLIC = sh.Graph(
    {
        START: {"a": 0.6, "s": 0.3},
        "a": {"b": 0.35, "s": 0.5},
        "s": {"t": 0.45, "b": 0.2},
        "t": {"s": 0.8, END: 0.1},
        "b": {"t": 0.7},
    },
    "ab",
)
TRELLISES = {
    "cycles": sh.Trellis(CYCLIC, SCORES[:2]),
    "ties": sh.Trellis(sh.Graph.from_arrays([1, 1], np.ones((2, 2))), np.zeros((2, 2))),
    "automaton": sh.Trellis(DENSE, SCORES).constrain(sh.Automaton.segments(2)),
    "batch": sh.Batch(DENSE, SCORES, [2, 0, 1]).forbid([{0: 1}, None, None]),
    "varying": sh.Trellis(DENSE, SCORES[:2]).with_transitions({1: {0: {0: 0.2, 1: 0.9}}}),
}


def in_first_state(factor):
    return factor.state_index == 0


def mix_floats(value):
    """A function of every finite float of a total."""
    numbers = np.concatenate([np.ravel(item) for item in value]) if np.iterable(value) else [value]
    return sum((1 + index) * x for index, x in enumerate(numbers) if math.isfinite(x))


def check(semiring, trellis, objective=mix_floats):
    testing.check_gradients(semiring, st.just(trellis), objective=objective, examples=1)


def add_logs(a, b):
    return np.logaddexp(a, b)


def log_star(a):
    return -math.log1p(-math.exp(a))


def hide(function):
    """The same function, which cannot be traced."""
    return np.frompyfunc(function, function.__code__.co_argcount, 1)


CATALOGUE = [
    *(sr.PROBABILITY, sr.LOG, sr.MAX_TIMES, sr.MAX_PLUS, sr.MIN_PLUS, sr.BOTTLENECK, sr.ENTROPY),
    sr.tempered(0.7),
    sr.signed_log(lambda factor: -1.0 if factor.state_index == 0 else 0.5),
    sr.expectation(lambda factor: factor.log_prob + 1),
    sr.second_order(in_first_state),
    sr.divergence_from(lambda factor: factor.log_prob / 2 - 1),
    sr.polynomial(sr.PROBABILITY, in_first_state, 1),
    sr.product(sr.LOG, sr.MAX_TIMES),
    sr.expectation_over(sr.PROBABILITY, lambda factor: factor.log_prob),
    sr.k_best_over(sr.MAX_PLUS, 2),
]
USER_SEMIRINGS = [
    sh.Semiring(
        -math.inf, 0.0, add_logs, operator.add,
        lambda f: math.tanh(f.log_prob) - 0.1 * f.position, log_star, name="nonlinear lift",
    ),
    sh.Semiring(
        -math.inf, 0.0, hide(add_logs), operator.add, lambda f: f.log_prob, hide(log_star),
        name="untraceable plus",
    ),
    replace(sr.LOG, lift=lambda f: f.log_prob * (1 + (f.state == "a")), name="untraceable lift"),
    sh.Semiring(
        (0.0, 0.0, 0.0), (1.0, 0.0, 1.0), lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] + b[2]),
        lambda a, b: (a[0] * b[0], a[0] * b[1] + a[1] * b[2], a[2] * b[2]),
        lambda f: (f.prob, f.prob * (1 + f.state_index), f.prob**2),
        lambda a: (1 / (1 - a[0]), a[1] / ((1 - a[0]) * (1 - a[2])), 1 / (1 - a[2])),
        name="non-commutative",
    ),
]  # fmt: skip


@pytest.mark.parametrize("name", TRELLISES)
@pytest.mark.parametrize("semiring", CATALOGUE + USER_SEMIRINGS, ids=lambda s: s.name)
def test_gradient_matches_differences(semiring, name):
    check(semiring, TRELLISES[name])


def test_gradient_of_complex_total():
    semiring = sh.Semiring(
        0j, 1 + 0j, operator.add, operator.mul,
        lambda f: cmath.rect(f.prob, 0.3 * f.state_index), lambda a: 1 / (1 - a),
    )  # fmt: skip
    check(semiring, TRELLISES["cycles"], abs)


class Weights(NamedTuple):
    scale: float
    bonus: np.ndarray


@dataclass(frozen=True)
class Options:
    scale: float


def build_log(lift, params):
    return replace(sr.LOG, lift=lift, params=params)


def add_tempered(a, b, temperature):
    return temperature * np.logaddexp(a / temperature, b / temperature)


PARAMETRIC = {
    "float": build_log(lambda f, p: p * f.log_prob, 1.5),
    "integer": build_log(lambda f, p: p * f.log_prob, 2),
    "equal floats": build_log(lambda f, p: p[0] * f.log_prob - p[1] * f.is_emission, (1.5, 1.5)),
    "named tuple": build_log(
        lambda f, p: p.scale * f.log_prob + p.bonus[f.state_index], Weights(1.2, -np.arange(3) / 9)
    ),
    "dataclass": build_log(lambda f, p: p.scale * f.log_prob, Options(1.2)),
    "namespace": build_log(lambda f, p: p.scale * f.log_prob, SimpleNamespace(scale=1.2)),
    "long list": build_log(lambda f, p: f.log_prob - p[f.arc_index], [k / 9 for k in range(12)]),
    "dict": build_log(lambda f, p: f.log_prob - p.get(f.state_index, 0.0), {0: 0.1, 1: 0.2}),
    "names": build_log(lambda f, p: f.log_prob - p.get(f.state, 0.0), {"a": 0.1, 1: 0.2}),
    "matrix": build_log(lambda f, p: f.log_prob - p[f.state_index] @ p[0], np.eye(2) + 0.1),
    "temperature": sh.Semiring(
        -math.inf, 0.0, add_tempered, operator.add, lambda f: f.log_prob,
        lambda a, t: t * log_star(a / t), params=0.8,
    ),
    "max-plus": replace(sr.MAX_PLUS, lift=lambda f, p: f.log_prob - p * f.is_emission, params=0.3),
    "scaling": replace(sr.PROBABILITY, lift=lambda f, p: f.prob * p, params=0.9),
}  # fmt: skip


@pytest.mark.parametrize("trellis", ["cycles", "batch"])
@pytest.mark.parametrize("name", PARAMETRIC)
def test_gradient_by_params_matches_differences(name, trellis):
    check(PARAMETRIC[name], TRELLISES[trellis], None)


def test_gradient_by_params_has_their_structure():
    params = SimpleNamespace(state=1, costs=(0.5, "unused"))
    semiring = build_log(lambda f, p: f.log_prob - p.costs[0] * (f.state_index == p.state), params)
    result = sh.gradients(TRELLISES["cycles"], semiring=semiring)
    expected = pytest.approx(-result.log_scores[:, 1].sum())
    assert result.params == SimpleNamespace(state=None, costs=(expected, None))


@pytest.mark.parametrize("semiring", [sr.MAX_PLUS, sr.MAX_TIMES, sr.BOTTLENECK], ids=repr)
def test_tie_gets_the_gradient_of_one_path(semiring):
    scores = sh.gradients(TRELLISES["ties"], semiring=semiring).log_scores
    assert set(scores.ravel()) <= {0, 1} and scores.sum(axis=1).max() <= 1


@pytest.mark.parametrize("semiring", [sr.product(sr.MAX_PLUS), sr.BOTTLENECK], ids=repr)
def test_every_chunk_follows_the_same_tied_path(semiring, chunking_mode):
    trellis = sh.Trellis(TRELLISES["ties"].graph, np.zeros((7, 2)))
    trellis = trellis.constrain(sh.Automaton.segments(2))
    result = sh.gradients(trellis, semiring=semiring, objective=mix_floats)
    if semiring.selective:  # the weakest factor alone
        assert result.log_scores.sum() + result.log_weights.sum() == 1
    else:
        assert trellis.path_from_indices(result.log_scores.argmax(axis=1)).log_prob == 0


def test_gradient_of_entropy_on_a_long_sequence():
    scores = np.random.default_rng(1).normal(size=(300, 2)) * 5 - 700
    direction, trellis = np.cos(scores), sh.Trellis(DENSE, scores)
    result = sh.gradients(trellis, semiring=sr.ENTROPY, objective=lambda total: total.entropy)
    above, below = (sh.entropy(trellis.with_scores(scores + h * direction)) for h in (1e-4, -1e-4))
    assert_allclose((result.log_scores * direction).sum(), (above - below) / 2e-4, rtol=1e-5)


def test_wrong_gradient_is_refuted():
    semiring = replace(sr.LOG, evaluation=sh.Evaluation(lambda t: [1.001 * sh.log_likelihood(t)]))
    with pytest.raises(testing.Counterexample, match="finite differences"):
        testing.check_gradients(semiring)


@pytest.mark.parametrize(
    ("semiring", "message"), [(sr.COUNT, "has no gradient"), (sr.ENTROPY, "objective")]
)
def test_semiring_without_float_total_raises_value_error(semiring, message):
    with pytest.raises(ValueError, match=message):
        sh.gradients(TRELLISES["ties"], semiring=semiring)


def test_reverse_pass_runs_as_machine_code(compiled):
    check(replace(USER_SEMIRINGS[0], name="compiled"), TRELLISES["varying"])


def test_counts_in_a_semiring_whose_total_underflows():
    model = sh.HMM.from_arrays([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.3], [0.4, 0.6]])
    trellis = model.trellis(np.random.default_rng(0).integers(2, size=600))
    squared = sh.Semiring(0.0, 1.0, lambda a, b: a + b, lambda a, b: a * b, lambda f: f.prob**2)
    actual, expected = (
        sh.expected_counts(trellis, semiring=s) for s in (squared, sr.tempered(0.5))
    )
    for state in model.states:
        assert actual.transitions[state] == pytest.approx(expected.transitions[state], rel=1e-9)
        assert actual.emissions[state] == pytest.approx(expected.emissions[state], rel=1e-9)


def test_logarithms_to_base_two_compile():
    model = sh.HMM.from_arrays([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.3], [0.4, 0.6]])
    trellis = model.trellis([0, 1, 1, 0])
    bits = sh.Semiring(
        -np.inf,
        0.0,
        np.logaddexp2,
        lambda a, b: a + b,
        lambda f: f.log_prob / np.log(2),
        route="compiled",
    )
    assert trellis.total(bits) == pytest.approx(sh.log_likelihood(trellis) / np.log(2), rel=1e-12)
