"""`tileweld export`."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ..errors import UnsupportedError
from ..runtime.build import Deferral
from ..runtime.driver import Variant
from ..runtime.feeds import prepare
from .arguments import Commands, chip_arguments, sized_arguments
from .files import read_inputs
from .samples import Feeds, require_values
from .shared import compile_model, counted, options_of, shapes_for
from .terminal import bytes_text, printable, progress

if TYPE_CHECKING:
    from ..targets.ascend.simulator.host import Simulator


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "export", parents=[sized_arguments(), chip_arguments()], help="write a chip's kernels, constants and plan"
    )
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="the folder to write to")
    parser.set_defaults(command=export)


def export(args: Namespace) -> None:
    if options_of(args).chip is None:
        raise UnsupportedError("export writes files for an Ascend chip; name one, as in --target Ascend910B1")
    from ..export.ascend import ENTRIES, export_program  # the other commands need nothing that these import
    from ..export.example import Example
    from ..export.folder import exporting

    with exporting(args.output, ENTRIES) as folder:
        model = compile_model(args)
        given = read_inputs(args.input, model.inputs)
        given = prepare(given, [info for info in model.inputs if info.name in given])
        build = model._first
        values: Feeds = {}
        while isinstance(build, Deferral):
            require_values(build, given)
            values |= {name: given[name] for name in build.needs}
            build = model._variant(Variant(values=dict(values)), "sizes depend on the values of inputs")
        program = cast("Simulator", build).program
        example = Example(program.plan.graph, shapes_for(model, args, given))
        with progress("writing"):
            summary = export_program(program, example, values, folder)
    print(
        f"exported {counted(summary.launches, 'fused kernel')} ({summary.kernels} distinct), "
        f"{counted(summary.library_ops, 'library op')} and {bytes_text(summary.constant_bytes)} of constants "
        f"for {program.chip}\nplan: {printable(str(Path(args.output, 'plan.json')))}"
    )
    if program.chip.caveat:
        print(f"note: {program.chip.caveat}, and its Ascend C keeps to a 910B's limits")
