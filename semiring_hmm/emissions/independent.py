"""Emissions made of several parts that are independent given the state."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import BoolArray, Float64Array, IntArray, make_read_only
from .categorical import Categorical
from .estimation import NO_RULES, Rules
from .family import Collapse, Family, StatisticsTuple, is_family_type, reads_covariates
from .observations import (
    ObservationError,
    Observations,
    SequenceLike,
    Sequences,
    find_feature_names,
    parse_batch,
    select_columns,
    to_table,
)
from .parameters import Domain


class Independent(Family[StatisticsTuple], immutable=True):
    """The product of several families, each of which reads the next `n_features` columns.

    A categorical part reads one column of symbols. A parameter's name starts with the index of
    its part, as in `"0.means"`. Every part that reads covariates reads the same ones.

    Args:
        parts: Families with equal `n_states`, each with a fixed `n_features`. For `fit`, a part may
            be a class, which reads one column and takes its shape from the data.

    Raises:
        ValueError: `parts` is empty, or a part is not such a family.
    """

    parts: tuple[Family, ...]
    """The families, in column order."""
    n_features: int
    handles_missing = True
    has_classes = False
    """Whether a part is a class. Such a product serves only as the `emissions` of `fit`."""
    _columns: tuple[slice, ...]

    def __init__(self, parts: Iterable[Family | type[Family]]) -> None:
        families: tuple[Any, ...] = tuple(parts) if isinstance(parts, Iterable) else ()
        if not families or not all(isinstance(p, Family) or is_family_type(p) for p in families):
            raise ValueError(f"parts must be a list of families, such as Gaussian, not {parts!r}")
        if any(map(is_family_type, families)):
            self._set_attributes(parts=families, has_classes=True)
            return
        state_count, feature_counts = families[0].n_states, []
        covariate_count = max(part.n_covariates for part in families)
        for index, part in enumerate(families):
            if part.n_lags:
                raise ValueError(
                    f"part {index} is autoregressive; use a Regression, with the lags as covariates"
                )
            if part.n_covariates not in (0, covariate_count):
                raise ValueError(
                    f"part {index} reads {part.n_covariates} covariates, not {covariate_count}"
                )
            if part.n_states != state_count:
                raise ValueError(f"part {index} has {part.n_states} states, not {state_count}")
            if part.n_features is None:
                raise ValueError(f"part {index}, {type(part).__name__}, must set n_features")
            if hasattr(part, "symbols") and not isinstance(part, Categorical):
                raise ValueError(f"part {index} is a shared categorical; share the whole product")
            feature_counts.append(part.n_features)
        offsets = list(accumulate(feature_counts, initial=0))
        self._set_attributes(
            parts=tuple(part.make_immutable() for part in families),
            n_states=state_count,
            n_features=offsets[-1],
            n_covariates=covariate_count,
            is_stackable=all(part.is_stackable for part in families),
            _columns=tuple(slice(*bounds) for bounds in pairwise(offsets)),
        )
        self._set_attributes(parameter_names=tuple(self.parameters))
        if collapses := [(offsets[i], p.collapse) for i, p in enumerate(families) if p.collapse]:
            feature = collapses[0][0] + collapses[0][1].feature
            is_spurious = any(collapse.is_spurious for _, collapse in collapses)
            gain = sum(collapse.log_likelihood_gain for _, collapse in collapses)
            self._set_attributes(collapse=Collapse(feature, is_spurious, gain))

    @cached_property
    def n_states(self) -> int:  # type: ignore[override]
        """The number of distributions. The constructor sets it, unless a part is a class."""
        raise ValueError("a part of this Independent is a class; outside fit, expected instances")

    def resolve_classes(self, n_states: int, sequences: Sequences, n_covariates: int = 0) -> Self:
        """Return the product in which each class is replaced by its `blank` for its column.

        Raises:
            ValueError: `sequences` does not have the columns that the parts read.
        """
        widths = [1 if is_family_type(part) else part.n_features or 1 for part in self.parts]
        names, families = find_feature_names(sequences), []
        try:
            batch = [select_columns(sequence, names) for sequence in parse_batch(sequences)[0]]
            tables = [to_table(sequence, sum(widths), object) for sequence in batch]
        except ValueError as error:
            raise ValueError(f"{error}; each class in an Independent reads one column") from None
        for part, stop in zip(self.parts, accumulate(widths), strict=True):
            if is_family_type(part):
                is_conditional = n_covariates and reads_covariates(part)
                options = {"n_covariates": n_covariates} if is_conditional else {}
                part = part.blank(n_states, [table[:, stop - 1] for table in tables], **options)
            families.append(part)
        return type(self)(families)

    @property
    def encoding(self) -> Hashable:
        return tuple(part.encoding for part in self.parts)

    @property
    def parameters(self) -> Mapping[str, Float64Array]:
        return {
            f"{index}.{name}": values
            for index, part in enumerate(self.parts)
            for name, values in part.parameters.items()
        }

    def get_parameter_owner(self, name: str) -> Family:
        part, inner_name = self._find_part(name)
        return part.get_parameter_owner(inner_name)

    def _find_part(self, name: str) -> tuple[Family, str]:
        index, _, inner_name = name.partition(".")
        return self.parts[int(index)], inner_name

    def get_domain(self, name: str) -> Domain:
        part, inner_name = self._find_part(name)
        return part.get_domain(inner_name)

    def find_limited_cells(self, name: str) -> BoolArray:
        part, inner_name = self._find_part(name)
        return part.find_limited_cells(inner_name)

    def with_parameters(self, **parameters: Float64Array) -> Self:
        changes = [dict[str, Float64Array]() for _ in self.parts]
        for name, values in parameters.items():
            index, _, inner_name = name.partition(".")
            changes[int(index)][inner_name] = values
        pairs = zip(self.parts, changes, strict=True)
        parts = [part.with_parameters(**arrays) if arrays else part for part, arrays in pairs]
        return type(self)(parts).copy_names(self)

    def compute_means(self, probabilities: Float64Array, covariates: Float64Array) -> Float64Array:
        return np.hstack([part.compute_means(probabilities, covariates) for part in self.parts])

    def compute_log_tails(self, observations: Float64Array) -> Float64Array:
        pairs = self._split_columns(observations)
        return np.concatenate([part.compute_log_tails(x) for part, x in pairs], axis=3)

    def _split_covariates(self, observations: Observations) -> tuple[Observations, ...]:
        super()._split_covariates(observations)  # checks the number of columns
        return (observations,)

    def encode(self, sequence: SequenceLike, copy: bool | None = None) -> tuple[Observations, bool]:
        """Return a new float64 array, in which a symbol is its code or NaN if it is missing."""
        table = to_table(select_columns(sequence, self.feature_names), self.n_features, object)
        encoded, has_missing = np.empty(table.shape), False
        for part, columns in zip(self.parts, self._columns, strict=True):
            try:
                values, is_incomplete = part.encode(table[:, columns], False)
            except ObservationError as error:
                detail = f" in column {columns.start}{error.detail}"
                raise ObservationError(error.position, detail, error.subject) from None
            if isinstance(part, Categorical):
                values = np.where(values == part.alphabet.missing_code, np.nan, values)[:, None]
            encoded[:, columns], has_missing = values, has_missing or is_incomplete
        return make_read_only(encoded), has_missing

    def _split_columns(self, observations: Float64Array) -> Iterator[tuple[Family, Observations]]:
        for part, columns in zip(self.parts, self._columns, strict=True):
            if isinstance(part, Categorical):
                codes = observations[:, columns.start]
                yield part, np.where(codes >= 0, codes, part.alphabet.missing_code).astype(np.int32)
            elif part.n_covariates:
                covariates = observations[:, self.n_features :]
                yield part, np.hstack([observations[:, columns], covariates])
            else:
                yield part, np.ascontiguousarray(observations[:, columns])

    def log_density(self, observations: Float64Array) -> Float64Array:
        logs = (part.compute_log_scores(x) for part, x in self._split_columns(observations))
        return sum(logs, next(logs))

    def statistics(self, observations: Float64Array, posteriors: Float64Array) -> StatisticsTuple:
        """Return the statistics of each part."""
        pairs = self._split_columns(observations)
        return StatisticsTuple(part.compute_statistics(x, posteriors) for part, x in pairs)

    def compute_expected_statistics(self, visit_count: float) -> StatisticsTuple | None:
        parts = StatisticsTuple(
            part.compute_expected_statistics(visit_count) for part in self.parts
        )
        return None if any(part is None for part in parts) else parts

    def compute_initial_statistics(
        self, observations: Float64Array, posteriors: Float64Array, rng: np.random.Generator
    ) -> StatisticsTuple:
        pairs = self._split_columns(observations)
        return StatisticsTuple(p.compute_initial_statistics(x, posteriors, rng) for p, x in pairs)

    def get_clustering_features(
        self, observations: Float64Array, rng: np.random.Generator
    ) -> Float64Array:
        pairs = self._split_columns(observations)
        return np.hstack([part.get_clustering_features(x, rng) for part, x in pairs])

    def update(self, statistics: StatisticsTuple, rules: Rules = NO_RULES) -> Independent:
        return Independent(
            part.update_constrained(statistics[index], rules.strip_prefix(f"{index}."))
            for index, part in enumerate(self.parts)
        )

    def count_parameters(self, rules: Rules) -> int:
        return sum(
            part.count_parameters(rules.strip_prefix(f"{index}."))
            for index, part in enumerate(self.parts)
        )

    def sample(
        self, states: IntArray, rng: np.random.Generator, *covariates: Float64Array
    ) -> NDArray[Any]:
        """Return (positions, features), with dtype object if a part's symbols are not numbers."""
        return np.column_stack(
            [part.sample(states, rng, *covariates * part.is_conditional) for part in self.parts]
        )

    def __repr__(self) -> str:
        return f"Independent({list(self.parts)})" if self.has_classes else super().__repr__()
