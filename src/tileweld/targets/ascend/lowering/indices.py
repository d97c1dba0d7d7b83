"""Tiles of index expressions, and tiles that are picked out of the unified buffer by them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from types import MappingProxyType

from ....ir import ops
from ....ir.dtypes import DType
from ....ir.sizes import (
    Axis,
    FloorDiv,
    Size,
    exact_quotient,
    from_terms,
    interval,
    leaves,
    maximum,
    minimum,
    proves,
    stride,
    substitute,
    terms_of,
)
from .. import code
from ..code import Constant, Tensor, View
from . import maps, scalar
from .emitter import UNIT, Axes, Emitter, Operand, Point, Tile, axes_of, flat
from .tiles import F32, I32, MASK, assign, carrier, converted, held, one_in_a_block, readable

Via = Mapping[Axis, Operand]  # the indices that each gathered axis takes
_NONE: Via = MappingProxyType({})
_FAR = 2**30  # two numbers below it add up within I32
_EXACT_DIVIDEND = 2**21


def axes_in(size: Size) -> set[Axis]:
    return {var for var in leaves(size) if isinstance(var, Axis)}


def looped(size: Size, via: Via) -> set[Axis]:
    """The axes that it varies along."""
    return {axis for var in axes_in(size) for axis in (axes_of(via[var]) if var in via else [var])}


def origin(size: Size) -> Size:
    return substitute(size, dict.fromkeys(axes_in(size), 0))


def _reach(out: Emitter, size: Size, via: Via) -> float:
    """How far it can get from its origin within a tile. Infinity unless it takes fixed steps."""
    reach = 0.0
    for axis in axes_in(size):
        step = None if axis in via else stride(size, axis)
        reach += abs(step) * min(interval(out.capacity(axis))[1], out.longest) if isinstance(step, int) else math.inf
    return reach


def _by_element(out: Emitter, size: Size, dtype: DType, via: Via) -> Tile:
    result = out.tile(dtype, out.ordered(looped(size, via)), "index")
    used = {axis: x for axis, x in via.items() if axis in leaves(size)}
    with out.loops(result.axes) as point:
        value = scalar.evaluate(out, substitute(size, scalar.with_indices(out, point, used)), dtype)
        out(code.Write(result.element(point), value))
    return result


def words(out: Emitter, size: Size, via: Via = _NONE) -> Operand:
    """As I32, which wraps. Only terms that are neither linear nor small quotients take the scalar pipe."""
    steps: dict[Axis, Size] = defaultdict(int)
    quotients: dict[FloorDiv, Size] = defaultdict(int)
    others: dict[Axes, Size] = defaultdict(int)
    base: Size = 0
    for monomial, coefficient in terms_of(size).items():
        term = from_terms({monomial: coefficient})
        varying = [atom for atom in monomial if axes_in(atom)]
        axis, *more = axes_in(term) or [UNIT]
        if axis == UNIT:
            base += term
        elif not more and axis not in via and (step := stride(term, axis)) is not None:
            steps[axis] += step
        elif len(varying) == 1 and isinstance(atom := varying[0], FloorDiv) and _divides_as_float(out, atom, via):
            quotients[atom] += from_terms({tuple(other for other in monomial if other != atom): coefficient})
        else:
            others[out.ordered(looped(term, via))] += term
    parts: list[Operand] = [scalar.evaluate(out, base, I32)] if base != 0 or not axes_in(size) else []
    scaled = [(_iota(out, axis), steps[axis]) for axis in sorted(steps, key=out.order.index, reverse=True)]
    for part, factor in (*scaled, *((_quotient(out, atom), factor) for atom, factor in quotients.items())):
        parts.append(part if factor == 1 else maps.apply(out, ops.MUL, I32, part, scalar.evaluate(out, factor, I32)))
    parts += [_by_element(out, term, I32, via) for term in others.values()]
    return reduce(lambda a, b: maps.apply(out, ops.ADD, I32, a, b), parts)


def _iota(out: Emitter, axis: Axis) -> Operand:
    if (code.Iota, axis) not in out.known:
        out.known[code.Iota, axis] = out.tile(I32, (axis,), "iota")
        out(code.Iota(out.known[code.Iota, axis].view()))
    iota: Tile = out.known[code.Iota, axis]
    return iota


def _divides_as_float(out: Emitter, quotient: FloorDiv, via: Via) -> bool:
    a, b = quotient.parts
    reach = _reach(out, a, via)
    if axes_in(b) or not proves(b) or 2 * reach >= _EXACT_DIVIDEND:
        return False
    return interval(b)[1] <= reach or proves(a - origin(a))


def _quotient(out: Emitter, quotient: FloorDiv) -> Operand:
    """Adding a half keeps each quotient far enough from a whole number that its rounding cannot matter."""
    a, b = quotient.parts
    b = maximum(b, 1)
    whole, start = origin(a) // b, origin(a) % b
    # Within a tile a rising dividend passes a larger divisor once at most. A smaller one is passed at the same place.
    divisor = minimum(b, int(_reach(out, a, _NONE)) + 1)
    start = start if divisor == b else maximum(start - b + divisor, 0)
    x = maps.apply(out, ops.ADD, F32, words(out, a - origin(a) + start), Constant(F32, 0.5))
    x = maps.apply(out, ops.DIV, F32, x, scalar.evaluate(out, divisor, F32))
    assert isinstance(x, Tile)
    result = out.tile(I32, x.axes)
    out(code.Cast(result.view(), x.view(), ops.FLOOR))
    return result if whole == 0 else maps.apply(out, ops.ADD, I32, result, scalar.evaluate(out, whole, I32))


def longs(out: Emitter, size: Size) -> Operand:
    """As I64."""
    if not axes_in(size):
        return scalar.evaluate(out, size)
    if _reach(out, size, _NONE) >= _FAR - 1:
        return _by_element(out, size, DType.I64, _NONE)
    with out.block() as far:
        result = _by_element(out, size, DType.I64, _NONE)
    with out.block() as near:
        out(code.Cast(result.view(), held(out, words(out, size), I32, result.axes).view()))
    out.choose([_FAR - origin(size), _FAR + origin(size)], near, far)
    return result


def holds(out: Emitter, conditions: Sequence[Size], via: Via = _NONE) -> Operand:
    """Whether every condition is >= 0."""
    lacks: list[Operand] = []  # positive where a condition fails
    for condition in sorted(conditions, key=lambda condition: len(axes_in(condition))):
        if _reach(out, condition, via) < _FAR - 1:
            base = origin(condition)
            lacks.append(words(out, base - condition - maximum(minimum(base, _FAR - 1), 1 - _FAR)))
        else:
            lacks.append(_by_element(out, minimum(maximum(-condition, 0), 1), I32, via))
    worst = reduce(lambda a, b: maps.apply(out, ops.MAX, I32, a, b), lacks)
    if isinstance(worst, Tile):
        return maps.apply(out, ops.LE, F32, worst, Constant(F32, 0))
    return maps.apply(out, ops.LE, I32, worst, Constant(I32, 0))


def in_rows(tensor: Tensor, offset: Size, axes: Axes) -> Tile | None:
    """The elements at the offset as a tile, if they lie as the vector unit wants them."""
    steps = [1 if axis == UNIT else stride(offset, axis) for axis in axes]
    strides = tuple(step for step in steps if step and not axes_in(step) and proves(step))
    if len(strides) < len(axes) or strides[-1] != 1 or not axes_in(offset) <= set(axes):
        return None
    aligned = all(exact_quotient(n, code.per_block(tensor.dtype)) is not None for n in (origin(offset), *strides[:-1]))
    return Tile(tensor, axes, strides, origin(offset)) if aligned else None


def pick(out: Emitter, tensor: Tensor, offset: Size, axes: Axes, where: Sequence[Size] = (), via: Via = _NONE) -> Tile:
    """tensor[offset] for each index of the axes, or 0 where a condition fails. The first element has been written."""
    if not where and (tile := in_rows(tensor, offset, axes)):
        return tile
    result = out.tile(tensor.dtype, axes)
    zero = Constant(tensor.dtype, 0)
    if tensor.dtype not in code.WORDS or axes == (UNIT,):
        with out.loops(axes) as loops:
            point = scalar.with_indices(out, loops, via)
            with out.block() as body:
                value = scalar.fetch(out, View(tensor, substitute(offset, point), (1,), (1,)))
                out(code.Write(result.element(point), value))
            out.choose((substitute(c, point) for c in where), body, [code.Write(result.element(point), zero)])
        return result
    indices = words(out, offset * tensor.dtype.bytes, via)
    if not where:
        out(code.Gather(result.view(), flat(tensor), held(out, indices, I32, axes).view()))
        return result
    mask = held(out, holds(out, where, via), MASK, axes)
    indices = maps.apply(out, ops.SELECT, I32, mask, indices, Constant(I32, 0))
    found = out.tile(tensor.dtype, axes)
    out(code.Gather(found.view(), flat(tensor), held(out, indices, I32, axes).view()))
    out(code.Select(result.view(), mask.view(), found.view(), zero))
    return result


def place(out: Emitter, tensor: Tensor, offset: Size, x: Operand) -> None:
    """tensor[offset] = x"""
    axes = out.ordered(axes_in(offset))
    if tile := in_rows(tensor, offset, axes):
        assign(out, tile, x)
        return
    x = readable(out, x)
    with out.loops(axes) as point:
        element = View(tensor, substitute(offset, point), (1,), (1,))
        out(code.Write(element, scalar.read(out, x, point, tensor.dtype)))


def arranged(out: Emitter, x: Tile, axes: Axes, moved: Point = MappingProxyType({})) -> Tile:
    """The same elements over the axes in another order. `moved` gives an index for some of the tile's own."""
    point = {axis: moved.get(axis, axis) for axis in x.axes if axis != UNIT}
    if x.axes == axes and not moved:
        return x
    if x.dtype not in code.WORDS and x.dtype is not DType.U16:
        x = converted(out, x, carrier(x.dtype))
    if axes[-1] == UNIT and len(axes) > 1:
        return one_in_a_block(out, arranged(out, x, axes[:-1], moved), x.dtype)
    with out.reordered(axes):
        return pick(out, x.tensor, x.position(point), axes)
