"""The initial models of `fit`, on data where one clustering is not enough."""

import numpy as np
import pytest

import semiring_hmm as sh
from semiring_hmm import builders

pytestmark = pytest.mark.usefixtures("compiled")


@pytest.mark.parametrize(
    ("means", "deviations", "states"),
    [
        ([10, 20, 5000], [1, 1, 500], np.repeat([0, 1, 2] * 3, 60)),
        ([10, 20, 5000], [1, 1, 500], np.random.default_rng(0).choice([0, 1, *[2] * 8], 900)),
        ([-1e9, 1e-3, 2e-3, 1, 1e4], [1e7, 1e-4, 1e-4, 0.1, 1e3], np.repeat(range(5), 90)),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_one_restart_separates_badly_scaled_levels(means, deviations, states, seed):
    levels = np.random.default_rng(seed).normal(np.take(means, states), np.take(deviations, states))
    truth = sh.supervised_training([levels], [states], sh.Gaussian).model
    fit = sh.fit([levels], len(means), sh.Gaussian, restarts=1, seed=seed)
    assert fit.log_likelihood >= sh.log_likelihood(truth.trellis(levels))


def test_one_restart_beats_random_starts_on_chromatin(shared_data):
    path = shared_data / "chromatin" / "GM12878_chr11_binary.txt.gz"
    marks = np.loadtxt(path, np.int8, skiprows=2, max_rows=10_000)
    rng, options = np.random.default_rng(0), {"max_iter": 25, "tol": None}

    def make_family():
        return sh.Independent(sh.Categorical(rng.dirichlet([1, 1], 10)) for _ in marks.T)

    starts = [
        sh.HMM.from_arrays([0.1] * 10, rng.dirichlet([1] * 10, 10), make_family()) for _ in range(3)
    ]
    expected = max(sh.baum_welch(model, [marks], **options).log_likelihood for model in starts)
    assert sh.fit([marks], 10, make_family(), restarts=1, **options).log_likelihood >= expected


def make_duration_model():
    transitions = (1 - np.eye(3)) / 2
    model = sh.HMM.from_arrays([1 / 3] * 3, transitions, sh.Gaussian([4, 0, 2], [1, 1, 1]))
    return builders.explicit_durations(model, {0: {2: 1}, 1: {4: 0.5, 5: 0.5}, 2: {8: 1}})


def make_second_order_model():
    model = sh.HMM.from_arrays([1 / 3] * 3, 0.7 * np.eye(3) + 0.1, sh.Poisson([20, 2, 8]))
    return builders.raise_order(model, 2)


@pytest.mark.parametrize("make_model", [make_duration_model, make_second_order_model])
def test_one_restart_fits_shared_emissions(make_model):
    truth = make_model()
    observations = truth.sample(600, seed=0).observations
    fit = sh.fit([observations], truth, restarts=1, tol=1e-2)
    assert fit.log_likelihood >= sh.log_likelihood(truth.trellis(observations))


def test_left_to_right_graph_is_initialized_in_time_order():
    levels = np.repeat([3.0, 0, 6], 20) + np.random.default_rng(0).normal(0, 0.1, 60)
    graph = builders.left_to_right(sh.Gaussian([0, 0, 0], [1, 1, 1])).graph
    means = sh.initial_model([levels], graph, sh.Gaussian).family.means
    assert means.ravel().round().tolist() == [3, 0, 6]


@pytest.mark.parametrize("sequence", [[1.0], [1.0, 2.0], [np.nan, 1.0, np.nan], [1.0] * 40])
@pytest.mark.parametrize("family", [sh.Gaussian, sh.GaussianMixture, sh.Poisson])
@pytest.mark.filterwarnings("ignore::semiring_hmm.CollapseWarning")
def test_more_states_than_distinct_observations(sequence, family):
    assert np.isfinite(sh.fit([sequence], 3, family, max_iter=2, tol=None).restarts).all()
