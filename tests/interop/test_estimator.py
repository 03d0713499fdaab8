import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import semiring_hmm as sh
from semiring_hmm import interop

pytest.importorskip("sklearn")
from sklearn import clone, config_context
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

TRUTH = sh.HMM.from_arrays([0.9, 0.1], [[0.8, 0.2], [0.3, 0.7]], sh.Gaussian([0, 5], [1, 1]))
LENGTHS = [30, 10, 25, 15]
SEQUENCES = [TRUTH.sample(length, seed).observations for seed, length in enumerate(LENGTHS)]
X, ROWS = np.vstack(SEQUENCES), interop.row_index(LENGTHS)
FIXED = interop.HMMEstimator(init=TRUTH, n_iter=0)


def make_estimator(*arguments, **options):
    settings = {"n_init": 1, "n_iter": 4, "tol": None, "random_state": 0}
    return interop.HMMEstimator(*arguments, **settings | options)


def test_every_method_agrees_with_hmmlearn():
    pytest.importorskip("hmmlearn")
    estimator = make_estimator(2).fit(X, LENGTHS)
    reference = interop.to_hmmlearn(estimator.model_)
    assert estimator.score(X, LENGTHS) == pytest.approx(reference.score(X, LENGTHS))
    assert estimator.score(X, lengths=ROWS) == pytest.approx(estimator.log_likelihoods_[-1])
    assert estimator.score(X) == pytest.approx(reference.score(X))
    assert estimator.decode(X, LENGTHS)[0] == pytest.approx(reference.decode(X, LENGTHS)[0])
    assert_array_equal(estimator.predict(X, LENGTHS), reference.predict(X, LENGTHS))
    assert_allclose(
        estimator.predict_proba(X, LENGTHS), reference.predict_proba(X, LENGTHS), atol=1e-10
    )
    assert_array_equal(estimator.transmat_, reference.transmat_)
    assert_array_equal(estimator.startprob_, reference.startprob_)


@pytest.mark.parametrize(
    ("emissions", "data", "options"),
    [
        ("gaussian", np.c_[X, X[::-1]], {"covariance_type": "tied"}),
        ("gmm", X, {"n_mix": 2, "min_variance": 0.01}),
        ("categorical", np.where(X > 2, "high", "low"), {}),
        ("poisson", np.abs(X).astype(int), {}),
        ("multinomial", np.c_[X > 2, X <= 2] * 3, {"n_trials": 3}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_family_fits_clones_and_samples(emissions, data, options):
    fitted = make_estimator(2, emissions, **options).fit(data, lengths=LENGTHS)
    assert clone(fitted).fit(data, ROWS).log_likelihoods_ == fitted.log_likelihoods_
    sampled, states = fitted.sample(6, np.random.RandomState(0))
    assert (sampled.shape, states.shape) == ((6, data.shape[1]), (6,))
    assert pickle.loads(pickle.dumps(fitted)).score(sampled) == fitted.score(sampled) > -np.inf


def test_pipeline_forwards_lengths():
    pipeline = make_pipeline(StandardScaler(), make_estimator(2)).fit(X, LENGTHS)
    scaled = pipeline[0].transform(X)
    expected = make_estimator(2).fit(scaled, LENGTHS)
    assert pipeline.score(X, LENGTHS) == expected.score(scaled, LENGTHS) != expected.score(scaled)
    assert_array_equal(
        pipeline.predict_proba(X, lengths=LENGTHS), expected.predict_proba(scaled, ROWS)
    )


def test_grid_search_over_a_pipeline_finds_two_states():
    pipeline = make_pipeline(StandardScaler(), make_estimator())
    search = GridSearchCV(pipeline, {"hmmestimator__n_components": [1, 2]}, cv=GroupKFold(2))
    assert search.fit(X, ROWS, groups=ROWS[:, 0]).best_estimator_[-1].n_components == 2


def test_folds_keep_sequence_boundaries():
    expected = sh.log_likelihood(TRUTH.batch(SEQUENCES))
    scores = cross_val_score(FIXED, X, ROWS, groups=ROWS[:, 0], cv=GroupKFold(2))
    assert sorted(scores) == pytest.approx(sorted([expected[:2].sum(), expected[2:].sum()]))
    with config_context(enable_metadata_routing=True):
        routed = clone(FIXED).set_fit_request(lengths=True).set_score_request(lengths=True)
        params = {"lengths": ROWS, "groups": ROWS[:, 0]}
        assert_array_equal(cross_val_score(routed, X, params=params, cv=GroupKFold(2)), scores)


def test_contiguous_chunk_is_scored_as_a_sequence():
    scores = cross_val_score(FIXED, X, interop.row_index([80]), cv=TimeSeriesSplit(3))
    assert_allclose(scores, sh.log_likelihood(TRUTH.batch(np.split(X, 4)[1:])))


def test_invalid_split_raises_value_error():
    with pytest.raises(ValueError, match=r"shuffled or have a gap; split\s+with GroupKFold"):
        cross_val_score(FIXED, X, ROWS, cv=KFold(2, shuffle=True, random_state=0))
    with pytest.raises(ValueError, match=r"lengths sum to 80, but X has 40 rows; .* row_index"):
        cross_val_score(FIXED, X, params={"lengths": LENGTHS}, cv=2)
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        cross_val_score(FIXED, X, LENGTHS, cv=2)


def test_missing_values_and_column_names():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"level": X[:, 0], "lagged": np.r_[np.nan, X[:-1, 0]]})
    fitted = make_estimator(2).fit(frame)
    with pytest.raises(ValueError, match="feature names"):
        fitted.predict(frame[["lagged", "level"]])
    fixed = clone(FIXED).fit(X)
    assert fixed.score(np.ma.masked_greater(X, 6)) == fixed.score(np.where(X > 6, np.nan, X))


def test_reaching_n_iter_warns_once():
    with pytest.warns(ConvergenceWarning) as records:
        assert not make_estimator(2, n_iter=1, tol=0).fit(X).converged_
    assert len(records) == 1


def test_assignment_and_edits_in_place_take_effect():
    estimator = clone(FIXED).fit(X)
    assert estimator.transmat_.shape == (2, 2) and estimator.model_ is estimator.model_
    estimator.transmat_[:] = 0.5
    estimator.startprob_ = [0.2, 0.8]
    estimator.means_[1] = 4
    estimator.covars_[0] *= 3
    expected = sh.HMM.from_arrays([0.2, 0.8], np.full((2, 2), 0.5), sh.Gaussian([0, 4], [3, 1]))
    for model in (estimator, pickle.loads(pickle.dumps(estimator))):
        assert model.score(X) == pytest.approx(sh.log_likelihood(expected.trellis(X)))
    assert_array_equal(estimator.model_.family.means, [[0], [4]])
    assert_array_equal(estimator.fit(X).means_, TRUTH.family.means)


def test_assignment_keeps_state_names_symbols_and_end():
    rows = {sh.START: {"a": 1}, "a": {"a": 0.5, "b": 0.5}, "b": {"b": 0.5, sh.END: 0.5}}
    model = sh.HMM(rows, {"a": {"x": 1, "y": 0}, "b": {"y": 1}})
    estimator = interop.HMMEstimator(init=model, n_iter=0).fit([["x"], ["y"]])
    estimator.transmat_[0], estimator.emissionprob_[0] = [0.75, 0.25], [0.5, 0.5]
    assert estimator.score([["x"], ["y"]]) == pytest.approx(np.log(0.5 * 0.25 * 0.5))
    assert estimator.model_.states == ("a", "b") and not hasattr(estimator, "means_")


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("transmat_", np.ones((2, 2)), "sum"),
        ("startprob_", [1, 0, 0], r"startprob_ .*shape \(2"),
        ("emissionprob_", np.eye(2), "emissionprob_ is set, but the emissions are Gaussian"),
        ("covars_", [[[2, 1], [1, 2]]] * 2, "not diag"),
    ],
)
def test_invalid_attribute_raises_value_error(name, values, message):
    estimator = make_estimator(2).fit(np.c_[X, X[::-1]])
    setattr(estimator, name, values)
    with pytest.raises(ValueError, match=message):
        estimator.score(np.c_[X, X])


def test_partly_assigned_estimator_names_missing_attributes():
    estimator = make_estimator(2)
    estimator.means_ = [[0], [5]]
    with pytest.raises(NotFittedError, match="set startprob_, transmat_, covars_"):
        estimator.predict(X)
    with pytest.warns(UserWarning, match="fit replaces the assigned means_"):
        estimator.fit(X)


def test_targets_are_ignored():
    expected = make_estimator(2).fit(X, LENGTHS).log_likelihoods_
    assert make_estimator(2).fit(X, X[:, 0] > 2, lengths=LENGTHS).log_likelihoods_ == expected
    fixed = clone(FIXED).fit(X)
    assert fixed.score(X, np.arange(80) % 3) == fixed.score(X) != fixed.score(X, [1] * 80)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learn_estimator_checks():
    results = check_estimator(make_estimator(2, n_iter=2), on_fail=None, on_skip=None)
    failures = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    # A row's state depends on its neighbours.
    assert set(failures) <= {
        "check_methods_sample_order_invariance",
        "check_methods_subset_invariance",
    }, failures
    assert len(results) >= 40


def test_invalid_input_raises_value_error():
    with pytest.raises(NotFittedError):
        make_estimator().predict(X)
    for estimator, arguments, message in [
        (make_estimator(2, "normal"), (X,), "emissions must be one of"),
        (make_estimator(3, init=TRUTH), (X,), "n_components is 3, and init has 2"),
        (make_estimator(0), (X,), "n_components must be"),
        (make_estimator(n_init=0), (X,), "n_init must be"),
        (make_estimator(), (X, [80, 0]), "must be positive, not 0"),
        (make_estimator(), (X, [40.0, 40.0]), "integers"),
        (make_estimator(), (X, np.c_[X, X]), "expected lengths or a row_index"),
    ]:
        with pytest.raises(ValueError, match=message):
            estimator.fit(*arguments)
