"""Checks that the engine's routes, transition operators and schedules give the same results."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal

from ..engine import Strategy
from ..errors import DivergenceError, RangeError
from ..inference.routes import route
from ..semiring import Semiring
from ..trellis import AnyTrellis
from ._hypothesis import st
from .rounding import ABS_TOL, REL_TOL, identity
from .search import Counterexample, Evidence, Reporter, search
from .strategies import batches
from .values import values_agree

_LAW = "every route, operator and schedule gives the same result"
_STRATEGIES = [
    Strategy(operator, schedule)
    for operator in ("sparse", "dense", "banded")
    for schedule in ("sequential", "bidirectional", "checkpoints", "lanes")
]


def check_routes[V](
    semiring: Semiring[V],
    trellises: st.SearchStrategy[AnyTrellis] | None = None,
    *,
    compiled: bool = True,
    key: Callable[[V], object] = identity,
    rel_tol: float = REL_TOL,
    abs_tol: float = ABS_TOL,
    examples: int = 10,
    seed: int = 0,
    report: Reporter = None,
) -> None:
    """Check that totals and marginals do not depend on how the engine computes them.

    The engine stores arcs as a dense, banded or sparse operator, and sweeps a sequence from one
    end, from both, between checkpoints, or beside others in SIMD lanes. Each regroups the sums and
    products, so a false `commutative` or an unlawful operation makes them differ. A semiring's
    `evaluation` and `isomorphism` are compared with its literal operations too.

    Args:
        semiring: The semiring to check.
        trellises: A strategy of trellises or batches. By default, small batches without cycles.
        compiled: Whether to repeat the largest example in machine code, if the semiring compiles.
            That takes some seconds for each schedule.
        key: Maps each value to what is compared.
        rel_tol: The relative tolerance for inexact numbers.
        abs_tol: The absolute tolerance for inexact numbers.
        examples: The number of examples to draw.
        seed: The seed of the search.
        report: Called with a `Report` if the check passes, as in `report=print`.

    Raises:
        Counterexample: A result differs from that of the literal operations, run in Python with
            the sparse operator and the sequential schedule.
        ValueError: `semiring` is not a `Semiring`.
    """
    if not isinstance(semiring, Semiring):
        raise ValueError(f"semiring is {semiring!r}; expected a Semiring")
    literal = replace(semiring, evaluation=None, isomorphism=None, route="uncompiled")
    informative: list[AnyTrellis] = []

    def compute(trellis: AnyTrellis, variant: Semiring[V], strategy: Strategy) -> dict[str, Any]:
        forced: Any = copy.copy(trellis)
        forced.problem = replace(trellis.problem, strategy=strategy)
        try:
            totals = forced.total(variant)
            marginals = forced.marginals(variant, stacked=True).ravel().tolist()
        except (DivergenceError, RangeError) as error:
            return {"total": type(error), "marginals": None}
        totals = totals if trellis.is_batch else [totals]
        return {"total": list(map(key, totals)), "marginals": list(map(key, marginals))}

    def compare(trellis: AnyTrellis, route_name: Literal["compiled", "uncompiled"]) -> bool:
        expected = compute(trellis, literal, _STRATEGIES[0])
        variant = replace(semiring, route=route_name)
        for strategy in _choose_strategies(route_name):
            for name, actual in compute(trellis, variant, strategy).items():
                if not values_agree(actual, expected[name], rel_tol, abs_tol):
                    label = f"{name}, {route_name}, {strategy.operator}, {strategy.schedule}"
                    sides = {label: actual, f"{name}, literal": expected[name]}
                    raise Counterexample(repr(semiring), _LAW, {"trellis": trellis}, sides)
        totals, zero = expected["total"], key(semiring.zero)
        return isinstance(totals, list) and any(
            length > 1 and not values_agree(total, zero)
            for total, length in zip(totals, trellis.lengths, strict=True)
        )

    def check(trellis: AnyTrellis) -> Evidence:
        if is_informative := compare(trellis, "uncompiled"):
            informative.append(trellis)
        return Evidence(is_informative)

    search(
        batches(possible=True, cycles=False, exact=False) if trellises is None else trellises,
        check,
        subject=repr(semiring),
        criterion="a sequence of two symbols or more has a path",
        examples=examples,
        seed=seed,
        report=report,
    )
    if compiled and informative:
        largest = max(informative, key=lambda trellis: trellis.scores.size)
        if route(semiring, largest).compiled:
            compare(largest, "compiled")


def _choose_strategies(route_name: str) -> Iterator[Strategy]:
    """A kernel takes seconds to compile, so that route covers each option and not each pair."""
    return iter(
        _STRATEGIES if route_name == "uncompiled" else (_STRATEGIES[i] for i in (0, 5, 7, 10))
    )
