"""New weights and scores for a trellis: arcs that vary with time, and arcs raised to a power."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from numbers import Integral, Rational
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._util.arrays import BoolArray, to_array, to_numeric_array
from .._util.memory import require_memory
from .._util.validation import validate_float
from .._util.weights import validate_log_weights, validate_weights
from ..engine import Problem, SymbolScores, Weights
from ..graphs.graph import Graph, Transitions

type ArcPower = Literal["weights", "support"] | float
type VaryingWeights = Mapping[int, Transitions] | ArrayLike | None
"""The arc weights of one sequence, as `with_transitions` takes them."""

_MAX_CACHED_WEIGHTS = 1 << 16


def parse_power(power: ArcPower) -> float:
    """Return the power of the weights: 1 is `"weights"`, and 0 is `"support"`."""
    if isinstance(power, str):
        if power not in ("weights", "support"):
            raise ValueError(f"arcs is {power!r}; expected 'weights', 'support' or a power")
        power = int(power == "weights")
    return validate_float("arcs", power)


def raise_weights(weights: Weights, power: float) -> Weights:
    """Return the weights to a power. A zero stays zero."""
    if power in (0, 1):
        return weights if power else weights.support
    # The engine keeps lifted arcs for as long as their Weights live.
    is_cached = weights.logs.size <= _MAX_CACHED_WEIGHTS
    return (_compute_cached_power if is_cached else _compute_power)(weights, power)


def _compute_power(weights: Weights, power: float) -> Weights:
    return weights.with_logs(weights.logs * power, weights.variation)


_compute_cached_power = lru_cache(16)(_compute_power)


def find_possible_emissions(problem: Problem) -> BoolArray | None:
    """Return where a state is allowed and its emission is not zero; None if that is everywhere."""
    scores, allowed = problem.to_host().scores, problem.allowed
    if isinstance(scores, SymbolScores):
        table = scores.table.logs > -np.inf
        possible = None if table.all() else table.take(scores.codes, axis=0)
    else:
        logs = scores.get_logs(slice(0, len(scores)))
        possible = None if logs.min(initial=0) > -np.inf else logs > -np.inf
    return allowed if possible is None else possible if allowed is None else possible & allowed


def parse_varying_weights(
    graph: Graph,
    problem: Problem,
    changes: VaryingWeights | Sequence[VaryingWeights],
    log: bool,
    is_batch: bool,
) -> Weights:
    """Return the argument of `with_transitions` as a row for each boundary or sequence."""
    if is_batch and getattr(changes, "shape", None) == (problem.sequence_count, graph.n_arcs):
        return _parse_sequence_weights(graph, problem.weights, changes, log)
    old = problem.get_weights_by_boundary()
    first_rows = problem.offsets + np.arange(len(problem.offsets))
    shape = int(first_rows[-1]), graph.n_arcs
    require_memory(24 * shape[0] * shape[1], "time-varying weights")
    defaults = old.logs if log else old.probs if old.fractions is None else old.fractions
    reader = _WeightReader(graph, -np.inf if log else 0, np.broadcast_to(defaults, shape))
    is_stacked = not is_batch or (isinstance(changes, np.ndarray) and changes.ndim == 2)
    table, is_replaced = (
        reader.read(changes, slice(None)) if is_stacked else reader.read_batch(changes, first_rows)
    )

    def describe_cell(cell: int) -> str:
        row, arc = divmod(cell, graph.n_arcs)
        index = int(np.searchsorted(first_rows, row, "right")) - 1
        location = f"position {row - first_rows[index]}" + f" of sequence {index}" * is_batch
        return "the arc {!r} -> {!r} at ".format(*graph.arcs[arc]) + location

    if log:
        return old.with_logs(validate_log_weights(table, describe_cell), "boundary")
    # A weight that was given as a logarithm may be out of range, and is kept as that logarithm.
    table = table if old.given_logs is None else np.where(is_replaced, table, 1.0)
    new = _replace_probs(old, table, describe_cell, "boundary")
    if old.given_logs is None:
        return new
    probs = np.where(is_replaced, new.probs, old.probs)
    logs = np.where(is_replaced, new.logs, old.logs)
    return replace(new, probs=probs, given_logs=logs)


def _parse_sequence_weights(graph: Graph, old: Weights, changes: object, log: bool) -> Weights:
    """Return weights with a row for each sequence."""
    table = to_numeric_array(changes, "weights", (None, graph.n_arcs))

    def describe_cell(cell: int) -> str:
        index, arc = divmod(cell, graph.n_arcs)
        return "the arc {!r} -> {!r} of ".format(*graph.arcs[arc]) + f"sequence {index}"

    if log:
        return old.with_logs(validate_log_weights(table, describe_cell), "sequence")
    return _replace_probs(old, table, describe_cell, "sequence")


def _replace_probs(
    old: Weights,
    table: NDArray[Any],
    describe_cell: Callable[[int], str],
    variation: Literal["boundary", "sequence"],
) -> Weights:
    """Validate `table`, which has a row for each `variation`, and return it as the weights."""
    probs, fractions = validate_weights(table, describe_cell)
    fractions = None if fractions is None else fractions.reshape(table.shape)
    return replace(
        old,
        probs=probs.reshape(table.shape),
        fractions=fractions,
        given_logs=None,
        variation=variation,
    )


class _Overlay(NamedTuple):
    """Weights of shape (boundaries, arcs), and which of them the user has replaced."""

    table: NDArray[Any]
    is_replaced: BoolArray


class _WeightReader:
    """Lays the user's weights over `defaults`, which has shape (boundaries, arcs)."""

    def __init__(self, graph: Graph, zero: float, defaults: NDArray[Any]) -> None:
        self._graph, self._zero, self._defaults = graph, zero, defaults

    def read_batch(self, changes: Any, first_rows: NDArray[np.intp]) -> _Overlay:
        count = len(first_rows) - 1
        if isinstance(changes, Mapping) or not hasattr(changes, "__len__") or len(changes) != count:
            raise ValueError(f"weights must be a list with an item for each of {count} sequences")
        parts = [self.read(None, slice(0, 0))]
        for index, item in enumerate(changes):
            try:
                parts.append(self.read(item, slice(*first_rows[index : index + 2])))
            except ValueError as error:
                raise ValueError(f"sequence {index}: {error}") from None
        return _Overlay(*map(np.concatenate, zip(*parts, strict=True)))

    def read(self, changes: object, rows: slice) -> _Overlay:
        old = self._defaults[rows]
        if changes is None or isinstance(changes, Mapping):
            return self._read_mapping(changes or {}, old)
        count, array = len(self._graph.states), to_array(changes, "weights")
        if array.ndim == 3 or array.shape == (0,):
            shape = (max(len(old) - 2, 0), count, count)
            array = array if array.ndim == 3 else array.reshape(0, count, count)
            return self._read_matrices(to_numeric_array(array, "weights", shape), old)
        table = to_numeric_array(array, "weights (boundaries, arcs)", old.shape)
        return _Overlay(table, np.ones(old.shape, bool))

    def _read_matrices(self, matrices: NDArray[Any], old: NDArray[Any]) -> _Overlay:
        graph, count = self._graph, len(self._graph.states)
        inner = np.flatnonzero((graph.sources < count) & (graph.targets < count))
        cells = graph.sources[inner].astype(np.intp) * count + graph.targets[inner]
        flat = matrices.reshape(len(matrices), count * count)
        absent = np.setdiff1d(np.arange(count * count), cells)
        for index, cell in np.argwhere(flat[:, absent] != self._zero)[:1]:
            source, target = graph.named(np.array(divmod(absent[cell], count)))
            raise _make_missing_arc_error(source, target, index + 1)
        table = old.astype(float if matrices.dtype.kind == "f" else old.dtype)
        is_replaced = np.zeros(old.shape, bool)
        table[1:-1, inner], is_replaced[1:-1, inner] = flat[:, cells], True
        return _Overlay(table, is_replaced)

    def _read_mapping(self, changes: Mapping[Any, object], old: NDArray[Any]) -> _Overlay:
        """A row that is given replaces the whole of that state's row."""
        graph, table, is_replaced = self._graph, old.copy(), np.zeros(old.shape, bool)
        for key, rows in changes.items():
            if not isinstance(key, Integral) or not 0 <= (position := int(key)) < len(old):
                raise ValueError(f"position {key!r} is invalid; expected 0 to {len(old) - 1}")
            if not (
                isinstance(rows, Mapping) and all(isinstance(r, Mapping) for r in rows.values())
            ):
                raise ValueError(
                    f"weights[{key}] is {rows!r}; expected {{source: {{target: weight}}}}"
                )
            for source, row in rows.items():
                is_out_arc = graph.sources == graph.index(source)
                table[position, is_out_arc], is_replaced[position, is_out_arc] = self._zero, True
                targets = np.array([graph.index(target) for target in row], np.intp)
                arcs = graph.arc_indices(np.full_like(targets, graph.index(source)), targets)
                for arc, (target, weight) in zip(arcs.tolist(), row.items(), strict=True):
                    if arc < 0 and weight != self._zero:
                        raise _make_missing_arc_error(source, target, position)
                    if arc >= 0:
                        if table.dtype != object and not isinstance(weight, float | Rational):
                            table = table.astype(object)  # so that validation sees its own type
                        table[position, arc] = weight
        return _Overlay(table, is_replaced)


def _make_missing_arc_error(source: Hashable, target: Hashable, position: int) -> ValueError:
    return ValueError(
        f"the graph has no arc {source!r} -> {target!r}, which has a weight at position "
        f"{position}; add the arc to the graph"
    )
