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
from . import bench, cache, check, compile, explain, export, generate, run
from .destinations import check_destinations
from .terminal import printable


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tileweld", description="Compiles ONNX models to fused native kernels.")
    parser.add_argument("--version", action="version", version=f"tileweld {__version__}")
    parser.add_argument("--traceback", action="store_true", help="show where an error came from")
    choices = parser.add_subparsers(title="commands", dest="verb", metavar="COMMAND", required=True)
    for module in (run, generate, compile, bench, check, explain, export, cache):
        module.register(choices)
    return parser


def _complain(kind: str, message: object) -> None:
    text = "\n".join(map(printable, str(message).split("\n")))
    print(f"tileweld: {kind}: {text}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a model's names may not fit the terminal's encoding
    # Unwinding, where the default would just end the process, stops the compilers and deletes partial files.
    endings = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_DFL]
    for ending in endings:
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            check_destinations(args.verb, args)
            status: int = args.command(args) or 0
        sys.stdout.flush()
        return status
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
        for ending in endings:
            signal.signal(ending, signal.SIG_DFL)
