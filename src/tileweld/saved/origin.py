"""A .twm file as the origin of builds: those that it holds, or else new ones from its graph."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from ..errors import TileweldError, genuine
from ..ir.trace import Trace
from ..origin import FileOrigin, ModelOrigin, SourceFile, parse, path_or_bytes
from ..runtime import driver
from ..runtime.build import Build, Deferral, SharedWeights
from ..runtime.cache import Cache, digest
from ..runtime.driver import Variant
from ..runtime.machine import Machine
from ..runtime.options import Options
from ..runtime.shim import Unloadable
from ..runtime.toolchain import NoCompiler
from ..targets.cpu.isa import Isa
from . import builds
from .builds import SavedBuild
from .container import Container, Part
from .keywords import load_options, overridden

if TYPE_CHECKING:
    from ..frontends.kinds import Parsed

SUFFIX = ".twm"


def is_saved(source: object) -> bool:
    """By its name and never its content: whoever takes models from strangers must not be handed code to run."""
    return isinstance(source, str | os.PathLike) and os.fsdecode(source).lower().endswith(SUFFIX)


def origin_of(source: object) -> FileOrigin:
    return SavedOrigin(source) if is_saved(source) else ModelOrigin(source)


class SavedOrigin(FileOrigin):
    def __init__(self, source: object) -> None:
        if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
            raise TileweldError(f"load takes the path of a .twm file, or its bytes, not a {type(source).__name__}")
        name = os.fsdecode(source) if isinstance(source, str | os.PathLike) else "the saved model"
        if isinstance(source, memoryview) and source.c_contiguous:  # shared memory, perhaps, so it is not copied
            self.container = Container(source, name)
        else:
            self.container = Container(path_or_bytes(source), name)
        index = self.container.index
        with self.container.understanding():
            self.options = load_options(index["options"])
            self._model: Part = index["graph"]["model"]
            self._external: dict[str, Part] = dict(index["graph"]["external"])
            for location in map(PurePosixPath, self._external):
                if location.is_absolute() or ".." in location.parts or not location.name:
                    raise ValueError(f"external data at {location}")
            self._identity = digest(*map(self.container.checksums, [self._model, *self._external.values()]))
            self.release, self._is_current = index["release"], index["built"]["contract"] == builds.CONTRACT
            self._builds = list(map(SavedBuild.load, index["built"]["builds"])) if self._is_current else []
            self.interface = index["built"]["interface"] if self._is_current else None

    def __str__(self) -> str:
        return self.container.name

    def settled(self, options: Options) -> Options:
        return overridden(self.options, options)

    def builds_for(self, options: Options) -> list[SavedBuild]:
        return self._builds if options.key() == self.options.key() else []

    def holds(self, options: Options, variant: Variant) -> bool:
        return any(build.variant.key() == variant.key() for build in self.builds_for(options))

    def obtain(
        self, options: Options, variant: Variant, isa: Isa, machine: Machine, trace: Trace, shared: SharedWeights
    ) -> Build | Deferral:
        """`isa` is what a compile here would use. Unless the user named it, any other that runs will do."""
        held = [build for build in self.builds_for(options) if build.variant.key() == variant.key()]
        named = options.isa or os.environ.get("TILEWELD_ISA")
        wanted = [build for build in held if not named or build.isa == named]
        obstacles = {build.isa: build.obstacle() for build in reversed(wanted)}  # each one's plainest build has the say
        loaded = None
        with trace.stage("load"):
            if suited := [build for build in wanted if not build.obstacle()]:
                best = min(suited, key=lambda build: build.rank)
                try:
                    loaded = best.start(self.container, options.precision, machine, shared)
                except genuine(Unloadable, OSError) as error:
                    obstacles[best.isa] = f"its {best.isa} code does not load here ({error.__cause__ or error})"
            self.container.check(machine.threads)
        if loaded:
            return loaded
        try:
            return driver.obtain(self, options, variant, isa, machine, trace, shared)
        except NoCompiler as error:
            if variant.key() != Variant().key() and not held:
                raise NoCompiler(f"{error}. Or run such inputs where there is a compiler, and save it after") from None
            if not self._is_current:
                cause = f"its code is from tileweld {self.release}, and does not suit this release"
            elif not held:
                cause = "it was saved with other keywords"
            elif not wanted:
                cause = f"it has code for {', '.join(dict.fromkeys(build.isa for build in held))}, and not for {named}"
            else:
                cause = "; ".join(filter(None, obstacles.values()))
            raise NoCompiler(f"{self.container.name} has to be rebuilt from its graph: {cause}. But {error}") from None

    def recall(self, cache: Cache) -> str | None:
        return self._identity if self._is_current or self.interface else None

    def identify(self, cache: Cache, trace: Trace) -> str:
        self._parsed = self._parse(cache, trace)
        self.interface = self._parsed.source.interface if self._parsed.is_onnx else None
        return self._identity

    def files(self) -> Iterator[SourceFile]:
        for location, part in [(None, self._model), *self._external.items()]:
            yield SourceFile(location, self.container.blobs(part))

    @contextmanager
    def unpacked(self, name: str = "model") -> Iterator[Path]:
        """The source model as a file, with its external data beside it."""
        while any(PurePosixPath(location).parts[0] == name for location in self._external):
            name += "_"
        self.container.check(None)
        with ExitStack() as outer:
            with ExitStack() as stack:  # the scratch folder words the errors of these writes, and not of the caller
                folder = stack.enter_context(Cache().scratch())
                for location, blobs in self.files():
                    (path := folder / (location or name)).parent.mkdir(parents=True, exist_ok=True)
                    with open(path, "wb") as file:
                        file.writelines(blobs)
                outer.callback(stack.pop_all().close)
            yield folder / name

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_parsed": None}

    def _parse(self, cache: Cache, trace: Trace) -> Parsed:
        with trace.stage("read"):
            self.container.check(None)
            if not self._external:
                content = io.BytesIO()
                content.writelines(self.container.blobs(self._model))
                return parse(content.getvalue())
            with self.unpacked() as path:  # external data is mapped, and so outlives its files
                return parse(path)
