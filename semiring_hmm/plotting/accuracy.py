"""A comparison's accuracies, with their intervals."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.axes import Axes

from .._util.display import shown
from ..decoders.comparison import Comparison
from .canvas import PLAIN_TEXT, create_axes

_TITLES = {
    "position": "positions correct, %",
    "segment": "segment F1, %",
    "sequence": "sequences correct, %",
}


type AxesArray = Sequence[Axes] | NDArray[np.object_]


def accuracies(comparison: Comparison, *, axes: AxesArray | None = None) -> AxesArray:
    """Plot each decoder's position, segment and sequence accuracy with its interval.

    Args:
        comparison: A result of `compare_decoders`.
        axes: Three matplotlib Axes. By default, a new figure is created.

    Returns:
        The three Axes.

    Raises:
        ValueError: `comparison` is not a `Comparison`, or `axes` does not have shape (3,).
    """
    if not isinstance(comparison, Comparison):
        raise ValueError(f"comparison must be a Comparison, not {type(comparison).__name__}")
    rows = np.arange(len(comparison))
    axes = create_axes(10, 0.9 + 0.3 * len(rows), ncols=3) if axes is None else axes
    if (shape := np.asarray(axes).shape) != (len(_TITLES),):
        raise ValueError(f"axes has shape {shape}; expected three Axes, one per accuracy")
    for ax, (accuracy, title) in zip(axes, _TITLES.items(), strict=True):
        estimates = [getattr(outcome, accuracy) for outcome in comparison.values()]
        values, lows, highs = 100 * np.transpose(estimates)
        ax.hlines(rows, lows, highs, color="0.45")
        ax.plot(values, rows, "o", color="0.15", markersize=4)
        ax.set_yticks(rows, list(map(shown, comparison)), **PLAIN_TEXT)
        ax.set(xlabel=title, ylim=(len(rows) - 0.5, -0.5), axisbelow=True)
        ax.tick_params(axis="y", length=0, labelleft=ax is axes[0])
        ax.grid(axis="y", color="0.92")
        ax.spines[["top", "right", "left"]].set_visible(False)
    return axes
