"""The total and the ten best paths of a lattice that is already loaded, beside OpenFst."""

import numpy as np

import semiring_hmm as sh

from .libraries import Peer, make_pynini_lattice_calls
from .runner import Benchmark
from .worker import Call

ARC_COUNT, WORD_COUNT = 100_000, 5000
SHAPES = [(5, 40), (20, 100)]
"""The arcs that leave each state, and how many states ahead they may lead."""


def make_lattice(rng, arc_count, degree, reach):
    """Return the arcs of an acyclic acceptor whose states are all on a path from 0 to the last."""
    last_state = arc_count // degree
    sources = np.repeat(np.arange(last_state), degree)
    steps = rng.integers(1, reach + 1, len(sources))
    steps[::degree] = 1
    labels, costs = rng.integers(1, WORD_COUNT, len(sources)), rng.exponential(5, len(sources))
    columns = sources, np.minimum(sources + steps, last_state), labels, -costs
    return list(zip(*(column.tolist() for column in columns), strict=True)), last_state


def make_calls(case):
    machine = sh.WeightedAutomaton(case[0], 0, case[1])

    def find_best_outputs():
        paths = sh.k_best(machine.trellis(), 10)
        return [(machine.get_output(path), path.log_prob) for path in paths]

    return {
        "total": Call(lambda: machine.total(sh.semirings.LOG)),
        "10-best": Call(
            lambda: sh.k_best(machine.trellis(), 10), lambda x: [p.log_prob for p in x]
        ),
        "10-best outputs": Call(find_best_outputs, lambda x: [log_prob for _, log_prob in x]),
    }


def are_close(operation, actual, expected):
    """OpenFst's tropical weights are float32."""
    return np.allclose(actual, expected, rtol=1e-8 if operation == "total" else 1e-5)


def generate_benchmarks(workload, options):
    rng = np.random.default_rng([options.seed, *b"lattice"])
    peers = {"pynini": Peer(make_pynini_lattice_calls, "pynini", is_reference=True)}
    for degree, reach in SHAPES:
        case = make_lattice(rng, round(ARC_COUNT * options.scale), degree, reach)
        name = f"{len(case[0]):,} arcs, {case[1] + 1:,} states"
        yield Benchmark(workload, name, case, make_calls, peers=peers, answers_agree=are_close)
