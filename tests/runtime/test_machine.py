"""Threads follow affinity and control groups, and cache sizes come from the system."""

from __future__ import annotations

from pathlib import Path

import fresh
import pytest

from tileweld.runtime import machine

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
    assert machine.cgroup_quota(root) == quota


@pytest.mark.parametrize(("quota", "cores"), [(None, 8), (0.25, 1), (2.5, 2), (64, 8)])
def test_a_quota_caps_the_cores(monkeypatch: pytest.MonkeyPatch, quota: float | None, cores: int) -> None:
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(machine, "cgroup_quota", lambda: quota)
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
