"""The tiling model, and what its solver chooses. Nothing here is timed."""

import dataclasses

import numpy as np
import pytest
import subgraphs
from sketch import F32, Sketch
from subgraphs import apply, normal, reduce

import tileweld
from tileweld.frontends import onnx
from tileweld.inspection import explain
from tileweld.ir.tiling import Position
from tileweld.ir.trace import Trace
from tileweld.model import dispatcher_of
from tileweld.schedule.pipeline import plan_graph
from tileweld.system.machine import Machine
from tileweld.targets.cpu.facts import cpu_target
from tileweld.targets.cpu.isa import ISAS
from tileweld.targets.cpu.runtime.solutions import solve

MACHINE = Machine(threads=8, l1=32 << 10, l2=1 << 20, l3=32 << 20)


def scheduled(build):
    s = Sketch()
    graph = onnx.to_graph(onnx.load(s.model(build(s))))
    (kernel,) = plan_graph(graph, cpu_target(ISAS["avx2"]), fuse=True, trace=Trace()).kernels
    return {schedule.name: schedule for schedule in kernel.schedules}


def solution(build, **sizes):
    s = Sketch()
    model = tileweld.compile(s.model(build(s)))
    shapes = [[sizes.get(size, size) for size in tensor.shape] for tensor, _ in s.inputs]
    (found,) = solve(dataclasses.replace(model._dispatcher.first, machine=MACHINE), shapes)
    return model._dispatcher.first.notes[0].schedules[found.schedule][0], found.phases[found.schedule]


def row_sums(s):
    return [reduce(s, "Sum", s.input(("n", "m"), F32, normal), 1)]


def exponentials(s):
    return [apply(s, "Exp", s.input(("n", "m"), F32, normal))]


def test_a_split_reduction_passes_its_tile_count_to_a_second_phase():
    schedules = scheduled(row_sums)
    assert len(schedules["fused"].launches) == 1
    first, second = schedules["split"].launches
    ((count, loops),) = first.exports
    assert count in second.sizes
    assert [loop.reduced for loop in loops] == [True]
    assert set(schedules["split"].workspace) == set(first.buffers) & set(second.buffers)


def test_the_r_sub_case_comes_first_and_grows_the_reduced_axis_last():
    def column_sums(s):
        return [reduce(s, "Sum", s.input(("n", "m"), F32, normal), 0)]

    sub_case, base = scheduled(column_sums)["split"].launches[0].tiled.cases
    assert (sub_case.tag, base.tag, sub_case.key) == ("R", "", base.key)
    assert [axis.reduced for axis in base.order] == [True, False]
    assert [axis.reduced for axis in sub_case.order] == [False, True]


def test_adjacent_axes_merge_and_are_tiled_as_one():
    axes = scheduled(exponentials)["fused"].launches[0].tiled.axes
    kinds = [Position.ORIGINAL, Position.ORIGINAL, Position.MERGED, Position.OUTER, Position.INNER]
    assert [axis.position for axis in axes] == kinds


def test_small_work_stays_on_one_thread_and_in_the_cache():
    _, (phase,) = solution(exponentials, n=4, m=50)
    assert (phase.tiling.threads, phase.tiling.stream) == (1, 0)


def test_large_work_takes_every_thread_and_streams_its_output():
    _, (phase,) = solution(exponentials, n=4000, m=5000)
    assert (phase.tiling.threads, phase.tiling.stream) == (MACHINE.threads, 1)


@pytest.mark.parametrize(("n", "m", "expected"), [(1, 10**7, "split"), (10**4, 500, "fused"), (1, 100, "fused")])
def test_only_a_few_long_rows_are_split(n, m, expected):
    assert solution(subgraphs.softmax, n=n, m=m)[0] == expected


@pytest.mark.parametrize("m", [10, 1000, 30000])
def test_a_tile_fits_the_cache(m):
    _, (phase,) = solution(subgraphs.softmax, n=10**4, m=m)
    assert 0 < phase.tiling.scratch <= MACHINE.l2


def test_explain_shows_tiles_traffic_and_time():
    s = Sketch()
    model = tileweld.compile(s.model(subgraphs.softmax(s)))
    text = explain(dispatcher_of(model), s.feeds(dict(n=2048, m=1000)))
    for words in "ReduceMax", "schedule fused", "case 0", "of 2048", "MB moved", "predicted", "split, not chosen":
        assert words in text


def test_a_stack_of_products_needs_room_for_one_operand_at_a_time():
    """Winograd's 16 operands overflow L2 together, but a second tile of rows would read all the filters again."""

    def convolution(s):
        filters = s.constant(np.random.default_rng(0).normal(size=(256, 256, 3, 3)), F32)
        return [s.op("Conv", [s.input(("n", 256, 14, 14), F32, normal), filters], None, pads=[1] * 4)]

    s = Sketch()
    build = tileweld.compile(s.model(convolution(s)), isa="portable16")._dispatcher.first
    solutions = solve(dataclasses.replace(build, machine=MACHINE._replace(threads=1)), [[1, 256, 14, 14]])
    phases = [phase for found in solutions for phase in found.phases[found.schedule] if phase.tiling.flops]
    assert [phase.tile[0] for phase in phases] == [phase.extents[0] for phase in phases] != []
