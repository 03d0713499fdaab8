"""Likelihood, Viterbi, posteriors and an EM step, on models that every peer can express."""

from functools import partial

import numpy as np

import semiring_hmm as sh

from .libraries import PEERS, concatenate_flat
from .runner import Benchmark, are_close
from .worker import Call
from .workloads import generate_cases

WORKLOADS = ("long", "batch", "left-to-right", "near-deterministic", "tiny", "hmmlearn")
OPERATIONS = ("likelihood", "viterbi", "posteriors", "em")


def build_model(case):
    if not case.is_gaussian:
        return sh.HMM.from_arrays(case.start, case.transitions, case.emissions)
    graph = sh.Graph.from_arrays(case.start, case.transitions)
    return sh.HMM.from_graph(graph, sh.Gaussian(case.emissions, case.variances))


def make_calls(case):
    model, is_single = build_model(case), len(case.lengths) == 1
    sequences = case.sequences if is_single or case.is_ragged else case.blocks[0]
    unroll = partial(model.trellis, case.data) if is_single else partial(model.batch, sequences)

    def read_paths(paths):
        return paths.indices if is_single else concatenate_flat(path.indices for path in paths)

    def read_fit(fit):
        graph, family = fit.model.graph, fit.model.family
        arcs = np.zeros((case.state_count + 1, case.state_count))
        arcs[graph.sources, graph.targets] = graph.weights
        return np.hstack([arcs[:-1], family.means if case.is_gaussian else family.probabilities])

    read_posteriors = np.ravel if is_single else concatenate_flat
    return {
        "likelihood": Call(lambda: sh.log_likelihood(unroll()), np.sum),
        "viterbi": Call(lambda: sh.viterbi(unroll()), read_paths),
        "posteriors": Call(lambda: sh.posteriors(unroll()), read_posteriors),
        "em": Call(lambda: sh.baum_welch(model, sequences, max_iter=1, tol=None), read_fit),
        "entropy": Call(lambda: sh.entropy(unroll()), np.sum),
        **{
            f"{k}-best": Call(
                lambda k=k: sh.k_best(model.batch(sequences), k),
                lambda rankings: [path.log_prob for paths in rankings for path in paths],
            )
            for k in (10, 1000)
        },
    }


def compare_answers(case, operation, actual, expected):
    if operation == "viterbi":
        actual, expected = case.score_path(actual), case.score_path(expected)
    elif operation == "em":
        # Libraries differ on what to do with a state that the data never leaves.
        is_trained = np.isclose(actual[:, : case.state_count].sum(axis=1), 1)
        if is_trained.mean() < 0.5:
            return False
        actual, expected = actual[is_trained], expected[is_trained]
    elif operation.endswith("-best"):
        return np.allclose(actual, expected, rtol=1e-5)  # OpenFst ranks paths in single precision
    return are_close(operation, actual, expected)


def make_benchmark(case, operations, peer_names, repeat_count=1):
    return Benchmark(
        case.workload,
        case.name,
        case,
        make_calls,
        operations,
        peers={name: PEERS[name] for name in peer_names},
        answers_agree=partial(compare_answers, case),
        repeat_count=repeat_count,
    )


def generate_benchmarks(workload, options):
    is_hmmlearn_only = workload in ("tiny", "hmmlearn")
    peer_names = [name for name in PEERS if name.startswith("hmmlearn") or not is_hmmlearn_only]
    repeat_count = max(int(200 * options.scale), 50) if workload == "tiny" else 1
    for case in generate_cases(workload, options.seed, options.scale, options.exhaustive):
        yield make_benchmark(case, OPERATIONS, peer_names, repeat_count)
