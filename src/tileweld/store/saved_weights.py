"""The weights of a .twm file's builds: recipes over the source's tensors, or the bytes where there is no recipe."""

from __future__ import annotations

import io
import json
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..errors import suppress
from ..ir.program import WEIGHTS, as_tuples
from ..ir.recipes import Recipe, Replay, Unusable, in_pieces, pieces_of, whole
from ..system.array_files import (
    MOST_THREADS,
    WORTH_MAPPING,
    Allocate,
    Bytes,
    Span,
    aligned,
    gathered,
    read_span,
    write_arrays,
)
from ..system.digests import digest
from ..system.entries import Damaged, discard
from .cache import Cache
from .container import Container, Part, Writer, cut
from .sources import SourceFile

_OTHER_BITS = "a weight does not come out as it did where the file was saved"


class WeightWriter:
    """Keeps a recipe only after it has followed it, and seen it give the weight."""

    def __init__(self, writer: Writer) -> None:
        self._writer, self._replay = writer, Replay(self._read)
        self._pieces: dict[str, Callable[[], bytes | bytearray]] = {}  # by checksum; the file may be a pipe
        self._kept: dict[str, Recipe] = {}  # by the weight's digest

    def add_source(self, file: SourceFile) -> Part:
        checksums = list(map(self._writer.add_blob, file.blobs))
        self._pieces.update(zip(checksums, file.again, strict=True))
        return [self._writer.numbers[checksum] for checksum in checksums]

    def add(self, file: BinaryIO, spans: Sequence[Span], recorded: bytes) -> tuple[Part, bytes]:
        """The blobs that a build's weights are made from, and a recipe for each weight."""
        recipes = json.loads(recorded)
        for span in spans:
            if span.digest not in self._kept:
                recipe = self._proven(as_tuples(recipes.get(span.digest)), span)
                self._kept[span.digest] = recipe or whole(self._store(read_span(file, span)), span.size)
        kept = {span.digest: self._kept[span.digest] for span in spans}
        part = sorted({self._writer.numbers[piece] for recipe in kept.values() for piece in pieces_of(recipe)})
        return part, json.dumps(kept).encode()

    def _proven(self, recipe: Recipe | None, span: Span) -> Recipe | None:
        if recipe and all(piece in self._pieces for piece in pieces_of(recipe)):
            with suppress(Unusable):
                if span.matches(self._replay.make(recipe).data):
                    return in_pieces(recipe, self._store)  # type: ignore[no-any-return]
        return None

    def _store(self, data: bytes) -> list[str]:
        return list(map(self._writer.add_blob, cut(io.BytesIO(data))))

    def _read(self, checksums: Sequence[str]) -> Bytes:
        return np.frombuffer(b"".join(self._pieces[checksum]() for checksum in checksums), np.uint8)


class WeightReader:
    """Makes a build's weights by their recipes."""

    def __init__(self, container: Container, pieces: Part, recipes: bytes | bytearray, threads: int) -> None:
        self._container, self._numbers, self._recipes = container, container.numbers(pieces), json.loads(recipes)
        self._threads = min(threads, MOST_THREADS)

    def arrays(self, spans: Sequence[Span], allocate: Allocate) -> list[Bytes]:
        """Through the cache if it can serve, so that other processes share them."""
        if sum(span.size for span in spans) >= WORTH_MAPPING:
            offsets = accumulate((aligned(span.size) for span in spans), initial=0)
            spans = [span._replace(offset=offset) for span, offset in zip(spans, offsets, strict=False)]
            cache, key = Cache(), digest(*(span.digest for span in spans))
            for _ in range(2):
                entry = cache.find("weights", key) or cache.offer("weights", key, partial(self._write, spans))
                if not entry:
                    break
                try:
                    return entry.arrays(WEIGHTS, spans, allocate, self._threads)
                except Damaged:
                    discard(entry.folder)
        if (arrays := gathered(spans, partial(self._fill, Replay(self._read)), allocate, self._threads)) is None:
            raise Unusable(_OTHER_BITS)
        return arrays

    def _write(self, spans: Sequence[Span], folder: Path) -> None:
        """Other threads make the next few weights meanwhile."""

        def made() -> Iterator[Bytes]:
            replay, ahead = Replay(self._read), deque[Future[Bytes]]()
            for span in spans:
                ahead.append(pool.submit(replay.make, as_tuples(self._recipes[span.digest])))
                if len(ahead) > 4 * self._threads:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

        with ThreadPoolExecutor(self._threads) as pool:
            if write_arrays(folder / WEIGHTS, made()) != spans:
                raise Unusable(_OTHER_BITS)

    def _fill(self, replay: Replay, span: Span, memory: Bytes) -> None:
        recipe = as_tuples(self._recipes[span.digest])
        if recipe == whole(pieces := list(pieces_of(recipe)), span.size):
            self._read(pieces, memory)
        elif (array := replay.make(recipe)).size == span.size:  # otherwise it fails its digest
            memory[:] = array

    def _read(self, checksums: Sequence[str], memory: Bytes | None = None) -> Bytes:
        part = [self._numbers[checksum] for checksum in checksums]
        memory = np.empty(self._container.size(part), np.uint8) if memory is None else memory
        self._container.read_into(part, memory.data)
        return memory
