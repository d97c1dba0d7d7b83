"""Digests of the user's files, which the cache notes so that an unchanged one is not read again."""

from __future__ import annotations

import hashlib
import os
import time
from pathlib import Path

from ..system.digests import digest
from .cache import Cache

_WORTH_A_NOTE = 8 << 20
# Timestamps tick coarsely, so a file that has just been written could change again and keep its stamp.
_SETTLED_NS = 2_000_000_000


def _stamp(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does. A program can set the time of modification back, but not that of change."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_digest(path: Path, cache: Cache) -> str:
    """Equal to the `bytes_digest` of its content. Hashing would dominate a warm start, so the result is noted."""
    before = _stamp(path)
    worth_a_note = before[2] >= _WORTH_A_NOTE and time.time_ns() - max(before[3:]) > _SETTLED_NS
    key = digest("file", os.fsencode(path), repr(before))
    if worth_a_note and (note := cache.find("note", key)):
        return str(note.facts)
    with open(path, "rb") as file:
        result = hashlib.file_digest(file, "sha256").hexdigest()
    if worth_a_note and _stamp(path) == before:
        cache.note(key, result)
    return result
