"""A table of parameters, with standard errors and confidence intervals."""

from collections.abc import Iterator, Mapping
from html import escape
from typing import NamedTuple

import numpy as np
lazy from scipy.special import expit, logit, ndtri
lazy from tabulate import tabulate

from .._util.arrays import Float64Array
from .._util.validation import validate_float
from .information import FIXED, FREE, Estimates


class SummaryRow(NamedTuple):
    """One parameter of a `Summary`. A number that does not apply is NaN."""

    parameter: str
    estimate: float
    standard_error: float
    lower: float
    upper: float
    note: str


class Summary:
    """The result of `Fit.summary`. It prints as a table.

    An interval is a Wald interval: of the logarithm for a positive parameter, and of the logit for
    a probability, so that it stays in range.
    """

    level: float
    """The confidence level."""
    estimates: dict[str, Float64Array]
    """The value of each parameter, with the keys and shapes of `Fit.standard_errors`."""
    intervals: dict[str, Float64Array]
    """The same, with a last axis for the lower and upper bound. NaN where there is no interval."""
    rows: tuple[SummaryRow, ...]
    """The printed rows. A note is `"fixed"`, `"boundary"`, `"not identified"` or empty."""

    def __init__(self, heading: str, estimates: Mapping[str, Estimates], level: float) -> None:
        if (level := validate_float("level", level, 1, positive=True)) == 1:
            raise ValueError("level is 1; expected a confidence level below 1, such as 0.95")
        self._heading, self.level = heading, level
        self.estimates = {name: array.values for name, array in estimates.items()}
        self.intervals = {name: _compute_intervals(a, level) for name, a in estimates.items()}
        self.rows = tuple(
            row
            for name, a in estimates.items()
            for row in _make_rows(name, a, self.intervals[name])
        )

    def _format_table(self, style: str) -> str:
        tail = (1 - self.level) / 2
        headers = [
            "parameter",
            "estimate",
            "std. error",
            f"{100 * tail:g}%",
            f"{100 - 100 * tail:g}%",
            "",
        ]
        rows = [[None if cell != cell else cell for cell in row] for row in self.rows]
        return str(tabulate(rows, headers, style, floatfmt=".5g"))

    def __repr__(self) -> str:
        return f"{self._heading}\n\n{self._format_table('simple')}"

    def _repr_html_(self) -> str:
        return f"<pre>{escape(self._heading)}</pre>{self._format_table('html')}"


def _compute_intervals(estimates: Estimates, level: float) -> Float64Array:
    values, domain = estimates.values[..., None], estimates.domain
    errors = np.where(estimates.statuses == FREE, estimates.errors, np.nan)
    margins = errors[..., None] * ndtri([(1 - level) / 2, (1 + level) / 2])
    with np.errstate(all="ignore"):  # a value on its boundary has a margin of NaN
        if domain in ("probability", "distribution"):
            return np.asarray(expit(logit(values) + margins / (values * (1 - values))))
        is_positive = np.array(domain in ("positive", "nonnegative"))
        if domain == "covariance":
            is_positive = np.eye(errors.shape[-1], dtype=bool)[..., None]
        scaled = values * np.exp(margins / values)
        return np.asarray(np.where(is_positive, scaled, values + margins))


def _make_rows(name: str, estimates: Estimates, intervals: Float64Array) -> Iterator[SummaryRow]:
    """Yield a row for each cell, except for fixed zeros and the upper triangle of a covariance."""
    shape = estimates.values.shape
    for cell in np.ndindex(shape):
        value, status = float(estimates.values[cell]), str(estimates.statuses[cell])
        if (status == FIXED and value == 0) or (
            estimates.domain == "covariance" and cell[-1] > cell[-2]
        ):
            continue
        indices = [
            str(index if names is None else names[index])
            for index, names, size in zip(cell, estimates.labels, shape, strict=True)
            if size > 1 or names is not None
        ]
        label = f"{name}[{', '.join(indices)}]" if indices else name
        error = float(estimates.errors[cell]) if status == FREE else np.nan
        lower, upper = intervals[cell].tolist()
        yield SummaryRow(label, value, error, lower, upper, status)
