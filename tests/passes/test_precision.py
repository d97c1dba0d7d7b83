"""`precision="bf16"` rounds the operands of matrix products, and nothing else."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from sketch import BF16, F16, F32, Sketch

import tileweld
from tileweld.inspection import replan
from tileweld.targets.cpu import facts
from tileweld.targets.cpu import isa as isas
from tileweld.targets.cpu.contract.table import matrix_ops, table
from tileweld.targets.cpu.isa import ISAS, at_precision, runnable


def has_dot(isa):
    return any(op.name == "bf16_dot" for op in matrix_ops(at_precision(isa, "bf16")))


WITH_DOT = pytest.mark.parametrize("isa", list(filter(has_dot, runnable())), ids=lambda isa: isa.name)


def rounded(x):
    return x.astype(BF16).astype(np.float64)


def normal(rng, shape):
    return rng.standard_normal(shape)


@pytest.mark.parametrize("isa", runnable(), ids=lambda isa: isa.name)
def test_weights_are_rounded_and_a_table_that_shares_them_is_not(isa):
    g, w = Sketch(), np.random.default_rng(0).standard_normal((131, 150), np.float32)
    x, ids = g.input(("n", 131), sample=normal), g.input(("n",), np.int64, lambda rng, n: rng.integers(0, 131, n))
    weights = g.constant(w, F32)
    outputs = [g.op("MatMul", [x, weights], None), g.op("Gather", [weights, ids], None)]
    model = tileweld.compile(g.model(outputs), precision="bf16", isa=isa.name)
    for n in 0, 1, 7, 200:
        feeds = g.feeds({"n": n})
        product, rows = model.run(feeds)
        a = rounded(feeds[x.name]) if has_dot(isa) else feeds[x.name]
        np.testing.assert_allclose(product, a @ rounded(w), atol=1e-4)
        np.testing.assert_array_equal(rows, w[feeds[ids.name]])


def test_the_filters_of_a_convolution_are_rounded():
    g, w = Sketch(), np.random.default_rng(0).standard_normal((40, 24, 1, 1), np.float32)
    x = g.input(("n", 24, 5, 5))  # small whole numbers, which rounding leaves alone
    model = tileweld.compile(g.model([g.op("Conv", [x, g.constant(w, F32)], None)]), precision="bf16")
    feeds = g.feeds({"n": 2})
    expected = np.einsum("nchw,oc->nohw", feeds[x.name], rounded(w[..., 0, 0]))
    np.testing.assert_allclose(model.run(feeds)[0], expected, atol=1e-4)


@WITH_DOT
def test_exact_stays_exact_beside_bf16_even_if_its_weights_are_held_in_16_bits(isa):
    g, rng = Sketch(), np.random.default_rng(0)
    x = g.input(("n", 131), sample=normal)
    weights = [g.constant(rng.standard_normal((131, 150)).astype(short), F32) for short in (BF16, F16)]
    outputs = [g.op("MatMul", [x, w], np.matmul, ("n", 150)) for w in weights]
    lossy = g.check(outputs, {"n": 9}, tolerance=1e-2, precision="bf16", isa=isa.name)
    g.check(outputs, {"n": 9}, isa=isa.name)
    with pytest.raises(AssertionError):
        g.compare(lossy, outputs, {"n": 9})


@pytest.mark.parametrize(
    ("vendor", "flags", "pays"),
    [("AuthenticAMD", "avx512_bf16", True), ("AuthenticAMD", "", False), ("GenuineIntel", "avx512_bf16", False)],
)
def test_the_dot_instruction_is_taken_only_where_it_beats_fma(vendor, flags, pays, monkeypatch):
    monkeypatch.setattr(isas, "_cpu_fact", {"vendor_id": vendor}.get)
    monkeypatch.setattr(isas, "_cpu_features", lambda: frozenset(flags.split()))
    assert has_dot(ISAS["avx512"]) == pays
    assert not has_dot(ISAS["avx2"])


def rows_of(model, feeds):
    _, named = replan(model._dispatcher, model._dispatcher.run_with(feeds)[1])
    return [nest for nest in named.plan.lowered.nests if nest.row], named.plan.lowered.nests


@WITH_DOT
def test_an_operand_is_rounded_once_for_all_its_products(isa):
    g, rng = Sketch(), np.random.default_rng(0)
    x, weights = g.input(("n", 70), sample=normal), rng.standard_normal((3, 70, 40), np.float32)
    hidden = g.op("Tanh", [x], None)
    outputs = [hidden, *(g.op("MatMul", [hidden, g.constant(w, F32)], None) for w in weights)]
    model, feeds = tileweld.compile(g.model(outputs), precision="bf16", isa=isa.name), g.feeds({"n": 29})
    unrounded, *results = model.run(feeds)
    np.testing.assert_allclose(unrounded, np.tanh(feeds[x.name]), atol=1e-6)
    np.testing.assert_allclose(results, rounded(unrounded) @ rounded(weights), atol=1e-4)
    products, nests = rows_of(model, feeds)
    (stored,) = (nest.buffer for nest in nests if nest.buffer.dtype.numpy == BF16)
    assert [nest.operands[0].buffer for nest in products] == [stored] * 3


@WITH_DOT
@pytest.mark.parametrize("is_cache", [False, True])
def test_a_computed_second_operand_is_rounded_unless_it_is_kept_in_float32_anyway(isa, is_cache):
    g = Sketch()
    q, k = g.input((3, "m", 33), sample=normal), g.input((3, "n", 33), sample=normal)
    keys = g.op("Neg", [k], None)
    scores = g.op("MatMul", [q, g.op("Transpose", [keys], None, perm=[0, 2, 1])], None)
    model = tileweld.compile(g.model([scores, keys][: 1 + is_cache]), precision="bf16", isa=isa.name)
    for m, n in (1, 1), (7, 77), (50, 16), (3, 0):
        feeds = g.feeds({"m": m, "n": n})
        a, b = (feeds[x.name] if is_cache else rounded(feeds[x.name]) for x in (q, k))
        np.testing.assert_allclose(model.run(feeds)[0], a @ -b.swapaxes(1, 2), atol=1e-4)


@WITH_DOT
@pytest.mark.parametrize(("half", "name"), [(BF16, "bf16_dot"), (F16, "f16")])
def test_a_model_in_bfloat16_takes_the_dot_instruction_unasked(isa, half, name):
    g, w = Sketch(), np.random.default_rng(0).standard_normal((70, 40)).astype(half)
    x = g.input(("n", 70), half, normal)
    model = tileweld.compile(g.model([g.op("MatMul", [x, g.constant(w, half)], None, dtype=half)]), isa=isa.name)
    feeds = g.feeds({"n": 13})
    expected = feeds[x.name].astype(np.float64) @ w.astype(np.float64)
    np.testing.assert_allclose(model.run(feeds)[0].astype(np.float64), expected, rtol=2**-8, atol=1e-4)
    assert [nest.row.name for nest in rows_of(model, feeds)[0]] == [name]


@pytest.mark.parametrize("size", [7, 56])
def test_winograd_does_not_magnify_the_rounding(size):
    g, w = Sketch(), np.random.default_rng(0).standard_normal((64, 64, 3, 3), np.float32)
    x = g.input((1, 64, size, size), sample=normal)
    model = g.model([g.op("Conv", [x, g.constant(w, F32)], None, pads=[1] * 4)])
    feeds = g.feeds({})
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(feeds[x.name][0], [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2)
    )
    expected = np.einsum("chwij,ocij->ohw", windows.astype(np.float64), w, optimize=True)
    error = tileweld.compile(model, precision="bf16").run(feeds)[0][0] - expected
    assert np.linalg.norm(error) < 2**-7 * np.linalg.norm(expected)


def test_a_new_row_needs_only_its_entry_and_its_register_tile(monkeypatch):
    isa = at_precision(runnable()[-2], "exact")
    plain = table(isa)[0]
    unit = replace(plain.units[0], name="tw_contract_new", loops=("packed",))
    faster = replace(plain, name="new", per_cycle=2 * plain.per_cycle, rows=4, strided=False)
    faster = replace(faster, panels=replace(plain.panels, columns=3 * isa.lanes), routines=(unit.name,), units=(unit,))
    monkeypatch.setattr(facts, "matrix_ops", lambda isa: (*matrix_ops(isa), faster))
    g = Sketch()
    x, w = g.input(("n", 37)), g.constant(np.arange(37 * 51).reshape(37, 51) % 7, F32)
    model = g.check([g.op("MatMul", [x, w], np.matmul, ("n", 51))], {"n": 11}, isa=isa.name)
    assert [nest.row for nest in rows_of(model, g.feeds({"n": 1}))[0]] == [faster]


def test_a_store_rounds_to_bfloat16_as_a_cast_does():
    bits = np.r_[np.arange(0, 2**32, 2**15 * 3), np.arange(1, 2**32, 2**15 * 5), np.arange(0, 2**24, 2**13)]
    g, x = Sketch(), bits.astype(np.uint32).view(np.float32)
    cast = g.op("Cast", [source := g.input(("n",))], None, dtype=BF16, to=onnx.TensorProto.BFLOAT16)
    (got,) = tileweld.compile(g.model([cast])).run({source.name: x})
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(got.astype(np.float32), x.astype(BF16).astype(np.float32))


@WITH_DOT
@pytest.mark.parametrize(("channels", "stride"), [(3, 2), (17, 2), (40, 3)])
def test_the_windows_of_a_convolution_are_moved_in_bfloat16(isa, channels, stride):
    g, w = Sketch(), np.random.default_rng(0).standard_normal((20, channels, 3, 3), np.float32)
    x = g.input((2, channels, "h", "w"), sample=normal)
    conv = g.op("Conv", [x, g.constant(w, F32)], None, pads=[1] * 4, strides=[stride] * 2)
    model, feeds = tileweld.compile(g.model([conv]), precision="bf16", isa=isa.name), g.feeds({"h": 9, "w": 14})
    padded = np.pad(rounded(feeds[x.name]), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::stride, ::stride]
    np.testing.assert_allclose(model.run(feeds)[0], np.einsum("nchwij,ocij->nohw", windows, rounded(w)), atol=1e-4)
    assert any("tw_move(" in kernel.source for kernel in model.kernels)
