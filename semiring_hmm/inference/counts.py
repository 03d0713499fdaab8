"""Expected counts: the E-step of Baum-Welch."""

from fractions import Fraction
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import semirings as sr
from .._util.arrays import Float64Array, to_numeric_array
from .._util.weights import validate_weights
from ..semiring import Factor, Semiring
from ..semirings import Counts
from ..trellis import AnyTrellis, Trellis
from ..trellis.mixed import map_mixed_batch
from .algorithms import arc_posteriors, log_likelihood, posteriors, require_paths, require_trellis


@map_mixed_batch("weights")
def expected_counts(
    trellis: AnyTrellis,
    weights: ArrayLike | None = None,
    *,
    semiring: Semiring[Any] | None = None,
    method: Literal["forward-backward", "expectation", "exact"] = "forward-backward",
) -> Counts:
    """Return the counts of arcs and emissions: the total in `semirings.expected_counts(model)`.

    Args:
        trellis: A trellis, or a batch whose counts are summed. MISSING adds no emission count.
        weights: Shape (sequences,): the non-negative multiplicity of each sequence.
        semiring: Count by the gradient of this semiring's total, scaled so that the counts of a
            position sum to one. `tempered` gives annealed counts, and a selective semiring those
            of its best path.
        method: For categorical emissions, `"exact"` gives Fractions, and `"expectation"` takes one
            pass with a vector of features.

    Returns:
        The counts, and the log-likelihood.

    Raises:
        NoPathError: A sequence has no path.
        ValueError: `semiring` is not selective and has no gradient, or an argument is invalid.
    """
    scale = to_sequence_weights(weights, require_trellis(trellis).problem.sequence_count)
    if method == "forward-backward":
        if (
            semiring is None
            and weights is None
            and isinstance(trellis, Trellis)
            and (trellis.model or trellis).graph is trellis.graph
        ):
            counts = trellis.total(sr.expected_counts(trellis.model or trellis.graph))
            if counts.log_prob > -np.inf:
                return counts
        return trellis.sum_counts(semiring or sr.PROBABILITY, None if weights is None else scale)
    if method not in ("expectation", "exact"):
        raise ValueError(
            f"method is {method!r}; expected 'forward-backward', 'expectation' or 'exact'"
        )
    family: Any = trellis.model and trellis.model.family
    if semiring is not None:
        raise ValueError(f"semiring is {semiring!r}; expected None with method={method!r}")
    if not hasattr(family, "symbols"):
        raise ValueError(f"method={method!r} needs a model with categorical emissions")
    arc_count, shape = trellis.graph.n_arcs, (family.n_states, family.alphabet.code_count)
    total = np.zeros(arc_count + shape[0] * shape[1], object if method == "exact" else float)
    for sequence, weight in zip(require_paths(trellis).to_factored().sequences, scale, strict=True):
        total += (
            _count_exactly(sequence, shape) * Fraction(weight)
            if method == "exact"
            else _count_features(sequence, shape) * weight
        )
    score = float(np.dot(scale, np.atleast_1d(log_likelihood(trellis))))
    return Counts(
        trellis.graph,
        family,
        total[:arc_count],
        family.reduce_code_counts(total[arc_count:].reshape(shape)),
        score,
    )


def to_sequence_weights(weights: ArrayLike | None, count: int) -> Float64Array:
    """Validate a weight for each of `count` sequences. The default is one."""
    if weights is None:
        return np.ones(count)
    array = to_numeric_array(weights, "weights", (count,))
    return validate_weights(array, lambda index: f"the weight of sequence {index}")[0]


def _count_features(trellis: Trellis, shape: tuple[int, int]) -> NDArray[Any]:
    arc_count, width = trellis.graph.n_arcs, shape[1]
    size = arc_count + shape[0] * width

    def build_indicator(factor: Factor) -> Float64Array:
        vector = np.zeros(size)
        emission = arc_count + factor.state_index * width + factor.symbol_index
        vector[emission if factor.is_emission else factor.arc_index] = 1
        return vector

    return trellis.total(sr.expectation(build_indicator, size)).mean  # type: ignore[no-any-return]


def _count_exactly(trellis: Trellis, shape: tuple[int, int]) -> NDArray[Any]:
    emissions = np.zeros(shape, object)
    np.add.at(emissions.T, trellis.problem.observed.observations, posteriors(trellis, exact=True))
    return np.concatenate([arc_posteriors(trellis, exact=True).sum(axis=0), emissions.ravel()])
