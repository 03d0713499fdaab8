"""The GPU's schedules against the host's. Without a card, their kernels run in Python."""

import copy
import shutil
import subprocess
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from engine_oracle import random_model
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm import semirings as sr
from semiring_hmm import testing
from semiring_hmm.backends import get_backend
from semiring_hmm.backends.cuda import WarpBackend
from semiring_hmm.cuda import RecordingBackend
from semiring_hmm.engine import Plan, Strategy

MAX_PLUS_COPY = sh.Semiring(
    -np.inf, 0.0, max, lambda a, b: a + b, lambda f: f.log_prob, selective=True
)
# Upper triangular 2 x 2 matrices, whose product does not commute.
MATRICES = sh.Semiring(
    (0.0, 0.0, 0.0),
    (1.0, 0.0, 1.0),
    lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] + b[2]),
    lambda a, b: (a[0] * b[0], a[0] * b[1] + a[1] * b[2], a[2] * b[2]),
    lambda f: (f.prob, f.prob * (1 + f.state_index), f.prob * (0.9 if f.is_emission else 1.0)),
    lambda a: (1 / (1 - a[0]), a[1] / ((1 - a[0]) * (1 - a[2])), 1 / (1 - a[2])),
)


@pytest.fixture
def card():
    return get_backend("cuda")


def move(trellis, backend, operator=None, schedule=None):
    moved, problem = copy.copy(trellis), trellis.problem
    scores, strategy = problem.scores.to_backend(backend), Strategy(operator, schedule)
    moved.problem = replace(problem, scores=scores, backend=backend, strategy=strategy)
    return moved


def make_batch(seed, emitting, silent, lengths, **options):
    rng = np.random.default_rng(seed)
    graph = random_model(rng, emitting, silent, **{"cycles": False, "density": 0.7} | options).graph
    graph = graph.with_weights(graph.weights * rng.uniform(0.5, 1, graph.n_arcs))
    return sh.Batch(graph, rng.normal(size=(sum(lengths), emitting)), lengths)


def assert_same_results(actual, expected, is_complete=True):
    to_host = actual.problem.backend.to_host

    def compare(function):
        found = function(actual)
        found = to_host(found) if hasattr(found, "ndim") else found
        assert_allclose(found, function(expected), rtol=1e-9, atol=1e-9)

    compare(sh.log_likelihood)
    assert sh.viterbi(actual) == sh.viterbi(expected)
    compare(lambda t: t.marginals(sr.PROBABILITY, normalise=True, stacked=True))
    compare(lambda t: sh.expected_counts(t).arcs)
    if is_complete:
        assert actual.best_path(MAX_PLUS_COPY) == sh.viterbi(expected)
        compare(lambda t: t.total(MATRICES))
        compare(lambda t: t.marginals(sr.LOG, stacked=True))
        for field in ("log_scores", "log_weights"):
            options = {"semiring": sr.ENTROPY, "objective": lambda total: total.entropy}
            compare(lambda t: getattr(sh.gradients(t, **options), field))  # noqa: B023


@pytest.mark.parametrize(
    ("operator", "silent", "schedule"),
    [("dense", 0, "lanes"), ("dense", 0, None), ("banded", 2, None), ("sparse", 2, "lanes")],
)
def test_warp_kernels_are_right_in_python(operator, silent, schedule):
    batch = make_batch(1, 3, silent, [3, 1, 2])
    moved = move(batch, WarpBackend(), operator, schedule)
    assert_allclose(moved.total(MATRICES), testing.brute_force(batch, MATRICES), rtol=1e-12)
    assert_same_results(moved, batch, is_complete=operator == "dense")


def find_ptxas():
    """NVIDIA's wheel installs it inside the `nvidia` package."""
    roots = spec.submodule_search_locations if (spec := find_spec("nvidia")) else []
    found = [path for root in roots for path in Path(root).glob("*/bin/ptxas")]
    return (
        found[0]
        if found
        else shutil.which("ptxas") or pytest.skip("needs ptxas, from nvidia-cuda-nvcc")
    )


@pytest.mark.slow
def test_every_kind_of_kernel_assembles(tmp_path):
    ptxas, backend = find_ptxas(), RecordingBackend()
    plan = Plan(move(make_batch(1, 3, 1, [3, 2]), backend, "dense").problem, replace(sr.LOG))
    plan.compute_counts()
    plan.compute_vjp(np.ones((1, 2)), has_data=True)
    lanes = move(make_batch(1, 3, 0, [3, 2]), backend, "dense", "lanes")
    Plan(lanes.problem, replace(sr.MAX_PLUS)).find_best_paths()
    sources = [*backend.sources.values(), *sh.cuda.compile_ptx(make_batch(2, 3, 1, [2])[0], sr.LOG)]
    assert len(sources) > 8
    for source in set(sources):
        (tmp_path / "kernel.ptx").write_text(source)
        subprocess.run([ptxas, "-O1", "-arch=sm_90", "kernel.ptx"], cwd=tmp_path, check=True)


def test_what_cannot_run_on_a_card_is_an_error():
    batch = make_batch(1, 3, 0, [3, 2])
    with pytest.raises(sh.CompileError, match="integers"):
        sh.cuda.compile_ptx(batch, sr.COUNT)
    with pytest.raises(sh.DeviceError, match="k-best"):
        sh.k_best(move(batch, WarpBackend()), 2)
    with pytest.raises(sh.DeviceError, match=r"CuPy|device"):
        batch.to("cuda:99")
    with pytest.raises(ValueError, match="expected 'cpu', 'cuda'"):
        batch.to("gpu")


@pytest.mark.cuda
@pytest.mark.parametrize("schedule", [None, "lanes", "checkpoints"])
@pytest.mark.parametrize(
    ("operator", "silent"), [("dense", 0), ("dense", 3), ("banded", 3), ("sparse", 3)]
)
def test_a_card_agrees_with_the_host(card, operator, silent, schedule):
    for seed, emitting in enumerate([1, 5, 37]):
        lengths = np.random.default_rng(seed).integers(
            1, 12, 3 if schedule == "checkpoints" else 70
        )
        batch = make_batch(seed, emitting, silent, lengths, cycles=seed == 1)
        assert_same_results(
            move(batch, card, operator, schedule), batch, is_complete=operator == "dense"
        )


@pytest.mark.cuda
@pytest.mark.parametrize("silent", [0, 2])
def test_one_long_sequence_on_a_card(card, silent):
    trellis = make_batch(3, 5, silent, [60_001], density=1)[0]
    assert_same_results(move(trellis, card), trellis, is_complete=False)


@pytest.mark.cuda
@pytest.mark.parametrize("schedule", [None, "lanes"])
def test_the_range_case_holds_on_a_card(card, schedule):
    model = sh.HMM.from_arrays([0.5, 0.5], np.eye(2), [[0.9, 0.1], [0.1, 0.9]])
    batch = move(model.batch([[0] * 400 + [1] * 800, [0, 1]]), card, None, schedule)
    assert_allclose(card.to_host(sh.log_likelihood(batch))[0], -1006.0155969)
    assert_allclose(card.to_host(sh.posteriors(batch)[0])[:, 1], 1)
    with pytest.raises(sh.RangeError):
        batch.total(sr.PROBABILITY)
    with pytest.raises(sh.NoPathError, match="sequence 1"):
        sh.viterbi(batch.allow([None, {0: 0, 1: 1}]))


@pytest.mark.cuda
@pytest.mark.parametrize(
    "family",
    [
        sh.Categorical([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]),
        sh.Gaussian([[0, 1], [3, 1]], [[1, 2], [1, 1]]),
        sh.Gaussian([[0, 1], [3, 1]], [[[1, 0.5], [0.5, 2]], np.eye(2)], covariance_type="full"),
        sh.Poisson([1, 5]),
    ],
)
def test_training_on_a_card(card, family):
    model = sh.HMM.from_arrays([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], family)
    data = sh.Dataset(model, [sample.observations for sample in model.sample_many(40, 30, seed=0)])
    for train in (sh.baum_welch, sh.viterbi_training):
        actual, expected = (train(model, shard, 3, None) for shard in (data.to("cuda"), data))
        assert_allclose(actual.log_likelihoods, expected.log_likelihoods, rtol=1e-10)


@pytest.mark.cuda
def test_cupy_arrays_stay_on_the_card(card):
    cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
    batch = make_batch(0, 4, 0, [5, 7])
    with torch.cuda.stream(torch.cuda.Stream()):
        scores = cupy.from_dlpack(torch.tensor(batch.scores, device="cuda") * 1)
        rows = torch.from_dlpack(sh.posteriors(sh.Batch(batch.graph, scores, [5, 7])).stacked)
        assert rows.is_cuda
        assert_allclose(rows.cpu(), np.concatenate(sh.posteriors(batch)), atol=1e-12)
