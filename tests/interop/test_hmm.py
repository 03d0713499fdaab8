"""The same calls on hmmlearn's classes and on ours."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("sklearn")
from sklearn import clone

from semiring_hmm.interop import hmm

GRAPH = {"startprob_": [0.6, 0.4], "transmat_": [[0.7, 0.3], [0.4, 0.6]]}
TABLE = {"emissionprob_": [[0.7, 0.1, 0.2], [0.1, 0.5, 0.4]]}
MEANS, MATRIX = {"means_": [[0.0, 1.0], [2.0, -1.0]]}, [[2.0, 0.5], [0.5, 1.0]]
MIXTURE = {
    "weights_": [[0.3, 0.7], [0.5, 0.5]],
    "means_": [[[0.0], [1.0]], [[3.0], [5.0]]],
    "covars_": [[[1.0], [2.0]], [[1.0], [0.5]]],
}
CASES = [
    ("CategoricalHMM", {}, TABLE),
    ("MultinomialHMM", {"n_trials": 4}, TABLE),
    ("PoissonHMM", {}, {"lambdas_": [[1.0], [6.0]]}),
    ("GaussianHMM", {}, {**MEANS, "covars_": [[1.0, 2.0], [3.0, 1.0]]}),
    ("GaussianHMM", {"covariance_type": "spherical"}, {**MEANS, "covars_": [1.0, 2.0]}),
    ("GaussianHMM", {"covariance_type": "tied"}, {**MEANS, "covars_": MATRIX}),
    ("GaussianHMM", {"covariance_type": "full"}, {**MEANS, "covars_": [MATRIX, np.eye(2)]}),
    ("GMMHMM", {"n_mix": 2}, MIXTURE),
]
LENGTHS = [25, 15]
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:hmmlearn")


@pytest.fixture
def hmmlearn():
    return pytest.importorskip("hmmlearn.hmm")


def make_model(module, name, options, attributes):
    model = getattr(module, name)(n_components=2, **options)
    for attribute, values in (GRAPH | attributes).items():
        setattr(model, attribute, np.array(values))
    return model


@pytest.mark.parametrize(("name", "options", "attributes"), CASES)
def test_assigned_model_agrees_with_hmmlearn(hmmlearn, name, options, attributes):
    actual, expected = (make_model(module, name, options, attributes) for module in (hmm, hmmlearn))
    X, states = actual.sample(40, random_state=0, currstate=1)
    assert states[0] == 1 and X.shape == expected.sample(40)[0].shape
    # hmmlearn counts the mixture weights of one state only.
    assert actual.aic(X) == pytest.approx(expected.aic(X) + 2 * (name == "GMMHMM"))
    for method in ("score", "predict", "predict_proba", "score" if name == "GMMHMM" else "bic"):
        assert_allclose(*(getattr(m, method)(X, LENGTHS) for m in (actual, expected)), atol=1e-10)
    for part, expected_part in zip(actual.score_samples(X), expected.score_samples(X), strict=True):
        assert_allclose(part, expected_part, atol=1e-10)
    assert_array_equal(*(model.decode(X, algorithm="map")[1] for model in (actual, expected)))
    assert_allclose(actual.get_stationary_distribution(), expected.get_stationary_distribution())
    for attribute in attributes:
        assert_allclose(getattr(actual, attribute), getattr(expected, attribute))
    assert actual.score(X) == pytest.approx(expected.score(X))


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        (0, {"transmat_prior": np.array([[3, 1], [2, 5]]), "emissionprob_prior": 2}),
        (0, {"params": "se", "startprob_prior": np.array([2, 4])}),
        (2, {}),
        (3, {"params": "tm"}),
    ],
)
def test_training_from_assigned_values_agrees_with_hmmlearn(hmmlearn, case, settings):
    name, options, attributes = CASES[case]
    options = {**options, **settings, "init_params": "", "n_iter": 3, "tol": -np.inf}
    actual, expected = (make_model(module, name, options, attributes) for module in (hmm, hmmlearn))
    X = actual.sample(40, random_state=0)[0]
    for _ in range(2):  # the second fit continues from the first
        for model in (actual, expected):
            model.fit(X, LENGTHS)
        for attribute in GRAPH | attributes:
            assert_allclose(getattr(actual, attribute), getattr(expected, attribute), atol=1e-10)
        assert_allclose(actual.monitor_.history, expected.monitor_.history)


def test_left_to_right_transitions_are_kept_while_emissions_are_initialized():
    X = np.repeat([0.0, 5.0], 20)[:, None] + np.random.default_rng(0).normal(size=(40, 1))
    model = hmm.GaussianHMM(2, "full", init_params="cm", params="cmt", n_init=2, random_state=0)
    model.startprob_, model.transmat_ = [1, 0], [[0.5, 0.5], [0, 1]]
    assert_array_equal(model.fit(X).predict(X), np.repeat([0, 1], 20))
    assert_array_equal(model.transmat_[1], [0, 1])
    assert model.monitor_.converged and clone(model).get_params() == model.get_params()


def test_unseen_symbol_has_a_column():
    X = [[0], [2], [2], [0]]
    assert_allclose(hmm.CategoricalHMM().fit(X).emissionprob_, [[0.5, 0, 0.5]])
    assert hmm.CategoricalHMM(n_features=5).fit(X).emissionprob_.shape == (1, 5)
