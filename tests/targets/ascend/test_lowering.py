"""Accesses, chunks, fallbacks and flags: whole kernels on the simulator, which also checks the chip's rules."""

from dataclasses import replace

import numpy as np
import pytest
import subgraphs
from random_graphs import RandomGraph
from sketch import BF16, F32, F64, Sketch
from subgraphs import apply, concat, normal, part, reduce, transpose

import tileweld
from tileweld.frontends import onnx
from tileweld.targets.ascend import code
from tileweld.targets.ascend.backend import compile_for_chip
from tileweld.targets.ascend.chips import Chip
from tileweld.targets.ascend.program import ChipProgram
from tileweld.targets.ascend.simulator.host import Simulator
from tileweld.targets.ascend.simulator.refusals import SimulationError
from tileweld.targets.ascend.tiling.tiler import arguments

# With few cores each has many tiles, so that flags have to hold from one tile to the next.
CHIP = Chip.named("Ascend910B1", cores=2)
SMALL = Chip.named("Ascend910B1", cores=2, ub_bytes=48 * 1024)


class SingleGraph(RandomGraph):
    """Float32 in place of float64."""

    def fresh(self, shape, dtype):
        return super().fresh(shape, F32 if dtype == F64 else dtype)

    def cast(self, x, dtype):
        return super().cast(x, F32 if dtype == F64 else dtype)


def program_of(subgraph, chip=CHIP):
    sketch = Sketch()
    model = sketch.model(subgraph(sketch))
    return sketch, compile_for_chip(onnx.to_graph(onnx.load(model.SerializeToString())), chip)


def sizes(*pairs):
    return [{"n": n, "m": m} for n, m in pairs]


@pytest.mark.parametrize("subgraph", subgraphs.ALL, ids=lambda f: f.__name__)
def test_subgraphs_with_rows_of_every_length(subgraph):
    sketch = Sketch()
    empty = [] if subgraph is subgraphs.group_norm else [(0, 3), (3, 0)]
    cases = sizes(*empty, (1, 1), (60, 33), (2, 13001))
    sketch.check(subgraph(sketch), *cases, tolerance=2e-4, target=SMALL)


@pytest.mark.parametrize("seed", range(1, 16))
def test_random_graphs(seed):
    graph = SingleGraph(seed)
    if graph.nodes:
        few = [{name: graph.random.choice((2, 3, 9, 17)) for name in "abc"} for _ in range(2)]
        graph.check(graph.outputs, *graph.some_sizes(0)[:2], *few, tolerance=2e-4, target=(CHIP, SMALL)[seed % 2])


@pytest.mark.parametrize("dtype", [F32, BF16, "i1", "u2", "i8", "?"], ids=str)
def test_accesses_in_every_width(dtype):
    s = Sketch()
    x, short = s.input(("n", "m"), dtype), s.input(("n", 3, 3), dtype)
    picks = s.input((5,), np.int32, lambda rng, shape: rng.integers(-3, 3, shape))
    backwards = [s.constant([n]) for n in (-1, -(2**62), 1, -1)]
    outputs = [
        transpose(s, x, 1, 0),
        transpose(s, short, 2, 1, 0),
        transpose(s, short, 0, 2, 1),
        part(s, x, 1, 1, step=3),
        part(s, x, 1, 0, step=35),
        s.op("Slice", [x, *backwards], lambda v, *_: v[:, ::-1]),
        s.op("Pad", [x, s.constant([1, 11, 2, 3])], lambda v, _: np.pad(v, [(1, 2), (11, 3)])),
        s.op("Pad", [x, s.constant([0, 2, 0, 2])], lambda v, _: np.pad(v, [(0, 0), (2, 2)], "reflect"), mode="reflect"),
        concat(s, 2, part(s, short, 2, 1), short, part(s, short, 2, 0, 1)),
        *(s.op("Gather", [short, picks], lambda v, i, a=axis: np.take(v, i, a), axis=axis) for axis in (1, 2)),
    ]
    s.check(outputs, *sizes((3, 5), (10, 41)), target=CHIP)


def test_a_result_in_the_unified_buffer_is_read_in_parts_and_in_other_orders():
    s = Sketch()
    x = s.input(("n", 6, 10), F32, normal)
    y = apply(s, "Tanh", apply(s, "Sub", x, reduce(s, "Max", x, 1, 2)))
    y = apply(s, "Div", y, reduce(s, "Sum", y, 2))
    padded = s.op("Pad", [y, s.constant([0, 1, 2, 0, 0, 0])], lambda v, _: np.pad(v, [(0, 0), (1, 0), (2, 0)]))
    shifted = apply(s, "Add", part(s, part(s, padded, 1, 0, 6), 2, 0, 10), y)
    joined = concat(s, 2, part(s, y, 2, 3), apply(s, "Exp", shifted))
    outputs = [subgraphs.log_softmax(s, joined, 2), subgraphs.log_softmax(s, transpose(s, y, 0, 2, 1), 2)]
    s.check(outputs, {"n": 1}, {"n": 70}, target=CHIP)


@pytest.mark.parametrize(
    ("shape", "schedules"), [((2, 8000), ["fused", "staged"]), ((2, 30000), ["fused", "split"]), ((2, "m"), None)]
)
def test_rows_longer_than_the_unified_buffer(shape, schedules):
    def rows(s):
        return [subgraphs.standardised(s, apply(s, "Tanh", s.input(shape, F32, normal)), 1)]

    s = Sketch()
    s.check(rows(s), {"m": 30000}, target=Chip.named("Ascend910B1", cores=2, ub_bytes=32 * 1024))
    (kernel,) = program_of(rows, SMALL)[1].plan.kernels
    assert [schedule.name for schedule in kernel.schedules] == (schedules or ["fused", "split"])


@pytest.mark.parametrize("seed", range(100, 106))
def test_some_schedule_fits_at_every_size(seed):
    graph = SingleGraph(seed)
    program = compile_for_chip(onnx.to_graph(onnx.load(graph.model(graph.outputs).SerializeToString())), SMALL)
    for kernel in program.plan.kernels:
        for _ in range(3):
            chosen = {symbol: graph.random.choice((1, 3, 40, 700, 20_000)) for symbol in arguments(kernel)}
            assert all(phase.ub_bytes <= SMALL.ub_bytes for phase in program.tiler.solve(kernel, chosen).phases)


def test_an_index_out_of_range_is_reported():
    s = Sketch()
    table, picks = s.input((7, 16)), s.input(("n",), np.int64)
    model = tileweld.compile(s.model([s.op("Gather", [table, picks], None)]), target=CHIP)
    for bad in 7, -8, 2**63 - 1, -(2**63):
        with pytest.raises(tileweld.TileweldError, match=f"index {bad} is out of range for an axis of size 7"):
            model.run({table.name: np.zeros((7, 16), F32), picks.name: np.array([0, -7, bad])})


def test_a_long_chain_reuses_its_buffers_and_doubles_only_its_copies():
    def chain(s):
        x = s.input(("n",), F32, normal)
        for _ in range(20):
            x = apply(s, "Exp", apply(s, "Mul", x, -0.5))
        return [x]

    (function,) = program_of(chain)[1].functions.values()
    assert sorted(tensor.buffers for tensor in function.addresses)[-3:] == [1, 2, 2]
    assert function.ub_bytes == 5 * 4 * function.phase.loops[0].size


def test_what_every_tile_reads_is_loaded_once():
    def scaled(s):
        return [apply(s, "Mul", subgraphs.standardised(s, s.input((4096, 96)), 1), s.input((96,)))]

    (function,) = program_of(scaled)[1].functions.values()
    assert [sum(isinstance(x, code.Load) for x in body) for body in (function.prologue, function.body)] == [1, 1]


def test_no_flag_or_barrier_can_be_left_out():
    def rows(s):
        x = s.input((600, 96), F32, normal)
        return [apply(s, "Mul", apply(s, "Exp", apply(s, "Sub", x, reduce(s, "Max", x, 1))), 3)]

    sketch, program = program_of(rows, SMALL)
    ((tiled, function),) = program.functions.items()
    feeds = sketch.feeds({})
    Simulator(program, {}).call(feeds)
    body = function.body
    cuts = [(n, n + 1) for n, x in enumerate(body) if isinstance(x, code.Barrier)]
    cuts += [(n, n + 2) for n, x in enumerate(body) if isinstance(x, code.SetFlag) and x.event == 0]
    assert len(cuts) >= 5
    for start, end in cuts:
        fewer = {tiled: replace(function, body=body[:start] + body[end:])}
        with pytest.raises(SimulationError):
            Simulator(ChipProgram(program.chip, program.plan, program.steps, fewer, program.tiler), {}).call(feeds)
