"""Threads follow affinity and control groups, and cache sizes come from the system."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

import fresh
import pytest

from tileweld.system import cgroups, machine
from tileweld.targets.cpu.runtime import shim
from tileweld.targets.cpu.runtime.toolchain import INCLUDE, require_compiler

V2 = "30 1 0:26 {root} /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
V1 = (
    "37 36 0:33 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
    "38 36 0:34 {root} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
)


def lay_out(root: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("groups", "mounts", "limits", "quota"),
    [
        ("0::/", V2.format(root="/"), {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/", V2.format(root="/"), {"cpu.max": "max 100000\n"}, None),
        ("0::/a/b", V2.format(root="/"), {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/docker/f00",
            V1.format(root="/docker/f00"),
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"},
            3,
        ),
        (
            "2:cpu,cpuacct:/",
            V1.format(root="/"),
            {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"},
            None,
        ),
        ("nonsense", "nonsense", {}, None),
    ],
)
def test_cgroup_quota(tmp_path: Path, groups: str, mounts: str, limits: dict[str, str], quota: float | None) -> None:
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    root = lay_out(tmp_path, files | {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts})
    assert cgroups.cpu_quota(root) == quota


MEMORY_V1 = "39 36 0:35 {root} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
MB, UNLIMITED = 1 << 20, 9223372036854771712


@pytest.fixture(scope="module")
def allocator(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A program that prints its limit, and whether it gets 60 MB and 70 MB, with its working folder as the root."""
    folder = tmp_path_factory.mktemp("allocator")
    (folder / "main.c").write_text(
        '#include "runtime.h"\n#include <stdio.h>\n'
        'int main(void) { printf("%ld %d %d", tw_memory_bytes(), !!tw_allocate(60 << 20), !!tw_allocate(70 << 20)); }'
    )
    sources = folder / "main.c", shim.SOURCES / "memory.c", shim.SOURCES / "cgroups.c"
    flags = f"-I{shim.SOURCES}", f"-I{INCLUDE}", '-DTW_ROOT="."', "-pthread"
    subprocess.run([*require_compiler().command, *flags, *sources, "-o", folder / "main"], check=True)
    return folder / "main"


@pytest.mark.parametrize(
    ("groups", "mounts", "limits", "limited"),
    [
        ("0::/", V2.format(root="/"), {"memory.max": 64 * MB}, True),
        ("0::/", V2.format(root="/"), {"memory.max": "max"}, False),
        ("0::/a/b", V2.format(root="/"), {"a/memory.max": 64 * MB, "a/b/memory.max": 128 * MB}, True),
        ("0::/a/b", V2.format(root="/"), {"c/memory.max": 64 * MB}, False),
        ("4:memory:/docker/f", MEMORY_V1.format(root="/docker/f"), {"memory/memory.limit_in_bytes": 64 * MB}, True),
        ("4:memory:/a/b", MEMORY_V1.format(root="/"), {"memory/a/memory.limit_in_bytes": 64 * MB}, True),
        ("4:memory:/", MEMORY_V1.format(root="/"), {"memory/memory.limit_in_bytes": UNLIMITED}, False),
        (
            "4:memory:/pod/f",
            MEMORY_V1.format(root="/pod/f"),
            {
                "memory/memory.limit_in_bytes": UNLIMITED,
                "memory/memory.stat": f"cache 5\nhierarchical_memory_limit {64 * MB}\nhierarchical_memsw_limit 7",
            },
            True,
        ),
        ("nonsense", "nonsense", {}, False),
    ],
)
def test_a_groups_memory_counts_as_the_machines(tmp_path, allocator, groups, mounts, limits, limited) -> None:
    files = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in limits.items()}
    root = lay_out(tmp_path, files | {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts})
    expected = 64 * MB if limited else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert cgroups.memory_bytes(root) == expected
    assert subprocess.check_output(allocator, cwd=root, text=True) == f"{expected} 1 {int(not limited)}"


@pytest.mark.parametrize(("quota", "cores"), [(None, 8), (0.25, 1), (2.5, 2), (64, 8)])
def test_a_quota_caps_the_cores(monkeypatch: pytest.MonkeyPatch, quota: float | None, cores: int) -> None:
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(machine, "cpu_quota", lambda: quota)
    assert machine.describe(None).threads == cores
    assert machine.describe(3).threads == 3


def test_the_program_sees_affinity_and_caches() -> None:
    fresh.run("""
        import os
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        code = '''static int64_t run(tw_call *call) {
            *(tw_machine *)call->output(call, 0, (int64_t[]){4}, sizeof(tw_machine)) = call->machine;
            return TW_OK;
        }'''
        model = handmade.Handmade((), (handmade.tensor("machine", np.int64, 4),), code).model()
        threads, l1, l2, l3 = model.run({})[0]
        assert threads == 1 and 4096 <= l1 <= l2 <= l3
    """)


def test_cache_sizes_with_defaults_for_what_is_hidden(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {3})
    levels = [("1", "Data", "48K"), ("1", "Instruction", "32K"), ("2", "Unified", "1024K")]
    files = {
        f"sys/devices/system/cpu/cpu3/cache/index{i}/{name}": f"{value}\n"
        for i, level in enumerate(levels)
        for name, value in zip(("level", "type", "size"), level, strict=True)
    }
    assert machine.cache_sizes(lay_out(tmp_path, files)) == (48 << 10, 1 << 20, 8 << 20)


@pytest.mark.parametrize(("siblings", "sharers", "kilobytes"), [("1", "00,0000000f", 256), ("11", "11", 1024)])
def test_cores_divide_a_second_level_but_a_core_s_threads_do_not(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, siblings: str, sharers: str, kilobytes: int
) -> None:
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0})
    cache = {"level": "2", "type": "Unified", "size": "1024K", "shared_cpu_map": sharers}
    files = {f"cache/index2/{name}": text for name, text in cache.items()} | {"topology/thread_siblings": siblings}
    lay_out(tmp_path / "sys/devices/system/cpu/cpu0", files)
    assert machine.cache_sizes(tmp_path)[1] == kilobytes << 10


@pytest.mark.parametrize(("size", "sharers", "believed"), [(300, "3", 32), (300, "ffffffff", 300), (16, "1", 16)])
def test_a_virtual_machine_does_not_get_its_host_s_third_level(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, size: int, sharers: str, believed: int
) -> None:
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0})
    cache = {"level": "3", "type": "Unified", "size": f"{size << 10}K", "shared_cpu_map": sharers}
    lay_out(tmp_path / "sys/devices/system/cpu/cpu0/cache/index3", cache)
    assert machine.cache_sizes(tmp_path)[2] == believed << 20
