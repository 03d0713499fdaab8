"""Where a trellis's emission scores come from. The engine asks for a chunk of rows at a time."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._util.arrays import (
    Float64Array,
    Int32Array,
    Int64Array,
    IntArray,
    ObjectArray,
    expand_ranges,
    make_read_only,
    to_array,
    to_int_array,
)
from .._util.numerics import log_fraction
from ..backends import CPU, Backend
from .rows import Rows, count_rows, get_row_indices, take_rows


def compute_logs(probs: Float64Array, fractions: ObjectArray | None = None) -> Float64Array:
    """The logarithms of weights, from their exact values where a float loses them."""
    with np.errstate(divide="ignore"):
        logs = np.log(probs)
    if fractions is not None:
        is_lost = ~((probs > 1e-300) & (probs < 1e300)) | (np.abs(logs) < 1e-3)
        logs[is_lost] = list(map(log_fraction, fractions[is_lost]))
    return logs


def check_log_scores(logs: NDArray[Any], states: Sequence[Hashable], positions: Any = None) -> None:
    if logs.size and not logs.max() < np.inf:
        logs = logs if isinstance(logs, np.ndarray) else logs.get()
        row, state = np.argwhere(~(logs < np.inf))[0]
        raise ValueError(
            f"the log score of state {states[state]!r} at position "
            f"{row if positions is None else positions[row]} is {logs[row, state]}; expected a "
            "finite number or minus infinity"
        )


@dataclass
class _WidenedItems:
    """So that no arithmetic on an observation wraps around, or loses precision."""

    array: NDArray[Any]

    def __getitem__(self, index: int) -> Any:
        return self.array[index].astype(np.float64 if self.array.dtype.kind == "f" else np.int64)


class Scores:
    """The natural-log score of each emitting state at each position."""

    observations: Any = None
    is_exact = False
    backend: Backend = CPU

    def __len__(self) -> int:
        raise NotImplementedError

    def get_logs(self, rows: Rows) -> Float64Array:
        """A contiguous array (rows, emitting states), in either order. It must not be changed."""
        raise NotImplementedError

    def get_part(self, rows: slice) -> Scores:
        raise NotImplementedError

    def get_symbols(self) -> Any:
        """What ``Factor.symbol`` indexes."""
        observations = self.observations
        is_narrow = (
            isinstance(observations, np.ndarray)
            and observations.dtype.kind in "fiu"
            and observations.itemsize < 8
        )
        return _WidenedItems(observations) if is_narrow else observations

    def get_symbol_indices(self, rows: Rows) -> Int64Array:
        return get_row_indices(rows)

    def to_backend(self, backend: Backend) -> Scores:
        """The same scores, with any large array where the back end can read it."""
        return self

    def get_along(self, states: IntArray, state_count: int) -> Float64Array:
        """The score of one given state at each position."""
        scores, step = np.empty(len(self)), max((1 << 17) // max(state_count, 1), 1)
        for start in range(0, len(self), step):
            rows = slice(start, min(start + step, len(self)))
            scores[rows] = np.take_along_axis(self.get_logs(rows), states[rows, None], 1)[:, 0]
        return scores


@dataclass(eq=False)
class MatrixScores(Scores):
    matrix: NDArray[Any]
    backend: Backend = CPU

    def to_backend(self, backend: Backend) -> Scores:
        if backend is self.backend:
            return self
        return MatrixScores(backend.from_host(self.backend.to_host(self.matrix)), backend)

    def __len__(self) -> int:
        return len(self.matrix)

    def get_logs(self, rows: Rows) -> Float64Array:
        logs: Float64Array = take_rows(self.matrix, rows, self.backend).astype(
            np.float64, "C", copy=False
        )
        return logs

    def get_part(self, rows: slice) -> Self:
        return replace(self, matrix=self.matrix[rows])


@dataclass(eq=False)
class LabelScores(Scores):
    """Scores with a column for each label, which several states may share."""

    scores: Scores
    state_labels: Int32Array

    def __post_init__(self) -> None:
        self.backend = self.scores.backend

    def to_backend(self, backend: Backend) -> Scores:
        return replace(self, scores=self.scores.to_backend(backend))

    def __len__(self) -> int:
        return len(self.scores)

    def get_logs(self, rows: Rows) -> Float64Array:
        return self.scores.get_logs(rows).take(self.backend.from_host(self.state_labels), axis=1)

    def get_part(self, rows: slice) -> Self:
        return replace(self, scores=self.scores.get_part(rows))


@dataclass(eq=False)
class ComputedScores(Scores):
    """Scores computed from the observations as they are needed, and never held whole."""

    log_density: Callable[[Any], ArrayLike]
    observations: Any = field()  # required here, though the base class has a default
    """An array; or a range, of which ``log_density`` then gets consecutive parts."""
    state_count: int = field()
    device_log_density: Callable[[Any, Backend], ArrayLike] | None = None
    """The same for observations on a device. Without it, scores are copied there."""
    backend: Backend = CPU

    def to_backend(self, backend: Backend) -> Scores:
        return replace(self, backend=backend) if self.device_log_density else self

    def __len__(self) -> int:
        return len(self.observations)

    def get_logs(self, rows: Rows) -> Float64Array:
        shape = count_rows(rows), self.state_count
        if not shape[0]:
            return np.empty(shape)
        if isinstance(self.observations, range) and not isinstance(rows, slice):
            pairs = zip(rows.starts.tolist(), np.diff(rows.offsets).tolist(), strict=True)
            return np.concatenate([self.get_logs(slice(i, i + size)) for i, size in pairs])
        backend, observations = self.backend, take_rows(self.observations, rows, self.backend)
        on_device = backend.is_device and self.device_log_density
        logs = backend.xp.asarray(
            on_device(observations, backend) if on_device else self.log_density(observations),
            np.float64,
        )
        if logs.shape != shape:
            raise ValueError(
                f"the log scores of {shape[0]} positions have shape {logs.shape}; expected {shape}"
            )
        is_contiguous = logs.flags.c_contiguous or logs.flags.f_contiguous
        return cast("Float64Array", logs if is_contiguous else logs.copy())

    def get_part(self, rows: slice) -> Self:
        return replace(self, observations=self.observations[rows])


@dataclass(eq=False)
class SymbolTable:
    """Emission probabilities, a row for each symbol. The last row, of ones, is MISSING's."""

    symbols: Sequence[Hashable]
    probs: Float64Array
    fractions: ObjectArray | None = None

    @cached_property
    def logs(self) -> Float64Array:
        return compute_logs(self.probs, self.fractions)


@dataclass(eq=False)
class SymbolScores(Scores):
    table: SymbolTable
    codes: IntArray
    has_missing: bool

    def __post_init__(self) -> None:
        self.observations, self.is_exact = self.codes, self.table.fractions is not None

    def __len__(self) -> int:
        return len(self.codes)

    def get_codes(self, rows: Rows, backend: Backend) -> Int32Array:
        """A checked copy, with which a kernel can index the table."""
        codes = take_rows(self.codes, rows, backend)
        if len(codes) < 256:
            result: Int32Array = codes.astype(np.int32)
        else:
            (result := backend.allocate(len(codes), np.int32))[:] = codes
        # Only an array that the user shares can have changed since it was encoded.
        is_owned = type(self.codes.base) in (bytes, type(None)) and not self.codes.flags.writeable
        if (
            not is_owned
            and len(codes)
            and (code := result.view(np.uint32).max())
            >= len(self.table.probs) - (not self.has_missing)
        ):
            raise ValueError(
                f"a symbol has the code {code}, which is out of range: its shared array was changed"
            )
        return result

    def get_symbols(self) -> Sequence[Hashable]:
        return self.table.symbols

    def get_symbol_indices(self, rows: Rows) -> Int64Array:
        return take_rows(self.codes, rows).astype(np.int64)  # type: ignore[no-any-return]

    def get_logs(self, rows: Rows) -> Float64Array:
        codes: IntArray = take_rows(self.codes, rows)
        return self.table.logs.take(codes, axis=0)

    def get_along(self, states: IntArray, state_count: int) -> Float64Array:
        return self.table.logs.take(np.multiply(self.codes, state_count, dtype=np.intp) + states)

    def get_part(self, rows: slice) -> Self:
        return replace(self, codes=self.codes[rows])


class SparseScores(Scores):
    """Scores for the few labels that each position allows. Every other state is impossible there.

    A state's label is ``graph.labels[state]``, by default its own index. Viterbi on such scores
    costs what the active states cost, whatever the size of the graph.

    Args:
        offsets: Shape (positions + 1,). Position ``t`` allows
            ``labels[offsets[t]:offsets[t + 1]]``.
        labels: Shape (entries,).
        log_scores: Shape (entries,): the natural-log score of each entry.

    Raises:
        ValueError: If the shapes disagree, or a score is NaN or plus infinity.
    """

    state_labels: Int32Array
    label_count: int

    def __init__(self, offsets: ArrayLike, labels: ArrayLike, log_scores: ArrayLike) -> None:
        self.offsets = make_read_only(to_int_array(offsets, "offsets").astype(np.int64))
        self.labels = make_read_only(to_int_array(labels, "labels").astype(np.int64))
        self.log_scores = make_read_only(to_array(log_scores, "log_scores").astype(np.float64))
        self.validate()

    def validate(self) -> None:
        offsets, count = self.offsets, len(self.labels)
        if self.log_scores.shape != (count,):
            raise ValueError(
                f"log_scores has shape {self.log_scores.shape}; expected {(count,)}, as labels"
            )
        if (ends := offsets[[0, -1]].tolist() if len(offsets) else []) != [0, count]:
            raise ValueError(
                f"offsets has the ends {ends}; expected [0, {count}], the length of labels"
            )
        if np.count_nonzero(is_descent := offsets[1:] < offsets[:-1]):
            index = np.argmax(is_descent) + 1
            raise ValueError(
                f"offsets[{index}] is {offsets[index]}; expected at least {offsets[index - 1]}"
            )
        if np.count_nonzero(is_valid := self.log_scores < np.inf) != count:
            index = np.argmin(is_valid)
            raise ValueError(
                f"log_scores[{index}], at position {self._positions[index]}, is "
                f"{self.log_scores[index]}; expected a finite number or minus infinity"
            )

    def bind_labels(self, state_labels: Int32Array, label_count: int) -> SparseScores:
        """These scores, checked against a graph's labels."""
        if np.count_nonzero(is_unknown := self.labels.view(np.uint64) >= label_count):
            index = np.argmax(is_unknown)
            raise ValueError(
                f"labels[{index}], at position {self._positions[index]}, is {self.labels[index]}; "
                f"expected 0 <= label < {label_count}"
            )
        return self.from_trusted(
            self.offsets, self.labels, self.log_scores, state_labels, label_count
        )

    @classmethod
    def from_trusted(
        cls, offsets: Any, labels: Any, log_scores: Any, state_labels: Int32Array, label_count: int
    ) -> SparseScores:
        """Without a copy or a check. The active-set kernel is safe on any contents."""
        scores = object.__new__(cls)
        scores.offsets, scores.labels, scores.log_scores = offsets, labels, log_scores
        scores.state_labels, scores.label_count = state_labels, label_count
        return scores

    @classmethod
    def from_unchecked(
        cls, offsets: Any, labels: Any, log_scores: Any, state_labels: Int32Array, label_count: int
    ) -> SparseScores:
        """Check the shapes alone, and copy only what has another type."""
        arrays = (
            np.ascontiguousarray(offsets),
            np.ascontiguousarray(labels),
            np.ascontiguousarray(log_scores),
        )
        offsets, labels, logs = arrays
        is_typed = (
            offsets.dtype == labels.dtype == np.int64
            and logs.dtype == np.float64
            and offsets.ndim == labels.ndim == 1
        )
        if (
            is_typed
            and logs.shape == labels.shape
            and len(offsets)
            and offsets.item(0) == 0
            and offsets.item(-1) == len(labels)
        ):
            return cls.from_trusted(*arrays, state_labels, label_count)
        return cls(*arrays).bind_labels(state_labels, label_count)

    def check_entries(self) -> None:
        """Raise the error for the first invalid entry."""
        self.validate()
        self.bind_labels(self.state_labels, self.label_count)
        keys = np.sort(self._positions * self.label_count + self.labels)
        for key in keys[1:][keys[1:] == keys[:-1]][:1].tolist():
            position, label = divmod(key, self.label_count)
            raise ValueError(f"label {label} is listed twice at position {position}; expected once")

    @cached_property
    def _positions(self) -> NDArray[np.intp]:
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def get_logs(self, rows: Rows) -> Float64Array:
        positions = get_row_indices(rows)
        counts = self.offsets[positions + 1] - self.offsets[positions]
        entries = expand_ranges(self.offsets[positions], counts)
        cells = np.repeat(np.arange(len(positions)), counts), self.labels[entries]
        by_label = np.full((len(positions), self.label_count), -np.inf)
        by_label[cells] = 0
        if np.count_nonzero(by_label == 0) < len(entries):
            self.check_entries()
        by_label[cells] = self.log_scores[entries]
        return by_label.take(self.state_labels, axis=1)

    def get_part(self, rows: slice) -> SparseScores:
        offsets = self.offsets[rows.start : rows.stop + 1]
        entries = slice(offsets[0], offsets[-1])
        arrays = offsets - offsets[0], self.labels[entries], self.log_scores[entries]
        return self.from_trusted(*arrays, self.state_labels, self.label_count)
