"""Seeded random graphs of every kind of op that fuses, in every dtype, over symbolic and fixed sizes.

Rounding must never decide a comparison, so ops that jump take only "exact" tensors: those that hold small whole
numbers. Each op first brings its operands into a range where it is well conditioned.
"""

import math
import random

import numpy as np
from onnx import helper
from sketch import BF16, F16, F32, F64, FLOATS, Sketch

INTEGERS = tuple(map(np.dtype, ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8")))
BOOL, I64 = np.dtype(bool), np.dtype(np.int64)
FIXED = (1, 2, 3, 4, 4, 5, 8, 12, 16, 17, 32, 40)
SIZES = (0, 1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 70)
MOST_ELEMENTS = 300_000


def weight(shape):
    return math.prod(size if isinstance(size, int) else 35 for size in shape)


class RandomGraph(Sketch):
    def __init__(self, seed):
        super().__init__()
        self.random = pick = random.Random(seed)
        self.exact = set()
        shape = ()
        while not 1 < weight(shape) < MOST_ELEMENTS // 4:
            shape = [pick.choice(("a", "b", "c", *pick.sample(FIXED, 3))) for _ in range(pick.randint(1, 4))]
        self.pool = [self.fresh(shape, pick.choice((F32,) * 9 + FLOATS + INTEGERS))]
        for _ in range(pick.randint(2, 12)):
            x = self.pool[-1] if pick.random() < 0.7 else pick.choice(self.pool)
            result = pick.choice(self.MOVES)(self, x)
            if result is not None and result is not x and weight(result.shape) <= MOST_ELEMENTS and result.rank <= 5:
                self.pool.append(result)
        self.outputs = list(dict.fromkeys([self.pool[-1], *pick.sample(self.pool, min(2, len(self.pool)))[: seed % 3]]))

    def some_sizes(self, count):
        plans = [dict.fromkeys("abc", size) for size in (0, 1)]
        plans += [{name: self.random.choice(SIZES) for name in "abc"} for _ in range(count)]
        long = {name: self.random.choice((1, 2, 3)) for name in "abc"}
        return [*plans, *([long | {name: 1100} for name in "abc" if self.is_linear_in(name)])]

    def is_linear_in(self, name):
        return all(sum(name in str(size) for size in tensor.shape) <= 1 for tensor in self.tensors)

    def fresh(self, shape, dtype):
        return self.mark(self.input(shape, dtype), True)

    def mark(self, tensor, exact):
        self.exact.update([tensor] if exact or tensor.dtype not in FLOATS else [])
        return tensor

    def like(self, result, *sources):
        return self.mark(result, all(x in self.exact for x in sources))

    def cast(self, x, dtype):
        if x.dtype == dtype:
            return x
        return self.like(self.op("Cast", [x], lambda v: v, dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype)), x)

    def small(self, x):
        """Within [-4, 4], or [0, 4]; as a number."""
        x = self.cast(x, F32) if x.dtype == BOOL else x
        bounds = [self.constant(bound, x.dtype) for bound in (0 if x.dtype.kind == "u" else -4, 4)]
        return self.like(self.op("Clip", [x, *bounds], np.clip), x)

    def real(self, x):
        return x if x.dtype in (F32, F64) else self.cast(self.small(x), F32)

    def partner(self, x):
        """A tensor of x's type that broadcasts to its shape."""

        def fits(y):
            return y.rank <= x.rank and all(a in (1, b) for a, b in zip(y.shape[::-1], x.shape[::-1], strict=False))

        known = [y for y in self.pool if y.dtype == x.dtype and fits(y)]
        shape = [size if self.random.random() < 0.7 else 1 for size in x.shape[self.random.randint(0, x.rank) :]]
        if known and (self.random.random() < 0.6 or not all(size in (*"abc", *range(99)) for size in shape)):
            return self.random.choice(known)
        return self.fresh([size if size in (*"abc", *range(99)) else 1 for size in shape], x.dtype)

    # Pointwise

    def smooth(self, x):
        name, function = self.random.choice(
            [
                ("Exp", np.exp),
                ("Tanh", np.tanh),
                ("Sin", np.sin),
                ("Sigmoid", lambda v: 1 / (1 + np.exp(-v))),
                ("Softplus", lambda v: np.log1p(np.exp(v))),
                ("Erf", np.vectorize(math.erf, otypes=[float])),
            ]
        )
        return self.op(name, [self.small(self.real(x))], function)

    def arithmetic(self, x):
        x = self.cast(x, F32) if x.dtype == BOOL else x
        choices = [
            ("Add", np.add),
            ("Sub", np.subtract),
            ("Mul", np.multiply),
            ("Max", np.maximum),
            ("Min", np.minimum),
        ]
        name, function = self.random.choice(choices)
        operands = [x, self.partner(x)]
        if x.dtype in FLOATS:  # integers may wrap, and have to do so alike
            operands = [self.small(y) if name == "Mul" or x.dtype in (F16, BF16) else y for y in operands]
        self.random.shuffle(operands)
        return self.like(self.op(name, operands, function, x.shape), *operands)

    def convert(self, x):
        if x not in self.exact:
            return self.cast(x, F64)
        dtype = self.random.choice((BOOL, *FLOATS, *INTEGERS))
        x = self.small(x)
        return self.cast(self.like(self.op("Abs", [x], np.abs), x) if dtype.kind == "u" else x, dtype)

    def choose(self, x):
        x = self.cast(x, F32) if x.dtype == BOOL else x
        y = self.partner(x)
        if not {x, y} <= self.exact:
            return None
        name, function = self.random.choice(
            [("Less", np.less), ("GreaterOrEqual", np.greater_equal), ("Equal", np.equal)]
        )
        test = self.mark(self.op(name, [self.small(x), self.small(y)], function, dtype=BOOL), True)
        other = self.partner(x)
        return self.random.choice(
            [test, self.like(self.op("Where", [test, other, x], np.where, x.shape, x.dtype), x, other)]
        )

    # Views

    def transpose(self, x):
        order = self.random.sample(range(x.rank), x.rank)
        shape = [x.shape[axis] for axis in order]
        return (
            self.like(self.op("Transpose", [x], lambda v: v.transpose(order), shape, perm=order), x) if order else None
        )

    def merge(self, x):
        if x.rank < 2:
            return None
        axis = self.random.randrange(x.rank - 1)
        a, b = x.shape[axis : axis + 2]
        shape = (
            *x.shape[:axis],
            a * b if isinstance(a, int) and isinstance(b, int) else f"{a}*{b}",
            *x.shape[axis + 2 :],
        )
        dims = self.op("Shape", [x], np.shape, [x.rank], I64)
        parts = [self.op("Gather", [dims, self.constant([n])], np.take, [1]) for n in range(x.rank)]
        parts[axis : axis + 2] = [self.op("Mul", parts[axis : axis + 2], np.multiply)]
        target = self.op("Concat", parts, lambda *v: np.concatenate(v), [x.rank - 1], axis=0)
        return self.like(self.op("Reshape", [x, target], np.reshape, shape, allowzero=1), x)

    def divide(self, x):
        axes = [axis for axis, size in enumerate(x.shape) if isinstance(size, int) and size > 3 and size % 2 == 0]
        if not axes:
            return None
        axis = self.random.choice(axes)
        factor = self.random.choice([f for f in range(2, x.shape[axis]) if x.shape[axis] % f == 0])
        pieces = [factor, x.shape[axis] // factor]
        dims = self.op("Shape", [x], np.shape, [x.rank], I64)
        parts = [self.op("Gather", [dims, self.constant([n])], np.take, [1]) for n in range(x.rank)]
        parts[axis] = self.constant(pieces)
        target = self.op("Concat", parts, lambda *v: np.concatenate(v), [x.rank + 1], axis=0)
        shape = (*x.shape[:axis], *pieces, *x.shape[axis + 1 :])
        return self.like(self.op("Reshape", [x, target], np.reshape, shape, allowzero=1), x)

    def slice(self, x):
        if not x.rank:
            return None
        axis = self.random.randrange(x.rank)
        start, stop, step = self.random.choice(
            [(1, None, 1), (0, -1, 1), (0, None, 2), (1, None, 2), (2, None, 3), (-1, None, -1), (1, 3, 1), (0, 5, 1)]
        )
        size, cut = x.shape[axis], slice(start, stop, step)
        size = (
            len(range(size)[cut])
            if isinstance(size, int)
            else size
            if step == -1
            else f"({size})[{start}:{stop}:{step}]"
        )
        stop = (2**63 - 1) * (1 if step > 0 else -1) if stop is None else stop
        operands = [self.constant([value]) for value in (start, stop, axis, step)]
        shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
        return self.like(self.op("Slice", [x, *operands], lambda v, *_: v[(slice(None),) * axis + (cut,)], shape), x)

    def pad(self, x):
        pads = [[self.random.choice((0, 0, 0, 1, 2)) for _ in range(2)] for _ in x.shape]
        shape = [
            n + sum(p) if isinstance(n, int) else f"{n}+{sum(p)}" if sum(p) else n
            for n, p in zip(x.shape, pads, strict=True)
        ]
        operands = [x, self.constant(np.transpose(pads).ravel()), self.constant(self.random.randint(0, 1), x.dtype)]
        return (
            self.like(self.op("Pad", operands, lambda v, _, c: np.pad(v, pads, constant_values=c), shape), x)
            if pads
            else None
        )

    def expand(self, x):
        axis, count = self.random.randint(0, x.rank), self.random.choice((1, 2, 3, 9))
        shape = [*x.shape[:axis], 1, *x.shape[axis:]]
        y = self.like(self.op("Unsqueeze", [x, self.constant([axis])], lambda v, _: np.expand_dims(v, axis), shape), x)
        shape[axis] = count
        target = self.constant([count if position == axis else 1 for position in range(y.rank)])
        return self.like(self.op("Expand", [y, target], lambda v, _: np.repeat(v, count, axis), shape), x)

    def concat(self, x):
        if not x.rank:
            return None
        axis = self.random.randrange(x.rank)

        def others(y):
            return y.dtype, y.rank, y.shape[:axis], y.shape[axis + 1 :]

        alike = [y for y in self.pool if others(y) == others(x)]
        parts = [x, *self.random.choices(alike, k=self.random.choice((1, 1, 2, 5)))]
        self.random.shuffle(parts)
        sizes = [part.shape[axis] for part in parts]
        size = sum(sizes) if all(isinstance(n, int) for n in sizes) else "+".join(map(str, sizes))
        shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
        return self.like(self.op("Concat", parts, lambda *v: np.concatenate(v, axis), shape, axis=axis), *parts)

    def gather(self, x):
        axes = [axis for axis, size in enumerate(x.shape) if isinstance(size, int) and size]
        if not axes:
            return None
        axis = self.random.choice(axes)
        size, dtype = x.shape[axis], self.random.choice((np.int32, np.int64))
        if all(n in (*"abc", *range(99)) for n in x.shape) and self.random.random() < 0.4:
            shape = (*x.shape[:axis], self.random.choice((1, 3, "c")), *x.shape[axis + 1 :])
            indices = self.input(shape, dtype, lambda rng, sizes: rng.integers(-size, size, sizes))
            return self.like(
                self.op("GatherElements", [x, indices], lambda v, i: np.take_along_axis(v, i, axis), shape, axis=axis),
                x,
            )
        count = self.random.choice([(), (3,), ("c",)])
        indices = self.input(count, dtype, lambda rng, sizes: rng.integers(-size, size, sizes))
        shape = (*x.shape[:axis], *count, *x.shape[axis + 1 :])
        return self.like(self.op("Gather", [x, indices], lambda v, i: np.take(v, i, axis), shape, axis=axis), x)

    # Reductions

    def reduce(self, x):
        if not x.rank:
            return None
        axes = tuple(sorted(self.random.sample(range(x.rank), self.random.choice((1, 1, 1, min(2, x.rank), x.rank)))))
        keep = self.random.random() < 0.7
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes]
        kind = self.random.choice(("Max", "Min") if x.dtype == BOOL else ("Sum", "Sum", "Mean", "Max", "Min", "Prod"))
        if kind in ("Sum", "Mean") and (x.dtype in (F16, BF16) or kind == "Mean"):
            x = self.real(x)
        if kind == "Prod" and x.dtype in FLOATS:
            if x not in self.exact:
                return None
            x = self.like(self.op("Sign", [x], np.sign), x)
        if x.dtype in FLOATS:
            low, high = -np.inf, np.inf
        else:
            low, high = (False, True) if x.dtype == BOOL else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        function = {
            "Sum": lambda v: v.sum(axes, v.dtype, keepdims=keep),
            "Mean": lambda v: v.sum(axes, keepdims=keep) / math.prod(v.shape[axis] for axis in axes),
            "Max": lambda v: v.max(axes, keepdims=keep, initial=low),
            "Min": lambda v: v.min(axes, keepdims=keep, initial=high),
            "Prod": lambda v: v.prod(axes, v.dtype, keepdims=keep),
        }[kind]
        result = self.op(f"Reduce{kind}", [x, self.constant(axes)], lambda v, _: function(v), shape, keepdims=int(keep))
        return self.mark(result, kind != "Mean" and x in self.exact)

    def argmax(self, x):
        axes = [axis for axis, size in enumerate(x.shape) if isinstance(size, int) and size]
        if not axes or x not in self.exact:
            return None
        axis, (name, function) = (
            self.random.choice(axes),
            self.random.choice([("ArgMax", np.argmax), ("ArgMin", np.argmin)]),
        )
        shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        return self.mark(
            self.op(name, [self.small(x)], lambda v: function(v, axis, keepdims=True), shape, I64, axis=axis), True
        )

    def softmax(self, x):
        if not x.rank:
            return None
        axis = self.random.randrange(x.rank)

        def function(v):
            return np.exp(v) / np.exp(v).sum(axis, keepdims=True)

        return self.op("Softmax", [self.small(self.real(x))], function, axis=axis)

    def matmul(self, x):
        if x.rank < 2:
            return None
        x, columns = self.small(self.real(x)), self.random.choice((1, 3, 16, 20, 70))
        if self.random.random() < 0.5 and isinstance(x.shape[-1], int):
            values = np.random.default_rng(columns).integers(-2, 3, (x.shape[-1], columns))
            y = self.mark(self.constant(values, x.dtype), True)
        elif self.random.random() < 0.5 and x.shape[-1] in (*"abc", *range(99)):
            y = self.fresh((x.shape[-1], self.random.choice((columns, "c"))), x.dtype)
        else:
            order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
            y = self.like(
                self.op("Transpose", [x], lambda v: v.swapaxes(-1, -2), [x.shape[a] for a in order], perm=order), x
            )
        return self.like(self.op("MatMul", [x, y], np.matmul, (*x.shape[:-1], y.shape[-1])), x, y)

    MOVES = (
        *(smooth, arithmetic, arithmetic, arithmetic, convert, choose),
        *(transpose, transpose, merge, divide, slice, slice, pad, expand, concat, gather),
        *(reduce, reduce, reduce, argmax, softmax, matmul),
    )


def check(seed, **options):
    graph = RandomGraph(seed)
    if graph.nodes:
        # A float64 result may come from float32 steps.
        graph.check(graph.outputs, *graph.some_sizes(4), tolerance=2e-4, **options)
