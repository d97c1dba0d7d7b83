"""`tileweld compile`, which saves a model with its native code."""

from __future__ import annotations

import os
from argparse import Namespace
from pathlib import Path

from ..dispatch import Dispatcher, warn_of_fallback
from ..store.saved import source_of
from ..system.text import counted, megabytes_text
from ..targets.backend import backend_for
from ..targets.foreign import ForeignOps
from .arguments import Commands, add_fix, chip_arguments, model_arguments
from .files import read_inputs
from .samples import Sizes
from .shared import completed, options_of
from .terminal import printable, progress


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "compile",
        parents=[model_arguments(many_isas=True), chip_arguments()],
        help="save a model with its native code, to load with no compiler",
    )
    parser.add_argument("-o", "--output", metavar="FILE.twm", required=True, help="the file to write")
    add_fix(parser)
    parser.set_defaults(command=compile, isa=None)


def compile(args: Namespace) -> None:
    from ..store.saving import save  # the other commands need nothing that it imports

    source = source_of(args.model)
    options = source.settled(options_of(args))
    title = f"compiling {Path(args.model).name}"
    model = None
    backend = backend_for(options)
    saves_code = bool(backend.isas_to_save(None, ()))
    if args.input or not saves_code:  # otherwise nothing is loaded, so that the code may be for another machine
        with progress(title) as on_stage:
            model = Dispatcher(source, options, on_stage)
            model.specialises = True
    if model and args.input:
        given = read_inputs(args.input, model.inputs)
        completed(model, Sizes(model.inputs, {}, given), given)  # its run builds the variant that they need
    isas = args.isas and ",".join(args.isas).split(",")
    with progress(title) as on_stage:
        saved = save(args.output, source, options, model.made.values() if model else (), isas, on_stage)
    if not model:
        recipes = (dict(facts.get("foreign", ())) for _, facts in saved)
        warn_of_fallback(list(dict.fromkeys(name for each in recipes for name in ForeignOps(each).names)))

    size = f", {megabytes_text(os.path.getsize(args.output))}" if os.path.isfile(args.output) else ""
    print(f"saved {printable(args.output)}{size}")
    if not saves_code:
        print(f"for {backend.name}, which is planned again when the file is loaded")
    kinds = [each.platform for each, facts in saved if "needs" not in facts]
    for kind in dict.fromkeys(kinds):
        isa, architecture, features = kind
        needs = f"{architecture} with {' '.join(features)}" if features else f"any {architecture}"
        print(printable(f"{isa}: {counted(kinds.count(kind), 'build')}, for {needs}"))
