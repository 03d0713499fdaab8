"""The result of comparing decoders: estimates with bootstrap intervals, and their table."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np
lazy from tabulate import tabulate

from .._util.arrays import Float64Array
from .._util.display import notebook_html, shown
from ..trellis.path import Path

ACCURACIES = ("position", "segment", "sequence")
_HEADERS = ("position %", "segment F1 %", "sequence %", "impossible %", "mean log-prob", "ms")


class Estimate(NamedTuple):
    """A point estimate and its bootstrap interval, whose bounds are NaN for a single sequence."""

    value: float
    low: float
    high: float


class Outcome(NamedTuple):
    """One decoder's accuracy, path probability and running time."""

    position: Estimate
    """The fraction of all positions that have the true label."""
    segment: Estimate
    """The F1 of runs of one label; a run is correct if its label and both its boundaries are."""
    sequence: Estimate
    """The fraction of sequences that are correct at every position."""
    impossible: float
    """The fraction of paths whose probability is zero."""
    log_prob: float
    """The mean of the paths' ``log_prob``; minus infinity if any is impossible."""
    seconds: float


class Measurement(NamedTuple):
    paths: list[Path]
    counts: Float64Array
    """Array (sequences, accuracies, 2): the numerator and denominator of each accuracy."""
    seconds: float


class Comparison(Mapping[str, Outcome]):
    """The result of `compare_decoders`: `comparison[name]` is an `Outcome`. It prints as a table.

    The intervals are percentiles over resamples of whole sequences, the same for every decoder.

    Attributes:
        paths: For each decoder's name, its path for each sequence.
        confidence: The coverage of the intervals.
        n_sequences: The number of sequences.
    """

    def __init__(
        self,
        measurements: Mapping[str, Measurement],
        confidence: float,
        n_resamples: int,
        rng: np.random.Generator,
    ) -> None:
        self.confidence = confidence
        self.paths = {name: measurement.paths for name, measurement in measurements.items()}
        counts = np.stack([measurement.counts for measurement in measurements.values()], axis=1)
        sequence_count = self.n_sequences = len(counts)
        draws = (
            rng.integers(sequence_count, size=sequence_count)
            for _ in range(n_resamples * (sequence_count > 1))
        )
        resampled = (
            np.tensordot(np.bincount(draw, minlength=sequence_count), counts, 1) for draw in draws
        )
        sums = np.array([counts.sum(axis=0), *resampled])
        with np.errstate(invalid="ignore"):  # a resample may hold empty sequences only
            ratios = sums[..., 0] / sums[..., 1]
        # For each decoder, one row per accuracy: its value on the data, then on each resample.
        self._ratios = dict(zip(measurements, ratios.transpose(1, 2, 0), strict=True))
        self._outcomes = {
            name: self._compute_outcome(name, measurement)
            for name, measurement in measurements.items()
        }

    def _compute_outcome(self, name: str, measurement: Measurement) -> Outcome:
        log_probs = np.array([path.log_prob for path in measurement.paths])
        position, segment, sequence = map(self._compute_estimate, self._ratios[name])
        impossible, log_prob = float(np.mean(log_probs == -np.inf)), float(log_probs.mean())
        return Outcome(
            position, segment, sequence, impossible, log_prob, float(measurement.seconds)
        )

    def _compute_estimate(self, ratios: Float64Array) -> Estimate:
        resampled, tail = ratios[1:][~np.isnan(ratios[1:])], (1 - self.confidence) / 2
        bounds = np.quantile(resampled, [tail, 1 - tail]) if len(resampled) else (math.nan,) * 2
        return Estimate(float(ratios[0]), *map(float, bounds))

    def difference(
        self,
        first: str,
        second: str,
        accuracy: Literal["position", "segment", "sequence"] = "position",
    ) -> Estimate:
        """Estimate the paired difference between two decoders' accuracies.

        Both use the same resamples, so the interval can exclude zero where theirs overlap.

        Args:
            first: A decoder's name.
            second: The name of the decoder whose accuracy is subtracted.
            accuracy: The accuracy to compare.

        Returns:
            The difference and its bootstrap interval.

        Raises:
            ValueError: A name or `accuracy` is unknown.
        """
        if accuracy not in ACCURACIES:
            raise ValueError(f"accuracy must be one of {ACCURACIES}, not {accuracy!r}")
        for name in (first, second):
            if name not in self:
                raise ValueError(f"no decoder is named {name!r}; expected one of {list(self)}")
        differences = self._ratios[first] - self._ratios[second]
        return self._compute_estimate(differences[ACCURACIES.index(accuracy)])

    def records(self) -> list[dict[str, str | float]]:
        """Return a flat dict per decoder, as `pandas.DataFrame` and `csv.DictWriter` accept."""
        records = []
        for name, outcome in self.items():
            record: dict[str, str | float] = {"decoder": name}
            for field, value in outcome._asdict().items():
                if isinstance(value, Estimate):
                    record.update(zip((field, f"{field}_low", f"{field}_high"), value, strict=True))
                else:
                    record[field] = value
            records.append(record)
        return records

    def table(self, style: str = "simple") -> str:
        """Format the comparison as a table.

        Args:
            style: A table format of tabulate, such as "github", "html" or "latex".

        Returns:
            The table's text, with one row per decoder.
        """
        rows = [
            [
                _escape_markdown(shown(name)) if style in ("github", "pipe") else shown(name),
                *map(_format_percentages, outcome[:3]),
                f"{100 * outcome.impossible:.3g}",
                f"{outcome.log_prob:.2f}",
                f"{1000 * outcome.seconds:.1f}",
            ]
            for name, outcome in self.items()
        ]
        headers, alignments = ("decoder", *_HEADERS), ("left", *["right"] * len(_HEADERS))
        return str(tabulate(rows, headers, style, disable_numparse=True, colalign=alignments))

    def __getitem__(self, name: str) -> Outcome:
        return self._outcomes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._outcomes)

    def __len__(self) -> int:
        return len(self._outcomes)

    @property
    def caption(self) -> str:
        """The number of sequences and the coverage of the intervals, as text."""
        if self.n_sequences == 1:
            return "1 sequence; intervals need at least 2"
        return f"{self.n_sequences:,} sequences; {100 * self.confidence:g}% bootstrap intervals"

    def __repr__(self) -> str:
        return f"{self.caption}\n{self.table()}"

    def _repr_html_(self) -> str:
        return notebook_html(self.table("html"), self.caption)


def _format_percentages(estimate: Estimate) -> str:
    value, low, high = (f"{100 * fraction:.1f}" for fraction in estimate)
    return value if math.isnan(estimate.low) else f"{value} [{low}, {high}]"


def _escape_markdown(text: str) -> str:
    # An underscore inside a word is not markup, and is common in decoder names.
    return re.sub(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
