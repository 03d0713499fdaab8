"""The kernels that run on an NVIDIA GPU. `trellis.to("cuda")` runs them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .backends.base import FieldTypes, Launcher
from .backends.cuda import WarpBackend
from .compiler.capture import CapturedCallGraph
from .compiler.values import ValueBuffer, ValueType
from .engine import Plan
from .inference.algorithms import require_trellis
from .semiring import Semiring
from .trellis import AnyTrellis

__all__ = ["compile_ptx"]


class RecordingBackend(WarpBackend):
    """Compiles each kernel that a card would run, and runs none."""

    compiles, interprets = True, False

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}

    def allocate(self, size: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
        return np.zeros(size, dtype)

    def allocate_values(self, value_type: ValueType, size: int) -> ValueBuffer:
        return np.zeros((value_type.planes, size))

    def load_kernel(self, graph: CapturedCallGraph, fields: Sequence[FieldTypes]) -> Launcher:
        name, ptx = self.compile_ptx(graph, fields)
        self.sources[name] = ptx.decode()
        return lambda _: 0


def compile_ptx(trellis: AnyTrellis, semiring: Semiring[Any]) -> list[str]:
    """Return the PTX of the kernels that compute a total on a card. It needs no GPU.

    Args:
        trellis: A trellis or a batch. Its size and graph decide which kernels are used.
        semiring: One whose values are fixed-size numbers.

    Returns:
        The text of one PTX module for each kernel.

    Raises:
        CompileError: The semiring cannot run on a card.
    """
    backend, problem = RecordingBackend(), require_trellis(trellis).problem.to_host()
    Plan(replace(problem, backend=backend), replace(semiring)).compute_totals()
    return list(backend.sources.values())
