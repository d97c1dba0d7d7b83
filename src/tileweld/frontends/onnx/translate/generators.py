"""Ops that make a tensor from attributes or from sizes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ....ir import ops
from ....ir.dtypes import FLOATS, NUMBERS, DType
from ....ir.ops import Array
from ....ir.sizes import LARGEST, Expr, Size, ceil_div, maximum, product
from ...compose.tensor import Tensor
from ..operation import Operation
from ..values import Value
from .casts import as_coded, measuring


def require_sizes(op: Operation, sizes: list[Size]) -> list[Size]:
    for size in sizes:
        op.builder.require_at_most(0, size, "its shape has the size {right}. Check the shapes of the inputs.")
        if isinstance(size, int) and size > LARGEST:
            op.fail(f"its shape has the size {size}, which is too large for any memory")
    return sizes


def _constant(op: Operation) -> Tensor | Value:
    if small := op.coded("value"):
        return as_coded(op.wrap(op.builder.constant(small.codes)), small.dtype)
    readers: dict[str, Callable[[str], Array]] = {
        "value": op.array,
        "sparse_value": op.array,
        "value_int": lambda name: np.array(op.integer(name), np.int64),
        "value_ints": lambda name: np.array(op.required_integers(name), np.int64),
        "value_float": lambda name: np.array(op.real(name), np.float32),
        "value_floats": lambda name: np.array(op.reals(name), np.float32),
    }
    if op.has("value_string") or op.has("value_strings"):
        op.unsupported("strings")
    given = [read(name) for name, read in readers.items() if op.has(name)]
    if len(given) != 1:
        op.fail(f"it has {len(given)} values, but must have one")
    return op.wrap(op.builder.constant(given[0]))


def _constant_of_shape(op: Operation) -> Tensor | Value:
    value = small.codes if (small := op.coded("value")) else op.array("value", np.float32(0))
    if value.size != 1:
        op.fail(f"its attribute 'value' has {value.size} elements, but must have one")
    filled = op.wrap(op.builder.constant(value.reshape(()))).broadcast(require_sizes(op, op.sizes(0)))
    return as_coded(filled, small.dtype) if small else filled


def _shape(op: Operation) -> Tensor:
    x = op.input(0)
    sizes = list(x.shape[op.integer("start", 0) : op.integer("end", x.rank)])
    return op.wrap(op.shape_tensors.tensor(sizes, (len(sizes),)))


def _size(op: Operation) -> Tensor:
    return op.wrap(op.builder.scalar(product(op.input(0).shape)))


def _range(op: Operation) -> Tensor:
    dtype = op.input(0, NUMBERS).dtype
    stash = op.dtype("stash_type", DType.F32)
    if dtype.bytes == 2 and dtype.is_float and stash is not DType.F32:
        op.unsupported(f"a stash type of {stash}")
    tensors = [op.input(position, [dtype]).reshape([]) for position in range(3)]
    start, limit, delta = map(op.known_scalar, tensors)
    if start is None or limit is None or delta is None or isinstance(delta, Expr):
        return _measured_range(op, *tensors)
    if delta == 0 or not all(isinstance(x, Expr) or math.isfinite(x) for x in (start, limit, delta)):
        op.fail(f"no range goes from {start} to {limit} in steps of {delta}")
    if all(isinstance(x, Expr) or x == int(x) for x in (start, limit, delta)):
        first, last = (x if isinstance(x, Expr) else int(x) for x in (start, limit))
        step = int(delta)
        count = ceil_div(maximum(last - first if step > 0 else first - last, 0), abs(step))
        if dtype.is_integer or all(isinstance(x, Expr) or abs(x) <= LARGEST for x in (first, last, step)):
            return op.wrap(op.builder.iota(require_sizes(op, [count]), lambda i: first + i * step, dtype))
    if isinstance(start, Expr) or isinstance(limit, Expr):
        return _measured_range(op, *tensors)
    steps = min(max((limit - start) / delta, 0), LARGEST + 1)
    positions = op.wrap(op.builder.iota(require_sizes(op, [math.ceil(steps)]), lambda i: i, DType.F64))
    return (positions * delta + start).cast(dtype)


def _measured_range(op: Operation, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    wide = DType.F64 if start.dtype.is_float else DType.I64
    first, step, span = start.cast(wide), delta.cast(wide), limit.cast(wide) - start.cast(wide)
    if wide is DType.F64:
        steps = (span / step).apply(ops.CEIL).at_least(0).at_most(LARGEST + 1)
        steps = steps.equals(steps).select(steps, -1).cast(DType.I64)
    else:
        steps = ((span + step - (step > 0).select(step.constant(1), -1)) / step).at_least(0)
    problem = "no range has these ends and this step. Check the inputs."
    count = op.builder.measure(step.equals(0).select(-1, steps).node, problem)
    return (op.wrap(op.builder.iota([count], lambda i: i, wide)) * step + first).cast(start.dtype)


def _eye_like(op: Operation) -> Tensor:
    x = op.input(0, ranks=[2])
    return (x.positions(1) - x.positions(0)).equals(op.integer("k", 0)).cast(op.dtype("dtype", x.dtype))


def _window(weights: tuple[float, ...], op: Operation) -> Tensor:
    """The sum of cosines of rising frequency, with these weights."""
    sizes = require_sizes(op, op.sizes(0))
    if len(sizes) != 1:
        op.fail("its size must have one element")
    period = op.wrap(op.builder.scalar(sizes[0] - (not op.flag("periodic", True)), DType.F64))
    angle = op.wrap(op.builder.iota(sizes, lambda i: i, DType.F64)) * (2 * math.pi) / period
    result = angle.constant(weights[0])
    for frequency, weight in enumerate(weights[1:], 1):
        result += weight * angle.scaled(frequency).apply(ops.COS)
    if (dtype := op.dtype("output_datatype", DType.F32)) not in FLOATS:
        op.unsupported(f"a window of type {dtype}")
    return result.cast(dtype)


def _hamming_window(op: Operation) -> Tensor:
    return _window((25 / 46, -21 / 46) if op.opset < 29 else (op.real("alpha", 0.54), -op.real("beta", 0.46)), op)


OPS: dict[str, Callable[[Operation], Tensor | Value]] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Shape": partial(measuring, _shape),
    "Size": partial(measuring, _size),
    "Range": _range,
    "EyeLike": _eye_like,
    "HannWindow": partial(_window, (0.5, -0.5)),
    "HammingWindow": _hamming_window,
    "BlackmanWindow": partial(_window, (0.42, -0.5, 0.08)),
}
LIMITS = {
    "Range": "On half types, a `stash_type` other than float32",
    "BlackmanWindow, HammingWindow, HannWindow": "An integer result",
}
