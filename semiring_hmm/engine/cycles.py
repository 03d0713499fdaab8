"""Rewrites a silent cycle as an acyclic circuit with the same path sums.

This is Gaussian elimination in a semiring. Each state of the cycle gets a hidden twin, its
*entry*, which receives the arcs from outside. Entries feed later entries; each state is then
filled from its entry and from later states. A ring of n states gives O(n) arcs.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._util.arrays import BoolArray, Float64Array, group_by
from ..compiler.values import Value
from ..errors import TooLargeError
from .topology import Topology

MAX_STEPS = 30_000_000
"""Enough for 450 silent states that are all joined to each other, or a ring of any length."""
_MIN_ESCAPE = 1e-4
"""A cycle that is left less often than this loses digits in ``1 - weight``."""


class CircuitArc(NamedTuple):
    source: int
    from_entry: bool
    target: int
    to_entry: bool
    value: Value


class Cycle(NamedTuple):
    states: list[int]
    """In the order of elimination: states with few arcs first, which adds the fewest new arcs."""
    pairs: list[tuple[int, int]]
    arcs: list[int]

    def close(
        self,
        values: Sequence[Value],
        one: Value,
        plus: Callable[[Value, Value], Value],
        times: Callable[[Value, Value], Value],
        star: Callable[[Value], Value],
    ) -> Iterator[CircuitArc]:
        """The circuit's arcs. Which they are, and their order, does not depend on the values."""
        out_arcs: dict[int, dict[int, Value]] = {state: {} for state in self.states}
        in_arcs: dict[int, dict[int, None]] = {state: {} for state in self.states}
        for (source, target), value in zip(self.pairs, values, strict=True):
            out_arcs[source][target] = value
            in_arcs[target][source] = None
        step_count = 0
        for pivot in self.states:
            leaving = out_arcs.pop(pivot)
            closure = star(leaving.pop(pivot)) if pivot in leaving else one
            sources = [source for source in in_arcs.pop(pivot) if source != pivot]
            step_count += (pair_count := len(sources) * len(leaving))
            if max(step_count, min(len(sources), len(leaving)) * pair_count / 3) > MAX_STEPS * 1.02:
                raise TooLargeError(
                    f"a silent cycle of {len(self.states):,} states is too densely connected: "
                    f"closing it would take over {MAX_STEPS:,} steps"
                )
            yield CircuitArc(pivot, True, pivot, False, closure)
            for target, value in leaving.items():
                del in_arcs[target][pivot]
                yield CircuitArc(pivot, True, target, True, times(closure, value))
            for source in sources:
                row = out_arcs[source]
                arrival = times(row.pop(pivot), closure)
                yield CircuitArc(source, False, pivot, False, arrival)
                for target, value in leaving.items():
                    route = times(arrival, value)
                    row[target] = plus(row[target], route) if target in row else route
                    in_arcs[target][source] = None

    def is_ill_conditioned(self, probs: Float64Array) -> bool:
        """Whether some ``star`` is of a probability close to one. ``probs`` is for all arcs."""
        weights = np.append(probs, 1.0)[self.arcs]
        if np.bincount([source for source, _ in self.pairs], weights).max() < 1 - _MIN_ESCAPE:
            return False
        escapes = []

        def star(weight: float) -> float:
            escapes.append(abs(1 - weight))
            return 1 / max(escapes[-1], 1e-300)

        for _ in self.close(weights.tolist(), 1.0, float.__add__, float.__mul__, star):
            pass
        return min(escapes) < _MIN_ESCAPE


def find_cycles(topology: Topology) -> tuple[list[Cycle], BoolArray]:
    """The silent cycles in dependency order, and which arcs are inside one."""
    groups = [states for states, is_cycle in topology.components if is_cycle]
    cycle_indices = np.full(topology.end + 1, len(groups))
    for index, states in enumerate(groups):
        cycle_indices[states] = index
    owners = cycle_indices[topology.sources]
    owners[owners != cycle_indices[topology.targets]] = len(groups)
    order, starts = group_by(owners, len(groups) + 1)
    cycles = []
    for states, arcs in zip(groups, np.split(order, starts[1:-1]), strict=False):
        pairs = list(
            zip(topology.sources[arcs].tolist(), topology.targets[arcs].tolist(), strict=True)
        )
        degrees = Counter(state for pair in pairs for state in pair)
        cycles.append(
            Cycle(sorted(states, key=degrees.__getitem__), pairs, topology.arcs[arcs].tolist())
        )
    return cycles, owners < len(groups)
