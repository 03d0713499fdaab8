"""Checks of algebraic laws: of one semiring, and of a map between two."""

from collections.abc import Callable, Collection, Iterable
from copy import deepcopy
from dataclasses import replace
from itertools import count, permutations, product
from typing import Any

from ..semiring import Factor, Semiring
from ..trellis import Trellis
from ._hypothesis import st
from .equations import Checker, Law
from .equivalences import get_name
from .operands import evaluate_expression, expression_trees, get_factor_pool, lift_factor, values_of
from .rounding import REL_TOL, evaluate_exactly, identity
from .search import Evidence, Reporter, search
from .series import Status, outgrows, sum_series
from .values import values_agree

SEMIRING_LAWS = (
    Law("zero is the identity of plus", "plus(zero, a)", "a"),
    Law("zero is the identity of plus", "plus(a, zero)", "a"),
    Law("one is the identity of times", "times(one, a)", "a"),
    Law("one is the identity of times", "times(a, one)", "a"),
    Law("zero annihilates", "times(zero, a)", "zero"),
    Law("zero annihilates", "times(a, zero)", "zero"),
    Law("plus is commutative", "plus(a, b)", "plus(b, a)"),
    Law("plus is associative", "plus(plus(a, b), c)", "plus(a, plus(b, c))"),
    Law("times is associative", "times(times(a, b), c)", "times(a, times(b, c))"),
    Law(
        "times distributes from the left", "times(a, plus(b, c))", "plus(times(a, b), times(a, c))"
    ),
    Law(
        "times distributes from the right", "times(plus(a, b), c)", "plus(times(a, c), times(b, c))"
    ),
)
COMMUTATIVE = Law("commutative=True", "times(a, b)", "times(b, a)")
SELECTIVE = (Law("selective=True", "plus(a, b)", "a"), Law("selective=True", "plus(a, b)", "b"))
CANCELLATIVE = (
    Law("cancellative=True", "times(a, c)", "times(b, c)"),
    Law("cancellative=True", "times(c, a)", "times(c, b)"),
)
STAR_OF_ZERO = Law("star sums the powers", "star(zero)", "one")
STAR_LAWS = (
    Law("star sums the powers", "star(a)", "plus(one, times(a, star(a)))"),
    Law("star sums the powers", "star(a)", "plus(one, times(star(a), a))"),
)
STAR_IS_LEAST = Law("star sums the powers", "star(a)", "one")
SCALING_LAWS = (
    Law("scaling", "rescale(plus(a, b), 0.25)", "plus(rescale(a, 0.25), rescale(b, 0.25))"),
    Law("scaling", "rescale(times(a, b), 0.25)", "times(rescale(a, 0.25), b)"),
    Law("scaling", "rescale(times(a, b), 0.25)", "times(a, rescale(b, 0.25))"),
    Law("scaling", "rescale(rescale(a, 4), 0.25)", "a"),
    Law("scaling", "magnitude(rescale(a, 4))", "4 * abs(magnitude(a))", compares_values=False),
    Law("scaling", "magnitude(a) == 0", "a_is_zero", compares_values=False),
)
PROPORTIONAL = Law("scaling", "lift(halved_factor)", "rescale(lift(factor), 0.5)")


_PRESERVES_CONSTANTS = (
    Law("zero maps to zero", "h(zero)", "target_zero"),
    Law("one maps to one", "h(one)", "target_one"),
)
_PRESERVES_LIFT = Law("it commutes with lift", "h(lift(factor))", "target_lift(factor)")
_PRESERVES_OPERATIONS = (
    Law("it commutes with plus", "h(plus(a, b))", "target_plus(h(a), h(b))"),
    Law("it commutes with times", "h(times(a, b))", "target_times(h(a), h(b))"),
)
_PRESERVES_STAR = Law("it commutes with star", "h(star(a))", "target_star(h(a))")
_CRITERION = "no operand is zero"
_MAX_SERIES_CHECKS = 16
"""How many drawn values have their `star` compared with partial sums, which is slow."""


def check_laws[V](
    semiring: Semiring[V],
    values: st.SearchStrategy[V] | None = None,
    *,
    trellis: Trellis | None = None,
    key: Callable[[V], object] = identity,
    examples: int = 100,
    seed: int = 0,
    report: Reporter = None,
) -> None:
    """Check the semiring laws, `star`, and each property that the semiring declares.

    Args:
        semiring: The semiring to check.
        values: A strategy of operands. By default they are built by `lift`, `plus` and `times`.
        trellis: The source of the factors, for a lift that is written for one model.
        key: Maps each value to what is compared, for values with several representations.
        examples: The number of triples of operands to draw.
        seed: The seed of the search.
        report: Called with a `Report` if the check passes, as in `report=print`.

    Raises:
        Counterexample: A law or a declared property fails.
        ValueError: `semiring` is not a `Semiring`, or its values cannot be compared.
    """
    if not isinstance(semiring, Semiring):
        raise ValueError(f"semiring must be a Semiring, not {semiring!r}")
    checker = Checker(repr(semiring), get_operations(semiring), key)
    constants = deepcopy([semiring.zero, semiring.one])
    if not checker.are_equal(constants[1], semiring.one):
        raise ValueError(f"a copy of one, {semiring.one!r}, is not equal to it; pass key=")

    samples, wide_range = [], []
    if values is None:
        factors = get_factor_pool(trellis)
        for factor in factors:
            _check_lift(semiring, checker, factor, constants)
        # Adjacent factors have equal weights; the others differ.
        indices = sorted({0, 1, len(factors) // 8, len(factors) // 3} & set(range(len(factors))))
        samples = [lift_factor(semiring, factors[index]) for index in indices]
        # Operands of very different magnitudes expose cutoffs and floors.
        ranked = sorted({factor.prob: factor for factor in factors}.items())
        wide_range = [lift_factor(semiring, factor) for _, factor in (*ranked[:2], ranked[-1])]
    # Faults at zero, one and ties are checked exhaustively, not left to chance.
    _check_triples(semiring, checker, list(product([*constants, *samples], repeat=3)))
    if wide_range:
        wide_range.append(semiring.times(wide_range[0], wide_range[0]))
        _check_triples(semiring, checker, list(permutations(wide_range, 3)))
    if semiring.star is not None:
        checker.require(STAR_OF_ZERO, {})
        sums = [semiring.plus(a, constants[1]) for a in samples] if values is None else []
        for a in (*constants, *samples, *sums):
            _check_series(semiring, checker, a)
    call_counter = count()

    def check(triple: tuple[Any, ...]) -> Evidence:
        if values is None:
            triple = tuple(evaluate_expression(semiring, tree) for tree in triple)
        _check_triples(semiring, checker, [triple])
        if semiring.star is not None and next(call_counter) < _MAX_SERIES_CHECKS:
            _check_series(semiring, checker, triple[0])
        return _assess_operands(checker, triple, constants[0])

    operands = expression_trees(trellis) if values is None else values | st.sampled_from(constants)
    search(
        st.tuples(operands, operands, operands),
        check,
        subject=checker.subject,
        criterion=_CRITERION,
        examples=examples,
        seed=seed,
        report=report,
    )


def check_homomorphism[V, W](
    mapping: Callable[[V], W],
    source: Semiring[V],
    target: Semiring[W],
    values: st.SearchStrategy[V] | None = None,
    *,
    trellis: Trellis | None = None,
    lift: bool = True,
    key: Callable[[W], object] = identity,
    examples: int = 100,
    seed: int = 0,
    report: Reporter = None,
) -> None:
    """Check that a map preserves zero, one, `plus`, `times`, `star` and `lift`.

    If it does, `mapping(trellis.total(source)) == trellis.total(target)` on every trellis.

    Args:
        mapping: A function from the values of `source` to those of `target`.
        source: The domain.
        target: The codomain.
        values: A strategy of values of `source`. By default, `values_of(source, trellis)`.
        trellis: The source of the factors, for a lift that is written for one model.
        lift: Whether `mapping` must commute with `lift`.
        key: Maps each value of `target` to what is compared.
        examples: The number of pairs of operands to draw.
        seed: The seed of the search.
        report: Called with a `Report` if the check passes, as in `report=print`.

    Raises:
        Counterexample: An operation is not preserved.
    """
    names = {"h": mapping, **get_operations(source), **get_operations(target, "target_")}
    checker = Checker(f"h = {get_name(mapping)}, from {source!r} to {target!r},", names, key)
    for law in _PRESERVES_CONSTANTS:
        checker.require(law, {})
    for factor in get_factor_pool(trellis) if lift else ():
        # A factor's log is rounded to a grid, so it matches its probability only to 1e-10.
        sides = checker.evaluate(_PRESERVES_LIFT, {"factor": factor})
        if sides and not values_agree(*sides, REL_TOL):
            raise checker.build_violation(_PRESERVES_LIFT, {"factor": factor})

    def check(pair: tuple[V, V]) -> Evidence:
        a, b = pair
        has_stars = has_star(source, a) and has_star(target, mapping(a))
        for law in _PRESERVES_OPERATIONS + (_PRESERVES_STAR,) * has_stars:
            checker.require(law, {"a": a, "b": b})
        return _assess_operands(replace(checker, key=identity), pair, source.zero)

    values = values_of(source, trellis) if values is None else values
    search(
        st.tuples(values, values),
        check,
        subject=checker.subject.rstrip(","),
        criterion=_CRITERION,
        examples=examples,
        seed=seed,
        report=report,
    )


def _assess_operands(checker: Checker, operands: tuple[Any, ...], zero: Any) -> Evidence:
    return Evidence(not any(checker.are_equal(a, zero) for a in operands))


def get_operations(semiring: Semiring[Any], prefix: str = "") -> dict[str, Any]:
    """Return the constants and operations that a law can use, by name."""
    names = {n: getattr(semiring, n) for n in ("zero", "one", "plus", "times", "lift", "star")}
    names |= semiring.scaling._asdict() if semiring.scaling else {}
    return {prefix + name: value for name, value in names.items()}


def _check_lift(
    semiring: Semiring[Any], checker: Checker, factor: Factor, constants: list[Any]
) -> None:
    lift_factor(semiring, factor)
    for name, before in zip(("zero", "one"), constants, strict=True):
        if not checker.are_equal(after := getattr(semiring, name), before):
            sides = {f"{name} before lift(factor)": before, f"{name} after it": after}
            raise checker.build_failure("operands are unchanged", {"factor": factor}, sides)
    if semiring.scaling is not None:
        halved = factor._replace(prob=factor.prob / 2)
        checker.require(PROPORTIONAL, {"factor": factor, "halved_factor": halved})


def _check_triples(
    semiring: Semiring[Any], checker: Checker, triples: list[tuple[Any, ...]]
) -> None:
    """Check law by law, the most basic first, so that the reported one is the root cause."""
    cases = [dict(zip("abc", triple, strict=True)) for triple in triples]

    def select_distinct(names: Collection[str]) -> Iterable[dict[str, Any]]:
        return {tuple(id(case[n]) for n in "abc" if n in names): case for case in cases}.values()

    for case in select_distinct("ab"):
        _check_unchanged(semiring, checker, case["a"], case["b"])
    for case in cases if semiring.scaling is not None else ():
        case["a_is_zero"] = checker.are_equal(case["a"], semiring.zero)
    laws = SEMIRING_LAWS + (COMMUTATIVE,) * semiring.commutative
    for law in laws + SCALING_LAWS * (semiring.scaling is not None):
        for case in select_distinct(law.code.co_names):
            checker.require(law, case)
    for case in select_distinct("a"):
        _check_star(semiring, checker, case["a"])
    for case in select_distinct("abc" if semiring.cancellative else "ab"):
        _check_order(semiring, checker, case)


def _check_star(semiring: Semiring[Any], checker: Checker, a: Any) -> None:
    if has_star(semiring, a):
        # The fixed-point equations can also have larger solutions, such as infinity.
        is_absorbed = semiring.selective and checker.are_equal(
            semiring.plus(semiring.one, a), semiring.one
        )
        for law in STAR_LAWS + (STAR_IS_LEAST,) * is_absorbed:
            checker.require(law, {"a": a})


def _check_series(semiring: Semiring[Any], checker: Checker, a: Any) -> None:
    """Check `star(a)` against partial sums: `1 / (1 - a)` is a fixed point even for `a > 1`."""
    assert semiring.star is not None
    has_value = has_star(semiring, a)
    status, [[partial_sum]] = sum_series(semiring, [[deepcopy(a)]], divergence=has_value)
    actual = semiring.star(deepcopy(a)) if has_value else "an error"
    if status is Status.CONVERGED and has_value:
        keys = checker.key(actual), checker.key(partial_sum)
        is_wrong = not values_agree(*keys, 1e-6, 1e-6, round_rationals=True)
    else:
        is_wrong = status is Status.CONVERGED or (
            status is Status.GROWING and outgrows(partial_sum, actual)
        )
    if is_wrong:
        law = "star is the limit of its series, and raises DivergenceError if there is none"
        sides = {"star(a)": actual, "a partial sum of one + a + a*a + ...": partial_sum}
        raise checker.build_failure(law, {"a": a}, sides)


def _check_order(semiring: Semiring[Any], checker: Checker, case: dict[str, Any]) -> None:
    a, b = case["a"], case["b"]
    if semiring.selective and not any(checker.holds_exactly(law, case) for law in SELECTIVE):
        raise checker.build_failure(
            SELECTIVE[0].name, {"a": a, "b": b}, {"plus(a, b)": semiring.plus(a, b)}
        )
    if semiring.cancellative and not checker.are_equal(case["c"], semiring.zero):
        for law in CANCELLATIVE:
            _check_cancellation(checker, law, case)


def has_star(semiring: Semiring[Any], value: Any) -> bool:
    """Return whether the semiring has a `star` that returns a result for `value`."""
    if semiring.star is None:
        return False
    try:
        semiring.star(deepcopy(value))
    except ArithmeticError, ValueError:
        return False
    return True


def _check_unchanged(semiring: Semiring[Any], checker: Checker, a: Any, b: Any) -> None:
    calls = [("plus", {"a": a, "b": b}), ("times", {"a": a, "b": b})]
    for operation, inputs in calls + [("star", {"a": a})] * has_star(semiring, a):
        copies = {name: deepcopy(value) for name, value in inputs.items()}
        call = f"{operation}({', '.join(inputs)})"
        checker.evaluate(Law("operations accept every value", call, "zero"), copies)
        for name, after in copies.items():
            # NaN is unequal to itself; the other laws report that.
            if not checker.are_equal(after, inputs[name]) and checker.are_equal(
                inputs[name], inputs[name]
            ):
                raise checker.build_failure(
                    "operands are unchanged", inputs, {f"{name} after {call}": after}
                )


def _check_cancellation(checker: Checker, law: Law, operands: dict[str, Any]) -> None:
    a, b = checker.key(operands["a"]), checker.key(operands["b"])
    if values_agree(a, b) or not checker.holds_exactly(law, operands):
        return
    exact = evaluate_exactly(checker.build_equation(law, operands))
    # Without exact arithmetic, a small difference may have been lost to rounding.
    if values_agree(*exact) if exact is not None else not values_agree(a, b, 1e-3, 1e-3):
        raise checker.build_violation(law, operands)
