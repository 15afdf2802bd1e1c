import math
import os
import types

import jax
import pytest

import jaxclass as jc
from jaxclass.engine import resources
from tests.support import blobs

# Each leaves 1,000 - 700 + 200 bytes, and a core and a half.
V2 = {
    "self": "0::/pod/job\n",
    "pod/memory.max": "1000",
    "pod/memory.current": "700",
    "pod/memory.stat": "anon 500\nactive_file 50\ninactive_file 150\n",
    "pod/cpu.max": "max 100000",
    "pod/job/memory.max": "max",
    "pod/job/memory.current": "600",
    "pod/job/cpu.max": "150000 100000",
}
# Docker shows the host's name for the group, but mounts the group itself at the top.
V1 = {
    "self": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/\n",
    "memory/memory.limit_in_bytes": "1000",
    "memory/memory.usage_in_bytes": "700",
    "memory/memory.stat": "inactive_file 1\ntotal_active_file 50\ntotal_inactive_file 150\n",
    "cpu/cpu.cfs_quota_us": "150000",
    "cpu/cpu.cfs_period_us": "100000",
}


@pytest.fixture
def mount(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "_MOUNT", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)

    def mount(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return mount


@pytest.mark.parametrize("files", [V1, V2], ids=["v1", "v2"])
def test_the_limits_of_a_container_hold(mount, files):
    mount(files)
    assert resources.free_on_host() == 500
    assert resources.cores() == 2
    if jax.default_backend() == "cpu":
        assert resources.most_at_once(types.SimpleNamespace(calls_lapack=True)) == 2
        with pytest.raises(MemoryError, match="only 500 free"):
            jc.cross_validate(jc.logistic(), *blobs())


def test_no_groups_and_no_quota_are_no_limit(mount):
    assert resources.free_in_cgroup() == math.inf
    mount(V1 | {"cpu/cpu.cfs_quota_us": "-1"})
    assert resources.cores() == 64
