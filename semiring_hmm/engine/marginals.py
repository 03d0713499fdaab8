"""Charts and marginals as arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import Float64Array, Int64Array
from .._util.memory import require_memory
from .._util.threads import parallel_map
from ..backends import Backend
from ..compiler.language import UNUSED
from ..compiler.symbols import ScalingRangeError
from ..compiler.values import FLOAT, ValueBuffer
from .binding import ArcWeights, Binding
from .chunks import NONE, Chunk
from .kernels.marginals import MarginalArgs, build_marginals
from .kernels.sweep import COLUMNS, SUMS
from .results import ScaledValues, Totals, group_product_states, sum_columns
from .rows import Rows
from .schedules import Schedule, build_schedules, count_cells, run_tasks, split_by_size
from .sweeper import Sweep, Sweeper

_BLOCK_CELLS = 4096
"""The terms of this many cells are summed at a time, so that they stay in the first-level cache."""
_UNIT_WEIGHT = np.ones(1)
_NO_WEIGHTS = ArcWeights(UNUSED, 0, 0, True)


class ChunkMarginals(NamedTuple):
    states: ValueBuffer
    """A row for each position, and a column for each of the user's emitting states."""
    arcs: ValueBuffer
    """A column for each of the user's arcs."""


def count_arc_rows(chunk: Chunk, arc_rows: str | None) -> int:
    return {"boundary": chunk.boundary_count, "sequence": chunk.group_count}.get(arc_rows or "", 1)


def compute_chunk_marginals(
    binding: Binding,
    forward: Sweep,
    backward: Sweep,
    *,
    normalizes: bool,
    has_states: bool = True,
    arc_rows: str | None = None,
    weights: Float64Array | None = None,
    out: Float64Array | None = None,
) -> ChunkMarginals:
    """Forward times backward: as the algebra's values, or over the total and times ``weights``.

    Args:
        arc_rows: The arcs get a row for each ``"boundary"`` or ``"sequence"``, or one row for
            their ``"sum"``. With None, they are left out.
        out: Normalized states are written there too, in a row for each position of the problem.
    """
    chunk, algebra, backend = forward.loaded.chunk, binding.algebra, binding.backend
    problem, tiling = binding.problem, binding.get_tiling(chunk.lane_count)
    groups = problem.topology.get_or_compute(group_product_states, problem.weights.emitting_count)
    layout = binding.get_layout(tiling, for_marginals=True)
    output = FLOAT if normalizes else algebra.value_type
    if out is not None and groups is None:
        states, state_rows = out.reshape(1, -1), chunk.starts
    else:
        cell_count = chunk.position_count * layout.emitting_count * has_states
        states, state_rows = backend.allocate_values(output, cell_count), chunk.offsets
    size = len(layout.gather_indices) * bool(arc_rows)
    row_size = layout.chart_width * chunk.lane_count
    row_count = count_arc_rows(chunk, arc_rows)
    arcs = (
        backend.xp.zeros((1, row_count * size))
        if normalizes
        else binding.allocate_values(row_count * size, True)
    )
    arc_weights, terms, block_rows = _NO_WEIGHTS, UNUSED, 1
    if arc_rows:
        arc_weights = binding.get_weights(chunk, layout)
        if arc_rows != "boundary" and not arc_weights.per_boundary:
            block_rows = min(max(_BLOCK_CELLS // max(row_size, 1), 16), chunk.boundary_count)
        terms = backend.allocate_scratch(
            algebra.value_type, block_rows * row_size + tiling.width, chunk.group_count
        )
        if layout.args.margin:  # a band's last pack reads past the terms
            terms[:] = binding.allocate_values(1, is_zeroed=True)
    else:
        terms = forward.totals  # the kernel takes a view of it, and reads nothing
    # A shared exponent leaves little room for a weight far from one.
    scale = 1.0 if weights is None else float(np.abs(weights).max()) or 1.0
    scale = 1.0 if 1e-6 < scale < 1e6 else scale
    args = MarginalArgs(
        forward=forward.chart,
        backward=backward.chart,
        forward_exponents=forward.exponents,
        backward_exponents=backward.exponents,
        totals=forward.totals,
        total_exponents=forward.summary,
        segment_weights=_UNIT_WEIGHT if weights is None else weights,
        weight_step=weights is not None,
        arc_scale=1 / scale,
        states=states,
        state_rows=state_rows,
        has_states=has_states,
        weights=arc_weights.values,
        weights_per_boundary=arc_weights.per_boundary,
        weights_per_group=arc_weights.per_group,
        terms=terms,
        block_rows=block_rows,
        arcs=arcs,
        arcs_per_boundary=size * (arc_rows == "boundary"),
        arcs_per_group=size * (arc_rows == "sequence"),
    )
    options = algebra.operations, layout.specialization if arc_rows else None, tiling, normalizes
    op_count = chunk.boundary_count * (chunk.lane_count * size + 4 * row_size + 32)
    binding.get_kernel(build_marginals, *options, output=output, constants=layout.constants)(
        op_count, layout.args, forward.loaded.args, args
    )
    operations = None if normalizes else algebra.operations
    if groups is not None and has_states:
        states = sum_columns(
            binding, operations, states, chunk.position_count, groups, algebra.selective
        )
        if out is not None:
            write_rows(backend, out, chunk.rows, states[0])
    if arc_rows:
        arcs = sum_columns(
            binding, operations, arcs, row_count, layout.weights_by_arc, algebra.selective
        )
    return ChunkMarginals(states, arcs if scale == 1 else arcs * scale)


def write_rows(backend: Backend, out: NDArray[Any], rows: Rows, values: NDArray[Any]) -> None:
    out[rows if isinstance(rows, slice) else backend.from_host(rows.indices)] = (
        values.reshape(-1, out.shape[1]) if out.size else 0
    )


def write_boundaries(out: NDArray[Any], chunk: Chunk, values: NDArray[Any]) -> None:
    """Into shape (..., boundaries, arcs). A boundary that two chunks share is the later one's."""
    rows, is_cut = chunk.get_boundary_rows(), chunk.ending_segment == NONE
    values = values.reshape(*out.shape[:-2], chunk.boundary_count, out.shape[-1])
    out[..., rows.start : rows.stop - is_cut, :] = values[..., : chunk.boundary_count - is_cut, :]


def visit_charts[T](
    binding: Binding,
    visit: Callable[[Binding, Sweep, Sweep], T],
    is_required: NDArray[Any] | bool,
    allows_lanes: bool = True,
) -> Any:
    """For each schedule, its totals and the results of its visits."""

    def run(schedule: Schedule, suitable: Binding) -> tuple[Totals, list[T]]:
        return schedule.visit_charts(
            suitable, visit, lambda totals: totals.require_paths(is_required)
        )

    return run_tasks(binding, build_schedules(binding, True, allows_lanes), run)


def _require_cells(binding: Binding, count: int, what: str) -> None:
    value_type = binding.algebra.value_type
    require_memory(count * (16 * value_type.planes if value_type.is_numeric else 64), what)


def compute_posteriors(binding: Binding, of_arcs: bool) -> Float64Array:
    """Marginals over the total: shape (positions, emitting states), or (boundaries, arcs)."""
    shape = _get_shape(binding, of_arcs)
    require_memory(8 * shape[0] * shape[1], "the arc posteriors" if of_arcs else "the posteriors")
    out = binding.backend.xp.empty(shape)

    def visit(suitable: Binding, forward: Sweep, backward: Sweep) -> None:
        if of_arcs:
            arcs = compute_chunk_marginals(
                suitable, forward, backward, normalizes=True, has_states=False, arc_rows="boundary"
            ).arcs
            write_boundaries(out, forward.loaded.chunk, arcs)
        else:
            compute_chunk_marginals(suitable, forward, backward, normalizes=True, out=out)

    for _ in visit_charts(binding, visit, True, not of_arcs):
        pass
    return out  # type: ignore[no-any-return]


def _get_shape(binding: Binding, of_arcs: bool) -> tuple[int, int]:
    problem, length = binding.problem, len(binding.problem.scores)
    return (
        (length + problem.sequence_count, len(problem.weights.sources))
        if of_arcs
        else (length, problem.weights.emitting_count)
    )


def compute_marginals(binding: Binding, of_arcs: bool) -> ValueBuffer:
    """The semiring's own values, as (planes, rows, columns)."""
    binding = binding.fallback if binding.algebra.rescale else binding
    shape, backend = _get_shape(binding, of_arcs), binding.backend
    _require_cells(
        binding, shape[0] * shape[1], "the arc marginals" if of_arcs else "the marginals"
    )
    out = backend.allocate_values(binding.algebra.result_type, shape[0] * shape[1])
    out = out.reshape(len(out), *shape)

    def visit(suitable: Binding, forward: Sweep, backward: Sweep) -> tuple[Chunk, ValueBuffer]:
        options: Any = {"has_states": False, "arc_rows": "boundary"} if of_arcs else {}
        return forward.loaded.chunk, compute_chunk_marginals(
            suitable, forward, backward, normalizes=False, **options
        )[of_arcs]

    def run(schedule: Schedule, suitable: Binding) -> None:
        totals, parts = schedule.visit_charts(suitable, visit, lambda _: None)
        for chunk, values in parts:
            shifts: Any = np.repeat(backend.to_host(totals.scaled.shifts), chunk.lengths + of_arcs)
            restored = ScaledValues(suitable, values, np.zeros(len(shifts)), shifts).restore()
            if of_arcs:
                write_boundaries(out, chunk, restored)
            else:
                assert isinstance(chunk.rows, slice)  # there are no lanes
                out[:, chunk.rows] = restored.reshape(len(out), chunk.position_count, shape[1])

    for _ in run_tasks(binding, build_schedules(binding, True, allows_lanes=False), run):
        pass
    return out


def compute_chart(binding: Binding, is_backward: bool, conversion: str = "restore") -> ValueBuffer:
    """A sequence's chart, as (planes, boundaries, states). Logarithms lack their rows' shifts."""
    problem, backend = binding.problem, binding.backend
    shape = len(problem.scores) + 1, problem.topology.start
    _require_cells(binding, shape[0] * shape[1], "the chart")
    out = backend.allocate_values(
        binding.algebra.result_type if conversion == "restore" else FLOAT, shape[0] * shape[1]
    )
    out = out.reshape(len(out), *shape)

    def fill(suitable: Binding) -> None:
        sweeper, shift = Sweeper(suitable, 1, is_backward), 0.0
        chunks = split_by_size(suitable, 0, count_cells(suitable, True))[
            :: -1 if is_backward else 1
        ]
        pending: list[tuple[Sweep, Float64Array]] = []

        def convert(item: tuple[Sweep, Float64Array]) -> None:
            write_boundaries(out, item[0].loaded.chunk, convert_chart(sweeper, *item, conversion))

        for sweep in sweeper.sweep_in_order(chunks, SUMS if is_backward else COLUMNS):
            shifts = accumulate_shifts(backend, sweep, shift, is_backward) * (
                conversion == "restore"
            )
            shift = shifts.item(0 if is_backward else -1)
            pending.append((sweep, shifts))
            if len(pending) == 4 or sweep.loaded.chunk is chunks[-1]:
                parallel_map(convert, pending, binding.uses_threads)
                pending.clear()

    binding.run_in_range(fill)
    return out


def accumulate_shifts(
    backend: Backend, sweep: Sweep, initial: float, is_backward: bool = False
) -> Float64Array:
    """The shift of each row of one segment's chart."""
    chunk, _, _, row_shifts = sweep.loaded
    shifts = np.full(chunk.boundary_count, initial)
    if row_shifts is not None:
        step = -1 if is_backward else 1
        shifts[::step][1:] += np.cumsum(backend.to_host(row_shifts)[::step])
    return shifts


def convert_chart(
    sweeper: Sweeper, sweep: Sweep, shifts: Float64Array, conversion: str
) -> ValueBuffer:
    """One segment's chart, with a column for each state."""
    binding, layout = sweeper.binding, sweeper.layout
    if not sweep.underflow_free:  # a column is not checked, and a cell may have underflowed
        raise ScalingRangeError
    cells = sweep.chart[:, : len(shifts) * layout.chart_width]
    if layout.width > layout.emitting_count:
        slots: Int64Array = layout.get_slots(np.arange(binding.problem.topology.start))  # type: ignore[assignment]
        cells = binding.backend.gather(cells.reshape(len(cells), len(shifts), -1), slots)
    scaled = ScaledValues(
        binding,
        cells,
        sweep.exponents if binding.algebra.rescale else np.zeros(len(shifts)),
        shifts,
    )
    return scaled.restore() if conversion == "restore" else scaled.convert(conversion)
