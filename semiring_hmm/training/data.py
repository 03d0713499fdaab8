"""Training data, encoded once for all the steps of a fit."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy as shallow_copy
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._util.arrays import BoolArray, Float64Array, Int64Array, IntArray, is_container_type
from .._util.markers import MISSING
from ..backends import CPU, get_backend
from ..emissions.covariates import require_aligned
from ..emissions.observations import Sequences, find_feature_names
from ..errors import NoPathError
from ..inference.counts import to_sequence_weights
from ..models.hmm import HMM
from ..trellis import Batch

type Labels = Iterable[Iterable[object] | None]
"""For each sequence, None or what `Trellis.allow` takes."""
type TrainingData = Sequences | Dataset | Shards


class Dataset:
    """Sequences encoded for a model, and for any model that is trained from it.

    Args:
        model: Gives the states and the encoding of the observations.
        sequences: A list of sequences.
        weights: Shape (sequences,). The non-negative multiplicity of each sequence.
        labels: For each sequence, None, `{position: entry}` or an entry for each position. An
            entry is the state that emitted there, a set of candidates, or None.
        covariates: As for `HMM.batch`.
        transition_covariates: As for `HMM.batch`.
        copy: As for `HMM.batch`.

    Raises:
        ValueError: An observation, a weight or a label is invalid.
    """

    device = "cpu"
    """Where the E-step runs."""
    allowed: BoolArray | None = None
    """Shape (positions, emitting states). The states that `labels` allows."""
    n_observations: float
    """The number of observations that are scored, each times its sequence's weight."""
    transition_covariates: Float64Array | None
    """Shape (positions, covariates)."""

    def __init__(
        self,
        model: HMM,
        sequences: Sequences,
        weights: ArrayLike | None = None,
        labels: Labels | None = None,
        *,
        covariates: Sequences | None = None,
        transition_covariates: Sequences | None = None,
        copy: bool | None = None,
    ) -> None:
        family, sequences = model.family, materialize(sequences)
        self.observations, self.has_missing, self.lengths = family.encode_many(sequences, copy)
        covariates, tables = materialize(covariates), materialize(transition_covariates)
        require_aligned(sequences, covariates, tables)
        self.observations = family.attach_covariates(self.observations, self.lengths, covariates)
        self.transition_covariates = model.parse_transition_covariates(tables, self.lengths)
        self.covariate_names = family.covariate_names or find_feature_names(covariates)
        self.transition_covariate_names = find_feature_names(tables)
        if regression := model.transition_regression:
            self.transition_covariate_names = regression.covariate_names or find_feature_names(
                tables
            )
        self._lag_count, self._covariate_count = family.n_lags, family.n_covariates
        self.weights = to_sequence_weights(weights, len(self.lengths))
        self.feature_names = family.feature_names
        if self.feature_names is None and family.n_features != 1:
            self.feature_names = find_feature_names(sequences)
        self._encoding = model.emitting_states, family.encoding
        self._missing_code = family.encode([MISSING])[0] if self.has_missing else None
        if labels is not None:
            try:
                self.allowed = self.make_batch(model).allow(materialize(labels)).problem.allowed
            except ValueError as error:
                raise ValueError(f"labels: {error}") from None
        if weights is not None and not self.weights.all():
            # Training may make a sequence of weight zero impossible.
            self._select(self.weights > 0, np.repeat(self.weights > 0, self.lengths))
        is_plain = weights is None and not self.has_missing and not self._lag_count
        self.n_observations = (
            float(len(self.observations)) if is_plain else self._count_observations()
        )

    @cached_property
    def indices(self) -> IntArray:
        """The index of each sequence in the original list."""
        return np.arange(len(self.lengths))

    def _select(
        self, sequences: slice | BoolArray | IntArray, rows: slice | BoolArray | IntArray
    ) -> None:
        self.indices, self.observations = self.indices[sequences], self.observations[rows]
        self.lengths, self.weights = self.lengths[sequences], self.weights[sequences]
        self.allowed = None if self.allowed is None else self.allowed[rows]
        if self.transition_covariates is not None:
            self.transition_covariates = self.transition_covariates[rows]

    def to(self, device: str) -> Dataset:
        """Return this data for training on `device`, as for `Trellis.to`. It is copied there once.

        Raises:
            DeviceError: The card cannot be used.
        """
        result = shallow_copy(self)
        result.device = "cpu" if get_backend(device) is CPU else str(device)
        return result

    def split(self, part_count: int) -> list[Dataset]:
        """Return up to `part_count` datasets of about equal size, each of whole sequences."""
        offsets = np.append(0, np.cumsum(self.lengths))
        cuts = np.searchsorted(offsets, np.linspace(0, offsets[-1], part_count + 1)[:-1])
        parts = []
        for first, last in pairwise(np.unique([*cuts, len(self.lengths)])):
            parts.append(part := shallow_copy(self))
            part._select(slice(first, last), slice(offsets[first], offsets[last]))
            part.n_observations = part._count_observations()
        return parts or [self]

    def take_chunks(self, sequences: IntArray, rows: IntArray, lengths: Int64Array) -> Dataset:
        """Return the positions `rows`, as chunks of `lengths` that come from `sequences`."""
        result = shallow_copy(self)
        result._select(sequences, rows)
        result.lengths = lengths
        result.n_observations = result._count_observations()
        return result

    def make_batch(self, model: HMM) -> Batch:
        """Return the batch of these sequences under `model`, restricted to their labels.

        Raises:
            ValueError: `model` has other states, symbols or columns than this was encoded for.
        """
        names = model.family.feature_names
        if (model.emitting_states, model.family.encoding) != self._encoding:
            raise ValueError("this Dataset was encoded for a model with other states or symbols")
        if names and self.feature_names not in (None, names):
            raise ValueError(f"this Dataset has the columns {self.feature_names}; expected {names}")
        regression = model.transition_regression
        if regression and self.transition_covariates is None:
            raise ValueError("this Dataset has no transition_covariates, which the model reads")
        for actual, expected in (
            (self.covariate_names, model.family.covariate_names),
            (self.transition_covariate_names, regression and regression.covariate_names),
        ):
            if actual and expected and actual != expected:
                raise ValueError(f"this Dataset has the covariates {actual}; expected {expected}")
        scores = model.family.make_scores(self.observations, self.has_missing)
        batch = Batch(model.graph, scores, self.lengths)
        batch.model = model
        if self.allowed is not None:
            batch.problem = replace(batch.problem, allowed=self.allowed)
        batch = model.apply_transition_covariates(batch, self.transition_covariates)
        return batch if self.device == "cpu" else batch.to(self.device)

    def reindex_error(self, error: NoPathError) -> NoPathError:
        """Return `error`, with the sequence's index in the original list."""
        index = int(self.indices[error.sequence or 0])
        message = str(error).replace(f"sequence {error.sequence}:", f"sequence {index}:", 1)
        return NoPathError(message, error.position, index)

    def _count_observations(self) -> float:
        if not self.has_missing and not self._lag_count:
            return float(self.weights.dot(self.lengths))
        if self.observations.ndim == 1:
            is_present = self.observations != self._missing_code
        elif self._lag_count:
            is_present = ~np.isnan(self.observations).any(axis=1)
        else:
            features = self.observations[:, : -self._covariate_count or None]
            is_present = ~np.isnan(features).all(axis=1)
        return float(np.repeat(self.weights, self.lengths)[is_present].sum())


class Shards(tuple[object, ...]):
    """Parts of the training data, whose counts an executor computes separately.

    Args:
        shards: Each is a list of sequences, a `Dataset`, or a handle that the executor resolves to
            one of those, as dask does with a future for data that stays on its workers.
    """

    def __new__(cls, shards: Iterable[object]) -> Self:
        return super().__new__(cls, shards)


def materialize[T](values: T) -> T:
    """Return `values`, as a list if it can be iterated only once."""
    is_iterator = type(values) is not list and isinstance(values, Iterator)
    return list(values) if is_iterator else values  # type: ignore[call-overload]


def to_dataset(model: HMM, shard: object) -> Dataset:
    """Return `shard`, encoded for `model` unless it is a `Dataset` already."""
    return shard if isinstance(shard, Dataset) else Dataset(model, shard)  # type: ignore[arg-type]


def make_shards(
    model: HMM,
    sequences: TrainingData,
    weights: ArrayLike | None,
    labels: Labels | None,
    covariates: Sequences | None = None,
    transition_covariates: Sequences | None = None,
) -> tuple[HMM, Sequence[object]]:
    """Encode the data that is in this process.

    Returns:
        `model`, with the data's column names if it had none; and the shards.
    """
    options: dict[str, Any] = {"weights": weights, "labels": labels, "covariates": covariates}
    options["transition_covariates"] = transition_covariates
    if not isinstance(sequences, (Shards, Dataset)):
        sequences = Dataset(model, sequences, **options)
    elif name := next((name for name, value in options.items() if value is not None), None):
        raise ValueError(f"{name} is given beside encoded data or Shards; give it to each Dataset")
    if not len(sequences.lengths if isinstance(sequences, Dataset) else sequences):
        raise ValueError("sequences is empty; expected at least one sequence of non-zero weight")
    shards = []
    for shard in [sequences] if isinstance(sequences, Dataset) else sequences:
        if isinstance(shard, (Dataset, list)) or is_container_type(type(shard)):
            shard = to_dataset(model, shard)
            model = with_feature_names(model, shard.feature_names, shard.covariate_names)
        shards.append(shard)
    return model, shards


def with_feature_names(
    model: HMM, names: Sequence[str] | None, covariate_names: Sequence[str] | None = None
) -> HMM:
    """Return `model`, with the column names of its training data if it has none yet."""
    family = model.family
    if names and not family.feature_names:
        family = family.with_feature_names(names)
    if covariate_names and not family.covariate_names:
        family = family.with_covariate_names(covariate_names)
    if family is model.family:
        return model
    return HMM.from_graph(model.graph, family).with_transition_regression(
        model.transition_regression
    )
