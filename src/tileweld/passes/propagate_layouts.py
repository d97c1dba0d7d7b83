"""Rewrites an op to work in its operands' layout, for `assign_layouts`. No rule lets padding reach an element."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import replace

from ..ir import ops
from ..ir.build.builder import Builder
from ..ir.dtypes import DType
from ..ir.graph import Concat, Iota, Node, Pointwise, Reduce, Shape, View, axes_of
from ..ir.layouts import AnyLayout, Arrangement, Blocked
from ..ir.sizes import Axis, Size, Var, ceil_div, leaves, substitute, total


def can_propagate(node: Node, layout: AnyLayout) -> bool:
    if not isinstance(layout, Blocked) or isinstance(node, Pointwise | Reduce):
        return isinstance(node, Pointwise | Concat | Reduce)
    if isinstance(node, Concat):
        block = layout.arrange(node.shape).block(node.axis)
        sizes = [x.shape[node.axis] for x in node.inputs]
        blocks = total(ceil_div(size, block) for size in sizes)
        return all(size % block == 0 for size in sizes[:-1]) and blocks == ceil_div(node.shape[node.axis], block)
    if isinstance(node, View) and node.rank == node.inputs[0].rank:
        return _stored_index(node, layout.arrange(node.shape)) is not None
    return False


def propagate(node: Node, layout: AnyLayout, inputs: tuple[Node, ...]) -> Node:
    """The node on inputs that are stored in the layout. `can_propagate` has allowed it."""
    arrangement = layout.arrange(node.shape)
    new = replace(node, shape=arrangement.storage, inputs=inputs)
    if isinstance(new, Concat):
        return replace(new, axis=arrangement.positions(new.axis)[0])
    if isinstance(node, View):
        index = _stored_index(node, arrangement)
        assert index is not None
        where = _in_storage(node.where, arrangement)
        return View(node.dtype, new.shape, inputs, node.origin, index, where, node.fill)
    if isinstance(new, Reduce):
        x = with_padding(inputs[0], layout.arrange(node.inputs[0].shape), new.axes, new.reduction.identity(new.dtype))
        axes = tuple(sorted(at for axis in new.axes for at in arrangement.positions(axis)))
        shape = tuple(1 if at in axes else size for at, size in enumerate(x.shape))
        return _builder(node).broadcast(replace(new, shape=shape, inputs=(x,), axes=axes), arrangement.storage)
    return new


def with_padding(x: Node, arrangement: Arrangement, axes: Iterable[int], fill: float) -> Node:
    """The stored tensor, with `fill` in the padding of those logical axes."""
    b = _builder(x)
    for axis in axes:
        if _is_padded(arrangement, axis):
            shape = tuple(size if at in arrangement.positions(axis) else 1 for at, size in enumerate(x.shape))
            excess = arrangement.element(axes_of(shape))[axis] - arrangement.shape[axis]
            x = b.apply(ops.SELECT, b.apply(ops.LT, Iota(DType.I32, shape, (), x.origin, excess), 0), x, fill)
    return x


def made_in(x: Node, arrangement: Arrangement) -> Node | None:
    """A plain tensor made in the arrangement to begin with, if it is an iota or repeats one unpadded vector."""
    if isinstance(x, Iota):
        return replace(x, shape=arrangement.storage, value=_in_storage([x.value], arrangement)[0])
    if not isinstance(x, View):
        return None
    varying = [axis for axis, i in enumerate(axes_of(x.shape)) if i in _variables(x)]
    if len(varying) > 1 or any(_is_padded(arrangement, axis) for axis in varying):
        return None
    index, where = _in_storage(x.index, arrangement), _in_storage(x.where, arrangement)
    return View(x.dtype, arrangement.storage, x.inputs, x.origin, index, where, x.fill)


def without_repeats(x: View, axes: Container[int]) -> View:
    """With size 1 on each of those axes that the view only repeats its source along."""
    repeated = [axis in axes and i not in _variables(x) for axis, i in enumerate(axes_of(x.shape))]
    return replace(x, shape=tuple(1 if same else size for same, size in zip(repeated, x.shape, strict=True)))


def runs_down_columns(x: View) -> bool:
    """Whether neighbours in the source's memory are neighbours in a column of the view's matrices."""
    row, column = axes_of(x.shape)[-2:]
    fastest = leaves(x.index[-1]) if x.index else frozenset()
    return row in fastest and column not in fastest


def bare_matrices(x: View, swapped: bool) -> Node:
    """The view's distinct matrices, transposed or not. That may be its source."""
    x = without_repeats(x, range(x.rank - 2))
    first = next(axis for axis, size in enumerate(x.shape) if size != 1 or axis == x.rank - 2)
    first = min(first, max(x.rank - x.inputs[0].rank, 0))
    order = [*range(first, x.rank - 2), *((x.rank - 1, x.rank - 2) if swapped else (x.rank - 2, x.rank - 1))]
    shape = tuple(x.shape[axis] for axis in order)
    renamed = {axes_of(x.shape)[axis]: i for axis, i in zip(order, axes_of(shape), strict=True) if isinstance(i, Axis)}
    index, where = (tuple(substitute(size, renamed) for size in sizes) for sizes in (x.index, x.where))
    if not where and shape == x.inputs[0].shape and index == axes_of(shape):
        return x.inputs[0]
    return replace(x, shape=shape, index=index, where=where)


def _builder(like: Node) -> Builder:
    b = Builder()
    b.origin = like.origin
    return b


def _is_padded(arrangement: Arrangement, axis: int) -> bool:
    return arrangement.shape[axis] % arrangement.block(axis) != 0


def _variables(x: View) -> frozenset[Var]:
    return frozenset().union(*map(leaves, (*x.index, *x.where)))


def _in_storage(sizes: Iterable[Size], arrangement: Arrangement) -> Shape:
    """Expressions of an element's index, as expressions of its cell's."""
    element = arrangement.element(axes_of(arrangement.storage))
    mapping = {a: i for a, i in zip(axes_of(arrangement.shape), element, strict=True) if isinstance(a, Axis)}
    return tuple(substitute(size, mapping) for size in sizes)


def _stored_index(view: View, arrangement: Arrangement) -> Shape | None:
    """The view's index between two tensors in one layout, if along each blocked axis it repeats or moves by blocks."""
    own = axes_of(view.shape)
    blocked = [axis for axis in range(view.rank) if arrangement.block(axis) > 1]
    others = [i for axis, i in enumerate(view.index) if axis not in blocked]
    if any(own[axis] in leaves(size) for axis in blocked for size in (*others, *view.where)):
        return None
    for axis in blocked:
        shift = view.index[axis] - own[axis]
        by_blocks = isinstance(shift, int) and shift >= 0 and shift % arrangement.block(axis) == 0
        if not by_blocks and not isinstance(view.index[axis], int):
            return None
    return arrangement.place(_in_storage(view.index, arrangement))
