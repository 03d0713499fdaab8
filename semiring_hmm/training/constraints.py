"""Frozen and tied parameters and priors, and the M-step under them."""

import copy
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import EllipsisType
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from .._util.arrays import BoolArray, Float64Array, IntArray, to_array
from .._util.markers import START
from ..emissions import Family
from ..emissions.estimation import FREE, Rule, Rules, count_probabilities, estimate_distributions
from ..graphs.factored import find_tied_arcs
from ..models.chain import require_plain_chain, require_stationary_start
from ..models.hmm import HMM
from ..models.transition_regression import find_free_logits, find_start_arcs
from .stationary import estimate_stationary_weights

type ParameterKey = str | Sequence[Hashable]
"""A parameter's name; or a tuple of that name, a state and further indices."""
type Frozen = str | Iterable[ParameterKey]
type Tied = Iterable[Iterable[Any]]
"""Groups of keys. A name, or a key with `...` for its state, is a group of all the states."""
type Start = Literal["free", "stationary"]
type Prior = ArrayLike | Mapping[Any, float | Mapping[Any, float]] | None
"""Dirichlet concentrations: a number, an array, or `{state: number or {key: number}}`."""
type _Cells = dict[str, IntArray]
"""Flat indices into each named array of parameters."""


class ModelParameters:
    """Arc weights and a family, from which a model is built only if it is needed."""

    def __init__(self, template: HMM, weights: Float64Array, family: Family) -> None:
        self.template, self.weights, self.family = template, weights, family

    @classmethod
    def from_model(cls, model: HMM) -> ModelParameters:
        parameters = cls(model, model.graph.weights, model.family)
        parameters.model = model
        return parameters

    @cached_property
    def model(self) -> HMM:
        family = self.family.copy_names(self.template.family)
        model = object.__new__(HMM)  # the M-step's rows sum to one, so they are not checked again
        graph = self.template.graph.with_weights(self.weights)
        vars(model).update(graph=graph, family=family.make_immutable())
        return model


def get_distribution_names(family: Family) -> list[str]:
    """Return the parameters that are probabilities of outcomes, and so can have a prior."""
    names = [name for name in family.parameters if not name.endswith("zero_probabilities")]
    return [name for name in names if family.get_domain(name) in ("distribution", "probability")]


class Constraints:
    """Frozen and tied parameters and Dirichlet priors, resolved against one model's structure."""

    freezes_emissions = False
    """Whether any emission parameter is frozen."""
    _skips_family = False
    _arc_rule = FREE

    def __init__(
        self,
        model: HMM,
        frozen: Frozen = (),
        tied: Tied = (),
        transition_prior: Prior = None,
        emission_prior: Prior = None,
        start: Start = "free",
        transition_covariate_count: int = 0,
    ) -> None:
        if start not in ("free", "stationary") if isinstance(start, str) else True:
            raise ValueError(
                f"start is {start!r}; expected 'free' or 'stationary'. To fix its values, give a "
                "model as states, with frozen='start'"
            )
        if model.transition_regression is not None:
            raise ValueError(
                "model's transitions depend on covariates; expected constant ones. "
                "Train such a model with fit(..., transition_covariates=...)"
            )
        self.has_stationary_start = start == "stationary"
        self._model, self._rules = model, Rules()
        self._transition_covariate_count = transition_covariate_count
        self._resolve_rules(frozen, tied, transition_prior, emission_prior)
        if self.has_stationary_start:
            require_stationary_start(model.graph)
            self._require_free(find_start_arcs(model.graph), "the start, which is stationary")
        if transition_covariate_count:
            require_plain_chain(model.graph, "transition_covariates")
            self._require_free(~find_start_arcs(model.graph), "transitions that have covariates")
            if transition_prior is not None:
                raise ValueError("transition_prior is given; expected None with covariates")

    @property
    def has_rules(self) -> bool:
        """Whether any parameter is frozen or tied, or has a prior."""
        return bool(self._rules) or self._skips_family or self._arc_rule is not FREE

    def _require_free(self, is_selected: BoolArray, description: str) -> None:
        is_free, groups = self._arc_rule.get_cells(len(is_selected))
        if (is_selected & (~is_free | (np.bincount(groups)[groups] > 1))).any():
            raise ValueError(f"frozen or tied names {description}; expected other parameters")

    def _resolve_rules(
        self, frozen: Frozen, tied: Tied, transition_prior: Prior, emission_prior: Prior
    ) -> None:
        model, tied = self._model, [tied] if isinstance(tied, str) else list(tied)
        frozen = [frozen] if isinstance(frozen, str) else list(frozen)
        ties, has_prior = find_tied_arcs(model.graph), transition_prior is not None
        if not (frozen or tied or has_prior) and emission_prior is None and ties is None:
            return
        self._values = {"transitions": model.graph.weights, **model.family.parameters}
        self._skips_family = "emissions" in frozen
        frozen_cells = [self._resolve_key(key) for key in frozen if key != "emissions"]
        groups, rules = list(map(self._resolve_group, tied)), self._rules
        if ties is not None:
            groups.append([{"transitions": ties}, {"transitions": np.arange(len(ties))}])
        frozen_names = {name for cells in frozen_cells for name in cells}
        self.freezes_emissions = self._skips_family or bool(frozen_names - {"transitions"})
        for name in frozen_names.union(*(group[0] for group in groups)):
            rules[name] = self._make_rule(name, frozen_cells, groups)
        if transition_prior is not None:
            self._add_prior("transitions", transition_prior, "transition_prior")
        if emission_prior is not None:
            if not (names := get_distribution_names(model.family)):
                raise ValueError(
                    f"emission_prior is given for {model.family!r}; expected categorical, "
                    "multinomial, Bernoulli or mixture emissions"
                )
            for name in names:
                self._add_prior(name, emission_prior, "emission_prior")
        self._arc_rule = rules.pop("transitions", FREE)

    def run_m_step(
        self, previous: ModelParameters, arc_counts: Float64Array, statistics: object
    ) -> ModelParameters:
        """Return the best parameters for `arc_counts` and the family's `statistics`."""
        graph, family, rule = self._model.graph, previous.family, self._arc_rule
        if self.has_stationary_start:
            weights = estimate_stationary_weights(graph, arc_counts, previous.weights, rule)
        else:
            weights = estimate_distributions(arc_counts, previous.weights, rule, graph.sources)
        if not self._skips_family:
            family = family.update_constrained(statistics, self._rules)
        return ModelParameters(previous.template, weights, family)

    def without_priors(self) -> Constraints:
        """Return a copy for a subsample, where a prior below one would zero what it lacks."""
        result = copy.copy(self)
        result._arc_rule = replace(self._arc_rule, prior=None)
        result._rules = Rules({name: replace(r, prior=None) for name, r in self._rules.items()})
        return result

    def compute_log_prior(self, parameters: ModelParameters) -> float:
        """Return the log density of the priors at `parameters`, up to a constant."""
        total = self._arc_rule.compute_log_prior(parameters.weights)
        for name, rule in self._rules.items():
            total += rule.compute_log_prior(values := parameters.family.parameters[name])
            if rule.prior is not None and parameters.family.get_domain(name) == "probability":
                total += rule.compute_log_prior(1 - values)
        return total

    def count_parameters(self) -> int:
        """Return the number of parameters that are free in the initial model."""
        graph, family = self._model.graph, self._model.family
        weights = graph.weights * ~(self.has_stationary_start & find_start_arcs(graph))
        arc_count = count_probabilities(weights, self._arc_rule, graph.sources)
        if self._transition_covariate_count:
            arc_count += self._transition_covariate_count * int(find_free_logits(graph).sum())
        return arc_count + (0 if self._skips_family else int(family.count_parameters(self._rules)))

    def get_rule(self, name: str) -> Rule:
        """Return the rule of the family's parameter `name`, or of `"transitions"`: every arc.

        It also freezes the zeros of the initial model's distributions, which stay zero.
        """
        family = self._model.family
        if name == "transitions":
            rule, is_fixed = self._arc_rule, self._model.graph.weights == 0
        else:
            rule, values = self._rules[name], np.ravel(family.parameters[name])
            is_distribution = family.get_domain(name) == "distribution"
            is_fixed = (values == 0) & is_distribution | self._skips_family
        return replace(rule, frozen=is_fixed | ~rule.get_cells(len(is_fixed))[0])

    def _resolve_key(self, key: ParameterKey) -> _Cells:
        name, *indices = key if isinstance(key, tuple | list) and key else (key,)
        graph, family = self._model.graph, self._model.family
        if name == "start":
            name, indices = "transitions", [START, *indices]
        if name == "transitions" and len(indices) <= 2:
            if len(indices) == 2:
                return {name: np.array([graph.arc_index(*indices)])}
            source = graph.index(indices[0]) if indices else graph.start_index
            arcs = np.flatnonzero(graph.sources == source if indices else graph.sources != source)
            return {name: arcs[np.lexsort((graph.targets[arcs], graph.sources[arcs]))]}
        names = list(family.parameters) if name == "emissions" else [name]
        if not names or not set(names) <= set(family.parameters):
            known = ["start", "transitions", "emissions", *family.parameters]
            raise ValueError(
                f"cannot freeze or tie {key!r}: expected a list that holds any of {known}, "
                "or tuples of such a name, a state and further indices"
            )
        return {name: self._resolve_emission_key(name, indices, key) for name in names}

    def _resolve_emission_key(self, name: str, indices: list[Any], key: ParameterKey) -> IntArray:
        values, family = self._values[name], self._model.family
        cells = np.arange(values.size).reshape(values.shape)
        owner = family.get_parameter_owner(name)
        is_tied = getattr(owner, "covariance_type", None) == "tied" and values.ndim == 2
        if not indices or (is_tied and name.endswith("covariances")):
            return cells.ravel()
        state, inner = self._model.graph.index(indices[0]), indices[1:]
        try:
            if inner and hasattr(owner, "symbols"):
                inner[0] = owner.symbols.index(inner[0])
            return np.ravel(cells[(family.get_parameter_rows()[state], *inner)])
        except IndexError, ValueError:
            raise ValueError(
                f"there is no parameter {key!r}; {name} has shape {values.shape}"
            ) from None

    def _resolve_group(self, keys: Iterable[Any]) -> list[_Cells]:
        match (keys, ...) if isinstance(keys, str) else keys:
            case (str(name), EllipsisType(), *indices) if name in self._model.family.parameters:
                states = self._model.emitting_states
                keys = [(name, state, *indices) for state in (states[0], *states)]
        if isinstance(keys, str) or not isinstance(keys, Iterable):
            raise ValueError(f"tied holds {keys!r}; expected groups, each a list of parameters")
        group = list(map(self._resolve_key, keys))
        sizes = [{name: len(cells) for name, cells in member.items()} for member in group]
        if len(group) < 2 or any(size != sizes[0] for size in sizes):
            raise ValueError(
                f"cannot tie {keys!r}: expected two or more parameters of one name and size"
            )
        return group

    def _make_rule(self, name: str, frozen_cells: list[_Cells], groups: list[list[_Cells]]) -> Rule:
        values = self._values[name].ravel()
        is_frozen = np.zeros(len(values), bool)
        for cells in frozen_cells:
            is_frozen[cells.get(name, [])] = True
        pairs = [(g[0][name], other[name]) for g in groups if name in g[0] for other in g[1:]]
        if not pairs:
            return Rule(is_frozen)
        left, right = np.concatenate(pairs, axis=1)
        links = coo_array((np.ones(len(left)), (left, right)), shape=(len(values), len(values)))
        components = connected_components(links, directed=False)[1].astype(np.intp)
        is_frozen = np.bincount(components, is_frozen)[components] > 0
        if (conflicts := np.flatnonzero(is_frozen[left] & (values[left] != values[right]))).size:
            first, second = values[left[conflicts[0]]], values[right[conflicts[0]]]
            raise ValueError(
                f"some {name} are both frozen and tied, and their values differ: {first}, {second}"
            )
        return Rule(is_frozen if is_frozen.any() else None, components)

    def _add_prior(self, name: str, prior: Prior, argument: str) -> None:
        concentrations = np.ones(self._values[name].shape)
        if isinstance(prior, Mapping):
            for state, row in prior.items():
                for index, value in row.items() if isinstance(row, Mapping) else [(..., row)]:
                    key = (name, state) if index is ... else (name, state, index)
                    concentrations.put(self._resolve_key(key)[name], value)
        else:
            try:
                concentrations[...] = to_array(prior, argument)
            except ValueError:
                raise ValueError(
                    f"{argument} is {prior!r}; expected a number, a table by name "
                    f"or an array of shape {concentrations.shape}"
                ) from None
        if len(invalid := concentrations[~((concentrations > 0) & (concentrations < np.inf))]):
            raise ValueError(
                f"{argument} holds {invalid[0]}; expected positive, finite Dirichlet concentrations"
            )
        self._rules[name] = replace(self._rules[name], prior=concentrations.ravel())
