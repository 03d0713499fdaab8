"""A stationary start and transition covariates, against published values and exact maxima."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import semiring_hmm as sh

TRUTH = sh.HMM.from_arrays([0.9, 0.1], [[0.7, 0.3], [0.1, 0.9]], sh.Poisson([1, 8]))


@pytest.mark.parametrize(("state_count", "expected"), [(2, -342.31827), (3, -329.46028)])
def test_earthquakes_match_published_values(shared_data, state_count, expected):
    counts = pd.read_csv(shared_data / "series" / "earthquakes.csv")["count"]
    fit = sh.fit([counts], state_count, sh.Poisson, start="stationary")
    assert_allclose(fit.log_likelihood, expected, atol=2e-5, rtol=0)
    assert fit.n_parameters == state_count**2


@pytest.mark.parametrize(
    ("order", "columns", "expected"),
    [(0, [], -508.63592), (1, [], -264.71069), (1, ["output_gap", "inflation"], -229.25614)],
)
def test_federal_funds_rate_matches_statsmodels(shared_data, order, columns, expected):
    frame = pd.read_csv(shared_data / "series" / "fedfunds.csv").iloc[3 if columns else 0 :]
    options = {"covariates": [frame[columns]]} if columns else {}
    family = sh.Autoregression if order else sh.Gaussian
    fit = sh.fit([frame.fedfunds], 2, family, start="stationary", covariance_type="tied", **options)
    assert_allclose(fit.log_likelihood, expected, atol=2e-5, rtol=0)

    regime_switching = pytest.importorskip("statsmodels.tsa.regime_switching.markov_regression")
    exog = np.column_stack([frame[columns], frame.fedfunds.shift()])[1:] if order else None
    peer = regime_switching.MarkovRegression(frame.fedfunds.to_numpy()[order:], 2, exog=exog)

    def flatten(arrays):
        *means, variance = (arrays[name] for name in fit.model.family.parameter_names)
        parts = [values.reshape(2, -1).T.ravel() for values in means]
        return np.concatenate([arrays["transitions"][:, 0], *parts, variance.ravel()])

    result = peer.smooth(flatten(fit.summary().estimates), cov_type="approx")
    assert_allclose(result.llf, fit.log_likelihood)
    assert_allclose(flatten(fit.standard_errors), result.bse, 1e-3)


def test_response_times_match_depmixs4(shared_data):
    frame = pd.read_csv(shared_data / "series" / "speed.csv")
    parts = [frame[:168], frame[168:302], frame[302:]]
    sequences, covariates = [p[["rt", "corr"]] for p in parts], [p.Pacc for p in parts]
    family = sh.Independent([sh.Gaussian, sh.Categorical])
    fit = sh.fit(sequences, 2, family, transition_covariates=covariates, restarts=2)
    assert_allclose(fit.log_likelihood, -248.97222, atol=5e-5, rtol=0)
    batch = fit.model.batch(sequences, transition_covariates=covariates)
    assert_allclose(sh.log_likelihood(batch).sum(), fit.log_likelihood)
    assert fit.n_parameters == 11


@pytest.mark.parametrize(("count", "length", "prior"), [(1, 60, 1), (150, 2, 1), (5, 9, 3)])
def test_stationary_start_is_an_exact_maximum(count, length, prior):
    data = [sample.observations for sample in TRUTH.sample_many(count, length, seed=0)]
    options = {"restarts": 1, "tol": 1e-11, "transition_prior": prior}
    fit = sh.fit(data, 2, sh.Poisson, start="stationary", **options)
    assert_allclose(fit.model.start_probabilities, sh.stationary_distribution(fit.model))

    def compute_objective(exits):
        matrix = np.array([[1 - exits[0], exits[0]], [exits[1], 1 - exits[1]]])
        model = sh.HMM.from_arrays(exits[::-1] / exits.sum(), matrix, fit.model.family)
        log_prior = (prior - 1) * np.log(model.graph.weights).sum()
        return sh.log_likelihood(model.batch(data)).sum() + log_prior

    exits = fit.model.transition_matrix[[0, 1], [1, 0]]
    assert abs(optimize.approx_fprime(exits, compute_objective) * exits).max() < 1e-3
    assert prior > 1 or np.diff(fit.log_likelihoods).min() > -1e-10


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (sh.Gaussian, {"covariance_type": "tied", "min_variance": 0.1}),
        (sh.Independent([sh.NegativeBinomial, sh.Categorical]), {}),
    ],
)
def test_batched_restarts_reach_the_maximum_of_separate_ones(family, options):
    samples = TRUTH.sample_many(2, 50, seed=0)
    data = [np.c_[x, (path.indices + (x[:, 0] == 2)) % 2] for x, path in samples]
    options = {**options, "start": "stationary", "weights": [1, 2], "restarts": 2}
    batched = sh.fit(data, 2, family, **options)
    separate = sh.fit(data, 2, family, callback=lambda fit: False, **options)
    assert_allclose(batched.log_likelihood, separate.log_likelihood, atol=1e-4, rtol=0)
    assert max(batched.restarts) == batched.log_likelihood and batched.n_iter < separate.n_iter


def test_stationary_start_keeps_tied_and_frozen_transitions():
    data, stays = [TRUTH.sample(60, 0).observations], [("transitions", s, s) for s in (0, 1)]
    options = {"start": "stationary", "restarts": 1}
    assert_allclose(sh.fit(data, TRUTH, tied=[stays], **options).model.start_probabilities, 0.5)
    model = sh.fit(data, TRUTH, frozen="transitions", **options).model
    assert_allclose(model.start_probabilities, [0.25, 0.75])


def test_row_t_of_the_covariates_drives_the_next_transition():
    intercepts, slopes = np.random.default_rng(0).normal(size=(2, 2, 2))
    model = TRUTH.with_transition_regression(sh.TransitionRegression(intercepts, slopes))
    y, z = [0, 5, 2], [1, -2, np.nan]
    matrices = [special.softmax(intercepts + slopes * value, axis=1) for value in z[:2]]
    expected = sum(
        [0.9, 0.1][a] * matrices[0][a, b] * matrices[1][b, c]
        * stats.poisson.pmf(y, np.take([1, 8], [a, b, c])).prod()
        for a, b, c in itertools.product(range(2), repeat=3)
    )  # fmt: skip
    batch = model.batch([[], y], transition_covariates=[[], z])
    assert_allclose(sh.log_likelihood(batch), [0, np.log(expected)])
    assert_allclose(model.fix_transition_covariates(-2).transition_matrix, matrices[1])


def test_transition_covariates_are_recovered_in_a_sparse_graph():
    z = np.random.default_rng(0).normal([2000, 0], [10, 1e-3], (600, 2))
    slopes = np.zeros((3, 3, 2))
    slopes[0, 1], slopes[1, 2] = [0.15, 0], [0, -1500]
    regression = sh.TransitionRegression(np.eye(3) - slopes @ [2000, 0], slopes)
    cycle = (np.eye(3) + np.roll(np.eye(3), 1, axis=1)) / 2
    blank = sh.HMM.from_arrays([1, 0, 0], cycle, sh.Gaussian([0, 4, 8], [1, 1, 1]))
    y, path = blank.with_transition_regression(regression).sample(seed=0, transition_covariates=z)
    labels = [{0: 0, **dict(list(enumerate(path.states))[:30])}]
    fit = sh.fit([y], blank, transition_covariates=[z], restarts=1, labels=labels)
    assert np.diff(fit.log_likelihoods).min() > -1e-9
    differences = fit.model.transition_regression.coefficients - slopes
    assert (abs(differences) <= 3.5 * fit.standard_errors["transition_coefficients"]).all()
    assert np.isfinite(path.log_prob)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": "uniform"}, "start is 'uniform'"),
        ({"start": "stationary", "frozen": "start"}, "which is stationary"),
        (
            {"start": "stationary", "states": sh.Graph.from_arrays([1, 1], np.tri(2))},
            "cannot reach",
        ),
        ({"transition_covariates": [[1, np.nan, 1]]}, "position 1 has a missing value"),
        ({"transition_covariates": [[1, 2]]}, "has 2 rows; expected 3"),
        ({"transition_covariates": [[1, 2, 3]], "frozen": "transitions"}, "have covariates"),
    ],
)
def test_invalid_option_raises_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        sh.fit([[1, 2, 3]], **{"states": 2, "emissions": sh.Poisson} | options)


def test_transition_covariates_cannot_be_left_out():
    model = TRUTH.with_transition_regression(sh.TransitionRegression(np.eye(2), np.eye(2)))
    data = sh.Dataset(model, [[1, 2]], transition_covariates=[[0, 1]])
    for call in (
        lambda: model.trellis([1]),
        lambda: model.sample(3),
        lambda: model.transition_matrix,
        lambda: sh.stationary_distribution(model),
        lambda: sh.baum_welch(model, data),
        lambda: sh.OnlineEM(model),
        lambda: model.reestimate(sh.expected_counts(TRUTH.trellis([1]))),
    ):
        with pytest.raises(ValueError, match="covariates"):
            call()
