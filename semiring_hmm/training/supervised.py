"""Training when the state at every position is known."""

import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import semirings as sr
from .._util.validation import validate_float
from ..emissions import Family
from ..emissions.alphabet import join_sequences, list_symbols
from ..emissions.observations import Sequences, is_data_frame
from ..graphs.graph import Graph
from ..models.hmm import HMM
from ..trellis.path import Path
from .blank import check_family_options, make_blank_model, make_complete_graph
from .constraints import get_distribution_names
from .data import Dataset, materialize
from .restarts import fit
from .result import ConvergenceWarning, Fit


def supervised_training[F: Family = Any](
    sequences: Sequences,
    labels: Iterable[Iterable[object] | Path],
    emissions: type[F] | F | None = None,
    *,
    smoothing: float = 1,
    states: Graph | HMM | None = None,
    end: bool = False,
    weights: ArrayLike | None = None,
    covariates: Sequences | None = None,
    **family_options: object,
) -> Fit[F]:
    """Estimate a model from the relative frequencies in labelled sequences.

    Args:
        sequences: A list of sequences.
        labels: For each sequence, the state at each position, or a `Path`.
        emissions: As for `fit`.
        smoothing: Added to the count of every arc and symbol. One is Laplace's rule, a fraction
            Lidstone's, and zero gives the maximum-likelihood model.
        states: The graph or model whose arcs to keep. By default any label may follow any other.
        end: Whether the default graph has arcs into END.
        weights: Shape (sequences,). The multiplicity of each sequence.
        covariates: As for `fit`.
        **family_options: As for `fit`.

    Returns:
        The model, with the joint log-probability of the sequences and their labels.

    Raises:
        ValueError: An argument is invalid, or a position has no label.
        NoPathError: The labels use an arc that `states` lacks.
        TypeError: A keyword is unknown.
    """
    check_family_options(supervised_training, states, emissions, family_options)
    prior, batch = 1 + validate_float("smoothing", smoothing), materialize(sequences)
    if (
        isinstance(labels, str | Mapping)
        or not isinstance(labels, Iterable)
        or is_data_frame(labels)
    ):
        raise ValueError(
            f"labels is a {type(labels).__name__}; expected a list with the states of each sequence"
        )
    rows = [row.states if isinstance(row, Path) else row for row in labels]
    if states is None:
        names = _find_state_names(rows)
        states = make_complete_graph(len(names), names, end)
    elif end:
        raise ValueError("end is True and states is given; the arcs of states decide on END")
    covariates = materialize(covariates)
    blank = make_blank_model(batch, states, emissions, family_options, covariates=covariates)
    data = Dataset(blank, batch, weights, rows, covariates=covariates)
    assert data.allowed is not None
    if (is_unlabelled := data.allowed.sum(axis=1) != 1).any():
        index = np.searchsorted(np.cumsum(data.lengths), is_unlabelled.argmax(), "right")
        raise ValueError(
            f"sequence {data.indices[index]} is partly labelled; use fit(..., labels=labels)"
        )
    # One step is enough, unless mixture components or silent states are still hidden.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return fit(
            data,
            blank,
            restarts=1,
            transition_prior=prior,
            emission_prior=prior if get_distribution_names(blank.family) else None,
            semiring=None if blank.silent_states else sr.MAX_PLUS,
        )


def _find_state_names(rows: list[Iterable[object]]) -> list[Hashable]:
    """Return the distinct labels: sorted if they are integers, else by first appearance."""
    try:
        names = list_symbols(join_sequences(rows))
    except TypeError, ValueError:
        raise ValueError("labels must hold, for each sequence, a state for each position") from None
    if not names:
        raise ValueError("labels holds no state to train on")
    return sorted(names) if all(type(name) is int for name in names) else names
