"""Turns a pure Python function into a ``Program``, or says why it cannot.

The tracer interprets the function's bytecode on symbolic numbers, and follows both sides of each
branch. It sees every operation and every object that is read, so a successful trace is a proof of
what the function depends on. Anything that it does not model raises ``TraceError``.
"""

from .functions import TracedFunction, assemble, flatten, trace
from .objects import Opaque

__all__ = ["Opaque", "TracedFunction", "assemble", "flatten", "trace"]
