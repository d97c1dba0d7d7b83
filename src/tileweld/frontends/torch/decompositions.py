"""The ops that PyTorch itself rewrites before we see them: all but Core ATen's, and some of those."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from .importer import TRANSLATORS, name_of

_FURTHER = (
    *("_native_batch_norm_legit", "_native_batch_norm_legit_functional", "_native_batch_norm_legit_no_training"),
    *("_batch_norm_with_update", "_batch_norm_with_update_functional", "_batch_norm_no_update", "batch_norm_backward"),
    *("native_batch_norm", "native_group_norm", "grid_sampler_2d", "upsample_bicubic2d", "upsample_linear1d"),
    *("upsample_bilinear2d", "upsample_trilinear3d", "upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"),
    *(
        "_upsample_nearest_exact1d",
        "_upsample_nearest_exact2d",
        "_upsample_nearest_exact3d",
        "addmv",
        "dist",
        "aminmax",
    ),
    *("upsample_nearest2d_backward", "reflection_pad1d_backward", "reflection_pad2d_backward", "empty_like", "norm"),
    *("linalg_vector_norm", "logaddexp2", "lerp", "permute_copy", "narrow_copy"),
)


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    further = get_decompositions([getattr(torch.ops.aten, name) for name in _FURTHER])
    table = {**core_aten_decompositions(), **further}
    return {op: rewrite for op, rewrite in table.items() if name_of(op) not in TRANSLATORS}
