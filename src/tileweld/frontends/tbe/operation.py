"""`Operation`, a translator's view of one compute entry: its operands and its attributes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...errors import ValuesNeeded
from ...ir.build.builder import Builder
from ...ir.dtypes import DType
from ...ir.graph import Input, Node, producers_first
from ...ir.limits import MOST_AXES
from ...ir.sizes import Size
from ..compose.tensor import Tensor, concat
from .document import Document, Entry, Item


@dataclass(frozen=True)
class Operation:
    document: Document
    entry: Entry
    builder: Builder
    tensors: Mapping[str, Tensor]  # in their logical shapes. One that is declared int8 may be a bool.
    vectors: dict[Node, Sequence[Size]]  # the elements of the tensors that are made of sizes

    @property
    def dtype(self) -> DType:
        """Of the first result."""
        return self.entry.outputs[0].dtype

    def has(self, position: int) -> bool:
        return position < len(self.entry.inputs) and self.entry.inputs[position] is not None

    def expect(self, count: int, optional: int = 0) -> None:
        if not all(map(self.has, range(count))) or any(self.entry.inputs[count + optional :]):
            most = f" to {count + optional}" if optional else ""
            self.entry.item.field("input_desc").fail(f"{self.entry.type} takes {count}{most} inputs.")

    def input(self, position: int, truth: bool = False) -> Tensor:
        descriptor = self.entry.inputs[position] if self.has(position) else None
        if descriptor is None:
            self.entry.item.field("input_desc").fail(f"{self.entry.type} needs input {position}.")
        return self.tensors[descriptor.name].cast(DType.BOOL if truth else descriptor.dtype)

    def inputs(self, count: int | None = None, truth: bool = False) -> list[Tensor]:
        """Exactly so many, or all of a variadic op's."""
        count = max(len(self.entry.inputs), 1) if count is None else count
        self.expect(count)
        return [self.input(position, truth) for position in range(count)]

    def attribute(self, position: int, *names: str, default: object = None) -> Item:
        """Its position counts where the document has no names. Without a default, it is required."""
        keys: list[str | int] = [*names, position]
        if found := next((self.entry.attributes[key] for key in keys if key in self.entry.attributes), None):
            return found
        if default is None:
            self.entry.item.fail(f"{self.entry.type} needs the attribute {names[0]!r}.")
        return Item(default, self.entry.item.path)

    def axes(self, item: Item, rank: int) -> list[int]:
        """One or a list, which may count from the end."""
        axes = item.integers() if isinstance(item.value, list) else [item.of(int)]
        if not all(-rank <= axis < rank for axis in axes):
            item.fail(f"{item.value} is out of range for a tensor of rank {rank}.")
        return [axis % rank for axis in axes]

    def axis(self, item: Item, rank: int) -> int:
        return self.axes(Item(item.of(int), item.path), rank)[0]

    # Tensors of sizes

    def vector(self, sizes: Sequence[Size]) -> Tensor:
        parts = [Tensor(self.builder, self.builder.scalar(size, self.dtype)).reshape([1]) for size in sizes]
        result = concat(parts, 0) if parts else self.input(0).cast(self.dtype).broadcast([0])
        self.vectors[result.node] = sizes
        return result

    def known(self, x: Tensor) -> Sequence[Size] | None:
        """The elements, if they follow from the shapes alone."""
        if x.node in self.vectors:
            return self.vectors[x.node]
        value = self.builder.constant_value(x.node) if _could_be_sizes(x.node) else None
        return None if value is None else [int(element) for element in value.reshape(-1)]

    def sizes(self, position: int, count: int | None = None) -> Sequence[Size]:
        x, item = self.input(position), self.entry.item.field("input_desc").items()[position]
        if (sizes := self.known(x)) is None:
            behind = [node for node in producers_first([x.node]) if isinstance(node, Input)]
            if not behind or not all(map(_could_be_sizes, behind)):
                item.unsupported("it has to be a short vector of integers: a constant, sizes, or an input.")
            raise ValuesNeeded(tuple(self.document.inputs[node.position].name for node in behind))
        if count is not None and len(sizes) != count:
            item.fail(f"it has {len(sizes)} elements, where {count} are needed.")
        return sizes

    def numbers(self, position: int, count: int | None = None) -> Item:
        """Like `sizes`, for an input that may not vary from run to run."""
        return Item(list(self.sizes(position, count)), f"{self.entry.item.path}.input_desc[{position}]")


def _could_be_sizes(node: Node) -> bool:
    return (
        node.dtype.is_integer and node.rank <= 2 and all(isinstance(n, int) and n <= 2 * MOST_AXES for n in node.shape)
    )
