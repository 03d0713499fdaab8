from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import semiring_hmm as sh
from semiring_hmm import semirings as sr

MODEL = sh.HMM.from_arrays([0.5, 0.5], np.full((2, 2), 0.5), [[1], [1]])
TRELLIS = MODEL.trellis([0] * 4)
MAX_VISITS = 1


def count_paths(automaton, trellis=TRELLIS):
    return trellis.constrain(automaton).total(sr.COUNT)


def count_visits(count, label):
    return count + label if count + label <= MAX_VISITS else None


def test_edited_global_applies_at_the_next_constrain(monkeypatch):
    automaton = sh.Automaton(0, count_visits)
    earlier = TRELLIS.constrain(automaton)
    monkeypatch.setitem(globals(), "MAX_VISITS", 2)
    assert (earlier.total(sr.COUNT), count_paths(automaton)) == (5, 11)


def test_frozen_automaton_ignores_later_edits(monkeypatch):
    frozen = sh.Automaton(0, count_visits).freeze(MODEL.graph)
    monkeypatch.setitem(globals(), "MAX_VISITS", 2)
    assert [count_paths(frozen), count_paths(frozen)] == [5, 5]
    assert count_paths(replace(frozen, start=1)) == 5  # evaluated again, with one visit left


def test_mutated_arguments_apply_at_the_next_constrain():
    step, accepting, labels = {0: {"a": 0, "b": 1}, 1: {"a": 1}}, {0}, {0: "a", 1: "b"}
    automaton = sh.Automaton(0, step, accepting, labels=labels)
    assert count_paths(automaton) == 1
    accepting.add(1)
    assert count_paths(automaton) == 5
    step[1]["a"] = {0, 1}
    assert count_paths(automaton) == 8
    assert TRELLIS.constrain(automaton).scores.shape == (4, 2)
    labels.update({0: "b", 1: "a"})
    assert sh.viterbi(TRELLIS.allow([0, 1, 1, 0]).constrain(automaton)).states == (0, 1, 1, 0)


def test_renamed_automaton_states_apply_at_the_next_constrain():
    names = ["old"]
    automaton = sh.Automaton("start", lambda state, label: names[0])
    assert list(TRELLIS.constrain(automaton).memory_posteriors()) == ["old"]
    names[0] = "new"
    assert list(TRELLIS.constrain(automaton).memory_posteriors()) == ["new"]


@pytest.mark.parametrize("pattern", ["0", "00", "0010", "0101", "01001", "11011", "0" * 8])
def test_pattern_automata_agree_with_substring_search(pattern):
    expected = sum(pattern in "".join(states) for states in product("01", repeat=7))
    labels, trellis = np.array(list(map(int, pattern))), MODEL.trellis([0] * 7)
    assert count_paths(sh.Automaton.containing(labels), trellis) == expected
    assert count_paths(sh.Automaton.avoiding(labels), trellis) == 2**7 - expected


def test_long_pattern_needs_a_linear_number_of_comparisons():
    comparisons = []

    class Label(int):
        __hash__ = int.__hash__

        def __eq__(self, other):
            comparisons.append(None)
            return int(self) == int(other)

    pattern = [Label(0) for _ in range(1499)] + [Label(1)]
    assert count_paths(sh.Automaton.avoiding(pattern)) == 16
    assert len(comparisons) < 20 * len(pattern)
