"""Runs `tileweld check`, and plants faults in the compiler for it to find."""

import re
import shlex
import uuid
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tileweld.cli.main import main
from tileweld.ir import ops, values
from tileweld.passes.lower import _Lowering
from tileweld.targets.cpu.runtime import driver

AGREES, ERROR, DIVERGES = 0, 1, 3


def normal(*shape, scale=1.0):
    return np.random.default_rng(shape).normal(0, scale, shape).astype(np.float32)


def save(text, path="model.onnx", opset=21, **constants):
    """A node has the name of its first output."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    onnx.save(model, path)
    return model


def check(capsys, status, line="model.onnx"):
    """What it prints."""
    got = main(["--traceback"] * (status != ERROR) + ["check", *shlex.split(line)])
    output, errors = capsys.readouterr()
    assert got == status, output + errors
    return output + errors


def after(label, text):
    """The rest of the first line that starts so."""
    found = re.search(rf"^ *{re.escape(label)} ?(.*)$", text, re.MULTILINE)
    assert found, text
    return found[1]


def command_in(text):
    return after("tileweld check", text)


def scaled(factor):
    return lambda value, node: values.compute(ops.MUL, value, values.literal(value.dtype, factor))


@contextmanager
def own_builds():
    """What is compiled meanwhile is never mistaken for a sound build in the cache, nor the reverse."""
    with pytest.MonkeyPatch.context() as patch:
        salt = uuid.uuid4().hex
        patch.setattr(driver, "sources_digest", lambda: salt)
        yield patch


@contextmanager
def planted(name, op, change, when=lambda graph: True):
    """Wherever the source op of that name has a primitive `op`, the compiler computes `change(value, node)`."""
    translate = _Lowering.translate

    def faulty(self, node):
        term = translate(self, node)
        if node.origin and node.origin.name == name and getattr(node, "op", None) is op and when(self.graph):
            return replace(term, value=change(term.value, node))
        return term

    with own_builds() as patch:
        patch.setattr(_Lowering, "translate", faulty)
        yield
