"""Maximum-likelihood parameters from counts, when some are frozen, tied or have a prior."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from .._util.arrays import BoolArray, Float64Array, IntArray


@dataclass(frozen=True, eq=False)
class Rule:
    """The constraints on one array of parameters. Each field has an entry per flat cell."""

    frozen: BoolArray | None = None
    """The cells that keep their values."""
    groups: IntArray | None = None
    """Cells with the same group index are tied. A group is frozen whole or not at all."""
    prior: Float64Array | None = None
    """Dirichlet concentrations."""

    @property
    def is_unconstrained(self) -> bool:
        """Whether no cell is frozen or tied."""
        return self.frozen is None and self.groups is None

    def get_cells(self, cell_count: int) -> tuple[BoolArray, IntArray]:
        """Return the mask of free cells, and the group of each cell."""
        return (
            np.ones(cell_count, bool) if self.frozen is None else ~self.frozen,
            np.arange(cell_count) if self.groups is None else self.groups,
        )

    def count_free(self, cell_count: int) -> int:
        """Return the number of groups that are not frozen."""
        is_free, groups = self.get_cells(cell_count)
        return len(np.unique(groups[is_free]))

    def compute_log_prior(self, probabilities: Float64Array) -> float:
        """Return the log density of the prior at `probabilities`, up to a constant."""
        if self.prior is None:
            return 0.0
        flat = probabilities.ravel()
        return float(np.dot(self.prior[flat > 0] - 1, np.log(flat[flat > 0])))


FREE = Rule()


class Rules(dict[str, Rule]):
    """A `Rule` for each parameter name. A parameter that is not listed is free."""

    def __missing__(self, name: str) -> Rule:
        return FREE

    def strip_prefix(self, prefix: str) -> Rules:
        """Return the rules whose names start with `prefix`, without it."""
        return Rules({n.removeprefix(prefix): r for n, r in self.items() if n.startswith(prefix)})


NO_RULES = Rules()


def estimate_means(
    sums: Float64Array, weights: Float64Array, previous: Float64Array, rule: Rule
) -> Float64Array:
    """Return `sums / weights` per cell or tied group, or `previous` if frozen or without weight."""
    if rule.groups is not None:
        groups = rule.groups.reshape(previous.shape)
        sums, weights = (_sum_by_group(rule.groups, a.ravel())[groups] for a in (sums, weights))
    if rule.frozen is None and np.count_nonzero(weights) == weights.size:
        return sums / weights
    is_updated = weights > 0
    if rule.frozen is not None:
        is_updated &= ~rule.frozen.reshape(previous.shape)
    return np.divide(sums, weights, out=previous.copy(), where=is_updated)


def estimate_distributions(
    counts: Float64Array, previous: Float64Array, rule: Rule, rows: IntArray | None = None
) -> Float64Array:
    """Normalise the rows of a matrix of `counts`, or flat `counts` whose row indices are `rows`.

    Zeros in `previous` stay zero, and a row with no counts keeps its `previous` values.
    """
    if rule.prior is not None:
        counts = np.maximum(counts + (rule.prior.reshape(previous.shape) - 1), 0) * (previous > 0)
    if rule.is_unconstrained:
        totals = np.add.reduce(counts, 1)[:, None] if rows is None else _sum_rows(counts, rows)
        if np.count_nonzero(totals) == totals.size:
            return counts / totals
        return np.divide(counts, totals, out=previous.copy(), where=totals > 0)
    rows = _get_row_indices(previous) if rows is None else rows
    values, (is_free, groups) = previous.flatten(), rule.get_cells(previous.size)
    free_mass = np.maximum(1 - np.bincount(rows, values * ~is_free), 0)
    if (is_free := is_free & (free_mass[rows] > 0)).any():
        values[is_free] = _estimate_tied(
            counts.ravel()[is_free], values[is_free], rows[is_free], groups[is_free], free_mass
        )
    return values.reshape(previous.shape)


def count_probabilities(values: Float64Array, rule: Rule, rows: IntArray | None = None) -> int:
    """Return the free parameters of `estimate_distributions`: groups, less row constraints."""
    rows = _get_row_indices(values) if rows is None else rows
    is_free, groups = rule.get_cells(values.size)
    is_free = is_free & (values.ravel() > 0)
    if rule.groups is None or not is_free.any():
        return int(is_free.sum()) - len(np.unique(rows[is_free]))
    matrix = _make_incidence_matrix(rows[is_free], groups[is_free])
    rank = np.linalg.matrix_rank((matrix @ matrix.T).toarray(), hermitian=True)
    return int(matrix.shape[1] - rank)


def _sum_rows(counts: Float64Array, rows: IntArray) -> Float64Array:
    """Return, for each cell, the sum of its row."""
    if len(rows) < 4096:
        return _sum_by_group(rows, counts).take(rows)
    # The cells of a row are mostly adjacent, and reduceat sums a run several times faster.
    starts = np.append(0, np.flatnonzero(rows[1:] != rows[:-1]) + 1)
    totals = _sum_by_group(rows[starts], np.add.reduceat(counts, starts))
    return np.repeat(totals[rows[starts]], np.diff(starts, append=len(rows)))


def _get_row_indices(matrix: Float64Array) -> IntArray:
    return np.repeat(np.arange(len(matrix)), matrix.shape[1])


def _sum_by_group(groups: IntArray, values: Float64Array) -> Float64Array:
    return np.bincount(groups, values).astype(np.float64, copy=False)


def _make_incidence_matrix(rows: IntArray, groups: IntArray) -> Any:
    """Return a sparse matrix (distinct rows, distinct groups) that counts their common cells."""
    indices = tuple(np.unique(keys, return_inverse=True)[1] for keys in (rows, groups))
    return csr_array((np.ones(len(rows)), indices))


def _estimate_tied(
    counts: Float64Array,
    previous: Float64Array,
    rows: IntArray,
    groups: IntArray,
    free_mass: Float64Array,
) -> Float64Array:
    """Maximise `counts @ log(values)`, where the values of each row sum to its `free_mass`."""
    _, first, groups, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    counts, previous = (np.bincount(groups, a)[groups] / sizes[groups] for a in (counts, previous))
    weights = np.where(np.bincount(rows, counts)[rows] > 0, counts, previous)
    multipliers = np.bincount(rows, weights)[rows] / free_mass[rows]
    values = np.divide(weights, multipliers, out=previous.copy(), where=multipliers > 0)
    # This is the optimum if the rows of each group have equal Lagrange multipliers.
    if np.allclose(multipliers, multipliers[first][groups], rtol=1e-13, atol=0):
        return np.asarray(values[first][groups])
    is_linked = np.isin(rows, rows[sizes[groups] > 1]) & (previous > 0)
    members = np.unique(groups[is_linked], return_inverse=True)[1]
    values[is_linked] = _solve_interior_point(
        _make_incidence_matrix(rows[is_linked], members),
        _sum_by_group(members, counts[is_linked]),
        _sum_by_group(members, previous[is_linked]),
        free_mass[np.unique(rows[is_linked])],
    )[members]
    return np.asarray(values)


def _solve_interior_point(
    incidence: Any, counts: Float64Array, previous: Float64Array, row_sums: Float64Array
) -> Float64Array:
    """Solve `incidence @ values = row_sums` and `values * duals = counts` by Newton's method.

    A vanishing barrier term, weighted by `previous`, decides what `counts` leaves undetermined.
    """
    counts = counts / max(counts.sum(), np.finfo(float).tiny)
    values, duals, barrier = np.full(len(previous), 0.5), incidence.sum(axis=0), 1.0
    for _ in range(300):
        targets = (counts + barrier * previous) / duals
        hessian = ((incidence * (values / duals)) @ incidence.T).toarray()
        scales = np.diag(hessian) ** -0.5
        residuals = (incidence @ targets - row_sums) * scales
        solution = np.linalg.lstsq(hessian * np.outer(scales, scales), residuals, rcond=1e-15)[0]
        dual_step = incidence.T @ (solution * scales)
        step = targets - values - values / duals * dual_step
        max_decrease = max(-(step / values).min(), -(dual_step / duals).min())
        step_size = 1.0 if max_decrease < 0.95 else 0.95 / max_decrease
        values, duals = values + step_size * step, duals + step_size * dual_step
        if step_size == 1:
            if barrier < 1e-13 and np.abs(step).max() < 1e-12:
                break
            barrier = max(barrier / 10, 1e-14)
    if not np.abs(incidence @ values - row_sums).max() < 1e-9:
        raise ValueError("tied is infeasible: no tied probabilities sum to one in every row")
    return values
