"""The layout of a column file: how many columns it has, and which hold the word and the tag."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from numbers import Integral
from statistics import mode
from typing import NamedTuple

from .entities import is_bio_tag
from .streams import Line

type Column = str | int
"""A column's name, or its index: 0 is the first column and -1 the last."""

CONLLU_NAMES = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
DEFAULT_COLUMN = "upos"
DOCUMENT_START = "-DOCSTART-"
HEADER = re.compile(r"# *global\.columns *=(.*)")

_WORD_NAMES = ("form", "word", "token", "words", "tokens", "text")
_TAG_NAME = re.compile(r"tag|label|pos|ner|class|entit|chunk|[bi][io][ob]")
_MIN_ROWS_TO_COMPARE_CASE = 10


class FormatError(ValueError):
    """A file does not fit its format. The reader adds the file's name to the message."""

    def __init__(self, message: str, line_number: int | None = None) -> None:
        super().__init__(message)
        self.line_number = line_number


class ColumnSelection(NamedTuple):
    """The requested columns. None selects the file's default."""

    tag: Column | None = None
    word: Column | None = None
    is_saved: bool = False
    """Whether they come from a saved tagger, whose training files may have another layout."""


@dataclass(frozen=True)
class Layout:
    """The columns of a file, with a selection from them."""

    selection: ColumnSelection
    column_count: int
    names: tuple[str, ...] = ()
    is_numbered: bool = False
    """Whether the first column numbers the words."""
    separator: str = "\t"
    is_ambiguous: bool = False
    """Whether the last column seems to hold words or lemmas, and so cannot be the default."""

    @cached_property
    def word_index(self) -> int:
        tag, word, _ = self._applicable_selection
        if word is not None:
            return self._get_index("word_column", word)
        for name in _WORD_NAMES:
            if name in self.names:
                return self.names.index(name)
        is_tag_first = tag in (0, -self.column_count, *self.names[:1])
        return int(self.column_count > 1 and (self.is_numbered or is_tag_first))

    @cached_property
    def tag_index(self) -> int:
        (tag, word, _), count = self._applicable_selection, self.column_count
        if tag is not None:
            index = self._get_index("column", tag)
        elif DEFAULT_COLUMN in self.names:
            index = self.names.index(DEFAULT_COLUMN)
        elif self.names or self.is_numbered or self.is_ambiguous:
            indices = list(range(self.is_numbered, count))
            if self.word_index in indices and not (self.is_ambiguous and word is None):
                indices.remove(self.word_index)
            if len(indices) > 1:
                choices = ", ".join(self.names[i] if self.names else str(i) for i in indices)
                raise FormatError(f"the tag column is ambiguous; set column to one of {choices}")
            index = indices[0] if indices else self.word_index
        else:
            index = count - 1
        if index == self.word_index:
            raise FormatError(
                f"column and word_column both select column {index} of {count}; "
                "expected different columns"
            )
        return index

    @cached_property
    def output_index(self) -> int:
        """The column that predicted tags replace, or `column_count` to append them."""
        tag, count = self._applicable_selection.tag, self.column_count
        # The last of several unnamed columns may hold anything, so it is replaced only on request.
        is_unspecified = tag is None and count > 2
        is_absent = count == 1 or (isinstance(tag, int) and tag >= count)
        return count if not self.names and (is_unspecified or is_absent) else self.tag_index

    @cached_property
    def _applicable_selection(self) -> ColumnSelection:
        """The selection, without the parts that cannot be meant for this file."""
        tag, word, is_saved = self.selection
        is_narrow = not self.names and self.column_count <= 2
        valid_indices = (None, *range(-self.column_count, self.column_count))
        if is_narrow and tag in ("upos", "xpos"):
            tag = None
        if is_saved and is_narrow and not (tag in valid_indices and word in valid_indices):
            tag = word = None
        return ColumnSelection(tag, word)

    def _get_index(self, parameter: str, column: Column) -> int:
        if column in self.names:
            return self.names.index(column)
        if isinstance(column, int) and -self.column_count <= column < self.column_count:
            return column % self.column_count
        names = f"one of {', '.join(self.names)}, or " if self.names else ""
        raise FormatError(
            f"{parameter} is {column!r}; expected {names}an index from 0 to {self.column_count - 1}"
        )


def validate_column(parameter: str, column: object) -> Column | None:
    """Return a name in lower case, an index as an `int`, and None unchanged."""
    if isinstance(column, Integral) and not isinstance(column, bool):
        return int(column)
    if column is not None and not isinstance(column, str):
        raise ValueError(f"{parameter} is {column!r}; expected a column's name or index")
    return column and column.lower()


def split_fields(line: str) -> list[str]:
    """Split at runs of tabs or, in a line with no tab, at white space."""
    if "\t" not in line:
        return line.split()
    first, *others = (field.strip(" ") for field in line.split("\t"))
    return [first, *filter(None, others)]


def parse_header(line: str, selection: ColumnSelection) -> Layout | None:
    """Return the layout that a `# global.columns` line declares, or None for any other line."""
    if not (match := HEADER.match(line)) or not (names := tuple(match[1].lower().split())):
        return None
    return Layout(selection, len(names), names, is_numbered=names[0] == "id")


def select_rows(sample: Iterable[Line]) -> list[Line]:
    """Drop blank lines, document markers and what may be comments."""
    return [
        (line_number, line)
        for line_number, line in sample
        if line.strip()
        and not (DOCUMENT_START in line or HEADER.match(line))
        and not (line.startswith("# ") and "\t" not in line)
    ]


def infer_layout(sample: Sequence[Line], is_conllu: bool, selection: ColumnSelection) -> Layout:
    """Infer the layout from a file's first lines, and raise `FormatError` for a title row."""
    lines = [(n, line) for n, line in select_rows(sample) if not (is_conllu and line[0] == "#")]
    for header_number, line in sample:
        if layout := parse_header(line, selection):
            if lines and lines[0][0] < header_number:
                raise _make_title_error(*lines[0])
            return layout
    if not lines:
        return make_conllu_layout(selection) if is_conllu else Layout(selection, 2)

    rows = [line.split("\t") if is_conllu else split_fields(line) for _, line in lines]
    # Majorities decide, so that a malformed line is reported and does not change the layout.
    column_count = mode(map(len, rows))
    has_tabs = is_majority("\t" in line for _, line in lines[1:] or lines)
    is_numbered = is_conllu or (column_count > 2 and _is_counter([row[0] for row in rows]))
    if len(rows) > 1 and (
        (has_tabs and "\t" not in lines[0][1])
        or (not rows[0][0][:1].isdecimal() if is_numbered else _is_title(rows))
    ):
        raise _make_title_error(*lines[0])
    # CoNLL-2009 also has over ten columns, with a lemma where CoNLL-U has the UPOS tag.
    has_conllu_names = is_numbered and (
        column_count == len(CONLLU_NAMES)
        or (
            column_count > len(CONLLU_NAMES)
            and is_majority(len(row) > 3 and row[3] == row[3].upper() for row in rows)
        )
    )
    names = CONLLU_NAMES if has_conllu_names else ()
    is_ambiguous = not is_numbered and column_count > 1 and _has_words_last(rows)
    separator = "\t" if has_tabs else " "
    return Layout(selection, column_count, names, is_numbered, separator, is_ambiguous)


def make_conllu_layout(selection: ColumnSelection) -> Layout:
    """Return the standard ten-column layout."""
    return Layout(selection, len(CONLLU_NAMES), CONLLU_NAMES, is_numbered=True)


def is_majority(conditions: Iterable[bool]) -> bool:
    """Return whether over half of `conditions` are true."""
    return sum(1 if condition else -1 for condition in conditions) > 0


def quote_text(text: str) -> str:
    """Quote the start of `text` for an error message."""
    return repr(text if len(text) <= 60 else text[:60] + "...")


def _is_counter(fields: Sequence[str]) -> bool:
    return is_majority(
        previous.isdecimal() and field == str(int(previous) + 1)
        for previous, field in pairwise(["0", *fields])
    )


def _has_words_last(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether the last column holds lemmas, or is the word of a tag in the first."""
    if is_majority(len(row) > 2 and row[-1].lower() == row[0].lower() for row in rows):
        return True
    first_values, last_values = ({row[index] for row in rows} for index in (0, -1))
    has_tags_first = is_majority(row[0].isupper() and not row[-1].isupper() for row in rows)
    return has_tags_first and len(last_values) > 2 * len(first_values)


def _is_title(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether the first row is unlike the others, or consists of usual column names."""
    first_row, other_tags = rows[0], {row[-1] for row in rows[1:]}
    if len(first_row) != len(rows[1]):
        return len(rows) > 2 and len(first_row) != mode(map(len, rows[1:]))
    if len(first_row) == 1 or (tag := first_row[-1]) in other_tags:
        return False
    names = [field.lower().strip('#" ') for field in first_row]
    if not set(names).isdisjoint(_WORD_NAMES) and any(map(_TAG_NAME.search, names)):
        return True
    if "O" in other_tags and all(map(is_bio_tag, other_tags)):
        return not is_bio_tag(tag.upper())
    cases = {other.islower() for other in other_tags if other != other.upper()}
    has_new_case = tag != tag.upper() and tag.islower() not in cases
    return has_new_case and len(rows) > _MIN_ROWS_TO_COMPARE_CASE


def _make_title_error(line_number: int, line: str) -> FormatError:
    return FormatError(
        f"{quote_text(line)} looks like a title row; delete it, or name the columns with a first "
        "line such as '# global.columns = WORD TAG'",
        line_number,
    )
