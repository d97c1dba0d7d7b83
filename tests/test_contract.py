"""The matmul routines against NumPy in float64, on every ISA that this CPU runs."""

import ctypes
import functools
import itertools
import math
import mmap
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tileweld.targets import cpu
from tileweld.targets.cpu.contract import RegisterTile, contract_unit, pack, packed_elements, register_tile
from tileweld.targets.cpu.isa import ISAS, runnable

COMPILER = shlex.split(os.environ.get("CC", "cc"))
FLAGS = ["-O2", "-ffp-contract=fast", "-fno-math-errno", "-Wno-psabi", f"-I{Path(cpu.__file__).parent / 'include'}"]
UNTOUCHED = np.float32(-12345)

ROWS = [0, 1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 16, 24, 25, 37]
DEPTHS = [0, 1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 255, 256, 257, 511, 512, 513, 1025]


class Fenced:
    """Memory between two pages that fault when touched."""

    def __init__(self, size=4 << 20):
        memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
        for page in (memory[: mmap.PAGESIZE], memory[-mmap.PAGESIZE :]):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), ctypes.c_size_t(len(page)), 0) == 0
        self.bytes = memory[mmap.PAGESIZE : -mmap.PAGESIZE]

    def place(self, values, strides, *, at_end):
        """A copy of `values` against one of the fences. The gaps between its elements hold NaN."""
        memory = self.bytes.view(values.dtype)
        reaches = [(size - 1) * stride for size, stride in zip(values.shape, strides, strict=True)]
        span = sum(map(abs, reaches)) + 1 if values.size else 0
        memory = memory[len(memory) - span :] if at_end else memory[:span]
        memory[:] = np.nan
        first = -sum(reach for reach in reaches if reach < 0) if values.size else 0
        view = np.lib.stride_tricks.as_strided(memory[first:], values.shape, [s * values.itemsize for s in strides])
        view[...] = values
        return view


class Routines:
    def __init__(self, isa, folder):
        (folder / "unit.c").write_text(contract_unit(isa))
        command = [
            *COMPILER,
            *FLAGS,
            *isa.flags,
            "-Wall",
            "-Wextra",
            "-Werror",
            "-shared",
            "-fPIC",
            "unit.c",
            "-o",
            "u.so",
        ]
        subprocess.run(command, cwd=folder, check=True)
        self.isa, self.library = isa, ctypes.CDLL(str(folder / "u.so"))
        self.a, self.b, self.c = Fenced(), Fenced(), Fenced()

    def multiply(self, layout, a, b, *, at_end=True):
        """`a @ b`, with B held as `layout` says. Checks that nothing but C and its padding is written."""
        (m, k), n = a.shape, b.shape[1]
        a_row = k + 3
        if layout == "packed":
            panels = pack(b, self.isa).reshape(-1)
            function, operand = self.library.tw_contract_packed, [self.b.place(panels, [1], at_end=at_end)]
        else:
            strides = {"rows": [n + 1, 1], "columns": [1, k + 1], "scattered": [-2, 2 * k + 1]}[layout]
            function, operand = self.library.tw_contract, [self.b.place(b, strides, at_end=at_end), *strides]
        padded = -(-n // self.isa.lanes) * self.isa.lanes
        c_row = padded + self.isa.lanes
        c = self.c.place(np.full((m + 1, c_row), UNTOUCHED), [c_row, 1], at_end=False)
        arguments = [m, n, k, self.a.place(a, [a_row, 1], at_end=at_end), a_row, *operand, c, c_row]
        function(*(ctypes.c_int64(x.ctypes.data if isinstance(x, np.ndarray) else x) for x in arguments))
        assert (c[m:] == UNTOUCHED).all() and (c[:, padded:] == UNTOUCHED).all(), (m, n, k)
        return c[:m, :n].copy()


@pytest.fixture(scope="module", params=runnable(), ids=lambda isa: isa.name)
def routines(request, tmp_path_factory):
    return Routines(request.param, tmp_path_factory.mktemp("contract"))


@pytest.fixture(params=["packed", "rows", "columns", "scattered"])
def multiply(request, routines):
    return functools.partial(routines.multiply, request.param)


def widths(isa):
    """Around the edges of a vector, of a panel, of each flat tile and of the blocks on the stack."""
    columns = register_tile(isa).columns
    edges = {*range(isa.lanes, columns, isa.lanes), *(panels * columns for panels in (1, 2, 3, 4)), 64, 128}
    return sorted({0, 1, 2, 9 * columns + 5} | {edge + offset for edge in edges for offset in (-1, 0, 1)})


def operands(m, n, k, seed=0):
    rng = np.random.default_rng([m, n, k, seed])
    return rng.random((m, k), np.float32) - 0.5, rng.random((k, n), np.float32) - 0.5


def assert_product(result, a, b):
    a, b = a.astype(np.float64), b.astype(np.float64)
    bound = (2 + math.sqrt(a.shape[1])) * np.finfo(np.float32).eps * (abs(a) @ abs(b))
    assert (abs(result - a @ b) <= bound).all(), (a.shape, b.shape)


def test_every_edge_of_rows_and_columns(routines, multiply):
    for m, n in itertools.product(ROWS, widths(routines.isa)):
        a, b = operands(m, n, 19)
        assert_product(multiply(a, b), a, b)


@pytest.mark.parametrize("at_end", [True, False])
def test_every_edge_of_depth(routines, multiply, at_end):
    columns = register_tile(routines.isa).columns
    for (m, n), k in itertools.product([(1, 4 * columns + 3), (4, 141), (9, 1), (6, 133), (16, 35), (25, 67)], DEPTHS):
        a, b = operands(m, n, k)
        assert_product(multiply(a, b, at_end=at_end), a, b)


@pytest.mark.parametrize(("m", "n", "k"), [(1, 261, 21), (2, 13, 37), (3, 131, 5), (13, 1, 21), (29, 77, 530)])
def test_nan_and_infinities_reach_exactly_the_results_that_depend_on_them(multiply, m, n, k):
    rng = np.random.default_rng(k)
    for value, side, corner in itertools.product([np.nan, np.inf, -np.inf], [0, 1], [True, False]):
        a, b = pair = operands(m, n, k)
        a[0, -1] = b[-1, 0] = 0  # so that an infinity in a corner meets a zero
        pair[side][(-1, -1) if corner else tuple(rng.integers(pair[side].shape))] = value
        with np.errstate(invalid="ignore"):
            expected = (a[:, :, None].astype(np.float64) * b).sum(axis=1)
        np.testing.assert_allclose(multiply(a, b), expected, atol=1e-4, equal_nan=True)


def test_strides_of_zero_broadcast(routines):
    a, b = operands(1, 1, 40)
    for m in (1, 7, 30):
        c = routines.c.place(np.full((m, 32), UNTOUCHED), [32, 1], at_end=True)
        arguments = [m, 21, 40, a.ctypes.data, 0, b.ctypes.data, 1, 0, c.ctypes.data, 32]
        routines.library.tw_contract(*map(ctypes.c_int64, arguments))
        assert_product(c[:, :21], a, b)


@pytest.mark.parametrize("isa", ISAS.values(), ids=ISAS)
@pytest.mark.parametrize(("k", "n"), [(0, 5), (5, 0), (1, 1), (7, 64), (5, 131)])
def test_the_panel_at_column_j_starts_at_element_j_times_k(isa, k, n):
    columns = register_tile(isa).columns
    b = np.random.default_rng(n).random((3, n, 2, k), np.float32).transpose(2, 0, 3, 1)[:, ::-1]
    panels = pack(b, isa)
    assert panels.flags.c_contiguous and panels.dtype == np.float32
    matrices = panels.reshape(2, 3, packed_elements(k, n, isa))
    for j in range(0, n, columns):
        panel = matrices[..., j * k : (j + columns) * k].reshape(2, 3, k, columns)
        np.testing.assert_array_equal(panel[..., : n - j], b[..., j : j + columns])
        assert not panel[..., n - j :].any()


def test_register_tiles_follow_from_lanes_and_registers():
    assert register_tile(ISAS["avx2"]) == RegisterTile(6, 16)
    assert register_tile(ISAS["avx512"]) == register_tile(ISAS["portable16"]) == RegisterTile(6, 64)
