"""Huawei's own compiler accepts the HIVM that we print, and lowers all of it. Nothing here runs on a device."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest

from tileweld.compiler import plan_kernels
from tileweld.errors import TileweldError, UnsupportedError
from tileweld.ir import ops
from tileweld.ir.builder import Builder
from tileweld.ir.dtypes import DType
from tileweld.ir.graph import Node
from tileweld.ir.tile import Phase
from tileweld.ir.trace import Trace
from tileweld.targets.ascend.facts import ASCEND_910B1, UNIFIED_BUFFER_BYTES
from tileweld.targets.ascend.hivm import Tiles, print_phase
from tileweld.targets.ascend.tile_sizes import choose_tiles

Dim = int | str | range  # static, symbolic, or symbolic within bounds


def phases(body: Callable[..., Node], *shapes: Sequence[Dim], dtype: DType = DType.F32) -> list[Phase]:
    """Of the fused schedule of the graph's only kernel."""
    b = Builder()

    def size(dim: Dim):
        if isinstance(dim, range):
            return b.symbol("bounded", dim[0], dim[-1])
        return b.symbol(dim) if isinstance(dim, str) else dim

    inputs = [b.input(f"x{number}", dtype, [size(dim) for dim in shape]) for number, shape in enumerate(shapes)]
    _, _, (kernel,) = plan_kernels(b.finish([("y", body(b, *inputs))]), ASCEND_910B1, fuse=True, trace=Trace())
    return [launch.tiled.phase for launch in kernel.schedules[0].launches]


def bishengir_opt(text: str) -> subprocess.CompletedProcess[str]:
    spec = find_spec("ascendnpuir")
    if spec is None or spec.origin is None:
        pytest.skip("ascendnpu-ir is not installed")
    command = [
        str(Path(spec.origin).parent / "bin" / "bishengir-opt"),
        f"--hacc-append-device-spec=target={ASCEND_910B1.name}",
        "--optimize-hivm-pipeline=enable-auto-multi-buffer=true",
    ]
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=120)


def pointwise(op: ops.Op) -> Callable[..., Node]:
    return lambda b, *inputs: b.apply(op, *inputs)


def reduced(reduction: ops.Reduction, *axes: int) -> Callable[..., Node]:
    return lambda b, x: b.reduce(reduction, x, axes)


def add_exp(b: Builder, x: Node, y: Node) -> Node:
    return b.apply(ops.EXP, b.apply(ops.ADD, x, y))


def softmax(b: Builder, x: Node, axis: int = 1) -> Node:
    e = b.apply(ops.EXP, b.apply(ops.SUB, x, b.reduce(ops.MAXIMUM, x, [axis])))
    return b.apply(ops.DIV, e, b.reduce(ops.SUM, e, [axis]))


def layer_norm(b: Builder, x: Node, scale: Node, bias: Node) -> Node:
    def mean(y: Node) -> Node:
        return b.apply(ops.DIV, b.reduce(ops.SUM, y, [y.rank - 1]), b.scalar(y.shape[-1], y.dtype))

    centred = b.apply(ops.SUB, x, mean(x))
    deviation = b.apply(ops.SQRT, b.apply(ops.ADD, mean(b.apply(ops.MUL, centred, centred)), 1e-5))
    return b.apply(ops.ADD, b.apply(ops.MUL, b.apply(ops.DIV, centred, deviation), scale), bias)


def choice(b: Builder, x: Node, y: Node) -> Node:
    return b.apply(ops.SELECT, b.apply(ops.LT, x, y), b.apply(ops.NEG, x), b.apply(ops.SUB, 1.0, x))


SUPPORTED = {
    "exp(a + b)": partial(phases, add_exp, ["n"], ["n"]),
    "softmax": partial(phases, softmax, ["rows", 1000]),
    "softmax of unaligned rows": partial(phases, softmax, ["rows", 777]),
    "softmax of short rows": partial(phases, softmax, ["rows", 3]),
    "softmax of long rows": partial(phases, softmax, ["rows", 4000]),
    "softmax of bounded rows": partial(phases, softmax, ["rows", range(1025)]),
    "softmax along a middle axis": partial(phases, softmax, ["batch", 20, "columns"]),
    "softmax in float16": partial(phases, softmax, ["rows", 100], dtype=DType.F16),
    "layer norm": partial(phases, layer_norm, ["batch", "length", 384], [384], [384]),
    "layer norm of unbounded rows": partial(phases, layer_norm, ["rows", "n"], ["n"], ["n"]),
    "column sums": partial(phases, reduced(ops.SUM, 0), ["rows", 300]),
    "column minima": partial(phases, reduced(ops.MINIMUM, 0), ["rows", "columns"]),
    "sums over two axes": partial(phases, reduced(ops.SUM, 0, 2), [5, "n", 33]),
    "maximum in two phases": partial(phases, reduced(ops.MAXIMUM, 0), ["n"]),
    "outer product": partial(phases, pointwise(ops.MUL), ["rows", 1], [1, "columns"]),
    "operand of rank 0": partial(phases, pointwise(ops.DIV), [], ["n"]),
    "result of rank 0": partial(phases, pointwise(ops.LOG), []),
    "select": partial(phases, choice, ["rows", 37], [37]),
    "bfloat16": partial(phases, pointwise(ops.MAX), ["n"], ["n"], dtype=DType.BF16),
    "int32": partial(phases, pointwise(ops.SUB), ["n"], ["n"], dtype=DType.I32),
    "slice": partial(phases, lambda b, x: b.apply(ops.ABS, b.slice(x, 1, 3, 21)), ["rows", 50]),
    "split heads": partial(phases, lambda b, x: b.transpose(x, [0, 2, 1, 3]), ["batch", "length", 12, 32]),
}

UNSUPPORTED = {
    "tanh on f32": partial(phases, pointwise(ops.TANH), ["n"]),
    "elements of type f64": partial(phases, pointwise(ops.EXP), ["n"], dtype=DType.F64),
    "the reduction product": partial(phases, reduced(ops.PRODUCT, 1), ["rows", 100]),
    "a bool tensor in global memory": partial(phases, pointwise(ops.LT), ["n"], ["n"]),
    "rows are not contiguous": partial(phases, lambda b, x: b.transpose(x, [1, 0]), ["rows", "columns"]),
    "does not move forwards": partial(phases, lambda b, x: b.slice(x, 0, 99, 100, -1), [100]),
    "an element's position": partial(phases, lambda b, x: b.iota(x.shape, lambda i: i, DType.I32), ["n"]),
    "a gather": partial(phases, lambda b, x, i: b.take(x, b.cast(i, DType.I32), 0), [100], ["n"]),
    "bound the length of the rows": partial(phases, softmax, ["rows", "columns"]),
    "whole rows of 50000 elements": partial(phases, softmax, ["rows", 50000]),
}


@pytest.mark.parametrize("name", SUPPORTED)
def test_huaweis_compiler_lowers_every_op(name: str) -> None:
    for phase in SUPPORTED[name]():
        function = print_phase("kernel", phase, choose_tiles(phase))
        assert function.unified_buffer_bytes <= UNIFIED_BUFFER_BYTES
        result = bishengir_opt(function.text)
        assert result.returncode == 0, result.stderr
        assert "error:" not in result.stderr  # it exits with 0 after failing to align a buffer
        assert "hivm.hir.v" not in result.stdout
        assert "call @store_ubuf_to_gm" in result.stdout


@pytest.mark.parametrize("name", ["exp(a + b)", "softmax"])
def test_huaweis_compiler_rejects_an_oversized_tile(name: str) -> None:
    (phase,) = SUPPORTED[name]()
    function = print_phase("kernel", phase, Tiles((choose_tiles(phase).units[0] * 8,)))
    assert function.unified_buffer_bytes > UNIFIED_BUFFER_BYTES
    result = bishengir_opt(function.text)
    assert result.returncode != 0
    assert "ub overflow" in result.stderr


@pytest.mark.parametrize(("name", "loads"), [("softmax", 1), ("layer norm", 3)])
def test_rows_stay_in_the_unified_buffer(name: str, loads: int) -> None:
    (phase,) = SUPPORTED[name]()
    text = print_phase("kernel", phase, choose_tiles(phase)).text
    assert (text.count("hivm.hir.load"), text.count("hivm.hir.store")) == (loads, 1)


@pytest.mark.parametrize("cause", UNSUPPORTED)
def test_what_cannot_be_printed_names_its_cause(cause: str) -> None:
    (phase,) = UNSUPPORTED[cause]()
    with pytest.raises(UnsupportedError, match=re.escape(cause)):
        choose_tiles(phase)


def test_a_buffer_too_small_for_any_tile_is_an_error() -> None:
    (phase,) = SUPPORTED["exp(a + b)"]()
    with pytest.raises(UnsupportedError, match="smallest tile takes"):
        choose_tiles(phase, capacity=64)


@pytest.mark.parametrize("tiles", [Tiles(()), Tiles((0,)), Tiles((1,), chunk=0)])
def test_tiles_must_suit_the_phase(tiles: Tiles) -> None:
    (phase,) = SUPPORTED["exp(a + b)"]()
    with pytest.raises(TileweldError, match="does not suit"):
        print_phase("kernel", phase, tiles)
