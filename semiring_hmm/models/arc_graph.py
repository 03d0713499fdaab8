"""Encodes labelled and parallel arcs in a `Graph`, which has neither."""

from collections.abc import Hashable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ..graphs.graph import Graph


class Arc(NamedTuple):
    """An arc of a `WeightedAutomaton`."""

    source: Hashable
    target: Hashable
    label: Hashable
    """The label that it reads, or None for epsilon."""
    log_weight: float
    output: Hashable
    """The label that it writes, or None for epsilon. In an acceptor, it is `label`."""
    arc_index: int
    """Its index in the automaton's `arcs`, which distinguishes equal parallel arcs."""


def build_arc_graph(
    arcs: Sequence[Arc],
    states: Sequence[Hashable],
    start: Mapping[Hashable, float],
    final: Mapping[Hashable, float],
    label_indices: Mapping[Hashable, int],
) -> Graph:
    """Return a graph with one path for each path of the automaton.

    `states` are silent. An arc whose label is in `label_indices` passes through an emitting state
    of its own, and an arc that is parallel to an earlier one through a silent state of its own.
    The graph's arcs are those from START, then one with the weight of each of `arcs`, then the
    rest. An arc of weight zero stays listed, so that this order always holds.
    """
    state_indices = {state: index for index, state in enumerate(states)}
    sources, targets = (
        np.fromiter(map(state_indices.get, map(attrgetter(end), arcs)), np.int64, len(arcs))
        for end in ("source", "target")
    )
    labels = np.fromiter((label_indices.get(arc.label, -1) for arc in arcs), np.int64, len(arcs))
    emitting, silent = np.flatnonzero(labels >= 0), np.flatnonzero(labels < 0)
    first_indices = np.unique((sources * len(states) + targets)[silent], return_index=True)[1]
    split_arcs = np.append(emitting, np.delete(silent, first_indices))
    offset = len(split_arcs)
    sources, targets = sources + offset, targets + offset
    split_targets = targets[split_arcs]
    targets[split_arcs] = np.arange(offset)

    # With no arc into END, a path could stop anywhere.
    final = final or {states[0]: -np.inf}
    is_terminal = np.zeros((2, offset + len(states)))
    terminal_weights = []
    for row, weights in zip(is_terminal, (start, final), strict=True):
        row[[offset + state_indices[state] for state in weights]] = 1
        terminal_weights.append(
            [weights[s] for s in sorted(weights, key=state_indices.__getitem__)]
        )
    graph = Graph.from_arcs(
        np.append(sources, np.arange(offset)),
        np.append(targets, split_targets),
        np.ones(len(arcs) + offset),
        start=is_terminal[0],
        end=is_terminal[1],
        states=[*map(arcs.__getitem__, split_arcs.tolist()), *states],
        silent=offset + len(states) - len(emitting),
        labels=labels[emitting],
    )
    arc_weights = [arc.log_weight for arc in arcs]
    logs = np.concatenate([terminal_weights[0], arc_weights, np.zeros(offset), terminal_weights[1]])
    return graph.with_weights(logs, log=True)
