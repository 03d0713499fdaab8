"""Known answers, extreme ranges, and errors."""

import math

import numpy as np
import pytest
from fixtures import CASINO, STUCK, STUCK_SEQUENCE, count_runs, sample_rolls

import semiring_hmm as sh
from semiring_hmm import decoders, demo


def test_four_decoders_give_four_answers():
    model = sh.HMM(
        {
            sh.START: {"A": 0.42, "B": 0.31, "C": 0.27},
            "A": {"A": 10 / 42, "B": 17 / 42, "C": 15 / 42},
            "B": {"A": 11 / 31, "B": 7 / 31, "D": 13 / 31},
            "C": {"C": 6 / 27, "D": 21 / 27},
            "D": {"D": 1},
        },
        {state: {"x": 1} for state in "ABCD"},
    )
    four = [sh.viterbi, decoders.posterior, decoders.posterior_viterbi, decoders.max_accuracy]
    paths = [decoder(model.trellis("xx")) for decoder in four]
    assert ["".join(path.states) for path in paths] == ["CD", "AD", "BD", "AB"]
    assert [math.exp(path.log_prob) for path in paths] == pytest.approx([0.21, 0, 0.13, 0.17])


def test_posterior_decoding_of_the_tutorial_and_its_score():
    assert decoders.posterior(demo.tutorial_model().trellis("XXXX")).indices.tolist() == [0] * 4
    model = sh.HMM.from_arrays([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], [[0.9, 0.1], [0.2, 0.8]])
    assert decoders.posterior(model.trellis([0, 1])).log_prob == pytest.approx(-2.04330, abs=1e-5)


@pytest.mark.parametrize(
    "decoder",
    [
        decoders.posterior,
        decoders.posterior_viterbi,
        decoders.max_accuracy,
        decoders.hybrid,
        decoders.sample,
    ],
)
def test_state_below_float_range_is_recovered(decoder):
    assert set(decoder(STUCK.trellis(STUCK_SEQUENCE)).states) == {1}


@pytest.mark.parametrize(("length", "crosses"), [(1000, False), (4000, True)])
def test_posterior_viterbi_weighs_a_posterior_that_underflows(length, crosses):
    """Crossing the bridge costs about 1000 nats once, and gains log(2) at half the positions."""
    graph = sh.Graph(
        {
            sh.START: {"early": 2, "a": 1, "b": 1},
            "early": {"early": 1, "bridge": 1, "c": 1, "d": 1},
            **{state: {"late": 1} for state in ("bridge", "late")},
            **{state: {state: 1, "late": 1} for state in "ab"},
            **{state: {state: 1} for state in "cd"},
        },
        ["early", "a", "b", "bridge", "late", "c", "d"],
    )
    half, scores = length // 2, np.full((length + 1, 7), -np.inf)
    scores[:half, :3], scores[half, 1:4], scores[half + 1 :, 4:] = 0, [0, 0, -1000], 0
    scores[half, 5:] = scores[half + 1, 5:] = -math.log(2) / 2
    trellis = sh.Trellis(graph, scores)
    trellis = trellis.with_transitions({half + 1: {"early": {}}})
    assert ("bridge" in decoders.posterior_viterbi(trellis).states) == crosses


def test_segment_counts_of_a_long_sequence():
    trellis = CASINO.trellis(sample_rolls(400))
    posterior = decoders.segment_count_posterior(trellis, 120)
    changes = [source != target for source, target in CASINO.graph.arcs]
    assert posterior @ np.arange(121) == pytest.approx(sh.expected_counts(trellis).arcs @ changes)
    best = sh.viterbi(trellis)
    assert decoders.k_segments(trellis, count_runs(best.states)).log_prob == pytest.approx(
        best.log_prob
    )


def test_empty_batch_gives_no_paths():
    for decoder in (decoders.posterior, decoders.hybrid, decoders.max_accuracy, decoders.sample):
        assert decoder(CASINO.batch([])) == []


def test_empty_beam_error_reports_position():
    model = sh.HMM.from_arrays([0.9, 0.1], np.eye(2), [[1, 0], [0.5, 0.5]])
    with pytest.raises(sh.NoPathError, match=r"beam.*position 2|position 2.*beam"):
        decoders.beam(model.trellis([0, 0, 1]), width=1)


@pytest.mark.parametrize(
    ("decoder", "options", "message"),
    [
        (decoders.hybrid, {"alpha": 1.5}, "alpha"),
        (decoders.hybrid, {"alpha": math.nan}, "alpha"),
        (decoders.risk, {}, "one of pointwise"),
        (decoders.risk, {"joint": -1}, "joint"),
        (decoders.max_accuracy, {"gain": np.eye(3)}, r"gain .*shape \(2, 2\)"),
        (decoders.max_accuracy, {"gain": {"fiar": {}}}, "'fiar'"),
        (decoders.max_accuracy, {"labels": "FL"}, "labels"),
        (decoders.k_segments, {"k": 1.5}, "k must"),
        (decoders.k_segments, {"k": 10**9}, "only 3 positions"),
        (decoders.segment_count_posterior, {"max_k": -1}, "max_k"),
        (decoders.samples, {"n": 0}, "n must"),
        (decoders.samples, {"n": 10**13}, "samples would need"),
        (decoders.sample, {"temperature": 0}, "temperature"),
        (decoders.sample, {"seed": "one"}, "seed"),
        (decoders.beam, {}, "width or a threshold"),
        (decoders.beam, {"width": 0}, "width"),
        (decoders.beam, {"threshold": -1}, "threshold"),
        (decoders.minimum_risk, {"k": 2, "n_samples": 2}, "not both"),
        (decoders.minimum_risk, {"n_samples": 0}, "n_samples"),
        (decoders.minimum_risk, {"loss": lambda a, b: math.nan}, "loss"),
    ],
)
def test_invalid_parameter_raises_value_error(decoder, options, message):
    with pytest.raises(ValueError, match=message):
        decoder(CASINO.trellis("166"), **options)


@pytest.mark.parametrize("decoder", [decoders.posterior, decoders.hybrid, decoders.max_accuracy])
def test_sequence_in_place_of_trellis_raises_value_error(decoder):
    with pytest.raises(ValueError, match=r"model\.trellis"):
        decoder("166")


def test_long_path_takes_best_silent_route(compiled):
    rows = {"A": {"A": 0.5, "near": 0.1, "far": 0.4}, "near": {"A": 1}, "far": {"B": 1}}
    model = sh.HMM({sh.START: {"A": 1}, **rows, "B": {"near": 1}}, {"A": {0: 1}, "B": {0: 1}})
    path = model.trellis([0] * 60_000).path("AAB" * 20_000)
    assert path.full == (("A", "A", "far", "B", "near") * 20_000)[:-1]
    assert path.log_prob == pytest.approx(20_000 * math.log(0.5 * 0.4))
