"""Text and HTML for notebooks. User-supplied names are escaped, never read as markup."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from html import escape
from typing import Any

lazy from tabulate import tabulate

_MAX_ROWS, _MAX_ENTRIES = 30, 12


def shown(value: object) -> str:
    """Return `str(value)` with non-printable characters escaped."""
    text = str(value)
    return text if text.isprintable() else "".join(map(_escape_character, text))


def _escape_character(character: str) -> str:
    return character if character.isprintable() else repr(character)[1:-1]


def format_value(value: object, digits: int = 4) -> str:
    """Return `value` as escaped text, with floats and long Fractions rounded to `digits`."""
    if isinstance(value, Fraction) and max(abs(value.numerator), value.denominator) >= 10**8:
        quotient = Decimal(value.numerator) / value.denominator  # may be outside float range
        return (
            format_value(float(value), digits)
            if abs(quotient.adjusted()) < 300
            else f"{quotient:.{digits}g}"
        )
    if isinstance(value, tuple):
        return f"({', '.join(format_value(part, digits) for part in value)})"
    return f"{value:.{digits}g}" if isinstance(value, float) else shown(value)


def notebook_html(tables: str, caption: str = "") -> str:
    """Wrap `tables` with a caption. The CSS classes stop MathJax from parsing `$` in a name."""
    heading = f"<p>{escape(caption)}</p>" if caption else ""
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{tables}</div>'


def html_table(rows: Iterable[Sequence[str]], headers: Sequence[str] = ()) -> str:
    """Return an HTML table with every cell escaped."""
    return str(tabulate(list(rows), headers, "html", disable_numparse=True))


def model_html(model: Any) -> str:
    """Return an HMM or a Graph as an HTML table with one row per state, truncated if large."""
    graph, emissions = getattr(model, "graph", model), getattr(model, "emissions", None)
    emitting_count, names = len(graph.emitting_states), graph.names

    def format_state(index: int) -> list[str]:
        emits = "" if index == graph.start_index else "silent"
        if index < emitting_count:
            emits = "yes" if emissions is None else _format_row(emissions[names[index]])
        return [shown(names[index]), _format_row(graph.transitions[names[index]]), emits]

    rows = list(map(format_state, [graph.start_index, *range(len(graph.states))[:_MAX_ROWS]]))
    if (omitted_count := len(graph.states) - _MAX_ROWS) > 0:
        rows.append([f"... {omitted_count:,} more", "", ""])
    return notebook_html(html_table(rows, ["state", "transitions", "emissions"]), repr(model))


def _format_row(row: Mapping[Any, Any]) -> str:
    """Format `row`, or its largest entries if it has more than `_MAX_ENTRIES`."""
    omitted_count = len(row) - _MAX_ENTRIES
    names = (
        sorted(row, key=row.__getitem__, reverse=True)[:_MAX_ENTRIES] if omitted_count > 0 else row
    )
    text = ", ".join(f"{shown(name)}: {format_value(row[name])}" for name in names)
    return f"{text}, ... {omitted_count:,} more" if omitted_count > 0 else text
