"""The emulation header refuses what a device would, and the row helpers keep within its limits at any shape."""

import ctypes
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from exported import COMPILER

from tileweld.ir import ops
from tileweld.targets.ascend.ascendc.kernels import EMULATION, SUPPORT_HEADERS

PROBES = Path(__file__).with_name("ascendc_probes.cpp")
COMMAND = [*COMPILER, f"-I{EMULATION}", f"-I{SUPPORT_HEADERS[0].parent}"]


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    """Runs a function of ascendc_probes.cpp on arrays and numbers, and gives the emulation's complaint."""
    path = tmp_path_factory.mktemp("probes") / "probes.so"
    subprocess.run([*COMMAND, "-shared", "-fPIC", PROBES, "-o", path], check=True)
    library = ctypes.CDLL(str(path))
    library.run.restype = ctypes.c_char_p

    def run(name, x, y, *numbers):
        words = [word for a in (x, y) for word in (ctypes.c_void_p(a.ctypes.data), ctypes.c_int64(a.nbytes))]
        return (library.run(getattr(library, name), *words, (ctypes.c_int64 * 4)(*numbers)) or b"").decode()

    return run


MISUSES = [
    "Abs on core 0: an address must be a multiple of 32",
    "Abs on core 0: the bytes from this address lie outside the buffer",
    "InitBuffer on core 0: the buffers overflow",
    "blockCount must be from 1 to 4095 (found 4096)",
    "blockLen must be from 1 to 2097151 (found 0)",
    "lie outside the global tensor",
    "padding is at most 32 bytes a side",
    "repeats must be from 1 to 255 (found 256)",
    "the mask must be from 1 to a repeat's elements (found 65)",
    "a multiple of 256 bytes (found 8)",
    "int32 takes only EQ",
    "8 KiB of the unified buffer must be left free",
    "Cast on core 0: the result overlaps an operand",
    "must name a rounding",
    "Brcb on core 0: the result overlaps an operand",
    "the id must come from the TPipe",
    "nothing has set the flag",
    "the flag is set already",
    "nothing waits for this id",
    "the kernel's type must be KERNEL_TYPE_MIX_AIV_1_0",
    "every core must reach it",
    "must wait for V_S first",
    "its repeats wrap at 256",
]


@pytest.mark.parametrize("case", range(len(MISUSES)))
def test_a_broken_limit_is_refused(probe, case):
    assert MISUSES[case] in probe("misuse", np.zeros(64, np.float32), np.zeros(64, np.float32), case)


def test_a_wrong_type_does_not_compile():
    calls = {
        "Add(T<int64_t>(), T<int64_t>(), T<int64_t>(), 8)": "Add does not take this type",
        "Exp(T<bfloat16_t>(), T<bfloat16_t>(), 8)": "Exp does not take this type",
        "Div(T<int32_t>(), T<int32_t>(), T<int32_t>(), 8)": "Div does not take this type",
        "And(T<int32_t>(), T<int32_t>(), T<int32_t>(), 8)": "And does not take this type",
        "Duplicate(T<uint8_t>(), uint8_t(), 32)": "Duplicate does not take this type",
        "Cast(T<float>(), T<int8_t>(), RoundMode::CAST_NONE, 8)": "Cast does not convert",
        "PipeBarrier<PIPE_S>()": "a hardware error",
        "tw::Converted<float>(1u)": "no cast between floats and unsigned integers",
    }
    head = '#include "tileweld_scalars.h"\nusing namespace AscendC; template <typename X> using T = LocalTensor<X>;'
    source = f"{head} void f() {{ {'; '.join(calls)}; }}"
    result = subprocess.run([*COMMAND, "-fsyntax-only", "-xc++", "-"], input=source, capture_output=True, text=True)
    assert [message for message in calls.values() if message not in result.stderr] == []


def test_gaps_count_bytes_in_global_memory_and_blocks_in_the_buffer_and_the_rest_is_poison(probe):
    x, y = np.arange(64, dtype=np.float32), np.zeros(32, np.float32)
    assert not probe("gaps", x, y)
    expected = np.full(32, np.nan, np.float32)
    expected[:3], expected[16:19] = x[:3], x[5:8]
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_types_round_as_numpy_does(probe, dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32)
    with np.errstate(all="ignore"):
        x = np.concatenate([every, every[:-1] / 2 + every[1:] / 2, every * np.float32(1.003)])
        y = np.zeros_like(x)
        assert not probe("round_trip", x, y, x.size, dtype is np.float16)
        np.testing.assert_array_equal(y, x.astype(dtype).astype(np.float32))


# More rows than a copy or a repeat takes, and a pitch beyond a repeat's stride.
@pytest.mark.parametrize("shape", [(1, 1), (3, 64), (7, 65), (300, 70), (4100, 3), (40, 2051), (2, 20000)])
def test_rows_of_any_shape(probe, shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    y = np.zeros(x.size + sum(shape), np.float32)
    assert not probe("statistics", x, y, *shape)
    shifted = x - x.max(1, keepdims=True)
    expected = np.concatenate([shifted.ravel(), x.sum(1, np.float64), x.min(0)])
    np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("op", range(5))
def test_scalar_arithmetic_means_what_the_ops_say(probe, op):
    edges = [-(2**31), -33, -7, -2, -1, 0, 1, 2, 3, 31, 32, 2**31 - 1]
    a, b = (side.ravel().astype(np.int32) for side in np.meshgrid(edges, edges))
    y = np.zeros_like(a)
    assert not probe("scalars", np.stack([a, b]), y, a.size, op)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(y, (ops.DIV, ops.REM, ops.SHL, ops.SHR, ops.POW)[op].reference(a, b))
