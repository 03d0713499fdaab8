"""Reads corpus files, and detects their format from the first lines unless it is given."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, dropwhile, islice
from statistics import mode

from .._util.files import FileName
from .corpus import TaggedSentence
from .entities import is_bio_tag
from .formats import FORMATS, FORMATTERS, Sentence, parse_slash, parse_table, parse_text
from .layout import (
    DOCUMENT_START,
    Column,
    ColumnSelection,
    FormatError,
    infer_layout,
    is_majority,
    parse_header,
    select_rows,
    split_fields,
    validate_column,
)
from .streams import Line, get_display_name, read_numbered_lines

DEFAULT_ENCODING = "utf-8-sig"
_SAMPLE_LINE_COUNT = 200
_MIN_AMBIGUOUS_ROWS = 5
_DOCUMENT_TOKEN = re.compile(rf"{DOCUMENT_START}\S*")
_CONLLU_ROW = re.compile(r"1(-\d+)?(\t[^\t]*){9}")


def read_tagged(
    path: FileName,
    *,
    column: Column | None = None,
    word_column: Column | None = None,
    format: str | None = None,
    encoding: str = DEFAULT_ENCODING,
) -> Iterator[TaggedSentence]:
    """Read the sentences of a tagged file, one at a time.

    A column is an index (0 is the first, -1 the last) or a name. Names come from a
    `# global.columns` line, or else from the CoNLL-U standard, and their case is ignored.

    Args:
        path: A plain or gzipped file, or `"-"` for standard input.
        column: The tag column. By default `"upos"`, or the last if the columns have no names.
        word_column: The word column. By default `"form"`, or the first after any word numbers.
        format: `"conllu"`, `"columns"` or `"slash"`. By default it is detected.
        encoding: The text encoding.

    Returns:
        An iterator of sentences, each a list of `(word, tag)` pairs.

    Raises:
        ValueError: A line is malformed or is a title row, or a column is absent or ambiguous.
            The message starts with the file's name and the line's number.
        OSError: The file cannot be read.
    """
    selection = ColumnSelection(
        validate_column("column", column), validate_column("word_column", word_column)
    )
    return read_pairs(path, format, encoding, selection)


def read_pairs(
    path: FileName, format: str | None, encoding: str, selection: ColumnSelection
) -> Iterator[TaggedSentence]:
    """`read_tagged` for a validated selection."""
    has_words = has_tags = False
    for sentence in read_sentences(path, format, encoding, selection):
        if sentence.words:
            has_words = True
            has_tags = has_tags or any(tag != "_" for tag in sentence.tags)
            yield list(zip(sentence.words, sentence.tags, strict=True))
    if has_words and not has_tags:
        raise ValueError(
            f"{get_display_name(path)}: every tag is '_'; set column to one that holds tags"
        )


def read_sentences(
    path: FileName,
    format: str | None,
    encoding: str,
    selection: ColumnSelection,
    known_tags: Collection[str] | None = None,
) -> Iterator[Sentence]:
    """Parse a file. With `known_tags`, which tell old tags from words, it needs no tags."""
    has_tags, name = known_tags is None, get_display_name(path)
    if format not in (None, *(formats := FORMATTERS if has_tags else FORMATS)):
        raise ValueError(f"format is {format!r}; expected one of {', '.join(formats)}")
    lines: Iterator[Line] = dropwhile(lambda line: not line[1], read_numbered_lines(path, encoding))
    # Interactive input is text, and must be tagged without reading ahead.
    sample = [] if format == "text" else list(islice(lines, _SAMPLE_LINE_COUNT))
    lines = chain(sample, lines)
    try:
        format = format or _detect_format(name, sample, selection, known_tags)
        if format in ("slash", "text"):
            lines = (line for line in lines if not _DOCUMENT_TOKEN.fullmatch(line[1]))
            yield from parse_slash(lines) if format == "slash" else parse_text(lines)
        else:
            layout = infer_layout(sample, format == "conllu", selection)
            yield from parse_table(lines, format, layout, has_tags)
    except FormatError as error:
        location = f"{name}:{error.line_number}" if error.line_number else name
        suffix = f" (read as {format})" if format else ""
        raise ValueError(f"{location}: {error}{suffix}") from None


def _detect_format(
    name: str,
    sample: Sequence[Line],
    selection: ColumnSelection,
    known_tags: Collection[str] | None,
) -> str:
    lines = [line for _, line in select_rows(sample)]
    has_tabs = is_majority("\t" in line for line in lines)
    for _, line in sample:
        if layout := parse_header(line, selection):
            return "conllu" if layout.is_numbered and (has_tabs or not lines) else "columns"
    if name.lower().endswith((".conllu", ".conllu.gz")) or any(map(_CONLLU_ROW.match, lines)):
        return "conllu"
    tokens = [token.rpartition("/") for token in " ".join(lines).split()]
    if is_majority(
        bool(word) and (known_tags is None or tag in known_tags) for word, _, tag in tokens
    ):
        return "slash"
    if known_tags is None or (selection.word is not None and not selection.is_saved):
        return "columns"
    if any(DOCUMENT_START in line and len(line.split()) > 1 for _, line in sample):
        return "columns"
    return "columns" if lines and _is_table(sample, lines, known_tags) else "text"


def _is_table(sample: Sequence[Line], lines: Sequence[str], known_tags: Collection[str]) -> bool:
    """Distinguish a word on each line from a sentence on each line, or raise `FormatError`."""
    column_count = mode(len(split_fields(line)) for line in lines)
    rows = [row for row in map(split_fields, lines) if len(row) == column_count]
    if 2 * len(rows) <= len(lines):
        return False
    if is_majority("\t" in line for line in lines):
        return True
    for column in list(zip(*rows, strict=True))[1:]:
        # "Thanks ." is a sentence, even where "." is a tag, and so is "Here I am".
        if is_majority(
            (field in known_tags and field[0].isalnum()) or (is_bio_tag(field) and field != "I")
            for field in column
        ):
            return True
    has_blank_lines = any(not line for _, line in sample)
    has_upper_case_column = is_majority(row[-1].isupper() for row in rows)
    if len(rows) >= max(_MIN_AMBIGUOUS_ROWS, len(lines) - 1) and (
        column_count == 1 or has_blank_lines or has_upper_case_column
    ):
        raise FormatError(
            f"the first lines all have {column_count} field(s); give --format columns if each "
            "line is a word, or --format text if each line is a sentence"
        )
    return False
