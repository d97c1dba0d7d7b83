"""Turns the flags that several commands share into options, a model and its feeds."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ..dispatch import Dispatcher
from ..errors import TileweldError
from ..options import Options
from ..store.saved import SavedSource, is_saved, source_of
from ..targets.feeds import shape_text
from .files import read_inputs
from .samples import Feeds, Sizes, make_up
from .terminal import printable, progress


def options_of(args: Namespace) -> Options:
    options = Options.checked(
        target=args.target,
        tiling_algorithm=args.tiling_algorithm,
        threads=args.threads,
        precision=args.precision,
        strict=args.strict,
        shapes=dict(getattr(args, "fix", ())) or None,
        fuse=args.fuse,
        isa=args.isa,
    )
    if args.cores is None and args.ub_bytes is None:
        return options
    if args.target == "cpu":
        raise TileweldError("--cores and --ub-bytes change an Ascend chip; name one, as in --target Ascend910B1")
    from ..targets.ascend.chips import Chip  # a start on the CPU needs none of it

    return replace(options, target=Chip.named(args.target, cores=args.cores, ub_bytes=args.ub_bytes))


def compile_model(args: Namespace) -> Dispatcher:
    options = options_of(args)
    with progress(f"compiling {Path(args.model).name}") as on_stage:
        return Dispatcher(source_of(args.model), options, on_stage)


@contextmanager
def source_file(model: str) -> Iterator[str]:
    """The path of the model that a .twm file was saved from. Any other model is its own source."""
    if not is_saved(model):
        yield model
        return
    with SavedSource(model).unpacked(f"{Path(model).stem}.onnx") as path:
        yield str(path)


def feeds_for(model: Dispatcher, args: Namespace) -> Feeds:
    """Feeds that the model accepts. Prints what was assumed."""
    given = read_inputs(args.input, model.inputs)
    feeds = completed(model, Sizes(model.inputs, dict(args.dim), given), given)
    for info in model.inputs:
        print(f"input {array_text(info.name, feeds[info.name])}{'' if info.name in given else ', made up'}")
    return feeds


def completed(model: Dispatcher, sizes: Sizes, given: Feeds) -> Feeds:
    """The given feeds and made-up ones, which the model has run on. Prints the sizes that it took."""
    try:
        with progress("running"):
            feeds = make_up(model, sizes.shapes, given, sizes.free)
        sizes.adopt(sizes.shapes | {name: feeds[name].shape for name, _ in sizes.free})
        return feeds
    finally:
        print_defaults(sizes)


def print_defaults(sizes: Sizes) -> None:
    if text := " ".join(f"{printable(name)}={size}" for name, size in sizes.defaults.items()):
        print(f"default sizes: {text} (change one with --dim NAME=SIZE)")


def array_text(name: str, array: NDArray[Any]) -> str:
    return f"{printable(name)}: {array.dtype}{shape_text(array.shape)}"
