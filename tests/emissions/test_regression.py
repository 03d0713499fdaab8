import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import semiring_hmm as sh

RNG = np.random.default_rng(0)
X, MATRIX = RNG.normal(size=(200, 2)), np.array([[1, 0.6], [0.6, 2]])
REGRESSION = sh.Regression([[0, 1], [4, -3]], RNG.normal(size=(2, 2, 2)), [MATRIX, MATRIX / 4])
AUTOREGRESSION = sh.Autoregression(
    [[0, 1], [4, -3]],
    RNG.normal(0, 0.25, (2, 2, 2, 2)),
    [MATRIX, MATRIX / 4],
    coefficients=REGRESSION.coefficients,
)


def make_model(family):
    return sh.HMM.from_arrays([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], family)


def test_autoregression_scores_match_scipy_and_skip_conditioning_values():
    family, y = AUTOREGRESSION, RNG.normal(size=(12, 2))
    y[4] = np.nan
    expected = np.zeros((12, 2))
    for t in 2, 3, 7, 10, 11:  # the second sequence starts at 8
        lags = sum(family.lag_coefficients[:, k] @ y[t - 1 - k] for k in range(2))
        means = family.intercepts + family.coefficients @ X[t] + lags
        for state in range(2):
            normal = stats.multivariate_normal(means[state], family.covariances[state])
            expected[t, state] = normal.logpdf(y[t])
    options = {"covariates": [X[:8], X[8:12]]}
    assert_allclose(make_model(family).batch([y[:8], y[8:]], **options).scores, expected)
    assert sh.Dataset(make_model(family), [y[:8], y[8:]], **options).n_observations == 5


@pytest.mark.parametrize("offset", [0, 1e6])
def test_labelled_fit_is_least_squares(offset):
    y, path = make_model(REGRESSION).sample(seed=0, covariates=X)
    options = {"covariates": [X + offset], "covariance_type": "full"}
    family = sh.supervised_training([y], [path], sh.Regression, **options).model.family
    for state in range(2):
        rows = path.indices == state
        design = np.insert(X[rows], 0, 1, axis=1)
        solution = np.linalg.lstsq(design, y[rows])[0]
        assert_allclose(family.coefficients[state], solution[1:].T, atol=1e-8)
        residuals = y[rows] - design @ solution
        assert_allclose(family.covariances[state], np.cov(residuals.T, bias=True), 1e-8)


def test_shared_coefficient_is_pooled_least_squares():
    y, path = make_model(REGRESSION).sample(seed=0, covariates=X)
    options = {"covariance_type": "tied", "tied": [("coefficients", ..., 0, 1)], "restarts": 1}
    fit = sh.fit([y[:, 0]], 2, sh.Regression, covariates=[X], labels=[path.states], **options)
    indicators = np.eye(2)[path.indices]
    design = np.hstack([indicators, indicators * X[:, :1], X[:, 1:]])
    expected, family = np.linalg.lstsq(design, y[:, 0])[0], fit.model.family
    assert_allclose(family.intercepts.ravel(), expected[:2])
    assert_allclose(family.coefficients[:, 0], expected[[[2, 4], [3, 4]]])
    assert fit.n_parameters == 3 + 5 + 1


@pytest.mark.parametrize("tied", [[], ["lag_coefficients"], ["coefficients", "intercepts"]])
def test_vector_autoregression_ascends_and_recovers_the_truth(tied):
    shared = {name: AUTOREGRESSION.parameters[name][[0, 0]] for name in tied}
    truth = make_model(AUTOREGRESSION.with_parameters(**shared))
    y = truth.sample(seed=1, covariates=X).observations
    options = {"order": 2, "covariance_type": "full", "restarts": 3, "tol": 1e-3}
    fit = sh.fit([y], 2, sh.Autoregression, covariates=[X], tied=tied, **options)
    assert np.diff(fit.log_likelihoods).min() > -1e-9
    gain = fit.log_likelihood - sh.log_likelihood(truth.trellis(y, covariates=X))
    assert 0 < 2 * gain < stats.chi2.isf(1e-3, fit.n_parameters)
    assert all(np.array_equal(*fit.model.family.parameters[name]) for name in tied)


def test_covariate_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=["a", "b"])
    y = make_model(REGRESSION).sample(seed=0, covariates=frame).observations
    fit = sh.fit([y], 1, sh.Regression, covariates=[frame], restarts=1)
    swapped = fit.model.trellis(y, covariates=frame[["b", "a"]])
    assert_allclose(sh.log_likelihood(swapped), fit.log_likelihood)


def test_product_passes_covariates_to_the_parts_that_read_them():
    truth = make_model(sh.Independent([sh.Poisson([1, 9]), sh.Regression([0, 1], [2, -2], [1, 1])]))
    y = truth.sample(seed=0, covariates=X[:, 0]).observations
    parts = sh.Independent([sh.Poisson, sh.Regression])
    family = sh.fit([y], 2, parts, covariates=[X[:, 0]], restarts=1).model.family
    assert_allclose(np.sort(family.parts[1].coefficients.ravel()), [-2, 2], atol=0.3)


class ExposureCounts(sh.Family):
    n_features, n_covariates, parameter_names = 1, 1, ("rates",)

    def __init__(self, rates):
        self.rates, self.n_states = np.asarray(rates, float), len(rates)

    def log_density(self, x, exposures):
        return stats.poisson.logpmf(x, exposures * self.rates)

    def statistics(self, x, posteriors, exposures):
        return np.hstack([x, exposures]).T @ posteriors

    def update(self, statistics):
        return ExposureCounts(statistics[0] / statistics[1])

    def sample(self, states, rng, exposures):
        return rng.poisson(exposures * self.rates[states, None])

    def make_distribution(self, exposures):
        return stats.poisson((exposures * self.rates)[:, :, None])


def test_user_family_reads_covariates():
    exposures = np.exp(X[:, 0])
    model = sh.HMM.from_arrays([1], [[1]], ExposureCounts([3]))
    y = model.sample(seed=0, covariates=exposures).observations
    fit = sh.fit([y], 1, ExposureCounts([1]), covariates=[exposures], restarts=1)
    assert_allclose(fit.model.family.rates, y.sum() / exposures.sum())
    assert_allclose(fit.standard_errors["rates"], y.sum() ** 0.5 / exposures.sum(), 1e-5)
    trellis = model.trellis(y, covariates=exposures)
    assert_allclose(sh.forecast(trellis, 2, covariates=[1, 5]).means.ravel(), [3, 15])
    assert stats.kstest(sh.pseudo_residuals(trellis).ravel(), "norm").pvalue > 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, y: m.trellis(y), "covariates is None; this model reads 2"),
        (lambda m, y: m.trellis(y, covariates=X[:4]), "has 4 rows; expected 3"),
        (lambda m, y: m.trellis(y, covariates=X[:3, 0]), r"shape \(positions, 2\)"),
        (lambda m, y: m.trellis(y, covariates=X[:3] * [1, np.nan]), "position 0 has a missing"),
        (lambda m, y: m.trellis(y, covariates=X[:3] * np.inf), "position 0.* infinite"),
        (lambda m, y: m.batch([y], covariates=X[:3]), r"as \[X\]"),
        (lambda m, y: m.sample(3), "covariates is None"),
        (lambda m, y: sh.OnlineEM(m).extend(y), "use update"),
        (lambda m, y: sh.fit([y], 2, sh.Regression), "covariates is None"),
        (lambda m, y: sh.fit([y], 2, sh.Gaussian, covariates=[y]), "Gaussian reads none"),
        (lambda m, y: make_model(sh.Poisson([1, 2])).trellis([1], covariates=[1]), "reads none"),
        (lambda m, y: sh.fit([y], 2, sh.Autoregression, order=0), "order must be"),
        (lambda m, y: sh.fit([y], 2, sh.Autoregression, order=3), "order is 3"),
    ],
)
def test_invalid_covariates_raise_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call(make_model(REGRESSION), np.ones((3, 2)))
