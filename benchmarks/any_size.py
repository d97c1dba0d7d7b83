"""Runs DETR at ten image sizes from Python, from a .twm file with no compiler, and from a C export.

Each is one compile. The error is the relative L2 distance from ONNX Runtime. The exit status is 1 if an error is too
large, or if any size starts a build.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from cases import print_head, print_row
from race import error
from workloads import Input, Workload

import tileweld

SIZES = [
    (480, 640),
    (640, 480),
    (427, 640),
    (333, 500),
    (800, 1066),
    (224, 224),
    (97, 61),
    (32, 200),
    (200, 17),
    (1, 1),
]
MOST_ERROR = 1e-3
# The checkpoint's backbone has the names of timm, which needs torchvision. These are those of transformers' ResNet.
_LAYERS = [(f"layer{n + 1}", f"encoder.stages.{n}.layers") for n in range(4)]
_PARTS = [
    (rf"{old}{n + 1}", f"layer.{n}.{new}")
    for n in range(3)
    for old, new in (("conv", "convolution"), ("bn", "normalization"))
]
_PARTS += [(r"downsample\.0", "shortcut.convolution"), (r"downsample\.1", "shortcut.normalization")]
_NAMES = {
    r"^conv1": "embedder.embedder.convolution",
    r"^bn1": "embedder.embedder.normalization",
    **{rf"^{layer}\.(\d+)\.{old}": rf"{stage}.\1.{new}" for layer, stage in _LAYERS for old, new in _PARTS},
}


def detr() -> Any:
    import re

    import transformers
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    name, prefix = "facebook/detr-resnet-50", "model.backbone.conv_encoder.model."
    config = transformers.DetrConfig(backbone_config=transformers.ResNetConfig(out_features=["stage4"]), num_labels=91)
    model = transformers.DetrForObjectDetection.from_pretrained(name, config=config).eval()
    backbone = {}
    for key, weight in load_file(hf_hub_download(name, "model.safetensors")).items():
        if key.startswith(prefix) and "num_batches" not in key:
            key = key.removeprefix(prefix)
            backbone[next(re.sub(old, new, key) for old, new in _NAMES.items() if re.match(old, key))] = weight
    model.model.backbone.model.load_state_dict(backbone)

    def detect(pixels: Any) -> Any:
        outputs = model(pixels)
        return outputs.logits, outputs.pred_boxes

    return detect, model


# The exporter takes a size of 1 for a constant, and it tries the sizes 3 and 5.
DETR = Workload(
    "vision",
    {"pixels": Input((1, 3, "+".join(["height"] * 40), "+".join(["width"] * 40)))},
    [dict(height=0, width=0)],
    detr,
)


def main() -> int:
    import onnxruntime

    path = DETR.onnx_path("detr")
    oracle = onnxruntime.InferenceSession(path)
    with tempfile.TemporaryDirectory() as folder:
        saved, native = Path(folder, "detr.twm"), Path(folder, "native")
        model = tileweld.compile(path)
        model.save(saved, isa=model._dispatcher.first.isa.name)
        subprocess.run([sys.executable, "-m", "tileweld", "export", path, "--target", "c", "-o", native], check=True)
        subprocess.run(["make", f"-sj{os.cpu_count()}"], cwd=native, check=True)

        def in_c(feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
            np.save(native / "pixels.npy", feeds["pixels"])
            command = ["build/example", "-o", "results", "pixels=pixels.npy"]
            subprocess.run(command, cwd=native, check=True, stdout=subprocess.DEVNULL)
            return [np.load(native / f"results/output{number}.npy") for number in range(2)]

        warnings.filterwarnings("error", "tileweld is compiling")
        errors = []
        print_head("Size", "Python, s", "Python's error", "The file's", "C's")
        with mock.patch.dict(os.environ, CC="/no/such/compiler", TILEWELD_CACHE_DIR=str(Path(folder, "cache"))):
            loaded = tileweld.load(saved)
            for height, width in SIZES:
                feeds = {"pixels": np.random.default_rng(0).standard_normal((1, 3, height, width), np.float32)}
                start, outputs = time.perf_counter(), model.run(feeds)
                seconds, want = time.perf_counter() - start, oracle.run(None, feeds)
                errors += [error(got, want) for got in (outputs, loaded.run(feeds), in_c(feeds))]
                print_row(f"{height} x {width}", f"{seconds:.2f}", *(f"{x:.1g}" for x in errors[-3:]))
    return not all(x <= MOST_ERROR for x in errors)


if __name__ == "__main__":
    sys.exit(main())
