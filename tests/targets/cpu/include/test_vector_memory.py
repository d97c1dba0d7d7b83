"""The loads and stores of `vector.h`. Each runs twice: with a guard page just after its last element, and just
before its first."""

import numpy as np
import pytest
from vector_driver import COMPUTED_AS
from vector_samples import any_bits, assert_same, mixed

from tileweld.ir.dtypes import DType

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def patterns(lanes):
    """The load, the store, the offset of each element that they name, and their other arguments."""
    lane = np.arange(lanes)
    yield "load", "store", lane, {}
    yield None, "stream", lane, {}
    yield "load_one", None, 0 * lane, {}
    yield "load_reversed", None, -lane, {}
    yield "load_three", None, lane[:3], {}
    yield "load_every_other", None, 2 * lane, {}
    for n in range(lanes + 1):
        yield "load_part", "store_part", lane[:n], {"n": n}
    for stride in (1, 2, 7, -3):
        for n in (0, 1, lanes - 1, lanes):
            yield "load_strided", "store_strided", stride * lane[:n], {"n": n, "stride": stride}
    yield "load_strided", None, 0 * lane, {"n": lanes, "stride": 0}
    columns = [("2", 2, 2), ("3", 3, 3), ("4_dense", 4, 4), *(("4", 4, stride) for stride in (4, 5, 16, -7))]
    for name, count, stride in columns:
        offsets = np.arange(count)[:, None] + stride * lane
        yield f"load_columns{name}", f"store_columns{name}", offsets.ravel(), {"stride": stride}


def memory_for(offsets, dtype, rng):
    """An array that just holds the offsets, and the index in it of offset 0."""
    first, end = (int(offsets.min()), int(offsets.max()) + 1) if len(offsets) else (0, 0)
    return any_bits(dtype, end - first, rng), -first


@pytest.mark.parametrize("dtype", COMPUTED_AS, ids=str)
def test_accesses_touch_their_elements_and_no_others(driver, rng, dtype):
    wide = COMPUTED_AS[dtype]
    for load, store, offsets, arguments in patterns(driver.lanes):
        for in_front in (False, True):
            memory, origin = memory_for(offsets, dtype, rng)
            vectors = mixed(wide, max(len(offsets), driver.lanes), rng)
            where = arguments | {"origin": origin, "guard_in_front": in_front}
            if load:
                expected = np.zeros_like(vectors)
                expected[: len(offsets)] = memory[origin + offsets].astype(wide.numpy)
                assert_same(driver.call(f"{load}_{dtype}", memory, vectors, **where)[1], expected)
            if store:
                expected = memory.copy()
                expected[origin + offsets] = vectors[: len(offsets)].astype(dtype.numpy)
                assert_same(driver.call(f"{store}_{dtype}", memory, vectors, **where)[0], expected)


@pytest.mark.parametrize("dtype", COMPUTED_AS, ids=str)
def test_masked_lanes_are_zero_and_untouched(driver, rng, dtype):
    wide, lane = COMPUTED_AS[dtype], np.arange(driver.lanes, dtype=np.int64)
    masks = [lane < 0, lane >= 0, lane > 1, lane < 3, *(any_bits(DType.BOOL, driver.lanes, rng) for _ in range(4))]
    for mask in masks:
        scattered = np.where(mask, rng.integers(-50, 50, driver.lanes), any_bits(DType.I64, driver.lanes, rng))
        for name, offsets in (("load_if", lane), ("gather", scattered)):
            for in_front in (False, True):
                memory, origin = memory_for(offsets[mask], dtype, rng)
                expected = np.zeros(driver.lanes, wide.numpy)
                expected[mask] = memory[origin + offsets[mask]].astype(wide.numpy)
                arrays = memory, np.ones_like(expected), mask, offsets
                assert_same(
                    driver.call(f"{name}_{dtype}", *arrays, origin=origin, guard_in_front=in_front)[1], expected
                )
