"""Transition operators: the ways to store arcs, each with its loops."""

from .banded import BandedOperator
from .base import GraphArgs, TransitionOperator
from .dense import DenseOperator
from .sparse import SparseOperator

__all__ = ["BandedOperator", "DenseOperator", "GraphArgs", "SparseOperator", "TransitionOperator"]
