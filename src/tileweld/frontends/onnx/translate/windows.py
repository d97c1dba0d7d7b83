"""Convolutions and pools."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ....ir import ops
from ....ir.build.windows import Slide
from ....ir.dtypes import FLOATS, DType
from ....ir.sizes import maximum, proves
from ...compose import elementwise, windows
from ...compose.conv_transpose import conv_transpose
from ...compose.tensor import Tensor
from ..operation import Operation

_WITH_SPACE = range(3, 64)
_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def per_axis(op: Operation, name: str, count: int, least: int) -> list[int]:
    """An attribute whose entries default to their least value."""
    values = op.integers(name, None) or [least] * count
    if len(values) != count or min(values) < least:
        op.fail(f"its attribute {name!r} is {values}, but must have {count} entries of at least {least}")
    return values


def _auto_pad(op: Operation) -> str:
    return op.choice("auto_pad", _AUTO_PADS) if op.has("auto_pad") and op.text("auto_pad") else "NOTSET"


def _written_slides(op: Operation, window: Sequence[int]) -> list[Slide]:
    """Before `auto_pad` and `ceil_mode` have their say."""
    count = len(window)
    pads = per_axis(op, "pads", 2 * count, 0)
    if any(pads) and _auto_pad(op) != "NOTSET":
        op.fail("it has both `pads` and `auto_pad`", "Keep one of them.")
    strides, dilations = per_axis(op, "strides", count, 1), per_axis(op, "dilations", count, 1)
    return list(map(Slide, window, strides, dilations, pads, pads[count:]))


def slides_of(op: Operation, x: Tensor, window: Sequence[int], round_up: bool = False) -> list[Slide]:
    slides, mode = _written_slides(op, window), _auto_pad(op)
    pairs = list(zip(slides, x.shape[2:], strict=True))
    if mode.startswith("SAME"):
        return [slide.padded_to_keep_size(extent, mode == "SAME_LOWER") for slide, extent in pairs]
    if not round_up:
        return slides
    if mode == "VALID" and any(slide.stride > 1 for slide in slides):
        op.ambiguous("ceil_mode with auto_pad=VALID")  # the specification rounds down, and engines round up
    if any(isinstance(slide.after, int) and slide.after > slide.span for slide in slides):
        op.ambiguous("ceil_mode with padding that is wider than the window")
    return [slide.rounded_up(extent) for slide, extent in pairs]


def filters_of(op: Operation, filters: Tensor) -> tuple[Tensor, list[int]]:
    """The filters, and their window."""
    if stated := op.integers("kernel_shape", None):
        filters.require_shape([*filters.shape[:2], *stated])
    sizes = [size for size in filters.shape if isinstance(size, int)]
    if len(sizes) < filters.rank:
        op.unsupported("filters of a symbolic size")
    if 0 in sizes[2:]:
        op.fail("its filters have an empty window")
    return filters, sizes[2:]


def _with_bias(op: Operation, y: Tensor, dtype: DType) -> Tensor:
    bias = op.optional(2, [dtype])
    return (y + bias.widened().along(1, y.shape) if bias else y).cast(dtype)


def _conv(op: Operation) -> Tensor:
    x = op.input(0, FLOATS, _WITH_SPACE)
    filters, window = filters_of(op, op.input(1, [x.dtype], [x.rank]))
    y = windows.conv(x.widened(), filters.widened(), slides_of(op, x, window), op.positive("group", 1))
    return _with_bias(op, y, x.dtype)


def _conv_transpose(op: Operation) -> Tensor:
    x = op.input(0, FLOATS, _WITH_SPACE)
    filters, window = filters_of(op, op.input(1, [x.dtype], [x.rank]))
    mode, extras = _auto_pad(op), per_axis(op, "output_padding", len(window), 0)
    stated = per_axis(op, "output_shape", len(window), 0) if op.integers("output_shape", None) else None
    slides = []
    for axis, (slide, extent) in enumerate(zip(_written_slides(op, window), x.shape[2:], strict=True)):
        before, total = slide.before, slide.before + slide.after
        if stated or mode.startswith("SAME"):
            full = (extent - 1) * slide.stride + slide.span + extras[axis]
            total = full - (stated[axis] if stated else extent * slide.stride)
            if not stated and not proves(total):
                op.ambiguous("auto_pad with a window that is narrower than its stride")  # engines differ in size
            problem = f"its output_shape is too large for the input on axis {axis + 2}. Check the input's shape."
            op.builder.require_at_most(1 - slide.stride, total, problem)
            before = (maximum(total, 0) + int(mode != "SAME_UPPER")) // 2
        slides.append(replace(slide, before=before, after=total - before - extras[axis]))
    return _with_bias(op, conv_transpose(x.widened(), filters.widened(), slides, op.positive("group", 1)), x.dtype)


def pool_slides(op: Operation, x: Tensor) -> list[Slide]:
    if not op.required_integers("kernel_shape"):
        op.fail("its attribute 'kernel_shape' is empty")
    return slides_of(op, x, per_axis(op, "kernel_shape", x.rank - 2, 1), op.flag("ceil_mode"))


def _max_pool(op: Operation) -> list[Tensor]:
    x = op.input(0, [*FLOATS, DType.I8, DType.U8], _WITH_SPACE)
    slides, column_major = pool_slides(op, x), op.flag("storage_order")
    largest = windows.pool(ops.MAXIMUM, x, slides)
    return [largest, windows.max_pool_positions(x, largest, slides, column_major)] if any(op.outputs[1:]) else [largest]


def _average_pool(op: Operation) -> Tensor:
    x = op.input(0, FLOATS, _WITH_SPACE)
    slides, count_padding = pool_slides(op, x), op.flag("count_include_pad")
    # PyTorch and ONNX Runtime leave out what overhangs. PyTorch has no dilations, and there ONNX's own tests count it.
    if count_padding and op.flag("ceil_mode") and any(s.dilation > 1 and not proves(-s.overhang) for s in slides):
        op.ambiguous("dilations together with ceil_mode and count_include_pad")
    return windows.average_pool(x.widened(), slides, count_padding).cast(x.dtype)


def _lp_pool(op: Operation) -> Tensor:
    given, p = op.input(0, FLOATS, _WITH_SPACE), op.positive("p", 2)
    x = abs(given.widened())
    total = windows.pool(ops.SUM, elementwise.power(x, x.constant(p)), pool_slides(op, x))
    return (elementwise.sqrt(total) if p == 2 else elementwise.power(total, x.constant(1 / p))).cast(given.dtype)


OPS: dict[str, Callable[[Operation], Tensor | list[Tensor]]] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "LpPool": _lp_pool,
}
LIMITS = {
    "Conv, ConvTranspose": "Filters of a symbolic size",
    "ConvTranspose": "`SAME_UPPER` or `SAME_LOWER` with a window narrower than its stride",
    "AveragePool, LpPool, MaxPool": "`ceil_mode` with a stride and `auto_pad=VALID`, or pads wider than the window",
    "AveragePool": "`ceil_mode` with both `count_include_pad` and dilations, where a window may overhang the padding",
}
