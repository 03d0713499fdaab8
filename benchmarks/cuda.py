"""Times the CUDA back end beside dynamax, pytorch-crf and PyTorch's CTC kernel, on one card.

    python -m benchmarks.cuda [seed]

Data is on the card before timing starts, arithmetic is float64, and answers are compared.
"""

import os
import sys
import time

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import cupy
import jax
import numpy as np
import torch
import torchcrf
from dynamax.hidden_markov_model import inference, parallel_inference
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm import interop

jax.config.update("jax_enable_x64", True)

SHAPES = [(100_000, 100, 4), (20_000, 100, 16), (2_000, 200, 64), (1, 2_000_000, 4)]
MAX_PLUS_COPY = sh.Semiring(
    -np.inf, 0.0, max, lambda a, b: a + b, lambda f: f.log_prob, selective=True
)


def measure(function):
    """Return the result and the fastest time. A call that takes a second is timed once."""
    result, times = jax.block_until_ready(function()), []
    while len(times) < 30 and sum(times) < 0.5:
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        jax.block_until_ready(function())
        cupy.cuda.Device().synchronize()
        times.append(time.perf_counter() - start)
    return result, min(times)


def report(name, ours, theirs, note=""):
    print(
        f"{name:38} {1e3 * ours:8.2f} ms {1e3 * theirs:9.2f} ms {theirs / ours:7.2f}x  {note}",
        flush=True,
    )
    return theirs / ours


def list_peer_calls(start, transitions):
    """For each operation: dynamax's sequential function, and its parallel one if there is one."""
    modules = inference, parallel_inference
    return {
        "likelihood": [
            lambda x, m=m: m.hmm_filter(start, transitions, x).marginal_loglik for m in modules
        ],
        "viterbi": [lambda x: inference.hmm_posterior_mode(start, transitions, x)],
        "posteriors": [
            lambda x, m=m: m.hmm_smoother(start, transitions, x).smoothed_probs for m in modules
        ],
    }


def time_inference(rng, bandwidth, sequence_count, length, state_count):
    start = np.full(state_count, 1 / state_count)
    transitions = 0.5 * rng.dirichlet(np.ones(state_count), state_count) + 0.5 * np.eye(state_count)
    scores = rng.normal(size=(sequence_count, length, state_count))
    rows, peer_scores = cupy.asarray(scores.reshape(-1, state_count)), jax.device_put(scores)
    batch = sh.Batch(
        sh.Graph.from_arrays(start, transitions), rows, np.full(sequence_count, length), copy=False
    )
    ours = {
        "likelihood": lambda: sh.log_likelihood(batch),
        "viterbi": lambda: sh.viterbi(batch).stacked,
        "posteriors": lambda: sh.posteriors(batch).stacked,
    }
    ratios = []
    for name, peers in list_peer_calls(jax.device_put(start), jax.device_put(transitions)).items():
        # A scan over matrices is for few states, and a sequential one for short sequences.
        usable = peers[-1:] if sequence_count == 1 else peers[: 1 + (state_count <= 4)]
        timings = [measure(lambda f=jax.jit(jax.vmap(peer)): f(peer_scores)) for peer in usable]  # noqa: B008
        (expected, peer_seconds), (actual, seconds) = (
            min(timings, key=lambda pair: pair[1]),
            measure(ours[name]),
        )
        assert_allclose(actual.get().ravel(), np.asarray(expected).ravel(), rtol=1e-7, atol=1e-7)
        # At the least, the scores are read once and the result is written once.
        note = f"{seconds * bandwidth / (rows.nbytes + actual.nbytes):.0f}x the bandwidth limit"
        ratios.append(
            report(
                f"{sequence_count} x {length} x {state_count} {name}", seconds, peer_seconds, note
            )
        )
    if state_count == 16:
        report(
            "a copy of max-plus, against ours",
            *(
                measure(lambda s=s: batch.best_path(s))[1]
                for s in (MAX_PLUS_COPY, sh.semirings.MAX_PLUS)
            ),
        )
    return ratios


def time_loss(name, ours, theirs, scores):
    (actual, seconds), (expected, peer_seconds) = (
        measure(lambda f=f: torch.autograd.grad(f(scores), scores)[0]) for f in (ours, theirs)
    )
    assert_allclose(actual.cpu(), expected.cpu(), atol=1e-8)
    report(name, seconds, peer_seconds)


def time_layers():
    options = {"device": "cuda", "dtype": torch.float64, "requires_grad": True}
    theirs, ours = (
        cls(17, batch_first=True).double().cuda() for cls in (torchcrf.CRF, interop.CRF)
    )
    ours.load_state_dict(theirs.state_dict())
    tags = torch.randint(17, (64, 128), device="cuda")
    time_loss(
        "CRF 64 x 128 x 17",
        lambda x: ours(x, tags),
        lambda x: theirs(x, tags),
        torch.randn(64, 128, 17, **options),
    )
    arguments = torch.randint(1, 80, (32, 60), device="cuda"), [400] * 32, [60] * 32
    losses = (
        lambda x, f=f: f(x.log_softmax(2), *arguments)
        for f in (interop.ctc_loss, torch.nn.functional.ctc_loss)
    )
    time_loss("CTC 32 x 400 x 80", *losses, torch.randn(400, 32, 80, **options))


def main(seed):
    buffer = cupy.empty(1 << 27)
    bandwidth = 2 * buffer.nbytes / measure(buffer.copy)[1]
    print(f"{torch.cuda.get_device_name()}, {bandwidth / 1e12:.1f} TB/s; ours, the peer's, ratio")
    rng, _ = np.random.default_rng(seed), torch.manual_seed(seed)
    ratios = [ratio for shape in SHAPES for ratio in time_inference(rng, bandwidth, *shape)]
    print(f"geometric mean {np.exp(np.mean(np.log(ratios))):.2f}x, worst {min(ratios):.2f}x")
    time_layers()


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
