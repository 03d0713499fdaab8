"""Plots of models, charts and decoded paths. They need the `plot` extra."""

from .accuracy import accuracies
from .bands import posterior_bands
from .cells import trellis_cells
from .residuals import pseudo_residuals
from .states import state_graph

__all__ = ["accuracies", "posterior_bands", "pseudo_residuals", "state_graph", "trellis_cells"]
