"""Input of numbered lines and output of bytes, each plain or gzipped."""

import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any

from .._util.files import FileName, open_atomic

type Line = tuple[int, str]

STANDARD_STREAM = "-"
MAX_LINE_CHARACTERS = 10_000_000
_GZIP_MAGIC = b"\x1f\x8b"
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


def get_display_name(path: FileName) -> str:
    return "<stdin>" if path == STANDARD_STREAM else os.fspath(path)


def read_numbered_lines(path: FileName, encoding: str) -> Iterator[Line]:
    """Yield the lines of a plain or gzipped file, without line ends and trailing spaces."""
    name, line_number = get_display_name(path), 0
    with ExitStack() as stack:
        stream: Any = (
            sys.stdin.buffer if path == STANDARD_STREAM else stack.enter_context(open(path, "rb"))
        )
        if not hasattr(stream, "peek"):
            stream = io.BufferedReader(stream)
        if stream.peek(2).startswith(_GZIP_MAGIC):
            stream = stack.enter_context(gzip.open(stream))
        try:
            # Invalid bytes are escaped and then found, so that the error has a line number.
            text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
        except LookupError:
            raise ValueError(f"encoding is {encoding!r}; expected a text codec") from None
        stack.callback(text.detach)  # Standard input stays open.
        try:
            for line_number, line in enumerate(
                iter(partial(text.readline, MAX_LINE_CHARACTERS), ""), 1
            ):
                if "\0" in line or (not line.isascii() and _UNDECODED_BYTE.search(line)):
                    raise ValueError(
                        f"{name}:{line_number}: this is not {encoding.removesuffix('-sig')} text; "
                        "name the file's encoding with --encoding"
                    )
                if len(line) == MAX_LINE_CHARACTERS:
                    raise ValueError(
                        f"{name}:{line_number}: the line reaches the limit of "
                        f"{MAX_LINE_CHARACTERS:,} characters"
                    )
                yield line_number, line.rstrip(" \t\n")
        except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
            raise ValueError(f"{name}:{line_number + 1}: cannot read the file: {error}") from error


@contextmanager
def open_output(path: FileName) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """Open standard output or a file, compressed if its name ends in .gz."""
    if path == STANDARD_STREAM:
        yield sys.stdout.buffer
        return
    with open_atomic(path) as stream:
        if os.fspath(path).endswith(".gz"):
            with gzip.GzipFile(path, "wb", compresslevel=6, fileobj=stream) as compressed:
                yield compressed
        else:
            yield stream
