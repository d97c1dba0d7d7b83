"""Prints a program's entry point: the guards, the plan for a call's sizes, and every launch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...ir.graph import Graph, Guard
from ...ir.program import Fault
from ...ir.sizes import LARGEST, Size, Symbol, symbols
from ...ir.stages import Lowered
from ...ir.values import Buffer
from ..c_text import Writer, comment, integer, real
from .c_text import array
from .kernels import PLAN_PARAMETERS, RUN_PARAMETERS, Signature

# Slots start this many bytes later than they need to, so that equal sizes do not meet in the same cache sets.
_STAGGER = 5 * 64


@dataclass(frozen=True)
class Call:
    function: str
    signature: Signature
    description: str


def _range_guards(graph: Graph) -> list[Guard]:
    guards = []
    for parameter in graph.parameters:
        for axis, size in enumerate(parameter.dims):
            if isinstance(size, Symbol):
                start = f"input {parameter.name!r} has the size"
                fix = "Pass an input in range" + (
                    "." if (size.low, size.high) == (0, LARGEST) else ", or change `shapes`."
                )
                guards.append(Guard(size, "<=", size.high, f"{start} {{left}} on axis {axis}, above {{right}}. {fix}"))
                if size.low:
                    guards.append(
                        Guard(size.low, "<=", size, f"{start} {{right}} on axis {axis}, below {{left}}. {fix}")
                    )
    return guards


def print_host(
    graph: Graph,
    lowered: Lowered,
    calls: Sequence[Call],
    slots: Sequence[Sequence[Buffer]],
    weights: Mapping[Buffer, int],
) -> tuple[str, tuple[Fault, ...]]:
    out = Writer()
    places = [(number, axis) for number, p in enumerate(graph.parameters) for axis in range(len(p.dims))]
    dims = [size for parameter in graph.parameters for size in parameter.dims]
    guards = [*_range_guards(graph), *graph.guards]
    # Calls of one kernel at the same sizes share a solution.
    plans: dict[tuple[str, tuple[Symbol, ...]], str] = {}
    tilings = 0
    for call in calls:
        if (key := (call.function, call.signature.sizes)) not in plans:
            plans[key] = f"&plan->choices[{len(plans)}], &plan->tilings[{tilings}]"
            tilings += call.signature.tilings

    def declare_sizes() -> None:
        out(
            *(
                f"const int64_t {s} = call->dims[{position}];"
                for position, s in enumerate(dims)
                if isinstance(s, Symbol)
            )
        )

    def size_of(buffer: Buffer) -> str:
        return real(buffer.size * buffer.dtype.bytes)

    out('#include "tiling.h"', "")
    for function in dict.fromkeys(call.function for call in calls):
        out(f"void {function}_plan{PLAN_PARAMETERS};", f"int64_t {function}_run{RUN_PARAMETERS};")
    out("")
    with out.block("typedef struct program_plan", " program_plan;"):
        out(f"int64_t key[{len(dims)} + 3], slots[{len(slots)} + 1], arena_bytes;")
        out(f"tw_choice choices[{max(len(plans), 1)}];", f"tw_tiling tilings[{max(tilings, 1)}];")
    out("")
    with out.block("TW_EXPORT int64_t tw_make_plan(tw_call *call)"):
        out("program_plan *const plan = call->plan;", "plan->key[0] = 0;")
        declare_sizes()
        for number, guard in enumerate(guards):
            left, right = integer(guard.left), integer(guard.right)
            failure = f"tw_fail(call, TW_FIRST_FAULT + {number}, {left}, {right})"
            out(f"if ({left} {'!=' if guard.relation == '==' else '>'} {right}) return {failure};")
        out("int64_t bytes, all = 0;")
        for number, slot in enumerate(slots):
            out(
                "bytes = 0;",
                *(f"bytes = tw_most(bytes, tw_lines({size}));" for size in dict.fromkeys(map(size_of, slot))),
            )
            out(f"plan->slots[{number + 1}] = all = tw_least(all + bytes + {_STAGGER}, TW_TOO_LARGE);")
        out(*(f"all = tw_most(all, tw_bytes({size}));" for size in dict.fromkeys(map(size_of, lowered.outputs))))
        out("if (all >= TW_TOO_LARGE) return tw_fail(call, TW_NO_MEMORY, all, 0);", "bytes = 0;")
        for number, ((function, sizes), storage) in enumerate(plans.items()):
            out(f"{function}_plan({array('const int64_t', map(integer, sizes))}, &call->machine, {storage});")
            out(f"bytes = tw_most(bytes, plan->choices[{number}].bytes);")
        out(f"plan->arena_bytes = plan->slots[{len(slots)}] + bytes;")
        out(f"tw_mark_planned(plan->key, call, {len(dims)});", "return TW_OK;")
    out("")
    pointers = {buffer: f"(void *)call->inputs[{position}]" for buffer, position in lowered.inputs.items()}
    pointers |= {buffer: f"weights + {offset}" for buffer, offset in weights.items()}
    pointers |= {buffer: f"arena + plan->slots[{number}]" for number, slot in enumerate(slots) for buffer in slot}
    with out.block("static int64_t run(tw_call *call)"):
        out("const program_plan *const plan = call->plan;", "int64_t status;")
        out(f"if (!tw_is_planned(plan->key, call, {len(dims)}) && (status = tw_make_plan(call))) return status;")
        declare_sizes()
        for number, ((name, node), buffer) in enumerate(zip(graph.outputs, lowered.outputs, strict=True)):
            pointers[buffer], size = f"output{number}", f"tw_bytes({size_of(buffer)})"
            shape = array("const int64_t", map(integer, node.shape))
            out(f"void *const output{number} = call->output(call, {number}, {shape}, {size}); {comment(name)}")
            out(f"if (!output{number}) return tw_fail(call, TW_NO_MEMORY, {size}, 0);")
        out("char *const arena = call->arena(call, plan->arena_bytes), *const weights = (char *)call->weights;")
        out("if (!arena) return tw_fail(call, TW_NO_MEMORY, plan->arena_bytes, 0);")
        out(f"char *const workspace = arena + plan->slots[{len(slots)}];")
        out("int64_t since = 0;", "tw_account(-1, &since);")
        for number, call in enumerate(calls):
            signature = call.signature
            sizes_text = array("const int64_t", map(integer, signature.sizes))
            # A buffer with no elements is never written, and only masked loads name it.
            buffers = array("void *const", (pointers.get(buffer, "arena") for buffer in signature.buffers))
            solution = plans[call.function, signature.sizes]
            text = f"{call.function}_run(call, {sizes_text}, {buffers}, {solution}, workspace)"
            statuses = array("int", (f"TW_FIRST_FAULT + {len(guards) + fault}" for fault in signature.faults))
            out(comment(call.description))
            out(f"if ((status = {text})) return {statuses}[status - 1];" if signature.faults else f"{text};")
            out(f"tw_account({number}, &since);")
        out("return TW_OK;")
    numbers = {key: number for number, key in enumerate(plans)}
    owners = ", ".join(str(numbers[call.function, call.signature.sizes]) for call in calls)
    out("", f"TW_EXPORT const int64_t tw_solution_of_kernel[] = {{{owners or 0}}};")
    out("TW_EXPORT const tw_program tw_main = {sizeof(program_plan), run};")

    def sources(size: Size) -> tuple[tuple[int, int], ...]:
        return tuple(places[dims.index(symbol)] for symbol in symbols(size))

    faults = [Fault(g.message, (sources(g.left), sources(g.right)) if g.may_broadcast else None) for g in guards]
    return str(out), (*faults, *map(Fault, lowered.faults))
