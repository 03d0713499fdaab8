"""OpenFst's symbol tables, and the meaning of the label columns of its text format."""

import os
import re
from collections.abc import Hashable, Iterator, Mapping
from numbers import Integral
from pathlib import Path

type Text = str | os.PathLike[str]
"""The text itself, or the `pathlib.Path` of a UTF-8 file."""
type SymbolTable = Text | Mapping[str, int]
"""Lines of a symbol and its integer key, or `{symbol: key}`. The key 0 is epsilon."""

EPSILON = "<eps>"
_EPSILON_SYMBOLS = (EPSILON, "<epsilon>")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|Infinity", re.IGNORECASE | re.ASCII)


def split_lines(text: Text, name: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the fields of each line that is not blank."""
    if isinstance(text, os.PathLike):
        try:
            text = Path(text).read_text(encoding="utf-8")
        except UnicodeDecodeError:
            raise ValueError(
                f"{text} is not UTF-8 text; expected OpenFst's text format, as fstprint writes"
            ) from None
    if not isinstance(text, str):
        raise ValueError(f"{name} is a {type(text).__name__}; expected a str or a pathlib.Path")
    # As in OpenFst, other Unicode white space may be a symbol.
    for number, line in enumerate(re.split(r"\r\n?|\n", text.removeprefix("\ufeff")), 1):
        if fields := re.findall(r"[^ \t]+", line):
            yield number, fields


def is_key(token: str) -> bool:
    """Return whether `token` is a non-negative integer."""
    return token.isascii() and token.isdecimal()


def parse_symbol_table(table: SymbolTable, name: str) -> dict[str, int]:
    """Return `{symbol: key}`, or raise `ValueError`."""
    if isinstance(table, Mapping):
        for symbol, key in table.items():
            if not isinstance(symbol, str) or not isinstance(key, Integral) or key < 0:
                raise ValueError(
                    f"{name} maps {symbol!r} to {key!r}; expected a string to an integer >= 0"
                )
        return dict(table)
    keys: dict[str, int] = {}
    for number, fields in split_lines(table, name):
        if len(fields) != 2 or not is_key(fields[1]):
            raise ValueError(
                f"{name}, line {number}: {' '.join(fields)!r}; expected a symbol and an integer"
            )
        if keys.setdefault(fields[0], int(fields[1])) != int(fields[1]):
            raise ValueError(
                f"{name}, line {number}: {fields[0]!r} has a second key; expected {keys[fields[0]]}"
            )
    return keys


def decode_tokens(
    first_lines: Mapping[str, int], table: SymbolTable | None, name: str
) -> Mapping[str, Hashable]:
    """Return the label of each token of one column, given the line on which each first appears."""
    words = [token for token in first_lines if not is_key(token)]
    if table is not None:
        keys = parse_symbol_table(table, name)
        symbols = {key: symbol for symbol, key in reversed(keys.items())} | {0: None}
        labels = {token: symbols[keys[token]] for token in first_lines if token in keys}
        if not words and len(labels) < len(first_lines):  # printed without the table
            labels = {t: symbols[int(t)] for t in first_lines if int(t) in symbols}
        for token, number in first_lines.items():
            if token not in labels:
                raise ValueError(f"line {number}: the label {token!r} is not in {name}")
        return labels
    if not words:
        return {token: int(token) or None for token in first_lines}
    if all(map(_NUMBER.fullmatch, words)):
        raise ValueError(
            f"line {first_lines[words[0]]}: the label is {words[0]}; expected an integer >= 0 or a "
            f"word. If it is a cost, pass acceptor=True; if it is a symbol, pass {name}"
        )
    if "0" in first_lines and not first_lines.keys() & _EPSILON_SYMBOLS:
        raise ValueError(
            f"line {first_lines['0']}: the label 0 may be epsilon or a symbol, since line "
            f"{first_lines[words[0]]} has the symbol {words[0]!r}; pass {name}, or write {EPSILON}"
        )
    return {token: None if token in _EPSILON_SYMBOLS else token for token in first_lines}


def encode_labels(
    labels: Mapping[Hashable, object], table: SymbolTable | None, name: str
) -> dict[Hashable, str]:
    """Return the token of epsilon and of each key of `labels`, which are those of one column."""
    tokens = {label: str(label) for label in labels if label is not None}
    keys = None if table is None else parse_symbol_table(table, name)
    if keys is not None:
        epsilon = next((symbol for symbol, key in keys.items() if key == 0), None)
        if epsilon is None and None in labels:
            raise ValueError(f"{name} has no symbol with the key 0; expected one for epsilon")
    else:
        epsilon = "0" if all(map(is_key, tokens.values())) else EPSILON
    owners: dict[str | None, Hashable] = dict.fromkeys(
        [epsilon, *(_EPSILON_SYMBOLS if keys is None else ())]
    )
    for label, token in tokens.items():
        if not re.fullmatch(r"[^ \t\r\n]+", token):
            raise ValueError(f"the label {label!r} is empty or has white space; expected one word")
        if keys is not None and token not in keys:
            raise ValueError(f"the label {label!r} is not in {name}")
        if (owner := owners.setdefault(token, label)) is not label:
            meaning = f"epsilon; pass {name}" if owner is None else f"the label {owner!r}"
            raise ValueError(f"the label {label!r} is written {token}, which also means {meaning}")
    return tokens | {None: epsilon or EPSILON}
