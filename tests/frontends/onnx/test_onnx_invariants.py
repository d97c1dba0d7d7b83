"""What moves out of a loop's body, and what has to stay."""

import numpy as np
import pytest
from onnx_sketch import normal
from test_onnx_control import check, parsed

import tileweld
from tileweld.frontends.onnx import load, to_graph
from tileweld.ir.graph import Loop, MatMul, Pointwise, Reduce


def loop_of(text):
    (node,) = (node for node in to_graph(load(parsed(text))).nodes if isinstance(node, Loop))
    return node


def count(kind, graph):
    return sum(isinstance(node, kind) for node in graph.nodes)


# As TensorFlow exports a recurrent layer: with a counter of its own, and with its weights carried.
COUNTING = """g (float[t, b, 3] x, float[3, 3] w, float[b, 3] h, int32 n) => (float[b, 3] last, float[3, 3] same)
    <int32 zero = {0}, int32 one = {1}> {
    go = Less(zero, n)
    end, same, last = Loop("", go, zero, w, h) <body = b (int64 i, bool c, int32 at, float[3, 3] v, float[b, 3] old)
        => (bool more, int32 next, float[3, 3] kept, float[b, 3] new) {
        row = Gather(x, at)
        squashed = Tanh(v)
        given = MatMul(row, squashed)
        own = MatMul(old, v)
        new = Add(given, own)
        next = Add(at, one)
        kept = Identity(v)
        %s
    }>
}"""


def counting_feeds(steps, n):
    return {"x": normal(steps, 2, 3), "w": normal(3, 3), "h": normal(2, 3), "n": np.array(n, np.int32)}


def test_a_counting_loop_multiplies_all_its_rows_at_once():
    text = COUNTING % "more = Less(next, n)"
    node = loop_of(text)
    assert (node.carried, count(MatMul, node.body)) == (2, 1)
    assert not any(isinstance(x, Pointwise) and x.op.name == "tanh" for x in node.body.nodes)
    compiled = check(text, *(counting_feeds(*sizes) for sizes in ((4, 4), (4, 2), (1, 1), (3, 0), (0, 0))))
    with pytest.raises(tileweld.TileweldError, match=r"Gather.*3"):
        compiled.run(counting_feeds(3, 4))


def test_a_loop_that_data_ends_multiplies_only_the_rows_that_it_reaches():
    ending = "top = ReduceMax<keepdims = 0>(new) \n limit = Cast<to = 1>(n) \n more = Less(top, limit)"
    assert count(MatMul, loop_of(COUNTING % ending).body) == 2


def test_a_scan_along_an_inner_axis_multiplies_its_vectors_at_once():
    text = """g (float[3, t] x, float[3, 4] w, float[4] h) => (float[4] last, float[t, 4] all) {
        last, all = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            body = b (float[4] old, float[3] row) => (float[4] new, float[4] given) {
            given = MatMul(row, w)
            scale = ReduceMax<keepdims = 0>(w)
            scaled = Mul(old, scale)
            new = Add(scaled, given)
        }>(h, x)
    }"""
    assert count(MatMul | Reduce, loop_of(text).body) == 0
    check(text, *({"x": normal(3, steps), "w": normal(3, 4), "h": normal(4)} for steps in (5, 1)))


def test_what_could_fail_stays_in_a_body_that_never_runs():
    text = """g (float[m] x, float[k] y, int64 at, int64 n) => (float last) <float zero = {0}> {
        last = Loop(n, "", zero) <body = b (int64 i, bool c, float old) => (bool more, float new) {
            more = Identity(c)
            both = Add(x, y)
            sum = ReduceSum<keepdims = 0>(both)
            picked = Gather(x, at)
            new = Sum(old, sum, picked)
        }>
    }"""
    assert count(Reduce, loop_of(text).body) == 1
    check(
        text,
        {"x": normal(3), "y": normal(3, seed=1), "at": np.array(1), "n": np.array(2)},
        {"x": normal(1 << 20), "y": normal(2), "at": np.array(1 << 40), "n": np.array(0)},
    )
