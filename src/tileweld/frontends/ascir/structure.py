"""The ops that match one tensor's axes with another's. AscIR has no axis attributes: the views say it all."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...errors import UnsupportedError, genuine
from ...ir.build.builder import Builder
from ...ir.dtypes import DType
from ...ir.graph import strides_of
from ..compose import movement
from ..compose.tensor import Tensor, concat
from .memory import Window, permuted
from .model import FIX, GE_DTYPES, AscNode


class Placed(NamedTuple):
    tensor: Tensor
    axes: tuple[int, ...]  # the id of each; a negative one has no id


def dtype_of(node: AscNode, output: int = 0) -> DType:
    number = node.outputs[output].dtype if node.outputs else 0
    if number not in GE_DTYPES:
        raise UnsupportedError(f"{node}: tileweld does not support dtype {number}.")
    return GE_DTYPES[number]


def scalar(builder: Builder, text: str, dtype: DType) -> Tensor:
    word = text.strip().lower()
    try:
        number: float = int(word == "true") if word in ("true", "false") else int(word)
    except genuine(ValueError):
        try:
            number = float(word)
        except genuine(ValueError):
            builder.fail(f"the value {text!r} is not a number. {FIX}")
    if dtype.is_integer and not (dtype.lowest <= number <= dtype.highest and number == int(number)):
        builder.fail(f"the value {text!r} is no {dtype}. {FIX}")
    return Tensor(builder, builder.constant(int(number) if dtype.is_integer else float(str(number)), dtype))


def dense(x: Placed) -> tuple[Window, Tensor]:
    return Window(x.axes, x.tensor.shape, strides_of(x.tensor.shape)), x.tensor


def _matched(x: Placed, axes: Sequence[int]) -> list[int | None]:
    """The position in x of each axis: by id, or else in order, as the axis of a Concat has an id for each size."""
    spare = [position for position, axis in enumerate(x.axes) if axis not in axes]
    wanted = [axis for axis in axes if axis not in x.axes]
    if len(spare) != len(wanted):
        spare = [position for position in spare if x.tensor.shape[position] != 1]
    if spare and len(spare) != len(wanted):
        x.tensor.builder.fail(f"its axis_ids {list(axes)} do not match an operand's, {list(x.axes)}. {FIX}")
    renamed = dict(zip(wanted, spare, strict=False))
    return [x.axes.index(axis) if axis in x.axes else renamed.get(axis) for axis in axes]


def aligned(x: Placed, axes: Sequence[int]) -> Tensor:
    """With these axes, and the size 1 on those that it lacks."""
    return permuted(x.tensor, _matched(x, axes))


def fitted(x: Placed, window: Window) -> Placed:
    """Broadcast to the view's repeats. An axis with the stride 0 holds one element, unless the operands have more."""
    if not window.axes:
        return x
    tensor = aligned(x, window.axes)
    sizes = zip(tensor.shape, window.repeats, window.strides, strict=True)
    shape = [1 if (own, step) == (1, 0) else count for own, count, step in sizes]
    for own, count in zip(tensor.shape, shape, strict=True):
        if own != 1:
            problem = "an operand has the size {left} where its repeat is {right}. Check the shapes of the inputs."
            tensor.builder.require_equal(own, count, problem)
    return Placed(tensor.broadcast(shape), window.axes)


def for_reduction(x: Placed, window: Window) -> tuple[Tensor, list[int], tuple[int, ...]]:
    """The operand, the positions that are reduced, and the result's axes."""
    kept = {axis for axis, count in zip(window.axes, window.distinct, strict=True) if count != 1}
    if not kept <= set(x.axes):
        x.tensor.builder.fail(f"its axis_ids {list(window.axes)} do not match its operand's, {list(x.axes)}. {FIX}")
    return x.tensor, [position for position, axis in enumerate(x.axes) if axis not in kept], x.axes


def _shaped(x: Tensor, window: Window) -> Placed:
    """For an op whose result has axes of its own, in order."""
    if not window.axes:
        return Placed(x, tuple(range(-x.rank, 0)))
    own, wanted = ([size for size in shape if size != 1] for shape in (x.shape, window.repeats))
    x.reshape(own).require_shape(wanted)
    return Placed(x.reshape(window.repeats), window.axes)


def resized(x: Placed, window: Window) -> Placed:
    """Pad and RemovePad change only the strides in a buffer, unless they add zeros or drop elements at the end."""
    if not window.axes:
        return x
    tensor = aligned(x, window.axes)
    after = [count - own for own, count in zip(tensor.shape, window.repeats, strict=True)]
    return Placed(movement.pad(tensor, [0] * tensor.rank, after) if any(after) else tensor, window.axes)


def _changing_axis(whole: Sequence[object], parts: Sequence[Sequence[object]], x: Tensor) -> int:
    axes = {axis for part in parts for axis, size in enumerate(whole) if part[axis] != size}
    if len(axes) != 1:
        x.builder.fail(f"its parts differ from the whole on {len(axes)} axes, but must on one. {FIX}")
    return axes.pop()


def joined(parts: Sequence[Placed], window: Window) -> Placed:
    if len(parts) == 1:
        return fitted(parts[0], window)
    tensors = [aligned(part, window.axes) for part in parts]
    result = concat(tensors, _changing_axis(window.repeats, [x.shape for x in tensors], tensors[0]))
    result.require_shape(window.repeats)
    return Placed(result, window.axes)


def parted(x: Placed, windows: Sequence[Window]) -> list[Placed]:
    if len(windows) == 1:
        return [fitted(x, windows[0])]
    whole = aligned(x, windows[0].axes)
    if any(len(window.axes) != whole.rank for window in windows):
        whole.builder.fail(f"its parts differ in rank. {FIX}")
    axis = _changing_axis(whole.shape, [window.repeats for window in windows], whole)
    parts = movement.split(whole, axis, [window.repeats[axis] for window in windows])
    return [Placed(part, window.axes) for part, window in zip(parts, windows, strict=True)]


def gather(table: Placed, indices: Placed, axis: int, window: Window) -> Placed:
    x = table.tensor
    if not -x.rank <= axis < x.rank:
        x.builder.fail(f"its axis is {axis}, and its first operand has {x.rank} axes. {FIX}")
    return _shaped(x.take(indices.tensor, axis % x.rank), window)


def _matrices(x: Placed, window: Window, other: Placed, transposed: bool) -> Tensor:
    """As they lie in memory. If both operands list all of m, n and k, each lacks one of the three."""
    in_nest = x.tensor.rank > 2 and set(x.axes) == set(other.axes)
    order = list(range(x.tensor.rank))
    if window.axes == x.axes:
        lacked = [p for p, axis in enumerate(x.axes) if axis in other.axes and window.distinct[p] == 1]
        lacked = [p for p in lacked if p >= len(order) - 3 and other.tensor.shape[other.axes.index(x.axes[p])] != 1]
        order = [p for p in window.memory_order if not (in_nest and p in lacked)]
    if len(order) < 2:
        x.tensor.builder.fail(f"an operand has {len(order)} axes, and is no matrix. {FIX}")
    return permuted(x.tensor, [*order[:-2], order[-1], order[-2]] if transposed else order)


def matmul(
    operands: Mapping[str, tuple[Placed, Window]], attributes: Mapping[str, Any], window: Window, dtype: DType
) -> Placed:
    """(x1 - offset_x) @ (x2 - offset_w) + bias. Narrow integers add up in int32."""

    def widened(x: Tensor) -> Tensor:
        return x.cast(DType.I32) if x.dtype.is_integer and x.dtype.bytes < 4 else x

    flags = [bool(attributes.get(f"transpose_{x}") or attributes.get(f"adj_{x}")) for x in ("x1", "x2")]
    a = widened(_matrices(*operands["x1"], operands["x2"][0], flags[0]))
    b = widened(_matrices(*operands["x2"], operands["x1"][0], flags[1]))
    if dtype.bytes > a.dtype.bytes and dtype.is_float == a.dtype.is_float:
        a, b = a.cast(dtype), b.cast(dtype)
    rows = {name: x.tensor.reshape([None]) for name, (x, _) in operands.items() if name in ("bias", "offset_w")}
    a = a - attributes["offset_x"] if attributes.get("offset_x") else a
    result = a @ (b - rows["offset_w"].cast(b.dtype) if "offset_w" in rows else b)
    if "bias" in rows:
        result = result.widened() + rows["bias"].cast(result.widened().dtype)
    return _shaped((result.at_least(0) if attributes.get("has_relu") else result).cast(dtype), window)
