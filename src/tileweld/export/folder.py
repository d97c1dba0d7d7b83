"""The folder that an export goes to. It gets all of it or none, and loses only an earlier one's untouched files."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import TileweldError, genuine, suppress

MANIFEST = ".tileweld-export"  # the digest of each file, by which a later export knows what it may replace


@contextmanager
def exporting(name: str, entries: Iterable[str]) -> Iterator[Path]:
    """An empty folder to fill, whose content moves to the named one if the block ends well.

    `entries` are the names that it may hold. They are checked first, so that a bad path costs no compile.
    """
    if not name:
        raise TileweldError("the name of the output folder is empty; pass one with -o DIR")
    folder, made, stage = Path(name), [], None
    try:
        if os.path.lexists(folder) and not folder.is_dir():
            raise TileweldError(f"cannot export to {name}: it is not a folder")
        made = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
        folder.mkdir(parents=True, exist_ok=True)
        _replaceable(folder, entries)
        stage = Path(tempfile.mkdtemp(prefix=".tileweld-", suffix=".partial", dir=folder))
        new, old = stage / "new", stage / "old"
        new.mkdir()
        old.mkdir()
        yield new
        digests = {path.relative_to(new).as_posix(): _digest(path) for path in sorted(_files(new))}
        (new / MANIFEST).write_text(json.dumps(digests, indent=1) + "\n")
        names = sorted(os.listdir(new))
        _move([*((folder / x, old / x) for x in _replaceable(folder, names)), *((new / x, folder / x) for x in names)])
        made = []
    except genuine(OSError) as error:
        raise TileweldError(f"cannot export to {name}: {error.strerror or error}") from error
    finally:
        if stage:
            shutil.rmtree(stage, ignore_errors=True)
        for path in made:
            with suppress(OSError):
                path.rmdir()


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
