"""The cores and memory that this process may use, which in a container are not the host's.

setup.py reads this file too, so it imports nothing of the package.
"""

import os
import re
from collections.abc import Iterator


def _read(folder: str, name: str) -> str:
    """A cgroup has only the files of its own controllers, and only Linux has any."""
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _unescape(path: str) -> str:
    """mountinfo writes spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _cgroups(controller: str, proc: str) -> Iterator[str]:
    """The folders of the process's cgroup and of its visible ancestors, whose limits all apply."""
    # Version 2 has one hierarchy, listed with no controllers.
    paths = {}
    for line in _read(proc, "cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = path
    for line in _read(proc, "mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, options = filesystem.partition(" ")[0], filesystem.rpartition(" ")[2].split(",")
        if kind not in paths or (kind == "cgroup" and controller not in options):
            continue
        # A container's mount shows only the part of the hierarchy under `root`.
        root, mount_point = map(_unescape, mount.split(" ")[3:5])
        above, names = root.rstrip("/").split("/"), paths[kind].rstrip("/").split("/")
        below = names[len(above) :]
        if names[: len(above)] == above and ".." not in below:
            yield from (os.path.join(mount_point, *below[:n]) for n in range(len(below) + 1))


def _limits(text: str) -> list[int]:
    """Leaves out "max" and -1, which stand for no limit."""
    return [int(word) for word in text.split() if word.isdecimal() and int(word) > 0]


def usable_cores(proc: str = "/proc/self") -> int:
    """The least of the affinity mask and the CPU quotas. Part of a core counts as one."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    counts = [cores or 1]
    for folder in _cgroups("cpu", proc):
        files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        match _limits(" ".join(_read(folder, name) for name in files)):
            case quota, period:
                counts.append(-(-quota // period))
    return min(counts)


def usable_memory(proc: str = "/proc/self") -> int:
    """The least of the machine's memory and the memory limits, in bytes."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroups("memory", proc):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            sizes += _limits(_read(folder, name))
        # Version 1 also gives the least limit of the ancestors that a container cannot see.
        inherited = _read(folder, "memory.stat").partition("hierarchical_memory_limit")[2]
        sizes += _limits(inherited.partition("\n")[0])
    return min(sizes)
