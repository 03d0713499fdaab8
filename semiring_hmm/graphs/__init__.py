"""Weighted graphs, state labels, and automata that constrain paths."""
