"""Imports Hypothesis, with the installation command in the error if it is missing."""

from .._util.extras import require_extra

with require_extra("testing"):
    import hypothesis
    from hypothesis import strategies as st

__all__ = ["hypothesis", "st"]
