"""A transposed convolution as a plain one, with no zeros stuffed into its input.

Input i and tap k add to output i * stride + k * dilation. Taps a whole stride apart reach the same outputs, and form
a phase. Each phase is a convolution of stride 1, all of them run as one, and a view interleaves their results.

That convolution multiplies by zeros that the op does not have: spare taps, where some phases have fewer than others,
and padding. Where one could meet an infinity or a NaN, each tap's products are made apart instead, and then added up.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...ir import ops
from ...ir.build import control
from ...ir.build.windows import Slide
from ...ir.graph import flat_index
from ...ir.sizes import Size, ceil_div, product, proves
from . import movement, windows
from .tensor import Tensor


class _Phases:
    """Of one axis. The slide's padding is what is cropped from the output."""

    def __init__(self, slide: Slide, extent: Size) -> None:
        self.length = (extent - 1) * slide.stride + slide.span - slide.before - slide.after
        self.cropped = slide.before
        self.spacing = math.gcd(slide.stride, slide.dilation)  # no tap reaches the outputs between its multiples
        self.count, self.dilation = slide.stride // self.spacing, slide.dilation // self.spacing
        self.taps = -(-slide.taps // self.count)
        self.first = ceil_div(slide.before // self.spacing - (self.count - 1) * self.dilation, self.count)
        last = (slide.before + self.length - 1) // self.spacing // self.count
        before = (self.taps - 1) * self.dilation - self.first
        self.places = last + 1 - self.first
        self.slide = Slide(self.taps, 1, self.dilation, before).with_outputs(extent, self.places)

    def tap(self, phase: Size, tap: Size) -> Size:
        """The op's tap that is this one of the phase's convolution."""
        return phase + (self.taps - 1 - tap) * self.count

    def source(self, output: Size) -> tuple[Size, Size]:
        """The phase that holds this output, and the position in it."""
        position = (output + self.cropped) // self.spacing
        phase = position * pow(self.dilation, -1, self.count) % self.count
        return phase, (position - phase * self.dilation) // self.count - self.first


def _at_once(x: Tensor, filters: Tensor, axes: Sequence[_Phases], groups: int) -> Tensor:
    """The channels of the result are in the order group, phase, output."""
    inputs, outputs, count = filters.shape[0] // groups, filters.shape[1], len(axes)

    def index(group: Size, *i: Size) -> list[Size]:
        phases, (output, channel), taps = i[:count], i[count : count + 2], i[count + 2 :]
        return [group * inputs + channel, output, *map(_Phases.tap, axes, phases, taps)]

    counts, window = [a.count for a in axes], [a.taps for a in axes]
    split = filters.view([groups, *counts, outputs, inputs, *window], index)
    stacked = split.reshape([groups * math.prod(counts) * outputs, inputs, *window])
    return windows.conv(x, stacked, [a.slide for a in axes], groups)


def _tap_by_tap(x: Tensor, filters: Tensor, axes: Sequence[_Phases], groups: int) -> Tensor:
    """What `_at_once` gives, from only the products that the op has."""
    (batch, _, *space), (channels, outputs, *window), count = x.shape, filters.shape, len(axes)
    split = filters.reshape([groups, channels // groups, outputs, *window])
    stacked = split.transpose([0, *range(3, 3 + count), 2, 1])
    pointwise = stacked.reshape([groups * product(window) * outputs, channels // groups, *[1] * count])
    products = windows.conv(x, pointwise, [Slide(1)] * count, groups).reshape([batch, groups, *window, outputs, *space])
    _, _, before, after = windows.geometry_of([a.slide for a in axes])
    spare = (a.count * a.taps - size for a, size in zip(axes, window, strict=True))
    padded = movement.pad(products, [0] * (3 + count) + before, [0, 0, *spare, 0, *after])

    def index(n: Size, *i: Size) -> list[Size]:
        positions, taps, (group, *phases, output) = i[:count], i[count : 2 * count], i[2 * count :]
        sources = (position + tap * a.dilation for a, position, tap in zip(axes, positions, taps, strict=True))
        return [n, group, *map(_Phases.tap, axes, phases, taps), output, *sources]

    places, counts = [a.places for a in axes], [a.count for a in axes]
    terms = padded.view([batch, *places, *(a.taps for a in axes), groups, *counts, outputs], index)
    sums = terms.sum(range(1 + count, 1 + 2 * count)).reshape([batch, *places, groups * product(counts) * outputs])
    return sums.transpose([0, 1 + count, *range(1, 1 + count)])


def _phases(x: Tensor, filters: Tensor, axes: Sequence[_Phases], groups: int) -> Tensor:
    """As one convolution, unless its spare taps could meet an infinite input, or its padding an infinite weight."""
    if any(a.count * a.taps != size for a, size in zip(axes, filters.shape[2:], strict=True)):
        return _tap_by_tap(x, filters, axes, groups)
    if all(proves(-a.slide.before) and proves(-a.slide.overhang) for a in axes):
        return _at_once(x, filters, axes, groups)
    if (values := x.builder.constant_value(filters.node)) is not None:
        return (_at_once if np.isfinite(values).all() else _tap_by_tap)(x, filters, axes, groups)

    def made_by(form: Callable[[Tensor, Tensor, Sequence[_Phases], int], Tensor]) -> control.Branch:
        return lambda b: [form(Tensor(b, b.capture(x.node)), Tensor(b, b.capture(filters.node)), axes, groups).node]

    finite = (abs(filters) < math.inf).reduce(ops.EVERY, range(filters.rank))
    return x.wrap(control.branch(x.builder, finite.node, made_by(_at_once), made_by(_tap_by_tap))[0])


def conv_transpose(x: Tensor, filters: Tensor, slides: Sequence[Slide], groups: int = 1) -> Tensor:
    """`filters` is [channels, outputs / groups, *window]. Padding crops the result; a negative amount adds zeros."""
    b, outputs, fix = x.builder, filters.shape[1], "Check the shapes of the inputs and the node's attributes."
    b.require_equal(x.shape[1], filters.shape[0], f"the input has {{left}} channels, the filters {{right}}. {fix}")
    b.require_equal(filters.shape[0] % groups, 0, f"its channels do not divide into {groups} groups. {fix}")
    axes = [_Phases(slide, extent) for slide, extent in zip(slides, x.shape[2:], strict=True)]
    for axis in axes:
        b.require_at_most(0, axis.length, f"its padding leaves a size of {{right}}. {fix}")
    shape = [x.shape[0], groups * outputs, *(a.length for a in axes)]
    if outputs == 0:
        return x.constant(0).broadcast(shape)

    def index(n: Size, channel: Size, *space: Size) -> list[Size]:
        phases, positions = zip(*map(_Phases.source, axes, space), strict=True)
        digits = (channel // outputs, *phases, channel % outputs)
        return [n, flat_index(digits, (groups, *(a.count for a in axes), outputs)), *positions]

    def off_the_taps(*space: Size) -> Size:
        return sum((i + a.cropped) % a.spacing for a, i in zip(axes, space, strict=True))

    y = _phases(x, filters, axes, groups).view(shape, index)
    return y if all(a.spacing == 1 for a in axes) else x.wrap(b.iota(shape[2:], off_the_taps)).equals(0).select(y, 0)
