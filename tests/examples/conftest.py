import importlib
from pathlib import Path

import pytest


@pytest.fixture
def import_example(monkeypatch):
    """Import one of the examples by name."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    monkeypatch.setenv("MPLBACKEND", "Agg")
    return importlib.import_module
