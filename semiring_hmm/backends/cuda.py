"""Compiles kernels to PTX, and launches them on an NVIDIA GPU through CuPy."""

import contextlib
import copy
import re
import sys
import weakref
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..compiler.cache import load_or_compile
from ..compiler.capture import CapturedCallGraph
from ..compiler.language import KernelArgs
from ..compiler.values import ValueBuffer, ValueType
from ..errors import DeviceError
from .arguments import build_packer, pack_data
from .base import Backend, FieldTypes, Launcher, describe_kernel
from .cpu import CPU
from .python import check_array
lazy from ..compiler.lowering.warps import emit_ptx

_MAX_WORKERS = 4096
_MAX_SHARED_BYTES = 24 << 10


class WarpBackend(Backend):
    """The shape of work on a GPU: packs of one warp, and chunks that fill the card."""

    lane_count = vector_width = 32
    chunk_scale, min_segment_length = 1024, 384
    vectorizes, is_device = True, True

    def choose_lane_count(self, step_op_count: int, sequence_count: int) -> int:
        """A warp for each sequence, unless the states are too few and the sequences many enough."""
        return self.lane_count if step_op_count < 900 and sequence_count >= _MAX_WORKERS else 1

    def compile_ptx(
        self, graph: CapturedCallGraph, fields: Sequence[FieldTypes]
    ) -> tuple[str, bytes]:
        """A kernel's name and PTX."""
        return load_or_compile(
            "ptx" + describe_kernel(graph, fields),
            lambda name: emit_ptx(name, graph, fields).encode(),
        )


class _SharedScratch:
    """A scratch buffer in each block's shared memory."""

    def __init__(self, planes: int, size: int) -> None:
        self.planes, self.size, self.byte_count = planes, size, 8 * planes * size


class CudaBackend(WarpBackend):
    """One card. A kernel may be given host arrays too, which it only reads."""

    compiles, interprets = True, False

    def __init__(self, index: int) -> None:
        try:
            import cupy
        except ImportError as error:
            raise DeviceError("CUDA needs CuPy; install the extra semiring-hmm[cuda]") from error
        try:
            count = cupy.cuda.runtime.getDeviceCount()
        except (RuntimeError, OSError) as error:
            raise DeviceError(f"no CUDA device or driver is usable: {error}") from error
        if index >= count:
            raise DeviceError(f"there is no CUDA device {index}; this machine has {count}")
        self.xp, self.index = cupy, index
        self._functions: dict[str, Any] = {}
        self._uploads: dict[int, tuple[object, Any]] = {}

    def __reduce__(self) -> Any:
        return get_cuda_backend, (self.index,)

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        """Work on this card, and on PyTorch's current stream unless CuPy has one of its own."""
        cuda, torch = self.xp.cuda, sys.modules.get("torch")
        with cuda.Device(self.index):
            stream = cuda.get_current_stream()
            if (
                not stream.ptr
                and torch
                and torch.cuda.is_initialized()
                and (own := torch.cuda.current_stream(self.index)).cuda_stream
            ):
                stream = cuda.Stream.from_external(own)
            try:
                with stream:
                    yield
                stream.synchronize()
            except cuda.memory.OutOfMemoryError as error:
                raise DeviceError(
                    f"CUDA device {self.index} has too little memory: {error}"
                ) from None

    def allocate(self, size: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
        return self.xp.empty(size, dtype)  # type: ignore[no-any-return]

    def allocate_values(self, value_type: ValueType, size: int) -> ValueBuffer:
        return self.xp.empty((value_type.planes, size))  # type: ignore[no-any-return]

    def allocate_scratch(
        self, value_type: ValueType, size: int, item_count: int, is_fast: bool = False
    ) -> Any:
        if (
            is_fast
            and (shared := _SharedScratch(value_type.planes, size)).byte_count <= _MAX_SHARED_BYTES
        ):
            return shared
        return self.allocate_values(value_type, size * min(item_count, _MAX_WORKERS))

    def gather(self, values: ValueBuffer, indices: NDArray[np.intp]) -> ValueBuffer:
        return self.from_host(values).take(self.from_host(indices), axis=2).reshape(len(values), -1)

    def from_host(self, array: NDArray[Any]) -> NDArray[Any]:
        """Indices and read-only arrays never change, so each is copied once."""
        if not isinstance(array, np.ndarray):
            return array
        if (known := self._uploads.get(key := id(array))) is not None:
            return known[1]  # type: ignore[no-any-return]
        upload: NDArray[Any] = self.xp.asarray(array)
        if array.dtype.kind in "iu" or not array.flags.writeable:
            self._uploads[key] = weakref.ref(array, lambda _: self._uploads.pop(key)), upload
        return upload

    def to_host(self, array: NDArray[Any]) -> NDArray[Any]:
        return array if isinstance(array, np.ndarray) else array.get()

    def copy_to_host(self, args: KernelArgs) -> KernelArgs:
        copied = copy.copy(args)
        for name, field in vars(args).items():
            if type(field) is _SharedScratch:
                vars(copied)[name] = np.empty((field.planes, field.size))
            elif isinstance(field, self.xp.ndarray):
                vars(copied)[name] = field.get(order="A")
        return copied

    def _locate(
        self, array: Any, dtype: np.dtype[Any] | None, owners: list[Any]
    ) -> tuple[int, int]:
        owners.append(array := array if type(array) is _SharedScratch else self.from_host(array))
        if type(array) is _SharedScratch:
            return 0, array.size
        if dtype is not None:
            check_array(array, dtype)
        return array.data.ptr, array.strides[0] // 8 if dtype is None else 0

    def load_kernel(self, graph: CapturedCallGraph, fields: Sequence[FieldTypes]) -> Launcher:
        name, ptx = self.compile_ptx(graph, fields)
        if name not in self._functions:
            module = self.xp.cuda.function.Module()
            module.load(ptx)
            self._functions[name] = module.get_function(name)
        tables: list[Any] = []
        function, pack = self._functions[name], build_packer(fields, self._locate, is_host=False)
        data = pack_data(graph.data, self._locate, tables)

        def launch(arguments: Sequence[KernelArgs]) -> int:
            owners, result = tables.copy(), self.xp.zeros(1, np.int64)
            words = data + pack(arguments, owners) + result.data.ptr.to_bytes(8, "little")
            shared_bytes = sum(
                owner.byte_count for owner in owners if type(owner) is _SharedScratch
            )
            worker_count = min(_MAX_WORKERS, *(args.max_worker_count for args in arguments))
            function(
                (worker_count,),
                (self.lane_count,),
                (np.frombuffer(words, _get_words_dtype(len(words))),),
                shared_bytes,
            )
            return int(result.get()[0])

        return launch


@cache
def _get_words_dtype(byte_count: int) -> np.dtype[Any]:
    return np.dtype([("words", np.int64, byte_count // 8)])


@cache
def get_cuda_backend(index: int) -> CudaBackend:
    return CudaBackend(index)


def get_backend(device: object) -> Backend:
    """The back end for ``"cpu"``, ``"cuda"``, ``"cuda:1"`` or a ``torch.device``."""
    if not (match := re.fullmatch(r"cpu|cuda(?::(\d+))?", str(device))):
        raise ValueError(f"device is {device!r}; expected 'cpu', 'cuda' or 'cuda:<index>'")
    return CPU if match[0] == "cpu" else get_cuda_backend(int(match[1] or 0))


def import_device_array(values: object) -> tuple[CudaBackend, Any] | None:
    """For a CuPy array: its back end, and the array. A tensor of another library is not one."""
    if type(values) is np.ndarray or type(values).__module__.partition(".")[0] != "cupy":
        return None
    return get_cuda_backend(values.device.id), values  # type: ignore[attr-defined]
