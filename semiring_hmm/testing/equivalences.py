"""Checks that two algorithms agree, and that a decoder is optimal."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, Literal

from ..errors import DivergenceError, NoPathError
from ..inference.algorithms import k_best
from ..trellis import Batch, Trellis
from ..trellis.path import Path
from ._hypothesis import st
from .enumeration import enumerate_paths
from .rounding import ABS_TOL, REL_TOL, identity
from .search import Counterexample, Evidence, Reporter, search
from .strategies import mixed_trellises
from .values import values_agree


def check_equivalent[Example](
    first: Callable[[Example], object],
    second: Callable[[Example], object],
    trellises: st.SearchStrategy[Example] | None = None,
    *,
    key: Callable[[Any], object] = identity,
    rel_tol: float = REL_TOL,
    abs_tol: float = ABS_TOL,
    examples: int = 500,
    seed: int = 0,
    report: Reporter = None,
) -> None:
    """Check that two functions of a trellis return the same result, or both raise `NoPathError`.

    Results are compared leaf by leaf. Two `Path`s agree if they have the same `log_prob`, since
    rounding decides between tied ones; `key=lambda path: path.full` requires the same path.

    Args:
        first: A function of a trellis.
        second: The function that should equal it.
        trellises: A strategy of their arguments. By default, `mixed_trellises()`.
        key: Maps each result to what is compared.
        rel_tol: The relative tolerance for inexact numbers.
        abs_tol: The absolute tolerance for inexact numbers.
        examples: The number of examples to draw.
        seed: The seed of the search.
        report: Called with a `Report` if the check passes, as in `report=print`.

    Raises:
        Counterexample: The results differ.
    """
    subject = f"the pair {get_name(first)}, {get_name(second)}"

    def call(function: Callable[[Example], object], trellis: Example) -> object:
        try:
            return key(function(trellis))
        except NoPathError:
            return NoPathError

    def check(trellis: Example) -> Evidence:
        left, right = call(first, trellis), call(second, trellis)
        if not values_agree(left, right, rel_tol, abs_tol):
            sides = {"first(trellis)": left, "second(trellis)": right}
            raise Counterexample(subject, "the answers agree", {"trellis": trellis}, sides)
        return _measure_ambiguity(trellis)

    strategy: st.SearchStrategy[Any] = mixed_trellises() if trellises is None else trellises
    search(
        strategy,
        check,
        subject=subject,
        criterion="at least two paths",
        examples=examples,
        seed=seed,
        report=report,
    )


def _measure_ambiguity(example: object) -> Evidence:
    """Score a trellis by its nearly best paths that are unlike the best: decoders differ there."""
    if not isinstance(example, Trellis | Batch):
        return Evidence(True)
    score = 0.0
    for trellis in example.sequences:
        try:
            best, *others = k_best(trellis, 6)
        except NoPathError, DivergenceError:
            continue
        for path in others:
            distance = (1 + (path.indices != best.indices).sum()) / (1 + len(trellis))
            score += float(distance) / (1 + best.log_prob - path.log_prob)
    return Evidence(score > 0, score)


def check_optimal(
    decoder: Callable[[Trellis], Path | Iterable[Hashable]],
    objective: Callable[[Trellis, Any], Any],
    trellises: st.SearchStrategy[Trellis] | None = None,
    *,
    among: Literal["paths", "labellings"] = "paths",
    max_factors: int | None = None,
    tolerance: float = REL_TOL,
    examples: int = 300,
    seed: int = 0,
    report: Reporter = None,
) -> None:
    """Check that no path has a larger objective than the one that a decoder returns.

    Args:
        decoder: A function from a trellis to a `Path`, or to a state for each position.
        objective: `objective(trellis, path)` is the value to maximise. `path` is a `ListedPath`,
            or a `Path` if `among` is "labellings".
        trellises: A strategy of trellises. By default, `mixed_trellises()`.
        among: With "paths", the decoder must return a possible path. With "labellings", every
            sequence of emitting states is a candidate, possible or not.
        max_factors: The limit of `enumerate_paths`, for trellises with silent cycles.
        tolerance: The relative tolerance on the objective.
        examples: The number of examples to draw.
        seed: The seed of the search.
        report: Called with a `Report` if the check passes, as in `report=print`.

    Raises:
        Counterexample: The decoder finds no path, an impossible one, or a suboptimal one.
        ValueError: `among` is invalid.
    """
    if among not in ("paths", "labellings"):
        raise ValueError(f"among must be 'paths' or 'labellings', not {among!r}")
    subject = f"the decoder {get_name(decoder)}"
    is_tied = partial(values_agree, rel_tol=tolerance, abs_tol=tolerance * 1e-3)

    def check(trellis: Trellis) -> Evidence:
        fail = partial(Counterexample, subject, inputs={"trellis": trellis})
        candidates: list[Any] = enumerate_paths(trellis, max_factors)
        if not candidates:
            return Evidence(False)
        try:
            decoded = decoder(trellis)
        except NoPathError as error:
            sides = {"decoder(trellis)": error, "a path": candidates[0]}
            raise fail("it finds a path if there is one", sides=sides) from error
        if among == "labellings":
            labellings = itertools.product(trellis.graph.emitting_states, repeat=len(trellis))
            candidates = list(map(trellis.path, labellings))
        field = "full" if among == "paths" and hasattr(decoded, "full") else "states"
        states = tuple(getattr(decoded, field, decoded))  # type: ignore[arg-type]
        matches = [index for index, path in enumerate(candidates) if getattr(path, field) == states]
        if not matches:
            raise fail("its path is possible", sides={"decoder(trellis)": decoded})
        values = [objective(trellis, path) for path in candidates]
        actual, best = max(values[index] for index in matches), max(values)
        if not is_tied(actual, best):
            better = {
                "a better path": candidates[values.index(best)],
                "that path's objective": best,
            }
            raise fail(
                "its path is optimal",
                sides={"decoder(trellis)": decoded, "its objective": actual} | better,
            )
        runner_up = next((v for v in sorted(values, reverse=True) if not is_tied(v, best)), None)
        if runner_up is None or not isinstance(best, float) or not math.isfinite(best - runner_up):
            return Evidence(runner_up is not None)
        # A narrow margin among many candidates is where an approximation fails.
        return Evidence(True, math.log(len(candidates)) / (1 + best - runner_up))

    if trellises is None:
        limit = 128 if among == "labellings" else 20_000
        trellises = mixed_trellises(max_paths=128, max_labellings=limit)
    criterion = "candidates differ in objective"
    search(
        trellises,
        check,
        subject=subject,
        criterion=criterion,
        examples=examples,
        seed=seed,
        report=report,
    )


def get_name(function: object) -> str:
    """Return a function's name for a message."""
    return str(getattr(function, "__name__", function))
