"""A graph unrolled over a sequence, or over a batch of them: what every algorithm runs on."""

from .paths import Paths
from .trellis import AnyTrellis, Batch, ScaledTotal, Trellis, TrellisBase

__all__ = ["AnyTrellis", "Batch", "Paths", "ScaledTotal", "Trellis", "TrellisBase"]
