"""Symbols in any container, and the alphabets of DNA, RNA and proteins."""

import string
from fractions import Fraction
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import semiring_hmm as sh

PROTEIN = "ACDEFGHIKLMNPQRSTVWY"
DNA_MODEL = sh.HMM.from_arrays(
    [Fraction(1, 2)] * 2,
    np.array([[3, 1], [2, 2]]) * Fraction(1, 4),
    sh.Categorical(np.array([[4, 1, 2, 3], [1, 5, 4, 0]]) * Fraction(1, 10), "ACGT"),
)


def make_converter(name):
    if name.startswith("torch"):
        tensor = pytest.importorskip("torch").tensor
        return tensor if name == "torch" else lambda values: list(tensor(values))
    if name == "pyarrow":
        return pytest.importorskip("pyarrow").array
    return {
        "masked": np.ma.array,
        "column": lambda values: [[value] for value in values],
        "series": lambda values: pd.Series(values, dtype="Int64"),
        "frame": lambda values: pd.DataFrame({"symbol": values}),
    }[name]


@pytest.mark.parametrize(
    "name", ["torch", "torch scalars", "pyarrow", "masked", "column", "series", "frame"]
)
def test_containers_of_symbols_and_labels_train_as_arrays(name):
    symbols, labels = [[0, 2, 2, 5], [5, 0]], [[0, 1, 1, 0], [1, 0]]

    def train(convert):
        sequences, states = list(map(convert, symbols)), list(map(convert, labels))
        fits = [
            sh.fit(sequences, 2, restarts=1, max_iter=1, tol=None),
            sh.fit(sequences, 2, restarts=1, max_iter=1, tol=None, labels=[states[0], None]),
            sh.supervised_training(sequences, states),
        ]
        assert {(fit.model.symbols, fit.model.states) for fit in fits} == {((0, 2, 5), (0, 1))}
        return [fit.model.batch(sequences).scores for fit in fits]

    assert_allclose(train(make_converter(name)), train(np.array))


def test_masked_and_null_symbols_are_missing():
    pa = pytest.importorskip("pyarrow")
    expected = sh.initial_model([[0, None, 2]], 2)
    masked, series = np.ma.masked_equal([0, 9, 2], 9), pd.Series([0, None, 2], dtype="Int64")
    for sequence in (masked, series, pa.array([0, None, 2])):
        model = sh.initial_model([sequence], 2)
        assert repr(model.symbols) == "(0, 2)"
        assert_allclose(
            model.batch([sequence] * 2).scores[3:], expected.trellis([0, None, 2]).scores
        )


@pytest.mark.parametrize("length", [5, 200, 70_000])
@pytest.mark.parametrize(("symbol_count", "dtype"), [(4, np.uint8), (300, np.uint16)])
def test_symbols_are_copied_to_the_narrowest_type(length, symbol_count, dtype):
    family = sh.Categorical(np.full((1, symbol_count), 1 / symbol_count))
    symbols = np.arange(length)[::-1] % symbol_count
    for codes in (family.encode(symbols)[0], family.encode_many([symbols[:3], symbols[3:]])[0]):
        assert codes.dtype == dtype
        assert_array_equal(codes, symbols)
    symbols[-1] = -1
    with pytest.raises(ValueError, match=f"sequence 1: unknown symbol -1 at position {length - 4}"):
        family.encode_many([symbols[:3], symbols[3:]])


@pytest.mark.parametrize(
    ("sequence", "expected"),
    [
        ("ACGTacgtNNnnAR", "ACGT"),
        (b"ACGTacgtN", "ACGT"),
        (list("ACGTacgtN"), "ACGT"),
        ("acgtn", "acgt"),
        ("ACGUacgu", "ACGU"),
        (PROTEIN + PROTEIN.lower() + "X*", PROTEIN),
        (PROTEIN[2:] * 10 + "B", PROTEIN),
        ("AaBb", "ABab"),
        ("HTht", "HTht"),
        ("ACGT-", "-ACGT"),
        (string.ascii_letters, string.ascii_uppercase + string.ascii_lowercase),
        (string.ascii_uppercase[:20], string.ascii_uppercase[:20]),
        ("The cat", " Taceht"),
    ],
)
def test_only_biological_text_folds_case(sequence, expected):
    model = sh.initial_model([sequence], 2)
    assert "".join(model.symbols) == expected
    assert np.isfinite(sh.log_likelihood(model.trellis(sequence)))


@pytest.mark.parametrize("sequence", ["CATcat", "ACGTacgt-", "MKVLAEDSmkv", "ACGTRYSWKMBDHV"])
def test_ambiguous_text_error_names_both_alphabets(sequence):
    literal = "".join(sorted(set(sequence)))
    with pytest.raises(ValueError, match=f"symbols='(ACGT|{PROTEIN})'.*symbols='{literal}'"):
        sh.fit([sequence], 2)
    assert "".join(sh.initial_model([sequence], 2, symbols=literal).symbols) == literal


def test_ambiguity_code_sums_over_its_residues(tmp_path):
    sh.save(DNA_MODEL, tmp_path / "model")
    trellis = sh.load(tmp_path / "model").trellis("aRNgy")
    spellings = DNA_MODEL.batch(list(map("".join, product("A", "AG", "ACGT", "G", "CT"))))
    assert trellis.total(sh.semirings.EXACT) == sum(spellings.total(sh.semirings.EXACT))
    assert list(trellis.symbols) == ["A", "R", sh.MISSING, "G", "Y"]
    with pytest.raises(ValueError, match="unknown symbol 'E' at position 1"):
        DNA_MODEL.trellis("NE")


@pytest.mark.parametrize("method", ["forward-backward", "expectation", "exact"])
def test_ambiguity_code_counts_are_divided_by_probability(method):
    spellings = DNA_MODEL.batch(list(map("".join, product("A", "AG", "CGT"))))
    weights = np.exp(sh.log_likelihood(spellings))
    expected = sh.expected_counts(spellings, weights / weights.sum()).statistics
    actual = sh.expected_counts(DNA_MODEL.trellis("aRb"), method=method).statistics
    assert_allclose(actual.astype(float), expected, atol=1e-12)


def test_soft_masked_dna_trains_as_upper_case():
    sequence = "ACGGCgcgcNNNNatatATTAGC"
    clean = [sh.MISSING if base == "N" else base for base in sequence.upper()]
    actual, expected = (sh.fit([s], 2, restarts=1, max_iter=3, tol=None) for s in (sequence, clean))
    assert_allclose(actual.log_likelihoods, expected.log_likelihoods)
    assert actual.n_observations == len(sequence) - 4
