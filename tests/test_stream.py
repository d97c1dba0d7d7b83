"""A stream gives what feeding the outputs back gives, as ONNX Runtime computes that."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_sketch import Sketch, by_onnxruntime, normal

import tileweld
from tileweld import TileweldError


def recurrent(batch="batch", own_batch="batch"):
    """A state that keeps its size, and one that grows."""
    g = Sketch()
    x = g.input(normal(2, 3, 8), [batch, "new", 8], "x")
    h = g.input(normal(2, 1, 8), [own_batch, 1, 8], "h")
    seen = g.input(normal(2, 0, 8), [own_batch, "old", 8], "seen")
    g.output("Concat", seen, g.step("Add", x, h), axis=1)
    g.output("ReduceSum", g.outputs[0], [1])
    g.output("Tanh", g.step("Add", h, g.step("ReduceMean", x, [1])))
    return g.model(), {"seen": g.outputs[0], "h": g.outputs[2]}


def fed_back(model, pairs, state, steps):
    names = [output.name for output in model.graph.output]
    for feeds in steps:
        outputs = dict(zip(names, by_onnxruntime(model, feeds | state), strict=True))
        state = {name: outputs[output] for name, output in pairs.items()}
        yield [outputs[name] for name in names if name not in pairs.values()], state


def follow(stream, model, pairs, state, steps):
    for feeds, (outputs, after) in zip(steps, fed_back(model, pairs, state, steps), strict=True):
        for got, expected in zip(stream.run(feeds), outputs, strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4, strict=True)
        held = stream.state
        assert held.keys() == after.keys()
        for name, expected in after.items():
            np.testing.assert_allclose(held[name], expected, rtol=1e-4, atol=1e-5, strict=True)


STEPS = [{"x": normal(2, rows, 8, seed=seed)} for seed, rows in enumerate([3, 1, 1, 70, 1, 200])]
ZEROS = {"h": np.zeros((2, 1, 8), np.float32), "seen": np.zeros((2, 0, 8), np.float32)}
MODEL, PAIRS = recurrent()


@pytest.mark.parametrize("target", ["cpu", "Ascend910B1"])
def test_a_stream_starts_from_zeros_and_empty(target):
    stream = tileweld.compile(MODEL, state=PAIRS, target=target).stream()
    assert [x.name for x in stream.inputs] == ["x"] and len(stream.outputs) == 1
    follow(stream, MODEL, PAIRS, ZEROS, STEPS[: None if target == "cpu" else 3])


def test_a_batch_without_a_name_is_that_of_the_feeds():
    model, pairs = recurrent(None, None)
    follow(tileweld.compile(model, state=pairs).stream(), model, pairs, ZEROS, STEPS[:2])


def test_a_stream_starts_from_feeds_which_it_leaves_alone():
    start = {"seen": normal(2, 5, 8)}
    follow(tileweld.compile(MODEL, state=PAIRS).stream(start), MODEL, PAIRS, ZEROS | start, STEPS)
    np.testing.assert_array_equal(start["seen"], normal(2, 5, 8))


def test_run_still_takes_and_gives_the_state():
    feeds = {"x": normal(2, 3, 8), "h": normal(2, 1, 8), "seen": normal(2, 4, 8)}
    outputs = tileweld.compile(MODEL, state=PAIRS).run(feeds)
    for got, expected in zip(outputs, by_onnxruntime(MODEL, feeds), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5, strict=True)
    np.testing.assert_array_equal(feeds["h"], normal(2, 1, 8))


def test_streams_run_side_by_side():
    model = tileweld.compile(MODEL, state=PAIRS)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda first: follow(model.stream(), MODEL, PAIRS, ZEROS, STEPS[first:]), range(3)))


def test_state_survives_saving_and_pickling(tmp_path):
    model = tileweld.compile(MODEL, state=PAIRS)
    model.save(tmp_path / "m.twm", isa=model._dispatcher.backend.isa.name)
    for other in tileweld.load(tmp_path / "m.twm"), pickle.loads(pickle.dumps(model)):
        follow(other.stream(), MODEL, PAIRS, ZEROS, STEPS[:3])


def test_a_failed_run_leaves_the_state():
    stream = tileweld.compile(MODEL, state=PAIRS).stream()
    stream.run(STEPS[0])
    before = stream.state
    for feeds, message in ({"x": normal(3, 1, 8)}, "3"), (STEPS[1] | {"h": before["h"]}, "keeps 'h' itself"):
        with pytest.raises(TileweldError, match=message):
            stream.run(feeds)
    follow(stream, MODEL, PAIRS, before, STEPS[1:3])


def test_mistakes_are_named():
    for state, message in (
        ({"hh": PAIRS["h"]}, "no input named 'hh'"),
        ({"h": "nothing"}, "no output named 'nothing'"),
        (["h"], "state must be a dict"),
    ):
        with pytest.raises(TileweldError, match=message):
            tileweld.compile(MODEL, state=state)
    with pytest.raises(TileweldError, match="has no state"):
        tileweld.compile(MODEL).stream()
    with pytest.raises(TileweldError, match="no state input named 'x'"):
        tileweld.compile(MODEL, state=PAIRS).stream(STEPS[0])
    g = Sketch()
    g.output("Transpose", g.input(normal(2, 3)))
    with pytest.raises(TileweldError, match=r"is float32\[3, 2\], so it cannot replace the input 'x0'"):
        tileweld.compile(g.model(), state={"x0": g.outputs[0]})
