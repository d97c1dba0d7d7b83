"""Finds a C compiler, and words its command lines."""

from __future__ import annotations

import importlib.util
import os
import platform
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from ....errors import NoCompiler, TileweldError, genuine
from ....system.digests import PACKAGE, digest
from ....system.paths import which

INCLUDE = PACKAGE / "targets" / "cpu" / "include"
_PROBE = Path(__file__).absolute().with_name("probe.c")
FLAGS = (
    "-std=gnu11",
    "-O2",
    # These follow the user's flags, and undo -ffast-math and each of its parts. include/arithmetic.h checks that.
    "-ffp-contract=off",
    "-fno-fast-math",
    "-fno-math-errno",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-stack-protector",
    "-Wno-psabi",
)
# gcc 12's PRE pass makes invalid code of a cast splat, and then crashes (-fchecking shows it). Each of the first three
# would keep that pass running. Kernels come hoisted and vectorised, so they lose nothing. clang refuses the flags.
GCC_FLAGS = ("-fno-tree-pre", "-fno-code-hoisting", "-fno-tree-vectorize", "-fno-single-precision-constant")
_GCC_X86_FLAGS = ("-mfpmath=sse",)  # x87 registers keep more digits than a float has
# Otherwise each atomic operation is a call into libgcc, which is not linked.
_AARCH64_FLAGS = ("-mno-outline-atomics",)

# A batch from the cache may hold phases that this program does not launch, and the linker drops those.
_SECTIONS = ("-ffunction-sections", "-fdata-sections")
_COLD = ("-DTW_COLD_IS_UNOPTIMISED",)  # see abi.h
# Passes that find nothing to do in kernels. Others do: without gcse, the second cse or jump
# threading, some kernels are 5 to 15% slower, and without the second scheduling 1%.
_IDLE_PASSES = (
    "tree-bit-ccp tree-pta tree-dse dse ipa-modref ipa-sra ipa-icf ipa-vrp ipa-bit-cp partial-inlining "
    "tree-loop-distribute-patterns optimize-strlen store-merging crossjumping tree-tail-merge"
)


class Effort(Enum):
    """How hard the compiler works on a unit, as the flags for any compiler and those for gcc. No result changes."""

    FULL = _COLD, ()
    LEAN = (*_SECTIONS, *_COLD), tuple(f"-fno-{name}" for name in _IDLE_PASSES.split())
    LIGHT = ("-O1", *_COLD), ("-Og",)  # for code that only plans and launches. At -Og, zig adds a sanitizer.


def extra_flags() -> tuple[str, ...]:
    """What the test suite adds to every command, such as a sanitizer. It is part of the cache's keys."""
    return tuple(os.environ.get("TILEWELD_TEST_CFLAGS", "").split())


def settings_digest() -> str:
    """Of all that shapes native code, except its source, its instruction set and its compiler."""
    efforts = repr([effort.value for effort in Effort])
    return digest(platform.machine(), *FLAGS, *GCC_FLAGS, *_GCC_X86_FLAGS, *_AARCH64_FLAGS, efforts, *extra_flags())


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    identity: str  # changes when the compiler does

    @staticmethod
    def at(executable: str, *arguments: str) -> Compiler:
        # Asking it for its version would cost a warm start a process.
        real = os.path.realpath(executable, strict=True)
        status = os.stat(real)
        identity = digest(real, str(status.st_size), str(int(status.st_mtime)), *arguments)
        return Compiler((os.path.abspath(executable), *arguments), identity)

    def compile_command(self, source: Path, output: Path, flags: Sequence[str] = ()) -> list[str]:
        return [*self.command, *FLAGS, *flags, *extra_flags(), f"-I{INCLUDE}", "-c", str(source), "-o", str(output)]

    def examine(self, folder: Path, run: Callable[[list[str]], None]) -> str:
        """Gives the predefined macros. They tell which compiler this is, where `cc` or a wrapper's name does not."""

        def output_of(*arguments: str) -> str:
            (output := folder / "examined.txt").write_bytes(b"")
            run([*self.command, *arguments, "-o", str(output)])
            return output.read_text(errors="replace")

        macros = output_of("-E", "-dM", "-x", "c", os.devnull)
        # A wrapper script may put flags after ours, and no pragma overrules clang's. LLVM's code for a product and a
        # sum names each liberty that is taken with them.
        listing = output_of(*FLAGS, "-w", "-S", "-emit-llvm", str(_PROBE)) if "__clang__" in macros else ""
        if re.search(r"= f(mul|add) (fast|reassoc|nnan|ninf|nsz|arcp|contract|afn)\b", listing):
            raise TileweldError(
                f"the C compiler {shlex.join(self.command)} adds -ffp-contract=fast or a part of -ffast-math after "
                "tileweld's own flags, which would change the model's results; set CC to a plain gcc or clang"
            )
        return macros

    def link_command(self, objects: Sequence[Path], output: Path) -> list[str]:
        # The interpreter has loaded libc already, and linking to it makes zig build its stubs, for seconds. This also
        # keeps out the start-up file with which -ffast-math flushes subnormals to zero. A sanitizer needs its library.
        libraries = extra_flags() or ("-nostdlib",)
        return [*self.command, "-shared", "-Wl,--gc-sections", *libraries, *map(str, objects), "-o", str(output)]


def flags_for(macros: str, effort: Effort) -> tuple[str, ...]:
    """The flags for the compiler that predefines these macros. clang, and so zig, also claims to be GNU C."""
    is_gcc = "__GNUC__" in macros and "__clang__" not in macros
    for_any, for_gcc = effort.value
    for_gcc = (*GCC_FLAGS, *(_GCC_X86_FLAGS if "__x86_64__" in macros else ()), *for_gcc)
    return (*for_any, *(for_gcc if is_gcc else ()), *(_AARCH64_FLAGS if "__aarch64__" in macros else ()))


def require_compiler() -> Compiler:
    """$CC, else the system's compiler, else the one in the ziglang wheel."""
    if chosen := os.environ.get("CC", "").strip():
        try:
            name, *arguments = [chosen] if which(chosen) else shlex.split(chosen)
        except genuine(ValueError):
            name, arguments = chosen, []
        if path := which(name):
            return Compiler.at(path, *arguments)
        raise NoCompiler(f"CC is set to {chosen!r}, which is not a program; set it to a C compiler, or unset it")
    for name in ("cc", "gcc", "clang"):
        if path := which(name):
            return Compiler.at(path)
    spec = importlib.util.find_spec("ziglang")
    if spec and spec.origin and (path := which(str(Path(spec.origin).with_name("zig")))):
        # With no target, zig uses every feature of this CPU, whichever instruction set was asked for.
        libc = "gnu" if platform.libc_ver()[0] == "glibc" else "musl"
        return Compiler.at(path, "cc", "-target", f"{platform.machine()}-linux-{libc}", "-g0")
    raise NoCompiler(
        "no C compiler was found; install gcc or clang (on Debian or Ubuntu: apt install gcc), "
        "or run `pip install ziglang`, or set CC"
    )


def compiler_identity() -> str | None:
    """None if there is no compiler, and so whatever the cache holds has to do."""
    try:
        return require_compiler().identity
    except NoCompiler:
        return None
