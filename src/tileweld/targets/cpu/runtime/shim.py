"""Loads the native runtime, once for each process, so that all models share its threads and its memory."""

from __future__ import annotations

import ctypes
import importlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....errors import CompilerBug, ToolchainError, UnsupportedError, genuine
from ....system.digests import digest, sources_digest
from ....system.entries import Damaged, Stored
from ...backend import Outcome
from .toolchain import INCLUDE, settings_digest

SOURCES = Path(__file__).absolute().with_name("native")
LIBRARY = "runtime.so"


class Unloadable(ToolchainError):
    """The system refuses a sound library. The cause has its words."""


class Shim(NamedTuple):
    """The functions of shim.c, and the library that has them."""

    bind: Callable[..., Callable[[object], Outcome]]
    allocate: Callable[[int, np.dtype[np.uint8]], NDArray[np.uint8]]
    after_fork: Callable[[], None]
    by_address: Callable[[object, int, int, int], None]
    library: ctypes.PyDLL


# Threads that race to load it all take the first. A lock could be left held by a fork.
_loaded: list[Shim] = []


def key() -> str:
    others = INCLUDE / "abi.h", SOURCES.with_name("baseline.py")  # which makes the entry's facts
    return digest(sources_digest(SOURCES), *map(Path.read_bytes, others), settings_digest())


def loaded() -> Shim | None:
    return _loaded[0] if _loaded else None


def load(entry: Stored) -> Shim:
    if not _loaded:
        path = entry.checked_path(LIBRARY)
        with loading(path):
            library = ctypes.PyDLL(str(path))
        start = library.tw_shim
        start.argtypes, start.restype = (ctypes.py_object, ctypes.c_ssize_t), ctypes.py_object
        functions = start(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API, object.__basicsize__)
        if functions is None:
            raise UnsupportedError(f"tileweld needs NumPy 2, and this is NumPy {np.__version__}")
        _loaded.append(Shim._make((*functions, library)))
        os.register_at_fork(after_in_child=_loaded[0].after_fork)
    return _loaded[0]


@contextmanager
def loading(library: Path) -> Iterator[None]:
    """Words the failure to load a library that has passed its checks."""
    try:
        yield
    except genuine(OSError) as error:
        if not library.exists():
            raise Damaged(library.parent) from error  # evicted this instant, by another process
        if re.search(r"undefined symbol: (tw_|k\d+_)", str(error)):
            raise CompilerBug(f"the generated code is incomplete: {error}") from error
        raise Unloadable(
            f"cannot load compiled code from the cache: {error}. If that file system is mounted noexec, "
            "set TILEWELD_CACHE_DIR to a folder on another"
        ) from error
