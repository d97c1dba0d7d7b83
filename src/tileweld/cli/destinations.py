"""Refuses, before a command starts, any output that would replace what it reads or that its suffix would misname."""

from __future__ import annotations

import os
import stat
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..errors import TileweldError, suppress
from ..ir.trace import Trace
from ..store.saved import is_saved
from ..store.sources import ModelSource

# For each command: the argument that names its file, the flag for that, and the suffixes that suit the file.
_FILES = {
    "run": ("output", "-o", (".npz", ".npy")),
    "compile": ("output", "-o", (".twm",)),
    "bench": ("trace", "--trace", (".json",)),
    "explain": ("html", "--html", (".html", ".htm")),
}
# Any other suffix, such as that of a temporary file, promises nothing.
_KNOWN_SUFFIXES = {
    *(suffix for _, _, suffixes in _FILES.values() for suffix in suffixes),
    *(".onnx", ".ort", ".pb", ".pt", ".pth", ".safetensors", ".pkl", ".h5", ".mat", ".csv", ".txt", ".png", ".gz"),
}
_STREAMS = {1: "standard output", 2: "standard error"}


def check_destinations(verb: str, args: Namespace) -> None:
    """`check` needs none of this: it writes only to a folder that it makes."""
    if verb == "explain" and args.html is not None:
        _require_page(args.html)
    if verb == "export":
        from ..system.folder import exported_files  # the other commands need nothing that it imports

        _spare_sources(f"-o {args.output}", exported_files(args.output), args)
    elif verb in _FILES and (name := getattr(args, _FILES[verb][0])):
        _, flag, suffixes = _FILES[verb]
        if not (verb == "compile" and is_saved(args.model) and _is_same(name, args.model)):  # that keeps all it has
            _spare_sources(f"{flag} {name}", [name], args)
        for stream, what in _STREAMS.items():
            is_json = stream == 1 and getattr(args, "json", False)
            # /dev/stdout is a way to ask for that very stream.
            asked = _is_stream(name)
            if _is_same(name, stream, any_kind=is_json) and (is_json or not asked):
                what = "the output of --json" if is_json else what
                raise TileweldError(f"{flag} {name} would overwrite {what}; name another file")
        if (
            verb == "compile"
            and not is_saved(name)
            and Path(name).suffix.lower() not in _KNOWN_SUFFIXES
            and _is_kept(name)
        ):
            raise TileweldError(
                f"only a file named NAME.twm is run as a saved model, since it holds code; try {name}.twm"
            )
        if (suffix := Path(name).suffix.lower()) in _KNOWN_SUFFIXES and suffix not in suffixes:
            raise TileweldError(
                f"{flag} writes a {' or '.join(suffixes)} file, and {name} is named like another kind; "
                f"try {Path(name).with_suffix(suffixes[0])}"
            )


def _is_stream(name: str) -> bool:
    return os.path.abspath(name).startswith(("/dev/std", "/dev/fd/", "/proc/"))


def _is_kept(name: str) -> bool:
    """Whether what is written there stays under that name, unlike in a pipe."""
    return not _is_stream(name) and (os.path.isfile(name) or not os.path.exists(name))


def _spare_sources(asked: str, replaced: Iterable[str | Path], args: Namespace) -> None:
    if not (files := list(filter(os.path.isfile, replaced))):
        return
    sources = {args.model: "the model"} | {path: f"the input {path}" for path in _input_paths(args.input)}
    for source, what in sources.items():
        if any(_is_same(file, source) for file in files):
            raise TileweldError(f"{asked} would overwrite {what}; choose another name")
    if os.path.isfile(args.model) and not is_saved(args.model):  # a pipe can be read only once
        origin = ModelSource(args.model)
        if origin.recall() is None:
            origin.identify(Trace())
        if any(map(origin.reads, files)):
            raise TileweldError(f"{asked} would overwrite the model's external data; choose another name")


def _input_paths(arguments: Sequence[str]) -> Iterator[str]:
    """Each way to read them, since only the model's names tell at which "=" a path starts."""
    for parts in (argument.split("=") for argument in arguments):
        yield from (os.path.expanduser("=".join(parts[start:])) for start in range(len(parts)))


def _is_same(path: str | Path, other: str | int, any_kind: bool = False) -> bool:
    with suppress(OSError, ValueError):
        status = os.stat(path)
        return (any_kind or stat.S_ISREG(status.st_mode)) and os.path.samestat(status, os.stat(other))
    return False


def _require_page(name: str) -> None:
    """A page replaces only a page."""
    if not name:
        raise TileweldError("the name of the page is empty; pass one, as in --html page.html")
    if os.path.isfile(name) and os.path.getsize(name) and Path(name).suffix.lower() not in (".html", ".htm"):
        with open(name, "rb") as file:
            if not file.read(15).lower().startswith(b"<!doctype html"):
                raise TileweldError(f"{name} is not a page, and would be lost; name another file with --html")
