"""Forecasts and pseudo-residuals, against likelihood ratios and simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import semiring_hmm as sh
from semiring_hmm import builders

FAMILIES = [
    sh.Categorical([[0.7, 0.3, 0], [0.1, 0.2, 0.7]], "xyz"),
    sh.Gaussian([[0, 1], [3, -1]], [[1, 0.5], [0.5, 1]], "tied"),
    sh.GaussianMixture([[0.3, 0.7], [0.5, 0.5]], [[0, 3], [5, 9]], [[1, 2], [1, 1]]),
    sh.Poisson([0.5, 6]),
    sh.Multinomial([[0.2, 0.8], [0.7, 0.3]], 5),
    sh.Bernoulli([0, 0.7]),
    sh.NegativeBinomial([1, 9], 2),
    sh.Gamma([1, 5], 2, [0.3, 0]),
    sh.VonMises([3, -1], [2, 5]),
    sh.StudentT([0, 4], 1, 5),
    sh.Independent([sh.Poisson([1, 5]), sh.Gamma([1, 4], 1)]),
    builders.share(sh.Gaussian([0, 3], [1, 4]), [1, 0]),
]
AUTOREGRESSION = sh.Autoregression([0, 2], [[0.5, 0.2], [-0.6, 0.1]], [1, 0.3])


def make_model(family):
    return sh.HMM.from_arrays([0.5, 0.5], [[0.9, 0.1], [0.3, 0.7]], family)


def get_name(family):
    return type(family).__name__


@pytest.mark.parametrize("family", FAMILIES, ids=get_name)
def test_forecast_density_is_a_likelihood_ratio(family):
    model = make_model(family)
    *history, x = model.sample(6, seed=0).observations
    forecast, base = (
        sh.forecast(model.trellis(history), 3),
        sh.log_likelihood(model.trellis(history)),
    )
    extended = [model.trellis([*history, *[sh.MISSING] * gap, x]) for gap in range(3)]
    assert_allclose(forecast.log_density(x), [sh.log_likelihood(t) - base for t in extended])
    assert_allclose(forecast.log_density([x, x])[:, 1], forecast.log_density(x))
    expected = sh.posteriors(model.trellis([*history, *[sh.MISSING] * 3]))[-3:]
    assert_allclose(forecast.state_probabilities, expected)


@pytest.mark.parametrize("family", [*FAMILIES, AUTOREGRESSION], ids=get_name)
def test_simulated_data_has_normal_residuals_and_the_long_run_mean(family):
    model = make_model(family)
    x = model.sample(1500, seed=0).observations
    for column in sh.pseudo_residuals(model.trellis(x))[family.n_lags :].T:
        assert stats.kstest(column, "norm").pvalue > 1e-3
        assert abs(np.corrcoef(column[1:], column[:-1])[0, 1]) < 0.09
    if isinstance(family, sh.Categorical):
        x = np.equal.outer(x, family.symbols)
    expected = stats.circmean(x, np.pi, -np.pi) if type(family) is sh.VonMises else x.mean(axis=0)
    forecast = sh.forecast(model.trellis(model.sample(5, seed=0).observations), 60)
    assert_allclose(forecast.means[-1], expected, atol=0.2 * x.std())


def test_autoregressive_forecast_integrates_over_the_next_observation():
    model, history, grid = make_model(AUTOREGRESSION), [0.3, 1, 2.5], np.linspace(-9, 9, 121)
    forecast = sh.forecast(model.trellis(history), 3)
    joint = sh.log_likelihood(model.batch([[*history, x, 0.7] for x in grid]))
    expected = integrate.trapezoid(np.exp(joint - sh.log_likelihood(model.trellis(history))), grid)
    assert_allclose(np.exp(forecast.log_density(0.7)[1]), expected)
    densities = np.exp(forecast.log_density(grid))
    assert_allclose(forecast.means.ravel(), integrate.trapezoid(densities * grid, grid), 1e-7)
    with pytest.raises(ValueError, match="order 2 needs"):
        sh.forecast(model.trellis([1, 2, np.nan]), 1)


def test_forecast_reads_future_covariates():
    regression = sh.TransitionRegression([[0, -1], [1, 0]], [[0, 2], [-1, 0]])
    model = make_model(sh.Regression([0, 3], [1, -1], [1, 2])).with_transition_regression(
        regression
    )
    y, x, z = [0.5, 2, np.nan, 1], [1, 0, 2, -1], [0.2, -1, 1, np.nan]
    trellis = model.trellis(y[:2], covariates=x[:2], transition_covariates=z[:2])
    forecast = sh.forecast(trellis, 2, covariates=x[2:], transition_covariates=z[1:3])
    whole = sh.log_likelihood(model.trellis(y, covariates=x, transition_covariates=z))
    assert_allclose(forecast.log_density(1)[1], whole - sh.log_likelihood(trellis))
    assert_allclose(forecast.means[1], forecast.state_probabilities[1] @ [-1, 4])
    with pytest.raises(ValueError, match="transition_covariates is None"):
        sh.forecast(trellis, 2, covariates=x[2:])


def test_empty_sequence_forecasts_the_start_and_end_is_conditioned_away():
    model = sh.HMM.from_arrays([0.2, 0.8], [[0.5, 0], [0, 0.25]], sh.Poisson([1, 2]), [0.5, 0.75])
    empty, observed = sh.forecast(model.batch([[], [np.nan]]), 2)
    assert_allclose(empty.state_probabilities, [[0.2, 0.8], [1 / 3, 2 / 3]])
    assert_allclose(observed.state_probabilities, [[1 / 3, 2 / 3], [0.5, 0.5]])


def test_residuals_are_exact_in_both_tails_and_after_an_outlier():
    model, x = sh.HMM.from_arrays([1], [[1]], sh.Gaussian([0], [1])), [40, -1e9, np.nan, 0.5]
    assert_allclose(sh.pseudo_residuals(model.trellis(x)).ravel(), x)
    model = make_model(sh.Gaussian([0, 5], [1, 1]))
    expected = stats.norm.ppf(stats.norm.cdf(1, [0, 5]) @ [0.3, 0.7])
    assert_allclose(sh.pseudo_residuals(model.trellis([1e12, 1]))[1], expected)


def test_midpoint_residuals_of_counts():
    (actual,) = sh.pseudo_residuals(make_model(sh.Poisson([1, 4])).batch([[2]]), randomize=False)
    assert_allclose(actual, stats.norm.ppf(stats.poisson.cdf([[1], [2]], [1, 4]).mean()))
    with pytest.raises(sh.NoPathError):
        sh.pseudo_residuals(make_model(sh.Poisson([0, 0])).trellis([1]))
