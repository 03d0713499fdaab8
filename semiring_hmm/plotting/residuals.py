"""Diagnostic plots of pseudo-residuals."""

from typing import Any

import numpy as np
lazy from scipy.signal import correlate
lazy from scipy.special import ndtri

from .. import statistics
from .._util.validation import Seed, validate_int
from ..trellis import Batch, Trellis
from .accuracy import AxesArray
from .canvas import create_axes

_MAX_POINTS = 5000
_MAX_LAG = 30
_NORMAL_QUANTILE = 1.96


def pseudo_residuals(
    trellis: Trellis | Batch, *, feature: int = 0, seed: Seed = 0, axes: AxesArray | None = None
) -> AxesArray:
    """Plot one feature's pseudo-residuals: in order, against normal quantiles, and by lag.

    Args:
        trellis: From `model.trellis` or `model.batch`. A batch's sequences are plotted end to end.
        feature: The index of the feature.
        seed: As for `semiring_hmm.pseudo_residuals`.
        axes: Three matplotlib Axes. By default, a new figure is created.

    Returns:
        The three Axes. If the model is right, the dashed lines hold 95% of the points.

    Raises:
        ValueError: An argument is invalid, or the feature has no residual.
    """
    tables = statistics.pseudo_residuals(trellis, seed=seed)
    tables = tables if isinstance(tables, list) else [tables]
    feature_count = max((table.shape[1] for table in tables), default=0)
    if validate_int("feature", feature, 0) >= feature_count:
        raise ValueError(f"feature is {feature}; expected an index below {feature_count}")
    columns = [table[:, feature] for table in tables if len(table)]
    values = np.concatenate([np.empty(0), *columns])
    if not (count := len(ordered := np.sort(values[np.isfinite(values)]))):
        raise ValueError(f"feature {feature} has no residual; expected an observed value")
    axes = create_axes(11, 3.2, ncols=3) if axes is None else axes
    if (shape := np.asarray(axes).shape) != (3,):
        raise ValueError(f"axes has shape {shape}; expected three Axes")
    series_ax, quantile_ax, lag_ax = axes

    points: dict[str, Any] = {"color": "0.2", "marker": ".", "markersize": 4, "linestyle": "none"}
    series_ax.plot(values, rasterized=count > _MAX_POINTS, **points)
    series_ax.set(xlabel="position", ylabel="pseudo-residual")
    quantile_ax.plot(
        ndtri((np.arange(count) + 0.5) / count), ordered, rasterized=count > _MAX_POINTS, **points
    )
    quantile_ax.axline((0, 0), slope=1, color="C0", linewidth=1)
    quantile_ax.set(xlabel="normal quantile", ylabel="sorted pseudo-residual")

    # The padding keeps the end of one sequence from pairing with the start of the next.
    padded = np.concatenate([np.append(c - ordered.mean(), np.zeros(_MAX_LAG)) for c in columns])
    padded = np.nan_to_num(padded, posinf=0, neginf=0)
    products = correlate(padded, padded)[len(padded) - 1 :][: min(_MAX_LAG + 1, count)]
    lag_ax.vlines(np.arange(1, len(products)), 0, products[1:] / (products[0] or 1), color="0.2")
    lag_ax.set(xlabel="lag", ylabel="autocorrelation")
    for ax, bound in (series_ax, _NORMAL_QUANTILE), (lag_ax, _NORMAL_QUANTILE / count**0.5):
        for level in -bound, 0, bound:
            ax.axhline(level, color="C0", linewidth=1, linestyle="--" if level else "-")
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return axes
