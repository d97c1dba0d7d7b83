"""What one tracing of a function knows: its graph so far, the sizes of the call at hand, and the user's line."""

from __future__ import annotations

import linecache
import sys
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from ...errors import UnsupportedError
from ...ir.builder import Builder
from ...ir.dtypes import DType
from ...ir.graph import Origin
from ...ir.sizes import Size, Var, evaluate
from ..compose.movement import is_zero
from ..compose.tensor import Tensor

_OURS = ("tileweld", "numpy", "functools", "contextlib")


def _user_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        frame = frame.f_back
    return frame


class Recording:
    def __init__(self, careful: bool) -> None:
        self.builder = Builder(careful)
        self.samples: dict[Var, int] = {}
        self.is_over = False
        self._position = 0

    def step(self, op: str) -> None:
        """What is built from here on comes from this op, at the line that the user's code has reached."""
        if self.is_over:
            self.refuse("this array belongs to a trace that has ended", "Return it from the function instead.")
        frame = _user_frame()
        self._position += 1
        self.builder.origin = Origin(self._position, op, f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}")

    def refuse(self, cause: str, fix: str) -> NoReturn:
        frame = _user_frame()
        path, number = frame.f_code.co_filename, frame.f_lineno
        line = linecache.getline(path, number).strip()
        raise UnsupportedError(f"{path}:{number}: {cause}. {fix}" + f"\n    {line}" * bool(line))

    def dtype(self, dtype: Any) -> DType:
        if (ours := DType.of(np.dtype(dtype))) is None:
            self.refuse(f"jit has no arrays of {np.dtype(dtype)}", "Use booleans, integers or real floats.")
        return ours

    def constant(self, value: Any) -> Tensor:
        array = np.array(value, order="C")
        self.dtype(array.dtype)
        return Tensor(self.builder, self.builder.constant(array))

    def pinned(self, size: Size) -> int | None:
        """Its value in this call. A call in which it has another gets a build of its own. None if data decides it."""
        size = self.builder.resolve(size)
        if not self.builder.can_fix(size):
            return None
        value = evaluate(size, self.samples.__getitem__)
        self.builder.assume_false(1 - is_zero(size - value), "Python has read a size, which has changed since.")
        return value

    def forbid(self, flags: Tensor, problem: str) -> None:
        """Fails the runs in which any of them is true."""
        self.builder.measure(flags.cast(DType.I32).max(range(flags.rank)).at_least(0).node, problem, high=0)
