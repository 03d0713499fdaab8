"""Rejects an allocation that cannot fit, before it starts."""

lazy import psutil

from ..errors import TooLargeError
from .cgroups import get_memory_headroom

_UNCHECKED_BYTES = 32 << 20
"""Smaller requests skip the check, which reads several files under /proc and /sys."""


def available_bytes() -> int:
    """Return the memory that this process can still allocate, within its cgroup's limits."""
    return int(min(psutil.virtual_memory().available, get_memory_headroom()))


def require_memory(size: float, what: str) -> None:
    """Raise `TooLargeError` unless `size` bytes are available. `what` names the allocation."""
    if size > _UNCHECKED_BYTES and size > (available := available_bytes()):
        raise TooLargeError(
            f"{what} would need {_format_bytes(size)} of memory, "
            f"and {_format_bytes(available)} is free"
        )


def _format_bytes(size: float) -> str:
    if size >= 1e18:
        return "over 1,000,000,000 GB"  # an int may be too large for a float
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
