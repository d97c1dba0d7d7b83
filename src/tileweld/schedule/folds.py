"""Rids a draft of its scratch: each load of it becomes the value that was stored there, and each reduction a `Fold`.

So a prologue is computed for one tile of a matmul's depth at a time, and a row that is too long to hold is read again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ..ir import ops, values
from ..ir.nests import Nest, typical, volume
from ..ir.sizes import Axis, Size, leaves, proves, stride, substitute
from ..ir.values import Buffer, Fold, Load, Role, Value
from .draft import Draft

_MOST_REPEATS = 4  # of one nest's work, where its readers index it in different ways
_MOST_COPIES = 16  # of each nest, on average

_Loop = tuple[int, Axis]  # a nest's number, and one of its axes


class NeedsScratch(Exception):
    """The draft cannot run from registers, or would repeat too much of its work there."""


def without_scratch(draft: Draft) -> list[Nest]:
    """The nests that write memory, with nothing `reduced`. Axes that pass through scratch have one name in them all."""
    inliner, nests = _Inliner(draft), []
    for number, nest in enumerate(draft.nests):
        if nest.buffer.role is not Role.SCRATCH:
            names = inliner.named(number, nest.axes, set())
            axes = tuple(names.get(axis, axis) for axis in nest.axes)
            nests.append(Nest(nest.buffer, substitute(nest.offset, names), inliner.value(number, {**names}, ()), axes))
    return nests


def _digits(writer: Nest, axes: Sequence[Axis], offset: Size) -> tuple[dict[Axis, Size], list[Size]]:
    """The index at which the nest writes to that offset, and the conditions under which it does."""
    steps = {axis: step for axis in axes if (step := stride(writer.offset, axis)) and proves(step)}
    if len(steps) < len(axes):
        raise NeedsScratch
    rest, index, left = offset - substitute(writer.offset, dict.fromkeys(axes, 0)), {}, list(axes)
    while left:
        slower = (a for a in left if all(b is a or proves(steps[a] - steps[b] * b.extent) for b in left))
        if (axis := next(slower, None)) is None:
            raise NeedsScratch
        left.remove(axis)
        index[axis] = rest // steps[axis]
        rest -= index[axis] * steps[axis]
    return index, [*(c for axis, i in index.items() for c in (i, axis.extent - 1 - i)), -rest, rest]


class _Inliner:
    def __init__(self, draft: Draft) -> None:
        self.nests, self.outer = draft.nests, draft.outer
        self.writers: dict[Buffer, list[int]] = defaultdict(list)
        self.same: dict[_Loop, _Loop] = {}  # leads from each axis to the first that has its name
        self.names: dict[_Loop, str] = {}
        self.built: dict[tuple[object, ...], Value] = {}
        self.work: dict[int, int] = defaultdict(int)
        for number, nest in enumerate(self.nests):
            for load in (load for load in nest.loads if load.buffer in self.writers):
                if load.buffer.role is not Role.SCRATCH or load.via:
                    raise NeedsScratch
                for writer in self.writers[load.buffer]:
                    for axis, i in self.digits(writer, load.offset)[0].items():
                        if isinstance(i, Axis) and i.extent == axis.extent:
                            self.same[self.first((number, i))] = self.first((writer, axis))
            self.writers[nest.buffer].append(number)

    def first(self, loop: _Loop) -> _Loop:
        while self.same.get(loop, loop) != loop:
            loop = self.same[loop]
        return loop

    def digits(self, number: int, offset: Size) -> tuple[dict[Axis, Size], list[Size]]:
        nest = self.nests[number]
        return _digits(nest, [axis for axis in nest.axes if axis not in self.outer], offset)

    def named(self, number: int, axes: Sequence[Axis], taken: set[object]) -> dict[Axis, Axis]:
        names: dict[Axis, Axis] = {}
        for axis in (axis for axis in axes if axis not in self.outer):
            name = self.names.setdefault(self.first((number, axis)), f"j{len(self.names)}")
            while Axis(name, axis.extent) in (*taken, *names.values()):
                name += "_"
            names[axis] = Axis(name, axis.extent)
        return names

    def value(self, number: int, index: dict[Axis, Size], where: tuple[Size, ...]) -> Value:
        """What the nest gives at that index. It is safe where the conditions fail, though it means nothing there."""
        if (key := (number, where, *index.items())) in self.built:
            return self.built[key]
        nest, used = self.nests[number], {var for size in (*index.values(), *where) for var in leaves(size)}
        reduced = self.named(number, nest.reduced, {*used})
        terms = [values.reindex(x, index | reduced) for x in (nest.operands if nest.row else [nest.value])]
        terms = values.rewrite([values.guarded(x, where) for x in terms] if where else terms, self.inlined)
        result = terms[0]
        if nest.reduction:
            over = sorted((reduced.get(axis, axis) for axis in nest.reduced), key=lambda axis: axis.name)
            result = values.fold(nest.reduction, over, *terms, row=nest.row)
            self.count(number, result)
        self.built[key] = result
        if len(self.built) > _MOST_COPIES * len(self.nests):
            raise NeedsScratch
        return result

    def count(self, number: int, fold: Fold) -> None:
        self.work[number] += typical(volume(fold.axes.difference(self.outer)))
        if self.work[number] > _MOST_REPEATS * typical(volume(set(self.nests[number].axes).difference(self.outer))):
            raise NeedsScratch

    def inlined(self, load: Value) -> Value:
        if not isinstance(load, Load) or load.buffer.role is not Role.SCRATCH:
            return load
        result, writers = None, self.writers[load.buffer]
        for number in writers:
            index, inside = self.digits(number, load.offset)
            unsure = tuple(c for c in inside if not proves(c)) if load.where or len(writers) > 1 else ()
            if not any(proves(-1 - condition) for condition in unsure):
                part = values.cast(self.value(number, index, unsure), load.dtype)
                result = part if result is None else values.compute(ops.SELECT, values.holds(unsure), part, result)
        zero = values.literal(load.dtype, 0)
        return values.compute(ops.SELECT, values.holds(load.where), result or zero, zero)
