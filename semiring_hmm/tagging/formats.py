"""The corpus formats: how each is parsed from lines, and written."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from .layout import (
    DEFAULT_COLUMN,
    DOCUMENT_START,
    HEADER,
    ColumnSelection,
    FormatError,
    Layout,
    make_conllu_layout,
    parse_header,
    quote_text,
    split_fields,
)
from .streams import Line

FORMATS = ("conllu", "columns", "slash", "text")
MAX_SENTENCE_LINES = 1_000_000
"""A sentence is kept in memory, so a file with no blank lines needs a limit."""

_RANGE_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")


@dataclass(slots=True)
class Sentence:
    """A parsed sentence: with `tags` for training, or with what the writers need for tagging."""

    format: str
    words: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    layout: Layout | None = None
    rows: list[list[str]] = field(default_factory=list)
    """In a column file, the fields of every line. A comment is one field."""
    word_rows: list[list[str]] = field(default_factory=list)
    """The items of `rows` that hold `words`."""


def parse_table(
    lines: Iterable[Line], format: str, layout: Layout, has_tags: bool
) -> Iterator[Sentence]:
    """Parse the `conllu` or `columns` format. `layout` holds until a header replaces it."""
    is_conllu, sentence = format == "conllu", Sentence(format)
    for line_number, line in lines:
        if not line or line.isspace() or DOCUMENT_START in line:
            if sentence.words:  # Comments alone belong to the sentence that follows.
                yield sentence
                sentence = Sentence(format)
            continue
        if len(sentence.rows) == MAX_SENTENCE_LINES:
            raise FormatError(
                f"the sentence is over the limit of {MAX_SENTENCE_LINES:,} lines; "
                "expected a blank line after each sentence",
                line_number,
            )
        if line[0] == "#" and (is_conllu or (not sentence.words and _is_comment(line, layout))):
            layout = parse_header(line, layout.selection) or layout
            sentence.rows.append([line])
            continue
        fields = line.split("\t") if is_conllu else split_fields(line)
        try:
            if not sentence.word_rows or len(fields) != len(sentence.word_rows[0]):
                _check_column_count(fields, sentence, layout, has_tags)
            if not is_conllu or _is_word_id(fields[0], len(sentence.words) + 1):
                _append_word(fields, sentence, layout, has_tags)
        except FormatError as error:
            error.line_number = line_number
            raise
        sentence.rows.append(fields)
    if sentence.rows:
        yield sentence


def _is_comment(line: str, layout: Layout) -> bool:
    """Distinguish a comment from a row whose word is `#` or a hashtag."""
    if not line.startswith("# ") or "\t" in line:
        return HEADER.match(line) is not None
    is_tab_separated = layout.separator == "\t" and not layout.names
    return is_tab_separated or " = " in line or len(line.split()) != layout.column_count


def _check_column_count(
    fields: list[str], sentence: Sentence, layout: Layout, has_tags: bool
) -> None:
    expected, tag = layout.column_count, layout.selection.tag
    if not has_tags and expected <= 2 and len(fields) <= 2 and layout.word_index == 0:
        return  # Old tags are optional.
    if not layout.names and isinstance(tag, int) and 0 <= tag < min(len(fields), expected):
        # CoNLL-2009 and CoNLL-2012 add a column for each predicate of a sentence.
        expected = len(sentence.word_rows[0] if sentence.word_rows else fields)
        expected = max(expected, layout.word_index + 1)
    if len(fields) != expected:
        line = quote_text(layout.separator.join(fields))
        raise FormatError(f"expected {expected} columns, found {len(fields)}: {line}")


def _is_word_id(text: str, expected: int) -> bool:
    if text != str(expected) and not _RANGE_OR_EMPTY_NODE.fullmatch(text):
        raise FormatError(f"expected word number {expected}, found {quote_text(text)}")
    return text.isdecimal()


def _append_word(fields: list[str], sentence: Sentence, layout: Layout, has_tags: bool) -> None:
    if not (word := fields[layout.word_index]):
        raise FormatError(f"column {layout.word_index} is empty; expected a word")
    if has_tags:
        if len(fields) == 1:
            raise FormatError(
                f"expected a word and a tag separated by a tab or spaces, found {quote_text(word)}"
            )
        index = layout.tag_index
        tag = fields[index].strip()
        # Treebanks omit other tags for some words; UPOS is required.
        if not tag or (tag == "_" and layout.names[index : index + 1] == (DEFAULT_COLUMN,)):
            raise FormatError(f"column {index} is {tag!r}; expected the tag of {quote_text(word)}")
        if tag[0] == '"' and len(tag) > 2 and word[0] == word[-1] == tag[-1] == '"':
            raise FormatError("the word and the tag are in quotes; save the file without them")
        sentence.tags.append(tag)
    sentence.layout = layout
    sentence.words.append(word)
    sentence.word_rows.append(fields)


def parse_slash(lines: Iterable[Line]) -> Iterator[Sentence]:
    """Parse a sentence of `word/TAG` tokens from each line."""
    is_first_row = True
    for line_number, line in lines:
        sentence = Sentence("slash")
        for token in line.split():
            word, _, tag = token.rpartition("/")
            if not (word and tag):
                if is_first_row and not sentence.words:
                    raise FormatError(
                        f"{quote_text(line)} looks like a title row; expected word/TAG tokens",
                        line_number,
                    )
                raise FormatError(f"expected word/TAG, found {quote_text(token)}", line_number)
            sentence.words.append(word)
            sentence.tags.append(tag)
        if sentence.words:
            is_first_row = False
            yield sentence


def parse_text(lines: Iterable[Line]) -> Iterator[Sentence]:
    """Parse a tokenised sentence from each line."""
    return (Sentence("text", words) for _, line in lines if (words := line.split()))


def _format_table(sentence: Sentence, tags: Sequence[str], layout: Layout) -> str:
    """Write `tags` into the sentence's rows, and join them."""
    is_appended = layout.output_index == layout.column_count > 1
    for row, tag in zip(sentence.word_rows, tags, strict=True):
        index = len(row) if is_appended else layout.output_index
        row[index : index + 1] = [tag]
    separator = layout.separator if layout.column_count > 2 else "\t"
    return "\n".join(map(separator.join, sentence.rows)) + "\n\n"


def _format_conllu(sentence: Sentence, tags: Sequence[str], selection: ColumnSelection) -> str:
    layout = sentence.layout or make_conllu_layout(ColumnSelection())
    if sentence.format != "conllu":
        if not tags:
            return ""
        # An index counts the columns of the input, so only a name carries over.
        tag = selection.tag if isinstance(selection.tag, str) else None
        layout = make_conllu_layout(ColumnSelection(tag))
        padding = ["_"] * (layout.column_count - 2)
        rows = [[str(number), word, *padding] for number, word in enumerate(sentence.words, 1)]
        sentence = Sentence("conllu", rows=rows, word_rows=rows)
    return _format_table(sentence, tags, layout)


def _format_columns(sentence: Sentence, tags: Sequence[str], selection: ColumnSelection) -> str:
    if sentence.format == "columns" and sentence.layout:
        return _format_table(sentence, tags, sentence.layout)
    lines = [f"{word}\t{tag}\n" for word, tag in zip(sentence.words, tags, strict=True)]
    return "".join(lines) + "\n" if lines else ""


def _format_slash(sentence: Sentence, tags: Sequence[str], selection: ColumnSelection) -> str:
    tokens = [f"{word}/{tag}" for word, tag in zip(sentence.words, tags, strict=True)]
    for token, tag in zip(tokens, tags, strict=True):
        if "/" in tag or len(token.split()) > 1:
            cause = "its tag has a slash" if "/" in tag else "it has a space"
            raise ValueError(
                f"cannot write {quote_text(token)} as word/TAG, since {cause}; "
                "use --output-format columns"
            )
    return " ".join(tokens) + "\n" if tokens else ""


FORMATTERS: dict[str, Callable[[Sentence, Sequence[str], ColumnSelection], str]] = {
    "conllu": _format_conllu,
    "columns": _format_columns,
    "slash": _format_slash,
}
"""For each output format, a function from a sentence and its predicted tags to text."""
