"""Likelihoods, posteriors and EM steps equal hmmlearn's, with its priors and floors matched."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm.emissions import Categorical, Gaussian, GaussianMixture, Multinomial, Poisson

hmm = pytest.importorskip("hmmlearn.hmm")

COVARIANCE_TYPES = ["spherical", "diag", "full", "tied"]
LENGTHS = [150, 1, 249]
pytestmark = pytest.mark.usefixtures("compiled")


@pytest.fixture(scope="module", autouse=True)
def limit_threads():
    """hmmlearn's k-means spends most of its time waiting for OpenMP threads on data this small."""
    with pytest.importorskip("threadpoolctl").threadpool_limits(1):
        yield


def make_covariances(rng, covariance_type, shape):
    if covariance_type in ("spherical", "diag"):
        return rng.uniform(0.5, 2, shape if covariance_type == "spherical" else (*shape, 3))
    roots = rng.normal(size=(*(shape if covariance_type == "full" else shape[:-1]), 3, 3))
    return roots @ roots.swapaxes(-1, -2) / 3 + np.eye(3) / 2


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-8, atol=1e-10)


def train_both(rng, family, peer, values, steps=5, **options):
    start, rows = rng.dirichlet([5, 5]), rng.dirichlet([5, 5], 2)
    model = sh.HMM.from_arrays(start, rows, family)
    sequences = [model.sample(length, rng).observations for length in LENGTHS]
    stacked = np.concatenate(sequences).reshape(sum(LENGTHS), -1)
    peer.init_params, peer.n_features = "", getattr(peer, "n_features", None) or stacked.shape[1]
    peer.monitor_.tol, peer.monitor_.n_iter, peer.n_iter = -np.inf, steps, steps
    for name, value in {"startprob_": start, "transmat_": rows, **values}.items():
        setattr(peer, name, np.array(value))

    score, posteriors = peer.score_samples(stacked, LENGTHS)
    assert_close(sh.log_likelihood(model.batch(sequences)).sum(), score)
    assert_close(np.vstack(sh.posteriors(model.batch(sequences))), posteriors)
    fit = sh.baum_welch(model, sequences, steps, None, **options)
    peer.fit(stacked, LENGTHS)
    assert_close(fit.log_likelihoods[:-1], peer.monitor_.history)
    assert_close(fit.model.graph.weights, [*peer.startprob_, *peer.transmat_.ravel()])
    return fit, stacked


def assert_criteria_close(fit, peer, stacked):
    assert_close([fit.aic, fit.bic], [peer.aic(stacked, LENGTHS), peer.bic(stacked, LENGTHS)])


@pytest.mark.parametrize("prior", [1, 2.5])
def test_categorical(prior):
    rng = np.random.default_rng(0)
    rows = rng.dirichlet([3] * 4, 2)
    priors = dict.fromkeys(["startprob_prior", "transmat_prior", "emissionprob_prior"], prior)
    peer = hmm.CategoricalHMM(2, n_features=4, **priors)
    options = {"transition_prior": prior, "emission_prior": prior}
    fit, stacked = train_both(rng, Categorical(rows), peer, {"emissionprob_": rows}, **options)
    assert_close(fit.model.family.probabilities, peer.emissionprob_)
    assert_criteria_close(fit, peer, stacked)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_gaussian(covariance_type):
    rng = np.random.default_rng(1)
    means, covariances = rng.normal(size=(2, 3)), make_covariances(rng, covariance_type, (2,))
    peer, values = (
        hmm.GaussianHMM(2, covariance_type, covars_prior=0),
        {"means_": means, "covars_": covariances},
    )
    fit, stacked = train_both(rng, Gaussian(means, covariances, covariance_type), peer, values)
    assert_close(fit.model.family.means, peer.means_)
    actual = fit.model.family.full_covariances
    assert_close(actual, peer.covars_[:: len(peer.covars_) // 2])
    assert_criteria_close(fit, peer, stacked)


def test_poisson():
    rng = np.random.default_rng(2)
    rates, peer = rng.uniform(3, 8, (2, 3)), hmm.PoissonHMM(2)
    fit, stacked = train_both(rng, Poisson(rates), peer, {"lambdas_": rates})
    assert_close(fit.model.family.rates, peer.lambdas_)
    assert_criteria_close(fit, peer, stacked)


def test_multinomial():
    rng = np.random.default_rng(3)
    rows, peer = rng.dirichlet([3] * 4, 2), hmm.MultinomialHMM(2, n_trials=6)
    fit, _ = train_both(rng, Multinomial(rows, 6), peer, {"emissionprob_": rows})
    assert_close(fit.model.family.probabilities, peer.emissionprob_)


@pytest.mark.parametrize(
    ("covariance_type", "frozen"),
    [*((name, None) for name in COVARIANCE_TYPES), ("tied", "means"), ("full", "covariances")],
)
def test_mixture(covariance_type, frozen):
    """hmmlearn takes the new covariances about the old means, where EM takes the new ones."""
    rng = np.random.default_rng(4)
    weights, means = rng.dirichlet([5] * 3, 2), rng.normal(size=(2, 3, 3))
    family = GaussianMixture(
        weights, means, make_covariances(rng, covariance_type, (2, 3)), covariance_type
    )
    params = {"means": "stwc", "covariances": "stwm", None: "stwmc"}[frozen]
    peer = hmm.GMMHMM(2, 3, covariance_type=covariance_type, params=params, random_state=0)
    values = {"weights_": weights, "means_": means, "covars_": family.covariances}
    fit, _ = train_both(
        rng, family, peer, values, 3 if frozen else 1, frozen=[frozen] if frozen else []
    )
    actual = fit.model.family
    assert_close(actual.weights, peer.weights_)
    assert_close(actual.means, peer.means_)
    shifts = actual.means - means if frozen is None else np.zeros_like(means)
    outer = shifts[..., :, None] * shifts[..., None, :]
    excess = {
        "spherical": (shifts**2).mean(axis=2),
        "diag": shifts**2,
        "full": outer,
        "tied": np.einsum("sc,scij->sij", actual.weights, outer),
    }
    assert_close(actual.covariances + excess[covariance_type], peer.covars_)
