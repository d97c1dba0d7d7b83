"""Checks what every pass must leave true of a graph, of its loop nests, and of a phase of the tile IR."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import filterfalse, pairwise

from ..errors import CompilerBug
from ..ir import graph as nodes
from ..ir import ops
from ..ir.blockwise import Blockwise
from ..ir.conversions import Formatted
from ..ir.nests import Lowered
from ..ir.sizes import Axis, Size, Var, bounded, leaves, total
from ..ir.tile import PARITY, STEP, Contract, Phase, Statement, Sweep
from ..ir.values import Buffer, Checked, Fold, Holds, Index, Literal, Load, Map, Role, Value


def verify(ir: nodes.Graph | Lowered | Phase, blame: str, verified: Iterable[nodes.Node] = ()) -> None:
    """Nodes never change, so those that are `verified` already need no second look."""
    match ir:
        case nodes.Graph():
            new = filterfalse(set(verified).__contains__, ir.nodes)
            problem = next((f"{x.origin}: {x!r} is malformed" for x in filterfalse(_well_formed, new)), None)
        case Lowered():
            problem = _problem_in_nests(ir)
        case Phase():
            problem = next(_problems_in_phase(ir), None)
        case _:
            raise _unknown(ir)
    if problem:
        raise CompilerBug(f"after the pass {blame!r}, {problem}")


def _unknown(item: object) -> CompilerBug:
    return CompilerBug(f"the verifier has no rule for a {type(item).__name__}")


@lru_cache(maxsize=1 << 12)
def _in_own_axes(shape: nodes.Shape, *indices: Size | None) -> bool:
    used = {var for index in indices if index is not None for var in leaves(index) if isinstance(var, Axis)}
    return used <= set(nodes.axes_of(shape))


def _well_formed(node: nodes.Node) -> bool:
    shapes = [x.shape for x in node.inputs]
    match node:
        case nodes.Iota():
            return _in_own_axes(node.shape, node.value)
        case nodes.Pointwise():
            operands = node.inputs[1:] if node.op is ops.SELECT else node.inputs
            typed = len({x.dtype for x in operands}) == 1 and operands[0].dtype in node.op.dtypes
            return typed and shapes == [node.shape] * node.op.arity
        case nodes.View():
            return len(node.index) == len(shapes[0]) and _in_own_axes(node.shape, *node.index, *node.where)
        case nodes.Gather():
            selectors = shapes[1:] == [node.shape] * node.index.count(None)
            return selectors and len(node.index) == len(shapes[0]) and _in_own_axes(node.shape, *node.index)
        case nodes.Concat():
            others = {shape[: node.axis] + shape[node.axis + 1 :] for shape in (node.shape, *shapes)}
            length = total(shape[node.axis] for shape in shapes)
            return len(others) == 1 and node.shape[node.axis] in (length, bounded(length))
        case nodes.Splice():
            return shapes[2:] == [node.shape[:1]] * 2
        case nodes.Reduce():
            return node.shape == tuple(1 if a in node.axes else size for a, size in enumerate(shapes[0]))
        case nodes.MatMul():
            *batch, m, n = node.shape
            return shapes == [(*batch, m, shapes[0][-1]), (*batch, shapes[0][-1], n)]
        case nodes.Input() | nodes.Constant() | Blockwise():
            return not shapes
        case nodes.Copy():
            return shapes == [node.shape]
        case nodes.Windowed():
            ranks = {len(x) for x in (node.window, node.strides, node.dilations, node.before)}
            return ranks == {node.rank - 2} and len(shapes) == (2 if isinstance(node, nodes.Conv) else 1)
        case Formatted():
            return len(node.operands) == len(shapes)
        case nodes.Result():
            return isinstance(call := node.inputs[0], nodes.Call) and node.position < len(call.results)
        case nodes.Update() | nodes.Measure():
            return len(shapes) == 1
        case nodes.If():
            return len(shapes) == 1 + len(node.then.parameters) + len(node.otherwise.parameters)
        case nodes.Loop():
            return len(shapes) == len(node.body.parameters)
        case nodes.Routine() | nodes.Foreign():
            return True  # only their own code knows what they take
    raise _unknown(node)


def _problem_in_nests(lowered: Lowered) -> str | None:
    written = {*lowered.inputs, *lowered.constants}
    for nest in lowered.nests:
        if not nest.value.axes <= {*nest.axes, *nest.reduced} or not leaves(nest.offset) >= set(nest.axes):
            return f"the loops and the indices of this nest differ:\n{nest}"
        for buffer in nest.reads:
            if buffer not in written and buffer.size != 0:
                return f"{buffer} is read before it is written"
        if nest.buffer.role not in (Role.OUTPUT, Role.TEMPORARY):
            return f"{nest.buffer} is written"
        written.update(nest.writes)
    return None


def _problems_in_phase(phase: Phase) -> Iterator[str]:
    """It asks the prover nothing, so it is cheap, and cannot tell whether an index is in range."""
    tiles = (var for loop in phase.loops for var in (loop.factor, loop.number, loop.grains))
    bound: set[Var] = {*phase.sizes, *tiles, *((STEP, PARITY, phase.steps.span) if phase.steps else ())}
    declared = {*phase.buffers, *(buffer for buffer, _ in phase.scratch)}
    carried = dict.fromkeys(phase.steps.carried if phase.steps else (), (-1, len(phase.body)))
    lives = dict(carried)  # of scratch: the first statement that writes it, and the last that uses it
    for position, statement in enumerate(phase.body):
        if problem := _problem_in_statement(statement, phase, bound):
            yield f"{problem}, in:\n{statement}"
        reads = {load.buffer for load in statement.loads}
        yield from (f"{buffer} is not declared" for buffer in reads.union(statement.written) - declared)
        yield from (f"{x} is read before it is written" for x in reads if x.role is Role.SCRATCH and x not in lives)
        yield from (f"{x} is written" for x in statement.written if x.role not in (Role.SCRATCH, Role.OUTPUT))
        for buffer in (x for x in reads.union(statement.written) if x.role is Role.SCRATCH):
            lives[buffer] = carried.get(buffer) or (lives.get(buffer, (position,))[0], position)
    slots: dict[Size, list[Buffer]] = defaultdict(list)
    for buffer, offset in phase.scratch:
        slots[offset] += [buffer] if buffer in lives and buffer.size != 0 else []
    for slot in slots.values():
        for a, b in pairwise(sorted(slot, key=lives.__getitem__)):
            if lives[a][1] > lives[b][0]:  # a statement may overwrite what it is the last to read
                yield f"{b} overwrites {a}, which is still needed"


def _problem_in_statement(statement: Statement, phase: Phase, bound: set[Var]) -> str | None:
    match statement:
        case Sweep():
            values, offsets = statement.values, [store.offset for store in statement.stores]
            problem = _problem_in_sweep(statement, phase)
        case Contract():
            values, offsets = [*statement.loads], [statement.offset]
            problem = _problem_in_contraction(statement)
        case _:
            raise _unknown(statement)
    if not all(map(_well_typed, values)):
        return "a value's operands do not fit it"
    indices = (*offsets, *(axis.extent for axis in statement.axes), *(i for value in values for i in value.indices))
    free = {var for index in indices for var in leaves(index)} - bound
    free.difference_update(statement.axes, *(load.via for load in statement.loads))
    free.difference_update(*(value.over for value in values if isinstance(value, Fold)))
    return f"nothing defines {sorted(map(str, free))}" if free else problem


def _problem_in_sweep(sweep: Sweep, phase: Phase) -> str | None:
    if not {*sweep.reduced, sweep.lane, sweep.block} <= {*sweep.axes, None}:
        return "a reduced, lane or block axis is not one of the loops"
    is_split = any(loop.axis in sweep.reduced for loop in phase.loops)
    for store in sweep.stores:
        combined, places = sweep.reduced if store.reduction else (), leaves(store.offset)
        if not places.isdisjoint(combined) or not store.value.axes <= places.union(combined):
            return f"the places in {store.buffer} do not match the values that are stored there"
        if store.reduction and is_split and all(partial.buffer != store.buffer for partial in phase.partials):
            return f"{store.buffer} is reduced across tiles, but has no partial results"
    return None


def _problem_in_contraction(contract: Contract) -> str | None:
    if contract.result.role is not Role.SCRATCH and not contract.epilogue:
        return "the result is not in scratch"
    if contract.columns in contract.a.axes or contract.rows in contract.b.axes:
        return "the first operand varies along the columns, or the second along the rows"
    return "the result varies along the depth" if contract.depth in leaves(contract.offset) else None


def _well_typed(value: Value) -> bool:
    match value:
        case Map():
            types = {x.dtype for x in value.inputs[value.op is ops.SELECT :]}
            return len(value.inputs) == value.op.arity and len(types) == 1
        case Load():
            return value.dtype is value.buffer.dtype and len(value.via) == len(value.inputs)
        case Checked():
            return len(value.inputs) == 1 and value.dtype.is_integer
        case Fold():
            return len(value.inputs) == (2 if value.row else 1)
        case Literal() | Index() | Holds():
            return not value.inputs
    raise _unknown(value)
