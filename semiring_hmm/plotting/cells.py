"""The trellis of a short sequence: its forward values, backpointers and named_paths paths."""

from typing import Any

import numpy as np
lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes

from .. import semirings as sr
from .._util.display import format_value, shown
from .._util.markers import END, START
from ..errors import TooLargeError
from ..semiring import Factor, Semiring
from ..trellis import Trellis
from ..trellis.path import Path
from .canvas import (
    PLAIN_TEXT,
    PathSources,
    add_legend,
    create_axes,
    get_colors,
    require_trellis,
    resolve_paths,
)

MAX_SIDE = 40
"""The maximum number of symbols or states at which the values are legible."""
_MAX_TEXT_LENGTH = 24

type Cell = tuple[int, Any]
"""The number of symbols consumed, and a state."""


def trellis_cells(
    trellis: Trellis,
    paths: PathSources = (),
    semiring: Semiring[Any] = sr.MAX_TIMES,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot the non-zero forward values of a short sequence, with backpointers and paths.

    Silent states are dashed, and are drawn half a column to the right.

    Args:
        trellis: One trellis of at most 40 symbols and 40 states.
        paths: A `Path` or a decoder, a list of them, or `{name: Path, decoder or states}`.
        semiring: The semiring of the values. If it is selective, backpointers are drawn as arrows.
        ax: The matplotlib Axes. By default, a new figure is created.

    Returns:
        The Axes.

    Raises:
        ValueError: `trellis` is a batch, or a path does not match it.
        TooLargeError: There are over 40 symbols or states.
    """
    trellis = require_trellis(trellis).to_dense()
    graph = trellis.graph
    if max(len(trellis), len(graph.states)) > MAX_SIDE:
        raise TooLargeError(
            f"trellis has {len(trellis):,} symbols and {len(graph.states):,} states; expected at "
            f"most {MAX_SIDE} of each (posterior_bands plots any size)"
        )
    if not isinstance(semiring, Semiring):
        raise ValueError(f"semiring must be a Semiring, not {type(semiring).__name__}")
    named_paths = {
        name: _to_path(trellis, path) for name, path in resolve_paths(trellis, paths).items()
    }
    values = _compute_forward_values(trellis, semiring)
    backpointers = (
        _compute_forward_values(trellis, _with_backpointers(semiring)) if semiring.selective else {}
    )
    rows = [START, *graph.states, *[END] * graph.has_end]
    shift = dict.fromkeys([*graph.silent_states, END], 0.5)

    def get_coordinates(cell: Cell) -> tuple[float, float]:
        return cell[0] + shift.get(cell[1], 0), rows.index(cell[1])

    # In a graph without END, the implicit final transition is not drawn.
    texts = {
        cell: _truncate(format_value(value, 3)) for cell, value in values.items() if cell[1] in rows
    }
    if ax is None:
        column_width = max(0.95, 0.55 + 0.075 * max(map(len, texts.values()), default=0))
        ax = create_axes(
            1.2 + column_width * (len(trellis) + 1.5) + 1.5 * bool(named_paths),
            0.8 + 0.7 * len(rows),
        )
    boxes = {}
    for cell, text in texts.items():
        emits = cell[1] in graph.emitting_states
        bbox = {"boxstyle": "round", "fc": "#eef4fa" if emits else "white", "ec": "0.35"}
        text_style: dict[str, Any] = {
            "ha": "center",
            "va": "center",
            "size": 8,
            "zorder": 3,
            **PLAIN_TEXT,
        }
        boxes[cell] = ax.text(
            *get_coordinates(cell), text, bbox={**bbox, "ls": "-" if emits else "--"}, **text_style
        )
    for (position, state), box in boxes.items():
        if (source := backpointers.get((position, state), (None, -1))[1]) >= 0:
            predecessor = position - (state in graph.emitting_states), graph.names[source]
            # A curve joins cells of one column, so that it avoids the cells between them.
            curvature = 0.5 * (
                get_coordinates(predecessor)[0] == get_coordinates((position, state))[0]
            )
            color = "0.75" if state is END and position < len(trellis) else "0.2"
            arrow = {"arrowstyle": "-|>", "color": color, "lw": 0.8, "patchA": box}
            arrow |= {"patchB": boxes.get(predecessor), "connectionstyle": f"arc3,rad={curvature}"}
            ax.annotate(
                "",
                get_coordinates(predecessor),
                get_coordinates((position, state)),
                arrowprops=arrow,
                zorder=4,
            )
    lines: list[Artist] = []
    for index, path in enumerate(named_paths.values()):
        states = [START, *path.full, *[END] * graph.has_end]
        positions = np.cumsum([state in graph.emitting_states for state in states]).tolist()
        x, y = np.transpose(list(map(get_coordinates, zip(positions, states, strict=True))))
        offset = (index - (len(named_paths) - 1) / 2) * min(0.11, 0.5 / len(named_paths))
        lines += ax.plot(x, y + offset, color=get_colors()[index % 20], lw=4, alpha=0.6, zorder=2)
    if named_paths:
        add_legend(ax, lines, list(map(shown, named_paths)))
    _format_axes(ax, trellis, rows, semiring)
    return ax


def _to_path(trellis: Trellis, path: Any) -> Path:
    """Return `path` as a `Path`. A list of emitting states gets its best silent route."""
    if not isinstance(path, Path) or path.graph.states != trellis.graph.states:
        return trellis.path(path)
    if len(path.indices) != len(trellis):
        raise ValueError(f"a path has {len(path.indices)} states; expected {len(trellis)}")
    return path


def _compute_forward_values(trellis: Trellis, semiring: Semiring[Any]) -> dict[Cell, Any]:
    """Return the non-zero forward values, summed over an automaton's states."""
    chart = trellis.forward(semiring)
    values: dict[Cell, Any] = {}
    for chart_state, state in zip(chart.states, trellis.origins, strict=True):
        for position, value in enumerate(chart[:, chart_state]):
            if not np.all(value == semiring.zero):
                cell = position, state
                values[cell] = semiring.plus(values[cell], value) if cell in values else value
    return values


def _with_backpointers(base: Semiring[Any]) -> Semiring[tuple[Any, int]]:
    """Pair each value of the selective `base` with the source of the best path's last arc."""
    zero = (base.zero, -1)

    def plus(a: tuple[Any, int], b: tuple[Any, int]) -> tuple[Any, int]:
        return a if np.all(base.plus(a[0], b[0]) == a[0]) else b

    def times(a: tuple[Any, int], b: tuple[Any, int]) -> tuple[Any, int]:
        value = base.times(a[0], b[0])
        return zero if np.all(value == base.zero) else (value, a[1] if b[1] < 0 else b[1])

    def lift(factor: Factor) -> tuple[Any, int]:
        return base.lift(factor), factor.source_index

    options: dict[str, Any] = {"positional": True, "selective": True, "route": "uncompiled"}
    return Semiring(zero, (base.one, -1), plus, times, lift, **options)


def _truncate(text: str) -> str:
    return text if len(text) <= _MAX_TEXT_LENGTH else text[: _MAX_TEXT_LENGTH - 3] + "..."


def _format_axes(ax: Axes, trellis: Trellis, rows: list[Any], semiring: Semiring[Any]) -> None:
    symbols = trellis.symbols
    headings = [
        f"{t}\n{_truncate(format_value(symbols[t - 1], 3))}"
        if t and symbols is not None
        else str(t)
        for t in range(len(trellis) + 1)
    ]
    ax.set_xticks(range(len(headings)), headings, **PLAIN_TEXT)
    ax.set_yticks(range(len(rows)), list(map(shown, rows)), **PLAIN_TEXT)
    ax.set(xlim=(-0.5, len(trellis) + 1), ylim=(len(rows) - 0.5, -0.5), axisbelow=True)
    ax.set_xlabel(f"symbols consumed; forward values in {shown(semiring.name)}", **PLAIN_TEXT)
    ax.grid(color="0.92")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
