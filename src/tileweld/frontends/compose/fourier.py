"""Discrete Fourier transforms. A signal is [..., length, parts]: one part if it is real, two if it is complex."""

from __future__ import annotations

import numpy as np

from ...ir.dtypes import DType
from ...ir.ops import Array
from ...ir.sizes import Size, minimum, product
from .movement import pad
from .routines import routine, workers
from .tensor import Tensor

# Up to this length a product with the basis, which fuses and uses whole vectors, is no slower than the routine.
_LONGEST_BASIS = 512


def dft(x: Tensor, inverse: bool = False, onesided: bool = False) -> Tensor:
    """`onesided` keeps the first length // 2 + 1 results. Widen a half type first."""
    length, parts = x.shape[-2:]
    bins = length // 2 + 1 if onesided else length
    if isinstance(length, int) and isinstance(bins, int) and isinstance(parts, int) and 0 < length <= _LONGEST_BASIS:
        basis = _basis(length, inverse)[:, :parts, :bins]
        return _times(x, basis / length if inverse else basis)
    return _fast(_grown(x, x.rank - 1, 2), inverse).slice(x.rank - 2, 0, bins)


def inverse_real_dft(x: Tensor, length: Size) -> Tensor:
    """The real signal of that length whose spectrum starts with x."""
    axis, bins = x.rank - 2, length // 2 + 1
    x = _grown(with_length(x, bins), axis + 1, 2)
    places = x.positions(axis)
    single = places.equals(0) | (2 * places).equals(x.wrap(x.builder.scalar(length)))
    # A bin that is its own conjugate has no imaginary part, whatever is written there.
    x = (single & x.positions(axis + 1).equals(1)).select(0, x)
    if isinstance(length, int) and 0 < length <= _LONGEST_BASIS:
        k = np.arange(length // 2 + 1).reshape(-1, 1, 1, 1)
        return _times(x, _basis(length, True)[: k.size, :, :, :1] * np.where(2 * k % length == 0, 1, 2) / length)
    # The missing bins are the conjugates of these, so each doubles the real part of its partner's term.
    return _fast(_grown(single.select(x, x + x), axis, length), True).slice(axis + 1, 0, 1)


def with_length(x: Tensor, length: Size) -> Tensor:
    """Cut short, or continued with zeros."""
    axis = x.rank - 2
    return _grown(x.slice(axis, 0, minimum(length, x.shape[axis])), axis, length)


def frames(x: Tensor, length: Size, step: Size) -> Tensor:
    """As [..., frames, length, parts]."""
    *outer, total, parts = x.shape
    problem = "its frames have the length {left}, but its signal only {right}. Pad the signal."
    x.builder.require_at_most(length, total, problem)
    shape = [*outer, (total - length) // step + 1, length, parts]
    return x.view(shape, lambda *i: (*i[:-3], i[-3] * step + i[-2], i[-1]))


def _grown(x: Tensor, axis: int, size: Size) -> Tensor:
    if x.shape[axis] == size:
        return x
    return pad(x, [0] * x.rank, [size - own if a == axis else 0 for a, own in enumerate(x.shape)])


def _basis(length: int, inverse: bool) -> Array:
    """What each part of each element adds to each part of each result: [length, 2, length, 2]."""
    turns = np.outer(np.arange(length), np.arange(length)) % length / length
    cos = np.where(turns % 0.5 == 0.25, 0, np.cos(2 * np.pi * turns))
    # sin(pi) stays 1e-16. Exporters write a phase as atan(imaginary / real), and the middle result's real part is now
    # and then exactly 0.
    sin = np.sin(2 * np.pi * turns) * (1 if inverse else -1)
    return np.stack([np.stack([cos, sin], -1), np.stack([-sin, cos], -1)], 1)


def _times(x: Tensor, basis: Array) -> Tensor:
    length, parts, bins, new_parts = basis.shape
    matrix = x.builder.constant(basis.reshape(length * parts, bins * new_parts), x.dtype)
    # At a lower precision, the noise of loud bins would drown quiet ones.
    spectrum = x.builder.matmul(x.reshape([*x.shape[:-2], length * parts]).node, matrix, may_round=False)
    return x.wrap(spectrum).reshape([*x.shape[:-2], bins, new_parts])


def _fast(x: Tensor, inverse: bool) -> Tensor:
    rows, length = product(x.shape[:-2]), x.shape[-2]
    results = [(x.dtype, x.shape), (DType.F64, (7 * length, 2)), (DType.F64, (workers(rows), 6 * length, 2))]
    return routine(x.builder, "fourier", x.dtype, [x], results, (rows, length, int(inverse)))[0]
