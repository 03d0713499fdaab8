"""Runs the reverse pass on a chunk, and carries its cotangents through cycles and ``lift``."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._util.arrays import Float64Array
from ..compiler.differentiation import NUMPY_RULES, DataUse, Derivative
from ..compiler.symbols import ScalingRangeError
from ..compiler.values import Value, ValueBuffer
from ..errors import DivergenceError
from .algebras.derivatives import AlgebraDerivatives
from .algebras.selection import MissingStarError
from .binding import Binding
from .chunks import NONE, Chunk, Tiling
from .cycles import Cycle
from .kernels.adjoint import AdjointArgs, build_adjoint
from .layout import Layout
from .lifting import FactorTable
from .marginals import ChunkMarginals, count_arc_rows
from .operators import DenseOperator
from .results import Totals, group_product_states, sum_columns
from .sweeper import Sweep


class Seeds(NamedTuple):
    """Totals, and their cotangents in the algebra's own planes."""

    totals: Totals
    cotangents: ValueBuffer


def get_derivatives(binding: Binding) -> AlgebraDerivatives:
    algebra, analysis = binding.algebra, binding.analysis
    if (derivatives := algebra.__dict__.get("derivatives")) is None:
        is_traced = binding.choice.is_cacheable
        derivatives = algebra.__dict__["derivatives"] = AlgebraDerivatives(
            algebra, binding.choice.own_type, is_traced, analysis.guards
        )
    return derivatives


def _evaluate_on_arrays(
    derivative: Derivative, inputs: list[Any]
) -> tuple[list[Any], list[DataUse]]:
    with np.errstate(all="ignore"):
        outputs = derivative.program.evaluate(inputs, NUMPY_RULES)
    return outputs, derivative.pair_data(outputs)


def seed_totals(
    totals: Totals, cotangents: Float64Array, of_logs: bool, uses: list[DataUse] | None
) -> Seeds:
    """Pull back the cotangents of the semiring's values, or of their logarithms.

    In an algebra without logarithms, ``of_logs`` allows any positive factor for each sequence.
    """
    binding, values, exponents, shifts = totals.scaled
    if of_logs and binding.algebra.has_own_exponents:
        by_mantissa = np.zeros((len(values), values.shape[1]))
        by_mantissa[::2] = cotangents[:, totals.sequences]
        return Seeds(totals, by_mantissa)
    of_logs = of_logs and binding.algebra.get_log is not None
    derivatives = get_derivatives(binding)
    values, exponents, shifts, logs = map(
        binding.backend.to_host, (values, exponents, shifts, totals.logs)
    )
    derivative = derivatives.log if of_logs else derivatives.restore
    cotangents = cotangents[:, totals.sequences]
    if isinstance(derivative, Derivative) and values.dtype != object:
        outputs, found = _evaluate_on_arrays(derivative, [*values, exponents, shifts, *cotangents])
        seeds = np.array(np.broadcast_arrays(shifts, *outputs[: len(values)])[1:])
        if uses is not None:
            uses += found
    else:
        columns = (
            binding.algebra.value_type.unpack(values),
            exponents,
            shifts,
            (c.item() if len(c) == 1 else tuple(c) for c in cotangents.T),
        )
        seeds = derivatives.cotangent_type.pack(list(map(derivative.get_pullback(0), *columns)))
    seeds[:, logs == -np.inf] = 0
    # With a shared exponent, the cotangents of the sums are as small as the sums are large.
    is_used = cotangents.any(axis=0) & (logs > -np.inf)
    if binding.algebra.rescale and np.any(is_used & ~(np.abs(seeds).max(axis=0) > 2.0**-970)):
        raise ScalingRangeError
    return Seeds(totals, seeds)


def _choose_layout(binding: Binding, tiling: Tiling) -> tuple[Layout, bool]:
    layout = binding.get_layout(tiling)
    is_dense = layout.specialization == (DenseOperator, False)
    return layout if is_dense else binding.get_layout(tiling, operator="sparse"), is_dense


def compute_chunk_gradients(
    binding: Binding,
    forward: Sweep,
    backward: Sweep | None,
    seeds: Seeds,
    arc_rows: str,
    uses: list[DataUse] | None,
) -> ChunkMarginals:
    """The gradients by log scores and log weights. Those by captured data are added to ``uses``."""
    derivatives, backend, problem = get_derivatives(binding), binding.backend, binding.problem
    chunk, cotangent_type = forward.loaded.chunk, derivatives.cotangent_type
    lanes = chunk.lane_count
    layout, is_dense = _choose_layout(binding, tiling := binding.get_tiling(lanes))
    tiling = tiling if is_dense else Tiling(lanes, 1)
    tangent_binding = Binding(problem, binding.analysis, binding.choice, derivatives.tangents)
    variation = problem.weights.variation or ("boundary" if binding.weights_vary else "sum")
    row_kind = arc_rows if arc_rows == "boundary" or variation == "sum" else variation
    operations = () if uses is None else (derivatives.term, derivatives.plus, derivatives.emit)
    items = [item for operation in operations for item in operation.items]
    args = _build_args(
        binding,
        forward,
        backward,
        seeds,
        layout,
        tiling,
        row_kind,
        tangent_binding.load(chunk).args.emissions,
        None if uses is None else len(items),
    )
    kernel = binding.get_kernel(
        build_adjoint, derivatives, is_dense, tiling, uses is not None, output=cotangent_type
    )
    op_count = 5 * chunk.boundary_count * lanes * (len(layout.gather_indices) + 32)
    kernel(op_count, layout.args, forward.loaded.args, args)

    by_arc = _sum_by_arc(binding, chunk, layout, args.weight_cotangents, row_kind, uses)
    tangents = backend.to_host(tangent_binding.lift_arcs(chunk)[0])[:, :, :-2]
    with np.errstate(invalid="ignore"):
        arcs = np.where((by_arc == 0) | (tangents == 0), 0.0, by_arc * tangents).sum(axis=0)
    if uses is not None:
        uses += map(DataUse, items, *backend.to_host(args.data_cotangents).reshape(-1, 2).T)
        uses += _pull_back_lift(derivatives.lifts[0], binding.get_arc_factors(chunk), None, by_arc)
        uses += _pull_back_emissions(binding, forward, backend.to_host(args.emission_cotangents))
    scores = args.scores[None]
    groups = problem.topology.get_or_compute(group_product_states, problem.weights.emitting_count)
    if groups is not None:
        scores = sum_columns(binding, None, scores, chunk.position_count, groups)
    arcs = arcs if row_kind == arc_rows else arcs.sum(axis=0)
    return ChunkMarginals(scores, backend.from_host(arcs.reshape(1, -1)))


def _build_args(
    binding: Binding,
    forward: Sweep,
    backward: Sweep | None,
    seeds: Seeds,
    layout: Layout,
    tiling: Tiling,
    row_kind: str,
    tangents: ValueBuffer,
    use_count: int | None,
) -> AdjointArgs:
    """``use_count`` is None unless the gradient by captured data is needed."""
    backend, chunk, graph = binding.backend, forward.loaded.chunk, layout.args
    cotangent_type, xp = get_derivatives(binding).cotangent_type, backend.xp
    lanes, group_count, count = chunk.lane_count, chunk.group_count, chunk.segment_count
    totals = binding.allocate_values(group_count * lanes, True)
    totals[:, :count] = seeds.totals.scaled.values
    padding = 0, group_count * lanes - count
    continuation, continuation_exponent = forward.chart, 0.0
    if backward is not None:
        last_row = (chunk.boundary_count - 1) * lanes
        continuation = backward.chart[:, last_row * graph.chart_width :]
        if binding.algebra.rescale and chunk.ending_segment == NONE:
            continuation_exponent = float(backward.exponents[last_row])
    partial_count = max(graph.slot_count, int(np.diff(graph.row_starts).max(initial=0)))
    column_size = graph.slot_count * lanes + partial_count * tiling.width
    cotangent_size = graph.width * lanes + graph.slot_count * tiling.width
    cell_count, size = chunk.position_count * graph.emitting_count, len(layout.gather_indices)
    row_count = count_arc_rows(chunk, row_kind)
    weights = binding.get_weights(chunk, layout, layout.cycles)
    return AdjointArgs(
        chart=forward.chart,
        exponents=forward.exponents,
        weights=weights.values,
        weights_per_boundary=weights.per_boundary,
        weights_per_group=weights.per_group,
        totals=totals,
        total_exponents=np.pad(backend.to_host(seeds.totals.scaled.exponents), padding),
        seeds=np.ascontiguousarray(np.pad(seeds.cotangents, ((0, 0), padding)), np.float64),
        continuation=continuation,
        continuation_exponent=continuation_exponent,
        column=backend.allocate_scratch(binding.algebra.value_type, column_size, group_count),
        partial_count=partial_count,
        column_cotangents=backend.allocate_scratch(cotangent_type, cotangent_size, group_count),
        tangents=tangents,
        scores=backend.allocate(cell_count),
        score_rows=chunk.offsets,
        emission_cotangents=backend.allocate_values(
            cotangent_type, 0 if use_count is None else cell_count
        ),
        weight_cotangents=xp.zeros((cotangent_type.planes, row_count * size * lanes)),
        cotangents_per_boundary=size * (row_kind == "boundary"),
        cotangents_per_group=size * (row_kind == "sequence"),
        discarded=xp.zeros((cotangent_type.planes, (2 * graph.slot_count + 1) * lanes)),
        data_cotangents=xp.zeros(2 * (use_count or 0)),
    )


def _sum_by_arc(
    binding: Binding,
    chunk: Chunk,
    layout: Layout,
    cotangents: ValueBuffer,
    row_kind: str,
    uses: list[DataUse] | None,
) -> ValueBuffer:
    """From the cotangents of a layout's weights, those of the user's arcs: (planes, rows, arcs)."""
    planes, row_count = len(cotangents), count_arc_rows(chunk, row_kind)
    arc_count, to_host = len(binding.problem.weights.sources), binding.backend.to_host
    by_weight = cotangents.reshape(1, -1, chunk.lane_count).sum(axis=2)
    sums = sum_columns(binding, None, by_weight, planes * row_count, layout.weights_by_arc)
    by_arc = to_host(sums).reshape(planes, row_count, -1)
    if layout.cycles:
        values, derivatives = to_host(binding.lift_arcs(chunk)[0]), get_derivatives(binding)
        for row in range(row_count):
            own = values[:, row % values.shape[1]]
            _pull_back_cycles(derivatives, layout.cycles, own, by_arc[:, row], arc_count, uses)
    return by_arc[:, :, :arc_count]


def _pull_back_emissions(
    binding: Binding, forward: Sweep, cotangents: ValueBuffer
) -> list[DataUse]:
    chunk, shifts = forward.loaded.chunk, forward.loaded.shifts
    table, columns = binding.get_emission_factors(chunk)
    table.logs = binding.backend.to_host(table.logs)
    shifts = None if shifts is None else binding.backend.to_host(shifts)
    cotangents = cotangents.reshape(
        len(cotangents), chunk.position_count, binding.problem.topology.emitting_count
    )
    if columns is not None:
        cotangents = cotangents @ (columns[:, None] == np.arange(table.logs.shape[1]))
    return _pull_back_lift(
        get_derivatives(binding).lifts[1 + (shifts is not None)], table, shifts, cotangents
    )


def _pull_back_lift(
    derivative: Derivative, table: FactorTable, shifts: Float64Array | None, cotangents: Any
) -> list[DataUse]:
    def get_column(values: Any) -> Any:
        return 0.0 if values is None else values[:, None].astype(float)

    with np.errstate(over="ignore"):
        probs = np.exp(table.logs) if table.probs is None else table.probs.astype(float)
    indices = (
        [ends.astype(float) for ends in table.ends]
        if table.ends
        else [get_column(table.symbols), -1.0]
    )
    fields = [
        probs,
        table.logs,
        get_column(table.positions),
        np.arange(float(table.logs.shape[1])),
        *indices,
    ]
    uses = _evaluate_on_arrays(derivative, [get_column(shifts), *fields, *cotangents])[1]
    return [
        use._replace(cotangent=np.where(table.logs > -np.inf, use.cotangent, 0.0)) for use in uses
    ]


class _Node:
    """A value in a cycle's closure, with what it was computed from."""

    def __init__(
        self,
        value: Value,
        cotangent: Value,
        derivative: Any = None,
        operands: tuple[_Node, ...] = (),
    ) -> None:
        self.value = value
        self.cotangent = cotangent
        self.derivative = derivative
        self.operands = operands


def _pull_back_cycles(
    derivatives: AlgebraDerivatives,
    cycles: list[Cycle],
    values: ValueBuffer,
    cotangents: ValueBuffer,
    arc_count: int,
    uses: list[DataUse] | None,
) -> None:
    """Add the cotangents of the circuits' arcs, which follow the user's, to those of the user's."""
    algebra = derivatives.algebra
    zero = derivatives.zero
    cotangent_type = derivatives.cotangent_type
    seeds: Iterator[Value] = iter(cotangent_type.unpack(cotangents[:, arc_count:]))
    tape: list[_Node] = []

    def record(function: Callable[..., Value], derivative: Any) -> Callable[..., _Node]:
        def apply(*operands: _Node) -> _Node:
            try:
                tape.append(
                    _Node(function(*(o.value for o in operands)), zero, derivative, operands)
                )
            except DivergenceError, MissingStarError:  # the forward pass found that no path uses it
                return _Node(algebra.zero, zero)
            return tape[-1]

        return apply

    operations = (
        record(algebra.plus, derivatives.plus),
        record(algebra.times, derivatives.times),
        record(algebra.star, derivatives.star),
    )
    for cycle in cycles:
        arcs = [_Node(value, zero) for value in algebra.value_type.unpack(values[:, cycle.arcs])]
        for arc in cycle.close(arcs, _Node(algebra.one, zero), *operations):
            arc.value.cotangent = derivatives.add(arc.value.cotangent, next(seeds))
        while tape:
            node = tape.pop()
            operands = [operand.value for operand in node.operands]
            if node.derivative is derivatives.plus and derivatives.compared_planes:
                operands[0] = derivatives.break_tie(*operands)
            for index, operand in enumerate(node.operands):
                operand.cotangent = derivatives.add(
                    operand.cotangent,
                    node.derivative.get_pullback(index)(*operands, node.cotangent),
                )
            if uses is not None:
                uses += node.derivative.get_data_uses(*operands, node.cotangent)
        for index, node in zip(cycle.arcs, arcs, strict=True):
            if index >= 0:
                cotangents[:, index] += cotangent_type.flatten(node.cotangent)
