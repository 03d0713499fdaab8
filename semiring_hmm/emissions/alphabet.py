"""Conversion of sequences of symbols to integer codes."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import (
    BoolArray,
    IntArray,
    is_container_type,
    make_read_only,
    should_copy,
    to_array,
)
from .._util.markers import MISSING
from .observations import (
    ObservationError,
    SequenceLike,
    Sequences,
    is_missing,
    is_sequence,
    make_unwrapped_error,
    parse_batch,
)
from .residues import get_aliases, infer_residues

_CHUNK_LENGTH = 1 << 15
"""The symbols that are checked and then narrowed while they are in cache."""
_MIN_VECTORIZED_LENGTH = 96
"""A shorter array is faster to encode as a list."""
_UNKNOWN_BYTE = 255


class Alphabet:
    """A code for each symbol: `i` for `symbols[i]`, then MISSING, then any ambiguity codes.

    The residues of DNA, RNA or proteins match in either case. A letter that stands for any
    residue, such as N in DNA, has the code of MISSING.
    """

    def __init__(self, symbols: Iterable[Hashable]) -> None:
        if is_container_type(type(symbols)):
            symbols = to_array(symbols, "symbols").tolist()
        self.symbols = tuple(symbols)
        self.missing_code = len(self.symbols)
        self.codes: dict[Any, int] = {s: code for code, s in enumerate((*self.symbols, MISSING))}
        if len(self.codes) != self.missing_code + 1:
            repeated = next(s for code, s in enumerate(self.symbols) if self.codes[s] != code)
            raise ValueError(f"symbols must be distinct and not MISSING, unlike {repeated!r}")
        self.ambiguous_symbols: dict[str, str] = {}
        """The first spelling of each ambiguity code, by the symbols that it stands for."""
        for alias, members in get_aliases(self.symbols).items():
            if len(members) in (1, self.missing_code):
                self.codes[alias] = self.codes[members if len(members) == 1 else MISSING]
            else:
                first_alias = self.ambiguous_symbols.setdefault(members, alias)
                next_code = self.missing_code + len(self.ambiguous_symbols)
                self.codes[alias] = self.codes.get(first_alias, next_code)
        self.code_count = self.missing_code + 1 + len(self.ambiguous_symbols)
        """The number of valid codes, which is also the code of an unknown symbol."""
        self._dtype = np.min_scalar_type(self.code_count)
        self.is_identity = all(type(s) is int and s == i for i, s in enumerate(self.symbols))
        """Whether each symbol is its own code."""

    @classmethod
    def from_sequences(cls, sequences: Sequences) -> Alphabet:
        """Return the residues of biological text, or else the symbols that occur.

        These are sorted if they can be, and otherwise in order of first appearance.
        """
        batch = parse_batch(sequences)[0]
        if is_string_column(sequences, batch):
            raise make_unwrapped_error(sequences)
        items = join_sequences(list(batch))
        if isinstance(items, np.ndarray):
            items = _flatten(items)
            items = (np.unique(items) if items.dtype.kind in "fiub" else items).tolist()
        items = _unwrap_items(items)
        symbols = list_symbols(items)
        letters = list(map(chr, symbols)) if isinstance(items, bytes) else symbols
        if 0 < len(letters) < 64 and all(isinstance(s, str) and len(s) == 1 for s in letters):
            letter_counts = dict(zip(letters, map(items.count, symbols), strict=True))
            symbols = list(infer_residues(letter_counts) or symbols)
        for symbol in symbols:
            if isinstance(symbol, float | np.floating):
                raise ValueError(
                    f"the symbol {symbol!r} is not an integer; for measurements, pass a family "
                    "such as Gaussian, and otherwise pass symbols"
                )
        with suppress(TypeError):
            symbols = sorted(symbols)
        return cls(symbols)

    def encode(self, sequence: SequenceLike, copy: bool | None = None) -> tuple[IntArray, bool]:
        """Return the codes, and whether any is MISSING or ambiguous."""
        items = sequence if type(sequence) is np.ndarray else _to_items(sequence)
        if type(items) is np.ndarray:
            array = items if items.ndim == 1 else _flatten(items)
            if self.is_identity and array.dtype.kind in "iu":
                is_copied = (copy is None and array is sequence) or should_copy(sequence, copy)
                if len(array) >= _MIN_VECTORIZED_LENGTH or not is_copied:
                    return self._encode_indices(array, is_copied), False
            elif len(array) >= 1000 and array.dtype.kind in "iufbU":
                return self._encode_array(array)
            items = array.tolist()
        elif isinstance(items, bytes) and any(isinstance(s, str) for s in self.symbols):
            items = items.decode("latin-1")
        return self._encode_items(items)

    def _encode_items(self, items: Any) -> tuple[IntArray, bool]:
        if self.code_count < _UNKNOWN_BYTE and (self.is_identity or isinstance(items, str)):
            try:
                if isinstance(items, str):
                    translated = items.encode("latin-1").translate(self._letter_table)
                else:
                    translated = bytes(items).translate(self._index_table)
            except TypeError, ValueError:  # an item that is not a byte
                pass
            else:
                codes = np.frombuffer(translated, self._dtype)
                if self.ambiguous_symbols or _UNKNOWN_BYTE in translated:
                    return self._check_codes(codes, items)
                return codes, False
        try:
            codes = np.fromiter(map(self.codes.__getitem__, items), self._dtype, len(items))
        except KeyError, TypeError:
            codes = np.fromiter(map(self._get_code, items), self._dtype, len(items))
        return self._check_codes(codes, items)

    def _encode_indices(self, array: IntArray, copy: bool) -> IntArray:
        # Viewed as unsigned, a negative symbol is large, so that one pass checks both bounds.
        unsigned = array.view(array.dtype.str.replace("i", "u"))
        limit = min(self.missing_code, 1 << (8 * array.itemsize - (array.dtype.kind == "i")))
        codes = np.empty(len(array), self._dtype) if copy else array
        for start in range(0, len(array), _CHUNK_LENGTH):
            chunk = unsigned[start : start + _CHUNK_LENGTH]
            if chunk.item(chunk.argmax()) >= limit:  # argmax has less call overhead than max
                raise self._make_unknown_error(array, start + int(np.argmax(chunk >= limit)))
            if copy:
                codes[start : start + _CHUNK_LENGTH] = chunk
        return make_read_only(codes) if copy else array

    def _encode_array(self, array: NDArray[Any]) -> tuple[IntArray, bool]:
        codes, chunk_length = np.empty(len(array), self._dtype), 1 << 20
        for start in range(0, len(array), chunk_length):
            chunk = array[start : start + chunk_length]
            distinct = np.unique(chunk)
            table = np.array(list(map(self._get_code, distinct.tolist())), self._dtype)
            codes[start : start + chunk_length] = table[np.searchsorted(distinct, chunk)]
        return self._check_codes(codes, array)

    def _check_codes(self, codes: IntArray, items: Any) -> tuple[IntArray, bool]:
        position = int(codes.argmax()) if len(codes) else None
        max_code = -1 if position is None else codes.item(position)
        if position is not None and max_code >= self.code_count:
            raise self._make_unknown_error(items, position)
        return make_read_only(codes), max_code >= self.missing_code

    def _get_code(self, item: object) -> int:
        symbol = _unwrap_item(item)
        try:
            return self.codes[
                MISSING if is_missing(symbol) and symbol not in self.codes else symbol
            ]
        except KeyError, TypeError:
            return self.code_count

    def _make_unknown_error(self, items: Any, position: int) -> ObservationError:
        symbol = items.item(position) if isinstance(items, np.ndarray) else items[position]
        expected = ", ".join(map(repr, self.symbols[:8]))
        expected += f", ... {self.symbols[-1]!r}" if len(self.symbols) > 8 else ""
        subject = f"unknown symbol {symbol!r}"
        return ObservationError(position, f"; the alphabet is {expected}", subject)

    @cached_property
    def symbol_array(self) -> NDArray[Any]:
        """The symbols, as int64 if they all fit and otherwise as objects."""
        is_int64 = all(type(s) is int and abs(s) < 2**63 for s in self.symbols)
        return np.fromiter(self.symbols, np.int64 if is_int64 else object, len(self.symbols))

    @cached_property
    def ambiguity_matrix(self) -> BoolArray:
        """Whether each ambiguity code stands for each symbol, as (ambiguity codes, symbols)."""
        return np.array([[s in set(m) for s in self.symbols] for m in self.ambiguous_symbols])

    @cached_property
    def _letter_table(self) -> bytes:
        return bytes(self.codes.get(chr(byte), _UNKNOWN_BYTE) for byte in range(256))

    @cached_property
    def _index_table(self) -> bytes:
        return bytes(range(self.missing_code)).ljust(256, bytes([_UNKNOWN_BYTE]))


def is_string_column(sequences: object, batch: Sequence[Any] | NDArray[Any]) -> bool:
    """Return whether `sequences` is an array of strings, each a symbol or else a sequence."""
    return is_container_type(type(sequences)) and len(batch) > 1 and isinstance(batch[0], str)


def join_sequences(sequences: list[Any]) -> Any:
    """Concatenate sequences of symbols into a string, bytes, an array or a list."""
    sequence_types = set(map(type, sequences))
    if not sequence_types <= {str, bytes, np.ndarray, list, tuple}:
        sequences = list(map(_to_items, sequences))
        sequence_types = set(map(type, sequences))
    if sequence_types in ({str}, {bytes}):
        return sequence_types.pop()().join(sequences)
    if sequence_types == {np.ndarray}:
        dtype = sequences[0].dtype
        with suppress(TypeError, ValueError):  # NumPy would convert numbers to strings
            return np.concatenate(
                sequences, dtype=dtype, casting="safe" if dtype.kind in "iuf" else "no"
            )
    if np.ndarray in sequence_types:
        sequences = [_flatten(s).tolist() if type(s) is np.ndarray else s for s in sequences]
    return list(chain.from_iterable(sequences))


def list_symbols(items: Any) -> list[Any]:
    """Return the distinct `items` that are not missing, in order of first appearance."""
    items = _flatten(items).tolist() if isinstance(items, np.ndarray) else _unwrap_items(items)
    try:
        symbols = [symbol for symbol in dict.fromkeys(items) if not is_missing(symbol)]
    except TypeError as error:
        raise ValueError(f"symbols must be hashable: {error}") from None
    # A column of integers with a missing value arrives as floats.
    return [int(s) if isinstance(s, float | np.floating) and s.is_integer() else s for s in symbols]


def _unwrap_items(items: Any) -> Any:
    if isinstance(items, list):
        item_types = set(map(type, items))
        if list in item_types or any(map(is_container_type, item_types)):
            return list(map(_unwrap_item, items))
    return items


def _to_items(sequence: Any) -> str | bytes | list[Any] | tuple[Any, ...] | NDArray[Any]:
    if isinstance(sequence, (str, list, tuple, bytes)):
        return sequence
    if is_container_type(type(sequence)):
        return to_array(sequence, "sequence")
    if not is_sequence(sequence):
        raise ValueError(f"expected a sequence of symbols, not {type(sequence).__name__}")
    return bytes(sequence) if isinstance(sequence, bytearray) else list(sequence)


def _unwrap_item(item: Any) -> Any:
    """Return the symbol in a scalar tensor or in a row of one column, such as `[2]`."""
    if is_container_type(type(item)):
        item = to_array(item, "sequence").tolist()
    return _unwrap_item(item[0]) if type(item) is list and len(item) == 1 else item


def _flatten(array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim == 1:
        return array
    if array.shape[1:] != (1,):
        raise ValueError(f"a sequence of symbols must have one dimension, not shape {array.shape}")
    return array[:, 0]
