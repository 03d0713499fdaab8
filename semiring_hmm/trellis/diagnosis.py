"""Explains why a sequence has no path."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..engine import Plan, Problem
from ..semiring import Semiring
from ..semirings import MAX_PLUS


def explain_zero_total(
    problem: Problem, symbols: Sequence[Any] | None, semiring: Semiring[Any]
) -> tuple[str, int]:
    """Return a message and the first unreachable position, for a sequence whose total is zero."""
    plan, length = Plan(problem.to_host(), MAX_PLUS), len(problem.scores)
    state, _ = plan.advance_stream(plan.open_stream())
    is_constrained = problem.allowed is not None or problem.topology.base_state_indices is not None
    subject = "no path that meets the constraints" if is_constrained else "no path"
    if (position := state.zero_position) is not None:
        if problem.allowed is not None and not problem.allowed[position].any():
            return f"no state is both allowed and possible at position {position}", position
        symbol = "" if symbols is None else f" ({symbols[position]!r})"
        return f"{subject} can emit the symbol at position {position}{symbol}", position
    if state.close()[1].get_logs()[0] == -np.inf:
        return f"{subject} can reach END at position {length}, after the last symbol", length
    return f"paths exist, but their total at position {length} is zero in {semiring!r}", length
