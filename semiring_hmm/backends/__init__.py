"""Where kernels run. A back end owns buffers, compiles kernels and launches them."""

from ..compiler.language import KernelArgs, local_array
from .base import Backend
from .cpu import CPU
from .cuda import get_backend, import_device_array
from .kernel import Kernel
from .python import PYTHON

__all__ = [
    "CPU",
    "PYTHON",
    "Backend",
    "Kernel",
    "KernelArgs",
    "get_backend",
    "import_device_array",
    "local_array",
]
