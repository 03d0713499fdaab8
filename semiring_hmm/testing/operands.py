"""Draws a semiring's values as a trellis produces them: through `lift`, `plus` and `times`."""

import math
from copy import deepcopy
from functools import cache
from typing import Any

from .._util.markers import END, START
from ..models.hmm import HMM
from ..semiring import Factor, Semiring
from ..trellis import Trellis
from ._hypothesis import st
from .enumeration import list_factors
from .rounding import round_to_grid

# Powers of (2, 3). Their products and, on a grid, the sums of their logs are exact, so paths tie.
_POWERS = [(-1, 0), (-2, 0), (0, 0), (-2, 1), (-3, 0), (-3, 1), (-10, 0), (-15, 1), (-30, 0)]


def get_factor_pool(trellis: Trellis | None) -> list[Factor]:
    """Return the factors of `trellis`, or by default those of a small model with varied weights."""
    if trellis is None:
        return _build_default_factors()
    if not isinstance(trellis, Trellis):
        raise ValueError(f"trellis must be a Trellis, not {trellis!r}")
    factors = {factor[2:9]: factor for factor in list_factors(trellis)}.values()
    if not factors:
        raise ValueError("trellis has no factors; expected at least one to draw values from")
    return [factor._replace(log_prob=round_to_grid(factor.log_prob)) for factor in factors]


@cache
def _build_default_factors() -> list[Factor]:
    row = {"A": 0.25, "B": 0.25, "s0": 0.25, END: 0.25}
    model = HMM(
        {START: {"A": 0.5, "B": 0.5}, "A": row, "B": row, "s0": {"A": 0.5, "B": 0.5}},
        {state: {"x": 0.5, "y": 0.5} for state in "AB"},
    )
    log_2, log_3 = round_to_grid(math.log(2)), round_to_grid(math.log(3))
    return [
        factor._replace(prob=2.0**twos * 3**threes, log_prob=twos * log_2 + threes * log_3 + 0.0)
        for twos, threes in _POWERS
        for factor in get_factor_pool(model.trellis("xy"))
    ]


def lift_factor(semiring: Semiring[Any], factor: Factor) -> Any:
    try:
        return semiring.lift(factor)
    except LookupError as error:
        raise ValueError(
            f"the lift of {semiring!r} failed on {factor!r}; if it is written for one model, "
            "pass trellis= to draw factors from that model"
        ) from error


def values_of[V](semiring: Semiring[V], trellis: Trellis | None = None) -> st.SearchStrategy[V]:
    """Draw sums and products of zero, one and lifted factors.

    Args:
        semiring: The semiring.
        trellis: The source of the factors, for a lift that is written for one model.

    Returns:
        A strategy of the semiring's values.

    Raises:
        ValueError: `trellis` is not a `Trellis`, or has no factors.
    """
    return expression_trees(trellis).map(lambda tree: evaluate_expression(semiring, tree))


def expression_trees(trellis: Trellis | None) -> st.SearchStrategy[Any]:
    """An expression tree is a factor, "zero", "one", or [operation name, tree, tree]."""
    leaves = st.sampled_from(["zero", "one", *get_factor_pool(trellis)])

    def combine(parts: st.SearchStrategy[Any]) -> st.SearchStrategy[Any]:
        return st.tuples(st.sampled_from(["times", "plus"]), parts, parts).map(list)

    return st.one_of(leaves, combine(leaves), combine(leaves | combine(leaves)))


def evaluate_expression(semiring: Semiring[Any], tree: Any) -> Any:
    """Return the value of `tree`. It never aliases zero or one, which a fault could corrupt."""
    if isinstance(tree, list):
        operation, *operands = tree
        return getattr(semiring, operation)(
            *(evaluate_expression(semiring, part) for part in operands)
        )
    return deepcopy(
        getattr(semiring, tree) if isinstance(tree, str) else lift_factor(semiring, tree)
    )
