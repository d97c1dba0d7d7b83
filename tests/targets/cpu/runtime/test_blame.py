"""A failure of the C compiler is laid at the right door, which is never the model's."""

import os

import pytest
from onnx import helper

import tileweld
from tileweld.errors import CompilerBug
from tileweld.ir.program import PhaseCode
from tileweld.onnxruntime import InferenceSession, errors
from tileweld.targets.cpu import program


def new_model():
    ports = [[helper.make_tensor_value_info(name, 1, ["n"])] for name in "xy"]
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], os.urandom(8).hex(), *ports)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()


@pytest.mark.parametrize("start", [tileweld.compile, InferenceSession])
@pytest.mark.parametrize("text", ["this is not C", ""], ids=["does not compile", "does not link"])
def test_c_that_is_rejected_is_our_bug(monkeypatch, start, text):
    monkeypatch.setattr(program, "print_phase", lambda *_: PhaseCode(lambda name: text, lambda name: text, {}))
    with pytest.raises(CompilerBug, match="bug in tileweld") as caught:
        start(new_model())
    assert "Set CC" not in str(caught.value)


@pytest.mark.parametrize(
    ("complaint", "advice"), [("error: out of cheese", "Set CC"), ("error: No space left on device", "free some")]
)
def test_a_compiler_that_cannot_work_is_neither_our_bug_nor_a_bad_model(tmp_path, monkeypatch, complaint, advice):
    (compiler := tmp_path / "cc").write_text(f"#!/bin/sh\necho '{complaint}'; exit 1\n")
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    with pytest.raises(errors.Fail, match=advice) as caught:
        InferenceSession(new_model())
    assert type(caught.value) is errors.Fail
