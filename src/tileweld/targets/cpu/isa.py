"""The instruction sets that kernels are built for, and which of them this CPU runs."""

from __future__ import annotations

import functools
import os
import platform
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from ...errors import TileweldError, genuine


@dataclass(frozen=True)
class Isa:
    """One way to build `vector.h`."""

    name: str
    lanes: int  # of every vector, whatever its type
    registers: int  # that each hold one vector of float32
    base_flags: tuple[str, ...]  # for gcc and clang alike
    architecture: str | None = None  # as `uname -m` spells it; None if the source builds for any
    base_features: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()  # features that rows of its matrix table need, those of older CPUs first
    # These are set by `at_precision` alone.
    extras: tuple[str, ...] = ()  # the optional features that it may use
    precision: str = "exact"

    @property
    def flags(self) -> tuple[str, ...]:
        """AMX has none, so that builds with and without it share what they can through the cache."""
        return (*self.base_flags, *(f"-DTW_HAS_{feature.upper()}" for feature in self.extras if feature not in AMX))

    @property
    def features(self) -> tuple[str, ...]:
        """All that its code needs of a CPU."""
        return (*self.base_features, *self.extras)

    @property
    def fma_rate(self) -> int:
        """Multiply-adds of float32 in a cycle, on two pipes."""
        return 2 * self.lanes

    @property
    def is_neon(self) -> bool:
        return "asimd" in self.base_features


# Features are spelled as Linux spells them, and on x86 as both compilers do. -march is no use: gcc 12 takes a Zen 5
# for a Zen 3, and zig refuses Arm's names.
_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq")
AMX = ("amx_bf16", "amx_int8", "amx_tile")  # they come together
_OPTIONAL = {"avx512": ("avx512_vnni", "avx512_bf16", *AMX), "avx2": ("avx_vnni",)}
_SLOWER_THAN_FMA = {"GenuineIntel": "avx512_bf16"}  # by vendor
_AT_HWCAP, _HWCAP_BITS = 16, {"asimd": 1, "atomics": 8, "asimdhp": 10, "asimddp": 20, "sve": 22}


def _x86(name: str, lanes: int, registers: int, features: tuple[str, ...], *flags: str) -> Isa:
    enabled = (f"-m{feature}" for feature in features)
    return Isa(name, lanes, registers, (*enabled, *flags, f"-DTW_LANES={lanes}"), "x86_64", features, _OPTIONAL[name])


ISAS: dict[str, Isa] = {
    isa.name: isa
    for isa in (
        _x86("avx512", 16, 32, _AVX512, "-mprefer-vector-width=512", "-DTW_AVX512"),
        _x86("avx2", 8, 16, _AVX2, "-DTW_AVX2"),
        # The two differ only in how they multiply bytes.
        Isa("neon-dot", 4, 32, ("-DTW_NEON", "-DTW_LANES=4"), "aarch64", ("asimd", "asimddp")),
        Isa("neon", 4, 32, ("-DTW_NEON", "-DTW_LANES=4"), "aarch64", ("asimd",)),
        Isa("portable", 4, 16, ("-DTW_LANES=4",)),
        # Slow everywhere. It exists so that any machine can test the schedules that AVX-512 gets.
        Isa("portable16", 16, 32, ("-DTW_LANES=16",)),
    )
}


def _cpu_features() -> frozenset[str]:
    """The kernel's list, which leaves out what it has not enabled. Empty on other systems and other CPUs."""
    if platform.machine() == "aarch64":
        return _arm_features()
    return frozenset(_cpu_fact("flags").split())


def _cpu_fact(name: str) -> str:
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
            # The file is made as it is read, so stopping at the first core matters on a large machine.
            return next((line for line in lines if line.startswith(name)), "").partition(":")[2].strip()
    except genuine(OSError):
        return ""


def _arm_features() -> frozenset[str]:
    """From the word that the kernel hands each process. Under an emulator, /proc/cpuinfo may be the host's."""
    import ctypes

    getauxval = ctypes.CDLL(None).getauxval
    getauxval.restype = ctypes.c_ulong
    word = getauxval(ctypes.c_ulong(_AT_HWCAP))
    return frozenset(feature for feature, bit in _HWCAP_BITS.items() if word >> bit & 1)


def lacking(features: Iterable[str]) -> tuple[str, ...]:
    """Those of the features that this CPU does not have. No two architectures share one."""
    present = _cpu_features()
    return tuple(feature for feature in features if feature not in present)


@functools.cache
def runnable() -> tuple[Isa, ...]:
    """The instruction sets that this CPU runs, best first."""
    features = _cpu_features()
    return tuple(isa for isa in ISAS.values() if features.issuperset(isa.features))


def at_precision(isa: Isa, precision: str, features: Collection[str] | None = None) -> Isa:
    """The instruction set with the optional features that pay on this CPU, or with those among `features`."""
    if features is None:
        features = _cpu_features()
        if not features.issuperset(AMX):  # which takes the products, and leaves it the conversions
            features -= {_SLOWER_THAN_FMA.get(_cpu_fact("vendor_id"))}
    return replace(isa, precision=precision, extras=tuple(filter(features.__contains__, isa.optional)))


def named(name: str, precision: str = "exact") -> Isa:
    """The instruction set for code that leaves this machine. It need not run here, and has no extras of this CPU."""
    if name not in ISAS:
        raise TileweldError(f"there is no instruction set named {name!r}; set isa to one of {', '.join(ISAS)}")
    return at_precision(ISAS[name], precision, ())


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
