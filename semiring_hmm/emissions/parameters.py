"""The parameter arrays of emission families: their domains and validation."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from .._util.arrays import Float64Array, make_read_only, to_array, to_numeric_array

type Domain = Literal[
    "real", "positive", "nonnegative", "probability", "distribution", "covariance"
]
"""The values that a parameter may take. A distribution's last axis sums to one, and a covariance's
last two axes are a symmetric positive definite matrix."""


def validate_parameter(
    values: ArrayLike, name: str, shape: tuple[int | None, ...], *, non_negative: bool = False
) -> Float64Array:
    """Return a read-only copy of `values` as finite floats. A last axis of size 1 is optional."""
    array = to_array(values, name)
    if array.ndim == len(shape) - 1 and shape[-1] in (None, 1):
        array = array[..., None]
    try:
        floats = to_numeric_array(array, name, shape).astype(np.float64, order="C")
    except TypeError as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from None
    if not floats.size:
        raise ValueError(f"{name} is empty; expected at least one value")
    if (is_invalid := ~np.isfinite(floats) | (non_negative & (floats < 0))).any():
        index = np.argwhere(is_invalid)[0].tolist()
        expected = "a finite number" + " of at least 0" * non_negative
        raise ValueError(f"{name}{index} is {floats[tuple(index)]}; expected {expected}")
    return make_read_only(floats)


def check_domain(values: Float64Array, name: str, domain: Domain) -> None:
    """Raise `ValueError` if a cell of `values` is outside a positive or probability `domain`."""
    is_invalid, expected = {
        "positive": (values <= 0, "a number above 0"),
        "nonnegative": (values < 0, "a number of at least 0"),
        "probability": ((values < 0) | (values > 1), "a probability from 0 to 1"),
    }.get(domain, (np.False_, ""))
    if is_invalid.any():
        index = np.argwhere(is_invalid)[0].tolist()
        raise ValueError(f"{name}{index} is {values[tuple(index)]}; expected {expected}")


def compute_logs(values: Float64Array) -> Float64Array:
    """Return `log(values)`, with minus infinity and no warning at zero."""
    with np.errstate(divide="ignore"):
        return np.log(values)
