"""The stand-in for an array, a NumPy scalar or a Python number while a function is traced."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ...ir.dtypes import DType
from ...ir.sizes import LARGEST, Size, maximum, product
from ..compose.movement import is_negative, is_zero
from ..compose.tensor import Tensor
from .recording import Recording

# By the name of NumPy's function. The modules that define them fill these in.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
PROTOCOLS: dict[str, Callable[..., Any]] = {}

_METHODS = frozenset(
    "all any argmax argmin argsort clip cumprod cumsum diagonal dot max mean min nonzero prod ravel repeat round "  # noqa: SIM905
    "squeeze std sum swapaxes take trace var".split()
)
_STATIC = "If it is an argument that seldom changes, name it in jit(static=...)."


class Lens(NamedTuple):
    """How a view shows its base."""

    base: Array
    read: Callable[[Tensor], Tensor] | None  # None where NumPy may have made a copy
    write: Callable[[Tensor, Tensor], Tensor] | None  # the base's old elements and the view's new ones give the base's


class Array:
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, recording: Recording, tensor: Tensor, weak: bool = False, size: Size | None = None) -> None:
        self.recording, self._tensor = recording, tensor
        self.weak = weak  # a Python number, whose type gives way to an array's
        self.symbolic = size  # its value, if that is made of sizes
        self._lens: Lens | None = None
        self._seen: Tensor | None = None  # the base, when this was last read from it

    @staticmethod
    def of_size(recording: Recording, size: Size, dtype: DType = DType.I64) -> Any:
        size = recording.builder.resolve(size)
        if isinstance(size, int):
            return bool(size) if dtype is DType.BOOL else size
        return Array(recording, Tensor(recording.builder, recording.builder.scalar(size, dtype)), True, size)

    def like(self, tensor: Tensor) -> Array:
        return Array(self.recording, tensor)

    def viewed(
        self, read: Callable[[Tensor], Tensor], write: Callable[[Tensor, Tensor], Tensor] | None, sure: bool = True
    ) -> Array:
        view = self.like(read(self.tensor))
        view._lens, view._seen = Lens(self, read if sure else None, write), self.tensor
        return view

    @property
    def tensor(self) -> Tensor:
        """Its elements now."""
        if self._lens and (base := self._lens.base.tensor) is not self._seen:
            self._tensor, self._seen = (self._lens.read or self._may_be_a_copy())(base), base
        return self._tensor

    def assign(self, new: Tensor) -> None:
        """Over all its elements, and so over its base's."""
        new = new.cast(self.tensor.dtype).broadcast(self.tensor.shape)
        if self._lens:
            base, read, write = self._lens
            if write is None:
                if read is None:
                    self._may_be_a_copy()
                self.recording.refuse("this view is read-only", "Copy it.")
            base.assign(write(base.tensor, new))
            self._seen = base.tensor
        self._tensor = new

    def _may_be_a_copy(self) -> NoReturn:
        self.recording.refuse(
            "an array changes while its reshape is in use, and jit cannot tell if NumPy would share their memory",
            "Write .reshape(...).copy(), or reshape after the assignment.",
        )

    # What NumPy and Python ask of it

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return PROTOCOLS["ufunc"](self.recording, ufunc, method, inputs, keywords)

    def __array_function__(self, function: Any, types: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        return PROTOCOLS["function"](self.recording, function, arguments, keywords)

    def __getitem__(self, key: Any) -> Any:
        return PROTOCOLS["get"](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        PROTOCOLS["set"](self, key, value)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return lambda *arguments, **keywords: getattr(np, name)(self, *arguments, **keywords)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        self.recording.refuse(f"jit cannot trace an array's .{name}", "Use it on the result, outside the function.")

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._tensor.dtype.numpy

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(Array.of_size(self.recording, size) for size in self._tensor.shape)

    @property
    def ndim(self) -> int:
        return self._tensor.rank

    @property
    def size(self) -> Any:
        return Array.of_size(self.recording, product(self._tensor.shape))

    T = property(np.transpose)
    mT = property(np.matrix_transpose)

    def astype(self, dtype: Any, copy: bool = True) -> Array:
        self.recording.step("astype")
        return self.like(self.tensor.cast(self.recording.dtype(dtype))) if copy or self.dtype != dtype else self

    def copy(self) -> Array:
        return self.like(self.tensor)

    def flatten(self) -> Array:
        return self.reshape(-1).copy()

    def fill(self, value: Any) -> None:
        self[...] = value

    def reshape(self, *shape: Any) -> Array:
        return FUNCTIONS["reshape"](self.recording, self, shape[0] if len(shape) == 1 else shape)  # type: ignore[no-any-return]

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    # Its value, which a trace has only if it is constant or made of sizes

    def known(self) -> Any:
        if self.symbolic is not None and (value := self.recording.pinned(self.symbolic)) is not None:
            return np.array(value, self.dtype)
        return self.recording.builder.constant_value(self.tensor.node)

    def _value(self, use: str, fix: str) -> Any:
        if (value := self.known()) is None:
            self.recording.refuse(f"{use} needs a value that is known only when the compiled function runs", fix)
        return value

    def __bool__(self) -> bool:
        fix = "Write np.where(condition, a, b) for a branch, and & or | for `and` or `or`."
        return bool(self._value("a branch", f"{fix} {_STATIC}" if self.weak else fix))

    def __index__(self) -> int:
        return operator.index(self._value("an integer", f"Use an array expression in place of the loop. {_STATIC}"))

    def __int__(self) -> int:
        return int(self._value("int()", f"Write .astype(int). {_STATIC}"))

    def __float__(self) -> float:
        return float(self._value("a Python float", f"Use NumPy's function, or .astype(float). {_STATIC}"))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self._value("this call", "Write it with NumPy's functions, or .astype() for a type."), dtype)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[number] for number in range(len(self)))

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self._tensor.shape)}>"

    def as_size(self) -> Size:
        if self.symbolic is not None:
            return self.symbolic
        if self.ndim or not self.tensor.dtype.is_integer:
            self.recording.refuse(f"a size or a bound must be an integer, not {self!r}", "Write .astype(int).")
        builder, bounded = self.recording.builder, self.tensor.cast(DType.I64).at_least(-LARGEST).at_most(LARGEST)
        return builder.measure(builder.once((Array, self.tensor.node), lambda: bounded.node), "", -LARGEST)


def as_size(value: Any) -> Size:
    return value.as_size() if isinstance(value, Array) else operator.index(value)


def as_array(recording: Recording, value: Any) -> Array:
    """`np.asarray`, but a Python number stays one."""
    if isinstance(value, Array):
        return value
    if isinstance(value, list | tuple) and contains_array(value):
        return FUNCTIONS["stack"](recording, value)  # type: ignore[no-any-return]
    return Array(recording, recording.constant(value), weak=type(value) in (bool, int, float))


def contains_array(value: Any) -> bool:
    return any(map(contains_array, value)) if isinstance(value, list | tuple) else isinstance(value, Array)


# Operators

_ON_SIZES: dict[np.ufunc, Callable[..., Size]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.negative: operator.neg,
    np.absolute: lambda a: maximum(a, -a),
}
_COMPARISONS: dict[np.ufunc, Callable[..., Size]] = {
    np.equal: lambda a, b: is_zero(a - b),
    np.not_equal: lambda a, b: 1 - is_zero(a - b),
    np.less: lambda a, b: is_negative(a - b),
    np.less_equal: lambda a, b: 1 - is_negative(b - a),
    np.greater: lambda a, b: is_negative(b - a),
    np.greater_equal: lambda a, b: 1 - is_negative(a - b),
}
_DIVISIONS: dict[np.ufunc, Callable[..., Size]] = {np.floor_divide: operator.floordiv, np.remainder: operator.mod}
_KEEP_BOOLS = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)


def _operate(ufunc: np.ufunc, recording: Recording, *operands: Any) -> Any:
    """Among Python's numbers alone, an operator has Python's meaning and gives another."""
    if not all(x.weak if isinstance(x, Array) else type(x) in (bool, int, float) for x in operands):
        return ufunc(*operands)
    recording.step(ufunc.__name__)
    sizes = [
        x.symbolic if isinstance(x, Array) else int(x) if isinstance(x, int) and abs(x) < 2**31 else None
        for x in operands
    ]
    function = (_ON_SIZES | _COMPARISONS).get(ufunc) or (
        _DIVISIONS.get(ufunc) if isinstance(sizes[-1], int) and sizes[-1] > 0 else None
    )
    if function and None not in sizes:
        return Array.of_size(recording, function(*sizes), DType.BOOL if ufunc in _COMPARISONS else DType.I64)
    arrays = [as_array(recording, x) for x in operands]
    if ufunc is np.power and arrays[1].dtype.kind != "f" and not isinstance(operands[1], Array) and operands[1] < 0:
        arrays[1] = as_array(recording, float(operands[1]))
    bools = ufunc in _KEEP_BOOLS and all(x.dtype == bool for x in arrays)
    result = ufunc(*(x.astype(np.int64) if x.dtype == bool and not bools else x.copy() for x in arrays))
    return Array(recording, result.tensor, weak=True)


def _add_operators(name: str, ufunc: np.ufunc, reflects: bool) -> None:
    def in_place(self: Array, other: Any) -> Any:
        return ufunc(self, other, out=(self,)) if self.ndim else NotImplemented  # a scalar is replaced, not changed

    setattr(Array, f"__{name}__", lambda self, *other: _operate(ufunc, self.recording, self, *other))
    if reflects:
        setattr(Array, f"__r{name}__", lambda self, other: _operate(ufunc, self.recording, other, self))
        setattr(Array, f"__i{name}__", in_place)


for _name, _ufunc in {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.true_divide, "floordiv": np.floor_divide},
    **{"mod": np.remainder, "pow": np.power, "matmul": np.matmul, "lshift": np.left_shift, "rshift": np.right_shift},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}.items():
    _add_operators(_name, _ufunc, reflects=True)
for _name, _ufunc in {
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater},
    **{"ge": np.greater_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert},
}.items():
    _add_operators(_name, _ufunc, reflects=False)
