import math
import shutil
import subprocess

import numpy as np
import pytest

import semiring_hmm as sh
from semiring_hmm import interop
from semiring_hmm import semirings as sr

TEXT = "3 1 a x 0.5\n3 1 a <eps> 800\n1 2 <eps> y\n2 1.5\n"
ARCS = [(3, 1, "a", -0.5, "x"), (3, 1, "a", -800, None), (1, 2, None, 0, "y")]
needs_openfst = pytest.mark.skipif(not shutil.which("fstcompile"), reason="needs libfst-tools")


def describe(machine):
    return [arc[:5] for arc in machine.arcs], dict(machine.start), dict(machine.final)


def run_pipeline(text, *commands):
    data = text.encode()
    for command in commands:
        data = subprocess.run(command, input=data, capture_output=True, check=True).stdout
    return data.decode()


def make_cyclic_transducer(seed):
    rng, labels = np.random.default_rng(seed), [None, 1, 2]
    ends = [(0, 1), (1, 2), (2, 5), *rng.integers(6, size=(20, 2)).tolist()]
    arcs = [(*pair, rng.choice(labels), -rng.uniform(2, 4), rng.choice(labels)) for pair in ends]
    arcs += [(1, 1, label, -3.0 - label, label) for label in (1, 2)]
    return sh.WeightedAutomaton(arcs, {1: -900.0, 0: -899.0}, {5: -0.5, 1: -9.0})


@needs_openfst
@pytest.mark.parametrize("labels", [None, [1, 2, 1]])
@pytest.mark.parametrize("seed", range(3))
def test_total_and_n_best_agree_with_openfst(seed, labels, tmp_path):
    machine = make_cyclic_transducer(seed)

    def run_openfst(arc_type, *commands):
        compile_command = ["fstcompile", f"--arc_type={arc_type}"]
        if labels is not None:
            chain = (
                "".join(f"{i} {i + 1} {x} {x}\n" for i, x in enumerate(labels)) + f"{len(labels)}"
            )
            run_pipeline(chain, [*compile_command, "-", tmp_path / "input.fst"])
            commands = (["fstcompose", tmp_path / "input.fst", "-"], *commands)
        return run_pipeline(interop.to_openfst(machine), compile_command, *commands)

    distances = run_openfst("log64", ["fstshortestdistance", "--reverse", "--delta=1e-12"])
    trellis = machine.trellis(labels)
    assert trellis.total(sr.LOG) == pytest.approx(-float(distances.split()[1]), abs=1e-5)
    tree = interop.from_openfst(
        run_openfst("standard", ["fstshortestpath", "--nshortest=8"], ["fstprint"])
    )
    expected, actual = sh.k_best(tree.trellis(), 100), sh.k_best(trellis, 8)
    assert [p.log_prob for p in actual] == pytest.approx([p.log_prob for p in expected], abs=1e-3)
    # Paths that take the same cycles in another order tie, so ranks may differ.
    candidates = [(machine.get_output(p), p.log_prob) for p in sh.k_best(trellis, 30)]
    for path in expected:
        assert (tree.get_output(path), pytest.approx(path.log_prob, abs=1e-3)) in candidates


@needs_openfst
def test_symbol_table_round_trip_through_openfst(tmp_path):
    machine = sh.WeightedAutomaton([("s", "t", "0", -1, "é"), ("t", "t", None, -2, "7")], "s", "t")
    (table := tmp_path / "symbols.txt").write_text(interop.to_openfst_symbols(machine), "utf-8")
    tables = {"input_symbols": table, "output_symbols": table}
    flags = [f"--isymbols={table}", f"--osymbols={table}"]
    for print_flags in (flags, []):
        text = interop.to_openfst(machine, **tables)
        text = run_pipeline(text, ["fstcompile", *flags], ["fstprint", *print_flags])
        expected = [(0, 1, "0", -1, "é"), (1, 1, None, -2, "7")], {0: 0}, {1: 0}
        assert describe(interop.from_openfst(text, **tables)) == expected


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        "\n" + TEXT.replace(" ", " \t").replace("\n", " \r\r"),
    ],
)
def test_text_and_file_give_the_same_transducer(text, tmp_path):
    (path := tmp_path / "fst.txt").write_bytes(text.encode())
    for machine in map(interop.from_openfst, (text, path)):
        assert describe(machine) == (ARCS, {3: 0}, {2: -1.5})
        assert describe(interop.from_openfst(interop.to_openfst(machine))) == describe(machine)


def test_acceptor_with_integer_labels():
    text = "0\t1\t7\t0.1\n0\t1\t0\n1\t0\t2\tInfinity\n1\n"
    machine = interop.from_openfst(text, acceptor=True)
    assert [arc[2:4] for arc in machine.arcs] == [(7, -0.1), (None, 0), (2, -math.inf)]
    assert interop.to_openfst(machine, acceptor=True) == text


@pytest.mark.parametrize(("start", "count"), [(0, 1), (1, 1), (2, 0), ([0, 1], 2), ([], 0)])
def test_start_states_survive_a_round_trip(start, count):
    machine = sh.WeightedAutomaton([(0, 1, 5, 0)], start, 1)
    assert interop.from_openfst(interop.to_openfst(machine)).total(sr.COUNT) == count


def test_empty_text_has_no_path():
    assert interop.from_openfst("").total(sr.COUNT) == 0


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("0 1 1 1\n\n1 2 5\n", {}, "line 3: .* 3 fields; .*acceptor=True"),
        ("0 1 1 1 0.5\n", {"acceptor": True}, "line 1: .* 5 fields; .*acceptor=False"),
        ("0 1 a 2\n1 2 b 0.5\n", {}, "line 2: the label is 0.5; .*acceptor=True"),
        ("0 1 1 1\n1 nan\n", {}, "line 2: the cost is 'nan'"),
        ("0 1 1 1 0,5\n", {}, "line 1: the cost is '0,5'"),
        ("0 -1 1 1\n", {}, "line 1: the state is '-1'"),
        ("0 1 a a\n0 1 0 0\n", {}, "line 2: the label 0 may be epsilon or a symbol"),
        (
            "0 1 a a\n0 1 b b\n",
            {"input_symbols": {"a": 1}},
            "line 2: .*'b' is not in input_symbols",
        ),
        ("0 1 a a\n", {"output_symbols": "<eps> 0\na\n"}, "output_symbols, line 2"),
        ("0 1 a a\n", {"output_symbols": "a 1\na 2\n"}, "line 2: 'a' has a second key"),
    ],
)
def test_invalid_line_is_reported_by_number(text, options, message):
    with pytest.raises(ValueError, match=message):
        interop.from_openfst(text, **options)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1], "also means epsilon"),
        (["a b"], "white space"),
        ([1, "1"], "also means the label 1"),
    ],
)
def test_label_that_would_be_misread_is_not_written(labels, message):
    with pytest.raises(ValueError, match=message):
        interop.to_openfst(sh.WeightedAutomaton([(0, 1, label, 0) for label in labels], 0, 1))
