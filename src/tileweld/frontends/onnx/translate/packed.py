"""DequantizePacked, for GGUF's formats that have blocks of 32 weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import ml_dtypes
import numpy as np

from ....ir import ops
from ....ir.dtypes import FLOATS, DType
from ...compose import coded
from ...compose.quantised import Quantised
from ...compose.tensor import Tensor, concat
from ..operation import Operation

_BLOCK = 32
_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)


def _half(blocks: Tensor, start: int) -> Tensor:
    low, high = (blocks.slice(1, start + byte, 1).cast(DType.U16) for byte in (0, 1))
    return coded.bit_cast(low | high.apply(ops.SHL, 8), DType.F16).widened()


def _nibbles(blocks: Tensor) -> Tensor:
    """They are the last 16 bytes. The low ones come first."""
    packed = blocks.slice(1, blocks.shape[1] - _BLOCK // 2, _BLOCK // 2)
    return concat([packed.apply(ops.AND, 15), packed.apply(ops.SHR, 4)], 1)


def _linear(bits: int, has_offset: bool, blocks: Tensor) -> Tensor:
    """A scale, perhaps an offset, perhaps a fifth bit for each weight, and the nibbles."""
    codes = _nibbles(blocks)
    if bits == 5:
        spread = blocks.view(codes.shape, lambda block, i: (block, 2 + 2 * has_offset + i // 8))
        shifts = blocks.wrap(blocks.builder.constant(np.arange(_BLOCK) % 8, DType.U8))
        codes |= spread.apply(ops.SHR, shifts).apply(ops.AND, 1).apply(ops.SHL, 4)
    if has_offset:
        return Quantised(codes, _half(blocks, 0)).dequantised() + _half(blocks, 2)
    return Quantised(codes, _half(blocks, 0), codes.constant(2 ** (bits - 1))).dequantised()


def _bytes(blocks: Tensor) -> Tensor:
    return Quantised(blocks.slice(1, blocks.shape[1] - _BLOCK, _BLOCK).cast(DType.I8), _half(blocks, 0)).dequantised()


def _looked_up(table: ops.Array, indices: Tensor) -> Tensor:
    return indices.wrap(indices.builder.constant(table)).take(indices, 0)


def _iq4(blocks: Tensor) -> Tensor:
    return Quantised(_looked_up(np.array(_IQ4_LEVELS, np.int8), _nibbles(blocks)), _half(blocks, 0)).dequantised()


def _mxfp4(blocks: Tensor) -> Tensor:
    """Doubled, the 4-bit floats are whole numbers, and the largest scale is finite."""
    levels = (2 * np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32)).astype(np.int8)
    scales = np.ldexp(np.float32(1), np.arange(256) - 128)
    return Quantised(_looked_up(levels, _nibbles(blocks)), _looked_up(scales, blocks.slice(1, 0, 1))).dequantised()


# The bytes of a block, and how to decode a matrix with a block in each row.
_FORMATS: dict[str, tuple[int, Callable[[Tensor], Tensor]]] = {
    "gguf:q4_0": (18, partial(_linear, 4, False)),
    "gguf:q4_1": (20, partial(_linear, 4, True)),
    "gguf:q5_0": (22, partial(_linear, 5, False)),
    "gguf:q5_1": (24, partial(_linear, 5, True)),
    "gguf:q8_0": (34, _bytes),
    "gguf:q8_1": (36, _bytes),
    "gguf:iq4_nl": (18, _iq4),
    "gguf:mxfp4": (17, _mxfp4),
}


def _dequantize_packed(op: Operation) -> Tensor:
    x, name, shape = op.input(0, [DType.U8], [1]), op.text("format"), op.required_integers("shape")
    if name not in _FORMATS:
        op.unsupported(f"the format {name!r}")
    if (dtype := op.dtype("output_dtype", DType.F32)) not in FLOATS:
        op.fail(f"its output cannot have type {dtype}")
    if not shape or min(shape) < 0 or shape[-1] % _BLOCK:
        op.fail(f"its shape {shape} does not end in whole blocks of {_BLOCK}")
    (size, decode), count = _FORMATS[name], math.prod(shape) // _BLOCK
    x.require_shape([count * size])
    return decode(x.reshape([count, size])).reshape(shape).cast(dtype)


OPS: dict[str, Callable[[Operation], Tensor]] = {"DequantizePacked": _dequantize_packed}
LIMITS = {"DequantizePacked": f"Formats other than {', '.join(name.removeprefix('gguf:') for name in _FORMATS)}"}
