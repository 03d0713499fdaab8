"""PyTorch layers on the CPU, from float32 tensors to gradients, beside the usual libraries."""

import numpy as np

from .libraries import Peer, concatenate_flat
from .runner import Benchmark
from .worker import Call

DISTRIBUTIONS = ["pytorch-crf", "torch", "torch-struct"]
CRF_SHAPES = [(32, 40, 9), (64, 128, 17)]
"""Sequences, positions and tags."""
CTC_SHAPES = [(32, 400, 80, 80), (32, 400, 32, 80)]
"""Sequences, frames, classes and the longest target."""


def to_tensors(case):
    import torch

    return [torch.tensor(array, requires_grad=array.dtype.kind == "f") for array in case]


def make_gradient_call(compute_loss, inputs):
    import torch

    def run():
        loss = compute_loss()
        return loss.detach(), *torch.autograd.grad(loss, inputs)

    return Call(run, concatenate_flat)


def make_crf_calls(layer_class, case):
    emissions, tags, mask, *parameters = to_tensors(case)
    layer = layer_class(emissions.shape[2], batch_first=True)
    layer.load_state_dict(dict(zip(layer.state_dict(), parameters, strict=True)))
    return {
        "CRF loss": make_gradient_call(
            lambda: -layer(emissions, tags, mask), [emissions, *layer.parameters()]
        ),
        "CRF decoding": Call(lambda: layer.decode(emissions.detach(), mask), concatenate_flat),
    }


def make_our_crf_calls(case):
    from semiring_hmm import interop

    return make_crf_calls(interop.CRF, case)


def make_torchcrf_calls(case):
    import torch
    import torchcrf

    calls = make_crf_calls(torchcrf.CRF, case)
    decoding = calls["CRF decoding"]
    return calls | {"CRF decoding": decoding._replace(run=torch.no_grad()(decoding.run))}


def make_our_entropy_calls(case):
    import torch

    import semiring_hmm as sh

    emissions, transitions = to_tensors(case)
    tag_count = len(transitions)
    graph = sh.Graph.from_arrays(np.ones(tag_count), np.ones((tag_count, tag_count)))

    def compute_entropy():
        weights = torch.cat([torch.zeros(tag_count), transitions.flatten()])
        return sh.interop.entropy(graph, emissions, weights).sum()

    return {"entropy": make_gradient_call(compute_entropy, [emissions, transitions])}


def make_torch_struct_calls(case):
    import torch_struct

    emissions, transitions = to_tensors(case)

    def compute_entropy():
        potentials = emissions[:, 1:, :, None] + transitions.T
        potentials[:, 0] += emissions[:, 0, None]
        return torch_struct.LinearChainCRF(potentials).entropy.sum()

    return {"entropy": make_gradient_call(compute_entropy, [emissions, transitions])}


def make_ctc_calls(ctc_loss, case):
    logits, *arguments = to_tensors(case)
    return {
        "CTC loss": make_gradient_call(
            lambda: ctc_loss(logits.log_softmax(2), *arguments, reduction="sum"), [logits]
        )
    }


def make_our_ctc_calls(case):
    from semiring_hmm import interop

    return make_ctc_calls(interop.ctc_loss, case)


def make_torch_ctc_calls(case):
    import torch

    return make_ctc_calls(torch.nn.functional.ctc_loss, case)


def are_close(operation, actual, expected):
    """The peers sum in float32. The first number is the loss, and the others are its gradient."""
    if operation == "CRF decoding":
        return np.array_equal(actual, expected)
    return np.isclose(actual[0], expected[0], rtol=1e-4) and np.allclose(
        actual[1:], expected[1:], rtol=1e-2, atol=1e-2
    )


def generate_benchmarks(workload, options):
    rng = np.random.default_rng([options.seed, *b"layers"])

    def draw_floats(*shape):
        return rng.standard_normal(shape, np.float32)

    def draw_lengths(count, longest):
        return np.append(longest, rng.integers(3 * longest // 4, longest + 1, count - 1))

    def make_benchmark(name, case, make_calls, distribution, make_peer_calls):
        peers = {distribution: Peer(make_peer_calls, distribution, is_reference=True)}
        return Benchmark(workload, name, case, make_calls, peers=peers, answers_agree=are_close)

    for count, length, tag_count in CRF_SHAPES:
        name = f"{count} x {length}, {tag_count} tags"
        emissions, transitions = (
            draw_floats(count, length, tag_count),
            draw_floats(*[tag_count] * 2),
        )
        tags = rng.integers(tag_count, size=(count, length))
        mask = np.arange(length) < draw_lengths(count, length)[:, None]
        case = emissions, tags, mask, *draw_floats(2, tag_count), transitions
        yield make_benchmark(name, case, make_our_crf_calls, "pytorch-crf", make_torchcrf_calls)
        if (count, length, tag_count) == CRF_SHAPES[0]:  # torch-struct needs gigabytes for more
            calls = make_our_entropy_calls, "torch-struct", make_torch_struct_calls
            yield make_benchmark(name, (emissions, transitions), *calls)
    for count, length, class_count, label_count in CTC_SHAPES:
        case = (
            draw_floats(length, count, class_count),
            rng.integers(1, class_count, (count, label_count)),
            draw_lengths(count, length),
            draw_lengths(count, label_count),
        )
        name = f"{count} x {length}, {class_count} classes, {label_count} labels"
        yield make_benchmark(name, case, make_our_ctc_calls, "torch", make_torch_ctc_calls)
