"""The fusion suite and a whole model on the simulator, against ONNX Runtime, at two sizes from one compile."""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import tileweld
from tileweld.ascend import simulate


def relative_error(got, want):
    """The largest relative L2 error of any output."""
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in want]
    pairs = ((a.astype(np.float64), b.astype(np.float64)) for a, b in zip(got, want, strict=True))
    return np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])


def agreeing_reports(source, workload, sizes):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    oracle = onnxruntime.InferenceSession(source, options)
    model = tileweld.compile(source, target="Ascend910B1", strict=True)
    reports = []
    for size in sizes:
        feeds = workload.feeds(size, 0)
        reports.append(simulate(model, feeds))
        assert relative_error(reports[-1].outputs, oracle.run(None, feeds)) <= workload.max_error, size
    assert not model._dispatcher.variants
    return reports


def test_the_fusion_suite(subgraph):
    model, workload = subgraph
    small, large = (size["n"] for size in workload.sizes)
    sizes = [{"n": small}, {"n": max(large // 8, small) + 1}]
    few, many = agreeing_reports(model.SerializeToString(), workload, sizes)
    assert len(many.kernels) == 1
    assert many.kernels[0].cores > 1
    assert many.cycles > few.cycles > 0


def test_minilm(workloads):
    workload = workloads["minilm"]
    sizes = [{"batch": 1, "seq": 16}, {"batch": 3, "seq": 45}]
    for report in agreeing_reports(hf_hub_download(*workload.published), workload, sizes):
        assert len(report.kernels) <= 60
        assert sum(bool(kernel.share_of_peak) for kernel in report.kernels) >= 6 * 5
        assert sum(kernel.name.endswith("matmuls2") for kernel in report.kernels) == 6  # attention
