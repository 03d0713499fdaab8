"""The free semiring, whose values are the paths themselves.

Every other semiring is an image of it. So an algorithm that is right here is right in all of them.
"""

import math
from collections import Counter
from typing import NamedTuple

from .._util.markers import END
from .._util.validation import validate_int
from ..errors import DivergenceError, TooLargeError
from ..semiring import Factor, Label, Semiring

MAX_PATHS = 1_000_000
"""The most paths that one value may hold."""


class Step(NamedTuple):
    """What distinguishes a factor: an arc into `state`, or an emission from it."""

    state: Label
    """The arc's target, or the state that emits."""
    arc_index: int
    """As in `Factor`."""
    symbol_index: int
    """As in `Factor`."""
    log_prob: float
    """As in `Factor`."""

    @property
    def is_emission(self) -> bool:
        """False for an arc."""
        return self.arc_index < 0


class Word(tuple[Step, ...]):
    """The steps of a path, or of a part of one."""

    __slots__ = ()

    @property
    def states(self) -> tuple[Label, ...]:
        """The state that emits each symbol."""
        return tuple(step.state for step in self if step.is_emission)

    @property
    def full(self) -> tuple[Label, ...]:
        """Every state entered, without END."""
        return tuple(s.state for s in self if not s.is_emission and s.state is not END)

    @property
    def log_prob(self) -> float:
        """The sum of the steps' log-probabilities."""
        return math.fsum(step.log_prob for step in self)

    def __repr__(self) -> str:
        steps = (f"#{s.symbol_index}" if s.is_emission else f">{s.state}" for s in self)
        return f"Word({' '.join(steps)})"


def all_paths(max_factors: int | None = None) -> Semiring[Counter[Word]]:
    """Return the free semiring, whose total is a `Counter` with a `Word` for each path.

    Args:
        max_factors: Paths of more factors are dropped. It is needed on silent cycles.

    Raises:
        ValueError: `max_factors` is not a non-negative integer.
    """
    limit = math.inf if max_factors is None else validate_int("max_factors", max_factors, 0)
    one = Counter([Word()])

    def plus(a: Counter[Word], b: Counter[Word]) -> Counter[Word]:
        return _check_path_count(a + b) if a and b else a or b

    def times(a: Counter[Word], b: Counter[Word]) -> Counter[Word]:
        joined: Counter[Word] = Counter()
        for left, m in a.items():
            for right, n in b.items():
                if len(left) + len(right) <= limit:
                    joined[Word(left + right)] += m * n
            _check_path_count(joined)
        return joined

    def lift(factor: Factor) -> Counter[Word]:
        state = factor.state if factor.is_emission else factor.target
        step = Step(state, factor.arc_index, factor.symbol_index, factor.log_prob)
        return Counter([Word([step])] if limit else [])

    def star(a: Counter[Word]) -> Counter[Word]:
        if a and (max_factors is None or Word() in a):
            raise DivergenceError("there are infinitely many paths; use all_paths(max_factors)")
        total = power = one
        while power := times(power, a):
            total = plus(total, power)
        return total

    name = "ALL_PATHS" if max_factors is None else f"all_paths({max_factors})"
    return Semiring(Counter(), one, plus, times, lift, star, name=name)


def _check_path_count(words: Counter[Word]) -> Counter[Word]:
    if len(words) > MAX_PATHS:
        raise TooLargeError(f"there are over {MAX_PATHS:,} paths; use COUNT or k_best")
    return words


ALL_PATHS = all_paths()
"""Every path. On a silent cycle, where they are infinitely many, use `all_paths(max_factors)`."""
