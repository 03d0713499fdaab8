"""Published EM tables, and the faults that users of other libraries have met in training."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import semiring_hmm as sh


@pytest.fixture(scope="module")
def earthquakes(shared_data):
    tables = json.loads((shared_data / "worked.json").read_text())["earthquakes"]
    return tables, np.loadtxt(shared_data / tables["data"], delimiter=",", skiprows=1)[:, 1]


def get_table_columns(fit):
    model = fit.model
    rates = {f"lambda{s + 1}": rate for s, rate in enumerate(model.family.rates.flat)}
    starts = {f"delta{s + 1}": model.transitions[sh.START][s] for s in model.states}
    return rates | starts | {"gamma12": model.transitions[0][1], "gamma21": model.transitions[1][0]}


@pytest.mark.parametrize(
    ("name", "rates"), [("two_state", [10, 30]), ("three_state", [10, 20, 30])]
)
def test_earthquake_em_tables(earthquakes, name, rates):
    table, state_count = earthquakes[0][name], len(rates)
    rows = np.full((state_count, state_count), 0.1) + (1 - 0.1 * state_count) * np.eye(state_count)
    model = sh.HMM.from_arrays(np.full(state_count, 1 / state_count), rows, sh.Poisson(rates))
    for row in table["em"]:
        printed = dict(zip(table["columns"], row, strict=True))
        fit = sh.baum_welch(model, [earthquakes[1]], printed.pop("iteration"), tol=None)
        assert -fit.log_likelihood == pytest.approx(printed.pop("neg_log_likelihood"), abs=1e-5)
        actual = {column: get_table_columns(fit)[column] for column in printed}
        assert actual == pytest.approx(printed, rel=5e-5, abs=1e-5)


@pytest.mark.parametrize(("states", "expected"), [(2, 341.8787), (3, 328.5275)])
@pytest.mark.parametrize("seed", range(3))
def test_fit_reaches_the_published_optimum(earthquakes, states, expected, seed):
    fit = sh.fit([earthquakes[1]], states, sh.Poisson, seed=seed)
    assert fit.converged
    assert -fit.log_likelihood == pytest.approx(expected, abs=1e-4)


def test_prior_below_one_is_clipped():
    model = sh.HMM.from_arrays([1], [[1]], [[0.5, 0.5]])
    fit = sh.baum_welch(model, [[1, 1, 1]], emission_prior=0.5)
    assert fit.model.family.probabilities.tolist() == [[0, 1]]
    assert np.isfinite(fit.log_likelihoods).all()


@pytest.mark.parametrize("seed", range(5))
def test_initial_model_breaks_symmetry(seed):
    fit = sh.fit(["xxxx", "yyyy"], 2, restarts=1, seed=seed)
    assert np.exp(fit.log_likelihood) == pytest.approx(1 / 4, abs=1e-4)


def test_variance_stops_at_min_variance():
    fit = sh.fit([[5, 5, 5]], 1, sh.Gaussian, min_variance=0.001)
    assert fit.log_likelihood == pytest.approx(7.604817, abs=1e-6)


def test_collapse_without_min_variance_warns():
    with pytest.warns(sh.CollapseWarning, match="min_variance"):
        fit = sh.fit([[5, 5, 5]], 1, sh.Gaussian)
    assert np.isfinite(fit.log_likelihoods).all()


def test_supervised_counts():
    sequences, labels = ["xxy", "yy"], ["AAB", "BB"]
    unsmoothed = sh.supervised_training(sequences, labels, smoothing=0, end=True).model
    assert unsmoothed.transitions["B"]["B"] == pytest.approx(1 / 3)
    assert unsmoothed.transitions["B"][sh.END] == pytest.approx(2 / 3)
    assert (unsmoothed.emissions["A"]["y"], unsmoothed.transitions["B"]["A"]) == (0, 0)
    laplace = sh.supervised_training(sequences, labels).model
    assert_allclose(laplace.family.probabilities, [[3 / 4, 1 / 4], [1 / 5, 4 / 5]])
    assert laplace.transitions["B"]["A"] == pytest.approx(1 / 3)
    lidstone = sh.supervised_training(sequences, labels, smoothing=0.1).model
    assert lidstone.emissions["A"]["y"] == pytest.approx(0.1 / 2.2)


def test_supervised_gaussians_are_the_moments_of_each_label():
    fit = sh.supervised_training([[1, 3, 10, 14]], [[0, 0, 1, 1]], sh.Gaussian)
    assert_allclose(fit.model.family.means.ravel(), [2, 12])
    assert_allclose(fit.model.family.covariances.ravel(), [1, 4])
