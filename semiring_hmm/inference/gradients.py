"""Gradients of any function of a total, in any semiring of floats."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import semirings as sr
from .._util.arrays import Float64Array, to_numeric_array
from .._util.weights import validate_log_weights
from ..compiler.differentiation import NUMPY_RULES, Derivative, differentiate
from ..compiler.values import FLOAT, ValueType
from ..engine import Plan
from ..errors import RangeError
from ..semiring import Semiring
from ..trellis import AnyTrellis
from ..trellis.mixed import MixedBatch, map_mixed_batch
from .algorithms import require_trellis
from .parameters import compute_parameter_gradient, copy_parameters

_MIN_WEIGHT = 1e-60
"""Counts are right to about 1e-80, so dividing by less than this could magnify their error."""


@dataclass(frozen=True, eq=False)
class Gradients:
    """An objective and its derivatives. A batch's are summed over its sequences.

    Attributes:
        value: The objective.
        log_scores: By each log score: shape (positions, emitting states), with a batch's stacked.
        log_weights: By the logarithm of each arc's weight, in the order of `graph.arcs`. If the
            weights vary by position or by sequence, it has their rows.
        trellis: The trellis or batch that was differentiated.
    """

    value: float
    log_scores: Float64Array
    log_weights: Float64Array
    trellis: AnyTrellis = field(repr=False)
    _compute_params: Callable[[], Any] = field(repr=False)

    @property
    def log_likelihood(self) -> float:
        """`value`, which by default is the log-likelihood."""
        return self.value

    @cached_property
    def params(self) -> Any:
        """By each float and float array in `semiring.params`, in the same structure.

        Any other item there, such as an integer index, is replaced by None.
        """
        return self._compute_params()

    @property
    def weights(self) -> Float64Array:
        """By each arc's weight, with no constraint that a row sums to one.

        Raises:
            RangeError: A weight is below 1e-60, or overflows. Use `log_weights`.
        """
        weights = np.asarray(self.trellis.problem.weights.probs)
        if (is_outside := (weights < _MIN_WEIGHT) | (weights == np.inf)).any():
            cell = int(np.argmax(is_outside))
            source, target = self.trellis.graph.arcs[cell % self.trellis.graph.n_arcs]
            raise RangeError(
                f"the arc {source!r} -> {target!r} has weight {weights.flat[cell]:g}, where the "
                "gradient by weight cannot be computed from counts; use .log_weights"
            )
        return self.log_weights / weights


@map_mixed_batch("weights")
def gradients[V](
    trellis: AnyTrellis,
    weights: ArrayLike | None = None,
    *,
    semiring: Semiring[V] = sr.LOG,  # type: ignore[assignment]
    objective: Callable[[V], float] | None = None,
) -> Gradients:
    """Return the gradient of `objective(total)`; by default, of the log-likelihood.

    At a tie in a selective semiring, it is the gradient along one best path.

    Args:
        trellis: A trellis, or a batch whose objectives are summed.
        weights: Shape (sequences,): a multiplier of either sign for each sequence. One of weight
            zero is left out, and needs no path.
        semiring: Any semiring whose values are made of floats.
        objective: A float from a total. It is needed unless the total is a float.

    Returns:
        The objective, and its derivatives by log scores, log weights and `semiring.params`.

    Raises:
        NoPathError: A sequence has no path.
        ValueError: The values hold no floats, or `objective` is missing.
    """
    problem = require_trellis(trellis).problem
    scale = np.ones(problem.sequence_count)
    if weights is not None:
        scale = to_numeric_array(weights, "weights", scale.shape).astype(np.float64)
        if not np.isfinite(scale).all():
            raise ValueError(
                f"the weight of sequence {np.argmin(np.isfinite(scale))} is not finite"
            )
    params, is_used = copy_parameters(getattr(semiring, "params", None)), scale != 0

    def work(plan: Plan[V]) -> Gradients:
        value_type, values, cotangents = plan.get_float_type(), None, scale[None]
        if objective is not None:
            (totals := plan.compute_totals()).require_paths(scale)
            values, cotangents = np.zeros(len(scale)), np.zeros((value_type.planes, len(scale)))
            values[is_used], cotangents[:, is_used] = _differentiate_objective(
                objective, value_type, plan.get_planes(totals)[:, is_used], semiring.zero
            )
            cotangents *= scale
        elif value_type != FLOAT:
            raise ValueError(
                f"the total in {semiring!r} is not a float; pass objective=, such as "
                "lambda total: total[0]"
            )
        vjp = plan.compute_vjp(cotangents, arc_rows=problem.weights.variation or "sum")
        values = plan.get_planes(vjp.totals)[0] if values is None else values

        def compute_params() -> Any:
            return (
                None
                if params is None
                else compute_parameter_gradient(problem, semiring, params, cotangents)
            )

        return Gradients(
            float(scale[is_used] @ values[is_used]),
            vjp.scores,
            vjp.arcs,
            trellis,
            compute_params,
        )

    return trellis.run(semiring, work)


def _differentiate_objective(
    objective: Callable[[Any], float], value_type: ValueType, planes: Float64Array, zero: Any
) -> tuple[Any, Any]:
    """Return its value on each column of `planes`, and its gradient."""
    derivative = differentiate(
        objective, [value_type], FLOAT, [not np.isfinite(x) for x in value_type.flatten(zero)]
    )
    if isinstance(derivative, Derivative):
        with np.errstate(all="ignore"):
            values, has_fault, _ = derivative.primal.evaluate(list(planes), NUMPY_RULES)
            slopes = derivative.program.evaluate([*planes, 1.0], NUMPY_RULES)[: len(planes)]
        if not np.any(has_fault):
            return values, np.broadcast_arrays(planes[0], *slopes)[1:]
    totals, pull_back = value_type.unpack(planes), derivative.get_pullback(0)
    rows = np.reshape([pull_back(total, 1.0) for total in totals], planes.shape[::-1])
    return [float(objective(total)) for total in totals], rows.T


@map_mixed_batch("log_weights", combine=MixedBatch)
def with_log_weights[T: AnyTrellis](trellis: T, log_weights: ArrayLike) -> T:
    """Return the trellis with a new log weight for each arc.

    Args:
        trellis: A trellis or a batch.
        log_weights: Shape (arcs,), or for a batch (sequences, arcs): any number, or minus infinity.

    Returns:
        A changed copy.

    Raises:
        ValueError: The shape differs, or a log weight is NaN or plus infinity.
    """
    graph, problem = require_trellis(trellis).graph, trellis.problem
    is_by_sequence = trellis.is_batch and np.ndim(log_weights) == 2
    shape = (problem.sequence_count, graph.n_arcs) if is_by_sequence else (graph.n_arcs,)
    logs = validate_log_weights(
        to_numeric_array(log_weights, "log_weights", shape),
        lambda cell: "the arc {!r} -> {!r}".format(*graph.arcs[cell % graph.n_arcs]),
    )
    weights = problem.weights.with_logs(logs, "sequence" if is_by_sequence else None)
    changed = copy.copy(trellis)
    changed.problem = replace(problem, weights=weights)
    return changed
