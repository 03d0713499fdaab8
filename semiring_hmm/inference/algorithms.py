"""The classical algorithms. Each chooses a semiring and reads its total.

Given a batch, each gives one result for each sequence. All are right at any length and range.
"""

import math
from collections import Counter
from fractions import Fraction
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from .. import semirings as sr
from .._util.arrays import Float64Array
from .._util.validation import validate_float, validate_int
from ..engine import Beam, Plan
from ..errors import RangeError, TooLargeError
from ..semiring import Semiring
from ..trellis import Paths, Trellis, TrellisBase
from ..trellis.devices import DeviceList
from ..trellis.mixed import map_mixed_batch
from ..trellis.path import Path

TIE_TOLERANCE = 1e-9
"""Float paths tie when their log-probabilities are this close, in nats."""


@overload
def log_likelihood(trellis: TrellisBase[Path]) -> float: ...
@overload
def log_likelihood(trellis: TrellisBase[list[Path]]) -> Float64Array: ...
@map_mixed_batch(combine=np.array)
def log_likelihood(trellis: TrellisBase[Any]) -> float | Float64Array:
    """Return the natural logarithm of the total in `PROBABILITY`: the Forward algorithm.

    Args:
        trellis: A trellis or a batch.

    Returns:
        A float, or for a batch shape (sequences,). It is minus infinity if there is no path.

    Raises:
        DivergenceError: The sum over a silent cycle does not exist.
    """
    totals = Plan(require_trellis(trellis).problem, sr.PROBABILITY).compute_totals()
    return trellis.each(totals.get_logs())  # type: ignore[no-any-return]


def viterbi(trellis: TrellisBase[Paths], beam: Beam | None = None) -> Paths:
    """Return the most probable path: the total in `with_path(MAX_PLUS)`.

    Args:
        trellis: A trellis or a batch.
        beam: Prunes the search, which then gives the best path that survives.

    Returns:
        A path, or for a batch a list of them.

    Raises:
        NoPathError: A sequence has no path, or none that survives the beam.
    """
    if beam is None:
        paths: Any = require_trellis(trellis).total(sr.VITERBI)
        if (set(map(type, paths)) if type(paths) is list else {type(paths)}) <= {Path, DeviceList}:
            return paths  # type: ignore[no-any-return]
    return require_trellis(trellis).best_path(sr.MAX_PLUS, beam)


@overload
def k_best(trellis: TrellisBase[Path], k: int, semiring: Semiring[Any] = ...) -> list[Path]: ...
@overload
def k_best(
    trellis: TrellisBase[list[Path]], k: int, semiring: Semiring[Any] = ...
) -> list[list[Path]]: ...
def k_best(trellis: TrellisBase[Any], k: int, semiring: Semiring[Any] = sr.MAX_PLUS) -> Any:
    """Return the `k` best paths, best first: the total in `semirings.k_best(k, semiring)`.

    Args:
        trellis: A trellis or a batch.
        k: The most paths to return. There are fewer if the trellis has fewer.
        semiring: A selective semiring, which orders the paths.

    Returns:
        A list of paths, or for a batch a list of those.

    Raises:
        NoPathError: A sequence has no path.
        TooLargeError: The paths cannot fit in memory.
    """
    totals = require_trellis(trellis).total(sr.k_best(validate_int("k", k, 1), semiring))
    rankings = totals if trellis.is_batch else [totals]
    if not all(rankings):
        trellis.best_path(semiring)  # raises the NoPathError
    return trellis.each(list(map(list, rankings)))


@overload
def best_paths(
    trellis: TrellisBase[Path], tolerance: float = ..., limit: int = ...
) -> list[Path]: ...
@overload
def best_paths(
    trellis: TrellisBase[list[Path]], tolerance: float = ..., limit: int = ...
) -> list[list[Path]]: ...
def best_paths(
    trellis: TrellisBase[Any], tolerance: float = TIE_TOLERANCE, limit: int = 100_000
) -> Any:
    """Return every path that ties for best.

    Args:
        trellis: A trellis or a batch.
        tolerance: The nats within which float paths tie. Paths of Fractions must tie exactly.
        limit: The most paths to return for one sequence.

    Returns:
        A list of paths, or for a batch a list of those.

    Raises:
        NoPathError: A sequence has no path.
        TooLargeError: More than `limit` paths tie.
    """
    tolerance, limit = validate_float("tolerance", tolerance), validate_int("limit", limit, 1)

    def find_ties(sequence: Trellis, first: Path) -> list[Path]:
        # Scores grow with length, and so does the rounding that can separate two tied paths.
        rounding = (
            4
            * math.ulp(min(abs(first.log_prob), 50.0 * first.length))
            * math.sqrt(len(sequence) + 1)
        )
        margin, k = max(tolerance, rounding, 1e-15) * (1 + 1e-15), min(64, limit)
        while True:
            try:
                (paths,) = sequence.ranked_paths(k, margin=margin, fails_above_k=True)
                break
            except TooLargeError:
                if k == limit:
                    raise TooLargeError(
                        f"more than {limit:,} paths tie for best; increase limit"
                    ) from None
                k = min(16 * k, limit)
        if not sequence.problem.is_exact:
            return paths
        products = [
            math.prod(Fraction(p) ** n for p, n in Counter(f.prob for f in path.factors).items())
            for path in paths
        ]
        best = max(products)
        return [path for path, product in zip(paths, products, strict=True) if product == best]

    # Decoding the whole batch first lets an error name its sequence.
    best = require_trellis(trellis).best_path()
    firsts = best if trellis.is_batch else [best]
    return trellis.each(list(map(find_ties, trellis.sequences, firsts)))


@overload
def posteriors(trellis: TrellisBase[Path], exact: bool = False) -> NDArray[Any]: ...
@overload
def posteriors(trellis: TrellisBase[list[Path]], exact: bool = False) -> list[NDArray[Any]]: ...
def posteriors(trellis: TrellisBase[Any], exact: bool = False) -> Any:
    """Return the probability that each state emitted each symbol.

    Args:
        trellis: A trellis or a batch.
        exact: Give Fractions.

    Returns:
        Shape (positions, emitting states), or for a batch a list of those.

    Raises:
        NoPathError: A sequence has no path.
    """
    if exact:
        return trellis.each(
            [s.marginals(sr.EXACT) / s.total(sr.EXACT) for s in require_paths(trellis).sequences]
        )
    return require_trellis(trellis).marginals(sr.PROBABILITY, normalise=True)


@overload
def arc_posteriors(trellis: TrellisBase[Path], exact: bool = False) -> NDArray[Any]: ...
@overload
def arc_posteriors(trellis: TrellisBase[list[Path]], exact: bool = False) -> list[NDArray[Any]]: ...
def arc_posteriors(trellis: TrellisBase[Any], exact: bool = False) -> Any:
    """Return the expected uses of each arc at each boundary: outside silent cycles, a probability.

    Args:
        trellis: A trellis or a batch.
        exact: Give Fractions.

    Returns:
        Shape (positions + 1, arcs) in the order of `graph.arcs`, or for a batch a list of those.

    Raises:
        NoPathError: A sequence has no path.
    """
    if exact:
        return trellis.each(
            [
                s.arc_marginals(sr.EXACT) / s.total(sr.EXACT)
                for s in require_paths(trellis).to_factored().sequences
            ]
        )
    return require_trellis(trellis).arc_marginals(sr.PROBABILITY, normalise=True)


@overload
def entropy(trellis: TrellisBase[Path]) -> float: ...
@overload
def entropy(trellis: TrellisBase[list[Path]]) -> Float64Array: ...
@map_mixed_batch(combine=np.array)
def entropy(trellis: TrellisBase[Any]) -> Any:
    """Return the entropy of the posterior over paths, from the total in `ENTROPY`.

    Args:
        trellis: A trellis or a batch.

    Returns:
        Nats: a float, or for a batch shape (sequences,).

    Raises:
        NoPathError: A sequence has no path.
    """

    def work(plan: Plan[sr.Entropy]) -> Float64Array:
        (totals := plan.compute_totals()).require_paths()
        return totals.get_buffer()[-1]  # type: ignore[no-any-return]

    try:
        return require_trellis(trellis).each(trellis.run(sr.ENTROPY, work, "states"))
    except RangeError:  # a row's best score is that of a state which no likely path is in
        is_likely = np.asarray(trellis.marginals(sr.PROBABILITY, normalise=True, stacked=True)) > 0
        likely = trellis.with_scores(np.where(is_likely, trellis.scores, -np.inf))
        return trellis.each(likely.run(sr.ENTROPY, work, "states"))


def require_trellis[T: TrellisBase[Any]](trellis: T) -> T:
    """Return `trellis`, or raise `ValueError` if it is neither a trellis nor a batch."""
    if not isinstance(trellis, TrellisBase):
        raise ValueError(
            f"trellis is a {type(trellis).__name__}; expected model.trellis(sequence) or "
            "model.batch(sequences)"
        )
    return trellis


def require_paths[T: TrellisBase[Any]](trellis: T) -> T:
    """Return `trellis`, or raise `NoPathError` if a sequence has no path."""
    factored = require_trellis(trellis).to_factored()
    factored.run(sr.MAX_PLUS, lambda plan: plan.compute_totals().require_paths())
    return trellis
