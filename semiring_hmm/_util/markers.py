"""The sentinels START, END and MISSING."""

import enum


class Marker(enum.Enum):
    """A picklable sentinel that cannot collide with a user's state or symbol."""

    START = "START"
    END = "END"
    MISSING = "MISSING"

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__


START = Marker.START
"""The state at which every path begins."""
END = Marker.END
"""The state at which every path ends, if the graph has an arc into it."""
MISSING = Marker.MISSING
"""An unobserved symbol, which every emitting state emits with probability one."""
