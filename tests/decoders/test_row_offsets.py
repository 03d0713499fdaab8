"""A constant added to a row of scores changes no posterior, and so no decoder's result."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm import decoders

DECODERS = {
    "viterbi": decoders.viterbi,
    "posterior": decoders.posterior,
    "posterior_viterbi": decoders.posterior_viterbi,
    "max_accuracy": decoders.max_accuracy,
    "hybrid": decoders.hybrid,
    "risk": partial(decoders.risk, pointwise=1, joint=2, prior_pointwise=0.3, prior=0.2),
    "k_segments": partial(decoders.k_segments, k=3),
    "minimum_risk": decoders.minimum_risk,
    "beam": partial(decoders.beam, width=2, threshold=6),
    "best_labelling": partial(decoders.best_labelling, labels=lambda state: state % 2),
    "diverse_m_best": partial(decoders.diverse_m_best, m=3),
    "sample": partial(decoders.sample, seed=0),
    "samples": partial(decoders.samples, n=3, seed=0, temperature=0.3),
}
QUANTITIES = [
    decoders.log_posteriors,
    decoders.segment_count_posterior,
    partial(decoders.labelling_log_prob, labelling=[0, 1, 1, 2, 0, 0], conditional=True),
]


def make_trellis_pair(seed):
    """Return a random trellis, and the same with offsets that are added without rounding."""
    rng, silent_count = np.random.default_rng(seed), seed % 2
    transitions = rng.uniform(0.05, 1, (3 + silent_count,) * 2)
    transitions[3:, 3:] *= 0.2
    graph = sh.Graph.from_arrays(transitions[0], transitions, silent=silent_count)
    scores, offsets = rng.integers(-128, 128, (6, 3)) / 64, np.zeros((6, 1))
    huge_row, large_row = rng.choice(6, 2, replace=False)
    scores[huge_row] = 0
    offsets[huge_row], offsets[large_row] = rng.choice([-1e30, 1e18, -1e300]), -(2.0**45)
    assert (scores + offsets - offsets == scores).all()
    pair = sh.Trellis(graph, scores), sh.Trellis(graph, scores + offsets)
    return [trellis.forbid({2: 0}) for trellis in pair] if seed % 3 == 0 else pair


@pytest.mark.parametrize("name", DECODERS)
def test_row_offset_changes_no_path(name):
    for seed in range(8):
        trellis, shifted = make_trellis_pair(seed)
        assert DECODERS[name](shifted) == DECODERS[name](trellis), seed


@pytest.mark.parametrize("compute", QUANTITIES)
def test_row_offset_changes_no_conditional_probability(compute):
    for seed in range(4):
        assert_allclose(*map(compute, make_trellis_pair(seed)), atol=1e-12)


@pytest.mark.parametrize("name", [name for name in DECODERS if name not in ("sample", "samples")])
def test_one_gaussian_outlier(name):
    model = sh.HMM.from_arrays([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], sh.Gaussian([0, 5], [1, 1]))
    result = DECODERS[name](model.trellis([1e12, 5, 5, 0, 0, 5, 5]))
    path = result[0] if isinstance(result, list) else result
    assert path.states == (1, 1, 1, 0, 0, 1, 1)
    assert path.log_prob == pytest.approx(-5e23)


@pytest.mark.parametrize("name", [name for name in DECODERS if name not in ("sample", "samples")])
def test_outlier_that_favors_an_unreachable_state(name):
    graph = sh.Graph.from_arrays([1, 0], [[0.9, 0.1], [0.2, 0.8]])
    scores = np.array([[0.0, 0], [-5, 0], [-5, 0], [0, -5], [0, -5], [-3, 0], [-1, 0]])
    expected = DECODERS[name](sh.Trellis(graph, scores))
    scores[0, 0] = -1e30
    assert DECODERS[name](sh.Trellis(graph, scores)) == expected
