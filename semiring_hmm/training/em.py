"""Baum-Welch and Viterbi training: one loop of E-steps and M-steps."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Never, TypedDict, Unpack

from numpy.typing import ArrayLike

from .. import semirings as sr
from .._util.validation import validate_float, validate_int
from ..emissions import Family
from ..emissions.observations import Sequences
from ..errors import NoPathError
from ..models.hmm import HMM
from ..semiring import Semiring
from .constraints import Constraints, Frozen, ModelParameters, Prior, Start, Tied
from .data import Labels, Shards, TrainingData, make_shards, materialize
from .executors import DaskClient, resolve_executor, split_for_executor
from .keywords import check_keywords
from .progress import Progress
from .result import Fit, attach_fit, warn_if_collapsed
from .stationary import with_stationary_start
from .steps import EStep, run_e_step

type SemiringSchedule = Semiring[Any] | Iterable[Semiring[Any]] | None
type Callback = Callable[[Fit], bool | None]


class TrainingOptions(TypedDict, total=False):
    """The keyword options that `viterbi_training` shares with `baum_welch`."""

    start: Start
    covariates: Sequences | None
    weights: ArrayLike | None
    labels: Labels | None
    frozen: Frozen
    tied: Tied
    transition_prior: Prior
    emission_prior: Prior
    callback: Callback | None
    progress: bool | None
    executor: Executor | DaskClient | None


def baum_welch[F: Family](
    model: HMM[F],
    sequences: TrainingData,
    max_iter: int = 200,
    tol: float | None = 1e-6,
    *,
    start: Start = "free",
    covariates: Sequences | None = None,
    weights: ArrayLike | None = None,
    labels: Labels | None = None,
    frozen: Frozen = (),
    tied: Tied = (),
    transition_prior: Prior = None,
    emission_prior: Prior = None,
    semiring: SemiringSchedule = None,
    callback: Callback | None = None,
    progress: bool | None = None,
    executor: Executor | DaskClient | None = None,
    **unknown: Never,
) -> Fit[F]:
    """Train by expectation-maximisation, starting from `model`.

    After Ctrl-C, the `KeyboardInterrupt` holds the last complete step as its attribute `fit`.

    Args:
        model: The initial model. It is not changed.
        sequences: A list of sequences, a `Dataset` or `Shards`.
        max_iter: The maximum number of steps.
        tol: Stop once a step changes the log-likelihood, plus any log prior, by at most this many
            nats. None runs every step.
        start: With `"stationary"`, the first state has the stationary distribution of the
            transitions, instead of the start of `model`.
        covariates: For each sequence, a table (positions, covariates) that the emissions read.
        weights: Shape (sequences,). The multiplicity of each sequence.
        labels: The known states, as for `Dataset`.
        frozen: The parameters that keep their values, such as `"start"`, `("transitions", a, b)`
            or `("means", a)`.
        tied: Groups of parameters that share their values.
        transition_prior: Dirichlet concentrations: a number, a table by name, or an array (arcs,).
        emission_prior: The same for categorical, multinomial or mixture probabilities.
        semiring: Its counts are used, as in `expected_counts`, and its total is reported. A list
            gives the semiring of each step, and its last serves for the rest: a schedule of
            `tempered` semirings is deterministic annealing.
        callback: Receives the `Fit` after each step, and stops training by returning True.
        progress: Whether to show a progress bar. By default, on a terminal after two seconds.
        executor: Computes the counts of the shards. A dask `Client` is accepted.
        **unknown: Any other keyword is an error that names its equivalent.

    Returns:
        The trained model and its history.

    Raises:
        ValueError: An argument or an observation is invalid.
        NoPathError: A sequence has probability zero.
        TypeError: A keyword is unknown.
    """
    if unknown:
        check_keywords("baum_welch", unknown, baum_welch)
    require_model(model)
    if model.transition_regression is not None:
        raise ValueError("this model's transitions depend on covariates; train it with fit")
    executor = resolve_executor(executor)
    model, shards = make_shards(model, sequences, weights, labels, materialize(covariates))
    is_split = executor is not None and not isinstance(sequences, Shards)
    parts = split_for_executor(shards) if is_split else shards
    constraints = Constraints(model, frozen, tied, transition_prior, emission_prior, start)
    if constraints.has_stationary_start:
        model = HMM.from_graph(with_stationary_start(model.graph), model.family)
    optimizer = EMOptimizer(constraints, max_iter, tol, semiring)
    with Progress(max_iter, progress) as bar:
        result = replace(optimizer.run(model, parts, executor, callback, bar), data=shards)
    warn_if_collapsed(result)
    return result


def viterbi_training[F: Family](
    model: HMM[F],
    sequences: TrainingData,
    max_iter: int = 200,
    tol: float | None = 1e-6,
    **options: Unpack[TrainingOptions],
) -> Fit[F]:
    """Run `baum_welch` on the counts of the best path of each sequence.

    Args:
        model: The initial model.
        sequences: A list of sequences, a `Dataset` or `Shards`.
        max_iter: The maximum number of steps.
        tol: As for `baum_welch`.
        **options: The other options of `baum_welch`, except `semiring`.

    Returns:
        A `Fit` whose `log_likelihoods` are the log-probabilities of the best paths.

    Raises:
        ValueError: An argument or an observation is invalid.
        NoPathError: A sequence has probability zero.
        TypeError: A keyword is unknown.
    """
    if options:
        check_keywords("viterbi_training", options, baum_welch)
    return baum_welch(model, sequences, max_iter, tol, semiring=sr.MAX_PLUS, **options)


def require_model(model: object) -> None:
    """Raise `ValueError` unless `model` is an `HMM`."""
    if not isinstance(model, HMM):
        raise ValueError(
            f"model is a {type(model).__name__}; expected a starting HMM, such as fit() makes"
        )


class EMOptimizer:
    """Alternates E-steps and M-steps, until the gain is at most `tol` or for `max_iter` steps."""

    def __init__(
        self,
        constraints: Constraints,
        max_iter: int,
        tol: float | None,
        semiring: SemiringSchedule,
    ) -> None:
        self.constraints, self.max_iter = constraints, validate_int("max_iter", max_iter, 0)
        self.tol = None if tol is None else validate_float("tol", tol)
        self.semirings = (
            list(semiring) if isinstance(semiring, Iterable) else [semiring or sr.PROBABILITY]
        )
        if not self.semirings or not all(isinstance(item, Semiring) for item in self.semirings):
            raise ValueError(f"semiring is {semiring!r}; expected a Semiring, or a list of them")

    def run(
        self,
        model: HMM,
        shards: Sequence[object],
        executor: Executor | None = None,
        callback: Callback | None = None,
        bar: Progress | None = None,
    ) -> Fit:
        constraints, objective = self.constraints, math.nan
        scores: list[float] = []
        parameters = ModelParameters.from_model(model)
        checkpoint = parameters, 0, False, 0.0  # one assignment, so that Ctrl-C cannot split it
        local: EStep | None = None

        def make_fit() -> Fit:
            trained, score_count, converged, observation_count = checkpoint
            is_at_limit = score_count > self.max_iter and not converged
            history = scores[:score_count]
            return Fit(
                trained.model, history, converged, is_at_limit, observation_count, constraints
            )

        try:
            for step in range(self.max_iter + 1):
                needs_counts = step < self.max_iter
                semiring = self.semirings[min(step, len(self.semirings) - 1)]
                if executor is not None or len(shards) > 1 or model.transition_regression:
                    result = run_e_step(parameters.model, shards, semiring, needs_counts, executor)
                else:
                    if local is None or step < len(self.semirings):
                        local = EStep(parameters.model, shards[0], semiring)
                    else:
                        local.update(parameters.weights, parameters.family)
                    result = local.run(needs_counts)
                arcs, statistics, score, observation_count = result
                previous, objective = objective, score + constraints.compute_log_prior(parameters)
                is_comparable = step >= len(self.semirings) and self.tol is not None
                converged = is_comparable and abs(objective - previous) <= (self.tol or 0)
                scores.append(score)
                checkpoint = parameters, step + 1, converged, observation_count
                if bar is not None:
                    bar.report_step(step, score)
                is_stopped = step > 0 and callback is not None and callback(make_fit())
                if is_stopped or converged or not needs_counts:
                    break
                parameters = constraints.run_m_step(parameters, arcs, statistics)
        except NoPathError as error:
            if scores:
                error.add_note(f"Step {len(scores)} made it impossible, as a prior below 1 can.")
            raise
        except KeyboardInterrupt as interrupt:
            attach_fit(interrupt, make_fit())
            raise
        return make_fit()
