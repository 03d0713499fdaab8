"""Every algorithm, under each option, against the unconstrained paths filtered or reweighed."""

import math
import pickle
from dataclasses import replace
from fractions import Fraction
from itertools import groupby

import numpy as np
import pytest
from fixtures import (
    CASINO,
    COINS,
    arc_weights,
    automata,
    count_runs,
    masks,
    sample_rolls,
    with_options,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import semiring_hmm as sh
from semiring_hmm import decoders, testing
from semiring_hmm import semirings as sr
from semiring_hmm.engine import Strategy
from semiring_hmm.engine.schedules import partition


def assert_has_paths(trellis, expected):
    """``expected`` is {full path: probability}, for all paths of a trellis with no silent cycle."""
    graph, total = trellis.graph, sum(expected.values())
    assert trellis.total(sr.COUNT) == len(expected)
    assert trellis.total(sr.PROBABILITY) == pytest.approx(total)
    assert trellis.backward(sr.PROBABILITY)[0, sh.START] == pytest.approx(total)
    assert trellis.forward(sr.PROBABILITY)[len(trellis), sh.END] == pytest.approx(total)
    if not expected:
        for algorithm in (sh.viterbi, sh.posteriors, sh.expected_counts, decoders.sample):
            with pytest.raises(sh.NoPathError, match="position"):
                algorithm(trellis)
        return
    ranked = {path.full: math.exp(path.log_prob) for path in sh.k_best(trellis, 10**6)}
    assert ranked == pytest.approx(expected)
    for best in (sh.viterbi(trellis), decoders.beam(trellis, 1000)):
        assert expected[best.full] == pytest.approx(max(expected.values()))
        assert trellis.path(best.states).log_prob == pytest.approx(best.log_prob)
    for path in decoders.samples(trellis, 5, seed=0):
        assert math.exp(path.log_prob) == pytest.approx(expected[path.full])
    states = np.zeros((len(trellis), len(graph.emitting_states)))
    arcs = np.zeros((len(trellis) + 1, graph.n_arcs))
    for full, prob in expected.items():
        for position, arc, target in steps(graph, full):
            arcs[position, arc] += prob / total
            if target in graph.emitting_states:
                states[position, graph.index(target)] += prob / total
    np.testing.assert_allclose(sh.posteriors(trellis), states, atol=1e-12)
    np.testing.assert_allclose(sh.arc_posteriors(trellis), arcs, atol=1e-12)
    np.testing.assert_allclose(sh.expected_counts(trellis).arcs, arcs.sum(axis=0), atol=1e-12)
    entropy = -sum(p / total * math.log(p / total) for p in expected.values())
    assert sh.entropy(trellis) == pytest.approx(entropy, abs=1e-9)


def steps(graph, full):
    position, source = 0, sh.START
    for target in (*full, *[sh.END] * graph.has_end):
        yield position, graph.arc_index(source, target), target
        position, source = position + (target in graph.emitting_states), target


def laid_out(trellis, dense):
    trellis.problem = replace(trellis.problem, strategy=Strategy("dense" if dense else "sparse"))
    return trellis


def accepts(automaton, labels):
    memories = {automaton.start}
    for label in labels:
        moves = [automaton.step[memory][label] for memory in memories]
        memories = {q for move in moves for q in (move if isinstance(move, set) else [move])} - {
            None
        }
    return bool(memories & automaton.accepting)


@given(testing.trellises(missing=True), st.booleans(), st.data())
def test_a_mask_keeps_the_paths_inside_it(trellis, dense, data):
    mask, rows = data.draw(masks(trellis)), np.arange(len(trellis))
    paths = testing.enumerate_paths(trellis)
    kept = {p.full: float(p.prob) for p in paths if mask[rows, list(p.indices)].all()}
    assert_has_paths(laid_out(trellis.allow(mask), dense), kept)
    assert trellis.forbid(~mask).total(sr.COUNT) == len(kept)


@given(testing.trellises(), st.booleans(), st.data())
def test_time_varying_weights_reweight_each_path(trellis, dense, data):
    weights, graph, expected = data.draw(arc_weights(trellis)), trellis.graph, {}
    for path in testing.enumerate_paths(trellis):
        ratios = (weights[t, arc] / graph.weights[arc] for t, arc, _ in steps(graph, path.full))
        if prob := float(path.prob) * math.prod(ratios):
            expected[path.full] = prob
    assert_has_paths(laid_out(trellis.with_transitions(weights), dense), expected)
    with np.errstate(divide="ignore"):
        from_logs = trellis.with_transitions(np.log(weights.astype(float)), log=True)
    assert from_logs.total(sr.PROBABILITY) == pytest.approx(sum(expected.values()))


@settings(max_examples=100)
@given(testing.trellises(), st.booleans(), st.booleans(), st.data())
def test_automata_keep_each_accepted_path_once(trellis, dense, reads_silent, data):
    paths = testing.enumerate_paths(trellis)
    for automaton in data.draw(
        st.lists(automata(trellis.graph, reads_silent), min_size=1, max_size=2)
    ):
        paths = [p for p in paths if accepts(automaton, p.full if reads_silent else p.states)]
        trellis = trellis.constrain(automaton)
    assert_has_paths(laid_out(trellis, dense), {path.full: float(path.prob) for path in paths})


@given(with_options(testing.trellises(cycles=True, max_length=3)))
def test_options_combine_in_the_free_semiring_through_silent_cycles(trellis):
    paths = sr.all_paths(9)
    assert trellis.total(paths) == testing.brute_force(trellis, paths, 9)
    assert trellis.backward(paths)[0, sh.START] == trellis.total(paths)


@pytest.mark.parametrize(
    ("automaton", "rule"),
    [
        (sh.Automaton.segments(3), lambda s: count_runs(s) == 3),
        (sh.Automaton.visits("fair", 2, 3), lambda s: 2 <= s.count("f") <= 3),
        (sh.Automaton.visits("fair", 4), lambda s: s.count("f") >= 4),
        (sh.Automaton.containing(["fair", "fair", "loaded"]), lambda s: "ffl" in s),
        (sh.Automaton.avoiding(["fair", "loaded", "fair"]), lambda s: "flf" not in s),
        (sh.Automaton.avoiding([]), lambda s: False),
        (sh.Automaton.min_duration(2), lambda s: all(len(list(r)) > 1 for _, r in groupby(s))),
    ],
)
def test_ready_made_automata(automaton, rule):
    trellis = CASINO.trellis("166261")
    paths = [p for p in testing.enumerate_paths(trellis) if rule("".join(s[0] for s in p.states))]
    assert_has_paths(trellis.constrain(automaton), {path.full: path.prob for path in paths})


def test_the_time_varying_case():
    half = Fraction(1, 2)
    row = {"A": half, "B": half}
    model = sh.HMM({sh.START: {"A": 1}, "A": row, "B": row}, {"A": {"x": 1}, "B": {"x": 1}})
    by_name = {1: {"A": {"B": 1}, "B": {"A": 1}}, 2: {"A": {"A": 1}, "B": {"B": 1}}}
    for weights in (by_name, [[[0, 1], [1, 0]], [[1, 0], [0, 1]]]):
        trellis = model.trellis("xxx").with_transitions(weights)
        assert sh.viterbi(trellis).states == ("A", "B", "B")
        arcs = sh.arc_posteriors(trellis, exact=True)
        assert arcs[1, model.graph.arc_index("A", "B")] == 1
        assert arcs[2, model.graph.arc_index("B", "B")] == 1
        assert trellis.total(sr.MAX_TIMES) == Fraction(1)


def test_every_way_to_write_partial_labels():
    trellis = CASINO.trellis("1662")
    mask = np.array([[1, 1], [1, 0], [1, 1], [0, 1]], bool)
    spellings = [
        trellis.allow({1: "fair", -1: ["loaded"], 2: {"fair", "loaded"}}),
        trellis.allow([None, "fair", sh.MISSING, "loaded"]),
        trellis.allow([None, "F", None, "L"], labels={"fair": "F", "loaded": "L"}),
        trellis.forbid({1: "loaded", 2: ()}).forbid({3: "fair"}),
        CASINO.batch(["1", "1662"]).allow([None, {1: "fair", 3: "loaded"}])[1],
        CASINO.batch(["1662", "1"]).forbid([~mask, ["fair"]])[0],
    ]
    for format_states in spellings:
        np.testing.assert_array_equal(format_states.scores > -np.inf, mask)
        assert format_states.model is CASINO
    assert np.isfinite(trellis.scores).all()


@pytest.mark.parametrize("model", [CASINO, COINS])
def test_options_hold_across_chunks_and_batches_when_compiled(model, compiled, monkeypatch):
    random, lengths = np.random.default_rng(0), [90, 8, 5, 6, 40]
    batch = model.batch([list(random.choice(model.symbols, length)) for length in lengths])
    weights = [random.uniform(0.1, 0.9, (length + 1, model.graph.n_arcs)) for length in lengths]
    known, automaton = [{2: "fair"}] * len(lengths), sh.Automaton.min_duration(2)
    singles = [
        trellis.allow(labels).with_transitions(rows).constrain(automaton)
        for trellis, labels, rows in zip(batch, known, weights, strict=True)
    ]
    expected = [(sh.viterbi(t), sh.posteriors(t), sh.arc_posteriors(t)) for t in singles]
    monkeypatch.setattr(partition, "CHUNK_CELLS", 512)
    batch = batch.constrain(automaton).with_transitions(weights).allow(known)
    actual = zip(sh.viterbi(batch), sh.posteriors(batch), sh.arc_posteriors(batch), strict=True)
    for (path, *tables), (best, *expected_tables) in zip(actual, expected, strict=True):
        assert path == best
        for table, expected_table in zip(tables, expected_tables, strict=True):
            np.testing.assert_allclose(table, expected_table, atol=1e-12)


def test_automaton_reports_its_final_state_and_pickles():
    parity = sh.Automaton(0, {0: {"fair": 0, "loaded": 1}, 1: {"fair": 1, "loaded": 0}})
    trellis = CASINO.trellis("16626")
    paths = testing.enumerate_paths(trellis)
    odd = sum(p.prob for p in paths if p.states.count("loaded") % 2) / sum(p.prob for p in paths)
    assert trellis.constrain(parity).memory_posteriors() == pytest.approx({0: 1 - odd, 1: odd})
    copy = pickle.loads(pickle.dumps(parity))
    assert CASINO.trellis("").constrain(copy).memory_posteriors() == {0: 1}


def test_contradictions_name_the_position():
    trellis = CASINO.trellis(sample_rolls(9))
    cases = [
        (trellis.allow({4: "fair"}).forbid({4: "fair"}), 4),
        (trellis.allow({3: "fair", 4: "loaded"}).constrain(sh.Automaton.segments(1)), 4),
        (trellis.with_transitions({6: {"fair": {}, "loaded": {}}}), 6),
        (trellis.constrain(sh.Automaton.visits("fair", 10)), 9),
        (trellis.constrain(sh.Automaton(0, {})), 0),
    ]
    for contradictory, position in cases:
        assert sh.log_likelihood(contradictory) == -math.inf
        with pytest.raises(sh.NoPathError, match=f"position {position}") as caught:
            decoders.posterior(contradictory)
        assert caught.value.position == position


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.allow({7: "fair"}), "position 7"),
        (lambda t: t.allow({1: "fiar"}), "'fiar', at position 1"),
        (lambda t: t.allow({1: "swap"}), "'swap', at position 1, is not an emitting"),
        (lambda t: t.allow({2: "fair", -1: "loaded"}), "position 2 is given twice"),
        (lambda t: t.allow(["fair"]), "1 entries for 3"),
        (lambda t: t.allow(np.ones((3, 3), bool)), r"shape \(3, 2\)"),
        (lambda t: t.allow("FFF", labels={"fair": "F"}), "no label to the state 'loaded'"),
        (lambda t: t.with_transitions({1: {"fair": {"loaded": 1}}}), "no arc 'fair' -> 'loaded'"),
        (lambda t: t.with_transitions({2: {"fair": {"fair": -1}}}), "'fair' at position 2 is -1"),
        (lambda t: t.with_transitions({2: {"fair": {"fair": "1"}}}), "position 2 is '1'"),
        (lambda t: t.with_transitions({4: {}}), "position 4"),
        (lambda t: t.with_transitions(np.ones((3, 3, 3))), r"shape \(2, 3, 3\)"),
        (lambda t: t.with_transitions(np.ones((2, 3, 3))), "no arc .* position 1"),
        (lambda t: t.with_transitions({1: {"fair": {"fair": math.nan}}}, log=True), "position 1"),
        (lambda t: t.with_scores(t.scores, arcs=-1), "arcs"),
        (lambda t: t.constrain(sh.Automaton.avoiding(["fiar"])), "'fiar'"),
        (lambda t: t.constrain(sh.Automaton.visits("swap", 1)), "reads_silent"),
        (lambda t: t.constrain(sh.Automaton(0, lambda n, _: n + 1)), "200,000 memories"),
        (lambda t: t.constrain("fair*"), "Automaton"),
        (lambda t: t.memory_posteriors(), "constrain"),
        (lambda t: COINS.batch(["H", "HH"]).allow([None, {2: "fair"}]), "sequence 1: position 2"),
        (lambda t: COINS.batch(["H", "HH"]).allow({0: "fair"}), "each of 2 sequences"),
    ],
)
def test_bad_options_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(COINS.trellis("HHT"))
