"""Writes the files of an export."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from string import Template

import numpy as np
from xxhash import xxh3_128_digest

from .... import __version__
from ....errors import TileweldError
from ....ir.program import Program, Weight
from ....ir.trace import Trace
from ....options import Options
from ....system.folder import exporting, write
from ....system.text import counted, megabytes_text
from ...c_text import comment
from ...report import Export
from ..runtime.shim import SOURCES
from ..runtime.toolchain import FLAGS, GCC_FLAGS, INCLUDE
from .compiling import Compiled, compile_programs
from .description import PIECE_BYTES, print_description, print_ports, print_samples
from .names import SHARED, checked_name, default_name, private_symbols

_HERE = Path(__file__).parent
_RUNTIME = (
    *(SOURCES / name for name in ("runtime.h", "session.c", "pool.c", "openmp.c", "memory.c", "cgroups.c")),
    *sorted((_HERE / "native").glob("*.[ch]")),
)


def export(job: Export, options: Options) -> list[str]:
    if options.threads is not None:
        raise TileweldError("a program chooses its threads when it creates the model; leave --threads out")
    name = default_name(job.path) if job.name is None else checked_name(job.name)
    entries = f"{name}.h", f"{name}.weights", "Makefile", "example", "src"
    with exporting(job.folder, entries) as folder, job.progress(f"compiling {Path(job.path).name}") as on_stage:
        compiled = compile_programs(job.source, options, job.read_inputs, Trace(on_stage))
        on_stage("writing")
        _write_files(compiled, name, job.shapes(compiled.program.inputs), folder)
    kernels, weights = counted(len(compiled.program.kernels), "kernel"), megabytes_text(compiled.program.weight_bytes)
    return [
        f"exported {kernels} and {weights} of weights for {compiled.isa.name}",
        f"header: {Path(job.folder, f'{name}.h')}",
        f"build it with: make -j4 -C {shlex.quote(job.folder)}",
    ]


def _write_files(compiled: Compiled, name: str, shapes: Mapping[str, tuple[int, ...]], folder: Path) -> None:
    """`shapes` are those at which the example makes inputs up."""
    program, isa, weights = compiled.program, compiled.isa, folder / f"{name}.weights"
    programs = [each for _, each in compiled.programs.values()]
    offsets = _write_weights(programs, weights)
    kernels = _generated(programs)
    runtime = {f"src/runtime/{path.name}": _read(path) for path in _RUNTIME}
    headers = {
        f"src/include/{path}": _read(INCLUDE / path) for path in _included([*kernels.values(), *runtime.values()])
    }
    pool = hashlib.sha256("".join(map(_read, (SOURCES / "pool.c", INCLUDE / "abi.h"))).encode()).hexdigest()[:8]
    symbols = private_symbols(dict.fromkeys(x for each in programs for place in each.places for x in place.symbols))
    templates = {
        f"{name}.h": "model.h",
        "Makefile": "Makefile",
        "src/api.c": "api.c",
        "src/names.h": "names.h",
        **{f"example/{file}": file for file in ("main.c", "npy.c", "npy.h")},
    }
    fields = {
        "name": name,
        "NAME": name.upper(),
        "version": __version__,
        "isa": isa.name,
        "inputs": len(program.inputs),
        "outputs": len(program.outputs),
        "ports": print_ports(compiled),
        "description": print_description(compiled, list(_checksums(weights)), offsets, weights.stat().st_size),
        "samples": print_samples(compiled, shapes),
        "suits": f"defined(__{isa.architecture}__)" if isa.architecture else "1",
        "architecture": isa.architecture or "any CPU",
        "shared": "\n".join(f"#define {symbol} {symbol}_{pool}" for symbol in SHARED),
        "private": "\n".join(f"#define {symbol} {name}__{symbol}" for symbol in symbols),
        "flags": shlex.join(FLAGS),
        "isa_flags": shlex.join(isa.flags),
        "gcc_flags": shlex.join(GCC_FLAGS),
        "kernels": _listed(kernels),
        "runtime": _listed(["src/api.c", *runtime]),
        "example": _listed(path for path in templates if path.startswith("example/")),
    }
    filled = {
        path: Template(_read(_HERE / "templates" / f"{x}.in")).substitute(fields) for path, x in templates.items()
    }
    for path, text in (kernels | runtime | headers | filled).items():
        write(folder / path, text)


def _write_weights(programs: Sequence[Program], path: Path) -> list[list[int]]:
    """Stores equal weights once. Returns the offsets of each program's."""
    places: dict[bytes, int] = {}
    with open(path, "wb") as file:

        def place(weight: Weight) -> int:
            data = weight().reshape(-1).view(np.uint8).data
            if (digest := xxh3_128_digest(data)) not in places:
                places[digest] = file.tell()
                file.writelines([data, bytes(-len(data) % 64)])
            return places[digest]

        return [list(map(place, program.weights)) for program in programs]


def _generated(programs: Sequence[Program]) -> dict[str, str]:
    """By path. A kernel's file starts with the ops of each kernel that runs its code."""
    users = defaultdict(list)
    kernels = [kernel for program in programs for kernel in program.kernels]
    for kernel in kernels:
        users[kernel.source].append(kernel)
    sources = {kernel.name: kernel.source for kernel in kernels}
    parts: dict[str, list[str]] = {}
    units = (pair for each in programs for pair in zip((*each.units, *each.support), each.places, strict=True))
    for text, place in dict.fromkeys(units):
        path = f"src/{place.path}.c"
        if path not in parts:
            lines = (
                line
                for kernel in users.get(sources.get(Path(path).stem, text) or text, ())
                for line in (f"{kernel.name} computes:", *(f"    {op}" for op in kernel.ops))
            )
            parts[path] = [head + "\n"] if (head := "\n".join(map(comment, lines))) else []
        parts[path].append(text)
    return {path: "\n".join(texts) for path, texts in parts.items()}


def _included(texts: Iterable[str]) -> list[str]:
    """The headers that these need, as paths under the folder of headers."""
    found: set[str] = set()
    pending = [("", text) for text in texts]
    while pending:
        folder, text = pending.pop()
        for name in re.findall(r'^\s*#\s*include "(.+?)"', text, re.MULTILINE):
            path = os.path.normpath(os.path.join(folder, name))
            if path not in found and (INCLUDE / path).is_file():
                found.add(path)
                pending.append((os.path.dirname(path), _read(INCLUDE / path)))
    return sorted(found)


def _checksums(path: Path) -> Iterator[int]:
    with path.open("rb") as file:
        while piece := file.read(PIECE_BYTES):
            yield zlib.crc32(piece)


def _listed(paths: Iterable[str]) -> str:
    return "".join(f"\\\n    {path} " for path in paths if path.endswith(".c")).rstrip()


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
