"""The code that only a GPU can run, on a stand-in for the driver whose launches go to the interpreter."""

import ctypes
import gc
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import triton
from onnx_sketch import Sketch, assert_same, by_onnxruntime, normal

import tileweld
from tileweld.targets.gpu import backend, device, driver
from tileweld.targets.gpu.facts import GPUS
from tileweld.targets.gpu.interpreter import Interpreter

STREAM = 0x7F12_3456_789A
CALLBACK = ctypes.CFUNCTYPE(None, *[ctypes.c_uint] * 3, ctypes.POINTER(ctypes.c_int64), ctypes.c_void_p)


@pytest.fixture
def cuda(monkeypatch, tmp_path, interpreted):
    headers, path = Path(triton.__file__).parent / "backends/nvidia/include", str(tmp_path / "stand_in.so")
    source = Path(__file__).with_name("libcuda_stand_in.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-I", headers, source, "-o", path], check=True)
    library, interpreter = ctypes.CDLL(path), Interpreter()
    state = SimpleNamespace(codes=[], computes=True, is_capturing=False, wrong=[])
    state.count = lambda name: ctypes.c_int.in_dll(library, name).value

    def cubin(code):
        state.codes.append(code)
        image = struct.pack("ii", len(state.codes) - 1, len(code.signature) + 2)
        facts = SimpleNamespace(name=code.name, num_warps=code.warps, shared=70_000 + len(state.codes))
        return SimpleNamespace(asm={"cubin": image}, metadata=facts)

    @CALLBACK
    def launch(number, blocks, threads, arguments, stream):
        code = state.codes[number]
        *given, first_scratch, second_scratch = arguments[: len(code.signature) + 2]
        if (threads, stream, first_scratch, second_scratch) != (32 * code.warps, STREAM, 0, 0):
            state.wrong.append(code.name)
        if state.computes:
            interpreter.bind(code, blocks, given)()

    ctypes.c_void_p.in_dll(library, "on_launch").value = ctypes.cast(launch, ctypes.c_void_p).value
    monkeypatch.setattr(driver, "LIBRARY", path)
    monkeypatch.setattr(device, "compile_all", lambda codes, _: {code: cubin(code) for code in codes})
    monkeypatch.setattr(torch.cuda, "device", lambda _: nullcontext())
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=STREAM))
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: state.is_capturing)
    gpu = state.device = device.Cuda(torch.device("cpu", 0), GPUS[90])
    gpu.place = torch.device("cpu")
    monkeypatch.setattr(backend, "_at_hand", lambda _: (gpu, gpu.gpu))
    yield state
    assert not state.wrong


@pytest.fixture
def layers():
    s = Sketch()
    x = s.input(normal(3, 300), ["rows", 300], "x")
    for seed in range(2):
        x = s.step("Relu", s.step("MatMul", x, normal(300, 300, seed=seed) / 17))
    s.outputs.append(x)
    return s.model()


def check(model, source, rows):
    feeds = {"x": normal(rows, 300, seed=rows)}
    assert_same(model.run(feeds)[0], by_onnxruntime(source, feeds)[0], f"{rows} rows")


def test_a_run_is_one_launch_of_one_graph_at_every_size(cuda, layers):
    model = tileweld.compile(layers, target="cuda")
    compiled = len(cuda.codes)
    for rows in 3, 40, 0, 1:
        check(model, layers, rows)
    with ThreadPoolExecutor(1) as pool:  # which has no context yet
        pool.submit(check, model, layers, 2).result()
    assert [cuda.count(name) for name in ("launches", "instantiated")] == [4, 1]
    assert len(cuda.codes) == compiled


def test_memory_is_bounded_over_a_thousand_sizes(cuda, layers, monkeypatch):
    model, x, arenas = tileweld.compile(layers, target="cuda"), torch.zeros(1000, 300), set()
    cuda.computes, compiled, empty = False, len(cuda.codes), cuda.device.empty

    def noted(shape, dtype):
        arenas.update(shape if dtype == np.uint8 else ())
        return empty(shape, dtype)

    monkeypatch.setattr(cuda.device, "empty", noted)
    for rows in range(1, 1001):
        assert model.run({"x": x[:rows]})[0].shape == (rows, 300)
    assert (cuda.count("launches"), cuda.count("instantiated"), len(cuda.codes)) == (1000, 1, compiled)
    assert sum(arenas) < 4 * x.nbytes  # even if the allocator kept one of each size
    del model
    gc.collect()
    assert cuda.count("alive") == 0


def test_inside_a_capture_each_kernel_is_launched(cuda, layers):
    cuda.is_capturing = True
    check(model := tileweld.compile(layers, target="cuda"), layers, 2)
    assert (cuda.count("launches"), cuda.count("instantiated")) == (len(model.kernels), 0)


def test_an_error_of_the_driver_is_reported(cuda):
    with pytest.raises(tileweld.TileweldError, match="cuInit failed with the error 1: invalid argument"):
        driver.Driver(0).call("cuInit", 1)
