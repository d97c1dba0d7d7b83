"""Takes a scheduled graph apart: its views in the original axes, and its splits as tile loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from ...errors import UnsupportedError
from ...ir.explicit_tiling import ExplicitAxis, ExplicitLoop, PortStride
from ...ir.sizes import Size, Symbol, substitute
from . import expressions
from .memory import Window
from .model import AscGraph, AscNode, AxisKind, blaming

# The value of an expression, given those of some more names.
Evaluate = Callable[[str, Mapping[str, Size]], Size]

_IN_MEMORY = ("Data", "Load", "Nddma", "Store", "Output", "Workspace")


class Views:
    def __init__(self, graph: AscGraph, evaluate: Evaluate) -> None:
        self.graph, self._evaluate = graph, evaluate
        inner = [name for axis in graph.axes if axis.is_inner for name in expressions.names(axis.size)]
        given = {name for axis in graph.axes if not axis.parents for name in expressions.names(axis.size)}
        self._tiles = {name: Symbol(f"tile{n}", 1) for n, name in enumerate(inner) if name not in given}

    def size(self, text: str) -> Size:
        return self._evaluate(text, self._tiles)

    def extent(self, axis: int) -> Size:
        with blaming(f"axis {self.graph.axes[axis].name!r}"):
            return self.size(self.graph.axes[axis].size)

    def window(self, node: AscNode, output: int = 0) -> Window:
        """Over original axes only."""
        view = node.outputs[output]
        with blaming(node):
            repeats, strides = map(self.size, view.repeats), map(self.size, view.strides)
            steps = dict(zip(view.axes, zip(repeats, strides, strict=True), strict=True))
            offset = self.size(str(node.attributes.get("offset", 0)))
        while derived := [axis for axis in steps if self.graph.axes[axis].parents]:
            steps = self._undo(node, steps, max(derived))
        # What is left of a tile size is in the strides of merged tile counts, and tiles of one element cancel it.
        ones = dict.fromkeys(self._tiles.values(), 1)
        counts, jumps = (tuple(substitute(step[part], ones) for step in steps.values()) for part in (0, 1))
        return Window(tuple(steps), counts, jumps, substitute(offset, ones))

    def _undo(self, node: AscNode, steps: dict[int, tuple[Size, Size]], last: int) -> dict[int, tuple[Size, Size]]:
        """Puts the parents of a merged axis in its place, or the parent of a split in place of its two halves."""
        axes = self.graph.axes
        parents, merged = axes[last].parents, axes[last].kind is AxisKind.MERGED
        gone = [last] if merged else sorted((a for a in steps if axes[a].parents == parents), key=self._is_inner)
        repeats = [steps[axis][0] for axis in gone]
        whole, step = repeats == [self.extent(axis) for axis in gone], steps[gone[-1]][1]
        paired = merged or [self._is_inner(axis) for axis in gone] == [False, True]
        nested = merged or node.op not in _IN_MEMORY or repeats[0] == 1 or steps[gone[0]][1] == step * repeats[-1]
        if not (paired and nested and (whole or set(repeats) == {1})) or steps.keys() & parents:
            raise UnsupportedError(
                f"{node}: its view takes only a part of the axis {axes[last].name!r} or of its other half, or steps "
                "through them unevenly. Give the graph as it was before scheduling."
            )
        new: dict[int, tuple[Size, Size]] = {}
        for parent in reversed(parents):
            new = {parent: (self.extent(parent), step) if whole else (1, 0)} | new
            step *= self.extent(parent)
        kept = (new if axis == gone[-1] else {axis: steps[axis]} for axis in steps if axis not in gone[:-1])
        return {axis: pair for part in kept for axis, pair in part.items()}

    def _is_inner(self, axis: int) -> bool:
        return self.graph.axes[axis].is_inner

    def tile_loops(self, port_strides: Mapping[int, Sequence[PortStride]]) -> tuple[ExplicitLoop, ...]:
        """The real loops of the deepest nest. An axis that one of them does not split goes a step at a time."""
        axes = self.graph.axes
        nest = max(map(self._real_loops, self.graph.nodes.values()), key=len)
        tiled = {self._originals(a): axis for a, axis in enumerate(axes) if axis.kind is AxisKind.TILE_INNER}
        loops = []
        for originals in dict.fromkeys(run for axis in nest for run in self._runs(axis)):
            given = tuple(
                ExplicitAxis(axes[a].name, self.extent(a), tuple(port_strides.get(a, ())))
                for a in originals
                if self.extent(a) != 1
            )
            if given and (inner := tiled.get(originals)):
                with blaming(f"axis {inner.name!r}"):
                    size, align = self.size(inner.size), self.size(inner.align)
                step = size if isinstance(size, int) else align
                if not isinstance(step, int) or step < 1:
                    raise UnsupportedError(f"axis {inner.name!r}: its align, or fixed size, must be a number from 1.")
                loops.append(ExplicitLoop(given, step, not inner.allows_tail, isinstance(size, int)))
            elif given:
                loops.append(ExplicitLoop(given, single=True))
        return tuple(loops)

    def _real_loops(self, node: AscNode) -> tuple[int, ...]:
        """Without a `loop_axis`, they end at the last axis that counts tiles or belongs to the split over cores."""
        counting = (AxisKind.TILE_OUTER, AxisKind.BLOCK_OUTER, AxisKind.BLOCK_INNER)

        def counts(axis: int) -> bool:
            own = self.graph.axes[axis]
            return own.kind in counting or (own.kind is AxisKind.MERGED and any(map(counts, own.parents)))

        ends = [end for end, axis in enumerate(node.loops, 1) if axis == node.loop_axis or counts(axis)]
        return node.loops[: max(ends, default=0)]

    def _originals(self, axis: int) -> tuple[int, ...]:
        parents = self.graph.axes[axis].parents
        return tuple(dict.fromkeys(a for parent in parents for a in self._originals(parent))) if parents else (axis,)

    def _runs(self, axis: int) -> list[tuple[int, ...]]:
        """The original axes behind each tile loop that a loop stands for."""
        own = self.graph.axes[axis]
        if own.kind in (AxisKind.ORIGINAL, AxisKind.TILE_OUTER, AxisKind.TILE_INNER):
            return [self._originals(axis)]
        tiled = [self._originals(a) for a, other in enumerate(self.graph.axes) if other.kind is AxisKind.TILE_INNER]
        if self._originals(axis) in tiled:
            return [self._originals(axis)]
        return [run for parent in own.parents for run in self._runs(parent)]
