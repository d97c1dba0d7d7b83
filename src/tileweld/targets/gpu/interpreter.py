"""Runs kernels on Triton's interpreter, with NumPy for what that lacks or gets wrong.

It has no libdevice, truncates to bfloat16, multiplies that type's bits as integers, folds element by element, and
gives a comparison the type of its operands.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction, TensorHandle, interpreter_builder

from ...ir import ops
from ...ir.dtypes import DType
from .compiling import HELPERS, function_of
from .device import Device
from .printer import Code

_BF16 = DType.BF16.numpy
_lock = threading.Lock()  # while it runs, the interpreter replaces the functions of `triton.language`


def _array(x: Any) -> Any:
    data = x.handle.data
    return data.view(_BF16).astype(np.float32) if x.dtype == tl.bfloat16 else data


def _tensor(data: Any, dtype: Any, shape: Sequence[Any] = ()) -> Any:
    """The interpreter keeps a scalar as an array of one element."""
    kind = tl.block_type(dtype, list(shape)) if shape else dtype
    return tl.tensor(TensorHandle(np.ascontiguousarray(data), dtype), kind)


def _library(op: ops.Op, *operands: Any) -> Any:
    result = op.reference(*map(_array, operands)).astype(operands[0].handle.data.dtype)
    return _tensor(result, operands[0].dtype, result.shape if any(x.shape for x in operands) else ())


def _convert(x: Any, dtype: Any) -> Any:
    return _tensor(_array(x).astype(_BF16).view(np.uint16) if dtype == tl.bfloat16 else _array(x), dtype, x.shape)


def _dot(a: Any, b: Any, total: Any) -> Any:
    return _tensor(np.matmul(_array(a), _array(b), dtype=np.float32) + _array(total), total.dtype, total.shape)


def _along(method: str, x: Any, axis: int, combine: Callable[..., Any]) -> Any:
    reduction = next(
        r for r in vars(ops).values() if isinstance(r, ops.Reduction) and combine is _NAMES[f"combine_{r}"]
    )
    result = getattr(reduction.reference, method)(_array(x), axis, _array(x).dtype)
    return _tensor(result, x.dtype, np.shape(result))


def _range(*bounds: Any) -> Iterator[Any]:
    numbers = range(*(x if isinstance(x, int) else _array(x).item() for x in bounds))
    dtype = tl.int32 if numbers.stop < 2**31 else tl.int64
    return (tl.full([], number, dtype) for number in numbers)


_OPS = {op.name: op for op in vars(ops).values() if isinstance(op, ops.Op)} | {"fmod": ops.REM}
_NAMES: dict[str, Any] = {"tl": tl}  # the helpers find one another here
_NAMES |= {
    **{name: FunctionType(x.fn.__code__, _NAMES) for name, x in HELPERS.items() if hasattr(x, "fn")},
    "libdevice": SimpleNamespace(**{name: partial(_library, op) for name, op in _OPS.items()}),
    **{"convert": _convert, "dot": _dot, "range": _range},
    **{"fold": partial(_along, "reduce"), "scan": partial(_along, "accumulate")},
}


@contextmanager
def _typed_comparisons() -> Iterator[None]:
    def typed(*operands: Any) -> Any:
        result = plain(*operands)
        return TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result

    plain, interpreter_builder.binary_op = interpreter_builder.binary_op, typed
    try:
        yield
    finally:
        del interpreter_builder.binary_op


def _argument(number: int, kind: str) -> Any:
    dtype = np.uint64 if kind.startswith("*") else np.int32 if kind == "i32" else np.int64
    return _tensor(np.array([number], dtype), tl.str_to_ty(kind, None))


class Interpreter(Device):
    """Its memory is PyTorch's on the CPU."""

    place = torch.device("cpu")

    def __init__(self) -> None:
        self._function = cache(lambda code: InterpretedFunction(function_of(code, _NAMES)))

    def __str__(self) -> str:
        return "Triton's interpreter"

    def prepare(self, codes: Sequence[Code]) -> None:
        """It compiles nothing."""

    def bind(self, code: Code, programs: int, arguments: tuple[int, ...]) -> Callable[[], None]:
        def launch() -> None:
            typed = [_argument(number, kind) for number, (_, kind) in zip(arguments, code.signature, strict=True)]
            with _lock, _typed_comparisons(), np.errstate(all="ignore"):
                self._function(code)[(programs,)](*typed)

        return launch

    def launcher(self) -> Callable[[list[Callable[[], None]]], None]:
        def run(launches: list[Callable[[], None]]) -> None:
            for launch in launches:
                launch()

        return run
