"""Prints a sweep as a loop nest. Its shape depends on whether the lanes lie along a reduced axis."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from ...ir import ops
from ...ir.dtypes import DType
from ...ir.sizes import Axis, exact_quotient, interval
from ...ir.stages import volume
from ...ir.tile import Store, Sweep
from ...ir.values import Buffer
from ...schedule.prefetch import ROW_BLOCK
from ...schedule.vectorize import at
from ..c_text import Writer, integer
from .body import Body, apply
from .c_text import computed, converted, splat
from .lane_loop import lane_loop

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
        with _loops(body, [], kept) as inside:
            if not sweep.reduced:
                lane_loop(inside, kept, lambda b, _: b.store_all(), may_stream=may_stream)
            elif sweep.lane in sweep.reduced:
                _along_lanes(inside, kept, reduced, may_stream)
            elif interval(volume(reduced))[1] <= _FEW_ROWS:
                _across_few_rows(inside, kept, reduced)
            else:
                _across_rows(inside, kept, reduced)
    return None


@contextmanager
def _loops(body: Body, bound: Sequence[Axis], axes: Sequence[Axis]) -> Iterator[Body]:
    """Plain loops. Before each, and inside the last, computes what no longer varies."""
    with ExitStack() as stack:
        for depth, axis in enumerate(axes):
            body.hoist([*bound, *axes[:depth]])
            name = axis.name
            stack.enter_context(body.out.block(f"for (int64_t {name} = 0; {name} < {integer(axis.extent)}; {name}++)"))
            body = body.inner()
        body.hoist([*bound, *axes])
        yield body


def _blocked(body: Body, kept: list[Axis], block: Axis, may_stream: Collection[Buffer]) -> None:
    sweep, out, name = body.sweep, body.out, block.name
    four = replace(
        sweep, stores=tuple(store for step in range(_BLOCK) for store in at(sweep, {block: block + step}).stores)
    )
    variants = [(four, _BLOCK), *([(sweep, 1)] if exact_quotient(block.extent, _BLOCK) is None else [])]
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

    def add(self, body: Body, copy: int, masked: bool) -> None:
        value = body[self.store.value]
        if masked and body.count:
            # Spare lanes take the identity, not 0: that would win the maximum of a negative row.
            value = apply(ops.SELECT, self.dtype, f"tw_lanes_below({body.count})", value, self.identity)
        self.out(f"{self.names[copy]} = {apply(self.op, self.dtype, self.names[copy], value)};")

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
            accumulator.add(vector, copy, masked=True)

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
    for accumulator in accumulators:
        accumulator.add(vector, 0, masked=False)


def _across_few_rows(body: Body, kept: list[Axis], reduced: list[Axis]) -> None:
    lane = body.sweep.lane
    assert lane

    def emit(vector: Body, _: int) -> None:
        accumulators = [_Accumulator(body.out, store) for store in body.sweep.stores if store.reduction]
        for accumulator in accumulators:
            accumulator.declare()
        with _loops(vector, [*kept, lane], reduced) as inside:
            _accumulate(inside, accumulators)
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
