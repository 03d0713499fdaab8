"""Each exact decoder attains the maximum of its own objective over the enumerated paths."""

import math
from itertools import product

import numpy as np
import pytest
from fixtures import count_runs, enumerate_posteriors, sum_by_states, with_options
from hypothesis import given, settings
from hypothesis import strategies as st

import semiring_hmm as sh
from semiring_hmm import decoders, testing

TRELLISES = with_options(testing.trellises(possible=True, missing=True) | testing.score_trellises())
WEIGHTS = st.sampled_from([0, 0, 0.3, 1, 2])


def sum_along(table, indices):
    return table[np.arange(len(table)), list(indices)].sum()


def compute_logs(table):
    with np.errstate(divide="ignore"):
        return np.log(table)


def assert_best(trellis, path, objective, among=lambda path: True):
    paths = testing.enumerate_paths(trellis)
    assert objective(path) == pytest.approx(max(map(objective, filter(among, paths))), abs=1e-9)
    routes = [other.log_prob for other in paths if other.states == path.states]
    assert path.log_prob == pytest.approx(max(routes))


def labellings(trellis):
    states = trellis.graph.emitting_states
    return st.fixed_dictionaries({state: st.sampled_from("pq") for state in states})


@given(TRELLISES)
def test_posterior(trellis):
    table, path = enumerate_posteriors(trellis), decoders.posterior(trellis)
    assert sum_along(table, path.indices) == pytest.approx(table.max(axis=1, initial=0).sum())
    routes = [p.log_prob for p in testing.enumerate_paths(trellis) if p.states == path.states]
    assert path.log_prob == pytest.approx(max(routes, default=-math.inf))


@given(TRELLISES)
def test_posterior_viterbi(trellis):
    table = compute_logs(enumerate_posteriors(trellis))
    assert_best(trellis, decoders.posterior_viterbi(trellis), lambda p: sum_along(table, p.indices))


@given(TRELLISES, st.data())
def test_max_accuracy_with_labels_and_gains(trellis, data):
    table = enumerate_posteriors(trellis)
    assert_best(trellis, decoders.max_accuracy(trellis), lambda p: sum_along(table, p.indices))
    labels, paths = data.draw(labellings(trellis)), testing.enumerate_paths(trellis)
    names = sorted(set(labels.values()))
    gain = {true: {decoded: data.draw(st.integers(-3, 3)) for decoded in names} for true in names}

    def expected_gain(path):
        return sum(
            prob * gain[labels[true]][labels[decoded]]
            for states, prob in sum_by_states(paths).items()
            for true, decoded in zip(states, path.states, strict=True)
        ) / sum(sum_by_states(paths).values())

    assert_best(trellis, decoders.max_accuracy(trellis, labels, gain), expected_gain)


@given(TRELLISES, st.floats(0.01, 1))
def test_hybrid(trellis, alpha):
    table = compute_logs(enumerate_posteriors(trellis))
    path = decoders.hybrid(trellis, alpha)
    assert_best(
        trellis, path, lambda p: (1 - alpha) * sum_along(table, p.indices) + alpha * p.log_prob
    )
    assert decoders.hybrid(trellis, 1).log_prob == pytest.approx(sh.viterbi(trellis).log_prob)
    at_zero = sum_along(table, decoders.hybrid(trellis, 0).indices)
    assert at_zero == pytest.approx(sum_along(table, decoders.posterior(trellis).indices))


@settings(max_examples=100)
@given(testing.trellises(possible=True), st.tuples(*[WEIGHTS] * 4).filter(any), st.booleans())
def test_risk_family(trellis, weights, logarithmic):
    unobserved, graph = trellis.model.trellis([sh.MISSING] * len(trellis)), trellis.graph
    tables = [enumerate_posteriors(t) for t in (trellis, unobserved)]
    tables = [compute_logs(table) for table in tables] if logarithmic else tables

    def objective(indices):
        states = [graph.states[index] for index in indices]
        terms = [sum_along(tables[0], indices), trellis.path(states).log_prob]
        terms += [sum_along(tables[1], indices), unobserved.path(states).log_prob]
        return sum(weight * term for weight, term in zip(weights, terms, strict=True) if weight)

    named = dict(zip(["pointwise", "joint", "prior_pointwise", "prior"], weights, strict=True))
    path = decoders.risk(trellis, **named, logarithmic=logarithmic)
    all_indices = product(range(len(graph.emitting_states)), repeat=len(trellis))
    assert objective(path.indices) == pytest.approx(max(map(objective, all_indices)), abs=1e-9)


@given(TRELLISES, st.data())
def test_segments(trellis, data):
    labels, paths = data.draw(labellings(trellis)), testing.enumerate_paths(trellis)
    masses = np.zeros(len(trellis) + 1)
    for states, prob in sum_by_states(paths).items():
        masses[count_runs(map(labels.get, states))] += prob
    for max_k in (None, min(1, len(trellis))):
        actual = decoders.segment_count_posterior(trellis, max_k, labels)
        np.testing.assert_allclose(actual, (masses / masses.sum())[: len(actual)], atol=1e-12)
    for k, mass in enumerate(masses):
        if not mass:
            with pytest.raises(sh.NoPathError, match=f"k = {k}"):
                decoders.k_segments(trellis, k, labels)
            continue
        path = decoders.k_segments(trellis, k, labels)
        assert count_runs(map(labels.get, path.states)) == k
        assert_best(
            trellis,
            path,
            lambda p: p.log_prob,
            lambda p, k=k: count_runs(map(labels.get, p.states)) == k,
        )


@given(TRELLISES, st.data())
def test_labelling_log_prob_matches_enumeration(trellis, data):
    labels, sums = data.draw(labellings(trellis)), sum_by_states(testing.enumerate_paths(trellis))
    for labelling in product(sorted(set(labels.values())), repeat=len(trellis)):
        mass = sum(p for states, p in sums.items() if tuple(map(labels.get, states)) == labelling)
        joint = decoders.labelling_log_prob(trellis, labelling, labels)
        conditional = decoders.labelling_log_prob(trellis, labelling, labels, conditional=True)
        assert math.exp(joint) == pytest.approx(mass)
        assert math.exp(conditional) == pytest.approx(mass / sum(sums.values()))


def count_mismatches(true, decoded):
    return sum(a != b for a, b in zip(true, decoded, strict=True))


@given(
    TRELLISES,
    st.sampled_from([None, lambda a, b: max(count_runs(a) - count_runs(b), 0) + (a != b)]),
)
def test_minimum_risk_over_all_paths(trellis, loss):
    sums = sum_by_states(testing.enumerate_paths(trellis))

    def gain(path):
        risk = sum(
            prob * (loss or count_mismatches)(true, path.states) for true, prob in sums.items()
        )
        return -risk / sum(sums.values())

    assert_best(trellis, decoders.minimum_risk(trellis, loss, k=10**6), gain)


@given(TRELLISES, st.integers(1, 3))
def test_beam_is_optimal_unless_pruned(trellis, width):
    best = sh.viterbi(trellis).log_prob
    try:
        path = decoders.beam(trellis, width)
    except sh.NoPathError as error:
        assert "beam" in str(error)
        return
    assert path.log_prob == pytest.approx(best) or (path.pruned and path.log_prob < best)


@given(testing.batches(possible=True, cycles=True))
def test_batch_matches_single_sequences(batch):
    for decoder in (
        decoders.posterior,
        decoders.posterior_viterbi,
        decoders.max_accuracy,
        decoders.hybrid,
        decoders.minimum_risk,
        lambda trellis: decoders.risk(trellis, pointwise=1, prior_pointwise=0.3, prior=0.2),
    ):
        batched, separate = decoder(batch), [decoder(trellis) for trellis in batch]
        assert batched == separate
        assert [p.log_prob for p in batched] == pytest.approx([p.log_prob for p in separate])
    for row, trellis in zip(decoders.segment_count_posterior(batch, 3), batch, strict=True):
        np.testing.assert_allclose(row, decoders.segment_count_posterior(trellis, 3))
