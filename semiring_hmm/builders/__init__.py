"""Builders for standard topologies. Each returns a plain `HMM` or `Graph`, for every algorithm."""

from .chains import higher_order, left_to_right, raise_order
from .ctc import ctc
from .durations import duration_probabilities, explicit_durations
from .profiles import profile, profile_from_alignment
from .shared import Shared, share

__all__ = [
    "Shared",
    "ctc",
    "duration_probabilities",
    "explicit_durations",
    "higher_order",
    "left_to_right",
    "profile",
    "profile_from_alignment",
    "raise_order",
    "share",
]
