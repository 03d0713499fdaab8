"""A user-defined family."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import semiring_hmm as sh


class Exponential(sh.Family):
    def __init__(self, means):
        self.means, self.n_states = np.asarray(means, float), len(means)

    def log_density(self, observations):
        assert observations.dtype == np.float64
        return -np.log(self.means) - observations / self.means

    def statistics(self, observations, posteriors):
        return np.stack([posteriors.sum(axis=0), observations[:, 0] @ posteriors])

    def update(self, statistics):
        family = copy.copy(self)
        family.means = statistics[1] / statistics[0]
        return family

    def sample(self, states, rng):
        return rng.exponential(self.means[states])


def make_model(family):
    return sh.HMM.from_arrays([0.5, 0.5], [[0.8, 0.2], [0.3, 0.7]], family)


def test_four_methods_support_batch_and_online_training(compiled):
    durations = make_model(Exponential([1, 30])).sample(3000, seed=0).observations
    durations[::10] = np.nan
    fit = sh.fit([durations], 2, Exponential([1, 1]), restarts=2)
    assert_allclose(sorted(fit.model.family.means), [1, 30], rtol=0.15)
    online = sh.OnlineEM(make_model(Exponential([3, 10])))
    for chunk in np.split(durations, 30):
        online.extend(chunk)
    assert_allclose(online.model.family.means, [1, 30], rtol=0.2)
    with pytest.raises(ValueError, match="need Exponential to define count_parameters"):
        _ = fit.bic
    with pytest.raises(ValueError, match="does not define blank"):
        sh.fit([durations], 2, Exponential)


@pytest.mark.parametrize(
    "logs", [np.zeros((2, 3)), np.full((2, 2), np.nan), np.full((2, 2), np.inf)]
)
def test_invalid_log_density_raises_value_error(logs):
    family = Exponential([1, 2])
    family.log_density = lambda observations: logs
    with pytest.raises(ValueError, match=r"Exponential\.log_density must give"):
        sh.baum_welch(make_model(family), [[1, 2]])


def test_family_becomes_immutable_in_a_model():
    means = np.array([1.0, 2.0])
    model = make_model(Exponential(means))
    trellis = model.trellis(np.array([1, 2], np.uint8), copy=False)
    expected, means[0] = trellis.scores, 9
    assert_array_equal(trellis.scores, expected)
    trained = sh.baum_welch(model, [[1, 2, 5]], 1).model
    for family in (model.family, trained.family, pickle.loads(pickle.dumps(model, 4)).family):
        with pytest.raises(AttributeError, match="cannot change 'means'"):
            family.means = means
        with pytest.raises(ValueError, match="read-only"):
            family.means[0] = 9


def test_subclass_of_a_built_in_family_can_set_attributes():
    class NamedPoisson(sh.Poisson):
        def __init__(self, rates, name):
            super().__init__(rates)
            self.name = name

    rates = np.array([1.0, 2.0])
    family, rates[0] = make_model(NamedPoisson(rates, "arrivals")).family, 9
    assert (family.name, family.rates[0, 0]) == ("arrivals", 1)
