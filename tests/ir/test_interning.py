"""Equal sizes and buffers are one object, however they come about, and none outlives its use."""

import copy
import gc
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tileweld.ir import interning, values
from tileweld.ir.dtypes import DType
from tileweld.ir.sizes import Axis, Measured, Symbol, bounded, maximum, total
from tileweld.ir.values import Buffer, Role


def test_copies_and_pickles_are_the_original():
    n = Symbol("n", 1, 99)
    size = Axis("i", n // 3) * Measured(2) + maximum(n, 7) + bounded(total(Symbol(f"m{i}") for i in range(20)))
    buffer = Buffer("t1", DType.F32, size, Role.TEMPORARY)
    for item in size, buffer:
        assert pickle.loads(pickle.dumps(item)) is copy.deepcopy(item) is item
    assert replace(replace(buffer, name="t2"), name="t1") is buffer


def test_literals_keep_the_sign_of_zero_and_nan_is_nan():
    assert values.literal(DType.F32, 0.0) is not values.literal(DType.F32, -0.0)
    assert values.literal(DType.F32, float("nan")) is values.literal(DType.F32, float("nan"))


def test_threads_that_race_get_one_object():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            first, *others = pool.map(lambda _: [Axis("raced", Symbol("n") + i) for i in range(2000)], range(4))
    finally:
        sys.setswitchinterval(usual)
    assert all(a is b for other in others for a, b in zip(first, other, strict=True))


def test_what_is_not_in_use_is_freed_and_what_is_stays_the_same():
    kept, dropped = Symbol("kept"), weakref.ref(Symbol("dropped"))
    interning.interned.cache_clear()
    gc.collect()
    assert dropped() is None and Symbol("kept") is kept
