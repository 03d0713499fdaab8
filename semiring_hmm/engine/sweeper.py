"""Runs the recursion on one chunk, in either direction."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._util.arrays import Float64Array
from .._util.threads import stop_if_abandoned
from ..compiler.language import UNUSED
from ..compiler.values import ValueBuffer
from .binding import Binding, LoadedChunk
from .chunks import ALL, Chunk
from .kernels.sweep import NO_CHART, SweepArgs, build_sweep, get_scratch_size

_LOG_DRIFT_PER_SYMBOL = 2.0**10
"""A total that grows no faster than this is large because of its length, not of an outlier."""


class Carry(NamedTuple):
    """All that a sweep needs to resume in the middle of a sequence, for each segment."""

    values: ValueBuffer
    """Stored as [state][segment]: the last column and, after a backward sweep, its sums."""
    exponents: Float64Array
    underflow_free: bool


class Sweep(NamedTuple):
    """The result of a sweep. Its arrays are those of ``SweepArgs``."""

    loaded: LoadedChunk
    totals: ValueBuffer
    summary: Float64Array
    chart: ValueBuffer
    exponents: Float64Array
    carry: Carry
    underflow_free: bool


def get_max_log(binding: Binding) -> float:
    """The largest logarithm of a total that has certainly not absorbed its small factors."""
    problem = binding.problem
    return binding.algebra.max_log + _LOG_DRIFT_PER_SYMBOL * (
        problem.first_position + problem.offsets.item(-1)
    )


class Sweeper:
    def __init__(
        self,
        binding: Binding,
        lane_count: int = 1,
        is_backward: bool = False,
        checks_carry: bool = False,
    ) -> None:
        """With ``checks_carry``, every value of a carry must be as precise as a total."""
        algebra, max_log = binding.algebra, get_max_log(binding)
        self._max_total_log = max_log
        self._max_carry_log = max_log if checks_carry else np.inf
        self.binding = binding
        self.is_backward = is_backward
        self.tiling = binding.get_tiling(lane_count)
        has_lane_weights = lane_count > 1 and binding.weights_vary
        operator = "sparse" if has_lane_weights else None
        self.layout = binding.get_layout(self.tiling, is_backward, operator=operator)
        self.operations = algebra.reversed_operations if is_backward else algebra.operations
        self._scratch_size = (
            get_scratch_size(self.layout.args, self.tiling.vector_width) * lane_count
        )
        constants = self.layout.constants
        self.kernel = binding.get_kernel(
            build_sweep,
            self.operations,
            self.layout.specialization,
            self.tiling,
            has_lane_weights,
            constants=constants and (*constants, ("scratch", self._scratch_size)),
        )

    def allocate_chart(self, size: int) -> ValueBuffer:
        """Zeros follow it, as a band's last pack may read past the end."""
        binding, padding = self.binding, self.tiling.vector_width * (self.layout.args.margin > 0)
        chart = binding.allocate_values(size + padding)
        if padding:
            chart[:, size:] = binding.allocate_values(padding, is_zeroed=True)
        return chart

    def sweep(
        self,
        loaded: LoadedChunk,
        carry: Carry | None = None,
        chart_mode: int = NO_CHART,
    ) -> Sweep:
        """Raises ``ScalingRangeError`` if the algebra's range does not suffice."""
        stop_if_abandoned()
        binding, layout, chunk = self.binding, self.layout, loaded.chunk
        backend, algebra, lanes = binding.backend, binding.algebra, chunk.lane_count
        weights = binding.get_weights(chunk, layout, layout.cycles, self.is_backward)
        is_exact = weights.underflow_free and loaded.underflow_free
        underflow_free = is_exact and (carry is None or carry.underflow_free)
        count = chunk.group_count * lanes
        totals, summary = binding.allocate_values(count, lanes > 1), backend.xp.zeros(2 * count)
        scratch = backend.allocate_scratch(
            algebra.value_type, self._scratch_size, chunk.group_count, is_fast=True
        )
        chart = exponents = carry_out = UNUSED
        if chart_mode != NO_CHART:
            chart = self.allocate_chart(chunk.boundary_count * layout.chart_width * lanes)
            exponents = (
                backend.allocate(chunk.boundary_count * lanes) if algebra.rescale else UNUSED
            )
        if chunk.starting_segment != ALL:
            size = (1 + self.is_backward) * layout.emitting_count * chunk.segment_count
            carry_out = binding.allocate_values(size, lanes > 1)
        args = SweepArgs(
            self.is_backward,
            weights.values,
            weights.per_boundary,
            weights.per_group,
            underflow_free,
            self._max_total_log,
            self._max_carry_log,
            scratch,
            chart_mode,
            chart,
            exponents,
            totals,
            summary,
            carry.values if carry else UNUSED,
            carry.exponents if carry else UNUSED,
            carry_out,
        )
        op_count = chunk.boundary_count * lanes * (len(layout.gather_indices) + 32)
        self.kernel(op_count, layout.args, loaded.args, args)
        # Once a chunk's sums have passed their checks, earlier factors no longer matter.
        next_carry = Carry(carry_out, summary, is_exact if chunk.position_count else underflow_free)
        return Sweep(loaded, totals, summary, chart, exponents, next_carry, underflow_free)

    def sweep_in_order(
        self, chunks: Sequence[Chunk], chart_mode: int = NO_CHART, carry: Carry | None = None
    ) -> Iterator[Sweep]:
        """Sweep consecutive parts of one sequence."""
        for chunk in chunks:
            result = self.sweep(self.binding.load(chunk), carry, chart_mode)
            carry = result.carry
            yield result
