"""A model of the shape that `fit` was asked for, whose values training replaces."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any
lazy from inspect import signature

import numpy as np

from .._util.memory import require_memory
from .._util.validation import validate_int
from ..emissions import Categorical, Family, Independent
from ..emissions.covariates import parse_covariates
from ..emissions.family import reads_covariates
from ..emissions.observations import Sequences, find_feature_names
from ..graphs.factored import normalize_hidden_states
from ..graphs.graph import Graph
from ..models.hmm import HMM
from ..models.transition_regression import TransitionRegression
from .data import Dataset, Shards, TrainingData
from .executors import map_tasks
from .keywords import check_keywords

type _Emissions = type[Family] | Family | None


def _resolve_emissions(states: object, emissions: _Emissions) -> type[Family] | Family:
    if emissions is None:
        return states.family if isinstance(states, HMM) else Categorical
    if not isinstance(emissions, Family) and Family not in getattr(emissions, "__mro__", ()):
        raise ValueError(f"emissions is {emissions!r}; expected a Family, such as Gaussian")
    return emissions


def check_family_options(
    caller: Callable[..., object], states: object, emissions: _Emissions, options: Mapping[str, Any]
) -> None:
    """Raise `TypeError` unless the family's `blank` takes the extra `options` given to `caller`."""
    if not options:
        return
    family = _resolve_emissions(states, emissions)
    if isinstance(family, Family):
        check_keywords(caller.__name__, options, caller)
    elif all(p.kind != p.VAR_KEYWORD for p in signature(family.blank).parameters.values()):
        check_keywords(caller.__name__, options, caller, family.blank)


def make_blank_model(
    sequences: TrainingData,
    states: int | Graph | HMM,
    emissions: _Emissions,
    options: Mapping[str, object],
    executor: Executor | None = None,
    covariates: Sequences | None = None,
) -> HMM:
    """Return the model. A family class takes its shape from `sequences`, or their first shard."""
    graph = states.graph if isinstance(states, HMM) else states
    graph = _normalize_graph(graph) if isinstance(graph, Graph) else make_complete_graph(graph)
    family = _resolve_emissions(states, emissions)
    if needs_blank(family):
        if covariates is not None:
            if isinstance(family, type) and not reads_covariates(family):
                raise ValueError(
                    f"covariates is given, and {family.__name__} reads none; expected a family "
                    "such as Regression, or transition_covariates"
                )
            options = {
                **options,
                "n_covariates": parse_covariates(covariates, "covariates").shape[1],
            }
        shard = sequences[0] if isinstance(sequences, Shards) and sequences else sequences
        task = family, len(graph.emitting_states), shard, options
        (family,) = map_tasks(_make_blank_family, [task], executor)
    assert isinstance(family, Family)
    return HMM.from_graph(graph, family)


def needs_blank(emissions: _Emissions) -> bool:
    """Return whether `emissions` is a class or holds one, so that it has no values yet."""
    return isinstance(emissions, type) or getattr(emissions, "has_classes", False)


def add_blank_regression(model: HMM, transition_covariates: Sequences | None) -> HMM:
    """Return `model`, with a transition regression that reads any `transition_covariates`."""
    if transition_covariates is None:
        return model
    column_count = parse_covariates(transition_covariates, "transition_covariates").shape[1]
    zeros = np.zeros((len(model.states), len(model.states), column_count or 1))
    return model.with_transition_regression(TransitionRegression(zeros[:, :, 0], zeros))


def _make_blank_family(
    template: type[Family] | Family, state_count: int, sequences: Any, options: Mapping[str, Any]
) -> Family:
    if isinstance(sequences, Dataset):
        raise ValueError(
            f"emissions is the class {getattr(template, '__name__', template)}; with a Dataset, "
            "expected the family that it was encoded for"
        )
    make = template.resolve_classes if isinstance(template, Independent) else template.blank
    family, names = make(state_count, sequences, **options), find_feature_names(sequences)
    return family.with_feature_names(names) if names else family


def make_complete_graph(
    state_count: int, names: Sequence[Hashable] | None = None, has_end: bool = False
) -> Graph:
    """Return the graph with every arc, and equal weights in each row."""
    state_count = validate_int("states, unless it is a Graph or an HMM,", state_count)
    require_memory(200 * state_count**2, f"a model of {state_count:,} states")
    rows = np.full((state_count, state_count + has_end), 1 / (state_count + has_end))
    start, end = np.full(state_count, 1 / state_count), rows[:, -1] if has_end else None
    return Graph.from_arrays(start, rows[:, :state_count], end, states=names)


def _normalize_graph(graph: Graph) -> Graph:
    graph = normalize_hidden_states(graph)
    totals = np.bincount(graph.sources, graph.weights)[graph.sources]
    return graph.with_weights(graph.weights / np.where(abs(totals - 1) > 1e-9, totals, 1))
