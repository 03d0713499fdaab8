"""The state of one trace: the current path condition, the faults, and what has been read."""

import operator
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import reduce
from itertools import starmap
from types import FunctionType
from typing import Any

import numpy as np

from .symbols import Number, ScalingRangeError, Symbol, TraceError, logical_not

_PACKAGE_PREFIX = __name__.partition(".")[0] + "."

type Condition = tuple[tuple[Symbol, bool], ...]
"""The branches that lead to a path: each mask, and the value that it has there."""


def to_mask(condition: Condition) -> Number:
    masks = (mask if is_true else logical_not(mask) for mask, is_true in condition)
    return reduce(operator.and_, masks, True)


def count_shared_branches(a: Condition, b: Condition) -> int:
    """The length of the common prefix."""
    differences = (index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x is not y)
    return next(differences, min(len(a), len(b)))


class Guards:
    """Everything mutable that a trace read. The trace is valid for as long as none changes."""

    def __init__(self) -> None:
        self._calls: dict[Hashable, tuple[Any, ...]] = {}
        self._values: dict[Hashable, object] = {}
        self._snapshots: dict[int, tuple[Any, Any]] = {}

    def read(self, function: Callable[..., Any], owner: object, *arguments: Hashable) -> Any:
        """``function(owner, *arguments)``, which must go on returning the same object."""
        value = function(owner, *arguments)
        if _is_library_code(owner):
            return value
        key = (function, id(owner), *arguments)
        self._calls[key], self._values[key] = (function, owner, *arguments), value
        return value

    def snapshot[T](self, container: T) -> T:
        """A copy of a list, dict, set or array, whose contents must not change."""
        if id(container) not in self._snapshots:
            self._snapshots[id(container)] = container, container.copy()  # type: ignore[attr-defined]
        copy: T = self._snapshots[id(container)][1]
        return copy

    def are_valid(self) -> bool:
        try:
            if not all(
                map(
                    operator.is_,
                    starmap(operator.call, self._calls.values()),
                    self._values.values(),
                )
            ):
                return False
        except AttributeError, ValueError:  # a deleted attribute, or an emptied cell
            return False
        return not self._snapshots or all(_is_unchanged(*p) for p in self._snapshots.values())


def _is_library_code(owner: Any) -> bool:
    """Whether it is one of this package's functions, classes or module namespaces."""
    namespace = owner.__globals__ if type(owner) is FunctionType else owner
    name = (
        namespace.get("__name__")
        if type(namespace) is dict
        else isinstance(owner, type) and owner.__module__
    )
    return type(name) is str and name.startswith(_PACKAGE_PREFIX)


def _is_unchanged(container: Any, copy: Any) -> bool:
    if isinstance(container, np.ndarray):
        layout = container.shape == copy.shape and container.dtype == copy.dtype
        return bool(layout and container.tobytes() == copy.tobytes())
    if len(container) != len(copy) or not all(map(operator.is_, container, copy)):
        return False
    return not isinstance(copy, dict) or all(map(operator.is_, container.values(), copy.values()))


class TraceContext:
    """One trace in progress.

    Attributes:
        fault: True where Python would raise, or would compute what a float64 cannot hold.
        out_of_range: True where the function raises ``ScalingRangeError``.
        underflows: For each result that may have lost its precision to underflow, a mask; and
            whether the function amplifies that loss, by a logarithm or a division.
    """

    def __init__(self, guards: Guards) -> None:
        self.guards = guards
        self.condition: Condition = ()
        self.fault: Number = False
        self.out_of_range: Number = False
        self.underflows: list[tuple[Number, bool]] = []
        self.captured_integers: dict[int, float] = {}
        self.step_count = self.depth = 0
        self._owned: dict[int, tuple[object, Condition | None, int]] = {}
        self._first_writable = self._first_unwatched = 0

    def own[T](self, created: T) -> T:
        """Record that the traced function created this object, and so may mutate it."""
        self._owned[id(created)] = created, self.condition, len(self._owned)
        return created

    def is_owned(self, value: object) -> bool:
        """Whether the function created ``value``. Every read of a mutable object asks this."""
        if (entry := self._owned.get(id(value))) and entry[2] < self._first_unwatched:
            self.freeze(value)
        return entry is not None

    def run_iterator[T](self, produce: Callable[[], T], is_lazy: bool) -> T:
        """Compute all of an iterator's items at once, where Python would compute them on demand.

        That is equivalent if the iterator mutates no older object and, where its consumer runs
        between items (``is_lazy``), if nothing that it reads is mutated afterwards.
        """
        previous = self._first_writable, self._first_unwatched
        self._first_writable = len(self._owned)
        self._first_unwatched = len(self._owned) if is_lazy else self._first_unwatched
        try:
            return produce()
        finally:
            self._first_writable, self._first_unwatched = previous

    def freeze(self, value: object) -> None:
        """Forbid mutation from now on, because a copy of ``value`` is in use."""
        if entry := self._owned.get(id(value)):
            self._owned[id(value)] = value, None, entry[2]

    def get_write_mask(self, target: object) -> Number:
        """Where a mutation of ``target`` takes effect."""
        _, created_under, serial = self._owned.get(id(target), (None, None, 0))
        if created_under is None or serial < self._first_writable:
            raise TraceError(f"a mutation of a {type(target).__name__} that it did not just create")
        return to_mask(self.condition[count_shared_branches(self.condition, created_under) :])


CONTEXT: ContextVar[TraceContext] = ContextVar("trace")
get_context = CONTEXT.get


def run_natively[F: Callable[..., Any]](function: F) -> F:
    """Mark a function that has no branches and accepts symbols, so that it needs no tracing."""
    function.accepts_symbols = True  # type: ignore[attr-defined]
    return function


def is_tracing() -> bool:
    return CONTEXT.get(None) is not None


@run_natively
def raise_if(mask: Number, error: type[Exception] = ArithmeticError, message: str = "") -> None:
    """Raise ``error`` where ``mask`` is true. In a trace, record that instead."""
    context = CONTEXT.get(None)
    if context is None:
        if mask:
            raise error(message)
    elif type(mask) is Symbol or mask:
        mask = to_mask(context.condition) & mask
        if error is ScalingRangeError:
            context.out_of_range |= mask
        else:
            context.fault |= mask


def record_underflow(mask: Number, is_amplified: bool = False) -> None:
    context = get_context()
    context.underflows.append((to_mask(context.condition) & mask, is_amplified))
