"""Semirings made of other semirings. Each compiles when its parts do."""

from dataclasses import replace
from typing import Any, overload

from ..compiler.values import values_equal
from ..semiring import Factor, Semiring
from .parts import get_star, inherit_options, require_semiring


@overload
def product[A, B](a: Semiring[A], b: Semiring[B], /) -> Semiring[tuple[A, B]]: ...
@overload
def product[A, B, C](
    a: Semiring[A], b: Semiring[B], c: Semiring[C], /
) -> Semiring[tuple[A, B, C]]: ...
@overload
def product(*parts: Semiring[Any]) -> Semiring[tuple[Any, ...]]: ...
def product(*parts: Semiring[Any]) -> Semiring[Any]:
    """Return the semiring that computes several totals in one pass.

    Args:
        *parts: The semirings. A value is a tuple with an item for each.

    Raises:
        ValueError: `parts` is empty, or an item is not a semiring.
    """
    if not parts:
        raise ValueError("parts is empty; expected at least one semiring")
    for part in parts:
        require_semiring("product", part)
    sums, products, lifts, stars = zip(
        *((p.plus, p.times, p.lift, get_star(p)) for p in parts), strict=True
    )
    return Semiring(
        tuple(part.zero for part in parts),
        tuple(part.one for part in parts),
        lambda a, b: tuple(plus(x, y) for plus, x, y in zip(sums, a, b, strict=True)),
        lambda a, b: tuple(times(x, y) for times, x, y in zip(products, a, b, strict=True)),
        lambda factor: tuple(lift(factor) for lift in lifts),
        lambda a: tuple(star(item) for star, item in zip(stars, a, strict=True)),
        **inherit_options("product", *parts),
    )


def lexicographic[A, B](first: Semiring[A], second: Semiring[B]) -> Semiring[tuple[A, B]]:
    """Return the semiring of the best value in `first`, and its paths' total in `second`.

    Args:
        first: A selective, cancellative semiring.
        second: Any semiring. If it is selective and cancellative, so is the result, and a factor
            that either part lifts to zero is impossible.

    Raises:
        ValueError: `first` lacks a property.
    """
    require_semiring("lexicographic", first, "selective", "cancellative")
    require_semiring("lexicographic", second)
    is_ordered = second.selective and second.cancellative
    first_star, second_star = get_star(first), get_star(second)

    def plus(a: tuple[A, B], b: tuple[A, B]) -> tuple[A, B]:
        best = first.plus(a[0], b[0])
        if values_equal(a[0], b[0]):
            return best, second.plus(a[1], b[1])
        return best, a[1] if values_equal(best, a[0]) else b[1]

    def lift(factor: Factor) -> tuple[A, B]:
        lead, rest = first.lift(factor), second.lift(factor)
        is_zero = values_equal(lead, first.zero) or (is_ordered and values_equal(rest, second.zero))
        return first.zero if is_zero else lead, second.zero if is_zero else rest

    def star(a: tuple[A, B]) -> tuple[A, B]:
        return first_star(a[0]), second_star(a[1]) if values_equal(a[0], first.one) else second.one

    options = inherit_options("lexicographic", first, second)
    options["selective"], options["cancellative"] = second.selective, is_ordered
    return Semiring(
        (first.zero, second.zero),
        (first.one, second.one),
        plus,
        lambda a, b: (first.times(a[0], b[0]), second.times(a[1], b[1])),
        lift,
        star,
        **options,
    )


def opposite[V](base: Semiring[V]) -> Semiring[V]:
    """Return the semiring that multiplies a path's factors from last to first.

    Args:
        base: Any semiring. The operands of its `times` are swapped.

    Raises:
        ValueError: `base` is not a semiring.
    """
    require_semiring("opposite", base)
    times = base.times
    return replace(base, times=lambda a, b: times(b, a), name=f"opposite({base.name})")
