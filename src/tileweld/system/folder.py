"""The folder that an export goes to. It gets all of it or none, and loses only an earlier one's untouched files."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import TileweldError, genuine, suppress
from .atomic import staging
from .paths import concerns

MANIFEST = ".tileweld-export"  # the digest of each file, by which a later export knows what it may replace


@contextmanager
def exporting(name: str, entries: Iterable[str]) -> Iterator[Path]:
    """An empty folder to fill, whose content moves to the named one if the block ends well.

    `entries` are the names that it may hold. They are checked first, so that a bad path costs no compile.
    """
    if not name:
        raise TileweldError("the name of the output folder is empty; pass one with -o DIR")
    folder = Path(name)
    # A new folder is made last, so that not even a killed export leaves an empty one.
    home = next((path for path in (folder, *folder.parents) if os.path.lexists(path)), folder)
    try:
        if home == folder and not folder.is_dir():
            raise TileweldError(f"cannot export to {name}: it is not a folder")
        _replaceable(folder, entries)
        with staging(home) as stage:
            new, old = stage / "new", stage / "old"
            new.mkdir()
            old.mkdir()
            yield new
            digests = {path.relative_to(new).as_posix(): _digest(path) for path in sorted(_files(new))}
            (new / MANIFEST).write_text(json.dumps(digests, indent=1) + "\n")
            names = sorted(os.listdir(new))
            if os.path.lexists(os.path.realpath(folder)):
                folder.mkdir(parents=True, exist_ok=True)  # for a path such as absent/..
                leaving = [(folder / x, old / x) for x in _replaceable(folder, names)]
                _move([*leaving, *((new / x, folder / x) for x in names)])
            else:
                folder.parent.mkdir(parents=True, exist_ok=True)
                new.rename(folder)
    except genuine(OSError) as error:
        if not concerns(error, home):
            raise
        raise TileweldError(f"cannot export to {name}: {error.strerror or error}") from error


def exported_files(name: str) -> list[Path]:
    """Those of an earlier export, which a new one would replace."""
    with suppress(OSError, ValueError):  # the export has the words for it
        folder = Path(os.path.realpath(name))
        return [folder / path for path in _manifest(folder / MANIFEST)] if name else []
    return []


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def _move(moves: list[tuple[Path, Path]]) -> None:
    """All of them or none."""
    tried = 0
    try:
        for source, target in moves:
            tried += 1
            source.rename(target)
    except BaseException:
        for source, target in reversed(moves[:tried]):
            if not os.path.lexists(source):
                target.rename(source)
        raise


def _replaceable(folder: Path, entries: Iterable[str]) -> list[str]:
    """What has to make way for the entries: an earlier export. Anything else in the way is an error."""
    if not folder.exists():
        return []
    digests = _manifest(folder / MANIFEST)
    wanted = {*entries, *(path.partition("/")[0] for path in digests)} - {MANIFEST}
    present = sorted(name for name in os.listdir(folder) if name in wanted)
    for path in (path for name in present for path in _files(folder / name)):
        known = digests.get(path.relative_to(folder).as_posix())
        if known is None or path.is_symlink() or not path.is_file() or _digest(path) != known:
            why = "is no part of an earlier export" if known is None else "has changed since it was exported"
            raise TileweldError(f"{path} {why}, and would be lost; move it, or export to another folder")
    return present + [MANIFEST] * bool(digests)


def _manifest(path: Path) -> dict[str, object]:
    if not os.path.lexists(path):
        return {}
    with suppress(ValueError):
        if path.is_file() and isinstance(digests := json.loads(path.read_bytes()), dict) and digests:
            return digests
    raise TileweldError(f"{path} is not the list of an earlier export's files; move it, or export to another folder")


def _files(path: Path) -> Iterator[Path]:
    """All but the folders under the path. No link is followed."""
    if path.is_symlink() or not path.is_dir():
        yield path
    else:
        for child in sorted(path.iterdir()):
            yield from _files(child)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
