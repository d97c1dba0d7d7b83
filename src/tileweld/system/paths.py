"""Questions about paths. The standard library answers "no" after any OSError, even the caller's TimeoutError."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from ..errors import suppress


def mode_of(path: str | os.PathLike[str], *, follow: bool = True) -> int:
    """Its `st_mode`, or 0 if it is out of reach."""
    with suppress(OSError, ValueError):
        return os.stat(path, follow_symlinks=follow).st_mode
    return 0


def is_file(path: str | os.PathLike[str]) -> bool:
    return stat.S_ISREG(mode_of(path))


def concerns(error: OSError, folder: Path) -> bool:
    """Whether the error may be about a file in the folder. That of a write names none."""
    return not isinstance(error.filename, str) or Path(error.filename).absolute().is_relative_to(folder.absolute())


def which(name: str) -> str | None:
    """The program that a shell would run."""
    folders = [""] if os.sep in name else os.environ.get("PATH", os.defpath).split(os.pathsep)
    candidates = (os.path.join(folder, name) for folder in folders)
    return next((path for path in candidates if os.access(path, os.X_OK) and is_file(path)), None)
