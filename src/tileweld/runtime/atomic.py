"""Writes a user's file whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..errors import TileweldError, genuine, suppress


@contextmanager
def replacing(name: str, *, durable: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the name only if the block ends well. Opened first, so that a bad path costs no compile.

    A durable one reaches the disk before it takes the name, so that a power cut too leaves the old file or the new.
    """
    if "\0" in name:
        raise TileweldError(f"cannot write {name!r}: no path holds a null character")
    path = Path(os.path.realpath(name))
    partial = path.parent / f".tileweld-{os.urandom(8).hex()}.partial"
    try:
        if os.path.exists(name) and not os.path.isfile(name):  # a device or a pipe must not be replaced
            with open(name, "wb") as file:
                yield file
        else:
            with open(partial, "wb") as file:
                with suppress(OSError):  # there may be no file yet
                    shutil.copymode(path, partial)
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
    except genuine(OSError) as error:
        raise TileweldError(f"cannot write {name}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            partial.unlink()
