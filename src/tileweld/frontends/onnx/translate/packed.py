"""DequantizePacked, for GGUF's formats that have blocks of 32 weights, and for its K formats."""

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

_BLOCK, _K_BLOCK = 32, 256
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


def _fields(x: Tensor, start: int, length: int, bits: int, run: int) -> Tensor:
    """The small numbers in these bytes: of each run of bytes, all the lowest first, then all the next, and so on."""
    runs = x.slice(1, start, length).cast(DType.I32).reshape([x.shape[0], length // run, 1, run])
    shifts = x.wrap(x.builder.iota([8 // bits, 1], lambda i, _: i * bits, DType.I32))
    return runs.apply(ops.SHR, shifts).apply(ops.AND, 2**bits - 1).reshape([x.shape[0], length * 8 // bits])


def _by_group(levels: Tensor, scale: Tensor, scales: Tensor, minimums: Tensor | None = None) -> Tensor:
    """A large block has a small scale of its own for each group of elements."""
    groups = levels.cast(DType.F32).reshape([*scales.shape, levels.shape[1] // scales.shape[1]])
    y = (scale * scales.cast(DType.F32)).unsqueeze([2]) * groups
    return y - minimums.unsqueeze([2]) if minimums else y


def _q2_k(x: Tensor) -> Tensor:
    pairs = _fields(x, 0, 16, 4, 16)
    minimums = _half(x, 82) * pairs.slice(1, 16, 16).cast(DType.F32)
    return _by_group(_fields(x, 16, 64, 2, 32), _half(x, 80), pairs.slice(1, 0, 16), minimums)


def _q3_k(x: Tensor) -> Tensor:
    levels = _fields(x, 32, 64, 2, 32) + 4 * _fields(x, 0, 32, 1, 32) - 4
    return _by_group(levels, _half(x, 108), _fields(x, 96, 8, 4, 8) + 16 * _fields(x, 104, 4, 2, 4) - 32)


def _q4_or_5_k(bits: int, x: Tensor) -> Tensor:
    def six_bits(number: int) -> Tensor:
        """Four lie whole in a byte each. The other four have the rest of those bytes, and half of a further one."""
        own = x.slice(1, 4 + 4 * number, 4).cast(DType.I32)
        low = _fields(x, 12, 4, 4, 4).slice(1, 4 * number, 4)
        return concat([own.apply(ops.AND, 63), low + 16 * own.apply(ops.SHR, 6)], 1)

    levels = _fields(x, 16, 128, 4, 32) if bits == 4 else _fields(x, 48, 128, 4, 32) + 16 * _fields(x, 16, 32, 1, 32)
    return _by_group(levels, _half(x, 0), six_bits(0), _half(x, 2) * six_bits(1).cast(DType.F32))


def _q6_k(x: Tensor) -> Tensor:
    levels = _fields(x, 0, 128, 4, 64) + 16 * _fields(x, 128, 64, 2, 32) - 32
    return _by_group(levels, _half(x, 208), x.slice(1, 192, 16).cast(DType.I8))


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
    "gguf:q2_k": (84, _q2_k),
    "gguf:q3_k": (110, _q3_k),
    "gguf:q4_k": (144, partial(_q4_or_5_k, 4)),
    "gguf:q5_k": (176, partial(_q4_or_5_k, 5)),
    "gguf:q6_k": (210, _q6_k),
}


def _dequantize_packed(op: Operation) -> Tensor:
    x, name, shape = op.input(0, [DType.U8], [1]), op.text("format"), op.required_integers("shape")
    if name not in _FORMATS:
        op.unsupported(f"the format {name!r}")
    if (dtype := op.dtype("output_dtype", DType.F32)) not in FLOATS:
        op.fail(f"its output cannot have type {dtype}")
    block = _K_BLOCK if name.endswith("_k") else _BLOCK
    if not shape or min(shape) < 0 or shape[-1] % block:
        op.fail(f"its shape {shape} does not end in whole blocks of {block}")
    (size, decode), count = _FORMATS[name], math.prod(shape) // block
    x.require_shape([count * size])
    return decode(x.reshape([count, size])).reshape(shape).cast(dtype)


OPS: dict[str, Callable[[Operation], Tensor]] = {"DequantizePacked": _dequantize_packed}
LIMITS = {"DequantizePacked": f"Formats other than {', '.join(name.removeprefix('gguf:') for name in _FORMATS)}"}
