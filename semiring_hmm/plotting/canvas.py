"""Axes, colors, legends and argument parsing that the plots share."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

lazy import matplotlib as mpl
lazy from matplotlib import pyplot
lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes

from .._util.extras import require_extra
from ..graphs.labels import to_label_list
from ..trellis import Trellis
from ..trellis.path import Path

type PathSource = Path | Callable[[Trellis], Path | Iterable[Hashable]]
type PathSources = PathSource | Iterable[PathSource] | Mapping[Any, PathSource | Iterable[Hashable]]

PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties under which `$` and `\\` in a name are not parsed as markup."""


def create_axes(width: float, height: float, **options: Any) -> Any:
    with require_extra("plot"):
        return pyplot.subplots(figsize=(width, height), layout="constrained", **options)[1]


def get_colors() -> list[Any]:
    """Return 20 distinguishable colors, the ten saturated ones first."""
    with require_extra("plot"):
        palette = mpl.color_sequences["tab20"]
    return [*palette[::2], *palette[1::2]]


def add_legend(ax: Axes, handles: Sequence[Artist], names: list[str]) -> None:
    # The names are set afterwards, as matplotlib drops one that begins with an underscore.
    location: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    legend = ax.legend(handles, ["?"] * len(names), **location, ncols=1 + (len(names) > 10))
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **PLAIN_TEXT)


def require_trellis(trellis: object) -> Trellis:
    if not isinstance(trellis, Trellis):
        raise ValueError(
            f"trellis has type {type(trellis).__name__}; expected a Trellis, such as batch[index]"
        )
    return trellis


def resolve_paths(trellis: Trellis, paths: Any) -> dict[Any, Any]:
    """Return `{name: path}` from one path, a list or a mapping, calling decoders on `trellis`."""
    if isinstance(paths, Path) or callable(paths):
        paths = [paths]
    if not isinstance(paths, Mapping):
        path_list = list(paths)
        if not all(isinstance(path, Path) or callable(path) for path in path_list):
            raise ValueError(f"paths is {paths!r}; expected Paths, decoders or {{name: states}}")
        names = [getattr(path, "__name__", "") for path in path_list]
        paths = {
            name if name and names.count(name) == 1 else f"path {index}": path
            for index, (name, path) in enumerate(zip(names, path_list, strict=True), 1)
        }
    return {
        name: to_label_list(path(trellis) if callable(path) else path, "paths")
        for name, path in paths.items()
    }
