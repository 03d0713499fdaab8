"""Formats a small model or trellis as Python source, to be pasted into a test."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from .._util.markers import Marker
from ..graphs.graph import Graph
from ..models.hmm import HMM
from ..trellis import Batch, Trellis


def source_of(value: HMM | Graph | Trellis | Batch) -> str:
    """Format a categorical model, a graph, or a trellis or batch over one, as Python source.

    Args:
        value: The object. A trellis's automaton and time-varying weights are omitted.

    Returns:
        An expression that rebuilds it, given the names `sh`, `math` and `Fraction`.
    """
    if isinstance(value, Graph):
        emitting = _format_literal(value.emitting_states)
        return f"sh.Graph(\n{_format_table(value.transitions)},\n    {emitting},\n)"
    if isinstance(value, HMM):
        return f"sh.HMM(\n{_format_table(value.transitions)},\n{_format_table(value.emissions)},\n)"
    if value.model is not None and hasattr(value.model.family, "symbols"):
        method = "batch" if isinstance(value, Batch) else "trellis"
        symbols = value.each([list(sequence.symbols or ()) for sequence in value.sequences])
        if np.array_equal(getattr(value.model, method)(symbols).scores, value.scores):
            return f"{source_of(value.model)}.{method}({_format_literal(symbols)})"
    arguments = f"{source_of(value.graph)}, {_format_literal(value.scores.tolist())}"
    if isinstance(value, Batch):
        return f"sh.Batch({arguments}, {value.lengths.tolist()})"
    return f"sh.Trellis({arguments})"


def _format_table(rows: Mapping[Any, Any]) -> str:
    lines = (
        f"        {_format_literal(state)}: {_format_literal(row)},\n"
        for state, row in rows.items()
    )
    return f"    {{\n{''.join(lines)}    }}"


def _format_literal(value: Any) -> str:
    if isinstance(value, Marker):
        return f"sh.{value!r}"
    if isinstance(value, Mapping):
        return (
            "{"
            + ", ".join(f"{_format_literal(k)}: {_format_literal(v)}" for k, v in value.items())
            + "}"
        )
    if isinstance(value, list):
        return f"[{', '.join(map(_format_literal, value))}]"
    if isinstance(value, Fraction) and value.denominator == 1:
        return str(value)
    return "-math.inf" if isinstance(value, float) and value == -math.inf else repr(value)
