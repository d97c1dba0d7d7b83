"""Gathers the page's facts from the plan and the report of the executable that some inputs run on."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from ... import __version__
from ...dispatch import Dispatcher
from ...inspection import executable_for, replan
from ...ir.ops import Array
from ...ir.plan import Plan
from ...ir.program import Deferral, Form
from ...ir.sizes import Measured
from ...ir.trace import Span
from ...store.cache import Cache
from ...targets.backend import Executable
from ...targets.feeds import shape_text
from ...targets.report import KernelReport, KnownSizes, Query
from .facts import Page, StepFacts
from .outline import Outline

_SECONDS = 1.0  # of runs, for the kernels' times


def gather(
    title: str,
    model: Dispatcher,
    shapes: Mapping[str, Sequence[int]],
    feeds: Mapping[str, Array] | str,
    spans: Sequence[Span],
) -> Page:
    """`feeds` are inputs that the model accepts, or else the reason why there are none. `spans` are its start's."""
    given = None if isinstance(feeds, str) else feeds
    shapes = {**shapes, **{name: np.shape(array) for name, array in (given or {}).items()}}
    page = Page(title, __version__, [f"{x.name}: {x.dtype}{shape_text(shapes[x.name])}" for x in model.inputs])
    page.simulated, page.spans = model.backend.is_simulated, _from_start(spans)
    page.untimed = feeds if isinstance(feeds, str) else ""
    executable, run = (
        (model.first, None) if given is None else (executable_for(model, given), partial(model.run, given))
    )
    if isinstance(executable, Deferral):
        return page
    graph, (plan, names, _) = replan(model, executable)
    for port in executable.ports.inputs if executable.ports else ():
        if port.form not in (Form.TENSOR, Form.CODED):  # what carries a sequence has other sizes than its tensors
            shapes.pop(port.info.name, None)
    sizes = KnownSizes()
    for parameter in plan.graph.parameters:
        sizes.learn(parameter.dims, shapes.get(parameter.name, ()))
    if run and (plan.children or len(plan.segments) > 1):
        _learn_measured(sizes, executable, plan, run)

    report = executable.describe(Query(Cache(), run, shapes, plan, sizes, _SECONDS if executable.kernels else None))
    outline, steps = Outline(page, plan, names, graph, sizes), {step.name: step for step in page.steps}
    for each in report.kernels:
        _add_kernel(steps[each.kernel.name], each, outline)
    for arena in report.arenas:
        outline.add_arena(*arena)
    page.target, page.notices, page.roof = report.machine, report.notices, report.roof
    page.stages, page.cached, page.untimed = list(report.stages.items()), report.cached, page.untimed or report.untimed
    page.weight_bytes = report.weight_bytes or sum(x.bytes or 0 for x in page.tensors if x.role == "weights")
    return page


def _learn_measured(sizes: KnownSizes, executable: Executable, plan: Plan, run: Callable[[], list[Array]]) -> None:
    """Sizes that depend on data, as the last kernel that took each saw it in a run, or as an output has it."""
    outputs = executable.observe(plan, run, lambda step, seen, *_: sizes.update(seen))
    if executable.ports is None or executable.ports.are_plain:
        for (_, node), output in zip(plan.graph.results, outputs, strict=True):
            dims = zip(node.shape, output.shape, strict=False)  # state that stays in place has one more
            sizes.update({x.key: n for x, n in dims if isinstance(x, Measured)})


def _add_kernel(step: StepFacts, report: KernelReport, outline: Outline) -> None:
    step.tilings, step.untimed = report.tilings, report.untimed
    step.listings = [(language, outline.code(text)) for language, text in report.listings]
    for name, is_chosen, verdict, cycles in report.schedules:
        if is_chosen:
            step.schedule = f"Schedule {name}" + (
                "" if cycles is None else f", at {cycles:,.0f} cycles by the tiling model"
            )
        else:
            verdict = verdict if cycles is None else f"the tiling model gives it {cycles:,.0f} cycles"
            step.remarks.append(f"Schedule {name} is not chosen{f': {verdict}' * bool(verdict)}.")
    if report.spent and not report.spent.launches:
        step.untimed = "It did not run on these inputs."
    else:
        step.spent = report.spent


def _from_start(spans: Sequence[Span]) -> list[Span]:
    start, threads = min((span.start for span in spans), default=0.0), {threading.get_ident(): 0}
    return [
        Span(span.name, span.start - start, span.end - start, threads.setdefault(span.thread, len(threads)))
        for span in sorted(spans, key=lambda span: span.start)
    ]
