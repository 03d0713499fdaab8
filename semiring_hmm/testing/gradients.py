"""Checks gradients against finite differences of the total."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._util.arrays import Float64Array
from ..errors import DivergenceError, NoPathError
from ..inference.gradients import Gradients, gradients, with_log_weights
from ..inference.parameters import Parameter, copy_parameters, list_parameters, shift_parameter
from ..semiring import Semiring
from ..trellis import AnyTrellis
from ._hypothesis import st
from .search import Counterexample, Evidence, Reporter, search
from .strategies import mixed_trellises

_STEP = 1e-5
_LAW = "the gradient agrees with finite differences"

type _Shift = Callable[[AnyTrellis, Float64Array], AnyTrellis]
type _Direction[V] = tuple[str, float, Callable[[float], tuple[AnyTrellis, Semiring[V]]]]
"""A derivative's expression and value, and the trellis and semiring after a step along it."""


def check_gradients[V](
    semiring: Semiring[V],
    trellises: st.SearchStrategy[AnyTrellis] | None = None,
    *,
    objective: Callable[[V], float] | None = None,
    rel_tol: float = 1e-5,
    abs_tol: float = 1e-6,
    examples: int = 20,
    seed: int = 0,
    report: Reporter = None,
) -> None:
    """Check `sh.gradients` by each log score, log weight and parameter against differences.

    Where the objective has no derivative, as at a tie between best paths, a nearby trellis is
    checked instead.

    Args:
        semiring: A semiring whose values are made of floats.
        trellises: A strategy of trellises or batches. By default, small trellises, with silent
            cycles if the semiring has a `star`. Those with no finite total are skipped.
        objective: As for `sh.gradients`.
        rel_tol: The relative tolerance.
        abs_tol: The absolute tolerance, which is scaled by an objective of magnitude over one.
        examples: The number of examples to draw.
        seed: The seed of the search.
        report: Called with a `Report` if the check passes, as in `report=print`.

    Raises:
        Counterexample: A derivative differs from the differences.
        ValueError: The semiring has no gradient, or needs an `objective`.
    """
    if trellises is None:
        cycles = getattr(semiring, "star", None) is not None
        trellises = mixed_trellises(max_emitting=3, max_length=3, cycles=cycles, exact=False)

    def evaluate(trellis: AnyTrellis, changed: Semiring[V]) -> float:
        totals: Any = trellis.total(changed)
        return math.fsum(map(objective or float, totals if trellis.is_batch else [totals]))

    def check(trellis: AnyTrellis) -> Evidence:
        rng = np.random.default_rng(seed)
        shapes = trellis.scores.shape, trellis.problem.weights.logs.shape
        noise = [rng.uniform(-1, 0, shape) for shape in shapes]  # so that no cycle diverges

        def perturb(step: float) -> AnyTrellis:
            return _shift_weights(_shift_scores(trellis, step * noise[0]), step * noise[1])

        try:
            result = gradients(trellis, semiring=semiring, objective=objective)
            left, center, right = (evaluate(perturb(h), semiring) for h in (-_STEP, 0, _STEP))
        except NoPathError, DivergenceError:
            return Evidence(False)
        if not math.isfinite(center):
            return Evidence(False)
        if abs(left + right - 2 * center) > 1e-3 * abs(right - left):
            result = gradients(perturb(0.1), semiring=semiring, objective=objective)
        center, is_informative = evaluate(result.trellis, semiring), False
        for expression, actual, move in _iterate_directions(result, semiring):
            try:
                slopes = [(evaluate(*move(step)) - center) / step for step in (-_STEP, _STEP)]
            except DivergenceError:  # a cycle is within one step of diverging
                continue
            tolerance = rel_tol * abs(actual) + abs_tol * max(1.0, abs(center))
            if not min(slopes) - tolerance <= actual <= max(slopes) + tolerance:
                sides = {expression: actual, "left and right differences": slopes}
                raise Counterexample(repr(semiring), _LAW, {"trellis": trellis}, sides)
            is_informative |= abs(actual) > tolerance
        return Evidence(is_informative)

    search(
        trellises,
        check,
        subject=repr(semiring),
        criterion="a derivative is not zero",
        examples=examples,
        seed=seed,
        report=report,
    )


def _shift_scores(trellis: AnyTrellis, steps: Float64Array) -> AnyTrellis:
    return trellis.with_scores(trellis.scores + steps)


def _shift_weights(trellis: AnyTrellis, steps: Float64Array) -> AnyTrellis:
    weights = trellis.problem.weights
    if weights.variation == "boundary":
        return trellis.with_transitions(weights.logs + steps, log=True)
    return with_log_weights(trellis, weights.logs + steps)


def _iterate_directions[V](result: Gradients, semiring: Semiring[V]) -> Iterator[_Direction[V]]:
    trellis, params = result.trellis, copy_parameters(semiring.params)

    def move_input(
        shift: _Shift, unit: Float64Array, step: float
    ) -> tuple[AnyTrellis, Semiring[V]]:
        return shift(trellis, step * unit), semiring

    def move_parameter(leaf: Parameter, index: Any, step: float) -> tuple[AnyTrellis, Semiring[V]]:
        return trellis, replace(semiring, params=shift_parameter(params, leaf, index, step))

    for name, shift in (("log_scores", _shift_scores), ("log_weights", _shift_weights)):
        for index, actual in np.ndenumerate(derivatives := getattr(result, name)):
            unit = np.zeros_like(derivatives)
            unit[index] = 1
            yield f"{name}{list(index)}", float(actual), partial(move_input, shift, unit)
    pairs = zip(list_parameters(params), list_parameters(result.params), strict=True)
    for number, (leaf, derivatives) in enumerate(pairs):
        for index, actual in np.ndenumerate(derivatives):
            name = f"parameter {number}{list(index) or ''}"
            yield name, float(actual), partial(move_parameter, leaf, index)
