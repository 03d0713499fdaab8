"""A pickled trellis and a mixed batch serve wherever the plain ones do."""

import copy
import pickle

import numpy as np
import pytest
from fixtures import CASINO

import semiring_hmm as sh


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_duplicated_trellis_can_be_forecast(duplicate):
    trellis = CASINO.trellis("1666")
    expected = sh.forecast(trellis, 2).state_probabilities
    np.testing.assert_allclose(sh.forecast(duplicate(trellis), 2).state_probabilities, expected)
    mixed = duplicate(sh.Batch.from_trellises([trellis]))
    np.testing.assert_allclose(sh.forecast(mixed, 2)[0].state_probabilities, expected)


@pytest.mark.parametrize("divergence", [sh.kl_divergence, sh.cross_entropy])
def test_divergence_of_a_plain_batch_from_a_mixed_one(divergence):
    batch = CASINO.batch(["166", "12"])
    other = batch.with_scores(2 * batch.scores)
    actual = divergence(batch, sh.Batch.from_trellises(other))
    np.testing.assert_allclose(actual, divergence(batch, other))
