"""Equal layers are scheduled once, and each still has its own tensors and its own errors."""

import numpy as np
import onnx.parser
import pytest

import tileweld
from tileweld.schedule.schedules import Scheduler


def model(inputs, outputs, body):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> m ({inputs}) => ({outputs}) {{{body}}}')


@pytest.fixture
def scheduled(monkeypatch, tmp_path):
    """The groups that were scheduled, and not taken from an equal one."""
    groups, alternatives = [], Scheduler.alternatives
    monkeypatch.setenv("TILEWELD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(Scheduler, "alternatives", lambda self, x: groups.append(x) or alternatives(self, x))
    return groups


def test_only_groups_that_differ_are_scheduled_and_each_reads_its_own_tensors(scheduled):
    body = """
        p = Sub(a, b) x = ReduceSum<keepdims = 0>(p)
        q = Sub(c, d) y = ReduceSum<keepdims = 0>(q)
        r = Add(e, f) z = ReduceSum<keepdims = 0>(r)
    """
    inputs = ", ".join(f"float[20000] {name}" for name in "abcdef")
    compiled = tileweld.compile(model(inputs, "float x, float y, float z", body))
    assert (len(compiled.kernels), len(scheduled)) == (3, 2)
    a, b, c, d, e, f = feeds = np.random.default_rng(0).integers(0, 9, (6, 20000)).astype(np.float32)
    got = compiled.run(dict(zip("abcdef", feeds, strict=True)))
    np.testing.assert_array_equal(got, [(a - b).sum(), (c - d).sum(), (e + f).sum()])


def test_a_repeated_group_blames_its_own_node(scheduled):
    inputs = "float[5, 8] a, int64[3] i, float[5, 8] b, int64[3] j"
    compiled = tileweld.compile(model(inputs, "float[3, 8] x, float[3, 8] y", "x = Gather(a, i) y = Gather(b, j)"))
    assert (len(compiled.kernels), len(scheduled)) == (2, 1)
    table, good, bad = np.zeros((5, 8), np.float32), np.array([0, 4, 2]), np.array([0, 5, 2])
    for name, i, j in ("x", bad, good), ("y", good, bad):
        with pytest.raises(tileweld.TileweldError, match=f"Gather '{name}': the index 5"):
            compiled.run({"a": table, "i": i, "b": table, "j": j})
