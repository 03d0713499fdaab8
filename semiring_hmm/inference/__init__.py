"""Likelihood, paths, posteriors, counts, gradients and divergences."""
