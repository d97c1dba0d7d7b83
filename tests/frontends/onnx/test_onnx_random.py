"""Random ops. Seeded draws are compared with their distributions."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto, helper
from onnx_sketch import Sketch

import tileweld
from tileweld.frontends.compose.random import threefry
from tileweld.frontends.compose.tensor import Tensor
from tileweld.ir.build.builder import Builder

COUNT = 100_000


def _assert_uniform(x) -> None:
    """Kolmogorov's test at a level of 0.001, and no correlation between neighbours."""
    x = x.reshape(-1).astype(np.float64)
    assert abs(np.sort(x) - (np.arange(x.size) + 0.5) / x.size).max() < 1.95 / math.sqrt(x.size)
    _assert_unrelated(x[1:], x[:-1])


def _assert_unrelated(x, y) -> None:
    assert abs(np.corrcoef(x.reshape(-1), y.reshape(-1))[0, 1]) < 4 / math.sqrt(x.size)


def _assert_share(hits, chance) -> None:
    assert abs(hits.mean() - chance) <= 4 * math.sqrt(chance * (1 - chance) / hits.size)


def test_the_generator_gives_the_known_answers_of_random123() -> None:
    b = Builder()
    for counter, key, want in (
        ((0, 0), (0, 0), (0x9D1C5EC6, 0x8BD50731)),
        ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xBA3E4725, 0xF27D669E)),
    ):
        words = threefry(*(Tensor(b, b.constant(x)) for x in (np.uint32(key), np.uint32(counter).view(np.int64))))
        assert tuple(b.constant_value(word.node).item() for word in words) == want


def test_seeded_draws_follow_their_distributions_and_repeat_for_each_load() -> None:
    s = Sketch()
    x = s.input(np.full(COUNT, 0.3, np.float32), ["n"])
    s.output("RandomUniformLike", x, low=-2.0, high=6.0, seed=1.0)
    s.output("RandomUniformLike", x, low=-2.0, high=6.0, seed=1.0)
    s.output("RandomUniformLike", x, dtype=TensorProto.FLOAT16, seed=1.0)
    s.output("RandomNormalLike", x, mean=3.0, scale=2.0, seed=2.0)
    s.output("RandomNormal", shape=[COUNT], dtype=TensorProto.DOUBLE, seed=0.5)
    s.output("Bernoulli", x, dtype=TensorProto.BOOL, seed=0.0)
    s.output("Multinomial", [[-np.inf, 900, 900 + math.log(3), -np.inf]], sample_size=COUNT, seed=3.0)
    training = s.input(np.array(True))
    s.output("Dropout", x, 0.25, training, seed=7, count=2)
    model = tileweld.compile(s.model(), strict=True, threads=1)
    wide, twin, halves, scaled, double, coins, classes, dropped, kept = first = model.run(s.feeds)
    _assert_uniform((wide + 2) / 8)
    _assert_unrelated(wide, twin)
    assert (halves.dtype, double.dtype, classes.dtype) == (np.float16, np.float64, np.int32)
    assert 0 <= halves.min() < 0.001 and 0.999 < halves.max() < 1
    for standard in (scaled - 3) / 2, double:
        _assert_uniform(np.vectorize(math.erf)(standard / math.sqrt(2)) / 2 + 0.5)
    _assert_share(coins, 0.3)
    for number, chance in enumerate([0, 0.25, 0.75, 0]):
        _assert_share(classes == number, chance)
    _assert_share(kept, 0.75)
    np.testing.assert_allclose(dropped, kept * 0.4, 1e-6)

    second = model.run(s.feeds | {training: np.array(False)})
    _assert_unrelated(wide, second[0])
    assert second[-1].all() and (second[-2] == s.feeds[x]).all()
    for again, before in zip(tileweld.compile(s.model(), threads=3).run(s.feeds), first, strict=True):
        np.testing.assert_array_equal(again, before)


def test_without_a_seed_each_load_run_and_iteration_draws_anew() -> None:
    def port(name, kind):
        return helper.make_tensor_value_info(name, kind, [])

    draw = helper.make_node("RandomUniform", [], ["drawn"], shape=[8])
    going = port("going", TensorProto.BOOL)
    outputs = [going, helper.make_tensor_value_info("drawn", TensorProto.FLOAT, [8])]
    s = Sketch()
    s.output("Loop", 3, True, body=helper.make_graph([draw], "body", [port("turn", TensorProto.INT64), going], outputs))
    model = tileweld.compile(s.model(), strict=True)
    rows = np.concatenate([model.run({})[0], model.run({})[0], s.run()[0]])
    assert len(np.unique(rows, axis=0)) == 9
