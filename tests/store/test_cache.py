"""The cache survives damage, races and kills, stays within its bound, and touches only what is its own."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import fresh
import handmade
import numpy as np
import pytest

from tileweld import TileweldError
from tileweld.cli.main import main
from tileweld.store import file_digests as digests
from tileweld.store.cache import Cache

USE = """
    weights = bytes(range(251)) * 40_000
    model = handmade.weights_reader(weights).model()
    assert model.run({})[0].tobytes() == weights
    print("cached" if model._dispatcher.first.cached else "compiled", end="")
"""


@pytest.fixture(scope="module")
def filled(tmp_path_factory: pytest.TempPathFactory) -> Path:
    root = tmp_path_factory.mktemp("filled")
    assert fresh.run(USE, TILEWELD_CACHE_DIR=root) == "compiled"
    return root


@pytest.fixture
def root(filled: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """A cache of this test's own, which holds the runtime and one model."""
    root = Path(shutil.copytree(filled, tmp_path / "cache"))
    monkeypatch.setenv("TILEWELD_CACHE_DIR", str(root))
    return root


def test_a_second_start_needs_no_compiler(root: Path) -> None:
    assert fresh.run(USE) == "cached"
    assert fresh.run(USE, CC="/no/such/compiler") == "cached"


def test_what_shapes_the_code_is_in_the_key_and_threads_are_not(root: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    origin = handmade.weights_reader(b"abc")
    for options, compiles in [({}, 1), ({"threads": 1}, 1), ({"fuse": False}, 2), ({"shapes": {"n": 1}}, 3), ({}, 3)]:
        origin.model(**options)
        assert origin.compiles == compiles
    monkeypatch.setattr("tileweld.targets.cpu.runtime.driver.sources_digest", lambda: "another tileweld")
    assert not origin.model()._dispatcher.first.cached


@pytest.mark.parametrize("change", [{"CC": "gcc -g"}, {"TILEWELD_TEST_CFLAGS": "-g"}, {"TILEWELD_ISA": "portable16"}])
def test_so_is_the_toolchain(root: Path, change: dict[str, str]) -> None:
    assert fresh.run(USE, **change) == "compiled"


def rewrite(change: Callable[[bytes], bytes]) -> Callable[[Path], object]:
    return lambda path: path.write_bytes(change(path.read_bytes()))


DAMAGES = {
    "truncated": rewrite(lambda data: data[: len(data) // 2]),
    "flipped": rewrite(lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]),
    "deleted": Path.unlink,
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", ["manifest", "model.so", "weights.bin"])
def test_a_damaged_build_is_made_again(root: Path, name: str, damage: str) -> None:
    origin = handmade.weights_reader(bytes(range(251)) * 40_000)
    DAMAGES[damage](origin.model()._dispatcher.first.library.with_name(name))
    assert origin.model().run({})[0].tobytes() == origin.weights
    assert origin.model()._dispatcher.first.cached
    assert origin.compiles == 1


@pytest.mark.parametrize("manifests", [True, False])
def test_a_wholly_damaged_cache_is_made_again(root: Path, manifests: bool) -> None:
    for path in root.glob("*/*"):
        if manifests or path.name != "manifest":
            DAMAGES["truncated"](path)
    assert fresh.run(USE) == "compiled"
    assert fresh.run(USE) == "cached"


def test_of_four_processes_at_once_one_compiles(root: Path) -> None:
    shutil.rmtree(next(root.glob("model-*")))
    processes = [fresh.start(USE) for _ in range(4)]
    assert sorted(map(fresh.finish, processes)) == ["cached", "cached", "cached", "compiled"]
    assert not [*root.glob("partial-*"), *root.glob("lock-*")]


def test_the_loser_of_a_race_takes_the_winners_entry(root: Path) -> None:
    cache = Cache()
    for facts in "first", "second":
        with cache.scratch() as folder:
            assert cache.publish(folder, "note", "f" * 32, facts=facts).facts == "first"


@pytest.mark.parametrize("moment", ["build.write_weights", "build.facts_of"])
def test_a_killed_compile_leaves_a_usable_cache(root: Path, moment: str) -> None:
    shutil.rmtree(next(root.glob("model-*")))
    kill = f"""
    import os, tileweld.targets.cpu.runtime.build as build
    {moment} = lambda *_: os.kill(os.getpid(), 9)
    """
    victim = fresh.start(kill + USE)
    victim.communicate(timeout=fresh.LIMIT_S)
    assert victim.returncode == -9
    assert fresh.run(USE) == "compiled"


def test_a_cache_path_that_is_a_file_gets_a_warning_and_a_stand_in(tmp_path: Path) -> None:
    occupied, temporary = tmp_path / "occupied", tmp_path / "tmp"
    occupied.write_text("precious")
    temporary.mkdir()
    output, errors = fresh.start(USE * 2, TILEWELD_CACHE_DIR=occupied, TMPDIR=temporary).communicate()
    assert output == "compiledcached"
    assert errors.count("as its cache (it is not a folder)") == 1
    assert occupied.read_text() == "precious"
    assert not list(temporary.iterdir())


def test_a_full_disk_is_an_error_about_the_cache(root: Path) -> None:
    fresh.run("""
        import pytest, resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, 4 << 20))
        with pytest.raises(tileweld.TileweldError, match="cannot write to the cache"):
            handmade.weights_reader(bytes(8 << 20)).model()
    """)
    assert not list(root.glob("partial-*"))


def test_the_least_recently_used_go_first(root: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    shutil.rmtree(next(root.glob("model-*")))
    abandoned, recent = root / f"partial-{'a' * 32}", root / f"partial-{'b' * 32}"
    abandoned.mkdir()
    recent.mkdir()
    os.utime(abandoned, (0, 0))
    monkeypatch.setenv("TILEWELD_CACHE_MAX_MB", "10")
    first, second, third = (handmade.weights_reader(bytes([i]) * (4 << 20)) for i in range(3))
    first.model()
    evicted = second.model()
    os.utime(evicted._dispatcher.first.library.parent, (1, 1))
    os.utime(first.model()._dispatcher.first.library.parent, (0, 0))
    first.model()  # a use makes it recent
    third.model()

    assert sum(item.bytes for item in Cache().items()) <= 10 << 20
    assert (first.model()._dispatcher.first.cached, third.model()._dispatcher.first.cached) == (True, True)
    assert not evicted._dispatcher.first.library.exists()
    assert (evicted.run({})[0] == 1).all()
    assert (abandoned.exists(), recent.exists()) == (False, True)


def test_a_bad_limit_is_named(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TILEWELD_CACHE_MAX_MB", "2GB")
    with pytest.raises(TileweldError, match="TILEWELD_CACHE_MAX_MB is '2GB'"):
        handmade.identity(np.float32).model()


def test_clear_deletes_only_what_is_tilewelds(root: Path, capsys: pytest.CaptureFixture[str]) -> None:
    theirs = [root / "model-final" / "weights.bin", root / "notes.txt", root.parent / "elsewhere" / "file"]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("precious")
    (root / f"model-{'0' * 32}").symlink_to(root.parent / "elsewhere")
    assert main(["cache", "info"]) == 0
    assert f"folder: {root}\nbuilds: 2\n" in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0
    assert sorted(path.name for path in root.iterdir()) == ["model-final", "notes.txt"]
    assert all(path.read_text() == "precious" for path in theirs)


def test_a_noted_digest_does_not_outlive_its_content(root: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(digests, "_SETTLED_NS", 0)
    path = root.parent / "large.bin"
    for content in bytes(9 << 20), b"\1" * (9 << 20):
        path.write_bytes(content)
        os.utime(path, (0, 0))  # as an archiver would
        time.sleep(0.05)  # past the tick of the file system's clock
        assert [digests.file_digest(path, Cache()) for _ in range(2)] == [digests.bytes_digest(content)] * 2
    assert len(list(root.glob("note-*"))) == 2


@pytest.mark.parametrize("size", [0, 1, 1 << 20, (9 << 20) - 1])
def test_a_digest_is_the_same_in_one_pass_and_on_threads(size: int) -> None:
    data, state = np.random.default_rng(size).bytes(size), digests.ContentDigest()
    for start in range(0, size, 700_001):
        state.update(data[start : start + 700_001])
    assert state.result() == digests.bytes_digest(data) != digests.bytes_digest(data + b"\0")
