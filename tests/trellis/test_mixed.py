import pickle
from functools import partial

import numpy as np
import pytest

import semiring_hmm as sh
from semiring_hmm import builders, decoders
from semiring_hmm import semirings as sr
from semiring_hmm.trellis import mixed

RNG = np.random.default_rng(0)
MODEL = sh.HMM.from_arrays([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], [[0.9, 0.1], [0.2, 0.8]])
TRELLISES = [
    sh.Trellis(builders.ctc([1, 2]), RNG.normal(size=(4, 3)), by_label=True),
    MODEL.trellis([0, 1, 1]),
    sh.Trellis(builders.ctc([2]), RNG.normal(size=(3, 3)), by_label=True).allow({0: 0}),
]
BATCH = sh.Batch.from_trellises(TRELLISES)
FUNCTIONS = {
    **{
        function.__name__: function
        for function in [
            *(sh.log_likelihood, sh.viterbi, sh.best_paths, sh.posteriors, sh.arc_posteriors),
            *(sh.entropy, decoders.posterior, decoders.posterior_viterbi, decoders.hybrid),
            *(decoders.max_accuracy, decoders.minimum_risk, decoders.segment_count_posterior),
        ]
    },
    "k_best": partial(sh.k_best, k=2),
    "beam": partial(decoders.beam, width=5),
    "diverse_m_best": partial(decoders.diverse_m_best, m=2),
    "k_segments": partial(decoders.k_segments, k=2),
    "best_labelling": partial(decoders.best_labelling, labels=lambda state: state % 2),
    "exact_posteriors": partial(sh.posteriors, exact=True),
    "kl_divergence": lambda t: sh.kl_divergence(t, t.with_scores(each(t, lambda s: 2 * s.scores))),
    "labelling_log_prob": lambda t: decoders.labelling_log_prob(t, each(t, lambda s: {1: 1})),
    "total": lambda t: t.total(sr.COUNT),
    "scaled_total": lambda t: t.scaled_total(sr.PROBABILITY).log_scale,
    "path": lambda t: t.path(sh.viterbi(t)),
    "stacked_indices": lambda t: t.path_from_indices(t.indices_of(sh.viterbi(t))),
    "forbid": lambda t: sh.viterbi(t.forbid(each(t, lambda s: {1: 1}))),
    "constrain": lambda t: t.constrain(sh.Automaton.segments(2)).memory_posteriors(),
    "with_log_weights": lambda t: sh.log_likelihood(
        sh.with_log_weights(t, each(t, lambda s: np.ones(s.graph.n_arcs)))
    ),
    "with_transitions": lambda t: sh.log_likelihood(
        t.with_transitions(each(t, lambda s: {1: {0: {1: 3.0}}}))
    ),
}


def each(trellis, function):
    return trellis.each(list(map(function, trellis.sequences)))


@pytest.fixture(autouse=True)
def threads(monkeypatch):
    monkeypatch.setattr(mixed, "_MIN_PARALLEL_OPS", 0)
    monkeypatch.setenv("SEMIRING_HMM_THREADS", "2")


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_result_is_that_of_each_trellis(function):
    np.testing.assert_equal(list(function(BATCH)), list(map(function, TRELLISES)))


def test_every_method_of_a_batch_is_dispatched():
    inherited = {name for name in dir(sh.Batch) if name[0] != "_"} - set(vars(type(BATCH)))
    methods = {name for name in inherited if callable(getattr(sh.Batch, name))}
    assert methods == {"each", "from_trellises", "make_no_path_error"}


def test_gradients_and_counts_are_listed_by_sequence():
    weights = np.array([2.0, 1.0, 0.5])
    results = sh.gradients(BATCH, weights), sh.expected_counts(BATCH, weights), weights, TRELLISES
    for gradient, counts, weight, trellis in zip(*results, strict=True):
        np.testing.assert_allclose(gradient.log_scores, weight * sh.posteriors(trellis))
        assert counts.log_prob == pytest.approx(weight * sh.log_likelihood(trellis))


def test_one_graph_allows_stacked_rows():
    batch = MODEL.batch([[0, 1], [], [1, 1, 0]])
    actual = sh.Batch.from_trellises(batch)
    assert sh.viterbi(pickle.loads(pickle.dumps(actual))) == sh.viterbi(batch)
    scores = decoders.log_posteriors(actual)
    np.testing.assert_allclose(scores, decoders.log_posteriors(batch))
    for rows in scores, scores.__getitem__:
        assert sh.viterbi(actual.with_scores(rows)) == sh.viterbi(batch.with_scores(rows))
    assert sh.route(sr.LOG, actual) == sh.route(sr.LOG, batch)
    np.testing.assert_allclose(*(sh.forecast(b)[2].state_probabilities for b in (actual, batch)))


def test_sequences_get_independent_reproducible_samples():
    batch = sh.Batch.from_trellises([TRELLISES[0]] * 2)
    first, second = decoders.samples(batch, 10, seed=0)
    assert first != second
    assert decoders.samples(batch, 10, seed=0) == [first, second]


def test_compare_decoders_uses_each_graphs_labels():
    comparison = sh.compare_decoders(BATCH, sh.viterbi(BATCH), [sh.viterbi], repeats=1)
    assert "100.0" in str(comparison)


def test_empty_batch_gives_empty_results():
    batch = sh.Batch.from_trellises([])
    assert sh.viterbi(batch) == [] and sh.log_likelihood(batch).shape == (0,)


def test_no_path_error_names_the_sequence():
    batch = sh.Batch.from_trellises([TRELLISES[1], TRELLISES[0].allow({0: 4})])
    assert sh.log_likelihood(batch)[1] == -np.inf
    with pytest.raises(sh.NoPathError, match="sequence 1") as caught:
        sh.viterbi(batch)
    assert (caught.value.sequence, caught.value.position) == (1, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sh.Batch.from_trellises(TRELLISES[0]), "expected a list of trellises"),
        (lambda: sh.Batch.from_trellises([BATCH]), r"trellises\[0\] is a"),
        (lambda: BATCH.allow([None]), "states has 1 items; expected a list of 3"),
        (lambda: BATCH.scores, "from 2 to 5 emitting states"),
    ],
)
def test_invalid_argument_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
