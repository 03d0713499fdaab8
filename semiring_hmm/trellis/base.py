"""What a trellis and a batch hold, and how they call the engine."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._util.arrays import Float64Array, Int64Array, make_read_only, should_copy, to_array
from ..backends import CPU, get_backend, import_device_array
from ..engine import (
    LabelScores,
    MatrixScores,
    Plan,
    Problem,
    Scores,
    SparseScores,
    ZeroTotalError,
    check_log_scores,
)
from ..errors import NoPathError
from ..graphs.graph import Graph
from ..semiring import Semiring
from .devices import DeviceList
from .diagnosis import explain_zero_total
from .expansion import ResultKind, expand_problem, remove_structure, resolve_structure

if TYPE_CHECKING:
    from ..models.hmm import HMM
    from .trellis import Trellis

type LogScores = ArrayLike | Scores


class TrellisData:
    """A graph with scores for one or more sequences.

    Attributes:
        graph: The graph that is unrolled.
        model: The HMM that it came from, if any.
        is_batch: Whether a method gives a list, with one result for each sequence.
    """

    graph: Graph
    problem: Problem
    model: HMM[Any] | None = None
    is_batch: bool

    def _initialize(
        self,
        graph: Graph,
        scores: LogScores,
        offsets: Int64Array | None,
        copy: bool | None,
        by_label: bool,
    ) -> None:
        if not isinstance(graph, Graph):
            raise ValueError(
                f"graph is a {type(graph).__name__}; expected a Graph, such as model.graph"
            )
        scores = to_scores(graph, scores, copy, by_label)
        offsets = np.array([0, len(scores)]) if offsets is None else offsets
        if offsets[-1] != len(scores):
            raise ValueError(
                f"lengths sum to {offsets[-1]}; expected {len(scores)}, the rows of log_scores"
            )
        self.graph = graph
        self.problem = Problem(
            graph.topology, graph.arc_weights, scores, offsets, backend=scores.backend
        )

    def to(self, device: str) -> Self:
        """Return this trellis on another device, where its algorithms then run.

        The CUDA back end has not run on a GPU, so it is not a supported feature.
        On a card, array results are CuPy arrays, and a batch's lists are `DeviceList`s. A trellis
        whose scores are a CuPy array is there already.

        Args:
            device: `"cpu"`, `"cuda"` or `"cuda:1"`.

        Raises:
            DeviceError: There is no such card, no driver, no CuPy or too little memory.
        """
        with (backend := get_backend(device)).activate():
            problem = replace(
                self.problem, scores=self.problem.scores.to_backend(backend), backend=backend
            )
        return self._copy_as(type(self), problem)

    def each(self, results: Sequence[object] | NDArray[Any]) -> Any:
        """Return `results[0]` for a trellis and `results` for a batch, given one per sequence."""
        if self.is_batch:
            return results
        return (
            results[0]
            if type(results) is list or isinstance(results, Sequence)
            else results[:1].item()
        )

    @property
    def sequences(self) -> list[Trellis]:
        """A trellis for each sequence."""
        return list(map(self._get_sequence, range(self.problem.sequence_count)))

    def _get_sequence(self, index: int) -> Trellis:
        raise NotImplementedError

    @property
    def lengths(self) -> Int64Array:
        """Shape (sequences,): the number of symbols in each."""
        return self.problem.offsets[1:] - self.problem.offsets[:-1]

    @property
    def scores(self) -> Float64Array:
        """A copy of the log scores, of shape (positions, emitting states). A batch's are stacked.

        A state that `allow` or `forbid` excludes has minus infinity.
        """
        return self.scores_at(slice(None)).copy()

    def scores_at(self, rows: slice) -> Float64Array:
        """Return `scores[rows]`, read-only, without computing the other rows."""
        start, stop, step = rows.indices(len(self.problem.scores))
        if step != 1:
            raise ValueError(f"rows is {rows}; expected a slice with step 1")
        logs = self.problem.get_logs(slice(start, max(start, stop)))
        return make_read_only(self.problem.backend.to_host(logs)[:])

    def split(self, rows: NDArray[Any], boundaries: bool = False) -> Any:
        """Split an array with a row for each position (or boundary) into one for each sequence."""
        if self.problem.sequence_count == 1:
            return self.each([rows])
        if self.problem.backend.is_device:
            edges = (
                self.problem.offsets + np.arange(len(self.problem.offsets))
                if boundaries
                else self.problem.offsets
            )
            return DeviceList(
                rows, len(edges) - 1, lambda index: rows[edges[index] : edges[index + 1]]
            )
        lengths = self.lengths + boundaries
        if len(lengths) and lengths.min() == lengths.max():
            return list(rows.reshape(len(lengths), lengths[0], *rows.shape[1:]))
        return [rows[start:stop] for start, stop in pairwise([0, *np.cumsum(lengths).tolist()])]

    def to_dense(self) -> Self:
        """Return the same paths over `graph.to_dense()`, whose arcs are pairs of states.

        Raises:
            TooLargeError: The matrix cannot fit in memory.
        """
        return self._copy_over(*expand_problem(self.graph, self.problem))

    def to_factored(self) -> Self:
        """Return a copy in which the silent states of a structure are ordinary ones."""
        return self._copy_over(remove_structure(self.graph), self.problem)

    def resolve_structure(self, semiring: Semiring[Any], kind: ResultKind = "states") -> Self:
        """Return a trellis on whose arcs `semiring` gives the dense matrix's result of `kind`."""
        if self.graph.factorization is None:
            return self
        return self._copy_over(*resolve_structure(self.graph, self.problem, semiring, kind))

    def run[V, T](
        self, semiring: Semiring[V], work: Callable[[Plan[V]], T], kind: ResultKind = "arcs"
    ) -> T:
        """Return `work(plan)`. If a sequence has no path, raise a `NoPathError` that says why."""
        try:
            return work(Plan(self.resolve_structure(semiring, kind).problem, semiring))
        except ZeroTotalError as error:
            raise self.make_no_path_error(error.sequence, semiring) from None

    def make_no_path_error(self, index: int, semiring: Semiring[Any]) -> NoPathError:
        """Return the error that explains why the total of sequence `index` is zero."""
        sequence = self._get_sequence(index)
        message, position = explain_zero_total(sequence.problem, sequence.symbols, semiring)
        if self.is_batch:
            return NoPathError(f"sequence {index}: {message}", position, index)
        return NoPathError(message, position)

    def _require_lengths(self, lengths: Sequence[int], name: str) -> None:
        if len(lengths) != len(self.lengths):
            raise ValueError(
                f"{name} has {len(lengths)} items; expected {len(self.lengths)}, one per sequence"
            )
        for index in np.flatnonzero(self.lengths != lengths)[:1]:
            raise ValueError(
                f"{name}[{index}] has length {lengths[index]}; expected {self.lengths[index]}, "
                f"the length of sequence {index}"
            )

    def __getstate__(self) -> dict[str, Any]:
        """A graph is pickled without its caches, two of which `problem` shares by identity."""
        caches = vars(self.graph) if "graph" in vars(self) else {}
        shared = {name: caches[name] for name in ("topology", "arc_weights") if name in caches}
        return vars(self) | {"_graph_caches": shared}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for name, value in vars(self).pop("_graph_caches").items():
            vars(self.graph).setdefault(name, value)

    def _copy_over(self, graph: Graph, problem: Problem) -> Self:
        changed = self._copy_as(type(self), problem)
        changed.graph = graph
        return changed

    def _copy_as[T](self, cls: type[T], problem: Problem) -> T:
        changed = object.__new__(cls)
        changed.__dict__.update(self.__dict__, problem=problem)
        return changed


def to_scores(
    graph: Graph, scores: LogScores, copy: bool | None = None, by_label: bool = False
) -> Scores:
    """Validate a user's scores, and by default copy them."""
    if isinstance(scores, SparseScores):
        return scores.bind_labels(graph.labels, graph.n_labels)
    if isinstance(scores, Scores):
        return scores
    backend, matrix = import_device_array(scores) or (CPU, to_array(scores, "log_scores"))
    count = graph.n_labels if by_label else len(graph.emitting_states)
    if matrix.shape == (0,):
        matrix = matrix.reshape(0, count)
    if matrix.ndim != 2 or (matrix.shape[1] < count if by_label else matrix.shape[1] != count):
        columns = f"at least {count} labels" if by_label else f"{count} emitting states"
        hint = ", or by_label=True" * (not by_label and graph.n_labels != count)
        raise ValueError(
            f"log_scores has shape {matrix.shape}; expected (positions, {columns}){hint}"
        )
    if matrix.dtype.kind not in "fiubO":
        raise ValueError(f"log_scores has dtype {matrix.dtype.name}; expected real numbers")
    with backend.activate():
        if should_copy(scores, copy) or matrix.dtype == object:
            matrix = matrix.astype(np.float64 if matrix.dtype == object else matrix.dtype, "C")
        check_log_scores(matrix, range(matrix.shape[1]) if by_label else graph.emitting_states)
    own = MatrixScores(matrix, backend)
    return LabelScores(own, graph.labels) if by_label else own
