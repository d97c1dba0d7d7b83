"""Finding a compiler, and what happens when it is missing, broken or interrupted."""

from __future__ import annotations

import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import aarch64
import fresh
import handmade
import numpy as np
import pytest

from tileweld import TileweldError
from tileweld.store.cache import Cache
from tileweld.targets.cpu.isa import ISAS
from tileweld.targets.cpu.runtime import shim
from tileweld.targets.cpu.runtime.background_builds import BackgroundBuilds
from tileweld.targets.cpu.runtime.objects import batches
from tileweld.targets.cpu.runtime.toolchain import GCC_FLAGS, Compiler, require_compiler


def script(path: Path, body: str) -> Path:
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_the_order_of_preference(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    assert Path(require_compiler().command[0]).name == "zig"
    for name in "clang", "gcc", "cc":
        path = script(tmp_path / name, "")
        assert require_compiler().command == (str(path),)
    monkeypatch.setenv("CC", "clang -m64")
    assert require_compiler().command == (str(tmp_path / "clang"), "-m64")
    monkeypatch.setenv("CC", str(script(tmp_path / "my compiler", "")))
    assert require_compiler().command == (str(tmp_path / "my compiler"),)


def test_with_no_compiler_the_error_says_how_to_get_one(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TILEWELD_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(TileweldError, match=r"no C compiler was found.*pip install ziglang"):
        handmade.identity(np.float32).model()
    monkeypatch.setenv("CC", "gcc-99")
    with pytest.raises(TileweldError, match="CC is set to 'gcc-99', which is not a program"):
        handmade.identity(np.float32).model()


def test_a_failing_compiler_is_quoted(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", "echo 'error: out of cheese' >&2; exit 3")))
    with pytest.raises(TileweldError, match=r"(?s)failed with status 3.*out of cheese.*Set CC"):
        handmade.identity(np.float32).model()


def test_zig_alone_builds_the_runtime_and_a_model(tmp_path: Path) -> None:
    code = """
        assert handmade.identity(np.int8, "n").model().run({"x": [1, 2, 3]})[0].tolist() == [1, 2, 3]
        handmade.launcher().model().run({"ask": [100, 64, 3, 1000]})
    """
    fresh.run(code, PATH=tmp_path, CC=None)


@pytest.mark.parametrize("family", ["gcc", "zig"])
def test_only_gcc_gets_its_workarounds(family: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    if family == "gcc" and not shutil.which("gcc"):
        pytest.skip("needs gcc")
    real = "gcc" if family == "gcc" else shlex.join([sys.executable, "-m", "ziglang", "cc"])
    log = tmp_path / "log"
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", f'echo "$@" >> "{log}"; exec {real} "$@"')))
    monkeypatch.setenv("TILEWELD_CACHE_DIR", str(tmp_path / "cache"))
    handmade.identity(np.float32).model()
    compiles = [line for line in log.read_text().splitlines() if " -c " in line]
    assert {" ".join(GCC_FLAGS) in line for line in compiles} == {family == "gcc"}

    log.unlink()
    handmade.identity(np.float32).model()
    assert not log.exists()


@pytest.mark.parametrize("compiler", [aarch64.gcc, aarch64.clang])
def test_on_arm_the_runtime_needs_only_libc_and_python(compiler, tmp_path, monkeypatch) -> None:
    def symbols(*arguments):
        listing = subprocess.check_output(["nm", "-D", "--format=just-symbols", *arguments], text=True)
        return {symbol.partition("@")[0] for symbol in listing.split()}

    monkeypatch.setenv("TILEWELD_CACHE_DIR", str(tmp_path))
    with BackgroundBuilds(Cache(), Compiler.at(*compiler()), ISAS["neon"]) as workshop:
        needed = symbols("-u", workshop.runtime.result().checked_path(shim.LIBRARY))
    libc = subprocess.check_output([*aarch64.gcc(), "-print-file-name=libc.so.6"], text=True).strip()
    assert "pthread_create" in needed
    assert all(symbol.startswith(("Py", "_Py")) for symbol in needed - symbols(libc))


def is_alive(pid: str) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_children_and_an_interrupt_no_files(tmp_path: Path, number: int) -> None:
    pids, cache = tmp_path / "pids", tmp_path / "cache"
    pids.touch()
    compiler = script(tmp_path / "cc", f"sleep 600 & echo $$ $! >> '{pids}'; wait")
    code = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        handmade.identity(np.float32).model()
    """
    process = fresh.start(code, CC=compiler, TILEWELD_CACHE_DIR=cache)
    while process.poll() is None and not (pids.read_text() and len(list(cache.glob("partial-*"))) == 2):
        time.sleep(0.01)
    process.send_signal(number)
    assert "KeyboardInterrupt" in process.communicate(timeout=fresh.LIMIT_S)[1] or number != signal.SIGINT
    deadline = time.monotonic() + 60
    while any(map(is_alive, pids.read_text().split())):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert not list(cache.iterdir()) or number != signal.SIGINT


@pytest.mark.parametrize("cores", [1, 2, 64])
def test_batches_hold_every_unit_once(cores: int) -> None:
    units = {str(i): "x" * (900 * i) for i in range(20)}
    groups = batches(units, cores)
    assert sorted(key for group in groups for key in group) == sorted(units)
    assert min(cores, 20) <= len(groups) <= 2 * cores
    assert len(batches(dict.fromkeys("abcde", "tiny"), cores)) == 1
