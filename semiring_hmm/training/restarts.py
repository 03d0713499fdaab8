"""Training without an initial model: the best of several restarts."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._util.validation import Seed, make_rng, validate_int
from ..emissions import Family
from ..emissions.observations import Sequences
from ..graphs.graph import Graph
from ..models.hmm import HMM
from .blank import add_blank_regression, check_family_options, make_blank_model, needs_blank
from .constraints import Constraints, Frozen, Prior, Start, Tied
from .data import Dataset, Labels, Shards, TrainingData, make_shards, materialize
from .em import Callback, EMOptimizer, SemiringSchedule
from .executors import DaskClient, map_tasks, resolve_executor, split_for_executor
from .initialization import Initializer
from .progress import Progress
from .result import ConvergenceWarning, Fit, attach_fit, rank_fit, warn_if_collapsed
from .search import RestartSearch, can_search
from .transition_regression import TransitionRegressionOptimizer

type _Optimizer = EMOptimizer | TransitionRegressionOptimizer


def fit[F: Family = Any](
    sequences: TrainingData,
    states: int | Graph | HMM,
    emissions: type[F] | F | None = None,
    *,
    start: Start = "free",
    covariates: Sequences | None = None,
    transition_covariates: Sequences | None = None,
    restarts: int = 8,
    seed: Seed = 0,
    max_iter: int = 200,
    tol: float | None = 1e-6,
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
    **family_options: object,
) -> Fit[F]:
    """Run `baum_welch` from several initial models made from the data, and keep the best.

    Args:
        sequences: A list of sequences, even of one; or a `Dataset` or `Shards`.
        states: The number of states; or a graph or model, whose arcs every restart keeps.
        emissions: A `Family` class, by default `Categorical`; or an instance, which gives the
            shape and any frozen values.
        start: With `"stationary"`, the first state has the stationary distribution of the
            transitions, which suits a single series. Otherwise its probabilities are parameters.
        covariates: For each sequence, a table (positions, covariates) that the emissions read.
        transition_covariates: The same for the transitions, which become a multinomial logit.
            Row t drives t -> t + 1.
        restarts: The number of initial models.
        seed: An integer, a `Generator`, a `RandomState`, or None for fresh entropy.
        max_iter: The maximum number of steps of each restart.
        tol: As for `baum_welch`.
        weights: As for `baum_welch`.
        labels: As for `baum_welch`.
        frozen: As for `baum_welch`.
        tied: As for `baum_welch`.
        transition_prior: As for `baum_welch`.
        emission_prior: As for `baum_welch`.
        semiring: As for `baum_welch`.
        callback: As for `baum_welch`. Returning True also skips the later restarts.
        progress: As for `baum_welch`.
        executor: Runs whole restarts; or the E-steps, given `Shards` or a `callback`.
        **family_options: For the class's `blank`, such as `covariance_type="full"`.

    Returns:
        The best restart, with the final log-likelihood of each in `restarts`.

    Raises:
        ValueError: An argument or an observation is invalid.
        NoPathError: A sequence has probability zero under the graph or the labels.
        TypeError: A keyword is unknown.

    Warns:
        ConvergenceWarning: The best restart stopped at `max_iter`, and `tol` is not None.
        CollapseWarning: A variance of the best restart is at its floor.
    """
    check_family_options(fit, states, emissions, family_options)
    restarts, rng = validate_int("restarts", restarts), make_rng(seed)
    data: Any = materialize(sequences)
    executor, is_sharded = resolve_executor(executor), isinstance(data, Shards)
    shard_executor = executor if is_sharded else None
    covariates, transition_covariates = materialize(covariates), materialize(transition_covariates)
    blank = make_blank_model(data, states, emissions, family_options, shard_executor, covariates)
    blank = add_blank_regression(blank, transition_covariates)
    blank, shards = make_shards(blank, data, weights, labels, covariates, transition_covariates)
    blank, covariate_count = blank.with_transition_regression(None), _count_covariates(shards)
    if (order := blank.family.n_lags) and not any(getattr(s, "n_observations", 1) for s in shards):
        raise ValueError(f"order is {order}; expected more consecutive observations than that")
    priors = transition_prior, emission_prior
    constraints = Constraints(blank, frozen, tied, *priors, start, covariate_count)
    has_values = isinstance(states, HMM) if emissions is None else not needs_blank(emissions)
    if constraints.freezes_emissions and not has_values:
        raise ValueError("frozen names emissions, so emissions must be an instance, not a class")
    optimizer: _Optimizer = EMOptimizer(constraints, max_iter, tol, semiring)
    if covariate_count:
        if semiring is not None:
            raise ValueError(f"semiring is {semiring!r}; expected None with transition_covariates")
        optimizer = TransitionRegressionOptimizer(constraints, max_iter, tol, shards[0])  # type: ignore[arg-type]
    keeps_arcs = isinstance(states, Graph | HMM)
    initializer = Initializer(blank, shards, constraints, keeps_arcs, shard_executor)
    rngs = rng.spawn(restarts)
    is_plain = not (keeps_arcs or is_sharded or constraints.has_rules or callback or semiring)
    is_plain = is_plain and start == "stationary" and tol is not None and max_iter > 1
    if is_plain and can_search(blank, shards[0], restarts):
        clusterings = list(map(initializer.cluster_observations, range(restarts), rngs))
        best = _run_as_batch(optimizer, RestartSearch(blank, shards[0], clusterings, rng), shards)  # type: ignore[arg-type]
    else:
        models = map(initializer.make_model, range(restarts), rngs)
        with Progress(restarts * max_iter, progress) as bar:
            # A whole restart as one task costs one round trip, and not one for each step.
            if executor is not None and not is_sharded and callback is None and restarts > 1:
                results = map_tasks(optimizer.run, ((model, shards) for model in models), executor)
            else:
                parts = shards if executor is None or is_sharded else split_for_executor(shards)
                results = _run_in_sequence(optimizer, models, parts, executor, callback, bar)
            best = _select_best(results, bar, max_iter)
    best = replace(best, data=shards)
    warn_if_collapsed(best)
    if best.reached_max_iter and max_iter and tol is not None:
        gain = best.log_likelihood - best.log_likelihoods[-2]
        message = (
            f"fit stopped at max_iter={max_iter} without converging: the last step gained "
            f"{gain:.3g} nats, and tol is {tol:g}; raise max_iter or tol"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return best


def initial_model[F: Family = Any](
    sequences: TrainingData,
    states: int | Graph | HMM,
    emissions: type[F] | F | None = None,
    *,
    seed: Seed = 0,
    **options: Any,
) -> HMM[F]:
    """Return the model from which `fit`, with the same arguments, starts its first restart.

    Args:
        sequences: As for `fit`.
        states: As for `fit`.
        emissions: As for `fit`.
        seed: As for `fit`.
        **options: Any other option of `fit`.

    Returns:
        The initial model.

    Raises:
        ValueError: An argument or an observation is invalid.
        TypeError: A keyword is unknown.
    """
    options |= {"restarts": 1, "max_iter": 0}
    return fit(sequences, states, emissions, seed=seed, **options).model


def _count_covariates(shards: Sequence[object]) -> int:
    """Return the number of transition covariates, which only a single `Dataset` may have."""
    tables = [s.transition_covariates for s in shards if isinstance(s, Dataset)]
    counts = [table.shape[1] for table in tables if table is not None]
    if counts and len(shards) > 1:
        raise ValueError("sequences is several Shards; transition_covariates needs one Dataset")
    return max(counts, default=0)


def _select_best(results: Iterable[Fit], bar: Progress, max_iter: int) -> Fit:
    fits, scores = list[Fit](), list[float]()
    try:
        for result in results:
            fits = [max([*fits, result], key=rank_fit)]
            scores.append(result.log_likelihood)
            bar.offset += max_iter
            bar.report_step(0, fits[0].log_likelihood)
    except KeyboardInterrupt as interrupt:
        if fits:
            attach_fit(interrupt, replace(fits[0], restarts=tuple(scores)))
        raise
    return replace(fits[0], restarts=tuple(scores))


def _run_as_batch(optimizer: _Optimizer, search: RestartSearch, shards: Sequence[object]) -> Fit:
    """Run `search`, and finish its restarts from the best down, until one has no collapse."""
    search.run(optimizer.max_iter, optimizer.tol or 0)
    fits, scores = [], search.scores.copy()
    for restart in np.argsort(-search.scores, stable=True).tolist():
        fits.append(result := optimizer.run(search.make_model(restart), shards))
        scores[restart] = result.log_likelihood
        if not result.model.family.collapse:
            break
    return replace(max(fits, key=rank_fit), restarts=tuple(scores.tolist()))


def _run_in_sequence(
    optimizer: _Optimizer,
    models: Iterable[HMM],
    shards: Sequence[object],
    executor: Executor | None,
    callback: Callback | None,
    bar: Progress,
) -> Iterator[Fit]:
    """Yield the result of each restart, until `callback` stops one."""
    is_stopped = False

    def call_callback(result: Fit) -> bool:
        nonlocal is_stopped
        is_stopped = callback is not None and bool(callback(result))
        return is_stopped

    for model in models:
        yield optimizer.run(model, shards, executor, callback and call_callback, bar)
        if is_stopped:
            return
