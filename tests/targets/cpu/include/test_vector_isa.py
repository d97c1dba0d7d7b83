"""Choosing an instruction set, and building for those that this CPU cannot run."""

import platform
import subprocess
from types import SimpleNamespace

import pytest
from vector_driver import CASES, SYSTEM_CC, ZIG_CC, compile_cases

from tileweld.errors import TileweldError
from tileweld.targets.cpu import isa as isas
from tileweld.targets.cpu.isa import ISAS, choose, runnable


@pytest.fixture
def avx2_cpu(monkeypatch):
    monkeypatch.delenv("TILEWELD_ISA", raising=False)
    monkeypatch.setattr(isas, "_cpu_features", lambda: frozenset({"avx2", "fma", "f16c", "bmi2", "avx512f"}))
    runnable.cache_clear()
    yield
    runnable.cache_clear()


def test_a_name_beats_the_environment_which_beats_the_best(avx2_cpu, monkeypatch):
    assert [isa.name for isa in runnable()] == ["avx2", "portable", "portable16"]
    assert choose(None).name == "avx2"
    monkeypatch.setenv("TILEWELD_ISA", "portable16")
    assert choose(None).name == "portable16"
    assert choose("portable").name == "portable"


def test_a_bad_choice_names_the_fix(avx2_cpu, monkeypatch):
    with pytest.raises(TileweldError, match="cannot run avx512 code; set isa to one of avx2, portable, portable16"):
        choose("avx512")
    monkeypatch.setenv("TILEWELD_ISA", "sse")
    with pytest.raises(TileweldError, match="no instruction set named 'sse'; set TILEWELD_ISA to"):
        choose(None)


@pytest.mark.parametrize(("word", "best"), [(0x8FB, "neon"), (0x119FFB, "neon-dot"), (0, "portable")])
def test_an_arm_core_gets_the_best_set_that_its_kernel_reports(word, best, monkeypatch):
    """The words are AT_HWCAP of a Cortex-A53 and of a Neoverse N1, as qemu gives them."""
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr("ctypes.CDLL", lambda _: SimpleNamespace(getauxval=lambda key: {16: word}[key.value]))
    assert runnable.__wrapped__()[0].name == best


def libraries_needed(cases):
    symbols = subprocess.run(["nm", "-u", cases], capture_output=True, text=True, check=True).stdout.split()[1::2]
    return set(symbols) - {"_GLOBAL_OFFSET_TABLE_"}


def test_no_library_is_needed(driver):
    if driver.sanitized:
        pytest.skip("the sanitizers are libraries")
    assert not libraries_needed(driver.cases)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the compilers do not build for x86 here")
@pytest.mark.parametrize("compiler", [SYSTEM_CC, ZIG_CC], ids=["system", "zig"])
@pytest.mark.parametrize("name", ["avx512", "avx2"])
def test_code_that_cannot_run_here_compiles(name, compiler, tmp_path):
    if ISAS[name] in runnable():
        pytest.skip("the other tests run it")
    if compiler is ZIG_CC:
        pytest.importorskip("ziglang")
    assert not libraries_needed(compile_cases(compiler, ISAS[name], tmp_path))


def test_zig_compiles_the_wide_portable_header(tmp_path):
    """Only one type of each kind, because the whole of it takes long and shares its source with the narrow one."""
    pytest.importorskip("ziglang")
    names = [name for name in CASES if name.endswith(("_f32", "_i64"))]
    assert not libraries_needed(compile_cases(ZIG_CC, ISAS["portable16"], tmp_path, names=names))
