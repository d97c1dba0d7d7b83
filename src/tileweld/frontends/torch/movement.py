"""ATen's views, and its other ops that move elements."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from ...ir import ops
from ...ir.dtypes import DType
from ...ir.sizes import LARGEST, Size, maximum, minimum, product, total
from ..compose import binary, indexing, masks, movement, scans, scatter
from ..compose.indexing import Range
from ..compose.tensor import Tensor, concat
from .checks import checked_indices
from .context import TRANSLATORS, Context, axes_of, axis_of, translates

_REDUCTIONS = {
    "sum": ops.SUM,
    "add": ops.SUM,
    "mean": ops.SUM,
    "prod": ops.PRODUCT,
    "multiply": ops.PRODUCT,
    "amax": ops.MAXIMUM,
    "amin": ops.MINIMUM,
}


@translates(
    "view", "_unsafe_view", "reshape", "squeeze", "unsqueeze", "prims.collapse_view", "prims.split_dim", "prims.squeeze"
)
def _reshape(c: Context, x: Tensor, *_: Any) -> Tensor:
    if c.overload == "dtype":
        c.unsupported("a view as another type")
    return x.reshape(c.shape)


TRANSLATORS["expand"] = lambda c, x, *_: x
TRANSLATORS["permute"] = lambda c, x, dims: x.transpose([dim % x.rank for dim in dims])
TRANSLATORS["repeat"] = lambda c, x, counts: movement.tile(x.unsqueeze(range(len(counts) - x.rank)), counts)
TRANSLATORS["prims.broadcast_in_dim"] = lambda c, x, shape, dims: x.unsqueeze(
    [n for n in range(len(shape)) if n not in dims]
)


def _start(index: Size | None, extent: Size) -> Size:
    index = maximum(minimum(index or 0, LARGEST), -LARGEST)
    return minimum(maximum(index + movement.is_negative(index) * extent, 0), extent)


def _on_axis(x: Tensor, dim: int, entry: Range) -> list[Range]:
    return [entry if axis == dim % x.rank else Range(0, extent) for axis, extent in enumerate(x.shape)]


def _chosen(x: Tensor, dim: int, index: Size) -> list[Range]:
    x.builder.require_at_most(maximum(index + 1, -index), x.shape[dim], "its index is out of range. Check the shapes.")
    return _on_axis(x, dim, Range(index + movement.is_negative(index) * x.shape[dim], 1, dropped=True))


@translates("slice")
def _slice(c: Context, x: Tensor, dim: int, start: Size | None, end: Any, step: Size) -> Tensor:
    return x.slice(dim % x.rank, _start(start, x.shape[dim]), c.shape[dim], *c.fixed([step]))


@translates("slice_scatter")
def _slice_scatter(c: Context, x: Tensor, new: Tensor, dim: int, start: Size | None, end: Any, step: Size) -> Tensor:
    (stride,) = c.fixed([step])
    return indexing.write(
        x, _on_axis(x, dim, Range(_start(start, x.shape[dim]), new.shape[dim], stride)), new.cast(x.dtype)
    )


TRANSLATORS["select"] = lambda c, x, dim, index: indexing.read(x, _chosen(x, dim, index))
TRANSLATORS["select_scatter"] = lambda c, x, new, dim, index: indexing.write(
    x, _chosen(x, dim, index), new.cast(x.dtype)
)


@translates("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
def _split(c: Context, x: Tensor, sizes: Any, dim: int) -> list[Tensor]:
    lengths = [c.shape_of(result)[dim] for result in c.results]
    return [
        x.slice(dim % x.rank, start, length)
        for start, length in zip(accumulate(lengths, initial=0), lengths, strict=False)
    ]


@translates("cat")
def _cat(c: Context, parts: Sequence[Tensor], dim: int) -> Tensor:
    kept = [x.cast(c.dtype) for x in parts if x.rank == len(c.shape)]  # an empty vector goes with any rank
    return concat(kept, dim % len(c.shape))


@translates("flip", "prims.rev")
def _flip(c: Context, x: Tensor, dims: Sequence[int]) -> Tensor:
    axes = axes_of(dims, x.rank) if dims else []
    return x.view(
        x.shape, lambda *i: [n - 1 - j if a in axes else j for a, (j, n) in enumerate(zip(i, x.shape, strict=True))]
    )


@translates("roll")
def _roll(c: Context, x: Tensor, shifts: Sequence[Size], dims: Sequence[int]) -> Tensor:
    if not dims or not x.rank:
        return movement.roll(x.reshape([product(x.shape)]), 0, shifts[0]).reshape(c.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        x = movement.roll(x, dim % x.rank, shift)
    return x


@translates("diagonal")
def _diagonal(c: Context, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    def index(*i: Size) -> list[Size]:
        rest, places = iter(i), {first % x.rank: i[-1] + max(-offset, 0), second % x.rank: i[-1] + max(offset, 0)}
        return [places[axis] if axis in places else next(rest) for axis in range(x.rank)]

    return x.view(c.shape, index)


@translates("unfold")
def _unfold(c: Context, x: Tensor, dim: int, size: Size, step: Size) -> Tensor:
    axis = axis_of(dim, x.rank)
    return x.view(c.shape, lambda *i: [j * step + i[-1] if n == axis else j for n, j in enumerate(i[:-1])])


@translates("as_strided")
def _as_strided(c: Context, x: Tensor, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None) -> Tensor:
    return c.importer.restrided(c.node.args[0], shape, strides, offset)  # type: ignore[no-any-return]


@translates("as_strided_scatter")
def _strided_scatter(c: Context, x: Tensor, new: Tensor, shape: Any, strides: Sequence[Size], offset: Any) -> Tensor:
    example = c.examples[0]
    if not example.is_contiguous() or c.sizes.code(example.storage_offset()) != "0":
        c.unsupported("a tensor that is a view")
    places = c.builder.iota(shape, lambda *i: (offset or 0) + total(j * n for j, n in zip(i, strides, strict=True)))
    return scatter.scatter_flat(x, x.wrap(places), new.cast(x.dtype))


@translates("constant_pad_nd")
def _pad(c: Context, x: Tensor, amounts: Sequence[Size], value: Any) -> Tensor:
    spare: list[Size] = [0] * (x.rank - len(amounts) // 2)
    return movement.pad(x, [*spare, *amounts[::2][::-1]], [*spare, *amounts[1::2][::-1]], c.tensor(value, x.dtype))


def _pad_from_inside(mode: str, c: Context, x: Tensor, amounts: Sequence[Size]) -> Tensor:
    """PyTorch takes the borders from the whole axis, and crops afterwards."""
    for back, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
        padded = movement.pad_from_inside(x, x.rank - back, maximum(before, 0), maximum(after, 0), mode)
        x = padded.slice(x.rank - back, maximum(-before, 0), c.shape[-back])
    return x


for _name, _mode in ("reflection", "reflect"), ("replication", "edge"):
    TRANSLATORS.update({f"{_name}_pad{rank}d": partial(_pad_from_inside, _mode) for rank in (1, 2, 3)})


@translates("index_select")
def _index_select(c: Context, x: Tensor, dim: int, indices: Tensor) -> Tensor:
    x, axis = _vector(x), axis_of(dim, x.rank)
    return x.take(checked_indices(c, _vector(indices), x.shape[axis]), axis).reshape(c.shape)


TRANSLATORS["embedding"] = lambda c, table, indices, *_: table.take(checked_indices(c, indices, table.shape[0]), 0)


@translates("embedding_dense_backward")
def _embedding_backward(
    c: Context, grad: Tensor, indices: Tensor, rows: Size, padding: Size, by_frequency: bool
) -> Tensor:
    places = indices.cast(DType.I64).unsqueeze([indices.rank])

    def sums(x: Tensor) -> Tensor:
        return scatter.scatter_slices(x.constant(0).broadcast([rows, x.shape[-1]]), places, x, ops.SUM)

    total = sums(places.equals(c.tensor(padding, DType.I64)).select(0, grad.widened()))
    return total / sums(total.constant(1).broadcast(places.shape)).at_least(1) if by_frequency else total


def _vector(x: Tensor) -> Tensor:
    return x if x.rank else x.reshape([1])


@translates("gather")
def _gather(c: Context, x: Tensor, dim: int, indices: Tensor, sparse: bool) -> Tensor:
    if 0 in indices.shape:  # then PyTorch allows any rank
        return c.tensor(0, c.dtype)
    x, axis = _vector(x), axis_of(dim, x.rank)
    indices = checked_indices(c, _vector(indices), x.shape[axis])
    return x.gather(indices.shape, lambda *i: [*i[:axis], indices, *i[axis + 1 :]]).reshape(c.shape)


def _entries(c: Context, x: Tensor, indices: Sequence[Tensor | None]) -> tuple[list[indexing.Entry], bool]:
    if any(i is not None and i.dtype in (DType.BOOL, DType.U8) for i in indices):
        c.unsupported("this use of a mask")
    places = [n for n, index in enumerate(indices) if index is not None]
    padded = [*indices, *[None] * (x.rank - len(indices))]
    entries: list[indexing.Entry] = [i or Range(0, extent) for i, extent in zip(padded, x.shape, strict=True)]
    return entries, not places or places[-1] - places[0] == len(places) - 1


TRANSLATORS["_unsafe_index"] = lambda c, x, indices: indexing.read(x, *_entries(c, x, indices))


@translates("index")
def _index(c: Context, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    entries, adjacent = _entries(c, x, indices)
    for entry, extent in zip(entries, x.shape, strict=True):
        if isinstance(entry, Tensor):
            checked_indices(c, entry, extent, wraps=True)
    return indexing.read(x, entries, adjacent)


@translates("index_put", "_unsafe_index_put")
def _index_put(c: Context, x: Tensor, indices: Sequence[Tensor | None], new: Tensor, adds: bool) -> Tensor:
    new, reduction, given = new.cast(x.dtype), ops.SUM if adds else None, [i for i in indices if i is not None]
    if len(indices) == len(given) == 1 and given[0].dtype is DType.BOOL and not new.rank:
        return (
            given[0]
            .unsqueeze(range(given[0].rank, x.rank))
            .select(c.operand(x) + c.operand(new) if adds else c.operand(new), c.operand(x))
        )
    expanded: list[Tensor | None] = []
    for index in indices:
        if index is not None and index.dtype is DType.BOOL and index.rank:
            expanded += (masks.nonzero(index).slice(0, row, 1).squeeze([0]) for row in range(index.rank))
        else:
            expanded.append(index)
    return indexing.scattered(x, *_entries(c, x, expanded), new, reduction)


@translates("scatter")
def _scatter(c: Context, x: Tensor, dim: int, indices: Tensor, new: Any, how: str | None = None) -> Tensor:
    if 0 in indices.shape:
        return x
    x, indices, new = _vector(x), _vector(indices), c.tensor(new, x.dtype)
    new = new.view(indices.shape, lambda *i: i[: new.rank])
    reduction = _REDUCTIONS[how] if how else None
    return scatter.scatter_elements(x, indices, new, axis_of(dim, x.rank), reduction, wraps=False).reshape(c.shape)


TRANSLATORS["scatter_add"] = lambda c, *arguments: _scatter(c, *arguments, "sum")  # type: ignore[call-arg]


@translates("scatter_reduce")
def _scatter_reduce(c: Context, x: Tensor, dim: int, indices: Tensor, new: Tensor, how: str, with_self: bool) -> Tensor:
    start = x if with_self else _scatter(c, x, dim, indices, _REDUCTIONS[how].identity(x.dtype))
    total = _scatter(c, start, dim, indices, new, how)
    if how != "mean":
        return total
    counts = _scatter(c, c.tensor(int(with_self), DType.I64).broadcast(x.shape), dim, indices, 1, "sum")
    total, counts = c.operand(total), c.operand(counts.at_least(1))
    return total / counts if x.dtype.is_float else binary.floor_divide(total, counts)


@translates("masked_scatter")
def _masked_scatter(c: Context, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    flags, supply = mask.broadcast(c.shape).reshape([product(c.shape)]), source.reshape([product(source.shape)])
    places = scans.scan(ops.SUM, flags.cast(DType.I64), 0)
    taken = movement.pad(supply, [1], [0]).take(checked_indices(c, flags.select(places, 0), supply.shape[0] + 1), 0)
    return mask.select(taken.reshape(c.shape), x)
