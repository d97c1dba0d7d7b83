"""Writes a user's files whole or not at all, and leaves nothing behind however the process ends.

A file has no name until it is complete. What must have one is locked by its writer, so that the next writer in that
folder can tell the remains of a dead process from the work of a live one, in whatever container or on whatever host.
"""

from __future__ import annotations

import fcntl
import io
import os
import re
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import TileweldError, genuine, suppress
from .paths import mode_of

_PARTIAL = re.compile(r"\.tileweld-[0-9a-f]{16}\.partial")
_LOCK = "lock"  # in a staging folder, since a lock on the folder itself would not reach other hosts
# It reads from a pipe to which nothing is written, so it wakes when this process dies, of whatever signal.
_JANITOR = ("/bin/sh", "-c", 'read line; rm -rf -- "$0"')


@contextmanager
def replacing(name: str, *, durable: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the name only if the block ends well. Opened first, so that a bad path costs no compile.

    A durable one reaches the disk before it takes the name, so that a power cut too leaves the old file or the new.
    """
    if "\0" in name:
        raise TileweldError(f"cannot write {name!r}: no path holds a null character")
    with ExitStack() as stack:
        with _writing(name):
            mode, path, partial = _mode(name), _behind_links(Path(name).absolute()), None
            is_file = mode is None or stat.S_ISREG(mode)  # a device or a pipe must not be replaced
            if is_file:
                _sweep(path.parent)
                descriptor, partial = _nameless_file(path.parent, stack) or _partial_file(path.parent, mode, stack)
            else:
                descriptor = _open(name, os.O_WRONLY, stack)
            file = io.BufferedWriter(_Output(descriptor, name))
            stack.callback(file.raw.close)  # which drops what is buffered, so that no second error hides the first
        yield file
        with _writing(name):
            file.flush()
            if is_file:
                if durable:
                    os.fsync(descriptor)
                (partial or _named(descriptor, path.parent, mode, stack)).replace(path)


@contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """An empty folder inside that one, for what is to be moved into place. The rest is deleted."""
    _sweep(parent)
    with ExitStack() as stack:
        while True:
            stack.callback(_remove, folder := _partial_name(parent.absolute()))
            folder.mkdir(mode=0o700)
            with suppress(FileNotFoundError):  # a sweep came before the lock
                if _hold(folder / _LOCK, _open(folder / _LOCK, os.O_RDWR | os.O_CREAT, stack)):
                    break
        with suppress(OSError):  # a system may have no shell
            quiet = subprocess.DEVNULL
            janitor = subprocess.Popen(
                [*_JANITOR, folder], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
            )
            stack.callback(janitor.communicate, b"\n")
        (folder / "content").mkdir()
        yield folder / "content"


def _sweep(folder: Path) -> None:
    """Deletes what dead writers have left there. Where locks do not work, nothing is known to be dead."""
    with suppress(OSError):
        for path in map(folder.joinpath, filter(_PARTIAL.fullmatch, os.listdir(folder))):
            with suppress(OSError), ExitStack() as stack:
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                is_folder = stat.S_ISDIR(path.lstat().st_mode)
                lock = _open(path / _LOCK, flags | os.O_CREAT, stack) if is_folder else _open(path, flags, stack)
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                _remove(path)


class _Output(io.FileIO):
    """Words its own errors, so that no other in the caller's block is taken for one of them."""

    def __init__(self, descriptor: int, name: str) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self.name = name

    def write(self, data: Any) -> int:
        with _writing(str(self.name)):
            return super().write(data)


@contextmanager
def _writing(name: str) -> Iterator[None]:
    try:
        yield
    except genuine(OSError) as error:
        raise TileweldError(f"cannot write {name}: {error.strerror or error}") from error


def _mode(name: str) -> int | None:
    """None if there is no such file yet."""
    with suppress(FileNotFoundError):
        return os.stat(name).st_mode
    return None


def _behind_links(path: Path) -> Path:
    """Its folders are left for the system to resolve: `realpath` would take absent/../file for that file."""
    while stat.S_ISLNK(mode_of(path, follow=False)):
        path = path.parent / os.readlink(path)
    return path


def _nameless_file(folder: Path, stack: ExitStack) -> tuple[int, None] | None:
    with suppress(OSError):  # NFS, for one, has none
        return _open(folder, os.O_TMPFILE | os.O_RDWR, stack), None
    return None


def _partial_file(folder: Path, mode: int | None, stack: ExitStack) -> tuple[int, Path]:
    while True:
        stack.callback(_remove, path := _partial_name(folder))
        if _hold(path, descriptor := _open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, stack)):
            _set_mode(descriptor, mode)
            return descriptor, path


def _named(nameless: int, folder: Path, mode: int | None, stack: ExitStack) -> Path:
    """The file under a passing name, since a link cannot replace another file."""
    with suppress(OSError):  # it takes /proc, and the right to make links
        _hold(Path(f"/proc/self/fd/{nameless}"), nameless)
        _set_mode(nameless, mode)
        stack.callback(_remove, path := _partial_name(folder))
        # Without a folder's descriptor, Python would link to the symlink itself.
        os.link(str(nameless), path, src_dir_fd=_open("/proc/self/fd", os.O_RDONLY, stack))
        return path
    descriptor, path = _partial_file(folder, mode, stack)
    with open(nameless, "rb", closefd=False) as source, open(descriptor, "wb", closefd=False) as copy:
        source.seek(0)
        shutil.copyfileobj(source, copy)
    os.fsync(descriptor)
    return path


def _set_mode(descriptor: int, mode: int | None) -> None:
    if mode is not None:
        with suppress(OSError):  # not every file system has modes
            os.fchmod(descriptor, stat.S_IMODE(mode))


def _hold(path: Path, descriptor: int) -> bool:
    """Locks a new file, and tells whether the path still leads to it."""
    with suppress(OSError):  # not every file system has locks
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    with suppress(FileNotFoundError):
        return os.path.samestat(os.stat(path), os.fstat(descriptor))
    return False


def _open(path: Path | str, flags: int, stack: ExitStack) -> int:
    stack.callback(os.close, descriptor := os.open(path, flags, 0o666))
    return descriptor


def _partial_name(folder: Path) -> Path:
    return folder / f".tileweld-{os.urandom(8).hex()}.partial"


def _remove(path: Path) -> None:
    with suppress(OSError):
        if stat.S_ISDIR(path.lstat().st_mode):
            shutil.rmtree(path)
        else:
            path.unlink()
