"""Every operator and schedule, compiled, against plain Python on the simplest route."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
from engine_oracle import random_model
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm import semirings as sr
from semiring_hmm import testing
from semiring_hmm.engine import Strategy, binding
from semiring_hmm.engine.schedules import segments

OPERATORS = ["dense", "banded", "sparse"]
SCHEDULES = ["sequential", "bidirectional", "checkpoints", "lanes"]

# Upper triangular 2 x 2 matrices, whose product does not commute.
MATRICES = sh.Semiring(
    (0.0, 0.0, 0.0),
    (1.0, 0.0, 1.0),
    lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] + b[2]),
    lambda a, b: (a[0] * b[0], a[0] * b[1] + a[1] * b[2], a[2] * b[2]),
    lambda f: (f.prob, f.prob * (1 + f.state_index), f.prob * (0.9 if f.is_emission else 1.0)),
    lambda a: (1 / (1 - a[0]), a[1] / ((1 - a[0]) * (1 - a[2])), 1 / (1 - a[2])),
)


def with_strategy(trellis, operator=None, schedule=None):
    changed = copy.copy(trellis)
    changed.problem = replace(trellis.problem, strategy=Strategy(operator, schedule))
    return changed


def make_batch(seed, emitting, silent, lengths, **options):
    rng = np.random.default_rng(seed)
    model = random_model(rng, emitting, silent, **options)
    weights = model.graph.weights * rng.uniform(0.5, 1, model.graph.n_arcs)
    return sh.Batch(
        model.graph.with_weights(weights), rng.normal(size=(sum(lengths), emitting)), lengths
    )


def assert_same_results(actual, expected, tolerance=1e-10):
    assert_allclose(sh.log_likelihood(actual), sh.log_likelihood(expected), rtol=tolerance)
    assert sh.viterbi(actual) == sh.viterbi(expected)
    actual, expected = sh.gradients(actual), sh.gradients(expected)
    assert_allclose(actual.log_scores, expected.log_scores, atol=tolerance)
    assert_allclose(actual.log_weights, expected.log_weights, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("operator", OPERATORS)
def test_a_non_commutative_total_equals_enumeration(operator, schedule):
    batch = make_batch(1, 3, 2, [3, 1, 4, 2, 2, 3, 1, 1, 2], cycles=False, density=0.5)
    forced = with_strategy(batch, operator, schedule)
    assert_allclose(forced.total(MATRICES), testing.brute_force(batch, MATRICES), rtol=1e-12)


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(
    ("operator", "silent"), [("dense", 0), ("dense", 3), ("banded", 3), ("sparse", 3)]
)
def test_compiled_strategies_agree(operator, silent, schedule):
    for seed, emitting in enumerate([1, 5, 13]):
        batch = make_batch(
            seed, emitting, silent, [9, 1, 12, 5, 5, 2, 11, 7, 3, 8], cycles=seed == 1, density=0.7
        )
        forced = with_strategy(batch, operator, schedule)
        assert_same_results(forced, with_strategy(batch, "sparse", "sequential"))
        if operator == "dense" and silent:
            assert_allclose(
                forced.total(MATRICES),
                batch.total(replace(MATRICES, route="uncompiled")),
                rtol=1e-10,
            )


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("silent", [0, 2])
def test_segments_agree_with_one_sweep(silent, monkeypatch):
    trellis = make_batch(3, 5, silent, [9001], cycles=False, density=1)[0]
    expected = with_strategy(trellis, None, "sequential")
    monkeypatch.setattr(
        segments,
        "NotConvergedError",
        type("Unexpected", (BaseException,), {"__init__": lambda _: pytest.fail("no convergence")}),
    )
    assert_same_results(with_strategy(trellis, None, "segments"), expected)


@pytest.mark.usefixtures("compiled")
def test_segments_are_right_when_a_model_never_forgets():
    model = sh.HMM.from_arrays(
        [0.5, 0.5], [[1 - 1e-300, 1e-300], [1e-300, 1 - 1e-300]], [[0.9, 0.1], [0.1, 0.9]]
    )
    trellis = model.trellis([0, 1] * 3000 + [0] * 100 + [1, 0] * 3000 + [1] * 99)
    assert_same_results(
        with_strategy(trellis, None, "segments"), with_strategy(trellis, None, "sequential")
    )


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("schedule", [*SCHEDULES, "segments"])
def test_the_range_case_holds_in_every_schedule(schedule):
    model = sh.HMM.from_arrays([0.5, 0.5], np.eye(2), [[0.9, 0.1], [0.1, 0.9]])
    batch = with_strategy(model.batch([[0] * 400 + [1] * 800, [0, 1]]), None, schedule)
    assert_allclose(sh.log_likelihood(batch), [-1006.0155969, math.log(0.09)])
    assert_allclose(sh.posteriors(batch)[0][:, 1], 1)
    assert_allclose(batch.total(sr.LOG)[0], -1006.0155969)


@pytest.mark.parametrize("cycles", [False, True])
def test_lanes_with_their_own_weights_agree_with_enumeration(cycles):
    batch = make_batch(5, 3, 2, [3, 1, 4, 2, 2, 4, 1, 3, 2, 4, 3], cycles=cycles, density=0.8)
    factors = np.random.default_rng(0).uniform(0.3, 1, (len(batch), batch.graph.n_arcs))
    weights = batch.graph.weights * factors
    varied = with_strategy(batch.with_transitions(weights), "sparse", "lanes")
    weights[:] = weights * 0.5  # the batch has its own copy
    singles = [
        sh.Trellis(batch.graph.with_weights(2 * row), trellis.scores)
        for row, trellis in zip(weights, batch, strict=True)
    ]
    compute_total = (lambda t, s: t.total(s)) if cycles else testing.brute_force
    expected = [compute_total(trellis, MATRICES) for trellis in singles]
    assert_allclose(varied.total(MATRICES), expected, rtol=1e-10)
    assert sh.viterbi(varied) == list(map(sh.viterbi, singles))
    assert_allclose(sh.posteriors(varied)[-1], sh.posteriors(singles[-1]), atol=1e-12)


@pytest.mark.slow
@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("schedule", ["bidirectional", "lanes"])
@pytest.mark.parametrize("state_count", [2, 7])
def test_kernels_for_one_number_of_states_agree(schedule, state_count, monkeypatch):
    batch = make_batch(2, state_count, 0, [9, 1, 12, 5, 5, 2, 11, 7, 3, 8], density=1)
    specialized = with_strategy(batch, "dense", schedule)
    general = sh.gradients(specialized)
    monkeypatch.setattr(binding, "SPECIALIZATION_POSITIONS", 0)
    np.testing.assert_array_equal(sh.gradients(specialized).log_weights, general.log_weights)
    assert_same_results(specialized, with_strategy(batch, "sparse", "sequential"))
    assert_allclose(specialized.total(MATRICES), batch.total(MATRICES), rtol=1e-10)
