"""Memory and CPU limits that Linux control groups (v1 and v2) impose on this process."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

PROC_DIRECTORY = Path("/proc/self")

# For v2, then v1: the limit file, the usage file, and the prefix of hierarchical statistics.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
_UNLIMITED_BYTES = 1 << 62


def get_memory_headroom() -> float:
    """Return the bytes left under the tightest memory limit, or infinity if there is none."""
    limits = get_memory_limits()
    return max(min((limit - _read_usage(*source) for limit, source in limits), default=math.inf), 0)


@cache
def get_memory_limits() -> list[tuple[int, tuple[Path, str, str]]]:
    """Return each memory limit in bytes, with the arguments that `_read_usage` needs for it."""
    limits = []
    for directory in _find_directories("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            with suppress(OSError, ValueError):  # the file is absent, or the limit is "max"
                if (limit := int((directory / limit_file).read_text())) < _UNLIMITED_BYTES:
                    limits.append((limit, (directory, usage_file, prefix)))
    return limits


def _read_usage(directory: Path, usage_file: str, prefix: str) -> int:
    """Return the cgroup's usage without its page cache, which the kernel reclaims on demand."""
    usage = 0
    with suppress(OSError, ValueError):
        usage = int((directory / usage_file).read_text())
        statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
        usage -= sum(
            int(statistics.get(f"{prefix}{lru}_file", 0)) for lru in ("active", "inactive")
        )
    return usage


@cache
def get_cpu_quota() -> float:
    """Return the tightest CPU quota in cores, or infinity if there is none."""
    core_count = math.inf
    for directory in _find_directories("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # the file is absent, or the quota is "max"
                text = " ".join((directory / name).read_text() for name in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    core_count = min(core_count, quota / period)
    return core_count


def _find_directories(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup directory and its mounted ancestors, whose limits also apply."""
    try:
        memberships, mounts = (
            (PROC_DIRECTORY / name).read_text(errors="surrogateescape").splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return
    groups = {}
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in mounts:
        fields = line.split(" ")
        filesystem, options = fields[-3], fields[-1].split(",")
        if filesystem in groups and (filesystem == "cgroup2" or controller in options):
            root, mount_point = (Path(field.replace("\\040", " ")) for field in fields[3:5])
            # A container may mount its own cgroup as the root while reporting the host's path.
            group = groups[filesystem]
            relative = group.relative_to(root) if group.is_relative_to(root) else Path()
            yield from (mount_point / path for path in (relative, *relative.parents))
