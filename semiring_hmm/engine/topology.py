"""A graph as the engine sees it: numbered states, and no weights."""

import graphlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
lazy from scipy.sparse import csgraph, csr_array

from .._util.arrays import BoolArray, Int32Array, IntArray, expand_ranges, group_by
from .._util.memory import require_memory

ONE, ZERO = -1, -2
"""The indices of an arc that is no factor, and of one that only fills a table."""
REJECT, UNREAD = -1, -1
_MAX_TABLE_STATES = 1024


class Component(NamedTuple):
    """Silent states that all reach each other."""

    states: list[int]
    is_cycle: bool


@dataclass(eq=False)
class Topology:
    """States are numbered emitting first, then silent, then START, then END.

    It is a user's graph, or that graph's product with an automaton.
    """

    emitting_count: int
    silent_count: int
    sources: Int32Array
    targets: Int32Array
    arcs: Int32Array
    """Which of the user's arcs gives each arc its weight, or ONE."""
    base_state_indices: Int32Array | None = None
    """For a product, which of the user's states each state stands for, in ascending order."""
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def get_or_compute[T](self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """``compute(self, *arguments)``, computed once."""
        key = compute, *arguments
        result: T | None = self._cache.get(key)
        if result is None:
            result = cast("T", self._cache.setdefault(key, compute(self, *arguments)))
        return result

    def __getstate__(self) -> dict[str, Any]:
        names = (
            "emitting_count",
            "silent_count",
            "sources",
            "targets",
            "arcs",
            "base_state_indices",
        )
        return {name: getattr(self, name) for name in names} | {"_cache": {}}

    @cached_property
    def start(self) -> int:
        return self.emitting_count + self.silent_count

    @cached_property
    def end(self) -> int:
        return self.start + 1

    @cached_property
    def emitting_bases(self) -> Int32Array | None:
        bases = self.base_state_indices
        return None if bases is None else bases[: self.emitting_count]

    @cached_property
    def step_op_count(self) -> int:
        """The cost of one symbol, in units of one arc of a dense graph."""
        return len(self.sources) + 8 * self.start + 32

    def _replace_arcs(self, added_silent_count: int, *columns: IntArray) -> Topology:
        sources, targets, arcs = (column.astype(np.int32) for column in columns)
        counts = self.emitting_count, self.silent_count + added_silent_count
        return Topology(*counts, sources, targets, arcs, self.base_state_indices)

    @cached_property
    def reversed(self) -> Topology:
        sources = np.where(self.targets == self.end, self.start, self.targets)
        targets = np.where(self.sources == self.start, self.end, self.sources)
        return self._replace_arcs(0, sources, targets, self.arcs)

    @cached_property
    def with_terminals(self) -> Topology:
        """With START and END as two more silent states, so that a chart has cells for them."""
        start, end = self.start, self.end
        sources, targets = np.r_[self.sources, start + 2, end], np.r_[self.targets, start, end + 2]
        return self._replace_arcs(2, sources, targets, np.r_[self.arcs, ONE, ONE])

    @cached_property
    def open_ended(self) -> Topology:
        """The same paths, which may stop after any symbol at no cost."""
        kept, stops = self.targets != self.end, np.arange(self.emitting_count)
        added = stops, np.full_like(stops, self.end), np.full_like(stops, ONE)
        columns = zip((self.sources, self.targets, self.arcs), added, strict=True)
        return self._replace_arcs(0, *(np.r_[old[kept], new] for old, new in columns))

    @cached_property
    def components(self) -> list[Component]:
        """The silent states, each component after all that lead to it."""
        first, start = self.emitting_count, self.start
        ends = np.stack([self.sources, self.targets])
        sources, targets = ends[:, ((ends >= first) & (ends < start)).all(axis=0)]
        try:
            order = self._sort_groups(np.arange(start), sources, targets)
            return [Component([state], False) for state in order]
        except graphlib.CycleError:
            pass
        groups = csgraph.connected_components(
            self._to_matrix(sources, targets), connection="strong"
        )[1]
        is_inner = groups[sources] == groups[targets]
        members: dict[int, list[int]] = {}
        for state in range(first, start):
            members.setdefault(int(groups[state]), []).append(state)
        cycles = set(groups[sources[is_inner]].tolist())
        order = self._sort_groups(groups[:start], sources[~is_inner], targets[~is_inner])
        return [Component(members[group], group in cycles) for group in order]

    @cached_property
    def has_cycles(self) -> bool:
        return self.silent_count > 0 and any(is_cycle for _, is_cycle in self.components)

    def _sort_groups(self, groups: IntArray, sources: IntArray, targets: IntArray) -> list[int]:
        earlier: dict[int, list[int]] = {g: [] for g in groups[self.emitting_count :].tolist()}
        for source, target in zip(groups[sources].tolist(), groups[targets].tolist(), strict=True):
            earlier[target].append(source)
        return list(graphlib.TopologicalSorter(earlier).static_order())

    @cached_property
    def is_recurrent(self) -> bool:
        """Whether every emitting state leads to every other."""
        count = self.emitting_count
        if np.count_nonzero((self.sources < count) & (self.targets < count)) == count * count:
            return True
        matrix = self._to_matrix(self.sources, self.targets)
        return len(set(csgraph.connected_components(matrix, connection="strong")[1][:count])) == 1

    def find_arcs(self, sources: IntArray, targets: IntArray) -> IntArray:
        """The item of ``arcs`` for each pair of states, or ZERO."""
        keys = np.multiply(sources, self.end + 1, dtype=np.intp)
        keys += targets
        known, arcs = self._arc_lookup
        if known is None:
            return arcs.take(keys)
        indices = np.searchsorted(known, keys)
        return np.where(known[indices] == keys, arcs[indices], ZERO)

    @cached_property
    def _arc_lookup(self) -> tuple[IntArray | None, IntArray]:
        """Sorted keys and their arcs; or for few states, a table by key."""
        size = self.end + 1
        keys = self.sources.astype(np.intp) * size + self.targets
        if size <= _MAX_TABLE_STATES:
            table = np.full(size * size, ZERO)
            table[keys] = self.arcs
            return None, table
        order = np.argsort(keys)
        return np.append(keys[order], size * size), np.append(
            self.arcs[order].astype(np.intp), ZERO
        )

    def is_on_a_path(self, state: int, is_usable: BoolArray) -> bool:
        """Whether some START-to-END path over the usable arcs visits this state."""
        matrix = self._to_matrix(self.sources[is_usable], self.targets[is_usable])
        return all(
            target in csgraph.breadth_first_order(matrix, source, return_predecessors=False)
            for source, target in ((self.start, state), (state, self.end))
        )

    def _to_matrix(self, sources: IntArray, targets: IntArray) -> Any:
        return csr_array((np.ones(len(sources)), (sources, targets)), (self.end + 1,) * 2)


def build_product(
    topology: Topology, letters: IntArray, moves: IntArray, accepts: BoolArray
) -> tuple[Topology, Int32Array, Int32Array]:
    """The product with a deterministic automaton, and the two states that each of its own pairs.

    Entering ``state`` moves the automaton from ``q`` to ``moves[q, letters[state]]``, which may be
    REJECT, unless the letter is UNREAD. It starts at 0. As each path has just one run, the
    product's paths are the accepted paths, once each. Only the pairs that START reaches are kept.
    """
    size, start, end = len(accepts), topology.start, topology.end
    # Two more letters: END's, which only an accepting state reads, and UNREAD.
    moves = np.column_stack([moves, np.where(accepts, 0, REJECT), np.arange(size)])
    letters = np.concatenate([letters, [UNREAD, -2]])
    order, firsts = group_by(topology.sources, end + 1)
    frontier, visited = np.array([start * size]), {start * size, end * size}
    layers: list[IntArray] = []
    arc_count = 0
    while len(frontier):
        degrees = np.diff(firsts)[frontier // size]
        arc_count += int(degrees.sum())
        require_memory(150 * arc_count, "the product of the graph and the automaton")
        arcs = order[expand_ranges(firsts[frontier // size], degrees)]
        sources, targets = np.repeat(frontier, degrees), topology.targets[arcs].astype(np.int64)
        reached = moves[sources % size, letters[targets]]
        layers.append(np.stack([sources, targets * size + reached, arcs])[:, reached != REJECT])
        unvisited = [pair for pair in np.unique(layers[-1][1]).tolist() if pair not in visited]
        visited.update(unvisited)
        frontier = np.array(unvisited, np.int64)
    if topology.emitting_count and min(visited) >= topology.emitting_count * size:
        visited.add(0)  # nothing leads here, but a column needs a cell
    pairs = np.array(sorted(visited))
    sources, targets, arcs = np.concatenate(layers, axis=1)
    # In the graph's order of arcs, ties break as they do with no automaton.
    by_arc = np.argsort(arcs, kind="stable")
    starts, ends = (
        np.searchsorted(pairs, side[by_arc]).astype(np.int32) for side in (sources, targets)
    )
    states, automaton_states = (part.astype(np.int32) for part in np.divmod(pairs[:-2], size))
    count = int(np.searchsorted(states, topology.emitting_count))
    bases = states if topology.base_state_indices is None else topology.base_state_indices[states]
    product = Topology(count, len(states) - count, starts, ends, topology.arcs[arcs[by_arc]], bases)
    return product, states, automaton_states
