"""The arguments that several commands take, as parent parsers."""

from __future__ import annotations

import argparse
from typing import TypeAlias

from ..options import CPU, EXACT
from .files import InputArgument

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def model_arguments(*, many_isas: bool = False) -> argparse.ArgumentParser:
    model = argparse.ArgumentParser(add_help=False)
    model.add_argument("model", metavar="MODEL", help="an ONNX or .twm file, an AscIR graph or a TBE fusion JSON")
    about = "an input; or FILE.npz, with inputs by name; - is standard input"
    model.add_argument(
        "--input", metavar="NAME=FILE.npy", type=InputArgument, action="extend", nargs="+", default=[], help=about
    )
    add_compile_options(model, many_isas=many_isas)
    return model


def add_compile_options(parser: argparse.ArgumentParser, *, many_isas: bool = False) -> None:
    keywords = parser.add_argument_group("compile options")
    keywords.add_argument(
        "--target", default=CPU, help="cpu, cuda, cuda:sm_90, or a chip such as Ascend910B1 (default: cpu)"
    )
    if many_isas:
        about = "one or more, such as avx512 avx2 portable (default: all of this architecture's)"
        keywords.add_argument("--isa", dest="isas", metavar="ISA", action="extend", nargs="+", help=about)
    else:
        keywords.add_argument("--isa", help="such as avx512, avx2 or neon (default: $TILEWELD_ISA, or this CPU's best)")
    keywords.add_argument("--threads", type=int, metavar="N", help="the most to use (default: the allowed cores)")
    keywords.add_argument("--precision", default=EXACT, help="exact, bf16, int8 or int4 (default: exact)")
    keywords.add_argument("--strict", action="store_true", help="refuse any op without a generated kernel")
    keywords.add_argument("--no-fuse", dest="fuse", action="store_false", help="turn fusion off")


def chip_arguments() -> argparse.ArgumentParser:
    chips = argparse.ArgumentParser(add_help=False)
    keywords = chips.add_argument_group("options for an Ascend chip")
    keywords.add_argument("--tiling-algorithm", metavar="NAME", help="HighPerf or AxesReorder (default: HighPerf)")
    keywords.add_argument("--cores", type=int, metavar="N", help="vector cores, in place of the chip's")
    keywords.add_argument("--ub-bytes", type=int, metavar="N", help="a core's unified buffer, in place of the chip's")
    return chips


def sized_arguments() -> argparse.ArgumentParser:
    sized = argparse.ArgumentParser(add_help=False, parents=[model_arguments()])
    sized.add_argument(
        "--dim", metavar="NAME=SIZE", type=_dim, action="extend", nargs="+", default=[], help="a symbolic size"
    )
    return sized


def add_fix(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--fix",
        metavar="NAME=SIZE",
        type=_size_or_shape,
        action="extend",
        nargs="+",
        default=[],
        help="a size to compile in; or an input's shape, as in x=1,_,4 where _ is any size",
    )


def _size_or_shape(text: str) -> tuple[str, int | tuple[int | None, ...]]:
    name, _, value = text.rpartition("=")
    sizes = value.removesuffix(",").split(",")
    if not name or not all(size.isdecimal() or size == "_" for size in sizes):
        raise argparse.ArgumentTypeError(
            f"expected a size such as batch=8, or an input's shape such as x=1,_,4, not {text!r}"
        )
    return name, int(value) if value.isdecimal() else tuple(None if size == "_" else int(size) for size in sizes)


def _dim(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=SIZE, such as batch=8, not {text!r}")
    return name, int(size)
