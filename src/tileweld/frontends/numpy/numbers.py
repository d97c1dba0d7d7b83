"""The stand-ins for Python's numbers, and the operators of all stand-ins.

Python itself computes a number that comes from arguments, sizes or outside state, in the wrapper, so it is exact at
any magnitude. Only one that depends on an array's elements is computed in the graph.
"""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import genuine
from ...ir.dtypes import DType
from ...ir.sizes import LARGEST, Expr, Size, Symbol, interval, maximum, minimum
from ..compose.tensor import Tensor
from .array import LOOP_ADVICE, PROTOCOLS, Array, List, as_array
from .recording import Recording, package_of

PYTHON_NUMBERS = (bool, int, float)
_SAFE = 2**62  # no sum of two integers below it wraps
_DTYPES: dict[type, np.dtype[Any]] = {kind: np.dtype(kind) for kind in PYTHON_NUMBERS}


def _is_safe(size: Size | None) -> bool:
    return size is not None and max(map(abs, interval(size))) <= _SAFE


class Number(Array):
    """One that the graph computes."""

    __slots__ = ("rough", "symbolic")
    weak = True

    def __init__(self, recording: Recording, tensor: Tensor, size: Size | None = None, rough: Tensor | None = None):
        super().__init__(recording, tensor)
        self.symbolic = size  # its value, if that is made of sizes
        self.rough = rough  # as a float, if it is an integer that may have wrapped

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return {"b": bool, "i": int}.get(self.dtype.kind, float)

    def __getattribute__(self, name: str) -> Any:
        """The user's code finds only what a Python number has."""
        if not name.startswith("__") and package_of(sys._getframe(1)) not in ("tileweld", "numpy"):
            raise AttributeError(name)
        return object.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            if name.startswith("_") or package_of(sys._getframe(1)) not in ("tileweld", "numpy"):
                raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
            return super().__getattr__(name)
        if callable(method := getattr(self.__class__, name)):
            return lambda *arguments: on_numbers(method, self, *arguments)
        return on_numbers(getattr, self, name)

    def __getitem__(self, key: Any) -> Any:
        if package_of(sys._getframe(1)) != "tileweld":
            raise TypeError(f"{self.__class__.__name__!r} object is not subscriptable")
        return self.copy()[key]

    @property
    def tensor(self) -> Tensor:
        if self.rough is not None:
            rough, self.rough = self.rough, None
            problem = "a Python integer that depends on an array's elements has passed 64 bits. Use floats."
            self.recording.forbid(~(abs(rough) < 2.0**63), problem)
        return self.recording.here(self._tensor)

    def tensor_as(self, dtype: DType) -> Tensor:
        """A Python integer has to fit."""
        if self.rough is not None and dtype.is_float:
            wide = (abs(self.rough) < float(_SAFE)).select(self._tensor.cast(DType.F64), self.rough)
            return self.recording.here(wide).cast(dtype)
        tensor = self.tensor
        if tensor.dtype.is_integer and dtype.is_integer and tensor.dtype is not dtype:
            low, high = max(dtype.lowest, tensor.dtype.lowest), min(dtype.highest, tensor.dtype.highest)
            self.recording.forbid(
                (tensor < low) | (tensor > high), f"a Python integer does not fit {dtype.numpy}. Cast the array."
            )
        return tensor.cast(dtype)

    def known(self) -> Any:
        """The size of what NumPy gives in mid-run is taken to be as it was for made-up arguments."""
        recording, size = self.recording, self.symbolic
        if isinstance(size, Symbol) and size in recording.guesses:
            problem = "a result of NumPy's has the size {left}, and Python has used it as {right}."
            return np.array(recording.builder.require_equal(size, recording.guesses[size], problem))
        return super().known()

    def as_size(self) -> Size:
        return super().as_size() if self.symbolic is None else self.symbolic

    def pinned(self) -> Any:
        return self._value("this use of a Python number", "Write it with NumPy's functions.").item()


class HostNumber(Number):
    """One that the wrapper computes."""

    __slots__ = ("code",)

    def __init__(self, recording: Recording, code: str, size: Size | None = None) -> None:
        self.recording, self.code, self.symbolic = recording, recording.wrapper.let(code), size
        self.variable = self.rough = self._lens = None
        self.born = 0
        self.is_scalar, self.is_ordered, self.is_lent = True, False, False

    @property
    def dtype(self) -> np.dtype[Any]:
        return _DTYPES[type(self.recording.wrapper.value(self.code))]

    @property
    def ndim(self) -> int:
        return 0

    @property
    def elements(self) -> Tensor:
        return self._tensor

    @property
    def _tensor(self) -> Tensor:
        recording = self.recording
        if self.symbolic is not None and _is_safe(self.symbolic):
            return Tensor(recording.builder, recording.builder.scalar(self.symbolic))
        if self.dtype.kind == "i" and not recording.wrapper.test(f"{-(2**63)} <= {self.code} < {2**63}"):
            recording.leave_to_numpy("an integer beyond 64 bits meets an array")
        return recording.number(f"asarray({self.code})", self.code)

    def tensor_as(self, dtype: DType) -> Tensor:
        recording, wrapper = self.recording, self.recording.wrapper
        if self.dtype.kind == "i" and not _is_safe(self.symbolic):
            if dtype.is_float:
                return on_numbers(float, self).tensor.cast(dtype)  # type: ignore[no-any-return]
            if dtype is DType.U64 and wrapper.test(f"0 <= {self.code} < {2**64}"):
                code = f"asarray({self.code}, {wrapper.constant(np.uint64)})"
                return recording.here(recording.number(code, self.code))
        return super().tensor_as(dtype)

    def as_size(self) -> Size:
        recording = self.recording
        may_wrap = self.symbolic is not None and not _is_safe(self.symbolic)
        if may_wrap and not recording.wrapper.test(f"abs({self.code}) <= {_SAFE}"):
            recording.leave_to_numpy("a size or an index is beyond 64 bits")
        size = super().as_size()
        if isinstance(size, Symbol) and size not in recording.sizes and self.symbolic is None:
            recording.sizes[size] = _let(recording, f"max(min(int({self.code}), {LARGEST}), {-LARGEST})", self)
        return size

    def pinned(self) -> Any:
        """Its value in this call. A call in which it has another is traced anew."""
        if self.code in self.recording.drawn and self.dtype != bool:
            self.recording.build_in(self.code)
        return self.recording.wrapper.require_equal(self.code)

    def known(self) -> Any:
        if self._is_passed():
            self.recording.leave_to_numpy("Python needs the value of an argument that is not static")
        return np.array(self.pinned())

    def can_be_known(self) -> bool:
        return not self._is_passed() and (self.code not in self.recording.drawn or self.dtype == bool)

    def _is_passed(self) -> bool:
        return self.code in self.recording.passed and self.dtype != bool

    def __index__(self) -> int:
        if self._is_passed() and self.dtype.kind == "i":
            self.recording.refuse("an integer needs a value that is known only when the function runs", LOOP_ADVICE)
        return operator.index(self.pinned())

    def __bool__(self) -> bool:
        return self.recording.wrapper.test(self.code)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.pinned())

    def __repr__(self) -> str:
        return "<traced number>" if self.recording.is_over else repr(self.pinned())

    def __format__(self, spec: str) -> str:
        return format(self.pinned(), spec)


def _let(recording: Recording, code: str, *operands: Any) -> str:
    """A variable that is drawn, or passed, if one of its operands is."""
    try:
        variable = recording.wrapper.let(code)
    except genuine(ArithmeticError, ValueError) as error:
        recording.leave_to_numpy(f"it catches a {type(error).__name__}", lasting=False)
    for kind in recording.drawn, recording.passed:
        if any(isinstance(x, HostNumber) and x.code in kind for x in operands):
            kind.add(variable)
    return variable


def host_number(recording: Recording, variable: str, size: Size | None = None) -> Any:
    """No stand-in can be `True`, so code that may ask gets a real one."""
    value = recording.wrapper.value(variable)
    if type(value) is bool and recording.assumptions.compares_identity:
        return recording.wrapper.test(variable)
    return HostNumber(recording, variable, size)


def _of_size(recording: Recording, size: Size) -> Any:
    size = recording.builder.resolve(size)
    if not isinstance(size, Expr):
        return size
    if (code := recording.size_code(size)) is not None:
        variable = recording.wrapper.let(code)
        for kind in recording.drawn, recording.passed:
            if any(name in kind for name in map(recording.sizes.get, size.leaves)):
                kind.add(variable)
        return HostNumber(recording, variable, size)
    return Number(recording, Tensor(recording.builder, recording.builder.scalar(size)), size)


def _of_constant(recording: Recording, value: Any) -> Number:
    if type(value) is int and not -(2**63) <= value < 2**63:
        return HostNumber(recording, recording.wrapper.constant(value))
    return Number(recording, recording.constant(value))


def _item(x: Array) -> Any:
    """As a Python number."""
    if (known := x.tensor.uniform_value()) is not None:
        return known
    if x.dtype == bool and x.recording.assumptions.compares_identity:
        x.recording.leave_to_numpy("it may ask whether a value that depends on an array's elements is True")
    scalar, dtype = x.tensor.reshape([]), {"b": DType.BOOL, "i": DType.I64, "u": DType.I64}.get(x.dtype.kind, DType.F64)
    return Number(x.recording, scalar.cast(dtype), rough=scalar.cast(DType.F64) if x.dtype == np.uint64 else None)


def whole(rounding: np.ufunc, x: Any) -> Any:
    """A Python integer of a scalar in the graph."""
    if x.dtype.kind != "f":
        return _item(x.astype(np.int64) if x.dtype == bool else x)
    rounded = rounding(x.astype(float)).tensor
    if (known := rounded.uniform_value()) is not None:
        return int(known)
    x.recording.may_fail = True  # NumPy has to raise for NaN, or to go beyond 64 bits
    x.recording.forbid(~(abs(rounded) < 2.0**63), "a float is no integer of 64 bits.")
    return Number(x.recording, rounded.cast(DType.I64))


def _rounded(function: Any, rounding: np.ufunc, x: Any, *digits: Any) -> Any:
    """Python's `round`, `floor` and their like."""
    digits = tuple(each for each in digits if each is not None)
    if isinstance(x, HostNumber) or (x.weak and digits and x.can_be_known()):
        return on_numbers(function, x, *digits)
    if not x.is_scalar or (x.dtype == bool and not x.weak):
        raise TypeError(f"{function.__name__} takes no {x.__class__.__name__}")
    if digits:
        return PROTOCOLS["untraceable"](x.recording, round, (x, *digits), {}) if x.weak else np.round(x, *digits)
    return whole(rounding, x)


PROTOCOLS.update({"size": _of_size, "number": _of_constant, "item": _item})


def _codes(recording: Recording, operands: tuple[Any, ...]) -> list[str] | None:
    if any(isinstance(x, Array | List) and not isinstance(x, HostNumber) for x in operands):
        return None
    return [x.code if isinstance(x, HostNumber) else recording.wrapper.constant(x) for x in operands]


def _result(recording: Recording, variable: str, operands: tuple[Any, ...], size: Size | None = None) -> Any:
    """For a value whose type may change with its operands, as that of a power does."""
    wrapper = recording.wrapper
    wrapper.require_type(variable)
    value = wrapper.value(variable)
    if type(value) is tuple:
        items = (_let(recording, f"{variable}[{number}]", *operands) for number in range(len(value)))
        return tuple(_result(recording, item, operands) for item in items)
    if type(value) in PYTHON_NUMBERS:
        return host_number(recording, variable, size if type(value) is int else None)
    return wrapper.require_equal(variable)


def on_numbers(function: Callable[..., Any], *operands: Any) -> Any:
    """A pure function of Python's numbers, of which at least one is a stand-in."""
    recording = next(x.recording for x in operands if isinstance(x, Array))
    if (codes := _codes(recording, operands)) is None:
        return function(*(x.pinned() if isinstance(x, Number) else x for x in operands))
    sizes, pick = _sizes(operands), {min: minimum, max: maximum}.get(function)
    size = pick(*sizes) if pick and len(sizes) == 2 and all(map(_is_safe, sizes)) else None
    return _result(recording, _let(recording, recording.wrapper.apply(function, *codes), *operands), operands, size)


# Operators

_ON_SIZES: dict[np.ufunc, Callable[..., Size]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.negative: operator.neg,
}
_ON_SAFE_SIZES: dict[np.ufunc, Callable[..., Size]] = {
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.absolute: lambda a: maximum(a, -a),
}
_DIVISIONS = (np.true_divide, np.floor_divide, np.remainder)
_MAY_WRAP = (*_ON_SIZES, np.power, np.left_shift)
_KEEP_BOOLS = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)


def _sizes(operands: tuple[Any, ...]) -> list[Any]:
    return [
        x.symbolic if isinstance(x, Number) else int(x) if type(x) in (bool, int) and abs(x) < 2**31 else None
        for x in operands
    ]


def _as_size(ufunc: np.ufunc, operands: tuple[Any, ...]) -> Size | None:
    sizes = _sizes(operands)
    if None in sizes:
        return None
    if ufunc in _ON_SIZES:
        return _ON_SIZES[ufunc](*sizes)
    if ufunc in _ON_SAFE_SIZES and (len(sizes) == 1 or (isinstance(sizes[1], int) and sizes[1] > 0)):
        x = operands[0]
        if not _is_safe(sizes[0]):
            if not isinstance(x, HostNumber):
                _ = x.tensor  # which fails the runs in which it has wrapped
            elif not x.recording.wrapper.test(f"abs({x.code}) <= {_SAFE}"):
                return None
        return _ON_SAFE_SIZES[ufunc](*sizes)
    return None


def _operate(ufunc: np.ufunc, form: str, recording: Recording, *operands: Any) -> Any:
    """Among Python's numbers alone, an operator has Python's meaning and gives another."""
    if not all(isinstance(x, Number) or type(x) in PYTHON_NUMBERS for x in operands):
        if any(isinstance(x, list | tuple | str) for x in operands) and any(
            isinstance(x, Number) or (isinstance(x, Array) and x.is_scalar and ufunc is np.multiply) for x in operands
        ):
            return NotImplemented  # a sequence repeats
        if any(isinstance(x, Number) for x in operands) and not any(
            isinstance(x, np.ndarray | np.generic) for x in operands
        ):
            if not all(isinstance(x, numbers.Number) for x in operands):
                return NotImplemented
            if (codes := _codes(recording, operands)) is not None:
                return _result(recording, _let(recording, form.format(*codes), *operands), operands)
        return ufunc(*operands)
    size = _as_size(ufunc, operands)
    if isinstance(size, int):
        return size
    if (codes := _codes(recording, operands)) is None:
        return _in_graph(ufunc, recording, operands, size)
    variable = _let(recording, form.format(*codes), *operands)
    return _result(recording, variable, operands) if ufunc is np.power else host_number(recording, variable, size)


def _in_graph(ufunc: np.ufunc, recording: Recording, operands: tuple[Any, ...], size: Size | None) -> Any:
    recording.step(ufunc.__name__)
    arrays = [as_array(recording, x) for x in operands]
    if ufunc is np.power and arrays[1].dtype.kind != "f" and not isinstance(operands[1], Array) and operands[1] < 0:
        arrays[1] = as_array(recording, float(operands[1]))
    if ufunc in _DIVISIONS:
        recording.forbid(arrays[1].tensor_as(DType.F64).equals(0), "a Python number is divided by zero. Use NumPy's.")
    if ufunc is np.true_divide or any(x.dtype.kind == "f" for x in arrays):
        result = ufunc(*(x.astype(float) for x in arrays))
    elif ufunc in _MAY_WRAP and not _is_safe(size):
        # Integers that wrap still give the right low bits, and floats tell whether those are all.
        a, *b = (x.astype(float) for x in arrays)
        rough: Any = a * np.exp2(b[0]) if ufunc is np.left_shift else ufunc(a, *b)
        result = ufunc(*(Array(recording, x._tensor.cast(DType.I64)) for x in arrays))
        return Number(recording, result.tensor, size, rough.tensor)
    else:
        bools = ufunc in _KEEP_BOOLS and all(x.dtype == bool for x in arrays)
        result = ufunc(*(x.copy() if bools else x.astype(np.int64) for x in arrays))
    number = Number(recording, result.tensor, size)
    if result.dtype == bool and recording.assumptions.compares_identity:
        recording.leave_to_numpy("it may ask whether a value that depends on an array's elements is True")
    return number


def _add_operators(name: str, ufunc: np.ufunc, form: str, reflects: bool) -> None:
    def in_place(self: Array, other: Any) -> Any:
        return NotImplemented if self.is_scalar else ufunc(self, other, out=(self,))

    setattr(Array, f"__{name}__", lambda self, *other: _operate(ufunc, form, self.recording, self, *other))
    if reflects:
        setattr(Array, f"__r{name}__", lambda self, other: _operate(ufunc, form, self.recording, other, self))
        setattr(Array, f"__i{name}__", in_place)


for _row in [
    "add add +",
    "sub subtract -",
    "mul multiply *",
    "truediv divide /",
    "floordiv floor_divide //",
    "mod remainder %",
    "pow power **",
    "matmul matmul @",
    "lshift left_shift <<",
    "rshift right_shift >>",
    "and bitwise_and &",
    "or bitwise_or |",
    "xor bitwise_xor ^",
    "eq equal ==",
    "ne not_equal !=",
    "lt less <",
    "le less_equal <=",
    "gt greater >",
    "ge greater_equal >=",
]:
    _name, _ufunc, _sign = _row.split()
    _add_operators(_name, getattr(np, _ufunc), f"{{}} {_sign} {{}}", reflects=not hasattr(object, f"__{_name}__"))
_add_operators("neg", np.negative, "-{}", reflects=False)
_add_operators("pos", np.positive, "+{}", reflects=False)
_add_operators("invert", np.invert, "~{}", reflects=False)
_add_operators("abs", np.absolute, "abs({})", reflects=False)
for _function, _rounding in (round, np.rint), (math.floor, np.floor), (math.ceil, np.ceil), (math.trunc, np.trunc):
    setattr(Array, f"__{_function.__name__}__", lambda *given, f=_function, r=_rounding: _rounded(f, r, *given))
for _name, _order in ("__divmod__", 1), ("__rdivmod__", -1):
    setattr(Array, _name, lambda *pair, order=_order: (operator.floordiv(*pair[::order]), operator.mod(*pair[::order])))
