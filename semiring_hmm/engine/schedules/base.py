"""What a schedule provides."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ..._util.arrays import Int64Array
from ...compiler.values import ValueBuffer
from ..binding import Binding
from ..kernels.maps import InnerProductArgs, build_inner_product
from ..results import Totals
from ..sweeper import Carry, Sweep, Sweeper

type Visitor[T] = Callable[[Binding, Sweep, Sweep], T]
"""Reads a chunk's forward chart of columns and its backward chart of sums."""
type TotalsCheck = Callable[[Totals], None]


class Entry(NamedTuple):
    """Where a walk back through a chart begins, in each segment."""

    slots: Int64Array | None
    """None stands for END."""
    is_inside: bool = True
    """Whether the slots are in the last row, as opposed to the states that emit next."""


class Walked[T](NamedTuple):
    result: T
    exit_slots: Int64Array


type Walker[T] = Callable[[Sweeper, Sweep, Entry], Walked[T]]
"""Follows the best paths back through one chart of columns."""


class Schedule(Protocol):
    """An order in which to sweep some sequences. Different schedules may run on different threads.

    A callback may be called again for the same positions, and then its first result is dropped.
    """

    def compute_totals(self, binding: Binding) -> Totals: ...

    def visit_charts[T](
        self, binding: Binding, visit: Visitor[T], check: TotalsCheck, needs_backward: bool = True
    ) -> tuple[Totals, list[T]]:
        """Visit every position once, after ``check``. The results are in no particular order.

        Without ``needs_backward``, whole sequences get ``UNUSED`` for their backward chart.
        """

    def walk_back[T](
        self, binding: Binding, walk: Walker[T], check: TotalsCheck
    ) -> tuple[Totals, list[T]]:
        """Walk through every position once, after ``check``."""


def join_carries(
    binding: Binding, forward: Carry, backward: Carry, count: int
) -> tuple[ValueBuffer, Int64Array]:
    """For sweeps that meet in each of ``count`` segments: the totals, and the best states there."""
    state_count, backend = binding.problem.topology.emitting_count, binding.backend
    totals, states = binding.allocate_values(count), backend.allocate(count, np.int64)
    sums = backward.values[:, state_count * count :]
    args = InnerProductArgs(forward.values, sums, state_count, count, totals, states)
    binding.get_kernel(build_inner_product, binding.algebra.operations)(
        4 * state_count * count, args
    )
    return totals, backend.to_host(states)
