"""A .twm file as the source of builds: those that it holds, or else new ones from its graph."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ..errors import NoCompiler, TileweldError
from ..ir.program import Deferral
from ..ir.trace import Trace
from ..ir.variants import Variant
from ..options import Options
from ..system.digests import digest
from ..targets.backend import Backend, Executable, Request
from . import saved_builds
from .cache import Cache
from .container import Container, Part
from .keywords import load_options, overridden
from .saved_builds import SavedBuild, SavedFiles
from .sources import FileSource, ModelSource, SourceFile, parse, path_or_bytes

if TYPE_CHECKING:
    from ..frontends.kinds import Parsed

SUFFIX = ".twm"


def is_saved(source: object) -> bool:
    """By its name and never its content: whoever takes models from strangers must not be handed code to run."""
    return isinstance(source, str | os.PathLike) and os.fsdecode(source).lower().endswith(SUFFIX)


def source_of(source: object) -> FileSource:
    return SavedSource(source) if is_saved(source) else ModelSource(source)


class SavedSource(FileSource):
    def __init__(self, source: object) -> None:
        source = source.data if isinstance(source, np.ndarray) else source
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
            self.attached = {name: bytes(self.container.read(x)) for name, x in index.get("attached", {}).items()}
            self._identity = digest(*map(self.container.checksums, [self._model, *self._external.values()]))
            self.release, self._is_current = index["release"], index["built"]["contract"] == saved_builds.CONTRACT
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

    def obtain(self, backend: Backend, options: Options, request: Request) -> Executable | Deferral:
        key = request.variant.key()
        builds = (build for build in self.builds_for(options) if build.variant.key() == key)
        held = {build.platform: SavedFiles(self.container, build.parts) for build in builds}
        with request.trace.stage("load"):
            loaded = backend.load(request, held) if held else "it was saved with other keywords"
            self.container.check(options.threads)
        if not isinstance(loaded, str):
            return loaded
        try:
            return backend.build(request)
        except NoCompiler as error:
            if key != Variant().key() and not held:
                raise NoCompiler(f"{error}. Or run such inputs where there is a compiler, and save it after") from None
            if not self._is_current:
                loaded = f"its code is from tileweld {self.release}, and does not suit this release"
            raise NoCompiler(f"{self.container.name} has to be rebuilt from its graph: {loaded}. But {error}") from None

    def recall(self) -> str | None:
        return self._identity if self._is_current or self.interface else None

    def identify(self, trace: Trace) -> str:
        self._parsed = self._parse(trace)
        self.interface = self._parsed.source.interface if self._parsed.is_onnx else None
        return self._identity

    @contextmanager
    def files(self) -> Iterator[Iterator[SourceFile]]:
        parts, container = [(None, self._model), *self._external.items()], self.container
        yield (
            SourceFile(at, container.blobs(part), [partial(container.read, [n]) for n in part]) for at, part in parts
        )

    @contextmanager
    def unpacked(self, name: str = "model") -> Iterator[Path]:
        """The source model as a file, with its external data beside it."""
        while any(PurePosixPath(location).parts[0] == name for location in self._external):
            name += "_"
        self.container.check(None)
        with ExitStack() as outer:
            with ExitStack() as stack:  # the scratch folder words the errors of these writes, and not of the caller
                folder = stack.enter_context(Cache().scratch())
                for location, blobs, _ in stack.enter_context(self.files()):
                    (path := folder / (location or name)).parent.mkdir(parents=True, exist_ok=True)
                    with open(path, "wb") as file:
                        file.writelines(blobs)
                outer.callback(stack.pop_all().close)
            yield folder / name

    def portable(self) -> NDArray[np.uint8]:
        return self.container.whole()

    def _parse(self, trace: Trace) -> Parsed:
        with trace.stage("read"):
            self.container.check(None)
            if not self._external:
                content = io.BytesIO()
                content.writelines(self.container.blobs(self._model))
                return parse(content.getvalue())
            with self.unpacked() as path:  # external data is mapped, and so outlives its files
                return parse(path)
