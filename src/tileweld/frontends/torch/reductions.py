"""ATen's reductions, scans, sorts and products. A result with the right elements is reshaped by the importer."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from ...ir import ops
from ...ir.dtypes import DType
from ...ir.sizes import Size, maximum, product
from ..compose import elementwise, movement, scans, sorting, statistics
from ..compose.determinant import determinant
from ..compose.routines import is_at_most
from ..compose.tensor import Tensor
from .checks import checked_indices
from .context import TRANSLATORS, Context, axes_of, axis_of, computed, translates

_LARGEST_DETERMINANT = 32
_LEAST_BATCHED_BLAS = 400  # multiplications in each matrix of a batch, below which eager PyTorch has loops of its own


def _dims(c: Context, x: Tensor, rest: Sequence[Any]) -> list[int]:
    return axes_of(rest[0] if rest and (isinstance(rest[0], int | list | tuple) or rest[0] is None) else None, x.rank)


def _total(reduction: ops.Reduction, c: Context, x: Tensor, *rest: Any) -> Tensor:
    return c.operand(x.cast(c.dtype)).reduce(reduction, _dims(c, x, rest)).reshape(c.shape)


def _truth(reduction: ops.Reduction, c: Context, x: Tensor, *rest: Any) -> Tensor:
    axes = [] if rest and rest[0] in ([], ()) else _dims(c, x, rest)
    return x.cast(DType.BOOL).reduce(reduction, axes).reshape(c.shape)


@translates("mean")
def _mean(c: Context, x: Tensor, *rest: Any) -> Tensor:
    return statistics.mean(c.operand(x), _dims(c, x, rest)).reshape(c.shape)


def _position(c: Context, extreme: ops.Reduction, x: Tensor, dim: int | None) -> Tensor:
    x = c.operand(x, x.dtype)
    x = x.reshape([product(x.shape)]) if dim is None or not x.rank else x
    return statistics.arg_extreme(x, axis_of(dim or 0, x.rank), extreme).reshape(c.shape)


def _extreme(extreme: ops.Reduction, c: Context, x: Tensor, *rest: Any) -> Any:
    if c.overload == "other":
        return c.operand(x).apply(extreme.combine, c.operand(rest[0]))
    return (_total(extreme, c, x, *rest), _position(c, extreme, x, rest[0])) if rest else _total(extreme, c, x)


@translates("var_mean")
def _moments(c: Context, x: Tensor, dims: Any = None, correction: Any = None, keep: bool = False) -> list[Tensor]:
    if c.overload == "default" and not c.node.target.name().startswith("prims"):
        dims, correction = None, dims
    x, axes = c.operand(x), axes_of(dims, x.rank)
    centre = statistics.mean(x, axes)
    count = c.operand(product(x.shape[axis] for axis in axes)) - c.operand(1 if correction is None else correction)
    return [(((x - centre) * (x - centre)).sum(axes) / count.at_least(0)).reshape(c.shape), centre.reshape(c.shape)]


@translates("native_layer_norm")
def _layer_norm(
    c: Context, x: Tensor, shape: Sequence[Size], scale: Tensor | None, shift: Tensor | None, epsilon: Any
) -> list[Tensor]:
    centre, centred, variance = statistics.moments(c.operand(x), range(x.rank - len(shape), x.rank))
    inverse = 1 / elementwise.sqrt(variance + c.operand(epsilon))
    y = centred * inverse if scale is None else centred * inverse * c.operand(scale)
    return [y if shift is None else y + c.operand(shift), centre, inverse]


def _running(reduction: ops.Reduction, c: Context, x: Tensor, dim: int, *_: Any) -> Tensor:
    return scans.scan(reduction, c.operand(x.cast(c.dtype)), dim % x.rank) if x.rank else x


def _sorted(c: Context, x: Tensor, dim: int, descending: bool, k: Size | None = None) -> Sequence[Tensor]:
    return sorting.sort(c.operand(x), dim % x.rank, descending, k) if x.rank else (x, c.tensor(0, DType.I64))


def _running_extreme(extreme: ops.Reduction, c: Context, x: Tensor, dim: int) -> Sequence[Tensor]:
    """With the last place that has it."""
    if not x.rank:
        return x, c.tensor(0, DType.I64)
    x, axis = c.operand(x), dim % x.rank
    values = scans.scan(extreme, x, axis)
    return values, scans.scan(ops.MAXIMUM, (x.equals(values) | x.differs(x)).select(x.positions(axis), 0), axis)


def _by_rank(c: Context, x: Tensor, dim: int | None, rank_of: Callable[[Tensor, int], Tensor]) -> Any:
    """The element, and with a `dim` its index, whose rank a function finds from the sorted ones and their axis."""
    x = c.operand(x).reshape([product(x.shape)]) if dim is None or not x.rank else c.operand(x)
    axis = axis_of(dim or 0, x.rank)
    c.builder.require_at_most(1, x.shape[axis], "it chooses among no elements. Check the shapes.")
    ordered = sorting.sort(x, axis)
    rank, shape = rank_of(ordered[0], axis), [1 if n == axis else size for n, size in enumerate(x.shape)]
    found = [each.gather(shape, lambda *i: [*i[:axis], rank, *i[axis + 1 :]]).reshape(c.shape) for each in ordered]
    return found[0] if dim is None else found


def _median(skips_nan: bool, c: Context, x: Tensor, dim: int | None = None, keep: bool = False) -> Any:
    def rank_of(ordered: Tensor, axis: int) -> Tensor:
        numbers = ordered.equals(ordered).cast(DType.I64).sum([axis])
        middle = (numbers - 1).at_least(0) / 2
        return middle if skips_nan else (numbers < c.tensor(ordered.shape[axis], DType.I64)).select(numbers, middle)

    return _by_rank(c, x, dim, rank_of)


def _end_of_longest_run(ordered: Tensor, axis: int) -> Tensor:
    before = ordered.view(ordered.shape, lambda *i: [*i[:axis], maximum(i[axis] - 1, 0), *i[axis + 1 :]])
    starts = scans.scan(ops.MAXIMUM, ordered.equals(before).select(0, ordered.positions(axis)), axis)
    return statistics.arg_extreme(ordered.positions(axis) - starts, axis, ops.MAXIMUM)


@translates("kthvalue")
def _kth_value(c: Context, x: Tensor, k: Size, dim: int, keep: bool) -> Any:
    c.builder.require_at_most(1, k, "it is asked for element {right}, but counts from 1. Check the inputs.")
    return _by_rank(c, x, dim, lambda *_: c.tensor(k - 1, DType.I64))


@translates("searchsorted")
def _search(c: Context, rows: Tensor, x: Any, narrow: bool, right: bool, side: Any = None, order: Any = None) -> Tensor:
    common = c.promoted(2)
    rows, x = (c.operand(c.tensor(each, common), common) for each in (rows, x))
    if order is not None:
        places = checked_indices(c, order, rows.shape[-1])
        rows = rows.gather(rows.shape, lambda *i: [*i[:-1], places])
    x = x.reshape([product(x.shape)]) if rows.rank == 1 else x
    return sorting.search_sorted(rows, x, not (right or side == "right")).reshape(c.shape)


def _multiply(c: Context, a: Tensor, b: Tensor) -> Tensor:
    return c.operand(a) @ c.operand(b)


def _term(c: Context, x: Tensor, factor: Any, may_skip: Tensor) -> Tensor | None:
    """x times the factor. Where eager PyTorch may skip it for a factor of 0, not even a NaN in x counts."""
    scale = c.operand(factor)
    skipped = may_skip & scale.equals(0)
    if (known := skipped.uniform_value()) is None:
        return skipped.select(0, x * scale)
    return None if known else x if scale.uniform_value() == 1 else x * scale


@translates("addmm", "addmv", "addbmm", "baddbmm")
def _add_product(c: Context, bias: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    """Eager PyTorch's own loops multiply by an alpha of 0, while BLAS skips the product."""
    by_blas = c.tensor(c.dtype in (DType.F32, DType.F64), DType.BOOL)
    if b.rank == 1:
        result = (c.operand(a) * c.operand(b)).sum([1]).squeeze([1])
    elif a.rank > len(c.shape):
        result = _multiply(c, a, b).sum([0]).squeeze([0])
    else:
        result = _multiply(c, a, b)
        if a.rank == 3 and c.operand(alpha).uniform_value() in (0, None):
            by_blas &= c.tensor(product((*a.shape[1:], b.shape[2])), DType.I64) >= _LEAST_BATCHED_BLAS
    terms = _term(c, result, alpha, by_blas), _term(c, c.operand(bias), beta, c.tensor(True, DType.BOOL))
    return reduce(operator.add, [term for term in terms if term] or [c.operand(0)])


@translates("_linalg_det")
def _determinant(c: Context, x: Tensor) -> list[Tensor]:
    if not is_at_most(x.shape[-1], _LARGEST_DETERMINANT) or any(user.args[1] and user.users for user in c.node.users):
        c.unsupported("large matrices or gradients, for which LAPACK serves")
    return [determinant(x), c.tensor(0, x.dtype), c.tensor(0, DType.I32)]


@translates("_cdist_forward")
def _distances(c: Context, a: Tensor, b: Tensor, p: float, mode: Any) -> Tensor:
    gaps = abs(c.operand(a).unsqueeze([a.rank - 1]) - c.operand(b).unsqueeze([b.rank - 2]))
    last = [gaps.rank - 1]
    if p in (0, math.inf):
        return (gaps.max(last).at_least(0) if p else gaps.differs(0).cast(gaps.dtype).sum(last)).reshape(c.shape)
    return statistics.norm(gaps, last, p).reshape(c.shape)


TRANSLATORS.update(
    {
        **dict.fromkeys(("sum", "prims.sum"), partial(_total, ops.SUM)),
        **dict.fromkeys(("prod", "prims.prod"), partial(_total, ops.PRODUCT)),
        **dict.fromkeys(("var", "prims.var"), lambda *arguments: _moments(*arguments)[0]),
        **dict.fromkeys(("mm", "bmm"), _multiply),
        "amax": partial(_total, ops.MAXIMUM),
        "amin": partial(_total, ops.MINIMUM),
        "max": partial(_extreme, ops.MAXIMUM),
        "min": partial(_extreme, ops.MINIMUM),
        "any": partial(_truth, ops.ANY),
        "all": partial(_truth, ops.EVERY),
        "argmax": lambda c, x, dim, keep: _position(c, ops.MAXIMUM, x, dim),
        "argmin": lambda c, x, dim, keep: _position(c, ops.MINIMUM, x, dim),
        "cumsum": partial(_running, ops.SUM),
        "cumprod": partial(_running, ops.PRODUCT),
        "cummax": partial(_running_extreme, ops.MAXIMUM),
        "cummin": partial(_running_extreme, ops.MINIMUM),
        "median": partial(_median, False),
        "nanmedian": partial(_median, True),
        "mode": lambda c, x, dim, keep: _by_rank(c, x, dim, _end_of_longest_run),
        "bucketize": lambda c, x, rows, narrow, right: _search(c, rows, x, narrow, right),
        "logcumsumexp": lambda c, x, dim: scans.log_cumsum_exp(x, dim % x.rank) if x.rank else x,
        "sort": lambda c, x, *rest: _sorted(c, x, *rest[-2:]),
        "topk": lambda c, x, k, dim, largest, ordered: _sorted(c, x, dim, largest, k),
        "_softmax": lambda c, x, dim, _: statistics.softmax(c.operand(x), axes_of(dim, x.rank)),
        "_log_softmax": lambda c, x, dim, _: statistics.log_softmax(c.operand(x), axes_of(dim, x.rank)),
    }
)


# Attention


def _per_query_head(x: Tensor, query: Tensor) -> Tensor:
    heads = query.shape[1]
    return x.widened() if x.shape[1] == heads else movement.repeat_each(x.widened(), 1, heads // x.shape[1], heads)


def _swapped(x: Tensor) -> Tensor:
    return x.transpose([0, 1, 3, 2])


def _scores(c: Context, q: Tensor, k: Tensor, causal: bool, mask: Tensor | None, scale: Any) -> tuple[Tensor, Tensor]:
    factor = 1 / elementwise.sqrt(c.operand(q.shape[-1])) if scale is None else c.operand(scale)
    scores = (q.widened() @ _swapped(_per_query_head(k, q))) * factor
    scores = scores if mask is None else scores + mask.cast(computed(c.dtype))
    return (scores.positions(3) <= scores.positions(2)).select(scores, -math.inf) if causal else scores, factor


@translates("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    c: Context,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float,
    causal: bool,
    mask: Tensor | None,
    scale: Any,
    rounds_weights: bool = False,
) -> list[Tensor]:
    """A row that is wholly masked gives zeros. Weights that are rounded to a half type suit the matrix unit."""
    if dropout:
        c.unsupported("dropout inside it")
    scores, _ = _scores(c, q, k, causal, mask, scale)
    peak = scores.max([3])
    peak = peak.equals(-math.inf).select(0, peak)
    weights = (scores - peak).apply(ops.EXP_NONPOSITIVE if scores.dtype is DType.F32 else ops.EXP)
    total = weights.sum([3])
    total = total.equals(0).select(1, total)
    weights = (weights * (1 / total)).cast(v.dtype if rounds_weights else weights.dtype).widened()
    return [weights @ _per_query_head(v, q), (elementwise.log(total) + peak).squeeze([3])]


@translates("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    c: Context,
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    log_total: Tensor,
    dropout: float,
    causal: bool,
    mask: Tensor | None,
    scale: Any,
) -> list[Tensor]:
    (scores, factor), grad = _scores(c, q, k, causal, mask, scale), grad.widened()
    weights = elementwise.exp(scores - log_total.unsqueeze([3]))
    by_score = weights * (grad @ _swapped(_per_query_head(v, q)) - (grad * out.widened()).sum([3])) * factor

    def per_key_head(x: Tensor) -> Tensor:
        return x.reshape([x.shape[0], k.shape[1], q.shape[1] // k.shape[1], *x.shape[2:]]).sum([2]).squeeze([2])

    return [
        by_score @ _per_query_head(k, q),
        per_key_head(_swapped(by_score) @ q.widened()),
        per_key_head(_swapped(weights) @ grad),
    ]
