"""Writes the TBE fusion JSON, the document that describes one kernel to Huawei's operator compiler."""

from __future__ import annotations

import json
import re
from collections import Counter

from ....ir.plan import Plan, Step
from ....ir.tiling import ScheduledKernel
from ....ir.values import Buffer
from ..chips import Chip
from .document import write_document
from .fused import fused_scope

_LIKE_OURS = re.compile(r"(s|const|optional_)\d+|Default/.*|", re.DOTALL)  # sizes, constants, placeholders and ops


def tensor_names(plan: Plan) -> dict[Buffer, str]:
    """The model's names for its inputs and outputs, where they can be nothing else's; otherwise the buffers' own."""
    lowered, graph = plan.lowered, plan.graph
    given = {buffer: graph.parameters[position].name for buffer, position in lowered.inputs.items()}
    given |= {buffer: name for buffer, (name, _) in zip(lowered.outputs, graph.results, strict=True)}
    own = {buffer: buffer.name for buffer in lowered.nodes}
    uses = Counter([*given.values(), *own.values()])
    return own | {buffer: name for buffer, name in given.items() if uses[name] == 1 and not _LIKE_OURS.fullmatch(name)}


def step_document(step: Step, plan: Plan, chip: Chip, scope_id: int) -> str | None:
    """The text of a kernel's `.json` file. None for a step that the host runs."""
    if not isinstance(step, ScheduledKernel):
        return None
    scope = fused_scope(step.reads, step.writes, plan.lowered.nodes, tensor_names(plan))
    return json.dumps(write_document(scope, chip.name, scope_id), indent=1, sort_keys=True, allow_nan=False) + "\n"
