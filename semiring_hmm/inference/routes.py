"""Says how a semiring will run, and why."""

from typing import Any, NamedTuple

from .._util.markers import END, START
from ..engine import Plan
from ..models.hmm import HMM
from ..semiring import Semiring
from ..trellis import AnyTrellis
from ..trellis.mixed import MixedBatch
from .algorithms import require_trellis


class Route(NamedTuple):
    """How a semiring runs. Each reason says why, and `str(route)` gives them in one line."""

    compiled: bool
    """Whether the recursion runs as machine code on jobs large enough to be worth it."""
    reason: str
    """Why `plus` and `times` do or do not compile."""
    lift_compiled: bool
    """Whether `lift` runs as machine code too."""
    lift_reason: str
    """Why it does or does not."""

    def __str__(self) -> str:
        route = f"{'compiled' if self.compiled else 'uncompiled'}: {self.reason}"
        if self.compiled and not self.lift_compiled:
            return f"{route}; lift runs in Python: {self.lift_reason}"
        return route


def route(semiring: Semiring[Any], trellis: AnyTrellis | None = None) -> Route:
    """Return whether `semiring` runs as machine code, and why.

    Args:
        semiring: Any semiring.
        trellis: One that it will run on, if its `lift` needs that trellis's states or Fractions.

    Returns:
        The route of the recursion and of `lift`.

    Raises:
        CompileError: `semiring` has `route="compiled"`, and cannot be compiled.
    """
    if trellis is None:
        trellis = HMM({START: {0: 1.0}, 0: {0: 0.5, END: 0.5}}, {0: {0: 0.5, 1: 0.5}}).trellis([0])
    elif isinstance(trellis, MixedBatch):
        return route(semiring, next(iter(trellis), None))
    capabilities = Plan(require_trellis(trellis).problem, semiring).capabilities
    reason, lift_reason = capabilities.reason, capabilities.lift_reason
    planes = capabilities.value_type.planes
    numbers = f"a value is {planes} number{'s' * (planes > 1)}, and plus and times compile"
    return Route(not reason, reason or numbers, not lift_reason, lift_reason or "lift compiles")
