"""The free directions of an array of parameters, under its domain and its constraints."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import qr

from .._util.arrays import BoolArray, Float64Array, IntArray
from ..emissions.estimation import Rule
from ..emissions.parameters import Domain

_MIN_PROBABILITY = 1e-12
"""A probability below this is on its boundary, without a look at the likelihood."""


@dataclass(frozen=True, eq=False)
class ParameterArray:
    """The values of one named parameter, and what constrains them."""

    values: Float64Array
    domain: Domain
    rule: Rule
    is_limited: BoolArray
    """The cells that a floor or a cap holds, in the shape of `values`."""
    rows: IntArray | None = None
    """For a distribution, the row of each flat cell. By default, rows lie along the last axis."""


class Direction(NamedTuple):
    """One free coordinate: `values.flat[cells] += step * slopes`."""

    name: str
    cells: IntArray
    slopes: Float64Array
    distance: float
    """The signed step that reaches the nearest boundary: zero if on it, infinite if it has none."""
    size: float
    """The magnitude of the coordinate."""


def find_directions(name: str, array: ParameterArray) -> Iterator[Direction]:
    """Yield a direction for each free parameter of `array`."""
    values = array.values.ravel()
    is_free, groups = array.rule.get_cells(values.size)
    if array.domain == "covariance":
        groups = np.minimum(groups, groups.reshape(array.values.shape).swapaxes(-1, -2).ravel())
    cells = np.flatnonzero(is_free)
    cells = cells[np.argsort(groups[cells], kind="stable")]
    members = np.split(cells, np.flatnonzero(np.diff(groups[cells])) + 1) if len(cells) else []
    if array.domain == "distribution" and members:
        yield from _find_simplex_directions(name, array, members)
        return
    for cells in members:
        value = float(values[cells[0]])
        distance = -value if array.domain in ("positive", "nonnegative") else np.inf
        if array.domain == "probability":
            distance = -value if value < 0.5 else 1 - value
            distance *= abs(distance) >= _MIN_PROBABILITY
        elif array.domain == "covariance" and _is_diagonal(array, cells[0]):
            distance = -value
        distance = 0.0 if array.is_limited.take(cells).any() else distance
        yield Direction(name, cells, np.ones(len(cells)), distance, abs(value))


def _is_diagonal(array: ParameterArray, cell: int) -> bool:
    *_, row, column = np.unravel_index(cell, array.values.shape)
    return bool(row == column)


def _find_simplex_directions(
    name: str, array: ParameterArray, members: Sequence[IntArray]
) -> Iterator[Direction]:
    """Raise each group of `members`, at the expense of the largest ones, keeping each row's sum."""
    values, rows = array.values.ravel(), array.rows
    rows = np.arange(values.size) // array.values.shape[-1] if rows is None else rows
    columns = np.repeat(np.arange(len(members)), list(map(len, members)))
    incidence = np.zeros((rows.max() + 1, len(members)))
    np.add.at(incidence, (rows[np.concatenate(members)], columns), 1)
    sizes = values[[cells[0] for cells in members]]
    scaled, order = qr(incidence * np.maximum(sizes, _MIN_PROBABILITY), mode="r", pivoting=True)
    rank = np.count_nonzero(abs(scaled.diagonal()) > 1e-2 * _MIN_PROBABILITY)
    basic, others = order[:rank], np.sort(order[rank:])
    compensations = -np.linalg.lstsq(incidence[:, basic], incidence[:, others])[0].round(12)
    for group, slopes in zip(others, compensations.T, strict=True):
        moved = np.append(group, basic[slopes != 0])
        slopes = np.append(1, slopes[slopes != 0])
        cells = [members[index] for index in moved]
        distance = -float(sizes[group]) * (sizes[moved].min() >= _MIN_PROBABILITY)
        slopes = np.repeat(slopes, list(map(len, cells)))
        yield Direction(name, np.concatenate(cells), slopes, distance, float(sizes[moved].min()))
