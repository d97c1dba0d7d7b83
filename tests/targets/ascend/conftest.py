"""The workloads of benchmarks/workloads.py, without the cost of exporting them from PyTorch."""

import importlib.util
import sys
from pathlib import Path

import onnx
import pytest

FUSION_SUITE = Path(__file__).with_name("fusion_suite")


@pytest.fixture(scope="session")
def workloads():
    """By name. Each has its `sizes`, `feeds(size, seed)` and `max_error`."""
    spec = importlib.util.spec_from_file_location("workloads", Path(__file__).parents[3] / "benchmarks/workloads.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.WORKLOADS


@pytest.fixture(params=sorted(path.stem for path in FUSION_SUITE.glob("*.onnxtxt")))
def subgraph(request, workloads):
    """Each of the fusion suite's ten: its ONNX model, and its workload."""
    return onnx.parser.parse_model((FUSION_SUITE / f"{request.param}.onnxtxt").read_text()), workloads[request.param]
