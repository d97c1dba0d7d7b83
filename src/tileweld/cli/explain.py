"""`tileweld explain`."""

from __future__ import annotations

from argparse import Namespace

from .arguments import Commands, chip_arguments, sized_arguments
from .shared import compile_model, feeds_for
from .terminal import printable


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "explain", parents=[sized_arguments(), chip_arguments()], help="show the kernels and the compile's stages"
    )
    parser.set_defaults(command=explain)


def explain(args: Namespace) -> None:
    from .. import explain as report  # it imports more than the other commands need

    model = compile_model(args)
    feeds = feeds_for(model, args)
    print()
    print("\n".join(map(printable, report.explain(model, feeds).rstrip("\n").split("\n"))))
