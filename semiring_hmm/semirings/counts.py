"""The semiring of Baum-Welch's expected counts."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._util.mappings import Table
from ..semiring import Evaluation, Factor, Semiring
from .basic import PROBABILITY, log_geometric_series
from .expectations import get_expected_cycles, split_log_sum
from .parts import evaluate_possible

if TYPE_CHECKING:
    from ..emissions import Family
    from ..graphs.graph import Graph
    from ..models.hmm import HMM
    from ..trellis import TrellisBase


@dataclass(frozen=True, eq=False)
class Counts:
    """How often each arc and emission is expected to be used. Counts add, with `+` or `sum`.

    Attributes:
        graph: The graph whose arcs are counted.
        family: The model's emissions, or None for a bare score matrix.
        arcs: Shape (arcs,), in the order of `graph.arcs`.
        statistics: The family's sufficient statistics; with no family, the visits to each state.
        log_likelihood: Of the sequences. In another semiring, their total on a logarithmic scale.
    """

    graph: Graph
    family: Family | None
    arcs: NDArray[Any]
    statistics: Any
    log_likelihood: float

    @property
    def log_prob(self) -> float:
        """`log_likelihood`, under the name that the values of other semirings use."""
        return self.log_likelihood

    @cached_property
    def transitions(self) -> Table:
        """`transitions[source][target]`, START and END included."""
        if self.graph.factorization is not None:
            raise ValueError(
                "a structure has counts for its factored arcs, and none for pairs of states; read "
                ".arcs, or count on trellis.to_dense()"
            )
        return self.graph.by_arc(self.arcs)

    @cached_property
    def emissions(self) -> Table:
        """`emissions[state][symbol]`, for categorical emissions."""
        if (make_table := getattr(self.family, "make_table", None)) is None:
            raise ValueError("only categorical emissions have counts by symbol; read .statistics")
        table: Table = make_table(self.graph.emitting_states, self.statistics)
        return table

    def __add__(self, other: Counts) -> Counts:
        symbols, other_symbols = (getattr(c.family, "symbols", None) for c in (self, other))
        if symbols != other_symbols or not self.graph.has_same_arcs(other.graph):
            raise ValueError("counts from models with different states, arcs or symbols do not add")
        sums = (
            self.arcs + other.arcs,
            self.statistics + other.statistics,
            self.log_likelihood + other.log_likelihood,
        )
        return Counts(self.graph, self.family, *sums)

    def __mul__(self, factor: float) -> Counts:
        return Counts(
            self.graph,
            self.family,
            self.arcs * factor,
            self.statistics * factor,
            self.log_likelihood * factor,
        )

    __rmul__ = __mul__

    def __radd__(self, other: int) -> Counts:
        return self if other == 0 else NotImplemented


def expected_counts(model: HMM[Any] | Graph) -> Semiring[Counts]:
    """Return the expectation semiring whose features are the arcs and emissions of `model`.

    A total is found by one forward and one backward sweep. It is a `Counts`, with `log_prob`,
    `transitions[a][b]` and `emissions[state][symbol]`.

    Args:
        model: The HMM whose trellises it will run on; or a graph, for bare scores.

    Raises:
        ValueError: `model` is neither an HMM nor a graph.
    """
    graph: Any = getattr(model, "graph", model)
    if not hasattr(graph, "arc_weights"):
        raise ValueError(f"model is a {type(model).__name__}; expected an HMM or a Graph")
    cache: dict[str, Semiring[Counts]] = vars(model)
    if "_counts_semiring" not in cache:
        cache["_counts_semiring"] = _build_semiring(graph, getattr(model, "family", None))
    return cache["_counts_semiring"]


def _build_semiring(graph: Graph, family: Family | None) -> Semiring[Counts]:
    state_count = len(graph.emitting_states)
    statistics = (
        np.zeros(state_count)
        if family is None
        else family.compute_statistics(family.encode([])[0], np.zeros((0, state_count)))
    )
    one = Counts(graph, family, np.zeros(graph.n_arcs), statistics, 0.0)
    zero = replace(one, log_likelihood=-math.inf)

    def plus(a: Counts, b: Counts) -> Counts:
        if -math.inf in (a.log_prob, b.log_prob):
            return b if a.log_prob == -math.inf else a
        log_prob, left, right = split_log_sum(a.log_prob, b.log_prob)
        return replace(a * left + b * right, log_likelihood=log_prob)

    def times(a: Counts, b: Counts) -> Counts:
        return zero if a.log_prob + b.log_prob == -math.inf else a + b

    def lift(factor: Factor) -> Counts:
        if not factor.is_emission:
            return replace(
                one,
                arcs=1.0 * (np.arange(graph.n_arcs) == factor.arc_index),
                log_likelihood=factor.log_prob,
            )
        visits = 1.0 * (np.arange(state_count) == factor.state_index)
        if family is not None:
            observations = np.array(
                [factor.symbol_index if hasattr(family, "symbols") else factor.symbol]
            )
            visits = family.compute_statistics(observations, visits[None])
        return replace(one, statistics=visits, log_likelihood=factor.log_prob)

    def star(a: Counts) -> Counts:
        log_prob = log_geometric_series(a.log_prob)
        return replace(a * get_expected_cycles(a.log_prob), log_likelihood=log_prob)

    count = partial(_list_counts, graph, family)
    return Semiring(
        zero, one, plus, times, lift, star, commutative=True, cancellative=True,
        evaluation=Evaluation(partial(evaluate_possible, count, zero)), name="expected_counts",
    )  # fmt: skip


def _list_counts(graph: Graph, family: Family | None, trellis: TrellisBase[Any]) -> list[Counts]:
    own = None if trellis.model is None else trellis.model.family
    if not graph.has_same_arcs(trellis.graph) or (
        family is not None and (own is None or own.encoding != family.encoding)
    ):
        raise ValueError("expected_counts(model) must be run on a trellis of model")
    return trellis.list_counts(PROBABILITY)
