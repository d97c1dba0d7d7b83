"""`tileweld export`."""

from __future__ import annotations

import shlex
from argparse import ArgumentTypeError, Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ..errors import TileweldError, UnsupportedError
from ..ir.program import Deferral
from ..ir.trace import Trace
from ..ir.variants import Variant
from ..store.sources import ModelSource
from ..targets.backend import backend_for
from ..targets.feeds import prepare
from .arguments import Commands, chip_arguments, sized_arguments
from .files import read_inputs
from .samples import Feeds, Sizes, require_values
from .shared import compile_model, counted, on_source, options_of, shapes_for
from .terminal import bytes_text, printable, progress

if TYPE_CHECKING:
    from ..targets.ascend.simulator.host import Simulator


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
    if args.target.lower() == "c":
        on_source(_export_c)(args)
    elif not backend_for(options_of(args)).is_simulated:
        raise UnsupportedError("export writes C, or files for an Ascend chip; pass --target c or --target Ascend910B1")
    elif args.name is not None or args.fix:
        raise TileweldError("--name and --fix are for --target c; leave them out")
    else:
        _export_for_chip(args)


def _export_c(args: Namespace) -> None:
    from ..system.folder import exporting
    from ..targets.cpu.export.compiling import compile_programs  # the other commands need nothing that these import
    from ..targets.cpu.export.names import checked_name, default_name
    from ..targets.cpu.export.writing import entries, write_export

    if args.threads is not None:
        raise TileweldError("a program chooses its threads when it creates the model; leave --threads out")
    shapes = {**getattr(args, "shapes", {}), **dict(args.fix)}  # a saved model brings its own
    options = options_of(Namespace(**vars(args) | {"target": "cpu", "shapes": shapes}))
    name = default_name(args.model) if args.name is None else checked_name(args.name)
    with exporting(args.output, entries(name)) as folder, progress(f"compiling {Path(args.model).name}") as on_stage:
        compiled = compile_programs(ModelSource(args.model), options, partial(read_inputs, args.input), Trace(on_stage))
        program = compiled.program
        sizes = Sizes(program.inputs, dict(args.dim), read_inputs(args.input, program.inputs))
        on_stage("writing")
        write_export(compiled, name, sizes.shapes, folder)
    print(
        f"exported {counted(len(program.kernels), 'kernel')} and {bytes_text(program.weight_bytes)} of weights "
        f"for {compiled.isa.name}\nheader: {printable(str(Path(args.output, f'{name}.h')))}\n"
        f"build it with: make -j4 -C {printable(shlex.quote(args.output))}"
    )


def _export_for_chip(args: Namespace) -> None:
    from ..system.folder import exporting
    from ..targets.ascend.export.example import Example
    from ..targets.ascend.export.writing import (  # the other commands need nothing that these import
        ENTRIES,
        export_program,
    )

    with exporting(args.output, ENTRIES) as folder:
        model = compile_model(args)
        given = read_inputs(args.input, model.inputs)
        given = prepare(given, [info for info in model.inputs if info.name in given])
        build = model.first
        values: Feeds = {}
        while isinstance(build, Deferral):
            require_values(build, given)
            values |= {name: given[name] for name in build.needs}
            build = model.variant(Variant(values=dict(values)), "sizes depend on the values of inputs")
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
