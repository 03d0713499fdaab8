"""Turns a kernel into LLVM IR, with numba. The only package that imports numba."""
