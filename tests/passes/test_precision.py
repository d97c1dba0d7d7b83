"""`precision="bf16"` rounds the weights of matrix products, and nothing else."""

import numpy as np
import pytest
from sketch import BF16, F16, F32, Sketch

import tileweld
from tileweld.targets.cpu import isa as isas
from tileweld.targets.cpu.isa import ISAS, at_precision, runnable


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
        a = rounded(feeds[x.name]) if at_precision(isa, "bf16").bf16_dot else feeds[x.name]
        np.testing.assert_allclose(product, a @ rounded(w), atol=1e-4)
        np.testing.assert_array_equal(rows, w[feeds[ids.name]])


def test_the_filters_of_a_convolution_are_rounded():
    g, w = Sketch(), np.random.default_rng(0).standard_normal((40, 24, 1, 1), np.float32)
    x = g.input(("n", 24, 5, 5))  # small whole numbers, which rounding leaves alone
    model = tileweld.compile(g.model([g.op("Conv", [x, g.constant(w, F32)], None)]), precision="bf16")
    feeds = g.feeds({"n": 2})
    expected = np.einsum("nchw,oc->nohw", feeds[x.name], rounded(w[..., 0, 0]))
    np.testing.assert_allclose(model.run(feeds)[0], expected, atol=1e-4)


@pytest.mark.parametrize("isa", [isa for isa in runnable() if at_precision(isa, "bf16").bf16_dot], ids=lambda i: i.name)
def test_exact_stays_exact_beside_bf16_even_if_its_weights_are_held_in_16_bits(isa):
    g, rng = Sketch(), np.random.default_rng(0)
    x = g.input(("n", 131), sample=normal)
    weights = [g.constant(rng.standard_normal((131, 150)).astype(short), F32) for short in (BF16, F16)]
    outputs = [g.op("MatMul", [x, w], np.matmul, ("n", 150)) for w in weights]
    lossy = g.check(outputs, {"n": 9}, tolerance=1e-2, precision="bf16", isa=isa.name)
    g.check(outputs, {"n": 9}, isa=isa.name)
    with pytest.raises(AssertionError):
        g.compare(lossy, outputs, {"n": 9})


@pytest.mark.parametrize("features", [set(), {"avx512_bf16"}])
def test_the_dot_instruction_needs_the_feature_and_the_keyword(features, monkeypatch):
    monkeypatch.setattr(isas, "_cpu_features", lambda: frozenset(features))
    assert at_precision(ISAS["avx512"], "bf16").bf16_dot == bool(features)
    assert not at_precision(ISAS["avx2"], "bf16").bf16_dot
    assert not any(at_precision(isa, "exact").bf16_dot for isa in ISAS.values())
