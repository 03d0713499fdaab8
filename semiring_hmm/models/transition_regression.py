"""Transition probabilities that depend on covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._util.arrays import BoolArray, Float64Array, Int64Array, make_read_only, to_array
from .._util.memory import require_memory
from ..emissions.covariates import parse_covariates, require_present
from ..emissions.observations import Sequences
from ..emissions.parameters import compute_logs, validate_parameter
from ..graphs.graph import Graph
from .chain import make_arc_matrix, require_plain_chain, require_stationary_start, solve_stationary


@dataclass(frozen=True, eq=False, init=False)
class TransitionRegression:
    """A multinomial logit for each source state. Give it to `HMM.with_transition_regression`.

    At covariates `z`, the probability of the arc `i -> j` is proportional to
    `exp(intercepts[i, j] + coefficients[i, j] @ z)`. Training keeps both at zero for staying in a
    state, so the others are log odds against that.

    Args:
        intercepts: Shape (states, states).
        coefficients: Shape (states, states, covariates). The last axis is optional for one.
        has_stationary_start: Whether a sequence starts in the stationary distribution of the
            matrix at its first row of covariates, instead of the graph's start.
        covariate_names: The names to which a data frame's columns are matched.

    Raises:
        ValueError: A shape is wrong, or a value is not finite.
    """

    intercepts: Float64Array
    """Shape (states, states)."""
    coefficients: Float64Array
    """Shape (states, states, covariates)."""
    has_stationary_start: bool
    covariate_names: tuple[str, ...] | None

    def __init__(
        self,
        intercepts: ArrayLike,
        coefficients: ArrayLike,
        has_stationary_start: bool = False,
        covariate_names: Sequence[str] | None = None,
    ) -> None:
        shape = (len(validate_parameter(intercepts, "intercepts", (None, None))),) * 2
        slopes = validate_parameter(coefficients, "coefficients", (*shape, None))
        names = None if covariate_names is None else tuple(covariate_names)
        if names is not None and not len(set(names)) == len(names) == slopes.shape[2]:
            raise ValueError(f"covariate_names is {names!r}; expected one for each covariate")
        vars(self).update(
            intercepts=validate_parameter(intercepts, "intercepts", shape),
            coefficients=slopes,
            has_stationary_start=bool(has_stationary_start),
            covariate_names=names,
        )

    @property
    def n_covariates(self) -> int:
        """The number of covariates at each position."""
        return int(self.coefficients.shape[2])

    def check_graph(self, graph: Graph) -> None:
        """Raise `ValueError` unless this can give the transitions of `graph`."""
        require_plain_chain(graph, "a transition regression")
        if (actual := len(self.intercepts)) != len(graph.states):
            raise ValueError(f"regression has {actual} states; expected {len(graph.states)}")
        if self.has_stationary_start:
            require_stationary_start(graph)

    def parse_covariates(self, tables: Sequences | None, lengths: Int64Array) -> Float64Array:
        """Return a table for each sequence as one array. A last row, if unused, may be missing."""
        name = "transition_covariates"
        table = parse_covariates(tables, name, lengths, self.n_covariates, self.covariate_names)
        is_used = np.ones(len(table), bool)
        is_used[np.cumsum(lengths)[lengths > self.has_stationary_start] - 1] = False
        require_present(table, is_used, name, lengths)
        return make_read_only(table)

    def compute_log_matrices(self, graph: Graph, covariates: Float64Array) -> Float64Array:
        """Return the log transition matrices (positions, states, states). NaN is read as zero."""
        require_memory(40 * len(covariates) * self.intercepts.size, "time-varying transitions")
        intercepts = np.where(find_transition_arcs(graph), self.intercepts, -np.inf)
        # With positions on the last axis, each reduction is a few long vector operations.
        logits = intercepts[:, :, None] + self.coefficients @ np.nan_to_num(covariates).T
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return np.asarray(logits.transpose(2, 0, 1))

    def compute_log_weights(
        self, graph: Graph, covariates: Float64Array, lengths: Int64Array
    ) -> Float64Array:
        """Return the log weights (boundaries, arcs) of concatenated sequences of `lengths`."""
        logs, is_start = self.compute_log_matrices(graph, covariates), find_start_arcs(graph)
        result = np.tile(compute_logs(graph.weights), (len(logs) + len(lengths), 1))
        sources, targets = graph.sources[~is_start], graph.targets[~is_start]
        rows = find_boundaries_after(lengths)[:, None]
        result[rows, np.flatnonzero(~is_start)] = logs[:, sources, targets]
        if self.has_stationary_start:
            firsts = (np.cumsum(lengths) - lengths)[lengths > 0]
            starts = compute_logs(solve_stationary(np.exp(logs[firsts])))
            result[rows[firsts] - 1, np.flatnonzero(is_start)] = starts[:, graph.targets[is_start]]
        return result

    def fix_graph(self, graph: Graph, values: ArrayLike | Mapping[str, float]) -> Graph:
        """Return `graph` with the weights at one row of covariates, `values`."""
        cells: Any = values
        if self.covariate_names and (isinstance(values, Mapping) or hasattr(values, "iloc")):
            if absent := [name for name in self.covariate_names if name not in cells]:
                raise ValueError(f"values lacks {absent[0]!r}; expected {self.covariate_names}")
            cells = [cells[name] for name in self.covariate_names]
        row = validate_parameter(to_array(cells, "values").ravel(), "values", (self.n_covariates,))
        first, second = self.compute_log_weights(graph, row[None], np.ones(1, np.int64))
        return graph.with_weights(np.exp(np.where(find_start_arcs(graph), first, second)))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), tuple(vars(self).values())  # the constructor makes arrays read-only

    def __repr__(self) -> str:
        return f"<TransitionRegression on {self.n_covariates:,} covariates>"


def find_start_arcs(graph: Graph) -> BoolArray:
    """Return the mask (arcs,) of the arcs out of START."""
    return np.asarray(graph.sources == graph.start_index)


def find_transition_arcs(graph: Graph) -> BoolArray:
    """Return the mask (states, states) of the arcs that have a weight."""
    return make_arc_matrix(graph, graph.weights)[:-1, :-1] > 0


def find_free_logits(graph: Graph) -> BoolArray:
    """Return `find_transition_arcs` less each row's reference: its loop, or else its first arc."""
    mask = find_transition_arcs(graph)
    states = np.arange(len(mask))
    mask[states, np.where(mask.diagonal(), states, mask.argmax(axis=1))] = False
    return mask


def find_boundaries_after(lengths: Int64Array) -> Int64Array:
    """Return the index of the boundary after each position. A sequence has one more boundary."""
    return np.arange(lengths.sum()) + np.repeat(np.arange(1, len(lengths) + 1), lengths)
