"""Decompositions in the place of those of PyTorch's that give other results than its eager kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import product
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import get_computation_dtype, suggest_memory_format

from .checks import OUT_OF_RANGE, require_in_trace

aten = torch.ops.aten


def _linear(x: torch.Tensor, lengths: Sequence[Any], align_corners: bool, *scales: float | None) -> torch.Tensor:
    """Weighs both neighbours. PyTorch's `a + (b - a) * t` makes NaN of an infinite `a`, and of an infinite gradient."""
    count, extents = len(lengths), x.shape[2:]
    dtype = get_computation_dtype(x.dtype) if x.is_floating_point() else torch.float32
    taps, fractions = [], []
    for axis, (extent, length, scale) in enumerate(zip(extents, lengths, (*scales, *[None] * count), strict=False)):
        index = torch.arange(length, device=x.device).view(length, *[1] * (count - 1 - axis))
        if extent == length:  # whatever the scale, eager takes the element itself for both neighbours
            taps.append((index, index))
            fractions.append(torch.zeros_like(index, dtype=dtype))
            continue
        if align_corners:
            place = index.to(dtype) * ((extent - 1.0) / (length - 1.0) if length > 1 else 0)
        else:
            place = ((index.to(dtype) + 0.5) * (1.0 / scale if scale else extent / length) - 0.5).clamp(min=0)
        first = place.to(torch.int64).clamp(max=extent - 1)
        taps.append((first, (first + 1).clamp(max=extent - 1)))
        fractions.append((place - first).clamp(0, 1))
    wide = x.to(dtype)
    values = [aten._unsafe_index(wide, [None, None, *corner]) for corner in product(*taps)]
    for t in reversed(fractions):
        values = [a * (1 - t) + b * t for a, b in zip(values[::2], values[1::2], strict=True)]
    y = values[0] if x.is_floating_point() else values[0].round()
    return y.to(x.dtype).contiguous(memory_format=suggest_memory_format(x))


def _linear_by_factors(x: torch.Tensor, lengths: Any, align_corners: bool, factors: Any) -> torch.Tensor:
    return _linear(x, upsample_compute_output_size(x.size(), lengths, factors), align_corners, *factors or ())


def _multilabel_margin_loss(x: torch.Tensor, target: torch.Tensor, reduction: int) -> tuple[torch.Tensor, torch.Tensor]:
    """PyTorch's counts each place from the first -1 on as a label 0."""
    torch._check(
        x.dim() <= 2 and target.shape == x.shape and (not x.dim() or x.shape[-1] != 0),
        lambda: f"expected a non-empty vector or matrix and a target of its shape, but got {x.shape}, {target.shape}",
    )
    scores, labels = torch.atleast_2d(x.to(get_computation_dtype(x.dtype))), torch.atleast_2d(target)
    count = scores.shape[1]
    require_in_trace((labels >= -1) & (labels < count), f"a target {OUT_OF_RANGE}")
    classes = torch.arange(count, device=x.device)
    counts = classes < torch.where(labels < 0, classes, count).amin(1, keepdim=True)
    is_target = (torch.where(counts, labels, -1)[:, :, None] == classes).any(1)
    margins = 1 - scores.gather(1, torch.where(counts, labels, 0))[:, :, None] + scores[:, None, :]
    losses = torch.where(counts[:, :, None] & ~is_target[:, None, :] & (margins > 0), margins, 0).sum((1, 2)) / count
    loss = losses.mean() if reduction == 1 else losses.sum() if reduction == 2 or x.dim() < 2 else losses
    return loss.to(x.dtype), is_target.to(x.dtype).reshape(target.shape)


_LINEAR = aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d
CORRECTED: dict[Any, Callable[..., Any]] = {
    **{op.default: _linear for op in _LINEAR},
    **{op.vec: _linear_by_factors for op in _LINEAR},
    aten.multilabel_margin_loss_forward.default: _multilabel_margin_loss,
}


@contextmanager
def corrected_kernels() -> Iterator[None]:
    """PyTorch applies these ops' decompositions ahead of a backend's table, as kernels of its Python dispatcher.

    Eager calls do not use that dispatcher, and Dynamo traces one graph at a time.
    """
    with ExitStack() as stack:
        for op, corrected in CORRECTED.items():
            for key in op.py_kernels.keys() & {DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd}:
                stack.callback(_set_kernel, op, key, op.py_kernels[key])
                _set_kernel(op, key, corrected)
        yield


def _set_kernel(op: Any, key: DispatchKey, kernel: Callable[..., Any]) -> None:
    op.py_kernels[key] = kernel
    op._dispatch_cache.clear()
