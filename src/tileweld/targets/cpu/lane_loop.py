"""Prints the loop along the lanes: whole vectors first, and a masked body for whatever those cannot do."""

from __future__ import annotations

from collections.abc import Callable, Collection

from ...ir.sizes import Axis, Size, exact_quotient, leaves, stride, substitute
from ...ir.tile import Store
from ...ir.values import Buffer, Load, Role
from ..c_text import integer, operand
from .body import Body

_LINE = 64
_SHORTEST_STREAMED_ROW = (
    128  # elements. Each end of a row shares a line with its neighbour, and goes through the cache.
)


def lane_loop(
    body: Body,
    bound: Collection[Axis],
    emit: Callable[[Body, int], None],
    span: tuple[str, str] | None = None,
    copies: int = 1,
    may_stream: Collection[Buffer] = (),
) -> None:
    """`emit` prints one vector's work, and is told which of the unrolled copies it is. `bound` are the outer loops."""
    out, lane, width = body.out, body.sweep.lane, body.width
    if lane is None:
        return emit(body, 0)
    x = lane.name
    begin, end = span or ("0", integer(lane.extent))
    conditions = [c for c in _interior(body, {*bound, lane}) if not (body.at_edge and stride(c, lane) == 0)]
    streamed, aligned = _streamed(body, may_stream)
    peeled = bool(streamed) and not aligned

    def whole_vectors(until: str, stream: str) -> None:
        for number in dict.fromkeys([copies, 1]):
            with out.block(f"while ({x} + {number * width} <= {until})"):
                for copy in range(number):
                    changes = {"streamed": streamed, "stream": stream, "assumed": body.assumed.union(conditions)}
                    emit(body.inner(**changes), copy)
                    out(f"{x} += {width};")

    with out.block():
        body = body.inner()
        body.name_rows(bound)
        out(f"int64_t {x} = {begin};")
        if not conditions and not peeled:
            if not isinstance(lane.extent, int) or lane.extent >= width:
                whole_vectors(end, "stream")
            if exact_quotient(lane.extent, width) is None:
                with out.block(f"if ({x} < {end})"):
                    emit(
                        body.inner(count=str(lane.extent % width) if isinstance(lane.extent, int) else f"{end} - {x}"),
                        0,
                    )
            return None
        out(f"int64_t from = {begin}, until = {end};")
        out.declare("head", f"int64_t head = {begin};")
        for condition in conditions:
            first, step = substitute(condition, {lane: 0}), stride(condition, lane)
            if step == 0:
                out(f"if ({integer(first)} < 0) until = 0;")
            elif isinstance(step, int) and step > 0:
                out(f"from = tw_most(from, {integer(-(first // step))});")
            elif isinstance(step, int):
                out(f"until = tw_least(until, {integer(first // -step + 1)});")
        if streamed:
            # A line that takes both kinds of store is written out several times, so streams cover whole lines.
            lead = next(store for store in body.sweep.stores if store in streamed)
            line = _LINE // 4
            out(f"const int streaming = stream && {end} >= {_SHORTEST_STREAMED_ROW};")
            with out.block("if (streaming)"):
                if peeled:
                    out(f"head = tw_to_line({lead.buffer} + {operand(substitute(lead.offset, {lane: 0}))});")
                out(f"from = head + (tw_most(from - head, 0) + {line - 1}) / {line} * {line};")
                out(f"until = head + (until - head) / {line} * {line};")
        with out.block("for (;;)"):
            with out.block(f"if ({x} >= from)"):
                whole_vectors("until", "streaming")
            out(f"if ({x} >= {end}) break;")
            if peeled or exact_quotient(lane.extent, width) is None:
                out(f"const int64_t count = tw_least(({x} < head ? head : {end}) - {x}, {width});")
                emit(body.inner(count="count", may_pad=not peeled), 0)
                out(f"{x} += count;")
            else:
                emit(body.inner(), 0)
                out(f"{x} += {width};")
    return None


def _interior(body: Body, known: set[Axis]) -> list[Size]:
    """The conditions that hold away from the edges, as those of padding do, and unlike a concat's two sides."""
    lane = body.sweep.lane
    assert lane
    varying = [value for value in body.sweep.values if lane in value.axes]
    conditions = dict.fromkeys(c for value in varying if isinstance(value, Load) for c in value.where)
    return [
        condition
        for condition in conditions
        if -1 - condition not in conditions
        and condition not in body.assumed
        and isinstance(stride(condition, lane), int)
        and all(var in known for var in leaves(condition) if isinstance(var, Axis))
    ]


def _streamed(body: Body, may_stream: Collection[Buffer]) -> tuple[frozenset[Store], bool]:
    """The stores that can bypass the cache together, and whether their rows are sure to be aligned."""
    lane = body.sweep.lane
    assert lane
    stores = [
        store
        for store in body.sweep.stores
        if store.buffer in may_stream and not store.reduction and store.buffer.dtype.bytes >= 4
        if store.buffer.role is not Role.SCRATCH and stride(store.offset, lane) == 1
    ]
    line = max(_LINE // 4, body.width)
    aligned = [store for store in stores if exact_quotient(store.offset - lane, line) is not None]
    if aligned or not stores:
        return frozenset(aligned), True
    short = isinstance(lane.extent, int) and lane.extent < _SHORTEST_STREAMED_ROW
    if short or any(stride(index, lane) is None for index in body.indices):
        return frozenset(), True
    together = (s for s in stores if exact_quotient(s.offset - stores[0].offset, line) is not None)
    return frozenset(
        store for store in together if store.buffer.dtype.bytes == 4 == stores[0].buffer.dtype.bytes
    ), False
