"""The cores and caches that this process may use."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..errors import genuine

MAX_THREADS = 1024  # TW_MAX_THREADS in runtime.h

# For virtual machines that hide their caches. Guessing low costs little; guessing high makes tiles thrash.
_DEFAULT_CACHES = (32 << 10, 512 << 10, 8 << 20)


class Machine(NamedTuple):
    """`tw_machine` in abi.h."""

    threads: int
    l1: int
    l2: int
    l3: int


def describe(threads: int | None) -> Machine:
    return Machine(threads or usable_cores(), *cache_sizes())


def usable_cores() -> int:
    """The cores in the affinity mask, or fewer if a control group grants less time than they have."""
    cores = len(os.sched_getaffinity(0))
    quota = cgroup_quota()
    # Rounded down, since threads that overspend the quota are all stopped for the rest of its period.
    return min(cores if quota is None else max(1, math.floor(quota)), cores, MAX_THREADS)


def cgroup_quota(root: Path = Path("/")) -> float | None:
    """The tightest CPU limit, in cores, of this process's control groups and their ancestors."""
    quotas = []
    for folder in _cgroup_folders(root):
        words = _read(folder / "cpu.max").split() or [
            _read(folder / "cpu.cfs_quota_us"),
            _read(folder / "cpu.cfs_period_us"),
        ]
        # No limit is spelled "max" in version 2, and -1 in version 1.
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def _cgroup_folders(root: Path) -> Iterator[Path]:
    groups = {}
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, system = (half.split() for half in line.partition(" - ")[::2])
        if len(mount) < 5 or not system or system[0] not in groups:
            continue
        if system[0] == "cgroup" and "cpu" not in system[-1].split(","):
            continue
        # A container sees only its own part of the tree, so the mount's root comes off the group's path.
        own = groups[system[0]]
        below = own.relative_to(mount[3]) if own.is_relative_to(mount[3]) else PurePosixPath()
        for part in (below, *below.parents):
            yield root / mount[4].lstrip("/") / part


@functools.cache
def cache_sizes(root: Path = Path("/")) -> tuple[int, int, int]:
    """Bytes of data cache: one core's part of the first two levels, and the shared third."""
    cpu = root / f"sys/devices/system/cpu/cpu{min(os.sched_getaffinity(0))}"
    found, sharers = {}, 1
    for index in (cpu / "cache").glob("index*"):
        size, level = _read(index / "size").removesuffix("K"), _read(index / "level")
        if size.isdigit() and _read(index / "type") != "Instruction":
            found[level] = int(size) << 10
            # Many Arm cores share their second level with the rest of a cluster.
            if level == "2" and (threads := _count_cpus(cpu / "topology/thread_siblings")):
                sharers = max(1, _count_cpus(index / "shared_cpu_map") // threads)
    l1, l2, l3 = (found.get(str(level)) or default for level, default in enumerate(_DEFAULT_CACHES, 1))
    return l1, max(l1, l2 // sharers), max(l2, l3)


def _count_cpus(mask: Path) -> int:
    try:
        return int(_read(mask).replace(",", ""), 16).bit_count()
    except genuine(ValueError):
        return 0


def _read(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="replace").strip()
    except genuine(OSError):
        return ""
