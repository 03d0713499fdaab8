"""k-best and tied paths, against enumeration."""

import math
from fractions import Fraction

import numpy as np
import pytest
from engine_oracle import Oracle, all_paths, close, dense_model, small_trellis, with_layout

import semiring_hmm as sh
from semiring_hmm import semirings as sr


def possible_trellises(cycles, count=40, exact=True):
    trellises = (small_trellis(seed, cycles, exact, longest=3) for seed in range(count))
    return [trellis for trellis in trellises if sh.log_likelihood(trellis) > -math.inf]


@pytest.mark.parametrize("block", ["none", "dense", "banded"])
@pytest.mark.parametrize("cycles", [False, True], ids=["acyclic", "cyclic"])
def test_k_best_are_the_first_k_of_all_paths(cycles, block, chunking_mode):
    for trellis in possible_trellises(cycles):
        paths = sh.k_best(with_layout(trellis, block), 6)
        floor = math.exp(paths[-1].log_prob) * 0.99 if len(paths) == 6 else 0
        everything = all_paths(trellis, floor)
        expected = [math.log(p) for p in sorted(everything.values(), reverse=True)[:6]]
        assert len({path.full for path in paths}) == len(expected)
        assert [path.log_prob for path in paths] == close(expected)
        assert [math.log(everything[path.full]) for path in paths] == close(expected)


@pytest.mark.parametrize("exact", [False, True], ids=["floats", "fractions"])
def test_best_paths_are_all_that_tie(exact):
    ties = 0
    for trellis in possible_trellises(True, 80, exact):
        near = all_paths(trellis, trellis.total(sr.MAX_TIMES) * Fraction(999_999_999, 10**9))
        assert sorted(path.full for path in sh.best_paths(trellis)) == sorted(near)
        ties += len(near) > 1
    assert ties >= 5


def test_tracebacks_agree_with_the_semirings_that_carry_their_paths():
    for trellis in possible_trellises(True):
        carried = [derivation.log_prob for derivation in trellis.total(sr.k_best(4))]
        assert [path.log_prob for path in sh.k_best(trellis, 4)] == close(carried)
        best = trellis.total(sr.VITERBI)
        assert best.full in {path.full for path in sh.best_paths(trellis)}


def test_k_best_of_a_long_batch(compiled, chunking_mode):
    rng = np.random.default_rng(0)
    batch = dense_model(rng, 3).batch([rng.integers(4, size=length) for length in (90, 1, 0, 20)])
    for trellis, paths in zip(batch, sh.k_best(batch, 7), strict=True):
        expected = [derivation.log_prob for derivation in trellis.total(sr.k_best(7))]
        assert len(set(paths)) == len(expected)
        assert list(map(Oracle(trellis).rescore, paths)) == close(expected)


def test_fractions_distinguish_paths_that_tie_as_floats():
    gap = Fraction(1, 10**30)
    model = sh.HMM.from_arrays(
        [Fraction(1, 2) - gap, Fraction(1, 2) + gap], [[1, 0], [0, 1]], [[1], [1]]
    )
    assert [path.states for path in sh.best_paths(model.trellis([0]))] == [(1,)]


def test_too_many_ties_raise_too_large_error():
    trellis = sh.HMM.from_arrays([0.5, 0.5], np.full((2, 2), 0.5), [[1.0], [1.0]]).trellis([0] * 7)
    assert len(sh.best_paths(trellis, limit=128)) == 128
    with pytest.raises(sh.TooLargeError, match="more than 127 paths"):
        sh.best_paths(trellis, limit=127)


def test_a_huge_k_costs_only_the_paths_that_exist():
    trellis = dense_model(np.random.default_rng(0), 2).trellis([0, 1, 2])
    assert len(sh.k_best(trellis, 10**12)) == 8
