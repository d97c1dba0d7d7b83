"""Runs a function on stand-ins, and makes a graph of what it returns and of what it writes to its arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import TileweldError
from ...ir.graph import Graph, Node
from ...ir.sizes import Size
from ..compose.tensor import Tensor
from . import arithmetic, indexing
from .array import Array
from .recording import Recording
from .shadows import Shadows

_TRANSLATIONS = arithmetic, indexing  # importing them fills the tables
Rebuild = Callable[[Iterator[NDArray[Any]]], Any]


class Traced(NamedTuple):
    graph: Graph
    rebuild: Rebuild  # the function's result, from the graph's


def trace(
    function: Callable[..., Any],
    invoke: Callable[[Callable[..., Any], Mapping[str, Any]], Any],
    samples: Mapping[str, Any],
    fixed: Mapping[tuple[int, int], int],
    careful: bool,
) -> Traced:
    """`samples` are the arguments that are traced, as in the call at hand. `invoke` calls a function with others."""
    recording = Recording(careful)
    b, inputs = recording.builder, {}
    for position, (name, sample) in enumerate(samples.items()):
        dims: list[Size] = []
        for axis, size in enumerate(np.shape(sample)):
            if (position, axis) in fixed:
                dims.append(fixed[position, axis])
            else:
                dims.append(symbol := b.symbol(f"{name}_{axis}"))
                recording.samples[symbol] = size
        inputs[name] = Tensor(b, b.input(name, recording.dtype(np.asarray(sample).dtype), dims))
    arrays = {name: Array(recording, x, weak=type(samples[name]) in (bool, int, float)) for name, x in inputs.items()}
    outputs: list[Node] = []
    try:
        rebuild = _flattened(recording, invoke(Shadows(recording).function(function), arrays), outputs)
        for name, x in inputs.items():
            if arrays[name].tensor is not x:
                b.update(x.node, arrays[name].tensor.node)
    finally:
        recording.is_over = True
    return Traced(b.finish([(f"result{number}", node) for number, node in enumerate(outputs)]), rebuild)


def _flattened(recording: Recording, result: Any, outputs: list[Node]) -> Rebuild:
    if isinstance(result, Array | np.ndarray):
        weak = isinstance(result, Array) and result.weak
        outputs.append((result.tensor if isinstance(result, Array) else recording.constant(result)).node)
        return next if result.ndim else (lambda rest: next(rest).item()) if weak else (lambda rest: next(rest)[()])
    if type(result) is dict:
        values = {key: _flattened(recording, value, outputs) for key, value in result.items()}
        return lambda rest: {key: rebuild(rest) for key, rebuild in values.items()}
    if isinstance(result, tuple | list):
        items, make = [_flattened(recording, item, outputs) for item in result], getattr(result, "_make", type(result))
        return lambda rest: make([rebuild(rest) for rebuild in items])
    if result is None or isinstance(result, int | float | str | np.generic):
        return lambda _: result
    raise TileweldError(
        f"a jitted function returned a {type(result).__name__}; return arrays and numbers, or tuples, lists and dicts"
    )
