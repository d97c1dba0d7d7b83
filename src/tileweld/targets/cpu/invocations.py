"""Prints the host code of the steps that are not fused kernels: branches, loops, routines and foreign ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

from ...errors import CompilerBug
from ...ir.dtypes import DType
from ...ir.graph import Call, Foreign, If, Loop, Measure, Routine, Shape
from ...ir.nests import Invocation
from ...ir.plan import Plan
from ...ir.sizes import Symbol
from ...ir.values import Buffer
from ..c_text import Writer, comment
from .c_text import array
from .segments import Host


def print_invocation(
    host: Host, plan: Plan, step: Invocation, pointer: Callable[[Buffer], str], out: Writer
) -> dict[Buffer, str]:
    """Gives the addresses of the results that it has allocated."""
    node, operands = step.node, list(map(pointer, step.operands))
    if isinstance(node, Routine):
        sizes = array("const int64_t", map(host.integer, node.sizes))
        buffers = array("void *const", (*operands, *map(pointer, step.results)))
        call, first = f"{host.launchers[id(step)].function}(call, {sizes}, {buffers})", host.add_faults(node.faults)
        out(f"if ((status = {call})) return status < TW_FIRST_FAULT ? status : status + {first};")
        return {}
    if isinstance(node, Measure):
        out(f"{host.place(node.binds[0])} = *(const int64_t *)({operands[0]}); {comment(str(node.origin))}")
        return {}
    if not isinstance(node, If | Loop | Foreign):
        raise CompilerBug(f"the CPU has no code for {node!r}")
    printer = _Printer(host, plan, node, operands, out)
    out(comment(str(node.origin)), f"void *{printer.results}[{len(node.results)} + 1];")
    with out.block():
        out.declare("sizes", f"int64_t sizes[{printer.starts[-1]} + 1];")
        if isinstance(node, If):
            printer.branch(node)
        elif isinstance(node, Loop):
            printer.loop(node)
        else:
            printer.foreign(node, host.launchers[id(step)].number)
        printer.bind(node.binds, [shape for _, shape in node.results])
    return {buffer: f"{printer.results}[{number}]" for number, buffer in enumerate(step.results)}


def _starts(shapes: Iterable[Shape]) -> list[int]:
    """Where each begins when they lie one after another, and where the last ends."""
    return list(accumulate(map(len, shapes), initial=0))


def _count(shapes: str, start: int, rank: int, dtype: DType) -> str:
    return f"tw_tensor_bytes({shapes} + {start}, {rank}, {dtype.bytes})"


class _Printer:
    """Each method leaves the addresses of the call's results in `results`, and their shapes in `sizes`."""

    def __init__(self, host: Host, plan: Plan, node: Call, operands: list[str], out: Writer) -> None:
        self.host, self.plan, self.operands, self.out = host, plan, operands, out
        self.results, self.starts = out.fresh("results"), _starts(shape for _, shape in node.results)

    def bind(self, symbols: Sequence[Symbol], shapes: Sequence[Shape]) -> None:
        dims = [size for shape in shapes for size in shape]
        self.out(*(f"{self.host.place(symbol)} = sizes[{dims.index(symbol)}];" for symbol in symbols))

    def branch(self, node: If) -> None:
        block, middle = self.host.blocks(len(node.results)), 1 + len(node.then.parameters)
        then, otherwise = (
            f"{self.host.function_of(self.plan.children[graph])}"
            f"(call, {array('const void *const', operands)}, {block}, {self.results}, sizes)"
            for graph, operands in ((node.then, self.operands[1:middle]), (node.otherwise, self.operands[middle:]))
        )
        self.out(f"if (*(const char *)({self.operands[0]})) status = {then};", f"else status = {otherwise};")
        self.out("if (status) return status;")

    def loop(self, node: Loop) -> None:
        """The body writes to two sets of blocks in turn, so that what one iteration gives, the next reads in place."""
        out, host, carried, width = self.out, self.host, node.carried, len(node.body.results)
        stacks = list(enumerate(node.results))[carried:]
        block, first_stack = host.blocks(2 * width), host.blocks(len(stacks)) - carried
        made = _starts(x.shape for _, x in node.body.results)[1:]  # the condition has no sizes
        first = [*(size for x in node.inputs[1 : 1 + carried] for size in x.shape)]
        first += (0 if size in node.binds else size for _, (_, shape) in stacks for size in shape)
        needs_sizes = bool(carried or node.binds)
        out(*(f"sizes[{position}] = {host.integer(size)};" for position, size in enumerate(first) if needs_sizes))
        out(f"int64_t turn = 0, made_sizes[{made[-1]} + 1];", f"void *made[{width}];")
        out(f"const void *carried[] = {{{', '.join(['&turn', *self.operands[1:]])}}};")
        out(*(f"{self.results}[{number}] = &plan->since; /* empty so far */" for number, _ in stacks))
        limit = "" if node.count is None else f" && turn < {host.integer(node.count)}"
        with out.block(f"for (char goes_on = *(const char *)({self.operands[0]}); goes_on{limit}; turn++)"):
            out("if ((status = call->outside(call, TW_POLL, 0))) return status;")
            self.bind(node.varying, [parameter.dims for parameter in node.body.parameters[1 : 1 + carried]])
            body = host.function_of(self.plan.children[node.body])
            out(f"if ((status = {body}(call, carried, {block} + turn % 2 * {width}, made, made_sizes))) return status;")
            out("goes_on = *(const char *)made[0];")
            out(*(f"carried[{1 + number}] = made[{1 + number}];" for number in range(carried)))
            out(*(f"sizes[{position}] = made_sizes[{position}];" for position in range(made[carried])))
            for number, (dtype, shape) in stacks:
                problem = (
                    f"{node.origin}: its iterations give slices with the sizes {{left}} and {{right}} on one axis, "
                    "which cannot be stacked. Check the model's inputs."
                )
                for axis in range(1, len(shape)):
                    kept, new = f"sizes[{self.starts[number] + axis}]", f"made_sizes[{made[number] + axis - 1}]"
                    if shape[axis] in node.binds:
                        failure = f"tw_fail(call, TW_FIRST_FAULT + {host.add_faults([problem])}, {kept}, {new})"
                        out(f"if (turn && {kept} != {new}) return {failure};", f"{kept} = {new};")
                size = _count("made_sizes", made[number], len(shape) - 1, dtype)
                stack = f"tw_append(call, {first_stack + number}, turn, made[{1 + number}], {size})"
                out(f"if (!({self.results}[{number}] = {stack})) return TW_NO_MEMORY;")
        out(*(f"sizes[{self.starts[number]}] = turn;" for number, _ in stacks if needs_sizes))
        # The arena may reuse the first values' memory, so they are copied if they are the last values too.
        for number, (dtype, shape) in enumerate(node.results[:carried]):
            size = _count("sizes", self.starts[number], len(shape), dtype)
            copy = f"tw_append(call, {block + 1 + number}, 0, carried[{1 + number}], {size})"
            out(
                f"if (!({self.results}[{number}] = turn ? (void *)carried[{1 + number}] : {copy})) return TW_NO_MEMORY;"
            )

    def foreign(self, node: Foreign, kernel: int) -> None:
        """The runner lends the results only until its next call, so they are copied."""
        out, block = self.out, self.host.blocks(len(node.results))
        dims = [size for _, shape in node.results for size in shape]
        out(
            *(
                f"sizes[{position}] = {-1 if size in node.binds else self.host.integer(size)};"
                for position, size in enumerate(dims)
            )
        )
        shapes = array("const int64_t", (self.host.integer(size) for x in node.inputs for size in x.shape))
        out(f"tw_foreign request = {{{array('const void *const', self.operands)}, {shapes}, {self.results}, sizes}};")
        out(f"if ((status = call->outside(call, {kernel}, &request))) return status;")
        for number, (dtype, shape) in enumerate(node.results):
            size, result = _count("sizes", self.starts[number], len(shape), dtype), f"{self.results}[{number}]"
            out(f"if (!({result} = tw_append(call, {block + number}, 0, {result}, {size}))) return TW_NO_MEMORY;")
