"""Fourier transforms, and the filters of a mel spectrogram."""

from __future__ import annotations

from collections.abc import Callable

from ....ir import ops
from ....ir.dtypes import FLOATS, DType
from ....ir.sizes import Size
from ...compose import fourier
from ...compose.tensor import Tensor
from ..operation import Operation
from .generators import require_sizes
from .indexing import INDICES


def _signal(op: Operation, x: Tensor) -> Tensor:
    problem = "its last axis has {right} elements, but must have 1 (real) or 2 (complex). Reshape the input."
    op.builder.require_at_most(1, x.shape[-1], problem)
    op.builder.require_at_most(x.shape[-1], 2, problem.replace("{right}", "{left}"))
    return x


def _length(op: Operation, position: int, default: Size | None = None) -> Size:
    """A constant length makes a better kernel, so one that an input gives is pinned."""
    if default is not None and not op.has_input(position):
        sizes = [default]
    else:
        if op.known_scalar(x := op.input(position, INDICES)) is None:
            op.ask_for_values(x)
        sizes = require_sizes(op, op.sizes(position))
    if len(sizes) != 1:
        op.fail(f"its input at position {position} has {len(sizes)} elements, but must have one")
    op.builder.require_at_most(1, sizes[0], "it has a length or a step of {right}, which must be positive.")
    return sizes[0]


def _dft(op: Operation) -> Tensor:
    given, inverse, onesided = _signal(op, op.input(0, FLOATS, range(2, 64))), op.flag("inverse"), op.flag("onesided")
    axes = [op.integer("axis", 1)] if op.opset < 20 else op.numbers(2) if op.has_input(2) else [-2]
    if len(axes) != 1 or (axis := op.axis(axes[0], given.rank)) == given.rank - 1:
        op.fail(f"its axis is {axes}, but must be one axis other than the last")
    order = [*(a for a in range(given.rank - 1) if a != axis), axis, given.rank - 1]
    x = given.widened().transpose(order)
    if inverse and onesided:
        y = fourier.inverse_real_dft(x, _length(op, 1, 2 * (x.shape[-2] - 1)))
    else:
        y = fourier.dft(fourier.with_length(x, _length(op, 1, x.shape[-2])), inverse, onesided)
    return y.transpose([order.index(a) for a in range(y.rank)]).cast(given.dtype)


def _stft(op: Operation) -> Tensor:
    given = op.input(0, FLOATS, [2, 3])  # PyTorch's exporter leaves out the last axis of a real signal
    x = _signal(op, given.unsqueeze([2] if given.rank == 2 else [])).widened()
    window = op.input(2, [given.dtype], [1]) if op.has_input(2) else None
    frames = fourier.frames(x, _length(op, 3, window.shape[0] if window else x.shape[1]), _length(op, 1))
    if window:
        frames *= window.widened().along(2, frames.shape)
    return fourier.dft(frames, onesided=op.flag("onesided", True)).cast(given.dtype)


def _mel_weight_matrix(op: Operation) -> Tensor:
    bands, length, b = _length(op, 0), _length(op, 1), op.builder
    rate = op.input(2, INDICES).reshape([]).cast(DType.F64)
    low, high = ((op.input(n, FLOATS).reshape([]).cast(DType.F64) / 700).apply(ops.LOG1P) for n in (3, 4))
    step = (high - low) / op.wrap(b.scalar(bands + 2, DType.F64))

    def corner(shift: int) -> Tensor:
        """The bin where each band's triangle starts, peaks or ends."""
        hertz = 700 * (op.wrap(b.iota([bands], lambda i: i + shift, DType.F64)) * step + low).apply(ops.EXPM1)
        return (op.wrap(b.scalar(length + 1, DType.F64)) * hertz / rate).apply(ops.FLOOR)

    start, peak, end = map(corner, range(3))
    bins = op.wrap(b.iota([length // 2 + 1, 1], lambda i, _: i, DType.F64))
    slopes = (bins < peak).select((bins - start) / (peak - start), (end - bins) / (end - peak))
    return bins.equals(peak).select(1, slopes.at_least(0)).cast(op.dtype("output_datatype", DType.F32))


OPS: dict[str, Callable[[Operation], Tensor]] = {"DFT": _dft, "STFT": _stft, "MelWeightMatrix": _mel_weight_matrix}
