"""Import errors that name the extra which installs the missing library."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Add the installation command for `extra` to a `ModuleNotFoundError` in the block."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{error}; in semiring-hmm's directory, run: pip install '.[{extra}]'"
        raise ModuleNotFoundError(message, name=error.name) from error
