"""Runs the ops that have no kernel when a native call asks for one: on `onnx.reference`, or as the caller says."""

from __future__ import annotations

import base64
import ctypes
import json
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import TileweldError, genuine, passes_through
from ..ir.program import dtype_named, load_port
from .ports import Objects


class _Request(ctypes.Structure):
    """tw_foreign in abi.h."""

    _fields_ = (
        ("operands", ctypes.POINTER(ctypes.c_void_p)),
        ("operand_shapes", ctypes.POINTER(ctypes.c_int64)),
        ("results", ctypes.POINTER(ctypes.c_void_p)),
        ("result_shapes", ctypes.POINTER(ctypes.c_int64)),
    )


class _Run(threading.local):
    """A native call asks on the thread that made it."""

    objects: Objects
    lent: list[NDArray[Any]]


_run = _Run()
# The functions that a recipe with a "call" has the position of. Each takes a list of arrays, and gives one.
CALLS: ContextVar[Sequence[Callable[..., Any]]] = ContextVar("calls")


@contextmanager
def running() -> Iterator[Objects]:
    _run.objects = Objects()
    try:
        yield _run.objects
    finally:
        _run.__dict__.clear()


class ForeignOps:
    """One build's. The shim calls it with a kernel's number and the address of a request."""

    def __init__(self, recipes: Mapping[int, str]) -> None:
        self._ops = {kernel: _Op(json.loads(recipe)) for kernel, recipe in recipes.items()}

    @property
    def names(self) -> list[str]:
        """Of those that run on `onnx.reference`."""
        return [op.name for op in self._ops.values() if op.call is None]

    def __call__(self, kernel: int, address: int) -> None:
        self._ops[kernel].serve(_Request.from_address(address))


class _Op:
    def __init__(self, recipe: dict[str, Any]) -> None:
        self.name, self.call, self._recipe = recipe["op"], recipe.get("call"), recipe
        self._inputs, self._outputs = (list(map(load_port, recipe.get(side, ()))) for side in ("inputs", "outputs"))

    @cached_property
    def _evaluator(self) -> Any:
        from onnx import ModelProto

        from ..frontends.onnx.evaluator import evaluator

        return evaluator(ModelProto.FromString(base64.b64decode(self._recipe["model"])))

    def _evaluate(self, operands: list[NDArray[Any]]) -> list[Any]:
        values = _run.objects.decode(operands, self._inputs)
        made = self._evaluator.run(None, {p.info.name: x for p, x in zip(self._inputs, values, strict=True)})
        return [part for x, port in zip(made, self._outputs, strict=True) for part in _run.objects.encode(x, port)]

    def serve(self, request: _Request) -> None:
        compute = self._evaluate if self.call is None else CALLS.get()[self.call]
        try:
            with np.errstate(all="ignore"):
                parts = compute(list(self._operands(request)))
            kinds = self._recipe["results"]
            _run.lent = [
                np.asarray(x, dtype_named(dtype), order="C") for x, (dtype, _) in zip(parts, kinds, strict=True)
            ]
        except genuine(Exception) as error:  # of whatever type the op's own code raises
            cause = error.__cause__ or error  # onnx.reference rewords some
            if passes_through(cause):
                raise cause from None
            if self.call is not None:
                raise TileweldError(f"{self.name} raised {error!r}") from error
            raise TileweldError(
                f"{self.name} failed on onnx.reference: {cause}. Check the inputs, and report it if they are valid."
            ) from error
        start = 0
        for number, (x, (_, rank)) in enumerate(zip(_run.lent, kinds, strict=True)):
            expected = request.result_shapes[start : start + rank]
            if x.ndim != rank or any(size not in (-1, own) for size, own in zip(expected, x.shape, strict=True)):
                raise TileweldError(
                    f"{self.name}: onnx.reference gave the shape {list(x.shape)}, where ONNX's rules give {expected}. "
                    "Check the inputs, and the shapes that the model declares."
                )
            for axis, size in enumerate(x.shape, start):
                request.result_shapes[axis] = size
            request.results[number], start = x.ctypes.data, start + rank

    def _operands(self, request: _Request) -> Iterator[NDArray[Any]]:
        """Copies, since an op may write to what it is given, or keep it."""
        start = 0
        for number, (name, rank) in enumerate(self._recipe["operands"]):
            shape, start = request.operand_shapes[start : start + rank], start + rank
            array = np.empty(shape, dtype_named(name))
            if math.prod(shape):
                ctypes.memmove(array.ctypes.data, request.operands[number], array.nbytes)
            yield array
