"""A profile with silent delete states, beside pomegranate 0.14."""

import numpy as np

import semiring_hmm as sh

from .libraries import PROFILE_PEERS
from .runner import Benchmark
from .worker import Call

ALPHABET = "ACDEFGHIKLMNPQRSTVWY"
MARKERS = {"START": sh.START, "END": sh.END}


def make_profile(rng, column_count):
    """Return transitions and emissions, with a match, an insert and a delete state a column."""
    transitions, emissions = {}, {}
    for column in range(column_count + 1):
        successors = ["END"] if column == column_count else [f"M{column + 1}", f"D{column + 1}"]
        targets = [*successors, f"I{column}"]
        for state in [f"I{column}", *([f"M{column}", f"D{column}"] if column else ["START"])]:
            row = rng.dirichlet([20] + [2] * (len(targets) - 1))
            transitions[state] = dict(zip(targets, row.tolist(), strict=True))
            if state[0] in "MI":
                row = rng.dirichlet([1 if state[0] == "M" else 10] * len(ALPHABET))
                emissions[state] = dict(zip(ALPHABET, row.tolist(), strict=True))
    return transitions, emissions


def make_calls(case):
    transitions, emissions, sequences = case
    rows = {
        MARKERS.get(source, source): {MARKERS.get(target, target): p for target, p in row.items()}
        for source, row in transitions.items()
    }
    model = sh.HMM(rows, emissions)
    return {
        "likelihood": Call(lambda: sh.log_likelihood(model.batch(sequences)), np.sum),
        "viterbi": Call(
            lambda: sh.viterbi(model.batch(sequences)), lambda x: sum(p.log_prob for p in x)
        ),
        "posteriors": Call(lambda: sh.posteriors(model.batch(sequences)), lambda x: x[-1]),
    }


def generate_benchmarks(workload, options):
    rng = np.random.default_rng([options.seed, *b"profile"])
    transitions, emissions = make_profile(rng, round(200 * rng.uniform(0.85, 1.15)))
    shape = max(round(40 * options.scale), 2), round(250 * rng.uniform(0.8, 1.2))
    sequences = ["".join(row) for row in rng.choice(list(ALPHABET), shape)]
    name = f"{len(transitions) - 1} states, {shape[0]} x {shape[1]}, silent deletes"
    case = transitions, emissions, sequences
    yield Benchmark(workload, name, case, make_calls, peers=PROFILE_PEERS)
