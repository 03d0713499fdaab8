"""The public API's static types. `.ci/run` checks this file with `mypy --strict`."""

import math
import operator
from fractions import Fraction
from typing import assert_type

import numpy as np
import pytest
from numpy.typing import NDArray

import semiring_hmm as sh
from semiring_hmm import semirings as sr

MODEL = sh.HMM.from_arrays([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.3], [0.4, 0.6]])
TRELLIS, BATCH = MODEL.trellis([0, 1]), MODEL.batch([[0, 1], [1]])


def test_total_and_chart_have_the_type_of_the_values() -> None:
    assert type(assert_type(TRELLIS.total(sr.LOG), float)) is float
    assert type(assert_type(TRELLIS.total(sr.EXACT), Fraction)) is Fraction
    assert type(assert_type(TRELLIS.total(sr.ENTROPY), sr.Entropy)) is sr.Entropy
    assert type(assert_type(BATCH.total(sr.BOOLEAN), list[bool])[0]) is bool
    chart = assert_type(TRELLIS.forward(sr.EXACT), sh.Chart[Fraction])
    assert type(assert_type(chart[1, 0], Fraction)) is Fraction
    assert len(assert_type(BATCH.backward(sr.LOG), list[sh.Chart[float]])) == 2


def test_combinators_keep_the_types_of_their_parts() -> None:
    pair = assert_type(TRELLIS.total(sr.product(sr.LOG, sr.BOOLEAN)), tuple[float, bool])
    assert list(map(type, pair)) == [float, bool]
    assert_type(sr.lexicographic(sr.MAX_PLUS, sr.ENTROPY), sh.Semiring[tuple[float, sr.Entropy]])
    path = assert_type(TRELLIS.total(sr.with_path(sr.MAX_PLUS)), sr.Derivation[float])
    assert type(assert_type(path.value, float)) is float
    assert type(assert_type(TRELLIS.total(sr.expected_counts(MODEL)), sh.Counts)) is sh.Counts


def test_trellis_gives_one_result_and_batch_gives_many() -> None:
    assert type(assert_type(sh.log_likelihood(TRELLIS), float)) is float
    assert assert_type(sh.log_likelihood(BATCH), NDArray[np.float64]).shape == (2,)
    assert type(assert_type(sh.viterbi(TRELLIS.allow({0: 1})), sh.Path)) is sh.Path
    assert len(assert_type(sh.viterbi(BATCH), list[sh.Path])) == 2
    assert len(assert_type(sh.k_best(TRELLIS, 3), list[sh.Path])) == 3
    assert len(assert_type(sh.k_best(BATCH, 3), list[list[sh.Path]])) == 2
    assert type(assert_type(sh.kl_divergence(TRELLIS, TRELLIS), float)) is float


def test_lift_receives_a_factor() -> None:
    # Strict mode reports an ignore comment that suppresses nothing.
    misspelt = sh.Semiring(-math.inf, 0.0, max, operator.add, lambda f: f.logprob)  # type: ignore[attr-defined]
    with pytest.raises(AttributeError, match="logprob"):
        TRELLIS.total(misspelt)
