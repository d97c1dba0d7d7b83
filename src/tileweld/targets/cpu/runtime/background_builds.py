"""Turns C into cache entries. What all models share is built in the background, while the passes run."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from ....errors import CompilerBug, suppress
from ....ir.program import WEIGHTS, Program
from ....ir.trace import Trace
from ....system.digests import digest, sources_digest
from ....system.entries import Damaged, Entry, discard
from ....system.machine import usable_cores
from ...backend import BuildCache
from ..isa import Isa
from ..support import solver_unit
from . import build, shim
from .baseline import baseline
from .jobs import CompilerFailed, Jobs
from .toolchain import INCLUDE, Compiler, require_ieee, settings_digest, workarounds

# Starting a compiler and parsing the headers takes as long as compiling about this many characters of kernels.
_WORTH_A_PROCESS = 2000
_OBJECT = "unit.o"
_PROBE = '#include "contract.h"\n#include "index.h"\nint tw_probe(void) { return 0; }\n'


def batches(units: Sequence[str], cores: int) -> list[str]:
    """Joins units into a few texts of about equal length, the longest first."""
    # Length is a rough guide to compile time, so each core gets two batches, and whichever is free takes the next.
    count = min(len(units), 1 if cores == 1 else 2 * cores, 1 + sum(map(len, units)) // _WORTH_A_PROCESS)
    groups: list[list[str]] = [[] for _ in range(count)]
    lengths = [0] * count
    for unit in sorted(units, key=len, reverse=True):
        shortest = lengths.index(min(lengths))
        groups[shortest].append(unit)
        lengths[shortest] += len(unit)
    return ["\n".join(group) for group in groups]


class BackgroundBuilds:
    """Leaving its `with` block stops all work and deletes what is unfinished."""

    def __init__(self, cache: BuildCache, compiler: Compiler, isa: Isa, trace: Trace | None = None) -> None:
        self._cache, self._compiler, self._isa, self._trace = cache, compiler, isa, trace or Trace()
        self._support: dict[str, Future[Path]] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._folder = stack.enter_context(self._cache.scratch())
            self._jobs = stack.enter_context(Jobs(usable_cores()))
            self._macros = self._jobs.start(self._ask_compiler)  # first, since every other task waits for it
            self.runtime = self._jobs.start(self._runtime)
            self.foresee(solver_unit())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def foresee(self, unit: str) -> None:
        """Starts on a support unit that the program is likely to need."""
        if unit not in self._support:
            name = f"support{len(self._support)}"
            self._support[unit] = self._jobs.start(functools.partial(self._support_object, name, unit))

    def make(self, program: Program, key: str, trace: Trace) -> Entry:
        for unit in program.support:
            self.foresee(unit)
        objects: list[Future[Path]] = [
            self._jobs.start(functools.partial(self._compile_text, f"kernels{i}", text))
            for i, text in enumerate(batches(program.units, self._jobs.width))
        ]
        with self._cache.scratch() as folder:
            with trace.stage("pack weights"):
                build.write_weights(program, folder / WEIGHTS)
            with trace.stage("compile C"), self._blaming():
                paths = [future.result() for future in (*objects, *map(self._support.__getitem__, program.support))]
            with trace.stage("link"), self._blaming():
                self._jobs.start(functools.partial(self._link, paths, folder / build.LIBRARY)).result()
            facts = build.facts_of(program, trace.seconds)
            return self._cache.publish(folder, "model", key, self._compiler.identity, facts)

    def baseline(self) -> dict[str, Any]:
        return baseline(self._macros.result())

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        """A compiler that builds our headers for this instruction set works, so what it rejects is our mistake."""
        try:
            yield
        except CompilerFailed as failure:
            if failure.rejects_source:
                with suppress(CompilerFailed):
                    self._jobs.start(self._probe).result()
                    raise CompilerBug(f"a working compiler rejected the generated C; {failure.report}") from None
            raise

    def _probe(self) -> None:
        self._link([self._compile_text("probe", _PROBE)], self._folder / "probe.so")

    def _ask_compiler(self) -> str:
        macros = self._folder / "macros.txt"
        macros.touch()
        self._jobs.run(self._compiler.macros_command(macros), self._folder)
        text = macros.read_text(errors="replace")
        if "__clang__" in text:
            listing = self._folder / "probe.ll"
            self._jobs.run(self._compiler.probe_command(listing), self._folder)
            require_ieee(self._compiler, listing.read_text(errors="replace"))
        return text

    def _runtime(self) -> Entry:
        if entry := self._cache.find("runtime", shim.key(), self._compiler.identity):
            try:
                entry.checked_path(shim.LIBRARY)
                return entry
            except Damaged:
                discard(entry.folder)
        objects = [self._compile(source, ()) for source in sorted(shim.SOURCES.glob("*.c"))]
        with self._cache.scratch() as folder:
            self._link(objects, folder / shim.LIBRARY)
            return self._cache.publish(folder, "runtime", shim.key(), self._compiler.identity, self.baseline())

    def _support_object(self, name: str, text: str) -> Path:
        """A private copy, since another process may evict the entry before the link."""
        key = digest(text, sources_digest(INCLUDE), settings_digest(), *self._isa.flags)
        if entry := self._cache.find("support", key, self._compiler.identity):
            with suppress(Damaged):
                copy = self._folder / f"{name}.o"
                copy.write_bytes(entry.read(_OBJECT))
                return copy
            discard(entry.folder)
        path = self._compile_text(name, text)
        with self._cache.scratch() as folder:
            (folder / _OBJECT).write_bytes(path.read_bytes())
            self._cache.publish(folder, "support", key, self._compiler.identity)
        return path

    def _compile_text(self, name: str, text: str) -> Path:
        source = self._folder / f"{name}.c"
        source.write_text(text, encoding="utf-8", errors="backslashreplace")
        return self._compile(source, self._isa.flags)

    def _compile(self, source: Path, flags: Sequence[str]) -> Path:
        output = self._folder / f"{source.stem}.o"
        command = self._compiler.compile_command(source, output, (*workarounds(self._macros.result()), *flags))
        with self._trace.span(f"compile {source.name}"):
            self._jobs.run(command, self._folder)
        return output

    def _link(self, objects: Sequence[Path], output: Path) -> None:
        with self._trace.span(f"link {output.name}"):
            self._jobs.run(self._compiler.link_command(objects, output), self._folder)
