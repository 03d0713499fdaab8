"""Column files of any width: selection by index or name, document markers and title rows."""

import pytest

WORDS = [["EU", "rejects", "#", "1"], ["Peter", "Blackburn"]]
POS = [["NNP", "VBZ", "SYM", "CD"], ["NNP", "NNP"]]
NER = [["B-ORG", "O", "O", "O"], ["B-PER", "I-PER"]]


def make_table(template):
    """Format a row for each word, from the fields `id`, `word`, `pos` and `ner`."""
    return "".join(
        "".join(
            template.format(id=number, word=word, pos=pos, ner=ner) + "\n"
            for number, (word, pos, ner) in enumerate(zip(*sentence, strict=True), 1)
        )
        + "\n"
        for sentence in zip(WORDS, POS, NER, strict=True)
    )


def pair_with_words(tags):
    return [list(zip(*sentence, strict=True)) for sentence in zip(WORDS, tags, strict=True)]


CONLL_2003 = 2 * ("-DOCSTART- -X- -X- O\n\n" + make_table("{word} {pos} B-NP {ner}"))
ELEVEN_COLUMNS = make_table("{id}\t{word}\tlemma\t{pos}\t_\t_\t_\t_\t_\t_\t{ner}")
CONLLU_PLUS = "# global.columns = ID FORM UPOS LEMMA XPOS FEATS HEAD DEPREL DEPS MISC NER\n" + (
    make_table("{id}\t{word}\t{pos}\tlemma\t_\t_\t_\t_\t_\t_\t{ner}")
)
CONLL_2009 = make_table("{id}\t{word}\tlemma\tlemma\t{pos}" + "\t_" * 9)
NAMED = "#global.columns=Pos Token Entity\n# id = 1\n" + make_table("{pos} {word} {ner}")


@pytest.mark.parametrize(
    ("options", "tags"),
    [({}, NER), ({"column": 3}, NER), ({"column": 1}, POS), ({"column": -3}, POS)],
)
def test_conll_2003(read_corpus, options, tags):
    assert read_corpus(CONLL_2003, **options) == 2 * pair_with_words(tags)


@pytest.mark.parametrize(
    ("text", "options", "tags"),
    [
        (CONLLU_PLUS, {}, POS),
        (CONLLU_PLUS, {"column": "NER", "word_column": "form"}, NER),
        (CONLLU_PLUS, {"column": -1, "word_column": 1}, NER),
        (ELEVEN_COLUMNS, {}, POS),
        (ELEVEN_COLUMNS, {"column": 10}, NER),
        (CONLL_2009, {"column": 4}, POS),
        (NAMED, {"column": "pos"}, POS),
        (NAMED, {"column": "entity"}, NER),
        ("# global.columns = NER FORM\n" + make_table("{ner}\t{word}"), {}, NER),
        (make_table("{id}\t{word}\t{ner}"), {}, NER),
        (make_table("{ner}\t{word}"), {"column": 0}, NER),
        (make_table("x {ner} y {word}"), {"column": 1, "word_column": -1}, NER),
        ("# sent_id = 1\n" + make_table("{id}\t{word}\t{ner}\t-\t-"), {"column": 2}, NER),
        ("# A comment\n-DOCSTART-\tO\n" + make_table("{word}\t{ner}"), {}, NER),
        ("1\t-DOCSTART-\tO\n\n" + make_table("{id}\t{word}\t{ner}"), {}, NER),
    ],
    ids=lambda value: "" if isinstance(value, list) else str(value)[:40],
)
def test_columns_are_selected_by_index_or_name(read_corpus, text, options, tags):
    assert read_corpus(text, **options) == pair_with_words(tags)


def test_each_header_of_concatenated_files_applies(read_corpus):
    other = "# global.columns = ID UPOS FORM\n" + make_table("{id}\t{pos}\t{word}")
    assert read_corpus(CONLLU_PLUS + other) == 2 * pair_with_words(POS)


def test_column_count_may_vary_between_sentences_for_an_index(read_corpus):
    text = "a DET x\ncat N x\n\nit PRON x y\nran V x y\n"
    assert read_corpus(text, column=1)[1] == [("it", "PRON"), ("ran", "V")]
    with pytest.raises(ValueError, match="corpus:4: expected 3 columns, found 4"):
        read_corpus(text)
    with pytest.raises(ValueError, match="corpus:6: expected 4 columns, found 3"):
        read_corpus(text + "fast x y\n", column=1)


def test_document_marker_is_skipped_in_slash_format(read_corpus):
    assert read_corpus("-DOCSTART-/O\n\nEU/B-ORG\n") == [[("EU", "B-ORG")]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (NAMED, {}, "ambiguous; set column to one of pos, entity"),
        (make_table("{word}\t{pos}\t{word}"), {}, "ambiguous; set column to one of 0, 1, 2"),
        ("O\tThe\nO\tcat\nO\tsat\n", {}, "ambiguous; set column to one of 0, 1"),
        (CONLL_2009, {}, "ambiguous; set column to one of 2, 3, 4"),
        (NAMED, {"column": "upos"}, "column is 'upos'; expected one of pos, token, entity, or"),
        (CONLL_2003, {"column": "upos"}, "column is 'upos'; expected an index from 0 to 3"),
        (CONLL_2003, {"column": 4}, "column is 4; expected an index from 0 to 3"),
        (CONLL_2003, {"word_column": -5}, "word_column is -5"),
        (CONLL_2003, {"word_column": 3}, "both select column 3"),
        (CONLL_2003, {"column": 1.0}, "column is 1.0; expected a column's name or index"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_ambiguous_or_absent_column_raises_value_error(read_corpus, text, options, message):
    with pytest.raises(ValueError, match=message):
        read_corpus(text, **options)


@pytest.mark.parametrize(
    ("title", "text"),
    [
        ("word\ttag", make_table("{word}\t{pos}")),
        ("TOKEN POS CHUNK NER", CONLL_2003),
        ("Wort\tKlasse", make_table("{word}\t{ner}")),
        ("Wort Wortart", 2 * make_table("{word} {pos}")),
        ("My corpus", make_table("{word}\t{pos}")),
        ("Corpus\n", make_table("{word} {pos}")),
        ("Exported on Monday\nby Ann\n", CONLL_2003),
        ("ID\tWORD\tX", make_table("{id}\t{word}\t{pos}")),
        ("My corpus", ELEVEN_COLUMNS),
        ("My corpus", CONLLU_PLUS),
        ("My corpus", "a/DET cat/N sat/V\n"),
    ],
    ids=lambda value: value[:20],
)
def test_title_row_raises_value_error(read_corpus, title, text):
    with pytest.raises(ValueError, match=r"corpus:1: .* looks like a title row"):
        read_corpus(f"{title}\n{text}")


@pytest.mark.parametrize("first_row", [("word", "NN"), ("tag", "VB"), ("``", "``"), ("a", "DT")])
def test_first_row_with_a_rare_tag_is_data(read_corpus, first_row):
    text = " ".join(first_row) + "\n" + 2 * make_table("{word} {pos}")
    assert read_corpus(text)[0][0] == first_row
