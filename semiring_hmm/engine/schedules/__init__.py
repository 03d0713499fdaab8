"""Schedules: the orders in which sequences and their parts are swept."""

from .base import Entry, Schedule, Walked
from .partition import build_schedules, count_cells, pack_sequences, run_tasks, split_by_size

__all__ = [
    "Entry",
    "Schedule",
    "Walked",
    "build_schedules",
    "count_cells",
    "pack_sequences",
    "run_tasks",
    "split_by_size",
]
