"""Runs code in a new interpreter, for whatever concerns a whole process: its start, its threads, its memory."""

from __future__ import annotations

import mmap
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import tileweld

LIMIT_S = 300


def environment(**changes: object) -> dict[str, str]:
    """This process's, with these variables set, or unset if None."""
    paths = os.pathsep.join([str(Path(tileweld.__file__).parent.parent), *sys.path])
    merged = os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"} | changes
    return {name: str(value) for name, value in merged.items() if value is not None}


def start(code: str, **changes: object) -> subprocess.Popen[str]:
    script = f"import numpy as np, tileweld, handmade\n{textwrap.dedent(code)}"
    return subprocess.Popen(
        [sys.executable, "-c", script],
        env=environment(**changes),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process: subprocess.Popen[str]) -> str:
    try:
        output, errors = process.communicate(timeout=LIMIT_S)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output


def run(code: str, **changes: object) -> str:
    return finish(start(code, **changes))


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20
