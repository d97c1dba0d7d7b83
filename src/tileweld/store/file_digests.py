"""Digests of the user's files, which the cache notes so that an unchanged one is not read again."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from ..system.array_files import MOST_THREADS
from ..system.digests import digest
from ..system.machine import usable_cores
from .cache import Cache

_RUN = 1 << 20  # bytes
_WORTH_A_NOTE = 8 << 20
# Timestamps tick coarsely, so a file that has just been written could change again and keep its stamp.
_SETTLED_NS = 2_000_000_000


class ContentDigest:
    """SHA-256 of the SHA-256 of each run of bytes, so that several threads can work on one large file."""

    def __init__(self) -> None:
        self._runs: list[bytes] = []
        self._state, self._held = hashlib.sha256(), 0

    def update(self, data: bytes) -> None:
        rest = memoryview(data)
        while part := rest[: _RUN - self._held]:
            self._state.update(part)
            rest, self._held = rest[len(part) :], (self._held + len(part)) % _RUN
            if not self._held:
                self._runs.append(self._state.digest())
                self._state = hashlib.sha256()

    def result(self) -> str:
        return digest(*self._runs, self._state.digest())


def _content_digest(read: Callable[[int, int], bytes | memoryview], size: int) -> str:
    """As `ContentDigest` gives it. `read` takes a length and an offset."""

    def run(offset: int) -> bytes:
        return hashlib.sha256(read(_RUN, offset)).digest()

    offsets = range(0, size + 1, _RUN)
    if size < _WORTH_A_NOTE:
        return digest(*map(run, offsets))
    with ThreadPoolExecutor(min(usable_cores(), MOST_THREADS)) as pool:
        return digest(*pool.map(run, offsets))


def bytes_digest(data: bytes) -> str:
    return _content_digest(lambda length, offset: memoryview(data)[offset : offset + length], len(data))


def _stamp(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does. A program can set the time of modification back, but not that of change."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_digest(path: Path, cache: Cache) -> str:
    """Equal to the `bytes_digest` of its content. Hashing would dominate a warm start, so the result is noted."""
    before = _stamp(path)
    worth_a_note = before[2] >= _WORTH_A_NOTE and time.time_ns() - max(before[3:]) > _SETTLED_NS
    key = digest("runs of a file", os.fsencode(path), repr(before))
    if worth_a_note and (note := cache.find("note", key)):
        return str(note.facts)
    with open(path, "rb") as file:
        result = _content_digest(partial(os.pread, file.fileno()), before[2])
    if worth_a_note and _stamp(path) == before:
        cache.note(key, result)
    return result
