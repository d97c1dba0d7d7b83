"""A folder of files under checksums, as the cache keeps a build.

Its manifest holds the checksums and any facts that the writer wants back, and its first line is its own checksum.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import shutil
import stat
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from ..errors import genuine, suppress
from .digests import digest
from .paths import mode_of

_CHUNK = 4 << 20  # a checksum's share of a file; it is still in the CPU's cache after the read


class Damaged(Exception):
    """An entry is not what was written."""


class Stored(Protocol):
    """What loading asks of an entry, or of a build in a saved model."""

    @property
    def facts(self) -> Any: ...

    def size(self, name: str) -> int: ...

    def checked_path(self, name: str) -> Path: ...

    def read_into(self, name: str, memory: memoryview, threads: int = 1) -> None: ...


@dataclass(frozen=True)
class Entry:
    folder: Path
    facts: Any
    files: Mapping[str, tuple[int, list[int]]]  # each one's size, and the CRC-32 of each chunk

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

    def size(self, name: str) -> int:
        return self.files[name][0]

    def read(self, name: str) -> bytearray:
        data = bytearray(self.size(name))
        self.read_into(name, memoryview(data))
        return data

    def checked_path(self, name: str) -> Path:
        self.read(name)
        return self.folder / name

    def checked_file(self, name: str, stack: contextlib.ExitStack) -> BinaryIO:
        """It stays open as long as the stack, and so outlives an eviction."""
        try:
            file = stack.enter_context(open(self.folder / name, "rb"))  # noqa: SIM115
            if _file_checksums(file) == tuple(self.files[name]):
                return file
        except genuine(OSError) as error:
            raise Damaged(self.folder) from error
        raise Damaged(self.folder)

    def read_into(self, name: str, memory: memoryview, threads: int = 1) -> None:
        size, checksums = self.files[name]

        def read_chunk(index: int) -> bool:
            chunk = memory[index * _CHUNK : min((index + 1) * _CHUNK, size)]
            whole = os.preadv(file.fileno(), [chunk], index * _CHUNK) == len(chunk)
            return whole and zlib.crc32(chunk) == checksums[index]

        try:
            with open(self.folder / name, "rb", buffering=0) as file:
                if min(threads, len(checksums)) > 1:
                    with ThreadPoolExecutor(min(threads, 8)) as pool:
                        intact = all(pool.map(read_chunk, range(len(checksums))))
                else:
                    intact = all(map(read_chunk, range(len(checksums))))
        except genuine(OSError) as error:
            raise Damaged(self.folder) from error
        if not intact:
            raise Damaged(self.folder)


def discard(path: Path) -> None:
    """Deletes an item, as far as permissions allow. Code that is already loaded from it keeps running."""
    with suppress(OSError):
        if stat.S_ISDIR(mode_of(path, follow=False)):
            # Renamed first, so that nobody finds half an entry or publishes into the remains of one.
            shutil.rmtree(path.rename(path.with_name(f"partial-{os.urandom(16).hex()}")))
        else:
            path.unlink()


def checksums_of(path: Path) -> tuple[int, list[int]]:
    with open(path, "rb") as file:
        return _file_checksums(file)


def _file_checksums(file: BinaryIO) -> tuple[int, list[int]]:
    checksums = [zlib.crc32(chunk) for chunk in iter(functools.partial(file.read, _CHUNK), b"")]
    return file.tell(), checksums
