"""Memory and thread limits, read from a mock /proc and /sys/fs/cgroup."""

import math
import os

import pytest

import semiring_hmm as sh
from semiring_hmm._util import cgroups, memory, threads

MB = 10**6
V2_MOUNT = "30 20 0:26 {root} {directory} rw shared:4 - cgroup2 cgroup2 rw"
V1_MOUNT = "31 20 0:27 {root} {directory} rw - cgroup cgroup rw,cpu,cpuacct,memory"


@pytest.fixture
def mock_cgroup(tmp_path, monkeypatch):
    def install(membership, mount, files, root="/"):
        directory = tmp_path / "mount point"
        for name, content in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(f"{content}\n")
        escaped = str(directory).replace(" ", "\\040")
        (tmp_path / "mountinfo").write_text(mount.format(root=root, directory=escaped))
        (tmp_path / "cgroup").write_text(membership)

    monkeypatch.setattr(cgroups, "PROC_DIRECTORY", tmp_path)
    monkeypatch.setattr(threads, "_thread_limit", None)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 16)
    monkeypatch.delenv("SEMIRING_HMM_THREADS", raising=False)
    cgroups.get_cpu_quota.cache_clear()
    cgroups.get_memory_limits.cache_clear()
    yield install
    cgroups.get_cpu_quota.cache_clear()
    cgroups.get_memory_limits.cache_clear()


def test_v2_ancestor_limits_apply(mock_cgroup):
    files = {
        "pod/memory.max": 200 * MB,
        "pod/memory.current": 150 * MB,
        "pod/memory.stat": f"anon {100 * MB}\nactive_file {20 * MB}\ninactive_file {30 * MB}",
        "pod/cpu.max": "250000 100000",
        "pod/job/memory.max": "max",
        "pod/job/cpu.max": "max 100000",
        "other/memory.max": 1,
    }
    mock_cgroup("0::/pod/job", V2_MOUNT, files)
    assert sh.get_threads() == 3
    memory.require_memory(100 * MB, "the chart")
    with pytest.raises(sh.TooLargeError, match="would need 101 MB of memory, and 100 MB is free"):
        memory.require_memory(101 * MB, "the chart")


@pytest.mark.parametrize(("root", "group"), [("/", "docker/a/"), ("/docker/a", ""), ("/b", "")])
def test_v1_limits_apply_for_any_mount_root(root, group, mock_cgroup):
    files = {
        "memory.limit_in_bytes": 2**63 - 4096,
        "cpu.cfs_quota_us": -1,
        "cpu.cfs_period_us": 100_000,
    } | {
        f"{group}memory.limit_in_bytes": 90 * MB,
        f"{group}memory.usage_in_bytes": 50 * MB,
        f"{group}memory.stat": f"inactive_file 1\ntotal_inactive_file {10 * MB}",
        f"{group}cpu.cfs_quota_us": 50_000,
        f"{group}cpu.cfs_period_us": 100_000,
    }
    mock_cgroup("4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/", V1_MOUNT, files, root)
    assert (memory.available_bytes(), sh.get_threads()) == (50 * MB, 1)


def test_without_cgroups_the_process_cpu_count_applies(mock_cgroup):
    assert (cgroups.get_memory_headroom(), sh.get_threads()) == (math.inf, 16)


def test_size_beyond_float_range_raises_too_large_error():
    with pytest.raises(sh.TooLargeError, match="the chart would need over"):
        memory.require_memory(10**400, "the chart")
