"""All the restarts of a small fit with a stationary start, run as one batch.

On a few hundred positions, the overhead of a call is most of an EM step. So the restarts become
the blocks of states of one family, and the sequences of one batch. The result only chooses where
`EMOptimizer` starts.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np

from .._util.arrays import Float64Array, IntArray
from ..emissions import Family
from ..emissions.clustering import make_posteriors
from ..emissions.parameters import compute_logs
from ..inference.algorithms import log_likelihood
from ..inference.gradients import gradients, with_log_weights
from ..models.chain import compute_start_gradients, solve_stationary
from ..models.hmm import HMM
from ..trellis import Batch
from .data import Dataset
from .initialization import SUBSAMPLE_LENGTH

_MAX_CELLS = 200_000
_MIN_MEAN_LENGTH = 30
"""With shorter sequences, the start weighs too much for one gradient step on its term."""
_HISTORY_LENGTH = 4
_MIN_FRACTION = 0.1
"""An extrapolated count keeps at least this fraction of its value, as EM never leaves zero."""
_AGREEMENT = 1e-2
"""Restarts within this many nats have found the same maximum."""
_MAX_EXTENSION = 64
_MIN_PROBABILITY = 1e-12
_DEFICIT_FRACTION, _MAX_TOLERANCE = 1e-4, 1e-3
"""A restart is done once a step gains this fraction of its deficit to the best, up to a limit."""


def can_search(blank: HMM, data: object, restart_count: int) -> bool:
    """Return whether `RestartSearch` supports this family and data, and saves time."""
    if not isinstance(data, Dataset) or data.allowed is not None or not blank.family.is_stackable:
        return False
    length = len(data.observations)
    cell_count = restart_count * length * blank.family.n_states
    is_small = length <= SUBSAMPLE_LENGTH and cell_count <= _MAX_CELLS
    is_constant = data.transition_covariates is None
    return is_small and is_constant and length >= _MIN_MEAN_LENGTH * len(data.lengths)


class RestartSearch:
    """EM on the expected counts of each restart, with Anderson acceleration.

    A restart's counts are one row: its state posteriors, then its transitions. Any positive row
    gives valid parameters, so extrapolation needs no knowledge of the family.

    Args:
        blank: A model with every arc.
        data: What `can_search` accepts.
        labels: For each restart, the initial state of each position.
        rng: For the family's initial statistics.
    """

    scores: Float64Array
    """The latest log-likelihood of each restart."""

    def __init__(
        self, blank: HMM, data: Dataset, labels: Sequence[IntArray], rng: np.random.Generator
    ) -> None:
        self._blank, self._data, self._count = blank, data, len(labels)
        state_count = blank.family.n_states
        arrays = {n: np.array([v] * len(labels)) for n, v in blank.family.parameters.items()}
        self._shapes = {name: values.shape for name, values in arrays.items()}
        family: Family = blank.family.with_parameters(
            **{name: _merge_restart_axis(blank.family, name, v) for name, v in arrays.items()}
        )
        posteriors = np.hstack([make_posteriors(row, state_count) for row in labels])
        self._family = family.update(
            family.compute_initial_statistics(data.observations, posteriors, rng)
        )
        blocks = posteriors.reshape(-1, len(labels), state_count).swapaxes(0, 1)
        self._set_matrices(blocks[:, :-1].mT @ blocks[:, 1:] + 1)

    def _set_matrices(self, counts: Float64Array) -> None:
        counts = counts + _MIN_PROBABILITY * (counts.sum(axis=2, keepdims=True) + 1e-100)
        self._matrices = counts / counts.sum(axis=2, keepdims=True)
        self._starts = solve_stationary(self._matrices)

    def run(self, max_iter: int, tol: float) -> None:
        """Take up to `max_iter` steps, until all converge, or half (and four) agree on the best."""
        history: deque[tuple[Float64Array, Float64Array]] = deque(maxlen=_HISTORY_LENGTH)
        counts = proposal = self._run_e_step()
        scores, limits = self.scores, np.ones(self._count)
        for _ in range(max_iter):
            self._run_m_step(proposal)
            new_counts = self._run_e_step()
            gains, deficits = self.scores - scores, self.scores.max() - self.scores
            tolerances = np.maximum(np.minimum(_DEFICIT_FRACTION * deficits, _MAX_TOLERANCE), tol)
            is_done = abs(gains) <= tolerances
            is_confirmed = 2 * np.count_nonzero(deficits < _AGREEMENT) >= max(self._count, 8)
            if is_done.all() or (is_confirmed and is_done[deficits.argmin()]):
                break
            history.append((new_counts, new_counts - proposal))
            # A restart that an extrapolation made worse takes a plain step from its last point.
            is_worse = (gains < 0) & (proposal != counts).any(axis=1)
            limits = np.clip(limits * np.where(is_worse, 1 / 8, 2), 1, _MAX_EXTENSION)
            scores = np.where(is_worse, scores, self.scores)
            counts = np.where(is_worse[:, None], counts, new_counts)
            proposal = np.where(is_worse[:, None], counts, _extrapolate(history, limits))

    def make_model(self, restart: int) -> HMM:
        """Return the latest model of the restart with index `restart`."""
        arrays = {
            n: v.reshape(self._shapes[n])[restart] for n, v in self._family.parameters.items()
        }
        weights = np.append(self._starts[restart], self._matrices[restart])
        graph, family = self._blank.graph, self._blank.family
        return HMM.from_graph(graph.with_weights(weights), family.with_parameters(**arrays))

    def _run_e_step(self) -> Float64Array:
        """Set `scores`, and return the counts (restarts, cells)."""
        data, count, (_, state_count) = self._data, self._count, self._starts.shape
        logs = self._family.compute_log_scores(data.observations).reshape(-1, count, state_count)
        batch = Batch(
            self._blank.graph,
            logs.swapaxes(0, 1).reshape(-1, state_count),
            np.tile(data.lengths, count),
        )
        weights = np.hstack([self._starts, self._matrices.reshape(count, -1)])
        batch = with_log_weights(batch, compute_logs(weights).repeat(len(data.lengths), axis=0))
        result = gradients(batch, np.tile(data.weights, count))
        self.scores = log_likelihood(batch).reshape(count, -1) @ data.weights
        arcs = result.log_weights.reshape(count, -1, state_count + 1, state_count).sum(axis=1)
        moves = arcs[:, 1:]
        adjusted = moves + compute_start_gradients(self._matrices, self._starts, arcs[:, 0])
        moves = np.maximum(adjusted, _MIN_FRACTION * moves)
        return np.hstack([result.log_scores.reshape(count, -1), moves.reshape(count, -1)])

    def _run_m_step(self, counts: Float64Array) -> None:
        state_count = self._starts.shape[1]
        blocks = counts.reshape(self._count, -1, state_count)
        posteriors = blocks[:, :-state_count].swapaxes(0, 1).reshape(-1, self._family.n_states)
        statistics = self._family.compute_statistics(self._data.observations, posteriors)
        self._family = self._family.update(statistics)
        self._set_matrices(blocks[:, -state_count:])


def _merge_restart_axis(family: Family, name: str, values: Float64Array) -> Float64Array:
    """Return `values` (restarts, ...) as a parameter of a family of all the restarts' states."""
    covariance_type = getattr(family.get_parameter_owner(name), "covariance_type", None)
    is_shared = name.endswith("covariances") and covariance_type == "tied"
    return values if is_shared else values.reshape(-1, *values.shape[2:])


def _extrapolate(
    history: Sequence[tuple[Float64Array, Float64Array]], limits: Float64Array
) -> Float64Array:
    """Return the latest counts, moved by at most `limits` times the length of their EM step."""
    latest, residuals = history[-1]
    steps = residuals
    if len(history) > 1:
        count_changes, changes = np.diff(np.array(history), axis=0).transpose(1, 2, 0, 3)
        gram = changes @ changes.mT
        gram += (1e-9 * gram.max(axis=(1, 2), keepdims=True) + 1e-30) * np.eye(len(history) - 1)
        steps = -(np.linalg.solve(gram, changes @ residuals[:, :, None]).mT @ count_changes)[:, 0]
    # A step against EM's leads to a saddle point, so EM's own is extended instead.
    is_forward = np.vecdot(steps + residuals, residuals) > 0
    ratios = np.sqrt(np.vecdot(residuals, residuals) / (np.vecdot(steps, steps) + 1e-300))
    factors = np.where(is_forward, np.minimum(limits * ratios, 1), limits)
    steps = factors[:, None] * np.where(is_forward[:, None], steps, residuals)
    return np.asarray(np.maximum(latest + steps, _MIN_FRACTION * latest))
