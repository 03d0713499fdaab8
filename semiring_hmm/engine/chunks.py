"""The unit of work: some segments of sequences, which one kernel call sweeps."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._util.arrays import Int32Array, Int64Array, expand_ranges, to_offsets
from ..backends import KernelArgs
from ..compiler.values import ValueBuffer
from .rows import Ranges, Rows

ALL, NONE = -1, -2
"""Instead of the index of the segment that starts or ends its sequence."""


class Tiling(NamedTuple):
    """What the lanes of a pack are. At most one of the two is above 1."""

    lane_count: int
    """Segments that are swept together, as a *group*. A column is stored as [slot][lane]."""
    vector_width: int
    """Adjacent slots of one segment."""

    @property
    def width(self) -> int:
        return self.lane_count * self.vector_width

    @property
    def register_count(self) -> int:
        """About how many registers a pack of lanes takes. On a GPU it is spread over threads."""
        return 1 if self.lane_count >= 32 else max(self.lane_count // 4, 1)


@dataclass(eq=False)
class ChunkArgs(KernelArgs):
    """A ``Chunk`` with its lifted emissions. Position ``t`` uses row ``rows[t]`` of those."""

    offsets: Int64Array
    group_offsets: Int64Array
    group_count: int
    segment_count: int
    starting_segment: int
    ending_segment: int
    emissions: ValueBuffer
    rows: Int32Array
    row_stride: int
    column_stride: int


@dataclass(eq=False)
class Chunk:
    """Segments, which are whole sequences or parts of one.

    Attributes:
        rows: Their positions in the problem.
        offsets: Segment ``i`` has the chunk's positions ``offsets[i]:offsets[i + 1]``. Empty
            segments fill the last group.
        group_offsets: The same for groups, each as long as its longest segment. A group has one
            more boundary than that, so its first row in a chart is ``group_offsets[g] + g``.
        sequences: The sequence of each segment; or that of the first, if they are consecutive
            sequences, or parts of one.
        starting_segment: The one that starts its sequence. The others resume from a carry.
    """

    rows: Rows
    offsets: Int64Array
    group_offsets: Int64Array
    segment_count: int
    sequences: Int64Array | int
    starting_segment: int = ALL
    ending_segment: int = ALL
    lane_count: int = 1

    def __post_init__(self) -> None:
        self.group_count = len(self.group_offsets) - 1
        self.position_count: int = self.offsets.item(-1)
        self.boundary_count: int = self.group_offsets.item(-1) + self.group_count

    @classmethod
    def from_segments(
        cls,
        starts: Int64Array,
        lengths: Int64Array,
        sequences: Int64Array | int,
        lane_count: int,
        terminals: tuple[int, int] = (ALL, ALL),
    ) -> Chunk:
        count = len(lengths)
        padded = np.zeros(-(-count // lane_count) * lane_count, np.int64)
        padded[:count] = lengths
        offsets = to_offsets(padded)
        groups = to_offsets(np.maximum.reduceat(padded, np.arange(0, count, lane_count)))
        rows: Rows = Ranges(starts, offsets[: count + 1])
        if not np.count_nonzero(starts - offsets[:count] != starts[0]):
            rows = slice(int(starts[0]), int(starts[0] + offsets[-1]))
        return cls(rows, offsets, groups, count, sequences, *terminals, lane_count)

    @classmethod
    def from_range(
        cls, start: int, stop: int, sequence: int, is_first: bool, is_last: bool
    ) -> Chunk:
        """One part of a sequence."""
        offsets = np.array([0, stop - start])
        terminals = (0 if is_first else NONE, 0 if is_last else NONE)
        return cls(slice(start, stop), offsets, offsets, 1, sequence, *terminals)

    @cached_property
    def lengths(self) -> Int64Array:
        return self.offsets[1 : self.segment_count + 1] - self.offsets[: self.segment_count]

    @cached_property
    def starts(self) -> Int64Array:
        """Each segment's first position in the problem."""
        rows = self.rows
        return (
            rows.start + self.offsets[: self.segment_count]
            if isinstance(rows, slice)
            else rows.starts
        )

    @cached_property
    def sequence_indices(self) -> Int64Array:
        if not isinstance(self.sequences, int):
            return self.sequences
        return self.sequences + np.arange(self.segment_count) * (self.starting_segment == ALL)

    def get_boundary_rows(self) -> slice:
        """Its rows in a table with one for each boundary. Its segments must be in order."""
        first = int(self.starts[0] + self.sequence_indices[0])
        return slice(first, first + self.boundary_count)

    def get_positions(self, offsets: Int64Array, of_boundaries: bool) -> Int64Array:
        """For each of its symbols or boundaries, the position within the sequence."""
        return expand_ranges(
            self.starts - offsets[self.sequence_indices], self.lengths + of_boundaries
        )
