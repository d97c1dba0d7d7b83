"""Whole models on NEON: exported as C, cross-compiled, run under qemu, and compared with ONNX Runtime."""

import subprocess

import aarch64
import ml_dtypes
import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx import TensorProto
from onnx_sketch import Sketch, assert_same, by_onnxruntime, normal
from programs import require

from tileweld.cli.main import main


class Exported:
    """A model's example program, built for Arm without a warning."""

    def __init__(self, path, folder, isa, compiler, *options):
        self.folder, self.emulator = folder / "export", aarch64.emulator(isa)
        assert main(["export", str(path), "--target", "c", "--isa", isa, "-o", str(self.folder), *options]) == 0
        settings = [f"CC={' '.join(compiler)}", "CFLAGS=-Wall -Wextra -Werror"]
        subprocess.run([require("make"), "-s", "-C", self.folder, *settings], check=True)

    def run(self, feeds, threads=3):
        for name, value in feeds.items():
            np.save(self.folder / f"{name}.npy", value)
        arguments = ["--threads", str(threads), "-o", "results", *(f"{name}={name}.npy" for name in feeds)]
        subprocess.run([*self.emulator, "build/example", *arguments], cwd=self.folder, check=True)
        count = len(list(self.folder.glob("results/*")))
        return [np.load(self.folder / f"results/output{i}.npy") for i in range(count)]


def test_minilm(tmp_path):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    mask = np.array([[1] * 7, [1] * 4 + [0] * 3])
    tokens = np.random.default_rng(0).integers(1000, 30000, mask.shape)
    feeds = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * mask}
    (got,) = Exported(path, tmp_path, "neon", aarch64.gcc()).run(feeds)
    assert_same(got, by_onnxruntime(onnx.load(path), feeds)[0], "last_hidden_state", atol=2e-5)


def spread():
    """Ops of each kind that has code of its own, on an image, a matrix and bytes."""
    s, rng = Sketch(), np.random.default_rng(0)
    image, rows = s.input(normal(1, 8, 5, 5), ["n", 8, "h", "w"]), s.input(normal(1, 64), ["m", 64])
    codes = s.input(np.zeros((1, 37), np.uint8), ["m", 37])

    features = s.step("Relu", s.step("Conv", image, normal(18, 8, 3, 3) / 8, normal(18), pads=[1] * 4))
    depthwise = s.step("Conv", features, normal(18, 1, 3, 3), group=18, strides=[2, 2], pads=[1] * 4)
    s.output("MaxPool", depthwise, kernel_shape=[2, 2], ceil_mode=1)

    halves = normal(64, 21).astype(ml_dtypes.bfloat16).astype(np.float32)  # are packed in 16 bits
    scores = s.step("MatMul", s.step("LayerNormalization", rows, normal(64)), halves)
    s.output("Softmax", scores)
    s.output("TopK", rows, [5], count=2)
    s.output("CumSum", s.step("Cast", s.step("Mul", rows, 1e6), to=TensorProto.INT64), 1)
    s.output("Cast", s.step("Transpose", rows), to=TensorProto.FLOAT16)
    s.output("QuantizeLinear", rows, 0.02, np.int8(-3))

    nibbles = rng.integers(0, 256, (19, 2, 16), np.uint8)
    s.output("com.microsoft.MatMulNBits", rows, nibbles, normal(19 * 2) / 8, K=64, N=19, bits=4, block_size=32)
    weights = rng.integers(-64, 64, (37, 19), np.int8)  # larger ones make the oracle saturate
    s.output("MatMulInteger", codes, weights, np.uint8(7))
    return s


def test_a_spread_of_ops_and_a_core_that_is_too_old(tmp_path, capfd):
    sketch = spread()
    onnx.save(sketch.model(), tmp_path / "spread.onnx")
    exported = Exported(tmp_path / "spread.onnx", tmp_path, "neon-dot", aarch64.clang())
    for image, m in ((1, 8, 3, 4), 1), ((2, 8, 21, 18), 45):
        codes = np.random.default_rng(m).integers(0, 256, (m, 37), np.uint8)
        feeds = dict(zip(sketch.feeds, [normal(*image), normal(m, 64), codes], strict=True))
        for name, got, want in zip(
            sketch.outputs, exported.run(feeds), by_onnxruntime(sketch.model(), feeds), strict=True
        ):
            assert_same(got, want, name, atol=5e-5)

    exported.emulator = aarch64.emulator("neon")
    with pytest.raises(subprocess.CalledProcessError, match="exit status 1"):
        exported.run(feeds)
    assert "asimddp" in capfd.readouterr().err
