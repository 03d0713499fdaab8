import warnings

import numpy as np
import pytest
from engine_oracle import dense_model, random_model, random_symbols
from fixtures import CASINO
from numpy.testing import assert_allclose

import semiring_hmm as sh

ARCS = [0.6, 0.4], [[0.9, 0.1], [0.2, 0.8]]
GAUSSIAN = sh.HMM.from_arrays(*ARCS, sh.Gaussian([0, 3], [1, 2]))
CATEGORICAL = sh.HMM.from_arrays(*ARCS, [[0.5, 0.3, 0.2], [0.1, 0.2, 0.7]])


def sample_sequences(model, count=4, length=15):
    return [sample.observations for sample in model.sample_many(count, length, seed=0)]


def flatten_parameters(model):
    return np.concatenate([model.graph.weights, *map(np.ravel, model.family.parameters.values())])


def assert_fits_close(first, second):
    assert_allclose(
        flatten_parameters(first.model), flatten_parameters(second.model), rtol=1e-9, atol=1e-13
    )
    assert_allclose(first.log_likelihoods, second.log_likelihoods, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("model", [GAUSSIAN, CATEGORICAL])
def test_weight_equals_repetition(model):
    a, b, c, _ = sample_sequences(model)
    assert_fits_close(
        sh.baum_welch(model, [a, b, c], 3, None, weights=[2, 0, 1]),
        sh.baum_welch(model, [a, a, c], 3, None),
    )


def test_history_has_each_models_log_likelihood():
    data, models = sample_sequences(CATEGORICAL), [CATEGORICAL]
    fit = sh.baum_welch(CATEGORICAL, data, 3, None, callback=lambda fit: models.append(fit.model))
    assert_allclose(fit.log_likelihoods, [sh.log_likelihood(m.batch(data)).sum() for m in models])


def test_converged_requires_meeting_tol():
    data = sample_sequences(GAUSSIAN)
    assert sh.baum_welch(GAUSSIAN, data).converged
    assert not sh.baum_welch(GAUSSIAN, data, max_iter=2).converged
    assert not sh.baum_welch(GAUSSIAN, data, 60, tol=None).converged
    stopped = sh.baum_welch(GAUSSIAN, data, callback=lambda fit: fit.n_iter == 2)
    assert (stopped.n_iter, stopped.converged) == (2, False)


def test_fit_warns_only_when_it_stops_at_max_iter():
    data, options = sample_sequences(CATEGORICAL), {"restarts": 1, "max_iter": 2}
    with pytest.warns(sh.ConvergenceWarning, match="stopped at max_iter=2"):
        assert "stopped at max_iter" in repr(sh.fit(data, 2, **options))
    with warnings.catch_warnings(action="error"):
        assert sh.fit(data, 2, tol=None, **options).reached_max_iter
        assert not sh.fit(data, 2, tol=1e3, **options).reached_max_iter
        assert not sh.fit(data, 2, callback=lambda fit: True, **options).reached_max_iter


def test_viterbi_training_counts_the_best_paths():
    data = sample_sequences(CATEGORICAL)
    paths = sh.viterbi(CATEGORICAL.batch(data))
    fit = sh.viterbi_training(CATEGORICAL, data, 1, None)
    expected = sh.supervised_training(data, paths, smoothing=0, states=CATEGORICAL)
    assert_allclose(flatten_parameters(fit.model), flatten_parameters(expected.model))
    assert fit.log_likelihoods[0] == pytest.approx(sum(path.log_prob for path in paths))


def test_partial_labels_restrict_the_counts():
    data, labels = sample_sequences(CATEGORICAL, 2), [{0: 1, 7: 0}, None]
    counts = sh.expected_counts(CATEGORICAL.batch(data).allow(labels))
    fit = sh.baum_welch(CATEGORICAL, data, 1, None, labels=labels)
    rows = counts.statistics / counts.statistics.sum(axis=1, keepdims=True)
    assert_allclose(fit.model.family.probabilities, rows)
    assert fit.log_likelihoods[0] == pytest.approx(counts.log_likelihood)


def test_prior_adds_pseudocounts():
    data = sample_sequences(CATEGORICAL)
    row = sh.expected_counts(CATEGORICAL.batch(data)).transitions[0]
    model = sh.baum_welch(CATEGORICAL, data, 1, None, transition_prior={0: {1: 4}}).model
    assert model.transitions[0][1] == pytest.approx((row[1] + 3) / (row[0] + row[1] + 3))


def test_single_parameters_stay_frozen():
    frozen = ["start", ("transitions", 0, 1), ("emissions", 1, 2)]
    fit = sh.baum_welch(CATEGORICAL, sample_sequences(CATEGORICAL), 5, None, frozen=frozen)
    model = fit.model
    assert (model.transitions[sh.START][0], model.transitions[0][1]) == (0.6, 0.1)
    assert model.emissions[1][2] == 0.7 and model.emissions[1][0] != 0.1
    assert sum(model.emissions[1].values()) == pytest.approx(1)
    assert fit.n_parameters == 4
    assert np.diff(fit.log_likelihoods).min() >= 0


def test_tied_parameters_pool_their_counts():
    data = sample_sequences(GAUSSIAN)
    tied = [[("transitions", 0, 0), ("transitions", 1, 1)], [("covariances", s) for s in (0, 1)]]
    model = sh.baum_welch(GAUSSIAN, data, 1, None, tied=tied).model
    counts = sh.expected_counts(GAUSSIAN.batch(data))
    self_loops = (counts.transitions[0][0] + counts.transitions[1][1]) / (4 * 14)
    assert model.transitions[0][0] == model.transitions[1][1] == pytest.approx(self_loops)
    assert_allclose(model.family.covariances, counts.statistics.scatter.sum() / (4 * 15))


def test_information_criteria():
    fit = sh.baum_welch(GAUSSIAN, [[0.1, np.nan, 3, 2.5, -1, 4]], 1, None)
    assert (fit.n_parameters, fit.n_observations) == (7, 5)
    assert fit.aic == pytest.approx(14 - 2 * fit.log_likelihood)
    assert fit.bic == pytest.approx(7 * np.log(5) - 2 * fit.log_likelihood)


def test_restarts_are_seeded_and_keep_the_best():
    first, again, other = (
        sh.fit(sample_sequences(CATEGORICAL), 3, max_iter=5, tol=None, seed=seed)
        for seed in (1, 1, 2)
    )
    assert first.restarts == pytest.approx(again.restarts, rel=1e-12) != other.restarts
    assert len(set(first.restarts)) == 8
    assert first.log_likelihood == max(first.restarts)


def test_keyboard_interrupt_holds_the_last_complete_step():
    def interrupt(fit):
        if fit.n_iter == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        sh.baum_welch(CATEGORICAL, sample_sequences(CATEGORICAL), callback=interrupt)
    assert_fits_close(
        caught.value.fit, sh.baum_welch(CATEGORICAL, sample_sequences(CATEGORICAL), 2, None)
    )


@pytest.mark.parametrize("progress", [True, False, None])
def test_short_fit_shows_progress_only_on_request(progress, capsys):
    sh.baum_welch(CATEGORICAL, sample_sequences(CATEGORICAL), 3, None, progress=progress)
    assert ("3/3" in capsys.readouterr().err) == bool(progress)


@pytest.mark.parametrize("is_unbounded", [False, True])
def test_online_em_finds_the_true_parameters(is_unbounded, compiled):
    learner = sh.OnlineEM(
        sh.HMM.from_arrays([0.5] * 2, [[0.5] * 2] * 2, sh.Gaussian([1, 2], [4, 4]))
    )
    for chunk in np.split(GAUSSIAN.sample(30_000, seed=0).observations, 300):
        learner.extend(chunk) if is_unbounded else learner.update([chunk])
    assert_allclose(learner.model.family.means.ravel(), [0, 3], atol=0.1)
    assert learner.model.transitions[0][1] == pytest.approx(0.1, abs=0.02)


def test_extend_conditions_on_earlier_chunks():
    learner, data = (
        sh.OnlineEM(CATEGORICAL, frozen=["start", "transitions", "emissions"]),
        sample_sequences(CATEGORICAL),
    )
    expected = sh.log_likelihood(CATEGORICAL.trellis(np.concatenate(data)))
    assert sum(map(learner.extend, data)) == pytest.approx(expected)


def generate_small_problems():
    rng = np.random.default_rng(0)
    for _ in range(25):
        model = random_model(
            rng, int(rng.integers(1, 5)), int(rng.integers(3)), end=rng.random() < 0.5
        )
        data = [random_symbols(rng, int(rng.integers(6))) for _ in range(5)]
        data = [x for x in data if sh.log_likelihood(model.trellis(x)) > -np.inf]
        if data:
            yield model, data, {"weights": rng.uniform(0.5, 2, len(data))}
    yield dense_model(rng, 11), [rng.integers(4, size=9)], {"labels": [{2: 3}]}
    yield GAUSSIAN, [[0, np.nan, 4, 1], [], [2, 5, -1]], {}
    separated = sh.HMM.from_arrays([0.5, 0.5], np.eye(2), sh.Gaussian([0, 50], [1, 1]))
    yield separated, [[0, 1, 50, 51, 49]], {"frozen": ["covariances"]}  # far outside float range


def test_reused_e_step_plan_gives_equal_results():
    reused = [
        sh.baum_welch(m, data, 4, None, **options) for m, data, options in generate_small_problems()
    ]
    for fit, (model, data, options) in zip(reused, generate_small_problems(), strict=True):
        # Each item of a schedule gets a new plan.
        schedule = [sh.semirings.PROBABILITY] * 5
        assert_fits_close(fit, sh.baum_welch(model, data, 4, None, semiring=schedule, **options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_iter": -1}, "max_iter"),
        ({"tol": float("nan")}, "tol"),
        ({"weights": [1, -1]}, "sequence 1"),
        ({"frozen": ["means"]}, "cannot freeze or tie 'means'"),
        ({"frozen": [("transitions", "fair", "nowhere")]}, "nowhere"),
        ({"tied": [["start"]]}, "two or more"),
        ({"transition_prior": 0}, "positive"),
        ({"executor": 4}, "executor is 4"),
        ({"labels": [{0: "nowhere"}, None]}, "nowhere"),
    ],
)
def test_invalid_option_raises_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        sh.baum_welch(CASINO, [[CASINO.symbols[0]] * 2] * 2, **options)


def test_no_path_error_reports_the_original_index():
    model = sh.HMM.from_arrays([1], [[1]], [[1, 0]])
    with pytest.raises(sh.NoPathError, match="sequence 2"):
        sh.baum_welch(model, [[1], [0], [0, 1]], weights=[0, 1, 1])
