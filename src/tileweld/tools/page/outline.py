"""Lists a plan's steps and their tensors for the page, and draws each of its graphs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from ...ir import graph as ir
from ...ir.nests import Invocation
from ...ir.plan import Plan, Step
from ...ir.tile import Contract
from ...ir.values import Buffer
from ...targets.report import KnownSizes
from .drawing import arrange
from .facts import ArenaFacts, Block, Box, GraphFacts, Page, SourceOp, StepFacts, Wire
from .tensors import Tensors


class Outline:
    """Fills in a page's steps, tensors and graphs."""

    def __init__(self, page: Page, root: Plan, names: Sequence[str], imported: ir.Graph, sizes: KnownSizes) -> None:
        """`names` has one for each step, parents' first. The graph as it was `imported` knows each op's tensors."""
        self.page, self._names = page, names
        self.plans = {plan: number for number, plan in enumerate(reversed(list(root.family())))}
        self._tensors = {plan: Tensors(plan, sizes, root.graph.label) for plan in self.plans}
        self._numbers: dict[tuple[Plan, Buffer], int] = {}
        self._codes: dict[str, int] = {}
        self._results: dict[ir.Origin | None, list[str]] = defaultdict(list)
        for name, node in imported.named:
            self._results[node.origin].append(name)
        self._titles = {root: "the model"}
        for plan in self.plans:
            self._add_graph(plan)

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
        for position, step in enumerate(plan.steps):
            sources = list(dict.fromkeys(source for buffer in step.reads for source in writers[buffer]))
            wires |= dict.fromkeys((source, len(inputs) + position) for source in sources)
            for buffer in step.writes:
                writers[buffer].append(len(inputs) + position)
            page.steps.append(self._step(plan, step, first, [x - len(inputs) for x in sources if x >= len(inputs)]))
        for box, buffer in enumerate(outputs, len(inputs) + len(plan.steps)):
            wires |= dict.fromkeys((source, box) for source in writers[buffer])
        contents: list[tuple[int | None, int | None]] = [(None, self.tensor(plan, buffer)) for buffer in inputs]
        contents += [(number, None) for number in range(first, len(page.steps))]
        contents += [(None, self.tensor(plan, buffer)) for buffer in outputs]
        corners, lanes = arrange(len(contents), list(wires))
        boxes = [Box(*corner, *content) for corner, content in zip(corners, contents, strict=True)]
        drawn = [Wire(*wire, lane) for wire, lane in zip(wires, lanes, strict=True)]
        page.graphs.append(GraphFacts(self._titles[plan], first, len(plan.steps), boxes, drawn))

    def _step(self, plan: Plan, step: Step, first: int, sources: Sequence[int]) -> StepFacts:
        name, children = self._names[len(self.page.steps)], []
        if isinstance(step, Invocation):
            borders = dict.fromkeys(sources, f"{name} is not a fused kernel, and takes its operands from memory")
            children = [plan.children[child] for child in step.node.children] if isinstance(step.node, ir.Call) else []
            words = ("then", "else") if isinstance(step.node, ir.If) else ("body",)
            for child, word in zip(children, words, strict=False):
                self._titles.setdefault(child, f"{name}: {word}")
        else:
            borders = dict(step.borders)
            for source in (source for source in sources if isinstance(plan.steps[source], Invocation)):
                borders[source] = (
                    f"{self._names[first + source]} is not a fused kernel, and writes its results to memory"
                )
        return StepFacts(
            name=name,
            kind=_kind(step),
            graph=self.plans[plan],
            ops=[SourceOp(origin.op, origin.name, tuple(self._results.get(origin, ()))) for origin in step.origins],
            reads=[self.tensor(plan, buffer) for buffer in step.reads],
            writes=[self.tensor(plan, buffer) for buffer in step.writes],
            borders=[(first + position, reason) for position, reason in borders.items()],
            children=[self.plans[child] for child in children],
        )


def _kind(step: Step) -> str:
    if isinstance(step, Invocation):
        kinds = (ir.Routine, "routine"), (ir.Foreign, "fallback")
        return next((kind for node_type, kind in kinds if isinstance(step.node, node_type)), "control")
    parts = [part for launch in step.schedules[0].launches for part in launch.tiled.phase.body]
    if any(isinstance(part, Contract) for part in parts):
        return "matmul"
    return "reduce" if any(not isinstance(part, Contract) and part.reduced for part in parts) else "map"
