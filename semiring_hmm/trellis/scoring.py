"""The factors of given paths, and their log-probabilities."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import (
    Float64Array,
    Int32Array,
    Int64Array,
    expand_ranges,
    sum_ranges,
    to_offsets,
)
from .._util.numerics import exp
from ..engine import Problem, SymbolScores, SymbolTable, Weights, get_path_arcs, take_logs
from ..graphs.factored import drop_hidden_states
from ..graphs.graph import Graph
from ..graphs.routes import find_path_routes
from ..semiring import Factor, Names
from .expansion import expand_problem

_BLOCK_STATES = 1 << 18


def center_scores(scores: Float64Array) -> Float64Array:
    """Subtract each row's maximum, so that nothing added to the row is absorbed by an outlier."""
    maxima = scores.max(axis=1, keepdims=True, initial=-np.inf)
    return scores - np.where(maxima > -np.inf, maxima, 0.0)


def score_paths(
    graph: Graph,
    problem: Problem,
    states: Int32Array,
    lengths: Int64Array,
    counts: Int64Array | None = None,
) -> Float64Array:
    """Return the log-probability of each path; minus infinity if an arc is absent.

    Each sequence has `counts` consecutive paths. By default, paths cycle through the sequences.
    """
    problem, count = problem.to_host(), problem.sequence_count
    states, lengths = drop_hidden_states(graph, states, lengths)
    sequences = (
        np.arange(len(lengths)) % max(count, 1)
        if counts is None
        else np.repeat(np.arange(count), counts)
    )
    is_one_each = len(lengths) == count
    matrix = None if is_one_each else problem.scores.get_logs(slice(0, len(problem.scores)))
    offsets, scores = to_offsets(lengths), [np.empty(0)]
    step = (
        len(lengths)
        if is_one_each
        else _BLOCK_STATES * len(lengths) // (len(states) + len(lengths)) + 1
    )
    for first in range(0, len(lengths), max(step, 1)):
        part = slice(first, min(first + step, len(lengths)))
        scores.append(
            _score_block(
                graph,
                problem,
                states[offsets[first] : offsets[part.stop]],
                lengths[part],
                sequences[part],
                matrix,
            )
        )
    return np.concatenate(scores)


def _score_block(
    graph: Graph,
    problem: Problem,
    states: Int32Array,
    lengths: Int64Array,
    sequences: Int64Array,
    matrix: Float64Array | None,
) -> Float64Array:
    weights, count = problem.weights, len(graph.emitting_states)
    starts, sizes = problem.offsets[sequences], np.diff(problem.offsets)[sequences]
    arcs, boundaries = get_path_arcs(
        graph.topology, states, lengths, weights.variation == "boundary"
    )
    rows = None
    if weights.variation == "boundary":
        rows = expand_ranges(starts + sequences, sizes + 1)[boundaries]
    elif weights.variation == "sequence":
        rows = np.repeat(sequences, lengths + 1)
    if graph.factorization is None:
        terms = take_logs(weights, rows, arcs)
    else:
        routes = find_path_routes(graph, states, lengths)
        terms = np.logaddexp.reduce(take_logs(weights, rows, routes).sum(axis=1))
    states = states[states < count] if graph.silent_states else states
    positions = (
        expand_ranges(starts, sizes)
        if matrix is not None or problem.allowed is not None
        else starts
    )
    emitted = (
        problem.scores.get_along(states, count) if matrix is None else matrix[positions, states]
    )
    if problem.allowed is not None:
        emitted[~problem.allowed[positions, states]] = -np.inf
    return sum_ranges(emitted, to_offsets(sizes)) + sum_ranges(terms, to_offsets(lengths + 1))


def iterate_factors(graph: Graph, problem: Problem, states: Int32Array) -> Iterator[Factor]:
    """Yield the factors of one path of a single sequence, in order."""
    graph, problem = expand_problem(graph, problem.to_host())
    count = len(graph.emitting_states)
    weights, scores, observed = problem.weights, problem.scores, problem.observed
    arcs, boundaries = get_path_arcs(graph.topology, states, np.array([len(states)]), True)
    emitting, names = states[states < count], Names(weights.names, observed.get_symbols())
    logs = scores.get_along(emitting, count).tolist()
    symbols = observed.codes.tolist() if isinstance(observed, SymbolScores) else range(len(logs))

    def choose_probs(source: Weights | SymbolTable) -> NDArray[Any]:
        is_exact = problem.is_exact
        return source.fractions if is_exact and source.fractions is not None else source.probs

    if isinstance(scores, SymbolScores):
        probs = choose_probs(scores.table)[scores.codes, emitting].tolist()
    else:
        probs = list(map(exp, logs))
    arc_probs = choose_probs(weights)
    visited = [graph.start_index, *states.tolist(), graph.end_index]
    steps = zip(arcs.tolist(), boundaries.tolist(), visited, visited[1:], strict=False)
    for arc, position, source, target in steps:
        if arc >= 0:
            cell = arc + position * graph.n_arcs * bool(weights.variation)
            weight = arc_probs.item(cell), weights.logs.item(cell)
            yield Factor(*weight, False, position, arc, source, target, names=names)
        if target < count:
            weight = probs[position], logs[position]
            yield Factor(*weight, True, position, -1, -1, -1, target, symbols[position], names)
