"""What the combinators need to know about the semirings that they are given."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..compiler.values import values_equal
from ..errors import DivergenceError, NoPathError
from ..semiring import Semiring, SemiringOptions

if TYPE_CHECKING:
    from ..trellis import TrellisBase

_CONSEQUENCES = {
    "selective": "its plus does not choose between values, so they have no order",
    "cancellative": "its times can turn a better and a worse value into a tie, "
    "which breaks distributivity",
}


def require_semiring(combinator: str, part: Semiring[Any], *properties: str) -> None:
    """Raise `ValueError` unless `part` is a semiring that declares all of `properties`."""
    if not isinstance(part, Semiring):
        raise ValueError(f"an argument of {combinator} is {part!r}; expected a Semiring")
    for name in properties:
        if not getattr(part, name):
            raise ValueError(
                f"{combinator} needs a {name} semiring, and {part!r} does not declare "
                f"{name}=True: without it, {_CONSEQUENCES[name]}"
            )


def inherit_options(combinator: str, *parts: Semiring[Any]) -> SemiringOptions[Any]:
    """Return the options that every combination inherits from its parts."""
    routes = {part.route for part in parts}
    return {
        "commutative": all(part.commutative for part in parts),
        "positional": any(part.positional for part in parts),
        "route": "uncompiled" if "uncompiled" in routes else min(routes),
        "name": f"{combinator}({', '.join(part.name for part in parts)})",
    }


def evaluate_possible[V](
    evaluate: Callable[[TrellisBase[Any]], list[V]], zero: V, trellis: TrellisBase[Any]
) -> list[V]:
    """Return `evaluate(trellis)`, with `zero` for a sequence that has no path."""
    try:
        return evaluate(trellis)
    except NoPathError:
        if not trellis.is_batch:
            return [zero]
    return [evaluate_possible(evaluate, zero, sequence)[0] for sequence in trellis.sequences]


def get_star[V](part: Semiring[V]) -> Callable[[V], V]:
    """Return the `star` of `part`, or else one that is defined where `one + value == one`."""
    if part.star is not None:
        return part.star
    plus, one = part.plus, part.one
    reason = "each cycle improves the path" if part.selective else f"{part!r} has no star"

    def star(value: V) -> V:
        if not values_equal(plus(one, value), one):
            raise DivergenceError(reason)
        return one

    return star


def sum_powers[V](
    plus: Callable[[V, V], V], times: Callable[[V, V], V], one: V, value: V, term_count: int
) -> V:
    """Return `one + value + value**2 + ...`, to at least `term_count` terms."""
    series = one
    for doubling in range((term_count - 1).bit_length()):  # (1 + a)(1 + a^2)(1 + a^4)...
        value = times(value, value) if doubling else value
        series = times(series, plus(one, value))
    return series
