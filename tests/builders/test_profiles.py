from fractions import Fraction as F
from functools import cache

import numpy as np
import pytest

import semiring_hmm as sh
from semiring_hmm import END, START, builders
from semiring_hmm import semirings as sr

COLUMNS = [{"A": F(n, 5), "C": F(5 - n, 5)} for n in (1, 4, 2)]
OPEN, EXTEND = F(1, 10), F(2, 5)


@cache
def alignments(sequence, column=0, last="M"):
    """The sum over every way to align what is left of the sequence with the later columns."""
    insert = EXTEND if last == "I" else OPEN
    delete = 0 if column == len(COLUMNS) else EXTEND if last == "D" else OPEN
    match = 1 - insert - delete
    total = insert / 2 * alignments(sequence[1:], column, "I") if sequence else 0
    if column == len(COLUMNS):
        return total if sequence else match
    if sequence:
        total += match * COLUMNS[column][sequence[0]] * alignments(sequence[1:], column + 1, "M")
    return total + delete * alignments(sequence, column + 1, "D")


@pytest.mark.parametrize("sequence", ["", "A", "CAC", "ACCAAC"])
def test_the_total_is_the_sum_over_alignments(sequence):
    model = builders.profile(COLUMNS, gap_open=OPEN, gap_extend=EXTEND)
    assert model.silent_states == ("D1", "D2", "D3")
    assert model.trellis(sequence).total(sr.EXACT) == alignments(sequence)


def test_counts_from_an_alignment():
    model = builders.profile_from_alignment(["AC-G", "A-.G", "ACTG", "T--G"], "ACGT", F(1))
    assert dict(model.transitions[START]) == {"M1": F(5, 7), "I0": F(1, 7), "D1": F(1, 7)}
    assert dict(model.transitions["M1"]) == {"M2": F(3, 7), "I1": F(1, 7), "D2": F(3, 7)}
    assert dict(model.transitions["M2"]) == {"M3": F(2, 5), "I2": F(2, 5), "D3": F(1, 5)}
    assert dict(model.transitions["M3"]) == {END: F(5, 6), "I3": F(1, 6)}
    assert list(model.emissions["M1"].values()) == [F(4, 8), F(1, 8), F(1, 8), F(2, 8)]
    assert model.emissions["I0"]["G"] == F(5, 15)
    assert sh.viterbi(model.trellis("AG")).full == ("M1", "D2", "M3")


@pytest.mark.parametrize(
    "alignment",
    [
        ["MKwy-ACDEFGHILNPQRST", "M-v.VACDEFGHILNPQRST", "M-..VACDEFGHILNPQRST"],
        ["MKwy-ACDEFGHILNPQRST", "M-vVACDEFGHILNPQRST", "M-VACDEFGHILNPQRST"],
    ],
    ids=["padded", "unpadded"],
)
def test_lower_case_marks_hmmalign_insertions(alignment):
    model = builders.profile_from_alignment(alignment, pseudocount=F(1))
    assert "".join(model.symbols) == "ACDEFGHIKLMNPQRSTVWY"
    assert len(model.silent_states) == 18  # a column of K and two gaps is a match state
    assert dict(model.transitions["I2"]) == {"M3": F(2, 6), "I2": F(2, 6), "D3": F(2, 6)}
    assert model.emissions["I2"]["V"] == F(4, 74)
    assert sh.viterbi(model.trellis("MKw*VACDEFGHILNPQRST")).states[2:4] == ("I2", "I2")


def test_soft_masked_alignment_folds_case_and_divides_ambiguity_codes():
    model = builders.profile_from_alignment(["ACgT", "aCRT", "AcN-"], pseudocount=F(1))
    assert list(model.emissions["M1"].values()) == [F(4, 7), F(1, 7), F(1, 7), F(1, 7)]
    assert dict(model.emissions["M3"]) == {"A": F(3, 12), "C": F(1, 6), "G": F(5, 12), "T": F(1, 6)}


def test_other_alignments_keep_their_case():
    assert builders.profile_from_alignment(["Ho-", "Hop"]).symbols == ("H", "o", "p")


def test_training_learns_a_deletion():
    model = builders.profile([{s: 0.7 if s == c else 0.1 for s in "ACGT"} for c in "ACGT"])
    fit = sh.baum_welch(model, ["ACGT", "AGT", "AGT", "AGT"], max_iter=15, tol=None)
    assert np.diff(fit.log_likelihoods).min() > -1e-12
    assert fit.model.transitions["M1"]["D2"] == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: builders.profile("ACGT"), "columns must list"),
        (lambda: builders.profile([]), "columns must list"),
        (lambda: builders.profile([{"A": 0.5}]), "'M1' sum to 0.5"),
        (lambda: builders.profile(COLUMNS, gap_open=0.3, gap_extend=0.7), "below 1"),
        (lambda: builders.profile_from_alignment("AC-G"), "list of aligned"),
        (lambda: builders.profile_from_alignment(["AC", "A"]), "sequence 1 has 1 columns, not 2"),
        (lambda: builders.profile_from_alignment(["AX"], "ACGT"), "'X' in column 1"),
        (lambda: builders.profile_from_alignment([]), "no column"),
        (lambda: builders.profile_from_alignment(["A"], pseudocount=0), "pseudocount"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()
