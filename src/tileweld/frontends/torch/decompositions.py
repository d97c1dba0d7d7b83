"""The ops that PyTorch itself rewrites before we see them: all but Core ATen's, and some of those."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from .checks import ALL_BUT_SIGN, OUT_OF_RANGE, overflows, require_in_trace
from .corrections import CORRECTED
from .importer import TRANSLATORS, name_of
from .rewrites import REWRITES

_FURTHER = (
    *("_native_batch_norm_legit", "_native_batch_norm_legit_functional", "_native_batch_norm_legit_no_training"),
    *("_batch_norm_with_update", "_batch_norm_with_update_functional", "_batch_norm_no_update", "batch_norm_backward"),
    *("native_batch_norm", "native_group_norm", "upsample_bicubic2d"),
    *("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"),
    *("_upsample_nearest_exact1d", "_upsample_nearest_exact2d", "_upsample_nearest_exact3d", "dist", "aminmax"),
    *("upsample_nearest2d_backward", "reflection_pad1d_backward", "reflection_pad2d_backward", "empty_like", "norm"),
    *("linalg_vector_norm", "logaddexp2", "lerp", "permute_copy", "narrow_copy", "view_copy", "unbind_copy"),
    *("as_strided_copy", "new_empty_strided"),
)


# PyTorch's decompositions leave out checks of the data that its kernels make. Each of these puts one back.


def _without_negative_indices(rewrite: Any, x: Any, dim: int, index: torch.Tensor, *rest: Any, **keywords: Any) -> Any:
    return rewrite(x, dim, torch.bitwise_and(index.long(), ALL_BUT_SIGN), *rest, **keywords)


def _of_probabilities(rewrite: Any, x: torch.Tensor, target: torch.Tensor, *rest: Any, **keywords: Any) -> Any:
    inside = (x >= 0) & (x <= 1) & (target >= 0) & (target <= 1)
    require_in_trace(inside, "an input or a target is not between 0 and 1")
    return rewrite(x, target, *rest, **keywords)


def _within_planes(rewrite: Any, x: Any, indices: torch.Tensor, plane: Sequence[int], *rest: Any) -> Any:
    require_in_trace((indices >= 0) & (indices < math.prod(plane)), f"an index of a maximum {OUT_OF_RANGE}")
    return rewrite(x, indices, plane, *rest)


def _from_either_end(rewrite: Any, x: torch.Tensor, dim: int, index: torch.Tensor, value: Any, **keywords: Any) -> Any:
    """For `index_fill`, which takes negative indices but is decomposed to `index_copy`, which does not."""
    extent = x.shape[dim] if x.dim() else 1
    return rewrite(x, dim, torch.where((index < 0) & (index >= -extent), index + extent, index), value, **keywords)


def _with_fitting_value(rewrite: Any, x: torch.Tensor, mask: torch.Tensor, value: Any) -> Any:
    if overflows(value, x.dtype):
        return NotImplemented  # the op stays, and runs in eager PyTorch
    if isinstance(value, torch.Tensor) and x.is_floating_point() and not value.is_complex() and value.dtype != x.dtype:
        size = value.double().abs()
        require_in_trace(
            (size <= torch.finfo(x.dtype).max) | ~size.isfinite(), f"the value to fill with overflows {x.dtype}"
        )
    return rewrite(x, mask, value)


_CHECKED: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("index_add", "index_copy"), _without_negative_indices),
    **dict.fromkeys(("max_unpool2d", "max_unpool3d"), _within_planes),
    "binary_cross_entropy": _of_probabilities,
    "masked_fill": _with_fitting_value,
    "index_fill": _from_either_end,
}


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    further = get_decompositions([getattr(torch.ops.aten, name) for name in _FURTHER])
    table = {**core_aten_decompositions(), **further, **REWRITES, **CORRECTED}
    table |= {op: partial(_CHECKED[name_of(op)], rewrite) for op, rewrite in table.items() if name_of(op) in _CHECKED}
    return {op: rewrite for op, rewrite in table.items() if name_of(op) not in TRANSLATORS}
