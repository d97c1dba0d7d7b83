"""The cases that the tests' feeds launch compile well. `sweep_gpu.py` compiles all the others."""

import gc
import time

import pytest
from cubins import check_cubin, launched
from gpu_models import MODELS
from onnx_sketch import Sketch, normal

import tileweld
from tileweld.targets.gpu.compiling import compile_all


@pytest.mark.parametrize("chip", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", MODELS)
def test_compiles(name, chip):
    source, (feeds, *_) = MODELS[name]()
    model = tileweld.compile(source, target=f"cuda:{chip}")
    for code in launched(model, feeds):
        check_cubin(code, model._dispatcher.backend.gpu)
        assert ("dot(" in code.text) == code.name.startswith(("matmul", "attention"))


def test_kernels_compile_side_by_side_though_collections_switch_threads(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    s = Sketch()
    for width in range(20, 32):
        s.output("Softmax", s.step("MatMul", s.input(normal(3, width)), normal(width, 24)))
    model = tileweld.compile(s.model(), target="cuda:sm_90")
    codes, usual = launched(model, s.feeds), gc.get_threshold()
    gc.callbacks.append(lambda *_: time.sleep(1e-4))  # as a finaliser may
    gc.set_threshold(5, 1000, 1000)
    try:
        kernels = compile_all(codes, model._dispatcher.backend.gpu)
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*usual)
    assert len(codes) > 1 and all(kernels[code].asm["cubin"].startswith(b"\x7fELF") for code in codes)


def test_a_fold_of_folds_compiles_in_its_order():
    """One of Triton's passes would find each thread's greatest sum, and add those up."""
    s = Sketch()
    sums = s.step("ReduceSum", s.input(normal(200, 512, 64)), [2], keepdims=0)
    s.output("ReduceMax", sums, [1])
    model = tileweld.compile(s.model(), target="cuda:sm_90")
    (code,) = launched(model, s.feeds)
    assert (
        "for " in code.text and "efficient_layout" not in check_cubin(code, model._dispatcher.backend.gpu).asm["ttgir"]
    )


def test_a_padded_convolution_compiles_to_loads_that_overlap_its_products():
    s = Sketch()
    s.output("Conv", s.input(normal(8, 64, 28, 28).astype("f2")), normal(64, 64, 3, 3).astype("f2"), pads=[1] * 4)
    model = tileweld.compile(s.model(), target="cuda:sm_90")
    (code,) = (x for x in launched(model, s.feeds) if "dot(" in x.text)
    assert " tt.load " not in check_cubin(code, model._dispatcher.backend.gpu).asm["ttgir"]


@pytest.mark.parametrize(
    ("dtype", "precision", "kind"), [("f4", "exact", "tf32"), ("f4", "bf16", "bf16"), ("f2", "exact", "f16")]
)
def test_a_product_compiles_to_tensor_cores_with_float32_sums(dtype, precision, kind):
    s = Sketch()
    s.output("MatMul", s.input(normal(4096, 256).astype(dtype)), normal(256, 1024).astype(dtype))
    model = tileweld.compile(s.model(), target="cuda:sm_90", precision=precision)
    (kernel,) = (check_cubin(x, model._dispatcher.backend.gpu) for x in launched(model, s.feeds) if "dot(" in x.text)
    assert f".f32.{kind}.{kind}" in kernel.asm["ptx"] and "wgmma" in kernel.asm["ptx"]
    assert kernel.asm["ttgir"].count("warp_group_dot ") % (3 if kind == "tf32" else 1) == 0
