"""Reads the long attributes of classical models as arrays, and their inputs as rows of features."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from .....ir.dtypes import NUMBERS, DType
from .....ir.ops import Array
from ....compose.tensor import Tensor
from ...operation import Operation


def floats(op: Operation, name: str) -> Array:
    """Empty if it is absent, as are `integers` and `strings`."""
    return np.array(op.reals(name) if op.has(name) else [], np.float32)


def integers(op: Operation, name: str) -> Array:
    return np.array(op.integers(name, []), np.int64)


def strings(op: Operation, name: str) -> Array:
    return np.array(op.texts(name, []), object)


def one_of(op: Operation, **tables: Array) -> Array:
    """The one of these attributes that is not empty."""
    if len(given := [table for table in tables.values() if table.size]) != 1:
        op.fail(f"it must have exactly one of the attributes {', '.join(map(repr, tables))}")
    return given[0]


def sized(op: Operation, name: str, table: Array, lengths: Collection[int]) -> Array:
    if len(table) not in lengths:
        op.fail(
            f"its attribute {name!r} has {len(table)} entries, but needs {' or '.join(map(str, sorted({*lengths})))}"
        )
    return table


def matrix(op: Operation, name: str, rows: int) -> Array:
    table = floats(op, name)
    if rows < 1 or not table.size or table.size % rows:
        op.fail(f"its attribute {name!r} has {table.size} entries, which do not make {rows} rows")
    return table.reshape(rows, -1)


def constant(op: Operation, table: Array, dtype: DType | None = None) -> Tensor:
    return op.wrap(op.builder.constant(np.ascontiguousarray(table), dtype))


def rows(op: Operation, dtype: DType = DType.F32, features: int | None = None) -> Tensor:
    """The input as a matrix. A vector is one row."""
    x = op.input(0, NUMBERS, ranks=(1, 2)).cast(dtype)
    if features is not None:
        require_features(op, x, features)
    return x.unsqueeze([0] if x.rank == 1 else [])


def require_features(op: Operation, x: Tensor, count: int) -> None:
    problem = "its input has {left} features, but it was made for {right}. Check the shapes of the inputs."
    op.builder.require_equal(x.shape[-1] if x.rank else 1, count, problem)
