"""hmmlearn's classes: replace `from hmmlearn import hmm` by `from semiring_hmm.interop import hmm`.

Each is an `HMMEstimator` whose constructor has hmmlearn's keywords.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._util.validation import Seed, validate_int
from ..emissions import Categorical, Family, Gaussian, GaussianMixture, Multinomial, Poisson
from ..emissions.gaussian import CovarianceType
from ..graphs.graph import Graph
from ..training.constraints import Prior
from .estimator import Algorithm, HMMEstimator

__all__ = ["GMMHMM", "CategoricalHMM", "GaussianHMM", "MultinomialHMM", "PoissonHMM"]

type _FamilyOptions = tuple[type[Family], dict[str, Any]]


@dataclass(eq=False, repr=False)
class _HmmlearnEstimator(HMMEstimator):
    n_components: int = 1
    _: KW_ONLY
    startprob_prior: ArrayLike = 1.0
    transmat_prior: ArrayLike = 1.0
    algorithm: Algorithm = "viterbi"
    random_state: Seed = None
    n_init: int = 8
    n_iter: int = 200
    tol: float | None = 1e-6
    verbose: bool = False
    params: str | None = None
    init_params: str | None = None
    implementation: str = "log"  # both of hmmlearn's choices mean the same result

    init = None
    _emission_prior_name: ClassVar[str] = ""

    def _get_priors(self, graph: Graph) -> tuple[Prior, Prior]:
        count = len(graph.states)
        concentrations = np.ones((count + 1, count))  # the last row is START's
        for name, rows in (("startprob_prior", count), ("transmat_prior", slice(count))):
            try:
                concentrations[rows] = getattr(self, name)
            except ValueError:
                raise ValueError(
                    f"{name} is {getattr(self, name)!r}; expected a number or an array of shape "
                    f"{concentrations[rows].shape}"
                ) from None
        table: dict[object, dict[object, float]] = {}
        arc_values = concentrations[graph.sources, graph.targets].tolist()
        for (source, target), value in zip(graph.arcs, arc_values, strict=True):
            if value != 1:
                table.setdefault(source, {})[target] = value
        return table or None, getattr(self, self._emission_prior_name, None)


@dataclass(eq=False, repr=False)
class GaussianHMM(_HmmlearnEstimator):
    """An `HMMEstimator` with Gaussian emissions.

    Args:
        n_components: The number of states.
        covariance_type: "spherical", "diag", "full" or "tied".
        min_covar: The lowest variance that training may give.
        startprob_prior: Dirichlet concentrations: a number, or shape (states,).
        transmat_prior: Dirichlet concentrations: a number, or shape (states, states).
        implementation: Has no effect. The other keywords are those of `HMMEstimator`.
    """

    covariance_type: CovarianceType = "diag"
    min_covar: float | None = None

    def _get_family_options(self, rows: NDArray[Any] | None = None) -> _FamilyOptions:
        return Gaussian, {"covariance_type": self.covariance_type, "min_variance": self.min_covar}


@dataclass(eq=False, repr=False)
class GMMHMM(_HmmlearnEstimator):
    """An `HMMEstimator` with Gaussian mixture emissions. Other keywords are as for `GaussianHMM`.

    Args:
        n_mix: The number of components of each state.
        weights_prior: Dirichlet concentrations: a number, or shape (states, components).
    """

    n_mix: int = 1
    min_covar: float | None = None
    _: KW_ONLY
    covariance_type: CovarianceType = "diag"
    weights_prior: ArrayLike | None = None

    _emission_prior_name = "weights_prior"

    def _get_family_options(self, rows: NDArray[Any] | None = None) -> _FamilyOptions:
        options = {"covariance_type": self.covariance_type, "min_variance": self.min_covar}
        return GaussianMixture, {"n_components": self.n_mix, **options}


@dataclass(eq=False, repr=False, kw_only=True)
class CategoricalHMM(_HmmlearnEstimator):
    """An `HMMEstimator` of the symbols 0, 1, and so on. Other keywords are as for `GaussianHMM`.

    Args:
        n_features: The number of symbols. By default, one more than the largest in `X`.
        emissionprob_prior: Dirichlet concentrations: a number, or shape (states, symbols).
    """

    n_features: int | None = None
    emissionprob_prior: ArrayLike | None = None

    _emission_prior_name = "emissionprob_prior"

    def _get_family_options(self, rows: NDArray[Any] | None = None) -> _FamilyOptions:
        count = self.n_features
        if count is None and rows is not None and rows.dtype.kind in "iuf":
            count = int(np.nanmax(rows)) + 1
        symbols = None if count is None else range(validate_int("n_features", count))
        return Categorical, {"symbols": symbols}


@dataclass(eq=False, repr=False)
class MultinomialHMM(_HmmlearnEstimator):
    """An `HMMEstimator` of rows of counts. Other keywords are as for `GaussianHMM`.

    Args:
        n_trials: The sum of each row. Only `sample` needs it.
    """

    n_trials: int | None = None

    def _get_family_options(self, rows: NDArray[Any] | None = None) -> _FamilyOptions:
        return Multinomial, {"n_trials": self.n_trials}


class PoissonHMM(_HmmlearnEstimator):
    """An `HMMEstimator` with Poisson emissions. The keywords are as for `GaussianHMM`."""

    def _get_family_options(self, rows: NDArray[Any] | None = None) -> _FamilyOptions:
        return Poisson, {}
