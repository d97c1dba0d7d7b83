"""Prints a program's host code: a function for each graph, which checks its guards, plans, and launches its steps."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext

from ...ir.graph import Routine
from ...ir.nests import Invocation
from ...ir.plan import Plan, Segment, Step
from ...ir.program import Fault
from ...ir.signature import range_guards
from ...ir.sizes import Symbol
from ...ir.values import Buffer
from ...schedule.updates import overwritten
from ..c_text import Writer, comment
from .c_text import array
from .invocations import print_invocation
from .kernels import PLAN_PARAMETERS, RUN_PARAMETERS, passed_on
from .segments import Host, Launcher, SegmentPlan

_CHILD_PARAMETERS = "(tw_call *call, const void *const *inputs, int64_t block, void **outputs, int64_t *shapes)"


def host_symbols(suffix: str) -> tuple[str, ...]:
    return tuple(name + suffix for name in ("tw_solution_of_kernel", "tw_make_plan", "tw_main"))


def print_host(
    root: Plan, launchers: Mapping[int, Launcher], weights: Mapping[tuple[Plan, Buffer], int], suffix: str
) -> tuple[str, tuple[Fault, ...]]:
    """`launchers` is keyed by the `id` of each step that counts as a kernel, in the order of the program's kernels."""
    host = Host(root, launchers)
    segments: dict[Plan, list[SegmentPlan]] = {}
    for plan in reversed(list(root.family())):  # the root's first segment is segment 0
        first, *others = plan.segments
        if plan is root:
            first = Segment((*range_guards(root.graph), *first.guards), first.steps)
        segments[plan] = [host.segment(plan, segment) for segment in (first, *others)]
    functions = Writer()
    for plan in root.family():
        for segment in segments[plan]:
            segment.print_planner(functions)
        _Function(host, plan, functions, {b: at for (owner, b), at in weights.items() if owner is plan}).print(
            segments[plan]
        )
    out = Writer()
    out('#include "host.h"', "")
    for launcher in dict.fromkeys((x.function, x.signature is not None) for x in launchers.values() if x.function):
        function, is_fused = launcher
        if is_fused:
            out(f"void {function}_plan{PLAN_PARAMETERS};", f"int64_t {function}_run{RUN_PARAMETERS};")
        else:
            out(f"tw_routine {function};")
    out("")
    with out.block("typedef struct program_plan", " program_plan;"):
        out(f"int64_t since, bound[{len(host.bound)} + 1];")
        for segment in (segment for each in segments.values() for segment in each):
            segment.print_member(out)
    out("", *str(functions).splitlines())
    solutions, make_plan, main = host_symbols(suffix)
    owners = ", ".join(str(host.solutions.get(step, -1)) for step in launchers)
    out(f"TW_EXPORT const int64_t {solutions}[] = {{{owners or 0}}};")
    out(f"TW_EXPORT int64_t {make_plan}(tw_call *call) {{ return plan_segment0(call); }}")
    out(f"TW_EXPORT const tw_program {main} = {{sizeof(program_plan), run}};")
    return str(out), tuple(host.faults)


class _Function:
    """The root gets its outputs' memory from the caller. A child takes blocks, from the one that it is told."""

    def __init__(self, host: Host, plan: Plan, out: Writer, weights: Mapping[Buffer, int]) -> None:
        self.host, self.plan, self.out, self.is_root = host, plan, out, plan is host.root
        self.declared: set[Symbol] = set()
        self.first_fault = host.add_faults(plan.lowered.faults)
        lowered = plan.lowered
        self.pointers = {buffer: f"(void *)inputs[{position}]" for buffer, position in lowered.inputs.items()}
        self.pointers |= {buffer: f"(char *)weights[{number}]" for buffer, number in weights.items()}
        self.pointers |= {buffer: f"(void *)inputs[{lowered.updates[buffer]}]" for buffer in plan.in_place}
        self.overwritten = overwritten(plan, host.carried[plan]) if plan in host.carried else {}

    def reusing(self, buffer: Buffer, own: str) -> str:
        """In a loop's first turn, a carried tensor's memory is not the loop's."""
        position = self.overwritten.get(buffer)
        return own if position is None else f"(*(const int64_t *)inputs[0] ? (void *)inputs[{position}] : {own})"

    def print(self, segments: list[SegmentPlan]) -> None:
        out, lowered = self.out, self.plan.lowered
        name = "run(tw_call *call)" if self.is_root else self.host.function_of(self.plan) + _CHILD_PARAMETERS
        with out.block(f"static int64_t {name}"):
            if not self.is_root:
                out.may_ignore("inputs", "block", "outputs", "shapes")
            out("program_plan *const plan = call->plan;")
            out.declare("weights", "const void *const *const weights = call->weights;")
            out("int64_t status;")
            if self.is_root:
                out.declare("inputs", "const void *const *const inputs = call->inputs;")
                out("tw_account(-1, &plan->since);")
            for segment in segments:
                self.segment(segment)
            for buffer, position in lowered.updates.items():
                if buffer not in self.plan.in_place and buffer in self.pointers:
                    out(f"tw_copy((void *)inputs[{position}], {self.pointers[buffer]}, {self.host.bytes_of(buffer)});")
            out("return TW_OK;")
        out("")

    def segment(self, segment: SegmentPlan) -> None:
        out = self.out
        self.host.declare(out, (symbol for symbol in segment.symbols if symbol not in self.declared))
        self.declared.update(segment.symbols)
        placed = segment.print_entry(out, self.allocate_outputs)
        self.pointers |= {buffer: self.reusing(buffer, address) for buffer, address in placed.items()}
        for step in segment.steps:
            with out.block(f"if ({runs})") if (runs := segment.runs(step)) else nullcontext():
                self.step(step, segment)

    def allocate_outputs(self, buffers: list[Buffer]) -> None:
        out, results = self.out, self.plan.graph.results
        for buffer in buffers:
            number = self.plan.lowered.outputs.index(buffer)
            name, node = results[number]
            self.pointers[buffer], size = f"output{number}", self.host.bytes_of(buffer)
            if self.is_root:
                shape = array("const int64_t", map(self.host.integer, node.shape))
                out(f"void *const output{number} = call->output(call, {number}, {shape}, {size}); {comment(name)}")
            else:
                address = self.reusing(buffer, f"call->block(call, block + {number}, {size}, 0)")
                out(f"void *const output{number} = outputs[{number}] = {address};")
                start = sum(x.rank for _, x in results[:number])
                out(*(f"shapes[{start + axis}] = {self.host.integer(size)};" for axis, size in enumerate(node.shape)))
            out(f"if (!output{number}) return tw_fail(call, TW_NO_MEMORY, {size}, 0);")

    def step(self, step: Step, segment: SegmentPlan) -> None:
        out, launcher = self.out, self.host.launchers.get(id(step))

        def pointer(buffer: Buffer) -> str:
            # A buffer with no elements is never written, and only masked loads name it.
            return self.pointers.get(buffer, segment.arena)

        if launcher:
            out(comment(launcher.description))
        polls = id(step) not in self.host.uninterrupted
        if isinstance(step, Invocation):
            if polls and isinstance(step.node, Routine):
                out("if ((status = call->outside(call, TW_POLL, 0))) return status;")
            self.pointers |= print_invocation(self.host, self.plan, step, pointer, out)
        else:
            assert launcher and launcher.signature
            signature = launcher.signature
            sizes = array("const int64_t", map(self.host.integer, signature.sizes))
            buffers = array("void *const", map(pointer, signature.buffers))
            arguments = f"{sizes}, {buffers}, {segment.solution(launcher)}, {segment.workspace}, {int(polls)}"
            faults = [f"TW_FIRST_FAULT + {self.first_fault + fault}" for fault in signature.faults]
            out(passed_on(f"{launcher.function}_run(call, {arguments})", faults))
        if launcher:
            out(f"tw_account({launcher.number}, &plan->since);")
