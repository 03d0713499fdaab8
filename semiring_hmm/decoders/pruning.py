"""Branch and bound over prefixes: what the searches for a labelling and a CTC output share."""

from collections.abc import Callable
from typing import NamedTuple

from .._util.validation import validate_int
from ..errors import TooLargeError

DEFAULT_BUDGET = 1000
ROUNDING_TOLERANCE = 1e-12
"""Log-probabilities this close are equal, so that ties parted by rounding still prune."""

_FIRST_WIDTH = 8


class Candidate[T](NamedTuple):
    """A complete solution, with its log-probability."""

    solution: T
    log_prob: float


type BeamSearch[T] = Callable[[Candidate[T], int, bool], tuple[Candidate[T], float]]
"""`search(incumbent, width, stops_on_overflow)` gives the best candidate that it knows, and an
upper bound on the log-probability of any solution that it dropped for lack of width."""


def run_search[T](
    search: BeamSearch[T], incumbent: Candidate[T], width: int | None, budget: int
) -> tuple[Candidate[T], bool]:
    """Return the best candidate found, and whether a better one may exist.

    Without a `width`, a narrow beam comes first. Either it proves its result optimal, or that
    result is the lower bound that prunes a second search, which must drop nothing.
    """
    best, dropped_bound = search(incumbent, width or min(_FIRST_WIDTH, budget), False)
    if dropped_bound <= best.log_prob + ROUNDING_TOLERANCE:
        return best, False
    if width is not None:
        return best, True
    best, dropped_bound = search(best, budget, True)
    if dropped_bound > best.log_prob + ROUNDING_TOLERANCE:
        raise TooLargeError(
            f"the exact search needs more than budget={budget:,} prefixes of one length; "
            "raise budget, or pass width for a beam search"
        )
    return best, False


def validate_limits(width: int | None, budget: int) -> tuple[int | None, int]:
    """Return `width` and `budget` as positive integers, or raise `ValueError`."""
    return None if width is None else validate_int("width", width), validate_int("budget", budget)
