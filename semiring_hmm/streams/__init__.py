"""Inference on a sequence that arrives in pieces. Any split gives the same answers."""

from .filter import Filter
from .smoother import FixedLagSmoother
from .viterbi import OnlineViterbi

__all__ = ["Filter", "FixedLagSmoother", "OnlineViterbi"]
