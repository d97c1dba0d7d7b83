"""If, Loop, Scan, sequences, and sizes that depend on data, against ONNX Runtime."""

import numpy as np
import onnx.parser
import pytest
from onnx_sketch import assert_same, by_onnxruntime, normal

import tileweld


def parsed(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]>\n{text}')


def check(text, *all_feeds, opset=21, builds=1):
    model = parsed(text, opset)
    compiled = tileweld.compile(model, strict=True)
    for feeds in all_feeds:
        for got, want in zip(compiled.run(feeds), by_onnxruntime(model, feeds), strict=True):
            for a, b in zip(got, want, strict=True) if isinstance(want, list) else [(got, want)]:
                assert_same(a, b, str(feeds))
    assert 1 + len(compiled._dispatcher.variants) == builds
    return compiled


def test_nested_branches_capture_and_shadow_outer_names():
    text = """g (float[n, 3] x, bool p, bool q) => (float[?, 3] y) <float[3] w = {1, 2, 3}> {
        t = Exp(x)
        y = If(p) <
            then_branch = a () => (float[?, 3] r) {
                r = If(q) <then_branch = b () => (float[?, 3] u) { u = Concat<axis = 0>(t, x) },
                           else_branch = c () => (float[?, 3] v) { v = Mul(t, w) }> },
            else_branch = d () => (float[?, 3] s) <float[3] k = {7, 8, 9}> { s = Add(x, k) }>
    }"""
    check(
        text,
        *(
            {"x": normal(n, 3), "p": np.array(p), "q": np.array(q)}
            for n in (2, 0)
            for p, q in np.array([[1, 1], [1, 0], [0, 1]], bool)
        ),
    )


def test_a_branch_that_squeezes_a_size_of_one_gets_one_more_build():
    text = """g (float[2, n] x) => (float[] y) <int64 one = {1}, int64[1] last = {1}> {
        s = Shape(x)
        n = Gather(s, one)
        single = Equal(n, one)
        z = If(single) <then_branch = a () => (float[] u) { u = Squeeze(x, last) },
                        else_branch = b () => (float[] v) { v = Identity(x) }>
        y = Neg(z)
    }"""
    check(text, *({"x": normal(2, n)} for n in (3, 1, 5, 1)), builds=2)


LOOP = """g (float[t, 4] x, int64 most, float limit) => (float[4] total, float[?, 4] steps) <float[4] zero =
    {0, 0, 0, 0}, bool go = {1}> {
    total, steps = Loop(%s, zero) <body = b (int64 i, bool c, float[4] sum)
        => (bool more, float[4] new, float[4] step) {
        row = Gather(x, i)
        size = Abs(row)
        new = Add(sum, size)
        step = Neg(new)
        top = ReduceMax<keepdims = 0>(new)
        more = Less(top, limit)
    }>
}"""


def test_a_loop_ends_at_its_count_or_its_condition():
    cases = (9, 1e9), (3, 1e9), (2**63 - 1, 2), (1, 0)
    feeds = [{"x": normal(9, 4), "most": np.array(most), "limit": np.array(limit, np.float32)} for most, limit in cases]
    compiled = check(LOOP % "most, go", *feeds)
    for most in 0, -3:
        total, steps = compiled.run(feeds[0] | {"most": most})
        assert (total.tolist(), steps.shape) == ([0] * 4, (0, 4))
    with pytest.raises(tileweld.TileweldError, match="index 9 is out of range"):
        compiled.run(feeds[0] | {"most": 10})


def test_a_loop_with_no_condition_ignores_its_body_s():
    x = normal(5, 4)
    total, _ = tileweld.compile(parsed(LOOP % 'most, ""'), strict=True).run({"x": x, "most": 5, "limit": 0.0})
    np.testing.assert_allclose(total, abs(x).sum(0), rtol=1e-6)


def test_a_scan_along_other_axes_and_backwards():
    text = """g (float[2] start, float[2, t] x, float[t, 2] z) => (float[2] end, float[2, t] ys, float[t] zs) {
        end, ys, zs = Scan(start, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [1, 0], scan_output_directions = [0, 1],
            body = b (float[2] s, float[2] a, float[2] c) => (float[2] new, float[2] y, float top) {
                scaled = Mul(s, c)
                new = Add(scaled, a)
                y = Tanh(new)
                top = ReduceMax<keepdims = 0>(new)
            }>
    }"""
    check(text, *({"start": normal(2), "x": normal(2, t), "z": normal(t, 2)} for t in (5, 1)))


def test_a_batched_scan_of_opset_8():
    text = """g (float[b, 2] start, float[b, t, 2] x) => (float[b, 2] end, float[b, t, 2] ys) {
        end, ys = Scan("", start, x) <num_scan_inputs = 1, directions = [1],
            body = b (float[2] s, float[2] a) => (float[2] new, float[2] y) { new = Add(s, a) y = Neg(new) }>
    }"""
    check(text, {"start": normal(3, 2), "x": normal(3, 4, 2)}, opset=8)


def test_one_build_serves_every_size_that_data_decides():
    text = """g (float[n] x, int64[1] length, float step)
        => (float[?] head, float[?, 2] filled, int64[?] counted, float[?] ramp)
        <int64[1] zero = {0}, int64[1] two = {2}, int64 start = {-2}, int64 three = {3}, float origin = {0.5}> {
        head = Slice(x, zero, length)
        shape = Concat<axis = 0>(length, two)
        ones = ConstantOfShape<value = float[1] {1}>(shape)
        last = Constant<value = int64[1] {1}>()
        column = Unsqueeze(head, last)
        filled = Add(ones, column)
        limit = Squeeze(length)
        counted = Range(start, limit, three)
        top = ReduceMax<keepdims = 0>(x)
        ramp = Range(origin, top, step)
    }"""
    cases = (4, 0.25), (9, 0.125), (0, -1), (1, 9)
    check(text, *({"x": normal(9), "length": np.array([n]), "step": np.array(step, np.float32)} for n, step in cases))


def test_a_measured_size_that_broadcasts_or_counts_from_the_end_gets_a_careful_build():
    text = """g (float[n] x, float[m] z, int64[1] end) => (float[?] y) <int64[1] zero = {0}> {
        head = Slice(x, zero, end)
        y = Add(head, z)
    }"""
    feeds = [
        {"x": normal(6), "z": normal(m), "end": np.array([end])}
        for m, end in ((4, 4), (4, 1), (5, -1), (6, 2**63 - 1), (0, 1))
    ]
    compiled = check(text, *feeds, builds=2)
    with pytest.raises(tileweld.TileweldError, match="do not broadcast"):
        compiled.run(feeds[0] | {"end": np.array([3])})


def test_data_decides_which_entry_of_a_new_shape_is_inferred_or_copied():
    text = """g (float[4, 6] x, int64[1] a, int64[1] b) => (float[?, ?] y)
        { s = Concat<axis = 0>(a, b) y = Reshape(x, s) }"""
    feeds = [
        {"x": normal(4, 6), "a": np.array([a]), "b": np.array([b])}
        for a, b in ((3, 8), (-1, 2), (0, 6), (0, -1), (12, 2))
    ]
    compiled = check(text, *feeds, builds=2)
    for a, b in (5, -1), (-1, -1), (6, 0):
        with pytest.raises(tileweld.TileweldError):
            compiled.run(feeds[0] | {"a": [a], "b": [b]} if (a, b) != (6, 0) else feeds[0] | {"a": [0], "b": [5]})


def test_a_sequence_of_known_length_costs_no_kernel():
    text = """g (float[6, n] x) => (float[?, ?, ?] y, int64 count, seq(float[?, ?]) rest) <int64 two =
        {2}, int64 last = {-1}> {
        parts = SplitToSequence(x, two)
        end = SequenceAt(parts, last)
        negated = Neg(end)
        longer = SequenceInsert(parts, negated, last)
        rest = SequenceErase(longer, two)
        y = ConcatFromSequence<axis = 1, new_axis = 1>(longer)
        count = SequenceLength(longer)
    }"""
    compiled = check(text, {"x": normal(6, 3)})
    assert not any("Sequence" in op and "At" in op for kernel in compiled.kernels for op in kernel.ops)


def test_a_loop_fills_a_sequence_with_tensors_of_different_sizes():
    text = """g (float[n, 2] x, int64 count, int64 at)
        => (seq(float[?, 2]) all, float[?, 2] joined, float[?, 2] one, seq(float[?, 2]) edited)
        <int64[1] zero = {0}> {
        none = SequenceEmpty()
        all = Loop(count, "", none) <body = b (int64 i, bool c, seq(float[?, 2]) old)
            => (bool go, seq(float[?, 2]) new) {
            go = Identity(c)
            end = Unsqueeze(i, zero)
            head = Slice(x, zero, end)
            new = SequenceInsert(old, head)
        }>
        joined = ConcatFromSequence<axis = 0>(all)
        one = SequenceAt(all, at)
        more = SequenceInsert(all, x, at)
        edited = SequenceErase(more)
    }"""
    feeds = [
        {"x": normal(5, 2), "count": np.array(count), "at": np.array(at)} for count, at in ((4, 2), (6, -1), (1, 0))
    ]
    with pytest.raises(tileweld.TileweldError, match="outside the sequence"):
        check(text, *feeds).run(feeds[0] | {"at": 4})


def test_sequences_come_in_are_mapped_split_and_joined():
    text = """g (seq(float[2, ?]) xs, float[2, 1] bias, float[t, 3] z)
        => (seq(float[2, ?]) ys, float[2, ?] wide, float[3, t] stack) {
        ys = SequenceMap(xs, bias) <body = b (float[2, ?] x, float[2, 1] c) => (float[2, ?] y) { y = Add(x, c) }>
        wide = ConcatFromSequence<axis = -1>(ys)
        rows = SplitToSequence<keepdims = 0>(z)
        stack = ConcatFromSequence<axis = 1, new_axis = 1>(rows)
    }"""
    feeds = [
        {"xs": [normal(2, n) for n in ns], "bias": normal(2, 1), "z": normal(len(ns), 3)} for ns in ((3, 1, 4), (2,))
    ]
    with pytest.raises(tileweld.TileweldError, match=r"'xs\[1\]' has rank 1"):
        check(text, *feeds).run(feeds[0] | {"xs": [normal(2, 2), normal(2)]})


def test_an_input_with_a_default_may_be_fed_any_value():
    text = "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {2, 3}> { y = Mul(x, w) }"
    x = normal(2)
    compiled = check(text, {"x": x}, {"x": x, "w": x}, {"x": x}, {"x": x, "w": -x}, builds=2)
    assert [info.name for info in compiled.inputs] == ["x"]
