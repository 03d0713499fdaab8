"""The library's errors and warnings. Every error about bad input is a `ValueError`."""


class NoPathError(ValueError):
    """No START-to-END path emits the sequence.

    Attributes:
        position: The index of the symbol that no path can emit; or the sequence's length, if paths
            emit it all and none can end.
        sequence: The sequence's index in a batch, or None.
    """

    def __init__(
        self, message: str, position: int | None = None, sequence: int | None = None
    ) -> None:
        super().__init__(message)
        self.position = position
        self.sequence = sequence


class DivergenceError(ValueError):
    """The sum over the repetitions of a silent cycle has no finite value."""


class RangeError(ValueError, ArithmeticError):
    """A result exists, but underflows or overflows the semiring's floats."""


class TooLargeError(MemoryError, ValueError):
    """A request exceeds the free memory, or a limit such as `limit` or `budget`."""


class CompileError(ValueError):
    """A semiring has `route="compiled"`, and its operations cannot be compiled."""


class DeviceError(RuntimeError):
    """A card, its driver, its memory or CuPy is lacking, or an algorithm cannot run there."""


class SlowRouteWarning(UserWarning):
    """A large job is running uncompiled."""
