"""Finds the build that some inputs run on, and gathers the page's facts about it."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from ... import __version__
from ...dispatch import Dispatcher
from ...ir import trace
from ...ir.graph import Graph
from ...ir.ops import Array
from ...ir.program import Deferral, Form
from ...ir.variants import Variant
from ...schedule.pipeline import plan_graph
from ...store.sources import FileSource
from ...targets.cpu.runtime.build import Build
from ...targets.feeds import shape_text
from ...tools.running import run_natively, simulated
from .cpu import describe_build
from .facts import Page, Span

if TYPE_CHECKING:
    from ...targets.ascend.simulator.host import Simulator


def gather(
    title: str,
    model: Dispatcher,
    shapes: Mapping[str, Sequence[int]],
    feeds: Mapping[str, Array] | str,
    spans: Sequence[trace.Span],
) -> Page:
    """`feeds` are inputs that the model accepts, or else the reason why there are none. `spans` are its start's."""
    options, given = model.options, None if isinstance(feeds, str) else feeds
    shapes = {**shapes, **{name: np.shape(array) for name, array in (given or {}).items()}}
    page = Page(title, __version__, [f"{x.name}: {x.dtype}{shape_text(shapes[x.name])}" for x in model.inputs])
    page.simulated, page.spans = model.backend.is_simulated, _from_start(spans)
    page.untimed = feeds if isinstance(feeds, str) else ""
    run, build = None, model.first
    if given is not None and model.backend.is_simulated:
        run, build = simulated(model, given)
    elif given is not None:
        build = run_natively(model, given)[1]
    if isinstance(build, Deferral):
        return page
    graph = _imported(model, build)
    for port in build.ports.inputs if build.ports else ():
        if port.form not in (Form.TENSOR, Form.CODED):  # what carries a sequence has other sizes than its tensors
            shapes.pop(port.info.name, None)
    if isinstance(build, Build):
        describe_build(page, model, build, graph, shapes, given)
    else:
        build = cast("Simulator", build)
        from .chip import describe_program  # the CPU needs nothing that it imports

        target = build.program.chip.target_at(options.precision)
        plan = plan_graph(graph, target, fuse=options.fuse, trace=trace.Trace())
        describe_program(page, build.program, graph, plan, shapes, run)
        page.stages = list(build.seconds.items())
    return page


def _imported(model: Dispatcher, build: object) -> Graph:
    """The graph that the build was made from, with its tensors' names if the model has any."""
    variant = next((model.made[key] for key, other in model.variants.items() if other is build), Variant())
    arguments = model.backend.options, variant, trace.Trace()
    origin = model.source
    graph = origin.graph(*arguments, named=True) if isinstance(origin, FileSource) else origin.graph(*arguments)
    assert isinstance(graph, Graph)
    return graph


def _from_start(spans: Sequence[trace.Span]) -> list[Span]:
    start, threads = min((span.start for span in spans), default=0.0), {threading.get_ident(): 0}
    return [
        Span(span.name, span.start - start, span.end - start, threads.setdefault(span.thread, len(threads)))
        for span in sorted(spans, key=lambda span: span.start)
    ]
