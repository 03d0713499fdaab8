"""What a transition operator provides."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ..._util.arrays import BoolArray, Int32Array, Int64Array
from ...backends import KernelArgs
from ..algebras.algebra import Operations
from ..chunks import Tiling


@dataclass(eq=False)
class GraphArgs(KernelArgs):
    """A layout, without its weights. ``layout.py`` describes slots and the order of weights."""

    is_constant = True

    emitting_count: int
    width: int
    """The emitting slots, with padding."""
    chart_width: int
    """The slots in a row of a chart: all but the hidden ones."""
    slot_count: int
    margin: int
    """Zeros on each side of a column, for an operator that reads past its ends."""
    terminal_weights_offset: int
    block_indices: Int32Array
    block_size: int
    """These two mean what the block's operator says."""
    row_weights_offset: int
    silent_row_count: int
    row_count: int
    row_slots: Int32Array
    row_starts: Int64Array
    row_sources: Int32Array


class TransitionOperator(Protocol):
    """Some arcs into emitting states, stored so that their loops vectorize.

    Its constructor takes the sources and targets of candidate arcs, the number of emitting states
    and the vector width. The transpose is the operator of the reversed topology.

    Attributes:
        is_held: Which of the candidates it holds.
        cells: For each arc held, the index of its weight.
        weight_count: How many weights it has.
        indices, size, margin: Its fields of ``GraphArgs``.
    """

    is_held: BoolArray
    cells: Int64Array
    weight_count: int
    indices: Int32Array
    size: int
    margin: int

    def __init__(self, sources: Int32Array, targets: Int32Array, state_count: int, width: int): ...

    @staticmethod
    def build_matvec(operations: Operations, tiling: Tiling) -> Callable[..., None]:
        """``matvec(graph, weights, padded_column, sums)``, which sets every emitting slot's sum."""

    @staticmethod
    def build_outer_sum(
        operations: Operations, tiling: Tiling, record: Callable[..., None]
    ) -> Callable[..., None]:
        """``outer_sum(graph, weights, forward, terms, row_count, out)``.

        For each weight, it calls ``record(out, index, value)`` with the sum over the rows of
        ``forward[row][source] * weight * terms[row][target]``.
        """
