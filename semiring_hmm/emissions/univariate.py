"""What the families of independent scalar features share."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._util.arrays import BoolArray, Float64Array, IntArray, make_read_only, to_array
from .distributions import Distribution
from .estimation import Rule
from .family import Collapse, Family
from .observations import Sequences, contains_nan, count_features, to_table
from .parameters import Domain, check_domain, validate_parameter

_PROBES = np.array([0.0, -1e-3, 1e-3])[:, None, None]
_STEP_FRACTIONS = np.array([1.0, 0.25, 0.03])[:, None, None]
_MAX_LOG_STEP = 2.0


class Univariate[Statistics](Family[Statistics], immutable=True):
    """Features that are independent given the state, each with a `scipy.stats` distribution.

    Every parameter has shape (states, features), and any feature may be missing.
    """

    n_features: int
    handles_missing = True
    _DOMAINS: ClassVar[Mapping[str, Domain]]
    _CAPS: ClassVar[Mapping[str, float]] = {}
    """The largest value that training gives a parameter whose optimum may be infinite."""
    _is_collapsed: BoolArray = np.zeros((1, 1), bool)
    """Which cells hold a single value, so that their likelihood is unbounded."""

    def _initialize(self, **parameters: ArrayLike) -> None:
        """Validate and set `parameters`. The first gives the shape; a later scalar is repeated."""
        shape: tuple[int | None, ...] = (None, None)
        for name, values in parameters.items():
            if shape[0] and not to_array(values, name).ndim:
                values = np.full(np.array(shape), values)
            array = validate_parameter(values, name, shape)
            check_domain(array, name, self._DOMAINS[name])
            self._set_attributes(**{name: array})
            shape = array.shape
        self._set_attributes(
            n_states=shape[0], n_features=shape[1], parameter_names=tuple(parameters)
        )

    def _replace(self, is_collapsed: BoolArray | None = None, **parameters: Float64Array) -> Self:
        """Return a copy with `parameters` from an M-step, which need no validation."""
        family, collapse = object.__new__(type(self)), None
        if is_collapsed is None or not is_collapsed.any():
            is_collapsed = Univariate._is_collapsed
        else:
            collapse = Collapse(int(is_collapsed.any(axis=0).argmax()), True, 0.0)
        arrays = {name: make_read_only(values) for name, values in parameters.items()}
        vars(family).update(vars(self), **arrays, collapse=collapse, _is_collapsed=is_collapsed)
        return family

    @classmethod
    def blank(cls, n_states: int, sequences: Sequences, /) -> Self:
        """Return placeholder parameters, with the number of features of `sequences`."""
        values = np.full((n_states, count_features(sequences)), 0.5)
        return cls(**dict.fromkeys(cls._DOMAINS, values))

    def get_domain(self, name: str) -> Domain:
        return self._DOMAINS[name]

    def find_limited_cells(self, name: str) -> BoolArray:
        return (self.parameters[name] >= self._CAPS.get(name, np.inf)) | self._is_collapsed

    @staticmethod
    @abstractmethod
    def _freeze(*parameters: Float64Array) -> Any:
        """Return the frozen scipy distribution with these values of `parameter_names`."""

    def make_distribution(self) -> Distribution:
        distribution: Distribution = self._freeze(*self.parameters.values())
        return distribution

    def sample(self, states: IntArray, rng: np.random.Generator) -> NDArray[Any]:
        distribution = self._freeze(*(v.take(states, axis=0) for v in self.parameters.values()))
        return np.asarray(distribution.rvs((len(states), self.n_features), random_state=rng))

    def _to_matrix(self, observations: ArrayLike) -> Float64Array:
        return np.asarray(to_table(observations, self.n_features), np.float64)


class ExponentialFamily(Univariate[Float64Array], immutable=True):
    """A family whose log density is linear in a few terms, so both steps are matrix products."""

    @abstractmethod
    def _compute_terms(self, x: Float64Array) -> Sequence[NDArray[Any]]:
        """Return functions of `x`, each of its shape. They are ignored where `x` is NaN."""

    @abstractmethod
    def _compute_coefficients(self) -> Sequence[Float64Array]:
        """Return each term's factor (states, features). That of an indicator may be `-inf`."""

    def _stack_terms(self, observations: Float64Array) -> Float64Array:
        """Return the terms as (terms * features, positions), with zeros for a missing value."""
        x = np.ascontiguousarray(self._to_matrix(observations).T)
        terms = np.array(self._compute_terms(x), np.float64)
        if contains_nan(x):
            terms[:, np.isnan(x)] = 0
        return terms.reshape(len(terms) * self.n_features, x.shape[1])

    def log_density(self, observations: Float64Array) -> Float64Array:
        terms, coefficients = self._stack_terms(observations), self._compute_coefficients()
        matrix = np.concatenate(coefficients, axis=1).T
        is_impossible = matrix == -np.inf
        logs: Float64Array = terms.T @ np.where(is_impossible, 0, matrix)
        if is_impossible.any():
            logs[terms.T @ is_impossible.astype(np.float64) > 0] = -np.inf
        return logs

    def statistics(self, observations: Float64Array, posteriors: Float64Array) -> Float64Array:
        """Return the weighted sum of each term, as (terms, states, features)."""
        sums = self._stack_terms(observations) @ posteriors
        return sums.reshape(-1, self.n_features, self.n_states).swapaxes(1, 2)


def maximize_positive(
    objective: Callable[[Float64Array], Float64Array],
    previous: Float64Array,
    rule: Rule,
    cap: float,
) -> Float64Array:
    """Return the values up to `cap` that maximise `objective`, by Newton's method on their logs.

    `objective` maps candidates (n, states, features) to a score for each cell. The score of a tied
    group never falls below that of `previous`, unless its members started with different values.
    """
    is_free, groups = (a.reshape(previous.shape) for a in rule.get_cells(previous.size))
    values = previous
    if rule.groups is not None:
        values = previous.take(np.unique(groups, return_index=True)[1])[groups]

    def compute_scores(candidates: Float64Array) -> Float64Array:
        scores = objective(candidates)
        if rule.groups is None:
            return scores
        return np.array([np.bincount(rule.groups, row.ravel())[groups] for row in scores])

    for _ in range(20):
        center, below, above = compute_scores(values * np.exp(_PROBES))
        rise, curvature = (above - below) * (_PROBES.max() / 2), 2 * center - above - below
        steps = rise / np.maximum(curvature, abs(rise) / _MAX_LOG_STEP + 1e-300) * is_free
        candidates = np.minimum(values * np.exp(steps * _STEP_FRACTIONS), np.maximum(values, cap))
        scores = compute_scores(candidates)
        best = np.take_along_axis(candidates, scores.argmax(axis=0)[None], axis=0)[0]
        previous, values = values, np.where(scores.max(axis=0) > center, best, values)
        if abs(values / previous - 1).max() < 0.05:  # the error left is about its square
            break
    return values
