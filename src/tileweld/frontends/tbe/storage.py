"""Converts between a tensor as its descriptor stores it and the tensor in its `ori_shape`, on which ops work."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.blocked import arrange
from ...ir.layouts import Arrangement
from ...ir.sizes import Size
from ..compose import movement
from ..compose.tensor import Tensor
from .document import Descriptor, Item
from .vocabulary import UNKNOWN

_LETTERED = ("NCHW", "NHWC", "HWCN", "CHWN", "NCDHW", "NDHWC", "DHWCN")
_RANKS = {"NC1HWC0": 4, "FRACTAL_Z": 4, "NDC1HWC0": 5, "FRACTAL_Z_3D": 5}


def require_shape(x: Tensor, declared: Sequence[int], item: Item) -> None:
    """What the document leaves unknown may be anything."""
    pairs = [(size, wanted) for size, wanted in zip(x.shape, declared, strict=False) if wanted != UNKNOWN]
    if x.rank != len(declared) or any(isinstance(size, int) and size != wanted for size, wanted in pairs):
        found = [size if isinstance(size, int) else UNKNOWN for size in x.shape]
        item.fail(f"it is {list(declared)}, but the rest of the document makes it {found}.")
    for size, wanted in pairs:
        x.builder.require_equal(size, wanted, "a size is {left}, but the document says {right}. Check the inputs.")


def from_storage(stored: Tensor, tensor: Descriptor) -> Tensor:
    if not _is_blocked(tensor):
        order = _order(tensor, tensor.format, tensor.logical_format)
        x = stored.transpose(order)
        require_shape(x, tensor.logical_shape, tensor.item.field("ori_shape", "shape"))
        return x
    order = _canonical_order(tensor)
    sizes: list[Size] = [tensor.logical_shape[axis] for axis in order]
    unknown = {axis for axis, size in enumerate(sizes) if size == UNKNOWN}
    for position, digits in enumerate(_arrangement(tensor, [abs(size) for size in tensor.logical_shape]).axes):
        if len(digits) == 1 and digits[0].axis in unknown and (digits[0].step, digits[0].block) == (1, None):
            sizes[digits[0].axis] = stored.shape[position] if position < stored.rank else 0
    if UNKNOWN in sizes:
        tensor.item.unsupported(f"{tensor.format} hides a size that ori_shape gives as -1. Write that size there.")
    arrangement = _arrangement(tensor, [sizes[order.index(axis)] for axis in range(len(order))])
    _check_storage(stored, arrangement, tensor)
    x = stored.view(sizes, lambda *i: arrangement.place(i))
    return x.transpose([order.index(axis) for axis in range(x.rank)])


def to_storage(x: Tensor, tensor: Descriptor) -> Tensor:
    """Padding is zero."""
    if _is_blocked(tensor):
        x = _packed(x.transpose(_canonical_order(tensor)), _arrangement(tensor, x.shape), tensor)
    else:
        x = x.transpose(_order(tensor, tensor.logical_format, tensor.format))
    require_shape(x, tensor.shape, tensor.item.field("shape"))
    return x


def _packed(x: Tensor, arrangement: Arrangement, tensor: Descriptor) -> Tensor:
    if arrangement.domain != arrangement.shape:
        tensor.item.unsupported("grouped filters can be read, but not written. Use tileweld.ascend.transdata.")
    digits = [digit for axis in arrangement.axes for digit in axis]
    in_order = sorted(digits, key=lambda digit: (digit.axis, digit.block is not None))
    ends = {digit.axis: digit.extent(x.shape) * digit.step for digit in digits if digit.block is None}
    padded = movement.pad(x, [0] * x.rank, [ends[axis] - size for axis, size in enumerate(x.shape)])
    split = padded.reshape([digit.extent(x.shape) for digit in in_order])
    return split.transpose([in_order.index(digit) for digit in digits]).reshape(arrangement.storage)


def _is_blocked(tensor: Descriptor) -> bool:
    if tensor.format not in ("ND", *_LETTERED, "FRACTAL_NZ", *_RANKS):
        tensor.item.field("format").unsupported(f"{tensor.format!r} is not supported. Use a plain format.")
    return tensor.format not in ("ND", *_LETTERED)


def _order(tensor: Descriptor, source: str, result: str) -> list[int]:
    """Letters count only at their own rank: MindSpore says NCHW at any."""
    rank = len(tensor.logical_shape)
    if len(tensor.shape) != rank:
        tensor.item.field("shape").fail(f"its rank is not that of the ori_shape, {list(tensor.logical_shape)}.")
    named = all(letters in _LETTERED and len(letters) == rank for letters in (source, result))
    return [source.index(letter) for letter in result] if named else list(range(rank))


def _canonical_order(tensor: Descriptor) -> list[int]:
    """Of the axes of `ori_shape`: batch, channels, space."""
    letters, rank = tensor.logical_format, len(tensor.logical_shape)
    if tensor.format == "FRACTAL_NZ" or letters not in _LETTERED or len(letters) != rank:
        return list(range(rank))
    return [letters.index(letter) for letter in "NCDHW" if letter in letters]


def _arrangement(tensor: Descriptor, shape: Sequence[Size]) -> Arrangement:
    if len(shape) != _RANKS.get(tensor.format, max(len(shape), 2)) or not tensor.shape or tensor.shape[-1] < 1:
        tensor.item.fail(f"{tensor.format} does not store {list(tensor.logical_shape)} as {list(tensor.shape)}.")
    canonical = tuple(shape[axis] for axis in _canonical_order(tensor))
    groups = tensor.groups if tensor.format.startswith("FRACTAL_Z") else 1
    if groups != 1 and (
        groups < 1 or not all(isinstance(n, int) and n for n in canonical) or canonical[0] % groups != 0
    ):
        tensor.item.fail(f"the filters {list(tensor.logical_shape)} do not divide into {groups} groups.")
    return arrange(tensor.format, canonical, tensor.shape[-1], groups)


def _check_storage(stored: Tensor, arrangement: Arrangement, tensor: Descriptor) -> None:
    wanted = [size if isinstance(size, int) else UNKNOWN for size in arrangement.storage]
    if len(wanted) != stored.rank or any(min(a, b) >= 0 and a != b for a, b in zip(wanted, tensor.shape, strict=True)):
        tensor.item.field("shape").fail(f"{tensor.format} stores {list(tensor.logical_shape)} as {wanted}.")
    stored.require_shape(arrangement.storage)
