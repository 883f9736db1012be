"""A container's limits, read from trees laid out as Linux lays them out."""

import os

import pytest
from support import toy_models as toy

import tflite_cy as tfl
from tflite_cy._arrays import memory
from tflite_cy._system import cgroup

GIB = 1 << 30
V2 = "30 24 0:26 {root} {at}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "31 24 0:27 {root} {at}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "32 24 0:28 {root} {at}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "33 24 0:29 {root} {at}/memory rw - cgroup cgroup rw,memory\n"
)
DOCKER_V1 = {
    "cpu,cpuacct/cpu.cfs_quota_us": "250000",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
    "memory/memory.limit_in_bytes": GIB,
}
# Each is the process's groups, the mounts, their root, the files, and the limits.
TREES = {
    "docker": ("0::/", V2, "/", {"v2/cpu.max": "200000 100000", "v2/memory.max": GIB}, (2, GIB)),
    "no limit": ("0::/", V2, "/", {"v2/cpu.max": "max 100000", "v2/memory.max": "max"}, None),
    "nested, where a parent is stricter": (
        "0::/pods/a:b",
        V2,
        "/",
        {
            "v2/pods/cpu.max": "50000 100000",
            "v2/pods/memory.max": 2 * GIB,
            "v2/pods/a:b/cpu.max": "400000 100000",
            "v2/pods/a:b/memory.max": GIB,
            "v2/pods/other/memory.max": 1,
        },
        (0.5, GIB),
    ),
    "docker on version 1": (
        "5:cpuset:/\n4:memory:/docker/a b\n3:cpu,cpuacct:/docker/a b\n0::/",
        V1 + V2,
        r"/docker/a\040b",
        DOCKER_V1,
        (2.5, GIB),
    ),
    "nested on version 1": (
        "4:memory:/job\n3:cpu,cpuacct:/",
        V1,
        "/",
        {
            **DOCKER_V1,
            "cpu,cpuacct/cpu.cfs_quota_us": "-1",
            "memory/memory.limit_in_bytes": 9223372036854771712,
            "memory/job/memory.limit_in_bytes": GIB,
        },
        (None, GIB),
    ),
    "outside the namespace": ("0::/../other", V2, "/", {"v2/memory.max": 1}, None),
    "another group's mount": ("0::/ours", V2, "/theirs", {"v2/memory.max": 1}, None),
    "no cgroups": ("", "", "/", {}, None),
}


@pytest.fixture
def enter(tmp_path, monkeypatch):
    def enter(groups, mounts, root, files, limits):
        others = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n23 22 0:5 / /dev rw - tmpfs  rw\n"
        listing = others + mounts.format(root=root, at=tmp_path)
        texts = {name: f"{text}\n" for name, text in files.items()}
        for name, text in {**texts, "cgroup": groups, "mountinfo": listing}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(cgroup, "_OWN", tmp_path)
        memory._machine_memory.cache_clear()
        return limits or (None, None)

    yield enter
    memory._machine_memory.cache_clear()


@pytest.mark.parametrize("name", TREES)
def test_limits(enter, name):
    expected = enter(*TREES[name])
    assert (cgroup.cpu_quota(), cgroup.memory_limit()) == expected


@pytest.mark.parametrize(
    ("name", "workers"),
    [("docker", 2), ("docker on version 1", 3), ("nested, where a parent is stricter", 1)],
)
def test_the_default_workers_fit_the_quota(enter, monkeypatch, name, workers):
    enter(*TREES[name])
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    with tfl.Pool(toy.dense()) as pool:
        assert pool.workers == workers


def test_a_resize_is_held_to_the_groups_memory(enter):
    enter(*TREES["nested on version 1"])
    with pytest.raises(tfl.ShapeError, match="has 1,073,741,824 bytes"):
        tfl.Interpreter(toy.dense()).resize_input(0, [GIB // 16 + 1, 4])
