"""Turns an algebra's values back into the semiring's own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import EMPTY_FLOAT64, Float64Array, Int64Array, IntArray, group_by
from .._util.numerics import LOG_2
from ..compiler.values import FLOAT, Value, ValueBuffer, ValueType
from .algebras.algebra import Operations
from .binding import Binding
from .kernels.maps import ColumnSumArgs, MapArgs, build_column_sum, build_map
from .sweeper import Sweep
from .topology import Topology

_MIN_VECTOR_SIZE = 2048


class ZeroTotalError(Exception):
    """The total of this sequence is zero, so it has no path to report."""

    def __init__(self, sequence: int) -> None:
        self.sequence = sequence


class ScaledValues(NamedTuple):
    """Values of a binding's algebra, in rows that each have an exponent and a shift."""

    binding: Binding
    values: ValueBuffer
    exponents: Float64Array
    shifts: Float64Array

    def convert(self, name: str, others: ValueBuffer | None = None) -> ValueBuffer:
        """Apply one of the conversions of ``build_map``."""
        binding, row_count, size = self.binding, len(self.shifts), self.values.shape[1]
        algebra, backend = binding.algebra, binding.backend
        output = algebra.result_type if name in ("restore", "normalize") else FLOAT
        width = backend.vector_width if size >= _MIN_VECTOR_SIZE or backend.is_device else 1
        out = backend.allocate_values(output, size)
        # One value in each row is stored like one row, which fills packs.
        shape = (
            (1, size, 0, 1) if row_count == size else (row_count, size // max(row_count, 1), 1, 0)
        )
        args = MapArgs(
            self.values,
            self.values if others is None else others,
            self.exponents,
            self.shifts,
            *shape,
            out,
        )
        binding.get_kernel(build_map, algebra, name, width, output=output)(20 * size, args)
        return out

    def restore(self) -> ValueBuffer:
        """Raises ``RangeError`` if a float cannot hold one."""
        is_own = self.binding.algebra.stores_own_values
        return require_no_nan(self.binding, self.values if is_own else self.convert("restore"))


class Totals(NamedTuple):
    """The totals of some sequences. A logarithm is minus infinity where a total is zero."""

    sequences: IntArray | slice
    scaled: ScaledValues
    logs: Float64Array

    @classmethod
    def from_sweep(
        cls, binding: Binding, sweep: Sweep, shifts: Float64Array | None = None
    ) -> Totals:
        """``shifts`` replaces the sums of the sweep's own."""
        chunk, summary = sweep.loaded.chunk, sweep.summary
        count, first = chunk.segment_count, chunk.sequences
        shifts = binding.sum_shifts(sweep.loaded) if shifts is None else shifts
        scaled = ScaledValues(binding, sweep.totals[:, :count], summary[:count], shifts)
        logs = summary[len(summary) // 2 :][:count] + shifts
        return cls(slice(first, first + count) if isinstance(first, int) else first, scaled, logs)

    def require_paths(self, is_required: NDArray[Any] | bool = True) -> None:
        """Raise ``ZeroTotalError`` for the first sequence that is required and has no path."""
        logs = self.logs
        if is_required is False or (logs.item() if len(logs) == 1 else logs.min()) > -np.inf:
            return
        binding = self.scaled.binding
        logs = require_no_nan(binding, binding.backend.to_host(logs)[None])[0]
        indices = np.arange(binding.problem.sequence_count)[self.sequences][logs == -np.inf]
        if len(indices := indices if is_required is True else indices[is_required[indices] != 0]):
            raise ZeroTotalError(int(indices.min()))


class BatchTotals[V]:
    """The total of every sequence, at any range."""

    def __init__(self, parts: Sequence[Totals], sequence_count: int, value_type: ValueType) -> None:
        self._parts, self._count, self.value_type = parts, sequence_count, value_type

    def _join(self, buffers: list[ValueBuffer]) -> ValueBuffer:
        if len(buffers) == 1 and type(self._parts[0].sequences) is slice:
            return buffers[0]
        joined = (
            np.empty_like(buffers[0], shape=(len(buffers[0]), self._count))
            if buffers
            else EMPTY_FLOAT64[None]
        )
        for part, buffer in zip(self._parts, buffers, strict=True):
            joined[:, part.sequences] = buffer
        return joined

    def require_paths(self, is_required: NDArray[Any] | bool = True) -> None:
        for part in self._parts:
            part.require_paths(is_required)

    def get_logs(self) -> Float64Array:
        """The logarithm of each magnitude."""
        rows = [require_no_nan(part.scaled.binding, part.logs[None]) for part in self._parts]
        return self._join(rows).reshape(-1)

    def get_plane_logs(self, index: int) -> Float64Array:
        """The logarithm of the size of one number of each total, for totals without magnitudes."""

        def compute_logs(scaled: ScaledValues) -> Float64Array:
            binding, to_host = scaled.binding, scaled.binding.backend.to_host
            if binding.algebra.has_own_exponents:
                numbers, exponents = to_host(scaled.values)[2 * index : 2 * index + 2]
            else:
                numbers, exponents = to_host(scaled.restore())[index], 0.0
            with np.errstate(divide="ignore"):
                logs: Float64Array = np.log(np.abs(numbers)) + exponents * LOG_2
            return logs[None]

        return self._join([compute_logs(part.scaled) for part in self._parts]).reshape(-1)

    def get_buffer(self) -> ValueBuffer:
        return self._join(
            [part.scaled.binding.backend.to_host(part.scaled.restore()) for part in self._parts]
        )

    def get_values(self) -> list[V]:
        """Raises ``RangeError`` if a float cannot hold one."""
        return self.value_type.unpack(self.get_buffer())

    def get_normalized_values(self) -> list[V]:
        """Values of magnitude one, or zero."""
        scaled = [part.scaled for part in self._parts]
        buffers = [
            require_no_nan(s.binding, s.binding.backend.to_host(s.convert("normalize")))
            for s in scaled
        ]
        return self.value_type.unpack(self._join(buffers))


def _is_nan(value: Value) -> bool:
    return (
        any(map(_is_nan, value))
        if isinstance(value, tuple)
        else isinstance(value, float) and value != value
    )


def require_no_nan(binding: Binding, values: ValueBuffer) -> ValueBuffer:
    is_boxed = values.size == 1 or values.dtype == object
    if (
        any(map(_is_nan, values[0].tolist()))
        if is_boxed
        else values.size and bool(np.isnan(values.min()))
    ):
        raise ValueError(
            f"{binding.analysis.semiring!r} gave NaN. Its plus and times must accept zero, as in "
            "plus(zero, zero); testing.check_laws finds the operands at fault"
        )
    return values


def sum_columns(
    binding: Binding,
    operations: Operations | None,
    values: ValueBuffer,
    row_count: int,
    groups: tuple[Int64Array, Int64Array],
    selects: bool = False,
) -> ValueBuffer:
    """For each row, the sum of each group of columns.

    Without ``operations`` the values are floats, and ``selects`` takes their maximum instead.
    """
    backend, value_type = binding.backend, binding.algebra.value_type if operations else FLOAT
    count = len(groups[1]) - 1
    out = backend.allocate_values(value_type, row_count * count)
    args = ColumnSumArgs(
        values, row_count, values.shape[1] // max(row_count, 1), *groups, out, count
    )
    binding.get_kernel(build_column_sum, operations, selects, output=value_type)(
        3 * values.size, args
    )
    return out


def group_product_states(
    topology: Topology, base_count: int
) -> tuple[Int64Array, Int64Array] | None:
    """For ``sum_columns``: a product's copies of each of the user's emitting states."""
    return (
        None if topology.emitting_bases is None else group_by(topology.emitting_bases, base_count)
    )
