"""Calls of the primitives that are no loop over tiles. Each one's header says what its sizes and buffers are."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.build.builder import Builder
from ...ir.dtypes import DType
from ...ir.graph import Routine
from ...ir.sizes import Size, minimum, product
from .tensor import Tensor

_MOST_WORKERS = 64


def routine(
    b: Builder,
    name: str,
    dtype: DType,
    operands: Sequence[Tensor],
    results: Sequence[tuple[DType, Sequence[Size]]],
    sizes: Sequence[Size],
    faults: Sequence[str] = (),
    pure: bool = True,
) -> list[Tensor]:
    """Operands and results are row-major. Scratch memory is a result that nothing reads."""
    made = tuple((kind, tuple(map(b.resolve, shape))) for kind, shape in results)
    messages = tuple(f"{b.origin}: {fault}" if b.origin else fault for fault in faults)
    inputs = tuple(x.node for x in operands)
    call = Routine(dtype, (), inputs, b.origin, made, (), name, tuple(map(b.resolve, sizes)), messages, pure)
    return [Tensor(b, node) for node in b.results_of(call)]


def around(shape: Sequence[Size], axis: int) -> tuple[Size, Size, Size]:
    """The numbers of elements before an axis, on it, and after it."""
    return product(shape[:axis]), shape[axis], product(shape[axis + 1 :])


def workers(items: Size) -> Size:
    """The most threads that a routine shares so many items among."""
    return minimum(items, _MOST_WORKERS)


def entries(*shape: Size) -> tuple[DType, Sequence[Size]]:
    """Scratch memory to sort so many elements in: two keys and two indices for each."""
    return DType.I64, (*shape, 4)


def counted(count: Tensor) -> Size:
    """A number of results, as a size."""
    return count.builder.measure(count.node, "it has {value} results, which is too many for any memory.")


def is_at_most(size: Size, limit: int) -> bool:
    """Whether it is a fixed size, and no larger."""
    return isinstance(size, int) and size <= limit
