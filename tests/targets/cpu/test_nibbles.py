"""Products of activations in bytes with 4-bit weights, against float64."""

import itertools

import aarch64
import numpy as np
import pytest
from onnx_sketch import Sketch, normal
from test_contract import UNTOUCHED, EmulatedRoutines, Routines

import tileweld
from tileweld.ir.blockwise import BlockWeights
from tileweld.ir.dtypes import DType
from tileweld.targets.cpu.contract.table import matrix_ops
from tileweld.targets.cpu.isa import ISAS, at_precision, runnable

BLOCK = np.dtype([("codes", np.int8, 32), ("scale", np.float32), ("offset", np.int32)])
NATIVE = [
    (isa.name, op.name)
    for isa in runnable()
    for op in matrix_ops(at_precision(isa, "exact"))
    if op.name.startswith("nibbles") and isa.name != "portable16"
]


@pytest.mark.parametrize(("isa", "name"), [*NATIVE, ("neon", "nibbles"), ("neon-dot", "nibbles_dot")])
def test_every_edge_of_a_tile_and_every_kind_of_panel(isa, name, tmp_path):
    if (isa, name) in NATIVE:
        routines = Routines(ISAS[isa], tmp_path, [name])
    else:
        routines = EmulatedRoutines(ISAS[isa], tmp_path, [name], aarch64.gcc() if "dot" in isa else aarch64.clang())
    (op,), lanes = routines.rows, ISAS[isa].lanes
    kinds = itertools.cycle(itertools.product([32, 64, 512], [DType.F32, DType.F16, DType.BF16], [False, True]))
    for seed, (m, n, k) in enumerate(itertools.product([1, 2, 3, 4, 5, 6, 7, 20], [1, 17, 64, 131], [5, 32, 161])):
        rng, (block, narrow, has_zeros) = np.random.default_rng(seed), next(kinds)
        a, codes = np.zeros((m, -(-k // 32)), BLOCK), rng.integers(-127, 128, (m, k))
        nibbles, shape = rng.integers(0, 16, (k, n), np.uint8), (-(-k // block), n)
        codes[0], codes[1:2], nibbles[:, 0] = 127, -127, 15  # the largest sums
        a["codes"] = np.pad(codes, [(0, 0), (0, -k % 32)]).reshape(m, -1, 32)
        a["scale"], a["offset"] = rng.random(a.shape), -8 * a["codes"].sum(2)
        scales = rng.normal(size=shape) * (1e-9 if narrow is DType.BF16 else 1)
        zeros = rng.integers(0, 16, shape) if has_zeros else np.full(shape, 8)
        weights = BlockWeights(nibbles, scales.astype(narrow.numpy).astype("f4"), zeros.astype("f4"), block, 0, 4)
        panels = op.panels.pack(weights)
        assert panels.shape[1] == op.columns * op.panels.column_elements(k, weights)
        assert weights.narrow_parameters[0].itemsize == narrow.bytes
        width = -(-n // lanes) * lanes
        c = routines.c.place(np.full((m + 1, width + lanes), UNTOUCHED, "f4"), [width + lanes, 1], at_end=False)
        rows = routines.a.place(a.view(np.int8), [a[0].nbytes, 1], at_end=True)
        panels = routines.b.place(panels.reshape(-1), [1], at_end=True)
        routines.call(op.routines[0], m, n, k, rows, a[0].nbytes, panels, c, width + lanes)
        left, right = codes * np.repeat(a["scale"], 32, 1)[:, :k], weights.dequantised().astype(np.float64)
        bound = 1e-5 * (abs(left) @ (abs(right) + np.repeat(abs(weights.scales), block, 0)[:k]))
        assert (abs(c[:m, :n] - left @ right) <= bound).all(), (m, n, k, block, narrow, has_zeros)
        assert (c[m:] == UNTOUCHED).all() and (c[:, width:] == UNTOUCHED).all()


def in_bytes(x):
    blocks = np.pad(x, [(0, 0), (0, -x.shape[1] % 32)]).reshape(len(x), -(-x.shape[1] // 32), 32)
    peaks = np.maximum(abs(blocks).max(2, keepdims=True), np.float32(1e-30))
    rounded = np.rint(blocks * (127 / peaks)).astype(np.float64) * peaks / 127
    return rounded.reshape(len(x), 32 * blocks.shape[1])[:, : x.shape[1]]


@pytest.mark.parametrize("isa", dict(NATIVE))
def test_activations_are_rounded_once_and_only_where_the_model_allows(isa):
    sketch, depth, width, matrices = Sketch(), 150, 75, []
    x = sketch.input(normal(1, depth), ["m", depth])
    for seed, (level, block) in enumerate([(4, 32), (4, 128), (0, 32), (4, 16)]):
        blocks = -(-depth // block)
        packed = np.random.default_rng(seed).integers(0, 256, (width, blocks, block // 2), np.uint8)
        attributes = {"K": depth, "N": width, "bits": 4, "block_size": block, "accuracy_level": level}
        sketch.output("com.microsoft.MatMulNBits", x, packed, normal(width, blocks), **attributes)
        steps = np.stack([packed & 15, packed >> 4], -1).reshape(width, -1) - 8.0
        matrices.append((steps * np.repeat(normal(width, blocks), block, 1))[:, :depth].T)
    model = tileweld.compile(sketch.model(), isa=isa)
    assert sum("code_blocks" in kernel.name for kernel in model.kernels) == 1
    for rows in 0, 1, 5, 300:
        a = normal(rows, depth)
        a[2:3, 32:64] = 0
        for got, left, matrix in zip(model.run({x: a}), [in_bytes(a)] * 2 + [a] * 2, matrices, strict=True):
            np.testing.assert_allclose(got, left @ matrix, atol=2e-5 * abs(matrix).max())
    a[0, 3], a[1, 149] = np.nan, -np.inf
    got = model.run({x: a})[0]
    assert np.isnan(got[:2]).all() and np.isfinite(got[2:]).all()
