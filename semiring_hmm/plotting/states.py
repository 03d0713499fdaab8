"""The state graph, drawn by Graphviz."""

import heapq
from itertools import pairwise
from typing import Any

lazy import graphviz

from .._util.display import format_value, shown
from .._util.extras import require_extra
from .._util.markers import END, START
from ..errors import TooLargeError
from ..graphs.graph import Graph
from ..models.hmm import HMM
from ..trellis.path import Path

_MAX_SYMBOLS = 6
_EMITTING = {"shape": "box", "style": "rounded,filled", "fillcolor": "#dbe9f6"}
_SILENT = {"shape": "ellipse", "style": "dashed", "color": "#555555"}
_ON_PATH = {"color": "#d62728", "fontcolor": "#d62728", "penwidth": "2"}


def state_graph(
    model: HMM | Graph, path: Path | None = None, *, max_arcs: int = 1000
) -> graphviz.Digraph:
    """Build a Graphviz diagram of a model's states and arcs.

    Emitting states are filled boxes that list their most probable symbols. Silent states are
    dashed ellipses.

    Args:
        model: An `HMM` or a `Graph`.
        path: A path whose arcs are drawn in red.
        max_arcs: The maximum number of arcs. Graphviz can take minutes to lay out a larger graph.

    Returns:
        The diagram. Rendering it needs Graphviz's `dot` program.

    Raises:
        ValueError: `path` belongs to a model with other states.
        TooLargeError: `model` has more than `max_arcs` arcs.
    """
    if not isinstance(model, HMM | Graph):
        raise ValueError(f"model must be an HMM or a Graph, not {type(model).__name__}")
    graph = model.graph if isinstance(model, HMM) else model
    if path is not None and not (isinstance(path, Path) and path.graph.states == graph.states):
        raise ValueError(f"path is {path!r}; expected a Path over the states of model")
    if graph.n_arcs > max_arcs:
        raise TooLargeError(
            f"model has {graph.n_arcs:,} arcs; expected at most max_arcs={max_arcs}"
        )

    def format_label(*lines: str) -> Any:
        # Graphviz reads backslashes and character entities even in a plain label.
        escaped = (graphviz.escape(line.replace("&", "&amp;")) for line in lines)
        return graphviz.nohtml("\\n".join(escaped))

    font = {"fontname": "Helvetica", "fontsize": "11"}
    with require_extra("plot"):
        dot = graphviz.Digraph(graph_attr={"rankdir": "LR"}, node_attr=font, edge_attr=font)
    emissions = getattr(model, "emissions", None)
    # Node ids are indices: two states may have the same text, and a colon would denote a port.
    for index, state in enumerate(graph.names):
        if index < len(graph.emitting_states):
            symbols = [] if emissions is None else _format_top_symbols(emissions[state])
            dot.node(str(index), format_label(shown(state), *symbols), **_EMITTING)
        elif index < graph.start_index:
            dot.node(str(index), format_label(shown(state)), **_SILENT)
        elif state is START or graph.has_end:
            dot.node(str(index), format_label(shown(state)), shape="plaintext")
    path_arcs = set() if path is None else set(pairwise([START, *path.full, END]))
    for source, target in graph.arcs:
        node_ids = str(graph.index(source)), str(graph.index(target))
        style = _ON_PATH if (source, target) in path_arcs else {}
        dot.edge(
            *node_ids, format_label(format_value(graph.transitions[source][target], 3)), **style
        )
    return dot


def _format_top_symbols(row: Any) -> list[str]:
    support = [symbol for symbol in row if row[symbol]]
    top_symbols = set(heapq.nlargest(_MAX_SYMBOLS, support, row.__getitem__))
    lines = [
        f"{shown(symbol)}: {format_value(row[symbol], 3)}"
        for symbol in support
        if symbol in top_symbols
    ]
    return lines + ["..."] * (len(support) > len(top_symbols))
