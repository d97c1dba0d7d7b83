"""Gives the tensors of copies a second buffer, so that one turn's copies overlap another's arithmetic.

Each buffer has a flag that says it is free. That is raised before the loop, awaited before the buffer's first use in
a turn, raised after its last, and awaited once more after the loop.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import replace

from ....ir.sizes import Size, Symbol, leaves
from ....ir.values import Buffer, Role
from .. import code
from ..code import Body, Instruction, Pipe, Tensor, View

_TILE_EVENTS, _CHUNK_EVENTS = 1, 3  # the first of a pair; `synchronise` has event 0


def accesses(body: Iterable[Instruction]) -> Iterator[tuple[Tensor, Instruction]]:
    for instruction in code.walk(body):
        for view in (*instruction.reads, *instruction.writes):
            if isinstance(view.base, Tensor):
                yield view.base, instruction


def overlapped(body: Body, single: Iterable[Tensor], fixed: Set[Symbol]) -> Body:
    """A core's whole program, as a loop over `TURN`. Loads that use only `fixed` symbols are made once, before it."""
    writers = Counter(view.base for instruction in code.walk(body) for view in instruction.writes)
    once = [x for x in body if isinstance(x, code.Load) and writers[x.result.base] == 1 and _is_fixed(x, fixed)]
    body = tuple(instruction for instruction in body if instruction not in once)
    uses = Counter(tensor for tensor, _ in accesses((*once, *body)))
    copied = {tensor for tensor, x in accesses(body) if isinstance(x, code.Load | code.Store)}.difference(single)

    def own(body: Body) -> list[Tensor]:
        """The tensors of copies that nothing outside the body uses, and no loop inside it has to itself."""
        found = [t for t, count in Counter(t for t, _ in accesses(body)).items() if t in copied and count == uses[t]]
        inside = {t for loop in body if isinstance(loop, code.Loop) for t in own(loop.body)}
        return [tensor for tensor in found if tensor not in inside]

    def in_loops(body: Body) -> Iterator[Instruction]:
        """Of loops within loops, the innermost takes the second pair of events."""
        for loop in body:
            if not isinstance(loop, code.Loop):
                yield loop
            elif (inner := tuple(in_loops(loop.body))) != loop.body:
                yield replace(loop, body=inner)
            else:
                before, turn, after = _ring(loop.body, own(loop.body), loop.index, _CHUNK_EVENTS)
                yield from (*before, replace(loop, body=turn), *after)

    nested = {t for loop in code.walk(body) if isinstance(loop, code.Loop) for t in own(loop.body)}
    tensors = [tensor for tensor in own(body) if tensor not in nested]
    before, turn, after = _ring(tuple(in_loops(body)), tensors, code.TURN, _TILE_EVENTS)
    return (*once, *before, code.Loop(code.TURN, Symbol("turns"), turn), *after)


def _is_fixed(load: code.Load, fixed: Set[Symbol]) -> bool:
    source = load.source
    assert isinstance(source.base, Buffer)
    sizes = (source.offset, *source.shape, *source.strides)
    return source.base.role is Role.INPUT and not any(leaves(size) - fixed for size in sizes)


def _ring(body: Body, tensors: list[Tensor], turn: Size, event: int) -> tuple[Body, Body, Body]:
    if not tensors:
        return (), body, ()
    uses: dict[Tensor, list[tuple[int, Pipe]]] = {tensor: [] for tensor in tensors}
    for position, outer in enumerate(body):
        for tensor, instruction in accesses([outer]):
            if tensor in uses and instruction.pipe:
                uses[tensor].append((position, instruction.pipe))
    spans: dict[tuple[Pipe, Pipe], list[int]] = defaultdict(list)
    for found in uses.values():
        start, first = found[0]
        for position, pipe in found:
            if pipe is not first:
                spans[pipe, first] += [start, position]
    doubled = {tensor: replace(tensor, buffers=2, slot=turn % 2) for tensor in tensors}
    result: list[Instruction] = []
    for position, instruction in enumerate(body):
        result += [code.WaitFlag(*pair, event + turn % 2) for pair, span in spans.items() if min(span) == position]
        result.append(_with_tensors(instruction, doubled))
        result += [code.SetFlag(*pair, event + turn % 2) for pair, span in spans.items() if max(span) == position]
    flags = [(*pair, event + slot) for pair in spans for slot in range(2)]
    return tuple(code.SetFlag(*flag) for flag in flags), tuple(result), tuple(code.WaitFlag(*flag) for flag in flags)


def _with_tensors(instruction: Instruction, new: Mapping[Tensor, Tensor]) -> Instruction:
    changes: dict[str, object] = {}
    for name, x in vars(instruction).items():
        if isinstance(x, View) and isinstance(x.base, Tensor) and x.base in new:
            changes[name] = replace(x, base=new[x.base])
        elif name in ("body", "otherwise"):
            changes[name] = tuple(_with_tensors(inner, new) for inner in x)
    return replace(instruction, **changes) if changes else instruction
