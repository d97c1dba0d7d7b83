"""Prints a sweep as a loop nest. Its shape depends on whether the lanes lie along a reduced axis.

Whole vectors run first, and a masked body takes tails, padded edges and unaligned heads. Strided accesses that lie side
by side become one transposing load or store. Long float sums move into float64 every 16 additions. The divisions that
place a merged row in its image are counted up beside the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from ...ir import ops
from ...ir.dtypes import DType
from ...ir.nests import volume
from ...ir.sizes import Axis, exact_quotient, interval, leaves
from ...ir.tile import Store, Sweep
from ...ir.values import Buffer, Holds, Load, Value, literal
from ...schedule.prefetch import ROW_BLOCK
from ..c_text import Writer, integer
from .body import Body, all_hold, apply
from .c_text import computed, converted, splat
from .lane_loop import lane_loop
from .moves import print_moves
from .neighbours import neighbours, repeated
from .quotients import Quotients

_BLOCK = 4
_LIGHT_BODY = 8  # instructions. Below this, one accumulator's latency would bound the loop.
_SHORT_SUM = 4096  # elements. A longer float sum moves its accumulators into float64 as it goes.
_ADDITIONS = 16  # to each accumulator between those moves, as in NumPy's pairwise sum
_FEW_ROWS = 32  # a reduction across lanes this short is done in one go
_STRIP = 1024  # a longer one keeps this many totals at a time


def print_sweep(out: Writer, sweep: Sweep, width: int, may_stream: Collection[Buffer]) -> None:
    body = Body(out, sweep, width)
    kept = [axis for axis in sweep.axes if axis not in sweep.reduced and axis not in (sweep.lane, sweep.block)]
    reduced = [axis for axis in sweep.axes if axis in sweep.reduced and axis != sweep.lane]
    # A sweep that only prefetches is a waste of time on tensors that stay in the cache.
    with out.block("" if sweep.stores else "if (stream)"):
        if sweep.block:
            return _blocked(body, kept, sweep.block, may_stream)
        with _rows(body, kept[:-1]) as outside:
            if kept:
                _last_rows(outside, kept, lambda row: _row(row, kept, reduced, may_stream))
            else:
                _row(outside, kept, reduced, may_stream)
    return None


def _row(body: Body, kept: list[Axis], reduced: list[Axis], may_stream: Collection[Buffer]) -> None:
    body.hoist(kept)
    if print_moves(body):
        return
    if not body.sweep.reduced:
        lane_loop(body, kept, lambda b, _: b.store_all(), may_stream=may_stream)
    elif body.sweep.lane in body.sweep.reduced:
        _along_lanes(body, kept, reduced, may_stream)
    elif interval(volume(reduced))[1] <= _FEW_ROWS:
        _across_few_rows(body, kept, reduced)
    else:
        _across_rows(body, kept, reduced)


def _loop(axis: Axis) -> str:
    return f"for (int64_t {axis} = 0; {axis} < {integer(axis.extent)}; {axis}++)"


@contextmanager
def _rows(body: Body, axes: Sequence[Axis]) -> Iterator[Body]:
    """Like `_loops`, but the sweep inside them is a new one, without their divisions."""
    with ExitStack() as stack:
        for depth, axis in enumerate(axes):
            body.hoist(axes[:depth])
            quotients = Quotients(body, axes[:depth], axis)
            stack.enter_context(body.out.block(_loop(axis)))
            body = quotients.inside(body)
        body.hoist(axes)
        yield body


def _last_rows(body: Body, kept: list[Axis], row: Callable[[Body], None]) -> None:
    """The innermost loop over rows, which may take several at a time."""
    out, axis = body.out, kept[-1]
    quotients = Quotients(body, kept[:-1], axis)
    with out.block(_loop(axis)):
        body = quotients.inside(body)
        if len(quotients.rises) == len(quotients.symbols) and (several := neighbours(body.sweep, axis, _BLOCK)):
            tests = [f"{axis} + {_BLOCK} <= {end}" for end in (integer(axis.extent), *quotients.rises.values())]
            tests += [all_hold([condition]) for condition in several.conditions]
            body = body.inner(at_edge=True)
            with out.block(f"if ({' && '.join(tests)})"):
                row(body.inner(sweep=several.sweep, abreast=_BLOCK))
                out(f"{axis} += {_BLOCK - 1};", "continue;")
        row(body)


@contextmanager
def _loops(body: Body, bound: Sequence[Axis], axes: Sequence[Axis]) -> Iterator[Body]:
    """Plain loops. Before each, and inside the last, computes what no longer varies."""
    with ExitStack() as stack:
        for depth, axis in enumerate(axes):
            body.hoist([*bound, *axes[:depth]])
            stack.enter_context(body.out.block(_loop(axis)))
            body = body.inner()
        body.hoist([*bound, *axes])
        yield body


def _blocked(body: Body, kept: list[Axis], block: Axis, may_stream: Collection[Buffer]) -> None:
    sweep, out, name = body.sweep, body.out, block.name
    variants = [
        (repeated(sweep, block, _BLOCK), _BLOCK),
        *([(sweep, 1)] if exact_quotient(block.extent, _BLOCK) is None else []),
    ]
    with _loops(body, [], kept) as inside:
        out(f"int64_t {name} = 0;")
        for variant, step in variants:
            with out.block(f"for (; {name} + {step} <= {integer(block.extent)}; {name} += {step})"):
                rows = inside.inner(sweep=variant)
                rows.hoist([*kept, block])
                lane_loop(rows, [*kept, block], lambda b, _: b.store_all(), may_stream=may_stream)


class _Accumulator:
    """The running result of one reducing store, in `copies` registers."""

    def __init__(self, out: Writer, store: Store, copies: int = 1) -> None:
        assert store.reduction
        self.out, self.store, self.op, self.dtype = out, store, store.reduction.combine, store.value.dtype
        self.identity = splat(self.dtype, store.reduction.identity(self.dtype))
        self.names = [out.fresh("acc") for _ in range(copies)]
        self.total = out.fresh("total")
        self.is_float_sum = store.reduction is ops.SUM and self.dtype.is_float
        self.total_type = DType.F64 if self.is_float_sum else self.dtype
        self.total_identity = splat(self.total_type, store.reduction.identity(self.dtype))

    def declare(self) -> None:
        self.out(f"v{computed(self.dtype)} {', '.join(f'{name} = {self.identity}' for name in self.names)};")

    def add(self, body: Body, term: Value, copy: int, masked: bool) -> None:
        def in_use(value: str, spare: str) -> str:
            mask = f"tw_lanes_below({body.count})"
            return apply(ops.SELECT, self.dtype, mask, value, spare) if masked and body.count else value

        name = self.names[copy]
        if self.op is ops.ADD and body.fuses(term, into_nonnegative=True):
            result = in_use(body.fused(name, term), name)
        else:
            # Spare lanes take the identity, not 0: that would win the maximum of a negative row.
            result = apply(self.op, self.dtype, name, in_use(body[term], self.identity))
        self.out(f"{name} = {result};")

    def combined(self) -> str:
        terms = self.names
        while len(terms) > 1:
            terms = [f"({apply(self.op, self.dtype, a, b)})" for a, b in zip(terms[::2], terms[1::2], strict=True)]
        return terms[0]

    def added_to(self, total: str) -> str:
        return apply(self.op, self.total_type, total, converted(self.combined(), self.dtype, self.total_type))

    def folded(self, text: str, dtype: DType) -> str:
        return f"tw_fold_{self.op.name}_{computed(dtype)}({text})"


def _along_lanes(body: Body, kept: list[Axis], reduced: list[Axis], may_stream: Collection[Buffer]) -> None:
    sweep, out = body.sweep, body.out
    assert sweep.lane
    light = sum(value.cost for value in sweep.values if sweep.lane in value.axes) <= _LIGHT_BODY
    copies = 4 if light and interval(sweep.lane.extent)[1] >= 8 * body.width else 1
    accumulators = [_Accumulator(out, store, copies) for store in sweep.stores if store.reduction]
    long = interval(volume(sweep.reduced))[1] > _SHORT_SUM * copies // 4
    exact = [a for a in accumulators if a.is_float_sum and long]
    for accumulator in accumulators:
        accumulator.declare()
    if exact:
        out("int64_t additions = 0;", *(f"vf64 {a.total} = {a.total_identity};" for a in exact))

    def emit(vector: Body, copy: int) -> None:
        if exact and copy == 0:
            with out.block(f"if (__builtin_expect(++additions % {_ADDITIONS} == 0, 0))"):
                for a in exact:
                    out(f"{a.total} = {a.added_to(a.total)};", f"{' = '.join(a.names)} = {a.identity};")
        vector.store_all()
        for accumulator in accumulators:
            accumulator.add(vector, accumulator.store.value, copy, masked=True)

    with _loops(body, kept, reduced) as inside:
        lane_loop(inside, [*kept, *reduced], emit, copies=copies, may_stream=may_stream)
    for a in accumulators:
        result = converted(a.folded(a.combined(), a.dtype), a.dtype, a.store.buffer.dtype)
        if a in exact:
            precise = converted(a.folded(a.added_to(a.total), DType.F64), DType.F64, a.store.buffer.dtype)
            result = f"additions < {_ADDITIONS} ? {result} : {precise}"
        body.store(a.store, result, a.store.buffer.dtype)


def _accumulate(vector: Body, accumulators: list[_Accumulator]) -> None:
    vector.store_all()
    for accumulator, store in zip(accumulators, (x for x in vector.sweep.stores if x.reduction), strict=True):
        accumulator.add(vector, store.value, 0, masked=False)


def _cases(body: Body, axis: Axis) -> list[tuple[str, Body]]:
    """A row of a window may lie in the padding as a whole, and then one test serves all its taps."""
    guarded = {frozenset(c for c in load.where if axis in leaves(c)) - body.assumed for load in body.sweep.loads}
    if len(guarded := guarded - {frozenset()}) != 1 or any(body.step(c) != 0 for c in next(iter(guarded))):
        return [("", body)]
    (conditions,) = guarded

    def outside(value: Value) -> Value:
        fails = isinstance(value, Load | Holds) and conditions.issubset(value.indices[isinstance(value, Load) :])
        return literal(value.dtype, 0) if fails else value

    test = " && ".join(sorted(f"{integer(condition)} >= 0" for condition in conditions))
    within = body.inner(assumed=body.assumed | conditions)
    return [(f"if ({test})", within), ("else", body.inner(sweep=body.sweep.rewritten(outside)))]


def _across_few_rows(body: Body, kept: list[Axis], reduced: list[Axis]) -> None:
    lane = body.sweep.lane
    assert lane

    def emit(vector: Body, _: int) -> None:
        accumulators = [_Accumulator(body.out, store) for store in body.sweep.stores if store.reduction]
        for accumulator in accumulators:
            accumulator.declare()
        with _loops(vector, [*kept, lane], reduced[:-1]) as outside, body.out.block(_loop(reduced[-1])):
            for head, case in _cases(outside.inner(), reduced[-1]):
                with body.out.block(head):
                    case.hoist(case.sweep.axes)
                    _accumulate(case, accumulators)
        for accumulator in accumulators:
            vector.store(accumulator.store, accumulator.combined(), accumulator.dtype)

    lane_loop(body, kept, emit)


def _across_rows(body: Body, kept: list[Axis], reduced: list[Axis]) -> None:
    """Reads memory row after row, as it lies, and keeps the totals of a strip of columns on the stack."""
    out, lane, (*outer, row) = body.out, body.sweep.lane, reduced
    assert lane
    accumulators = [_Accumulator(out, store) for store in body.sweep.stores if store.reduction]
    vectors = max(_STRIP // body.width // len(accumulators), 1)
    slot, span, rows = f"[({lane.name} - strip) / {body.width}]", ("strip", "strip_end"), integer(row.extent)

    def emit(vector: Body, _: int) -> None:
        for accumulator in accumulators:
            accumulator.declare()
        vector.hoist([*kept, *outer, lane])
        with out.block(f"for (int64_t {row.name} = block; {row.name} < block_end; {row.name}++)"):
            _accumulate(vector.inner(), accumulators)
        out(*(f"{a.total}{slot} = {a.added_to(a.total + slot)};" for a in accumulators))

    def finish(vector: Body, _: int) -> None:
        for a in accumulators:
            vector.store(a.store, a.total + slot, a.total_type)

    with out.block(f"for (int64_t strip = 0; strip < {integer(lane.extent)}; strip += {vectors * body.width})"):
        out(f"const int64_t strip_end = tw_least(strip + {vectors * body.width}, {integer(lane.extent)});")
        for a in accumulators:
            out(f"v{computed(a.total_type)} {a.total}[{vectors}];")
            out(f"for (int i = 0; strip + i * {body.width} < strip_end; i++) {a.total}[i] = {a.total_identity};")
        blocks = f"for (int64_t block = 0; block < {rows}; block += {ROW_BLOCK})"
        with _loops(body.inner(), kept, outer) as inside, out.block(blocks):
            out(f"const int64_t block_end = tw_least(block + {ROW_BLOCK}, {rows});")
            lane_loop(inside, [*kept, *outer], emit, span)
        lane_loop(body.inner(sweep=replace(body.sweep, stores=())), kept, finish, span)
