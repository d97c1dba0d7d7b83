"""Prints what the library has to know about a model as C data: its ports, its faults and its weights' checksums."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from ...ir.program import Fault, TensorInfo
from ...targets.c_text import Writer, comment
from .compiling import Compiled

PIECE_BYTES = 1 << 20  # of the weights, to a checksum. A piece is checked while it is still in the cache.
_WIDTH = 112


def print_description(compiled: Compiled, checksums: Sequence[int]) -> str:
    program, out = compiled.program, Writer()
    positions = {info.name: position for position, info in enumerate(program.inputs)}
    tables = {
        "inputs": ("tileweld_port", list(map(_port, program.inputs))),
        "outputs": ("tileweld_port", list(map(_port, program.outputs))),
        "fixed": ("tw_fixed_input", [_fixed(positions[name], name, x) for name, x in compiled.values.items()]),
        "faults": ("tw_fault", list(map(_fault, program.faults))),
        "checksums": ("uint32_t", textwrap.wrap(", ".join(f"{crc:#010x}" for crc in checksums), _WIDTH)),
    }
    for name, (kind, rows) in tables.items():
        if rows:
            with out.block(f"static const {kind} {name}[] =", ";"):
                out(*(row.removesuffix(",") + "," for row in rows))
            out("")
    with out.block("static const tw_description description =", ";"):
        out(".program = &tw_main,")
        out(f".features = (const char *const[]){_braced([*map(string, compiled.features), 'NULL'])},")
        out(f".input_count = {len(program.inputs)},", f".output_count = {len(program.outputs)},")
        out(f".fixed_count = {len(compiled.values)},")
        out(f".weight_bytes = {program.weight_bytes},", f".piece_bytes = {PIECE_BYTES},")
        out(*(f".{name} = {name}," for name, (_, rows) in tables.items() if rows))
    return str(out)


def print_samples(compiled: Compiled, shapes: Mapping[str, tuple[int, ...]]) -> str:
    out = Writer()
    out("/* The inputs that are used where none is given. Those with no data are made up. */")
    with out.block("static const tileweld_tensor samples[] =", ";"):
        for info in compiled.program.inputs:
            value = compiled.values.get(info.name)
            shape = shapes[info.name] if value is None else value.shape
            data = "NULL" if value is None else _aligned(value)
            out(f"{{{_kind(info)}, {_braced(map(str, shape))}, {data}}}, {comment(info.name)}")
        out("{0},")
    return str(out)


def print_ports(compiled: Compiled) -> str:
    """Lines for the inside of a comment."""
    lines = []
    for side, infos in (("input", compiled.program.inputs), ("output", compiled.program.outputs)):
        for number, info in enumerate(infos):
            sizes = ", ".join(_inert(str(size)) for size in info.shape)
            lines.append(f" *     {side} {number}, {_inert(info.name)}: {info.dtype}[{sizes}]")
    return "\n".join(lines)


def string(text: str) -> str:
    """A literal. A question mark could start a trigraph."""
    plain = frozenset(range(32, 127)) - frozenset(b'"\\?')
    return '"' + "".join(chr(x) if x in plain else f"\\{x:03o}" for x in text.encode(errors="replace")) + '"'


def _inert(text: str) -> str:
    return comment(text).removeprefix("/* ").removesuffix(" */")


def _braced(items: Iterable[str]) -> str:
    return f"{{{', '.join(items) or '0'}}}"


def _kind(info: TensorInfo) -> str:
    return f"TILEWELD_{info.dtype.name.upper()}, {len(info.shape)}"


def _port(info: TensorInfo) -> str:
    sizes = (str(size) if isinstance(size, int) else "TILEWELD_ANY_SIZE" for size in info.shape)
    names = ("NULL" if isinstance(size, int) else string(size) for size in info.shape)
    return f"{{{string(info.name)}, {_kind(info)}, {_braced(sizes)}, {_braced(names)}}}"


def _aligned(value: NDArray[Any]) -> str:
    """Its bits, as words of its elements' size."""
    words = value.reshape(-1).view(f"u{value.itemsize}").tolist()
    return f"(const uint{8 * value.itemsize}_t[]){_braced(f'{word}u' for word in words)}"


def _fixed(position: int, name: str, value: NDArray[Any]) -> str:
    message = (
        f"input {name!r} decides sizes, and the model was exported for the value {value.tolist()}; "
        "export it again with the new value in --input"
    )
    return f"{{{position}, (const int64_t[]){_braced(map(str, value.shape))}, {_aligned(value)}, {string(message)}}}"


def _fault(fault: Fault) -> str:
    sides = (str(bool(side)).lower() for side in fault.broadcast or ((), ()))
    return f"{{{string(fault.message)}, {', '.join(sides)}}}"
