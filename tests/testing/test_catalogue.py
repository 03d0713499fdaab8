"""Every lawful semiring passes the kit, and takes the route that the manual promises."""

import operator
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from testing.catalogue import (
    CATALOGUE,
    NUMERIC,
    OBJECTS,
    SLOW_TO_COMPILE,
    USER_DEFINED,
    get_comparison_key,
)

import semiring_hmm as sh
from semiring_hmm import semirings as sr
from semiring_hmm import testing
from semiring_hmm.testing.values import get_leaves


def parametrize_semirings(semirings):
    return pytest.mark.parametrize("semiring", semirings, ids=lambda semiring: semiring.name)


def test_catalogue_lists_every_constant():
    constants = [value for value in vars(sr).values() if isinstance(value, sh.Semiring)]
    assert [semiring for semiring in constants if semiring not in CATALOGUE] == []


@parametrize_semirings([*CATALOGUE, *USER_DEFINED, sr.all_paths(3)])
def test_laws_hold(semiring):
    testing.check_laws(semiring, examples=8)


@parametrize_semirings([*CATALOGUE, *USER_DEFINED])
def test_engine_agrees_with_enumeration(semiring):
    key = get_comparison_key(semiring)
    testing.check_against_enumeration(semiring, compiled=False, key=key, examples=6)


@pytest.mark.slow
@parametrize_semirings(NUMERIC[4:] + SLOW_TO_COMPILE[2:3] + SLOW_TO_COMPILE[-1:])
def test_compiled_total_agrees_with_enumeration(semiring):
    row = {"A": 0.25, "B": 0.5, sh.END: 0.25}
    trellis = sh.HMM(
        {sh.START: {"A": 0.625, "B": 0.375}, "A": row, "B": row},
        {"A": {"x": 0.5, "y": 0.5}, "B": {"x": 0.125, "y": 0.875}},
    ).trellis("xyx")
    totals = (
        trellis.total(replace(semiring, route="compiled")),
        testing.brute_force(trellis, semiring),
    )
    actual, expected = ([float(leaf) for _, leaf in get_leaves(total)] for total in totals)
    np.testing.assert_allclose(actual, expected, 1e-12)


@parametrize_semirings(OBJECTS)
def test_object_values_run_uncompiled_with_a_reason(semiring):
    route = sh.route(semiring)
    assert not route.compiled
    assert "its values" in route.reason


@pytest.mark.parametrize(("semiring", "max_factors"), [(sr.all_paths(9), 9), (sr.LOG, 12)])
def test_engine_agrees_with_enumeration_on_arbitrary_cycles(semiring, max_factors):
    testing.check_against_enumeration(
        semiring, max_factors=max_factors, compiled=False, examples=25
    )


def test_nested_complex_cycles_cause_no_false_divergence():
    rows = {
        "s0": {"s1": 0.75, "s0": 0.25},
        "s1": {"s0": 1.25, "A": 0.1875, "B": 0.0625, sh.END: 0.25},
    }
    graph = sh.Graph({state: {"s0": 1.0} for state in (sh.START, "A", "B")} | rows, "AB")
    trellis = sh.Trellis(graph, np.zeros((1, 2)))
    testing.check_against_enumeration(USER_DEFINED[0], st.just(trellis), compiled=False)


def test_nearly_cancelling_signed_logs_cause_no_false_positive():
    logs = [(1.0, -2.7725887222348415), (1.0, -22.46839185031751), (-1.0, -22.468391850315864)]
    values = st.sampled_from([sr.Signed(*pair) for pair in logs])
    testing.check_laws(sr.SIGNED_LOG, values, examples=125)


def test_symbolic_star_passes_on_its_equations():
    sympy = pytest.importorskip("sympy")

    def star(a):
        if a.is_number and abs(a) >= 1:
            raise sh.DivergenceError(f"a is {a}")
        return 1 / (1 - a)

    operations = operator.add, operator.mul, lambda factor: sympy.Symbol("x"), star
    semiring = sh.Semiring(sympy.S.Zero, sympy.S.One, *operations)
    values = st.sampled_from([sympy.Symbol("x"), sympy.Rational(1, 3)])
    testing.check_laws(semiring, values, key=sympy.cancel, examples=5)


@given(testing.batches(max_length=3) | testing.score_trellises(max_length=3))
def test_free_semiring_agrees_on_batches_and_score_matrices(trellis):
    assert trellis.total(sr.ALL_PATHS) == testing.brute_force(trellis, sr.ALL_PATHS)
