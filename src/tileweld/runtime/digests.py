"""Digests of files: the user's models, and tileweld's own sources."""

from __future__ import annotations

import functools
import hashlib
import os
import time
from pathlib import Path

from .cache import Cache, digest

PACKAGE = Path(__file__).absolute().parent.parent

_WORTH_A_NOTE = 8 << 20
# Timestamps tick coarsely, so a file that has just been written could change again and keep its stamp.
_SETTLED_NS = 2_000_000_000


def bytes_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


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


@functools.cache
def sources_digest(folder: Path = PACKAGE) -> str:
    """Of the Python and C under a folder of the package. A version number would miss the edits of a checkout."""
    parts: list[str | bytes] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for path in (Path(parent, name) for name in sorted(names) if name.endswith((".py", ".c", ".h"))):
            parts += [str(path.relative_to(folder)), path.read_bytes()]
    return digest(*parts)
