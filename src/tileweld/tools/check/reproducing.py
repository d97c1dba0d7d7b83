"""Writes a small model, with inputs, in which a kernel diverges as it did in the whole."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from ...errors import TileweldError, genuine, suppress
from ...system.atomic import staging
from .examination import Examination, Finding
from .pieces import OnnxFile, Piece
from .watching import WatchedModel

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


def reproduce(examination: Examination, fault: Finding, folder: Path, on_stage: Callable[[str], None]) -> Reproduction:
    """In a new folder of that name, with a number if it is taken. If no piece diverges, the smallest is written."""
    pieces = [(margin, piece) for margin, piece in _pieces(examination, fault) if _can_be_saved(examination, piece)]
    if not pieces:
        raise TileweldError("its inputs are sequences or strings, and only arrays of numbers are saved")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with staging(folder.parent) as scratch:
            attempts = []
            for margin, piece in pieces:
                on_stage(f"trying {len(piece.ops)} ops")
                own = scratch / str(margin)
                inputs = _write(examination, piece, own)
                attempts.append((own, inputs, len(piece.ops), _diverges(examination, fault, own, inputs), margin))
                if attempts[-1][3]:
                    break
            own, inputs, count, is_confirmed, margin = attempts[-1 if attempts[-1][3] else 0]
            return Reproduction(_move(own, folder), inputs, count, is_confirmed, margin)
    except genuine(OSError) as error:
        raise TileweldError(f"cannot write {folder}: {error.strerror or error}; choose a folder with -o") from error


def _pieces(examination: Examination, fault: Finding) -> Iterator[tuple[int, Piece]]:
    """Their outputs are what other kernels need, as in the whole model, so that the kernels come out the same."""
    steps, seen = fault.sighting.steps, set()
    for margin in _MARGINS:
        window = range(min(steps, default=0) - margin, max(steps, default=0) + margin + 1) if margin else steps
        inside = [x for x in examination.sightings if x is fault.sighting or (x.steps and x.steps[-1] in window)]
        first = {x.name: x for x in reversed(examination.sightings)}
        made = {x.name: None for x in inside if first[x.name] is x and examination.file.position(x.name) >= 0}
        reads = {sighting: piece.inputs for sighting, piece in examination.pieces.items()}
        consumed = {name for x in inside if margin and x.name in made for name in reads[x] if name != x.name}
        needed = {name for x in reads.keys() - set(inside) for name in reads[x]} | examination.watched.outputs.keys()
        outputs = [name for name in made if name in needed or name not in consumed]
        piece = examination.file.cut(outputs, examination.got.keys() - made.keys())
        if piece.ops and (key := (tuple(piece.tensors), piece.outputs)) not in seen:
            seen.add(key)
            yield margin, piece


def _can_be_saved(examination: Examination, piece: Piece) -> bool:
    values = (examination.got[name] for name in piece.inputs)
    return all(isinstance(value, np.ndarray) and not value.dtype.hasobject for value in values)


def _write(examination: Examination, piece: Piece, folder: Path) -> dict[str, str]:
    folder.mkdir()
    model = _model(examination, piece)
    (folder / MODEL).write_bytes(model.SerializeToString())
    files = {info.name: f"input{number}.npy" for number, info in enumerate(model.graph.input)}
    for name, file in zip(piece.inputs, files.values(), strict=True):
        np.save(folder / file, examination.got[name], allow_pickle=False)
    return files


def _model(examination: Examination, piece: Piece) -> ModelProto:
    """Sizes that were symbolic stay so, since the code for a fixed size is other code."""
    file, graph = examination.file, examination.watched.imported

    def describe(name: str) -> ValueInfoProto:
        node = examination.nodes.get(name)
        return file.describe(name, examination.got[name], list(map(graph.label, node.shape)) if node else None)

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


def _diverges(examination: Examination, fault: Finding, folder: Path, inputs: dict[str, str]) -> bool:
    """By a check of the files themselves, which has to blame some of the same ops."""
    with suppress(TileweldError), warnings.catch_warnings(action="ignore"):
        model = WatchedModel(OnnxFile(folder / MODEL), replace(examination.model.options, shapes={}))
        feeds = {info.name: np.load(folder / inputs[info.name]).view(info.dtype) for info in model.inputs}
        found = Examination(model, feeds, examination.references, examination.tolerance).first_fault
        blamed = {fault.sighting.name, *fault.piece.tensors}
        return found is not None and not blamed.isdisjoint([found.sighting.name, *found.piece.tensors])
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
