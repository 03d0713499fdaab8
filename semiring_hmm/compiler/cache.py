"""The disk cache of compiled kernels. An entry is named by a hash of all that decides its code."""

import contextlib
import hashlib
import os
import stat
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
lazy from importlib.metadata import version

lazy import platformdirs

from .._util.files import write_atomically

_DIGEST_SIZE = 32


def get_cache_directory() -> Path:
    return Path(os.environ.get("SEMIRING_HMM_CACHE") or platformdirs.user_cache_dir("semiring_hmm"))


def load_or_compile(key: str, compile_kernel: Callable[[str], bytes]) -> tuple[str, bytes]:
    """A kernel's name and code. ``compile_kernel(name)`` is called if they are not cached."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    identity = repr((key, _describe_toolchain(), settings))
    name = "kernel_" + hashlib.sha256(identity.encode()).hexdigest()[:32]
    path = get_cache_directory() / name
    with contextlib.suppress(OSError):
        if _is_private(path.parent.stat()):
            with path.open("rb") as file:
                digest, code = file.read(_DIGEST_SIZE), file.read()
                if _is_private(os.fstat(file.fileno())) and digest == _compute_digest(name, code):
                    return name, code
    code = compile_kernel(name)
    with contextlib.suppress(OSError):  # with nowhere to write, the next process compiles again
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(path.parent.stat()):
            write_atomically(path, _compute_digest(name, code) + code, durable=False)
            path.chmod(0o600)
    return name, code


def _is_private(status: os.stat_result) -> bool:
    """Whether no other user can write here. An entry is machine code that this process will run."""
    if os.name != "posix":
        return True
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _compute_digest(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


@cache
def _describe_toolchain() -> str:
    files = sorted((Path(__file__).parent / "lowering").glob("*.py"))
    source = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return repr((source, sys.version, version("numba"), version("llvmlite")))
