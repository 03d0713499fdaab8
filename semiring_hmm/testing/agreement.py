"""Checks the engine's results in a semiring against the definition of a total."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial, reduce
from typing import Any

from .._util.markers import END, START
from ..inference.routes import route
from ..semiring import Factor, Semiring
from ..trellis import Trellis
from ._hypothesis import st
from .enumeration import InfinitePathsError, ListedPath, Node, build_edges, enumerate_paths
from .operands import get_factor_pool
from .rounding import ABS_TOL, REL_TOL, identity, round_to_grid
from .search import Counterexample, Evidence, Reporter, search
from .series import Matrix, Status, multiply, outgrows, sum_series
from .strategies import cyclic_trellises, mixed_trellises
from .values import values_agree

_MAX_COMPILED_EXAMPLES = 8
_ENUMERATION_LAW = "the engine agrees with enumeration"
_DIVERGENCE_LAW = "star raises DivergenceError exactly when the sum over cycles diverges"

type _Comparisons = Iterator[tuple[str, Any, Any]]
"""An expression, its value in the engine, and its expected value."""


def check_against_enumeration[V](
    semiring: Semiring[V],
    trellises: st.SearchStrategy[Trellis] | None = None,
    *,
    max_factors: int | None = None,
    compiled: bool = True,
    key: Callable[[V], object] = identity,
    rel_tol: float = REL_TOL,
    abs_tol: float = ABS_TOL,
    examples: int = 50,
    seed: int = 0,
    report: Reporter = None,
) -> None:
    """Check the engine's results in a semiring against the sum over the enumerated paths.

    It compares the total, both charts' totals, the marginals if the semiring is commutative, and
    the traceback if it is selective. On silent cycles the expected values are the limits of
    partial sums, computed without `star`; where those diverge, the engine must raise
    `DivergenceError` or return an infinite value.

    Args:
        semiring: The semiring to check.
        trellises: A strategy of trellises. By default, acyclic ones, and then cyclic ones if the
            semiring has a `star`.
        max_factors: For a semiring that drops paths with more factors than this. Giving it adds
            arbitrary silent cycles to the default trellises.
        compiled: Whether to repeat some examples on the compiled route, if the semiring has one.
        key: Maps each value to what is compared.
        rel_tol: The relative tolerance for inexact numbers.
        abs_tol: The absolute tolerance for inexact numbers.
        examples: The number of examples to draw from each strategy.
        seed: The seed of the search.
        report: Called with a `Report` for each strategy that passes, as in `report=print`.

    Raises:
        Counterexample: A result differs from its expected value.
        ValueError: `semiring` is not a `Semiring`.
    """
    if not isinstance(semiring, Semiring):
        raise ValueError(f"semiring must be a Semiring, not {semiring!r}")
    rounded = _with_exact_log_sums(semiring)
    checker = _EngineChecker(
        replace(rounded, route="uncompiled"), max_factors, key, rel_tol, abs_tol
    )
    stages = {"at least two paths": trellises}
    if trellises is None:
        exact = None if _accepts_fractions(semiring) else False
        limits = {"max_paths": 32, "max_emitting": 3, "max_length": 3}
        stages["at least two paths"] = mixed_trellises(
            **limits, cycles=max_factors is not None, missing=True, exact=exact, dyadic=True
        )
        if semiring.star is not None:
            stages["silent cycles whose sum is decided"] = cyclic_trellises(exact, seed)
    examples_by_shape: dict[tuple[bool, int, int], list[Trellis]] = defaultdict(list)

    def check(trellis: Trellis) -> Evidence:
        if is_informative := checker.check(trellis):
            graph = trellis.graph
            shape = graph.exact_weights is None, len(graph.emitting_states), len(graph.states)
            examples_by_shape[shape].append(trellis)
        return Evidence(is_informative)

    compiled_examples = []
    for criterion, strategy in stages.items():
        assert strategy is not None
        examples_by_shape.clear()
        search(
            strategy,
            check,
            subject=repr(semiring),
            criterion=criterion,
            examples=examples,
            seed=seed,
            report=report,
        )
        # Kernels are specialised by state counts, so one shape bounds the compilation time.
        # Float weights come first, since a lift of Fractions is never compiled.
        shapes = sorted(examples_by_shape, key=lambda s: (s[0], len(examples_by_shape[s])))
        for shape in shapes[-1:]:
            compiled_examples += sorted(examples_by_shape[shape][:_MAX_COMPILED_EXAMPLES], key=len)
    compiled_checker = replace(checker, semiring=replace(rounded, route="compiled"))
    for trellis in compiled_examples if compiled else ():
        if route(rounded, trellis).compiled:
            compiled_checker.check(trellis)


def _with_exact_log_sums[V](semiring: Semiring[V]) -> Semiring[V]:
    """Round each `log_prob` to a grid, so that the order of addition cannot change a tie."""
    lift = semiring.lift

    def lift_rounded(f: Factor) -> V:
        log_prob = round_to_grid(f[1])
        return lift(Factor(f[0], log_prob, f[2], f[3], f[4], f[5], f[6], f[7], f[8], f[9]))

    return replace(semiring, lift=lift_rounded)


def _accepts_fractions(semiring: Semiring[Any]) -> bool:
    """Return False for a lift such as `Decimal(factor.prob)`, which is for float models only."""
    try:
        semiring.lift(get_factor_pool(None)[0]._replace(prob=Fraction(1, 2)))  # type: ignore[arg-type]
    except TypeError:
        return False
    return True


def _has_simple_cycles(trellis: Trellis) -> bool:
    """Return whether the silent cycles are disjoint, so that `star` alone decides divergence.

    With nested cycles and signed values, the scalar series that elimination sums may converge
    where the matrix series does not, and conversely.
    """
    graph = trellis.graph
    silent = set(graph.silent_states)
    successors = [silent.intersection(graph.transitions[state]) for state in silent]
    return all(len(targets) == 1 for targets in successors) and len(
        set().union(*successors)
    ) == len(silent)


@dataclass(frozen=True)
class _EngineChecker:
    semiring: Semiring[Any]
    max_factors: int | None
    key: Callable[[Any], object]
    rel_tol: float
    abs_tol: float

    def check(self, trellis: Trellis) -> bool:
        """Raise `Counterexample` on a disagreement. Return whether `trellis` was informative."""
        try:
            paths = enumerate_paths(trellis)
        except InfinitePathsError:
            return self._check_cyclic(trellis)
        self._require_equal(trellis, self._compare_paths(trellis, paths), is_limit=False)
        return len(paths) > 1

    def _check_cyclic(self, trellis: Trellis) -> bool:
        try:
            sums = _PartialSums(trellis, self.semiring)
        except ArithmeticError, LookupError, TypeError, ValueError:
            if trellis.model is not None:
                raise
            return False  # the lift needs symbols, or weights of at most one
        if sums.status is Status.TOO_LARGE and self.max_factors is not None:
            paths = enumerate_paths(trellis, self.max_factors)
            self._require_equal(trellis, self._compare_paths(trellis, paths), is_limit=False)
            return True
        if sums.status is Status.UNDECIDED:
            return False
        fail = partial(Counterexample, repr(self.semiring), _DIVERGENCE_LAW, {"trellis": trellis})
        try:
            actual = trellis.total(self.semiring)
        except (ArithmeticError, ValueError) as error:
            if sums.status is Status.CONVERGED and _has_simple_cycles(trellis):
                raise fail(
                    {"total": error, "the limit of partial sums": sums.compute_total()}
                ) from error
            return sums.status is not Status.CONVERGED
        if sums.status is Status.TOO_LARGE:
            return False
        if sums.status is Status.CONVERGED:
            # Each further comparison would compile another kernel.
            limit = 1 if self.semiring.route == "compiled" else None
            comparisons = self._compare_totals(trellis, sums.compute_total)
            self._require_equal(trellis, itertools.islice(comparisons, limit), is_limit=True)
        elif _has_simple_cycles(trellis) and outgrows(expected := sums.compute_total(), actual):
            raise fail({"total": actual, "a partial sum": expected})
        return True

    def _require_equal(self, trellis: Trellis, comparisons: _Comparisons, is_limit: bool) -> None:
        for expression, actual, expected in comparisons:
            keys = self.key(actual), self.key(expected)
            if not values_agree(*keys, self.rel_tol, self.abs_tol, round_rationals=is_limit):
                sides = {f"{expression}, {self.semiring.route}": actual, "by enumeration": expected}
                law = _ENUMERATION_LAW + " (star sums the cycles)" * is_limit
                raise Counterexample(repr(self.semiring), law, {"trellis": trellis}, sides)

    def _compare_totals(self, trellis: Trellis, compute_total: Callable[..., Any]) -> _Comparisons:
        """`compute_total(position, state)` sums the paths that emit there, by default all."""
        semiring, total = self.semiring, compute_total()
        yield "total", trellis.total(semiring), total
        yield "forward[-1, END]", trellis.forward(semiring)[-1, END], total
        yield "backward[0, START]", trellis.backward(semiring)[0, START], total
        if semiring.commutative:
            marginals = trellis.marginals(semiring)
            for t, state in itertools.product(*map(range, marginals.shape[:2])):
                yield f"marginals[{t}, {state}]", marginals[t, state], compute_total(t, state)

    def _compare_paths(self, trellis: Trellis, paths: list[ListedPath]) -> _Comparisons:
        semiring = self.semiring
        values, indices = [path.value(semiring) for path in paths], [path.indices for path in paths]

        def sum_values(is_included: Iterator[bool]) -> Any:
            return reduce(semiring.plus, itertools.compress(values, is_included), semiring.zero)

        def compute_total(position: int | None = None, state: int = -1) -> Any:
            return sum_values(position is None or row[position] == state for row in indices)

        yield from self._compare_totals(trellis, compute_total)
        if semiring.selective and not values_agree(total := compute_total(), semiring.zero):
            best = trellis.best_path(semiring).full
            # Paths that differ only in an automaton's states count as one, with the better value.
            yield f"the value of best_path {best}", sum_values(p.full == best for p in paths), total


class _PartialSums:
    """The forward sum over a cyclic trellis, with each silent closure as a power series."""

    def __init__(self, trellis: Trellis, semiring: Semiring[Any]) -> None:
        self._semiring, self._length = semiring, len(trellis)
        edges, self._first, self._last = build_edges(trellis, 0)
        # For each column: the nodes, their silent closure, and the emitting edges to the next one.
        self._columns: list[tuple[list[Node], Matrix[Any]]] = []
        self._emitting_edges: dict[Node, list[tuple[Node, int, Any]]] = defaultdict(list)
        self._silent_edges: dict[Node, dict[Node, Any]] = defaultdict(dict)
        for source, out_edges in edges.items():
            for target, factors in out_edges:
                weight = ListedPath(factors).value(semiring)
                if target[0] > source[0]:
                    edge = target, factors[-1].state_index, weight
                    self._emitting_edges[source].append(edge)
                else:
                    self._silent_edges[source][target] = weight
        targets = {target for row in self._silent_edges.values() for target in row}
        statuses = set()
        for position in range(len(trellis) + 1):
            nodes = sorted(node for node in targets - {self._last} if node[0] == position)
            matrix = [[self._silent_edges[a].get(b, semiring.zero) for b in nodes] for a in nodes]
            status, closure = sum_series(semiring, matrix)
            self._columns.append((nodes, closure))
            statuses.add(status)
        order = (Status.TOO_LARGE, Status.UNDECIDED, Status.GROWING, Status.CONVERGED)
        self.status = next(status for status in order if status in statuses)

    def compute_total(self, position: int | None = None, state_index: int = -1) -> Any:
        """Sum over all paths, or over those that emit from `state_index` at `position`."""
        semiring = self._semiring
        forward: dict[Node, Any] = {self._first: semiring.one}

        def add_term(column: dict[Node, Any], node: Node, value: Any, weight: Any) -> None:
            term = semiring.times(value, weight)
            column[node] = semiring.plus(column.get(node, semiring.zero), term)

        for column_index, (nodes, closure) in enumerate(self._columns):
            entering: dict[Node, Any] = {}
            for source, value in forward.items():
                for target, weight in self._silent_edges[source].items():
                    add_term(entering, target, value, weight)
            if nodes:
                row = [entering.get(node, semiring.zero) for node in nodes]
                forward |= zip(nodes, multiply(semiring, [row], closure)[0], strict=True)
            following: dict[Node, Any] = {}
            for source, value in forward.items():
                if self._last in self._silent_edges[source]:
                    add_term(following, self._last, value, self._silent_edges[source][self._last])
                for target, state, weight in self._emitting_edges[source]:
                    if column_index != position or state == state_index:
                        add_term(following, target, value, weight)
            forward = following
        return forward.get(self._last, semiring.zero)
