"""Emissions from a mixture of Gaussians in each state."""

import re
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from .._util.arrays import BoolArray, Float64Array, IntArray, make_read_only, to_array
from .._util.validation import validate_int
from .._util.weights import normalize_rows
from . import kernels
from .categorical import sample_categorical
from .clustering import cluster_kmeans, make_posteriors
from .distributions import mix_log_tails
from .estimation import NO_RULES, Rules, count_probabilities, estimate_distributions
from .family import Family, StatisticsTuple
from .gaussian import (
    CovarianceType,
    Gaussian,
    get_covariance_shape,
    make_identity_covariances,
    resolve_covariance_type,
)
from .moments import Moments
from .observations import Sequences, contains_nan, count_features
from .parameters import Domain, compute_logs, validate_parameter


class GaussianMixture(Family[StatisticsTuple], immutable=True):
    """A mixture of multivariate normal components. Missing features are integrated out.

    Args:
        weights: Shape (states, components). Each row sums to one.
        means: Shape (states, components, features). The last axis is optional for one feature.
        covariances: Shape (states, components) if spherical, with a further (features,) if diag
            or (features, features) if full. If tied, one per state: (states, features, features).
        covariance_type: By default, the type other than tied that has the shape of `covariances`.
        min_variance: The lowest variance, in any direction, that training may give.

    Raises:
        ValueError: A shape is wrong, a row of `weights` is not a distribution, or a covariance is
            not symmetric and positive definite.
    """

    weights: Float64Array
    """Shape (states, components)."""
    means: Float64Array
    """Shape (states, components, features)."""
    covariances: Float64Array
    """In the shape that `covariance_type` takes."""
    covariance_type: CovarianceType
    min_variance: float | None
    n_components: int
    n_features: int
    handles_missing = True
    parameter_names = ("weights", "means", "covariances")
    _components: Gaussian
    """A row for each component of each state."""
    _log_weights: Float64Array

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: CovarianceType | None = None,
        *,
        min_variance: float | None = None,
    ) -> None:
        weights = validate_parameter(weights, "weights", (None, None), non_negative=True)
        means = validate_parameter(means, "means", (*weights.shape, None))
        values = to_array(covariances, "covariances")
        covariance_type = resolve_covariance_type(covariance_type, values.ndim - 1, means.shape[2])
        shape = get_covariance_shape(means.shape, covariance_type)
        values = validate_parameter(values, "covariances", shape)
        values = values if covariance_type == "tied" else values.reshape(-1, *shape[2:])
        try:
            components = Gaussian(
                means.reshape(weights.size, -1), values, covariance_type, min_variance=min_variance
            )
        except ValueError as error:
            component_count = weights.shape[1]

            def describe_row(match: re.Match[str]) -> str:
                return "state {}, component {}".format(*divmod(int(match[1]), component_count))

            raise ValueError(re.sub(r"state (\d+)", describe_row, str(error))) from None
        self._set_parameters(normalize_rows(weights, "weights"), components)

    def _set_parameters(self, weights: Float64Array, components: Gaussian) -> None:
        means = components.means.reshape(*weights.shape, -1)
        shape = get_covariance_shape(means.shape, components.covariance_type)
        self._set_attributes(
            weights=make_read_only(weights),
            means=means,
            covariances=components.covariances.reshape(shape),
            covariance_type=components.covariance_type,
            min_variance=components.min_variance,
            collapse=components.collapse,
            n_states=weights.shape[0],
            n_components=weights.shape[1],
            n_features=components.n_features,
            _components=components,
            _log_weights=compute_logs(weights),
        )

    @classmethod
    def blank(
        cls,
        n_states: int,
        sequences: Sequences,
        /,
        n_components: int = 2,
        covariance_type: CovarianceType = "diag",
        min_variance: float | None = None,
    ) -> Self:
        """Return standard normal components, with the number of features of `sequences`."""
        shape = n_states, validate_int("n_components", n_components), count_features(sequences)
        weights = np.full(shape[:2], 1 / n_components)
        covariances = make_identity_covariances(shape, covariance_type)
        return cls(
            weights, np.zeros(shape), covariances, covariance_type, min_variance=min_variance
        )

    def log_density(self, observations: Float64Array) -> Float64Array:
        logs = kernels.mix_components(self._components.log_density(observations), self._log_weights)
        if contains_nan(observations):
            logs[np.isnan(observations).all(axis=1)] = 0
        return logs

    def statistics(self, observations: Float64Array, posteriors: Float64Array) -> StatisticsTuple:
        """Return the expected count of each component (states, components), and its moments."""
        logs = self._components.log_density(observations)
        posteriors = kernels.mix_components(logs, self._log_weights, posteriors)
        moments = self._components.statistics(observations, posteriors)
        return self._add_counts(moments, observations, posteriors)

    def _add_counts(
        self, moments: Moments, observations: Float64Array, posteriors: Float64Array
    ) -> StatisticsTuple:
        counts = moments.weights[:, 0]
        if contains_nan(observations):
            counts = ~np.isnan(observations).all(axis=1) @ posteriors
        return StatisticsTuple((counts.reshape(self.weights.shape), moments))

    def compute_expected_statistics(self, visit_count: float) -> StatisticsTuple:
        moments = self._components.compute_expected_statistics(visit_count / self.n_components)
        return StatisticsTuple((self.weights * visit_count, moments))

    def compute_initial_statistics(
        self, observations: Float64Array, posteriors: Float64Array, rng: np.random.Generator
    ) -> StatisticsTuple:
        """Cluster each state's observations again, among its components."""
        states, labels = posteriors.argmax(axis=1), np.empty(len(observations), np.intp)
        for state in np.unique(states):
            clusters = cluster_kmeans(observations[states == state], self.n_components, rng)
            labels[states == state] = state * self.n_components + clusters
        posteriors = make_posteriors(labels, self.weights.size) * (self.weights.ravel() > 0)
        moments = self._components.compute_initial_statistics(observations, posteriors, rng)
        return self._add_counts(moments, observations, posteriors)

    def update(self, statistics: StatisticsTuple, rules: Rules = NO_RULES) -> GaussianMixture:
        counts, moments = statistics
        weights = estimate_distributions(counts, self.weights, rules["weights"])
        family = object.__new__(GaussianMixture)
        family._set_parameters(weights, self._components.update(moments, rules))
        return family

    def get_domain(self, name: str) -> Domain:
        return "distribution" if name == "weights" else self._components.get_domain(name)

    def find_limited_cells(self, name: str) -> BoolArray:
        if name == "weights":
            return super().find_limited_cells(name)
        return self._components.find_limited_cells(name).reshape(self.parameters[name].shape)

    def compute_means(self, probabilities: Float64Array, covariates: Float64Array) -> Float64Array:
        return np.asarray(probabilities @ np.einsum("kc,kcf->kf", self.weights, self.means))

    def compute_log_tails(self, observations: Float64Array) -> Float64Array:
        tails = self._components.compute_log_tails(observations)
        tails = tails.reshape(3, len(observations), *self.means.shape)
        return mix_log_tails(tails, self._log_weights)

    def count_parameters(self, rules: Rules) -> int:
        weight_count = count_probabilities(self.weights, rules["weights"])
        return weight_count + self._components.count_parameters(rules)

    def sample(self, states: IntArray, rng: np.random.Generator) -> Float64Array:
        rows = np.multiply(states, self.n_components, dtype=np.intp)
        return self._components.sample(rows + sample_categorical(self.weights, states, rng), rng)
