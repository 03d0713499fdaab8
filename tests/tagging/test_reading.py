import gzip

import pytest

from semiring_hmm.tagging import formats, streams

SENTENCES = [[("#", "SYM"), ("and/or", "CONJ"), ("猫", "N")], [("/", "SYM"), ("Ünï", "N")]]
TEXTS = {
    "conllu": (
        "# sent_id = 1\n"
        "1\t#\t_\tSYM\tS\t_\t0\troot\t_\t_\n"
        "2-3\tand/or猫\t_\t_\t_\t_\t_\t_\t_\t_\n"
        "2\tand/or\t_\tCONJ\tC\t_\t1\tdep\t_\t_\n"
        "3\t猫\t_\tN\t_\t_\t1\tdep\t_\t_\n"
        "3.1\tis\t_\tV\tV\t_\t_\t_\t1:dep\t_\n"
        "\n"
        "1\t/\t_\tSYM\tS\t_\t0\troot\t_\t_\n"
        "2\tÜnï\t_\tN\tNN\t_\t1\tdep\t_\t_\n"
    ),
    "tabs": "#\tSYM\nand/or\tCONJ\n猫\tN\n\n/\tSYM\nÜnï\tN\n",
    "spaces": "# SYM\nand/or   CONJ\n猫 N\n\n/ SYM\nÜnï N\n",
    "slash": "#/SYM and/or/CONJ  猫/N\n//SYM Ünï/N\n",
}
ENCODERS = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "blank lines": lambda text: ("\n" * 99 + text.replace("\n\n", "\n\n \n\n") + "\n\n").encode(),
    "trailing spaces": lambda text: text.replace("\n", " \t \n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode("utf-8-sig")),
}
make_row = "{}\tcat\t_\tN\tNN\t_\t_\t_\t_\t_\n".format


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("format", TEXTS)
def test_line_endings_bom_and_gzip_do_not_change_sentences(read_corpus, format, encoder):
    assert read_corpus(ENCODERS[encoder](TEXTS[format])) == SENTENCES


def test_xpos_is_optional_for_some_words_but_not_all(read_corpus):
    assert read_corpus(TEXTS["conllu"], column="xpos")[0] == [
        ("#", "S"),
        ("and/or", "C"),
        ("猫", "_"),
    ]
    with pytest.raises(ValueError, match="every tag is '_'"):
        read_corpus(make_row(1).replace("NN", "_"), column="xpos")


def test_tab_separated_word_may_contain_spaces(read_corpus):
    assert read_corpus("Hà Nội\tN\n10\u00a0000\tNUM\n") == [
        [("Hà Nội", "N"), ("10\u00a0000", "NUM")]
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (make_row(1) + "2\tcat\t_\tN\n", "2: expected 10 columns, found 4"),
        (make_row(1) + make_row(2).replace("\t", " "), "2: expected 10 columns, found 1"),
        (make_row(1) + make_row(2) + make_row(1), "3: expected word number 3, found '1'"),
        (make_row(1) + "\n" + make_row(2), "3: expected word number 1, found '2'"),
        (make_row(1) + make_row("x"), "2: expected word number 2"),
        (make_row(1).replace("cat", ""), "1: column 1 is empty"),
        (make_row(1).replace("\tN\t", "\t_\t"), "1: column 3 is '_'; expected the tag of 'cat'"),
        ("a\tDET\n\ncat\n", "3: expected 2 columns, found 1"),
        ("a,DET\ncat,N\n", "1: expected a word and a tag"),
        ("a\tDET\n\tN\n", "2: column 0 is empty"),
        ("a/DET cat/N\na/DET cat\n", "2: expected word/TAG, found 'cat'"),
        ('"a"\t"DET"\n', "1: the word and the tag are in quotes"),
        ("a/DET cat/\n", "1: expected word/TAG"),
        ("a\tDET\ncafé\tN\n".encode("latin-1"), "2: this is not utf-8 text"),
        ("a\tDET\n".encode("utf-16-le"), "1: this is not utf-8 text"),
        (gzip.compress(b"a\tDET\n", mtime=0)[:-9], r"\d: cannot read the file"),
    ],
)
def test_malformed_line_error_reports_line_number(read_corpus, data, message):
    with pytest.raises(ValueError, match=f"corpus:{message}"):
        read_corpus(data)


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_encoding_option(read_corpus, encoding):
    assert read_corpus("café\tN\n".encode(encoding), encoding=encoding) == [[("café", "N")]]


@pytest.mark.parametrize("option", ["column", "format", "encoding"])
def test_invalid_option_raises_value_error(read_corpus, option):
    with pytest.raises(ValueError, match=f"{option}.*'nonsense'"):
        read_corpus("cat\tN\n", **{option: "nonsense"})


def test_oversized_line_or_sentence_raises_value_error(read_corpus, monkeypatch):
    monkeypatch.setattr(streams, "MAX_LINE_CHARACTERS", 50)
    monkeypatch.setattr(formats, "MAX_SENTENCE_LINES", 3)
    with pytest.raises(ValueError, match="corpus:1: the line reaches the limit"):
        read_corpus("cat/N " * 10)
    for data in ["cat\tN\n" * 9, "".join(map(make_row, range(1, 9)))]:
        with pytest.raises(ValueError, match="corpus:4: the sentence is over the limit"):
            read_corpus(data)
