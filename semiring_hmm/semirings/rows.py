"""Values that are a fixed number of a base semiring's values: polynomials, and the k best."""

import math
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import numpy as np

from .._util.validation import validate_int
from ..compiler.values import values_equal
from ..errors import DivergenceError
from ..semiring import Factor, Scaling, Semiring
from .parts import get_star, inherit_options, require_semiring, sum_powers

MAX_TUPLE_LENGTH = 16
"""Longer rows are NumPy vectors if the base's values are floats."""

type Row = Any
"""A tuple of values of the base, or a NumPy vector of more than 16 floats."""
type _RowBuilder = Callable[[Iterable[Any]], Row]


def _choose_row_builder[V](base: Semiring[V], size: int) -> _RowBuilder:
    return np.array if size > MAX_TUPLE_LENGTH and isinstance(base.one, float) else tuple


def _make_unit_row[V](
    base: Semiring[V], make_row: _RowBuilder, size: int, value: V, index: int
) -> Row:
    """Return a row that is zero except at `index`."""
    # Multiplying gives the zero the value's type, where the base writes it as the integer 0.
    zero = base.times(value, base.zero)
    return make_row([value if i == index else zero for i in range(size)])


def polynomial[V](base: Semiring[V], count: Callable[[Factor], int], degree: int) -> Semiring[Row]:
    """Return the semiring of the distribution of a count along the path.

    Args:
        base: The semiring of the coefficients.
        count: Gives a bool or a non-negative integer for each factor.
        degree: The highest count that is distinguished.

    Returns:
        A semiring of `degree + 1` values of `base`. Item `n` is the total of the paths whose counts
        sum to `n`, and the last item is that of `degree` or more.

    Raises:
        ValueError: `base` is not a semiring, or `degree` is not a non-negative integer.
    """
    require_semiring("polynomial", base)
    add, multiply, lift_base, zero = base.plus, base.times, base.lift, base.zero
    base_star, size = get_star(base), validate_int("degree", degree, 0) + 1
    make_row = _choose_row_builder(base, size)
    make_unit = partial(_make_unit_row, base, make_row, size)

    def plus(a: Row, b: Row) -> Row:
        return make_row([add(a[index], b[index]) for index in range(size)])

    def times(a: Row, b: Row) -> Row:
        # tails[n] is the sum of the last n + 1 items, all of which overflow into the last.
        tails = [a[size - 1]]
        for index in range(size - 2, -1, -1):
            tails.append(add(tails[-1], a[index]))
        items = [multiply(a[index], b[0]) for index in range(size)]
        for power in range(1, size):
            if not values_equal(b[power], zero):
                for index in range(power, size - 1):
                    items[index] = add(items[index], multiply(a[index - power], b[power]))
                items[-1] = add(items[-1], multiply(tails[power], b[power]))
        return make_row(items)

    def lift(factor: Factor) -> Row:
        power = count(factor)
        if power < 0 or power != int(power):
            raise ValueError(f"count(factor) is {power!r}; expected a non-negative integer")
        return make_unit(lift_base(factor), min(int(power), size - 1))

    def star(a: Row) -> Row:
        # Solves s = 1 + s * a from the lowest term up. Only the last term depends on all of a.
        series = make_unit(zero, 0)
        for power in range(size):
            diagonal = a[0] if power < size - 1 else reduce(add, a)
            constant = times(series, a)[power] if power else base.one
            if not values_equal(constant, zero):
                series = plus(series, make_unit(multiply(constant, base_star(diagonal)), power))
        return series

    options = inherit_options("polynomial", base)
    if base.scaling is not None:
        magnitude, rescale = base.scaling
        options["scaling"] = Scaling(
            lambda a: sum(magnitude(x) for x in a),
            lambda a, c: make_row([rescale(x, c) for x in a]),
        )
    return Semiring(make_unit(zero, 0), make_unit(base.one, 0), plus, times, lift, star, **options)


def _list_bitonic_comparisons(size: int) -> tuple[tuple[int, int], ...]:
    """Return the pairs of indices that sort a list which gets worse and then better, best first."""
    # The list is padded in front to a power of two, with best values that never move.
    levels = (size - 1).bit_length()
    padding = (1 << levels) - size
    distances = [1 << level for level in reversed(range(levels))]
    return tuple((i, i + d) for d in distances for i in range(size) if not (i + padding) & d)


def k_best_over[V](base: Semiring[V], k: int) -> Semiring[Row]:
    """Return the semiring of the values of the `k` best paths, without the paths.

    Args:
        base: A selective, cancellative semiring.
        k: The number of values to keep.

    Returns:
        A semiring of `k` values of `base`, best first and padded with its zero.

    Raises:
        ValueError: `base` lacks a property, or `k` is not a positive integer.
    """
    require_semiring("k_best_over", base, "selective", "cancellative")
    k = validate_int("k", k)
    choose, multiply, lift_base = base.plus, base.times, base.lift
    make_row = _choose_row_builder(base, k)
    make_unit = partial(_make_unit_row, base, make_row, k)
    zero, one = make_unit(base.zero, 0), make_unit(base.one, 0)

    comparisons, diagonal_length = _list_bitonic_comparisons(k), math.isqrt(k)

    def merge(a: list[V], b: list[V]) -> list[V]:
        """Return the `k` best of two sorted lists. A fixed network of comparisons compiles."""
        items = [choose(x, b[k - 1 - i]) if k - i <= len(b) else x for i, x in enumerate(a)]
        for i, j in comparisons:
            best = choose(items[i], items[j])
            items[i], items[j] = best, items[j] if values_equal(best, items[i]) else items[i]
        return items

    def plus(a: Row, b: Row) -> Row:
        return make_row(merge(list(a), list(b)))

    def times(a: Row, b: Row) -> Row:
        # The pair of ranks (i, j) is dominated by (i + 1) * (j + 1) - 1 others.
        items = [multiply(x, b[0]) for x in a]
        for rank in range(diagonal_length):
            stop = k // (rank + 1)
            if rank + 1 < stop and not values_equal(b[rank + 1], base.zero):
                items = merge(items, [multiply(a[rank], b[j]) for j in range(rank + 1, stop)])
            if rank and not values_equal(b[rank], base.zero):
                items = merge(items, [multiply(a[i], b[rank]) for i in range(rank, stop)])
        return make_row(items)

    def star(a: Row) -> Row:
        if not values_equal(choose(base.one, a[0]), base.one):
            raise DivergenceError("each cycle improves the path")
        return sum_powers(plus, times, one, a, k)

    options = inherit_options("k_best_over", base)
    options["name"] = f"k_best_over({base.name}, {k})"
    return Semiring(zero, one, plus, times, lambda f: make_unit(lift_base(f), 0), star, **options)
