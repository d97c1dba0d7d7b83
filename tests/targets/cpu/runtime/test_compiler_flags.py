"""No compiler, and no flag in $CC or after it, changes a result."""

from __future__ import annotations

import platform
import shlex
import sys
from pathlib import Path

import fresh
import numpy as np
import pytest
from programs import require

import tileweld

ZIG = shlex.join([sys.executable, "-m", "ziglang", "cc"])
LOOSE = "-Ofast -ffast-math -funsafe-math-optimizations -ffinite-math-only -ffp-contract=fast -funsigned-char"
# Prints a digest of the math functions' bits, which have no exact reference.
CODE = """
    import hashlib
    def exact(x, y):
        return np.isnan(x), x * x - y * y, x + 0.0, (x + 1e9) - 1e9, x / 49, x * 1e-40, x.astype(np.float64) * 0.1
    def inexact(x):
        wide = x.astype(np.float64)
        return np.exp(x) + x, np.tanh(x), np.sin(x), np.log(x * x), np.exp(wide), np.abs(wide) ** wide, (x * x).sum()
    x = np.random.default_rng(0).normal(0, 3, 999).astype(np.float32)
    odd = np.r_[x, np.float32([np.nan, np.inf, -0.0, 1e-42, 49])]
    with np.errstate(all="ignore"):
        expected = exact(odd, odd)
        for got, wanted in zip(tileweld.jit(exact)(odd, odd.copy()), expected):
            np.testing.assert_array_equal(got, wanted)
            assert (np.signbit(got) == np.signbit(wanted))[wanted == 0].all()
    assert np.float32(1e-42) * np.float32(2) > 0
    print(hashlib.sha256(b"".join(y.tobytes() for y in tileweld.jit(inexact)(x))).hexdigest())
"""


def appending(compiler: str, flags: str, folder: Path) -> Path:
    path = folder / "cc"
    path.write_text(f'#!/bin/sh\nexec {require(compiler)} "$@" {flags}\n')
    path.chmod(0o755)
    return path


@pytest.fixture(scope="module")
def bits() -> str:
    return fresh.run(CODE)


@pytest.mark.parametrize("compiler", ["gcc", "clang", "zig"])
def test_flags_in_cc_are_overridden_and_compilers_agree(compiler: str, bits: str) -> None:
    command = ZIG if compiler == "zig" else require(compiler)
    more = "-fsingle-precision-constant -march=native" if compiler == "gcc" else ""
    more += " -mfpmath=387" if more and platform.machine() == "x86_64" else ""
    assert fresh.run(CODE, CC=f"{command} {LOOSE} {more}") == bits


def test_gcc_fuses_nothing_though_it_is_told_to_last(bits: str, tmp_path: Path) -> None:
    assert fresh.run(CODE, CC=appending("gcc", "-ffp-contract=fast", tmp_path)) == bits


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", "-ffast-math"),
        ("gcc", "-ffinite-math-only"),
        ("gcc", "-fno-signed-zeros"),
        ("gcc", "-freciprocal-math"),
        ("gcc", "-fsingle-precision-constant"),
        ("clang", "-Ofast"),
        ("clang", "-funsafe-math-optimizations"),
        ("clang", "-fno-honor-nans"),
        ("clang", "-ffp-contract=fast"),
    ],
)
def test_flags_that_follow_ours_are_refused(compiler, flags, tmp_path, monkeypatch) -> None:
    monkeypatch.setenv("CC", str(appending(compiler, flags, tmp_path)))
    with pytest.raises(tileweld.TileweldError, match="would change the model's results"):
        tileweld.jit(lambda x: x * x + x)(np.ones(3))
