"""Explicit state durations: a hidden semi-Markov model as a plain graph."""

from collections.abc import Hashable, Mapping
from fractions import Fraction
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._util.arrays import to_numeric_array
from .._util.memory import require_memory
from .._util.validation import validate_int
from .._util.weights import require_unit_sums, validate_weights
from ..graphs.graph import Graph
from ..models.hmm import HMM
from .chains import ARC_BYTES, require_model
from .shared import share


def explicit_durations(
    model: HMM, durations: Mapping[Any, Mapping[int, SupportsFloat] | ArrayLike]
) -> HMM:
    """Give states explicit distributions of run length: a hidden semi-Markov model.

    Args:
        model: The base model. A state in `durations` must have no self-loop.
        durations: For each listed state, `{length: probability}`, or the probabilities of the
            lengths 1, 2, 3 and so on.

    Returns:
        A model whose emitting states are `(state, age)`, with age counted from 1. A listed state's
        own name becomes the silent state that ends its run, and keeps its transitions.

    Raises:
        ValueError: A key is not an emitting state or has a self-loop, a distribution does not sum
            to one, or a state's name equals a `(state, age)` pair.
        TooLargeError: The longest duration does not fit in memory.
    """
    state_indices = {
        state: index for index, state in enumerate(require_model(model).emitting_states)
    }
    if not isinstance(durations, Mapping):
        raise ValueError(f"durations must map each state to a distribution, but is {durations!r}")
    for state in durations:
        if state not in state_indices:
            raise ValueError(f"durations has the key {state!r}, which is not an emitting state")
        if model.transitions[state][state]:
            raise ValueError(
                f"{state!r} has both a duration and an arc to itself, which would merge its runs; "
                "remove the arc"
            )
    # Tracking the age, not the remaining time, gives each segmentation one path, even if the
    # sequence ends within its last run. So Viterbi and k-best rank segmentations.
    emitting, run_rows = [], {}
    for state in state_indices:
        if state not in durations:
            emitting.append((state, 1))
            continue
        pmf = _parse_durations(durations[state], state)
        survival = np.cumsum(pmf[::-1])[::-1]
        continue_probabilities, hazards = np.append(survival[1:], 0) / survival, pmf / survival
        for age, (continue_probability, hazard) in enumerate(
            zip(continue_probabilities, hazards, strict=True), 1
        ):
            emitting.append((state, age))
            run_rows[state, age] = {state: hazard} | (
                {(state, age + 1): continue_probability} if continue_probability else {}
            )
    if collisions := {*durations, *model.silent_states}.intersection(emitting):
        raise ValueError(f"rename the state {collisions.pop()!r}: it equals a (state, age) pair")
    rows = {
        (source, 1) if source in state_indices and source not in durations else source: {
            (target, 1) if target in state_indices else target: p for target, p in row.items()
        }
        for source, row in model.transitions.items()
    }
    family = share(model.family, [state_indices[state] for state, _ in emitting])
    return HMM.from_graph(Graph(rows | run_rows, emitting), family)


def duration_probabilities(model: HMM, state: Hashable) -> dict[int, float | Fraction]:
    """Read a state's distribution of run lengths, before or after training.

    Args:
        model: A result of `explicit_durations`, or a model trained from one.
        state: A key of its `durations`.

    Returns:
        `{length: probability}`.

    Raises:
        ValueError: `state` has no explicit duration in `model`.
    """
    rows = require_model(model).transitions
    if state not in rows or (state, 1) not in rows:
        raise ValueError(f"state {state!r} has no explicit duration")
    pmf: dict[int, float | Fraction] = {}
    survival, age = 1, 1
    while survival:
        row = dict(rows[state, age])
        if state in row:
            pmf[age] = survival * row[state]
        survival, age = survival * row.get((state, age + 1), 0), age + 1
    return pmf


def _parse_durations(durations: Any, state: Hashable) -> NDArray[Any]:
    """Return the probabilities of the lengths from 1 to the longest possible one."""
    name = f"the durations of {state!r}"
    if isinstance(durations, Mapping):
        lengths = [validate_int(f"a length among {name}", length) for length in durations]
        durations = list(durations.values())
    elif hasattr(durations, "pmf"):
        raise ValueError(f"{name} must be finite: pass pmf(range(1, max_length + 1))")
    else:
        durations = to_numeric_array(durations, name, (None,))
        lengths = list(range(1, len(durations) + 1))
    floats, fractions = validate_weights(durations, lambda i: f"length {lengths[i]} among {name}")
    values = floats if fractions is None else fractions
    require_unit_sums(values.sum(keepdims=True), lambda _: name)
    require_memory(4 * ARC_BYTES * max(lengths), name)
    table = np.zeros(max(lengths), values.dtype)
    table[np.subtract(lengths, 1)] = values
    return table[: np.flatnonzero(table)[-1] + 1]
