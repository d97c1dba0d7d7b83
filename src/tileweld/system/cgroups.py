"""The limits that control groups, of version 1 or 2, put on this process. cgroups.c is its twin."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from ..errors import genuine


def cpu_quota(root: Path = Path("/")) -> float | None:
    """The tightest CPU limit, in cores, of this process's control groups and their ancestors."""
    quotas = []
    for folder in _folders(root, "cpu"):
        words = read_text(folder / "cpu.max").split() or [
            read_text(folder / "cpu.cfs_quota_us"),
            read_text(folder / "cpu.cfs_period_us"),
        ]
        # No limit is spelled "max" in version 2, and -1 in version 1.
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def memory_bytes(root: Path = Path("/")) -> int:
    """The machine's memory, or the tightest limit of those groups if that is less."""
    words = []
    for folder in _folders(root, "memory"):
        words.append(read_text(folder / "memory.max"))
        # Version 1 also tells of ancestors that are out of sight.
        if own := read_text(folder / "memory.limit_in_bytes"):
            words += [own, *re.findall(r"^hierarchical_memory_limit (\d+)", read_text(folder / "memory.stat"), re.M)]
    limits = (int(word) for word in words if word.isdecimal())
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *filter(None, limits)])


def _folders(root: Path, controller: str) -> Iterator[Path]:
    groups = {}
    for line in read_text(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    for line in read_text(root / "proc/self/mountinfo").splitlines():
        mount, system = (half.split() for half in line.partition(" - ")[::2])
        if len(mount) < 5 or not system or system[0] not in groups:
            continue
        if system[0] == "cgroup" and controller not in system[-1].split(","):
            continue
        # A container sees only its own part of the tree, so the mount's root comes off the group's path.
        own = groups[system[0]]
        below = own.relative_to(mount[3]) if PurePosixPath(mount[3]) in (own, *own.parents) else PurePosixPath()
        for part in (below, *below.parents):
            yield root / mount[4].lstrip("/") / part


def read_text(path: Path) -> str:
    """Of a file in /proc or /sys. Empty if there is none."""
    try:
        return path.read_bytes().decode(errors="replace").strip()
    except genuine(OSError):
        return ""
