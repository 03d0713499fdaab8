"""Emissions of counts: Poisson and multinomial."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import stats
lazy from scipy.special import gammaln, xlogy

from .._util.arrays import Float64Array, Int64Array, IntArray, make_read_only
from .._util.validation import validate_int
from .._util.weights import normalize_rows
from . import kernels
from .distributions import Distribution, compute_log_tails
from .estimation import NO_RULES, Rules, count_probabilities, estimate_distributions, estimate_means
from .family import Family
from .observations import Sequences, check_rows, count_features
from .parameters import Domain, compute_logs, validate_parameter

MAX_COUNT = 2**53
"""Above this, consecutive integers are not distinct as floats."""


class Poisson(Family[Float64Array], immutable=True):
    """Poisson counts. Features are independent given the state, and any may be missing.

    Args:
        rates: Shape (states, features), or (states,) for one feature.

    Raises:
        ValueError: The shape is wrong, or a rate is negative or not finite.
    """

    rates: Float64Array
    """Shape (states, features)."""
    n_features: int
    handles_missing = True
    parameter_names = ("rates",)
    is_stackable = True
    _terms: kernels.ScoreTerms

    def __init__(self, rates: ArrayLike) -> None:
        self._set_rates(validate_parameter(rates, "rates", (None, None), non_negative=True))

    def _set_rates(self, rates: Float64Array) -> None:
        self._set_attributes(
            rates=make_read_only(rates),
            n_states=rates.shape[0],
            n_features=rates.shape[1],
            _terms=(np.zeros(rates.shape), compute_logs(rates), -rates),
        )

    @classmethod
    def blank(cls, n_states: int, sequences: Sequences, /) -> Self:
        """Return rates of one, with the number of features of `sequences`."""
        return cls(np.ones((n_states, count_features(sequences))))

    def check(self, observations: Float64Array) -> None:
        check_counts(observations)

    def log_density(self, observations: Float64Array) -> Float64Array:
        logs, has_large_counts = kernels.compute_scores(kernels.POISSON, observations, self._terms)
        if has_large_counts:
            counts = np.reshape(observations, (-1, self.n_features))
            rows = (counts >= kernels.LARGE_COUNT).any(axis=1)
            logs[rows] = sum(
                _compute_poisson_logs(column[:, None], rates)
                for column, rates in zip(counts[rows].T, self.rates.T, strict=True)
            )
        return logs

    def statistics(self, observations: Float64Array, posteriors: Float64Array) -> Float64Array:
        """Return the expected number of observations and their sum, as (2, states, features)."""
        return kernels.compute_weighted_sums(observations, posteriors, self._terms[0])[0][1:3]

    def compute_expected_statistics(self, visit_count: float) -> Float64Array:
        return np.array([np.full_like(self.rates, visit_count), self.rates * visit_count])

    def compute_initial_statistics(
        self, observations: Float64Array, posteriors: Float64Array, rng: np.random.Generator
    ) -> Float64Array:
        statistics = self.statistics(observations, posteriors)
        statistics[1] += 0.5  # EM never leaves a rate of zero
        return statistics

    def get_clustering_features(
        self, observations: Float64Array, rng: np.random.Generator
    ) -> Float64Array:
        return np.sqrt(observations)  # the variance-stabilising transform

    def update(self, statistics: Float64Array, rules: Rules = NO_RULES) -> Poisson:
        family = object.__new__(Poisson)
        family._set_rates(estimate_means(statistics[1], statistics[0], self.rates, rules["rates"]))
        return family

    def sample(self, states: IntArray, rng: np.random.Generator) -> Int64Array:
        return rng.poisson(self.rates.take(states, axis=0))

    def get_domain(self, name: str) -> Domain:
        return "nonnegative"

    def make_distribution(self) -> Distribution:
        distribution: Distribution = stats.poisson(self.rates)
        return distribution


class Multinomial(Family[Float64Array], immutable=True):
    """Multinomial counts: an observation holds the number of times that each outcome occurred.

    Args:
        probabilities: Shape (states, outcomes). Each row sums to one.
        n_trials: If given, the sum of every observation. Sampling needs it.

    Raises:
        ValueError: The shape is wrong, a probability is invalid or a row does not sum to one.
    """

    probabilities: Float64Array
    """Shape (states, outcomes)."""
    n_trials: int | None
    """The sum of every observation, or None for any."""
    n_features: int
    parameter_names = ("probabilities",)
    is_stackable = True
    _normalized: Float64Array
    _terms: kernels.ScoreTerms

    def __init__(self, probabilities: ArrayLike, n_trials: int | None = None) -> None:
        rows = validate_parameter(probabilities, "probabilities", (None, None), non_negative=True)
        rows = normalize_rows(rows, "probabilities")
        # The log density multiplies any error in a row's sum by the number of trials.
        normalized, zeros = rows / rows.sum(axis=1, keepdims=True), np.zeros_like(rows)
        self._set_attributes(
            probabilities=rows,
            n_states=rows.shape[0],
            n_features=rows.shape[1],
            n_trials=None if n_trials is None else validate_int("n_trials", n_trials, 0),
            _normalized=normalized,
            _terms=(zeros, compute_logs(normalized), zeros),
        )

    @classmethod
    def blank(cls, n_states: int, sequences: Sequences, /, n_trials: int | None = None) -> Self:
        """Return uniform distributions, with the number of outcomes of `sequences`."""
        outcome_count = count_features(sequences)
        return cls(np.full((n_states, outcome_count), 1 / outcome_count), n_trials)

    def check(self, observations: Float64Array) -> None:
        check_counts(observations)
        if (trials := self.n_trials) is not None:
            reason = f"does not sum to n_trials, {trials}"
            check_rows(observations, lambda x: abs(x.sum(1, keepdims=True) - trials) > 0, reason)

    def log_density(self, observations: Float64Array) -> Float64Array:
        logs, has_large = kernels.compute_scores(kernels.MULTINOMIAL, observations, self._terms)
        if has_large:
            counts = np.reshape(observations, (-1, self.n_features))
            rows = (counts >= kernels.LARGE_COUNT).any(axis=1)
            # A multinomial is independent Poisson counts, conditioned on their sum.
            trials = counts[rows].sum(axis=1, keepdims=True)
            logs[rows] = sum(
                _compute_poisson_logs(column[:, None], trials * probabilities)
                for column, probabilities in zip(counts[rows].T, self._normalized.T, strict=True)
            ) - _compute_poisson_logs(trials, trials)
        return logs

    def statistics(self, observations: Float64Array, posteriors: Float64Array) -> Float64Array:
        """Return the expected counts, as (states, outcomes)."""
        return kernels.compute_weighted_sums(observations, posteriors, self._terms[0])[0][2, ...]

    def compute_expected_statistics(self, visit_count: float) -> Float64Array:
        return self.probabilities * (visit_count * (self.n_trials or 1))

    def compute_initial_statistics(
        self, observations: Float64Array, posteriors: Float64Array, rng: np.random.Generator
    ) -> Float64Array:
        counts = self.compute_statistics(observations, posteriors)
        return np.where(self.probabilities > 0, counts + 0.5, 0)

    def get_clustering_features(
        self, observations: Float64Array, rng: np.random.Generator
    ) -> Float64Array:
        frequencies: Float64Array = observations / observations.sum(1, keepdims=True).clip(1)
        return np.sqrt(frequencies)

    def update(self, statistics: Float64Array, rules: Rules = NO_RULES) -> Multinomial:
        rows = estimate_distributions(statistics, self.probabilities, rules["probabilities"])
        return Multinomial(rows, self.n_trials)

    def count_parameters(self, rules: Rules) -> int:
        return count_probabilities(self.probabilities, rules["probabilities"])

    def sample(self, states: IntArray, rng: np.random.Generator) -> Int64Array:
        if self.n_trials is None:
            raise ValueError("n_trials is None; sampling from a Multinomial needs its n_trials")
        return rng.multinomial(self.n_trials, self._normalized.take(states, axis=0))

    def compute_means(self, probabilities: Float64Array, covariates: Float64Array) -> Float64Array:
        """Return the expected counts of `n_trials`; or of one trial, if that is None."""
        return probabilities @ self._normalized * (1 if self.n_trials is None else self.n_trials)

    def compute_log_tails(self, observations: Float64Array) -> Float64Array:
        counts = np.asarray(observations[:, None], np.float64)
        trials = np.nan_to_num(counts.sum(axis=2, keepdims=True))
        return compute_log_tails(stats.binom(trials, self._normalized), counts)


def check_counts(observations: Float64Array) -> None:
    """Raise `ObservationError` for the first row with a value that is not a count or NaN."""
    # Each comparison is false for NaN, which marks a missing value.
    check_rows(
        observations,
        lambda x: (x < 0) | (x > np.floor(x)) | (x > MAX_COUNT),
        "is not a count; expected an integer from 0 to 2**53",
    )


def _compute_poisson_logs(counts: Float64Array, rates: Float64Array) -> Float64Array:
    """Return the Poisson log probabilities without cancellation, and zero for a count of NaN.

    This is Loader's saddle-point form: the log probability at `rates == counts`, less a deviance.
    """
    with np.errstate(all="ignore"):  # each np.where discards the branch that is out of range
        stirling = 0.5 * np.log(2 * math.pi * counts) + (1 / 12 - 1 / (360 * counts**2)) / counts
        direct = gammaln(counts + 1) + counts - xlogy(counts, counts)
        ratios = (counts - rates) / (counts + rates)
        squares = ratios * ratios
        series = np.polyval(1 / np.arange(17, 2, -2), squares) * squares
        deviances = np.where(
            squares < 0.01,
            ratios * (counts - rates + 2 * counts * series),
            xlogy(counts, counts) - xlogy(counts, rates) + rates - counts,
        )
    return np.where(counts >= 0, -np.where(counts < 256, direct, stirling) - deviances, 0)
