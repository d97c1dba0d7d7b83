"""Decompositions of our own, for ops that PyTorch has none for."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch._prims_common import get_computation_dtype

from .checks import require_in_trace

aten = torch.ops.aten


# The ops on lists of tensors


def _weighed(combine: Any, x: torch.Tensor, a: torch.Tensor, b: torch.Tensor, value: Any = 1) -> Any:
    if isinstance(value, torch.Tensor):
        return x + (value * a * b if combine is torch.addcmul else value * a / b)
    return combine(x, a, b, value=value)


def _sum_of_powers(x: torch.Tensor, ord: float = 2, dtype: torch.dtype | None = None) -> torch.Tensor:
    return x.to(get_computation_dtype(dtype or x.dtype)).abs().pow(ord).sum().to(dtype or x.dtype)


_ON_ONE_TENSOR: dict[str, Callable[..., Any]] = {
    "addcdiv": partial(_weighed, torch.addcdiv),
    "addcmul": partial(_weighed, torch.addcmul),
    "copy": aten.copy,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
    "powsum": _sum_of_powers,
    "zero": torch.zeros_like,
}


def _for_each(name: str, *arguments: Any, **keywords: Any) -> list[Any]:
    count = len(next(x for x in arguments if isinstance(x, Sequence)))
    if name in ("addcdiv", "addcmul") and isinstance(arguments[-1], torch.Tensor):  # with a number for each
        arguments = (*arguments[:-1], arguments[-1].unbind())
    rows = zip(*(x if isinstance(x, Sequence) else [x] * count for x in arguments), strict=True)
    return [(_ON_ONE_TENSOR.get(name) or getattr(torch, name))(*row, **keywords) for row in rows]


def _on_lists() -> Iterator[tuple[Any, Callable[..., Any]]]:
    """Functionalisation has replaced the overloads that write."""
    for schema in torch._C._jit_get_all_schemas():
        name = schema.name.removeprefix("aten::_foreach_")
        if name != schema.name and not schema.is_mutable and (name in _ON_ONE_TENSOR or hasattr(torch, name)):
            packet = getattr(aten, f"_foreach_{name}")
            yield getattr(packet, schema.overload_name or "default"), partial(_for_each, name)


# Indexing


def _index_reduce(x: Any, dim: int, index: Any, source: Any, reduce: str, *, include_self: bool = True) -> Any:
    spread = index.long().reshape([-1 if axis == dim % source.dim() else 1 for axis in range(source.dim())])
    return x.scatter_reduce(dim, spread.expand(source.shape), source, reduce, include_self=include_self)


def _put(x: torch.Tensor, index: torch.Tensor, source: torch.Tensor, accumulate: bool = False) -> torch.Tensor:
    flat = x.reshape(-1).index_put([index.reshape(-1)], source.reshape(-1), accumulate)
    return aten.copy(x, flat.reshape(x.shape))  # with its strides


def _diagonal_scatter(x: torch.Tensor, new: torch.Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Any:
    places = torch.arange(x.numel(), device=x.device).view(x.shape).diagonal(offset, first, second)
    return _put(x, places, new.to(x.dtype))


def _nonzero_static(x: torch.Tensor, *, size: int, fill_value: int = -1) -> torch.Tensor:
    if not x.dim() or not x.numel():
        return x.new_full((size, x.dim()), fill_value, dtype=torch.int64)
    places = torch.searchsorted((x.reshape(-1) != 0).cumsum(0), torch.arange(1, size + 1, device=x.device))
    indices = [places // math.prod(x.shape[axis + 1 :]) % extent for axis, extent in enumerate(x.shape)]
    return torch.where(places[:, None] < x.numel(), torch.stack(indices, 1), fill_value)


def _renormalise(table: torch.Tensor, indices: torch.Tensor, most: float, order: float) -> torch.Tensor:
    rows = table[(indices := indices.reshape(-1))]
    norms = torch.linalg.vector_norm(rows, order, 1, keepdim=True)
    return table.index_put([indices], torch.where(norms > most, rows * (most / (norms + 1e-7)), rows))


def _bags(
    table: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: torch.Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> tuple[torch.Tensor, ...]:
    """The other results are for a backward pass, which this op does not have."""
    count, length, wide = len(offsets) - has_last_offset, len(indices), get_computation_dtype(table.dtype)
    require_in_trace((offsets[:1] == 0) & (offsets[-1:] <= length), "the offsets do not start at 0, or pass the end")
    bags = torch.searchsorted(offsets, torch.arange(length, device=table.device), right=True) - 1
    bags = torch.where((indices == padding) | (bags < 0), count, bags)  # a spare one takes what does not count
    rows = table.index_select(0, indices).to(wide)
    rows, sums = rows if weights is None else rows * weights[:, None], rows.new_zeros(count + 1, table.shape[1])
    how = ("sum", "mean", "amax")[mode]
    result = sums.scatter_reduce(0, bags[:, None].expand(rows.shape), rows, how, include_self=how == "sum")
    return result[:count].to(table.dtype), *(offsets.new_zeros(0) for _ in range(3))


# Others


def _trilinear(*arguments: Any) -> torch.Tensor:
    operands, expanded, summed = arguments[:3], arguments[3:6], arguments[6]
    rank = operands[0].dim() + len(expanded[0])

    def without(axes: Sequence[int]) -> str:
        return "".join(chr(ord("a") + axis) for axis in range(rank) if axis not in {n % rank for n in axes})

    return torch.einsum(f"{','.join(map(without, expanded))}->{without(summed)}", *operands).contiguous()


def _histogram(x: torch.Tensor, bins: int = 100, low: Any = 0, high: Any = 0) -> Any:
    if not x.numel() or x.dtype not in (torch.float32, torch.float64) or not -math.inf < low <= high < math.inf:
        return NotImplemented
    x = x.reshape(-1)
    low, high = x.aminmax() if low == high else (x.new_full((), low), x.new_full((), high))
    require_in_trace(low.isfinite() & high.isfinite(), "the range of a histogram is not finite")
    low, high = low - (spare := (low == high).to(x.dtype)), high + spare
    inside = (x >= low) & (x <= high)
    places = torch.where(inside, (x - low) * bins / (high - low), 0).long().clamp(0, bins - 1)
    return places.new_zeros(bins).scatter_add(0, places, inside.long()).to(x.dtype)


def _adaptive_max_pool(count: int, x: torch.Tensor, lengths: Sequence[int]) -> Any:
    """Each window is gathered at the longest one's size, with its last elements repeated."""
    lengths, extents = [*lengths] * (count // len(lengths)), x.shape[-count:]
    if not all(type(size) is int and size for size in (*lengths, *extents)):
        return NotImplemented
    places = x.new_zeros((), dtype=torch.int64)
    for axis, (extent, length) in enumerate(zip(extents, lengths, strict=True)):
        widest = max(-(-(n + 1) * extent // length) - n * extent // length for n in range(length))
        at = torch.arange(length, device=x.device).view(-1, *[1] * (2 * count - 1 - axis))
        taps = torch.arange(widest, device=x.device).view(-1, *[1] * (count - 1 - axis))
        places = places * extent + torch.minimum(at * extent // length + taps, ((at + 1) * extent - 1) // length)
    places = places.flatten(count)
    windows = x.flatten(-count)[..., places]
    peaks = windows.amax(-1, keepdim=True)
    first = torch.where(windows == peaks, places, math.prod(extents)).amin(-1)
    last_nan = torch.where(windows.isnan(), places, -1).amax(-1)
    return peaks.squeeze(-1), torch.where(last_nan < 0, first, last_nan)


def _adaptive_max_pool_backward(count: int, grad: torch.Tensor, x: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    sums = x.new_zeros(x.flatten(-count).shape).scatter_add(-1, places.flatten(-count), grad.flatten(-count))
    return sums.reshape(x.shape)


REWRITES: dict[Any, Callable[..., Any]] = {
    **dict(_on_lists()),
    aten._embedding_bag_forward_only.default: _bags,
    aten._trilinear.default: _trilinear,
    aten.adaptive_max_pool2d.default: partial(_adaptive_max_pool, 2),
    aten.adaptive_max_pool3d.default: partial(_adaptive_max_pool, 3),
    aten.adaptive_max_pool2d_backward.default: partial(_adaptive_max_pool_backward, 2),
    aten.adaptive_max_pool3d_backward.default: partial(_adaptive_max_pool_backward, 3),
    aten.diagonal_scatter.default: _diagonal_scatter,
    aten.embedding_renorm.default: _renormalise,
    aten.histc.default: _histogram,
    aten.index_reduce.default: _index_reduce,
    aten.nonzero_static.default: _nonzero_static,
    aten.put.default: _put,
}
