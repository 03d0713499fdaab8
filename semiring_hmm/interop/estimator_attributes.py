"""hmmlearn's fitted attributes, as an assignable view of an immutable model."""

from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._util.arrays import Float64Array, to_array, to_numeric_array
from .._util.extras import require_extra
from ..emissions import Categorical, Family, Gaussian, GaussianMixture, Multinomial, Poisson
from ..emissions.gaussian import CovarianceType
from ..graphs.graph import Graph
from ..models.hmm import HMM
from .conversion import get_emission_matrix

with require_extra("sklearn"):
    from sklearn.exceptions import NotFittedError

type Arrays = Mapping[str, ArrayLike]
"""Values by attribute name."""

GRAPH_ATTRIBUTES = ("startprob_", "transmat_")
FAMILY_ATTRIBUTES: dict[type[Family], dict[str, str]] = {
    Categorical: {"emissionprob_": "probabilities"},
    Gaussian: {"means_": "means", "covars_": "covariances"},
    GaussianMixture: {"weights_": "weights", "means_": "means", "covars_": "covariances"},
    Multinomial: {"emissionprob_": "probabilities"},
    Poisson: {"lambdas_": "rates"},
}
"""For each family, its parameter for each attribute, in the order of its constructor."""
_ATTRIBUTES = (*GRAPH_ATTRIBUTES, "emissionprob_", "weights_", "means_", "covars_", "lambdas_")


def _make_attribute(name: str) -> cached_property[Float64Array]:
    return cached_property(lambda self: self._read_attribute(name))


class ModelAttributes:
    """Holds the trained model, and the arrays that were read from it or assigned.

    A caller may edit those arrays in place, so `model_` compares them with the model at each use.
    """

    n_components: int
    covariance_type: CovarianceType
    _base_model: HMM | None = None

    startprob_ = _make_attribute("startprob_")
    """The start probabilities (states,)."""
    transmat_ = _make_attribute("transmat_")
    """The transition probabilities (states, states), with any silent routes summed."""
    emissionprob_ = _make_attribute("emissionprob_")
    """Emission probabilities (states, symbols). An integer symbol is the index of its column."""
    means_ = _make_attribute("means_")
    """Gaussian means (states, features), or for a mixture (states, components, features)."""
    weights_ = _make_attribute("weights_")
    """Mixture weights (states, components)."""
    lambdas_ = _make_attribute("lambdas_")
    """Poisson rates (states, features)."""

    @property
    def covars_(self) -> Float64Array:
        """Gaussian covariances (states, features, features); a mixture's have their type's shape.

        Assignment takes either this shape or that of `covariance_type`.
        """
        values = vars(self).get("covars_")
        if values is None:
            values = self._read_attribute("covars_")
        elif values.ndim != 3 and np.ndim(getattr(self, "means_", 0)) == 2:
            covariance_type = getattr(self._base_model, "family", self).covariance_type
            values = Gaussian(self.means_, values, covariance_type).full_covariances.copy()
        vars(self)["covars_"] = values
        return values

    @covars_.setter
    def covars_(self, values: ArrayLike) -> None:
        vars(self)["covars_"] = to_array(values, "covars_").astype(np.float64)

    @property
    def model_(self) -> HMM:
        """The trained `HMM`, with every change to the attributes. Assigning one resets them."""
        return self._build_model(self._base_model, self._get_arrays())

    @model_.setter
    def model_(self, model: HMM) -> None:
        if not isinstance(model, HMM):
            raise ValueError(f"model_ is a {type(model).__name__}; expected an HMM")
        for name in _ATTRIBUTES:
            vars(self).pop(name, None)
        self._base_model = model

    def __sklearn_is_fitted__(self) -> bool:
        return self._base_model is not None or bool(self._get_arrays())

    def _get_family_options(self) -> tuple[type[Family], dict[str, Any]]:
        raise NotImplementedError

    def _get_arrays(self) -> Arrays:
        return {name: vars(self)[name] for name in _ATTRIBUTES if name in vars(self)}

    def _read_attribute(self, name: str) -> Float64Array:
        if self._base_model is None:
            raise self._make_not_fitted_error([name])
        return _read_array(self._base_model, name).copy()

    def _make_not_fitted_error(self, names: list[str]) -> Exception:
        message = f"this {type(self).__name__} is not fitted; call fit, or set {', '.join(names)}"
        return NotFittedError(message)  # type: ignore[no-any-return]

    def _build_model(self, base: HMM | None, arrays: Arrays) -> HMM:
        """Return `base` with these values, or without a base, a model of these values alone."""
        if base is None:
            family_type, options = self._get_family_options()
        else:
            family_type, options = type(base.family), dict(vars(base.family))
        family_names = list(FAMILY_ATTRIBUTES.get(family_type, ()))
        names = [*GRAPH_ATTRIBUTES, *family_names]
        if unused := [name for name in arrays if name not in names]:
            raise ValueError(
                f"{unused[0]} is set, but the emissions are {family_type.__name__}; "
                f"expected only {', '.join(names)}"
            )
        if base is not None:
            changed = {n for n in arrays if not np.array_equal(arrays[n], _read_array(base, n))}
            if not changed:
                return base
            arrays = {name: _read_array(base, name) for name in names} | dict(arrays)
        elif missing := [name for name in names if name not in arrays]:
            raise self._make_not_fitted_error(missing)
        keeps_graph = base is not None and changed.isdisjoint(GRAPH_ATTRIBUTES)
        graph = base.graph if base is not None and keeps_graph else self._build_graph(base, arrays)
        if base is not None and changed.isdisjoint(family_names):
            return HMM.from_graph(graph, base.family)
        family = _build_family(family_type, [arrays[name] for name in family_names], options)
        feature_names = None if base is None else base.family.feature_names
        return HMM.from_graph(graph, family.with_feature_names(feature_names))

    def _build_graph(self, base: HMM | None, arrays: Arrays) -> Graph:
        count = self.n_components if base is None else len(base.emitting_states)
        start = to_numeric_array(arrays["startprob_"], "startprob_", (count,))
        transitions = to_numeric_array(arrays["transmat_"], "transmat_", (count, count))
        if base is None:
            return Graph.from_arrays(start, transitions)
        end = np.maximum(1 - base.transition_matrix.sum(axis=1), 0) if base.graph.has_end else None
        return Graph.from_arrays(start, transitions, end, states=base.emitting_states)


def _read_array(model: HMM, name: str) -> Float64Array:
    if name in GRAPH_ATTRIBUTES:
        return model.start_probabilities if name == "startprob_" else model.transition_matrix
    family = model.family
    if name not in (parameters := FAMILY_ATTRIBUTES.get(type(family), {})):
        raise AttributeError(f"{type(family).__name__} emissions have no {name}")
    if isinstance(family, Categorical) and _are_codes(family.symbols):
        return get_emission_matrix(family)
    if isinstance(family, Gaussian) and name == "covars_":
        return family.full_covariances
    return np.asarray(getattr(family, parameters[name]))


def _are_codes(symbols: tuple[Any, ...]) -> bool:
    return all(
        isinstance(symbol, Real) and symbol % 1 == 0 and not symbol < 0 for symbol in symbols
    )


def _build_family(
    family_type: type[Family], values: list[ArrayLike], options: Mapping[str, Any]
) -> Family:
    if family_type is Categorical:
        table = to_numeric_array(values[0], "emissionprob_", (None, None))
        symbols = None if options["symbols"] is None else tuple(options["symbols"])
        has_code_columns = symbols and _are_codes(symbols) and max(symbols) < table.shape[1]
        return Categorical(table, None if has_code_columns else symbols)
    if family_type is Poisson:
        return Poisson(values[0])
    if family_type is Multinomial:
        return Multinomial(values[0], options["n_trials"])
    settings = {name: options[name] for name in ("covariance_type", "min_variance")}
    if family_type is GaussianMixture:
        return GaussianMixture(values[0], values[1], values[2], **settings)
    return Gaussian(
        values[0], _compact_covariances(values[1], options["covariance_type"]), **settings
    )


def _compact_covariances(values: ArrayLike, covariance_type: CovarianceType) -> Float64Array:
    """Convert a matrix for each state to the shape of `covariance_type`. Other shapes are kept."""
    matrices = to_array(values, "covars_")
    if matrices.ndim != 3 or covariance_type == "full":
        return matrices
    variances, identity = matrices.diagonal(axis1=1, axis2=2), np.eye(matrices.shape[2])
    if covariance_type == "tied":
        compact, expanded = matrices[0], matrices[:1]
    elif covariance_type == "diag":
        compact, expanded = variances, variances[:, :, None] * identity
    else:
        compact, expanded = variances[:, 0], variances[:, :1, None] * identity
    if not np.allclose(matrices, expanded, rtol=1e-12, atol=0, equal_nan=True):
        raise ValueError(
            f"covars_ holds matrices that are not {covariance_type}; expected values of that "
            "covariance_type"
        )
    return np.asarray(compact)
