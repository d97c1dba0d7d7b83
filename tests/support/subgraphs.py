"""Memory-bound subgraphs written from primitive ops. Each returns its outputs, over the symbols n and m."""

import numpy as np
from sketch import F16, F32, Tensor

BOOL, I64 = np.dtype(bool), np.dtype(np.int64)
_FUNCTIONS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Max": np.maximum,
    "Min": np.minimum,
    "Sqrt": np.sqrt,
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Neg": np.negative,
}
_REDUCTIONS = {
    "Sum": np.sum,
    "Mean": lambda v, axes, keepdims: v.sum(axes, keepdims=keepdims) / np.prod([v.shape[a] for a in axes]),
    "Max": lambda v, axes, keepdims: v.max(axes, keepdims=keepdims, initial=-np.inf),
}


def normal(rng, shape):
    return rng.standard_normal(shape)


def positive(rng, shape):
    return rng.random(shape) + 0.1


def apply(s, name, *operands):
    dtype = next(x.dtype for x in operands if isinstance(x, Tensor))
    return s.op(
        name, [x if isinstance(x, Tensor) else s.constant(x, dtype) for x in operands], _FUNCTIONS[name], (), dtype
    )


def reduce(s, name, x, *axes, keep=True):
    return s.op(
        f"Reduce{name}", [x, s.constant(axes)], lambda v, _: _REDUCTIONS[name](v, axes, keepdims=keep), keepdims=keep
    )


def part(s, x, axis, start, stop=2**62, step=1):
    operands = [s.constant([value]) for value in (start, stop, axis, step)]
    return s.op("Slice", [x, *operands], lambda v, *_: v[(slice(None),) * axis + (slice(start, stop, step),)])


def transpose(s, x, *order):
    return s.op("Transpose", [x], lambda v: v.transpose(order), perm=order)


def reshape(s, x, *shape):
    """0 keeps a size."""
    return s.op(
        "Reshape", [x, s.constant(shape)], lambda v, _: v.reshape([n or v.shape[a] for a, n in enumerate(shape)])
    )


def concat(s, axis, *parts):
    return s.op("Concat", parts, lambda *v: np.concatenate(v, axis), axis=axis)


def cast(s, x, dtype, code):
    return s.op("Cast", [x], lambda v: v, dtype=dtype, to=code)


def standardised(s, x, *axes):
    centred = apply(s, "Sub", x, reduce(s, "Mean", x, *axes))
    variance = reduce(s, "Mean", apply(s, "Mul", centred, centred), *axes)
    return apply(s, "Div", centred, apply(s, "Sqrt", apply(s, "Add", variance, 1e-3)))


def log_softmax(s, x, axis):
    shifted = apply(s, "Sub", x, reduce(s, "Max", x, axis))
    return apply(s, "Sub", shifted, apply(s, "Log", reduce(s, "Sum", apply(s, "Exp", shifted), axis)))


def softmax(s):
    x = apply(s, "Mul", s.input(("n", "m"), F32, normal), 30.1)  # would overflow without the shift
    e = apply(s, "Exp", apply(s, "Sub", x, reduce(s, "Max", x, 1)))
    return [apply(s, "Div", e, reduce(s, "Sum", e, 1))]


def residual_norm(s):
    h = apply(s, "Add", s.input(("n", "m"), F32, normal), s.input(("n", "m"), F32, normal))
    return [apply(s, "Mul", standardised(s, h, 1), apply(s, "Add", s.input(("m",), F32, normal), 1)), h]


def half_norm(s):
    return [standardised(s, s.input(("n", 96), F16, normal), 1)]


def column_norm(s):
    return [standardised(s, s.input(("n", "m"), F32, normal), 0)]


def whole_norm(s):
    return [standardised(s, s.input(("n", "m"), F32, normal), 0, 1)]


def group_norm(s):
    x = reshape(s, s.input(("n", 6, "m"), F32, normal), 0, 2, -1)
    back = s.op("Reshape", [standardised(s, x, 2), s.op("Shape", [s.inputs[0][0]], np.shape, dtype=I64)], np.reshape)
    return [apply(s, "Mul", back, s.input((6, 1), F32, normal))]


def rows_and_columns(s):
    """The backward pass of a norm: one result for each element, and sums down the columns."""
    x, gradient = s.input(("n", "m"), F32, normal), s.input(("n", "m"), F32, normal)
    unit = standardised(s, x, 1)
    both = apply(s, "Mul", unit, gradient)
    result = apply(s, "Sub", gradient, apply(s, "Mul", unit, reduce(s, "Mean", both, 1)))
    return [result, reduce(s, "Sum", both, 0, keep=False), reduce(s, "Sum", gradient, 0, keep=False)]


def siblings(s):
    x = s.input(("n", "m"), F32, normal)
    return [apply(s, "Tanh", x), reduce(s, "Max", x, 1), reduce(s, "Sum", apply(s, "Mul", x, x), 1)]


def divergence(s):
    p, q = (log_softmax(s, s.input(("n", "m"), F32, normal), 1) for _ in range(2))
    return [reduce(s, "Sum", apply(s, "Mul", apply(s, "Exp", p), apply(s, "Sub", p, q)), 1, keep=False)]


def rotation(s):
    x = transpose(s, s.input(("n", 5, 48), F32, normal), 1, 0, 2)
    turned = concat(s, 2, apply(s, "Neg", part(s, x, 2, 24)), part(s, x, 2, 0, 24))
    return [apply(s, "Add", x, apply(s, "Mul", turned, s.input(("n", 48), F32, normal)))]


def pairs(s):
    x = s.input(("n", "m", 2), F32, normal)
    real, imaginary = part(s, x, 2, 0, 1), part(s, x, 2, 1)
    return [concat(s, 2, apply(s, "Sub", real, imaginary), apply(s, "Mul", real, imaginary))]


def pixels(s):
    x = cast(s, s.input(("n", "m", 3), np.uint8, lambda rng, shape: rng.integers(0, 256, shape)), F32, 1)
    return [transpose(s, apply(s, "Div", x, s.input((3,), F32, positive)), 0, 2, 1)]


def transposition(s):
    return [apply(s, "Add", transpose(s, s.input(("n", "m"), F32, normal), 1, 0), s.input(("m", "n"), F32, normal))]


def distances(s):
    gaps = apply(s, "Sub", s.input(("n", 1, 3), F32, normal), s.input(("m", 3), F32, normal))
    return [apply(s, "Sqrt", reduce(s, "Sum", apply(s, "Mul", gaps, gaps), 2, keep=False))]


def tiny_matrices(s):
    x = apply(s, "Exp", s.input(("n", 4, 4), F32, normal))
    for axis in (2, 1) * 3:
        x = apply(s, "Div", x, apply(s, "Add", reduce(s, "Sum", x, axis), 1e-6))
    return [x]


def stencil(s):
    x = s.input(("n", "m"), F32, normal)
    padded = s.op("Pad", [x, s.constant([1] * 4)], lambda v, _: np.pad(v, 1))
    for rows, columns in (0, 1), (2, 1), (1, 0), (1, 2):
        shifted = part(s, part(s, padded, 0, rows, rows - 2 or 2**62), 1, columns, columns - 2 or 2**62)
        x = apply(s, "Add", x, shifted)
    return [x]


def lookup_loss(s):
    picks = s.input(("n", 1), I64, lambda rng, shape: rng.integers(-40, 40, shape))
    table = log_softmax(s, s.input(("n", 40), F32, normal), 1)
    return [s.op("GatherElements", [table, picks], lambda v, i: np.take_along_axis(v, i, 1), axis=1)]


def any_and_all(s):
    x = s.input(("n", "m"), BOOL, lambda rng, shape: rng.random(shape) < 0.05)
    axis = s.constant([1])
    return [
        s.op("ReduceMax", [x, axis], lambda v, _: v.any(1, keepdims=True)),
        s.op("ReduceMin", [x, axis], lambda v, _: v.all(1, keepdims=True)),
    ]


ALL = (
    *(softmax, residual_norm, half_norm, column_norm, whole_norm, group_norm, rows_and_columns, siblings, divergence),
    *(rotation, pairs, pixels, transposition, distances, tiny_matrices, stencil, lookup_loss, any_and_all),
)
