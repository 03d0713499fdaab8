"""Helpers that know no trellis: validation, arrays, files, memory and threads."""
