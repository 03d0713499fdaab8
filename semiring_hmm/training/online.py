"""Online EM: an exponentially weighted sum of expected counts."""

from typing import Any, Never

import numpy as np
from numpy.typing import ArrayLike

from .._util.arrays import Float64Array
from .._util.markers import MISSING
from .._util.validation import validate_float
from ..emissions import Family
from ..emissions.observations import Observations, SequenceLike, get_column_names
from ..errors import NoPathError
from ..graphs.graph import Graph
from ..inference.counts import expected_counts
from ..models.hmm import HMM
from ..semirings import Counts
from ..trellis import Trellis
from .constraints import Constraints, Frozen, ModelParameters, Prior, Tied
from .data import TrainingData, make_shards, with_feature_names
from .em import require_model
from .keywords import check_keywords
from .steps import run_e_step


class OnlineEM[F: Family = Any]:
    """Trains on data that arrives in chunks, in constant memory.

    Chunk `n` gets the weight `max((n + 1) ** -decay, min_step)` in the running counts. A chunk
    that raises an error changes nothing.

    Args:
        model: The initial model.
        decay: From 0 to 1. Training converges if it is above 0.5.
        min_step: From 0 to 1. Above zero, training tracks a drifting distribution.
        inertia: The number of visits to each state that `model` counts as, so that one chunk
            cannot set a probability to zero.
        frozen: As for `baum_welch`.
        tied: As for `baum_welch`.
        transition_prior: As for `baum_welch`.
        emission_prior: As for `baum_welch`.
        **unknown: Any other keyword is an error that names its equivalent.

    Raises:
        ValueError: An argument is invalid.
        TypeError: A keyword is unknown.
    """

    model: HMM[F]
    """The current model."""
    n_updates: int
    """The number of chunks so far."""

    def __init__(
        self,
        model: HMM[F],
        *,
        decay: float = 0.6,
        min_step: float = 0,
        inertia: float = 10,
        frozen: Frozen = (),
        tied: Tied = (),
        transition_prior: Prior = None,
        emission_prior: Prior = None,
        **unknown: Never,
    ) -> None:
        check_keywords("OnlineEM", unknown, OnlineEM)
        require_model(model)
        self.model, self.n_updates = model, 0
        self._decay = validate_float("decay", decay, 1)
        self._min_step = validate_float("min_step", min_step, 1)
        self._constraints = Constraints(model, frozen, tied, transition_prior, emission_prior)
        inertia = validate_float("inertia", inertia)
        self._arc_counts = model.graph.weights * inertia
        self._statistics = model.family.compute_expected_statistics(inertia)
        self._last_posteriors: Float64Array | None = None
        """The distribution of the state that emitted the latest observation of `extend`."""
        self._resumable_graph: Graph | None = None

    def update(
        self, sequences: TrainingData, weights: ArrayLike | None = None, **unknown: Never
    ) -> float:
        """Train on whole sequences.

        Args:
            sequences: A list of sequences, or a `Dataset`.
            weights: Shape (sequences,). The multiplicity of each sequence.
            **unknown: Any other keyword is an error that names its equivalent.

        Returns:
            The log-likelihood of `sequences` before the update.

        Raises:
            ValueError: An observation or a weight is invalid.
            NoPathError: A sequence has probability zero.
        """
        if unknown:
            check_keywords("update", unknown, self.update)
        model, shards = make_shards(self.model, sequences, weights, None)
        counts = run_e_step(model, shards)
        self._apply_counts(model, counts.arcs, counts.statistics)
        return counts.log_likelihood

    def extend(self, observations: SequenceLike) -> float:
        """Train on the next chunk of one unbounded sequence.

        Args:
            observations: The chunk.

        Returns:
            Its log-likelihood given the earlier chunks, before the update.

        Raises:
            ValueError: An observation is invalid, or the model has an arc into END.
            NoPathError: The chunk has probability zero.
        """
        model = with_feature_names(self.model, get_column_names(observations))
        if model.graph.has_end:
            raise ValueError("extend needs a model with no arc into END; use update")
        if model.family.is_conditional:
            raise ValueError("extend needs emissions with no covariates or lags; use update")
        encoded = model.family.encode(observations)[0]
        if not len(encoded):
            return 0.0
        counts = self._count_chunk(encoded)
        self._apply_counts(model, counts.arcs[2 : 2 + model.graph.n_arcs], counts.statistics)
        self._last_posteriors = counts.arcs[-model.family.n_states :]
        return counts.log_likelihood

    def _count_chunk(self, encoded: Observations) -> Counts:
        """Return the counts on the arcs of `_make_resumable_graph`."""
        graph, family, posteriors = self.model.graph, self.model.family, self._last_posteriors
        self._resumable_graph = self._resumable_graph or _make_resumable_graph(graph)
        ones, is_resumed = np.ones(family.n_states), posteriors is not None
        if is_resumed:  # MISSING replaces the last observation, so that the arc from it is counted
            encoded = np.concatenate([family.encode([MISSING])[0], encoded])
        posteriors = ones if posteriors is None else posteriors
        weights = np.concatenate([[not is_resumed, is_resumed], graph.weights, posteriors, ones])
        scores = family.make_scores(encoded, True)
        trellis = Trellis(self._resumable_graph.with_weights(weights), scores)
        trellis.model = self.model
        try:
            return expected_counts(trellis)
        except NoPathError as error:
            position = max((error.position or 0) - is_resumed, 0)
            raise NoPathError(
                f"no path emits position {position} of this chunk", position
            ) from None

    def _apply_counts(self, model: HMM, arc_counts: Float64Array, statistics: Any) -> None:
        # The running average is stored as a sum, so that a prior is weighed against all the data.
        previous_step, step = (
            max((n + 1) ** -self._decay, self._min_step)
            for n in (self.n_updates, self.n_updates + 1)
        )
        discount = previous_step * (1 - step) / step
        arc_counts = self._arc_counts * discount + arc_counts
        if self._statistics is not None:
            statistics = self._statistics * discount + statistics
        parameters = ModelParameters.from_model(model)
        model = self._constraints.run_m_step(parameters, arc_counts, statistics).model
        self.model, self._arc_counts, self._statistics = model, arc_counts, statistics
        self.n_updates += 1

    def __repr__(self) -> str:
        return f"<OnlineEM after {self.n_updates:,} updates: {self.model!r}>"


def _make_resumable_graph(graph: Graph) -> Graph:
    """Return `graph` with a new START, which leads to the old one and to a silent resume state.

    The arcs are: those two; the graph's own; one from the resume state to each emitting state; and
    one from each emitting state into END, whose counts are the posteriors of the last position.
    """
    emitting_count, resume_index = len(graph.emitting_states), graph.start_index + 1
    indices = np.arange(resume_index + 1)
    return Graph.from_arcs(
        np.append(graph.sources, np.full(emitting_count, resume_index)),
        np.append(graph.targets, indices[:emitting_count]),
        np.ones(graph.n_arcs + emitting_count),
        start=1.0 * (indices >= graph.start_index),
        end=1.0 * (indices < emitting_count),
        silent=len(indices) - emitting_count,
    )
