"""A model's file or bytes as the source of its graphs. No frontend and no pass is imported until a build is needed."""

from __future__ import annotations

import io
import os
import stat
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from ..errors import Contradiction, TileweldError, ValuesNeeded, genuine, suppress
from ..ir.program import Deferral, carriers
from ..ir.trace import Trace
from ..ir.variants import Variant, consistent_graph
from ..options import Options
from ..system.digests import digest, sources_digest
from ..system.paths import is_file, mode_of
from ..targets.backend import Backend, Executable, Request
from .cache import Cache
from .container import cuts
from .file_digests import ContentDigest, bytes_digest, file_digest
from .held import HeldFiles, copy_to_cache

if TYPE_CHECKING:
    from ..frontends.kinds import Parsed
    from ..ir.graph import Graph


class SourceFile(NamedTuple):
    location: str | None  # of external data, from the model's folder; None for the model itself
    blobs: Iterable[bytes | bytearray]
    again: Sequence[Callable[[], bytes | bytearray]]  # each reads its blob once more


class FileSource(ABC):
    """A model that a frontend parses from bytes."""

    _parsed: Parsed | None = None  # handed from `identify` to `graph`
    interface: Mapping[str, Any] | None = None  # what an ONNX model declares, once it is identified
    attached: Mapping[str, bytes] = MappingProxyType({})  # small files that are saved with it, such as a tokenizer

    @abstractmethod
    def recall(self) -> str | None: ...

    @abstractmethod
    def identify(self, trace: Trace) -> str: ...

    @abstractmethod
    def files(self) -> AbstractContextManager[Iterator[SourceFile]]:
        """All that the model is read from, once it is identified."""

    @abstractmethod
    def _parse(self, trace: Trace) -> Parsed: ...

    def parsed(self) -> Parsed:
        """The next `graph` takes it over."""
        self._parsed = self._parsed or self._parse(Trace())
        return self._parsed

    def settled(self, options: Options) -> Options:
        """The caller's keywords, with any that come with the model."""
        return options

    def obtain(self, backend: Backend, options: Options, request: Request) -> Executable | Deferral:
        return backend.build(request)

    @abstractmethod
    def portable(self) -> Any:
        """What `compile` or `load` takes to get this model in another process."""

    def hold(self, for_builds: bool = True) -> None:  # noqa: B027
        """Makes sure that later builds, or else only saving and pickling, outlast the model's files."""

    def holds(self, options: Options, variant: Variant) -> bool:
        """Whether it comes with that build."""
        return False

    def graph(self, options: Options, variant: Variant, trace: Trace, named: bool = False) -> Graph | Deferral:
        if self._parsed is None and self.recall() is None:
            self.identify(trace)
        parsed, self._parsed = self._parsed or self._parse(trace), None

        def make(variant: Variant) -> Graph:
            keywords: dict[str, object] = {"shapes": options.shapes, "fixed": variant.fixed, "values": variant.values}
            if parsed.is_onnx:
                strict = options.strict
                keywords |= {"given": variant.given, "decisions": variant.decisions, "named": named, "strict": strict}
                keywords |= {"logits": options.logits}
            graph = parsed.to_graph(parsed.source, general=variant.general, **keywords)
            state = tuple(options.state.items())
            return replace(graph, state=state, lends_state=options.lends_state) if state else graph

        with trace.stage("import"):
            try:
                return consistent_graph(make, variant)
            except ValuesNeeded as needed:
                ports = parsed.source.ports_with(variant.given) if parsed.is_onnx else None
                inputs = carriers(ports.inputs) if ports else parsed.source.inputs
                return Deferral(needed.names, inputs, parsed.source.outputs, ports)
            except genuine(TileweldError) as error:
                if type(error) is TileweldError and (variant.general or variant.decisions):
                    raise Contradiction(*error.args) from None
                raise


class ModelSource(FileSource):
    """A file is not kept in memory. If a variant needs it later, it is read again, or else the copy that is held."""

    def __init__(self, source: object) -> None:
        self._content = path_or_bytes(source)
        self._identity: str | None = None
        self._digests: list[str] = []  # of the model and of its external data, as they were first seen
        self._locations: list[str] = []  # of the external data
        self._held: HeldFiles | None = None
        self._copier: ThreadPoolExecutor | None = None  # during the first build

    @property
    def content(self) -> Path | bytes:
        return self._content

    def __str__(self) -> str:
        return str(self._content) if isinstance(self._content, Path) else "a model in memory"

    def recall(self) -> str | None:
        if self._identity is None:
            cache = Cache()
            try:
                self._digests = [self._own_digest(cache)]
            except genuine(OSError, ValueError):
                parse(self._content)  # the frontend has the words for it
                raise TileweldError(f"cannot read the model {self._content!r}") from None
            if note := cache.find("note", self._note_key()):
                locations, self.interface = note.facts
                try:
                    self._settle(locations, cache)
                except genuine(OSError):
                    return None
        return self._identity

    def identify(self, trace: Trace) -> str:
        parsed, cache = self._parse(trace), Cache()
        locations = [os.path.relpath(path, self._folder()) for path in parsed.external_files]
        try:
            identity = self._settle(locations, cache)
        except genuine(OSError) as error:
            raise TileweldError(f"cannot read the external data {error.filename}: {error.strerror}") from error
        self.interface = parsed.source.interface if parsed.is_onnx else None
        cache.note(self._note_key(), [locations, self.interface])
        self._parsed = parsed
        return identity

    def obtain(self, backend: Backend, options: Options, request: Request) -> Executable | Deferral:
        if self._held:
            return backend.build(request)
        with ThreadPoolExecutor(1) as self._copier:
            try:
                return backend.build(request)
            finally:
                self._copier = None

    def graph(self, options: Options, variant: Variant, trace: Trace, named: bool = False) -> Graph | Deferral:
        graph, path, cache = super().graph(options, variant, trace, named), self._content, Cache()
        guesses = not isinstance(graph, Deferral) and any(guard.guess for guard in graph.guards)
        if guesses and (copier := self._copier) and isinstance(path, Path) and self._identity:
            # `hold` will want that copy, and the passes leave a core idle.
            copier.submit(copy_to_cache, self._paths(path), self._identity, cache, lambda: self._is_intact(path, cache))
        return graph

    def hold(self, for_builds: bool = True) -> None:
        if isinstance(self._content, Path) and self._identity and (for_builds or not (self._held or self._locations)):
            cache, path, key = Cache(), self._content, self._identity if for_builds else None
            with suppress(OSError):  # it is gone already, and the cache may still hold its builds
                self._held = HeldFiles(self._paths(path), key, cache, lambda: self._is_intact(path, cache))

    @contextmanager
    def files(self) -> Iterator[Iterator[SourceFile]]:
        with self._located(Cache()) as content:
            yield self._files(content)

    def _files(self, content: Path | bytes) -> Iterator[SourceFile]:
        spans: Mapping[str | None, list[tuple[int, int]]] = {}
        for location, expected in zip([None, *self._locations], self._digests, strict=True):
            with self._reading(), _open(content, location) as file:
                if self.interface and location is None:
                    from ..frontends.onnx.spans import weight_spans

                    spans = weight_spans(file)
                places = cuts(file, spans.get(location, ()))
            again = [partial(self._blob, content, location, *place) for place in places]
            yield SourceFile(location, self._checked((read() for read in again), expected), again)

    def reads(self, path: str | os.PathLike[str]) -> bool:
        """Whether that is the model's file, or holds its external data."""
        return is_file(path) and any(is_file(own) and own.samefile(path) for own in self._paths(self._content))

    def portable(self) -> Path | bytes:
        """A model in one file travels whole, since the path may mean nothing where it arrives."""
        if self._locations or isinstance(self._content, bytes):
            return self._content
        with self._located(Cache()) as content:
            return b"".join(self._checked([self._blob(content, None, 0, -1)], self._digests[0]))

    def _folder(self) -> Path:
        return self._content.parent if isinstance(self._content, Path) else Path.cwd()

    def _own_digest(self, cache: Cache) -> str:
        return file_digest(self._content, cache) if isinstance(self._content, Path) else bytes_digest(self._content)

    def _note_key(self) -> str:
        """For the note that lists the external data and the interface, which only parsing can tell."""
        return digest("external data", sources_digest(), self._digests[0], type(self._content).__name__)

    def _settle(self, locations: list[str], cache: Cache) -> str:
        self._digests[1:] = [file_digest(self._folder() / location, cache) for location in locations]
        self._locations, self._identity = locations, digest(*self._digests)
        return self._identity

    def _paths(self, content: Path | bytes) -> list[Path]:
        return [] if isinstance(content, bytes) else [content, *(content.parent / x for x in self._locations)]

    def _is_intact(self, path: Path, cache: Cache) -> bool:
        try:
            return [file_digest(each, cache) for each in self._paths(path)] == self._digests
        except genuine(OSError):
            return False

    @contextmanager
    def _located(self, cache: Cache) -> Iterator[Path | bytes]:
        """The model where it was, or else its copy."""
        if isinstance(self._content, bytes) or not self._held or self._is_intact(self._content, cache):
            yield self._content
        else:
            with self._held.restored([self._content.name, *self._locations], cache) as folder:
                yield folder / self._content.name

    def _blob(self, content: Path | bytes, location: str | None, offset: int, length: int) -> bytes:
        with self._reading(), _open(content, location) as file:
            file.seek(offset)
            return file.read(length)

    def _checked(self, blobs: Iterable[bytes], expected: str) -> Iterator[bytes]:
        state = ContentDigest()
        for blob in blobs:
            state.update(blob)
            yield blob
        if state.result() != expected:
            raise self._changed()

    def _changed(self) -> TileweldError:
        return TileweldError(f"{self._content!s} has changed since it was first read; compile it again")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except genuine(OSError) as error:
            cause = f"{error.filename}, which saving needs: {error.strerror}"
            raise TileweldError(f"cannot read the model's file {cause}") from error

    def _parse(self, trace: Trace) -> Parsed:
        """Loads the model, and makes sure that it is the one whose digest names the build."""
        # External data is mapped, and so outlives its files.
        with trace.stage("read"), self._located(cache := Cache()) as content:
            source = parse(content)
            if isinstance(content, Path) and not self._is_intact(content, cache):
                raise self._changed()
            return source


def _open(content: Path | bytes, location: str | None) -> BinaryIO:
    if isinstance(content, bytes):
        return io.BytesIO(content)
    return open(content if location is None else content.parent / location, "rb")


def parse(content: Path | bytes) -> Parsed:
    from ..frontends.kinds import load

    return load(content)


def path_or_bytes(source: object) -> Path | bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, str | os.PathLike):
        # Absolute, since the working folder may change before a variant is built. Not resolved, since external data
        # lies beside the link in the Hugging Face cache, and not beside its target.
        path = Path(os.fsdecode(source)).absolute()
        try:
            return path.read_bytes() if stat.S_ISFIFO(mode_of(path)) else path  # a pipe can be read only once
        except genuine(OSError):
            return path
    if (onnx := sys.modules.get("onnx")) and isinstance(source, onnx.ModelProto):
        try:
            return bytes(source.SerializeToString())
        except genuine(Exception) as error:  # its type depends on the build of protobuf
            raise TileweldError(
                f"cannot serialise the ModelProto ({error}); if it is over 2 GB, save it with external data "
                "and pass the path"
            ) from error
    if (ascir := sys.modules.get("tileweld.frontends.ascir.texts")) and isinstance(source, ascir.Serialisable):
        return bytes(source.serialize().encode())
    raise TileweldError(
        f"compile takes a path, bytes, an onnx.ModelProto or an AscIR graph, not a {type(source).__name__}"
    )
