"""A structure gives the results of its dense matrix."""

import operator
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm import decoders, testing
from semiring_hmm import semirings as sr
from semiring_hmm.engine import lazy_weights

BOTTLENECK = sh.Semiring(0.0, np.inf, max, min, lambda factor: factor.prob, selective=True)
SWITCH_COUNT = sr.expectation(lambda f: float(not f.is_emission and f.source != f.target))
MAPS = sh.Semiring(
    (0.0, 0.0, 0.0),
    (1.0, 0.0, 1.0),
    lambda a, b: tuple(map(operator.add, a, b)),
    lambda a, b: (a[0] * b[0], a[0] * b[1] + a[1] * b[2], a[2] * b[2]),
    lambda f: (f.prob, f.prob * f.is_emission, f.prob * (2.0 + f.state_index * f.is_emission)),
)
"""Upper triangular matrices, which do not commute."""
SCALAR_ARC_MAPS = sh.Semiring(
    *(MAPS.zero, MAPS.one, MAPS.plus, MAPS.times),
    lambda f: MAPS.lift(f) if f.is_emission else (f.prob, 0.0, f.prob),
)
"""The same, with arcs that lift to scalars, so that the factored graph is swept."""
SHAPES = {
    "rank one": [(3,), (3, 1), (1, 3)],
    "rank two": [(3,), (3, 2), (2, 3)],
    "two chains": [(2, 2), (2, 2)],
    "three chains": [(2, 2), (1, 1), (2, 2)],
}
shapes = pytest.mark.parametrize("shape", SHAPES)
seeds = st.integers(0, 2**32)


def draw_structure(rng, shape, step_count=None, density=1.0):
    """Each part may vary if there is a `step_count`."""
    parts = []
    for size in SHAPES[shape]:
        size = (step_count, *size) if step_count is not None and rng.random() < 0.7 else size
        parts.append(rng.uniform(0.1, 1, size) * (rng.random(size) < density))
    return sh.LowRank(*parts) if "rank" in shape else sh.Kronecker(parts)


def draw_pair(shape, seed, length=3):
    """Return a structured trellis and its dense form, with random options."""
    rng = np.random.default_rng(seed)
    structure = draw_structure(rng, shape, density=0.9)
    count = len(structure.to_dense())
    start, end = rng.random(count), rng.random(count) if rng.random() < 0.5 else None
    scores = rng.normal(size=(length, count))
    actual = sh.Trellis(sh.Graph.from_arrays(start, structure, end), scores)
    matrix = structure.to_dense()
    if rng.random() < 0.5:
        structure, matrix = draw_structure(rng, shape, length - 1, 0.9), np.ones((count, count))
        actual = actual.with_transitions(structure)
    expected = sh.Trellis(sh.Graph.from_arrays(start, matrix, end), scores)
    if (matrix == 1).all():
        matrices = np.broadcast_to(structure.to_dense(), (length - 1, count, count))
        expected = expected.with_transitions(matrices)
    if rng.random() < 0.3:
        automaton = sh.Automaton.avoiding([0, 1])
        return actual.constrain(automaton), expected.constrain(automaton)
    return actual, expected


def assert_paths_equal(actual, expected):
    assert actual == expected
    assert_allclose([p.log_prob for p in actual], [p.log_prob for p in expected])


@shapes
@settings(max_examples=6)
@given(seed=seeds)
def test_results_equal_the_dense_matrix(shape, seed):
    actual, expected = draw_pair(shape, seed)
    assert_allclose(sh.log_likelihood(actual), sh.log_likelihood(expected))
    if sh.log_likelihood(expected) == -np.inf:
        return
    for function in sh.posteriors, sh.entropy:
        assert_allclose(function(actual), function(expected), atol=1e-12)
    for semiring in sr.MAX_PLUS, sr.MAX_TIMES, sr.COUNT, sr.tempered(2), BOTTLENECK:
        assert_allclose(actual.total(semiring), expected.total(semiring))
    assert_allclose(actual.total(SWITCH_COUNT).mean, expected.total(SWITCH_COUNT).mean)
    assert_allclose(actual.marginals(sr.MAX_PLUS), expected.marginals(sr.MAX_PLUS))
    assert_paths_equal(sh.k_best(actual, 5), sh.k_best(expected, 5))
    for decode in sh.viterbi, decoders.posterior, decoders.max_accuracy, decoders.hybrid:
        assert_paths_equal([decode(actual)], [decode(expected)])
    factors = [[f.log_prob for f in sh.viterbi(t).factors] for t in (actual, expected)]
    assert_allclose(*factors)
    samples = decoders.samples(actual, 3, seed=0, temperature=2)
    assert_paths_equal(samples, list(map(expected.path, samples)))


@shapes
@settings(max_examples=4)
@given(seed=seeds)
def test_non_commutative_totals_equal_enumeration(shape, seed):
    actual, expected = draw_pair(shape, seed)
    assert actual.total(sr.all_paths()) == testing.brute_force(actual, sr.all_paths())
    for semiring in MAPS, SCALAR_ARC_MAPS:
        assert_allclose(actual.total(semiring), testing.brute_force(expected, semiring))
        factored = actual.to_factored()
        assert_allclose(factored.total(semiring), testing.brute_force(factored, semiring))


@pytest.mark.parametrize(
    ("structure", "semirings"),
    [
        (sh.LowRank(1, 1, 1), [sr.LOG, sr.MAX_PLUS, sr.MAX_TIMES, SCALAR_ARC_MAPS]),
        (sh.Kronecker([np.ones((2, 2))] * 2), [sr.ENTROPY, sr.MAX_PLUS, sr.tempered(3)]),
    ],
)
def test_lawful_lifts_keep_the_factored_arcs(structure, semirings):
    trellis = sh.Trellis(sh.Graph.from_arrays(np.ones(4), structure), np.zeros((2, 4)))
    for semiring in semirings:
        assert trellis.resolve_structure(semiring).graph.arcs == trellis.graph.arcs


@shapes
def test_batch_takes_a_structure_for_each_sequence(shape):
    rng, lengths = np.random.default_rng(0), [3, 0, 1, 6]
    structures = [draw_structure(rng, shape, max(length - 1, 0)) for length in lengths]
    count = structures[0].to_dense().shape[-1]
    graph = sh.Graph.from_arrays(rng.random(count), np.ones((count, count)))
    batch = sh.Batch(graph, rng.normal(size=(10, count)), lengths)
    matrices = [
        np.broadcast_to(structure.to_dense(), (max(length - 1, 0), count, count))
        for structure, length in zip(structures, lengths, strict=True)
    ]
    for tail in [structures[-1], matrices[-1]], [None, None]:
        actual = batch.with_transitions([*structures[:-1], tail[0]])
        expected = batch.with_transitions([*matrices[:-1], tail[1]])
        assert_allclose(sh.log_likelihood(actual), sh.log_likelihood(expected))
        assert_paths_equal(sh.viterbi(actual), sh.viterbi(expected))
        copied = pickle.loads(pickle.dumps(actual[3]))
        assert_allclose(sh.posteriors(copied), sh.posteriors(expected[3]))


@shapes
def test_streams_and_sparse_search_equal_the_dense_matrix(shape):
    rng = np.random.default_rng(1)
    structure = draw_structure(rng, shape)
    count = len(structure.to_dense())
    graph, scores = sh.Graph.from_arrays(np.ones(count), structure), rng.normal(size=(5, count))
    expected = sh.Trellis(sh.Graph.from_arrays(np.ones(count), structure.to_dense()), scores)
    stream, path = sh.OnlineViterbi(graph, full=True), sh.viterbi(expected)
    assert stream.feed(scores[:2]) + stream.feed(scores[2:]) + stream.finish() == path.states
    assert_allclose(stream.log_prob, path.log_prob)
    sparse = np.arange(6) * count, np.tile(np.arange(count), 5), scores.ravel()
    assert tuple(sh.PreparedViterbi(graph)(*sparse)) == path.states
    assert_allclose(sh.kl_divergence(sh.Trellis(graph, scores), expected), 0, atol=1e-12)


RATES, ONES = np.array([0.1, 0.2, 0.3, 0.4]), np.ones(3)


@pytest.mark.parametrize(
    "parts",
    [
        (1 - RATES, RATES / 3, 1),
        (1 - RATES, RATES / 3, ONES),
        (1 - RATES[:, None], RATES[:, None], ONES / 3),
        (1 - RATES[:, None], ONES, RATES[:, None] / 3),
        (np.outer(1 - RATES, ONES), np.outer(RATES, ONES)[..., None], ONES[None] / 3),
        (1 - RATES, RATES[:, None, None], ONES[:, None] / 3),
    ],
)
def test_spellings_of_varying_rates(parts):
    matrices = (1 - RATES[:, None, None]) * np.eye(3) + RATES[:, None, None] / 3
    assert_allclose(sh.LowRank(*parts).to_dense(3), matrices)
    graph = sh.Graph.from_arrays(ONES, sh.LowRank(0.5, 0.5 / 3, 1))
    trellis = sh.Trellis(graph, np.random.default_rng(0).normal(size=(5, 3)))
    actual = trellis.with_transitions(sh.LowRank(*parts))
    assert actual.graph is graph
    assert_allclose(sh.posteriors(actual), sh.posteriors(trellis.with_transitions(matrices)))


def test_varying_rates_hold_no_array_of_positions_by_arcs():
    graph = sh.Graph.from_arrays(np.ones(3000), sh.LowRank(1, 1, 1))
    trellis = sh.Trellis(graph, np.broadcast_to(0.0, (1001, 3000)), copy=False)
    varying = trellis.with_transitions(sh.LowRank(np.full(1000, 0.5), np.full(1000, 0.25), 1))
    assert len(pickle.dumps(varying.problem.weights)) < 8 * 1000 * graph.n_arcs / 100
    assert_allclose(varying.path([7] * 1000 + [8]).log_prob, np.log(0.75**999 * 0.25))


def test_many_varying_weights_equal_their_array(monkeypatch):
    monkeypatch.setattr(lazy_weights, "_BLOCK_CELLS", 8)
    monkeypatch.setattr(lazy_weights, "_MIN_RUN_LENGTH", 1)
    graph = sh.Graph.from_arrays(ONES, sh.LowRank(1, 1, 1))
    trellis = sh.Trellis(graph, np.random.default_rng(0).normal(size=(5, 3)))
    actual = trellis.with_transitions(structure := sh.LowRank(1 - RATES, RATES, [1, 2, 3]))
    expected = trellis.with_transitions(structure.to_dense())
    assert_allclose(actual.total(SCALAR_ARC_MAPS), testing.brute_force(expected, SCALAR_ARC_MAPS))
    assert_paths_equal([decoders.posterior(actual)], [decoders.posterior(expected)])
    assert_allclose(sh.gradients(actual).log_scores, sh.posteriors(expected))


def test_fractions_stay_exact():
    half, third = Fraction(1, 2), Fraction(1, 3)
    structure, rows = sh.LowRank(half, half / 2, 1), [[third, 1 - third], [half, half]]
    model = sh.HMM.from_arrays([half, half], structure, rows)
    trellis = model.trellis([0, 1, 1])
    expected = sh.HMM.from_arrays([half, half], structure.to_dense(2), rows).trellis([0, 1, 1])
    assert trellis.total(sr.EXACT) == expected.total(sr.EXACT)
    assert sh.expected_counts(trellis, method="exact").arcs[:2].sum() == 1


def test_products_beyond_the_range_of_floats():
    graph = sh.Graph.from_arrays([1, 0], sh.LowRank(0, [[1e-200] * 2] * 2, [[0, 1e-200]] * 2))
    path = sh.viterbi(sh.Trellis(graph, np.zeros((2, 2))))
    assert_allclose(path.log_prob, np.log(2) - 400 * np.log(10))


def test_structures_own_their_data():
    left = np.full(2, 0.25)
    structure = pickle.loads(pickle.dumps(original := sh.LowRank(0.5, left, 1)))
    left[:] = 0
    assert_allclose(original.to_dense(), [[0.75, 0.25], [0.25, 0.75]])
    with pytest.raises(ValueError, match="read-only"):
        structure.left[0] = 0
    with pytest.raises(AttributeError):
        structure.left = left


UNIFORM = sh.Trellis(sh.Graph.from_arrays(ONES, sh.LowRank(1, 1, 1)), np.zeros((4, 3)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sh.LowRank(1, [[1, -1.0]], [[1], [1]]), r"left\[0, 1\] is -1.0"),
        (lambda: sh.LowRank(ONES, np.ones((3, 2)), np.ones((4, 3))), "do not match"),
        (lambda: sh.LowRank(1, 1, 1).to_dense(), "state_count"),
        (lambda: sh.Kronecker([]), "list of square matrices"),
        (lambda: sh.Kronecker([np.ones((2, 3))]), r"factors\[0\] has shape \(2, 3\)"),
        (lambda: sh.Graph.from_arrays(ONES, sh.Kronecker([np.eye(2)])), "3 states"),
        (lambda: sh.Graph.from_arrays(ONES, sh.LowRank(RATES, 1, 1)), "with_transitions"),
        (lambda: sh.Graph.from_arrays(ONES, sh.LowRank(1, 1, 1), log=True), "log is True"),
        (lambda: UNIFORM.with_transitions(sh.LowRank(RATES, 1, 1)), "positions - 1 = 3"),
        (lambda: UNIFORM.with_transitions(sh.LowRank(ONES, 1, 1)), "positions or states"),
        (lambda: sh.expected_counts(UNIFORM, semiring=sr.MAX_PLUS), "to_dense"),
        (lambda: sh.expected_counts(UNIFORM).transitions, "none for pairs of states"),
    ],
)
def test_invalid_input_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
