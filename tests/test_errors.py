"""Bad input gets an error that names its cause."""

import dataclasses
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from engine_oracle import dense_model

import semiring_hmm as sh
from semiring_hmm import END, START
from semiring_hmm import semirings as sr
from semiring_hmm._util import memory

ROWS = {START: {"A": 1.0}, "A": {"A": 0.5, "B": 0.5}, "B": {"B": 0.5, END: 0.5}}
EMISSIONS = {"A": {"x": 1.0, "y": 0.0}, "B": {"y": 1.0}}
MODEL = sh.HMM(ROWS, EMISSIONS)
NUMBERED = dense_model(np.random.default_rng(0), 2)
NEEDS_A_PATH = [
    sh.viterbi, sh.posteriors, sh.arc_posteriors, sh.expected_counts, sh.entropy, sh.best_paths,
    lambda trellis: sh.k_best(trellis, 2),
]  # fmt: skip


@pytest.mark.parametrize(
    ("rows", "emissions", "message"),
    [
        ({"A": {"A": 0.5, "B": 0.4}}, {}, "transitions of state 'A' sum to 0.9"),
        ({START: {"A": 0.5}}, {}, "START sum to 0.5"),
        ({}, {"B": {"y": 1.1}}, "emissions of state 'B' sum to 1.1"),
        ({"A": {"A": 1.5, "B": -0.5}}, {}, "'A' -> 'B' is -0.5"),
        ({"A": {"A": math.nan, "B": 0.5}}, {}, "'A' -> 'A' is nan"),
        ({"A": {"A": math.inf}}, {}, "'A' -> 'A' is inf"),
        ({"A": {"A": "1"}}, {}, "'A' -> 'A' is '1', which is not a number"),
        ({}, {"B": {"x": -1.0, "y": 2.0}}, "emission of 'x' by state 'B' is -1"),
        ({}, {"B": {"y": math.nan}}, "emission of 'y' by state 'B' is nan"),
        ({"A": {"A": 0.5, "C": 0.5}}, {}, "unknown state 'C'"),
        ({}, {"C": {"x": 1.0}}, "unknown state 'C'"),
        ({"A": {START: 1.0}}, {}, "leads into START"),
        ({END: {"A": 1.0}}, {}, "END cannot have transitions"),
        ({}, {START: {"x": 1.0}}, "START cannot emit"),
    ],
)
def test_bad_models(rows, emissions, message):
    with pytest.raises(ValueError, match=message):
        sh.HMM(ROWS | rows, EMISSIONS | emissions)


def test_fractions_must_sum_to_exactly_one():
    with pytest.raises(ValueError, match="sum to 999999999/1000000000"):
        sh.HMM.from_arrays([1], [[1 - Fraction(1, 10**9)]], [[1]])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("start", [[0.5, 0.5]]),
        ("transitions", np.eye(3)),
        ("transitions", [[1.0, 0.0], [1.0]]),
        ("emissions", [0.5, 0.5]),
        ("emissions", np.eye(3)),
        ("end", [0.0]),
    ],
)
def test_wrong_shapes(name, value):
    arrays = {"start": [0.5, 0.5], "transitions": np.eye(2), "emissions": np.eye(2)}
    with pytest.raises(ValueError, match=f"{name}.* shape"):
        sh.HMM.from_arrays(**arrays | {name: value})


@pytest.mark.parametrize("kind", [str, list, tuple, lambda text: np.array(list(text))])
def test_unknown_symbols(kind):
    with pytest.raises(ValueError, match="unknown symbol 'z' at position 2"):
        MODEL.trellis(kind("xxzy"))
    with pytest.raises(ValueError, match="sequence 2: unknown symbol 'z' at position 1"):
        MODEL.batch([kind("xy"), kind(""), kind("xz")])


@pytest.mark.parametrize("length", [3, 5000])
@pytest.mark.parametrize(
    "symbol",
    [np.int8(-1), np.int64(-1), np.int64(4), np.uint8(255), np.int64(2**32), np.float64(0.5)],
)
def test_symbols_out_of_range(symbol, length):
    sequence = np.zeros(length, type(symbol))
    sequence[-1] = symbol
    with pytest.raises(ValueError, match=f"symbol {symbol} at position {length - 1}"):
        NUMBERED.trellis(sequence)


@pytest.mark.parametrize("symbol", [99, -1])
def test_symbol_mutated_after_validation_is_not_read_out_of_bounds(symbol):
    sequence = np.zeros(5_000_000, np.int64)
    expected = sh.log_likelihood(NUMBERED.trellis(sequence))
    trellis = NUMBERED.trellis(sequence)
    sequence[-10] = symbol
    try:
        assert sh.log_likelihood(trellis) == expected
    except ValueError as error:
        assert "out of range" in str(error)


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (np.zeros((4, 3)), r"shape \(4, 3\); expected \(positions, 2 emitting states\)"),
        (np.zeros(2), "shape"),
        ([[0, 0], [0, math.nan]], "state 'B' at position 1 is nan"),
        ([[math.inf, 0]], "state 'A' at position 0 is inf"),
        ([["a", "b"]], "real numbers"),
    ],
)
def test_bad_scores(scores, message):
    with pytest.raises(ValueError, match=message):
        sh.Trellis(MODEL.graph, scores)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MODEL.batch("xy"), "list of sequences"),
        (lambda: NUMBERED.batch([0, 1]), "list of sequences"),
        (lambda: NUMBERED.trellis(np.zeros((3, 2), int)), "one dimension"),
        (lambda: sh.viterbi("xy"), r"model\.trellis"),
        (lambda: sh.k_best(MODEL.trellis("xy"), 0), "integer of at least 1|positive integer"),
        (lambda: MODEL.trellis("xy").path(["A", "C"]), "unknown state 'C'"),
        (lambda: MODEL.trellis("xy").path(["A"]), "has length 1; expected 2"),
        (lambda: MODEL.trellis("xy").best_path(sr.LOG), "selective"),
        (lambda: sh.Batch(MODEL.graph, np.zeros((3, 2)), [1, 1]), "lengths sum to 2"),
        (lambda: sh.set_threads(0), "integer of at least 1|positive integer"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("algorithm", NEEDS_A_PATH)
@pytest.mark.parametrize(
    ("sequence", "position", "message"),
    [
        ("xxxyyyyyxyyy", 8, r"position 8 \('x'\)"),
        ("yyyyyyyy", 0, "position 0"),
        ("xxxxxxxx", 8, "reach END"),
        ("", 0, "reach END"),
    ],
)
def test_no_path_error_reports_position(algorithm, sequence, position, message, chunking_mode):
    assert sh.log_likelihood(MODEL.trellis(sequence)) == -math.inf
    with pytest.raises(sh.NoPathError, match=message) as caught:
        algorithm(MODEL.trellis(sequence))
    assert caught.value.position == position


@pytest.mark.parametrize("algorithm", NEEDS_A_PATH)
def test_no_path_error_reports_sequence(algorithm, chunking_mode):
    with pytest.raises(sh.NoPathError, match="sequence 2: ") as caught:
        algorithm(MODEL.batch(["xy", "xxxxyyyy", "xyx", "xy"]))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.sequence, copy.position) == (2, 2)


@pytest.mark.parametrize(
    "request_",
    [
        sh.posteriors,
        sh.arc_posteriors,
        lambda trellis: trellis.forward(sr.LOG),
        lambda trellis: trellis.marginals(sr.EXACT),
        lambda trellis: sh.k_best(trellis, 10**6),
    ],
)
@pytest.mark.filterwarnings("ignore::semiring_hmm.SlowRouteWarning")
def test_request_beyond_free_memory_raises_too_large_error(request_, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**9)
    trellis = dense_model(np.random.default_rng(0), 200).trellis(np.zeros(2_000_000, np.uint8))
    with pytest.raises(sh.TooLargeError, match=r"would need .* GB .* 1\.0 GB is free"):
        request_(trellis)


def test_forced_compilation_of_objects_raises_compile_error():
    with pytest.raises(sh.CompileError):
        MODEL.trellis("xy").total(dataclasses.replace(sr.EXACT, route="compiled"))


def test_integer_values_never_wrap(compiled):
    counting = sh.Semiring(0, 1, lambda a, b: a + b, lambda a, b: a * b, lambda factor: 1)
    assert NUMBERED.trellis([0] * 200).total(counting) == 2**200


def test_later_edits_to_the_input_change_nothing():
    transitions, sequence = np.full((2, 2), 0.5), np.array([0, 1])
    trellis = sh.HMM.from_arrays([0.5, 0.5], transitions, np.eye(2)).trellis(sequence)
    transitions[:], sequence[:] = 0, 7
    assert trellis.total(sr.PROBABILITY) == 0.25
