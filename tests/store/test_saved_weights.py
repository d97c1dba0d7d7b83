"""A .twm file stores each weight once, and gives its builds the very bits that they were made with."""

from __future__ import annotations

import os

import fresh
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node as node
from tiny_models import build

import tileweld
from tileweld import TileweldError
from tileweld.ir import arrays, ops, recipes
from tileweld.ir.dtypes import DType
from tileweld.store.saved import SavedSource
from tileweld.targets.cpu.isa import runnable

HERE = runnable()[0].name
ROWS, SIDE = {"x": ["rows", 512]}, 512


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def codes(dtype, low, high, *shape):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def products():
    """Transposed, joined, sliced and scaled weights, one of them listed and not raw."""
    nodes = [
        node("Concat", ["a", "b"], ["joined"], axis=0),
        node("Mul", ["joined", "scale"], ["scaled"]),
        node("Gemm", ["x", "scaled"], ["h"], transB=1),
        node("Split", ["c"], ["c0", "c1"], axis=1, num_outputs=2),
        node("MatMul", ["h", "c0"], ["left"]),
        node("MatMul", ["h", "c1"], ["right"]),
        node("Mul", ["left", "right"], ["y"]),
    ]
    model = build(nodes, ROWS, {"y": ["rows", 300]}, a=normal(200, SIDE), b=normal(312, SIDE), scale=normal(SIDE))
    model.graph.initializer.append(helper.make_tensor("c", TensorProto.FLOAT, (SIDE, 600), normal(SIDE, 600).ravel()))
    return model


def convolutions():
    """Folded scales, Winograd's filters and a plain window."""
    statistics = {name: 1 + normal(72, seed=seed) ** 2 for seed, name in enumerate(["gain", "shift", "mean", "var"])}
    nodes = [
        node("Conv", ["x", "w"], ["c"], pads=[1] * 4),
        node("BatchNormalization", ["c", *statistics], ["n"]),
        node("Conv", ["n", "v"], ["y"], strides=[2, 2]),
    ]
    weights = statistics | {"w": normal(72, 96, 3, 3), "v": normal(100, 72, 3, 3)}
    return build(nodes, {"x": ["rows", 96, 28, 28]}, {"y": ["rows", 100, 13, 13]}, **weights)


def int8():
    nodes = [
        node("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"]),
        node("MatMulInteger", ["q", "w", "zero", "w_zero"], ["sums"]),
        node("Cast", ["sums"], ["y"], to=TensorProto.FLOAT),
    ]
    return build(nodes, ROWS, {"y": ["rows", 500]}, w=codes(np.uint8, 0, 256, SIDE, 500), w_zero=np.uint8(100))


def four_bits():
    product = node("MatMulNBits", ["x", "w", "s", "z"], ["y"], domain="com.microsoft", K=SIDE, N=1000, block_size=32)
    weights = {"w": codes(np.uint8, 0, 256, 1000, 16, 16), "s": normal(16000), "z": codes(np.uint8, 0, 256, 8000)}
    model = build([product], ROWS, {"y": ["rows", 1000]}, **weights)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def int4_tensors():
    nodes = [node("DequantizeLinear", ["w", "s"], ["f"], axis=0, block_size=32), node("MatMul", ["x", "f"], ["y"])]
    model = build(nodes, ROWS, {"y": ["rows", 1000]}, s=normal(16, 1000))
    packed = codes(np.uint8, 0, 256, SIDE * 500).tobytes()
    model.graph.initializer.append(
        TensorProto(name="w", data_type=TensorProto.INT4, dims=(SIDE, 1000), raw_data=packed)
    )
    model.opset_import[0].version = 21
    return model


def feed(model):
    return {"x": normal(3, *(dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim[1:]))}


def bytes_beyond_source_and_code(path):
    container = SavedSource(path).container
    source = [container.index["graph"]["model"], *container.index["graph"]["external"].values()]
    weights = {n for each in container.index["built"]["builds"] for n in each["parts"]["weights.bin"]}
    return container.size(weights.difference(*source))


def without_compiler(monkeypatch):
    monkeypatch.setenv("CC", "/no/such/compiler")
    monkeypatch.setenv("TILEWELD_CACHE_DIR", os.devnull)


@pytest.mark.parametrize(
    ("make", "precision"),
    [(make, "exact") for make in (products, convolutions, int8, four_bits, int4_tensors)]
    + [(products, "bf16"), (products, "int8")],
)
def test_each_weight_is_stored_once_and_comes_back_bit_for_bit(make, precision, tmp_path, monkeypatch):
    source, path = make(), tmp_path / "model.twm"
    model = tileweld.compile(source, precision=precision)
    model.save(path, isa=HERE)
    assert bytes_beyond_source_and_code(path) < 0.05 * source.ByteSize()
    without_compiler(monkeypatch)
    tileweld.load(path).save(tmp_path / "again.twm")
    assert (tmp_path / "again.twm").read_bytes() == path.read_bytes()
    np.testing.assert_array_equal(tileweld.load(path).run(feed(source))[0], model.run(feed(source))[0])


def test_recipes_read_external_data_and_need_neither_onnx_nor_the_passes(tmp_path):
    source, path = convolutions(), tmp_path / "model.twm"
    np.save(tmp_path / "x.npy", x := feed(source)["x"])
    onnx.save(source, tmp_path / "model.onnx", save_as_external_data=True, location="data")
    model = tileweld.compile(tmp_path / "model.onnx")
    model.save(path, isa=HERE)
    assert bytes_beyond_source_and_code(path) < 0.05 * (tmp_path / "data").stat().st_size
    script = f"""
        import os, sys
        os.chdir({str(tmp_path)!r})
        np.save("y.npy", tileweld.load("model.twm").run({{"x": np.load("x.npy")}})[0])
        assert not [name for name in sys.modules if name.startswith(("onnx", "tileweld.passes", "tileweld.frontends"))]
    """
    fresh.run(script, CC="/no/such/compiler", TILEWELD_CACHE_DIR=os.devnull)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), model.run({"x": x})[0])


def plain_product(nodes=(), name="w"):
    return build([*nodes, node("MatMul", ["x", name], ["y"])], ROWS, {"y": ["rows", 64]}, w=normal(SIDE, 64))


def test_a_weight_that_libraries_may_round_differently_is_stored(tmp_path, monkeypatch):
    source, path = plain_product([node("Tanh", ["w"], ["t"])], "t"), tmp_path / "model.twm"
    tileweld.compile(source).save(path, isa=HERE)
    assert bytes_beyond_source_and_code(path) >= normal(SIDE, 64).nbytes
    without_compiler(monkeypatch)
    want = feed(source)["x"].astype(np.float64) @ np.tanh(normal(SIDE, 64))
    np.testing.assert_allclose(tileweld.load(path).run(feed(source))[0], want, atol=1e-4)


@pytest.fixture
def spoil_steps(monkeypatch):
    """From the call on a product is off by an ulp, as if this machine computed it otherwise."""
    true = arrays._exact.__wrapped__
    return lambda: monkeypatch.setattr(arrays._exact, "__wrapped__", lambda *given: np.nextafter(true(*given), 0))


def test_a_recipe_that_gives_other_bits_is_never_used(tmp_path, monkeypatch, spoil_steps):
    source = plain_product([node("Mul", ["w", "w"], ["t"])], "t")
    model = tileweld.compile(source)
    want = model.run(feed(source))[0]
    model.save(tmp_path / "before.twm", isa=HERE)
    spoil_steps()
    model.save(tmp_path / "after.twm", isa=HERE)
    np.testing.assert_array_equal(tileweld.load(tmp_path / "before.twm").run(feed(source))[0], want)  # rebuilt
    without_compiler(monkeypatch)
    np.testing.assert_array_equal(tileweld.load(tmp_path / "after.twm").run(feed(source))[0], want)
    with pytest.raises(TileweldError, match=r"has to be rebuilt from its graph: .*weight does not come out"):
        tileweld.load(tmp_path / "before.twm")


@pytest.mark.parametrize("seed", range(20))
def test_any_chain_of_views_and_steps_is_followed_exactly(seed):
    rng, pieces = np.random.default_rng(seed), {}
    x = normal(70, 66, 64)  # more than one piece
    data = x.tobytes()
    for start in range(0, len(data), recipes.PIECE_BYTES):
        piece = data[start : start + recipes.PIECE_BYTES]
        pieces[recipes.xxh3_128_hexdigest(piece)] = piece
    moves = [
        lambda x: x.transpose(rng.permutation(3)),
        lambda x: x[::-1, rng.integers(5) :],
        lambda x: x[len(x) // 2 :],
        lambda x: arrays.reshaped(x, x.shape[::-1]),
        lambda x: arrays.converted(x, DType.BF16),
        lambda x: arrays.padded(x, rng.integers(3, size=3).tolist()),
        lambda x: arrays.pointwise(ops.MUL, DType.F32, x, normal(x.shape[-1])),
        lambda x: arrays.concatenated(1, x[:, 3:], x[:, :3]),
    ]
    for move in rng.choice(moves, 5):
        x = move(x)
    x = arrays.contiguous(x, np.dtype(np.float64))
    replay = recipes.Replay(lambda checksums: np.frombuffer(b"".join(map(pieces.get, checksums)), np.uint8))
    assert replay.make(recipes.recipe_of(x)).tobytes() == x.tobytes()


def test_reuse_does_not_make_a_recipe_grow_without_bound():
    x = normal(1024)
    for _ in range(200):
        x = arrays.pointwise(ops.MAX, DType.F32, x, x)
    assert len(repr(recipes.recipe_of(x))) < 1 << 20


def test_wrong_bits_do_not_reach_the_cache(tmp_path, monkeypatch, spoil_steps):
    nodes = [node("Mul", ["w", "w"], ["t"]), node("MatMul", ["x", "t"], ["y"])]
    tileweld.compile(build(nodes, ROWS, {"y": ["rows", 2048]}, w=normal(SIDE, 2048))).save(tmp_path / "m.twm", isa=HERE)
    spoil_steps()
    without_compiler(monkeypatch)
    monkeypatch.setenv("TILEWELD_CACHE_DIR", str(tmp_path / "cache"))
    with pytest.raises(TileweldError, match="weight does not come out"):
        tileweld.load(tmp_path / "m.twm")
    assert not list(tmp_path.glob("cache/weights-*"))
