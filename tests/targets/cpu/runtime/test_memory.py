"""Outputs belong to the caller; their memory is recycled, within a bound."""

from __future__ import annotations

import fresh
import handmade
import numpy as np
import pytest

from tileweld import Model, TileweldError

MB = 1 << 20


@pytest.fixture(scope="module")
def filler() -> Model:
    return handmade.filler(3).model()


def fill(model: Model, size: int, value: int = 1, arena: int = 0) -> list[np.ndarray]:
    return model.run({"ask": np.array([size, arena, value])})


@pytest.mark.parametrize("size", [0, 1, 100, 16 << 10, 200_000, MB - 1, MB, 5 * MB + 3])
def test_outputs_are_aligned_writable_and_never_overwritten(filler: Model, size: int) -> None:
    views = [fill(filler, size, value)[1][:] for value in range(6)]  # a view alone must keep the memory
    for value, view in enumerate(views):
        assert view.shape == (size,)
        assert view.flags.writeable
        assert view.flags.c_contiguous
        assert view.ctypes.data % 64 == 0
        assert (view == value + 1).all()


def test_outputs_outlive_their_model() -> None:
    outputs = fill(handmade.filler(3).model(), 2 * MB, 4)
    assert (outputs[2] == 6).all()


def test_the_block_freed_last_is_reused_first(filler: Model) -> None:
    first, second, third = fill(filler, 3 * MB)
    address = second.ctypes.data
    del first, third
    del second
    assert fill(filler, 3 * MB)[0].ctypes.data == address


@pytest.mark.parametrize("size", [72 << 10, 7 * MB])
def test_equal_outputs_start_at_different_cache_sets(filler: Model, size: int) -> None:
    assert len({output.ctypes.data % 4096 for output in fill(filler, size)}) == 3


def test_a_fault_fills_in_its_details_and_leaves_the_model_working(filler: Model) -> None:
    with pytest.raises(TileweldError, match=r"^the value -3 is below 0 \{in braces\}$"):
        fill(filler, MB, -3, arena=MB)
    assert (fill(filler, MB, 3)[0] == 3).all()


@pytest.mark.parametrize("ask", [[2**42, 0, 1], [1, 2**42, 1], [2**63 - 1, 0, 1], [1, -(2**60), 1]])
def test_too_much_memory_is_an_error(filler: Model, ask: list[int]) -> None:
    with pytest.raises(TileweldError, match="not enough memory"):
        filler.run({"ask": ask})
    assert (fill(filler, 10, 3, arena=10)[0] == 3).all()


def test_a_steady_loop_has_no_page_faults() -> None:
    fresh.run("""
        import resource
        for outputs, size in (3, 16 << 20), (2, 32 << 20), (1, 100 << 20), (60, 200_000):
            model, feeds = handmade.filler(outputs).model(), {"ask": np.array([size, 4 << 20, 1])}
            for turn in range(6):
                if turn == 3:
                    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
                held = model.run(feeds)
            faults = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before
            assert faults < 8, (size, faults)  # the interpreter may have a few; one fresh block has more
    """)


def test_memory_is_bounded_and_comes_back() -> None:
    fresh.run("""
        import contextlib
        from fresh import resident_mb
        model = handmade.filler(1).model()
        def fill(size, arena=0, value=1):
            return model.run({"ask": np.array([size, arena, value])})
        fill(1)
        start = resident_mb()

        hoard = [fill(4 << 20) for _ in range(64)]
        del hoard
        assert resident_mb() - start < 64

        for size in range(1, 8 << 20, 40_000):
            fill(size, size)
            with contextlib.suppress(tileweld.TileweldError):
                fill(size, value=-1)
        assert resident_mb() - start < 100

        fill(1, arena=256 << 20)
        for _ in range(100):
            fill(1, arena=1000)
        assert resident_mb() - start < 100

        fill(200 << 20)
        del model
        assert resident_mb() - start < 64
    """)


def test_calls_and_models_leak_nothing() -> None:
    fresh.run("""
        import sys
        from fresh import resident_mb
        origin = handmade.identity(np.float32, "n", 2)
        model, x, marks = origin.model(), np.zeros((3, 2), np.float32), []
        for count in 2_000, 50_000:
            for _ in range(count):
                model.run({"x": x})
            for _ in range(count // 100):
                origin.model().run({"x": x[::-1]})
            marks.append((resident_mb(), sys.getrefcount(x), sys.getrefcount(x.dtype)))
        assert marks[1][0] - marks[0][0] < 1 and marks[1][1:] == marks[0][1:], marks
        del model
        assert "model.so" not in open("/proc/self/maps").read()
    """)
