"""Conversion between a model and a JSON record with named arrays."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.archives import check_shape
from .._util.arrays import make_read_only
from ..builders.shared import Shared, SharedCategorical, share
from ..emissions import (
    Autoregression,
    Bernoulli,
    Categorical,
    Family,
    Gamma,
    Gaussian,
    GaussianMixture,
    Independent,
    Multinomial,
    NegativeBinomial,
    Poisson,
    Regression,
    StudentT,
    VonMises,
)
from ..graphs.factored import attach_factorization
from ..graphs.graph import Graph
from ..models.hmm import HMM
from ..models.transition_regression import TransitionRegression
from .names import format_fraction, from_json, parse_fraction, to_json

type Arrays = dict[str, NDArray[Any]]

_GAUSSIAN_ARGUMENTS = ("means", "covariances", "covariance_type", "min_variance")
_REGRESSION_ARGUMENTS = ("intercepts", "coefficients", *_GAUSSIAN_ARGUMENTS[1:])
_VERSION_2_FAMILIES: dict[type, tuple[str, tuple[str, ...]]] = {
    Bernoulli: ("Bernoulli", ("probabilities",)),
    NegativeBinomial: ("NegativeBinomial", ("means", "sizes")),
    Gamma: ("Gamma", ("shapes", "scales", "zero_probabilities")),
    VonMises: ("VonMises", ("means", "concentrations")),
    StudentT: ("StudentT", ("locations", "scales", "degrees_of_freedom")),
    Regression: ("Regression", _REGRESSION_ARGUMENTS),
    Autoregression: ("Autoregression", ("lag_coefficients", *_REGRESSION_ARGUMENTS)),
}
FAMILIES: dict[type, tuple[str, tuple[str, ...]]] = {
    Categorical: ("Categorical", ("probabilities", "symbols")),
    Gaussian: ("Gaussian", _GAUSSIAN_ARGUMENTS),
    GaussianMixture: ("GaussianMixture", ("weights", *_GAUSSIAN_ARGUMENTS)),
    Poisson: ("Poisson", ("rates",)),
    Multinomial: ("Multinomial", ("probabilities", "n_trials")),
    Independent: ("Independent", ("parts",)),
    Shared: ("Shared", ("family", "rows")),
    SharedCategorical: ("Shared", ("family", "rows")),
    **_VERSION_2_FAMILIES,
}
"""Each family's name in a file, and its constructor's arguments. Both are part of the format."""
_CONSTRUCTORS: dict[str, Callable[..., Family]] = {
    **{name: cls for cls, (name, _) in FAMILIES.items()},
    "Shared": share,
}


def encode_model(model: HMM | Graph) -> tuple[dict[str, Any], Arrays]:
    if not isinstance(model, HMM | Graph):
        hint = "; pass its .model" if hasattr(model, "model") else ""
        raise ValueError(f"model must be an HMM or a Graph, not {type(model).__name__}{hint}")
    arrays: Arrays = {}
    graph = model.graph if isinstance(model, HMM) else model
    fields: dict[str, Any] = {
        "emitting_states": graph.emitting_states,
        "silent_states": graph.silent_states,
        "sources": graph.sources,
        "targets": graph.targets,
        "weights": graph.weights if graph.exact_weights is None else graph.exact_weights,
        "labels": graph.labels,
    }
    if graph.arc_weights.given_logs is not None:
        fields |= {"weights": graph.log_weights, "log": True}
    record = {"graph": _encode(fields, "graph", arrays), "emissions": None}
    if (factorization := graph.factorization) is not None:
        record["structure"] = {"kind": factorization.kind, "sizes": list(factorization.sizes)}
    if isinstance(model, HMM):
        record["emissions"] = _encode(model.family, "emissions", arrays)
        for key in "feature_names", "covariate_names":
            if names := getattr(model.family, key):
                record[key] = list(names)
        if regression := model.transition_regression:
            key = "transition_regression"
            record[key] = _encode(vars(regression), key, arrays)
    return record, arrays


def find_lowest_version(model: HMM | Graph, record: Mapping[str, Any]) -> int:
    """Return the lowest format version that holds `model`, which the most releases open."""
    families = [model.family] if isinstance(model, HMM) else []
    for family in families:
        families += [family.family] if isinstance(family, Shared) else getattr(family, "parts", ())
    has_new_family = any(type(family) in _VERSION_2_FAMILIES for family in families)
    has_new_field = "log" in record["graph"] or record.keys() - {"graph", "emissions"}
    return 2 if has_new_family or has_new_field else 1


def decode_model(record: Mapping[str, Any], arrays: Arrays) -> HMM | Graph:
    """Build the model through its constructors, which validate the file like any other input."""
    graph = _build_graph(
        **{name: _decode(value, arrays) for name, value in record["graph"].items()}
    )
    if "structure" in record:
        graph = attach_factorization(graph, **record["structure"])
    if record["emissions"] is None:
        return graph
    family = _decode(record["emissions"], arrays)
    if (names := record.get("feature_names")) is not None:
        family = family.with_feature_names(names)
    if (names := record.get("covariate_names")) is not None:
        family = family.with_covariate_names(names)
    model = HMM.from_graph(graph, family)
    if (fields := record.get("transition_regression")) is None:
        return model
    arguments = {name: _decode(value, arrays) for name, value in fields.items()}
    return model.with_transition_regression(TransitionRegression(**arguments))


def _encode(value: Any, key_path: str, arrays: Arrays) -> Any:
    if isinstance(value, dict):
        return {name: _encode(part, f"{key_path}.{name}", arrays) for name, part in value.items()}
    if isinstance(value, Family):
        name, arguments = _get_constructor_arguments(value)
        return {"family": name, "arguments": _encode(arguments, key_path, arrays)}
    if isinstance(value, list):
        return {"list": [_encode(part, f"{key_path}.{i}", arrays) for i, part in enumerate(value)]}
    if not isinstance(value, np.ndarray):
        return to_json(value)
    if value.dtype == object:
        return {"fractions": list(map(format_fraction, value.flat)), "shape": value.shape}
    arrays[f"{key_path}.npy"] = value
    return {"array": f"{key_path}.npy"}


def _get_constructor_arguments(family: Family) -> tuple[str, dict[str, Any]]:
    if type(family) not in FAMILIES:
        raise ValueError(
            f"cannot save emissions of the class {type(family).__name__}, because a file holds no "
            "code; save model.graph and the family's parameters, or use pickle"
        )
    name, names = FAMILIES[type(family)]
    arguments = {argument: getattr(family, argument) for argument in names}
    if isinstance(family, Categorical) and family.exact_probabilities is not None:
        arguments["probabilities"] = family.exact_probabilities
    if isinstance(family, Independent):
        arguments["parts"] = list(family.parts)
    return name, arguments


def _decode(encoded: Any, arrays: Arrays) -> Any:
    match encoded:
        case {"family": name, "arguments": arguments}:
            return _CONSTRUCTORS[name](
                **{key: _decode(part, arrays) for key, part in arguments.items()}
            )
        case {"list": parts}:
            return [_decode(part, arrays) for part in parts]
        case {"fractions": texts, "shape": shape}:
            check_shape("an array of Fractions", shape, len(texts))
            distinct = {text: parse_fraction(text) for text in set(texts)}
            return np.fromiter(map(distinct.get, texts), object, len(texts)).reshape(shape)
        case {"array": name}:
            return arrays[name]
    return from_json(encoded)


def _build_graph(
    emitting_states: Any,
    silent_states: Any,
    sources: Any,
    targets: Any,
    weights: Any,
    labels: Any,
    log: bool = False,
) -> Graph:
    """Build a graph directly: no public constructor keeps both arc order and zero-weight arcs."""
    states = (*emitting_states, *silent_states)
    for name, indices, size, bound in (
        ("sources", sources, len(weights), len(states) + 1),
        ("targets", targets, len(weights), len(states) + 2),
        ("labels", labels, len(emitting_states), 2**31),
    ):
        if indices.dtype.kind != "i" or indices.shape != (size,):
            raise ValueError(f"{name} is {indices.dtype}{indices.shape}; expected {size} integers")
        if len(invalid := indices[(indices < 0) | (indices >= bound)]):
            raise ValueError(f"{name} contains {invalid[0]}; expected 0 <= index < {bound}")
    keys = np.sort(sources.astype(np.int64) * (len(states) + 2) + targets)
    if (keys[1:] == keys[:-1]).any():
        raise ValueError("sources and targets list an arc twice; expected distinct arcs")
    graph = object.__new__(Graph)
    graph._build(states, len(emitting_states), sources, targets, np.ones(len(sources)), log=False)
    graph.__dict__["labels"] = make_read_only(labels.astype(np.int32))
    return graph.with_weights(weights, log=log)
