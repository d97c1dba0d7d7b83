"""Makes up sizes and values for the inputs that the user did not give."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice, product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..dispatch import Dispatcher
from ..errors import TileweldError, genuine
from ..ir.program import Deferral, Form, TensorInfo
from ..ir.trace import Trace
from ..ir.variants import Variant
from ..options import Options
from ..targets.backend import Source
from ..targets.feeds import prepare, require_values, unknown_name

if TYPE_CHECKING:
    from .fitting import Free, Shapes

Feeds = dict[str, NDArray[Any]]

# Nothing declares the range of an integer input, so these are tried until the model accepts one: varied indices,
# indices into the smallest of tables, and ones, which also serve as divisors.
_INTEGER_RANGES = ((0, 100), (0, 2), (0, 1), (1, 2))
_MOST_LENGTHS = 144
_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}


class Sizes:
    """The value of each symbol: from --dim, else from a given array, else a default."""

    def __init__(self, inputs: Sequence[TensorInfo], dims: Mapping[str, int], given: Feeds) -> None:
        self._inputs = inputs
        self.known = dict(dims)
        self.defaults: dict[str, int] = {}
        self._used: dict[str, None] = {}
        for info in inputs:
            for text, size in zip(info.shape, given[info.name].shape if info.name in given else (), strict=False):
                if isinstance(text, str) and self.known.setdefault(text, size) != size and text in dims:
                    raise TileweldError(f"--dim sets {text} to {dims[text]}, but it is {size} in input {info.name!r}")
        self.shapes = {info.name: tuple(map(self._size, info.shape)) for info in inputs}
        for name in dims.keys() - self._used.keys():
            raise TileweldError(unknown_name(name, list(self._used), "dimension"))
        self.free = {
            (info.name, axis): size
            for info in inputs
            for axis, size in enumerate(info.shape)
            if isinstance(size, str) and size not in self.known and info.name not in given
        }

    def adopt(self, shapes: Shapes) -> None:
        """Takes other values for the free sizes."""
        for (name, axis), label in self.free.items():
            if shapes[name][axis] != self.shapes[name][axis]:
                self.defaults[label] = shapes[name][axis]
        self.shapes = dict(shapes)

    def _size(self, size: int | str) -> int:
        if isinstance(size, int):
            return size
        if size not in self.known and not size.isidentifier():
            before = dict(self.defaults), dict(self._used)
            try:  # exporters write sizes such as "past + seq"
                return max(self._evaluate(ast.parse(size, mode="eval").body), 0)
            except genuine(SyntaxError, ValueError, RecursionError):
                self.defaults, self._used = before
        return self._symbol(size)

    def _evaluate(self, node: ast.expr) -> int:
        match node:
            case ast.Constant(value=int(value)):
                return value
            case ast.Name(id=name):
                return self._symbol(name)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._evaluate(left), self._evaluate(right))
        raise ValueError(node)

    def _symbol(self, name: str) -> int:
        self._used[name] = None
        if name in self.known:
            return self.known[name]
        leads = any(len(info.shape) > 2 and info.shape[0] == name for info in self._inputs)
        if re.search("batch", name, re.IGNORECASE) or leads:
            return self.defaults.setdefault(name, 1)
        # An image has to survive a network's halvings.
        spatial = any(len(info.shape) >= 4 and name in info.shape[-2:] for info in self._inputs)
        return self.defaults.setdefault(name, 64 if spatial and not re.search("seq|past|len", name) else 16)


def fitted_shapes(source: Source, options: Options, shapes: Shapes, free: Free) -> Iterator[Shapes]:
    """It imports the model again, since no build keeps its guards as expressions."""
    if free and not isinstance(graph := source.graph(options, Variant(), Trace()), Deferral):
        from .fitting import fitting  # a start needs nothing of the graph

        yield from fitting(graph, shapes, free)


def make_up(model: Dispatcher, shapes: Shapes, given: Feeds, free: Free | None = None) -> Feeds:
    """All of a model's feeds, which it has been seen to accept. The free sizes change if they have to."""
    for port in model.first.ports.inputs if model.first.ports else ():
        if port.form in (Form.PACKED, Form.OBJECT):
            raise TileweldError(
                f"input {port.info.name!r} is a sequence, a map or an optional, and the command line has only "
                "tensors; run this model from Python"
            )
        if port.form is Form.ARRAY and port.info.name not in given:
            raise TileweldError(
                f"input {port.info.name!r} holds no real numbers, so is not made up; give it with --input"
            )
    numeric = [info for info in model.inputs if info.name in given and not info.dtype.hasobject]
    prepare({info.name: given[info.name] for info in numeric}, numeric)
    missing = [info for info in model.inputs if info.name not in given]
    if not missing:
        model.run(given)
        return given
    if isinstance(model.first, Deferral):
        require_values(model.first.needs, given)

    errors: list[tuple[Shapes, TileweldError]] = []  # the last for each
    for each in chain([shapes], fitted_shapes(model.source, model.backend.options, shapes, free or {})):
        if all(each != earlier for earlier, _ in errors):
            failures = []
            for values in values_to_try(missing, each):
                try:
                    model.run(feeds := given | values)
                    return feeds
                except genuine(TileweldError) as error:
                    failures.append(error)
            errors.append((each, failures[: len(_INTEGER_RANGES)][-1]))
    raise TileweldError(f"{errors[0][1]}\nThese inputs were made up; choose others with --dim or --input.")


def values_to_try(inputs: Sequence[TensorInfo], shapes: Shapes) -> Iterator[Feeds]:
    """Those to try, the most varied first."""

    def sampled(bounds: tuple[int, int]) -> Feeds:
        random = np.random.default_rng(0)
        return {info.name: _sample(info, shapes[info.name], bounds, random) for info in inputs}

    yield from map(
        sampled, _INTEGER_RANGES if any(info.dtype.kind in "iub" for info in inputs) else _INTEGER_RANGES[:1]
    )
    # One integer, or one for each sequence, may be a length or a last index, as beside a cache.
    lengths = [x for x in inputs if x.dtype.kind in "iu" and math.prod(shapes[x.name][1:]) == 1]
    sizes = {n for x in inputs for label, n in zip(x.shape, shapes[x.name], strict=True) if isinstance(label, str)}
    sums = sorted({*sizes, *(a + b for a in sizes for b in sizes)} - {0}, key=lambda n: (n not in sizes, -n))
    choices = product([n - less for n in sums for less in (0, 1)], repeat=len(lengths))
    for numbers in islice(choices, _MOST_LENGTHS if lengths else 0):
        filled = {x.name: np.full(shapes[x.name], n).astype(x.dtype) for x, n in zip(lengths, numbers, strict=True)}
        yield sampled(_INTEGER_RANGES[1]) | filled


def _sample(
    info: TensorInfo, shape: tuple[int, ...], bounds: tuple[int, int], random: np.random.Generator
) -> NDArray[Any]:
    name = info.name.lower()
    try:
        if info.dtype.kind == "b" or "mask" in name:
            return np.full(shape, "mask" in name or bounds != (0, 1), info.dtype)
        if info.dtype.kind not in "iu":
            return random.standard_normal(shape, np.float32).astype(info.dtype, copy=False)
        if re.search("type|segment", name):
            return np.zeros(shape, info.dtype)
        if "position" in name and shape and bounds == _INTEGER_RANGES[0]:
            return np.broadcast_to(np.arange(shape[-1]), shape).astype(info.dtype, order="C")
        return np.asarray(random.integers(*bounds, shape), info.dtype)
    except genuine(MemoryError, ValueError) as error:
        raise TileweldError(f"not enough memory to make up input {info.name!r} of shape {list(shape)}") from error
