"""Writes a small model, with inputs, in which a kernel diverges as it did in the whole."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from ...dispatch import Dispatcher
from ...errors import TileweldError, genuine, suppress
from ...store.sources import ModelSource
from ...system.atomic import staging
from .comparison import Comparison, Finding
from .pieces import OnnxFile, Piece

MODEL = "model.onnx"
# A kernel's layouts and borders depend on its neighbours, so a fault may need so many steps on each side.
_MARGINS = (0, 1, 3, 9)


@dataclass(frozen=True)
class Reproduction:
    folder: Path
    inputs: dict[str, str]  # the name of each one's file
    op_count: int
    is_confirmed: bool
    margin: int


def reproduce(comparison: Comparison, fault: Finding, folder: Path, on_stage: Callable[[str], None]) -> Reproduction:
    """In a new folder of that name, with a number if it is taken. If no piece diverges, the smallest is written."""
    pieces = [(margin, piece) for margin, piece in _pieces(comparison, fault) if _can_be_saved(comparison, piece)]
    if not pieces:
        raise TileweldError("its inputs are sequences or strings, and only arrays of numbers are saved")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with staging(folder.parent) as scratch:
            attempts = []
            for margin, piece in pieces:
                on_stage(f"trying {len(piece.ops)} ops")
                own = scratch / str(margin)
                inputs = _write(comparison, piece, own)
                attempts.append((own, inputs, len(piece.ops), _diverges(comparison, fault, own, inputs), margin))
                if attempts[-1][3]:
                    break
            own, inputs, count, is_confirmed, margin = attempts[-1 if attempts[-1][3] else 0]
            return Reproduction(_move(own, folder), inputs, count, is_confirmed, margin)
    except genuine(OSError) as error:
        raise TileweldError(f"cannot write {folder}: {error.strerror or error}; choose a folder with -o") from error


def _pieces(comparison: Comparison, fault: Finding) -> Iterator[tuple[int, Piece]]:
    """Their outputs are what other kernels need, as in the whole model, so that the kernels come out the same."""
    steps, seen = fault.intermediate.steps, set()
    for margin in _MARGINS:
        window = range(min(steps, default=0) - margin, max(steps, default=0) + margin + 1) if margin else steps
        inside = [x for x in comparison.intermediates if x is fault.intermediate or (x.steps and x.steps[-1] in window)]
        first = {x.name: x for x in reversed(comparison.intermediates)}
        made = {x.name: None for x in inside if first[x.name] is x and comparison.file.position(x.name) >= 0}
        reads = {intermediate: piece.inputs for intermediate, piece in comparison.pieces.items()}
        consumed = {name for x in inside if margin and x.name in made for name in reads[x] if name != x.name}
        needed = {name for x in reads.keys() - set(inside) for name in reads[x]} | comparison.capture.outputs.keys()
        outputs = [name for name in made if name in needed or name not in consumed]
        piece = comparison.file.cut(outputs, comparison.got.keys() - made.keys())
        if piece.ops and (key := (tuple(piece.tensors), piece.outputs)) not in seen:
            seen.add(key)
            yield margin, piece


def _can_be_saved(comparison: Comparison, piece: Piece) -> bool:
    values = (comparison.got[name] for name in piece.inputs)
    return all(isinstance(value, np.ndarray) and not value.dtype.hasobject for value in values)


def _write(comparison: Comparison, piece: Piece, folder: Path) -> dict[str, str]:
    folder.mkdir()
    model = _model(comparison, piece)
    (folder / MODEL).write_bytes(model.SerializeToString())
    files = {info.name: f"input{number}.npy" for number, info in enumerate(model.graph.input)}
    for name, file in zip(piece.inputs, files.values(), strict=True):
        np.save(folder / file, comparison.got[name], allow_pickle=False)
    return files


def _model(comparison: Comparison, piece: Piece) -> ModelProto:
    """Sizes that were symbolic stay so, since the code for a fixed size is other code."""
    file, graph = comparison.file, comparison.capture.imported

    def describe(name: str) -> ValueInfoProto:
        node = comparison.nodes.get(name)
        return file.describe(name, comparison.got[name], list(map(graph.label, node.shape)) if node else None)

    inputs, renames = list(map(describe, piece.inputs)), []
    for number, info in enumerate(inputs):
        if not info.name.isprintable():  # it has to be typed in a command
            taken = {*piece.inputs, *piece.constants, *piece.tensors}
            name = next(name for name in (f"input{number}{'_' * n}" for n in itertools.count()) if name not in taken)
            renames.append(helper.make_node("Identity", [name], [info.name]))
            inputs[number] = ValueInfoProto(name=name, type=info.type)
    model = file.model_of(piece, inputs, map(describe, piece.outputs), [*renames, *(op.node for op in piece.ops)])
    inside = (name for name in piece.tensors if name in file.declared and name not in piece.outputs)
    model.graph.value_info.extend(file.declared[name] for name in inside)
    return model


def _diverges(comparison: Comparison, fault: Finding, folder: Path, inputs: dict[str, str]) -> bool:
    """By a check of the files themselves, which has to blame some of the same ops."""
    with suppress(TileweldError), warnings.catch_warnings(action="ignore"):
        file = OnnxFile(folder / MODEL)
        model = Dispatcher(ModelSource(file.path), replace(comparison.model.options, shapes={}))
        feeds = {info.name: np.load(folder / inputs[info.name]).view(info.dtype) for info in model.inputs}
        found = Comparison(model, file, feeds, comparison.references, comparison.tolerance).first_fault
        blamed = {fault.intermediate.name, *fault.piece.tensors}
        return found is not None and not blamed.isdisjoint([found.intermediate.name, *found.piece.tensors])
    return False


def _move(source: Path, wanted: Path) -> Path:
    """The name is claimed by making a folder, which fails if anything has it."""
    for number in itertools.count(1):
        folder = wanted if number == 1 else wanted.with_name(f"{wanted.name}-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    source.replace(folder)
    return folder
