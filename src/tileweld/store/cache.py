"""The cache: folders named for a digest of what went into them, written atomically and checked when read.

Whatever fails a check is deleted and built again.
"""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import json
import os
import re
import shutil
import stat
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, get_args

import platformdirs

from ..errors import TileweldError, genuine, suppress
from ..system.digests import digest
from ..system.entries import Damaged, Entry, checksums_of, discard
from ..system.paths import concerns, mode_of
from ..targets.backend import EntryKind

DEFAULT_LIMIT_MB = 8192
# The folder may hold the user's files too. Only these names are tileweld's.
_OURS = re.compile(rf"({'|'.join(get_args(EntryKind))}|partial|lock)-[0-9a-f]{{32}}(-[0-9a-f]{{8}})?")
_ABANDONED_S = 6 * 3600
_LOCK_PATIENCE_S = 120


class Item(NamedTuple):
    """Something of tileweld's in the cache folder."""

    used: float
    path: Path
    bytes: int

    @property
    def kind(self) -> str:
        return self.path.name.partition("-")[0]


class Cache:
    def __init__(self) -> None:
        self.root = Path(os.environ.get("TILEWELD_CACHE_DIR") or platformdirs.user_cache_dir("tileweld"))
        self.root = Path(os.path.abspath(os.path.expanduser(self.root)))
        limit = os.environ.get("TILEWELD_CACHE_MAX_MB") or str(DEFAULT_LIMIT_MB)
        if not limit.isdecimal():
            raise TileweldError(f"TILEWELD_CACHE_MAX_MB is {limit!r}; set it to a whole number of megabytes")
        self.limit = int(limit) << 20

    def find(self, kind: EntryKind, key: str, builder: str | None = "") -> Entry | None:
        """The entry that this builder made, or with None, that any builder made."""
        for root in filter(None, (self.root, _stand_ins.get(self.root))):
            if builder is None:
                folders = [root / name for name in _names(root) if name.startswith(f"{kind}-{key}")]
            else:
                folders = [root / _name(kind, key, builder)]
            for folder in (folder for folder in folders if mode_of(folder, follow=False)):
                try:
                    return Entry.open(folder)
                except Damaged:
                    discard(folder)
        return None

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder to fill and publish. Whatever is not published is deleted."""
        folder = self._writable_root() / f"partial-{os.urandom(16).hex()}"
        try:
            folder.mkdir()
            yield folder
        except genuine(OSError) as error:
            if not concerns(error, folder.parent):
                raise
            raise TileweldError(
                f"cannot write to the cache in {folder.parent}: {error.strerror or error}; "
                "make room there, or set TILEWELD_CACHE_DIR to another folder"
            ) from error
        finally:
            with suppress(OSError):
                shutil.rmtree(folder)

    def publish(self, scratch: Path, kind: EntryKind, key: str, builder: str = "", facts: Any = None) -> Entry:
        """Makes an entry of a scratch folder, in one rename. The checksums make an fsync needless."""
        files = {path.name: checksums_of(path) for path in scratch.iterdir()}
        body = json.dumps({"facts": facts, "files": files}).encode()
        (scratch / "manifest").write_bytes(digest(body).encode() + b"\n" + body)
        folder = scratch.with_name(_name(kind, key, builder))
        try:
            scratch.rename(folder)
        except genuine(OSError):
            # Another process was quicker, and may be reading its entry just now, so that one stays if it is sound.
            with suppress(Damaged):
                return Entry.open(folder)
            discard(folder)
            scratch.rename(folder)
        # Measuring a full cache takes longer than a small compile. So an entry pays for it with a chance in
        # proportion to its size, and the cache overshoots by a 256th of its limit in the mean.
        if int(key[:8], 16) / 2**32 * self.limit <= 256 * (len(body) + sum(size for size, _ in files.values())):
            self._trim(spare=folder)
        return Entry(folder, **json.loads(body))

    def link(self, kind: EntryKind, key: str, builder: str, entry: Entry) -> None:
        """Gives an entry one more name, where the file system has links. It only saves time."""
        with suppress(OSError):
            entry.folder.with_name(_name(kind, key, builder)).symlink_to(entry.folder.name)

    def note(self, key: str, facts: Any) -> None:
        """Notes only save time, so a cache that is full or read-only goes without."""
        self.offer("note", key, facts=facts)

    def offer(
        self, kind: EntryKind, key: str, fill: Callable[[Path], object] = lambda folder: None, facts: Any = None
    ) -> Entry | None:
        """Makes an entry that nobody depends on, if there is room."""
        if not self._why_unwritable():
            with suppress(TileweldError), self.scratch() as folder:
                fill(folder)
                return self.publish(folder, kind, key, facts=facts)
        return None

    @contextlib.contextmanager
    def turn(self, key: str) -> Iterator[None]:
        """Waits while another process builds this key. It only saves work: publishing is safe without it."""
        path = self._writable_root() / f"lock-{key}"
        with contextlib.ExitStack() as stack:
            with suppress(OSError):  # not every file system has locks
                file = stack.enter_context(open(path, "ab"))
                stack.callback(discard, path)
                deadline = time.monotonic() + _LOCK_PATIENCE_S  # the holder may be suspended
                while time.monotonic() < deadline:
                    try:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except BlockingIOError:
                        time.sleep(0.02)
                    else:
                        stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # a forked child may share the file
                        break
            yield

    def items(self) -> list[Item]:
        """Least recently used first."""
        items = []
        for path in (self.root / name for name in _names(self.root)):
            with suppress(OSError):  # another process may be deleting it
                parts = [path, *path.iterdir()] if stat.S_ISDIR(mode_of(path, follow=False)) else [path]
                items.append(Item(path.lstat().st_mtime, path, sum(part.lstat().st_blocks * 512 for part in parts)))
        return sorted(items)

    def _trim(self, spare: Path) -> None:
        items = self.items()
        excess = sum(item.bytes for item in items) - self.limit
        for item in items:
            in_progress = item.kind in ("partial", "lock")
            if time.time() - item.used > _ABANDONED_S if in_progress else excess > 0 and _evictable(item, spare):
                discard(item.path)
                excess -= item.bytes

    def _why_unwritable(self) -> str | None:
        try:
            if not stat.S_ISDIR(mode_of(self.root)):
                self.root.mkdir(mode=0o700, parents=True, exist_ok=True)  # private, for it holds code that we run
        except FileExistsError:
            return "it is not a folder"
        except genuine(OSError) as error:
            return error.strerror or str(error)
        return None if os.access(self.root, os.W_OK | os.X_OK) else "it is read-only"

    def _writable_root(self) -> Path:
        if self.root not in _stand_ins:
            if not (cause := self._why_unwritable()):
                return self.root
            _stand_ins[self.root] = _temporary_root()
            warnings.warn(
                f"tileweld cannot use {self.root} as its cache ({cause}), so builds last only as long as this "
                "process; set TILEWELD_CACHE_DIR to a folder that can be written",
                RuntimeWarning,
                stacklevel=1,
            )
        _stand_ins[self.root].mkdir(mode=0o700, exist_ok=True)  # the process that we were forked from may have ended
        return _stand_ins[self.root]


_stand_ins: dict[Path, Path] = {}  # for cache folders that cannot be written


def _evictable(item: Item, spare: Path) -> bool:
    # A process reads the runtime once, so its age says little, and without it no cached model runs.
    return item.path != spare and (item.kind != "runtime" or time.time() - item.used > 30 * 86400)


def _name(kind: EntryKind, key: str, builder: str) -> str:
    return f"{kind}-{key}-{builder[:8]}" if builder else f"{kind}-{key}"


def _names(root: Path) -> list[str]:
    try:
        return sorted(filter(_OURS.fullmatch, os.listdir(root)))
    except genuine(OSError):
        return []


def _temporary_root() -> Path:
    try:
        root, owner = Path(tempfile.mkdtemp(prefix="tileweld-")), os.getpid()
    except genuine(OSError) as error:
        raise TileweldError(
            "found no folder for the cache; set TILEWELD_CACHE_DIR to one that can be written"
        ) from error

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(root, ignore_errors=True)

    return root
