"""Attention takes its rows in steps, with a running softmax. The oracles are ONNX Runtime and PyTorch."""

import dataclasses

import numpy as np
import pytest
import torch
from onnx_sketch import Sketch, by_onnxruntime, normal

import tileweld
from tileweld.inspection import describe
from tileweld.model import dispatcher_of
from tileweld.schedule import schedules, steps
from tileweld.targets.ascend.chips import CHIPS

LOWEST = np.finfo(np.float32).min
SMALL_CHIP = dataclasses.replace(CHIPS["Ascend910B1"], ub_bytes=49152, cube_cores=2)  # its steps are of 128
pytestmark = pytest.mark.usefixtures("only_running")
TARGETS = pytest.mark.parametrize("target", ["cpu", SMALL_CHIP], ids=["cpu", "ascend"])
LONG = 2100


def operands(queries, keys, dtype=np.float32):
    shapes = (1, 2, queries, 24), (1, 2, keys, 24), (1, 2, keys, 20)
    return {f"x{n}": normal(*shape, seed=n, dtype=dtype) for n, shape in enumerate(shapes)}


def inputs(s, dtype=np.float32):
    return [
        s.input(x, ["b", 2, side, x.shape[3]]) for x, side in zip(operands(1, 1, dtype).values(), "nmm", strict=True)
    ]


def written_out(guarded=False, shows_weights=False, dtype=np.float32):
    s = Sketch()
    (q, k, v), mask = inputs(s, dtype), s.input(np.zeros((1, 1), dtype), ["n", "m"], "mask")
    weights = s.step("Softmax", s.step("Add", s.step("MatMul", q, s.step("Transpose", k, perm=[0, 1, 3, 2])), mask))
    if guarded:
        weights = s.step("Where", s.step("IsNaN", weights), np.float32(0), weights)
    s.output("MatMul", weights, v)
    s.outputs += [weights] * shows_weights
    return s.model()


def runs_in_steps(model, feeds):
    kernels = describe(dispatcher_of(model), feeds).kernels
    return any(schedule.is_chosen and schedule.name == "running" for kernel in kernels for schedule in kernel.schedules)


def agrees(proto, model, feeds, **tolerances):
    for got, want in zip(model.run(feeds), by_onnxruntime(proto, feeds), strict=True):
        np.testing.assert_allclose(got, want, **{"atol": 2e-5, "rtol": 2e-5} | tolerances, strict=True)


@TARGETS
@pytest.mark.parametrize("guarded", [False, True])
def test_rows_that_hide_whole_steps_or_hold_special_numbers(target, guarded):
    proto = written_out(guarded)
    feeds = operands(9, LONG) | {"mask": (mask := np.zeros((9, LONG), np.float32))}
    mask[0], mask[1], mask[2, :-3], mask[3, :-3], mask[4, 3:] = -np.inf, LOWEST, -np.inf, LOWEST, -np.inf
    mask[5, 700], mask[6, 700], mask[7], mask[8] = np.nan, np.inf, np.arange(LONG) / 8, -np.arange(LONG) / 8
    feeds["x2"][0, 1, 2000, 3] = 1 if guarded else np.nan  # the guard's zeros replace the product
    model = tileweld.compile(proto, target=target, strict=True)
    agrees(proto, model, feeds, atol=2e-4)
    assert runs_in_steps(model, feeds)
    for queries, keys in (1, 1), (7, 512), (50, 513), (37, 300), (200, 129), (3, 1100), (2, 0), (0, 600):
        agrees(proto, model, operands(queries, keys) | {"mask": normal(queries, keys)})


@TARGETS
def test_values_whose_sum_would_overflow(target):
    proto, feeds = written_out(), operands(3, LONG) | {"mask": np.zeros((3, LONG), np.float32)}
    feeds["x0"][:], feeds["x2"][:] = 0, [3e38, -1e38, 1e-33, 1] * 5
    model = tileweld.compile(proto, target=target)
    np.testing.assert_allclose(model.run(feeds)[0], feeds["x2"][:, :, :3], rtol=1e-4)
    assert runs_in_steps(model, feeds)


@TARGETS
def test_float16(target):
    feeds = operands(5, LONG, np.float16) | {"mask": normal(5, LONG, dtype=np.float16)}
    feeds["x0"] /= 4
    model = tileweld.compile(written_out(dtype=np.float16), target=target)
    (want,) = by_onnxruntime(written_out(), {name: x.astype(np.float32) for name, x in feeds.items()})
    np.testing.assert_allclose(model.run(feeds)[0], want, atol=1e-3)
    assert runs_in_steps(model, feeds)


def test_weights_that_are_a_result_keep_whole_rows():
    proto, feeds = written_out(shows_weights=True), operands(5, 1100) | {"mask": normal(5, 1100)}
    agrees(proto, model := tileweld.compile(proto), feeds)
    assert not runs_in_steps(model, feeds)


@TARGETS
def test_keys_past_a_causal_mask_are_not_read(target):
    s = Sketch(opset=23)
    s.output("Attention", *inputs(s), is_causal=1)
    model = tileweld.compile(s.model(), target=target)
    for queries, keys in (1, 1), (700, 700), (650, 130), (70, LONG):
        feeds = operands(queries, keys)
        want = torch.nn.functional.scaled_dot_product_attention(*map(torch.from_numpy, feeds.values()), is_causal=True)
        feeds["x2"][:, :, 1000:] = np.nan
        np.testing.assert_allclose(model.run(feeds)[0], want, atol=5e-6)


@pytest.mark.parametrize("fill", [LOWEST, -np.inf])
def test_keys_that_a_mask_hides_to_the_end_are_not_read_unless_a_row_sees_nothing(fill):
    proto, feeds, visible = written_out(guarded=True), operands(400, 1100), np.tri(400, 1100, 300, dtype=bool)
    model = tileweld.compile(proto)
    feeds["mask"] = np.where(visible, normal(400, 1100), np.float32(fill))
    (want,) = by_onnxruntime(proto, feeds)
    spoilt = feeds["x2"].copy()
    spoilt[:, :, 768:] = np.nan
    np.testing.assert_allclose(model.run(feeds | {"x2": spoilt})[0], want, atol=2e-5)
    feeds["mask"][[0, 250, 399]], feeds["mask"][251, 5], feeds["mask"][398, :600] = fill, np.nan, -1e32
    agrees(proto, model, feeds)
    feeds["mask"][:] = fill
    agrees(proto, model, feeds)


@pytest.mark.parametrize("reach", [-5, 0, 40])
@pytest.mark.parametrize("kind", ["added", "visible", "hidden", "nearly"])
def test_a_constant_mask_is_causal_only_if_every_element_says_so(kind, reach):
    s, feeds, visible = Sketch(), operands(600, 700), np.tri(600, 700, reach, dtype=bool)
    visible[300, 650] = kind == "nearly"
    q, k, v = map(s.input, feeds.values())
    scores = s.step("MatMul", q, s.step("Transpose", k, perm=[0, 1, 3, 2]))
    if kind == "added":
        scores = s.step("Add", scores, np.where(visible, 0, -np.inf).astype(np.float32))
    else:
        scores = s.step("Where", *((~visible, -np.inf, scores) if kind == "hidden" else (visible, scores, -np.inf)))
    s.output("MatMul", s.step("Softmax", scores), v)
    agrees(s.model(), model := tileweld.compile(s.model()), feeds)
    feeds["x2"][:, :, 699] = np.nan  # no row sees it, and a tile reads it only if one sees 650
    assert np.isnan(model.run(feeds)[0][:, :, 300]).all() == (kind == "nearly")


@pytest.mark.parametrize(("precision", "tolerance"), [("exact", 5e-6), ("bf16", 0.03)])
def test_grouped_heads_in_a_saved_model(precision, tolerance, tmp_path):
    s = Sketch(opset=23)
    arrays = [normal(2, heads, 1030, 32, seed=n) for n, heads in enumerate((4, 2, 2))]
    s.outputs.append(s.step("Neg", s.step("Attention", *map(s.input, arrays), is_causal=1)))
    tileweld.compile(s.model(), precision=precision).save(tmp_path / "attention.twm")
    (got,) = tileweld.load(tmp_path / "attention.twm").run(s.feeds)
    tensors = map(torch.from_numpy, arrays)
    want = torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=True, enable_gqa=True)
    np.testing.assert_allclose(got, -want, atol=tolerance)


def test_results_do_not_depend_on_tiles():
    s = Sketch(opset=23)
    s.output("Attention", *inputs(s), is_causal=1)
    feeds, models = operands(1300, 1300), [tileweld.compile(s.model(), threads=n) for n in (1, 2)]
    (want,) = models[0].run(feeds)
    np.testing.assert_array_equal(models[1].run(feeds)[0], want)
    for count in 67, 530:
        np.testing.assert_array_equal(models[1].run(feeds | {"x0": feeds["x0"][:, :, :count]})[0], want[:, :, :count])


@pytest.mark.parametrize("causal", [False, True])
def test_pytorch_trains_through_it(causal, monkeypatch):
    def loss(q, k, v, mask):
        y = torch.nn.functional.scaled_dot_product_attention(q, k, v, None if causal else mask, is_causal=causal)
        return y.square().sum()

    found = []
    monkeypatch.setattr(schedules, "in_steps", lambda *x: found.append(steps.in_steps(*x)) or found[-1])
    arrays = [torch.from_numpy(normal(1, 2, 1100, 24, seed=n)).requires_grad_() for n in range(3)]
    mask = torch.from_numpy(normal(1100, 1100) > 0)
    mask[3], mask[4, :1050] = False, False
    got, want = (f(*arrays, mask) for f in (torch.compile(loss, backend="tileweld"), loss))
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(torch.autograd.grad(got, arrays), torch.autograd.grad(want, arrays), atol=1e-4, rtol=0)
    assert [each[1].last is not None for each in found if each] == [causal]
