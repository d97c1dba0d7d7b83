"""Finds the model's own tensors in the memory that kernels wrote.

A buffer and a tensor are often different views of one node: in another layout, in bands, cropped or padded. The views
are run on the positions of that node's elements, which tells where in the buffer each element of the tensor lies.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...ir import ops
from ...ir.build.folding import compute
from ...ir.build.quantised import BYTES
from ...ir.conversions import TransData, rearranged
from ...ir.dtypes import DType
from ...ir.evaluation import convert
from ...ir.graph import Call, Constant, Copy, Node, Pointwise, View, axes_of
from ...ir.ops import Array
from ...ir.sizes import Axis, Size, substitute, symbols
from ...ir.values import Buffer
from ...passes.simplify import uniform
from .capture import Capture
from .pieces import OnnxFile


@dataclass(frozen=True, eq=False)
class Intermediate:
    """A tensor of the model, as a kernel wrote it."""

    name: str
    value: Any
    # The steps that it vouches for, in order: its writers, and those behind them whose results are no tensors.
    steps: tuple[int, ...]


def intermediates(file: OnnxFile, capture: Capture) -> list[Intermediate]:
    """In the order of the run. A tensor that a kernel copies is seen again, and the model's outputs are always seen."""
    names: dict[Node, list[tuple[str, Node]]] = {}
    for name, node in sorted(capture.plan.graph.named, key=lambda pair: file.position(pair[0])):
        names.setdefault(_views(node)[0], []).append((name, node))
    explained: set[Buffer] = set()
    found: list[tuple[str, Any, Collection[Buffer]]] = []
    for buffer, memory in capture.memory.items():
        chain = _views(node := capture.plan.lowered.nodes[buffer])
        while (base := chain[0]) not in names and (flipped := _flipped_bits(base)) is not None:
            chain, memory = _views(base.inputs[0]) + chain, memory.astype(np.uint8) ^ np.uint8(flipped)
        if base not in names or isinstance(base, Constant | Call) or (numbers := _numbered(chain, capture)) is None:
            continue
        places = _places(buffer, node, capture)
        where = np.zeros(1 + math.prod(map(capture.sizes.of, base.shape)), np.int64)
        where[numbers] = places
        # Of an element that is stored twice, as in a window, only one copy is seen. Nor is padding.
        is_faithful = np.count_nonzero(where[1:]) == memory.size
        where[0] = 0
        for name, value in _tensors(names[base], where, memory, capture):
            found.append((name, value, [buffer]))
            explained.update([buffer] if is_faithful else [])
    results = list(zip(capture.plan.graph.results, capture.plan.lowered.outputs, strict=True))
    seen = {name: value for name, value, _ in reversed(found)}
    for name, value in capture.outputs.items():
        buffers = [buffer for (own, _), buffer in results if own == name]
        if not (name in seen and explained.issuperset(buffers) and _same_bits(seen[name], value)):
            found.append((name, value, buffers))
    made = [Intermediate(name, value, _behind(buffers, explained, capture)) for name, value, buffers in found]
    return sorted(made, key=lambda x: (max(x.steps, default=len(capture.plan.steps)), file.position(x.name)))


def _views(node: Node) -> list[Node]:
    """The node that is no view, and then each view on the way from it to this one."""
    chain = [node]
    while isinstance(chain[-1], View | Copy | TransData):
        chain.append(chain[-1].inputs[0])
    return chain[::-1]


def _flipped_bits(node: Node) -> int | None:
    """If that is all that it does to a byte, as when signed codes are made unsigned for a product."""
    if not isinstance(node, Pointwise) or not all(x.dtype in BYTES for x in (node, *node.inputs)):
        return None
    mask = 0 if node.op is ops.CAST else uniform(node.inputs[1]) if node.op is ops.XOR else None
    return None if mask is None else int(mask) % 256


def _numbered(chain: Sequence[Node], capture: Capture) -> Array | None:
    """For each element of the last node, its position in the first, from 1. Padding is 0."""
    views = chain[1:]
    indices = (index for view in views if isinstance(view, View) for index in (*view.index, *view.where))
    if not capture.sizes.knows(*(size for x in chain for size in x.shape), *indices):
        return None
    shapes = [tuple(map(capture.sizes.of, x.shape)) for x in chain]
    if any(size <= 0 for shape in shapes for size in shape):
        return None
    numbers: Array | None = np.arange(1, 1 + math.prod(shapes[0])).reshape(shapes[0])
    for view, shape in zip(views, shapes[1:], strict=True):
        assert numbers is not None
        if isinstance(view, TransData):
            numbers = rearranged(numbers, view.operands[0].at(capture.sizes.of), view.result.at(capture.sizes.of))
        elif isinstance(view, View):
            numbers = compute(_concrete(view, shape, capture), [numbers], shape)
    return numbers


def _concrete(view: View, shape: tuple[int, ...], capture: Capture) -> View:
    axes = {old: new for old, new in zip(axes_of(view.shape), axes_of(shape), strict=True) if isinstance(old, Axis)}

    def plain(sizes: Iterable[Size]) -> tuple[Size, ...]:
        return tuple(substitute(x, {**{s: capture.sizes.of(s) for s in symbols(x)}, **axes}) for x in sizes)

    return replace(view, dtype=DType.I64, shape=shape, index=plain(view.index), where=plain(view.where), fill=0)


def _places(buffer: Buffer, node: Node, capture: Capture) -> Array:
    """For each element of the buffer's node, its place in the buffer, from 1."""
    axes = axes_of(node.shape)
    order = capture.plan.lowered.orders.get(buffer, [axis for axis in axes if isinstance(axis, Axis)])
    places, step = np.ones([1] * node.rank, np.int64), 1
    for axis in reversed(order):
        extent = capture.sizes.of(axis.extent)
        places = places + step * np.arange(extent).reshape(-1, *[1] * (node.rank - 1 - axes.index(axis)))
        step *= extent
    return places


def _tensors(
    candidates: Iterable[tuple[str, Node]], where: Array, memory: Array, capture: Capture
) -> Iterator[tuple[str, Array]]:
    """The earliest that show what the buffer holds. Later views of those are left to be checked with their readers."""
    unseen = np.zeros(1 + memory.size, bool)
    unseen[where] = True
    for name, node in candidates:
        if not unseen[1:].any():
            return
        if (numbers := _numbered(_views(node), capture)) is not None:
            places = where[numbers]
            if places.all() and unseen[places].any():
                unseen[places] = False
                yield name, np.array(convert(memory[places - 1], node.dtype), order="C")


def _same_bits(a: Array, b: Any) -> bool:
    return isinstance(b, np.ndarray) and (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


def _behind(buffers: Collection[Buffer], explained: Collection[Buffer], capture: Capture) -> tuple[int, ...]:
    steps: set[int] = set()
    pending = list(buffers)
    while pending:
        for step in set(capture.writers.get(pending.pop(), ())) - steps:
            steps.add(step)
            found = capture.plan.steps[step]
            pending += (buffer for buffer in found.reads + found.rereads if buffer not in explained)
    return tuple(sorted(steps))
