"""Each family against scipy, on both routes, with missing values and at the limits of its range."""

import copy
import math
import pickle
from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import semiring_hmm as sh
from semiring_hmm.backends import PYTHON, Kernel
from semiring_hmm.emissions import (
    Categorical,
    Gaussian,
    GaussianMixture,
    Independent,
    Multinomial,
    Poisson,
    kernels,
)

NAN = np.nan
MEANS = np.array([[0.0, 1.0, -2.0], [3.0, -1.0, 0.5]])
FULL = np.array([[[2, 0.5, 0.2], [0.5, 1, -0.3], [0.2, -0.3, 1.5]], np.eye(3) + 0.7])
COVARIANCES = {
    "spherical": [0.5, 2],
    "diag": [[1, 2, 3], [0.5, 0.2, 1]],
    "full": FULL,
    "tied": FULL[0],
}
FAMILIES = {
    **{
        covariance_type: Gaussian(MEANS, values, covariance_type)
        for covariance_type, values in COVARIANCES.items()
    },
    "poisson": Poisson([[1, 20], [4, 2000]]),
    "multinomial": Multinomial([[0.2, 0.8, 0], [0.3, 0.3, 0.4]], 7),
    "mixture": GaussianMixture([[0.3, 0.7], [0.5, 0.5]], [MEANS, MEANS + 9], [FULL, FULL[::-1]]),
    "categorical": Categorical([[0.2, 0.8], [0.9, 0.1]], "ab"),
}
FAMILIES["product"] = Independent([FAMILIES[name] for name in ("diag", "categorical", "poisson")])


@pytest.fixture(params=["uncompiled", "compiled"])
def route(request, monkeypatch):
    for name in ("_SCORE_KERNEL", "_SUM_KERNEL", "_MIX_KERNEL"):
        if request.param == "uncompiled":
            monkeypatch.setattr(
                kernels, name, Kernel(getattr(kernels, name).function, backend=PYTHON)
            )
    if request.param == "compiled":
        request.getfixturevalue("compiled")


def compute_scores(family, sequence):
    return family.compute_log_scores(family.encode(sequence)[0])


def compute_normal_log_density(x, mean, covariance):
    """With missing features integrated out."""
    seen = ~np.isnan(x)
    if not seen.any():
        return 0.0
    return stats.multivariate_normal.logpdf(x[seen], mean[seen], covariance[np.ix_(seen, seen)])


def make_incomplete_points(count=45):
    rng = np.random.default_rng(0)
    points = rng.normal(0, 3, (count, 3))
    points[rng.random(points.shape) < 0.25] = NAN
    points[7] = NAN
    return points


@pytest.mark.parametrize("covariance_type", COVARIANCES)
def test_gaussian(covariance_type, route):
    family, points = FAMILIES[covariance_type], make_incomplete_points()
    pairs = list(zip(MEANS, family.full_covariances, strict=True))
    assert_allclose(
        compute_scores(family, points),
        [[compute_normal_log_density(x, *p) for p in pairs] for x in points],
    )


def test_mixture(route):
    family, points = FAMILIES["mixture"], np.vstack([make_incomplete_points(), [1e5, 0, 0]])
    parts = [
        [
            [
                compute_normal_log_density(x, family.means[s, c], family.covariances[s, c])
                for c in (0, 1)
            ]
            for s in (0, 1)
        ]
        for x in points
    ]
    actual = compute_scores(family, points)
    assert_allclose(actual, special.logsumexp(parts, 2, family.weights), atol=1e-15)
    assert actual[7].tolist() == [0, 0]


def test_zero_weight_component_is_ignored(route):
    family = GaussianMixture([[1, 0]], [[0, 500]], [[1, 1]])
    assert_allclose(compute_scores(family, [500, 1e200]), [[stats.norm.logpdf(500)], [-np.inf]])


def test_poisson(route):
    rates, counts = [0, 0.5, 1030, 1e9], np.array([0, 1, 5, 1023, 1024, 1025, 10**6, 10**9])
    expected = stats.poisson.logpmf(counts[:, None], rates)
    assert_allclose(compute_scores(Poisson(rates), counts), expected, rtol=1e-11, atol=1e-5)
    assert_allclose(
        compute_scores(Poisson(rates), counts)[:6], expected[:6], rtol=1e-12, atol=1e-11
    )
    actual = compute_scores(FAMILIES["poisson"], [[NAN, 3], sh.MISSING])
    assert_allclose(actual, [stats.poisson.logpmf(3, [20, 2000]), [0, 0]])


def compute_log_factorial(count):
    """By Stirling's series in Decimal arithmetic, where a float would lose the last digits."""
    if count < 1000:
        return Decimal(math.factorial(count)).ln()
    count = Decimal(count)
    series = 1 / (12 * count) - 1 / (360 * count**3)
    return count * count.ln() - count + (Decimal(math.tau) * count).ln() / 2 + series


def test_poisson_has_no_cancellation_at_large_counts(route):
    count = int(1e15 + 1e15**0.5)
    assert compute_scores(Poisson([1e15]), [count]).item() == pytest.approx(-18.688327, abs=1e-6)
    rates = [3.0, 7e4, 1e9, 1.3e9, 1e15]
    counts = [0, 2, 65_535, 65_536, 70_100, 10**9 + 12_345, 1_100_000_000, count, 2**53]
    with localcontext(prec=50):
        expected = [
            [float(x * r.ln() - r - compute_log_factorial(x)) for r in map(Decimal, rates)]
            for x in counts
        ]
    assert_allclose(compute_scores(Poisson(rates), counts), expected, rtol=1e-12, atol=1e-9)
    actual = compute_scores(Poisson([[1e15, 3], [1e15, 0]]), [[count, 2], [count, NAN], [count, 0]])
    assert_allclose(
        actual - expected[7][4], [[expected[1][0], -np.inf], [0, 0], [-3, 0]], atol=1e-9
    )


@pytest.mark.parametrize("trials", [10**6, 10**10, 10**15])
def test_multinomial_has_no_cancellation_at_large_counts(route, trials):
    offset, probabilities = math.isqrt(trials), ["0.3", "0.7"]
    counts = [trials * 3 // 10 + offset, trials * 7 // 10 - offset]
    with localcontext(prec=50):
        pairs = zip(counts, map(Decimal, probabilities), strict=True)
        terms = sum(x * p.ln() - compute_log_factorial(x) for x, p in pairs)
        expected = float(compute_log_factorial(trials) + terms)
    actual = compute_scores(Multinomial([[0.3, 0.7, 0], [1, 0, 0]]), [[*counts, 0], [trials, 0, 0]])
    assert_allclose(actual[:, 0], [expected, trials * math.log(0.3)], rtol=1e-9)
    assert_allclose(actual[:, 1], [-np.inf, 0], atol=1e-9)


def test_multinomial(route):
    rows, counts = FAMILIES["multinomial"].probabilities, [[1, 2, 0], [0, 0, 0], [900, 2000, 1]]
    expected = [[stats.multinomial.logpmf(x, sum(x), row) for row in rows] for x in counts]
    assert_allclose(
        compute_scores(Multinomial(rows), [*counts, None]), [*expected, [0, 0]], atol=1e-12
    )


def test_independent_sums_log_densities():
    rows = [(0.5, 1, NAN, "b", 2, 30), (0, 0, 0, sh.MISSING, 0, None), sh.MISSING]
    expected = (
        compute_scores(FAMILIES["diag"], [(0.5, 1, NAN), (0, 0, 0), None])
        + compute_scores(FAMILIES["categorical"], ["b", sh.MISSING, sh.MISSING])
        + compute_scores(FAMILIES["poisson"], [(2, 30), (0, NAN), None])
    )
    assert_allclose(compute_scores(FAMILIES["product"], rows), expected)
    nested = Independent([Independent(FAMILIES["product"].parts[:2]), FAMILIES["poisson"]])
    assert_allclose(compute_scores(nested, rows), expected)


@pytest.mark.parametrize("covariance_type", ["diag", "full"])
def test_moments_are_accurate_at_large_offsets(covariance_type, route):
    rng = np.random.default_rng(1)
    points, posteriors = (1e9 + rng.normal(size=(300, 3)), rng.dirichlet([1, 1], 300))
    family = FAMILIES[covariance_type]
    halves = [family.statistics(points[rows], posteriors[rows]) for rows in (np.s_[:9], np.s_[9:])]
    actual = family.update(halves[0] + halves[1])
    for state, weights in enumerate(posteriors.T):
        expected = np.cov((points - 1e9).T, aweights=weights, ddof=0)
        expected = expected if covariance_type == "full" else np.diag(expected)
        assert_allclose(actual.covariances[state], expected, atol=1e-6)
        assert_allclose(actual.means[state] - 1e9, np.average(points - 1e9, 0, weights), atol=1e-6)


@pytest.mark.parametrize("name", FAMILIES)
def test_update_recovers_sampled_parameters(name, compiled):
    family, rng = FAMILIES[name], np.random.default_rng(2)
    states = rng.integers(2, size=30_000)
    observations = family.encode(family.sample(states, rng))[0]
    actual = family.update(family.compute_statistics(observations, np.eye(2)[states]))
    for parameter, values in family.parameters.items():
        assert_allclose(actual.parameters[parameter], values, rtol=0.05, atol=0.06)


@pytest.mark.parametrize("name", FAMILIES)
def test_expected_or_empty_statistics_keep_parameters(name):
    family = FAMILIES[name]
    empty = family.compute_statistics(family.encode([sh.MISSING])[0], np.ones((1, 2)))
    for statistics in (family.compute_expected_statistics(3), empty, empty + empty * 0.5):
        for parameter, values in family.update(statistics).parameters.items():
            assert_allclose(values, family.parameters[parameter], atol=1e-14)
            assert not values.flags.writeable


@pytest.mark.parametrize("name", [*FAMILIES, "shared"])
def test_family_and_its_copies_are_equal_and_immutable(name):
    family = FAMILIES.get(name) or sh.builders.share(FAMILIES["full"], [1, 0])
    sequence = family.sample(np.array([0, 1, 1]), np.random.default_rng(0))
    expected = compute_scores(family, sequence)
    copies = [pickle.loads(pickle.dumps(family, 4)), copy.copy(family), copy.deepcopy(family)]
    for duplicate in [family, *copies]:
        assert_array_equal(compute_scores(duplicate, sequence), expected)
        for parameter, values in duplicate.parameters.items():
            with pytest.raises(ValueError, match="read-only"):
                values[...] = 1
            with pytest.raises(AttributeError, match="immutable"):
                setattr(duplicate, parameter, values + 1)
        with pytest.raises(AttributeError, match="immutable"):
            del duplicate.n_states


@pytest.mark.parametrize("name", FAMILIES)
def test_em_with_missing_values_is_monotonic(name, compiled):
    model = sh.HMM.from_arrays([0.5, 0.5], [[0.8, 0.2], [0.3, 0.7]], FAMILIES[name])
    rng = np.random.default_rng(3)
    table = model.sample(300, rng).observations.astype(object)
    table[rng.random(len(table)) < 0.1] = sh.MISSING
    if name != "multinomial":
        table[rng.random(table.shape) < 0.2] = sh.MISSING
    fit = sh.baum_welch(model, [table[:100], table[100:]], 8, None)
    assert np.diff(fit.log_likelihoods).min() > -1e-9
    assert fit.log_likelihood > fit.log_likelihoods[0]
    assert fit.n_observations == (table != sh.MISSING).reshape(300, -1).any(axis=1).sum()
