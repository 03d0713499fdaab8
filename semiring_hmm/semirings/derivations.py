"""Semirings whose values carry their paths: the best one, and the k best."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cmp_to_key, lru_cache, partial, total_ordering
from itertools import islice
from typing import TYPE_CHECKING, Any

from .._util.markers import END
from .._util.validation import validate_int
from ..compiler.values import values_equal
from ..errors import DivergenceError
from ..semiring import Evaluation, Factor, Label, Semiring
from .basic import MAX_PLUS
from .parts import evaluate_possible, require_semiring, sum_powers

if TYPE_CHECKING:
    from ..trellis import TrellisBase

type Ranking[V] = tuple[Derivation[V], ...]


@total_ordering
class Derivation[V]:
    """Consecutive factors and their product. The derivation of a whole sequence may be a `Path`.

    It points to its two halves, so that joining takes constant time. Derivations sort by
    `log_prob`, best first, and then by their factors.
    """

    __slots__ = ("_contents",)

    def __init__(
        self, value: V, log_prob: float, length: int, parts: tuple[Derivation[V] | Factor, ...] = ()
    ) -> None:
        self._contents = value, log_prob, length, parts

    @property
    def value(self) -> V:
        """The product of the factors, in the base semiring."""
        return self._contents[0]

    @property
    def log_prob(self) -> float:
        """The sum of the factors' log-probabilities; minus infinity if there is no path."""
        return self._contents[1]

    @property
    def length(self) -> int:
        """The number of factors."""
        return self._contents[2]

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The arcs and emissions, in path order."""
        return tuple(self._iterate_factors())

    @property
    def states(self) -> tuple[Label, ...]:
        """The state that emits each symbol."""
        return tuple(factor.state for factor in self.factors if factor.is_emission)

    @property
    def full(self) -> tuple[Label, ...]:
        """Every state entered, without END."""
        return tuple(f.target for f in self.factors if not f.is_emission and f.target is not END)

    def _iterate_factors(self) -> Iterator[Factor]:
        pending = list(reversed(self._contents[3]))
        while pending:
            part = pending.pop()
            if type(part) is Derivation:
                pending += reversed(part._contents[3])
            else:
                yield from (part,) if isinstance(part, Factor) else part.factors

    def get_tie_key(self) -> tuple[int, list[tuple[int, int, int]]]:
        """Return the key of a total order, which makes `plus` commutative when values tie."""
        # As a traceback does, it prefers the lowest state at the last position that differs.
        return self.length, [
            (f.state_index, f.source_index, f.arc_index) for f in reversed(self.factors)
        ]

    def __lt__(self, other: Derivation[V]) -> bool:
        if self.log_prob != other.log_prob:
            return self.log_prob > other.log_prob
        return self.get_tie_key() < other.get_tie_key()

    def __eq__(self, other: object) -> bool:
        if self is other or type(other) is not Derivation:
            return self is other or NotImplemented
        return (
            self._contents[1:3] == other._contents[1:3]
            and self.get_tie_key() == other.get_tie_key()
        )

    def __hash__(self) -> int:
        return hash(self.full)

    def __reduce__(self) -> tuple[object, ...]:
        return Derivation, (*self._contents[:3], self.factors)

    def __repr__(self) -> str:
        factors = self.factors
        route = (
            self.full
            if all(f.names is not None for f in factors)
            else [(f.arc_index, f.state_index) for f in factors]
        )
        return f"Derivation({' '.join(map(str, route))}; log_prob={self.log_prob:.6g})"


class _DerivationAlgebra[V]:
    """The literal operations on the derivations of a selective base."""

    def __init__(self, combinator: str, base: Semiring[V]) -> None:
        is_extremum = getattr(base, "plus", None) in (max, min)
        require_semiring(combinator, base, *([] if is_extremum else ["selective"]))
        self.base = base
        self.impossible = Derivation(base.zero, -math.inf, 0)
        self.empty = Derivation(base.one, 0.0, 0)

    def compare(self, a: Derivation[V], b: Derivation[V]) -> int:
        if not values_equal(a.value, b.value):
            return -1 if values_equal(self.base.plus(a.value, b.value), a.value) else 1
        keys = (a.length, b.length) if a.length != b.length else (a.get_tie_key(), b.get_tie_key())
        return (keys[0] > keys[1]) - (keys[0] < keys[1])  # type: ignore[operator]

    def choose(self, a: Derivation[V], b: Derivation[V]) -> Derivation[V]:
        return a if a is b or self.compare(a, b) <= 0 else b

    def lift(self, factor: Factor) -> Derivation[V]:
        value = self.base.lift(factor)
        return (
            self.impossible
            if values_equal(value, self.base.zero)
            else Derivation(value, factor.log_prob, 1, (factor,))
        )

    def join(self, a: Derivation[V], b: Derivation[V]) -> Derivation[V]:
        if a.log_prob == -math.inf or b.log_prob == -math.inf:
            return self.impossible
        return Derivation(
            self.base.times(a.value, b.value), a.log_prob + b.log_prob, a.length + b.length, (a, b)
        )


def _find_paths[V](base: Semiring[V], trellis: TrellisBase[Any]) -> list[Derivation[V]]:
    paths = trellis.best_path(base)
    return list(paths) if trellis.is_batch else [paths]


def _rank_paths[V](k: int, base: Semiring[V], trellis: TrellisBase[Any]) -> list[Ranking[V]]:
    return list(map(tuple, trellis.ranked_paths(k, base)))


def _cache_by_arguments[F: Callable[..., Any]](function: F) -> F:
    """Cache the result, so that a small job does not pay to build and analyse its semiring."""
    return lru_cache(32, typed=True)(function)  # type: ignore[return-value]


@_cache_by_arguments
def with_path[V](base: Semiring[V]) -> Semiring[Derivation[V]]:
    """Return the semiring of the best value in `base`, with the path that has it.

    A total is found by one sweep in `base` and a traceback, and is a `Path`. If there is no path,
    it is a `Derivation` whose `log_prob` is minus infinity.

    Args:
        base: A selective semiring.

    Raises:
        ValueError: `base` is not selective.
    """
    algebra = _DerivationAlgebra("with_path", base)
    evaluate = partial(evaluate_possible, partial(_find_paths, base), algebra.impossible)
    return Semiring(
        algebra.impossible, algebra.empty, algebra.choose, algebra.join, algebra.lift,
        selective=True, cancellative=base.cancellative, positional=base.positional,
        evaluation=Evaluation(evaluate),
        name="VITERBI" if base.name == "MAX_PLUS" else f"with_path({base.name})",
    )  # fmt: skip


VITERBI: Semiring[Derivation[float]] = with_path(MAX_PLUS)
"""The most probable path: `with_path(MAX_PLUS)`."""


@_cache_by_arguments
def k_best[V](k: int, base: Semiring[V] = MAX_PLUS) -> Semiring[Ranking[V]]:  # type: ignore[assignment]
    """Return the semiring of the `k` best paths, as a tuple, best first.

    A total is found by one sweep in `base` and `k` tracebacks, and holds a `Path` for each.

    Args:
        k: The most paths to keep.
        base: A selective semiring, which orders them.

    Raises:
        ValueError: `k` is not a positive integer, or `base` is not selective.
    """
    k, algebra = validate_int("k", k), _DerivationAlgebra("k_best", base)

    def keep_best(candidates: Iterable[Derivation[V]]) -> Ranking[V]:
        return tuple(sorted(candidates, key=cmp_to_key(algebra.compare))[:k])

    def plus(a: Ranking[V], b: Ranking[V]) -> Ranking[V]:
        return keep_best(a + b) if a and b else a or b

    def times(a: Ranking[V], b: Ranking[V]) -> Ranking[V]:
        # The pair of ranks (i, j) is dominated by (i + 1) * (j + 1) - 1 others.
        return keep_best(
            algebra.join(x, y) for i, x in enumerate(a) for y in islice(b, k // (i + 1))
        )

    def lift(factor: Factor) -> Ranking[V]:
        derivation = algebra.lift(factor)
        return () if derivation is algebra.impossible else (derivation,)

    def star(cycle: Ranking[V]) -> Ranking[V]:
        if cycle and algebra.compare(cycle[0], algebra.empty) < 0:
            raise DivergenceError("each cycle improves the path")
        return sum_powers(plus, times, one, cycle, k)

    zero: Ranking[V] = ()
    one: Ranking[V] = (algebra.empty,)
    return Semiring(
        zero, one, plus, times, lift, star, positional=base.positional,
        evaluation=Evaluation(partial(evaluate_possible, partial(_rank_paths, k, base), zero)),
        name=f"k_best({k})" if base.name == "MAX_PLUS" else f"k_best({k}, {base.name})",
    )  # fmt: skip
