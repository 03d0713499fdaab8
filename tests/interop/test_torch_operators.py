"""Every operator under `opcheck`, `torch.compile`, `torch.func` and mixed precision."""

import numpy as np
import pytest

import semiring_hmm as sh
from semiring_hmm import interop
from semiring_hmm import semirings as sr

torch = pytest.importorskip("torch")
from semiring_hmm.interop.torch_operators import make_handle  # noqa: E402

assert_close = torch.testing.assert_close
torch.manual_seed(0)
GRAPH, SEMIRING = sh.Graph.from_arrays(np.ones(3), np.ones((3, 3))), sr.tempered(2)
CRF = interop.CRF.from_tags(["O", "B", "I"], batch_first=True)
SCORES, WEIGHTS, LENGTHS = torch.randn(2, 3, 3), torch.randn(12), torch.tensor([3, 2])
TAGS, MASK = torch.tensor([[1, 2, 0], [1, 1, 2]]), torch.arange(3) < LENGTHS[:, None]
LOSSES = {
    "total": lambda x: interop.total(GRAPH, x, SEMIRING, WEIGHTS, LENGTHS).sum(),
    "structured": lambda x: interop.total(GRAPH, x, sr.ENTROPY).entropy.sum(),
    "entropy": lambda x: interop.entropy(GRAPH, x[0], WEIGHTS),
    "marginals": lambda x: interop.marginals(GRAPH, x, lengths=[3, 2]).square().sum(),
    "crf": lambda x: CRF(x, TAGS, MASK, "token_mean"),
    "crf_marginals": lambda x: CRF.marginals(x, MASK).square().sum() + CRF.entropy(x).sum(),
    "ctc": lambda x: interop.ctc_loss(x.transpose(0, 1), TAGS, LENGTHS, [2, 1]),
}


def compute_value_and_gradient(loss, scores):
    value = loss(scores := scores.clone().requires_grad_())
    return value, *torch.autograd.grad(value, scores)


def compute_all_losses(scores):
    return sum(loss(scores) for loss in LOSSES.values())


@pytest.mark.parametrize("name", ["total", "marginals", "crf_log_likelihood", "ctc_loss"])
def test_opcheck(name):
    compute_all_losses(SCORES)  # imports the modules that register the operators
    scores, weights = SCORES.clone().requires_grad_(), WEIGHTS.clone().requires_grad_()
    graph, semiring = int(make_handle(GRAPH)), int(make_handle(SEMIRING))
    arguments = {
        "total": (scores, weights, LENGTHS, graph, semiring, 1),
        "marginals": (scores, weights, LENGTHS, graph),
        "crf_log_likelihood": (scores, torch.ones(16).requires_grad_(), MASK, TAGS, False, True),
        "ctc_loss": (scores, TAGS, LENGTHS, LENGTHS - 1, 0, True),
    }
    results = torch.library.opcheck(getattr(torch.ops.semiring_hmm, name), arguments[name])
    assert set(results.values()) == {"SUCCESS"}


def test_compile_makes_one_graph():
    expected = compute_value_and_gradient(compute_all_losses, SCORES)
    compiled = torch.compile(compute_all_losses, fullgraph=True, backend="aot_eager")
    assert_close(compute_value_and_gradient(compiled, SCORES), expected)


def test_compile_accepts_grad_of_a_layer_with_parameters():
    function = torch.func.grad(LOSSES["crf"])
    gradient = torch.compile(function, fullgraph=True, backend="aot_eager")(SCORES)
    assert_close(gradient, function(SCORES))
    with pytest.raises(RuntimeError, match="no second derivative"):
        gradient.sum().backward()


def test_compiled_function_follows_its_graph_argument():
    compiled = torch.compile(interop.log_partition, fullgraph=True, backend="eager")
    for graph in GRAPH, GRAPH.with_weights(np.arange(12.0)):
        assert_close(compiled(graph, SCORES), interop.log_partition(graph, SCORES))


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_grad_and_vmap_compose_in_either_order(loss):
    stack = torch.stack([SCORES, -SCORES])
    results = [compute_value_and_gradient(loss, scores) for scores in stack]
    values, gradients = map(torch.stack, zip(*results, strict=True))
    assert_close(torch.vmap(torch.func.grad_and_value(loss))(stack), (gradients, values))
    assert_close(torch.func.grad(lambda x: torch.vmap(loss)(x).sum())(stack), gradients)


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_grad_scaler_skips_an_overflow_and_then_steps(loss):
    encoder = torch.nn.Linear(3, 3)
    optimizer, initial = torch.optim.SGD(encoder.parameters(), 0.1), encoder.weight.clone()
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127, backoff_factor=2.0**-120)
    for is_skipped in True, False:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            value = 4 * loss(encoder(SCORES))
        scaler.scale(value).backward()
        scaler.step(optimizer)
        scaler.update()
        assert torch.equal(encoder.weight, initial) == is_skipped
