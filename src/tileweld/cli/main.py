"""Reads the command line, and turns whatever goes wrong into one message and an exit status."""

from __future__ import annotations

import argparse
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from .. import __version__
from ..errors import CompilerBug, TileweldError
from . import commands
from .terminal import printable


def _dim(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=SIZE, such as batch=8, not {text!r}")
    return name, int(size)


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"expected a number of seconds, such as 0.5, not {text!r}")
    return float(text)


def _parser() -> argparse.ArgumentParser:
    model = argparse.ArgumentParser(add_help=False)
    model.add_argument("model", metavar="MODEL", help="an ONNX file, an AscIR graph or a TBE fusion JSON")
    model.add_argument("--input", metavar="NAME=FILE.npy", action="extend", nargs="+", default=[], help="an input")
    keywords = model.add_argument_group("compile options")
    keywords.add_argument("--target", default="cpu", help="cpu, or a chip such as Ascend910B1 (default: cpu)")
    keywords.add_argument("--isa", help="avx512, avx2 or portable (default: $TILEWELD_ISA, or this CPU's best)")
    keywords.add_argument("--threads", type=int, metavar="N", help="the most to use (default: the allowed cores)")
    keywords.add_argument("--precision", default="exact", help="exact, or bf16 to round weights (default: exact)")
    keywords.add_argument("--strict", action="store_true", help="refuse any op without a generated kernel")
    keywords.add_argument("--no-fuse", dest="fuse", action="store_false", help="turn fusion off")

    chips = argparse.ArgumentParser(add_help=False)
    keywords = chips.add_argument_group("options for an Ascend chip")
    keywords.add_argument("--tiling-algorithm", metavar="NAME", help="HighPerf or AxesReorder (default: HighPerf)")
    keywords.add_argument("--cores", type=int, metavar="N", help="vector cores, in place of the chip's")
    keywords.add_argument("--ub-bytes", type=int, metavar="N", help="a core's unified buffer, in place of the chip's")

    sized = argparse.ArgumentParser(add_help=False, parents=[model])
    sized.add_argument(
        "--dim", metavar="NAME=SIZE", type=_dim, action="extend", nargs="+", default=[], help="a symbolic size"
    )

    parser = argparse.ArgumentParser(prog="tileweld", description="Compiles ONNX models to fused native kernels.")
    parser.add_argument("--version", action="version", version=f"tileweld {__version__}")
    parser.add_argument("--traceback", action="store_true", help="show where an error came from")
    choices = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    run = choices.add_parser("run", parents=[model, chips], help="run a model on .npy files")
    run.add_argument("-o", "--output", metavar="OUT.npz", help="save the outputs, by name")
    run.set_defaults(command=commands.run)

    bench = choices.add_parser("bench", parents=[sized], help="time a model, on made-up inputs if none are given")
    bench.add_argument("--seconds", type=_seconds, default=2.0, help="how long to measure (default: 2)")
    bench.add_argument("--profile", action="store_true", help="time each kernel, beside the machine's limits")
    bench.set_defaults(command=commands.bench, tiling_algorithm=None, cores=None, ub_bytes=None)

    explain = choices.add_parser("explain", parents=[sized, chips], help="show the kernels and the compile's stages")
    explain.set_defaults(command=commands.explain)

    export = choices.add_parser("export", parents=[sized, chips], help="write a chip's kernels, constants and plan")
    export.add_argument("-o", "--output", metavar="DIR", required=True, help="the folder to write to")
    export.set_defaults(command=commands.export)

    cache = choices.add_parser("cache", help="show or clear the cache of builds")
    cache.add_argument("action", choices=["info", "clear"])
    cache.set_defaults(command=commands.cache)
    return parser


def _complain(kind: str, message: object) -> None:
    text = "\n".join(map(printable, str(message).split("\n")))
    print(f"tileweld: {kind}: {text}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a model's names may not fit the terminal's encoding
    # Unwinding, where the default would just end the process, stops the compilers and deletes partial files.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            args.command(args)
        sys.stdout.flush()
        return 0
    except KeyboardInterrupt:
        print("tileweld: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail again
        return 128 + signal.SIGPIPE
    except Exception as error:
        if args.traceback:
            raise
        if isinstance(error, MemoryError):
            _complain("error", f"not enough memory. {error}".strip())
        elif isinstance(error, TileweldError | OSError):
            _complain("error", error)
        else:
            _complain("error", CompilerBug(f"{error!r} (`tileweld --traceback ...` shows where)"))
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
