"""A graph as the steps that run it: what the shared passes hand to a target."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from .graph import Call, Graph, Guard, Measure
from .nests import Invocation, Lowered
from .order import needs_first
from .sizes import Symbol, symbols
from .tiling import ScheduledKernel
from .values import Buffer

Step: TypeAlias = ScheduledKernel | Invocation


@dataclass(frozen=True)
class Segment:
    """Steps whose sizes are all known before the first of them runs. Only the last may bind symbols."""

    guards: tuple[Guard, ...]  # checked first, in order
    steps: tuple[Step, ...]


@dataclass(frozen=True, eq=False)
class Plan:
    graph: Graph
    lowered: Lowered
    steps: tuple[Step, ...]  # in the order in which they run; a kernel's `borders` count in these
    children: Mapping[Graph, Plan] = field(default_factory=dict)  # for the `children` of its invocations' nodes
    # Those of `lowered.updates` that may be given their input's own memory. The others are copied there at the end.
    in_place: frozenset[Buffer] = frozenset()

    @property
    def kernels(self) -> tuple[ScheduledKernel, ...]:
        return tuple(step for step in self.steps if isinstance(step, ScheduledKernel))

    @property
    def guesses(self) -> bool:
        """Whether some valid sizes need another variant."""
        return any(guard.guess for plan in self.family() for segment in plan.segments for guard in segment.guards)

    def family(self) -> Iterator[Plan]:
        """Every plan under this one, once, children first. It comes last itself."""
        return iter(needs_first([self], lambda plan: list(plan.children.values())))

    @cached_property
    def segments(self) -> tuple[Segment, ...]:
        """Each guard stands as early as its symbols allow. The last segment may have guards and no steps."""
        steps: list[list[Step]] = [[]]
        guards: list[list[Guard]] = [[]]
        known_from: dict[Symbol, int] = {}
        for step in self.steps:
            steps[-1].append(step)
            if isinstance(step, Invocation) and isinstance(node := step.node, Call) and node.binds:
                known_from |= dict.fromkeys(node.binds, len(steps))
                steps.append([])
                guards.append(list(node.guards) if isinstance(node, Measure) else [])
        for guard in self.graph.guards:
            used = (*symbols(guard.left), *symbols(guard.right))
            guards[max((known_from.get(symbol, 0) for symbol in used), default=0)].append(guard)
        return tuple(Segment(tuple(g), tuple(s)) for g, s in zip(guards, steps, strict=True))
