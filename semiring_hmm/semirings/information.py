"""Entropy, cross-entropy and KL divergence of posteriors over paths, in nats."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.markers import MISSING
from .._util.numerics import log_add
from ..errors import RangeError
from ..semiring import Factor, Isomorphism, Semiring
from .basic import log_geometric_series
from .expectations import Moment, build_moment_semiring, get_expected_cycles, split_log_sum

if TYPE_CHECKING:
    from ..graphs.graph import Graph
    from ..models.hmm import HMM


class Entropy(NamedTuple):
    """A value of `ENTROPY`."""

    log_prob: float
    """The logarithm of the total probability."""
    entropy: float
    """That of the posterior over paths, in nats."""


def _add_entropies(a: Entropy, b: Entropy) -> Entropy:
    gap = 0.0 if a.log_prob == b.log_prob else abs(a.log_prob - b.log_prob)
    high, low = (a, b) if a.log_prob >= b.log_prob else (b, a)
    differences = math.exp(-gap)
    growth = math.log1p(differences)
    entropy = growth + (high.entropy + differences * (low.entropy + min(gap, 1e3))) / (
        1 + differences
    )
    return Entropy(high.log_prob + growth, entropy if high.log_prob > -math.inf else 0.0)


def _multiply_entropies(a: Entropy, b: Entropy) -> Entropy:
    log_prob = a.log_prob + b.log_prob
    return Entropy(log_prob, a.entropy + b.entropy if log_prob > -math.inf else 0.0)


def _entropy_star(a: Entropy) -> Entropy:
    log_total, cycles = log_geometric_series(a.log_prob), get_expected_cycles(a.log_prob)
    return Entropy(log_total, log_total + (cycles * (a.entropy - a.log_prob) if cycles else 0.0))


def _from_moment(a: Moment[float], log_scale: float, shift: float) -> Entropy:
    if abs(log_scale) > 2.0**30:  # the entropy is a small difference of two such indices
        raise RangeError(
            f"the paths' log weights are {log_scale:.6g} from the best scores, so their entropy is "
            "lost to rounding"
        )
    return Entropy(log_scale + shift, max(log_scale - a.weighted, 0.0))


ENTROPY: Semiring[Entropy] = Semiring(
    Entropy(-math.inf, 0.0), Entropy(0.0, 0.0), _add_entropies, _multiply_entropies,
    lambda factor: Entropy(factor.log_prob, 0.0), _entropy_star,
    commutative=True, cancellative=True, name="ENTROPY",
    isomorphism=Isomorphism(
        build_moment_semiring(0.0),
        lambda a, shift: (Moment(1.0, a.log_prob - shift - a.entropy), a.log_prob - shift),
        _from_moment,
    ),
)  # fmt: skip
"""The log-probability, and the entropy of the paths."""


class Divergence(NamedTuple):
    """Two weightings of the same paths: p, the trellis's own, and q."""

    log_prob: float
    """The logarithm of the total under p."""
    other_log_prob: float
    """The logarithm of the total under q."""
    mean_log_ratio: float
    """The mean under p of log p - log q along a path, before either is normalised."""
    mean_other_log: float
    """The mean under p of log q."""
    unmatched: bool
    """Whether q rules out one of the paths."""

    @property
    def kl(self) -> float:
        """KL(p || q), between the two posteriors."""
        if self.unmatched:
            return math.inf
        return max(self.mean_log_ratio - (self.log_prob - self.other_log_prob), 0.0)

    @property
    def cross_entropy(self) -> float:
        """The mean, under p's posterior, of minus the log of q's."""
        return math.inf if self.unmatched else max(self.other_log_prob - self.mean_other_log, 0.0)


_NO_PATHS = Divergence(-math.inf, -math.inf, 0.0, 0.0, False)


def _add_divergences(a: Divergence, b: Divergence) -> Divergence:
    log_prob, left, right = split_log_sum(a.log_prob, b.log_prob)
    return Divergence(
        log_prob,
        log_add(a.other_log_prob, b.other_log_prob),
        left * a.mean_log_ratio + right * b.mean_log_ratio,
        left * a.mean_other_log + right * b.mean_other_log,
        a.unmatched | b.unmatched,
    )


def _multiply_divergences(a: Divergence, b: Divergence) -> Divergence:
    if a.log_prob + b.log_prob == -math.inf:
        return _NO_PATHS
    return Divergence(a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] | b[4])


def _divergence_star(a: Divergence) -> Divergence:
    totals = log_geometric_series(a.log_prob), log_geometric_series(a.other_log_prob)
    cycles = get_expected_cycles(a.log_prob)
    return Divergence(*totals, cycles * a.mean_log_ratio, cycles * a.mean_other_log, a.unmatched)


def divergence_from(other_log_prob: Callable[[Factor], float]) -> Semiring[Divergence]:
    """Return the semiring that compares a trellis's paths under two weightings.

    Args:
        other_log_prob: Gives each factor's log weight under the other weighting.

    Returns:
        A semiring of `Divergence`, which has `kl` and `cross_entropy`.
    """

    def lift(factor: Factor) -> Divergence:
        own, other = factor.log_prob, other_log_prob(factor)
        if other == -math.inf:
            return Divergence(own, other, 0.0, 0.0, True)
        return Divergence(own, other, own - other, other, False)

    one = Divergence(0.0, 0.0, 0.0, 0.0, False)
    return Semiring(
        _NO_PATHS,
        one,
        _add_divergences,
        _multiply_divergences,
        lift,
        _divergence_star,
        commutative=True,
        name="divergence",
    )


def divergence(model: HMM[Any], other: HMM[Any]) -> Semiring[Divergence]:
    """Return `divergence_from` for the trellises of `model`, against `other`.

    Args:
        model: A categorical HMM.
        other: One with the same states and symbols, which excludes whatever `model` does.
            `sh.kl_divergence` and `sh.cross_entropy` have neither limit.

    Raises:
        ValueError: The states or symbols differ, or `other` allows more than `model`.
    """
    model, other = model.to_dense(), other.to_dense()
    own_arcs, other_arcs = model.graph.arc_weights.logs, other.graph.arc_weights.logs
    columns, arcs = align_graphs(model.graph, other.graph, other_arcs)
    if difference := set(model.symbols) ^ set(other.symbols):
        raise ValueError(f"the two models must have the same symbols, but differ in {difference}")
    symbols = [*model.symbols, MISSING]
    own_emissions = model.trellis(symbols).scores
    emissions = other.trellis(symbols).scores[:, columns]
    covered = np.count_nonzero(arcs[own_arcs > -np.inf] > -np.inf)
    if covered < np.count_nonzero(other_arcs > -np.inf) or np.any(
        (emissions > -np.inf) & (own_emissions == -np.inf)
    ):
        raise ValueError(
            "other allows an arc or an emission that model rules out, so model's trellis lacks "
            "some of its paths; use sh.kl_divergence(model.trellis(x), other.trellis(x))"
        )
    own_log_prob, log_prob = look_up(own_arcs, own_emissions), look_up(arcs, emissions)

    def other_log_prob(factor: Factor) -> float:
        if abs(own_log_prob(factor) - factor.log_prob) > 1e-6:
            raise ValueError("divergence(model, other) must be run on a trellis of model")
        return log_prob(factor)

    return divergence_from(other_log_prob)


def look_up(arcs: NDArray[Any], emissions: NDArray[Any]) -> Callable[[Factor], float]:
    """Return the feature that reads a number for each factor from two tables.

    Args:
        arcs: Shape (arcs,).
        emissions: Shape (symbols, emitting states), indexed by `symbol_index` and `state_index`.
    """

    def feature(factor: Factor) -> float:
        if factor.is_emission:
            return float(emissions[factor.symbol_index, factor.state_index])
        return float(arcs[factor.arc_index])

    return feature


def align_graphs(
    graph: Graph, other: Graph, other_logs: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the index in `other` of each emitting state, and its log weight for each arc."""
    for kind in ("emitting_states", "silent_states"):
        if difference := set(getattr(graph, kind)) ^ set(getattr(other, kind)):
            raise ValueError(
                f"the two graphs must have the same states, but differ in {difference}"
            )
    if graph.has_end != other.has_end:
        raise ValueError("one graph has arcs into END and the other has none")
    indices = np.array([other.index(state) for state in graph.names])
    arcs = other.arc_indices(indices[graph.sources], indices[graph.targets])
    logs = np.append(other_logs, -np.inf)[arcs]
    return indices[: len(graph.emitting_states)], logs
