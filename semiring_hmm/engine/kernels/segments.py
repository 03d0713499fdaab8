"""Reads a chunk's segments, one for each lane."""

from collections.abc import Callable

from ...compiler.language import Buffer, gather, get_lane_indices, lane_range, load
from ...compiler.values import Value
from ..algebras.algebra import define_float_operation
from ..chunks import ALL, ChunkArgs, Tiling


def _is_marked(lane: float, first: float, marked: float, count: float) -> float:
    return float((first + lane < count) & ((marked == ALL) | (marked == first + lane)))


_test_marked = define_float_operation(_is_marked, "ffff", "f")


def build_emission_reader(tiling: Tiling) -> tuple[Callable[..., None], Callable[..., Value]]:
    """``locate(chunk, offsets, group, position)`` and then ``read(chunk, offsets, slot)``."""
    lanes, width = tiling.lane_count, tiling.width

    def locate(chunk: ChunkArgs, offsets: Buffer, group: int, position: int) -> None:
        # A lane that is past its segment's end reads some other position, and ignores it.
        last = chunk.offsets[chunk.segment_count] - 1
        for lane in lane_range(lanes):
            row = chunk.rows[min(chunk.offsets[group * lanes + lane] + position, last)]
            offsets[lane] = row * chunk.row_stride

    def read(chunk: ChunkArgs, offsets: Buffer, slot: int) -> Value:
        if lanes > 1:
            return gather(chunk.emissions, offsets, slot * chunk.column_stride, width)
        return load(chunk.emissions, offsets[0] + slot, width)

    return locate, read


def build_segment_test(lanes: int) -> Callable[..., Value]:
    """``is_marked(chunk, group, segment)``: 1 in the lane of that segment; for ALL, of any."""

    def is_marked(chunk: ChunkArgs, group: int, segment: int) -> Value:
        return _test_marked(get_lane_indices(lanes), group * lanes, segment, chunk.segment_count)

    return is_marked
