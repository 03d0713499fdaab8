import argparse
import gzip
import io
import json
import tracemalloc

import pytest

from semiring_hmm.tagging import Tagger, command

CONLLU = (
    "# text = the bear chased Ann.\n"
    "1\tthe\tthe\t{0}\t{1}\t_\t2\tdet\t_\t_\n"
    "2-3\tbear chased\t_\t_\t_\t_\t_\t_\t_\t_\n"
    "2\tbear\tbear\t{2}\t{3}\tNumber=Sing\t3\tnsubj\t_\t_\n"
    "3\tchased\tchase\t{4}\t{5}\t_\t0\troot\t_\t_\n"
    "3.1\tran\trun\tkept\tkept\t_\t_\t_\t3:conj\t_\n"
    "4\tAnn\tAnn\t{6}\t{7}\t_\t3\tobj\t_\tSpaceAfter=No\n"
    "\n"
).format
UNTAGGED = CONLLU(*"_x" * 4)
TAGGED = CONLLU("DET", "x", "N", "x", "V", "x", "NAME", "x")


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys, tagger):
    """Run a command in a directory that has the tagger as `model`, and return its output."""
    monkeypatch.chdir(tmp_path)
    tagger.save("model")
    parser = argparse.ArgumentParser()
    command.add_parser(parser.add_subparsers())

    def run_command(line, stdin=""):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
        args = parser.parse_args(["tagger", *line.split()])
        args.run(args)
        output, run_command.errors = capsys.readouterr()
        return output

    return run_command


def test_training_on_files_equals_training_in_python(run_command, tmp_path, corpus):
    lines = [" ".join(map("/".join, sentence)) + "\n" for sentence in corpus]
    (tmp_path / "first").write_text("".join(lines[:40]))
    run_command("train -m new --order 2 --lexicalized 3 first -", "".join(lines[40:]))
    expected = Tagger.train(corpus, order=2, lexicalized=3)
    words = ["the", "unseen", "bear"]
    assert Tagger.load("new").k_best(words, 3) == expected.k_best(words, 3)


@pytest.mark.parametrize(
    "data",
    [
        UNTAGGED,
        "\ufeff\r\n" + UNTAGGED.replace("\n", " \r\n") + "\r\n",
        UNTAGGED.rstrip(),
        gzip.compress(UNTAGGED.encode(), mtime=0),
    ],
    ids=["clean", "windows", "no last newline", "gzip"],
)
def test_tagging_conllu_changes_only_the_tag_column(run_command, data):
    assert run_command("tag -m model", data) == TAGGED


def test_saved_tagger_stores_its_column(run_command):
    run_command("train -m new --column xpos", CONLLU(*"_a_b_c_d"))
    assert run_command("tag -m new", UNTAGGED) == CONLLU(*"_a_b_c_d")
    assert run_command("tag -m new --column upos", UNTAGGED) == CONLLU(*"axbxcxdx")


@pytest.mark.parametrize(
    ("options", "data", "expected"),
    [
        ("", "the cat\n\n Ann  .\n", "the/DET cat/N\nAnn/NAME ./.\n"),
        ("", "Ann .\n", "Ann/NAME ./.\n"),
        ("", "the/V cat/V\n", "the/DET cat/N\n"),
        ("", "the\tOLD\ncat\tOLD\n", "the\tDET\ncat\tN\n\n"),
        ("", "the V\ncat V\n", "the\tDET\ncat\tN\n\n"),
        ("", "", ""),
        ("--format columns --exact", "the\ncat\n", "the\tDET\ncat\tN\n\n"),
        ("--output-format columns --beam 3", "the cat", "the\tDET\ncat\tN\n\n"),
        ("--output-format conllu", "Ann", "1\tAnn\t_\tNAME\t_\t_\t_\t_\t_\t_\n\n"),
        ("--output-format slash", TAGGED + "# end\n", "the/DET bear/N chased/V Ann/NAME\n"),
        ("", TAGGED + "# end\n", TAGGED + "# end\n\n"),
    ],
)
def test_input_and_output_formats(run_command, options, data, expected):
    assert run_command(f"tag -m model {options}", data) == expected


def test_ambiguous_format_raises_value_error(run_command):
    with pytest.raises(ValueError, match="--format columns"):
        run_command("tag -m model", "the\ncat\n\nthe\nbear\nchased\n")
    with pytest.raises(ValueError, match="--output-format columns"):
        run_command("tag -m model --output-format slash", "New York\tN\n")


def test_gzipped_file_is_tagged_in_place(run_command, tmp_path):
    path = tmp_path / "text.conllu.gz"
    path.write_bytes(gzip.compress(UNTAGGED.encode()))
    path.chmod(0o640)
    mode = path.stat().st_mode
    run_command("tag -m model text.conllu.gz -o text.conllu.gz")
    assert gzip.decompress(path.read_bytes()).decode() == TAGGED
    assert path.stat().st_mode == mode


@pytest.mark.parametrize("line", ["tag -m model -o output", "train -m output"])
def test_failure_preserves_existing_output(run_command, tmp_path, monkeypatch, line):
    monkeypatch.setattr(command, "CHUNK_WORD_COUNT", 4)
    (tmp_path / "output").write_text("old content")
    with pytest.raises(ValueError, match="<stdin>:161: expected 10"):
        run_command(line, TAGGED * 20 + "1\tbroken\n")
    assert (tmp_path / "output").read_text() == "old content"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "output"]


@pytest.mark.parametrize("line", ["tag -m model -o ./model", "train -m model model"])
def test_output_never_replaces_the_model_or_training_data(run_command, line):
    with pytest.raises(ValueError, match="expected a different path"):
        run_command(line)


def test_memory_does_not_grow_with_the_input(run_command, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "CHUNK_WORD_COUNT", 100)
    monkeypatch.setattr("semiring_hmm.tagging.lexicon.MAX_CACHED_WORDS", 100)

    def measure_peak_memory(line_count):
        (tmp_path / "text").write_text("".join(f"the word{n} walked\n" for n in range(line_count)))
        tracemalloc.start()
        try:
            run_command("tag -m model text -o out")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    (tmp_path / "text").write_text("the cat walked\n" * 6000)
    run_command("tag -m model text -o out")  # compiles before memory is traced
    assert measure_peak_memory(2000) < 1.3 * measure_peak_memory(200)


def test_evaluation_as_text_and_json(run_command):
    gold = "the/DET cat/V walked/V\nthe/DET lotion/N jumped/ADJ Ann/NAME\na/DET cat/V\n"
    assert json.loads(run_command("evaluate -m model --json --confusions 1", gold)) == {
        "sentences": 3,
        "words": 9,
        "accuracy": 6 / 9,
        "known_words": 7,
        "known_accuracy": 5 / 7,
        "unknown_words": 2,
        "unknown_accuracy": 1 / 2,
        "confusions": [{"gold": "V", "predicted": "N", "count": 2}],
    }
    rows = [line.split() for line in run_command("evaluate -m model", gold).splitlines()]
    for row in [["overall", "9", "66.67%"], ["unknown", "2", "50.00%"], ["ADJ", "V", "1"]]:
        assert row in rows
    assert not run_command.errors


def test_evaluating_on_another_tag_set_warns(run_command):
    assert "0.00%" in run_command("evaluate -m model --column xpos", TAGGED)
    assert "is --column right?" in run_command.errors


CONLL_2003 = "-DOCSTART- -X- -X- O\n\nAnn NNP B-NP B-PER\nran VBD B-VP O\n\nBo NNP B-NP B-PER\n\n"


@pytest.mark.parametrize(
    ("options", "data", "expected"),
    [
        ("", "-DOCSTART- -X- O\n\nthe x y\ncat x y\n", "the x y DET\ncat x y N\n\n"),
        ("", "the DT B-NP O\ncat NN I-NP O\n", "the DT B-NP O DET\ncat NN I-NP O N\n\n"),
        ("--column 1", "the\tx\ty\ncat\tx\ty\n", "the\tDET\ty\ncat\tN\ty\n\n"),
        ("--word-column 1", "x the y\nx cat y\n", "x the y DET\nx cat y N\n\n"),
        ("--output-format slash", "1\tthe\tx\n2\tcat\tx\n", "the/DET cat/N\n"),
        (
            "",
            "# global.columns = ID UPOS FORM\n1\t_\tcat\n",
            "# global.columns = ID UPOS FORM\n1\tN\tcat\n\n",
        ),
    ],
)
def test_tagging_a_column_file_writes_one_tag_a_row(run_command, options, data, expected):
    assert run_command(f"tag -m model {options}", data) == expected


def test_saved_columns_apply_to_the_files_that_have_them(run_command):
    run_command("train -m new --column 1", CONLL_2003)
    assert json.loads(run_command("evaluate -m new --json", CONLL_2003))["accuracy"] == 1
    assert run_command("tag -m new", "Ann x B-NP O\n") == "Ann NNP B-NP O\n\n"
    run_command("train -m new --word-column 2 --column 3", "x y Ann B-PER\nx y ran O\n")
    assert run_command("tag -m new", "x\ty\tAnn\n") == "x\ty\tAnn\tB-PER\n\n"
    assert run_command("tag -m new", "Ann\tO\n") == "Ann\tB-PER\n\n"
    assert run_command("tag -m new", "Ann ran\n") == "Ann/B-PER ran/O\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("the DT NP\ncat NN NP\n\n" * 3, "--format columns if each line is a word"),
        ("word\ttag\nthe\tDET\ncat\tN\n", "<stdin>:1: .* title row"),
        ("My little corpus\n" + CONLL_2003, "<stdin>:1: .* title row"),
    ],
)
def test_tagging_an_ambiguous_table_raises_value_error(run_command, data, message):
    with pytest.raises(ValueError, match=message):
        run_command("tag -m model", data)


def test_evaluation_reports_entity_scores(run_command):
    run_command("train -m new", CONLL_2003)
    gold = CONLL_2003.replace("Bo NNP B-NP B-PER", "Bo NNP B-NP O")
    figures = {"gold": 1, "predicted": 2, "correct": 1, "precision": 0.5, "recall": 1, "f1": 2 / 3}
    entities = json.loads(run_command("evaluate -m new --json", gold))["entities"]
    assert entities == figures | {"by_type": {"PER": figures}}
    rows = [line.split() for line in run_command("evaluate -m new", gold).splitlines()]
    assert ["overall", "1", "2", "1", "50.00%", "100.00%", "66.67%"] in rows
