"""The interface of emission distributions. The built-in families use nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy as shallow_copy
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, Self, TypeIs
lazy from inspect import signature

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import (
    BoolArray,
    Float64Array,
    Int64Array,
    IntArray,
    make_read_only,
    should_copy,
)
from ..engine import ComputedScores, Scores
from .covariates import append_covariates, parse_covariates
from .distributions import Distribution, compute_log_tails
from .estimation import Rules
from .observations import (
    ObservationError,
    Observations,
    SequenceLike,
    Sequences,
    check_rows,
    contains_nan,
    find_feature_names,
    get_storage_dtype,
    make_unwrapped_error,
    parse_batch,
    select_columns,
    to_real_matrix,
    to_table,
)
from .parameters import Domain

_VALIDATION_CHUNK_CELLS = 1 << 16


class Collapse(NamedTuple):
    """A record that training reduced a variance to zero, where the likelihood is unbounded."""

    feature: int
    """The index of the first such feature."""
    is_spurious: bool
    """Whether another state could have emitted the same observations."""
    log_likelihood_gain: float
    """The part of the log-likelihood that comes from the variance floors."""


class Family[Statistics = Any](ABC):
    """One emission distribution for each of `n_states` emitting states.

    A subclass sets `n_states` and implements the four abstract methods. They receive
    observations as floats (positions, features), one chunk at a time, possibly from several
    threads at once. `Statistics` is the type of its sufficient statistics.

    A built-in family is immutable. Any other becomes so when it is given to a model: see
    `make_immutable`.
    """

    n_states: int
    """The number of distributions."""
    n_features: int | None = None
    """The number of features of an observation. None accepts any."""
    feature_names: tuple[str, ...] | None = None
    """The column names of the training data. A data frame's columns are matched to them."""
    n_covariates = 0
    """The number of covariates at each position. If any, `log_density`, `statistics`, `sample` and
    `make_distribution` take a further argument: the covariates, as (positions, covariates)."""
    covariate_names: tuple[str, ...] | None = None
    """The column names of the training covariates. A data frame's columns are matched to them."""
    n_lags = 0
    """The number of earlier observations on which one depends. They follow the covariates."""
    handles_missing = False
    """If false, missing rows never reach the subclass, and a partly missing row is an error."""
    parameter_names: tuple[str, ...] = ()
    """The attributes that training can freeze or tie. If any, `update` also takes `rules`."""
    collapse: Collapse | None = None
    """Set if the update that made this family reduced a variance to zero."""
    is_stackable = False
    """Whether several families, with their parameters joined along the first axis, train as they
    would apart. `fit` can then run its restarts as one. A subclass does not inherit it."""
    _is_immutable = False

    def __init_subclass__(cls, immutable: bool = False, **options: Any) -> None:
        """With `immutable`, instances are so from the start, and use `_set_attributes`."""
        super().__init_subclass__(**options)
        cls._is_immutable, cls.is_stackable = immutable, vars(cls).get("is_stackable", False)

    @abstractmethod
    def log_density(self, observations: Observations) -> Float64Array:
        """Return the log density of each observation in each state, as (positions, states)."""

    @abstractmethod
    def statistics(self, observations: Observations, posteriors: Float64Array) -> Statistics:
        """Return the sufficient statistics of `observations`.

        Args:
            observations: Shape (positions, features).
            posteriors: The weight of each state at each position, as (positions, states).

        Returns:
            A value that supports `a + b` and `a * number`, as an array does.
        """

    @abstractmethod
    def update(self, statistics: Statistics) -> Family[Statistics]:
        """Return the maximum-likelihood family. A state with no weight keeps its parameters."""

    @abstractmethod
    def sample(self, states: IntArray, rng: np.random.Generator) -> NDArray[Any]:
        """Return one random observation for each state index in `states`."""

    @classmethod
    def blank(cls, n_states: int, sequences: Sequences, /) -> Self:
        """Return a family of the right shape for `sequences`, whose values `fit` replaces.

        A subclass may take keyword options, which `fit` passes on.

        Raises:
            ValueError: The subclass does not override this method.
        """
        raise ValueError(f"{cls.__name__} does not define blank(); expected an instance of it")

    def check(self, observations: Float64Array) -> None:
        """Raise `ValueError` if a chunk (positions, features) holds an impossible observation."""
        return

    @property
    def parameters(self) -> Mapping[str, Float64Array]:
        """The arrays that `parameter_names` lists, by name."""
        return {name: getattr(self, name) for name in self.parameter_names}

    def with_parameters(self, **parameters: Float64Array) -> Self:
        """Return a family in which the named `parameters` have new values.

        This calls the constructor, with the attribute of the same name for each other argument.

        Raises:
            ValueError: A value is invalid.
            TypeError: The constructor does not take each of `parameter_names` by that name.
        """
        names = _get_argument_names(type(self))
        if unknown := parameters.keys() - names:
            raise TypeError(
                f"{type(self).__name__}() has no argument {min(unknown)!r}; expected one for each "
                "of parameter_names, or an override of with_parameters"
            )
        arguments = {name: getattr(self, name) for name in names if hasattr(self, name)}
        return type(self)(**arguments | parameters).copy_names(self)

    def get_domain(self, name: str) -> Domain:
        """Return the values that the parameter `name` may take, for its standard errors.

        It is `"real"`, `"positive"`, `"nonnegative"`, `"probability"`, `"distribution"` (rows that
        sum to one) or `"covariance"` (matrices).
        """
        return "distribution" if name.endswith(("probabilities", "weights")) else "real"

    def find_limited_cells(self, name: str) -> BoolArray:
        """Return the mask of the cells of the parameter `name` that a floor or a cap holds."""
        return np.zeros(np.shape(self.parameters[name]), bool)

    def make_distribution(self) -> Distribution:
        """Return a frozen `scipy.stats` distribution, with parameters of shape (states, features).

        Forecast means and pseudo-residuals use it.

        Raises:
            ValueError: The subclass does not override this method.
        """
        raise ValueError(
            f"means and pseudo-residuals need {type(self).__name__} to define make_distribution"
        )

    def compute_means(self, probabilities: Float64Array, covariates: Float64Array) -> Float64Array:
        """Return the expected observations (positions, features).

        Args:
            probabilities: Shape (positions, states). The distribution of the state.
            covariates: Shape (positions, covariates).
        """
        means = self.make_distribution(*[covariates] * self.is_conditional).mean()
        return np.asarray((probabilities[:, :, None] * means).sum(axis=1))

    def compute_log_tails(self, observations: Observations) -> Float64Array:
        """Return the log probability of a value below, at and above each encoded feature.

        The shape is (3, positions, states, features). A value that is not scored gives NaN.
        """
        values, *covariates = self._split_covariates(observations)
        tails = compute_log_tails(self.make_distribution(*covariates), values[:, None])
        return np.where(np.isnan(values[:, None]), np.nan, tails)

    def count_parameters(self, rules: Rules) -> int:
        """Return the number of parameters that `rules` leaves free, for AIC and BIC.

        Raises:
            ValueError: The subclass defines neither this method nor `parameter_names`.
        """
        if not self.parameters:
            raise ValueError(f"AIC and BIC need {type(self).__name__} to define count_parameters")
        return sum(rules[name].count_free(values.size) for name, values in self.parameters.items())

    def get_parameter_owner(self, name: str) -> Family:
        """Return the family, this one or one within it, that holds the parameter `name`."""
        return self

    def get_parameter_rows(self) -> IntArray:
        """Return each state's index along the first axis of the parameters."""
        return np.arange(self.n_states)

    def update_constrained(self, statistics: Statistics, rules: Rules) -> Family[Statistics]:
        """Call `update`, with `rules` if there are any."""
        return self.update(statistics, rules) if rules else self.update(statistics)  # type: ignore[call-arg]

    def compute_expected_statistics(self, visit_count: float) -> Statistics | None:
        """Return the mean statistics of `visit_count` visits to each state, or None if unknown.

        Online EM starts from them, so that one small batch cannot set a probability to zero.
        """
        return None

    def compute_initial_statistics(
        self, observations: Observations, posteriors: Float64Array, rng: np.random.Generator
    ) -> Statistics:
        """Return statistics for an initial model, from cluster assignments (positions, states)."""
        return self.compute_statistics(observations, smooth_posteriors(posteriors))

    def get_clustering_features(
        self, observations: Observations, rng: np.random.Generator
    ) -> Float64Array:
        """Return the points (positions, dimensions) that `fit` clusters for an initial model."""
        return np.asarray(self._split_covariates(observations)[0], np.float64)

    @property
    def encoding(self) -> Hashable:
        """A key that is equal for two families if each can use what the other has encoded."""
        return self.n_features, self.n_covariates, self.n_lags

    def with_feature_names(self, names: Sequence[str] | None) -> Self:
        """Return a copy that matches a data frame's columns to `names`; by position if None."""
        if names is not None:
            distinct = {name for name in names if isinstance(name, str)}
            if not len(distinct) == len(names) == (self.n_features or len(names)):
                raise ValueError(f"names is {names!r}; expected a distinct string for each feature")
        family = shallow_copy(self)
        family._set_attributes(feature_names=None if names is None else tuple(names))
        return family

    def with_covariate_names(self, names: Sequence[str] | None) -> Self:
        """Return a copy that matches the columns of covariates to `names`; by position if None."""
        if names is not None and not len(set(names)) == len(names) == self.n_covariates:
            raise ValueError(f"names is {names!r}; expected a distinct string for each covariate")
        family = shallow_copy(self)
        family._set_attributes(covariate_names=None if names is None else tuple(names))
        return family

    def copy_names(self, source: Family) -> Self:
        """Return this family, or a copy, with the feature and covariate names of `source`."""
        family = self
        if family.feature_names != source.feature_names:
            family = family.with_feature_names(source.feature_names)
        if family.covariate_names != source.covariate_names:
            family = family.with_covariate_names(source.covariate_names)
        return family

    @property
    def is_conditional(self) -> bool:
        """Whether an observation depends on covariates or on earlier observations."""
        return bool(self.n_covariates or self.n_lags)

    def attach_covariates(
        self, observations: Observations, lengths: Int64Array, covariates: Sequences | None
    ) -> Observations:
        """Return encoded `observations`, with what each is conditioned on as further columns.

        Args:
            observations: The concatenated sequences, from `encode` or `encode_many`.
            lengths: The length of each sequence.
            covariates: A table for each sequence; or None if `n_covariates` is zero.

        Raises:
            ValueError: `covariates` does not match the sequences or this family.
        """
        if covariates is None and not self.is_conditional:
            return observations
        names = self.covariate_names
        table = parse_covariates(covariates, "covariates", lengths, self.n_covariates, names)
        return append_covariates(observations, table, lengths, self.n_lags)

    def _split_covariates(self, observations: Observations) -> tuple[Observations, ...]:
        """Return the arguments for `log_density`: the features, and any covariates."""
        if not self.is_conditional:
            return (observations,)
        feature_count = (observations.shape[1] - self.n_covariates) // (self.n_lags + 1)
        if feature_count < 1 or self.n_features not in (None, feature_count):
            raise ValueError(
                f"{type(self).__name__} depends on covariates or earlier observations, which this "
                "call does not take; use model.trellis or model.batch"
            )
        return observations[:, :feature_count], observations[:, feature_count:]

    def encode(self, sequence: SequenceLike, copy: bool | None = None) -> tuple[Observations, bool]:
        """Validate `sequence` and convert it to the form that the other methods take.

        Args:
            sequence: The observations.
            copy: As for `HMM.trellis`. Shared or large input may keep a dtype other than float64.

        Returns:
            The observations, and whether any is missing.

        Raises:
            ValueError: The shape or an observation is invalid.
        """
        table = to_table(select_columns(sequence, self.feature_names), self.n_features)
        observations, has_missing = to_real_matrix(table, should_copy(sequence, copy)), False
        chunk_length = max(_VALIDATION_CHUNK_CELLS // max(observations.shape[1], 1), 1)
        for start in range(0, len(observations), chunk_length):
            try:
                has_missing |= self._check_chunk(observations[start : start + chunk_length])
            except ObservationError as error:
                raise ObservationError(start + error.position, error.detail) from None
        return observations, has_missing

    def _check_chunk(self, observations: Observations) -> bool:
        """Validate a chunk, and return whether it holds a NaN."""
        chunk = np.asarray(observations, np.float64)
        if has_missing := np.count_nonzero(np.isfinite(chunk)) < chunk.size:
            check_rows(chunk, np.isinf, "is infinite; mark a missing value with NaN or MISSING")
            if not self.handles_missing:
                reason = f"is partly missing, which {type(self).__name__} cannot score"
                check_rows(chunk, lambda x: np.isnan(x) != np.isnan(x[:, :1]), reason)
        self.check(chunk)
        return bool(has_missing)

    def encode_many(
        self, sequences: Sequences, copy: bool | None = None
    ) -> tuple[Observations, bool, Int64Array]:
        """Return `encode` of the concatenated `sequences`, and their lengths."""
        batch, lengths = parse_batch(sequences)
        try:
            if isinstance(batch, np.ndarray):
                if batch.ndim == 2 and (self.n_features != 1 or batch.shape[1] == 1 < len(batch)):
                    raise make_unwrapped_error(sequences)
                stacked = batch.reshape(len(batch) * batch.shape[1], *batch.shape[2:])
                encoded = self.encode(stacked, should_copy(sequences, copy))
            elif len(batch) == 1 and type(batch[0]) is np.ndarray:
                encoded = self.encode(batch[0], copy)
            else:
                encoded = self._encode_joined(batch, lengths) or self._encode_each(batch, copy)
        except ObservationError as error:
            raise error.locate_in_batch(lengths) from None
        return *encoded, lengths

    def _encode_joined(
        self, sequences: list[Any], lengths: Int64Array
    ) -> tuple[Observations, bool] | None:
        """Encode plain `sequences` in one call, or return None if each needs its own."""
        sequence_types = set(map(type, sequences))
        if not sequence_types <= {np.ndarray, list, tuple}:
            return None
        try:
            if sequence_types != {np.ndarray}:
                if np.ndarray in sequence_types:
                    return None
                joined = to_table(list(chain.from_iterable(sequences)), self.n_features)
                return self.encode(joined, True) if joined.dtype.kind in "fiub" else None
            dtype = get_storage_dtype(sequences, int(lengths.sum()) * (self.n_features or 1))
            joined = np.concatenate(sequences, dtype=dtype)
            joined = to_table(make_read_only(joined), self.n_features)
        except TypeError, ValueError:
            return None
        return self.encode(joined, False)

    def _encode_each(self, sequences: list[Any], copy: bool | None) -> tuple[Observations, bool]:
        names = self.feature_names or find_feature_names(sequences)
        parts, has_missing = [], False
        for index, sequence in enumerate(sequences):
            try:
                observations, is_incomplete = self.encode(select_columns(sequence, names), copy)
            except ValueError as error:
                raise ValueError(f"sequence {index}: {error}") from None
            parts += [observations] if len(observations) else []
            has_missing |= is_incomplete
        if len(parts) == 1:
            return parts[0], has_missing
        return make_read_only(np.concatenate(parts or [self.encode([])[0]])), has_missing

    def make_scores(self, observations: Observations, has_missing: bool) -> Scores:
        """Return the scores of encoded `observations`, which a trellis reads a chunk at a time."""
        on_device = None if has_missing else self.get_device_method("log_density")
        return ComputedScores(self.compute_log_scores, observations, self.n_states, on_device)

    def get_device_method(self, name: str) -> Callable[..., Any] | None:
        """Return the form of the method `name` for arrays on a card, if its own class has one."""
        owner = next(cls for cls in type(self).__mro__ if name in vars(cls))
        return getattr(self, f"_device_{name}") if f"_device_{name}" in vars(owner) else None

    def compute_log_scores(self, observations: Observations) -> Float64Array:
        """Return `log_density` of encoded `observations`, with zeros for a missing row."""
        present, rows = self._select_present(observations)
        if self.handles_missing:
            return self.log_density(*self._split_covariates(present))
        shape, arguments = (len(present), self.n_states), self._split_covariates(present)
        logs = np.asarray(self.log_density(*arguments)) if len(present) else np.empty(shape)
        if logs.shape != shape or not logs.max(initial=0) < np.inf:
            raise ValueError(
                f"{type(self).__name__}.log_density must give shape {shape} "
                f"with no NaN or plus infinity; it gave {logs!r}"
            )
        if rows is None:
            return logs
        scores = np.zeros((len(observations), self.n_states))
        scores[rows] = logs
        return scores

    def compute_statistics(
        self, observations: Observations, posteriors: Float64Array
    ) -> Statistics:
        """Return `statistics` of encoded `observations`, to which a missing row adds nothing."""
        present, rows = self._select_present(observations)
        values, *covariates = self._split_covariates(present)
        return self.statistics(
            values, posteriors if rows is None else posteriors[rows], *covariates
        )

    def _select_present(self, observations: Observations) -> tuple[Observations, Any]:
        """Return the rows that the subclass may see, as float64, and their index or None if all."""
        if observations.ndim == 2:
            observations = np.ascontiguousarray(observations, np.float64)
        if self.handles_missing or not contains_nan(observations):
            return observations, None
        # An observation is missing whole, so one column stands for it, and one for each lag.
        width = (observations.shape[1] - self.n_covariates) // (self.n_lags + 1)
        lags = [observations[:, -1 - lag * width] for lag in range(self.n_lags)]
        rows = np.flatnonzero(~np.isnan(sum(lags, observations[:, 0])))
        if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
            return observations[rows[0] : rows[-1] + 1], slice(rows[0], rows[-1] + 1)
        return observations.take(rows, axis=0), rows

    def make_immutable(self) -> Self:
        """Replace array attributes by read-only copies, forbid assignment, and return `self`.

        A model calls this on its family. Attributes that start with an underscore stay
        assignable, for caches. A copy of a user-defined family is mutable again.
        """
        if not self._is_immutable:
            attributes = {name: _lock(value, True) for name, value in vars(self).items()}
            self._set_attributes(**attributes, _is_immutable=True)
        return self

    def _set_attributes(self, **attributes: object) -> None:
        self.__dict__.update(attributes)

    def __setattr__(self, name: str, value: object) -> None:
        self._check_mutable(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._check_mutable(name)
        super().__delattr__(name)

    def _check_mutable(self, name: str) -> None:
        if self._is_immutable and not name.startswith("_"):
            raise AttributeError(
                f"cannot change {name!r}: this {type(self).__name__} is immutable; construct "
                "another, and pass it to HMM.from_graph(model.graph, family)"
            )

    def __setstate__(self, state: Any) -> None:
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        self._set_attributes(**attributes or {})
        vars(self).pop("_is_immutable", None)
        for name, value in slots.items():
            object.__setattr__(self, name, value)
        if self._is_immutable:  # pickle and deepcopy return writeable arrays
            _lock(tuple(attributes.values()), False)

    def __repr__(self) -> str:
        features = "" if self.n_features in (None, 1) else f", {self.n_features:,} features"
        return f"<{type(self).__name__} emissions: {self.n_states:,} states{features}>"


def is_family_type(value: object) -> TypeIs[type[Family]]:
    """Return whether `value` is a subclass of `Family`."""
    return isinstance(value, type) and issubclass(value, Family)


def reads_covariates(family_type: type[Family]) -> bool:
    """Return whether the `blank` of `family_type` takes `n_covariates`."""
    return "n_covariates" in signature(family_type.blank).parameters


@lru_cache(64)
def _get_argument_names(family_type: type) -> tuple[str, ...]:
    return tuple(signature(family_type).parameters)


def _lock(value: Any, copy: bool) -> Any:
    """Return `value` with its arrays read-only, copied first if `copy`, and families immutable."""
    if isinstance(value, np.ndarray):
        return make_read_only(value.copy() if copy and should_copy(value, None) else value)
    if type(value) is tuple:
        return tuple(_lock(item, copy) for item in value)
    return value.make_immutable() if isinstance(value, Family) else value


def smooth_posteriors(posteriors: Float64Array) -> Float64Array:
    """Give each state one observation's weight over all the data, so that it has a variance."""
    return np.maximum(posteriors, 1 / max(len(posteriors), 10))


class StatisticsTuple(tuple[Any, ...]):
    """Several statistics that add and scale elementwise."""

    def __add__(self, other: tuple[Any, ...]) -> StatisticsTuple:
        return StatisticsTuple(a + b for a, b in zip(self, other, strict=True))

    def __mul__(self, factor: Any) -> StatisticsTuple:
        return StatisticsTuple(part * factor for part in self)
