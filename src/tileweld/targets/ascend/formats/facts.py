"""Ascend's layouts and conversions for the shared layout selection, and GE's names for the layouts chosen."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from itertools import product

from ....ir.conversions import Form
from ....ir.dtypes import ALL, HALVES, DType
from ....ir.graph import Conv, MatMul, Pool
from ....ir.layouts import AnyLayout, Layout
from ....ir.target import Support
from .blocked import VOLUMES, BlockedFormat
from .numbers import DataType, Format, Primary
from .operators import Description
from .support import converts

# The plain formats of images and of volumes.
_NAMES = {
    Layout.PLAIN: (Primary.NCHW, Primary.NCDHW),
    Layout.CHANNELS_LAST: (Primary.NHWC, Primary.NDHWC),
    Layout.OUTPUTS_LAST: (Primary.HWCN, Primary.DHWCN),
}
_FIRST_ND_ARCH = 2201
_CHOSEN = (Primary.NC1HWC0, Primary.NDC1HWC0, Primary.FRACTAL_Z, Primary.FRACTAL_Z_3D, Primary.FRACTAL_NZ)


def supports(arch: int) -> dict[type, Support]:
    """From arch 2201 on, activations stay in ND, with their channels last: the copies to L1 cut them into blocks."""
    sums = frozenset({DType.F32, DType.I32})
    dense, pools = (Layout.CHANNELS_LAST, Layout.OUTPUTS_LAST), ((Layout.PLAIN,), (Layout.CHANNELS_LAST,))
    if arch >= _FIRST_ND_ARCH:
        return {Conv: Support((dense,), sums), Pool: Support(pools, ALL)}
    image, volume, filters, filters_3d, matrix = (BlockedFormat(Format(primary), arch) for primary in _CHOSEN)
    return {
        Conv: Support(((image, filters), (volume, filters_3d), dense), HALVES | {DType.F32}),
        Pool: Support(((image,), (volume,), *pools), ALL),
        MatMul: Support(((matrix, matrix),), HALVES | {DType.F32}),
    }


@cache
def conversions(arch: int) -> frozenset[tuple[AnyLayout, AnyLayout]]:
    """Any change of order, which is a view, and each TransData that passes the support check."""
    found: set[tuple[AnyLayout, AnyLayout]] = {(a, b) for a, b in product(Layout, Layout) if a is not b}
    for order, primary in product(Layout, _CHOSEN if arch < _FIRST_ND_ARCH else ()):
        if (primary is not Primary.FRACTAL_NZ or order is Layout.PLAIN) and converts(_name(order, primary), primary):
            family = BlockedFormat(Format(primary), arch)
            found |= {(order, family), (family, order)}
    return frozenset(found)


def description(form: Form, dtype: DType, partner: BlockedFormat) -> Description:
    """A plain form is named for the blocked one that it is converted from or to. One spatial axis is W, with H = 1."""
    primary, kind, shape = partner.format.primary, DataType.of(dtype), form.shape
    if len(shape) == 3 and primary is not Primary.FRACTAL_NZ:
        shape = (*shape[:2], 1, shape[2])
    if isinstance(form.layout, Layout):
        stored = Format(_name(form.layout, primary))
    else:
        assert isinstance(form.layout, BlockedFormat)
        stored = form.layout.format
        stored = replace(stored, c0=None) if stored.c0 == kind.c0(partner.arch) else stored
    return Description(kind, form.layout.arrange(shape).storage, stored, shape, Format(_name(Layout.PLAIN, primary)))


def _name(order: Layout, partner: Primary) -> Primary:
    return Primary.ND if partner is Primary.FRACTAL_NZ else _NAMES[order][partner in VOLUMES]
