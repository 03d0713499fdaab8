"""Runs a kernel: in Python while that is cheaper than compiling, and then compiled.

Both routes run the same source on the same buffers, so the choice is made call by call.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence

from .._util.threads import COMPILE_LOCK, interruptibly
from ..compiler.capture import CapturedCallGraph, Constants
from ..compiler.language import OUT_OF_RANGE_FLAG, KernelArgs
from ..compiler.symbols import ScalingRangeError, TraceError
from ..errors import DeviceError
from .base import FAILED, Backend, BufferTypes, FieldTypes, Launcher, resolve_fields
from .cpu import CPU
from .python import interpret

JIT_THRESHOLD_OPS = 200_000
"""Operations that the same code runs in Python (about 0.1 s) before it is compiled."""
_CALL_OPS = 50
"""The cost of a call in Python, apart from its loops."""
_MIN_TIMED_OPS, _MAX_UNINTERRUPTED_SECONDS = 1_000_000, 0.2

_interpreted_op_counts: Counter[str] = Counter()


class Kernel:
    """A function in the language of ``compiler.language``.

    It must be safe to run again after an exception, so it never updates an input in place.

    Args:
        function: The kernel's source.
        buffer_types: The element type for each annotation that is not a standard array type.
        backend: Where it runs.
        is_eager: Compile it at the first call, however small.
        constants: Values that some fields of the arguments have in every call.
        contracts: Whether a product may be fused with a sum.
    """

    def __init__(
        self,
        function: Callable[..., int],
        buffer_types: BufferTypes | None = None,
        backend: Backend = CPU,
        is_eager: bool = False,
        constants: Constants = (),
        contracts: bool = True,
    ) -> None:
        self._constants, self._contracts = constants, contracts
        self.function, self._buffer_types, self._backend = function, buffer_types or {}, backend
        self._is_eager = is_eager or not backend.interprets
        self._graph: CapturedCallGraph | None = None
        self._launch: Launcher | None = None
        self._can_compile = backend.compiles
        self._op_count, self._call_op_count = 0.0, float(_CALL_OPS)
        self._seconds_per_op = 1e-7
        # In Python, an operation costs in proportion to the numbers in its values.
        self._op_weight = max(
            (getattr(t, "planes", 1) for t in self._buffer_types.values()), default=1
        )

    def __call__(self, op_count: float, *arguments: KernelArgs) -> int:
        """Run the kernel. ``op_count`` estimates the operations of its inner loops."""
        if self._launch is None and not self._compile_if_due(
            self._op_weight * op_count + self._call_op_count, arguments
        ):
            try:
                return self._interpret(arguments)
            except ArithmeticError, ValueError:
                # A scalar kernel relies on IEEE 754 results, such as log(0), where Python raises.
                if self._buffer_types or not self._compile_if_due(float("inf"), arguments):
                    raise
        assert self._launch is not None
        is_long = op_count >= _MIN_TIMED_OPS and not self._backend.is_device
        result = (
            self._launch_long(self._launch, op_count, arguments)
            if is_long
            else self._launch(arguments)
        )
        if result > FAILED + 3:
            return result
        if result & OUT_OF_RANGE_FLAG:
            raise ScalingRangeError
        # Python raises the operation's own exception, or computes what a float64 could not hold.
        result = self._interpret(list(map(self._backend.copy_to_host, arguments)))
        if self._backend.is_device:
            raise DeviceError("an operation computed an integer that a card's floats cannot hold")
        return result

    def note_large_job(self) -> None:
        """A small call that is part of a large job may take as long in Python as all the rest."""
        self._call_op_count = JIT_THRESHOLD_OPS / 2.5

    def _compile_if_due(self, op_count: float, arguments: Sequence[KernelArgs]) -> bool:
        self._op_count += op_count
        # Even finding the code's key takes milliseconds, which a tiny job should not pay.
        if not self._can_compile or not (self._is_eager or 20 * self._op_count > JIT_THRESHOLD_OPS):
            return False
        with COMPILE_LOCK:
            try:
                self._graph = self._graph or CapturedCallGraph(
                    self.function, self._constants, self._contracts
                )
            except TraceError:
                if not self._backend.interprets:
                    raise
                self._can_compile = False
                return False
            _interpreted_op_counts[self._graph.key] += op_count  # type: ignore[assignment]
            if self._is_eager or _interpreted_op_counts[self._graph.key] > JIT_THRESHOLD_OPS:
                self._launch = self._backend.load_kernel(self._graph, self._get_fields(arguments))
        return self._launch is not None

    def _get_fields(self, arguments: Sequence[KernelArgs]) -> list[FieldTypes]:
        return [resolve_fields(type(args), self._buffer_types) for args in arguments]

    def _interpret(self, arguments: Sequence[KernelArgs]) -> int:
        return interpret(self.function, arguments, self._get_fields(arguments))

    def _launch_long(
        self, launch: Launcher, op_count: float, arguments: Sequence[KernelArgs]
    ) -> int:
        """Machine code cannot be interrupted, so a long call goes to another thread."""

        def run() -> int:  # it holds the arguments, which must outlive an interrupted call
            started = time.perf_counter()
            result = launch(arguments)
            self._seconds_per_op = (time.perf_counter() - started) / op_count
            return result

        is_slow = self._seconds_per_op * op_count > _MAX_UNINTERRUPTED_SECONDS
        return interruptibly(run) if is_slow else run()
