"""Digests of values, and of tileweld's own sources."""

from __future__ import annotations

import functools
import hashlib
import os
from pathlib import Path

PACKAGE = Path(__file__).absolute().parent.parent


def digest(*parts: str | bytes) -> str:
    state = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()[:32]


@functools.cache
def sources_digest(folder: Path = PACKAGE) -> str:
    """Of the Python and C under a folder of the package. A version number would miss the edits of a checkout."""
    parts: list[str | bytes] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for path in (Path(parent, name) for name in sorted(names) if name.endswith((".py", ".c", ".h"))):
            parts += [str(path.relative_to(folder)), path.read_bytes()]
    return digest(*parts)
