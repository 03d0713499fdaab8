"""The cost of the decoders, relative to the passes that they are built from.

python -m benchmarks.decoders
"""

import sys
from functools import partial

import numpy as np

import semiring_hmm as sh
from semiring_hmm import decoders

from .runner import Benchmark
from .worker import Call

POSTERIOR_DECODERS = {
    "posterior": decoders.posterior,
    "posterior_viterbi": decoders.posterior_viterbi,
    "max_accuracy": decoders.max_accuracy,
    "hybrid": decoders.hybrid,
}
SCORED_DECODER = "posterior_viterbi, and its log_prob"


def build_dense_model(state_count, rng):
    jumps = rng.dirichlet(np.ones(state_count), state_count)
    emissions = rng.dirichlet(np.ones(8), state_count)
    start = np.ones(state_count) / state_count
    return sh.HMM.from_arrays(start, 0.7 * np.eye(state_count) + 0.3 * jumps, emissions)


def build_switching_model(state_count, rng):
    """Every change of state passes through one silent state."""
    uniform = dict.fromkeys(range(state_count), 1 / state_count)
    rows = {state: {state: 0.9, "switch": 0.1} for state in uniform}
    emissions = {state: dict(enumerate(rng.dirichlet(np.ones(8)))) for state in uniform}
    return sh.HMM({sh.START: uniform, "switch": uniform, **rows}, emissions)


def build_sparse_model(state_count, rng, degree=8):
    sources = np.repeat(np.arange(state_count), degree)
    jumps = rng.choice(state_count, degree, replace=False)
    targets = (sources + np.tile(jumps, state_count)) % state_count
    weights = rng.dirichlet(np.ones(degree), state_count).ravel()
    graph = sh.Graph.from_arcs(sources, targets, weights, start=np.arange(state_count) == 0)
    return sh.HMM.from_graph(graph, sh.Categorical(rng.dirichlet(np.full(16, 0.3), state_count)))


def build_trellis(case):
    build_model, rng, sequences = case
    model = build_model(rng)
    return model.batch(sequences) if len(sequences) > 1 else model.trellis(sequences[0])


def to_list(paths):
    return [paths] if isinstance(paths, sh.Path) else list(paths)


def sum_log_probs(paths):
    return sum(path.log_prob for path in to_list(paths))


def stack_posteriors(posteriors):
    return np.vstack(list(posteriors))


def check_objectives(trellis):
    """Check that no decoder's path beats another's at that one's own objective."""
    posteriors, rows = stack_posteriors(sh.posteriors(trellis)), []
    for decoder in (sh.viterbi, *POSTERIOR_DECODERS.values()):
        paths = to_list(decoder(trellis))
        indices = np.concatenate([path.indices for path in paths])
        marginals = posteriors[np.arange(len(posteriors)), indices]
        joint, accuracy, log_marginal = (
            sum_log_probs(paths),
            marginals.sum(),
            np.log(marginals).sum(),
        )
        rows.append([joint, accuracy, log_marginal, accuracy, log_marginal + joint])
    np.testing.assert_allclose(np.diag(rows), np.max(rows, axis=0), rtol=1e-9)


def make_decoder_calls(case):
    trellis = build_trellis(case)
    check_objectives(trellis)
    return {
        "posteriors": Call(partial(sh.posteriors, trellis), stack_posteriors),
        **{
            name: Call(partial(decoder, trellis), sum_log_probs)
            for name, decoder in {"viterbi": sh.viterbi, **POSTERIOR_DECODERS}.items()
        },
        # A path's score and silent states are computed when first read.
        SCORED_DECODER: Call(lambda: to_list(decoders.posterior_viterbi(trellis))[0].log_prob),
    }


def make_sampling_calls(case):
    trellis = build_trellis(case)
    indices = np.array([path.indices for path in decoders.samples(trellis, 1000, seed=0)])
    np.testing.assert_allclose((indices == 0).mean(axis=0), sh.posteriors(trellis)[:, 0], atol=0.08)
    return {
        name: Call(partial(decoders.samples, trellis, sample_count, 0), len)
        for name, sample_count in [("1 sample", 1), ("1,000 samples", 1000)]
    }


def make_beam_calls(case):
    trellis = build_trellis(case)
    np.testing.assert_array_less(
        decoders.beam(trellis, 100).log_prob, sh.viterbi(trellis).log_prob + 1e-6
    )
    beams = {f"width {width}": partial(decoders.beam, trellis, width) for width in (10, 100)}
    calls = {"viterbi": partial(sh.viterbi, trellis), **beams}
    return {name: Call(call, sum_log_probs) for name, call in calls.items()}


def generate_benchmarks(workload, options):
    def make_case(build_model, state_count, length, sequence_count=1):
        """Sample here, so that every checkout reads the same data."""
        build_model, length = partial(build_model, state_count), round(length * options.scale)
        model = build_model(np.random.default_rng(options.seed))
        sequences = [s.observations for s in model.sample_many(sequence_count, length, 0)]
        name = f"{state_count:,} states, {sequence_count:,} x {length:,}"
        name += ", and a silent state" * (len(model.states) > state_count)
        return name, (build_model, np.random.default_rng(options.seed), sequences)

    title = "Decoders, over the time of posteriors and Viterbi"
    references = dict.fromkeys([*POSTERIOR_DECODERS, SCORED_DECODER], ("posteriors", "viterbi"))
    dense_shapes = [(2, 1_000_000), (16, 100_000), (64, 20_000), (256, 4_000), (16, 50, 2000)]
    for shape in [
        *((build_dense_model, *s) for s in dense_shapes),
        (build_switching_model, 16, 10**5),
    ]:
        yield Benchmark(title, *make_case(*shape), make_decoder_calls, references=references)

    references = {"1,000 samples": ["1 sample"]}
    for state_count in (2, 16, 256):
        name, case = make_case(build_dense_model, state_count, 1000)
        yield Benchmark("Sampling", name, case, make_sampling_calls, references=references)

    for state_count in (1000, 10_000, 30_000):
        name, case = make_case(build_sparse_model, state_count, 2000)
        yield Benchmark("Beams, at 8 arcs a state", name, case, make_beam_calls)


if __name__ == "__main__":
    from .cli import main

    sys.exit(main(["--workload", "decoders", *sys.argv[1:]]))
