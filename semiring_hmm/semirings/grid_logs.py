"""Logarithms of integers on a grid, such that equal products have exactly equal sums."""

import math

import numpy as np

from .._util.arrays import Float64Array, make_read_only
from .ties import GRID_STEPS, MAX_TERM


def _compute_grid_logs() -> Float64Array:
    """Return, for each integer, the sum of the rounded logarithms of its prime factors."""
    rest, steps = np.maximum(np.arange(MAX_TERM + 1), 1), np.zeros(MAX_TERM + 1)
    for prime in range(2, math.isqrt(MAX_TERM) + 1):
        if rest[prime] == prime:
            power = 1
            while (power := power * prime) <= MAX_TERM:
                rest[power::power] //= prime
                steps[power::power] += round(math.log(prime) * GRID_STEPS)
    return make_read_only((steps + np.rint(np.log(rest) * GRID_STEPS)) / GRID_STEPS)


GRID_LOGS = _compute_grid_logs()
