"""Left-to-right models and higher-order chains."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from .._util.arrays import to_array
from .._util.markers import END, START
from .._util.memory import require_memory
from .._util.validation import validate_float, validate_int
from ..emissions import Family
from ..errors import TooLargeError
from ..graphs.graph import Graph
from ..models.hmm import HMM
from .shared import parse_emissions, share

MAX_ORDER, MAX_ARCS = 32, 2_000_000
"""The limits of `raise_order`. The arc count is exponential in the order."""
ARC_BYTES = 250
"""The approximate memory per arc while a graph is built from mappings."""

type History = tuple[Hashable, ...]
type Emissions = Mapping[Any, Mapping[Any, SupportsFloat]] | ArrayLike | Family


def left_to_right(
    emissions: Emissions,
    stay: SupportsFloat | Sequence[SupportsFloat] | ArrayLike = 0.5,
    max_jump: int = 1,
    end: bool = True,
) -> HMM:
    """Build a model that starts in its first state and never returns to an earlier one.

    Args:
        emissions: `{state: {symbol: probability}}`; or, for states 0, 1, ..., a matrix
            (states, symbols) or a `Family`.
        stay: The self-loop probability: one number, or one per state.
        max_jump: The number of following states that share the remaining probability equally.
        end: Whether a sequence must finish in the last state. If false, that state is absorbing.

    Returns:
        The model. Fractions stay exact.

    Raises:
        ValueError: `emissions` is empty, `max_jump` is not positive, or `stay` has the wrong
            length or a value outside [0, 1).
        TooLargeError: The arcs do not fit in memory.
    """
    states, family = parse_emissions(emissions)
    max_jump = validate_int("max_jump", max_jump)
    if not states:
        raise ValueError("emissions has no state; expected at least one")
    values = to_array(stay, "stay").tolist()
    loop_probabilities = values if isinstance(values, list) else [values] * len(states)
    if len(loop_probabilities) != len(states):
        raise ValueError(f"stay has {len(loop_probabilities)} items; expected {len(states)}")
    require_memory(ARC_BYTES * len(states) * min(max_jump + 1, len(states)), "the arcs")
    rows: dict[Any, dict[Any, Any]] = {START: {states[0]: 1}}
    for index, (state, loop_probability) in enumerate(zip(states, loop_probabilities, strict=True)):
        successors = states[index + 1 : index + 1 + max_jump] or ((END,) if end else ())
        if validate_float("stay", loop_probability, most=1) == 1 and successors:
            raise ValueError(f"stay is 1, so no path leaves the state {state!r}; expected stay < 1")
        rows[state] = {state: loop_probability if successors else 1}
        rows[state].update(
            (target, (1 - loop_probability) / len(successors)) for target in successors
        )
    return HMM.from_graph(Graph(rows, states), family)


def higher_order(
    transitions: Mapping[Any, Mapping[Any, SupportsFloat]], emissions: Emissions
) -> HMM:
    """Build a chain of order n as a first-order model over histories of n states.

    Args:
        transitions: `transitions[history][next state]` is a probability. Each history is a tuple
            of the last n states, padded on the left with START.
        emissions: As in `left_to_right`. A history emits as its last state does.

    Returns:
        A model whose states are the reachable histories, with shared emissions.

    Raises:
        ValueError: Histories differ in length, a reachable one has no row, or a row does not sum
            to one.
    """
    if not isinstance(transitions, Mapping) or not transitions:
        raise ValueError(f"transitions is {transitions!r}; expected {{history tuple: row}}")
    first = next(iter(transitions))
    for history, row in transitions.items():
        if not isinstance(history, tuple) or not history or len(history) != len(first):
            raise ValueError(
                f"histories must be tuples of one length, such as (START, 'a'), not {history!r}"
            )
        if not isinstance(row, Mapping):
            raise ValueError(
                f"transitions[{history!r}] is {row!r}; expected {{state: probability}}"
            )

    def get_row(history: History) -> Mapping[Any, Any]:
        if history not in transitions:
            raise ValueError(f"the history {history!r} is reachable, but has no row in transitions")
        return transitions[history]

    states, family = parse_emissions(emissions)
    target_states = {state for row in transitions.values() for state in row}
    for state in states:
        if state not in target_states:
            raise ValueError(f"unknown state {state!r}: it is in emissions, but not in transitions")
    if START in target_states:
        raise ValueError("transitions has an arc into START; expected a state or END as target")
    return _expand_histories(get_row, len(first), states, family)


def raise_order(model: HMM, order: int) -> HMM:
    """Expand a model over histories of `order` states, whose rows training then estimates apart.

    Args:
        model: A first-order model.
        order: The length of a history, from 1 to 32.

    Returns:
        A model with the same distribution over sequences, whose states are histories.

    Raises:
        ValueError: `model` is not an `HMM`, or `order` is not a positive integer.
        TooLargeError: `order` is over 32, or the result would have over 2,000,000 arcs.
    """
    order, graph = validate_int("order", order), require_model(model).graph.to_dense()
    if order > MAX_ORDER:
        raise TooLargeError(f"order {order} is too high; expected at most {MAX_ORDER}")
    history_counts = np.eye(1, len(graph.names), graph.start_index)[0]  # by their last state
    arc_count = 0.0
    for _ in range(order + 1):
        history_counts = np.bincount(graph.targets, history_counts[graph.sources], len(graph.names))
        if (arc_count := arc_count + history_counts.sum()) > MAX_ARCS:
            raise TooLargeError(f"order {order} is too high: it needs over {MAX_ARCS:,} arcs")
    rows = model.transitions
    return _expand_histories(
        lambda history: rows[history[-1]], order, model.emitting_states, model.family
    )


def _expand_histories(
    get_row: Callable[[History], Mapping[Any, Any]], order: int, states: History, family: Family
) -> HMM:
    first = (START,) * order
    histories, seen, rows = [first], {first, END}, {}
    for history in histories:  # a breadth-first queue
        row = {
            END if state is END else (*history[1:], state): probability
            for state, probability in get_row(history).items()
            if probability != 0
        }
        rows[START if history is first else history] = row
        histories += [target for target in row if target not in seen]
        seen.update(row)
    state_indices = {state: index for index, state in enumerate(states)}
    emitting = [history for history in histories if history[-1] in state_indices]
    if not emitting:
        raise ValueError("no emitting state can be reached from START")
    shared = share(family, [state_indices[history[-1]] for history in emitting])
    return HMM.from_graph(Graph(rows, emitting), shared)


def require_model(model: object) -> HMM:
    if not isinstance(model, HMM):
        raise ValueError(f"model has type {type(model).__name__}; expected an HMM")
    return model
