from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from semiring_hmm.backends import kernel
from semiring_hmm.engine.schedules import bidirectional, partition

# Small property tests would otherwise add up to a compile that costs more than it saves them.
assert kernel.JIT_THRESHOLD_OPS
kernel.JIT_THRESHOLD_OPS = 2_000_000

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs the public data sets in ../shared/data, which are not in the repository")
    return directory


@pytest.fixture
def compiled(monkeypatch):
    """Every kernel that can be compiled is, however small its job."""
    monkeypatch.setattr(kernel, "JIT_THRESHOLD_OPS", -1)


@pytest.fixture(params=["whole", "bidirectional", "checkpointed"])
def chunking_mode(request, monkeypatch):
    """Gives small inputs the schedules of long ones."""
    if request.param != "whole":
        monkeypatch.setattr(partition, "CHUNK_CELLS", 6)
        monkeypatch.setattr(partition, "MIN_PARALLEL_OPS", 100)
    if request.param == "checkpointed":
        monkeypatch.setattr(bidirectional, "MAX_HELD_BYTES", 0)
    return request.param


def pytest_collection_modifyitems(config, items):
    """Tests marked `cuda` or `slow` run only when `-m` names their marker."""
    for marker in ("cuda", "slow"):
        if marker not in config.option.markexpr:
            config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]
