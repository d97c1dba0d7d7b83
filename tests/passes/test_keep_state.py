"""State that gains rows stays in place, and attention reads it there. The oracle is fed its own outputs."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx_sketch import Sketch, by_onnxruntime, normal

import tileweld
from tileweld.targets.cpu.runtime.solutions import observing

GROUPED = "com.microsoft.GroupQueryAttention"
LOWEST = np.finfo(np.float32).min
LENGTHS = [5, 1, 1, 130, 1, 3, 190, 1, 4, 7]  # past a tile of keys, a buffer's room, and a part of a long context


def count(model, routine):
    return sum(kernel.name.endswith(routine) for kernel in model.kernels)


def follow(sketch, pairs, steps, tolerance=2e-5, **keywords):
    """Gives the model and its stream."""
    proto = sketch.model()
    model = tileweld.compile(proto, state=pairs, **keywords)
    stream, state = model.stream(state := {name: sketch.feeds[name] for name in pairs}), state
    for number, feeds in enumerate(steps):
        expected = dict(zip(sketch.outputs, by_onnxruntime(proto, feeds | state), strict=True))
        for info, got in zip(stream.outputs, stream.run(feeds), strict=True):
            np.testing.assert_allclose(
                got, expected[info.name], atol=tolerance, err_msg=f"{info.name} in step {number}"
            )
        state = {name: expected[output] for name, output in pairs.items()}
    for name, got in stream.state.items():
        np.testing.assert_allclose(got, state[name], atol=tolerance, strict=True)
    return model, stream


def grouped(layers, dtype=np.float32, rows=0):
    """Each layer has its heads, cached heads, width and further attributes."""
    s, pairs = Sketch(), {}
    lengths = s.input(np.int32([0, 0]), ["b"], "last"), s.input(np.int32(1), [], "total")
    for n, (heads, cached, width, more) in enumerate(layers):
        x = s.input(np.zeros((2, 1, (heads + 2 * cached) * width), dtype), ["b", "s", None], f"x{n}")
        past = [s.input(np.zeros((2, cached, rows, width), dtype), ["b", cached, "p", width], f"{x}{n}") for x in "kv"]
        tables = [f(normal(400, width // 2)).astype(dtype) for f in (np.cos, np.sin)] * more.get("do_rotary", 0)
        x = s.step("Reshape", x, [0, 0, (heads + 2 * cached) * width])
        s.output(
            GROUPED, x, None, None, *past, *lengths, *tables, num_heads=heads, kv_num_heads=cached, count=3, **more
        )
        pairs |= zip(past, s.outputs[-2:], strict=True)
    return s, pairs


def grouped_steps(sketch, lengths, batch=1):
    total, widths = 0, {name: x.shape[2] for name, x in sketch.feeds.items() if name.startswith("x")}
    for seed, length in enumerate(lengths):
        total += length
        feeds = {x: normal(batch, length, n, seed=seed, dtype=sketch.feeds[x].dtype) for x, n in widths.items()}
        yield feeds | {"last": np.full(batch, total - 1, np.int32), "total": np.array(total, np.int32)}


def one_sequence(sketch, pairs):
    sketch.feeds |= {name: sketch.feeds[name][:1] for name in pairs}
    return sketch, pairs


LAYERS = [(6, 2, 64, {"do_rotary": 1}), (7, 1, 24, {"local_window_size": 150, "softcap": 3.0}), (2, 2, 80, {})]


@pytest.mark.parametrize(("precision", "tolerance"), [("exact", 2e-5), ("bf16", 0.03)])
def test_grouped_attention_appends_and_attends_in_place(precision, tolerance):
    sketch, pairs = one_sequence(*grouped(LAYERS))
    model, stream = follow(sketch, pairs, grouped_steps(sketch, LENGTHS), tolerance, precision=precision)
    assert (count(model, "append"), count(model, "attend"), count(model, "visible")) == (6, 3, 0)
    assert {x.itemsize for x in stream._buffers.values()} == {4 if precision == "exact" else 2}
    assert [x.shape for x in model.inputs if x.name == "k0"] == [("b", 2, "p", 64)]


def test_a_token_moves_no_rows_and_solves_no_tiling_again():
    s, pairs = grouped(LAYERS[:1])
    s.output("MatMul", s.outputs[0], normal(384, 100))
    model = tileweld.compile(s.model(), state=pairs)
    stream, solved, (prompt, first, *others) = model.stream(), [], grouped_steps(s, [9, *[1] * 20], batch=2)
    with observing(model._dispatcher.first, lambda *_: solved.append(1), lambda _: None):
        stream.run(prompt), stream.run(first)
        buffers, before = dict(stream._buffers), len(solved)
        for feeds in others:
            stream.run(feeds)
    assert before and len(solved) == before
    assert len(buffers) == 2 and all(stream._buffers[name] is buffer for name, buffer in buffers.items())


def test_half_types_padded_batches_and_lengths_that_do_not_fit():
    sketch, pairs = grouped(LAYERS[:1], np.float16)
    proto, model = sketch.model(), tileweld.compile(sketch.model(), state=pairs)
    stream, state = model.stream(), {name: sketch.feeds[name] for name in pairs}
    for feeds in grouped_steps(sketch, [6, 1, 1], batch=2):
        feeds["last"][1] -= 2
        y, *present = by_onnxruntime(proto, feeds | state)
        state, (got,) = dict(zip(pairs, present, strict=True)), stream.run(feeds)
        np.testing.assert_allclose(got[:, :4], y[:, :4], atol=5e-3)
    with pytest.raises(tileweld.TileweldError, match=r"GroupQueryAttention.*sequence 1 do not fit"):
        stream.run(feeds | {"last": np.int32([8, 20]), "total": np.array(9, np.int32)})
    np.testing.assert_allclose(stream.state["v0"][1, :, :6], state["v0"][1, :, :6])
    assert stream.state["v0"].shape[2] == 8 and not stream.state["v0"][1, :, 6:].any()


def concatenated():
    """Attention as exporters write it, with one mask for three layers; and a cache that something else reads."""
    s, pairs = Sketch(opset=23), {}
    q, k, v = (s.input(normal(2, n, 1, 16), ["b", n, "s", 16], name) for name, n in zip("qkv", (4, 2, 2), strict=True))
    visible = s.input(np.ones((2, 1, 1, 1), bool), ["b", 1, "s", "t"], "visible")
    bias = s.step("Where", visible, np.float32(0), LOWEST)

    def past():
        return [s.input(normal(2, 2, 0, 16), ["b", 2, "p", 16], f"{x}{len(pairs)}") for x in "kv"]

    def repeated(x):
        spread = s.step("Expand", s.step("Unsqueeze", x, [2]), [1, 1, 2, 1, 1])
        return s.step("Reshape", spread, s.step("Concat", s.size(x, 0), [4], s.size(x, 2), [16], axis=0))

    for kind in "added", "selected", "shown":
        for old, new in zip(past(), (k, v), strict=True):
            s.output("Concat", old, new, axis=2)
            pairs[old] = s.outputs[-1]
        keys, values = map(repeated, s.outputs[-2:])
        scores = s.step("Div", s.step("MatMul", q, s.step("Transpose", keys, perm=[0, 1, 3, 2])), 4.0)
        if kind == "selected":
            slopes = s.step(
                "Mul", s.step("CumSum", s.step("Cast", visible, to=TensorProto.FLOAT), 3), normal(4, 1, 1) / 99
            )
            weights = s.step("Softmax", s.step("Where", visible, s.step("Add", slopes, scores), -np.inf))
            weights = s.step("Where", s.step("IsNaN", weights), np.float32(0), weights)
        else:
            weights = s.step("Softmax", s.step("Add", scores, bias))
        s.output("MatMul", weights, values)
        s.outputs += [weights] * (kind == "shown")
    old = past()
    s.output("Attention", q, k, v, None, *old, is_causal=1, count=3)
    pairs |= zip(old, s.outputs[-2:], strict=True)
    s.output("ReduceSum", old[0], [2])
    return s, pairs


def test_attention_on_concatenated_caches_whatever_its_mask():
    def steps():
        for total, length in zip(np.cumsum(LENGTHS), LENGTHS, strict=True):
            visible = np.tile(np.tri(length, total, total - length, bool), (2, 1, 1, 1))
            visible[1, :, :, :2] = False  # padding, which leaves its own rows nothing to see
            visible[0, :, :, 9:20:3] = False
            feeds = {
                name: normal(2, n, length, 16, seed=total + ord(name)) for name, n in zip("qkv", (4, 2, 2), strict=True)
            }
            yield feeds | {"visible": visible}

    model, _ = follow(*concatenated(), steps(), 1e-4)
    assert (count(model, "append"), count(model, "attend"), count(model, "visible")) == (8, 3, 2)


@pytest.mark.filterwarnings("ignore:tileweld is compiling inside a run")
def test_rows_of_any_type_on_any_axis_outlast_a_change_of_build():
    s = Sketch()
    x, y = s.input(np.int64([[1, 2]]), ["n", "w"], "x"), s.input(np.int64([[1, 2]]), ["m", "w"], "y")
    s.output("Concat", s.input(np.zeros((0, 2), np.int64), ["rows", "w"], "log"), s.step("Add", x, y), x, axis=0)
    s.output("Concat", s.input(np.zeros((1, 3), bool), [1, "flags"], "flags"), np.array([[True]]), axis=1)
    s.output("ReduceSum", s.outputs[0], [0])
    steps = [
        {"x": np.full((n, 2), n), "y": np.full((m, 2), 7)} for n, m in [(2, 2), (90, 1), (0, 0), (200, 200), (3, 1)]
    ]
    model, _ = follow(s, {"log": s.outputs[0], "flags": s.outputs[1]}, steps)
    assert count(model, "append") == 2 and model._dispatcher.made


def test_the_stand_in_writes_only_new_rows_to_a_buffer_that_is_past_and_present():
    sketch, pairs = one_sequence(*grouped(LAYERS, rows=350))
    proto = sketch.model()
    session = tileweld.InferenceSession(proto.SerializeToString())
    binding, state = session.io_binding(), {name: sketch.feeds[name] for name in pairs}
    buffers = {name: np.full_like(x, 7) for name, x in state.items()}
    for name, output in pairs.items():
        binding.bind_ortvalue_input(name, value := tileweld.onnxruntime.OrtValue.ortvalue_from_numpy(buffers[name]))
        binding.bind_ortvalue_output(output, value)
    for output in sketch.outputs[::3]:
        binding.bind_output(output)
    with pytest.warns(RuntimeWarning, match="share their memory"):
        for feeds in grouped_steps(sketch, LENGTHS):
            for name, x in feeds.items():
                binding.bind_cpu_input(name, x)
            session.run_with_iobinding(binding)
            expected = dict(zip(sketch.outputs, by_onnxruntime(proto, feeds | state), strict=True))
            state = {name: expected[output] for name, output in pairs.items()}
            for output, got in zip(sketch.outputs[::3], binding.copy_outputs_to_cpu()[len(pairs) :], strict=True):
                np.testing.assert_allclose(got, expected[output], atol=2e-5)
    for name, buffer in buffers.items():
        np.testing.assert_allclose(buffer[:, :, : sum(LENGTHS)], state[name][:, :, : sum(LENGTHS)], atol=2e-5)
        assert (buffer[:, :, sum(LENGTHS) :] == 7).all()
    binding.bind_cpu_input("total", np.array(351, np.int32))
    with pytest.raises(tileweld.TileweldError, match="bind memory that fits"):
        session.run_with_iobinding(binding)
