"""Conversion from and to hmmlearn's models."""

from numbers import Integral
from typing import Any

import numpy as np

from .._util.arrays import Float64Array
from .._util.extras import require_extra
from .._util.memory import require_memory
from ..emissions import Categorical, Family, Gaussian, GaussianMixture, Multinomial, Poisson
from ..models.hmm import HMM


def from_hmmlearn(model: Any) -> HMM:
    """Convert an hmmlearn model. Its priors and training settings are not kept.

    Args:
        model: A fitted `CategoricalHMM`, `GaussianHMM`, `GMMHMM`, `MultinomialHMM` or `PoissonHMM`.

    Returns:
        The same distribution, with states 0, 1, and so on.

    Raises:
        ValueError: `model` is of another class, or is not fitted.
        ModuleNotFoundError: hmmlearn is not installed.
    """
    try:
        family = _convert_family(model)
        return HMM.from_arrays(model.startprob_, model.transmat_, family)
    except AttributeError as error:
        attribute = str(error.name).lstrip("_")
        raise ValueError(
            f"this {type(model).__name__} is not fitted: it has no {attribute}"
        ) from None


def to_hmmlearn(model: HMM, **options: object) -> Any:
    """Convert a model to hmmlearn's class for its emissions.

    Args:
        model: The model. Its `emitting_states` are numbered in order.
        **options: For hmmlearn's constructor.

    Returns:
        An hmmlearn model of the same distribution, whose `fit` continues from these parameters.

    Raises:
        ValueError: `model` has silent states, END, or emissions that hmmlearn lacks.
        ModuleNotFoundError: hmmlearn is not installed.
    """
    if not isinstance(model, HMM):
        raise ValueError(f"expected an HMM, not {type(model).__name__}")
    if (model := model.to_dense()).silent_states:
        raise ValueError(f"hmmlearn has no silent states, such as {model.silent_states[0]!r}")
    if model.graph.has_end:
        raise ValueError("hmmlearn has no END, and dropping those arcs would change every score")
    name, settings, fitted = _describe_hmmlearn_model(model.family)
    start, transitions = model.start_probabilities.copy(), model.transition_matrix.copy()
    settings = {"n_components": len(start), "init_params": "", **settings}
    converted = getattr(_import_hmmlearn(), name)(**settings | options)
    converted.startprob_, converted.transmat_ = start, transitions
    converted.n_features = settings.get("n_features", model.family.n_features)
    for attribute, values in fitted.items():
        setattr(converted, attribute, values.copy())
    return converted


def _convert_family(model: Any) -> Family:
    # Exact classes only: a subclass may score its observations differently.
    hmm, model_type = _import_hmmlearn(), type(model)
    if model_type is hmm.CategoricalHMM:
        return Categorical(np.asarray(model.emissionprob_, np.float64))
    if model_type is hmm.PoissonHMM:
        return Poisson(model.lambdas_)
    if model_type is hmm.MultinomialHMM:
        is_fixed = isinstance(model.n_trials, Integral)  # or the totals of the rows it last saw
        return Multinomial(model.emissionprob_, model.n_trials if is_fixed else None)
    if model_type is hmm.GMMHMM:
        return GaussianMixture(model.weights_, model.means_, model.covars_, model.covariance_type)
    if model_type is hmm.GaussianHMM:
        # The public covars_ has the wrong shape for a fitted spherical model.
        means, covariances = model.means_, model._covars_
        if model.covariance_type == "spherical":
            covariances = covariances.reshape(len(covariances), -1)[:, 0]
        return Gaussian(means, covariances, model.covariance_type)
    raise ValueError(
        "expected hmmlearn's CategoricalHMM, GaussianHMM, GMMHMM, MultinomialHMM or PoissonHMM, "
        f"not {model_type.__name__}"
    )


def _describe_hmmlearn_model(family: Any) -> tuple[str, dict[str, Any], dict[str, Float64Array]]:
    """Return the name of hmmlearn's class, its settings and its fitted attributes."""
    family_type = type(family)
    if family_type is Categorical:
        table = get_emission_matrix(family)
        return "CategoricalHMM", {"n_features": table.shape[1]}, {"emissionprob_": table}
    if family_type is Poisson:
        return "PoissonHMM", {}, {"lambdas_": family.rates}
    if family_type is Multinomial:
        settings = {"n_trials": family.n_trials}
        return "MultinomialHMM", settings, {"emissionprob_": family.probabilities}
    if family_type not in (Gaussian, GaussianMixture):
        raise ValueError(f"hmmlearn has no counterpart of {family_type.__name__} emissions")
    settings = {"covariance_type": family.covariance_type}
    fitted = {"means_": family.means, "covars_": family.covariances}
    if family_type is Gaussian:
        return "GaussianHMM", settings, fitted
    settings["n_mix"], fitted["weights_"] = family.n_components, family.weights
    return "GMMHMM", settings, fitted


def get_emission_matrix(family: Categorical) -> Float64Array:
    """Return a column per code: an integer symbol is its own code, and others are in order."""
    symbols: Any = family.symbols
    if not all(isinstance(s, Integral | float) and s % 1 == 0 for s in symbols):
        return family.probabilities
    if min(symbols) < 0:
        raise ValueError(f"hmmlearn has no negative symbols, such as {min(symbols)}")
    column_count = int(max(symbols)) + 1
    require_memory(
        8 * family.n_states * column_count, f"a column for each symbol below {column_count}"
    )
    table = np.zeros((family.n_states, column_count))
    table[:, list(map(int, symbols))] = family.probabilities
    return table


def _import_hmmlearn() -> Any:
    with require_extra("hmmlearn"):
        from hmmlearn import hmm
    return hmm
