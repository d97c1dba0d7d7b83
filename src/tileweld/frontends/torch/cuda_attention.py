"""The three ops that `scaled_dot_product_attention` becomes on CUDA tensors.

One that needs a gradient stays PyTorch's: its backward reads results whose layout only its own kernels know.
"""

from __future__ import annotations

from typing import Any

from ..compose.tensor import Tensor
from .context import TRANSLATORS, Context, translates
from .reductions import attention


def _first_result(
    c: Context, q: Tensor, k: Tensor, v: Tensor, dropout: float, causal: bool, bias: Tensor | None, scale: Any
) -> list[Tensor | None]:
    if any(user.args[1] and user.users for user in c.node.users):
        c.unsupported("its gradient")
    return [attention(c, q, k, v, dropout, causal, bias, scale, rounds_weights=True)[0], *[None] * (len(c.results) - 1)]


@translates("_scaled_dot_product_flash_attention")
def _flash(c: Context, q: Tensor, k: Tensor, v: Tensor, dropout: float, causal: bool, _: bool, scale: Any) -> Any:
    if causal and q.shape[2] != k.shape[2]:  # it would align the mask at the last key, unlike the others
        c.unsupported("a causal mask that is not square")
    return _first_result(c, q, k, v, dropout, causal, None, scale)


def _with_bias(c: Context, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    _, dropout, causal, *_, scale = rest
    return _first_result(c, q, k, v, dropout, causal, bias, scale)


TRANSLATORS.update({f"_scaled_dot_product_{kind}_attention": _with_bias for kind in ("efficient", "cudnn")})
