"""Standard errors from the observed information, with boundaries and flat directions marked."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import BoolArray, Float64Array, make_read_only
from ..emissions.parameters import Domain
from ..models.chain import make_arc_matrix
from ..models.hmm import HMM
from ..models.transition_regression import find_start_arcs
from .coordinates import find_directions
from .derivatives import Differentiator, Probe
from .objective import ARC_NAMES, ConstraintSet, Objective, Shard

FREE, FIXED, BOUNDARY, UNIDENTIFIED = "", "fixed", "boundary", "not identified"

_MIN_BOUNDARY_INFORMATION = 1e-2
"""With less information in the logarithm of its distance, a parameter is on its boundary."""
_MIN_EIGENVALUE = 1e-7
"""Of the information with a unit diagonal. Finite differences do not resolve a smaller one."""
_MIN_LOADING = 1e-3


@dataclass(frozen=True, eq=False)
class Estimates:
    """One array of parameters. Each array has its shape."""

    values: Float64Array
    errors: Float64Array
    statuses: NDArray[np.str_]
    domain: Domain
    labels: Sequence[Sequence[Hashable] | None] = ()
    """For each axis, the name of each index; or None if it has no names."""


def estimate_errors(
    model: HMM, data: Sequence[object], constraints: ConstraintSet
) -> tuple[dict[str, Estimates], float]:
    """Return each parameter's estimates, and the log-likelihood that a Newton step would gain.

    Raises:
        ValueError: `data` is not encoded in this process, or the family names no parameter.
    """
    if not data or not all(hasattr(shard, "observations") for shard in data):
        raise ValueError("standard errors need the training data, and this Fit does not hold it")
    if not model.family.parameter_names:
        raise ValueError(f"standard errors need {model.family!r} to define parameter_names")
    objective = Objective(model, cast(Sequence[Shard], data), constraints)
    directions = [d for item in objective.arrays.items() for d in find_directions(*item)]
    differentiator = Differentiator(objective)
    differentiator.require_memory(len(directions))
    probes = [differentiator.make_probe(d) for d in directions if d.distance]
    gradient, hessian = differentiator.differentiate(probes)
    jacobians = _make_jacobians(objective, probes)
    information = -hessian
    for name, array in objective.arrays.items():
        if (prior := array.rule.prior) is not None:
            outcomes = [array.values.ravel(), array.values.ravel() - 1]
            for values in outcomes[: 1 + (array.domain == "probability")]:
                relative = jacobians[name] / np.where(values != 0, values, np.inf)[:, None]
                gradient += (prior - 1) @ relative
                information += relative.T @ ((prior - 1)[:, None] * relative)

    is_interior = ~_find_boundaries(objective, probes, gradient, information.diagonal())
    factor, flat = _factorize_inverse(information, is_interior)
    if objective.has_stationary_start and objective.covariates is None:
        is_start = find_start_arcs(model.graph)
        for column, probe in zip(jacobians["transitions"].T, probes, strict=True):
            if probe.input_index:
                slopes = probe.slopes[0] * model.graph.weights[probe.columns]
                column[probe.columns[is_start[probe.columns]]] = slopes[is_start[probe.columns]]
    estimates = {}
    for name, array in objective.arrays.items():
        jacobian, is_free = jacobians[name], np.zeros(array.values.size, bool)
        for direction in directions:
            is_free[direction.cells if direction.name == name else []] = True
        if name == "transitions" and objective.has_stationary_start:
            is_free |= find_start_arcs(model.graph) & is_free.any()
        statuses = np.select(
            [(jacobian != 0) @ flat, (jacobian != 0) @ is_interior, is_free],
            [UNIDENTIFIED, FREE, BOUNDARY],
            FIXED,
        )
        errors = np.hypot.reduce(jacobian @ factor, axis=1, initial=0)
        errors[(statuses != FREE) & (statuses != FIXED)] = np.nan
        errors, statuses = (a.reshape(array.values.shape) for a in (errors, statuses))
        labels = _get_labels(model, name, array.values.shape)
        estimates[name] = Estimates(
            array.values, make_read_only(errors), statuses, array.domain, labels
        )
    arcs = _split_arcs(model, estimates.pop("transitions"))
    return arcs | estimates, float(np.square(gradient @ factor).sum() / 2)


def _make_jacobians(objective: Objective, probes: Sequence[Probe]) -> dict[str, Float64Array]:
    """Return, for each array, the change (cells, probes) of each cell in one step of each probe."""
    jacobians = {n: np.zeros((a.values.size, len(probes))) for n, a in objective.arrays.items()}
    for index, (direction, step, *_) in enumerate(probes):
        jacobians[direction.name][direction.cells, index] = step * direction.slopes
    return jacobians


def _find_boundaries(
    objective: Objective, probes: Sequence[Probe], gradient: Float64Array, diagonal: Float64Array
) -> BoolArray:
    """Return which probes' parameters are on a boundary, or converging to one.

    That is so if the likelihood still rises at the boundary, or is flat in the logarithm of the
    distance from it. The second also finds an optimum at infinity.
    """
    distances = np.array([probe.direction.distance / probe.step for probe in probes])
    if objective.covariates is not None:  # a logit has an infinite optimum if it separates the data
        columns = np.nan_to_num(objective.covariates)
        units = np.sqrt(np.square(columns).mean(axis=0))
        for index, (direction, step, *_) in enumerate(probes):
            if direction.name in ARC_NAMES[1:]:
                is_slope = direction.name == ARC_NAMES[2]
                unit = units[direction.cells[0] % len(units)] if is_slope else 1
                distances[index] = np.inf if unit == 0 else 1 / (unit * step)
                gradient = np.where(np.arange(len(probes)) == index, 0, gradient)
    is_bounded = np.isfinite(distances)
    distances = np.where(is_bounded, distances, 0)
    thresholds = np.maximum(gradient * distances, _MIN_BOUNDARY_INFORMATION)
    for index, (direction, *_) in enumerate(probes):
        is_probability = objective.arrays[direction.name].domain in ("distribution", "probability")
        if is_probability and abs(direction.distance) > 0.01 > gradient[index] * distances[index]:
            thresholds[index] = -np.inf  # flat, and not near a boundary
    return np.asarray(is_bounded & (diagonal * distances**2 < thresholds))


def _factorize_inverse(
    information: Float64Array, is_interior: BoolArray
) -> tuple[Float64Array, BoolArray]:
    """Return `F` such that `F @ F.T` is the covariance, and which parameters are not identified."""
    is_curved = is_interior & (information.diagonal() > 1e-11)
    scales = information.diagonal()[is_curved] ** -0.5
    matrix = information[np.ix_(is_curved, is_curved)] * np.outer(scales, scales)
    eigenvalues, vectors = np.linalg.eigh(matrix)
    is_resolved = eigenvalues > _MIN_EIGENVALUE
    factor = np.zeros((len(information), np.count_nonzero(is_resolved)))
    factor[is_curved] = (
        scales[:, None] * vectors[:, is_resolved] / np.sqrt(eigenvalues[is_resolved])
    )
    is_flat = is_interior & ~is_curved
    is_flat[is_curved] = (abs(vectors[:, ~is_resolved]) > _MIN_LOADING).any(axis=1)
    return factor, is_flat


def _split_arcs(model: HMM, arcs: Estimates) -> dict[str, Estimates]:
    """Return the estimates of the arcs as the start, the transition matrix and the end."""
    graph, regression = model.graph, model.transition_regression
    indices = make_arc_matrix(graph, np.arange(graph.n_arcs, dtype=float), -1).astype(np.intp)
    parts = {"start": indices[-1, :-1], "transitions": indices[:-1, :-1], "end": indices[:-1, -1]}
    is_shown = {
        "start": not (regression and regression.has_stationary_start),
        "transitions": regression is None,
        "end": graph.has_end,
    }
    return {
        name: replace(
            arcs,
            values=np.append(arcs.values, 0)[cells],
            errors=make_read_only(np.append(arcs.errors, 0)[cells]),
            statuses=np.append(arcs.statuses, FIXED)[cells],
            labels=[graph.states] * cells.ndim,
        )
        for name, cells in parts.items()
        if is_shown[name]
    }


def _get_labels(model: HMM, name: str, shape: tuple[int, ...]) -> list[Sequence[Any] | None]:
    """Return the names along each axis of the parameter `name`, where they are known."""
    labels: list[Sequence[Any] | None] = [None] * len(shape)
    states, family = model.emitting_states, model.family
    if name in ARC_NAMES:
        names = model.transition_regression and model.transition_regression.covariate_names
        labels = [states, states, names or None]
        return labels[: len(shape)]
    owner = family.get_parameter_owner(name)
    is_tied = name.endswith("covariances") and getattr(owner, "covariance_type", "") == "tied"
    if len(shape) > 1:
        if hasattr(owner, "symbols"):
            labels[-1] = owner.symbols
        elif name.rpartition(".")[2] == "coefficients":
            labels[-1] = family.covariate_names
        elif owner is family and not name.endswith("weights"):
            labels[-1] = family.feature_names
            if name == "lag_coefficients" or family.get_domain(name) == "covariance":
                labels[-2] = family.feature_names
    if shape and owner.n_states == len(states) and not (is_tied and len(shape) == 2):
        labels[0] = states
    return [
        names if names and len(names) == size else None
        for names, size in zip(labels, shape, strict=True)
    ]
