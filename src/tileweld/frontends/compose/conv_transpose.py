"""A transposed convolution as a plain one, with no zeros stuffed into its input.

Input i and tap k add to output i * stride + k * dilation. Taps a whole stride apart reach the same outputs, and form
a phase. Each phase is a convolution of stride 1, all of them run as one, and a view interleaves their results.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...ir.graph import flat_index
from ...ir.sizes import Size, ceil_div
from . import movement, windows
from .tensor import Tensor
from .windows import Slide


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
        self.slide = Slide(self.taps, 1, self.dilation, before).with_outputs(extent, last + 1 - self.first)

    def source(self, output: Size) -> tuple[Size, Size]:
        """The phase that holds this output, and the position in it."""
        position = (output + self.cropped) // self.spacing
        phase = position * pow(self.dilation, -1, self.count) % self.count
        return phase, (position - phase * self.dilation) // self.count - self.first


def _by_phase(filters: Tensor, axes: Sequence[_Phases], groups: int) -> Tensor:
    """As the filters of a convolution whose outputs are in the order group, phase, channel."""
    inputs, outputs, count = filters.shape[0] // groups, filters.shape[1], len(axes)
    spare = [0, 0, *(a.count * a.taps - size for a, size in zip(axes, filters.shape[2:], strict=True))]
    if (values := filters.builder.constant_value(filters.node)) is None:
        padded = movement.pad(filters, [0] * filters.rank, spare)
    else:  # constant folding would leave a large tensor that grows to run time
        padded = filters.wrap(filters.builder.constant(np.pad(values, np.array([(0, n) for n in spare]))))

    def index(group: Size, *i: Size) -> list[Size]:
        phases, (output, channel), taps = i[:count], i[count : count + 2], i[count + 2 :]
        flipped = (phase + (a.taps - 1 - tap) * a.count for a, phase, tap in zip(axes, phases, taps, strict=True))
        return [group * inputs + channel, output, *flipped]

    counts, window = [a.count for a in axes], [a.taps for a in axes]
    split = padded.view([groups, *counts, outputs, inputs, *window], index)
    return split.reshape([groups * math.prod(counts) * outputs, inputs, *window])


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

    y = windows.conv(x, _by_phase(filters, axes, groups), [a.slide for a in axes], groups).view(shape, index)
    return y if all(a.spacing == 1 for a in axes) else x.wrap(b.iota(shape[2:], off_the_taps)).equals(0).select(y, 0)
