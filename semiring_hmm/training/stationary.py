"""The M-step of the arcs when the start is the stationary distribution of the transitions."""

import numpy as np

from .._util.arrays import Float64Array
from ..emissions.estimation import Rule, estimate_distributions
from ..graphs.graph import Graph
from ..models.chain import compute_start_gradients, make_arc_matrix, solve_stationary

_MAX_STEPS = 50
_MAX_HALVINGS = 12
_RELATIVE_GAIN = 1e-2
"""The ascent stops once a step would gain less than this fraction of the earlier ones."""


def with_stationary_start(graph: Graph) -> Graph:
    """Return `graph`, with the stationary distribution of its transitions as its start."""
    matrix = make_arc_matrix(graph, graph.weights)[:, :-1]
    matrix[-1] = solve_stationary(matrix[:-1])
    return graph.with_weights(matrix[graph.sources, graph.targets])


def estimate_stationary_weights(
    graph: Graph, counts: Float64Array, previous: Float64Array, rule: Rule
) -> Float64Array:
    """Return weights (arcs,) that raise `counts @ log(weights)`, with a stationary start.

    There is no closed form. Each step adds the gradient of the start's term to the counts, so that
    the ordinary M-step handles `rule`, and a line search keeps the ascent monotone.
    """
    sources, targets, state_count = graph.sources, graph.targets, len(graph.states)
    all_counts = counts if rule.prior is None else np.maximum(counts + rule.prior - 1, 0)
    start_counts = make_arc_matrix(graph, all_counts)[-1, :-1]

    def evaluate(weights: Float64Array) -> tuple[float, Float64Array]:
        """Return the objective, and the weights as a matrix with the start as its last row."""
        matrix = make_arc_matrix(graph, weights)[:, :-1]
        matrix[-1] = solve_stationary(matrix[:-1])
        return float(all_counts @ np.log(np.maximum(matrix[sources, targets], 1e-300))), matrix

    weights = previous
    if rule.groups is not None:  # `previous` may not satisfy the ties yet
        weights = estimate_distributions(
            previous, previous, Rule(rule.frozen, rule.groups), sources
        )
    (score, matrix) = evaluate(weights)
    gain = 0.0
    gradients = np.zeros((state_count + 1, state_count))
    for _ in range(_MAX_STEPS):
        try:
            gradients[:-1] = compute_start_gradients(matrix[:-1], matrix[-1], start_counts)
        except np.linalg.LinAlgError:  # the chain is reducible to within rounding
            break
        weights, adjusted = matrix[sources, targets], all_counts + gradients[sources, targets]
        slopes = adjusted / np.maximum(weights, 1e-300) * (sources < state_count)
        if (lowest := slopes.min()) < 0:  # a multiple of the weights moves no fixed point
            adjusted -= 2 * lowest * weights
        target = estimate_distributions(adjusted, weights, Rule(rule.frozen, rule.groups), sources)
        step = target - weights
        if not (slope := slopes @ step) > _RELATIVE_GAIN * gain:
            break
        for _ in range(_MAX_HALVINGS):
            new_score, new_matrix = evaluate(weights + step)
            if new_score > score + min(slope / 4, np.abs(step) @ all_counts / 100):
                break
            step, slope = step / 2, slope / 2
        else:
            break
        score, matrix, gain = new_score, new_matrix, gain + new_score - score
    return matrix[sources, targets]
