"""Trellises and batches, and their sums in any semiring."""

import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, overload

from numpy.typing import ArrayLike, NDArray

from .._util.arrays import Float64Array, to_int_array, to_offsets
from ..engine import Plan, SymbolScores
from ..graphs.graph import Graph
from ..semiring import Label, Semiring
from .base import LogScores
from .chart import Chart
from .counting import TrellisCounts
from .path import Path
from .paths import TrellisPaths
from .value_array import to_value_array

type One = TrellisBase[Path]
type Many = TrellisBase[list[Path]]


class ScaledTotal[V, F](NamedTuple):
    """A total as `rescale(value, exp(log_scale))`. The value's magnitude is one, or zero."""

    value: V
    """A value of the semiring, or for a batch a list of them."""
    log_scale: F
    """A float, or for a batch shape (sequences,)."""


class TrellisBase[Paths: (Path, list[Path])](TrellisPaths[Paths], TrellisCounts):
    """The base of `Trellis` and `Batch`. A batch returns a list, with a result per sequence."""

    @overload
    def total[V](self: One, semiring: Semiring[V]) -> V: ...
    @overload
    def total[V](self: Many, semiring: Semiring[V]) -> list[V]: ...
    def total(self, semiring: Semiring[Any]) -> Any:
        """Return the sum, over all paths, of the product of their lifted factors.

        Args:
            semiring: Any semiring.

        Returns:
            The total, which is `semiring.zero` if there is no path.

        Raises:
            RangeError: The semiring's floats cannot hold the total.
            DivergenceError: The sum over a silent cycle does not exist.
        """
        evaluation = getattr(semiring, "evaluation", None)
        if evaluation is None or (totals := evaluation.evaluate(self)) is None:
            problem = self.resolve_structure(semiring).problem
            totals = Plan(problem, semiring).compute_totals().get_values()
        return self.each(totals)

    @overload
    def scaled_total[V](self: One, semiring: Semiring[V]) -> ScaledTotal[V, float]: ...
    @overload
    def scaled_total[V](
        self: Many, semiring: Semiring[V]
    ) -> ScaledTotal[list[V], Float64Array]: ...
    def scaled_total(self, semiring: Semiring[Any]) -> ScaledTotal[Any, Any]:
        """Return the total at any range.

        Args:
            semiring: One that declares `scaling`.

        Returns:
            A value of magnitude one, and the natural logarithm of its scale.

        Raises:
            ValueError: `semiring` has no scaling.
        """
        plan = Plan(self.resolve_structure(semiring).problem, semiring)
        if not plan.capabilities.is_rescalable:
            raise ValueError(f"semiring is {semiring!r}; expected one of floats with scaling")
        totals = plan.compute_totals()
        return ScaledTotal(self.each(totals.get_normalized_values()), self.each(totals.get_logs()))

    @overload
    def forward[V](self: One, semiring: Semiring[V]) -> Chart[V]: ...
    @overload
    def forward[V](self: Many, semiring: Semiring[V]) -> list[Chart[V]]: ...
    def forward(self, semiring: Semiring[Any]) -> Any:
        """Return the sums over the paths from START to each state, after each number of symbols.

        Args:
            semiring: Any semiring.

        Returns:
            A `Chart`, or for a batch a list of them.

        Raises:
            RangeError: The semiring's floats cannot hold a cell.
        """
        return self.each(self._compute_charts(semiring, False))

    @overload
    def backward[V](self: One, semiring: Semiring[V]) -> Chart[V]: ...
    @overload
    def backward[V](self: Many, semiring: Semiring[V]) -> list[Chart[V]]: ...
    def backward(self, semiring: Semiring[Any]) -> Any:
        """Return the sums over the paths from each state to END, after each number of symbols.

        Args:
            semiring: Any semiring. Products are in path order.

        Returns:
            A `Chart`, or for a batch a list of them.

        Raises:
            RangeError: The semiring's floats cannot hold a cell.
        """
        return self.each(self._compute_charts(semiring, True))

    @overload
    def marginals(
        self: One, semiring: Semiring[Any], normalise: bool = False, stacked: bool = False
    ) -> NDArray[Any]: ...
    @overload
    def marginals(
        self: Many,
        semiring: Semiring[Any],
        normalise: bool = False,
        stacked: Literal[False] = False,
    ) -> list[NDArray[Any]]: ...
    @overload
    def marginals(
        self, semiring: Semiring[Any], normalise: bool = False, *, stacked: Literal[True]
    ) -> NDArray[Any]: ...
    def marginals(
        self, semiring: Semiring[Any], normalise: bool = False, stacked: bool = False
    ) -> Any:
        """Return, for each position and emitting state, the sum over the paths that emit there.

        Args:
            semiring: Any semiring.
            normalise: Give floats: each magnitude over the total's, where the magnitude of a
                logarithm is its exponential. Values with no magnitude give their expected counts.
            stacked: For a batch, give one array and not a list.

        Returns:
            Shape (positions, emitting states). Tuples and records of numbers are in a structured
                array: one element is a value, and `array["name"]` is a field of them all.

        Raises:
            NoPathError: `normalise` is true and there is no path.
            RangeError: The semiring's floats cannot hold a value.
        """
        rows = self._compute_marginals(semiring, normalise, of_arcs=False)
        return rows if stacked else self.split(rows)

    @overload
    def arc_marginals(
        self: One, semiring: Semiring[Any], normalise: bool = False
    ) -> NDArray[Any]: ...
    @overload
    def arc_marginals(
        self: Many, semiring: Semiring[Any], normalise: bool = False
    ) -> list[NDArray[Any]]: ...
    def arc_marginals(self, semiring: Semiring[Any], normalise: bool = False) -> Any:
        """Return, for each boundary and arc, the sum over each use of the arc there.

        Args:
            semiring: Any semiring.
            normalise: Divide by the total, as `marginals` does.

        Returns:
            Shape (positions + 1, arcs), in the order of `graph.arcs`.

        Raises:
            NoPathError: `normalise` is true and there is no path.
            RangeError: The semiring's floats cannot hold a value.
        """
        return self.split(
            self._compute_marginals(semiring, normalise, of_arcs=True), boundaries=True
        )

    def _compute_charts[V](self, semiring: Semiring[V], is_backward: bool) -> list[Chart[V]]:
        sequences = self.resolve_structure(semiring).sequences
        return [sequence._compute_chart(semiring, is_backward) for sequence in sequences]

    def _compute_marginals(
        self, semiring: Semiring[Any], normalizes: bool, of_arcs: bool
    ) -> NDArray[Any]:
        def work(plan: Plan[Any]) -> NDArray[Any]:
            if normalizes:
                return plan.compute_posteriors(of_arcs=of_arcs)
            planes = plan.compute_marginals(of_arcs=of_arcs)
            value_type = plan.capabilities.value_type
            return to_value_array(
                planes if value_type.kind == "float" else self.problem.backend.to_host(planes),
                value_type,
            )

        return self.run(semiring, work, "arcs" if of_arcs else "states")


class Trellis(TrellisBase[Path]):
    """All the paths of a graph over one sequence. `model.trellis(sequence)` makes one too.

    Args:
        graph: The states and arcs.
        log_scores: Shape (positions, emitting states): any number, or minus infinity. Or
            `SparseScores`.
        by_label: `log_scores` has a column for each of `graph.labels`, which states may share.
        copy: By default the trellis has its own copy, unless `log_scores` is an `np.memmap`. False
            shares the array, which must then stay unchanged.

    Raises:
        ValueError: `log_scores` has another shape, or holds NaN or plus infinity.
    """

    is_batch = False

    def __init__(
        self,
        graph: Graph,
        log_scores: LogScores,
        *,
        by_label: bool = False,
        copy: bool | None = None,
    ) -> None:
        self._initialize(graph, log_scores, None, copy, by_label)

    def _get_sequence(self, index: int) -> Trellis:
        return self

    @property
    def symbols(self) -> Sequence[Label] | None:
        """The observations, or None for a bare score matrix."""
        scores = self.problem.observed
        return _Symbols(scores) if isinstance(scores, SymbolScores) else scores.observations

    def __len__(self) -> int:
        return len(self.problem.scores)

    def _compute_chart[V](self, semiring: Semiring[V], is_backward: bool) -> Chart[V]:
        plan = Plan(replace(self.problem, topology=self.problem.topology.with_terminals), semiring)
        names: Sequence[Hashable] = self.graph.names
        if self.problem.product_names is not None:
            names = (*self.problem.product_names, *names[-2:])
        planes = self.problem.backend.to_host(plan.compute_chart(is_backward))
        return Chart(planes, plan.capabilities.value_type, names, self.symbols)

    def __repr__(self) -> str:
        return f"<Trellis of {len(self):,} symbols over {self.graph!r}>"


class Batch(TrellisBase[list[Path]]):
    """Trellises of any lengths, which are run together. `model.batch(sequences)` makes one too.

    Args:
        graph: The states and arcs.
        log_scores: The rows of the sequences, one after another, as for `Trellis`.
        lengths: Shape (sequences,): the number of rows of each.
        by_label: As for `Trellis`.
        copy: As for `Trellis`.

    Raises:
        ValueError: `lengths` does not sum to the number of rows, or a score is invalid.
    """

    is_batch = True

    def __init__(
        self,
        graph: Graph,
        log_scores: LogScores,
        lengths: ArrayLike,
        *,
        by_label: bool = False,
        copy: bool | None = None,
    ) -> None:
        lengths = to_int_array(lengths, "lengths")
        if len(lengths) and lengths.item(lengths.argmin()) < 0:
            raise ValueError(f"lengths[{lengths.argmin()}] is {lengths.min()}; expected 0 or more")
        self._initialize(graph, log_scores, to_offsets(lengths), copy, by_label)

    @staticmethod
    def from_trellises(trellises: Iterable[Trellis]) -> Batch:
        """Return a batch in which each sequence has its own graph, scores and constraints.

        Its sequences run on all cores. Graphs have no arcs in common, so `sh.gradients` and
        `sh.expected_counts` give a list, with one result for each sequence, and not a sum.

        Args:
            trellises: One for each sequence.

        Raises:
            ValueError: An item is not a `Trellis`.
        """
        from .mixed import MixedBatch  # a subclass of this one

        return MixedBatch(trellises)

    def __len__(self) -> int:
        return self.problem.sequence_count

    def __getitem__(self, index: int) -> Trellis:
        return self._get_sequence(range(len(self))[operator.index(index)])

    def _get_sequence(self, index: int) -> Trellis:
        return self._copy_as(Trellis, self.problem.get_sequence(index))

    def __iter__(self) -> Iterator[Trellis]:
        return map(self._get_sequence, range(len(self)))

    def __repr__(self) -> str:
        return f"<Batch of {len(self):,} sequences over {self.graph!r}>"


AnyTrellis = Trellis | Batch


class _Symbols(Sequence[Label]):
    def __init__(self, scores: SymbolScores) -> None:
        self._scores = scores

    def __len__(self) -> int:
        return len(self._scores)

    def __getitem__(self, index: Any) -> Label:
        symbols, codes = self._scores.table.symbols, self._scores.codes[index]
        return [symbols[code] for code in codes] if isinstance(index, slice) else symbols[codes]
