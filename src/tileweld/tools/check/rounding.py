"""Tells a fault from rounding, by seeing how far the reference itself moves when its ops round differently.

A correct op gives the exact result for operands that are a little off. So the operands of each op that rounds are
shaken by that much. What the reference can be made to give in this way is no fault: a code that flips in a
quantisation, the other side of a near tie, the noise that is left when a sum cancels.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from ...ir.ops import Array
from .differences import distance, flattened, is_float, rounding_of
from .pieces import OnnxFile, Piece
from .references import Reference, Values

_PAIRS = 8  # of opposite shakes, so that one of them pushes a value across any boundary that it is near
_MARGIN = 2  # a few trials do not find the worst case
_FEW = 8  # floats that come from sizes and constants alone are left still up to this many, as they may make a shape

# These give the same bits in every engine, so what comes to them unrounded has to leave them exactly.
_EXACT_OPS = (
    "Abs ArgMax ArgMin Cast CastLike Ceil Clip Compress Concat ConcatFromSequence DepthToSpace Equal Expand Flatten "
    "Floor Gather GatherElements GatherND GlobalMaxPool Greater GreaterOrEqual Hardmax Identity IsInf IsNaN Less "
    "LessOrEqual Max MaxPool Min Neg NonZero OneHot Pad Range ReduceMax ReduceMin Relu Reshape Round SequenceConstruct "
    "SequenceInsert Shape Sign Size Slice SpaceToDepth Split SplitToSequence Squeeze Tile TopK Transpose Trilu Unique "
    "Unsqueeze Where"
)
_EXACT = frozenset(_EXACT_OPS.split())
_ONLY_FIRST = frozenset({"Pow", "Resize", "Upsample"})  # their other operands choose what is computed


def slacks(file: OnnxFile, piece: Piece, feeds: Values, reference: Reference, least: float = 0) -> Iterator[Array]:
    """How far rounding may move each element of the piece's output, as more and more trials tell.

    Operands are shaken by at least the share `least`, and otherwise as their types say.
    """
    values = reference.all_tensors(file, piece, feeds)
    nodes, operands = _shaken(piece, values)
    if not operands:
        return
    still = {name: np.ones(x.shape, x.dtype) for name, x in operands.items()}
    session = reference.session(file, piece, {**feeds, **still}, nodes=nodes)
    kind, expected = flattened(values[piece.outputs[0]])
    spread, random = np.zeros(expected.shape), np.random.default_rng(0)
    for _ in range(_PAIRS):
        shakes = {name: random.uniform(-1, 1, x.shape) * max(rounding_of(x.dtype), least) for name, x in still.items()}
        for sign in 1, -1:
            factors = {name: np.asarray(1 + sign * shake).astype(still[name].dtype) for name, shake in shakes.items()}
            own, moved = flattened(session({**feeds, **factors})[0])
            if own == kind:
                spread = np.maximum(spread, distance(moved, expected))
        yield spread * (_MARGIN if is_float(expected) else 1)


def _shaken(piece: Piece, values: Values) -> tuple[list[NodeProto], dict[str, Any]]:
    """The piece's nodes with a Mul before each operand to shake, and that operand by the name of its factor."""
    nodes: list[NodeProto] = []
    operands: dict[str, Any] = {}
    varying = piece.varying
    prefix = "~" * (1 + max(map(len, values), default=0))  # longer than any name in the piece
    for op in piece.ops:
        node = NodeProto.FromString(op.node.SerializeToString())
        kind, is_varying = op.call.op, not varying.isdisjoint(op.reads)
        inputs = () if kind in _EXACT else op.call.inputs[: 1 if kind in _ONLY_FIRST else None]
        floats = {position: name for position, name in enumerate(inputs) if is_float(values.get(name))}
        # Where all of an op's floats are constants, as the scales of a quantised one are, they stand for its rounding.
        chosen = [position for position, name in floats.items() if name in varying] or [
            position for position, name in floats.items() if is_varying or values[name].size > _FEW
        ]
        for position in chosen:
            factor, product = f"{prefix}factor{len(operands)}", f"{prefix}product{len(operands)}"
            operands[factor] = values[floats[position]]
            nodes.append(helper.make_node("Mul", [floats[position], factor], [product]))
            node.input[position] = product
        nodes.append(node)
    return nodes, operands
