"""Lists a plan's steps and their tensors for the page, and draws each of its graphs."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from ...ir import graph as ir
from ...ir.nests import Invocation
from ...ir.plan import Plan, Step
from ...ir.sizes import Symbol, symbols
from ...ir.tile import Contract
from ...ir.values import Buffer
from ...passes.clusters import DETOUR
from ...targets.report import KnownSizes
from .drawing import arrange
from .facts import ArenaFacts, Block, Box, GraphFacts, Page, SourceOp, StepFacts, Wire
from .tensors import ModelNames, Tensors


class Outline:
    """Fills in a page's steps, tensors and graphs."""

    def __init__(self, page: Page, root: Plan, names: Sequence[str], imported: ir.Graph, sizes: KnownSizes) -> None:
        """`names` has one for each step, parents' first. The graph as it was `imported` knows each op's tensors."""
        self.page, self._names = page, names
        self.plans = {plan: number for number, plan in enumerate(reversed(list(root.family())))}
        self._model = ModelNames(imported)
        self._tensors = {plan: Tensors(plan, sizes, root.graph.label, self._model) for plan in self.plans}
        self._numbers: dict[tuple[Plan, Buffer], int] = {}
        self._codes: dict[str, int] = {}
        self._titles = {root: "the model"}
        for plan in self.plans:
            self._add_graph(plan)
        computed = {origin for plan in self.plans for step in plan.steps for origin in step.origins}
        positions = [*(origin.position for origin, _ in imported.source_ops), math.inf]
        # A function's ops follow its call, which counts as computed if one of them is.
        owners = {positions[bisect_right(positions, origin.position) - 1] for origin in computed}
        page.removed = [self._op(origin) for origin, _ in imported.source_ops if origin.position not in owners]

    def _op(self, origin: ir.Origin) -> SourceOp:
        return SourceOp(origin.op, origin.name, self._model.results.get(origin, ()))

    def tensor(self, plan: Plan, buffer: Buffer) -> int:
        if (plan, buffer) not in self._numbers:
            self._numbers[plan, buffer] = len(self.page.tensors)
            self.page.tensors.append(self._tensors[plan].describe(buffer))
        return self._numbers[plan, buffer]

    def code(self, text: str) -> int:
        if text not in self._codes:
            self._codes[text] = len(self.page.codes)
            self.page.codes.append(text)
        return self._codes[text]

    def add_arena(
        self,
        plan: Plan,
        slots: Sequence[Sequence[Buffer]],
        room: Callable[[int], int],
        workspaces: Mapping[int, int],
    ) -> None:
        """A slot takes the `room` of its largest buffer. The `workspaces`, in bytes by step, follow the slots."""
        graph = self.page.graphs[self.plans[plan]]
        wanted = {buffer for slot in slots for buffer in slot}
        lives: dict[Buffer, tuple[int, int]] = {}
        for number, step in enumerate(plan.steps, graph.first):
            for buffer in wanted.intersection(step.reads + step.writes):
                last = graph.first + graph.count - 1 if buffer in plan.lowered.updates else number
                lives[buffer] = lives.get(buffer, (number,))[0], last
        blocks, offset = [], 0
        for slot in slots:
            sizes = [self._tensors[plan].bytes(buffer) or 0 for buffer in slot]
            blocks += [Block(self.tensor(plan, b), offset, n, *lives[b]) for b, n in zip(slot, sizes, strict=True)]
            offset += room(max(sizes))
        blocks += [Block(None, offset, size, step, step) for step, size in workspaces.items() if size]
        if blocks:
            graph.arenas.append(ArenaFacts(offset + max(workspaces.values(), default=0), blocks))

    def _add_graph(self, plan: Plan) -> None:
        page, lowered, first = self.page, plan.lowered, len(self.page.steps)
        read = {buffer for step in plan.steps for buffer in step.reads}
        inputs = [buffer for buffer in lowered.inputs if buffer in read]
        outputs = [*lowered.outputs, *lowered.updates]
        writers: dict[Buffer, list[int]] = defaultdict(list, {buffer: [box] for box, buffer in enumerate(inputs)})
        wires: dict[tuple[int, int], None] = {}
        above: list[list[int]] = []  # the steps that each needs
        binders: dict[Symbol, int] = {}
        for position, step in enumerate(plan.steps):
            sources = [source for buffer in step.reads + step.rereads for source in writers[buffer]]
            sources += (len(inputs) + x for x in _sizing(step, binders))
            wires |= dict.fromkeys((source, len(inputs) + position) for source in sources)
            for buffer in step.writes:
                writers[buffer].append(len(inputs) + position)
            if isinstance(step, Invocation) and isinstance(step.node, ir.Call):
                binders |= dict.fromkeys(step.node.binds, position)
            above.append([x - len(inputs) for x in dict.fromkeys(sources) if x >= len(inputs)])
            page.steps.append(self._step(plan, step, first, above))
        for box, buffer in enumerate(outputs, len(inputs) + len(plan.steps)):
            wires |= dict.fromkeys((source, box) for source in writers[buffer])
        contents: list[tuple[int | None, int | None]] = [(None, self.tensor(plan, buffer)) for buffer in inputs]
        contents += [(number, None) for number in range(first, len(page.steps))]
        contents += [(None, self.tensor(plan, buffer)) for buffer in outputs]
        corners, lanes = arrange(len(contents), list(wires))
        boxes = [Box(*corner, *content) for corner, content in zip(corners, contents, strict=True)]
        drawn = [Wire(*wire, lane) for wire, lane in zip(wires, lanes, strict=True)]
        page.graphs.append(GraphFacts(self._titles[plan], first, len(plan.steps), boxes, drawn))

    def _step(self, plan: Plan, step: Step, first: int, above: Sequence[Sequence[int]]) -> StepFacts:
        name, children, sources = self._names[len(self.page.steps)], [], above[-1]
        if isinstance(step, Invocation):
            borders = dict.fromkeys(sources, f"{name} is not a fused kernel, and takes its operands from memory")
            children = [plan.children[child] for child in step.node.children] if isinstance(step.node, ir.Call) else []
            words = ("then", "else") if isinstance(step.node, ir.If) else ("body",)
            for child, word in zip(children, words, strict=False):
                self._titles.setdefault(child, f"{name}: {word}")
            passed = iter(step.operands[isinstance(step.node, ir.If) :])
            for child in children:
                for position, buffer in zip(range(len(child.graph.parameters)), passed, strict=False):
                    if position or isinstance(step.node, ir.If):  # a body's first is its turn
                        self._tensors[child].rename_input(position, self._tensors[plan].describe(buffer).name)
        else:
            borders = {other: self._reason(reason, other, first, above) for other, reason in step.borders}
            for source in (source for source in sources if isinstance(plan.steps[source], Invocation)):
                is_read = not set(plan.steps[source].writes).isdisjoint(step.reads)
                what = (
                    "is not a fused kernel, and writes its results to memory" if is_read else f"finds a size of {name}"
                )
                borders[source] = f"{self._names[first + source]} {what}"
        return StepFacts(
            name=name,
            kind=_kind(step),
            graph=self.plans[plan],
            ops=list(map(self._op, step.origins)),
            reads=[self.tensor(plan, buffer) for buffer in step.reads + step.rereads],
            writes=[self.tensor(plan, buffer) for buffer in step.writes],
            borders=[(first + position, reason) for position, reason in borders.items()],
            children=[self.plans[child] for child in children],
        )

    def _reason(self, reason: str, other: int, first: int, above: Sequence[Sequence[int]]) -> str:
        """With the names of the latest step and an earlier one."""
        earlier, later = self._names[first + other], self._names[first + len(above) - 1]
        seen, pending = {other}, [x for x in above[-1] if x > other] if reason == DETOUR else []
        while pending:
            if other in above[between := pending.pop()]:
                return f"{self._names[first + between]} has to run after {earlier} and before {later}"
            pending += (new := [x for x in above[between] if x > other and x not in seen])
            seen.update(new)
        both = f"{earlier} and {later}"
        return f"{both}{reason[4:]}" if reason.startswith("they ") else f"{both} are apart, since {reason}"


def _sizing(step: Step, binders: Mapping[Symbol, int]) -> list[int]:
    """The steps that find the sizes that this one needs."""
    if not isinstance(step, Invocation):
        return [position for position, _ in step.borders if position in binders.values()]
    node = step.node
    sizes = [buffer.size for buffer in step.reads + step.writes]
    sizes += node.sizes if isinstance(node, ir.Routine) else [node.count or 0] if isinstance(node, ir.Loop) else []
    return [binders[symbol] for size in sizes for symbol in symbols(size) if symbol in binders]


def _kind(step: Step) -> str:
    if isinstance(step, Invocation):
        kinds = (ir.Routine, "routine"), (ir.Foreign, "fallback")
        return next((kind for node_type, kind in kinds if isinstance(step.node, node_type)), "control")
    parts = [part for launch in step.schedules[0].launches for part in launch.tiled.phase.body]
    if any(isinstance(part, Contract) for part in parts):
        return "matmul"
    return "reduce" if any(not isinstance(part, Contract) and part.reduced for part in parts) else "map"
