"""A container's quota and memory limit, in each layout that the kernel gives its cgroups."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tensorcore as tc
from tensorcore._core.resources import usable_cores, usable_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")

GIB = 1 << 30
HOST_CORES, HOST_MEMORY = 96, 512 * GIB
UNLIMITED = 9223372036854771712  # as version 1 writes it

V2 = "30 25 0:26 / {}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = """\
33 25 0:29 {root} {{0}}/cpuset rw - cgroup cgroup rw,cpuset
34 25 0:30 {root} {{0}}/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct
35 25 0:31 {root} {{0}}/memory rw - cgroup cgroup rw,memory
"""
IN_V1 = "5:cpuset:/\n4:cpu,cpuacct:{0}\n3:memory:{0}\n1:name=systemd:/other\n"


def v1_files(folder, quota, memory):
    return {
        f"cpu,cpuacct/{folder}/cpu.cfs_quota_us": quota,
        f"cpu,cpuacct/{folder}/cpu.cfs_period_us": 100000,
        f"memory/{folder}/memory.limit_in_bytes": memory,
    }


def v2_files(folder, quota, memory):
    return {f"v2/{folder}/cpu.max": f"{quota} 100000", f"v2/{folder}/memory.max": memory}


# /proc/self/cgroup, /proc/self/mountinfo, the cgroups' files, and the cores and memory they allow.
LAYOUTS = {
    "v2 container": ("0::/", V2, v2_files(".", 200000, GIB), 2, GIB),
    "v2 with no limits": ("0::/a", V2, v2_files("a", "max", "max"), HOST_CORES, HOST_MEMORY),
    "v2 above the host's": ("0::/", V2, v2_files(".", 10**8, 2**50), HOST_CORES, HOST_MEMORY),
    "v2 part of a core": ("0::/", V2, v2_files(".", 10000, GIB), 1, GIB),
    "v2 cores and a part": ("0::/", V2, v2_files(".", 250000, GIB), 3, GIB),
    "v2 another period": ("0::/", V2, {"v2/cpu.max": "40000 10000"}, 4, HOST_MEMORY),
    "v2 throttled memory": (
        "0::/",
        V2,
        v2_files(".", "max", 4 * GIB) | {"v2/memory.high": GIB},
        HOST_CORES,
        GIB,
    ),
    "v2 nested": (
        "0::/pod/box:1/job",
        V2,
        v2_files("pod", 300000, 8 * GIB)
        | v2_files("pod/box:1", 800000, 2 * GIB)
        | v2_files("pod/box:1/job", "max", "max")
        | v2_files("pod/sibling", 100000, GIB),
        3,
        2 * GIB,
    ),
    "v2 moved out of its namespace": (
        "0::/../other",
        V2,
        v2_files(".", 100000, GIB),
        HOST_CORES,
        HOST_MEMORY,
    ),
    "v1 container": (
        IN_V1.format("/docker/abc"),
        V1.format(root="/docker/abc"),
        v1_files(".", 200000, GIB),
        2,
        GIB,
    ),
    "v1 with no limits": (
        IN_V1.format("/"),
        V1.format(root="/"),
        v1_files(".", -1, UNLIMITED),
        HOST_CORES,
        HOST_MEMORY,
    ),
    "v1 nested": (
        IN_V1.format("/slurm/job"),
        V1.format(root="/"),
        v1_files("slurm", 400000, UNLIMITED) | v1_files("slurm/job", -1, GIB),
        4,
        GIB,
    ),
    "v1 under a hidden parent": (
        IN_V1.format("/pod/box"),
        V1.format(root="/pod/box"),
        v1_files(".", -1, UNLIMITED)
        | {"memory/memory.stat": f"rss 5\nhierarchical_memory_limit {GIB}\ntotal_rss 5"},
        HOST_CORES,
        GIB,
    ),
    "v1 mount of another cgroup": (
        IN_V1.format("/docker/abcdef"),
        V1.format(root="/docker/abc"),
        v1_files(".", 100000, GIB),
        HOST_CORES,
        HOST_MEMORY,
    ),
    "v1 beside an empty v2": (
        IN_V1.format("/a") + "0::/",
        V1.format(root="/") + V2.replace("{}", "{0}"),
        v1_files("a", 200000, GIB),
        2,
        GIB,
    ),
    "garbled": ("what\n", "1 2\n", v2_files(".", "soon", ""), HOST_CORES, HOST_MEMORY),
}


def fake_proc(folder, cgroup, mounts, files):
    """The folder's name has a space, which mountinfo escapes."""
    folder /= "sys fs"
    mountinfo = mounts.format(str(folder).replace(" ", r"\040"))
    for name, text in {"cgroup": cgroup, "mountinfo": mountinfo, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    return str(folder)


@pytest.fixture
def large_host(monkeypatch):
    sizes = {"SC_PHYS_PAGES": HOST_MEMORY // 4096, "SC_PAGE_SIZE": 4096}
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(HOST_CORES)))
    monkeypatch.setattr(os, "sysconf", sizes.get)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_limit_decides(layout, tmp_path, large_host):
    *description, cores, memory = LAYOUTS[layout]
    proc = fake_proc(tmp_path, *description)
    assert (usable_cores(proc), usable_memory(proc)) == (cores, memory)


def test_without_proc_the_host_decides(tmp_path, large_host):
    assert (usable_cores(str(tmp_path)), usable_memory(str(tmp_path))) == (HOST_CORES, HOST_MEMORY)


IN_A_CONTAINER = """
import builtins, os, sys
real_open = open
builtins.open = lambda path, *rest: real_open(str(path).replace("/proc/self", sys.argv[1]), *rest)
os.sched_getaffinity = lambda _: set(range(96))
import tensorcore as tc
blocks = [tc.empty(50 << 20, dtype="uint8") for _ in range(5)]
blocks.clear()
stats = tc.memory_stats()
print(tc.current_policy().threads, stats["cache_limit_bytes"] >> 20, stats["cached_bytes"] >> 20)
"""


def test_a_container_sizes_the_pool_and_the_cache(tmp_path):
    proc = fake_proc(tmp_path, "0::/", V2, v2_files(".", 300000, GIB))
    printed = subprocess.check_output(
        [sys.executable, "-c", IN_A_CONTAINER, proc],
        env={name: text for name, text in os.environ.items() if not name.endswith("_NUM_THREADS")},
        cwd=Path(tc.__file__).parents[1],
    )
    threads, limit, cached = map(int, printed.split())
    assert (threads, limit) == (3, 128)
    assert 100 <= cached <= 128
