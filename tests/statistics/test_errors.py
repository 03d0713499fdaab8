"""Standard errors, against closed forms and the numerical Hessian of the log-likelihood."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import semiring_hmm as sh

MATRIX = [[0.9, 0.1], [0.2, 0.8]]


def compute_errors(compute_log_likelihood, point):
    steps = np.diag(1e-4 * np.maximum(np.abs(point), 0.1))

    def compute_difference(a, b):
        corners = [(1, a + b), (1, -a - b), (-1, a - b), (-1, b - a)]
        total = sum(sign * compute_log_likelihood(point + move) for sign, move in corners)
        return total / (4 * a.max() * b.max())

    hessian = np.zeros(steps.shape)
    for i, j in zip(*np.triu_indices(len(point)), strict=True):
        hessian[i, j] = hessian[j, i] = compute_difference(steps[i], steps[j])
    return np.sqrt(np.linalg.inv(-hessian).diagonal())


def make_stationary_model(leave, enter, family):
    start = np.array([enter, leave]) / (enter + leave)
    return sh.HMM.from_arrays(start, [[1 - leave, leave], [enter, 1 - enter]], family)


@pytest.mark.parametrize(
    "family",
    [
        sh.Gamma([2, 9], 1),
        sh.VonMises([0, 2.5], [2, 4]),
        sh.Autoregression([0, 3], [0.5, 0], [1, 1]),
    ],
    ids=lambda family: type(family).__name__,
)
def test_errors_match_the_numerical_hessian(family):
    data = [s.observations for s in make_stationary_model(0.1, 0.2, family).sample_many(3, 50, 0)]
    weights, names = np.array([1, 2, 0.5]), family.parameter_names
    fit = sh.fit(data, 2, type(family), start="stationary", weights=weights, restarts=1, tol=1e-10)
    estimates, errors = fit.summary().estimates, fit.standard_errors

    def flatten(arrays):
        return np.concatenate(
            [arrays["transitions"][[0, 1], [1, 0]], *(arrays[n].ravel() for n in names)]
        )

    def compute_log_likelihood(point):
        model = make_stationary_model(*point[:2], type(family)(*point[2:].reshape(-1, 2)))
        return weights @ sh.log_likelihood(model.batch(data))

    assert_allclose(
        flatten(errors), compute_errors(compute_log_likelihood, flatten(estimates)), 1e-3
    )


def test_transition_coefficient_errors_match_the_numerical_hessian():
    z = np.random.default_rng(0).normal(3, 1, 120)

    def make_model(point):
        regression = sh.TransitionRegression(
            *(np.fliplr(np.diag(p)) for p in point[:4].reshape(2, 2)), True
        )
        return make_stationary_model(0.1, 0.2, sh.Poisson(point[4:])).with_transition_regression(
            regression
        )

    y = make_model(np.array([-4, 2, 1, -1, 2, 9])).sample(seed=0, transition_covariates=z)[0]
    fit = sh.fit(
        [y], 2, sh.Poisson, start="stationary", transition_covariates=[z], restarts=1, tol=1e-9
    )

    def flatten(arrays):
        logits = [arrays[f"transition_{n}"][[0, 1], [1, 0]] for n in ("intercepts", "coefficients")]
        return np.concatenate([*map(np.ravel, logits), arrays["rates"].ravel()])

    expected = compute_errors(
        lambda point: sh.log_likelihood(make_model(point).trellis(y, transition_covariates=z)),
        flatten(fit.summary().estimates),
    )
    assert_allclose(flatten(fit.standard_errors), expected, 1e-3)
    assert fit.n_parameters == 6


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e7)])
def test_full_covariance_errors_have_the_closed_form_at_any_scale(scale, offset):
    x = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.99], [0.99, 1]], 50)
    x = (x - x.mean(axis=0)) * scale + offset
    fit = sh.fit([x], 1, sh.Gaussian, covariance_type="full", restarts=1)
    matrix, errors = np.cov(x.T, bias=True), fit.standard_errors
    variances = matrix.diagonal()
    assert_allclose(errors["means"][0], np.sqrt(variances / 50), 1e-3)
    expected = np.sqrt((matrix**2 + np.outer(variances, variances)) / 50)
    assert_allclose(errors["covariances"][0], expected, 1e-2)


def test_labelled_frequencies_have_binomial_errors_under_ties():
    states, stays = "aaaaabbbbaaabb", [("transitions", "a", "a"), ("transitions", "b", "b")]
    model = sh.supervised_training(["xxyxzyyzyxyxzx"], [states]).model
    fit = sh.fit(
        ["xxyxzyyzyxyxzx"], model, labels=[states], tied=[stays], frozen="start", restarts=1
    )
    errors, probabilities = fit.standard_errors, fit.model.family.probabilities
    assert_allclose(errors["transitions"], np.sqrt(10 / 13 * 3 / 13 / 13), 1e-5)
    assert_allclose(
        errors["probabilities"] ** 2, probabilities * (1 - probabilities) / [[8], [6]], 1e-5
    )
    assert errors["start"].tolist() == [0, 0]


def test_boundary_parameters_are_marked_and_have_no_interval():
    x = np.append(np.zeros(30), np.random.default_rng(0).poisson(9, 30))
    summary = sh.fit([x], 2, sh.Poisson, restarts=1).summary()
    notes = {row.parameter: row.note for row in summary.rows if row.note}
    expected = ["start[0]", "start[1]", "transitions[1, 0]", "transitions[1, 1]", "rates[0]"]
    assert notes == dict.fromkeys(expected, "boundary")
    assert np.isnan(summary.intervals["rates"][0]).all() and "boundary" in str(summary)
    assert_allclose(
        sh.to_pandas(summary).loc["rates[1]", "standard_error"], (x.sum() / 900) ** 0.5, 1e-4
    )


@pytest.mark.parametrize(
    ("family_type", "options", "name"),
    [
        (sh.NegativeBinomial, {}, "sizes"),
        (sh.StudentT, {}, "degrees_of_freedom"),
        (sh.Gaussian, {"min_variance": 0.7}, "covariances"),
    ],
)
def test_optimum_at_infinity_or_a_floor_is_a_boundary(family_type, options, name):
    fit = sh.fit([[4, 5, 6] * 10], 1, family_type, restarts=1, **options)
    assert fit.converged
    assert [row.parameter for row in fit.summary().rows if row.note == "boundary"] == [f"{name}[0]"]
    assert_allclose(fit.summary().estimates[fit.model.family.parameter_names[0]], 5, 1e-4)


def test_collinear_covariates_are_not_identified():
    x, y, z = np.random.default_rng(0).normal(size=(3, 40))
    fit = sh.fit([y], 1, sh.Regression, covariates=[np.c_[x, 2 * x, z]], restarts=1)
    assert [r.note for r in fit.summary().rows[-4:-1]] == ["not identified"] * 2 + [""]
    expected = sh.fit([y], 1, sh.Regression, covariates=[np.c_[x, z]], restarts=1).standard_errors
    assert_allclose(
        fit.standard_errors["coefficients"][0, 0, 2], expected["coefficients"][0, 0, 1], 1e-5
    )


def test_covariate_that_separates_the_states_is_a_boundary():
    z = np.tile([-1, 0.02, 2, -0.01, -3, 1], 8)
    y = np.where(np.append(0, z[:-1]) > 0, 30, 1)
    fit = sh.fit([y], 2, sh.Poisson, transition_covariates=[z], restarts=1)
    assert {row.note for row in fit.summary().rows if "transition" in row.parameter} == {"boundary"}


def test_errors_away_from_a_maximum_warn():
    x = make_stationary_model(0.1, 0.2, sh.Poisson([3, 7])).sample(200, 0).observations
    fit = sh.fit([x], 2, sh.Poisson, max_iter=1, tol=None, restarts=1)
    with pytest.warns(sh.ConvergenceWarning, match="below a maximum"):
        assert "not converged" in str(fit.summary())
    with pytest.raises(ValueError, match="level"):
        fit.summary(95)


def test_intervals_cover_the_truth():
    truth, hits = make_stationary_model(0.1, 0.2, sh.Gaussian([0, 4], [1, 2])), []
    expected = {"transitions": MATRIX, **truth.family.parameters}
    for sample in truth.sample_many(30, 300, seed=0):
        fit = sh.fit([sample.observations], 2, sh.Gaussian, start="stationary", restarts=1)
        intervals = fit.summary().intervals
        for name, values in expected.items():
            lower, upper = np.moveaxis(intervals[name], -1, 0)
            hits += ((lower < values) & (values < upper))[:, 0].tolist()
    assert 0.91 < np.mean(hits) < 0.99


def test_errors_of_coefficients_do_not_depend_on_the_origin_of_a_covariate():
    covariates = np.random.default_rng(0).normal(size=300)
    regression = sh.TransitionRegression([[0, -2], [-2, 0]], [[0, 2], [-2, 0]])
    model = sh.HMM.from_arrays([0.5, 0.5], MATRIX, sh.Regression([0, 6], [1, -1], [1, 1]))
    options = {"covariates": covariates, "transition_covariates": covariates}
    data = [model.with_transition_regression(regression).sample(seed=1, **options).observations]
    expected, actual = (
        sh.fit(
            data, 2, sh.Regression, restarts=1, **{name: [table] for name in options}
        ).standard_errors
        for table in (covariates, covariates + 1000)
    )
    for name in "coefficients", "transition_coefficients":
        assert_allclose(actual[name], expected[name], rtol=2e-3, equal_nan=False)
