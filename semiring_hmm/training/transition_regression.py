"""EM when the transitions depend on covariates. Its E-step needs the counts at each position."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from .._util.arrays import BoolArray, Float64Array
from ..errors import NoPathError
from ..inference.gradients import gradients
from ..models.chain import compute_start_gradients, solve_stationary
from ..models.hmm import HMM
from ..models.transition_regression import (
    TransitionRegression,
    find_boundaries_after,
    find_free_logits,
    find_start_arcs,
)
from .constraints import Constraints, ModelParameters
from .data import Dataset
from .progress import Progress
from .result import Fit, attach_fit

_MAX_HALVINGS = 20
_MAX_STEP = 3.0
"""In log odds per standard deviation, unless a coefficient is larger already."""


class TransitionRegressionOptimizer:
    """Replaces `EMOptimizer`. Each M-step takes one Newton step on the logits."""

    def __init__(
        self, constraints: Constraints, max_iter: int, tol: float | None, data: Dataset
    ) -> None:
        self.constraints, self.max_iter, self.tol, self._data = constraints, max_iter, tol, data
        assert data.transition_covariates is not None
        self._covariates = np.nan_to_num(data.transition_covariates)
        self._centers, deviations = self._covariates.mean(axis=0), self._covariates.std(axis=0)
        self._scales = np.where(np.ptp(self._covariates, axis=0) > 0, deviations, np.inf)
        self._design = np.insert((self._covariates - self._centers) / self._scales, 0, 1, axis=1)

    def run(
        self,
        model: HMM,
        shards: Sequence[object],
        executor: Executor | None = None,
        callback: Callable[[Fit], bool | None] | None = None,
        bar: Progress | None = None,
    ) -> Fit:
        """Train from `model`, which has constant transitions unless it is from an earlier run."""
        data, constraints, objective = self._data, self.constraints, np.nan
        model = model if model.transition_regression else self._add_regression(model)
        result = Fit(model, [], False, False, data.n_observations, constraints)
        try:
            for step in range(self.max_iter + 1):
                counts = gradients(data.make_batch(model), data.weights)
                parameters, score = ModelParameters.from_model(model), counts.log_likelihood
                previous, objective = objective, score + constraints.compute_log_prior(parameters)
                converged = self.tol is not None and abs(objective - previous) <= self.tol
                is_at_limit = step == self.max_iter and not converged
                scores = result.log_likelihoods
                result = Fit(
                    model,
                    [*scores, score],
                    converged,
                    is_at_limit,
                    data.n_observations,
                    constraints,
                )
                if bar is not None:
                    bar.report_step(step, score)
                if (step and callback and callback(result)) or converged or is_at_limit:
                    break
                statistics = model.family.compute_statistics(data.observations, counts.log_scores)
                # The graph keeps the mean transitions, and the start.
                updated = constraints.run_m_step(
                    parameters, counts.log_weights.sum(0) + _keep_arcs(model), statistics
                )
                regression = self._update_regression(model, counts.log_weights)
                model = updated.model.with_transition_regression(regression)
        except NoPathError as error:
            raise data.reindex_error(error) from None
        except KeyboardInterrupt as interrupt:
            attach_fit(interrupt, result)
            raise
        return result

    def _add_regression(self, model: HMM) -> HMM:
        matrix, is_free = model.transition_matrix, find_free_logits(model.graph)
        references = (matrix * ~is_free).sum(axis=1, keepdims=True)
        intercepts = np.log(matrix / references, out=np.zeros_like(matrix), where=is_free)
        regression = TransitionRegression(
            intercepts,
            np.zeros((*matrix.shape, len(self._centers))),
            self.constraints.has_stationary_start,
            self._data.transition_covariate_names,
        )
        return model.with_transition_regression(regression)

    def _update_regression(self, model: HMM, arc_counts: Float64Array) -> TransitionRegression:
        """Return a regression that raises `arc_counts * log(weights)`, summed over boundaries."""
        graph, regression, lengths = model.graph, model.transition_regression, self._data.lengths
        assert regression is not None
        is_start, rows = find_start_arcs(graph), find_boundaries_after(lengths)
        matrices = np.exp(regression.compute_log_matrices(graph, self._covariates))
        counts, inner = np.zeros_like(matrices), np.flatnonzero(~is_start)
        counts[:, graph.sources[inner], graph.targets[inner]] = arc_counts[np.ix_(rows, inner)]
        visits = counts.sum(axis=2)
        residuals = counts - visits[:, :, None] * matrices
        if regression.has_stationary_start:
            firsts = (np.cumsum(lengths) - lengths)[lengths > 0]
            starts = np.zeros(visits[firsts].shape)
            starts[:, graph.targets[is_start]] = arc_counts[np.ix_(rows[firsts] - 1, is_start)]
            stationary = solve_stationary(matrices[firsts])
            residuals[firsts] += compute_start_gradients(matrices[firsts], stationary, starts)
            visits[firsts] += starts

        steps = np.array(
            [
                self._solve_step(matrices[:, i], visits[:, i], residuals[:, i], is_free)
                for i, is_free in enumerate(find_free_logits(graph))
            ]
        )
        sizes = abs(regression.coefficients * np.nan_to_num(self._scales, posinf=0)).max((1, 2))
        limits = np.maximum(sizes / 2, _MAX_STEP)
        steps *= (limits / np.maximum(abs(steps).max(axis=(1, 2)), limits))[:, None, None]
        slopes = steps[:, :, 1:] / self._scales
        shifts, is_counted = steps[:, :, 0] - slopes @ self._centers, arc_counts > 0

        def compute_score(candidate: TransitionRegression) -> float:
            logs = candidate.compute_log_weights(graph, self._covariates, lengths)
            return float(arc_counts[is_counted] @ logs[is_counted])

        score = compute_score(regression)
        for fraction in 0.5 ** np.arange(_MAX_HALVINGS):
            candidate = replace(
                regression,
                intercepts=regression.intercepts + fraction * shifts,
                coefficients=regression.coefficients + fraction * slopes,
            )
            if compute_score(candidate) >= score:
                return candidate
        return regression

    def _solve_step(
        self, rows: Float64Array, visits: Float64Array, residuals: Float64Array, is_free: BoolArray
    ) -> Float64Array:
        """Return one source's Newton step (states, 1 + covariates), for standardised covariates."""
        design, rows = self._design, rows[:, is_free]
        count, width = rows.shape[1], design.shape[1]
        terms = (rows[:, :, None] * design[:, None, :]).reshape(len(design), count * width)
        weighted = terms * visits[:, None]
        blocks = -(weighted.T @ terms).reshape(count, width, count, width)
        blocks[np.arange(count), :, np.arange(count)] += (weighted.T @ design).reshape(
            count, width, width
        )
        hessian = blocks.reshape(count * width, count * width)
        hessian += np.diag(1e-9 * abs(hessian.diagonal()) + 1e-12)
        step = np.zeros((len(is_free), width))
        gradient = (residuals[:, is_free].T @ design).ravel()
        step[is_free] = np.linalg.solve(hessian, gradient).reshape(count, width)
        return step


def _keep_arcs(model: HMM) -> Float64Array:
    """Return pseudo-counts that keep each transition's weight in the graph above zero."""
    return 1e-100 * (model.graph.weights > 0) * ~find_start_arcs(model.graph)
