"""`tileweld compile`."""

from __future__ import annotations

import os
from argparse import Namespace
from pathlib import Path

from ..dispatch import Dispatcher, warn_of_fallback
from ..store.saved import source_of
from ..targets.backend import backend_for
from ..targets.foreign import ForeignOps
from .arguments import Commands, chip_arguments, model_arguments
from .files import read_inputs
from .samples import make_up
from .shared import counted, options_of, shapes_for
from .terminal import bytes_text, printable, progress


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "compile",
        parents=[model_arguments(many_isas=True), chip_arguments()],
        help="save a model with its native code, to load with no compiler",
    )
    parser.add_argument("-o", "--output", metavar="FILE.twm", required=True, help="the file to write")
    parser.set_defaults(command=compile, isa=None, dim=[])


def compile(args: Namespace) -> None:
    from ..store.saving import save  # the other commands need nothing that it imports

    source = source_of(args.model)
    options = source.settled(options_of(args))
    title = f"compiling {Path(args.model).name}"
    model = None
    backend = backend_for(options)
    if args.input or backend.is_simulated:  # otherwise nothing is loaded, so that the code may be for another machine
        with progress(title) as on_stage:
            model = Dispatcher(source, options, on_stage)
            model.specialises = True
    if model and args.input:
        given = read_inputs(args.input, model.inputs)
        make_up(model, shapes_for(model, args, given), given)  # its run builds the variant that these inputs need
    isas = args.isas and ",".join(args.isas).split(",")
    with progress(title) as on_stage:
        saved = save(args.output, source, options, model.made.values() if model else (), isas, on_stage)
    if not model:
        recipes = (dict(facts.get("foreign", ())) for _, facts in saved)
        warn_of_fallback(list(dict.fromkeys(name for each in recipes for name in ForeignOps(each).names)))

    size = f", {bytes_text(os.path.getsize(args.output))}" if os.path.isfile(args.output) else ""
    print(f"saved {printable(args.output)}{size}")
    if backend.is_simulated:
        print(f"for {backend.name}, which is planned again when the file is loaded")
    kinds = [each.platform for each, facts in saved if "needs" not in facts]
    for kind in dict.fromkeys(kinds):
        isa, architecture, features = kind
        needs = f"{architecture} with {' '.join(features)}" if features else f"any {architecture}"
        print(printable(f"{isa}: {counted(kinds.count(kind), 'build')}, for {needs}"))
