"""Prints a cube core's instructions, as calls of tileweld_cube.h."""

from __future__ import annotations

from ....ir.sizes import Size
from ..code import BLOCK, Instruction, Memory, Tensor, View, per_block
from ..cube import code as cube
from ..cube.rows import SIDE
from .calls import Calls
from .scopes import Scopes, listed


def print_cube(out: Scopes, calls: Calls, x: Instruction) -> None:
    def sizes(*values: Size) -> str:
        return f"{{{', '.join(out.size(size, 'count') for size in values)}}}"

    def blocked(view: View, block: int = 0) -> str:
        """With the rows from one block of columns to the next."""
        return f"Rows({calls.start(view)}, {out.size(view.strides[0] // (block or per_block(view.dtype)), 'pitch')})"

    def call(name: str, *operands: str) -> None:
        *lines, last = listed(f"tw::{name}", list(operands))
        out(*lines, f"{last};")

    match x:
        case cube.Fetch(result, source) if len(source.shape) == 4:
            call("FetchBlocks", sizes(source.shape[0], source.shape[2]), blocked(result), blocked(source))
        case cube.Fetch(result, source):
            call("Fetch", sizes(*source.shape, *source.strides[:2]), blocked(result), calls.start(source))
        case cube.Feed(result, source, side, depth):
            assert isinstance(result.base, Tensor)
            is_left, operands = result.base.memory is Memory.L0A, (calls.start(result), blocked(source))
            if x.transposed:
                call("FeedTransposed", sizes(side, depth), *operands)
            elif is_left:
                windows = sizes(*source.shape[:3], *(n for pair in x.windows for n in pair), *x.pads, x.start)
                call("FeedLeft", sizes(side, depth), *operands, windows)
            else:
                call("FeedRight", sizes(result.shape[1], result.shape[0]), *operands)
        case cube.Clear(result):
            fractals = result.shape[0] * result.strides[0] * result.dtype.bytes // (SIDE * BLOCK)
            call("Clear", calls.start(result), out.size(fractals, "count"))
        case cube.FeedBias(result, source):
            call("FeedBias", calls.start(result), calls.start(source), out.size(result.shape[0], "count"))
        case cube.Mmad(result, a, b, m, k, n, step, bias, aligned):
            flags = f"{out.expression(step)} == 0", str(aligned).lower()
            call("Mmad", sizes(m, k, n), *flags, *(calls.start(view) for view in (result, a, b, bias) if view))
        case cube.Fixpipe(result, source, relu):
            shape = sizes(*result.shape, *result.strides[:2])
            call("Fixpipe", shape, calls.start(result), blocked(source, SIDE), str(relu).lower())
