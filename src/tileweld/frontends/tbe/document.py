"""Parses and checks a document. Every complaint names its line, or its key as a path."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, NoReturn, TypeVar

import numpy as np

from ...errors import UnsupportedError, genuine
from ...ir.dtypes import DType
from ...ir.limits import MOST_AXES
from ...ir.ops import Array
from ...ir.program import TensorInfo
from ...ir.sizes import LARGEST
from ..text import BadText
from .vocabulary import OMITTED, UNKNOWN

_T = TypeVar("_T")
_SUBJECT = "TBE fusion JSON"
_TYPES = {dtype.numpy.name: dtype for dtype in DType} | {"float": DType.F32, "double": DType.F64}
_KINDS = {dict: "an object", list: "a list", str: "a string", int: "a whole number", bool: "true or false"}


@dataclass(frozen=True)
class Item:
    """A JSON value, and the path to it."""

    value: Any
    path: str = ""

    def fail(self, problem: str) -> NoReturn:
        raise BadText(f"{_SUBJECT}, {self.path or 'top level'}: {problem}")

    def unsupported(self, problem: str) -> NoReturn:
        raise UnsupportedError(f"{_SUBJECT}, {self.path}: {problem}")

    def of(self, kind: type[_T]) -> _T:
        if type(self.value) is not kind:
            self.fail(f"expected {_KINDS[kind]}, but found {json.dumps(self.value, default=str)[:60]}.")
        return self.value

    def get(self, *keys: str) -> Item | None:
        """Under the first of the keys that is there."""
        fields = self.of(dict)
        return next((Item(fields[key], f"{self.path}.{key}".lstrip(".")) for key in keys if key in fields), None)

    def field(self, *keys: str) -> Item:
        return self.get(*keys) or self.fail(f"the key {keys[0]!r} is missing.")

    def items(self) -> list[Item]:
        return [Item(value, f"{self.path}[{position}]") for position, value in enumerate(self.of(list))]

    def integers(self) -> list[int]:
        return [item.of(int) for item in self.items()]

    def flag(self) -> bool:
        """GE writes booleans as strings."""
        return self.value == "true" if self.value in ("true", "false") else self.of(bool)


@dataclass(frozen=True, eq=False)
class Descriptor:
    item: Item
    name: str
    dtype: DType
    shape: tuple[int, ...]  # in storage
    format: str
    logical_shape: tuple[int, ...]
    logical_format: str
    groups: int
    value: Array | None

    @property
    def info(self) -> TensorInfo:
        sizes = [f"{self.name}_{axis}" if size == UNKNOWN else size for axis, size in enumerate(self.shape)]
        return TensorInfo(self.name, self.dtype.numpy, tuple(sizes))


@dataclass(frozen=True, eq=False)
class Entry:
    """A compute entry."""

    item: Item
    name: str
    type: str
    inputs: tuple[Descriptor | None, ...]  # None for one that is left out
    outputs: tuple[Descriptor, ...]
    reused: frozenset[int]  # the outputs that have several users, in the scope or outside it
    attributes: Mapping[str | int, Item]  # by name or, where the document has no names, by position


@dataclass(frozen=True, eq=False)
class Document:
    entries: tuple[Entry, ...]  # producers first
    sources: tuple[Descriptor, ...]  # the inputs and the constants
    results: tuple[Descriptor, ...]

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(source.info for source in self.sources if source.value is None)

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return tuple(result.info for result in self.results)


def load(text: str) -> Document:
    """Takes a document, or a job that wraps one."""
    try:
        root = Item(json.loads(text))
    except json.JSONDecodeError as error:
        raise BadText(f"{_SUBJECT}, line {error.lineno}: {error.msg} at column {error.colno}.") from None
    except genuine(RecursionError, ValueError):
        raise BadText(f"{_SUBJECT}, top level: it is nested too deeply, or has a number that is too long.") from None
    op_list = (root.get("job_content") or root).field("op_list")
    declared = {item.field("name").of(str) for item in op_list.items() if item.field("type").of(str) == "Data"}
    entries = [_entry(item) for item in op_list.items() if item.field("type").value != "Data"]
    if not entries:
        op_list.fail("it has no compute entry. Add an op.")
    producers: dict[str, Entry] = {}
    for entry in entries:
        for output in entry.outputs:
            if output.name in producers:
                output.item.field("name").fail(f"{output.name!r} names two outputs. Rename one.")
            producers[output.name] = entry
    reads = [x for entry in entries for x in entry.inputs if x]
    tensors = {output.name: output for entry in entries for output in entry.outputs}
    for read in reads:
        if declared and read.name not in declared and read.name not in producers:
            read.item.field("name").fail(f"no output and no Data entry is called {read.name!r}. Check the name.")
        _check_edge(tensors.setdefault(read.name, read), read)
    needs = {entry: [producers[x.name] for x in entry.inputs if x and x.name in producers] for entry in entries}
    try:
        ordered = tuple(TopologicalSorter(needs).static_order())
    except CycleError as error:
        error.args[1][0].item.fail("its inputs depend on its own output. Check the names of the tensors.")
    sources = tuple(tensor for name, tensor in tensors.items() if name not in producers)
    return Document(ordered, sources, tuple(_results(entries, Counter(read.name for read in reads))))


def _results(entries: Sequence[Entry], users: Mapping[str, int]) -> Iterator[Descriptor]:
    """A document lists no outputs: they are the tensors that it marks for more users than the scope has."""
    for entry in entries:
        yield from (x for number, x in enumerate(entry.outputs) if users[x.name] < 1 + (number in entry.reused))


def _check_edge(first: Descriptor, read: Descriptor) -> None:
    for key, a, b in ("data_type", first.dtype, read.dtype), ("ori_shape", first.logical_shape, read.logical_shape):
        if a != b:
            read.item.fail(f"{read.name!r} has another {key} here than at {first.item.path}. Make them agree.")


def _entry(item: Item) -> Entry:
    attributes: dict[str | int, Item] = {}
    if named := item.get("attrs"):
        attributes = {x.field("name").of(str): x.field("value") for x in named.items() if _is_valid(x)}
    elif bare := item.get("attr_desc"):
        attributes = dict(enumerate(bare.items()))
    groups = attributes["groups"].of(int) if "groups" in attributes else 1
    inputs = [
        x if _is_valid(x) and x.field("shape").value != OMITTED else None for x in item.field("input_desc").items()
    ]
    listed = item.field("output_desc").items()
    if not listed:
        item.field("output_desc").fail("it is empty. Describe the op's result.")
    outputs = [x for x in listed if x is listed[0] or x.field("shape").value != [] or x.get("format")]
    labels = Counter(x.field("output_index").of(int) for x in listed if len(listed) > len(outputs))
    return Entry(
        item,
        item.field("name").of(str),
        item.field("type").of(str),
        tuple(_descriptor(x, groups) if x else None for x in inputs),
        tuple(_descriptor(x, groups) for x in outputs),
        frozenset(label for label, count in labels.items() if count > 1),
        attributes,
    )


def _is_valid(item: Item) -> bool:
    return (valid := item.get("valid")) is None or valid.flag()


def _descriptor(item: Item, groups: int) -> Descriptor:
    dtype, shape = _dtype(item.field("data_type", "dtype")), _shape(item.field("shape"))
    storage = (item.get("format") or Item("ND")).of(str)
    values = item.get("const_value")
    return Descriptor(
        item,
        item.field("name").of(str),
        dtype,
        shape,
        storage,
        _shape(item.field("ori_shape", "shape")),
        (item.get("ori_format") or Item(storage)).of(str),
        (item.get("sub_format") or Item(0)).of(int) or groups,
        _constant(values, dtype, shape) if values and values.value is not None else None,
    )


def _dtype(item: Item) -> DType:
    return _TYPES.get(item.of(str)) or item.fail(f"{item.value!r} is not one of the types {', '.join(_TYPES)}.")


def _shape(item: Item) -> tuple[int, ...]:
    if (sizes := item.integers()) == [-2]:
        item.unsupported("the rank is unknown. Give the shape, with -1 for each unknown size.")
    if len(sizes) > MOST_AXES or not all(UNKNOWN <= size <= LARGEST for size in sizes):
        item.fail(f"a shape has up to {MOST_AXES} sizes, each -1 or from 0 to {LARGEST}.")
    return tuple(sizes)


def _constant(item: Item, dtype: DType, shape: tuple[int, ...]) -> Array:
    for x in item.items():
        fits = type(x.value) in (int, bool) and dtype.lowest <= x.value <= dtype.highest and abs(x.value) < 2**64
        if not fits and not (dtype.is_float and type(x.value) is float):
            x.fail(f"{json.dumps(x.value)[:60]} is no value of type {dtype.numpy.name}.")
    if UNKNOWN in shape or len(item.value) != np.prod(shape, dtype=object):
        item.fail(f"{len(item.value)} values do not fill the shape {list(shape)}.")
    with np.errstate(over="ignore"):
        return np.array(item.value, np.float64 if dtype.is_float else dtype.numpy).astype(dtype.numpy).reshape(shape)
