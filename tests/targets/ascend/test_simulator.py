"""A model for a chip behaves as one for the CPU does, and reports what it ran."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest
import subgraphs
from sketch import Sketch

import tileweld
from tileweld import TileweldError, UnsupportedError
from tileweld.ascend import Chip, SimulationError, simulate
from tileweld.inspection import explain
from tileweld.model import dispatcher_of
from tileweld.targets.ascend import code
from tileweld.targets.ascend.simulator.host import Simulator

CHIP = "Ascend910B1"


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> {text}')


DIFFERENCE = parsed("g (float[n, 8] a, float[m, 8] b) => (float[n, 8] y) { y = Sub(a, b) }")
LOOKUP = parsed("g (float[k, 8] table, int64[n] at) => (float[n, 8] y) { y = Gather(table, at) }")
RESHAPE = parsed("g (float[n] x, int64[2] to) => (float[a, b] y) { t = Reshape(x, to) y = Neg(t) }")
PRODUCT = parsed("g (float[n, 24] a, float[24, m] b) => (float[n, m] y) { p = MatMul(a, b) y = Softmax(p) }")
SQUARES = parsed("g (float[n] x) => (float[n] y) { s = Mul(x, x) y = Sub(s, x) }")
OUTER = parsed("g (float[n, 1, 1] a, float[m, 1] b, float[k] c) => (float[n, m, k] y) { y = Sum(a, b, c) }")


def numbers(*shape):
    return np.random.default_rng(shape).integers(-8, 9, shape).astype(np.float32)


def rows(a, b):
    return {"a": numbers(a, 8), "b": 2 * numbers(b, 8)}


def check_difference(model, feeds):
    (got,) = model.run(feeds)
    np.testing.assert_array_equal(got, np.asarray(feeds["a"]) - feeds["b"], strict=True)
    return got


def test_the_surface_is_the_cpus():
    cpu, model = tileweld.compile(DIFFERENCE), tileweld.compile(DIFFERENCE, target=CHIP)
    assert (type(model), model.inputs, model.outputs) == (tileweld.Model, cpu.inputs, cpu.outputs)
    assert [(k.name, k.ops) for k in model.kernels] == [(k.name, k.ops) for k in cpu.kernels]
    assert "binary sub" in model.kernels[0].source
    assert CHIP in repr(model)
    first = check_difference(model, rows(5, 5))
    assert first.flags.writeable
    assert not np.shares_memory(first, check_difference(model, rows(5, 5)))
    check_difference(model, {"a": numbers(8, 5).T, "b": numbers(5, 8).astype(">f4")})
    check_difference(pickle.loads(pickle.dumps(model)), rows(3, 3))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: check_difference(model, rows(n, n)), [0, 1, 2, 5000, 5000, 7001]))
    assert not model._dispatcher.variants


@pytest.mark.parametrize(
    ("source", "keywords", "feeds"),
    [
        (DIFFERENCE, {}, [numbers(2, 8)]),
        (DIFFERENCE, {}, {"a": numbers(2, 8)}),
        (DIFFERENCE, {}, rows(2, 2) | {"c": 1}),
        (DIFFERENCE, {}, rows(2, 2) | {"a": np.zeros((2, 8))}),
        (DIFFERENCE, {}, rows(2, 2) | {"a": numbers(2, 9)}),
        (DIFFERENCE, {}, rows(5, 3)),
        (DIFFERENCE, {"shapes": {"n": (2, 4)}}, rows(5, 5)),
        (DIFFERENCE, {"shapes": {"n": (2, 4)}}, rows(1, 1)),
        (LOOKUP, {}, {"table": numbers(5, 8), "at": [0, 5, 1]}),
        (LOOKUP, {}, {"table": numbers(5, 8), "at": [-6]}),
        (LOOKUP, {}, {"table": numbers(5, 8), "at": [2**32 + 1]}),
        (LOOKUP, {}, {"table": numbers(0, 8), "at": [0]}),
        (RESHAPE, {}, {"x": numbers(24), "to": [5, 5]}),
    ],
)
def test_bad_feeds_get_the_cpus_errors(source, keywords, feeds):
    messages = []
    for target in "cpu", CHIP:
        with pytest.raises(TileweldError) as caught:
            tileweld.compile(source, target=target, **keywords).run(feeds)
        messages.append((caught.type, str(caught.value)))
    assert messages[0] == messages[1]


def test_a_result_that_no_memory_holds_is_refused():
    feeds = {"a": numbers(10**5, 1, 1), "b": numbers(10**5, 1), "c": numbers(10**5)}
    with pytest.raises(TileweldError, match=r"not enough memory.* 4,000,000,000,000,000 bytes"):
        tileweld.compile(OUTER, target=CHIP).run(feeds)


def test_what_a_chip_cannot_compute_is_refused_by_name():
    source = parsed("g (double[n] x) => (double[n] y) { [grow] y = Exp(x) }")
    with pytest.raises(UnsupportedError, match=r"Exp 'grow'.*float64"):
        tileweld.compile(source, target=CHIP)


def test_a_model_works_after_a_failed_run():
    model, table = tileweld.compile(LOOKUP, target=CHIP), numbers(5, 8)
    with pytest.raises(TileweldError, match="Gather"):
        model.run({"table": table, "at": [9]})
    np.testing.assert_array_equal(model.run({"table": table, "at": [4, -5, 2]})[0], table[[4, -5, 2]])


def test_a_symbol_that_turns_out_to_broadcast_gets_a_variant():
    model = tileweld.compile(DIFFERENCE, target=CHIP)
    for a, b in (5, 5), (5, 1), (9, 1), (1, 7), (0, 1):
        check_difference(model, rows(a, b))
    assert len(model._dispatcher.variants) == 2


def test_a_shape_operand_defers_the_build():
    model, x = tileweld.compile(RESHAPE, target=CHIP), numbers(24)
    assert model.kernels == ()
    for to in (3, 8), (-1, 2), (3, 8):
        np.testing.assert_array_equal(model.run({"x": x, "to": to})[0], -x.reshape(to), strict=True)
    assert model.kernels
    assert len(model._dispatcher.variants) == 2


def test_it_needs_no_c_compiler(tmp_path):
    onnx.save(DIFFERENCE, tmp_path / "model.onnx")
    script = f"""import tileweld
from tileweld.targets.ascend.simulator.host import Simulator
print(tileweld.compile("model.onnx", target={CHIP!r}).run({{"a": [[3] * 8] * 2, "b": [[1] * 8]}})[0].sum())"""
    bare = os.environ | {"CC": "/no/such/compiler", "PATH": "", "TILEWELD_CACHE_DIR": str(tmp_path / "cache")}
    assert subprocess.check_output([sys.executable, "-c", script], env=bare, cwd=tmp_path, text=True) == "32.0\n"


@pytest.mark.parametrize("algorithm", ["HighPerf", "AxesReorder"])
@pytest.mark.parametrize("build", [subgraphs.residual_norm, subgraphs.column_norm, subgraphs.whole_norm])
def test_the_cycles_that_ran_are_those_that_the_solver_counted(build, algorithm):
    sketch = Sketch()
    outputs, sizes = build(sketch), {"n": 700, "m": 320}
    model = sketch.check(outputs, sizes, target=CHIP, tiling_algorithm=algorithm)
    run, _ = model._dispatcher.run_with(sketch.feeds(sizes), Simulator.simulate)
    for ran in run.steps:
        assert ran.report.cycles == pytest.approx(ran.tiling.cycles, rel=0.02)
        assert max(ran.report.pipes.values()) < ran.report.cycles
    assert run.report.cycles == sum(kernel.cycles for kernel in run.report.kernels)
    assert list(run.report.pipes) == ["AIV_MTE2", "AIV_MTE3", "AIV_VEC"]
    assert all(run.report.pipes.values())


def test_the_report_and_explain_show_each_pipe_and_the_share_of_the_peak():
    model, feeds = tileweld.compile(PRODUCT, target=CHIP), {"a": numbers(70, 24), "b": numbers(24, 33)}
    report, text = simulate(model, feeds), explain(dispatcher_of(model), feeds)
    (kernel,) = report.kernels
    assert kernel.share_of_peak == pytest.approx(70 * 24 * 33 / (1024 * 24 * kernel.cycles), rel=0.01)
    assert f"{kernel.name}: {kernel.cycles:,} cycles (AIC_MTE1" in text and "of peak" in str(report)
    for words in (
        f"{kernel.ub_bytes:,} bytes of UB",
        "of the Cube's peak",
        "of L0C",
        "Softmax",
        "phase 0",
        f"In all: {report.cycles:,} cycles",
        "device code",
    ):
        assert words in text


def test_only_a_chip_is_simulated():
    with pytest.raises(TileweldError, match="a model for a chip"):
        simulate(tileweld.compile(DIFFERENCE), rows(1, 1))


# Faults planted in the compiler's own code. test_simulator_checks.py has the finer cases.


def everywhere(rule):
    """Replaces each instruction of a function by the rule's result, or drops it if that is None."""

    def body(instructions):
        for x in instructions:
            inner = {name: tuple(body(part)) for name, part in vars(x).items() if name in ("body", "otherwise")}
            if new := rule(replace(x, **inner)):
                yield new

    return lambda f: replace(f, **{part: tuple(body(getattr(f, part))) for part in ("prologue", "body", "epilogue")})


def on(kind, rule):
    return everywhere(lambda x: rule(x) if isinstance(x, kind) else x)


def moved(by):
    return lambda f: replace(f, addresses={tensor: at + by for tensor, at in f.addresses.items()})


def no_flags(source, target):
    return on(code.SetFlag | code.WaitFlag, lambda x: None if (x.source.name, x.target.name) == (source, target) else x)


@pytest.mark.parametrize(
    ("check", "plant"),
    [
        ("overflow", moved(190 * 1024)),
        ("misalignment", moved(4)),
        (
            "access out of bounds",
            on(code.Load, lambda x: replace(x, source=replace(x.source, offset=x.source.offset + 1))),
        ),
        ("read of unwritten memory", on(code.Load, lambda x: None)),
        ("read of unwritten memory", on(code.Store, lambda x: None)),
        ("missing synchronisation", no_flags("MTE2", "V")),
        ("missing synchronisation", no_flags("V", "MTE3")),
        ("missing synchronisation", no_flags("V", "MTE2")),
        ("missing synchronisation", no_flags("MTE3", "V")),
        ("missing synchronisation", on(code.Barrier, lambda x: None)),
        ("missing synchronisation", on(code.SetFlag, lambda x: None)),
        (
            "race between cores",
            on(code.Store, lambda x: replace(x, result=replace(x.result, offset=code.TURN * x.source.base.shape[0]))),
        ),
    ],
)
def test_a_fault_planted_in_a_compiled_kernel_is_caught(check, plant):
    # Each core has more tiles than its two buffers, so that no flag is spare.
    model, feeds = tileweld.compile(SQUARES, target=Chip.named(CHIP, cores=2)), {"x": numbers(200_000)}
    np.testing.assert_array_equal(model.run(feeds)[0], feeds["x"] ** 2 - feeds["x"])
    functions = model._dispatcher.first.program.functions
    functions.update({tiled: plant(function) for tiled, function in functions.items()})
    with pytest.raises(SimulationError, match=f"^{check} in .*kernel k0_sub") as caught:
        model.run(feeds)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
