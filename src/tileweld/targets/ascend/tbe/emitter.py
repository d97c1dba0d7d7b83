"""Makes the ops of a scope. A document cannot name a size, so an op that needs one gets it as a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest

import numpy as np

from ....ir.dtypes import DType
from ....ir.graph import Shape
from ....ir.ops import Array
from ....ir.sizes import Atom, Axis, Extreme, FloorDiv, Size, proves, terms_of
from .scope import Description, Op, data


class Emitter:
    """Every tensor has a rank of at least 1, as in the document. An op that would change nothing is not made."""

    def __init__(self) -> None:
        self.members: list[Op] = []
        self._measured: dict[Size, tuple[Op, int]] = {}  # an input that has the size, and the axis
        self._known: dict[object, Op] = {}

    def input(self, name: str, description: Description) -> Op:
        op = data(name, description)
        for axis, size in enumerate(description.shape):
            self._measured.setdefault(size, (op, axis))
        return op

    def make(self, kind: str, inputs: Sequence[Op], result: Description, **attributes: object) -> Op:
        self.members.append(Op(f"Default/{kind}-op{len(self.members)}", kind, tuple(inputs), result, attributes))
        return self.members[-1]

    def move(self, kind: str, inputs: Sequence[Op], shape: Sequence[Size], **attributes: object) -> Op:
        """An op whose result has the type of its first input."""
        return self.make(kind, inputs, Description(inputs[0].description.dtype, tuple(shape)), **attributes)

    def pointwise(self, kind: str, *inputs: Op, dtype: DType | None = None, **attributes: object) -> Op:
        """The inputs broadcast."""
        result = Description(dtype or inputs[-1].description.dtype, joint_shape([op.shape for op in inputs]))
        return self.make(kind, inputs, result, **attributes)

    def constant(self, value: Array) -> Op:
        dtype, value = DType.of(value.dtype), np.atleast_1d(value)
        assert dtype is not None
        key = (dtype, value.shape, value.tobytes())
        if key not in self._known:
            if dtype.is_float and not (finite := np.isfinite(value)).all():  # JSON has no word for these
                above = np.where(finite, value, np.sign(np.nan_to_num(value))).astype(value.dtype)
                op = self.pointwise("RealDiv", self.constant(above), self.constant(finite.astype(value.dtype)))
            else:
                op = data(f"const{len(self._known)}", Description(dtype, value.shape, value=value))
            self._known[key] = op
        return self._known[key]

    def reshape(self, x: Op, shape: Sequence[Size]) -> Op:
        shape = tuple(shape) or (1,)
        if x.shape == shape:
            return x
        if x.description.value is not None:
            return self.constant(x.description.value.reshape([size for size in shape if isinstance(size, int)]))
        infers = sum(not isinstance(size, int) for size in shape) == 1 and 0 not in shape
        sizes = [size if isinstance(size, int) or not infers else -1 for size in shape]
        return self.move("Reshape", [x, self.sizes(sizes)], shape)

    def broadcast(self, x: Op, shape: Sequence[Size]) -> Op:
        shape = tuple(shape) or (1,)
        if (1,) * (len(shape) - len(x.shape)) + x.shape == shape:
            return self.reshape(x, shape)
        return self.move("BroadcastTo", [x, self.sizes(shape)], shape)

    def sizes(self, sizes: Sequence[Size]) -> Op:
        """As a vector of int64."""
        if all(isinstance(size, int) for size in sizes):
            return self.constant(np.array(sizes, np.int64))
        if (key := tuple(sizes)) not in self._known:
            parts = [self.evaluate(size) for size in sizes]
            self._known[key] = self.move("Concat", parts, [len(parts)], axis=0) if parts[1:] else parts[0]
        return self._known[key]

    def evaluate(self, size: Size, axes: Shape = ()) -> Op:
        """An expression in sizes and in these axes, as an int64 tensor that broadcasts along the others."""
        if isinstance(size, int):
            return self.sizes([size])
        if (key := (size, axes if size.leaves.intersection(axes) else None)) not in self._known:
            if size in self._measured:
                self._known[key] = self._measure(*self._measured[size])
            elif isinstance(size, Atom):
                self._known[key] = self._atom(size, axes)
            else:
                terms: list[list[Size]] = [
                    [*atoms, *([] if atoms and n == 1 else [n])] for atoms, n in terms_of(size).items()
                ]
                products = [self._fold("Mul", [self.evaluate(factor, axes) for factor in term]) for term in terms]
                self._known[key] = self._fold("Add", products)
        return self._known[key]

    def _fold(self, kind: str, operands: Sequence[Op]) -> Op:
        return reduce(lambda a, b: self.pointwise(kind, a, b), operands)

    def _measure(self, x: Op, axis: int) -> Op:
        if x not in self._known:
            self._known[x] = self.make("Shape", [x], Description(DType.I64, (len(x.shape),)))
        whole = self._known[x]
        return whole if whole.shape == (1,) else self.move("Slice", [whole, self.sizes([axis]), self.sizes([1])], [1])

    def _atom(self, atom: Atom, axes: Shape) -> Op:
        if isinstance(atom, Axis):
            steps = self.move("Range", [self.evaluate(size) for size in (0, atom.extent, 1)], [atom.extent])
            return self.reshape(steps, [atom.extent, *[1] * (len(axes) - 1 - axes.index(atom))])
        parts = [self.evaluate(part, axes) for part in atom.parts]
        if isinstance(atom, FloorDiv):
            if not proves(atom.parts[1] - 1):  # an empty tensor's divisor
                parts[1] = self.pointwise("Maximum", parts[1], self.evaluate(1))
            return self.pointwise("FloorDiv", *parts)
        if isinstance(atom, Extreme):
            return self.pointwise("Minimum" if atom.pick == "min" else "Maximum", *parts)
        return data(str(atom), Description(DType.I64, (1,)))  # no input shows it, so it is one more input


def joint_shape(shapes: Sequence[Shape]) -> Shape:
    """What the shapes broadcast to."""
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(next((size for size in column if size != 1), 1) for column in columns)[::-1]
