"""Posterior probabilities along a sequence, above the paths that decoders chose."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.axes import Axes

from .._util.display import shown
from .._util.validation import validate_int
from ..graphs.labels import Labels, resolve_labels
from ..inference.algorithms import posteriors
from ..trellis import Trellis
from ..trellis.path import to_label_indices
from .canvas import (
    PLAIN_TEXT,
    PathSources,
    add_legend,
    create_axes,
    get_colors,
    require_trellis,
    resolve_paths,
)

_STRIP_HEIGHT, _STRIP_PITCH = 0.17, 0.22
"""The height and spacing of the paths' strips, in units of the posterior axis."""


def posterior_bands(
    trellis: Trellis,
    paths: PathSources = (),
    *,
    labels: Labels = None,
    bins: int = 1000,
    ax: Axes | None = None,
) -> Axes:
    """Plot each label's posterior as a stacked band, above a strip for each path.

    Args:
        trellis: One non-empty trellis.
        paths: A `Path` or a decoder, a list of them, or `{name: Path, decoder or labels}`.
        labels: The label of each emitting state. Beyond 20, the least probable share a band.
        bins: The maximum number of columns. The visible positions are averaged into them, again
            after each zoom or `ax.set_xlim`.
        ax: The matplotlib Axes. By default, a new figure is created.

    Returns:
        The Axes.

    Raises:
        ValueError: `trellis` is a batch or is empty, or a path does not match it.
        NoPathError: No path emits the sequence.
    """
    graph, bins = require_trellis(trellis).graph, validate_int("bins", bins)
    labelling, length = resolve_labels(graph, labels), len(trellis)
    if not length:
        raise ValueError("trellis has length 0; expected at least one position")
    table = posteriors(trellis)
    masses = np.bincount(labelling.codes, table.sum(axis=0))
    band_indices, names = _assign_bands(labelling.names, masses, len(get_colors()))
    table = table @ np.equal.outer(band_indices[labelling.codes], np.arange(len(names)))
    strips = {}
    for name, path in resolve_paths(trellis, paths).items():
        try:
            strips[name] = band_indices[to_label_indices(graph, labelling, path, length)]
        except ValueError as error:
            raise ValueError(f"paths[{name!r}]: {error}") from None

    baselines = [0.0, *(-_STRIP_PITCH * index for index in range(1, len(strips) + 1))]
    ax = create_axes(10, 2.2 + 0.33 * len(strips)) if ax is None else ax
    patches = [
        [
            ax.stairs([0], [0, 1], fill=True, color=color, lw=0)
            for color in get_colors()[: len(names)]
        ]
        for _ in baselines
    ]

    def update_patches(ax: Axes) -> None:
        edges = _compute_bin_edges(min(ax.get_xlim()), max(ax.get_xlim()), length, bins)
        rows, widths = slice(edges[0], edges[-1]), np.diff(edges)
        sums = [np.add.reduceat(table[rows], edges[:-1] - edges[0])]
        sums += [
            _STRIP_HEIGHT * _count_bands(strip[rows], widths, len(names))
            for strip in strips.values()
        ]
        for baseline, bin_sums, row in zip(baselines, sums, patches, strict=True):
            tops = baseline + np.cumsum(bin_sums / widths[:, None], axis=1)
            bottoms = np.column_stack([np.full(len(tops), baseline), tops[:, :-1]])
            for patch, top, bottom in zip(row, tops.T, bottoms.T, strict=True):
                patch.set_data(top, edges, bottom)

    ax.callbacks.connect("xlim_changed", update_patches)
    ax.set(xlim=(0, length), ylim=(baselines[-1], 1), xlabel="position")
    ticks = [1, 0.5, *(baseline + _STRIP_HEIGHT / 2 for baseline in baselines[1:])]
    ax.set_yticks(ticks, ["1", "posterior 0.5", *map(shown, strips)], **PLAIN_TEXT)
    ax.locator_params("x", integer=True)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.spines[["top", "right", "left"]].set_visible(False)
    add_legend(ax, patches[0][::-1], names[::-1])
    return ax


def _assign_bands(
    names: tuple[Any, ...], masses: NDArray[Any], max_bands: int
) -> tuple[NDArray[np.intp], list[str]]:
    """Return each label's band index and the band names. Excess labels share the last band."""
    if len(names) <= max_bands:
        return np.arange(len(names)), list(map(shown, names))
    top_labels = np.sort(np.argsort(-masses, kind="stable")[: max_bands - 1])
    band_indices = np.full(len(names), max_bands - 1)
    band_indices[top_labels] = np.arange(max_bands - 1)
    return band_indices, [
        *(shown(names[label]) for label in top_labels),
        f"{len(names) - len(top_labels):,} others",
    ]


def _compute_bin_edges(left: float, right: float, length: int, bins: int) -> NDArray[np.intp]:
    start = min(max(math.floor(left), 0), length - 1)
    stop = max(min(math.ceil(right), length), start + 1)
    bin_count = min(bins, stop - start)
    return start + np.arange(bin_count + 1) * (stop - start) // bin_count


def _count_bands(
    bands: NDArray[np.intp], widths: NDArray[np.intp], band_count: int
) -> NDArray[np.intp]:
    """Return an array (bins, bands) of the number of each bin's positions in each band."""
    cells = np.repeat(np.arange(len(widths)) * band_count, widths) + bands
    return np.bincount(cells, minlength=len(widths) * band_count).reshape(-1, band_count)
