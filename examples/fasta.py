"""Reads FASTA for the genomics examples, with pyhmmer's easel."""

import gzip
import re
import sys
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

from pyhmmer import easel


def check_first_line(content):
    """Raise `ValueError` unless the first line that is not blank is a `>name` line."""
    if (match := re.search(r"\S.{0,59}", content)) and not match[0].startswith(">"):
        line_number = content.count("\n", 0, match.start()) + 1
        cause = "looks like a title row" if "\n>" in content else "has no name line before it"
        raise ValueError(f"line {line_number}, {match[0]!r}, {cause}; expected '>' and a name")


def read_fasta(path, alphabet):
    """Return the sequences of a plain or .gz file, as codes into `alphabet.symbols`."""
    opener = gzip.open if str(path).lower().endswith(".gz") else open
    try:
        # easel gets a plain copy: it stops at a byte order mark, and miscounts a stream's lines.
        with opener(path, "rt", encoding="utf-8-sig") as text, TemporaryDirectory() as directory:
            plain_path = Path(directory, "plain.fa")
            check_first_line(content := text.read())
            plain_path.write_text(content.replace("\N{NO-BREAK SPACE}", " "), encoding="utf-8")
            with easel.SequenceFile(plain_path, "fasta", digital=True, alphabet=alphabet) as file:
                sequences = file.read_block()
    except (OSError, EOFError, ValueError, zlib.error) as error:
        sys.exit(f"cannot read {path} as {alphabet.type} FASTA: {error}")
    if not sequences.total_length():
        sys.exit(f"{path} holds no sequence")
    return sequences
