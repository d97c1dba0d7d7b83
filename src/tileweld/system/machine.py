"""The cores and caches that this process may use."""

from __future__ import annotations

import functools
import math
import os
from pathlib import Path
from typing import NamedTuple

from ..errors import genuine
from .cgroups import cpu_quota, read_text

MAX_THREADS = 1024  # TW_MAX_THREADS in runtime.h

# For virtual machines that hide their caches. Guessing low costs little; guessing high makes tiles thrash.
_DEFAULT_CACHES = (32 << 10, 512 << 10, 8 << 20)
# A virtual machine reports its host's whole third level. More than the first of these is believed only as far as the
# CPUs that are seen to share it have the second each.
_MODEST_L3, _MOST_L3_A_CPU = 32 << 20, 12 << 20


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
    quota = cpu_quota()
    # Rounded down, since threads that overspend the quota are all stopped for the rest of its period.
    return min(cores if quota is None else max(1, math.floor(quota)), cores, MAX_THREADS)


@functools.cache
def cache_sizes(root: Path = Path("/")) -> tuple[int, int, int]:
    """Bytes of data cache: one core's part of the first two levels, and the shared third."""
    cpu = root / f"sys/devices/system/cpu/cpu{min(os.sched_getaffinity(0))}"
    found, sharers = {}, 1
    for index in (cpu / "cache").glob("index*"):
        size, level = read_text(index / "size").removesuffix("K"), read_text(index / "level")
        if size.isdigit() and read_text(index / "type") != "Instruction":
            found[level] = int(size) << 10
            if level == "3":
                believed = max(_MODEST_L3, _MOST_L3_A_CPU * _count_cpus(index / "shared_cpu_map"))
                found[level] = min(found[level], believed)
            # Many Arm cores share their second level with the rest of a cluster.
            if level == "2" and (threads := _count_cpus(cpu / "topology/thread_siblings")):
                sharers = max(1, _count_cpus(index / "shared_cpu_map") // threads)
    l1, l2, l3 = (found.get(str(level)) or default for level, default in enumerate(_DEFAULT_CACHES, 1))
    return l1, max(l1, l2 // sharers), max(l2, l3)


def _count_cpus(mask: Path) -> int:
    try:
        return int(read_text(mask).replace(",", ""), 16).bit_count()
    except genuine(ValueError):
        return 0
