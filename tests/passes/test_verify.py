"""The verifier, on sound IR into which one fault is planted."""

from dataclasses import dataclass, replace

import pytest

from tileweld.errors import CompilerBug
from tileweld.ir import ops, values
from tileweld.ir.build.builder import Builder
from tileweld.ir.dtypes import DType
from tileweld.ir.graph import Copy, Node
from tileweld.ir.sizes import Axis, Symbol
from tileweld.ir.tile import Contract, Sweep
from tileweld.ir.trace import Trace
from tileweld.ir.values import Map, Role, Value
from tileweld.passes.verify import verify
from tileweld.schedule import schedules
from tileweld.schedule.pipeline import plan_graph
from tileweld.targets.cpu.facts import cpu_target
from tileweld.targets.cpu.isa import ISAS


def phases(function):
    b = Builder()
    graph = b.finish([("y", function(b, b.input("x", DType.F32, (b.symbol("rows"), 300))))])
    (kernel,) = plan_graph(graph, cpu_target(ISAS["avx2"]), fuse=True, trace=Trace()).kernels
    return [launch.tiled.phase for schedule in kernel.schedules for launch in schedule.launches]


def centred_product(b, x):
    y = b.matmul(x, b.input("w", DType.F32, (300, 96)))
    return b.apply(ops.SUB, y, b.reduce(ops.MAXIMUM, y, [1]))


@pytest.fixture(scope="module")
def phase():
    """A contraction, a sweep that reduces its result, and a sweep that reads both."""
    found = phases(centred_product)[0]
    assert [type(statement) for statement in found.body] == [Contract, Sweep, Sweep]
    return found


def changed(phase, position, **changes):
    body = list(phase.body)
    body[position] = replace(body[position], **changes)
    return replace(phase, body=tuple(body))


def stored(phase, position=2, **changes):
    return changed(phase, position, stores=(replace(phase.body[position].stores[0], **changes),))


def mixed_types(phase):
    x = phase.body[2].stores[0].value
    return stored(phase, value=Map(x.dtype, (x, values.literal(DType.I32, 1)), ops.ADD))


FAULTS = {
    "order": (lambda p: replace(p, body=p.body[::-1]), "read before it is written"),
    "parameter": (lambda p: replace(p, buffers=p.buffers[1:]), "not declared"),
    "scratch": (lambda p: replace(p, scratch=p.scratch[1:]), "not declared"),
    "overlap": (lambda p: replace(p, scratch=tuple((x, 0) for x, _ in p.scratch)), "still needed"),
    "input": (lambda p: stored(p, buffer=next(x for x in p.buffers if x.role is Role.INPUT)), "is written"),
    "symbol": (lambda p: stored(p, offset=p.body[2].stores[0].offset + Symbol("stray")), "defines.*stray"),
    "axis": (lambda p: stored(p, offset=p.body[2].stores[0].offset + Axis("stray", 4)), "defines.*stray"),
    "tile loop": (lambda p: replace(p, loops=()), "nothing defines"),
    "lane": (lambda p: changed(p, 2, lane=Axis("stray", 4)), "not one of the loops"),
    "one place": (lambda p: stored(p, offset=0), "places in"),
    "no reduction": (lambda p: stored(p, 1, reduction=None), "places in"),
    "types": (mixed_types, "operands do not fit"),
    "operands": (lambda p: changed(p, 0, a=p.body[0].b, b=p.body[0].a), "varies along the columns"),
    "depth": (lambda p: changed(p, 0, offset=p.body[0].offset + p.body[0].depth), "along the depth"),
    "result": (lambda p: changed(p, 0, result=p.buffers[-1]), "not in scratch"),
    "kind of statement": (lambda p: replace(p, body=(*p.body, "barrier")), "no rule for a str"),
    "kind of value": (lambda p: stored(p, value=Value(DType.F32, ())), "no rule for a Value"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_phase_is_named(phase, fault):
    plant, words = FAULTS[fault]
    verify(phase, blame="nothing")
    with pytest.raises(CompilerBug, match=words):
        verify(plant(phase), blame="planting")


def test_a_reduction_across_tiles_needs_partial_results():
    split = next(x for x in phases(lambda b, x: b.reduce(ops.SUM, x, [0, 1])) if x.partials)
    with pytest.raises(CompilerBug, match="no partial results"):
        verify(replace(split, partials=()), blame="planting")


def test_the_scheduler_verifies_what_it_builds(monkeypatch):
    lay_out = schedules.lay_out
    monkeypatch.setattr(schedules, "lay_out", lambda *x, **keywords: replace(lay_out(*x, **keywords), scratch=()))
    with pytest.raises(CompilerBug, match=r"'schedule'.*not declared"):
        phases(centred_product)


@dataclass(frozen=True, eq=False, repr=False)
class Novel(Node):
    pass


@pytest.mark.parametrize(("kind", "words"), [(Novel, "no rule for a Novel"), (Copy, "'planting'.*malformed")])
def test_a_node_of_an_unknown_kind_or_a_wrong_shape_is_refused(kind, words):
    b = Builder()
    x = b.input("x", DType.F32, (4,))
    graph = replace(b.finish([("y", x)]), outputs=(("y", kind(x.dtype, (5,), (x,), None)),))
    with pytest.raises(CompilerBug, match=words):
        verify(graph, blame="planting")


def test_what_is_no_ir_is_refused():
    with pytest.raises(CompilerBug, match="no rule for a list"):
        verify([], blame="planting")
