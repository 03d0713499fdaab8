"""The model file: a zip archive of one JSON header and NumPy arrays."""

import json
import os
import struct
import zipfile
import zlib

import numpy as np

from .._util.archives import MEMORY_PER_JSON_BYTE, read_arrays, read_member
from .._util.files import FileName, open_atomic
from ..errors import TooLargeError
from ..graphs.graph import Graph
from ..models.hmm import HMM
from .records import decode_model, encode_model, find_lowest_version

FORMAT = "semiring-hmm model"
VERSION = 2
HEADER = "model.json"

_CORRUPTION_ERRORS = (
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, struct.error),
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError),
)


def save(model: HMM | Graph, path: FileName) -> None:
    """Write a model or a graph to a file, exact to the bit.

    The write is atomic: after any failure, an existing file at `path` is unchanged.

    Args:
        model: An `HMM` with a built-in emission family, or a `Graph`.
        path: The output file.

    Raises:
        ValueError: A state, a symbol or the family has a type that the format cannot store.
        OSError: The file cannot be written.
    """
    record, arrays = encode_model(model)
    version = find_lowest_version(model, record)
    header = json.dumps({"format": FORMAT, "version": version, **record}, ensure_ascii=False)
    with open_atomic(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        # An explicit ZipInfo has a fixed timestamp, which makes the output deterministic.
        content = header.encode(errors="surrogatepass")
        archive.writestr(zipfile.ZipInfo(HEADER), content, zipfile.ZIP_DEFLATED)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: FileName) -> HMM | Graph:
    """Read a file that `save` wrote. No code from the file is executed.

    Args:
        path: The input file.

    Returns:
        The saved `HMM` or `Graph`.

    Raises:
        ValueError: The file is not a saved model, is corrupt, or has a newer format version.
        TooLargeError: Its content does not fit in the available memory.
        OSError: The file cannot be opened.
    """
    name = os.fspath(path)
    with open(name, "rb") as stream:
        if not zipfile.is_zipfile(stream):
            raise ValueError(f"{name} is not a saved model: expected a complete zip archive")
        try:
            with zipfile.ZipFile(stream) as archive:
                header = {}
                if HEADER in archive.namelist():
                    header = json.loads(read_member(archive, HEADER, MEMORY_PER_JSON_BYTE))
                version = header["version"] if header.get("format") == FORMAT else None
                if version in range(1, VERSION + 1):
                    return decode_model(header, read_arrays(archive))
        except TooLargeError:
            raise
        except _CORRUPTION_ERRORS as error:
            raise ValueError(f"{name} is corrupt: {type(error).__name__}: {error}") from error
    if version is None:
        raise ValueError(f"{name} is a zip file, but not a model: expected format {FORMAT!r}")
    raise ValueError(
        f"{name} is a version {version} model and this release reads up to version {VERSION}; "
        "upgrade semiring-hmm"
    )
