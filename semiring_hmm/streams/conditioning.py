"""What a chunk's first positions take from the previous chunk: lags, and a row of transitions."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._util.arrays import make_read_only
from ..emissions import Family
from ..emissions.covariates import require_present
from ..engine import Problem
from ..graphs.graph import Graph
from ..models.transition_regression import find_start_arcs


def fill_lags(problem: Problem, previous: Problem, family: Family[Any]) -> Problem:
    """Return `problem`, with the lags that precede its first position read from `previous`."""
    rows, earlier = np.array(problem.observed.observations), previous.observed.observations
    if getattr(earlier, "shape", ())[1:] != rows.shape[1:]:
        raise ValueError(
            f"the emissions read {family.n_lags} earlier observations; expected the previous piece "
            "to hold observations of the same model"
        )
    order = family.n_lags
    feature_count = (rows.shape[1] - family.n_covariates) // (order + 1)
    first_lag, last_row = feature_count + family.n_covariates, earlier[-1]
    for row in rows[:order]:
        row[first_lag:] = np.append(last_row[:feature_count], last_row[first_lag:-feature_count])
        last_row = row
    head = rows[:order]
    is_used = ~np.isnan(head[:, :feature_count]).all(axis=1) & ~np.isnan(head[:, first_lag:]).any(1)
    require_present(head[:, feature_count:first_lag], is_used, "covariates", np.array([len(rows)]))
    scores = family.make_scores(make_read_only(rows), True)
    if problem.source is None:
        return replace(problem, scores=scores)
    return replace(problem, source=scores)


def fill_first_transitions(problem: Problem, previous: Problem, graph: Graph) -> Problem:
    """Return `problem`, entered by the transitions at the last covariates of `previous`."""
    if previous.weights.variation is None or previous.weights.logs[-1].max() == -np.inf:
        raise ValueError(
            "the previous piece's last row of transition_covariates is missing; expected a number "
            "in each column, as it drives the step into this piece"
        )
    logs = problem.weights.logs.copy()
    # An arc that `with_transitions` has replaced keeps its weight.
    is_default = (logs[0] == graph.arc_weights.logs) & ~find_start_arcs(graph)
    logs[0, is_default] = previous.weights.logs[-1, is_default]
    return replace(problem, weights=problem.weights.with_logs(logs, "boundary"))
