"""`check_routes` passes lawful semirings and refutes false declarations."""

from dataclasses import replace

import pytest
from fixtures import COINS
from hypothesis import strategies as st

import semiring_hmm as sh
from semiring_hmm import semirings as sr
from semiring_hmm import testing

BATCH = st.just(COINS.batch(["HTH", "T", "", "HH"]))


@pytest.mark.parametrize("semiring", [sr.ENTROPY, sr.BOTTLENECK, sr.all_paths(7)], ids=repr)
def test_lawful_semiring_passes(semiring):
    reports = []
    testing.check_routes(semiring, BATCH, compiled=False, examples=1, report=reports.append)
    assert reports[0].informative_count == 1


@pytest.mark.parametrize(
    "semiring",
    [
        replace(sr.MAX_PLUS, times=lambda a, b: a + 0.5 * b, name="not associative"),
        replace(
            sr.LOG, evaluation=sh.Evaluation(lambda t: t.total(sr.MAX_PLUS)), name="evaluation"
        ),
    ],
    ids=repr,
)
def test_false_claim_is_refuted(semiring):
    with pytest.raises(testing.Counterexample, match="every route"):
        testing.check_routes(semiring, BATCH, compiled=False)
