"""`tileweld export`, which has a backend write a model as source files."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from itertools import chain

from ..errors import TileweldError, UnsupportedError
from ..ir.program import TensorInfo
from ..store.cache import Cache
from ..store.saved import source_of
from ..targets.backend import backend_for
from ..targets.feeds import prepare
from .arguments import Commands, add_fix, chip_arguments, sized_arguments
from .files import read_inputs
from .samples import Sizes, fitted_shapes, values_to_try
from .shared import options_of, print_defaults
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
    add_fix(keywords)
    parser.set_defaults(command=export)


def export(args: Namespace) -> None:
    from ..targets.report import Export, Samples  # the other commands need nothing that it imports

    is_c, read = args.target.lower() == "c", partial(read_inputs, args.input)
    if args.target == "cpu":
        raise UnsupportedError("export writes C, or files for an Ascend chip; pass --target c or --target Ascend910B1")
    if not is_c and (args.name is not None or args.fix):
        raise TileweldError("--name and --fix are for --target c; leave them out")
    source = source_of(args.model)
    options = options_of(Namespace(**vars(args) | {"target": "cpu" if is_c else args.target}))

    backend = backend_for(source.settled(options))

    def shapes(inputs: Sequence[TensorInfo]) -> dict[str, tuple[int, ...]]:
        """In C they size only the example program's inputs, so their defaults are not worth a line."""
        sizes = Sizes(inputs, dict(args.dim), read(inputs))
        sizes.adopt(next(fitted_shapes(source, backend.options, sizes.shapes, sizes.free), sizes.shapes))
        if not is_c:
            print_defaults(sizes)
        return sizes.shapes

    def samples(inputs: Sequence[TensorInfo]) -> Samples:
        given = prepare(given := read(inputs), [info for info in inputs if info.name in given])
        missing = [info for info in inputs if info.name not in given]
        for dims in {}, dict(args.dim):
            sizes = Sizes(inputs, dims, given)
            for each in chain([sizes.shapes], fitted_shapes(source, backend.options, sizes.shapes, sizes.free)):
                yield each, (given | values for values in values_to_try(missing, each))

    job = Export(source, Cache(), args.model, args.output, args.name, read, shapes, samples, progress)
    print(*map(printable, backend.export(job)), sep="\n")
