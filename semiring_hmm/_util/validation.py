"""Validation of scalar arguments. Each error names its parameter."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

type Seed = (
    int
    | np.integer
    | Sequence[int]
    | np.random.SeedSequence
    | np.random.Generator
    | np.random.RandomState
    | None
)


def validate_int(name: str, value: object, least: int = 1) -> int:
    """Return ``value`` as an int, or raise ``ValueError`` unless it is an integer >= ``least``."""
    if type(value) is int and value >= least:  # the ABC check below takes ten times as long
        return value
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def validate_float(
    name: str, value: object, most: float = math.inf, positive: bool = False
) -> float:
    """Return ``value`` as a finite float in [0, ``most``], or in (0, ``most``] if ``positive``."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not 0 <= number <= most or number == math.inf or (positive and number == 0):
        lower_bound = "above 0" if positive else "at least 0"
        upper_bound = "finite" if most == math.inf else f"at most {most:g}"
        raise ValueError(f"{name} must be a number, {lower_bound} and {upper_bound}, not {value!r}")
    return number


def make_rng(seed: Seed) -> np.random.Generator:
    """Return a generator for ``seed``. A ``Generator`` or ``RandomState`` argument advances."""
    if isinstance(seed, np.random.RandomState):  # its bit generator cannot spawn
        return np.random.default_rng(seed.randint(2**32, size=4, dtype=np.uint32))
    try:
        return np.random.default_rng(seed)
    except TypeError, ValueError:
        raise ValueError(
            f"seed must be a non-negative integer, a Generator, a RandomState or None, not {seed!r}"
        ) from None
