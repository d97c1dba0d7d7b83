"""Lowers the products of one tile to a cube core's code.

A block of sums stays in L0C while panels of the operands pass through L1, and thinner slices of those through L0A and
L0B. Each of these memories has two halves, which take turns. L0C does so only if the sums fit one of its halves.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce

from ....ir.dtypes import DType
from ....ir.graph import strides_of
from ....ir.matrix import Windows
from ....ir.sizes import Axis, Size, ceil_div, maximum, minimum, product, proves, round_up, stride, substitute, total
from ....ir.tile import Phase
from ....ir.values import Buffer
from .. import code
from ..chips import Chip
from ..code import TURN, Memory, Pipe, Tensor, View
from ..cube import code as cube
from ..cube.rows import SIDE
from .blocks import L1_KEPT_BYTES, Blocks, is_one_index, room
from .copies import box
from .emitter import Emitter
from .stages import Stages

_MTE2, _MTE1, _M, _FIX = Pipe.MTE2, Pipe.MTE1, Pipe.M, Pipe.FIX
_BIAS = 2  # its event; 0 and 1 are those of the halves


def mixed(phase: Phase, stages: Stages, chip: Chip) -> code.Mixed:
    blocks = {x: Blocks(x, phase, chip) for stage in stages.stages for x in stage.products}
    use: dict[Memory, Size] = {
        m: reduce(maximum, (x.use[m] for x in blocks.values())) for m in Memory if m is not Memory.UB
    }
    lowering = _Products(chip, minimum(room(chip, Memory.L0C) // use[Memory.L0C], 1))
    out, written = lowering.out, set[Buffer]()
    with out.steps(phase.steps):
        for stage in (stage for stage in stages.stages if stage.products):
            out.body += stage.before
            for x in stage.products:
                if written.intersection(load.buffer for load in x.loads):
                    lowering.order(_FIX, _MTE2)
                lowering.lower(blocks[x], TURN * len(blocks) + [*blocks].index(x))
                written.add(x.result)
            out.body += stage.after
    rings = [(*pipes, half) for pipes in ((_MTE1, _MTE2), (_M, _MTE1), (_FIX, _M)) for half in (0, 1)]
    rings += [(_MTE1, _MTE2, _BIAS), (_M, _MTE1, _BIAS)] * any(x.bias for x in blocks)
    before, after = stages.around(cube=True)
    prologue, epilogue = ([kind(*flag) for flag in rings] for kind in (code.SetFlag, code.WaitFlag))
    addresses = dict.fromkeys(lowering.tensors.values(), 0)
    function = code.Function(phase, addresses, 0, (*prologue, *before), tuple(out.body), (*epilogue, *after))
    peak = total(product(map(phase.whole, x.axes)) // int(x.op.per_cycle) for x in blocks)
    helpers = chip.helpers * any(stage.sweeps for stage in stages.stages)
    return code.Mixed(function, chip.helpers, helpers, use, stages.exchange, len(stages.stages) > 2, peak)


class _Products:
    def __init__(self, chip: Chip, halves_l0c: Size) -> None:
        self.chip, self.out = chip, Emitter(0)
        self.halves_l0c = self.out.let("halves", halves_l0c, 0, 1)
        self.tensors: dict[tuple[Memory, DType], Tensor] = {}

    def view(
        self, memory: Memory, dtype: DType, half: Size, shape: Sequence[Size], at: Size = 0, pitch: Size = 0
    ) -> View:
        """Dense, but that its first axis may have a pitch."""
        if (memory, dtype) not in self.tensors:
            usable = self.chip.bytes_of(memory) - (memory is Memory.L1) * L1_KEPT_BYTES // 2
            length = max(usable, 0) // code.BLOCK * code.per_block(dtype)
            self.tensors[memory, dtype] = Tensor(f"{memory.name.lower()}_{dtype}", dtype, (length,), memory=memory)
        first, *others = strides_of(shape)
        offset = half * (room(self.chip, memory) // dtype.bytes) + at
        return View(self.tensors[memory, dtype], offset, tuple(shape), (first if pitch == 0 else pitch, *others))

    def order(self, first: Pipe, then: Pipe) -> None:
        self.out.body += [code.SetFlag(first, then, 0), code.WaitFlag(first, then, 0)]

    @contextmanager
    def holding(self, writer: Pipe, reader: Pipe, half: Size) -> Iterator[Size]:
        self.out(code.WaitFlag(reader, writer, half := self.out.let("half", half, 0, 1)))
        yield half
        self.out(code.SetFlag(reader, writer, half))

    @contextmanager
    def pieces(self, length: Size, most: Size, grain: int, turn: Size) -> Iterator[tuple[Size, Size, Size]]:
        """A loop of at least one turn. Gives each piece's start and length, and a count of all pieces so far."""
        if proves(most - length):
            yield 0, length, turn
            return
        out = self.out
        most = out.let("grains", most // grain, 1) * grain
        count = out.let("pieces", maximum(ceil_div(length, most), 1), 1)
        with out.loop(count) as number:
            own = out.let("length", minimum(most, length - number * most), int(proves(length - 1)))
            yield number * most, own, out.let("turn", turn * count + number)

    def lower(self, blocks: Blocks, turn: Size) -> None:
        x, out = blocks.product, self.out
        singles = [axis for axis in blocks.batch if axis in blocks.loops and is_one_index(blocks.loops[axis])]
        widest = x.columns.extent if x.columns in blocks.loops else blocks.widest
        with out.loops(axis for axis in blocks.batch if axis not in singles) as looped:
            for axis, index in looped.items():
                turn = turn * axis.extent + index
            with self.pieces(x.columns.extent, widest, 1, turn) as (column, width, turn), out.when([width - 1]):
                rows = dict.fromkeys((slide.axis for slide in blocks.slides if slide.axis), 0)
                point = {**looped, **dict.fromkeys(singles, 0), **rows, x.columns: column, x.depth: 0}
                with self.holding(_M, _FIX, turn % 2 * self.halves_l0c) as half:
                    self._block(blocks, point, width, half, turn)

    def _block(self, blocks: Blocks, point: Mapping[Axis, Size], width: Size, half: Size, turn: Size) -> None:
        x, out = blocks.product, self.out
        height, across = (slide.valid for slide in blocks.slides)
        m, n = maximum(height * across, 2), round_up(width, blocks.grain)
        sums = self.view(Memory.L0C, x.op.sum, half, (n // SIDE, m, SIDE), pitch=round_up(m, SIDE) * SIDE)
        bias = self._bias(x.bias.buffer, substitute(x.bias.offset, point), width) if x.bias else None
        with (
            self.pieces(blocks.channels, blocks.panel, blocks.grain, turn) as (channel, channels, turn),
            self.holding(_MTE2, _MTE1, turn % 2) as in_l1,
        ):
            depth = channels if blocks.taps == 1 else blocks.taps * round_up(channels, blocks.block)
            a, pads, has_pixels = self._fetch_a(blocks, point, in_l1, channel, channels)
            b = self._fetch_b(blocks, point, in_l1, channel * blocks.taps, depth, width)
            self.order(_MTE2, _MTE1)
            with (
                self.pieces(depth, blocks.step, blocks.grain, turn) as (start, k, turn),
                self.holding(_MTE1, _M, turn % 2) as in_l0,
            ):
                # The Cube skips a product of no depth, so that multiplies zeros instead.
                has_depth, some = [blocks.channels - 1], k if proves(blocks.channels - 1) else maximum(k, 1)
                aligned = blocks.a_transposed and blocks.dtype is DType.F32
                deep, fractal = ceil_div(some, blocks.block), (SIDE, blocks.block)
                pitch = round_up(some, SIDE if aligned else blocks.block) * SIDE
                left = self.view(Memory.L0A, blocks.dtype, in_l0, (ceil_div(m, SIDE), deep, *fractal), pitch=pitch)
                right = self.view(Memory.L0B, blocks.dtype, in_l0, (deep, n // SIDE, *fractal))
                windows = _windows(blocks)
                source, skipped = (a, start) if blocks.taps > 1 else (_slice(a, start, k, blocks.a_transposed), 0)
                feed = cube.Feed(left, source, height * across, k, blocks.a_transposed, windows, pads, skipped)
                out.choose([*has_depth, *has_pixels], [feed], [cube.Clear(left)])
                feed = cube.Feed(right, _slice(b, start, k, blocks.b_transposed), width, k, blocks.b_transposed)
                out.choose(has_depth, [feed], [cube.Clear(right)])
                self.order(_MTE1, _M)
                out(cube.Mmad(sums, left, right, m, some, n, channel + start, bias, aligned))
                out.choose([cube.FEW_FRACTALS - 1 - m // SIDE * (n // SIDE)], [code.Barrier(_M)], [])
                if bias:
                    out.choose([-channel - start], [code.SetFlag(_M, _MTE1, _BIAS)], [])
        self.order(_M, _FIX)
        steps = (stride(x.offset, slide.axis) if slide.axis else 0 for slide in blocks.slides)
        result = View(x.result, substitute(x.offset, point), (height, across, width), (*(s or 0 for s in steps), 1))
        shape, relu = (ceil_div(width, SIDE), height, across, SIDE), bool(x.epilogue and x.epilogue.low == 0)
        out(
            cube.Fixpipe(
                result, self.view(Memory.L0C, x.op.sum, half, shape, 0, sums.strides[0]), relu, 1 - self.halves_l0c
            )
        )

    def _bias(self, buffer: Buffer, offset: Size, width: Size) -> View:
        """It passes through the end of L1. The table is the first Mmad's to set free."""
        block = code.per_block(buffer.dtype)
        shape = ceil_div(width, block), 1, 1, block
        row, table = self.view(Memory.L1, buffer.dtype, 2, shape), self.view(Memory.BTBUF, buffer.dtype, 0, [width])
        with self.holding(_MTE2, _MTE1, _BIAS):
            self.out(cube.Fetch(row, View(buffer, offset, (1, 1, width), (0, 0, 1))))
            self.order(_MTE2, _MTE1)
            self.out.body += [code.WaitFlag(_M, _MTE1, _BIAS), cube.FeedBias(table, row)]
        return table

    def _fetch_a(
        self, blocks: Blocks, point: Mapping[Axis, Size], half: Size, channel: Size, channels: Size
    ) -> tuple[View, tuple[Size, ...], list[Size]]:
        """Gives the pixels in L1, the padding around them, and the conditions under which there are any."""
        x, indices = blocks.product, [substitute(index, point) for index in blocks.a_indices]
        readers = (
            blocks.loops[x.columns].count if x.columns in blocks.loops else ceil_div(x.columns.extent, blocks.widest)
        )
        if blocks.a_transposed:
            step = stride(x.a.offset, x.depth) or 0
            rows = View(x.a.buffer, indices[0] + channel * step, (1, channels, blocks.slides[1].valid), (0, step, 1))
            return self._fetch(blocks, rows, half, 0, round_up(channels, SIDE), readers), (0,) * 4, []
        axes = tuple(Axis(f"pixel{n}", slide.span(slide.valid)) for n, slide in enumerate(blocks.slides))
        offset, *where = (
            index + total(axis * slide.slopes[n] for axis, slide in zip(axes, blocks.slides, strict=True))
            for n, index in enumerate(indices)
        )
        first, counts, conditions = box(where, axes)
        shape, steps = [maximum(counts[axis], 0) for axis in axes], [slide.slopes[0] for slide in blocks.slides]
        pixels = View(x.a.buffer, substitute(offset, first) + channel, (*shape, channels), (*steps, 1))
        with self.out.when(conditions):
            held = self._fetch(blocks, pixels, half, 0, product(shape), readers)
        return held, tuple(pad for a in axes for pad in (first[a], a.extent - first[a] - counts[a])), conditions

    def _fetch_b(
        self, blocks: Blocks, point: Mapping[Axis, Size], half: Size, start: Size, depth: Size, width: Size
    ) -> View:
        x, block, buffer = blocks.product, blocks.block, blocks.product.b.buffer
        offset, along, down = substitute(x.b.offset, point), *(stride(x.b.offset, a) or 0 for a in (x.columns, x.depth))
        others = product(loop.count for axis, loop in blocks.loops.items() if axis not in x.b.axes)
        readers = 1 + (others - 1) * minimum(self.chip.l2_bytes // 2 // maximum(buffer.size * buffer.dtype.bytes, 1), 1)
        if blocks.is_packed:
            shape = ceil_div(width, block), 1, depth, block
            source = View(buffer, offset + start * block, shape, (along * block, 0, block, 1))
        elif blocks.b_transposed:
            source = View(buffer, offset + start * down, (1, depth, width), (0, down, 1))
        else:
            source = View(buffer, offset + start, (1, width, depth), (0, along, 1))
        rows = round_up(depth if blocks.b_transposed else width, blocks.grain)
        return self._fetch(
            blocks, source, half, self.out.let("blocks", blocks.pixels * blocks.panel // block) * block, rows, readers
        )

    def _fetch(self, blocks: Blocks, source: View, half: Size, at: Size, rows: Size, readers: Size) -> View:
        shape = source.shape
        if len(shape) == 3:
            shape = ceil_div(shape[2], blocks.block), *shape[:2], blocks.block
        result = self.view(Memory.L1, blocks.dtype, half, shape, at, rows * blocks.block)
        self.out(cube.Fetch(result, source, readers))
        return result


def _windows(blocks: Blocks) -> Windows:
    return Windows(*zip(*((slide.taps, slide.step, slide.dilation) for slide in blocks.slides), strict=True))


def _slice(panel: View, start: Size, depth: Size, transposed: bool) -> View:
    """Along k."""
    (count, height, width, block), pitch = panel.shape, panel.strides[0]
    if transposed:
        return View(panel.base, panel.offset + start * block, (count, 1, depth, block), panel.strides)
    return View(
        panel.base, panel.offset + start // block * pitch, (ceil_div(depth, block), height, width, block), panel.strides
    )
