"""Takes a softmax and the product after it in steps along their row, so that no row of scores has to fit a tile.

From step to step a tile carries each row's peak, the sum of its weights, and the mean of the values under those. The
mean, unlike their sum, cannot overflow. Steps that a mask rules out are not taken.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..ir import ops, values
from ..ir.dtypes import DType
from ..ir.nests import Nest
from ..ir.sizes import Axis, Size, interval, leaves
from ..ir.tile import HIDING, LAST_STEP, PROBED, STEP, Probe, Steps, Sweep
from ..ir.values import Buffer, Checked, Fold, Literal, Load, Map, Role, Value, compute
from .draft import Draft
from .jam import DraftStatement, as_statement
from .running import last_visible, with_running_peak

_ZERO, _ONE, _HIDDEN = (values.literal(DType.F32, x) for x in (0, 1, -math.inf))
_LEAST_MASKED = 128  # scores in a row; with fewer, a mask rules out no whole vectors of a tile


class _Unsuitable(Exception):
    """Something needs a whole row, or is too costly to repeat at each step."""


def in_steps(draft: Draft, size: int) -> tuple[list[DraftStatement], Steps] | None:
    """The statements of one step. The steps' `last` and `probe` are still in the draft's tiled axes."""
    for product in draft.contractions[-1:]:
        earlier = reversed(draft.nests[: draft.nests.index(product)])
        if peak := next((nest for nest in earlier if nest.reduction is ops.MAXIMUM), None):
            try:
                return _Stepper(draft, peak, product, size).statements()
            except _Unsuitable:
                break
    return None


def _require(condition: object) -> None:
    if not condition:
        raise _Unsuitable


def _downstream(nests: Sequence[Nest], first: Nest) -> set[Buffer]:
    found = {first.buffer}
    for nest in nests:
        if not found.isdisjoint(nest.reads):
            found.add(nest.buffer)
    return found


class _Stepper:
    def __init__(self, draft: Draft, peak: Nest, product: Nest, size: int) -> None:
        self.draft, self.peak, self.product = draft, peak, product
        (depth,) = product.reduced
        _require(draft.inner(peak) == [*peak.reduced] and [axis.extent for axis in peak.reduced] == [depth.extent])
        _require({*draft.inner(product)} == {*product.columns, depth} and peak.value.dtype is DType.F32)
        self.key = Axis("key", depth.extent)
        self.steps = Steps(depth.extent, size)
        self.score = values.reindex(peak.value, {peak.reduced[0]: self.key})
        self.writers = {nest.buffer: nest for nest in draft.nests}
        self.shared = {buffer for buffer, count in Counter(nest.buffer for nest in draft.nests).items() if count > 1}
        weighed = _downstream(draft.nests, peak) - _downstream(draft.nests, product)
        self.softmax = {buffer for buffer in weighed if buffer.role is Role.SCRATCH}
        self.rows: dict[Buffer, Buffer] = {}  # those that lead to the scores, and their parts for one step

    def statements(self) -> tuple[list[DraftStatement], Steps]:
        product, key = self.product, self.key
        a, b = (values.reindex(x, {product.reduced[0]: key}) for x in product.operands)
        _require(product.operands[0].buffer in self.softmax and product.operands[1].buffer not in self.writers)
        (weight,) = values.rewrite([a], self._inlined)
        (result,) = values.rewrite([values.fold(ops.SUM, [key], weight, b, row=product.row)], with_running_peak)
        before = self._before_softmax()
        score = self._whole_score(before)
        last, mask = last_visible(score, key), _mask_of(score)
        last = None if last is None or key in leaves(last) else last
        mask = mask if mask and key in mask.axes else None
        _require(interval(key.extent)[1] > (_LEAST_MASKED if mask else self.steps.size))

        running = _Running(self.draft.outer, product, self.steps, self._in_step(self._scores()))
        closing = self._by_rows(running.finished(result, self.score, key))
        for nest in self.draft.nests:
            if nest not in (*before, product) and nest.buffer not in self.softmax:
                _require(not nest.is_contraction and self.rows.keys().isdisjoint(nest.reads))
                value = values.rewrite(values.rewrite([nest.value], self._inlined), with_running_peak)[0]
                closing.append(replace(nest, value=running.finished(value, self.score, key)))
        each = [*(self._in_step(nest) if nest.buffer in self.rows else nest for nest in before), *running.nests]
        each.append(self._in_step(product, running.weights, running.sums))
        body = [*map(as_statement, each), *_only_if([running.mean], -1 - LAST_STEP), *_only_if(closing, LAST_STEP)]
        block = {key: PROBED + Axis("j0", self.steps.span)}
        probe = Probe(values.reindex(mask, block), running.peak) if mask else None
        return body, replace(self.steps, last=last, probe=probe, carried=running.carried)

    def _inlined(self, load: Value) -> Value:
        """A rule for `values.rewrite`, which makes the softmax's reductions folds."""
        if not isinstance(load, Load) or load.buffer not in self.softmax:
            return load
        nest = self.writers[load.buffer]
        inner = self.draft.inner(nest)
        _require(not (nest.is_contraction or load.where or load.via or load.buffer in self.shared))
        _require([axis.extent for axis in inner] in ([], [self.key.extent]))
        names: dict[Axis, Size] = dict.fromkeys(inner, self.key)
        _require((nest.offset, load.offset) == ((inner[0], self.key) if inner and not nest.reduced else (0, 0)))
        (value,) = values.rewrite([values.reindex(nest.value, names)], self._inlined)
        return values.cast(values.fold(nest.reduction, [self.key], value) if nest.reduction else value, load.dtype)

    def _by_rows(self, result: Value) -> list[Nest]:
        """The nests that give the product. Its factors for each row come first, so that vectors take many rows."""
        product, (column,) = self.product, self.product.columns
        operands = (x for value in values.walk([result]) if column in value.axes for x in value.inputs)
        nests, new = [], dict[Value, Value]()
        for x in dict.fromkeys(operands):
            if column not in x.axes and isinstance(x, Map) and x.dtype is DType.F32:
                nests.append(Nest(Buffer(f"factor_{len(new)}", x.dtype, 1, Role.SCRATCH), 0, x, self.draft.outer))
                new[x] = values.load(nests[-1].buffer, 0)
        return [*nests, Nest(product.buffer, product.offset, values.replaced([result], new)[0], product.axes)]

    def _scores(self) -> Nest:
        """They are stored, unless they are already."""
        buffer = Buffer("scores", DType.F32, self.key.extent, Role.SCRATCH)
        self.rows[buffer] = replace(buffer, size=self.steps.most)
        return Nest(buffer, self.key, self.score, (*self.draft.outer, self.key))

    def _before_softmax(self) -> list[Nest]:
        """What the scores need. Those that fill a row along with them join `rows`."""
        needed: set[Buffer] = set()
        whole: set[Buffer] = set()
        found = []

        def note(loads: Iterable[Load], along: Axis | None) -> None:
            for load in loads:
                if along not in load.axes:
                    whole.add(load.buffer)
                elif load.buffer in self.writers:
                    _require(load.offset == along and not load.where and load.buffer not in self.shared)
                    self.rows[load.buffer] = replace(load.buffer, size=self.steps.most)
                needed.add(load.buffer)

        note(values.loads(self.score), self.key)
        for nest in (nest for nest in reversed(self.draft.nests) if nest.buffer in needed):
            _require(nest.buffer.role is Role.SCRATCH)
            inner = self.draft.inner(nest)
            if nest.buffer in self.rows:
                along = [axis for axis in inner if axis not in nest.reduced]
                _require(along == [nest.offset] and along[0].extent == self.key.extent and nest.buffer not in whole)
                note(nest.loads, along[0])
            else:
                _require(not nest.is_contraction and all(axis.extent != self.key.extent for axis in inner))
                note(nest.loads, None)
            found.append(nest)
        return found[::-1]

    def _whole_score(self, before: Sequence[Nest]) -> Value:
        """In terms of products and of memory."""
        plain = {nest.buffer: nest for nest in before if nest.buffer in self.rows and not nest.reduced}

        def rule(value: Value) -> Value:
            if not isinstance(value, Load) or not (nest := plain.get(value.buffer)):
                return value
            return values.rewrite([values.reindex(nest.value, {nest.offset: self.key})], rule)[0]

        return values.rewrite([self.score], rule)[0]

    def _in_step(self, nest: Nest, weights: Buffer | None = None, sums: Buffer | None = None) -> Nest:
        """A row's part, or with those two the product's."""
        along, start = nest.reduced[0] if weights else nest.offset, STEP * self.steps.size
        assert isinstance(along, Axis)
        rows = {nest.operands[0].buffer: weights} if weights else self.rows

        def move(buffer: Buffer, offset: Size) -> tuple[Buffer, Size]:
            _require(buffer.role is not Role.PANELS)  # their order suits only a whole matrix
            if buffer in rows:
                return rows[buffer], offset - start
            return sums if sums and buffer is nest.buffer else buffer, offset

        return nest.substitute({along: start + Axis(along.name if nest.row else "j0", self.steps.span)}, move)


def _mask_of(score: Value) -> Value | None:
    """The score's biases, and what replaces it where it is hidden, if they need nothing that the tile computes."""

    def is_free(value: Value) -> bool:
        parts = values.walk([value])
        return not any(isinstance(x, Checked) or (isinstance(x, Load) and x.buffer.role is Role.SCRATCH) for x in parts)

    match score:
        case Map(op=ops.ADD, inputs=terms):
            masks = [mask for term in terms if (mask := term if is_free(term) else _mask_of(term))]
            return compute(ops.ADD, *masks) if len(masks) == 2 else next(iter(masks), None)
        case Map(op=ops.SELECT, inputs=(test, *sides)) if is_free(test):
            hides = [isinstance(x, Literal) and x.value <= HIDING for x in sides]
            masks = [x if is_hidden else _mask_of(x) or _ZERO for x, is_hidden in zip(sides, hides, strict=True)]
            return compute(ops.SELECT, test, *masks) if any(hides) else None
    return None


def _only_if(nests: Iterable[Nest], condition: Size) -> list[DraftStatement]:
    return [replace(x, when=(condition,)) for x in map(as_statement, nests) if isinstance(x, Sweep)]


class _Running:
    """The nests of one step of the softmax."""

    def __init__(self, outer: tuple[Axis, ...], product: Nest, steps: Steps, scores: Nest) -> None:
        self.outer, self.nests = outer, list[Nest]()
        key, dtype = scores.axes[-1], product.operands[0].dtype
        score = scores.value
        if not (isinstance(score, Load) and score.buffer.role is Role.SCRATCH):
            score = self._store(scores)
        peak, kept, added = (Buffer(name, DType.F32, 1, Role.SCRATCH) for name in ("peak", "kept", "added"))
        mean, self.sums = (replace(product.buffer, name=name) for name in ("mean", "sums"))
        self.carried = peak, kept, added, mean
        old_peak, old_kept, old_added = (_earlier(buffer, 0) for buffer in self.carried[:3])

        old_peak = compute(ops.SELECT, values.holds([STEP - 1]), old_peak, _HIDDEN)
        highest = self._store(Nest(replace(peak, name="highest"), 0, score, outer, (key,), ops.MAXIMUM))
        self.peak = self._store(Nest(peak, 0, compute(ops.MAX, old_peak, highest), outer))
        shift = compute(ops.SELECT, compute(ops.EQ, self.peak, _HIDDEN), _ZERO, self.peak)
        shift = self._store(Nest(replace(peak, name="shift"), 0, shift, outer))
        decay = compute(ops.EXP_NONPOSITIVE, compute(ops.SUB, old_peak, shift))
        self.kept = self._store(Nest(kept, 0, compute(ops.MUL, compute(ops.ADD, old_kept, old_added), decay), outer))

        # A power of two on the weights keeps a step's sums in range. Values of float16 need none.
        room = 1 if product.operands[1].dtype is DType.F16 else 1 << (steps.size - 1).bit_length()
        weight = compute(ops.EXP_NONPOSITIVE, compute(ops.SUB, score, shift))
        smaller = weight if room == 1 else compute(ops.MUL, weight, values.literal(DType.F32, 1 / room))
        self.weights = Buffer("weights", dtype, steps.most, Role.SCRATCH)
        self._store(Nest(self.weights, key, smaller, scores.axes))
        self.total = compute(ops.ADD, self.kept, self._store(Nest(added, 0, weight, outer, (key,), ops.SUM)))

        # A step that sees nothing leaves the mean exactly as it is, so it does not matter which tiles skip that step.
        divisor = compute(ops.MAX, self.total, _ONE)  # a total is 0, or at least 1
        earlier = compute(ops.MUL, _earlier(mean, product.offset), compute(ops.DIV, self.kept, divisor))
        latest = compute(ops.DIV, values.literal(DType.F32, room), divisor)
        latest = compute(ops.MUL, values.load(self.sums, product.offset), latest)
        self.mean = Nest(mean, product.offset, compute(ops.ADD, earlier, latest), product.axes)

    def _store(self, nest: Nest) -> Value:
        self.nests.append(nest)
        return values.load(nest.buffer, nest.offset)

    def finished(self, root: Value, score: Value, key: Axis) -> Value:
        """With its folds replaced by what the last step has found."""
        summed = compute(ops.MUL, self.mean.value, self.total)

        def scaled(value: Value, op: ops.Op, scale: Value) -> Value:
            """Scales the total, which it usually cancels."""
            if isinstance(value, Map) and value.op is ops.SELECT:
                return compute(ops.SELECT, value.inputs[0], *(scaled(x, op, scale) for x in value.inputs[1:]))
            if op is ops.MUL and isinstance(scale, Map) and scale.op is ops.DIV and scale.inputs[0] is _ONE:
                op, scale = ops.DIV, scale.inputs[1]
            if value is summed:
                return compute(ops.MUL, self.mean.value, compute(op, self.total, scale))
            return compute(op, value, scale)

        def rule(value: Value) -> Value:
            if isinstance(value, Fold):
                _require(value.over == (key,) and value.inputs[0] is score)
                _require(value.running or value.reduction is ops.MAXIMUM)
                return summed if value.row else self.total if value.running else self.peak
            if isinstance(value, Map) and value.op in (ops.MUL, ops.DIV) and summed in values.walk([value]):
                return scaled(value.inputs[0], value.op, value.inputs[1])
            return value

        return values.rewrite([root], rule)[0]


def _earlier(buffer: Buffer, offset: Size) -> Value:
    return values.load(Steps.earlier(buffer), offset, [STEP - 1])
