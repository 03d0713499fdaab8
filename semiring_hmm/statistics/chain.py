"""The long-run behaviour of a model's states."""

import numpy as np

from .._util.arrays import Float64Array
from ..models.chain import find_closed_classes, solve_stationary
from ..models.hmm import HMM


def stationary_distribution(model: HMM) -> Float64Array:
    """Return the long-run fraction of positions that each emitting state emits.

    Args:
        model: A model with constant transitions and no arc into END.

    Returns:
        Shape (emitting states,). A state that is eventually left for good has zero.

    Raises:
        ValueError: The distribution is not unique, or the model's sequences end.
    """
    matrix = _require_model(model).transition_matrix
    if model.graph.has_end or matrix.sum(axis=1).min() < 0.999:
        raise ValueError("model's sequences end, so it has no stationary distribution")
    closed, *others = find_closed_classes(matrix)
    if others:
        first, second = model.graph.named(np.array([closed[0], others[0][0]]))
        raise ValueError(
            f"the stationary distribution is not unique: the states form {len(others) + 1} closed "
            f"classes, and {first!r} and {second!r} cannot reach each other"
        )
    distribution = np.zeros(len(matrix))
    distribution[closed] = solve_stationary(matrix[np.ix_(closed, closed)])
    return distribution


def dwell_times(model: HMM) -> Float64Array:
    """Return the expected number of consecutive positions that each state emits, once entered.

    Args:
        model: A model with constant transitions.

    Returns:
        Shape (emitting states,). A state that is never left has infinity.

    Raises:
        ValueError: `model` is not an `HMM`, or its transitions depend on covariates.
    """
    matrix = _require_model(model).transition_matrix
    exits = (matrix - np.diag(matrix.diagonal())).sum(axis=1)  # one less the diagonal would cancel
    if model.graph.has_end:
        exits = np.maximum(exits, 1 - matrix.diagonal())
    with np.errstate(divide="ignore"):
        return np.asarray(1 / exits)


def _require_model(model: object) -> HMM:
    if not isinstance(model, HMM):
        raise ValueError(f"model is a {type(model).__name__}; expected an HMM, such as fit.model")
    return model
