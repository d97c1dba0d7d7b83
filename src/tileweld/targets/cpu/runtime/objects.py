"""Compiles C to object files in the background, and keeps those in the cache for other programs to link.

Starting a compiler costs as much as a kernel or two, so phases and their long sweeps are compiled in batches. A batch
is one entry, with a link to it for each of those. Their symbols and keys come from their code, whatever its names.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, as_completed
from pathlib import Path

from ....errors import suppress
from ....ir.program import PhaseCode
from ....ir.trace import Trace
from ....system.digests import digest, sources_digest
from ....system.entries import Damaged, Entry, discard
from ...backend import BuildCache, EntryKind
from ..isa import Isa
from .jobs import Jobs
from .toolchain import INCLUDE, Compiler, Effort, extra_flags, flags_for, settings_digest

# Starting a compiler and parsing the headers takes as long as compiling about this many characters of kernels.
_WORTH_A_PROCESS = 8000
_LONGEST_BATCH = 300_000  # about two seconds
_OBJECT = "unit.o"


def batches(units: Mapping[str, str], cores: int) -> list[list[str]]:
    """Groups the keys of units, so that the groups' texts are about equally long."""
    total = sum(map(len, units.values()))
    count = min(len(units), 1 + total // _WORTH_A_PROCESS, cores * -(-total // (cores * _LONGEST_BATCH)))
    groups: list[list[str]] = [[] for _ in range(count)]
    lengths = [0] * count
    for key in sorted(units, key=lambda key: len(units[key]), reverse=True):
        shortest = lengths.index(min(lengths))
        groups[shortest].append(key)
        lengths[shortest] += len(units[key])
    return groups


class Objects:
    """Every path that it gives is a private copy, since another process may evict an entry before the link."""

    def __init__(self, cache: BuildCache, compiler: Compiler, isa: Isa, jobs: Jobs, folder: Path, trace: Trace) -> None:
        self._cache, self._compiler, self._isa = cache, compiler, isa
        self._jobs, self._folder, self._trace = jobs, folder, trace
        self.macros = jobs.start(self._ask_compiler)  # first, since every other task waits for it
        self._units: dict[str, Future[Path]] = {}
        self._symbols: dict[PhaseCode, str] = {}
        self._known: set[str] = set()  # the keys of phases and of sweeps
        self._phases: set[str] = set()
        self._waiting: dict[str, str] = {}  # the text of each that is in no batch yet, by its key
        self._batches: dict[Future[Path], list[str]] = {}
        self._reused: dict[str, Path] = {}  # by the batch's key

    def unit(self, text: str, effort: Effort = Effort.FULL) -> Future[Path]:
        """Compiled alone, and cached as a whole."""
        if (key := self._key(text)) not in self._units:
            name = f"{'launches' if effort is Effort.LIGHT else 'support'}{len(self._units)}"
            self._units[key] = self._jobs.start(functools.partial(self._unit, name, key, text, effort))
        return self._units[key]

    def phase(self, code: PhaseCode) -> str:
        """Gives its symbol. It is compiled once a core is free and a batch is worth starting, or by `flush`."""
        if code not in self._symbols:
            key = self._key(code.linked("phase"))
            symbol = self._symbols[code] = f"tw_phase_{key}"
            self._phases.add(key)
            self._want(key, symbol, code.linked(symbol))
            for sweep, text in code.sweeps.items():
                self._want(self._key(sweep), sweep, text)
        if self._jobs.has_room() and sum(map(len, self._waiting.values())) >= 2 * _WORTH_A_PROCESS:
            self._start(batches(self._waiting, 1)[0])
        return self._symbols[code]

    def flush(self) -> None:
        for batch in batches(self._waiting, self._jobs.width):
            self._start(batch)

    def phase_objects(self, progress: Callable[[int, int], None]) -> Iterator[Path]:
        """Waits for the objects of all phases, and tells how many of those are done."""
        self.flush()
        yield from self._reused.values()
        done = self._phases.difference(*self._batches.values())
        progress(len(done), len(self._phases))
        for future in as_completed(list(self._batches)):
            path, keys, name = future.result(), self._batches.pop(future), os.urandom(16).hex()
            entry = self._keep("batch", name, path)
            for key in keys:
                self._cache.link("kernel", key, self._compiler.identity, entry)
            self._reused[name] = path
            done |= self._phases.intersection(keys)
            progress(len(done), len(self._phases))
            yield path

    def compile(self, name: str, text: str, flags: Sequence[str], effort: Effort = Effort.FULL) -> Path:
        """For a task to call."""
        source, output = self._folder / f"{name}.c", self._folder / f"{name}.o"
        source.write_text(text, encoding="utf-8", errors="backslashreplace")
        command = self._compiler.compile_command(source, output, (*flags_for(self.macros.result(), effort), *flags))
        self._jobs.run(command, self._folder, self._trace.span(f"compile {source.name}"))
        return output

    def _ask_compiler(self) -> str:
        return self._compiler.examine(self._folder, lambda command: self._jobs.run(command, self._folder))

    def _key(self, text: str) -> str:
        return digest(text, sources_digest(INCLUDE), settings_digest(), *self._isa.flags)

    def _want(self, key: str, symbol: str, text: str) -> None:
        if key not in self._known and not self._reuse(key):
            self._waiting[key] = f"#pragma weak {symbol}\n{text}"  # two batches of one link may both hold it
        self._known.add(key)

    def _start(self, keys: list[str]) -> None:
        name, text = f"kernels{len(self._batches)}-{keys[0][:8]}", "\n".join(map(self._waiting.pop, keys))
        task = functools.partial(self.compile, name, text, self._isa.flags, Effort.LEAN)
        self._batches[self._jobs.start(task)] = keys

    def _reuse(self, key: str) -> bool:
        # A sanitizer registers every phase of a batch, so the linker would keep those whose routines are not linked.
        if extra_flags() or not (entry := self._cache.find("kernel", key, self._compiler.identity)):
            return False
        if entry.facts not in self._reused and (path := self._copy(entry, f"batch-{entry.facts}")):
            self._reused[entry.facts] = path
        return entry.facts in self._reused

    def _unit(self, name: str, key: str, text: str, effort: Effort) -> Path:
        entry = self._cache.find("support", key, self._compiler.identity)
        if not entry or not (path := self._copy(entry, name)):
            self._keep("support", key, path := self.compile(name, text, self._isa.flags, effort))
        return path

    def _copy(self, entry: Entry, name: str) -> Path | None:
        with suppress(Damaged):
            (copy := self._folder / f"{name}.o").write_bytes(entry.read(_OBJECT))
            return copy
        discard(entry.folder)
        return None

    def _keep(self, kind: EntryKind, key: str, path: Path) -> Entry:
        with self._cache.scratch() as folder:
            (folder / _OBJECT).write_bytes(path.read_bytes())
            return self._cache.publish(folder, kind, key, self._compiler.identity, facts=key)
