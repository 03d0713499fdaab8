"""Lossless JSON encoding of state names and symbols, including their types."""

import datetime
import struct
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, cast

import numpy as np

from .._util.markers import Marker

type Json = bool | int | str | list[Json] | dict[str, Json] | None


def to_json(value: Any) -> Json:
    """Encode `value`. Its type must match exactly: a subclass would be decoded as its base."""
    value_type = type(value)
    if value is None or value_type in (str, bool) or (value_type is int and abs(value) <= 2**53):
        return cast(Json, value)
    if value_type is tuple:
        return list(map(to_json, value))
    if value_type in _CODECS:
        tag, encode, _ = _CODECS[value_type]
        return {tag: encode(value)}
    if isinstance(value, np.generic) and value.dtype.kind in "biufcmM":
        return {"numpy": [value.dtype.str, value.tobytes().hex()]}
    raise ValueError(
        f"cannot save {value!r}, of type {value_type.__name__}: states and symbols must be "
        "strings, bytes, numbers, dates, None, or tuples or frozensets of those; use pickle"
    )


def from_json(encoded: Json) -> Any:
    if isinstance(encoded, list):
        return tuple(map(from_json, encoded))
    if not isinstance(encoded, dict):
        return encoded
    [(tag, content)] = encoded.items()
    return _DECODERS[tag](content)


def format_fraction(number: Fraction) -> str:
    """Format `number` in hexadecimal, because Python limits the digits of a decimal integer."""
    return f"{number.numerator:x}/{number.denominator:x}"


def parse_fraction(text: str) -> Fraction:
    numerator, denominator = text.split("/")
    return Fraction(int(numerator, 16), int(denominator, 16))


def _decode_numpy_scalar(content: list[str]) -> Any:
    [scalar] = np.frombuffer(bytes.fromhex(content[1]), np.dtype(content[0]))
    return scalar


_CODECS: dict[type, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    int: ("int", "{:x}".format, lambda text: int(text, 16)),
    float: (
        "float",
        lambda number: struct.pack(">d", number).hex(),
        lambda text: struct.unpack(">d", bytes.fromhex(text))[0],
    ),
    complex: ("complex", lambda z: to_json((z.real, z.imag)), lambda x: complex(*from_json(x))),
    Fraction: ("fraction", format_fraction, parse_fraction),
    Decimal: ("decimal", str, Decimal),
    bytes: ("bytes", bytes.hex, bytes.fromhex),
    frozenset: (
        "frozenset",
        lambda members: sorted(map(to_json, members), key=repr),
        lambda members: frozenset(from_json(members)),
    ),
    datetime.date: ("date", datetime.date.isoformat, datetime.date.fromisoformat),
    Marker: ("marker", str, Marker),
    np.str_: ("numpy_str", str.__str__, np.str_),
    np.bytes_: ("numpy_bytes", bytes.hex, lambda text: np.bytes_(bytes.fromhex(text))),
}
_DECODERS = {tag: decode for tag, _, decode in _CODECS.values()}
_DECODERS["numpy"] = _decode_numpy_scalar
