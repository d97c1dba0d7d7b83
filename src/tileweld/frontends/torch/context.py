"""What a translator sees of one ATen node besides its arguments: the types and the shapes that PyTorch gives it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from ...errors import UnsupportedError
from ...ir.build.builder import Builder
from ...ir.dtypes import HALVES, DType
from ...ir.graph import Shape
from ...ir.sizes import Expr, Size
from ..compose.tensor import Tensor
from .sizes import Sizes

DTYPES = {getattr(torch, dtype.numpy.name): dtype for dtype in DType}
TRANSLATORS: dict[str, Callable[..., Any]] = {}  # each takes a context, then every argument of the schema by position
_F = TypeVar("_F", bound=Callable[..., Any])


def translates(*names: str) -> Callable[[_F], _F]:
    def register(translator: _F) -> _F:
        TRANSLATORS.update(dict.fromkeys(names, translator))
        return translator

    return register


def name_of(target: Any) -> str:
    return str(getattr(target, "overloadpacket", None) or getattr(target, "__name__", target)).removeprefix("aten.")


def computed(dtype: DType) -> DType:
    """The type for arithmetic on this one."""
    return DType.F32 if dtype in HALVES else DType.I32 if dtype is DType.BOOL else dtype


def axis_of(dim: int, rank: int) -> int:
    return dim % max(rank, 1)


def axes_of(dims: int | Sequence[int] | None, rank: int) -> list[int]:
    """None and an empty list mean all. A scalar has the dimensions 0 and -1, but no axis."""
    listed = [dims] if isinstance(dims, int) else dims or range(rank)
    return sorted({dim % rank for dim in listed}) if rank else []


class Context:
    def __init__(
        self, builder: Builder, sizes: Sizes, node: torch.fx.Node, arguments: Sequence[Any], importer: Any
    ) -> None:
        self.builder, self.sizes, self.node, self.importer = builder, sizes, node, importer
        self.overload: str = getattr(node.target, "_overloadname", "")
        self.examples = torch.fx.node.map_arg(tuple(arguments), lambda x: x.meta["val"])  # of the arguments
        value = node.meta.get("val")
        self.results: Sequence[Any] = value if isinstance(value, tuple | list) else [value]

    @property
    def dtype(self) -> DType:
        """Of the first result that there is."""
        return DTYPES[next(x for x in self.results if x is not None).dtype]

    @property
    def shape(self) -> Shape:
        return self.shape_of(self.results[0])

    def shape_of(self, example: Any) -> Shape:
        return tuple(map(self.sizes.of, example.shape))

    def unsupported(self, what: str) -> NoReturn:
        raise UnsupportedError(f"{self.builder.origin}: tileweld does not support {what}.")

    def fixed(self, sizes: Sequence[Size]) -> list[int]:
        if any(isinstance(size, Expr) for size in sizes):
            self.unsupported("a symbolic value there")
        return [size for size in sizes if isinstance(size, int)]

    def tensor(self, value: Any, dtype: DType) -> Tensor:
        """Of a tensor, a size or a Python number."""
        if isinstance(value, complex):
            self.unsupported("complex numbers")
        if not isinstance(value, Tensor):
            node = self.builder.scalar(value) if isinstance(value, Expr) else self.builder.constant(value)
            value = Tensor(self.builder, node)
        return value.cast(dtype)  # type: ignore[no-any-return]

    def operand(self, value: Any, dtype: DType | None = None) -> Tensor:
        """In the type for arithmetic on the result's. As in PyTorch, a scalar is not rounded to a half type first."""
        dtype = dtype or self.dtype
        return self.tensor(value, computed(dtype) if dtype in HALVES else dtype).cast(computed(dtype))

    def promoted(self, count: int) -> DType:
        """The common type of the first arguments."""
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
        return DTYPES[elementwise_dtypes(*self.examples[:count], type_promotion_kind=kind)[1]]
