"""Compiled models under awkward input, bad input and load."""

from __future__ import annotations

import ctypes
import mmap
from concurrent.futures import ThreadPoolExecutor

import fresh
import numpy as np
import pytest
from onnx.helper import make_node as node
from tiny_models import WEIGHTS, build, check, control, feeds, lookup, numbers

import tileweld
from tileweld import TileweldError

LARGE = 50_000  # rows enough to wake the workers


def test_inputs_are_not_modified_and_may_be_one_array() -> None:
    model = tileweld.compile(build([node("Relu", ["pixels"], ["t"]), node("Add", ["t", "offset"], ["result"])]))
    for rows in 5, LARGE:
        x = numbers(rows, 8)
        check(model, {"pixels": x, "offset": x}, np.maximum(x, 0) + x)
        assert np.array_equal(x, numbers(rows, 8))


def test_an_output_that_is_an_input_or_a_constant_is_a_copy() -> None:
    nodes = [node("Identity", ["x"], ["same"]), node("Identity", ["w"], ["constant"])]
    model = tileweld.compile(build(nodes, {"x": ["n"]}, {"same": ["n"], "constant": [8, 8]}, w=WEIGHTS))
    x = numbers(9)
    for output in model.run({"x": x}):
        output[...] = 100
    check(model, {"x": x}, numbers(9), WEIGHTS)


def test_an_input_may_end_at_a_guard_page() -> None:
    nodes = [node("Relu", ["x"], ["relu"]), node("ReduceSum", ["x"], ["sum"])]
    model = tileweld.compile(build(nodes, {"x": ["n"]}, {"relu": ["n"], "sum": [1]}))
    readable, guard = np.split(np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.float32), 2)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    for length in [*range(1, 68), 127, 128, 129, 255, 257]:
        x = readable[-length:]
        x[:] = numbers(length)
        check(model, {"x": x}, np.maximum(x, 0), x.sum(keepdims=True))


def test_names_that_look_like_c() -> None:
    a, b, t, w, y, rows = "*/ int x; /*", '"; int x; //', "t\n#error t\n", "w\\", "%s {y} */", "*/ rows /*"
    nodes = [node("Sub", [a, b], [t], name=a), node("MatMul", [t, w], [y], name=t)]
    model = tileweld.compile(build(nodes, {a: [rows, 8], b: [rows, 8]}, {y: [rows, 8]}, **{w: WEIGHTS}))
    x, offset = feeds().values()
    check(model, {a: x, b: offset}, (x - offset) @ WEIGHTS)
    assert [info.name for info in (*model.inputs, *model.outputs)] == [a, b, y]


def test_an_index_out_of_range() -> None:
    model = tileweld.compile(lookup())
    for count in 2, LARGE:
        with pytest.raises(TileweldError, match="Gather"):
            model.run({"tokens": np.r_[np.ones(count - 1, np.int64), 8]})
        check(model, {"tokens": np.array([7, -8])}, WEIGHTS[[7, -8]])


def test_a_reshape_that_does_not_divide() -> None:
    model = tileweld.compile(build([node("Reshape", ["x", "to"], ["result"])], {"x": ["n"]}, to=np.array([-1, 8])))
    with pytest.raises(TileweldError, match="Reshape"):
        model.run({"x": numbers(27)})
    check(model, {"x": numbers(24)}, numbers(24).reshape(3, 8))


def test_an_output_of_terabytes() -> None:
    nodes = [node("Add", ["a", "b"], ["result"])]
    model = tileweld.compile(build(nodes, {"a": ["m", 1], "b": [1, "n"]}, {"result": ["m", "n"]}))
    good, bad = ({"a": numbers(n, 1), "b": numbers(1, n)} for n in (5, 1 << 21))
    with pytest.raises(TileweldError, match="not enough memory"):
        model.run(bad)
    check(model, good, good["a"] + good["b"])


def test_eight_threads_at_different_sizes() -> None:
    model = tileweld.compile(control(), threads=2)

    def work(thread: int) -> None:
        for turn in range(50):
            check(model, feeds(1 + 3**thread * (1 + turn % 7), seed=100 * thread + turn))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_threads_may_compile_one_model_at_once() -> None:
    proto = control(weights=WEIGHTS + 3)
    with ThreadPoolExecutor(4) as pool:
        for model in pool.map(tileweld.compile, [proto] * 4):
            check(model, feeds(), (feeds()["pixels"] - feeds()["offset"]) @ (WEIGHTS + 3))


def test_a_forked_child_runs_and_compiles() -> None:
    fresh.run(f"""
        import multiprocessing
        from tiny_models import WEIGHTS, answer, check, control, feeds
        model = tileweld.compile(control(), threads=2)
        check(model, feeds({LARGE}))
        def child():
            check(model, feeds({LARGE}, seed=1))
            check(tileweld.compile(control(weights=WEIGHTS + 4)), feeds(), answer(feeds(), WEIGHTS + 4))
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(200)
        assert process.exitcode == 0
        check(model, feeds({LARGE}, seed=2))
    """)
