"""Finds a C compiler, and words its command lines."""

from __future__ import annotations

import importlib.util
import os
import platform
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ....errors import NoCompiler, TileweldError, genuine
from ....system.digests import PACKAGE, digest
from ....system.paths import which

INCLUDE = PACKAGE / "targets" / "cpu" / "include"
_PROBE = PACKAGE / "runtime" / "probe.c"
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


def extra_flags() -> tuple[str, ...]:
    """What the test suite adds to every command, such as a sanitizer."""
    return tuple(os.environ.get("TILEWELD_TEST_CFLAGS", "").split())


def settings_digest() -> str:
    """Of all that shapes native code, except its source, its instruction set and its compiler."""
    return digest(platform.machine(), *FLAGS, *GCC_FLAGS, *_GCC_X86_FLAGS, *_AARCH64_FLAGS, *extra_flags())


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

    def macros_command(self, output: Path) -> list[str]:
        """Lists the predefined macros. They tell which compiler this is, where `cc` or a wrapper's name does not."""
        return [*self.command, "-E", "-dM", "-x", "c", os.devnull, "-o", str(output)]

    def probe_command(self, output: Path) -> list[str]:
        """For clang alone: lists a product and a sum as LLVM's code, which names each liberty taken with them."""
        return [*self.command, *FLAGS, "-w", "-S", "-emit-llvm", str(_PROBE), "-o", str(output)]

    def link_command(self, objects: Sequence[Path], output: Path) -> list[str]:
        # The interpreter has loaded libc already, and linking to it makes zig build its stubs, for seconds. This also
        # keeps out the start-up file with which -ffast-math flushes subnormals to zero. A sanitizer needs its library.
        libraries = extra_flags() or ("-nostdlib",)
        return [*self.command, "-shared", *libraries, *map(str, objects), "-o", str(output)]


def workarounds(macros: str) -> tuple[str, ...]:
    """The flags for the compiler that predefines these macros. clang, and so zig, also claims to be GNU C."""
    is_gcc = "__GNUC__" in macros and "__clang__" not in macros
    for_gcc = (*GCC_FLAGS, *(_GCC_X86_FLAGS if "__x86_64__" in macros else ()))
    return (*(for_gcc if is_gcc else ()), *(_AARCH64_FLAGS if "__aarch64__" in macros else ()))


def require_ieee(compiler: Compiler, listing: str) -> None:
    """Given what `probe_command` wrote. A wrapper script may put flags after ours, and no pragma overrules clang's."""
    if re.search(r"= f(mul|add) (fast|reassoc|nnan|ninf|nsz|arcp|contract|afn)\b", listing):
        raise TileweldError(
            f"the C compiler {shlex.join(compiler.command)} adds -ffp-contract=fast or a part of -ffast-math after "
            "tileweld's own flags, which would change the model's results; set CC to a plain gcc or clang"
        )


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
