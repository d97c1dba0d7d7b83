"""Evaluates a cube core's instructions with NumPy, on fractals as the chip lays them out, and checks their operands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....ir.dtypes import HALVES, DType
from ....ir.ops import Array
from ....ir.sizes import Size
from ...expressions import Values, evaluator, value
from ..code import Instruction, Memory, Tensor, View, per_block
from ..cube.code import LONGEST_SIDE, Clear, Feed, FeedBias, Fetch, Fixpipe, Mmad
from ..cube.rows import MOST_PADDING, MOST_STRIDE, MOST_TAPS, NO_WINDOWS, ROWS, SIDE
from .refusals import Check, SimulationError

_L0 = Memory.L0A, Memory.L0B
# Where each operand may lie. None is global memory.
_MEMORIES: Mapping[type, Mapping[str, tuple[Memory | None, ...]]] = {
    Fetch: {"result": (Memory.L1,), "source": (None,)},
    Feed: {"result": _L0, "source": (Memory.L1,)},
    Clear: {"result": _L0},
    FeedBias: {"result": (Memory.BTBUF,), "source": (Memory.L1,)},
    Mmad: {"result": (Memory.L0C,), "a": (Memory.L0A,), "b": (Memory.L0B,), "bias": (Memory.BTBUF,)},
    Fixpipe: {"result": (None,), "source": (Memory.L0C,)},
}
_MOST_ROWS = {Fetch: 16384, Fixpipe: 8192}


def _memory(view: View) -> Memory | None:
    return view.base.memory if isinstance(view.base, Tensor) else None


def _require(holds: object, detail: str) -> None:
    if not holds:
        raise SimulationError(Check.ILLEGAL, detail)


def numbers(x: Instruction) -> tuple[Size, ...]:
    """What its checks depend on, beside its views."""
    if isinstance(x, Mmad):
        return x.m, x.k, x.n
    return (x.side, x.depth, x.start, *x.pads) if isinstance(x, Feed) else ()


def check_operands(x: Instruction) -> None:
    views = {name: view for name, view in vars(x).items() if isinstance(view, View)}
    for name, view in views.items():
        _require(_memory(view) in _MEMORIES[type(x)][name], f"its {name} is in the wrong memory")
    types = {view.dtype for view in views.values()}
    if isinstance(x, Mmad):
        sums = {x.result.dtype, (x.bias or x.result).dtype}
        fits = x.a.dtype is x.b.dtype in ROWS and sums == {ROWS[x.a.dtype].sum}
    elif isinstance(x, Fixpipe):
        fits = len(types) == 1 or (x.source.dtype is DType.F32 and x.result.dtype in HALVES)
    else:
        fits = len(types) == 1
    if isinstance(x, Feed):
        is_left, (taps, strides, dilations) = _memory(x.result) is Memory.L0A, x.windows
        fits = fits and not (x.transposed and is_left and x.result.dtype is DType.I8)
        _require(x.windows == NO_WINDOWS or (is_left and not x.transposed), "only plain rows of L0A can be windows")
        _require(max(*taps, *dilations) <= MOST_TAPS and max(strides) <= MOST_STRIDE, "its windows are too large")
    _require(fits, f"the chip has no such instruction for {', '.join(f'{n} {v.dtype}' for n, v in views.items())}")


def check_shapes(
    x: Instruction, shapes: Mapping[str, Sequence[int]], strides: Mapping[str, Sequence[int]], values: Values
) -> None:
    """The chip knows only an instruction's numbers, so the views have to lie as those say."""

    def dense(name: str, outer: int, *shape: int) -> None:
        """`outer` is the stride of its first axis."""
        steps = [outer, *(int(np.prod(shape[axis + 1 :])) for axis in range(1, len(shape)))]
        alike = all(n == 1 or a == b for n, a, b in zip(shape, steps, strides[name], strict=False))
        _require(
            tuple(shapes[name]) == shape and alike, f"its {name} is {[*shapes[name]]}, and its sizes make it {[*shape]}"
        )

    if isinstance(x, Mmad):
        (m, k, n), block = evaluator(x.m, x.k, x.n)(values), per_block(x.a.dtype)
        _require(m > 1 and min(k, n) > 0 and max(m, k, n) <= LONGEST_SIDE, f"m, k and n are {m}, {k} and {n}")
        rows, columns, deep = -(-m // SIDE), -(-n // SIDE), -(-k // block)
        dense("a", (k + -k % (SIDE if x.aligned else block)) * SIDE, rows, deep, SIDE, block)
        dense("b", columns * SIDE * block, deep, columns, SIDE, block)
        dense("result", rows * SIDE * SIDE, columns, m, SIDE)
    elif isinstance(x, Fetch | Fixpipe):
        near, far = ("result", "source") if isinstance(x, Fetch) else ("source", "result")
        block, wanted = per_block(x.result.dtype) if isinstance(x, Fetch) else SIDE, shapes[far]
        shape = wanted if len(wanted) == 4 else (-(-wanted[2] // block), *wanted[:2], block)
        dense(near, strides[near][0], *shape)
        _require(shape[2] <= _MOST_ROWS[type(x)], f"it copies {shape[2]} rows")
    elif isinstance(x, Feed):
        pads = evaluator(*x.pads)(values)
        _require(0 <= min(pads) <= max(pads) <= MOST_PADDING, f"its padding is {[*pads]}")


class Cube:
    def __init__(self) -> None:
        self.fed: dict[tuple[Memory, int], int] = {}  # the depth of the matrix at each address; 0 for zeros

    def run(self, x: Instruction, regions: Mapping[str, Any], values: Values) -> Any:
        """What it writes."""
        result = regions["result"]
        if isinstance(x, Mmad):
            return self._multiply(x, regions, values)
        if isinstance(x, Clear):
            self.fed[result.tensor.memory, result.start] = 0
            return 0
        _require("source" in regions, "its source is empty, so the chip would skip it")
        source = regions["source"].read()
        if isinstance(x, Fetch):
            return source if source.ndim == 4 else np.moveaxis(_blocks(source, result.shape[0], result.shape[3]), 2, 0)
        if isinstance(x, Fixpipe):
            rows = np.moveaxis(source, 0, 2).reshape(*source.shape[1:3], -1)[..., : result.shape[2]]
            return np.maximum(rows, 0) if x.relu else rows
        if isinstance(x, FeedBias):
            return source.reshape(-1)[: result.shape[0]]
        assert isinstance(x, Feed)
        side, depth, start, *pads = evaluator(*numbers(x))(values)
        matrix, is_left = _unfolded(x, source, start, depth, pads), result.tensor.memory is Memory.L0A
        across, deep = result.shape[:2] if is_left else result.shape[1::-1]
        whole = np.zeros((across * SIDE, deep * result.shape[3]), source.dtype)
        is_there = all(n <= min(a, b) for n, a, b in zip((side, depth), matrix.shape, whole.shape, strict=True))
        _require(is_there, f"it moves {side} by {depth}, from {[*matrix.shape]} to {[*whole.shape]}")
        whole[:side, :depth] = matrix[:side, :depth]
        self.fed[result.tensor.memory, result.start] = depth
        return whole.reshape(across, SIDE, deep, -1).transpose((0, 2, 1, 3) if is_left else (2, 0, 1, 3))

    def _multiply(self, x: Mmad, regions: Mapping[str, Any], values: Values) -> Any:
        (m, k), result = evaluator(x.m, x.k)(values), regions["result"]
        wide = np.float32 if x.a.dtype.is_float else np.float64  # which holds every sum of one Mmad's bytes
        matrices = []
        for name, order in ("a", (0, 2, 1, 3)), ("b", (1, 2, 0, 3)):
            fractals = regions[name].read().transpose(order)
            depth = self.fed.get((regions[name].tensor.memory, regions[name].start)) or k
            _require(depth == k, f"its k is {k}, and its {name} was loaded with {depth}")
            matrices.append(fractals.astype(wide, order="C").reshape(len(fractals) * SIDE, -1)[:, :k])
        sums = (
            (matrices[0][:m] @ matrices[1].T).astype(result.data.dtype, copy=False).reshape(m, -1, SIDE).swapaxes(0, 1)
        )
        if value(x.step, values):
            return result.read() + sums
        return sums + _blocks(regions["bias"].read(), len(sums), SIDE)[:, None] if x.bias else sums


def _blocks(x: Array, count: int, block: int) -> Array:
    """Along its last axis, with zeros at the end."""
    if x.shape[-1] != count * block:
        x = np.concatenate([x, np.zeros((*x.shape[:-1], count * block - x.shape[-1]), x.dtype)], -1)
    return x.reshape(*x.shape[:-1], count, block)


def _unfolded(x: Feed, source: Array, start: int, depth: int, pads: Sequence[int]) -> Array:
    """The matrix from `start` on, with k along its rows."""
    count, height, width, block = source.shape
    if x.transposed:
        return source.reshape(count, height * width, block).swapaxes(1, 2).reshape(count * block, -1)
    (taps, strides, dilations), each = x.windows, int(np.prod(x.windows.taps)) * block
    if start % block:
        raise SimulationError(Check.MISALIGNMENT, f"it starts at column {start}, and a block has {block}")
    image = source[start // each : -(-(start + depth) // each)]
    if any(pads):
        image = np.pad(image, ((0, 0), pads[:2], pads[2:], (0, 0)))
    if x.windows == NO_WINDOWS:
        return np.moveaxis(image, 0, 2).reshape(-1, len(image) * block)
    spans = [(n - 1) * dilation + 1 for n, dilation in zip(taps, dilations, strict=True)]
    windows = sliding_window_view(image, spans, (1, 2))[
        :, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]
    ]
    return np.asarray(windows.transpose(1, 2, 0, 4, 5, 3).reshape(-1, len(image) * each)[:, start % each :])
