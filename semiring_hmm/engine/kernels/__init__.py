"""The engine's kernels, each built for one algebra's operations."""
