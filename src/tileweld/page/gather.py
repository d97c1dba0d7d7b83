"""Finds the build that some inputs run on, and gathers the page's facts about it."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence

import numpy as np

from .. import __version__
from ..compiler import plan_graph
from ..ir import trace
from ..ir.graph import Graph
from ..ir.ops import Array
from ..ir.program import Form
from ..model import Model
from ..origin import FileOrigin
from ..runtime.build import Build, Deferral
from ..runtime.driver import Variant
from ..runtime.feeds import shape_text
from .cpu import describe_build
from .facts import Page, Span


def gather(
    title: str,
    model: Model,
    shapes: Mapping[str, Sequence[int]],
    feeds: Mapping[str, Array] | str,
    spans: Sequence[trace.Span],
) -> Page:
    """`feeds` are inputs that the model accepts, or else the reason why there are none. `spans` are its start's."""
    options, given = model._options, None if isinstance(feeds, str) else feeds
    shapes = {**shapes, **{name: np.shape(array) for name, array in (given or {}).items()}}
    page = Page(title, __version__, [f"{x.name}: {x.dtype}{shape_text(shapes[x.name])}" for x in model.inputs])
    page.simulated, page.spans = options.chip is not None, _from_start(spans)
    page.untimed = feeds if isinstance(feeds, str) else ""
    run, build = None, model._first
    if given is not None and options.chip:
        run, build = model._simulate(given)
    elif given is not None:
        build = model._run_with_build(given)[1]
    if isinstance(build, Deferral):
        return page
    graph = _imported(model, build)
    for port in build.ports.inputs if build.ports else ():
        if port.form not in (Form.TENSOR, Form.CODED):  # what carries a sequence has other sizes than its tensors
            shapes.pop(port.info.name, None)
    if isinstance(build, Build):
        describe_build(page, model, build, graph, shapes, given)
    else:
        from .chip import describe_program  # the CPU needs nothing that it imports

        target = build.program.chip.target_at(options.precision)
        plan = plan_graph(graph, target, fuse=options.fuse, trace=trace.Trace())
        describe_program(page, build.program, graph, plan, shapes, run)
        page.stages = list(build.seconds.items())
    return page


def _imported(model: Model, build: object) -> Graph:
    """The graph that the build was made from, with its tensors' names if the model has any."""
    variant = next((model._made[key] for key, other in model._variants.items() if other is build), Variant())
    arguments = model._options, variant, trace.Trace()
    origin = model._origin
    graph = origin.graph(*arguments, named=True) if isinstance(origin, FileOrigin) else origin.graph(*arguments)
    assert isinstance(graph, Graph)
    return graph


def _from_start(spans: Sequence[trace.Span]) -> list[Span]:
    start, threads = min((span.start for span in spans), default=0.0), {threading.get_ident(): 0}
    return [
        Span(span.name, span.start - start, span.end - start, threads.setdefault(span.thread, len(threads)))
        for span in sorted(spans, key=lambda span: span.start)
    ]
