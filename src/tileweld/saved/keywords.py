"""The keywords of a compile, as the JSON that every release reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..runtime.options import Options, Unsaid

# Spelled out, since the format must not follow a change to the class.
_CHIP = (
    *("name", "arch", "cube_cores", "vector_cores", "megahertz"),
    *("ub_bytes", "l1_bytes", "l0a_bytes", "l0b_bytes", "l0c_bytes", "l2_bytes"),
)


def dump_options(options: Options) -> dict[str, Any]:
    """Threads and the instruction set are for the machine that loads the file to choose."""
    return {
        "precision": options.precision,
        "strict": options.strict,
        "fuse": options.fuse,
        "shapes": dict(options.shapes),
        "chip": options.chip and {name: getattr(options.chip, name) for name in _CHIP},
        "tiling_algorithm": options.tiling and options.tiling.tiling_algorithm,
    }


def load_options(row: Mapping[str, Any]) -> Options:
    target: object = "cpu"
    if row["chip"]:
        from ..targets.ascend.chips import Chip  # a start on the CPU needs none of it

        target = Chip(**{name: row["chip"][name] for name in _CHIP})
    names = "precision", "strict", "fuse", "shapes", "tiling_algorithm"
    return Options.checked(target=target, **{name: row[name] for name in names})


def overridden(saved: Options, given: Options) -> Options:
    """The file's keywords, except where the caller has said otherwise."""
    machine = saved if given.chip is None and not given.on_cpu else given
    return replace(
        Options.checked(target=machine.chip or "cpu", isa=given.isa, threads=given.threads),
        tiling=machine.tiling,
        precision=saved.precision if isinstance(given.precision, Unsaid) else given.precision,
        strict=saved.strict or given.strict,
        fuse=saved.fuse and given.fuse,
        shapes=dict(sorted({**saved.shapes, **given.shapes}.items())),
    )
