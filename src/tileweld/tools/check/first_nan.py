"""Finds the first NaN of a run, and traces it to the op, the input or the constant that it comes from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from ...api import compile
from ...errors import TileweldError, suppress
from .comparison import Comparison, Finding
from .differences import has_infinity, nans
from .intermediates import Intermediate
from .pieces import Piece, SourceOp
from .references import Refusal


@dataclass(frozen=True)
class Cause:
    """An op that makes NaN of operands that have none, or else the input or the constant that holds it."""

    tensor: str
    op: SourceOp | None = None
    from_infinity: bool = False


@dataclass(frozen=True)
class FirstNan:
    intermediate: Intermediate
    count: int
    place: tuple[int, ...]
    is_shared: bool | None  # whether the reference has one there too, if it can tell
    cause: Cause | None


def first_nan(comparison: Comparison) -> FirstNan | None:
    intermediate = next((x for x in comparison.intermediates if nans(x.value).any()), None)
    if intermediate is None:
        return None
    mask = nans(intermediate.value)
    finding = next((finding for finding in comparison.findings if finding.intermediate is intermediate), None)
    is_shared = bool(nans(finding.expected).any()) if finding else None
    place = tuple(map(int, np.unravel_index(np.argmax(mask), mask.shape)))
    cause = None
    with suppress(Refusal, TileweldError):
        cause = _cause(comparison, finding, bool(is_shared)) if finding else None
    return FirstNan(intermediate, int(mask.sum()), place, is_shared, cause)


def _cause(comparison: Comparison, finding: Finding, is_shared: bool) -> Cause | None:
    """What a kernel keeps in registers cannot be seen, so its ops run again, with every result as an output."""
    file, piece, options = comparison.file, finding.piece, comparison.model.options
    feeds = {name: comparison.got[name] for name in piece.inputs}
    if is_shared:
        return _traced(piece, finding.reference.all_tensors(file, piece, feeds))
    if not piece.ops:
        return None
    inputs = [file.describe(name, value) for name, value in feeds.items()]
    model = compile(
        file.model_of(piece, inputs, [ValueInfoProto(name=name) for name in piece.tensors]),
        target=options.target,  # type: ignore[arg-type]
        precision=options.precision,
        isa=options.isa,
    )
    return _traced(piece, feeds | dict(zip(piece.tensors, model.run(feeds), strict=True)))


def _traced(piece: Piece, values: Mapping[str, Any]) -> Cause | None:
    """Backwards from the output, since a NaN that comes earlier may be one that the model replaces."""

    def has_nan(name: str) -> bool:
        return isinstance(values.get(name), np.ndarray | list) and bool(nans(values[name]).any())

    (name,) = piece.outputs
    if not has_nan(name):
        return None
    for op in reversed(piece.ops):
        if name in op.writes:
            if (earlier := next(filter(has_nan, op.reads), None)) is None:
                return Cause(name, op, any(has_infinity(values.get(operand)) for operand in op.reads))
            name = earlier
    return Cause(name)
