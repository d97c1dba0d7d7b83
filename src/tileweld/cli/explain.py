"""`tileweld explain`, which prints a model's kernels, or writes them as a page."""

from __future__ import annotations

import warnings
from argparse import Namespace
from pathlib import Path

from ..errors import TileweldError, genuine
from ..ir.trace import collecting
from ..system.atomic import replacing
from ..system.text import counted
from ..targets.feeds import prepare
from .arguments import Commands, chip_arguments, sized_arguments
from .files import read_inputs
from .samples import Feeds, Sizes
from .shared import compile_model, completed, feeds_for
from .terminal import printable, progress


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "explain", parents=[sized_arguments(), chip_arguments()], help="show the kernels and the compile's stages"
    )
    parser.add_argument("--html", metavar="FILE", help="write a page with the graph, code, times and memory plan")
    parser.set_defaults(command=explain)


def explain(args: Namespace) -> None:
    if args.html is not None:
        _write_page(args)
        return
    from .. import inspection  # it imports more than the other commands need

    model = compile_model(args)
    feeds = feeds_for(model, args)
    print()
    print("\n".join(map(printable, inspection.explain(model, feeds).rstrip("\n").split("\n"))))


def _write_page(args: Namespace) -> None:
    from ..tools.page.document import render
    from ..tools.page.gather import gather

    with replacing(args.html) as file:
        with collecting() as spans:
            model = compile_model(args)
            given = read_inputs(args.input, model.inputs)
            prepare(given, [info for info in model.inputs if info.name in given])
            sizes = Sizes(model.inputs, dict(args.dim), given)
            feeds: Feeds | str
            try:
                feeds = completed(model, sizes, given)
            except genuine(TileweldError) as error:
                feeds = str(error)
                warnings.warn(f"the page has no times, since the model did not run: {error}", stacklevel=1)
        with progress("measuring", animated=False):
            page = gather(Path(args.model).name, model, sizes.shapes, feeds, spans)
        file.write(render(page).encode())
    kernels = sum(step.kind != "control" for step in page.steps)
    print(f"wrote {printable(args.html)}: {counted(kernels, 'kernel')}")
