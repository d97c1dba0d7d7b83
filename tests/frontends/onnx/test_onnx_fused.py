"""ONNX Runtime's fusions, against ONNX Runtime, or against PyTorch where it has no kernel for the CPU."""

import numpy as np
import pytest
from onnx_sketch import Sketch, assert_same, by_onnxruntime, normal

import tileweld

MS = "com.microsoft."


def test_activations_and_products():
    s = Sketch()
    x, bias = s.input(3 * normal(2, 5, 12), ["batch", "length", 12]), normal(12)
    for name, operands in ("Gelu", []), ("BiasGelu", [bias]), ("FastGelu", []), ("FastGelu", [bias]), ("QuickGelu", []):
        s.output(MS + name, x, *operands)
    s.output(MS + "FusedMatMul", x, x, transB=1, alpha=0.25)
    s.output(MS + "FusedMatMul", x, x, transA=1, transBatchA=1, transBatchB=1)
    rows = s.step("Flatten", x, axis=2)
    for name, parameters in (
        ("Relu", {}),
        ("LeakyRelu", {"activation_alpha": 0.3}),
        ("HardSigmoid", {"activation_alpha": 0.3, "activation_beta": 0.4}),
        ("Selu", {"activation_alpha": 1.5, "activation_gamma": 2.0}),
    ):
        s.output(MS + "FusedGemm", rows, normal(7, 12), normal(7), transB=1, activation=name, **parameters)
    image, filters = s.input(normal(1, 3, 6, 6)), normal(3, 3, 3, 3)
    s.output(MS + "FusedConv", image, filters, normal(3), image, pads=[1] * 4, activation="Relu")
    s.output(MS + "FusedConv", image, filters, activation="Clip", activation_params=[-1.0, 2.0])
    s.check(by_onnxruntime, {**s.feeds, x: normal(1, 1, 12)}, atol=1e-4)


def test_norms():
    s = Sketch()
    x, skip = (s.input(normal(2, 5, 12, seed=n), ["batch", "length", 12]) for n in range(2))
    gamma, beta, bias = (normal(12, seed=n) for n in range(3))
    s.output(MS + "SkipLayerNormalization", x, skip, gamma, beta, bias, count=4)
    s.output(MS + "SkipLayerNormalization", x, normal(5, 12), gamma, epsilon=0.1)
    s.output(MS + "SkipSimplifiedLayerNormalization", x, skip, gamma, bias, count=4)
    s.output("SimplifiedLayerNormalization", x, gamma, count=2, epsilon=0.1)
    ids = s.input(np.int32([[3, 1, 4, 1], [5, 0, 2, 6]]), ["batch", "length"])
    mask = s.input(np.int32([[1, 1, 1, 0], [1, 0, 0, 0]]), ["batch", "length"])
    tables = normal(7, 12), normal(9, 12)
    s.output(MS + "EmbedLayerNormalization", ids, mask, *tables, normal(2, 12), gamma, beta, mask, count=3)
    s.output(MS + "EmbedLayerNormalization", ids, None, *tables, None, gamma, beta, None, ids, count=2)
    s.check(by_onnxruntime)
    with pytest.raises(tileweld.TileweldError, match="EmbedLayerNormalization"):
        tileweld.compile(s.model()).run({**s.feeds, ids: -s.feeds[ids]})


def test_the_fusions_of_diffusion_models():
    torch = pytest.importorskip("torch")
    f, t = torch.nn.functional, torch.from_numpy
    s, x, gamma, beta, skip = Sketch(), normal(2, 6, 6, 6), normal(6), normal(6, seed=1), normal(2, 6)
    name = s.input(x, ["batch", 6, 6, 6])
    s.output(MS + "GroupNorm", name, gamma, beta, groups=2, activation=0, channels_last=0)
    s.output(MS + "SkipGroupNorm", name, gamma, beta, skip, beta, groups=3, activation=1, count=2)
    s.output(MS + "BiasSplitGelu", name, beta)
    s.output(MS + "BiasAdd", name, beta, name)
    total, (value, gate) = t(x + skip[:, None, None] + beta), t(x + beta).chunk(2, -1)
    wanted = [
        f.group_norm(t(x), 2, t(gamma), t(beta)),
        f.silu(f.group_norm(total.permute(0, 3, 1, 2), 3, t(gamma), t(beta))).permute(0, 2, 3, 1),
        total,
        value * f.gelu(gate),
        t(2 * x + beta),
    ]
    for label, got, want in zip(s.outputs, s.run(), wanted, strict=True):
        assert_same(got, want.numpy(), label)
