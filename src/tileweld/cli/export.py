"""`tileweld export`, which has a backend write a model as source files."""

from __future__ import annotations

from argparse import ArgumentTypeError, Namespace
from collections.abc import Sequence
from functools import partial

from ..errors import TileweldError, UnsupportedError
from ..ir.program import TensorInfo
from ..store.cache import Cache
from ..store.saved import source_of
from ..targets.backend import backend_for
from .arguments import Commands, chip_arguments, sized_arguments
from .files import read_inputs
from .samples import Sizes
from .shared import options_of, shapes_for
from .terminal import printable, progress


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "export",
        parents=[sized_arguments(), chip_arguments()],
        help="write a model as C (--target c), or as a chip's kernels, constants and plan",
    )
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="the folder to write to")
    keywords = parser.add_argument_group("options for --target c")
    keywords.add_argument("--name", help="what the library and its functions are called (default: after MODEL)")
    keywords.add_argument(
        "--fix",
        metavar="NAME=SIZE",
        type=_size_or_shape,
        action="extend",
        nargs="+",
        default=[],
        help="a size to compile in; or an input's shape, as in x=1,_,4 where _ is any size",
    )
    parser.set_defaults(command=export)


def _size_or_shape(text: str) -> tuple[str, int | tuple[int | None, ...]]:
    name, _, value = text.rpartition("=")
    sizes = value.removesuffix(",").split(",")
    if not name or not all(size.isdecimal() or size == "_" for size in sizes):
        raise ArgumentTypeError(f"expected a size such as batch=8, or an input's shape such as x=1,_,4, not {text!r}")
    return name, int(value) if value.isdecimal() else tuple(None if size == "_" else int(size) for size in sizes)


def export(args: Namespace) -> None:
    from ..targets.report import Export  # the other commands need nothing that it imports

    is_c, read = args.target.lower() == "c", partial(read_inputs, args.input)
    if args.target == "cpu":
        raise UnsupportedError("export writes C, or files for an Ascend chip; pass --target c or --target Ascend910B1")
    if not is_c and (args.name is not None or args.fix):
        raise TileweldError("--name and --fix are for --target c; leave them out")
    source = source_of(args.model)
    options = options_of(Namespace(**vars(args) | {"target": "cpu" if is_c else args.target, "shapes": dict(args.fix)}))

    def shapes(inputs: Sequence[TensorInfo]) -> dict[str, tuple[int, ...]]:
        """In C they size only the example program's inputs, so their defaults are not worth a line."""
        return Sizes(inputs, dict(args.dim), read(inputs)).shapes if is_c else shapes_for(inputs, args, read(inputs))

    job = Export(source, Cache(), args.model, args.output, args.name, read, shapes, progress)
    print(*map(printable, backend_for(source.settled(options)).export(job)), sep="\n")
