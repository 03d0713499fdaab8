import math
from collections import defaultdict

import numpy as np
import pytest
from fixtures import COINS, with_options
from hypothesis import given
from hypothesis import strategies as st

import semiring_hmm as sh
from semiring_hmm import decoders, testing

TRELLISES = with_options(testing.trellises(possible=True, missing=True) | testing.score_trellises())


def sum_by_labelling(trellis, labels):
    sums = defaultdict(float)
    for path in testing.enumerate_paths(trellis):
        sums[tuple(labels[state] for state in path.states)] += math.exp(path.log_prob)
    return sums


def make_dense_trellis(seed, state_count, length, spread=1.0):
    rng = np.random.default_rng(seed)
    transitions = np.exp(spread * rng.normal(size=(state_count, state_count)))
    graph = sh.Graph.from_arrays(np.ones(state_count), transitions)
    return sh.Trellis(graph, rng.normal(size=(length, state_count)))


def score_labelling(trellis, path, labels):
    return decoders.labelling_log_prob(trellis, [labels[state] for state in path.states], labels)


def test_shared_label_beats_best_path():
    model = sh.HMM(
        {sh.START: {"A": 0.4, "B": 0.3, "C": 0.3}, **{state: {state: 1} for state in "ABC"}},
        {state: {"x": 1} for state in "ABC"},
    )
    trellis, labels = model.trellis("xx"), {"A": "own", "B": "shared", "C": "shared"}
    assert sh.viterbi(trellis).states == ("A", "A")
    for width in (None, 1):
        path = decoders.best_labelling(trellis, labels, width)
        assert path.segments(labels) == [("shared", 0, 2)]
        assert math.exp(path.log_prob) == pytest.approx(0.3)
        assert math.exp(score_labelling(trellis, path, labels)) == pytest.approx(0.6)


@given(TRELLISES, st.data(), st.sampled_from([None, None, 1, 2]))
def test_matches_enumeration_under_options(trellis, data, width):
    states = trellis.graph.emitting_states
    labels = data.draw(st.fixed_dictionaries(dict.fromkeys(states, st.sampled_from("pq"))))
    sums, path = sum_by_labelling(trellis, labels), decoders.best_labelling(trellis, labels, width)
    labelling = tuple(map(labels.get, path.states))
    assert path.pruned or sums[labelling] == pytest.approx(max(sums.values()))
    assert width or not path.pruned
    assert path.log_prob == pytest.approx(sh.viterbi(trellis.allow(labelling, labels)).log_prob)


def test_dense_models_where_viterbi_and_a_beam_are_suboptimal():
    labels, miss_counts = [0, 0, 1, 1], {"viterbi": 0, "beam": 0}
    for seed in range(10):
        trellis = make_dense_trellis(seed, 4, 5)
        weights = np.random.default_rng(seed).uniform(0.1, 1, (6, trellis.graph.n_arcs))
        if seed % 2:
            trellis = trellis.with_transitions(weights).constrain(sh.Automaton.visits(0, 1, 2))
        expected = math.log(max(sum_by_labelling(trellis, labels).values()))
        paths = [decoders.best_labelling(trellis, labels, width) for width in (None, 1)]
        exact, beam, viterbi = (
            score_labelling(trellis, path, labels) for path in [*paths, sh.viterbi(trellis)]
        )
        assert exact == pytest.approx(expected)
        assert viterbi - 1e-9 <= beam and (paths[1].pruned or beam == pytest.approx(exact))
        miss_counts["viterbi"] += viterbi < exact - 1e-9
        miss_counts["beam"] += beam < exact - 1e-9
    assert min(miss_counts.values()) > 0


def test_long_sequence_is_solved_exactly():
    trellis, labels = make_dense_trellis(0, 4, 80), [0, 0, 1, 1]
    paths = [decoders.best_labelling(trellis, labels, width) for width in (None, 1)]
    exact, beam = (score_labelling(trellis, path, labels) for path in paths)
    assert exact > beam and [path.pruned for path in paths] == [False, True]


def test_silent_cycles_are_summed_in_a_batch():
    sequences = ["THH", "TTHHHH"]
    paths = decoders.best_labelling(COINS.batch(sequences), None)
    for sequence, path in zip(sequences, paths, strict=True):
        trellis = COINS.trellis(sequence)
        labellings = [
            [("fair", "loaded")[bit] for bit in bits] for bits in np.ndindex((2,) * len(sequence))
        ]
        expected = max(labellings, key=lambda row: decoders.labelling_log_prob(trellis, row))
        assert list(path.states) == expected


def test_exceeding_budget_raises_too_large_error():
    trellis, labels = make_dense_trellis(0, 12, 30, spread=2), [0, 1] * 6
    with pytest.raises(sh.TooLargeError, match=r"budget=3 .* pass width"):
        decoders.best_labelling(trellis, labels, budget=3)


def test_invalid_arguments_raise_value_error():
    trellis = COINS.trellis("HT")
    for options in ({"width": 0}, {"width": 1.5}, {"budget": None}):
        with pytest.raises(ValueError, match=next(iter(options))):
            decoders.best_labelling(trellis, None, **options)
    with pytest.raises(ValueError, match="no label to the state 'loaded'"):
        decoders.best_labelling(trellis, {"fair": 0})
    with pytest.raises(sh.NoPathError, match="sequence 1"):
        decoders.best_labelling(COINS.batch(["H", ""]), None)
