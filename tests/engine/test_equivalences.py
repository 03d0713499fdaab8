"""Every way of running the recursion gives the same answers."""

import dataclasses
import math

import numpy as np
import pytest
from engine_oracle import (
    Oracle,
    check_against_oracle,
    close,
    dense_model,
    random_model,
    random_symbols,
    small_trellis,
    with_layout,
)
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm import semirings as sr
from semiring_hmm import testing

LAYOUTS = pytest.mark.parametrize("block", ["none", "dense", "banded"])


def _multiply(a, b):
    return (
        a[0] * b[0] + a[1] * b[2], a[0] * b[1] + a[1] * b[3],
        a[2] * b[0] + a[3] * b[2], a[2] * b[1] + a[3] * b[3],
    )  # fmt: skip


MATRICES = sh.Semiring(
    zero=(0.0, 0.0, 0.0, 0.0),
    one=(1.0, 0.0, 0.0, 1.0),
    plus=lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]),
    times=_multiply,
    lift=lambda f: (f.prob, 0.1 * f.arc_index, 0.2 * f.state_index, 0.5),
    name="matrices",
)
BOTTLENECK = sh.Semiring(-math.inf, math.inf, max, min, lambda f: f.log_prob, selective=True)


def on_route(semiring, route):
    return dataclasses.replace(semiring, route=route)


@LAYOUTS
@pytest.mark.parametrize("cycles", [False, True], ids=["acyclic", "cyclic"])
def test_the_free_semiring_lists_every_path_in_both_directions(cycles, block, chunking_mode):
    limit = 8 if cycles else None
    free, paths_seen = sr.all_paths(limit) if cycles else sr.ALL_PATHS, 0
    for seed in range(25):
        trellis = with_layout(small_trellis(seed, cycles, longest=3), block)
        expected = testing.brute_force(trellis, free, limit)
        assert trellis.total(free) == expected
        assert trellis.forward(free)[len(trellis), sh.END] == expected
        assert trellis.backward(free)[0, sh.START] == expected
        paths_seen += expected != free.zero
    assert paths_seen > 10


@LAYOUTS
def test_small_graphs_match_the_oracle(block, chunking_mode):
    possible = [
        check_against_oracle(with_layout(small_trellis(seed, longest=8), block))
        for seed in range(50)
    ]
    assert set(possible) == {False, True}


@LAYOUTS
def test_charts_arc_posteriors_and_entropy_match_the_oracle(block, chunking_mode):
    for seed in range(30):
        trellis = with_layout(small_trellis(seed, longest=8), block)
        oracle, count = Oracle(trellis), len(trellis.graph.states)
        assert_allclose(trellis.forward(sr.LOG).array, oracle.forward, atol=1e-10)
        backward = trellis.backward(sr.PROBABILITY).array
        assert_allclose(backward[:, :count], np.exp(oracle.backward[:, :count]))
        if oracle.log_likelihood > -np.inf:
            assert_allclose(sh.arc_posteriors(trellis), oracle.arc_posteriors, atol=1e-10)
            assert sh.entropy(trellis) == close(oracle.entropy)


@LAYOUTS
def test_batch_equals_its_sequences(block, chunking_mode):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        model = random_model(rng, 3, seed % 3, end=seed % 2, density=0.9)
        sequences = [random_symbols(rng, length) for length in (2, 0, 11, 1, 1, 0, 3, 9)]
        batch = with_layout(model.batch(sequences), block)
        check_against_oracle(batch)
        singles = [model.trellis(sequence) for sequence in sequences]
        assert batch.total(sr.COUNT) == [single.total(sr.COUNT) for single in singles]
        assert batch.total(sr.LOG) == close([single.total(sr.LOG) for single in singles])


def test_an_empty_batch_gives_empty_results():
    batch = dense_model(np.random.default_rng(0), 2).batch([])
    for algorithm in (sh.log_likelihood, sh.viterbi, sh.posteriors, sh.entropy):
        assert len(algorithm(batch)) == 0
    assert not sh.expected_counts(batch).arcs.any()


def test_every_method_gives_the_same_counts():
    for seed in range(20):
        trellis = small_trellis(seed, exact=True)
        if sh.log_likelihood(trellis) == -np.inf:
            continue
        expected = sh.expected_counts(trellis)
        for method in ("expectation", "exact"):
            counts = sh.expected_counts(trellis, method=method)
            assert_allclose(counts.arcs.astype(float), expected.arcs, atol=1e-12)
            assert_allclose(counts.statistics.astype(float), expected.statistics, atol=1e-12)


def test_training_never_loses_likelihood():
    for seed in range(25):
        rng = np.random.default_rng(seed)
        model = random_model(rng, 3, seed % 4, end=seed % 3 > 0)
        sequences = [random_symbols(rng, length) for length in (0, 1, 3, 6, 6)]
        possible = [s for s in sequences if sh.log_likelihood(model.trellis(s)) > -np.inf]
        fit = sh.baum_welch(model, possible, max_iter=4, tol=None)
        assert np.diff(fit.log_likelihoods).min() > -1e-10
        assert fit.log_likelihoods[-1] == close(sh.log_likelihood(fit.model.batch(possible)).sum())


@pytest.mark.parametrize("states", [2, 3, 7, 16, 17, 70])
def test_each_tile_class_compiled(states, compiled, chunking_mode):
    rng = np.random.default_rng(states)
    model = dense_model(rng, states)
    assert check_against_oracle(model.trellis(rng.integers(4, size=70)))
    assert check_against_oracle(model.batch([rng.integers(4, size=n) for n in (3, 0, 66, 1, 9)]))
    assert check_against_oracle(sh.Trellis(model.graph, 3 * rng.normal(size=(9, states))))


@LAYOUTS
def test_silent_states_compiled(block, compiled, chunking_mode):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        model = random_model(rng, 5 + seed % 4, 5, end=seed % 2)
        batch = model.batch([random_symbols(rng, length) for length in (70, 1, 5)])
        assert check_against_oracle(with_layout(batch, block))


@pytest.mark.parametrize(
    "semiring",
    [sr.LOG, MATRICES, BOTTLENECK, sr.expectation(lambda factor: factor.log_prob)],
    ids=["log", "non-commutative", "bottleneck", "expectation"],
)
def test_compiled_equals_uncompiled(semiring, chunking_mode):
    fast, slow = on_route(semiring, "compiled"), on_route(semiring, "uncompiled")
    for seed in range(8):
        rng = np.random.default_rng(seed)
        model = random_model(rng, 6, 2, cycles=semiring.star is not None, end=seed % 2)
        trellis = with_layout(model.trellis(random_symbols(rng, seed)), "dense")
        expected = trellis.forward(slow)[len(trellis), sh.END]
        assert trellis.total(fast) == close(expected)
        assert trellis.backward(fast)[0, sh.START] == close(expected)


@LAYOUTS
def test_products_keep_path_order_in_every_chunking(block, chunking_mode):
    for seed in range(15):
        trellis = with_layout(small_trellis(seed, cycles=False, longest=3), block)
        expected = testing.brute_force(trellis, MATRICES)
        assert trellis.total(MATRICES) == close(expected)
        assert trellis.backward(MATRICES)[0, sh.START] == close(expected)
        for row in trellis.marginals(MATRICES):
            assert np.sum(row.tolist(), axis=0) == close(expected)


def test_positions_do_not_depend_on_chunking(chunking_mode):
    late = dataclasses.replace(sr.LOG, lift=lambda f: f.log_prob * (1 + f.position))
    for seed in range(15):
        trellis = small_trellis(seed, cycles=False)
        expected = testing.brute_force(trellis, late)
        assert trellis.total(late) == close(expected)
        twice = trellis.model.batch([list(trellis.symbols)] * 2)
        assert twice.total(late) == close([expected] * 2)


def test_new_parameters_give_new_answers():
    trellis = dense_model(np.random.default_rng(0), 2).trellis([0, 1, 2])
    for power in (1.0, 2.0, 0.25):
        tempered = dataclasses.replace(
            sr.LOG, lift=lambda f, power: f.log_prob * power, params=power, route="compiled"
        )
        assert trellis.total(tempered) == close(testing.brute_force(trellis, tempered))
