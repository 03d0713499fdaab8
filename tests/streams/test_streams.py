"""Any split of a sequence gives the answers of the whole."""

import copy
import math
import tracemalloc

import numpy as np
import pytest
from fixtures import (
    CASINO,
    COINS,
    STUCK,
    STUCK_SEQUENCE,
    arc_weights,
    automata,
    masks,
    sample_rolls,
    split_sequence,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import semiring_hmm as sh
from semiring_hmm import semirings as sr
from semiring_hmm import testing
from semiring_hmm.engine import streams
from semiring_hmm.engine.schedules import partition

BY_POSITION = sh.Semiring(
    -math.inf, 0.0, max, lambda a, b: a + b, lambda f: f.log_prob * f.position
)


@st.composite
def splits(draw, cycles=True):
    """A trellis with any options, the same as a list of pieces, and the automaton."""
    whole = draw(testing.trellises(max_length=7, possible=True, cycles=cycles, missing=True))
    model, symbols = whole.model, list(whole.symbols)
    spans = split_sequence(
        range(len(whole)), draw(st.lists(st.integers(0, len(whole)), max_size=5))
    )
    mask, weights = draw(st.none() | masks(whole)), draw(st.none() | arc_weights(whole))
    automaton = draw(st.none() | automata(model.graph))

    def built(start, stop):
        part = model.trellis(symbols[start:stop])
        part = part if mask is None else part.allow(mask[start:stop])
        return part if weights is None else part.with_transitions(weights[start : stop + 1])

    changed = built(0, len(whole))
    changed = changed if automaton is None else changed.constrain(automaton)
    if sh.log_likelihood(changed) == -math.inf:
        return whole, [symbols[span.start : span.stop] for span in spans], None
    return changed, [built(span.start, span.stop) for span in spans], automaton


@given(splits(cycles=False), st.sampled_from([sr.EXACT, sr.COUNT, sr.ALL_PATHS, sr.k_best(2)]))
def test_a_filter_in_exact_semirings(split, semiring):
    whole, parts, automaton = split
    filter = sh.Filter(whole.model, semiring, constraint=automaton)
    for part in parts:
        filter.feed(part)
    assert filter.total() == whole.total(semiring)
    assert filter.values().items() <= whole.forward(semiring)[len(whole)].items()


@given(splits(), st.sampled_from([sr.PROBABILITY, sr.LOG, sr.MAX_TIMES, BY_POSITION]))
def test_a_filter_in_float_semirings(split, semiring):
    whole, parts, automaton = split
    filter = sh.Filter(whole.model, semiring, constraint=automaton)
    for part in parts:
        filter.feed(part)
    assert filter.position == len(whole)
    assert filter.total() == pytest.approx(whole.total(semiring))


def given_prefix(whole, length):
    """Posteriors given the first symbols only, from the forward chart with one state pinned."""
    states, table = (
        whole.graph.emitting_states,
        np.zeros((length, len(whole.graph.emitting_states))),
    )
    for position, state in np.ndindex(table.shape):
        chart = whole.allow({position: states[state]}).forward(sr.PROBABILITY)
        table[position, state] = chart.array[length, : whole.problem.topology.emitting_count].sum()
    return table / table.sum(axis=1, keepdims=True)


@settings(max_examples=30)
@given(splits(), st.integers(0, 3))
def test_filtering_and_fixed_lag_smoothing(split, lag):
    whole, parts, automaton = split
    filter = sh.Filter(whole.model, constraint=automaton)
    smoother = sh.FixedLagSmoother(whole.model, lag, constraint=automaton)
    filtered = np.concatenate([filter.track(part) for part in parts])
    smoothed = np.concatenate([*map(smoother.feed, parts), smoother.finish()])
    assert filtered.shape == smoothed.shape == whole.scores.shape
    prefixes = [given_prefix(whole, t + 1) for t in range(len(whole))] + [
        sh.posteriors(whole)
    ] * lag
    for t in range(len(whole)):
        np.testing.assert_allclose(filtered[t], prefixes[t][t], atol=1e-12)
        np.testing.assert_allclose(smoothed[t], prefixes[t + lag][t], atol=1e-12)
    assert filter.log_likelihood() == pytest.approx(sh.log_likelihood(whole))


@settings(max_examples=150)
@given(splits())
def test_online_viterbi_gives_the_whole_path(split):
    whole, parts, automaton = split
    decoder, best = (
        sh.OnlineViterbi(whole.model, full=True, constraint=automaton),
        sh.viterbi(whole),
    )
    assert sum(map(decoder.feed, parts), ()) + decoder.finish() == best.full
    assert decoder.log_prob == pytest.approx(best.log_prob)
    assert decoder.pending == 0


@given(testing.trellises(possible=True, cycles=True, missing=True))
def test_predictions_multiply_to_the_likelihood(trellis):
    filter, log_prob = sh.Filter(trellis.model), 0.0
    for symbol in trellis.symbols:
        odds = filter.predict()
        assert sum(odds.values()) == pytest.approx(1)
        log_prob += math.log(1 - odds.get(sh.END, 0) if symbol is sh.MISSING else odds[symbol])
        assert filter.feed([symbol]).prefix_log_likelihood() == pytest.approx(log_prob, abs=1e-9)
    log_prob += math.log(filter.predict().get(sh.END, 1))
    assert log_prob == pytest.approx(sh.log_likelihood(trellis), abs=1e-9)


@pytest.mark.parametrize("size", [1, 70, 1200])
def test_streams_are_right_out_of_float_range(size):
    parts = split_sequence(STUCK_SEQUENCE, range(size, 1200, size))
    filter, decoder = sh.Filter(STUCK), sh.OnlineViterbi(STUCK)
    for part in parts:
        filter.feed(part)
        assert decoder.feed(part) == ()
    assert filter.log_likelihood() == pytest.approx(-1006.0155969)
    assert filter.predict() == pytest.approx({0: 0.1, 1: 0.9})
    assert decoder.finish() == (1,) * 1200
    with pytest.raises(sh.RangeError):
        filter.total()


def test_a_score_that_underflows_at_the_end_of_a_piece_is_kept():
    scores = [[0, 1], [0, -2000], [-5000, 0], [3, 0]]
    filter, smoother = sh.Filter(STUCK.graph), sh.FixedLagSmoother(STUCK.graph, 1)
    smoothed = np.concatenate([smoother.feed([row]) for row in scores])
    assert smoothed.argmax(axis=1).tolist() == [0, 1, 1]
    for row in scores:
        filter.feed([row])
    assert filter.log_likelihood() == pytest.approx(math.log(0.5) - 1999)


@pytest.mark.parametrize("model", [CASINO, COINS])
def test_long_compiled_streams(model, compiled, monkeypatch):
    random = np.random.default_rng(0)
    scores = random.normal(size=(3000, 2))
    whole, graph = sh.Trellis(model.graph, scores), model.graph
    best, posteriors = sh.viterbi(whole), sh.posteriors(whole)
    monkeypatch.setattr(partition, "CHUNK_CELLS", 256)
    monkeypatch.setattr(streams, "WINDOW_CELLS", 4096)
    parts = split_sequence(scores, [*random.integers(0, 3000, 12), *range(100, 140)])
    decoder, smoother = sh.OnlineViterbi(graph), sh.FixedLagSmoother(graph, 150)
    states = ()
    for part in parts:
        states += decoder.feed(part)
        assert decoder.pending < 60
    assert states + decoder.finish() == best.states
    smoothed = np.concatenate([*map(smoother.feed, parts), smoother.finish()])
    np.testing.assert_allclose(smoothed, posteriors, atol=1e-8)


def test_a_prefix_is_released_as_soon_as_all_survivors_agree():
    scores = np.random.default_rng(1).normal(size=(60, 2))
    decoder = sh.OnlineViterbi(CASINO.graph)
    for length in range(1, 61):
        decoder.feed(scores[length - 1 : length])
        prefix = sh.Trellis(CASINO.graph, scores[:length])
        first, second = (sh.viterbi(prefix.allow({-1: state})).indices for state in CASINO.states)
        assert decoder.released == np.argmax(first != second)


def test_memory_does_not_grow_with_the_stream(compiled):
    piece, filter, decoder = sample_rolls(2000), sh.Filter(CASINO), sh.OnlineViterbi(CASINO)

    def held_after(count):
        for _ in range(count):
            filter.feed(piece), decoder.feed(piece)
        return tracemalloc.get_traced_memory()[0]

    held_after(2)
    tracemalloc.start()
    early, late = held_after(5), held_after(200)
    tracemalloc.stop()
    assert late - early < 100_000


def test_a_copy_branches_and_a_bad_piece_changes_nothing():
    filter = sh.Filter(COINS).feed("HH")
    branch = copy.copy(filter).feed("T")
    with pytest.raises(ValueError, match=r"from position 2.*'Q'"):
        filter.feed("HQ")
    assert filter.log_likelihood() == pytest.approx(sh.log_likelihood(COINS.trellis("HH")))
    assert branch.probabilities() == pytest.approx(sh.posteriors(COINS.trellis("HHT"))[-1])


def test_errors_name_the_position_or_parameter():
    dead = COINS.trellis("HHH").allow({1: ()})
    filter = sh.Filter(COINS).feed("TT").feed(dead).feed("H")
    assert filter.log_likelihood() == -math.inf
    with pytest.raises(sh.NoPathError, match="position 3"):
        filter.predict()
    for stream in (sh.OnlineViterbi(COINS), sh.FixedLagSmoother(COINS, 2)):
        with pytest.raises(sh.NoPathError, match="END at position 0"):
            stream.finish()
        stream.feed("TT")
        with pytest.raises(sh.NoPathError, match="position 3"):
            stream.feed(dead)
        with pytest.raises(ValueError, match="own graph"):
            stream.feed(CASINO.trellis("1"))
        stream.finish()
        with pytest.raises(ValueError, match="finished"):
            stream.feed("H")
    with pytest.raises(ValueError, match="lag"):
        sh.FixedLagSmoother(COINS, -1)
    with pytest.raises(ValueError, match="PROBABILITY"):
        sh.Filter(COINS, sr.COUNT).predict()


def assert_streams_match(model, whole, parts, rejected):
    """Each stream gives the results of `whole`, after a copy and a rejected piece each time."""
    streams = [sh.Filter(model), sh.OnlineViterbi(model), sh.FixedLagSmoother(model, len(whole))]
    states = ()
    for part in parts:
        for stream in streams:
            copy.copy(stream).feed(parts[0])
            with pytest.raises((ValueError, sh.NoPathError)):
                (stream.track if stream is streams[0] else stream.feed)(rejected)
        streams = list(map(copy.copy, streams))
        states += [stream.feed(part) for stream in streams][1]
    assert streams[0].log_likelihood() == pytest.approx(sh.log_likelihood(whole))
    assert states + streams[1].finish() == sh.viterbi(whole).states
    np.testing.assert_allclose(streams[2].finish(), sh.posteriors(whole), atol=1e-10)


CHAIN = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]
SPANS = [slice(*ends) for ends in [(0, 1), (1, 2), (2, 2), (2, 7), (7, 9), (9, 16)]]


def test_lags_carry_over_between_pieces():
    family = sh.Autoregression([0, 1], [[0.5, 0.2, -0.1], [-0.4, 0.1, 0.3]], [1, 2])
    model = sh.HMM.from_arrays(*CHAIN, family)
    values = np.random.default_rng(0).normal(size=16)
    values[6] = np.nan
    rejected = model.trellis([9.0]).allow({0: ()})
    assert_streams_match(model, model.trellis(values), [values[s] for s in SPANS], rejected)


def test_covariates_carry_over_between_pieces():
    rng = np.random.default_rng(1)
    family = sh.Autoregression([0, 1], [0.5, -0.4], [1, 2], coefficients=[1, -1])
    regression = sh.TransitionRegression([[0, -1], [-1, 0]], [[0, 2], [-2, 0]], True)
    model = sh.HMM.from_arrays(*CHAIN, family).with_transition_regression(regression)
    values, covariates, drivers = rng.normal(size=(3, 16))
    drivers[-1] = np.nan
    whole, *parts = (
        model.trellis(values[s], covariates=covariates[s], transition_covariates=drivers[s])
        for s in [slice(None), *SPANS]
    )
    assert_streams_match(model, whole, parts, values)
    with pytest.raises(ValueError, match=r"expected model.trellis\(piece, covariates="):
        sh.Filter(model).feed(values)
    with pytest.raises(ValueError, match="last row of transition_covariates is missing"):
        sh.Filter(model).feed(whole).feed(whole)
    incomplete = model.trellis([1.0], covariates=[np.nan], transition_covariates=[0.0])
    with pytest.raises(ValueError, match=r"covariates.* has a missing value"):
        sh.Filter(model).feed(parts[0]).feed(incomplete)


def test_predict_leaves_out_an_absorbing_silent_loop():
    model = sh.HMM(
        {sh.START: {"A": 1}, "A": {"A": 0.5, "trap": 0.25, sh.END: 0.25}, "trap": {"trap": 1}},
        {"A": {"x": 1}},
    )
    assert sh.Filter(model).feed("xx").predict() == pytest.approx({"x": 0.5, sh.END: 0.25})


@settings(max_examples=40)
@given(testing.trellises(max_length=8, possible=True, missing=True), st.integers(0, 3), st.data())
def test_single_symbols_give_the_results_of_one_piece(trellis, lag, data):
    model, symbols = trellis.model, list(trellis.symbols)
    automaton = data.draw(st.none() | automata(model.graph))
    if automaton and sh.log_likelihood(trellis.constrain(automaton)) == -math.inf:
        automaton = None
    smoother = sh.FixedLagSmoother(model, lag, constraint=automaton)
    filter, decoder = (cls(model, constraint=automaton) for cls in (sh.Filter, sh.OnlineViterbi))
    filtered = copy.copy(filter).track(symbols)
    whole_smoother, whole_decoder = copy.copy(smoother), copy.copy(decoder)
    smoothed, states = [np.empty((0, filtered.shape[1]))], ()
    for symbol, expected in zip(symbols, filtered, strict=True):
        np.testing.assert_allclose(filter.feed([symbol]).probabilities(), expected, atol=1e-12)
        smoothed.append(smoother.feed([symbol]))
        states += decoder.feed([symbol])
    np.testing.assert_allclose(np.concatenate(smoothed), whole_smoother.feed(symbols), atol=1e-12)
    np.testing.assert_allclose(smoother.finish(), whole_smoother.finish(), atol=1e-12)
    assert (states, decoder.finish()) == (whole_decoder.feed(symbols), whole_decoder.finish())


def test_single_symbols_in_compiled_branches(compiled):
    rng = np.random.default_rng(0)
    model = sh.HMM.from_arrays(
        *(rng.dirichlet(np.ones(n), k) for n, k in [(9, ()), (9, 9), (99, 9)])
    )
    symbols = rng.integers(99, size=1500)
    streams = sh.Filter(model), sh.OnlineViterbi(model), sh.FixedLagSmoother(model, 60)
    filter, decoder, smoother = streams
    states, smoothed = (), []
    for piece in split_sequence(symbols, [*range(1, 700), *range(720, 1500)]):
        copy.copy(filter).feed([0]).probabilities()
        copy.copy(decoder).feed([0])
        filter.feed(piece).probabilities()
        states += decoder.feed(piece)
        smoothed.append(smoother.feed(piece))
    whole = model.trellis(symbols)
    assert filter.log_likelihood() == pytest.approx(sh.log_likelihood(whole))
    assert whole.path(states + decoder.finish()).log_prob == pytest.approx(decoder.log_prob)
    assert decoder.log_prob == pytest.approx(sh.viterbi(whole).log_prob)
    np.testing.assert_allclose(np.vstack([*smoothed, smoother.finish()]), sh.posteriors(whole))


def test_single_symbols_notice_an_edited_semiring():
    scale = [1.0]
    semiring = sh.Semiring(-math.inf, 0.0, max, lambda a, b: a + b, lambda f: scale[0])
    filter = sh.Filter(CASINO, semiring).feed("1").feed("2").feed("3")
    scale[0] = 10.0
    branch = copy.copy(filter)
    assert filter.feed("4").feed("5").total() == branch.feed("45").total() == 46


@pytest.mark.parametrize("outlier", [1e3, 1e9, 1e12])
@pytest.mark.parametrize("cuts", [[], [2], [1, 2, 3, 4]])
def test_probabilities_are_right_after_an_outlier(outlier, cuts):
    model = sh.HMM.from_arrays(*CHAIN, sh.Gaussian([0, 5], [1, 1]))
    values = [0, outlier, 2.5, outlier, 2.5]
    filter, tracker, smoother = (
        sh.Filter(model),
        sh.Filter(model, sr.LOG),
        sh.FixedLagSmoother(model, 4),
    )
    parts = split_sequence(values, cuts)
    for part in parts:
        filter.feed(part)
    np.testing.assert_allclose(filter.probabilities(), [0.2, 0.8])
    np.testing.assert_allclose(filter.next_states(), [0.34, 0.66])
    np.testing.assert_allclose(np.vstack(list(map(tracker.track, parts)))[2::2], [[0.2, 0.8]] * 2)
    smoothed = np.vstack([*map(smoother.feed, parts), smoother.finish()])
    np.testing.assert_allclose(smoothed, sh.posteriors(model.trellis(values)), atol=1e-12)


def test_single_symbols_are_right_after_an_outlier():
    outlier, filter, smoother = (
        sh.Trellis(CASINO.graph, [[-1e30, -2e30]]),
        sh.Filter(CASINO),
        sh.FixedLagSmoother(CASINO, 1),
    )
    whole = CASINO.trellis([sh.MISSING, *"6616"]).allow({0: CASINO.states[0]})
    filter.feed(outlier), smoother.feed(outlier)
    for symbol in "6616":
        actual = filter.feed(symbol).probabilities(), smoother.feed(symbol)[0]
    np.testing.assert_allclose(actual, sh.posteriors(whole)[[-1, -2]])


@pytest.mark.parametrize("lag", [2, 4])
def test_smoothing_ignores_an_outlier_in_an_unreachable_state(lag):
    graph = sh.Graph.from_arrays([0.5, 0.5, 0], [[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]])
    scores = [[0, 0, 0], [0, 0, 0], [-1e20, -1e20, 0], [0, 0, 0]]
    smoother = sh.FixedLagSmoother(graph, lag)
    smoothed = np.vstack([smoother.feed(scores), smoother.finish()])
    np.testing.assert_allclose(smoothed[:, 0], [0.5, 0.55, 0.585, 0.6095])


def test_smoother_refuses_rivals_of_an_outlier_that_has_no_path():
    rows = {sh.START: {"A": 0.5, "B": 0.4, "C": 0.1}} | {state: {state: 1} for state in "ABC"}
    graph, scores = sh.Graph(rows, "ABC"), np.array([[1e17, 0, 0], [-np.inf, 0, 0]])
    np.testing.assert_allclose(sh.posteriors(sh.Trellis(graph, scores))[0], [0, 0.8, 0.2])
    with pytest.raises(sh.RangeError, match="nats behind"):
        sh.FixedLagSmoother(graph, 1).feed(scores)
