"""Prints what the library has to know about a model as C data: its ports, its faults and its weights' checksums."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from ....errors import Contradiction
from ....ir.program import Fault, Guess, Program, TensorInfo
from ....ir.variants import Variant
from ...c_text import Writer, comment
from ..program import Library
from .compiling import Compiled

PIECE_BYTES = 1 << 20  # of the weights, to a checksum. A piece is checked while it is still in the cache.
_WIDTH = 112


def print_description(compiled: Compiled, checksums: Sequence[int], offsets: Sequence[Sequence[int]], size: int) -> str:
    """`offsets` are those of each program's weights in the file, which has `size` bytes."""
    program, out = compiled.program, Writer()
    positions = {info.name: position for position, info in enumerate(program.inputs)}
    rows = [
        _program(compiled, number, variant, each, at, out)
        for number, ((variant, each), at) in enumerate(zip(compiled.programs.values(), offsets, strict=True))
    ]
    tables = {
        "programs": ("tw_exported_program", rows),
        "inputs": ("tileweld_port", list(map(_port, program.inputs))),
        "outputs": ("tileweld_port", list(map(_port, program.outputs))),
        "fixed": ("tw_fixed_input", [_fixed(positions[name], name, x) for name, x in compiled.values.items()]),
        "checksums": ("uint32_t", _wrapped(f"{crc:#010x}" for crc in checksums)),
    }
    for name, (kind, rows) in tables.items():
        _table(kind, name, rows, out)
    with out.block("static const tw_description description =", ";"):
        out(f".program_count = {len(compiled.programs)},")
        out(f".features = (const char *const[]){_braced([*map(string, compiled.features), 'NULL'])},")
        out(f".input_count = {len(program.inputs)},", f".output_count = {len(program.outputs)},")
        out(f".fixed_count = {len(compiled.values)},")
        out(f".weight_bytes = {size},", f".piece_bytes = {PIECE_BYTES},")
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


def _wrapped(items: Iterable[object]) -> list[str]:
    return textwrap.wrap(", ".join(map(str, items)), _WIDTH)


def _table(kind: str, name: str, rows: Sequence[str], out: Writer) -> str:
    """Prints it unless it is empty, and gives its address."""
    if rows:
        with out.block(f"static const {kind} {name}[] =", ";"):
            out(*(row.removesuffix(",") + "," for row in rows))
        out("")
    return name if rows else "NULL"


def _program(
    compiled: Compiled, number: int, variant: Variant, program: Program, offsets: Sequence[int], out: Writer
) -> str:
    suffix = Library.suffix(number)
    out(f"extern const tw_program tw_main{suffix}; {comment(str(variant))}", "")
    tables = (
        _table("tw_fault", f"faults{suffix}", [_fault(compiled, variant, fault) for fault in program.faults], out),
        _table("int64_t", f"output_ranks{suffix}", _wrapped(len(info.shape) for info in program.outputs), out),
        _table("int64_t", f"weight_offsets{suffix}", _wrapped(offsets), out),
    )
    return _braced([f"&tw_main{suffix}", *tables, str(len(offsets))])


def _fault(compiled: Compiled, variant: Variant, fault: Fault) -> str:
    successor = variant.for_any_size(fault)
    key, message, program = successor and successor.key(), fault.message, "TW_INVALID"
    if key in compiled.programs:
        program = str(list(compiled.programs).index(key))
    elif isinstance(refusal := compiled.refusals.get(key), Contradiction):
        message = str(refusal)
    elif successor:
        program = "TW_LEFT_OUT"
    return _braced([string(message), program, str(fault.guess == Guess.BROADCAST).lower()])
