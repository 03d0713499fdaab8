"""The gradient and the observed information, by Oakes' identity.

The Hessian is the posterior mean of the inputs' second derivatives, plus the change of the
posteriors times the inputs' first derivatives. The first needs no pass over the trellis, and the
second needs two for each parameter.
"""

import math
from collections.abc import Sequence
from itertools import batched, combinations
from typing import NamedTuple

import numpy as np

from .._util.arrays import Float64Array, IntArray
from .._util.memory import require_memory
from .coordinates import Direction
from .objective import ARC_NAMES, Objective

_TARGET_CURVATURE = 1e-5
"""A step is sized to change the expected log-likelihood by about this, at any scale."""
_MAX_BOUNDARY_FRACTION = 1e-3
_MAX_LOG_WEIGHT_CHANGE = 1e-2
_MAX_BATCH_CELLS = 200_000
_POSTERIOR_STEP = 0.03
"""The posteriors are exact to rounding, so they take this fraction of a step."""
_MIN_MIXED_CURVATURE = 1e-8
_WEAK_EIGENVALUES = 3e-8, 1e-4
"""Of the information with a unit diagonal: resolved, but with too few digits to be inverted."""

type Moves = Sequence[tuple[Direction, float]]


class Probe(NamedTuple):
    """The effect on the inputs of one step either way along a direction."""

    direction: Direction
    step: float
    columns: IntArray
    """The states or arcs whose inputs change."""
    slopes: Float64Array
    """The change of those inputs, per step."""
    curvature: float
    """The second difference of the expected log-likelihood."""
    other_moves: Moves = ()
    """Steps in other directions, which are taken at the same time."""

    def get_moves(self, fraction: float) -> Moves:
        """Return each direction, with `fraction` of its step."""
        return [(d, fraction * step) for d, step in [self[:2], *self.other_moves]]

    @property
    def input_index(self) -> int:
        """0 for the log scores, and 1 for the log weights."""
        return int(self.direction.name in ARC_NAMES)


class Differentiator:
    """Finite differences of an `Objective`. Derivatives are in units of each probe's step."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._inputs = objective.compute_log_scores({}), objective.compute_log_weights({})
        counts = objective.compute_gradients(*(base[None] for base in self._inputs))
        self._counts = [array[0] for array in counts]

    def _compute_change(self, moves: Moves) -> Float64Array:
        """Return the change of the inputs after each move. An impossible input stays so."""
        changes, objective = dict[str, Float64Array](), self._objective
        for direction, step in moves:
            values = changes.setdefault(
                direction.name, objective.arrays[direction.name].values.copy()
            )
            values.flat[direction.cells] += step * direction.slopes
        index = int(moves[0][0].name in ARC_NAMES)
        inputs = (objective.compute_log_weights if index else objective.compute_log_scores)(changes)
        base = self._inputs[index]
        return np.subtract(inputs, base, out=np.zeros(base.shape), where=base > -np.inf)

    def make_probe(self, direction: Direction) -> Probe:
        """Return the probe of `direction`, at a step that suits its scale."""
        counts, limit = self._counts[direction.name in ARC_NAMES], np.inf
        if math.isfinite(direction.distance):
            limit = _MAX_BOUNDARY_FRACTION * min(abs(direction.distance), direction.size)
        step = min(3e-4 * direction.size or 1e-4, limit)
        for attempts_left in reversed(range(12)):
            try:
                up, down = (self._compute_change([(direction, s)]) for s in (step, -step))
                if not np.isfinite(up + down).all():
                    raise ValueError(f"the density is not differentiable in {direction.name}")
            except ValueError:  # the step left the domain
                if not attempts_left:
                    raise
                step = limit = step / 30
                continue
            curvature, slopes = float(np.vdot(counts, up + down)), (up - down) / 2
            size = max(abs(curvature), float(np.vdot(counts, slopes * slopes)), 1e-17)
            factor = min(math.sqrt(_TARGET_CURVATURE / size), limit / step)
            if direction.name in ARC_NAMES:  # a saturated logit is flat only up to a point
                factor = min(factor, _MAX_LOG_WEIGHT_CHANGE / (abs(slopes).max() + 1e-300))
            if 0.1 < factor < 30 or not attempts_left:
                break
            step *= factor
        columns = np.flatnonzero(np.ones(len(up)) @ (abs(up) + abs(down)))
        return Probe(direction, step, columns, slopes[:, columns], curvature)

    def _combine_probes(self, probes: Sequence[Probe], fractions: Float64Array) -> Probe:
        """Return one probe that takes these fractions of steps, which all change the same input."""
        moves = [m for p, f in zip(probes, fractions, strict=True) for m in p.get_moves(f)]
        up, down = (self._compute_change([(d, sign * s) for d, s in moves]) for sign in (1, -1))
        curvature = float(np.vdot(self._counts[probes[0].input_index], up + down))
        columns = np.flatnonzero((abs(up) + abs(down)).sum(axis=0))
        return Probe(*moves[0], columns, (up - down)[:, columns] / 2, curvature, moves[1:])

    def differentiate(self, probes: Sequence[Probe]) -> tuple[Float64Array, Float64Array]:
        """Return the gradient (probes,) and the Hessian (probes, probes) of the log-likelihood.

        Nearly collinear parameters, such as an intercept and the coefficient of a year, are
        differentiated again along the eigenvectors of their block.
        """
        gradient, hessian = self._differentiate_along(probes)
        rotated, basis, arrays = list(probes), np.eye(len(probes)), self._objective.arrays
        is_mixable = -hessian.diagonal() > _MIN_MIXED_CURVATURE
        is_mixable &= np.array([arrays[p.direction.name].domain == "real" for p in probes], bool)
        for input_index in range(2):
            indices = np.flatnonzero(
                is_mixable & (np.array([p.input_index for p in probes]) == input_index)
            )
            block, scales = np.ix_(indices, indices), (-hessian.diagonal()[indices]) ** -0.5
            eigenvalues, vectors = np.linalg.eigh(-hessian[block] * np.outer(scales, scales))
            low, high = _WEAK_EIGENVALUES
            if ((low < abs(eigenvalues)) & (abs(eigenvalues) < high)).any():
                lengths = np.sqrt(_TARGET_CURVATURE / np.maximum(abs(eigenvalues), low))
                basis[block] = scales[:, None] * vectors * lengths
                members = [probes[index] for index in indices.tolist()]
                for index in indices:
                    rotated[index] = self._combine_probes(members, basis[indices, index])
        if not any(probe.other_moves for probe in rotated):
            return gradient, hessian
        (gradient, hessian), inverse = self._differentiate_along(rotated), np.linalg.inv(basis)
        return gradient @ inverse, inverse.T @ hessian @ inverse

    def _differentiate_along(self, probes: Sequence[Probe]) -> tuple[Float64Array, Float64Array]:
        scores, weights = self._inputs
        chunk_size = _MAX_BATCH_CELLS // (scores.size + len(scores) * weights.shape[1]) + 1
        moves = [(probe, sign * _POSTERIOR_STEP) for probe in probes for sign in (1, -1)]
        gradients = [np.empty((0, len(probes)))]
        for chunk in batched(moves, chunk_size, strict=False):
            inputs = [base[None].repeat(len(chunk), axis=0) for base in self._inputs]
            for index, (probe, fraction) in enumerate(chunk):
                inputs[probe.input_index][index][:, probe.columns] += fraction * probe.slopes
            gradients.append(_project(self._objective.compute_gradients(*inputs), probes))
        hessian = np.concatenate(gradients)
        hessian = hessian[::2] - hessian[1::2]
        hessian = (hessian + hessian.T) / (4 * _POSTERIOR_STEP)
        hessian += np.diag([probe.curvature for probe in probes])
        for (i, first), (j, second) in combinations(enumerate(probes), 2):
            if first.input_index == second.input_index and {*first.columns} & {*second.columns}:
                pairs = ([*first.get_moves(sign), *second.get_moves(sign)] for sign in (1, -1))
                total = np.vdot(
                    self._counts[first.input_index], sum(map(self._compute_change, pairs))
                )
                hessian[[i, j], [j, i]] += (total - first.curvature - second.curvature) / 2
        return _project([counts[None] for counts in self._counts], probes)[0], hessian

    def require_memory(self, probe_count: int) -> None:
        """Raise `TooLargeError` unless `probe_count` probes and their Hessian fit in memory."""
        size = 8 * probe_count * (4 * probe_count + len(self._inputs[0]))
        require_memory(size, f"the information matrix of {probe_count:,} parameters")


def _project(counts: Sequence[Float64Array], probes: Sequence[Probe]) -> Float64Array:
    """Return the gradients (alternatives, probes) from those by each of the two inputs."""
    result = np.empty((len(probes), len(counts[0])))
    for row, probe in zip(result, probes, strict=True):
        selected = counts[probe.input_index].take(probe.columns, axis=2)
        row[:] = selected.reshape(len(row), -1) @ probe.slopes.ravel()
    return result.T
