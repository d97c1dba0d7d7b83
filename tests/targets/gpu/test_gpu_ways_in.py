"""Every way to a GPU: `compile`, a session, `torch.compile`, `jit` and the commands."""

import json
import pickle
import subprocess
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import tiny_decoders as tiny
import torch
from onnx_sketch import Sketch, assert_same, by_onnxruntime, normal
from torch.nn import functional

import tileweld
from tileweld.cli.main import main
from tileweld.integrations import torch_backend
from tileweld.onnxruntime import InferenceSession
from tileweld.targets.gpu import backend

needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="it is about a machine with no GPU")


@pytest.fixture
def s():
    s = Sketch()
    s.output("Softmax", s.step("MatMul", s.input(normal(3, 20), ["rows", 20], "x"), normal(20, 24)), axis=-1)
    return s


def check(s, outputs):
    assert_same(outputs[0], by_onnxruntime(s.model(), s.feeds)[0], "the output")


def test_tensors_on_the_device_stay_there(s, target, place):
    model, x = tileweld.compile(s.model(), target=target), torch.from_numpy(s.feeds["x"]).to(place)
    unaligned = torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)
    for each in x, x.T.contiguous().T, unaligned:
        (got,) = model.run({"x": each})
        assert got.device == x.device
        check(s, [got.cpu().numpy()])
    for bad, message in (x.double(), "has dtype torch.float64"), (x[:, 1:], "size 19 instead of 20"):
        with pytest.raises(tileweld.TileweldError, match=message):
            model.run({"x": bad})


def test_a_size_may_come_from_a_tensor_on_the_gpu(target, place):
    s = Sketch()
    s.output("ReduceSum", s.input(normal(3, 4), name="x"), s.input(np.array([1]), name="axes"))
    axes = torch.tensor([1], device=place)
    axes = axes if axes.is_cuda else SimpleNamespace(is_cuda=True, cpu=lambda: torch.tensor([1]))
    with warnings.catch_warnings(action="ignore"):
        (got,) = tileweld.compile(s.model(), target=target).run(s.feeds | {"axes": axes})
    check(s, [torch.as_tensor(got).cpu().numpy()])


def test_a_model_is_saved_and_pickled_with_its_target(s, target, tmp_path):
    model = tileweld.compile(s.model(), target=target)
    model.save(tmp_path / "model.twm")
    for again in tileweld.load(tmp_path / "model.twm"), pickle.loads(pickle.dumps(model)):
        assert again.kernels == model.kernels
        check(s, again.run(s.feeds))


def test_a_stream(target):
    s = Sketch()
    s.output("Add", s.input(normal(2), ["n"], "x"), s.input(normal(2), ["n"], "before"))
    s.output("Neg", s.outputs[0])
    stream = tileweld.compile(s.model(), target=target, state={"before": s.outputs[0]}).stream()
    results = [stream.run({"x": np.ones(2, np.float32)})[0].tolist() for _ in range(2)]
    assert results == [[-1, -1], [-2, -2]] and stream.state["before"].tolist() == [2, 2]


def test_a_decoder_keeps_its_cache_on_the_device(target, tmp_path):
    tileweld.Decoder(tiny.write(tmp_path), target=target).save(tmp_path / "decoder.twm")
    sequence = tileweld.Decoder(tmp_path / "decoder.twm").start()
    for new in [5, 9, 200], [3], [8, 1]:
        np.testing.assert_allclose(sequence.step(new), tiny.answer(sequence.tokens), atol=1e-4)
    assert all(isinstance(x, torch.Tensor) for x in sequence._stream._state.values())
    prompt = [5, 9, *tiny.tokenizer().encode("Hi").ids]
    text = "".join(sequence.generate(tiny.tokenizer().decode(prompt), 3, raw=True))
    assert text == tiny.tokenizer().decode(tiny.greedy(prompt, 3))


def test_a_session_with_the_cuda_provider(s, target):
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    session = InferenceSession(s.model().SerializeToString(), providers=providers)
    assert session.get_providers() == providers
    check(s, session.run(None, s.feeds))
    assert pickle.loads(pickle.dumps(session)).get_providers() == providers
    session.set_providers(providers[::-1])
    assert session.get_providers() == providers[1:]


def test_a_session_leaves_an_op_with_no_kernel_to_the_cpu(target):
    s = Sketch()
    s.output("StringConcat", *(s.input(np.array([x], object)) for x in "ab"))
    with pytest.warns(UserWarning) as warned:
        session = InferenceSession(s.model().SerializeToString(), providers=["CUDAExecutionProvider"])
    assert "on the CPU, and not on CUDA" in str(warned[0].message) and session.run(None, s.feeds)[0] == "ab"


@pytest.mark.filterwarnings("error")
def test_jit(target):
    def rms(x, scale):
        return x / np.sqrt((x * x).mean(-1, keepdims=True)) * scale

    fast = tileweld.jit(rms, target=target)
    for x in normal(3, 70), normal(5, 9):
        assert_same(fast(x, 2.0), rms(x, 2.0), "rms")


def test_torch_compile_trains(target, place):
    torch.manual_seed(0)
    torch.compiler.reset()
    layers = torch.nn.Embedding(9, 20), torch.nn.Linear(20, 24), torch.nn.GELU(), torch.nn.BatchNorm1d(24)
    net = torch.nn.Sequential(*layers).to(place)
    twin, options = pickle.loads(pickle.dumps(net)), {"strict": True} | ({"target": target} if place == "cpu" else {})
    fast, tokens = (
        torch.compile(net, backend=torch_backend.backend, options=options),
        torch.tensor([1, 4, 4, 8, 0], device=place),
    )
    for module in fast, twin:
        functional.cross_entropy(module(tokens).mul_(2), tokens).backward()
    torch.testing.assert_close(net.state_dict(), twin.state_dict())
    torch.testing.assert_close([x.grad for x in net.parameters()], [x.grad for x in twin.parameters()])
    with pytest.raises((IndexError, RuntimeError), match="out of range"):
        fast(tokens + 1)


@pytest.mark.parametrize("causal", [False, True])
def test_torch_compile_makes_attention_one_kernel(causal, target, place, monkeypatch):
    built, build = [], backend.GpuBackend.build
    monkeypatch.setattr(backend.GpuBackend, "build", lambda *x: built.append(build(*x)) or built[-1])
    torch.compiler.reset()
    q, k, v = (torch.from_numpy(normal(1, 2, 40, 32, seed=seed)).to(place) for seed in range(3))
    options = {"strict": True} | ({"target": target} if place == "cpu" else {})

    def attend(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    torch.testing.assert_close(
        torch.compile(attend, backend=torch_backend.backend, options=options)(q, k, v), attend(q, k, v)
    )
    assert [x.source.split("_")[0] for x in built[0].kernels] == ["def attention"]


def test_commands(s, target, tmp_path, capsys):
    onnx.save(s.model(), path := str(tmp_path / "model.onnx"))

    def printed(command, *arguments):
        assert not main([command, path, "--target", target, *map(str, arguments)])
        return capsys.readouterr().out

    assert "1 launch" in printed("explain", "--dim", "rows=3")
    printed("explain", "--dim", "rows=3", "--html", tmp_path / "page.html")
    assert "tl.load" in (tmp_path / "page.html").read_text()
    assert json.loads(printed("bench", "--dim", "rows=3", "--seconds", "0.01", "--json"))["launches"] == 1
    printed("check", "--dim", "rows=3")
    printed("export", "-o", tmp_path / "out")
    for name in json.loads((tmp_path / "out/kernels.json").read_text())["steps"][0]["kernels"]:
        assert (tmp_path / f"out/kernels/{name}.cubin").read_bytes().startswith(b"\x7fELF")
        compile((tmp_path / f"out/kernels/{name}.py").read_text(), name, "exec")


@needs_no_gpu
def test_errors_say_what_to_install(s, monkeypatch):
    with pytest.raises(tileweld.TileweldError, match="Install its driver"):
        tileweld.compile(s.model(), target="cuda")
    with pytest.raises(tileweld.TileweldError, match="TRITON_INTERPRET=1"):
        tileweld.compile(s.model(), target="cuda:sm_90").run(s.feeds)
    with pytest.raises(tileweld.TileweldError, match="no target 'cuda:sm_50'"):
        tileweld.compile(s.model(), target="cuda:sm_50")
    monkeypatch.setattr(backend, "find_spec", lambda name: name == "torch")
    with pytest.raises(tileweld.TileweldError, match=r"needs triton: pip install 'tileweld\[gpu\]'"):
        tileweld.compile(s.model(), target="cuda")


def test_the_cpus_path_imports_none_of_it(s):
    code = "import sys, tileweld; tileweld.compile(sys.stdin.buffer.read()); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], input=s.model().SerializeToString(), text=False)
    assert not {b"triton", b"torch", b"tileweld.targets.gpu", b"tileweld.schedule.registers"} & set(modules.split())
