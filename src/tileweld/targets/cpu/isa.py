"""The instruction sets that kernels are built for, and which of them this CPU runs."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass, replace

from ...errors import TileweldError


@dataclass(frozen=True)
class Isa:
    """One way to build `vector.h`."""

    name: str
    lanes: int  # of every vector, whatever its type
    registers: int  # that each hold one vector of float32
    flags: tuple[str, ...]  # for gcc and clang alike
    # These are set by `at_precision` alone.
    vnni: bool = False  # `vpdpbusd` multiplies bytes
    bf16_weights: bool = False  # constant operands of matrix products are rounded to bf16
    bf16_dot: bool = False  # and are multiplied by `vdpbf16ps`, or its emulation, which rounds the other operand too

    @property
    def exact_quads(self) -> bool:
        """Whether its dot product of four bytes is right for any bytes. x86's older one saturates."""
        return self.vnni or self.name not in _VNNI


# Features are spelled as Linux and both compilers spell them. -march is no use: gcc 12 takes a Zen 5 for a Zen 3.
_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq")
_FEATURES = {"avx512": _AVX512, "avx2": _AVX2}
_VNNI = {"avx512": "avx512_vnni", "avx2": "avx_vnni"}


def _enable(features: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"-m{feature}" for feature in features)


ISAS: dict[str, Isa] = {
    isa.name: isa
    for isa in (
        Isa("avx512", 16, 32, (*_enable(_AVX512), "-mprefer-vector-width=512", "-DTW_AVX512", "-DTW_LANES=16")),
        Isa("avx2", 8, 16, (*_enable(_AVX2), "-DTW_AVX2", "-DTW_LANES=8")),
        Isa("portable", 4, 16, ("-DTW_LANES=4",)),
        # Slow everywhere. It exists so that any machine can test the schedules that AVX-512 gets.
        Isa("portable16", 16, 32, ("-DTW_LANES=16",)),
    )
}


def _cpu_features() -> frozenset[str]:
    """The kernel's list, which leaves out what it has not enabled. Empty on other systems and other CPUs."""
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
            # The file is made as it is read, so stopping at the first core matters on a large machine.
            return frozenset(next((line for line in lines if line.startswith("flags")), "").split())
    except OSError:
        return frozenset()


@functools.cache
def runnable() -> tuple[Isa, ...]:
    """The instruction sets that this CPU runs, best first."""
    features = _cpu_features()
    return tuple(isa for isa in ISAS.values() if features.issuperset(_FEATURES.get(isa.name, ())))


def at_precision(isa: Isa, precision: str) -> Isa:
    """The instruction set with the shortcuts that this precision allows and this CPU has."""
    isa = replace(isa, vnni=_VNNI.get(isa.name) in _cpu_features())
    if precision == "exact":
        return isa
    dot = isa.name == "portable16" or (isa.name == "avx512" and "avx512_bf16" in _cpu_features())
    return replace(isa, bf16_weights=True, bf16_dot=dot)


def choose(name: str | None) -> Isa:
    """The instruction set of that name; with no name, the one in $TILEWELD_ISA, or else the best."""
    setting = "isa"
    if name is None:
        setting, name = "TILEWELD_ISA", os.environ.get("TILEWELD_ISA")
        if not name:
            return runnable()[0]
    isa = ISAS.get(name)
    if isa is not None and isa in runnable():
        return isa
    cause = f"there is no instruction set named {name!r}" if isa is None else f"this CPU cannot run {name} code"
    choices = ", ".join(choice.name for choice in runnable())
    raise TileweldError(f"{cause}; set {setting} to one of {choices}, or leave it unset for the best")
