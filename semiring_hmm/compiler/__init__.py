"""Compiles plain Python. It knows no trellis and no semiring.

Two kinds of function are compiled:

- A *kernel* is loops over buffers, written in ``language`` and compiled by numba (``lowering``).
- An *operation* is a pure function of numbers, which a kernel calls. ``tracing`` turns it into a
  branch-free ``Program``, which runs in any number of SIMD lanes and can be differentiated.
"""
