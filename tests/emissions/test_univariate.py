"""The scalar families, against scipy's densities and a general optimiser."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import semiring_hmm as sh


def compute_gamma_logs(x, shapes, scales, masses):
    positive = stats.gamma.logpdf(np.where(x == 0, 1, x), shapes, scale=scales)
    return np.where(x == 0, np.log(masses), np.log1p(-masses) + positive)


CASES = {
    "Bernoulli": (sh.Bernoulli([[0.1, 0.3], [0.9, 0.6]]), stats.bernoulli.logpmf),
    "NegativeBinomial": (
        sh.NegativeBinomial([[2, 5], [30, 1]], [[3, 0.5], [6, 2]]),
        lambda x, means, sizes: stats.nbinom.logpmf(x, sizes, sizes / (sizes + means)),
    ),
    "Gamma": (
        sh.Gamma([[0.7, 2], [9, 3]], [[1, 1e-3], [2, 2e-3]]),
        lambda x, shapes, scales: stats.gamma.logpdf(x, shapes, scale=scales),
    ),
    "zero mass": (sh.Gamma([[2, 2], [9, 3]], 1, [[0.3, 0.1], [0.1, 0.2]]), compute_gamma_logs),
    "VonMises": (
        sh.VonMises([[3, 0], [-1, 1]], [[2, 0.5], [30, 4]]),
        lambda x, means, concentrations: stats.vonmises.logpdf(x, concentrations, means),
    ),
    "StudentT": (
        sh.StudentT([[0, 1e4], [9, 1e4]], [[1, 2], [0.5, 7]], [[3, 1], [5, 4]]),
        lambda x, locations, scales, degrees: stats.t.logpdf(x, degrees, locations, scales),
    ),
}
each_case = pytest.mark.parametrize(("family", "compute_logs"), CASES.values(), ids=CASES)


def make_model(family):
    return sh.HMM.from_arrays([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], family)


def sample_with_gaps(family, length):
    observations, path = make_model(family).sample(length, seed=0)
    observations = observations.astype(float)
    observations[3], observations[5, 0] = np.nan, np.nan
    return observations, path


@each_case
def test_log_density_matches_scipy(family, compute_logs):
    x = sample_with_gaps(family, 50)[0]
    expected = np.nansum(compute_logs(x[:, None], *family.parameters.values()), axis=2)
    assert_allclose(make_model(family).trellis(x).scores, expected, atol=1e-10)


@each_case
@pytest.mark.parametrize("is_tied", [False, True])
def test_em_ascends_to_a_local_maximum(family, compute_logs, is_tied):
    x, path = sample_with_gaps(family, 300)
    name = family.parameter_names[-1]
    if is_tied:
        family = family.with_parameters(**{name: family.parameters[name][[0, 0]]})
    options = {"labels": [path.states], "tied": [name] * is_tied}
    fit = sh.baum_welch(make_model(family), [x], 300, 1e-10, **options)
    assert fit.converged and np.diff(fit.log_likelihoods).min() > -1e-9
    actual = np.array(list(fit.model.family.parameters.values()))
    assert np.array_equal(*actual[-1]) == is_tied

    def compute_loss(factors):
        factors = factors.reshape(actual.shape).copy()
        factors[-1, 1] = factors[-1, 1 - is_tied]
        return -np.nansum(compute_logs(x, *(actual * (1 + factors))[:, path.indices]))

    gradient = optimize.approx_fprime(np.zeros(actual.size), compute_loss, 1e-12)
    assert abs(gradient / np.maximum(abs(actual.ravel()), 1)).max() < 0.5


@each_case
def test_default_start_reaches_the_likelihood_of_the_truth(family, compute_logs):
    x = sample_with_gaps(family, 300)[0]
    fit = sh.fit([x[:100], x[100:]], 2, type(family), restarts=2, tol=1e-3)
    assert (
        fit.log_likelihood > sh.log_likelihood(make_model(family).batch([x[:100], x[100:]])).sum()
    )
    assert np.diff(fit.log_likelihoods).min() > -1e-9
    assert fit.n_parameters == 3 + 4 * len(family.parameter_names)


@each_case
def test_frozen_or_unvisited_parameters_are_kept(family, compute_logs):
    x = sample_with_gaps(family, 40)[0]
    for name in family.parameter_names:
        model = sh.baum_welch(make_model(family), [x], 2, frozen=[(name, 0)]).model
        assert_allclose(model.family.parameters[name][0], family.parameters[name][0], 1e-14)
    model = sh.baum_welch(make_model(family), [x], 1, labels=[[0] * 40]).model
    for name, values in family.parameters.items():
        assert_allclose(model.family.parameters[name][1], values[1], 1e-14)


@each_case
def test_statistics_of_chunks_add(family, compute_logs):
    x, posteriors = sample_with_gaps(family, 60)[0], np.random.default_rng(0).random((60, 2))
    first, second = (family.statistics(x[s], posteriors[s]) for s in (slice(9), slice(9, None)))
    expected = family.update(family.statistics(x, posteriors)).parameters
    for name, values in family.update((first + second) * 0.5).parameters.items():
        assert_allclose(values, expected[name], 1e-6)


def test_negative_binomial_tends_to_the_poisson_and_takes_large_counts():
    counts = np.array([[0.0], [3], [40]])
    actual = sh.NegativeBinomial([4, 0], 1e12).log_density(counts)
    assert_allclose(actual, stats.poisson.logpmf(counts, [4, 0]), atol=1e-8)
    actual = sh.NegativeBinomial([1e9], 2).log_density(np.array([[3e9], [np.nan]]))
    assert_allclose(actual.ravel(), [stats.nbinom.logpmf(3e9, 2, 2 / (2 + 1e9)), 0], atol=1e-4)


def test_bernoulli_certainty_gives_an_exact_zero_and_smoothing_avoids_it():
    scores = make_model(sh.Bernoulli([0, 1])).trellis([True, False, None]).scores
    assert scores.tolist() == [[-np.inf, 0], [0, -np.inf], [0, 0]]
    model = sh.supervised_training([[0, 0, 1]], ["aab"], sh.Bernoulli).model
    assert_allclose(model.family.probabilities.ravel(), [1 / 4, 2 / 3])


@pytest.mark.parametrize("family_type", [sh.Gamma, sh.VonMises, sh.StudentT])
def test_constant_data_gives_collapse_warning(family_type):
    with pytest.warns(sh.CollapseWarning):
        fit = sh.fit([[1.5] * 9], 1, family_type, restarts=1, tol=None, max_iter=30)
    assert np.isfinite(fit.log_likelihood)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sh.Bernoulli([0.5, 1.5]), r"probabilities\[1, 0\] is 1.5"),
        (lambda: sh.Gamma([1, 0], 1), r"shapes\[1, 0\] is 0.0"),
        (lambda: sh.StudentT([0, 1], [1, 1, 1], 4), "scales must have shape"),
        (lambda: make_model(sh.Bernoulli([0.1, 0.9])).trellis([0, 2]), "position 1.*0 or 1"),
        (lambda: make_model(sh.Gamma([1, 2], 1)).trellis([1, 0]), "zero_probabilities"),
        (lambda: make_model(sh.VonMises([1, 2], 1)).trellis([170]), "radians"),
        (lambda: make_model(sh.NegativeBinomial([1, 2], 1)).trellis([0.5]), "not a count"),
        (lambda: sh.fit([np.ones((5, 3))], 2, sh.Independent([sh.Gamma] * 2)), "one column"),
    ],
)
def test_invalid_input_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
