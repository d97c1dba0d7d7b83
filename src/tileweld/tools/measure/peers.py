"""Sets the other engines up alike: float32, so many threads, the CPU, and no telemetry."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

Run = Callable[[Mapping[str, Any]], Sequence[Any]]


def _onnxruntime(ort: ModuleType, path: str, threads: int) -> Run:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def _openvino(ov: ModuleType, path: str, threads: int) -> Run:
    """Its next run overwrites the outputs."""
    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    request = ov.Core().compile_model(path, "CPU", config).create_infer_request()
    return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()


PEERS = {"onnxruntime": _onnxruntime, "openvino": _openvino}  # by the name of both the module and its package


def import_peer(name: str) -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # so that importing it fails
    return importlib.import_module(name)
