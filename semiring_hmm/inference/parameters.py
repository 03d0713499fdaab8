"""Gradients by a semiring's `params`."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._util.arrays import Float64Array
from ..compiler.program import FloatTable
from ..compiler.values import get_fields, is_record_class
from ..engine import Plan, Problem
from ..semiring import Semiring

_STEP = 1e-5

type Parameter = float | Float64Array


def map_parameters(
    function: Callable[[Any], object], params: object, keeps_others: bool = True
) -> Any:
    """Return a copy of nested containers, with `function` applied to each float and float array.

    Any other item is kept, or without `keeps_others` replaced by None.
    """
    visit = partial(map_parameters, function, keeps_others=keeps_others)
    if (
        isinstance(params, float | np.floating | np.ndarray)
        and np.asarray(params).dtype.kind == "f"
    ):
        return function(params)
    if isinstance(params, Mapping):
        return {key: visit(item) for key, item in params.items()}
    if isinstance(params, list | tuple):
        items = list(map(visit, params))
        return tuple.__new__(type(params), items) if isinstance(params, tuple) else items
    if type(params) is SimpleNamespace or is_record_class(type(params)):
        params = copy.copy(params)
        for name, item in get_fields(params).items():
            object.__setattr__(params, name, visit(item))
        return params
    return params if keeps_others else None


def copy_parameters(params: Any) -> Any:
    """Return `params` with a new object for each number, so that its identity names it."""
    params = float(params) if isinstance(params, Real) and not isinstance(params, bool) else params
    return map_parameters(
        lambda x: x.astype(np.float64) if np.ndim(x) else float.fromhex(float(x).hex()), params
    )


def list_parameters(params: object) -> list[Parameter]:
    """Return each float and float array in `params`."""
    leaves: list[Parameter] = []
    map_parameters(leaves.append, params)
    return leaves


def shift_parameter(params: object, leaf: Parameter, index: tuple[int, ...], step: float) -> Any:
    """Return a copy of `params` with `step` added to `leaf[index]`."""
    changed = np.array(leaf)
    changed[index] += step
    replacement = changed if changed.ndim else changed.item()
    return map_parameters(lambda item: replacement if item is leaf else item, params)


def compute_parameter_gradient(
    problem: Problem, semiring: Semiring[Any], params: Any, cotangents: Float64Array
) -> Any:
    """Return the gradient of `cotangents` times the totals, in the structure of `params`.

    `params` must come from `copy_parameters`.
    """
    plan = Plan(problem, replace(semiring, params=params))
    if not plan.is_traced:
        return _compute_differences(problem, semiring, params, cotangents)
    sums: dict[int, Float64Array] = {}
    uses = plan.compute_vjp(cotangents, has_data=True).data or []
    for item, index, cotangent in uses:
        indices, terms = np.broadcast_arrays(np.asarray(index, np.intp), cotangent)
        totals = np.bincount(indices[terms != 0], terms[terms != 0], np.size(item))
        is_list = isinstance(item, FloatTable)
        for source, total in (
            zip(item.sources, totals, strict=True) if is_list else [(item, totals)]
        ):
            sums[id(source)] = sums.get(id(source), 0.0) + total

    def get_gradient(leaf: Parameter) -> Parameter:
        total = np.zeros(np.size(leaf)) + sums.get(id(plan.get_captured(leaf)), 0.0)
        return total.reshape(np.shape(leaf)) if np.ndim(leaf) else total.item()

    return map_parameters(get_gradient, params, keeps_others=False)


def _compute_differences(
    problem: Problem, semiring: Semiring[Any], params: Any, cotangents: Float64Array
) -> Any:
    """Central differences, for functions that cannot be traced: two sweeps for each number."""

    is_used = cotangents != 0

    def evaluate(leaf: Parameter, index: tuple[int, ...], step: float) -> float:
        plan = Plan(problem, replace(semiring, params=shift_parameter(params, leaf, index, step)))
        return float(plan.get_planes(plan.compute_totals())[is_used] @ cotangents[is_used])

    def differentiate(leaf: Parameter) -> Parameter:
        slopes = np.empty(np.shape(leaf))
        for index, number in np.ndenumerate(leaf):
            step = _STEP * max(abs(number), 1e-3)
            slopes[index] = (evaluate(leaf, index, step) - evaluate(leaf, index, -step)) / (
                2 * step
            )
        return slopes if slopes.ndim else slopes.item()

    return map_parameters(differentiate, params, keeps_others=False)
