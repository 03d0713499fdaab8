import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import semiring_hmm as sh
from semiring_hmm import decoders
from semiring_hmm import semirings as sr

LOG_WEIGHTS = st.sampled_from([0.0, -0.5, 1.25, -3.0, -800.0, -math.inf])
LABELS = st.sampled_from(["a", "b", None])
HALF = math.log(0.5)


@st.composite
def acyclic_automata(draw):
    ends = st.lists(st.integers(0, 3), min_size=2, max_size=2, unique=True).map(sorted)
    rows = draw(st.lists(st.tuples(ends, LABELS, LOG_WEIGHTS, LABELS), min_size=5, max_size=10))
    start = {0: draw(LOG_WEIGHTS)} | draw(st.dictionaries(st.integers(0, 3), LOG_WEIGHTS))
    final = {3: -0.25} | draw(st.dictionaries(st.integers(0, 3), LOG_WEIGHTS))
    return sh.WeightedAutomaton([(*pair, *rest) for pair, *rest in rows], start, final)


def enumerate_paths(machine, labels=None):
    """Return the arcs and the log weight of each possible path, by depth-first search."""
    paths, stack = [], [(state, (), weight) for state, weight in machine.start.items()]
    while stack:
        state, arcs, weight = stack.pop()
        total = weight + machine.final.get(state, -math.inf)
        if total > -math.inf and labels in (None, "".join(arc.label or "" for arc in arcs)):
            paths.append((arcs, total))
        successors = [arc for arc in machine.arcs if arc.source == state]
        stack += [(arc.target, (*arcs, arc), weight + arc.log_weight) for arc in successors]
    return paths


@given(acyclic_automata(), st.sampled_from([None, None, "", "a", "b", "ab"]))
def test_totals_paths_and_gradients_match_enumeration(machine, labels):
    trellis, expected = machine.trellis(labels), enumerate_paths(machine, labels)
    log_total = np.logaddexp.reduce([weight for _, weight in expected])
    assert trellis.total(sr.COUNT) == len(expected)
    assert sh.log_likelihood(trellis) == pytest.approx(log_total)
    if not expected:
        return
    paths = sh.k_best(trellis, 1000)
    actual = [(machine.get_arcs(path), round(path.log_prob, 6)) for path in paths]
    assert sorted(actual, key=repr) == sorted([(a, round(w, 6)) for a, w in expected], key=repr)
    counts = [
        sum(math.exp(weight - log_total) for arcs, weight in expected if arc in arcs)
        for arc in machine.arcs
    ]
    gradient = sh.gradients(trellis).log_weights[machine.arc_slice]
    np.testing.assert_allclose(gradient, counts, atol=1e-9)


def test_total_sums_labelled_and_epsilon_cycles():
    arcs = [(0, 0, "a", HALF), (0, 0, None, 2 * HALF), (0, 0, None, 3 * HALF), (0, 1, "b", 0)]
    machine = sh.WeightedAutomaton(arcs, 0, 1)
    assert machine.total(sr.PROBABILITY) == pytest.approx(8)
    assert machine.total(sr.MAX_PLUS) == 0
    assert machine.trellis("ab").total(sr.PROBABILITY) == pytest.approx(0.5 / 0.625**2)
    assert [machine.get_output(p) for p in sh.k_best(machine.trellis(), 2)] == [("b",), ("a", "b")]


def test_only_a_cycle_on_a_path_diverges():
    arcs = [(0, 1, "a", 0), (0, 2, "b", 0), (2, 2, "b", 0)]
    assert sh.WeightedAutomaton(arcs, 0, 1).total(sr.PROBABILITY) == 1
    with pytest.raises(sh.DivergenceError):
        sh.WeightedAutomaton(arcs, 0, 2).total(sr.PROBABILITY)


def test_batch_with_missing_and_unknown_labels():
    machine = sh.WeightedAutomaton([(0, 0, 1, -1), (0, 0, 2, -900)], 0, 0)
    sequences = [[], np.array([2, 2]), [1, sh.MISSING], [3]]
    assert sh.log_likelihood(machine.batch(sequences)).tolist() == pytest.approx(
        [0, -1800, -2, -np.inf]
    )
    with pytest.raises(sh.NoPathError, match="position 1"):
        sh.viterbi(machine.trellis([1, 3]))


def test_best_labelling_sums_the_paths_of_one_output():
    arcs = [(0, 1, "a", math.log(p), out) for p, out in [(0.4, "x"), (0.3, "y"), (0.3, "y")]]
    machine = pickle.loads(pickle.dumps(sh.WeightedAutomaton(arcs, 0, 1)))
    trellis = machine.trellis("a")
    assert sh.viterbi(trellis).states == machine.arcs[:1]
    path = decoders.best_labelling(trellis, lambda arc: arc.output)
    assert machine.get_output(pickle.loads(pickle.dumps(path))) == ("y",)


@pytest.mark.parametrize("arcs", [[], [(0, 1, None, 0)], [(0, 1, "a", 0)]])
def test_no_final_state_accepts_nothing(arcs):
    machine = sh.WeightedAutomaton(arcs, 0, [])
    assert [machine.trellis(labels).total(sr.COUNT) for labels in (None, "", "a")] == [0, 0, 0]


def test_tuple_is_a_state_if_an_arc_has_it():
    assert sh.WeightedAutomaton([((0, 1), (1, 1), "a", 0)], (0, 1), (1, 1)).total(sr.COUNT) == 1
    assert sh.WeightedAutomaton([(0, 1, "a", 0)], 0, (0, 1)).total(sr.COUNT) == 2


@pytest.mark.parametrize(
    ("arcs", "final", "message"),
    [
        ([(0, 1, "a")], 1, r"arcs\[0\] is \(0, 1, 'a'\)"),
        ([(0, 1, 0.5, "a")], 1, r"arcs\[0\] has the log weight 'a'"),
        ([(0, 1, "a", math.nan)], 1, "log weight nan"),
        ([(0, 1, ["a"], 0)], 1, "hashable"),
        ([(0, 1, "a", 0)], {1: math.inf}, r"final\[1\] has the log weight inf"),
        ([(0, 1, "a", 0)], [(1, -0.5)], r"final names \(1, -0.5\)"),
        ([(0, 1, "a", 0)], "1", "final names '1'"),
    ],
)
def test_invalid_definition_raises_value_error(arcs, final, message):
    with pytest.raises(ValueError, match=message):
        sh.WeightedAutomaton(arcs, 0, final)


def test_invalid_use_raises_value_error():
    machine, other = (sh.WeightedAutomaton([(0, 1, label, 0)], 0, 1) for label in "ab")
    with pytest.raises(ValueError, match="expected this automaton's graph"):
        machine.get_arcs(sh.viterbi(other.trellis("b")))
    with pytest.raises(ValueError, match=r"labels\[1\] is None"):
        machine.trellis(["a", None])
    with pytest.raises(ValueError, match="expected a list of sequences"):
        machine.batch("aa")
