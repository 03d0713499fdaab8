"""Models and strategies that the tests of decoders, options and streams share."""

import math
from collections import defaultdict
from fractions import Fraction
from itertools import groupby, pairwise

import numpy as np
from hypothesis import strategies as st

import semiring_hmm as sh
from semiring_hmm import testing

CASINO = sh.HMM(
    {
        sh.START: {"fair": 0.5, "loaded": 0.5},
        "fair": {"fair": 0.95, "loaded": 0.05},
        "loaded": {"loaded": 0.9, "fair": 0.1},
    },
    {"fair": dict.fromkeys("123456", 1 / 6), "loaded": {**dict.fromkeys("12345", 0.1), "6": 0.5}},
)
COINS = sh.HMM(
    {
        sh.START: {"fair": 0.5, "loaded": 0.5},
        "fair": {"fair": 0.9, "swap": 0.05, sh.END: 0.05},
        "swap": {"loaded": 0.75, "swap": 0.25},
        "loaded": {"loaded": 0.85, "fair": 0.1, sh.END: 0.05},
    },
    {"fair": {"H": 0.5, "T": 0.5}, "loaded": {"H": 0.9, "T": 0.1}},
)
STUCK = sh.HMM.from_arrays([0.5, 0.5], np.eye(2), [[0.9, 0.1], [0.1, 0.9]])
STUCK_SEQUENCE = np.repeat([0, 1], [400, 800])
"""The second state falls 1e-382 behind, and then wins."""


def sample_rolls(length, seed=0):
    return list(CASINO.sample(length, seed)[0])


def count_runs(labels):
    return sum(1 for _ in groupby(labels))


def split_sequence(sequence, cuts):
    return [sequence[a:b] for a, b in pairwise([0, *sorted(cuts), len(sequence)])]


def sum_by_states(paths):
    """Each tuple of emitting states' probability, over its silent routes."""
    sums = defaultdict(float)
    for path in paths:
        sums[path.states] += math.exp(path.log_prob)
    return sums


def enumerate_posteriors(trellis, paths=None):
    table = np.zeros((len(trellis), len(trellis.graph.emitting_states)))
    paths = testing.enumerate_paths(trellis) if paths is None else paths
    for path in paths:
        table[np.arange(len(trellis)), list(path.indices)] += math.exp(path.log_prob)
    return table / sum(math.exp(path.log_prob) for path in paths)


def masks(trellis):
    shape = len(trellis), len(trellis.graph.emitting_states)
    cells = st.lists(st.sampled_from([True, True, True, False]), **_exactly(shape))
    return cells.map(lambda flat: np.array(flat, bool).reshape(shape))


def arc_weights(trellis):
    """No weight is above the graph's own, so silent cycles still converge."""
    shape, graph = (len(trellis) + 1, trellis.graph.n_arcs), trellis.graph
    own = graph.weights if graph.exact_weights is None else graph.exact_weights
    multipliers = st.sampled_from([Fraction(n, 8) for n in (8, 8, 7, 5, 3, 2, 1, 0)])
    cells = st.lists(multipliers, **_exactly(shape))
    return cells.map(lambda flat: (np.array(flat, object).reshape(shape) * own).astype(own.dtype))


def _exactly(shape):
    return {"min_size": math.prod(shape), "max_size": math.prod(shape)}


@st.composite
def automata(draw, graph, reads_silent=False):
    """Any small one, deterministic or not."""
    labels = graph.states if reads_silent else graph.emitting_states
    memory = st.integers(0, 2)
    move = (
        st.sets(memory, max_size=2) if draw(st.booleans()) else st.sampled_from([0, 1, 2, 1, None])
    )
    step = {q: {label: draw(move) for label in labels} for q in range(3)}
    return sh.Automaton(0, step, draw(st.sets(memory, min_size=1)), reads_silent=reads_silent)


def has_path(trellis):
    return sh.log_likelihood(trellis) > -math.inf


@st.composite
def with_options(draw, trellises):
    """Trellises that have a path, under any mix of the options."""
    trellis = draw(trellises.filter(has_path))
    options = [("allow", masks(trellis)), ("with_transitions", arc_weights(trellis))]
    for method, arguments in [*options, ("constrain", automata(trellis.graph))]:
        if draw(st.booleans()):
            changed = getattr(trellis, method)(draw(arguments))
            trellis = changed if has_path(changed) else trellis
    return trellis
