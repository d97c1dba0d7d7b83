"""Turns a program's C into a cache entry. Whatever is known early is compiled while the passes still run."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from ....errors import CompilerBug, suppress
from ....ir.program import WEIGHTS, PhaseCode, Program
from ....ir.trace import Trace
from ....system.entries import Damaged, Entry, discard
from ....system.machine import usable_cores
from ...backend import BuildCache
from ..isa import Isa
from ..support import solver_unit
from . import build, shim
from .baseline import baseline
from .jobs import CompilerFailed, Jobs
from .objects import Objects, batches
from .toolchain import Compiler, Effort

_PROBE = '#include "contract.h"\n#include "index.h"\nint tw_probe(void) { return 0; }\n'


class BackgroundBuilds:
    """Leaving its `with` block stops all work and deletes what is unfinished."""

    def __init__(self, cache: BuildCache, compiler: Compiler, isa: Isa, trace: Trace | None = None) -> None:
        self._cache, self._compiler, self._isa, self._trace = cache, compiler, isa, trace or Trace()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._folder = stack.enter_context(self._cache.scratch())
            self._jobs = stack.enter_context(Jobs(usable_cores()))
            self._objects = Objects(self._cache, self._compiler, self._isa, self._jobs, self._folder, self._trace)
            self.runtime = self._jobs.start(self._runtime)
            self.foresee(solver_unit())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def foresee(self, code: str | PhaseCode) -> None:
        """Starts on a support unit or a phase that the program is likely to need."""
        if isinstance(code, str):
            self._objects.unit(code)
        else:
            self._objects.phase(code)

    def make(self, program: Program, key: str, trace: Trace) -> Entry:
        objects = self._objects
        names = "".join(f"#define {name} {objects.phase(code)}\n" for name, code in program.phases.items())
        objects.flush()
        phases = {code.alone(name) for name, code in program.phases.items()}
        launches = {unit: unit for unit in program.units if unit not in phases}
        units = [
            *map(objects.unit, program.support),
            *(objects.unit(names + "\n".join(batch), Effort.LIGHT) for batch in batches(launches, self._jobs.width)),
        ]
        with self._cache.scratch() as folder:
            self._jobs.take_every_core()
            with trace.stage("pack weights"):
                build.write_weights(program, folder / WEIGHTS)
            with trace.stage("compile C"), self._blaming():
                paths = list(objects.phase_objects(functools.partial(trace.progress, "compile C")))
                paths += [future.result() for future in units]
            with trace.stage("link"), self._blaming():
                self._jobs.start(functools.partial(self._link, paths, folder / build.LIBRARY)).result()
            facts = build.facts_of(program, trace.seconds)
            return self._cache.publish(folder, "model", key, self._compiler.identity, facts)

    def baseline(self) -> dict[str, Any]:
        return baseline(self._objects.macros.result())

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
        self._link([self._objects.compile("probe", _PROBE, self._isa.flags)], self._folder / "probe.so")

    def _runtime(self) -> Entry:
        if entry := self._cache.find("runtime", shim.key(), self._compiler.identity):
            try:
                entry.checked_path(shim.LIBRARY)
                return entry
            except Damaged:
                discard(entry.folder)
        # As one unit, since libc's headers take longer than the files themselves.
        files = "#define _GNU_SOURCE\n" + "".join(
            f'#include "{source.name}"\n' for source in sorted(shim.SOURCES.glob("*.c"))
        )
        code = self._objects.compile("whole_runtime", files, [f"-I{shim.SOURCES}"], Effort.LEAN)
        with self._cache.scratch() as folder:
            self._link([code], folder / shim.LIBRARY)
            return self._cache.publish(folder, "runtime", shim.key(), self._compiler.identity, self.baseline())

    def _link(self, objects: Sequence[Path], output: Path) -> None:
        command = self._compiler.link_command(objects, output)
        self._jobs.run(command, self._folder, self._trace.span(f"link {output.name}"))
