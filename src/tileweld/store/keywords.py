"""The keywords of a compile, as the JSON that every release reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..options import Options, Unsaid
from ..targets.backend import Backend


def dump_options(options: Options, backend: Backend) -> dict[str, Any]:
    """Threads and the instruction set are for the machine that loads the file to choose."""
    row: dict[str, Any] = {"precision": options.precision, "strict": options.strict, "fuse": options.fuse}
    row |= {"state": dict(options.state)} if options.state else {}
    row |= {"logits": options.logits} if options.logits else {}
    return row | {"shapes": dict(options.shapes)} | backend.saved_keywords()


def load_options(row: Mapping[str, Any]) -> Options:
    names = "precision", "strict", "fuse", "shapes", "tiling_algorithm"
    keywords = {name: row[name] for name in names} | {name: row.get(name) for name in ("state", "logits")}
    return Options.checked(target=row["chip"] or "cpu", **keywords)


def overridden(saved: Options, given: Options) -> Options:
    """The file's keywords, except where the caller has said otherwise."""
    machine = saved if isinstance(given.target, Unsaid) else given
    return replace(
        given,
        target=machine.target,
        tiling_algorithm=given.tiling_algorithm or machine.tiling_algorithm,
        precision=saved.precision if isinstance(given.precision, Unsaid) else given.precision,
        strict=saved.strict or given.strict,
        fuse=saved.fuse and given.fuse,
        state=given.state or saved.state,
        logits=given.logits or saved.logits,
        shapes=dict(sorted({**saved.shapes, **given.shapes}.items())),
    )
