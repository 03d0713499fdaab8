"""Computes the weights of the circuits that replace silent cycles."""

import decimal
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..compiler.decimals import DECIMAL_RULES
from ..compiler.symbols import ScalingRangeError, TraceError
from ..compiler.tracing import TracedFunction, trace
from ..compiler.values import Value, ValueBuffer, values_equal
from ..errors import DivergenceError
from .algebras.algebra import Algebra
from .algebras.factors import FACTOR_TYPES, NAMES, get_factor_inputs, lift_fields
from .algebras.scaling import CEILING
from .algebras.selection import MissingStarError
from .cycles import Cycle
from .lifting import FactorTable

if TYPE_CHECKING:
    from .binding import Binding

_DECIMAL_CONTEXT = decimal.Context(prec=400, traps=[])
"""Enough digits for one minus any normal float."""
_MAX_DECIMAL_ARCS = 2000


def close_cycles(
    binding: Binding,
    cycles: Sequence[Cycle],
    table: FactorTable,
    values: ValueBuffer,
    is_backward: bool,
) -> tuple[ValueBuffer, bool]:
    """For lifted arcs of shape (planes, rows, arcs + 2): those with the circuits' arcs inserted
    before the last two; and whether none of these is tiny."""
    algebra, value_type = binding.algebra, binding.algebra.value_type
    times = (lambda a, b: algebra.times(b, a)) if is_backward else algebra.times
    rows = []
    for row in range(values.shape[1]):
        closed: list[Value] = []
        for cycle in cycles:
            if precise := _close_precisely(binding, cycle, table, row, is_backward):
                closed += precise
                continue
            star = partial(_apply_star, binding, cycle, values[:, row])
            arcs = value_type.unpack(values[:, row, cycle.arcs])
            closed += [
                arc.value for arc in cycle.close(arcs, algebra.one, algebra.plus, times, star)
            ]
        rows.append(closed)
    is_tiny, underflow_free = algebra.is_tiny, True
    if is_tiny and algebra.bounds:
        nonzero = [value for row in rows for value in row if not values_equal(value, algebra.zero)]
        if not all(algebra.bounds.get_largest(value) <= CEILING for value in nonzero):
            raise ScalingRangeError
        underflow_free = not any(map(is_tiny, nonzero))
    circuits = np.stack(list(map(value_type.pack, rows)), axis=1)
    return np.concatenate([values[:, :, :-2], circuits, values[:, :, -2:]], axis=2), underflow_free


def _apply_star(binding: Binding, cycle: Cycle, arcs: ValueBuffer, value: Value) -> Value:
    algebra, topology = binding.algebra, binding.problem.topology
    try:
        return algebra.star(value)
    except (DivergenceError, MissingStarError) as error:
        is_usable = np.array(
            [not values_equal(a, algebra.zero) for a in algebra.value_type.unpack(arcs)]
        )
        if not any(
            topology.is_on_a_path(state, is_usable[topology.arcs]) for state in cycle.states[:8]
        ):
            return algebra.zero  # it adds to no total
        bases = topology.base_state_indices
        states = sorted(cycle.states if bases is None else bases[cycle.states])
        names = ", ".join(repr(binding.problem.weights.names[state]) for state in states[:8])
        semiring = binding.analysis.semiring
        if isinstance(error, MissingStarError):
            raise ValueError(
                f"{semiring!r} needs a star to sum the silent cycle through {names}"
            ) from None
        raise DivergenceError(
            f"the silent cycle through {names} diverges in {semiring!r}: {error}"
        ) from None


def _close_precisely(
    binding: Binding, cycle: Cycle, table: FactorTable, row: int, is_backward: bool
) -> list[Value] | None:
    """Close a cycle that is seldom left in decimal arithmetic; or return None, if it needs none.

    In floats, ``1 - weight`` would lose as many digits as the weight has nines.
    """
    first, weights = binding.choice.algebra, binding.problem.weights
    is_traced = (
        binding.choice.closes_purely and binding.choice.is_cacheable and not binding.uses_fractions
    )
    if first.selective or not is_traced or len(cycle.arcs) > _MAX_DECIMAL_ARCS:
        return None
    assert table.probs is not None
    if not cycle.is_ill_conditioned(table.probs[row % len(table.probs)]):
        return None

    def get_inputs(arc: int) -> list[Decimal]:
        prob, log_prob, *others = get_factor_inputs(table.get_factor(row, arc))
        if weights.given_logs is not None or log_prob == -np.inf:
            exact_prob = Decimal(log_prob).exp()
        else:
            is_exact = weights.fractions is not None and weights.variation is None
            fraction = Fraction(weights.fractions[arc] if is_exact else prob)  # type: ignore[index]
            exact_prob = Decimal(fraction.numerator) / fraction.denominator
        return [exact_prob, exact_prob.ln(), *map(Decimal, others)]

    value_type = first.value_type
    try:
        lift = trace(
            partial(lift_fields, lambda f: first.lift(f, None), False),
            (*FACTOR_TYPES, NAMES),
            value_type,
        )
        plus, times = (trace(f, [value_type] * 2, value_type) for f in (first.plus, first.times))
        star = trace(first.star, [value_type], value_type)
        with decimal.localcontext(_DECIMAL_CONTEXT):
            zero, one = (list(map(Decimal, value_type.flatten(c))) for c in (first.zero, first.one))
            factors = [get_inputs(arc) if arc >= 0 else None for arc in cycle.arcs]
            arcs = [one if f is None else _evaluate(lift, f) if f[0] else zero for f in factors]
            closed = cycle.close(
                arcs,
                one,
                lambda a, b: _evaluate(plus, a + b),
                lambda a, b: _evaluate(times, b + a if is_backward else a + b),
                partial(_evaluate, star),
            )
            values = [value_type.assemble(map(float, arc.value)) for arc in closed]
    except TraceError, ArithmeticError:
        return None  # the same steps in floats raise the semiring's own error
    return _widen_values(first, binding.algebra, values)


def _evaluate(traced: TracedFunction, inputs: list[Decimal]) -> list[Decimal]:
    *outputs, fault, out_of_range = traced.program.evaluate(inputs, DECIMAL_RULES)
    if fault or out_of_range:
        raise ArithmeticError
    return outputs


def _widen_values(source: Algebra, target: Algebra, values: list[Value]) -> list[Value]:
    while source is not target and source.fallback is not None:
        source = source.fallback
        values = [source.widen(value, 0.0) for value in values]
    return values
