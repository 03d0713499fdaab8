"""The result of training, and its warnings."""

import functools
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._util.arrays import Float64Array
from ..emissions.family import Collapse, Family
from ..models.hmm import HMM
from .constraints import Constraints, ModelParameters
lazy from ..statistics.information import Estimates, estimate_errors
lazy from ..statistics.summary import Summary

_MAX_NEWTON_GAIN = 0.01
_INTERNAL_FILES = __file__[:-1], functools.__file__[:-1]


class CollapseWarning(UserWarning):
    """Training reduced a variance to zero, so the log-likelihood depends on a floor."""


class ConvergenceWarning(UserWarning):
    """The best restart of `fit` stopped at `max_iter`, before it met `tol`; or standard errors
    were asked of parameters that are not at a maximum."""


@dataclass(frozen=True, eq=False)
class Fit[F: Family = Any]:
    """A trained model and its training history."""

    model: HMM[F]
    """The trained model."""
    log_likelihoods: list[float]
    """Of the initial model, and then after each step. The last is that of `model`."""
    converged: bool
    """Whether the last step changed the log-likelihood, plus any log prior, by at most `tol`."""
    reached_max_iter: bool
    """Whether training stopped at `max_iter` without converging."""
    n_observations: float
    """The number of observations that are scored, each times its sequence's weight."""
    constraints: Constraints = field(repr=False)
    restarts: tuple[float, ...] = ()
    """From `fit`: the final log-likelihood of each restart."""
    data: Sequence[object] = field(default=(), repr=False)
    """The encoded training data, a shard at a time, which standard errors need."""

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood of the training data under `model`."""
        return self.log_likelihoods[-1]

    @property
    def n_iter(self) -> int:
        """The number of steps taken."""
        return max(len(self.log_likelihoods) - 1, 0)

    @property
    def n_parameters(self) -> int:
        """The number of free parameters, without zeros, frozen ones and repeats in a tie."""
        return self.constraints.count_parameters()

    @property
    def aic(self) -> float:
        """The Akaike information criterion. Lower is better."""
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """The Bayesian information criterion. Lower is better.

        Raises:
            ValueError: `n_observations` is zero.
        """
        if not self.n_observations:
            raise ValueError("n_observations is 0; BIC needs at least one observation")
        return self.n_parameters * math.log(self.n_observations) - 2 * self.log_likelihood

    @functools.cached_property
    def _estimates(self) -> Mapping[str, Estimates]:
        estimates, gain = estimate_errors(self.model, self.data, self.constraints)
        if gain > _MAX_NEWTON_GAIN:
            message = (
                f"the parameters are about {gain:.2g} nats below a maximum of the likelihood, so "
                "their standard errors are unreliable; raise max_iter or lower tol"
            )
            warnings.warn(message, ConvergenceWarning, skip_file_prefixes=_INTERNAL_FILES)
        return estimates

    @property
    def standard_errors(self) -> dict[str, Float64Array]:
        """An array for each parameter, in its shape, from the observed information.

        The keys are `"start"`, `"transitions"` and the family's `parameter_names`. With transition
        covariates, `"transition_intercepts"` and `"transition_coefficients"` replace the second.
        A fixed parameter has 0. One that is on a boundary or is not identified has NaN.

        Raises:
            ValueError: The data is not in this process, or the family has no `parameter_names`.
        """
        return {name: estimates.errors for name, estimates in self._estimates.items()}

    def summary(self, level: float = 0.95) -> Summary:
        """Return a printable table of the parameters, with standard errors and intervals.

        Args:
            level: The confidence level of the intervals, between 0 and 1.

        Raises:
            ValueError: `level` is out of range, or as for `standard_errors`.
        """
        criteria = {"log-likelihood": self.log_likelihood, "AIC": self.aic, "BIC": self.bic}
        counts = f"{self.n_observations:,.10g} observations, {self.n_parameters:,} free parameters"
        heading = f"{self.model.family!r}".strip("<>") + f"\n{counts}"
        heading += "" if self.converged else ", not converged"
        heading += "\n" + ", ".join(f"{name} {value:.3f}" for name, value in criteria.items())
        return Summary(heading, self._estimates, level)

    def __repr__(self) -> str:
        status = "converged" if self.converged else "not converged"
        status += ", stopped at max_iter" * self.reached_max_iter
        score = f", log-likelihood {self.log_likelihood:.10g}" if self.log_likelihoods else ""
        return f"<Fit: {status} after {self.n_iter} steps{score}>"


def rank_fit(fit: Fit) -> tuple[bool, float]:
    """Return a sort key that is greater for the better fit of the same data.

    A zero variance attains any likelihood, so its gain is not counted, and a fit in which another
    state could have emitted those observations ranks last.
    """
    log_prior = fit.constraints.compute_log_prior(ModelParameters.from_model(fit.model))
    collapse = fit.model.family.collapse or Collapse(0, False, 0.0)
    return not collapse.is_spurious, fit.log_likelihood + log_prior - collapse.log_likelihood_gain


def warn_if_collapsed(fit: Fit) -> None:
    """Issue a `CollapseWarning` at the caller's caller, if a variance of `fit` is at a floor."""
    if collapse := fit.model.family.collapse:
        message = (
            f"a variance of feature {collapse.feature} collapsed to zero: in some state it is "
            "constant, or a linear function of other features. "
        )
        has_floor = any(name.endswith("covariances") for name in fit.model.family.parameter_names)
        message += "Set min_variance to choose the floor" if has_floor else "Try fewer states"
        warnings.warn(message, CollapseWarning, stacklevel=3)


def attach_fit(interrupt: KeyboardInterrupt, fit: Fit) -> None:
    """Store the last complete `fit` on `interrupt`, as its attribute `fit`."""
    if not hasattr(interrupt, "fit"):
        interrupt.add_note("The last complete step is this exception's .fit (sys.last_value.fit).")
    vars(interrupt)["fit"] = fit
