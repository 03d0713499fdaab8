"""A scikit-learn estimator that takes hmmlearn's `(X, lengths)`."""

import math
import warnings
from collections.abc import Hashable, Iterable
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import decoders, training
from .._util.arrays import Float64Array, IntArray, to_array
from .._util.extras import require_extra
from .._util.validation import Seed, make_rng, validate_int
from ..emissions import Categorical, Family, Gaussian, GaussianMixture, Multinomial, Poisson
from ..emissions.estimation import Rules
from ..emissions.gaussian import CovarianceType
from ..emissions.observations import is_data_frame
from ..graphs.graph import Graph
from ..inference.algorithms import log_likelihood
from ..models.hmm import HMM
from ..statistics import stationary_distribution
from ..training.blank import make_complete_graph
from ..training.constraints import Prior
from ..training.result import rank_fit, warn_if_collapsed
from ..trellis import Batch
from .estimator_attributes import FAMILY_ATTRIBUTES, Arrays, ModelAttributes
from .lengths import parse_lengths

with require_extra("sklearn"):
    from sklearn.base import BaseEstimator, DensityMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils.validation import check_random_state, validate_data

type Algorithm = Literal["viterbi", "map"]

_GAUSSIAN_OPTIONS = {"covariance_type": "covariance_type", "min_variance": "min_variance"}
_EMISSIONS: dict[str, tuple[type[Family], dict[str, str]]] = {
    "categorical": (Categorical, {"symbols": "symbols"}),
    "gaussian": (Gaussian, _GAUSSIAN_OPTIONS),
    "gmm": (GaussianMixture, {"n_components": "n_mix", **_GAUSSIAN_OPTIONS}),
    "multinomial": (Multinomial, {"n_trials": "n_trials"}),
    "poisson": (Poisson, {}),
}
"""For each value of `emissions`, the family and the estimator's parameter for each option."""


class Monitor(NamedTuple):
    """The training history, under the names of hmmlearn's `monitor_`."""

    converged: bool
    """Whether the last step met `tol`."""
    iter: int
    """The number of steps taken."""
    history: list[float]
    """The log-likelihood before each step."""


class HMMEstimator(ModelAttributes, DensityMixin, BaseEstimator):  # type: ignore[misc]
    """A hidden Markov model, trained by Baum-Welch from the best of `n_init` restarts.

    In every method, `X` (rows, features) holds the rows of the sequences one after another.
    `lengths` is their lengths (sequences,), a `row_index`, or None for one sequence.
    Fitted attributes such as `transmat_` may be assigned or edited in place, before or after `fit`.

    Args:
        n_components: The number of states.
        emissions: "gaussian", "gmm", "categorical", "multinomial" or "poisson".
        covariance_type: For "gaussian" and "gmm".
        min_variance: For "gaussian" and "gmm".
        n_mix: The number of components, for "gmm".
        n_trials: For "multinomial".
        symbols: The alphabet, for "categorical". By default that of `X`.
        transition_prior: Dirichlet concentrations, as for `baum_welch`.
        emission_prior: Dirichlet concentrations, as for `baum_welch`.
        init: A model to train from, which then gives the states and the emissions.
        n_init: The number of restarts.
        n_iter: The maximum number of steps.
        tol: As for `baum_welch`.
        random_state: The seed of `fit`, and the default one of `sample`.
        algorithm: The decoder of `predict`: "viterbi", or "map" for posterior decoding.
        params: The initials of the attributes to train, such as "mc" for `means_` and `covars_`.
            By default, all.
        init_params: The initials of the attributes that `fit` initialises even if they have a
            value. By default, all.
        verbose: Whether to show a progress bar.

    Attributes:
        log_likelihoods_: Of the initial model, and then after each step.
        n_iter_: The number of steps taken.
        converged_: Whether the last step met `tol`.
        monitor_: Those three, under hmmlearn's names.
    """

    def __init__(
        self,
        n_components: int = 1,
        emissions: str = "gaussian",
        *,
        covariance_type: CovarianceType = "diag",
        min_variance: float | None = None,
        n_mix: int = 2,
        n_trials: int | None = None,
        symbols: Iterable[Hashable] | None = None,
        transition_prior: Prior = None,
        emission_prior: Prior = None,
        init: HMM | None = None,
        n_init: int = 8,
        n_iter: int = 200,
        tol: float | None = 1e-6,
        random_state: Seed = None,
        algorithm: Algorithm = "viterbi",
        params: str | None = None,
        init_params: str | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components, self.emissions = n_components, emissions
        self.covariance_type, self.min_variance = covariance_type, min_variance
        self.n_mix, self.n_trials, self.symbols = n_mix, n_trials, symbols
        self.transition_prior, self.emission_prior = transition_prior, emission_prior
        self.init, self.n_init, self.n_iter, self.tol = init, n_init, n_iter, tol
        self.random_state, self.algorithm, self.verbose = random_state, algorithm, verbose
        self.params, self.init_params = params, init_params

    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, *, lengths: ArrayLike | None = None
    ) -> Self:
        """Train on `X`, and return `self`.

        `y` is the lengths, in scikit-learn's position. A target for each row is ignored.

        Raises:
            ValueError: A parameter, an observation or a length is invalid.
        """
        sequences = self._split_sequences(X, y, lengths, reset=True)
        # scikit-learn's own warning class replaces ours.
        with warnings.catch_warnings(action="ignore", category=training.ConvergenceWarning):
            fit = self._run_training(sequences)
        self.model_, self.log_likelihoods_ = fit.model, fit.log_likelihoods
        self.n_iter_, self.converged_ = fit.n_iter, fit.converged
        self.monitor_ = Monitor(fit.converged, fit.n_iter, fit.log_likelihoods[:-1])
        if self._get_tolerance() is not None and self.n_iter and not fit.converged:
            message = f"Baum-Welch did not converge in {self.n_iter} steps; raise n_iter or tol"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _run_training(self, sequences: list[NDArray[Any]]) -> training.Fit:
        state_count = validate_int("n_components", self.n_components)
        if self.init is None:
            family, options = self._get_family_options(np.concatenate(sequences))
        elif not isinstance(self.init, HMM):
            raise ValueError(f"init must be an HMM, not {type(self.init).__name__}")
        elif state_count not in (1, init_count := len(self.init.emitting_states)):
            raise ValueError(f"n_components is {state_count}, and init has {init_count} states")
        else:
            family, options = type(self.init.family), {}
        parameters = {"startprob_": "start", "transmat_": "transitions"}
        parameters |= FAMILY_ATTRIBUTES.get(family, {"emissions": "emissions"})
        frozen = [parameters[name] for name in self._select_unlisted("params", parameters)]
        kept = self._get_initial_arrays(parameters)

        def make_settings(graph: Graph) -> dict[str, Any]:
            transition_prior, emission_prior = self._get_priors(graph)
            return {
                "max_iter": validate_int("n_iter", self.n_iter, 0),
                "tol": self._get_tolerance(),
                "frozen": frozen,
                "transition_prior": transition_prior,
                "emission_prior": emission_prior,
                "progress": bool(self.verbose),
            }

        restarts, seed = validate_int("n_init", self.n_init), _resolve_seed(self.random_state)
        if self.init is not None or len(kept) == len(parameters):
            models = [self._build_model(self.init or self._base_model, kept)]
        elif kept or frozen:
            initial_models = (
                training.initial_model(sequences, state_count, family, seed=rng, **options)
                for rng in make_rng(seed).spawn(restarts)
            )
            models = [self._build_model(model, kept) for model in initial_models]
        else:
            options |= make_settings(make_complete_graph(state_count))
            return training.fit(
                sequences, state_count, family, restarts=restarts, seed=seed, **options
            )
        with warnings.catch_warnings(action="ignore", category=training.CollapseWarning):
            fits = [training.baum_welch(m, sequences, **make_settings(m.graph)) for m in models]
        warn_if_collapsed(best := max(fits, key=rank_fit))
        return best

    def _select_unlisted(self, parameter: str, names: Iterable[str]) -> list[str]:
        """Return the `names` whose initial is not in this parameter, where None lists all."""
        if not isinstance(initials := getattr(self, parameter), str | None):
            raise ValueError(
                f"{parameter} is {initials!r}; expected a string such as 'st', or None"
            )
        return [name for name in names if initials is not None and name[0] not in initials]

    def _get_initial_arrays(self, names: Iterable[str]) -> Arrays:
        """Return the attributes that training starts from, and warn of any that it replaces."""
        kept_names = self._select_unlisted("init_params", names)
        ignored = [name for name in self._get_arrays() if name not in kept_names]
        if ignored and self._base_model is None:
            message = (
                f"fit replaces the assigned {', '.join(ignored)}, as init_params is "
                f"{self.init_params!r}; pass init_params='' to train from assigned values"
            )
            warnings.warn(message, stacklevel=4)
        return {name: getattr(self, name) for name in kept_names if hasattr(self, name)}

    def _get_family_options(
        self, rows: NDArray[Any] | None = None
    ) -> tuple[type[Family], dict[str, Any]]:
        """Return the family and the options of its `blank`. `rows` is the training data."""
        if self.emissions not in list(_EMISSIONS):
            raise ValueError(f"emissions must be one of {[*_EMISSIONS]}, not {self.emissions!r}")
        family, options = _EMISSIONS[self.emissions]
        return family, {option: getattr(self, name) for option, name in options.items()}

    def _get_priors(self, graph: Graph) -> tuple[Prior, Prior]:
        return self.transition_prior, self.emission_prior

    def _get_tolerance(self) -> float | None:
        """hmmlearn's way to run every step is a negative `tol`."""
        return None if isinstance(self.tol, int | float) and self.tol < 0 else self.tol

    def score(
        self, X: ArrayLike, y: ArrayLike | None = None, *, lengths: ArrayLike | None = None
    ) -> float:
        """Return the log-likelihood, summed over the sequences. `y` is as for `fit`."""
        return float(log_likelihood(self._make_batch(X, lengths, y)).sum())

    def score_samples(
        self, X: ArrayLike, lengths: ArrayLike | None = None
    ) -> tuple[float, Float64Array]:
        """Return `score` and `predict_proba`, as hmmlearn does."""
        batch = self._make_batch(X, lengths)
        return float(log_likelihood(batch).sum()), decoders.stacked_posteriors(batch)

    def aic(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Return the Akaike information criterion on `X`. Lower is better."""
        return 2 * self._count_parameters() - 2 * self.score(X, lengths=lengths)

    def bic(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Return the Bayesian information criterion, with the rows of `X` as the sample size."""
        batch = self._make_batch(X, lengths)
        penalty = self._count_parameters() * math.log(batch.lengths.sum())
        return penalty - 2 * float(log_likelihood(batch).sum())

    def _count_parameters(self) -> int:
        """Count as hmmlearn does: a probability that is zero or not trained is a parameter too."""
        model = self.model_
        state_count, family = len(model.emitting_states), model.family
        arc_count = state_count**2 - 1 + state_count * model.graph.has_end
        if isinstance(family, Categorical | Multinomial):
            return arc_count + int(np.size(self.emissionprob_)) - family.n_states
        return arc_count + int(family.count_parameters(Rules()))

    def decode(
        self, X: ArrayLike, lengths: ArrayLike | None = None, algorithm: Algorithm | None = None
    ) -> tuple[float, IntArray]:
        """Return the total log-probability of the decoded paths, and their states (rows,).

        `algorithm` overrides the estimator's.
        """
        if (algorithm := algorithm or self.algorithm) not in ("viterbi", "map"):
            raise ValueError(f"algorithm is {algorithm!r}; expected 'viterbi' or 'map'")
        batch = self._make_batch(X, lengths)
        paths = decoders.posterior(batch) if algorithm == "map" else decoders.viterbi(batch)
        states = np.concatenate([path.indices for path in paths], dtype=np.intp)
        return sum(path.log_prob for path in paths), states

    def predict(self, X: ArrayLike, lengths: ArrayLike | None = None) -> IntArray:
        """Return the decoded states (rows,), as indices into `model_.emitting_states`."""
        return self.decode(X, lengths)[1]

    def predict_proba(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Float64Array:
        """Return the posteriors, as (rows, states)."""
        return decoders.stacked_posteriors(self._make_batch(X, lengths))

    def sample(
        self, n_samples: int = 1, random_state: Seed = None, currstate: int | None = None
    ) -> tuple[NDArray[Any], IntArray]:
        """Return one random sequence (n_samples, features), and its states (n_samples,).

        `currstate` is the index of the first state, which is otherwise drawn from `startprob_`.
        """
        model = self.model_
        if currstate is not None:
            start = np.arange(len(model.emitting_states)) == validate_int("currstate", currstate, 0)
            if not start.any():
                raise ValueError(f"currstate is {currstate}; expected a state below {len(start)}")
            model = self._build_model(model, {"startprob_": start.astype(np.float64)})
        seed = _resolve_seed(self.random_state if random_state is None else random_state)
        observations, path = model.sample(n_samples, seed)
        return observations.reshape(-1, model.family.n_features or 1), path.indices.astype(np.intp)

    def get_stationary_distribution(self) -> Float64Array:
        """Return the long-run probability of each state (states,).

        Raises:
            ValueError: The distribution is not unique.
        """
        return stationary_distribution(self.model_)

    def _make_batch(
        self, X: ArrayLike, lengths: ArrayLike | None, y: ArrayLike | None = None
    ) -> Batch:
        return self.model_.batch(self._split_sequences(X, y, lengths, reset=False))

    def _split_sequences(
        self, X: ArrayLike, y: ArrayLike | None, lengths: ArrayLike | None, reset: bool
    ) -> list[NDArray[Any]]:
        # scikit-learn checks a data frame's column names, but would drop a mask.
        table = X if is_data_frame(X) or hasattr(X, "tocoo") else to_array(X, "X")
        rows = validate_data(self, table, reset=reset, dtype=None, ensure_all_finite=False)
        for value in rows.flat if rows.dtype == object else ():
            if not isinstance(value, Hashable):  # scikit-learn specifies this class and wording
                raise TypeError(f"X holds {value!r}; the argument must be of strings or numbers")
        lengths = _select_lengths(y, lengths, len(rows))
        return np.split(rows, np.cumsum(parse_lengths(lengths, len(rows)))[:-1])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _select_lengths(
    y: ArrayLike | None, lengths: ArrayLike | None, row_count: int
) -> ArrayLike | None:
    """Return the lengths, from either argument. Like any unsupervised estimator, ignore targets."""
    if y is None:
        return lengths
    y = to_array(y, "y")
    # The only valid lengths with an entry for each row are all ones.
    if y.shape in ((row_count,), (row_count, 1)):
        return (
            y
            if lengths is None and y.dtype.kind in "iu" and y.ndim == 1 and (y == 1).all()
            else lengths
        )
    if lengths is not None:
        raise ValueError("y and lengths are both given; expected the lengths once")
    return y


def _resolve_seed(random_state: Seed) -> Seed:
    if isinstance(random_state, int | np.integer | np.random.Generator):
        return random_state
    return int(check_random_state(random_state).randint(2**31 - 1))
