"""Holds on to a model's files, so that a later build can read them after they are deleted or overwritten."""

from __future__ import annotations

import os
import shutil
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..errors import TileweldError, suppress
from .cache import Cache

# External data of this size is only kept open. Other engines map it too, so nobody overwrites it in place.
_WORTH_A_DESCRIPTOR = 64 << 20
_ARCHIVE = "files.tar"


class HeldFiles:
    """Keeps one archive of copies in the cache open, which also serves after its eviction."""

    def __init__(self, paths: Sequence[Path], key: str | None, cache: Cache, are_unchanged: Callable[[], bool]) -> None:
        """The model's own file comes first. `key` is a digest of all; with none, they are only kept open."""
        copied = {n: path for n, path in enumerate(paths) if n == 0 or path.stat().st_size < _WORTH_A_DESCRIPTOR}
        self._archive: Path | None = None
        with suppress(TileweldError, OSError):  # a full cache; or another process has just evicted the entry
            entry = cache.find("source", key) if key else None
            if key and not entry:
                import tarfile  # a warm start needs none of it

                with cache.scratch() as folder:
                    with tarfile.TarFile(folder / _ARCHIVE, "w", dereference=True, copybufsize=1 << 20) as archive:
                        for number, path in copied.items():
                            archive.add(path, str(number))
                    entry = cache.publish(folder, "source", key) if are_unchanged() else None
            self._archive = self._kept_open(entry.folder / _ARCHIVE) if entry else None
        self._open = {n: self._kept_open(path) for n, path in enumerate(paths) if n not in copied or not self._archive}

    def _kept_open(self, path: Path) -> Path:
        descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        return Path(f"/proc/self/fd/{descriptor}")

    @contextmanager
    def restored(self, names: Sequence[str], cache: Cache) -> Iterator[Path]:
        """A folder that has the files under these names."""
        import tarfile

        with cache.scratch() as folder:
            for number, name in enumerate(names):
                (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
                if number in self._open:
                    path.symlink_to(self._open[number])
                else:
                    with open(path, "wb") as file, suppress(tarfile.TarError, KeyError):  # the caller checks digests
                        self._extract(str(number), file)
            yield folder

    def _extract(self, name: str, file: BinaryIO) -> None:
        import tarfile

        with tarfile.TarFile(self._archive) as archive:
            if member := archive.extractfile(name):
                shutil.copyfileobj(member, file)
