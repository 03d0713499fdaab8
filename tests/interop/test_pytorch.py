import gc
import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import semiring_hmm as sh
from semiring_hmm import END, START, interop
from semiring_hmm import semirings as sr

torch = pytest.importorskip("torch")
assert_close = torch.testing.assert_close
CHAIN = sh.Graph.from_arrays(np.ones(2), np.ones((2, 2)))
SILENT_CYCLE = sh.Graph(
    {
        START: {"s": 1},
        "s": {"s": 0.5, "a": 1, "b": 1, END: 1},
        "a": {"s": 1},
        "b": {"a": 1, END: 1},
    },
    "ab",
)
FUNCTIONS = [interop.log_partition, interop.entropy, interop.marginals]


def randn(*shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator, dtype=torch.float64).requires_grad_()


def enumerate_paths(scores, weights):
    """Return each path's states and log weight on CHAIN, given weights for each boundary."""
    paths = list(product((0, 1), repeat=len(scores)))
    logs = [
        sum(
            scores[t, state] + weights[t, CHAIN.arc_index((START, *path)[t], state)]
            for t, state in enumerate(path)
        )
        for path in paths
    ]
    return torch.tensor(paths), torch.stack(logs)


def assert_same_function(actual, expected, inputs):
    assert_close(actual, expected)
    cotangent = randn(actual.numel()).detach().view(actual.shape)
    assert_close(*(torch.autograd.grad(x, inputs, cotangent) for x in (actual, expected)))


SQUARED_PROBABILITY = sh.Semiring(
    0.0, 1.0, lambda a, b: a + b, lambda a, b: a * b, lambda factor: factor.prob**2
)
DEFINITIONS = {
    "log_partition": (interop.log_partition, lambda paths, logs: logs.logsumexp(0)),
    "entropy": (interop.entropy, lambda paths, logs: -logs.softmax(0) @ logs.log_softmax(0)),
    "marginals": (
        interop.marginals,
        lambda paths, logs: torch.einsum(
            "p,ptk->tk", logs.softmax(0), torch.eye(2).double()[paths]
        ),
    ),
    **{
        name: (lambda g, x, *args, s=semiring: interop.total(g, x, s, *args), definition)
        for name, semiring, definition in [
            ("max_plus", sr.MAX_PLUS, lambda paths, logs: logs.max()),
            ("probability", sr.PROBABILITY, lambda paths, logs: logs.exp().sum()),
            ("custom", SQUARED_PROBABILITY, lambda paths, logs: (2 * logs).exp().sum()),
        ]
    },
}


@pytest.mark.parametrize("name", DEFINITIONS)
@pytest.mark.parametrize("shape", [(6,), (1, 6), (2, 6), (2, 4, 6), (1, 4, 6)], ids=str)
def test_padded_batch_equals_enumeration(name, shape):
    (function, definition), scores, weights = DEFINITIONS[name], randn(2, 3, 2), randn(*shape)
    by_boundary = (weights[:, None] if len(shape) == 2 else weights).expand(2, 4, 6)
    rows = [definition(*enumerate_paths(scores[i, : 3 - i], by_boundary[i])) for i in range(2)]
    expected = torch.nn.utils.rnn.pad_sequence(rows, True) if rows[0].ndim else torch.stack(rows)
    assert_same_function(function(CHAIN, scores, weights, [3, 2]), expected, (scores, weights))


@pytest.mark.parametrize("name", DEFINITIONS)
def test_one_sequence_equals_enumeration(name):
    (function, definition), scores, weights = DEFINITIONS[name], randn(3, 2), randn(4, 6)
    expected = definition(*enumerate_paths(scores, weights))
    assert_same_function(function(CHAIN, scores, weights), expected, (scores, weights))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_gradcheck_with_a_silent_cycle_and_an_empty_sequence(function):
    assert torch.autograd.gradcheck(
        lambda scores, weights: function(SILENT_CYCLE, scores, weights - 3, [2, 0, 1]),
        (randn(3, 2, 2), randn(SILENT_CYCLE.n_arcs)),
        fast_mode=True,
    )


def test_structured_total_has_a_tensor_for_each_field():
    semiring = sr.expectation(lambda factor: np.array([factor.state_index == 1, 1.0]), 2)
    scores = randn(2, 3, 2)
    total = interop.total(CHAIN, scores, semiring)
    assert isinstance(total, sr.Expectation)
    assert_close(total.log_prob, scores.logsumexp(2).sum(1))
    visits = scores.softmax(2)[..., 1].sum(1)
    assert_same_function(total.mean, torch.stack([visits, torch.full_like(visits, 6)], 1), scores)


@pytest.mark.parametrize("name", ["entropy", "marginals", "max_plus"])
def test_structure_gives_the_result_of_its_dense_matrix(name):
    graph = sh.Graph.from_arrays([1, 2], sh.LowRank([1, 2], [[1], [3]], [[2, 1]]))
    function, scores = DEFINITIONS[name][0], randn(3, 2)
    assert_same_function(function(graph, scores), function(graph.to_dense(), scores), scores)


def test_padding_is_never_read():
    scores = torch.full((1, 3, 2), torch.nan)
    scores[0, :2] = 0
    total = interop.log_partition(CHAIN, scores.requires_grad_(), lengths=[2])
    total.sum().backward()
    assert_close(total, torch.tensor([4.0]).log())
    assert scores.grad.tolist() == [[[0.5, 0.5], [0.5, 0.5], [0, 0]]]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_excluded_sequence_has_zero_gradient(function):
    scores, weights = randn(2, 3, 2).detach(), randn(6)
    scores[0, 1] = -math.inf
    results = function(CHAIN, scores.requires_grad_(), weights)
    assert not results[0].isfinite().any()
    actual = torch.autograd.grad(
        results[results.isfinite()].square().sum(), (scores, weights), retain_graph=True
    )
    expected = function(CHAIN, scores[1], weights).square().sum()
    assert_close(actual, torch.autograd.grad(expected, (scores, weights)))
    with pytest.raises(sh.NoPathError, match="sequence 0"):
        results.sum().backward()


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("shape", [(6,), (2, 6), (2, 4, 6)], ids=str)
@pytest.mark.parametrize("value", [math.inf, math.nan])
def test_non_finite_cotangent_propagates_to_its_own_sequence(function, shape, value):
    scores, weights = randn(2, 3, 2), randn(*shape)
    results = function(CHAIN, scores, weights, [2, 3])
    cotangent = torch.ones_like(results)
    cotangent.view(-1)[0] = value
    results.backward(cotangent)
    assert scores.grad.isfinite().all(2).tolist() == [[False, False, True], [True] * 3]
    assert not weights.grad.isfinite().all()


@pytest.mark.parametrize("function", FUNCTIONS)
def test_result_can_be_changed_in_place(function):
    scores = randn(2, 3, 2)
    assert_same_function(function(CHAIN, scores).mul_(2), 2 * function(CHAIN, scores), scores)


def test_half_precision_gives_float32():
    scores = randn(300, 2).detach().bfloat16().requires_grad_()
    with torch.autocast("cpu"):
        total = interop.log_partition(CHAIN, scores)
    total.backward()
    assert_close(total, scores.float().logsumexp(1).sum())
    assert_close(scores.grad, scores.softmax(1))


def test_total_outside_float32_raises_range_error():
    with pytest.raises(sh.RangeError, match="float32 cannot hold"):
        interop.total(CHAIN, torch.full((2, 2), -100.0), sr.PROBABILITY)


def test_temporary_semiring_lives_until_the_backward_pass():
    scores = randn(3, 2)
    total = interop.total(CHAIN, scores, replace(sr.LOG))
    gc.collect()
    assert_same_function(total, scores.logsumexp(1).sum(), scores)


def test_to_trellis_copies_the_scores():
    scores = torch.tensor([[[0.0, 1], [1, 0]], [[1, 0], [0, 0]]])
    batch, trellis = (
        interop.to_trellis(CHAIN, scores, lengths=[2, 1]),
        interop.to_trellis(CHAIN, scores[0]),
    )
    scores.neg_()
    assert [path.states for path in sh.viterbi(batch)] == [(1, 0), (0,)]
    assert sh.viterbi(trellis).states == (1, 0)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_second_derivative_raises_runtime_error(function):
    scores = randn(3, 2)
    (gradient,) = torch.autograd.grad(function(CHAIN, scores).sum(), scores, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        (gradient * scores).sum().backward()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((3, 2)),), "floating-point tensor, not ndarray"),
        ((randn(3, 5),), "2 emitting states"),
        ((randn(3, 2), None, [3]), "must have shape"),
        ((randn(1, 3, 2), None, [4]), r"lengths\[0\] is 4; expected from 0 to 3"),
        ((randn(1, 3, 2), None, [1, 2]), "lengths has 2 items; expected 1"),
        ((randn(1, 3, 2), None, [1.5]), "expected integers"),
        ((randn(3, 2), randn(2, 2)), r"log_weights must have shape \(6\), or \(4, 6\)"),
        ((randn(3, 2) * math.nan,), "is nan"),
    ],
)
def test_invalid_argument_raises_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        interop.log_partition(CHAIN, *arguments)


@pytest.mark.parametrize(("semiring", "message"), [(sr.BOOLEAN, "no gradient"), (None, "Semiring")])
def test_invalid_semiring_raises_value_error(semiring, message):
    with pytest.raises(ValueError, match=message):
        interop.total(CHAIN, randn(3, 2), semiring)
