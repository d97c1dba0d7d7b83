"""Prints what is worked out before a segment's steps run: its guards, its arena and its kernels' tilings.

All of that is kept from call to call, and from one iteration of a loop to the next, until its sizes change.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass

from ...ir.graph import Call, Guard, Loop, Routine
from ...ir.nests import Invocation
from ...ir.plan import Plan, Segment, Step
from ...ir.program import Fault
from ...ir.signature import fault_of
from ...ir.sizes import Measured, Named, Parameter, Size, Symbol, named_in, parameters
from ...ir.values import Buffer
from ...schedule.demand import ALWAYS, Condition, steps_wanted
from ...schedule.memory import plan_slots
from ..c_text import Writer, integer, real
from .c_text import array, declare_size, holds
from .kernels import Signature

# Slots start this many bytes later than they need to, so that equal sizes do not meet in the same cache sets.
STAGGER = 5 * 64


@dataclass(frozen=True)
class Launcher:
    """How the host starts one of the program's kernels."""

    number: int
    function: str
    signature: Signature | None  # of a fused kernel
    description: str


class Host:
    """What is numbered across all the graphs of a program."""

    def __init__(self, root: Plan, launchers: Mapping[int, Launcher]) -> None:
        self.root, self.launchers = root, launchers
        self.faults: list[Fault] = []
        self.bound: dict[Symbol, int] = {}
        self.solutions: dict[int, int] = {}  # for the `id` of each fused kernel
        self.solution_count = self.segment_count = self._blocks = 0
        self._graphs = {plan: number for number, plan in enumerate(root.family())}
        dims = [size for parameter in root.graph.parameters for size in parameter.dims]
        self._dims = {size: position for position, size in reversed(list(enumerate(dims)))}
        self.names: dict[Named, str] = {}  # those that the function being printed has declared so far
        self.uninterrupted = _while_updating(root)
        loops = ((plan, node) for plan in self._graphs for node in plan.graph.nodes if isinstance(node, Loop))
        self.carried = {plan.children[node.body]: node.carried for plan, node in loops}  # how many, for each body

    def segment(self, plan: Plan, segment: Segment) -> SegmentPlan:
        self.segment_count += 1
        return SegmentPlan(self, plan, segment, self.segment_count - 1)

    def function_of(self, plan: Plan) -> str:
        return f"graph{self._graphs[plan]}"

    def blocks(self, count: int) -> int:
        """Reserves the numbers of so many blocks of memory, and gives the first."""
        self._blocks += count
        return self._blocks - count

    def place(self, symbol: Symbol) -> str:
        if isinstance(symbol, Measured):
            return f"plan->bound[{self.bound.setdefault(symbol, len(self.bound))}]"
        return f"call->dims[{self._dims[symbol]}]"

    def declare(self, out: Writer, symbols: Iterable[Symbol]) -> None:
        for symbol in symbols:
            declare_size(out, symbol, self.place(symbol))

    def declare_named(self, out: Writer, sizes: Iterable[Size]) -> None:
        """Not before the guards on their symbols' ranges, without which a divisor may be 0."""
        for size in named_in(sizes, lambda size: size not in self.names):
            declare_size(out, size.name, self.integer(size.value))
            self.names[size] = size.name

    def integer(self, size: Size) -> str:
        return integer(size, self.names)

    def bytes_of(self, buffer: Buffer) -> str:
        return f"tw_bytes({real(buffer.size * buffer.dtype.bytes, self.names)})"

    def add_faults(self, messages: Iterable[str]) -> int:
        """Gives the number of the first."""
        first = len(self.faults)
        self.faults += map(Fault, messages)
        return first

    def check(self, guard: Guard) -> str:
        left, right = self.integer(guard.left), self.integer(guard.right)
        failure = f"tw_fail(call, TW_FIRST_FAULT + {len(self.faults)}, {left}, {right})"
        self.faults.append(fault_of(guard, self.root.graph))
        return f"if ({left} {'!=' if guard.relation == '==' else '>'} {right}) return {failure};"


class SegmentPlan:
    def __init__(self, host: Host, plan: Plan, segment: Segment, number: int) -> None:
        self.host, self.number, self.guards, self.steps = host, number, segment.guards, segment.steps
        self.member, self.arena, self.workspace = f"plan->segment{number}", f"arena{number}", f"workspace{number}"
        self.block = host.blocks(1)
        start = next((n for n, step in enumerate(plan.steps) if self.steps and step is self.steps[0]), len(plan.steps))
        earlier, later = plan.steps[:start], plan.steps[start + len(self.steps) :]
        placed = {buffer for step in earlier for buffer in step.writes} | plan.in_place
        written = {buffer for step in self.steps for buffer in step.writes}
        is_last = not self.steps or not _binds(self.steps[-1])
        self.outputs = [b for b in plan.lowered.outputs if b not in placed and (b in written or is_last)]
        kept = {buffer for step in later for buffer in step.reads + step.writes} | plan.lowered.updates.keys()
        self.slots = plan_slots(self.steps, placed.union(plan.lowered.outputs), kept)
        conditions = steps_wanted(self.steps, kept.union(plan.lowered.outputs))
        self.wanted = {id(step): condition for step, condition in zip(self.steps, conditions, strict=True)}
        self.flags: dict[Condition, int] = {}  # where the plan notes whether each condition holds
        for condition in (condition for condition in conditions if condition != ALWAYS):
            self.flags.setdefault(condition, len(self.flags))
        self.writers: dict[Buffer, set[Condition]] = defaultdict(set)
        for step in self.steps:
            for buffer in step.writes:
                self.writers[buffer].add(self.wanted[id(step)])
        # Calls of one kernel at the same sizes share a solution.
        self.solutions: dict[tuple[str, tuple[Parameter, ...]], tuple[int, int]] = {}
        self.users: dict[int, set[Condition]] = defaultdict(set)  # of each solution
        self.tilings, self.first_solution = 0, host.solution_count
        for step in self.steps:
            if (launcher := host.launchers.get(id(step))) and (signature := launcher.signature):
                if (key := (launcher.function, signature.sizes)) not in self.solutions:
                    self.solutions[key] = len(self.solutions), self.tilings
                    self.tilings += signature.tilings
                host.solutions[id(step)] = self.first_solution + self.solutions[key][0]
                self.users[self.solutions[key][0]].add(self.wanted[id(step)])
        host.solution_count += len(self.solutions)
        shapes = (
            node.shape
            for (_, node), b in zip(plan.graph.results, plan.lowered.outputs, strict=True)
            if b in self.outputs
        )
        sizes = [
            *(side for guard in self.guards for side in (guard.left, guard.right)),
            *(buffer.size for slot in self.slots for buffer in slot),
            *sorted({size for condition in self.flags for each in condition for size in each}, key=str),
            *(size for shape in shapes for size in shape),
            *(size for _, used in self.solutions for size in used),
            *(size for step in self.steps if isinstance(step, Invocation) for size in _sizes(step)),
        ]
        bound_here = set(_binds(self.steps[-1]) if self.steps else ())
        named = named_in(sizes)
        found = dict.fromkeys(s for size in (*sizes, *(x.value for x in named)) for s in parameters(size))
        self.symbols = [s for s in found if isinstance(s, Symbol) and s not in bound_here]
        self.named = [size for size in named if bound_here.isdisjoint(size.leaves)]

    def runs(self, step: Step) -> str | None:
        """What tells whether the step feeds any element of a result, unless it always does."""
        return self._any({self.wanted[id(step)]})

    def _any(self, conditions: set[Condition]) -> str | None:
        if ALWAYS in conditions:
            return None
        return " || ".join(f"{self.member}.wanted[{n}]" for n in sorted(map(self.flags.__getitem__, conditions)))

    def _room(self, buffer: Buffer) -> str:
        lines = f"tw_lines({real(buffer.size * buffer.dtype.bytes, self.host.names)})"
        return f"{written} ? {lines} : 0" if (written := self._any(self.writers[buffer])) else lines

    def solution(self, launcher: Launcher) -> str:
        assert launcher.signature
        return self._storage(*self.solutions[launcher.function, launcher.signature.sizes])

    def _storage(self, choice: int, tiling: int) -> str:
        return f"&{self.member}.choices[{choice}], &{self.member}.tilings[{tiling}]"

    def _key(self) -> str:
        return f"{self.member}.key, call, {array('const int64_t', map(integer, self.symbols))}, {len(self.symbols)}"

    def print_member(self, out: Writer) -> None:
        with out.block("struct", f" segment{self.number};"):
            out(f"int64_t key[{len(self.symbols)} + 3], slots[{len(self.slots)} + 1], arena_bytes;")
            out(f"tw_choice choices[{max(len(self.solutions), 1)}];", f"tw_tiling tilings[{max(self.tilings, 1)}];")
            most_sizes = max((len(used) for _, used in self.solutions), default=0)
            out(f"int64_t solved[{max(len(self.solutions), 1)}][{most_sizes} + 3];")
            out(f"char wanted[{len(self.flags)} + 1];")

    def print_planner(self, out: Writer) -> None:
        member, host = self.member, self.host
        host.names.clear()
        with out.block(f"TW_COLD static int64_t plan_segment{self.number}(tw_call *call)"):
            out("program_plan *const plan = call->plan;", f"{member}.key[0] = 0;")
            host.declare(out, self.symbols)
            for guard in self.guards:
                host.declare_named(out, (guard.left, guard.right))
                out(host.check(guard))
            host.declare_named(out, self.named)
            for condition, number in self.flags.items():
                out(f"{member}.wanted[{number}] = tw_wanted({holds(condition, host.names)});")
            out("int64_t bytes, all = 0;")
            for number, slot in enumerate(self.slots):
                out("bytes = 0;", *(f"bytes = tw_most(bytes, {x});" for x in dict.fromkeys(map(self._room, slot))))
                out(f"{member}.slots[{number + 1}] = all = tw_least(all + bytes + {STAGGER}, TW_TOO_LARGE);")
            out(*(f"all = tw_most(all, {size});" for size in dict.fromkeys(map(host.bytes_of, self.outputs))))
            out("if (all >= TW_TOO_LARGE) return tw_fail(call, TW_NO_MEMORY, all, 0);", "bytes = 0;")
            for (function, used), (choice, tiling) in self.solutions.items():
                sizes = array("const int64_t", map(host.integer, used))
                key = f"{member}.solved[{choice}], call, {sizes}, {len(used)}"
                with out.block(f"if ({used_now})") if (used_now := self._any(self.users[choice])) else nullcontext():
                    with out.block(f"if (tw_is_stale({key}))"):  # as a cache grows, most kernels keep their sizes
                        out(f"tw_solving({self.first_solution + choice});")
                        out(f"{function}_plan({sizes}, &call->machine, {self._storage(choice, tiling)});")
                    out(f"bytes = tw_most(bytes, {member}.choices[{choice}].bytes);")
            out(f"{member}.arena_bytes = {member}.slots[{len(self.slots)}] + bytes;")
            out(f"tw_mark_planned({self._key()});", "return TW_OK;")
        out("")
        host.names.clear()

    def print_entry(self, out: Writer, allocate_outputs: Callable[[list[Buffer]], None]) -> dict[Buffer, str]:
        """Gives the address of each tensor in the arena."""
        member, arena = self.member, self.arena
        out(f"if (!tw_is_planned({self._key()}) && (status = plan_segment{self.number}(call))) return status;")
        self.host.declare_named(out, self.named)
        allocate_outputs(self.outputs)
        if self.steps:
            out(f"char *const {arena} = call->block(call, {self.block}, {member}.arena_bytes, 0);")
            out(f"if (!{arena}) return tw_fail(call, TW_NO_MEMORY, {member}.arena_bytes, 0);")
        if self.solutions:
            out(f"char *const {self.workspace} = {arena} + {member}.slots[{len(self.slots)}];")
        return {buffer: f"{arena} + {member}.slots[{n}]" for n, slot in enumerate(self.slots) for buffer in slot}


def _while_updating(root: Plan) -> set[int]:
    """The `id` of each step at which a stop could leave the updates of inputs partly made."""
    appended = root.graph.appended  # rows past the end count only once the run has ended
    changed = {buffer for buffer in root.in_place if root.lowered.updates[buffer] not in appended}
    writers = [number for number, step in enumerate(root.steps) if not changed.isdisjoint(step.writes)]
    if not writers:
        return set()
    steps = root.steps[writers[0] : writers[-1] + 1 if root.lowered.updates.keys() == root.in_place else None]
    calls = (step.node for step in steps if isinstance(step, Invocation) and isinstance(step.node, Call))
    plans = (plan for call in calls for graph in call.children for plan in root.children[graph].family())
    return set(map(id, (*steps, *(step for plan in plans for step in plan.steps))))


def _binds(step: Step) -> tuple[Symbol, ...]:
    return step.node.binds if isinstance(step, Invocation) and isinstance(step.node, Call) else ()


def _sizes(step: Invocation) -> list[Size]:
    """Those that the host evaluates for it."""
    node = step.node
    sizes = [size for x in node.inputs for size in x.shape]
    sizes += (size for _, shape in node.results for size in shape) if isinstance(node, Call) else ()
    return [*sizes, *(node.sizes if isinstance(node, Routine) else [node.count or 0] if isinstance(node, Loop) else [])]
