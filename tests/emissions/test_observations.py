"""The containers, parameters and observations that the families accept and reject."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import semiring_hmm as sh
from semiring_hmm.emissions import (
    Categorical,
    Gaussian,
    GaussianMixture,
    Independent,
    Multinomial,
    Poisson,
)

NAN = np.nan
UNIVARIATE, BIVARIATE = Gaussian([0, 3], [1, 2]), Gaussian([[0, 1], [3, 2]], [1, 2])
LETTERS = Categorical([[0.2, 0.8], [0.9, 0.1]], "ab")
MIXED = Independent([UNIVARIATE, LETTERS])


def make_model(family):
    return sh.HMM.from_arrays([0.5, 0.5], [[0.8, 0.2], [0.3, 0.7]], family)


@pytest.mark.parametrize(
    ("family", "reference", "others"),
    [
        (
            UNIVARIATE,
            np.array([[1], [NAN], [2]]),
            [
                [1, sh.MISSING, 2],
                (1, None, 2.0),
                iter([[1], NAN, [2]]),
                np.array([1, NAN, 2], np.float32),
                np.ma.masked_equal([1, 0, 2], 0),
                pd.Series([1, None, 2], [9, 5, 7], "Int64"),
                pd.DataFrame({"x": [1, NAN, 2]}),
            ],
        ),
        (
            BIVARIATE,
            np.array([[1, 2], [NAN, NAN], [NAN, 3]]),
            [
                [(1, 2), sh.MISSING, [sh.MISSING, 3]],
                np.asfortranarray([[1, 2], [NAN, NAN], [NAN, 3]]),
                pd.DataFrame({"x": pd.array([1, None, None], "Int64"), "y": [2, NAN, 3]}),
            ],
        ),
        (
            LETTERS,
            ["b", sh.MISSING, "a"],
            [["b", NAN, "a"], pd.Series(["b", None, "a"], dtype="string")],
        ),
        (
            MIXED,
            [(1, "b"), (NAN, "a"), (2, sh.MISSING)],
            [
                [[1, "b"], [None, "a"], [2, None]],
                pd.DataFrame({"x": [1, NAN, 2], "y": pd.Categorical(["b", "a", None])}),
            ],
        ),
    ],
)
def test_containers_give_equal_scores(family, reference, others):
    model = make_model(family)
    expected = model.trellis(reference).scores
    for sequence in others:
        assert_array_equal(model.trellis(sequence).scores, expected)
        if hasattr(sequence, "__len__"):
            assert_array_equal(
                model.batch([sequence, [], reference]).scores, np.vstack([expected] * 2)
            )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Gaussian([0, NAN], [1, 1]), r"means\[1, 0\] is nan"),
        (lambda: Gaussian([0, 1], [1, 0]), "variance of state 1 must be positive"),
        (lambda: Gaussian([0, 1], [1]), r"covariances must have shape \(2, 1\)"),
        (lambda: Gaussian([[0, 1], [2]], [1, 1]), "means .*shape"),
        (lambda: Gaussian([[0, 1]], [[[1, 2], [2, 1]]]), "state 0 is not positive definite"),
        (lambda: Gaussian([[0, 1]], [[[1, 0.5], [0, 1]]]), "state 0 is not symmetric"),
        (lambda: Gaussian([0], [1], "diagonal"), "covariance_type must be one of"),
        (lambda: Gaussian([0], [1], min_variance=0), "min_variance"),
        (lambda: Gaussian([0], [1], min_variance="1"), "min_variance"),
        (lambda: Poisson([1, -1]), r"rates\[1, 0\] is -1.0"),
        (lambda: Poisson([]), "rates is empty"),
        (lambda: Poisson(["1"]), "rates must hold real numbers"),
        (lambda: Poisson([1, sh.MISSING]), "rates must hold real numbers"),
        (lambda: Multinomial([[0.5, 0.4]]), "state 0 sum to 0.9"),
        (lambda: Multinomial([[1]], 2.5), "n_trials"),
        (lambda: make_model(Multinomial([[1], [1]])).sample(1), "needs its n_trials"),
        (
            lambda: GaussianMixture([[0.5, 0.6]], [[0, 1]], [[1, 1]]),
            "weights of state 0 sum to 1.1",
        ),
        (lambda: GaussianMixture([[0.5, 0.5]], [[0, 1, 2]], [[1, 1]]), "means .*shape"),
        (lambda: GaussianMixture([[0.5, 0.5]], [[0, 1]], [[1, 0]]), "state 0, component 1"),
        (lambda: Independent([]), "list of families"),
        (lambda: Independent([Gaussian, "Poisson"]), "list of families"),
        (lambda: Independent([Gaussian, Poisson]).n_states, "is a class"),
        (lambda: Independent([UNIVARIATE, Poisson([1])]), "part 1 has 1 states, not 2"),
        (lambda: make_model(Poisson([1])), "for 1 states, but 2 emit"),
    ],
)
def test_invalid_parameter_raises_value_error(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("family", "valid", "invalid", "message"),
    [
        (UNIVARIATE, [1], [1, np.inf], "position 1 .*is infinite"),
        (UNIVARIATE, [1], [None, "2"], "position 1 holds '2'"),
        (UNIVARIATE, [1], "12", "not str"),
        (UNIVARIATE, [1], [1j], "real numbers"),
        (BIVARIATE, [[1, 2]], [[1, 2], [3]], "position 1 has 1 features, not 2"),
        (BIVARIATE, [[1, 2]], [[1, 2, 3]], r"shape \(positions, 2\)"),
        (Poisson([1, 2]), [1], [1, 1.5], r"position 1 \(1.5\) is not a count"),
        (Poisson([1, 2]), [1], [0, -1], "position 1 .*not a count"),
        (Multinomial(np.eye(2), 3), [[3, 0]], [[1, 2], [1, 1]], "position 1 .*sum to n_trials"),
        (Multinomial(np.eye(2)), [[3, 0]], [[1, 2], [1, NAN]], "position 1 .*is partly missing"),
        (MIXED, [(1, "a")], [(1, "a"), (1, "c")], "unknown symbol 'c' at position 1 in column 1"),
    ],
)
def test_invalid_observation_raises_value_error(family, valid, invalid, message):
    with pytest.raises(ValueError, match=message):
        make_model(family).trellis(invalid)
    with pytest.raises(ValueError, match=f"sequence 1: .*{message}"):
        make_model(family).batch([valid, invalid])


def test_rounded_rows_are_normalized():
    third = [0.33333] * 3
    model = sh.HMM.from_arrays(third, [third] * 3, [third] * 3)
    assert sh.log_likelihood(model.trellis([0] * 1000)) == pytest.approx(
        -1000 * np.log(3), abs=1e-9
    )
    assert_allclose(Multinomial([third]).probabilities, 1 / 3)
    assert_allclose(GaussianMixture([third], [[0, 1, 2]], [[1, 1, 1]]).weights, 1 / 3)
    with pytest.raises(ValueError, match=r"sum to 0.999, not 1; to normalise, .* p / p.sum"):
        Categorical([[0.333] * 3])


def test_float32_parameters_are_accepted():
    weights = np.exp(np.random.default_rng(0).normal(0, 3, (2, 50_000)).astype(np.float32))
    softmax = weights / weights.cumsum(axis=1)[:, -1:]
    assert abs(softmax.sum(axis=1, dtype=float) - 1).max() > 1e-5
    assert_allclose(Categorical(softmax).probabilities.sum(axis=1), 1)
    covariance = np.array([[[2, 0.7], [0.7, 1]]], np.float32)
    covariance[0, 0, 1] = np.nextafter(covariance[0, 0, 1], 1)
    actual = Gaussian([[0, 0]], covariance).covariances[0]
    assert_array_equal(actual, actual.T)


def test_tensors_and_arrow_arrays_are_accepted():
    torch, pa = pytest.importorskip("torch"), pytest.importorskip("pyarrow")
    points = np.array([[1, 2], [0.5, NAN], [3, 1]])
    tensor, expected = (
        torch.tensor(points, requires_grad=True),
        make_model(BIVARIATE).trellis(points),
    )
    model = make_model(Gaussian(torch.tensor(BIVARIATE.means.tolist(), requires_grad=True), [1, 2]))
    table = pa.table({"a": [1, 0.5, 3], "b": [2, None, 1]})
    for sequence in (tensor, tensor.bfloat16(), list(tensor), table, pa.array(points.tolist())):
        assert_array_equal(model.trellis(sequence).scores, expected.scores)
        assert_array_equal(model.batch([sequence] * 2).scores, np.vstack([expected.scores] * 2))
    assert_array_equal(model.batch(tensor[None]).scores, expected.scores)


TABLE = np.random.default_rng(0).normal(size=(12, 4))
FRAME = pd.DataFrame({"level": TABLE[:, 0], "sky": ["sun", "rain"] * 6, "id": [0] * 6 + [1] * 6})


@pytest.mark.parametrize(
    ("sequences", "family"),
    [
        (TABLE, Gaussian),
        (TABLE, GaussianMixture),
        (np.ma.array(TABLE), Gaussian),
        (TABLE[:, :2], BIVARIATE),
        (TABLE[:, :1], UNIVARIATE),
        (TABLE[:, 0], Gaussian),
        (TABLE[:, 0].tolist(), Gaussian),
        (np.ones((9, 3), int), Poisson),
        (np.ones((9, 1), int), None),
        ("abba", None),
        (FRAME[["level"]], Gaussian),
        (FRAME[["level"]], None),
        (FRAME["sky"], None),
        (FRAME["sky"], Categorical(np.eye(2), ["sun", "rain"])),
        (FRAME.groupby("id"), Gaussian),
        (FRAME.groupby("id")["sky"], None),
        (list(FRAME.groupby("id")["level"]), Gaussian),
    ],
)
def test_unwrapped_sequence_error_shows_both_readings(sequences, family):
    with pytest.raises(ValueError, match=r"(?=.*\[X\])(?=.*list\(X\))"):
        sh.fit(sequences, 2, family)


def test_unambiguous_array_is_a_batch():
    assert make_model(UNIVARIATE).batch(TABLE).lengths.tolist() == [4] * 12
    assert make_model(LETTERS).batch(pd.Series(["ab", "bba"])).lengths.tolist() == [2, 3]
    assert sh.initial_model(TABLE.reshape(2, 6, 4), 2, Gaussian).family.n_features == 4


@pytest.mark.parametrize("trainer", ["fit", "baum_welch", "supervised", "online", "shards"])
def test_columns_are_matched_by_name(trainer, tmp_path):
    frame = pd.DataFrame(TABLE[:, :2] * [1, 3], columns=["a", "b"])
    swapped = frame[["b", "a"]]

    def train(*sequences):
        start = make_model(sh.builders.share(BIVARIATE, [0, 1]))
        if trainer == "fit":
            return sh.fit(sequences, 2, Gaussian, restarts=1, max_iter=1, tol=None).model
        if trainer == "supervised":
            return sh.supervised_training(sequences, [[0, 1] * 6] * 2, Gaussian).model
        if trainer == "online":
            list(map((learner := sh.OnlineEM(start)).extend, sequences))
            return learner.model
        data = sh.Shards([s] for s in sequences) if trainer == "shards" else sequences
        return sh.baum_welch(start, data, 1).model

    expected = train(frame.to_numpy(), frame.to_numpy()).trellis(frame).scores
    sh.save(train(frame, swapped), tmp_path / "model")
    model = sh.load(tmp_path / "model")
    for sequence in (frame, swapped, swapped.assign(c=0), frame.to_numpy()):
        assert_allclose(model.trellis(sequence).scores, expected)
    with pytest.raises(ValueError, match=r"columns \['a', 'c'\]; expected \['a', 'b'\]"):
        model.batch([frame.rename(columns={"b": "c"})])
