"""Settles the size of each input dimension from the model, the user's `shapes` and what one build pins."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import NamedTuple, TypeAlias

import numpy as np

from ..errors import LimitError, TileweldError, UnsupportedError
from ..ir.build.builder import Builder
from ..ir.dtypes import DType
from ..ir.graph import Node
from ..ir.limits import MOST_AXES
from ..ir.ops import Array
from ..ir.program import TensorInfo
from ..ir.sizes import LARGEST

# By a dimension's name: a size, or the least and the greatest. By an input's name: a shape, in which None stays free.
Shapes: TypeAlias = Mapping[str, int | Sequence[int | str | tuple[int, int] | None]]


class _Dimension(NamedTuple):
    label: str
    low: int = 0
    high: int = LARGEST


def declare_inputs(
    builder: Builder,
    infos: Sequence[TensorInfo],
    shapes: Shapes,
    fixed: Mapping[tuple[int, int], int],
    values: Mapping[str, Array] | None = None,
    unranked: Collection[str] = (),
) -> dict[str, Node]:
    """`values` pins whole inputs. Those in `unranked` declare no shape."""
    _check_names(infos, shapes)
    labels = {size for info in infos for size in info.shape}
    whole = {
        info.name: entry
        for info in infos
        if (entry := shapes.get(info.name)) is not None and (info.name not in labels or _is_shape_of(entry, info))
    }
    nodes = {}
    for position, info in enumerate(infos):
        dtype = DType.of(info.dtype)
        assert dtype is not None
        value = np.asarray(values[info.name]) if values and info.name in values else None
        given = [shape for shape in (whole.get(info.name), None if value is None else value.shape) if shape is not None]
        dimensions = _dimensions(info, given, info.name in unranked)
        for axis, dimension in enumerate(dimensions):
            by_name = None if dimension.label in whole else shapes.get(dimension.label)
            for limit in by_name, fixed.get((position, axis)):
                dimensions[axis] = _narrowed(dimensions[axis], limit, info.name, axis)
        dims = [low if low == high else builder.symbol(label, low, high) for label, low, high in dimensions]
        nodes[info.name] = builder.input(info.name, dtype, dims)
        if value is not None:
            nodes[info.name] = builder.constant(value.copy(), dtype)
    return nodes


def _check_names(infos: Sequence[TensorInfo], shapes: Shapes) -> None:
    if not isinstance(shapes, Mapping):
        raise TileweldError("`shapes` must be a dict from the names of dimensions or inputs, such as {'batch': 1}.")
    names = dict.fromkeys(size for info in infos for size in info.shape if isinstance(size, str))
    inputs = [info.name for info in infos]
    for name in shapes:
        if name not in names and name not in inputs:
            raise TileweldError(
                f"`shapes` has {name!r}, which the model does not. Its symbolic dimensions are {list(names)}, "
                f"and its inputs are {inputs}."
            )


def _is_shape_of(entry: object, info: TensorInfo) -> bool:
    return isinstance(entry, list | tuple) and len(entry) == len(info.shape)


def _dimensions(info: TensorInfo, given: Sequence[object], unranked: bool) -> list[_Dimension]:
    """The declared dimensions, narrowed by each of the given shapes."""
    if unranked and not given:
        raise UnsupportedError(
            f"The input {info.name!r} declares no shape, and tileweld needs its rank. "
            f"Give it as in shapes={{{info.name!r}: (None, 3)}}, where None is any size."
        )
    declared = info.shape
    # ONNX Runtime lets an input that is declared a scalar have any shape.
    if (unranked or not declared) and given and isinstance(given[0], list | tuple):
        declared = tuple(f"{info.name}_{axis}" for axis in range(len(given[0])))
    if len(declared) > MOST_AXES or any(isinstance(size, int) and size > LARGEST for size in declared):
        raise LimitError(f"The input {info.name!r} has over {MOST_AXES} axes, or a size over {LARGEST}.")
    dimensions = [_Dimension(size) if isinstance(size, str) else _Dimension("", size, size) for size in declared]
    for shape in given:
        if not isinstance(shape, list | tuple) or len(shape) != len(dimensions):
            raise TileweldError(f"{shape!r} is no shape for the input {info.name!r}, which is {list(declared)}.")
        for axis, limit in enumerate(shape):
            dimensions[axis] = _narrowed(dimensions[axis], None if isinstance(limit, str) else limit, info.name, axis)
    return dimensions


def _narrowed(dimension: _Dimension, limit: object, name: str, axis: int) -> _Dimension:
    if limit is None:
        return dimension
    place = f"axis {axis} of the input {name!r}"
    ends = limit if isinstance(limit, list | tuple) else (limit, limit)
    if len(ends) != 2 or not all(isinstance(end, Integral) for end in ends) or not 0 <= ends[0] <= ends[1]:
        raise TileweldError(f"{limit!r} is no size for {place}. Give a whole number, or (least, greatest).")
    label, low, high = dimension
    if ends[0] > high or ends[1] < low:
        allowed = low if low == high else f"from {low} to {high}"
        raise TileweldError(f"The size {limit!r} contradicts {place}, whose size is {allowed}. Check `shapes`.")
    return _Dimension(label, max(low, int(ends[0])), min(high, int(ends[1])))
