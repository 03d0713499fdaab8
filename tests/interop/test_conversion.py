import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm import builders, emissions
from semiring_hmm.interop import from_hmmlearn, to_hmmlearn

hmm = pytest.importorskip("hmmlearn.hmm")
RNG, LENGTHS = np.random.default_rng(0), [40, 20]
POINTS = RNG.normal(size=(60, 3)) + 4 * RNG.integers(2, size=(60, 1))
COVARIANCE_TYPES = ["spherical", "diag", "full", "tied"]
CASES = {
    "categorical": (hmm.CategoricalHMM, {}, RNG.integers(4, size=(60, 1))),
    "poisson": (hmm.PoissonHMM, {}, RNG.poisson(3, (60, 2))),
    "multinomial": (hmm.MultinomialHMM, {"n_trials": 5}, RNG.multinomial(5, [0.2, 0.3, 0.5], 60)),
    "any trials": (hmm.MultinomialHMM, {}, RNG.poisson(3, (60, 2))),
    **{k: (hmm.GaussianHMM, {"covariance_type": k}, POINTS) for k in COVARIANCE_TYPES},
    **{
        f"{k} mixture": (hmm.GMMHMM, {"covariance_type": k, "n_mix": 2}, POINTS)
        for k in COVARIANCE_TYPES
    },
}


@pytest.fixture(scope="module", autouse=True)
def limit_threads():
    """hmmlearn's k-means spends most of its time waiting for OpenMP threads on data this small."""
    with pytest.importorskip("threadpoolctl").threadpool_limits(1):
        yield


@pytest.mark.parametrize("case", CASES)
def test_round_trip_keeps_scores_and_posteriors(case):
    model_type, options, data = CASES[case]
    original = model_type(2, n_iter=2, random_state=0, **options).fit(data, LENGTHS)
    model = from_hmmlearn(original)
    batch, round_trip = model.batch([data[:40], data[40:]]), to_hmmlearn(model, n_iter=1)
    if case == "any trials":
        round_trip.n_trials = data.sum(axis=1)
    score, posteriors = original.score_samples(data, LENGTHS)
    assert sh.log_likelihood(batch).sum() == pytest.approx(score, abs=1e-9)
    assert_allclose(np.vstack(sh.posteriors(batch)), posteriors, atol=1e-9)
    assert type(round_trip) is model_type
    assert round_trip.score(data, LENGTHS) == score
    assert round_trip.fit(data, LENGTHS).monitor_.history[0] == pytest.approx(score)


@pytest.mark.parametrize(("symbols", "codes"), [("yx", [0, 0, 1]), ([3, 1], [3, 3, 1])])
def test_integer_symbols_keep_their_meaning_and_others_are_numbered(symbols, codes):
    rows = {"b": dict(zip(symbols, [0.9, 0.1], strict=True)), "a": dict.fromkeys(symbols, 0.5)}
    model = builders.left_to_right(rows, end=False)
    expected = sh.log_likelihood(model.trellis([symbols[0], *symbols]))
    assert to_hmmlearn(model).score(np.c_[codes]) == pytest.approx(expected)


def test_converted_model_can_sample():
    model = builders.left_to_right(sh.Gaussian([[0, 1]] * 3, [1, 2, 3]), end=False)
    assert to_hmmlearn(model).sample(4)[0].shape == (4, 2)


@pytest.mark.parametrize(
    ("convert", "model", "message"),
    [
        (from_hmmlearn, hmm.GaussianHMM(2), "not fitted: it has no means_"),
        (from_hmmlearn, type("Own", (hmm.PoissonHMM,), {})(), "not Own"),
        (to_hmmlearn, hmm.GaussianHMM(2), "expected an HMM"),
        (to_hmmlearn, builders.left_to_right([[1]]), "no END"),
        (to_hmmlearn, builders.profile([{"A": 1}]), "silent states, such as 'D1'"),
        (to_hmmlearn, builders.left_to_right({0: {-1: 1}}, end=False), "negative symbols"),
        (
            to_hmmlearn,
            builders.left_to_right(emissions.Independent([emissions.Poisson([1])]), end=False),
            "no counterpart of Independent",
        ),
    ],
)
def test_unconvertible_model_raises_value_error(convert, model, message):
    with pytest.raises(ValueError, match=message):
        convert(model)


def test_missing_library_error_names_the_extra():
    script = """
import sys
sys.modules.update(torch=None, sklearn=None, hmmlearn=None)
from semiring_hmm import interop
for use in "log_partition", "HMMEstimator", "from_hmmlearn":
    try:
        getattr(interop, use)(None)
    except ImportError as error:
        print(error)
"""
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    for extra in "torch", "sklearn", "hmmlearn":
        assert f".[{extra}]" in out.stdout
