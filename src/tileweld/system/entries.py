"""A folder of files under checksums, as the cache keeps a build.

Its manifest holds the checksums and any facts that the writer wants back, and its first line is its own checksum.
Large files that their readers check anyway have only a size there: a file of arrays, and one that ends in `.copy`.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from xxhash import xxh3_128, xxh3_128_hexdigest

from ..errors import genuine, suppress
from .array_files import SPANS, WORTH_MAPPING, Allocate, Bytes, Span, checked, gathered, load_spans, read_span
from .digests import digest
from .mapping import mapped
from .paths import mode_of


class Damaged(Exception):
    """An entry is not what was written."""


class Stored(Protocol):
    """What loading asks of an entry, or of a build in a saved model."""

    @property
    def facts(self) -> Any: ...

    def read(self, name: str) -> bytes | bytearray: ...

    def checked_path(self, name: str) -> Path: ...

    def arrays(self, name: str, spans: Sequence[Span], allocate: Allocate, threads: int) -> list[Bytes]:
        """Those of a file of arrays, checked. They are mapped if they can be, and otherwise lie in new memory."""


@dataclass(frozen=True)
class Entry:
    folder: Path
    facts: Any
    files: Mapping[str, tuple[int, str]]  # each one's size and checksum

    @staticmethod
    def open(folder: Path) -> Entry:
        try:
            checksum, _, body = (folder / "manifest").read_bytes().partition(b"\n")
        except genuine(OSError) as error:
            raise Damaged(folder) from error
        if checksum != digest(body).encode():
            raise Damaged(folder)
        with suppress(OSError):  # a read-only cache still serves
            os.utime(folder)
        return Entry(folder, **json.loads(body))

    def read(self, name: str) -> bytes:
        with self._reading():
            data = (self.folder / name).read_bytes()
        self._require(name in self.files and xxh3_128_hexdigest(data) == self.files[name][1])
        return data

    def checked_path(self, name: str) -> Path:
        self.read(name)
        return self.folder / name

    def checked_file(self, name: str, stack: contextlib.ExitStack) -> BinaryIO:
        """It stays open as long as the stack, and so outlives an eviction."""
        with self._reading():
            file = stack.enter_context(open(self.folder / name, "rb"))  # noqa: SIM115
            if name + SPANS in self.files:
                spans = load_spans(self.read(name + SPANS))
                self._require(all(span.matches(read_span(file, span)) for span in spans))
            else:
                self._require(_checksum(file) == self.files[name][1])
        return file

    def arrays(self, name: str, spans: Sequence[Span], allocate: Allocate, threads: int) -> list[Bytes]:
        with self._reading():
            block = mapped(self.folder / name) if sum(span.size for span in spans) >= WORTH_MAPPING else None
        if block is not None:
            arrays = checked(spans, [span.within(block) for span in spans], threads)
        else:
            with self._reading(), open(self.folder / name, "rb", buffering=0) as file:
                arrays = gathered(spans, partial(self._fill, file.fileno()), allocate, threads)
        if arrays is None:
            raise Damaged(self.folder)
        return arrays

    def _fill(self, descriptor: int, span: Span, memory: Bytes) -> None:
        done = 0
        while done < span.size:  # one read gives at most 2 GB
            self._require(count := os.preadv(descriptor, [memory[done:].data], span.offset + done))
            done += count

    def _require(self, intact: object) -> None:
        if not intact:
            raise Damaged(self.folder)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except genuine(OSError) as error:
            raise Damaged(self.folder) from error


def discard(path: Path) -> None:
    """Deletes an item, as far as permissions allow. Code that is already loaded from it keeps running."""
    with suppress(OSError):
        if stat.S_ISDIR(mode_of(path, follow=False)):
            # Renamed first, so that nobody finds half an entry or publishes into the remains of one.
            shutil.rmtree(path.rename(path.with_name(f"partial-{os.urandom(16).hex()}")))
        else:
            path.unlink()


def checksums_of(path: Path) -> tuple[int, str]:
    if path.suffix == ".copy" or mode_of(path.with_name(path.name + SPANS)):
        return path.stat().st_size, ""
    with open(path, "rb") as file:
        return path.stat().st_size, _checksum(file)


def _checksum(file: BinaryIO) -> str:
    state = xxh3_128()
    while chunk := file.read(1 << 20):
        state.update(chunk)
    return state.hexdigest()
