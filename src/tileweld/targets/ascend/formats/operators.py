"""Ops as GE describes them, and its conversion ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

from ....ir.graph import Shape
from ....ir.sizes import Size
from .blocked import FILTERS
from .numbers import DataType, Format, Primary

# For each pair of formats that TransposeD knows, the place in the source of each of the destination's letters.
PERMUTATIONS = {
    (source, result): tuple(map(source.name.index, result.name))
    for source, result in permutations((Primary.NCHW, Primary.NHWC, Primary.HWCN, Primary.CHWN), 2)
}


@dataclass(frozen=True)
class Description:
    """A tensor: how it is stored, and what it was before it had a layout."""

    dtype: DataType
    shape: Shape
    format: Format
    origin_shape: Shape
    origin_format: Format

    @staticmethod
    def plain(dtype: DataType, shape: Shape, primary: Primary = Primary.ND) -> Description:
        return Description(dtype, shape, Format(primary), shape, Format(primary))

    def as_json(self, show: Callable[[Size], int | str]) -> dict[str, Any]:
        return {
            "dtype": self.dtype.name,
            "format": str(self.format),
            "format_number": self.format.number,
            "shape": [*map(show, self.shape)],
            "origin_format": str(self.origin_format),
            "origin_shape": [*map(show, self.origin_shape)],
        }


@dataclass(frozen=True)
class ShapeConstant:
    """The second input of a Reshape. A scalar's has the shape [0] and no data."""

    name: str
    value: Shape

    @property
    def description(self) -> Description:
        return Description.plain(DataType.DT_INT32, (len(self.value),))


@dataclass(frozen=True)
class Operator:
    type: str
    inputs: tuple[Description, ...]
    outputs: tuple[Description, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)  # a list may hold sizes
    constant: ShapeConstant | None = None

    def as_json(self, show: Callable[[Size], int | str]) -> dict[str, Any]:
        """`show` gives a size as a number, or in the user's names."""
        found: dict[str, Any] = {
            "type": self.type,
            "inputs": [tensor.as_json(show) for tensor in self.inputs],
            "outputs": [tensor.as_json(show) for tensor in self.outputs],
            "attributes": {k: [*map(show, v)] if isinstance(v, list) else v for k, v in self.attributes.items()},
        }
        if self.constant:
            found["shape_constant"] = {"name": self.constant.name, "value": [*map(show, self.constant.value)]}
        return found

    def __str__(self) -> str:
        inputs, outputs = (", ".join(str(tensor.format) for tensor in side) for side in (self.inputs, self.outputs))
        return f"{self.type} {inputs} -> {outputs}"


def trans_data(source: Description, result: Description) -> Operator:
    attributes: dict[str, Any] = {"src_format": source.format.primary.name, "dst_format": result.format.primary.name}
    for side, found in ("src", source.format), ("dst", result.format):
        if found.sub:
            attributes[f"{side}_subformat"] = found.sub
            if found.primary in FILTERS:
                attributes["groups"] = found.sub
    return Operator("TransData", (source,), (result,), attributes)


def cast(source: Description, result: Description) -> Operator:
    attributes = {"SrcT": int(source.dtype), "DstT": int(result.dtype), "dst_type": int(result.dtype)}
    return Operator("Cast", (source,), (result,), attributes | {"truncate": False})


def reshape(source: Description, result: Description, constants: dict[Shape, ShapeConstant]) -> Operator:
    """Reshapes that are given one table share their constants. It is keyed by what a constant holds."""
    constant = constants.setdefault(result.origin_shape, ShapeConstant(f"shape{len(constants)}", result.origin_shape))
    return Operator("Reshape", (source, constant.description), (result,), constant=constant)
