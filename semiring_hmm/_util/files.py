"""Atomic file replacement."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

type FileName = str | os.PathLike[str]


def write_atomically(path: FileName, content: bytes, durable: bool = True) -> None:
    """Replace `path` with `content` atomically. If `durable`, call `fsync` first."""
    with open_atomic(path, durable) as file:
        file.write(content)


@contextmanager
def open_atomic(path: FileName, durable: bool = True) -> Iterator[IO[bytes]]:
    """Yield a binary stream whose content replaces `path` only if the block succeeds."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
        with open(path, "wb") as file:
            yield file
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.filename != str(temporary):
            raise
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if temporary.exists():
            temporary.unlink()
