"""Writes the TBE fusion JSON, the document that describes one kernel to Huawei's operator compiler."""

from __future__ import annotations

import json

from ....ir.conversions import Formatted
from ....ir.plan import Plan, Step
from ....ir.tiling import ScheduledKernel
from ..chips import Chip
from .document import write_document
from .fused import fused_scope
from .library import library_scope


def step_document(step: Step, plan: Plan, chip: Chip, scope_id: int) -> str | None:
    """The text of a fused kernel's or a library op's `.json` file. None for a step that the host runs."""
    if isinstance(step, ScheduledKernel):
        scope = fused_scope(step.reads, step.writes, plan.lowered.nodes)
    elif isinstance(step.node, Formatted):
        scope = library_scope(step.node, step.operands, step.results[0])
    else:
        return None
    return json.dumps(write_document(scope, chip.name, scope_id), indent=1, sort_keys=True, allow_nan=False) + "\n"
