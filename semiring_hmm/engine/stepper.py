"""Advances a stream by one symbol, with kernel arguments that are prepared once."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from .._util.arrays import Float64Array
from ..compiler.symbols import ScalingRangeError
from .algebras.analysis import get_analysis
from .binding import Binding
from .chunks import Chunk
from .kernels.maps import MapArgs, build_map
from .kernels.sweep import COLUMNS, NO_CHART, SweepArgs, get_scratch_size
from .kernels.traceback import SurvivorArgs
from .problem import Problem
from .scores import SymbolScores, SymbolTable
from .streams import (
    MAX_PRECISE_LOG,
    Backpointers,
    StreamState,
    find_live_states,
    prepare_call,
    prepare_merge,
)
from .sweeper import Carry, Sweeper, get_max_log


class _PreparedSweep:
    """``Sweeper.sweep`` of ``length`` symbols, and the logarithms of its result, on fixed buffers.

    A forward one resumes from ``args.carry_in``; a backward one starts at END, and gives its sums.
    """

    def __init__(self, binding: Binding, length: int, is_backward: bool) -> None:
        self.sweeper = sweeper = Sweeper(binding, is_backward=is_backward)
        self.loaded = binding.load(chunk := Chunk.from_range(0, length, 0, False, is_backward))
        layout, count, max_log = sweeper.layout, sweeper.layout.emitting_count, get_max_log(binding)
        weights = binding.get_weights(chunk, layout, layout.cycles, is_backward)
        self.underflow_free = weights.underflow_free and self.loaded.underflow_free
        scratch_size = get_scratch_size(layout.args, sweeper.tiling.vector_width)
        self.args = args = SweepArgs(
            is_backward=is_backward,
            weights=weights.values,
            weights_per_boundary=weights.per_boundary,
            weights_per_group=weights.per_group,
            underflow_free=self.underflow_free,
            max_total_log=max_log,
            max_carry_log=np.inf if is_backward else max_log,
            scratch=binding.allocate_values(scratch_size),
            chart_mode=NO_CHART if is_backward else COLUMNS,
            chart=sweeper.allocate_chart(2 * layout.chart_width),
            exponents=np.zeros(2),
            totals=binding.allocate_values(1),
            summary=np.zeros(2),
            carry_in=binding.allocate_values(count),
            carry_exponents=np.zeros(2),
            carry_out=binding.allocate_values(2 * count),
        )
        op_count = (length + 1) * (len(layout.gather_indices) + 32)
        self._sweep = prepare_call(sweeper.kernel, op_count, layout.args, self.loaded.args, args)
        self.values = args.carry_out[:, count:] if is_backward else args.carry_out[:, :count]
        logs, zero = np.empty((1, count)), np.zeros(1)
        self.logs: Float64Array = logs[0]
        """Those of ``values``, less a constant, after the latest call of ``run``."""
        self._convert = prepare_call(
            binding.get_kernel(build_map, binding.algebra, "log", 1),
            20 * count,
            MapArgs(self.values, self.values, zero, zero, 1, count, 1, 0, logs),
        )

    def run(self) -> float:
        """Sweep, and return the first of ``logs``; or if that one is huge, the largest."""
        self._sweep()
        self._convert()
        first: float = self.logs.item(0)
        return first if abs(first) < MAX_PRECISE_LOG else float(self.logs.max())


class SymbolStepper:
    """Advances states of one algebra by one symbol, with prepared kernel calls, in one thread.

    A method returns None if the symbol needs more than that, such as a wider algebra or an error
    message. The caller then uses ``Plan.advance_stream``.

    Args:
        state: One that has a carry.
        problem: The stream's topology and constant weights.
        table: The emissions.
    """

    def __init__(self, state: StreamState, problem: Problem, table: SymbolTable) -> None:
        self._state, self._problem, self.table = state, problem, table
        self._binding = binding = self._bind(problem, 1)
        self._is_stale = False
        self._forward = self._prepare_forward() if self._is_supported(binding) else None
        self._backward: _PreparedSweep | None = None
        self._merge: tuple[Callable[[], int], SurvivorArgs] | None = None

    def _bind(self, problem: Problem, length: int) -> Binding:
        # With this many positions, the whole table is lifted at once.
        codes = np.zeros(max(length, len(self.table.probs) // 8 + 1), np.int32)
        scores, offsets = SymbolScores(self.table, codes, False), np.array([0, len(codes)])
        problem = replace(
            problem, scores=scores, offsets=offsets, first_position=self._state.position
        )
        return self._state.binding.with_problem(problem)

    def _is_supported(self, binding: Binding) -> bool:
        return (
            binding.lift_backend.compiles
            and binding.lifts_by_symbol
            and not binding.weights_vary
            and binding.choice.is_cacheable
            and not binding.problem.topology.has_cycles
            and binding.problem.is_exact == self._state.problem.is_exact
        )

    def _prepare_forward(self) -> _PreparedSweep | None:
        try:
            sweep = _PreparedSweep(self._binding, 1, False)
        except ScalingRangeError:
            return None
        return sweep if sweep.underflow_free else None

    def supports(self, state: StreamState) -> bool:
        """Whether it was prepared for the algebra and the range of ``state``."""
        return state.binding.algebra is self._binding.algebra and not self._is_stale

    def advance(self, state: StreamState, code: int) -> StreamState | None:
        """The state after the symbol in row ``code`` of the table."""
        sweep, carry, analysis = self._forward, state.carry, self._binding.analysis
        if sweep is None or carry is None or not carry.underflow_free:
            return None
        if get_analysis(analysis.semiring) is not analysis:
            return None
        args = sweep.args
        sweep.loaded.args.rows[0], args.carry_exponents[0] = code, carry.exponents[0]
        args.carry_in[...] = carry.values
        try:
            magnitude = abs(sweep.run())
        except ScalingRangeError:
            self._is_stale = True  # the limit on a logarithm grows with the position
            return None
        if not magnitude < np.inf:
            return None
        logs = sweep.logs.copy() if magnitude < MAX_PRECISE_LOG else None
        carry = Carry(sweep.values.copy(), args.summary.copy(), True)
        return StreamState(self._binding, carry, state.position + 1, state.shift, None, logs)

    def find_backpointers(self) -> Backpointers:
        """Those of the latest call of ``advance``, which must have returned a state."""
        sweep = self._forward
        assert sweep is not None
        if self._merge is None:
            states = range(sweep.sweeper.layout.emitting_count)
            self._merge = prepare_merge(sweep.sweeper, sweep.loaded, sweep.args.chart, states)
        merge, args = self._merge
        merge()
        return Backpointers(args.ancestors.tolist(), find_live_states(sweep.logs))

    def compute_window_logs(self, codes: Sequence[int]) -> Float64Array | None:
        """The log-likelihood of ``codes`` from each state, less a constant. Its length is fixed.

        The next call overwrites the result.
        """
        try:
            if self._backward is None:
                problem = replace(self._problem, topology=self._problem.topology.open_ended)
                self._backward = _PreparedSweep(self._bind(problem, len(codes)), len(codes), True)
            self._backward.loaded.args.rows[:] = codes
            return self._backward.logs if abs(self._backward.run()) < MAX_PRECISE_LOG else None
        except ScalingRangeError:
            return None
