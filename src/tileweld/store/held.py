"""Holds on to a model's files, so that a later build can read them after they are deleted or overwritten."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..errors import TileweldError, suppress
from ..system.digests import digest
from ..system.entries import Entry
from .cache import Cache

# External data of this size is only kept open. Other engines map it too, so nobody overwrites it in place.
_WORTH_A_DESCRIPTOR = 64 << 20
_ARCHIVE = "files.copy"  # the files one after another; the entry's facts say where
_BLOCK = 4096  # a file system that can share blocks between files does so only for whole ones


def copy_to_cache(paths: Sequence[Path], key: str, cache: Cache, are_unchanged: Callable[[], bool]) -> Entry | None:
    """The model's own file comes first. `key` is a digest of all."""
    with suppress(TileweldError, OSError):  # a full cache, or a file that is gone
        if entry := cache.find("source", key := digest(_ARCHIVE, key)):
            return entry
        with cache.scratch() as folder:
            places, end = [], 0
            with open(folder / _ARCHIVE, "wb") as archive:
                for number, path in enumerate(paths):
                    if (size := path.stat().st_size) < _WORTH_A_DESCRIPTOR or number == 0:
                        _copy(path, 0, size, archive.fileno(), end)
                        places.append((number, end, size))
                        end += size + -size % _BLOCK
            return cache.publish(folder, "source", key, facts=places) if are_unchanged() else None
    return None


def _copy(path: Path, start: int, size: int, target: int, offset: int) -> None:
    """Within the kernel. It stops at the end of the file."""
    with open(path, "rb") as file:
        done = 0
        with suppress(OSError, AttributeError):  # many kernels refuse it between two file systems
            while count := os.copy_file_range(file.fileno(), target, size - done, start + done, offset + done):
                done += count
        os.lseek(target, offset + done, os.SEEK_SET)
        while done < size and (count := os.sendfile(target, file.fileno(), start + done, size - done)):
            done += count


class HeldFiles:
    """Keeps one archive of copies in the cache open, which also serves after its eviction."""

    def __init__(self, paths: Sequence[Path], key: str | None, cache: Cache, are_unchanged: Callable[[], bool]) -> None:
        """With no key, the files are only kept open."""
        self._places: dict[int, list[int]] = {}
        if key and (entry := copy_to_cache(paths, key, cache, are_unchanged)):
            with suppress(OSError):  # another process has just evicted the entry
                self._archive = self._kept_open(entry.folder / _ARCHIVE)
                self._places = {number: place for number, *place in entry.facts}
        self._open = {n: self._kept_open(path) for n, path in enumerate(paths) if n not in self._places}

    def _kept_open(self, path: Path) -> Path:
        descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        return Path(f"/proc/self/fd/{descriptor}")

    @contextmanager
    def restored(self, names: Sequence[str], cache: Cache) -> Iterator[Path]:
        """A folder that has the files under these names."""
        with cache.scratch() as folder:
            for number, name in enumerate(names):
                (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
                if number in self._open:
                    path.symlink_to(self._open[number])
                else:
                    with open(path, "wb") as file:  # the caller checks digests
                        start, size = self._places[number]
                        _copy(self._archive, start, size, file.fileno(), 0)
            yield folder
