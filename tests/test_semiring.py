"""Semirings as users write them."""

import math
import operator
import warnings
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest
from fixtures import CASINO, sample_rolls

import semiring_hmm as sh
from semiring_hmm import semirings as sr
from semiring_hmm import testing
from semiring_hmm.backends import CPU

TRELLIS = CASINO.trellis("16626")
NEVER = (-math.inf, 0.0)


class Best(NamedTuple):
    score: float
    sixes: float


def max_plus(lift, **options):
    return sh.Semiring(-math.inf, 0.0, max, operator.add, lift, **options)


def add_pairs(a, b):
    return Best(a.score + b.score, a.sixes + b.sixes if a.score + b.score > -math.inf else 0.0)


COMPILABLE = {
    "named tuple": sh.Semiring(
        Best(-math.inf, 0.0), Best(0.0, 0.0), max, add_pairs,
        lambda f: Best(f.log_prob, float(f.symbol_index == 5)),
    ),
    "vector": sh.Semiring(
        np.zeros(3), np.ones(3), np.add, np.multiply, lambda f: f.prob ** np.arange(3.0)
    ),
    "vector view": sh.Semiring(
        np.zeros(2), np.ones(2), lambda a, b: (a[::-1] + b[::-1])[::-1], np.multiply,
        lambda f: np.array([f.prob, 1.0]),
    ),
    "position": max_plus(lambda f: f.log_prob * (1 + f.position)),
}  # fmt: skip


@pytest.mark.parametrize("name", COMPILABLE)
def test_numeric_values_compile(name, compiled):
    semiring = COMPILABLE[name]
    assert sh.route(semiring).compiled
    assert TRELLIS.total(semiring) == pytest.approx(testing.brute_force(TRELLIS, semiring))


@pytest.mark.parametrize(
    ("semiring", "reason"),
    [
        (sh.Semiring(0, 1, operator.add, operator.mul, lambda f: 10**12), "integers"),
        (
            sh.Semiring(Fraction(0), Fraction(1), max, operator.mul, lambda f: Fraction(f.prob)),
            "Fraction",
        ),
        (
            sh.Semiring(
                np.zeros(2, int), np.ones(2, int), np.add, np.multiply, lambda f: np.ones(2, int)
            ),
            "int64",
        ),
        (
            sh.Semiring(0.0, 1.0, lambda a, b: math.fsum([a, b]), operator.mul, lambda f: f.prob),
            "fsum",
        ),
        (
            sh.Semiring(
                NEVER,
                (0.0, 0.0),
                lambda a, b: a if b is NEVER else b if a is NEVER else (0.0, a[1] + b[1] + 1),
                lambda a, b: NEVER if a is NEVER or b is NEVER else (0.0, 0.0),
                lambda f: (0.0, 0.0),
            ),
            "`is`",
        ),
    ],
)
def test_uncompiled_route_reports_its_reason(semiring, reason, compiled):
    actual = sh.route(semiring)
    assert not actual.compiled and reason in actual.reason and "\n" not in actual.reason
    assert np.all(TRELLIS.total(semiring) == TRELLIS.total(replace(semiring, route="uncompiled")))


def test_forced_compilation_of_fractions_raises_compile_error():
    with pytest.raises(sh.CompileError, match="Fraction"):
        TRELLIS.total(replace(sr.EXACT, route="compiled"))


def test_large_uncompiled_job_warns_once_at_the_call_site(monkeypatch):
    monkeypatch.setattr("semiring_hmm.engine.plan.SLOW_JOB_OPS", 10)
    counting = replace(sr.COUNT, name="mine")
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert TRELLIS.total(counting) == TRELLIS.total(counting) == 32
    assert [(w.category, w.filename) for w in caught] == [(sh.SlowRouteWarning, __file__)]


def test_edits_are_never_stale(compiled):
    notebook = {"np": np}
    exec("scale, table = 1.0, np.ones(2)\ndef helper(x): return x * scale * table[0]", notebook)
    semiring = max_plus(eval("lambda f: helper(f.log_prob)", notebook))
    best = TRELLIS.total(semiring)
    for edit, factor in [
        ("scale = 2.0", 2),
        ("table[0] = 3", 6),
        ("def helper(x): return x / 2", 0.5),
    ]:
        exec(edit, notebook)
        assert TRELLIS.total(semiring) == pytest.approx(factor * best)


def test_a_sweep_over_a_parameter_compiles_once(compiled):
    trellis = CASINO.trellis(sample_rolls(50))
    trellis.total(sr.tempered(2.0))
    known = len(CPU._entries)
    totals = [trellis.total(sr.tempered(t)) for t in (0.1, 1.0, 3.0)]
    assert len(CPU._entries) == known
    assert totals[0] < totals[1] == pytest.approx(sh.log_likelihood(trellis))


def test_lift_receives_position_and_names():
    def lift(f):
        return [[(f.position, f.state, f.symbol) if f.is_emission else (f.position, f.target)]]

    listing = sh.Semiring([], [[]], operator.add, lambda a, b: [x + y for x in a for y in b], lift)
    paths = CASINO.trellis("16").allow(["fair", "loaded"]).total(listing)
    assert paths == [[(0, "fair"), (0, "fair", "1"), (1, "loaded"), (1, "loaded", "6")]]


@pytest.mark.parametrize("library", [math, np])
def test_the_automatic_route_never_decides_whether_a_call_succeeds(library):
    naive = sh.Semiring(
        -math.inf, 0.0, lambda a, b: library.log(library.exp(a) + library.exp(b)), operator.add,
        lambda f: f.log_prob,
    )  # fmt: skip
    trellis = TRELLIS.allow({0: "fair"})  # so that it takes the log of zero
    assert trellis.total(naive) == pytest.approx(sh.log_likelihood(trellis))
