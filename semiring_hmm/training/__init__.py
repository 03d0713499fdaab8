"""Estimation of a model's parameters from data."""

from .data import Dataset, Shards
from .em import baum_welch, viterbi_training
from .online import OnlineEM
from .restarts import fit, initial_model
from .result import CollapseWarning, ConvergenceWarning, Fit
from .supervised import supervised_training

__all__ = [
    "CollapseWarning",
    "ConvergenceWarning",
    "Dataset",
    "Fit",
    "OnlineEM",
    "Shards",
    "baum_welch",
    "fit",
    "initial_model",
    "supervised_training",
    "viterbi_training",
]
