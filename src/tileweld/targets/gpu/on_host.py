"""Runs a routine that has no GPU kernel, such as a sort, as a model of its own for the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...ir.dtypes import DType
from ...ir.graph import Graph, Input, Parameter, Result, Routine
from ...ir.ops import Array
from ...ir.program import Deferral
from ...ir.sizes import Size, Symbol
from ...ir.trace import Trace
from ...ir.variants import Variant
from ...options import Options
from ..backend import BuildCache, Request, backend_for
from ..expressions import Values, value
from ..host import Failed, Failure
from ..traced import OneGraph


class HostRoutine:
    """Each size that the routine needs is the difference between the lengths of two empty inputs."""

    def __init__(self, node: Routine, cache: BuildCache) -> None:
        shapes = [*(x.shape for x in node.inputs), *(shape for _, shape in node.results)]
        self._sizes = list(dict.fromkeys(x for x in (*node.sizes, *sum(shapes, ())) if not isinstance(x, int)))
        parameters = []
        names: dict[Size, Size] = {}
        for number, size in enumerate(self._sizes):
            above, below = Symbol(f"s{2 * number}"), Symbol(f"s{2 * number + 1}")
            parameters += [Parameter(x.name, DType.U8, (0, x)) for x in (above, below)]
            names[size] = above if any(size in shape for shape in shapes) else above - below

        def renamed(sizes: Sequence[Size]) -> tuple[Size, ...]:
            return tuple(names.get(size, size) for size in sizes)

        inputs = []
        for number, x in enumerate(node.inputs):
            inputs.append(
                Input(x.dtype, (length := Symbol(f"s{len(self._sizes) * 2 + number}"),), (), None, len(parameters))
            )
            parameters.append(Parameter(f"x{number}", x.dtype, (length,)))
        results = tuple((dtype, renamed(shape)) for dtype, shape in node.results)
        call = replace(node, inputs=tuple(inputs), results=results, sizes=renamed(node.sizes))
        outputs = tuple((f"y{n}", Result(*kind, (call,), node.origin, n)) for n, kind in enumerate(results))
        source = OneGraph(Graph(tuple(parameters), outputs, (), {}))
        build = backend_for(Options.checked()).build(Request(source, Variant(), cache, Trace()))
        assert not isinstance(build, Deferral)
        self._build = build

    def __call__(self, operands: Sequence[Array], sizes: Values) -> list[Array]:
        numbers = (value(size, sizes) for size in self._sizes)
        empty = [np.empty((0, max(sign * number, 0)), np.uint8) for number in numbers for sign in (1, -1)]
        arrays = [*empty, *(x.reshape(-1) for x in operands)]
        outcome = self._build.call({info.name: x for info, x in zip(self._build.inputs, arrays, strict=True)})
        if isinstance(outcome, tuple):
            raise Failed(Failure(self._build.fault(*outcome[:2]), *outcome[1:]))
        assert outcome is not None
        return outcome
