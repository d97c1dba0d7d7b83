"""Scans and scatters as Triton. Their sizes and buffers are those that the CPU's headers describe."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...ir import ops
from ...ir.dtypes import DType
from ...ir.graph import Routine
from ...ir.nests import Invocation
from ...ir.sizes import Size, ceil_div, maximum, product
from ...ir.values import Buffer, Role
from .maps import cast, filled, pointer_type
from .printer import Code

_REDUCTIONS = tuple(ops.COMBINATIONS)  # by their numbers
_BLOCK = 1024


class Pass(NamedTuple):
    """One launch of a routine."""

    code: Code
    programs: Size
    buffers: tuple[Buffer, ...]
    numbers: tuple[Size, ...]
    faults: int = 0


def passes_of(step: Invocation) -> list[Pass]:
    """None if the host has to run it."""
    if isinstance(node := step.node, Routine) and node.dtype is not DType.BOOL and node.name in _ROUTINES:
        return _ROUTINES[node.name](node, step)
    return []


def _pass(
    name: str,
    lines: Sequence[str],
    programs: Size,
    buffers: dict[str, Buffer],
    numbers: dict[str, Size],
    faults: int = 0,
) -> Pass:
    signature = (
        *((pointer, pointer_type(buffer.dtype)) for pointer, buffer in buffers.items()),
        *[("fault", "*i64")] * faults,
        *((number, "i64") for number in numbers),
    )
    text = "\n    ".join([f"def {name}({', '.join(name for name, _ in signature)}):", *lines]) + "\n"
    return Pass(Code(name, text, signature, 4, 1), programs, (*buffers.values(),), (*numbers.values(),), faults)


def _positions(block: int) -> str:
    return f"tl.program_id(0).to(tl.int64) * {block} + tl.arange(0, {block})"


def _scan(node: Routine, step: Invocation) -> list[Pass]:
    """A tile is some lines, which it takes block by block. Floats accumulate in float64."""
    outer, length, inner, how, exclusive, reverse, has_factors = node.sizes
    assert isinstance(how, int)
    if has_factors or not (reduction := _REDUCTIONS[how]):
        return []
    wide, (lines, block) = DType.F64 if node.dtype.is_float else node.dtype, (2, 512) if inner == 1 else (32, 32)
    identity, combine = reduction.identity(node.dtype), f"combine_{reduction}"
    place = "(length - 1 - {})" if reverse else "{}"
    text = [
        f"line = {_positions(lines)}",
        f"start = ({'line * length' if inner == 1 else 'line // inner * length * inner + line % inner'})[:, None]",
        f"carry = {filled([lines], identity, wide)}",
        f"for first in range(0, length, {block}):",
        f"    i = (first + tl.arange(0, {block}).to(tl.int64))[None, :]",
        "    inside = (line < lines)[:, None] & (i < length)",
        f"    at = start + {place.format(f'(i - {exclusive})')}{' * inner' * (inner != 1)}",
        f"    terms = tl.load(values + at, inside & (i >= {exclusive}), {filled([], identity, node.dtype)})",
        f"    wide = {cast('terms', node.dtype, wide)}",
        f"    running = {combine}(carry[:, None], scan(wide, 1, {combine}))",
        f"    at = start + {place.format('i')}{' * inner' * (inner != 1)}",
        f"    tl.store(results + at, {cast('running', wide, node.dtype)}, inside)",
        f"    last = tl.where(i == first + {block - 1}, running, {filled([], identity, wide)})",
        f"    carry = fold(last, 1, {combine})",
    ]
    buffers = {"values": step.operands[0], "results": step.results[0]}
    numbers = {"lines": outer * inner, "length": length, "inner": inner}
    return [_pass("running", text, ceil_div(outer * inner, lines), buffers, numbers)]


def _scatter(node: Routine, step: Invocation) -> list[Pass]:
    """Of the runs that replace one place, the last wins. Sums are atomic, so floats add up in no fixed order."""
    elements, how, run, depth, _, wraps, *rest = node.sizes
    assert isinstance(how, int) and isinstance(depth, int)
    reduction, dtype = _REDUCTIONS[how], node.dtype
    atomic = {ops.SUM: "add"} | ({ops.MAXIMUM: "max", ops.MINIMUM: "min"} if dtype.is_integer else {})
    if reduction and (reduction not in atomic or dtype.bytes < 4):
        return []
    data, indices, updates, result = (*step.operands, *step.results)
    extents, steps = rest[::2], rest[1::2]
    numbers = {"count": product(extents[depth:]) * maximum(run, 1), "run": run}
    for number, pair in enumerate(zip(extents, steps, strict=True)):
        numbers[f"extent{number}"], numbers[f"step{number}"] = pair
    find = [f"n = {_positions(_BLOCK)}", "inside = n < count", "number = n // tl.maximum(run, 1)"]
    find += ["start = n * 0", "rest = number"]
    for k in reversed(range(depth, len(extents))):
        find += [f"start += rest % extent{k} * step{k}", f"rest = rest // extent{k}"]
    for k in range(depth):
        find += [
            f"index = tl.load(indices + number * {depth} + {k}, inside, 0)",
            f"is_bad = inside & ((index < {f'-extent{k}' if wraps else 0}) | (index >= extent{k}))",
            "tl.store(fault + n * 0, index, is_bad)",
            f"tl.store(fault + 1 + n * 0, n * 0 + extent{k} + 1, is_bad)",
            "inside = inside & (is_bad == 0)",
            f"start += tl.where(index < 0, index + extent{k}, index) * step{k}",
        ]
    find += ["inside = inside & (run > 0)", "element = n - number * run", "slot = start // tl.maximum(run, 1)"]
    winners = Buffer(f"{result}_winners", DType.I64, elements // maximum(run, 1), Role.SCRATCH)

    def over_updates(name: str, line: str, **buffers: Buffer) -> Pass:
        programs = ceil_div(numbers["count"], _BLOCK)
        return _pass(name, [*find, line], programs, {"indices": indices, **buffers}, numbers, 1)

    copy = [f"n = {_positions(_BLOCK)}", "tl.store(result + n, tl.load(data + n, n < count), n < count)"]
    first = _pass("copy", copy, ceil_div(elements, _BLOCK), {"data": data, "result": result}, {"count": elements})
    write = "(result + start + element, tl.load(updates + n, inside), inside"
    if reduction:
        line = f'tl.atomic_{atomic[reduction]}{write}, sem="relaxed")'
        return [first, over_updates("combine", line, updates=updates, result=result)]
    leads = "inside & (element == 0)"
    last = f"tl.store{write} & (tl.load(winners + slot, inside, -1) == number))"
    return [
        first,
        over_updates("clear", f"tl.store(winners + slot, n * 0 - 1, {leads})", winners=winners),
        over_updates("vote", f'tl.atomic_max(winners + slot, number, {leads}, sem="relaxed")', winners=winners),
        over_updates("overwrite", last, winners=winners, updates=updates, result=result),
    ]


_ROUTINES: dict[str, Callable[[Routine, Invocation], list[Pass]]] = {"scan": _scan, "scatter": _scatter}
