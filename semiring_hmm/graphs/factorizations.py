"""The silent states and arcs that stand for a structured transition matrix."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import IntArray


class PartArcs(NamedTuple):
    """The arcs of one part of a structure. Each has the weight `part[row, column]`."""

    sources: IntArray
    targets: IntArray
    rows: IntArray
    columns: IntArray


@dataclass(frozen=True)
class Factorization:
    """The shape of a factored graph. Its silent states are *hidden*: no path reports them."""

    sizes: tuple[int, ...]
    kind: ClassVar[str]
    """Its name in a file."""
    has_parallel_routes: ClassVar[bool]
    """Whether several routes may join two emitting states."""

    @property
    def state_count(self) -> int:
        """The number of emitting states."""
        raise NotImplementedError

    @property
    def hidden_count(self) -> int:
        raise NotImplementedError

    @property
    def part_shapes(self) -> list[tuple[int, int]]:
        raise NotImplementedError

    def get_hidden_name(self, index: int) -> tuple[str | int, ...]:
        raise NotImplementedError

    def iterate_parts(self) -> Iterator[PartArcs]:
        raise NotImplementedError

    def list_waypoints(self, sources: IntArray, targets: IntArray) -> list[list[IntArray]]:
        """Return the hidden states along each indirect route between pairs of emitting states."""
        raise NotImplementedError

    def multiply(self, parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Return new matrices (steps, states, states), from parts that have a first axis."""
        raise NotImplementedError


class LowRankFactorization(Factorization):
    """`sizes` is (states, rank). Each state has a loop, and arcs to and from each hub."""

    kind, has_parallel_routes = "LowRank", True

    @property
    def state_count(self) -> int:
        return self.sizes[0]

    @property
    def hidden_count(self) -> int:
        return self.sizes[1]

    @property
    def part_shapes(self) -> list[tuple[int, int]]:
        state_count, rank = self.sizes
        return [(state_count, 1), (state_count, rank), (rank, state_count)]

    def get_hidden_name(self, index: int) -> tuple[str, int]:
        return "hub", index

    def iterate_parts(self) -> Iterator[PartArcs]:
        count = self.state_count
        diagonal, left, right = (np.indices(shape).reshape(2, -1) for shape in self.part_shapes)
        yield PartArcs(diagonal[0], diagonal[0], *diagonal)
        yield PartArcs(left[0], left[1] + count, *left)
        yield PartArcs(right[0] + count, right[1], *right)

    def list_waypoints(self, sources: IntArray, targets: IntArray) -> list[list[IntArray]]:
        hubs = range(self.state_count, self.state_count + self.hidden_count)
        return [[np.broadcast_to(hub, sources.shape)] for hub in hubs]

    def multiply(self, parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
        steps = np.broadcast_shapes(*(part.shape[:1] for part in parts))
        diagonal, left, right = map(np.broadcast_to, parts, [steps + s for s in self.part_shapes])
        matrices: NDArray[Any] = left @ right
        states = np.arange(self.state_count)
        matrices[:, states, states] += diagonal[:, :, 0]
        return matrices


class KroneckerFactorization(Factorization):
    """`sizes` is that of each factor. In layer l, the first l chains have taken their step."""

    kind, has_parallel_routes = "Kronecker", False

    @property
    def state_count(self) -> int:
        return math.prod(self.sizes)

    @property
    def hidden_count(self) -> int:
        return self.state_count * (len(self.sizes) - 1)

    @property
    def part_shapes(self) -> list[tuple[int, int]]:
        return [(size, size) for size in self.sizes]

    def get_hidden_name(self, index: int) -> tuple[str, int, int]:
        return "layer", *divmod(index + self.state_count, self.state_count)

    def iterate_parts(self) -> Iterator[PartArcs]:
        count = self.state_count
        for layer, size in enumerate(self.sizes):
            stride = math.prod(self.sizes[layer + 1 :])
            states, columns = np.indices((count, size)).reshape(2, -1)
            rows, next_layer = states // stride % size, (layer + 1) % len(self.sizes)
            targets = states + (columns - rows) * stride + next_layer * count
            yield PartArcs(states + layer * count, targets, rows, columns)

    def list_waypoints(self, sources: IntArray, targets: IntArray) -> list[list[IntArray]]:
        route = []
        for layer in range(1, len(self.sizes)):
            stride = math.prod(self.sizes[layer:])
            route.append(targets - targets % stride + sources % stride + layer * self.state_count)
        return [route] if route else []

    def multiply(self, parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
        matrices = parts[0].copy()
        for part in parts[1:]:
            size = matrices.shape[1] * part.shape[1]
            blocks = matrices[:, :, None, :, None] * part[:, None, :, None, :]
            matrices = blocks.reshape(len(blocks), size, size)
        return matrices


FACTORIZATIONS = {cls.kind: cls for cls in (LowRankFactorization, KroneckerFactorization)}
