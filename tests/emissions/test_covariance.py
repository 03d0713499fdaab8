"""Variance floors on badly scaled and degenerate data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import semiring_hmm as sh

pytestmark = [
    pytest.mark.usefixtures("compiled"),
    pytest.mark.filterwarnings("ignore::semiring_hmm.CollapseWarning"),
]
STATES = np.tile(np.repeat([0, 1], 25), 4)
POINTS = np.random.default_rng(0).normal(size=(200, 2)) + np.array([[0, 0], [5, 2]])[STATES]


@pytest.mark.parametrize("covariance_type", ["spherical", "diag", "full"])
@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_each_state_keeps_its_own_variance(covariance_type, scale):
    states = np.arange(90) % 3
    means, deviations = np.array([[10, 20, 1e7], [1, 1, 1e6]])[:, states]
    levels = np.random.default_rng(1).normal(means, deviations) * scale
    fit = sh.supervised_training([levels], [states], sh.Gaussian, covariance_type=covariance_type)
    expected = [levels[states == state].var() for state in range(3)]
    assert_allclose(fit.model.family.covariances.ravel(), expected, rtol=1e-9)


@pytest.mark.parametrize(("covariance_type", "feature_count"), [("diag", 1), ("full", 2)])
@pytest.mark.parametrize(("outlier", "repeats"), [(1e9, 1), (-1e15, 1), (1e9, 110)])
def test_outlier_gets_its_own_state(covariance_type, feature_count, outlier, repeats):
    points = np.tile(POINTS[:, :feature_count], (repeats, 1))
    points[505 % len(points)] = outlier
    options = {"covariance_type": covariance_type, "restarts": 8 if repeats == 1 else 1}
    with pytest.warns(sh.CollapseWarning):
        family = sh.fit([points], 3, sh.Gaussian, tol=1e-3, **options).model.family
    assert_allclose(sorted(family.means[:, 0]), sorted([0, 5, outlier]), rtol=1e-9, atol=0.3)


@pytest.mark.parametrize(
    ("covariance_type", "column"),
    [
        *[(name, np.full(200, level)) for name in ("diag", "full") for level in (0, 0.1)],
        ("full", POINTS.sum(axis=1)),
        ("full", POINTS.astype(np.float32).sum(axis=1)),
        ("full", POINTS[:, 0] * 1e9 + 1e12),
        ("tied", POINTS.sum(axis=1)),
    ],
)
@pytest.mark.parametrize("min_variance", [None, 1e-3])
def test_degenerate_column_leaves_the_fit_unchanged(
    covariance_type, column, min_variance, tmp_path
):
    options = {"covariance_type": covariance_type, "min_variance": min_variance, "restarts": 2}
    table = np.c_[POINTS, column]
    expected, actual = (sh.fit([x], 2, sh.Gaussian, **options) for x in (POINTS, table))
    assert actual.converged and np.diff(actual.log_likelihoods).min() > -1e-7
    sh.save(actual.model, tmp_path / "model")
    for model in (actual.model, sh.load(tmp_path / "model")):
        assert_allclose(model.family.means[:, :2], expected.model.family.means, atol=1e-3)
    posteriors = sh.posteriors(expected.model.trellis(POINTS))
    assert_allclose(sh.posteriors(actual.model.trellis(table)), posteriors, atol=1e-3)


def test_spurious_collapse_ranks_last():
    levels = np.r_[POINTS[:50, 0], [0.5] * 6, POINTS[50:100, 0]].round(1)
    fit = sh.fit([levels], 3, sh.Gaussian, tol=1e-3)
    assert fit.model.family.collapse is None
    assert fit.log_likelihood < max(fit.restarts)


def test_min_variance_bounds_every_direction():
    table = np.c_[POINTS[:, 0], POINTS[:, 0] + POINTS[:, 1] / 100]
    fit = sh.fit([table], 1, sh.Gaussian, covariance_type="full", min_variance=0.5, restarts=1)
    expected = np.maximum(np.linalg.eigvalsh(np.cov(table.T, ddof=0)), 0.5)
    assert_allclose(np.linalg.eigvalsh(fit.model.family.covariances[0]), expected)


@pytest.mark.parametrize("covariance_type", ["diag", "full"])
def test_floor_respects_frozen_and_tied_covariances(covariance_type):
    covariances = np.ones((3, 1, 1) if covariance_type == "full" else (3, 1))
    family = sh.Gaussian([0, 1e6, 2e6], covariances, covariance_type)
    model = sh.HMM.from_arrays([1 / 3] * 3, np.full((3, 3), 1 / 3), family)
    options = {"frozen": [("covariances", 2)], "tied": [[("covariances", s) for s in (0, 1)]]}
    fit = sh.baum_welch(model, [[0, 0, 1e6, 1e6, 2e6]], 3, None, **options)
    first, second, third = fit.model.family.covariances.ravel()
    assert first == second < 1e-9 and third == 1
    assert np.diff(fit.log_likelihoods).min() >= 0
