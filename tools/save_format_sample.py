"""Writes the .twm files that every later release is tested on, with ONNX Runtime's answers for them.

python tools/save_format_sample.py

They go to tests/runtime/formatN, for today's format N. Once a release has had them, they must never be written again.
"""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx.parser

import tileweld
from tileweld.ascend import Chip
from tileweld.store.container import VERSION

FOLDER = Path(__file__).parents[1] / f"tests/runtime/format{VERSION}"
GRAPH = """
<ir_version: 10, opset_import: ["": 18]>
sample (float[rows, 12] x, float[others, 5] bias) => (float[rows, 5] y) {
    product = MatMul(x, weights)
    logits = Add(product, bias)
    y = Softmax(logits)
}
"""


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    if FOLDER.exists():
        sys.exit(f"{FOLDER} exists. Delete it first, and only if no release has had it.")
    FOLDER.mkdir()
    random = np.random.default_rng(0)
    x, bias, weights = (random.standard_normal(shape, np.float32) for shape in [(7, 12), (7, 5), (12, 5)])
    source = onnx.parser.parse_model(GRAPH)
    source.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    oracle = onnxruntime.InferenceSession(source.SerializeToString())
    feeds, broadcasting = {"x": x, "bias": bias}, {"x": x, "bias": bias[:1]}
    answers = {"y": oracle.run(None, feeds)[0], "y_of_first_bias": oracle.run(None, broadcasting)[0]}
    np.savez(FOLDER / "answers.npz", **feeds, **answers)

    chip = Chip.named("Ascend910B1", cores=4, ub_bytes=65536)
    tileweld.compile(source, target=chip, tiling_algorithm="AxesReorder", fuse=False).save(FOLDER / "chip.twm")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample.onnx")
        onnx.save(source, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
        model = tileweld.compile(path, shapes={"rows": (1, 64)}, strict=True)
        model.run(broadcasting)  # a variant
        model.save(FOLDER / "cpu.twm", isa="portable")


if __name__ == "__main__":
    main()
