"""The best score, with the number of paths that have it."""

import math
from typing import NamedTuple

import numpy as np

from .._util.numerics import exp
from ..errors import DivergenceError
from ..semiring import Factor, Semiring
lazy from .grid_logs import GRID_LOGS

GRID_STEPS = 2.0**30
"""Grid steps in a nat. Sums on this grid are exact down to a log-probability of -2**23."""
MAX_TERM = 100_000
"""The largest numerator or denominator that is recognised in a float."""
_MAX_CONVERGENTS = 26
"""Denominators grow at least as the Fibonacci numbers do. A constant bound lets `lift` compile."""


class Ties(NamedTuple):
    """A value of `BEST_WITH_TIES`."""

    log_prob: float
    """That of the best path."""
    paths: float
    """How many paths have it: exact up to 2**53; infinite beyond the range of floats."""
    rank: float
    """The score on a grid, where no rounding can separate two tied paths."""


def _compute_rank(log_prob: float) -> float:
    """Find a simple fraction by its continued fraction, so that 0.1 * 0.6 ties with 0.2 * 0.3."""
    prob = rest = exp(min(log_prob, 20.0))
    numerator, denominator, last_numerator, last_denominator = 1.0, 0.0, 0.0, 1.0
    for _ in range(_MAX_CONVERGENTS):
        whole = float(np.floor(rest))
        numerator, last_numerator = whole * numerator + last_numerator, numerator
        denominator, last_denominator = whole * denominator + last_denominator, denominator
        if max(numerator, denominator) > MAX_TERM:
            break
        if abs(prob * denominator - numerator) < 1e-14 * numerator:
            return float(GRID_LOGS[int(numerator)] - GRID_LOGS[int(denominator)])
        rest = 1 / max(rest - whole, 1e-300)
    return float(np.rint(log_prob * GRID_STEPS)) / GRID_STEPS


def _plus(a: Ties, b: Ties) -> Ties:
    if a.rank == b.rank:
        return Ties(max(a.log_prob, b.log_prob), a.paths + b.paths, a.rank)
    return a if a.rank > b.rank else b


def _times(a: Ties, b: Ties) -> Ties:
    rank = a.rank + b.rank
    return Ties(a.log_prob + b.log_prob, a.paths * b.paths if rank > -math.inf else 0.0, rank)


def _lift(factor: Factor) -> Ties:
    return Ties(factor.log_prob, 1.0, _compute_rank(factor.log_prob))


def _star(a: Ties) -> Ties:
    if a.rank > 0:
        raise DivergenceError("each cycle improves the path")
    return Ties(0.0, math.inf if a.rank == 0 else 1.0, 0.0)


BEST_WITH_TIES: Semiring[Ties] = Semiring(
    Ties(-math.inf, 0.0, -math.inf), Ties(0.0, 1.0, 0.0), _plus, _times, _lift, _star,
    commutative=True, name="BEST_WITH_TIES",
)  # fmt: skip
"""The best log-probability and how many paths have it, to about 1e-9 nats a factor.

For a model of Fractions, `lexicographic(MAX_TIMES, COUNT)` is exact.
"""
