"""A kernel that one program has compiled serves every other, whatever it is called there."""

from __future__ import annotations

import logging
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper

import tileweld
from tileweld.ir import trace
from tileweld.store.cache import Cache
from tileweld.targets.cpu.runtime import background_builds, objects
from tileweld.targets.cpu.runtime.objects import Objects

X = np.random.default_rng(0).normal(size=(5, 24)).astype(np.float32)
ORACLES = {
    "Tanh": np.tanh,
    "Abs": np.abs,
    "Neg": np.negative,
    "Softmax": lambda x: np.exp(x) / np.exp(x).sum(1)[:, None],
}


def check(*ops: str, seed: int = 0, fuse: bool = False) -> None:
    """Compiles a chain, by default with a kernel for each op, and compares its result with NumPy's."""
    weight = np.random.default_rng(seed).normal(size=(24, 24)).astype(np.float32)
    nodes = [helper.make_node(op, [f"v{i}", "w"][: 1 + (op == "MatMul")], [f"v{i + 1}"]) for i, op in enumerate(ops)]
    ports = [[helper.make_tensor_value_info(f"v{i}", 1, ["n", 24])] for i in (0, len(ops))]
    graph = helper.make_graph(nodes, f"chain{seed}", *ports, [numpy_helper.from_array(weight, "w")])
    model = tileweld.compile(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), fuse=fuse)
    expected = X.astype(np.float64)
    for op in ops:
        expected = expected @ weight if op == "MatMul" else ORACLES[op](expected)
    np.testing.assert_allclose(model.run({"v0": X})[0], expected, rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def shared(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A cache whose only batch holds a product and a tanh."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWELD_CACHE_DIR", str(folder := tmp_path_factory.mktemp("cache")))
        patch.setattr(background_builds, "usable_cores", lambda: 1)
        check("MatMul", "Tanh")
    return folder


@pytest.fixture
def compiled(shared: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> list[str]:
    """The texts that are compiled, starting from a copy of that cache."""
    monkeypatch.setenv("TILEWELD_CACHE_DIR", str(shutil.copytree(shared, tmp_path / "cache", symlinks=True)))
    texts, compile = [], Objects.compile
    monkeypatch.setattr(Objects, "compile", lambda *given: texts.append(given[2]) or compile(*given))
    return texts


def phases(texts: list[str]) -> int:
    return sum(len(re.findall(r"^const tw_phase ", text, re.M)) for text in texts)


def entries(kind: str) -> list[Path]:
    return [item.path for item in Cache().items() if item.kind == kind]


def test_other_weights_need_no_compiling(compiled: list[str]) -> None:
    check("MatMul", "Tanh", seed=1)
    assert not compiled


def test_another_graph_compiles_only_its_new_kernel(compiled: list[str]) -> None:
    check("Abs", "Tanh", "MatMul")
    assert phases(compiled) == 1


def test_kernels_that_differ_share_their_equal_sweeps(compiled: list[str], monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("tileweld.targets.cpu.phases._WORTH_A_FUNCTION", 0)
    counts = []
    for last in "Neg", "Abs":
        compiled.clear()
        check("Softmax", last, fuse=True)
        counts.append("".join(compiled).count("#pragma weak tw_sweep_"))
    assert counts[0] > counts[1] == 1


def test_a_batch_may_hold_kernels_whose_routines_are_not_linked(compiled: list[str]) -> None:
    check("Tanh")
    assert phases(compiled) == 0


def test_two_batches_may_hold_one_kernel(compiled: list[str]) -> None:
    for link in entries("kernel"):
        link.rename(link.with_name(f"{link.name}.aside"))
    check("Tanh", "Neg")
    for aside in Cache().root.glob("*.aside"):
        if not aside.with_suffix("").exists():
            aside.rename(aside.with_suffix(""))
    compiled.clear()
    check("MatMul", "Tanh", "Neg")
    assert phases(compiled) == 0


@pytest.mark.parametrize("harm", [shutil.rmtree, lambda batch: (batch / "unit.o").write_bytes(b"?")])
def test_a_batch_that_is_evicted_or_damaged_is_replaced(compiled: list[str], harm) -> None:
    harm(*entries("batch"))
    check("Tanh", "MatMul")
    assert phases(compiled) == 2
    check("Tanh", "MatMul", "Tanh")
    assert phases(compiled) == 2


def test_a_free_core_compiles_while_kernels_are_scheduled(compiled: list[str], monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(background_builds, "usable_cores", lambda: 16)
    monkeypatch.setattr(objects, "_WORTH_A_PROCESS", 1)
    events, start, stage = [], Objects._start, trace.Trace.stage
    monkeypatch.setattr(Objects, "_start", lambda *given: events.append("batch") or start(*given))
    monkeypatch.setattr(trace.Trace, "stage", lambda self, name: events.append(name) or stage(self, name))
    check("Abs", "Neg")
    assert events[events.index("schedule") : events.index("print C")].count("batch") == 2


def test_only_a_long_compile_logs_its_progress(compiled: list[str], monkeypatch: pytest.MonkeyPatch, caplog) -> None:
    caplog.set_level(logging.INFO, "tileweld")
    monkeypatch.setattr(trace, "_QUIET_S", np.inf)
    check("Tanh")
    monkeypatch.setattr(trace, "_QUIET_S", 0)
    check("Tanh", "Abs")
    assert [line for line in caplog.messages if "kernels" in line] == [f"compile C, {n} of 2 kernels" for n in (1, 2)]
