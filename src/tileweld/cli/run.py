"""`tileweld run`, which runs a model on .npy or .npz files."""

from __future__ import annotations

from argparse import Namespace
from contextlib import ExitStack

from ..errors import TileweldError
from ..system.atomic import replacing
from ..targets.feeds import names_text
from .arguments import Commands, chip_arguments, model_arguments
from .files import arrays_of, read_inputs, write_array, write_outputs
from .shared import array_text, compile_model
from .terminal import progress

_VALUES_SHOWN = 4


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "run", parents=[model_arguments(), chip_arguments()], help="run a model on .npy or .npz files"
    )
    parser.add_argument("-o", "--output", metavar="OUT.npz", help="save the outputs by name, or the only one as .npy")
    parser.set_defaults(command=run)


def run(args: Namespace) -> None:
    with ExitStack() as stack:
        file = stack.enter_context(replacing(args.output)) if args.output is not None else None
        model = compile_model(args)
        as_array = file is not None and args.output.lower().endswith(".npy")
        if as_array and len(model.outputs) > 1:
            names = names_text([info.name for info in model.outputs])
            raise TileweldError(f"{args.output} can hold one array, and the outputs are {names}; save to a .npz file")
        feeds = read_inputs(args.input, model.inputs)
        if missing := [info.name for info in model.inputs if info.name not in feeds]:
            raise TileweldError(f"no value was given for {names_text(missing)}; pass each as --input NAME=FILE.npy")
        with progress("running"):
            results = zip(model.outputs, model.run(feeds), strict=True)
        outputs = dict(pair for info, value in results for pair in arrays_of(info.name, value))
        if as_array and len(outputs) != 1:
            raise TileweldError(f"{args.output} can hold one array, and the output is no tensor; save to a .npz file")
        if file and as_array:
            write_array(file, *outputs.values())
        elif file:
            write_outputs(file, outputs)
    for name, array in outputs.items():
        values = ", ".join(str(value) for value in array.flat[:_VALUES_SHOWN])
        print(f"{array_text(name, array)} = [{values}{', ...' if array.size > _VALUES_SHOWN else ''}]")
