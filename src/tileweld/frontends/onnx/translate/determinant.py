"""Translates Det, the determinant."""

from __future__ import annotations

from collections.abc import Callable

from ....ir.dtypes import FLOATS
from ...compose.determinant import determinant
from ...compose.tensor import Tensor
from ..operation import Operation

OPS: dict[str, Callable[[Operation], Tensor]] = {"Det": lambda op: determinant(op.input(0, FLOATS, range(2, 64)))}
