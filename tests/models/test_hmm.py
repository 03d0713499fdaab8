"""A model's trellises, datasets and samples own their observations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import semiring_hmm as sh

ARCS = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]
GAUSSIAN = sh.HMM.from_arrays(*ARCS, sh.Gaussian([0, 5], [1, 1]))
CATEGORICAL = sh.HMM.from_arrays(*ARCS, [[0.9, *[0.02] * 5], [*[0.02] * 5, 0.9]])


def test_reused_buffer_does_not_change_a_path():
    buffer = np.array([0.0, 0, 5])
    expected = sh.viterbi(GAUSSIAN.trellis([0, 0, 5])).log_prob
    trellis, batch = GAUSSIAN.trellis(buffer), GAUSSIAN.batch([buffer])
    lazy_path = sh.decoders.posterior(trellis)
    buffer[:] = 5, 5, 0
    for path in (sh.viterbi(trellis), sh.viterbi(batch)[0], lazy_path):
        assert (path.states, path.log_prob) == ((0, 0, 1), pytest.approx(expected))


@pytest.mark.parametrize("length", [3, 4_200_000])
@pytest.mark.parametrize(
    ("model", "dtype"), [(GAUSSIAN, float), (GAUSSIAN, np.float32), (CATEGORICAL, np.uint8)]
)
def test_observations_are_copied_at_any_size(model, dtype, length):
    buffer = np.zeros(length, dtype)
    trellises = [
        model.trellis(buffer),
        model.trellis(pd.Series(buffer, copy=False)),
        model.batch([buffer]),
        model.batch(buffer[None]),
        sh.Dataset(model, [buffer]).make_batch(model),
    ]
    buffer[:3] = 5
    for trellis in trellises:
        assert_array_equal(trellis.scores_at(slice(3)), model.trellis([0, 0, 0]).scores)


@pytest.mark.parametrize(("model", "dtype"), [(GAUSSIAN, np.float32), (CATEGORICAL, np.int64)])
def test_memory_map_and_copy_false_share(model, dtype, tmp_path):
    mapped, buffer = np.memmap(tmp_path / "data", dtype, "w+", shape=3), np.zeros(3, dtype)
    trellises = [
        model.trellis(mapped),
        model.batch([mapped]),
        model.batch(mapped[None]),
        model.trellis(buffer, copy=False),
        model.batch([buffer], copy=False),
        sh.Dataset(model, [buffer], copy=False).make_batch(model),
    ]
    copied = model.trellis(mapped, copy=True)
    mapped[:] = buffer[:] = 5
    for trellis in trellises:
        assert_array_equal(trellis.scores, model.trellis([5, 5, 5]).scores)
    assert_array_equal(copied.scores, model.trellis([0, 0, 0]).scores)


def test_sample_log_prob_ignores_later_changes():
    observations, path = GAUSSIAN.sample(5, np.random.RandomState(3))
    observations[:] = 99
    assert path.log_prob == GAUSSIAN.sample(5, np.random.RandomState(3)).path.log_prob


def test_model_is_immutable():
    with pytest.raises(AttributeError, match="immutable"):
        GAUSSIAN.family = CATEGORICAL.family
    with pytest.raises(AttributeError, match="immutable"):
        del GAUSSIAN.graph
