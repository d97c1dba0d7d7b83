"""The HIVM text, read by an interpreter, gives NumPy's numbers. This checks the printer, and not Huawei's compiler."""

from dataclasses import replace

import hivm_interpreter
import numpy as np
import pytest
import random_graphs
import subgraphs
from bishengir import compiled, sizes_of
from sketch import Sketch

from tileweld.ir import ops
from tileweld.ir.dtypes import DType
from tileweld.ir.sizes import evaluate
from tileweld.targets.ascend.hivm import print_function
from tileweld.targets.ascend.hivm.scalar import Integers
from tileweld.targets.ascend.hivm.text import Writer, element_type

ON_INTEGERS = [op for op in vars(ops).values() if isinstance(op, ops.Op) and DType.I8 in op.dtypes]
ON_INTEGERS = [op for op in ON_INTEGERS if op not in (ops.SELECT, ops.CAST)]


class Refused(Exception):
    """A function set its status."""


class Interpreted:
    """With `printed_at`, the text is printed for those shapes, and runs at others."""

    def __init__(self, model, printed_at=None):
        self.program, self.schedule, self.printed_at = compiled(model), 0, printed_at

    def run(self, feeds):
        program, plan = self.program, self.program.plan
        sizes = sizes_of(program, {name: x.shape for name, x in feeds.items()})
        memory = {x: feeds[plan.graph.parameters[at].name].ravel() for x, at in plan.lowered.inputs.items()}
        memory |= {x: np.array(make()).ravel() for x, make in plan.lowered.constants.items()}
        for kernel in plan.kernels:
            kernel = replace(kernel, schedules=(kernel.schedules[self.schedule],))
            tiling = program.tiler.solve(kernel, sizes_of(program, self.printed_at) if self.printed_at else sizes)
            value = (tiling.sizes | sizes).__getitem__
            memory |= {
                x: np.empty(evaluate(x.size, value), x.dtype.numpy)
                for x in (*kernel.writes, *tiling.schedule.workspace)
            }
            for phase in tiling.phases:
                text = print_function("kernel", program.functions[phase.launch.tiled], phase)
                arrays = [memory[x] for x in phase.launch.buffers]
                status = hivm_interpreter.run(text, arrays, [*map(value, phase.launch.sizes)], min(phase.cores, 3))
                if status.any():
                    raise Refused(status.tolist())
        shapes = [[evaluate(size, sizes.__getitem__) for size in node.shape] for _, node in plan.graph.results]
        return [
            memory.get(x, np.empty(0, x.dtype.numpy)).reshape(shape)
            for x, shape in zip(plan.lowered.outputs, shapes, strict=True)
        ]


@pytest.mark.parametrize("build", subgraphs.ALL)
def test_the_first_and_the_last_schedule(build):
    sketch = Sketch()
    outputs = build(sketch)
    model = Interpreted(sketch.model(outputs))
    for number in {0, len(model.program.plan.kernels[0].schedules) - 1}:
        model.schedule = number
        sketch.compare(model, outputs, {"n": 19, "m": 21}, tolerance=1e-4)


@pytest.mark.parametrize("seed", [3, 7, 36, 38, 40, 47])
def test_random_graphs(seed):
    graph = random_graphs.RandomGraph(seed)
    graph.compare(Interpreted(graph.model(graph.outputs)), graph.outputs, {"a": 5, "b": 9, "c": 3}, tolerance=2e-4)


def test_sizes_stay_dynamic_within_the_static_buffers():
    sketch = Sketch()
    outputs = subgraphs.softmax(sketch)
    model = Interpreted(sketch.model(outputs), printed_at={"t0": (500, 100)})
    for sizes in {"n": 1, "m": 100}, {"n": 613, "m": 3}, {"n": 20, "m": 77}:
        sketch.compare(model, outputs, sizes)
    with pytest.raises(Refused, match="-1, 0, 0"):
        sketch.compare(model, outputs, {"n": 5, "m": 200})


def test_an_index_out_of_range_sets_the_status():
    sketch = Sketch()
    model = Interpreted(sketch.model(subgraphs.lookup_loss(sketch)))
    feeds = sketch.feeds({"n": 3})
    feeds["t0"][1] = 40
    with pytest.raises(Refused, match="1, 40, 40"):
        model.run(feeds)


@pytest.mark.parametrize("dtype", [DType.I8, DType.U8, DType.I64, DType.U64])
@pytest.mark.parametrize("op", ON_INTEGERS, ids=str)
def test_scalar_arithmetic(dtype, op):
    out, kind = Writer(), element_type(dtype)
    result_kind = "i1" if op.predicate else kind
    with out.region(f"func.func @f(%x: memref<2x{kind}>, %y: memref<1x{result_kind}>, %status: memref<3xi64>)"):
        operands = [out.define(f"memref.load %x[{out.index(n)}] : memref<2x{kind}>") for n in range(op.arity)]
        out(f"memref.store {Integers(out, dtype).apply(op, *operands)}, %y[{out.index(0)}] : memref<1x{result_kind}>")
    edges = np.array([0, 1, 3, 64, dtype.highest, dtype.lowest, -1 if dtype.is_signed else 7], dtype.numpy)
    for pair in np.stack(np.meshgrid(edges, edges), -1).reshape(-1, 2)[:: 5 if op is ops.POW else 1]:
        with np.errstate(all="ignore"):
            expected = op.reference(*pair[: op.arity, None])
        found = np.empty_like(expected)
        hivm_interpreter.run(str(out), [pair, found], [], 1)
        assert found == expected, pair
