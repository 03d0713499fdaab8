"""A trellis or a batch as the engine sees it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from .._util.arrays import BoolArray, Float64Array, Int32Array, Int64Array, ObjectArray
from ..backends import CPU, Backend
from .rows import Rows, take_rows
from .scores import Scores, compute_logs
from .topology import Topology


@dataclass(eq=False)
class Weights:
    """The user's arcs. The arrays of weights have a row for each ``variation``, if there is one."""

    names: Sequence[Hashable]
    """Emitting states, silent states, START, END."""
    emitting_count: int
    sources: Int32Array
    targets: Int32Array
    probs: Float64Array
    fractions: ObjectArray | None = None
    given_logs: Float64Array | None = None
    """Logarithms, if the weights were given so. ``probs`` may then be out of range."""
    variation: Literal["boundary", "sequence"] | None = None

    @cached_property
    def logs(self) -> Float64Array:
        given = self.given_logs
        return compute_logs(self.probs, self.fractions) if given is None else given

    def with_logs(self, logs: Float64Array, variation: Any = None) -> Weights:
        with np.errstate(over="ignore", under="ignore"):
            probs = np.exp(logs)
        return replace(self, probs=probs, fractions=None, given_logs=logs, variation=variation)

    def take_rows(self, rows: Any, variation: Any) -> Weights:
        """Some rows of weights that vary."""
        names = ("probs", "fractions", "given_logs")
        arrays = {name: array[rows] for name in names if (array := getattr(self, name)) is not None}
        return replace(self, **arrays, variation=variation)

    @cached_property
    def support(self) -> Weights:
        """Weight one for every arc that is possible."""
        probs = (self.logs > -np.inf).astype(np.float64)
        return replace(self, probs=probs, fractions=None, given_logs=None)


class Strategy(NamedTuple):
    """Overrides the choices that the engine makes by size. No result depends on them."""

    operator: Literal["dense", "banded", "sparse"] | None = None
    schedule: Literal["sequential", "bidirectional", "checkpoints", "lanes", "segments"] | None = (
        None
    )


AUTOMATIC = Strategy()


@dataclass(eq=False)
class Problem:
    topology: Topology
    weights: Weights
    scores: Scores
    offsets: Int64Array
    """Sequence ``i`` has positions ``offsets[i]:offsets[i + 1]`` of the scores."""
    allowed: BoolArray | None = None
    """Which emitting states each position allows."""
    product_names: Sequence[Hashable] | None = None
    """The names of a product topology's states, for its charts."""
    first_position: int = 0
    """Added to the positions that factors report, for a chunk of a stream."""
    strategy: Strategy = AUTOMATIC
    backend: Backend = CPU
    source: Scores | None = None
    """The scores that these replaced, which hold the observations."""

    schedules: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)
    """The partitions of its sequences that have been made."""

    @property
    def observed(self) -> Scores:
        return self.scores if self.source is None else self.source

    def to_host(self) -> Problem:
        return (
            self
            if self.backend is CPU
            else replace(self, scores=self.scores.to_backend(CPU), backend=CPU)
        )

    @property
    def is_exact(self) -> bool:
        return self.scores.is_exact and self.weights.fractions is not None

    @property
    def sequence_count(self) -> int:
        return len(self.offsets) - 1

    def get_logs(self, rows: Rows) -> Float64Array:
        """The log scores of these rows, with minus infinity where a state is not allowed."""
        logs = self.scores.get_logs(rows)
        if self.allowed is None:
            return logs
        return np.where(
            take_rows(self.allowed, rows, self.backend), self.backend.from_host(logs), -np.inf
        )

    def get_weights_by_boundary(self) -> Weights:
        """The weights, with a row for each boundary if they vary at all."""
        if self.weights.variation != "sequence":
            return self.weights
        rows = np.repeat(np.arange(self.sequence_count), np.diff(self.offsets) + 1)
        return self.weights.take_rows(rows, "boundary")

    def get_sequence(self, index: int) -> Problem:
        """One sequence of a batch."""
        start, stop = self.offsets[index : index + 2].tolist()
        weights, rows = self.weights, slice(start, stop)
        if weights.variation == "boundary":
            weights = weights.take_rows(slice(start + index, stop + index + 1), "boundary")
        elif weights.variation == "sequence":
            weights = weights.take_rows(index, None)
        return replace(
            self,
            weights=weights,
            scores=self.scores.get_part(rows),
            offsets=np.array([0, stop - start]),
            source=None if self.source is None else self.source.get_part(rows),
            allowed=None if self.allowed is None else self.allowed[rows],
        )
