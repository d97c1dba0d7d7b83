"""The matmul routines against NumPy in float64, on every ISA that this CPU runs, and on NEON under qemu."""

import ctypes
import functools
import itertools
import math
import mmap
import platform
import re
import subprocess
import sys

import aarch64
import numpy as np
import pytest
from include.vector_driver import Driver
from numpy.lib.array_utils import byte_bounds
from programs import require

from tileweld.ir.dtypes import DType
from tileweld.passes.constants import narrowest_storage
from tileweld.targets.cpu.contract.table import matrix_ops, table
from tileweld.targets.cpu.isa import ISAS, at_precision, runnable
from tileweld.targets.cpu.runtime.toolchain import FLAGS, GCC_FLAGS, INCLUDE, require_compiler

STORAGES = [DType.F32, DType.F16, DType.BF16]
FMA_ROWS = ["f32", "f16", "bf16"]
UNTOUCHED = -12345

ROWS = [0, 1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 16, 24, 25, 37]
DEPTHS = [0, 1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 255, 256, 257, 511, 512, 513, 1025]


def row(isa, name):
    return next(op for op in table(isa) if op.name == name)


def sources(ops):
    return {f"{op.name}_{number}.c": source for op in ops for number, source in enumerate(op.sources)}


class Fenced:
    """Memory between two pages that fault when touched."""

    def __init__(self, size=4 << 20):
        memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
        for page in (memory[: mmap.PAGESIZE], memory[-mmap.PAGESIZE :]):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), ctypes.c_size_t(len(page)), 0) == 0
        self.bytes = memory[mmap.PAGESIZE : -mmap.PAGESIZE]

    def place(self, values, strides, *, at_end):
        """A copy of `values` against one of the fences. The gaps between its elements hold NaN, or 99."""
        memory, size = self.bytes.view(values.dtype), values.itemsize
        reaches = [(extent - 1) * stride for extent, stride in zip(values.shape, strides, strict=True)]
        span = sum(map(abs, reaches)) + 1 if values.size else 0
        memory = memory[len(memory) - span :] if at_end else memory[:span]
        memory[:] = 99 if values.dtype.kind in "iu" else np.nan
        first = -sum(reach for reach in reaches if reach < 0) if values.size else 0
        view = np.ndarray(values.shape, values.dtype, memory.view(np.uint8), first * size, [s * size for s in strides])
        view[...] = values
        return view


def build(folder, isa, units, *flags, compiler=None):
    for name, source in units.items():
        (folder / name).write_text(source)
    warnings = ["-Wall", "-Wextra", "-Werror"]
    command = [
        *(compiler or require_compiler().command),
        *warnings,
        *FLAGS,
        *isa.flags,
        f"-I{INCLUDE}",
        *flags,
        *units,
    ]
    subprocess.run([*command, "-o", "built"], cwd=folder, check=True)
    return folder / "built"


class Routines:
    def __init__(self, isa, folder, names):
        self.rows = [row(isa, name) for name in names]
        units = sources(self.rows)
        self.isa, self.library = isa, ctypes.CDLL(str(build(folder, isa, units, "-shared", "-fvisibility=default")))
        self.a, self.b, self.c = Fenced(), Fenced(), Fenced()

    def call(self, name, *arguments, at_end=True):
        self.library[name](*(ctypes.c_int64(x.ctypes.data if isinstance(x, np.ndarray) else x) for x in arguments))

    def multiply(self, layout, a, b, *, at_end=True, op=None, gap=3):
        """`a @ b`, with B held as `layout` says. Checks that nothing but C and its padding is written."""
        (m, k), n = a.shape, b.shape[1]
        op = op or self.rows[0]
        a, a_row, result = a.astype(op.a.numpy), k + gap, op.sum.numpy
        if layout == "packed":
            name, operand = op.routines[0], [self.b.place(op.panels.pack(b).reshape(-1), [1], at_end=at_end)]
        else:
            strides = {"rows": [n + 1, 1], "columns": [1, k + gap - 2], "scattered": [-2, 2 * k + 1]}[layout]
            name, operand = op.routines[1], [self.b.place(b.astype(op.b.numpy), strides, at_end=at_end), *strides]
        padded = -(-n // self.isa.lanes) * self.isa.lanes
        c_row = padded + self.isa.lanes
        c = self.c.place(np.full((m + 1, c_row), UNTOUCHED, result), [c_row, 1], at_end=False)
        self.call(name, m, n, k, self.a.place(a, [a_row, 1], at_end=at_end), a_row, *operand, c, c_row, at_end=at_end)
        assert (c[m:] == UNTOUCHED).all() and (c[:, padded:] == UNTOUCHED).all(), (m, n, k)
        return c[:m, :n].copy()


class EmulatedRoutines(Routines):
    """The same under qemu. Operands are copied to the other process, which has fences of its own."""

    def __init__(self, isa, folder, names, compiler):
        self.isa, self.rows = isa, [row(isa, name) for name in names]
        linked = build(folder, isa, sources(self.rows), "-r", "-nostdlib", compiler=compiler)
        # The arguments are in w, and those that are pointers count bytes from the start of their arrays.
        head = "const int64_t *v = w; {}(v[0], v[1], v[2], y + v[3], v[4], z + v[5], "
        packed, strided = head + "x + v[6], v[7]);", head + "v[6], v[7], x + v[8], v[9]);"
        bodies = {
            name: body.format(name)
            for op in self.rows
            for name, body in zip(op.routines, (packed, strided), strict=False)
        }
        self.driver = Driver(compiler, isa, folder, names=tuple(bodies), bodies=bodies, objects=[linked])
        self.a, self.b, self.c = Fenced(), Fenced(), Fenced()

    def call(self, name, *arguments, at_end=True):
        spans, numbers = [], []
        for x in arguments:
            if isinstance(x, np.ndarray):
                low, high = byte_bounds(x) if x.size else (x.ctypes.data,) * 2
                spans.append(np.frombuffer((ctypes.c_uint8 * (high - low)).from_address(low), np.uint8))
            numbers.append(x.ctypes.data - low if isinstance(x, np.ndarray) else x)
        a, b, c = spans
        c[:] = self.driver.call(name, c, a, b, np.array(numbers, np.int64), guard_in_front=not at_end)[0]


@pytest.fixture(scope="module", params=[*(isa.name for isa in runnable()), "neon-qemu"])
def routines(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    if request.param in ISAS:
        # 16-bit units differ only in their loads, and at 16 portable lanes each takes seconds to build.
        yield Routines(ISAS[request.param], folder, ["f32", "bf16"] if request.param == "portable16" else FMA_ROWS)
    else:
        routines = EmulatedRoutines(ISAS["neon"], folder, FMA_ROWS, [*aarch64.gcc(), *GCC_FLAGS])
        yield routines
        routines.driver.close()


@pytest.fixture(params=["packed", "rows", "columns", "scattered"])
def multiply(request, routines):
    return functools.partial(routines.multiply, request.param)


def widths(isa):
    """Around the edges of a vector, of a panel, of each flat tile and of the blocks on the stack."""
    columns = table(isa)[0].columns
    edges = {*range(isa.lanes, columns, isa.lanes), *(panels * columns for panels in (1, 2, 3, 4, 5, 7)), 64, 128}
    return sorted({0, 1, 2, 9 * columns + 5} | {edge + offset for edge in edges for offset in (-1, 0, 1)})


def operands(m, n, k):
    rng = np.random.default_rng([m, n, k])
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
    columns = table(routines.isa)[0].columns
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


def test_16_bit_panels_give_the_same_bits_as_float32(routines):
    for op, m, n, k in itertools.product(routines.rows[1:], ROWS, [1, 17, 40, 64, 281], [0, 7, 517]):
        a, b = operands(m, n, k)
        b[:1, :3] = [np.inf, np.nan, 1e-7][:n]  # the last is subnormal in f16
        b = b.astype(op.panels.dtype.numpy).astype(np.float32)
        narrow, wide = routines.multiply("packed", a, b, op=op), routines.multiply("packed", a, b)
        np.testing.assert_array_equal(narrow, wide)


@pytest.fixture(
    scope="module",
    params=[isa for isa in runnable() if any(op.name == "bf16_dot" for op in matrix_ops(at_precision(isa, "bf16")))],
    ids=lambda isa: isa.name,
)
def dot(request, tmp_path_factory):
    """The emulation of the bf16 dot instruction, and the instruction itself where the CPU has it."""
    return Routines(request.param, tmp_path_factory.mktemp("dot"), ["bf16_dot"]).multiply


def rounded(x):
    return x.astype(DType.BF16.numpy).astype(np.float32)


@pytest.mark.parametrize("at_end", [True, False])
@pytest.mark.parametrize("layout", ["packed", "rows", "columns", "scattered"])
def test_dot_instructions_give_the_product_of_the_rounded_operands(dot, layout, at_end):
    edges = itertools.product([*ROWS, 95, 96, 97, 193], widths(ISAS["avx512"]), [19])
    shapes = [(1, 259), (3, 141), (4, 141), (9, 1), (16, 35), (100, 67)]
    for m, n, k in [*edges, *((m, n, k) for m, n in shapes for k in [2, 32, 514, 515, *DEPTHS])]:
        a, b = operands(m, n, k)
        assert_product(dot(layout, a, b, at_end=at_end, gap=3 + at_end), rounded(a), rounded(b))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_dot_instructions_keep_nan_and_infinities_in_their_row_and_column(dot, value):
    for m, p, layout in itertools.product([2, 13], [0, 1, 19, 20], ["packed", "rows", "columns"]):
        a, b = operands(m, 131, 21)
        a[1, p] = b[p, 70] = value
        expected = (rounded(a)[:, :, None].astype(np.float64) * rounded(b)).sum(axis=1)
        np.testing.assert_allclose(dot(layout, a, b), expected, atol=1e-4, equal_nan=True)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 compiler")
@pytest.mark.parametrize("compiler", ["system", "zig"])
@pytest.mark.parametrize(
    ("name", "op", "instruction"),
    [("avx512", "bf16_dot", "vdpbf16ps"), ("avx512", "i8_vnni", "\tvpdpbusd"), ("avx2", "i8_vnni", "{vex} vpdpbusd")],
)
def test_dot_instructions_assemble_and_no_vector_is_spilled(name, op, instruction, compiler, tmp_path):
    if compiler == "zig":
        pytest.importorskip("ziglang")
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-linux-gnu"]
    isa = ISAS[name]
    (tmp_path / "unit.c").write_text(row(isa, op).sources[0])
    command = [*(zig if compiler == "zig" else require_compiler().command), *FLAGS, *isa.flags, f"-I{INCLUDE}"]
    subprocess.run([*command, "-c", "unit.c", "-o", "unit.o"], cwd=tmp_path, check=True)
    listing = subprocess.run(["objdump", "-d", tmp_path / "unit.o"], capture_output=True, text=True, check=True).stdout
    tiles = [function for function in listing.split("\n\n") if re.match(r"\w+ <(stack|flat)_", function)]
    on_stack = re.compile(r"\(%rsp\)|-0x\w+\(%rbp\)")
    assert tiles and all(instruction in tile for tile in tiles)
    assert not [
        line for tile in tiles for line in tile.splitlines() if re.search("%[yz]mm", line) and on_stack.search(line)
    ]


@pytest.mark.parametrize(("name", "compiler"), [("neon", aarch64.clang), ("neon-dot", aarch64.gcc)])
def test_neon_multiplies_any_bytes_exactly(name, compiler, tmp_path):
    routines = EmulatedRoutines(ISAS[name], tmp_path, ["i8_dot" if "dot" in name else "i8"], compiler())
    edges = itertools.product([0, 1, 2, 3, 4, 5, 6, 11, 49], [0, 1, 4, 7, 12, 16, 17, 67], [20])
    depths = itertools.product([1, 11], [35], [0, 1, 2, 3, 4, 15, 16, 17, 1023, 1024, 1025, 2052])
    for i, (m, n, k) in enumerate([*edges, *depths]):
        rng = np.random.default_rng(i)
        a, b = rng.integers(0, 256, (m, k), np.uint8), rng.integers(-128, 128, (k, n), np.int8)
        a[:1], b[:, :1], b[:, 1:2] = 255, -128, 127
        for layout in ("packed", "rows", "columns", "scattered"):
            result = routines.multiply(layout, a, b, at_end=i % 2 == 0, gap=4)
            np.testing.assert_array_equal(result, a.astype(np.int64) @ b, f"{layout} {m} {n} {k}")
    assert routines.driver.close() == 0


@pytest.mark.parametrize("compiler", [aarch64.gcc, aarch64.clang])
@pytest.mark.parametrize(("op", "instruction"), [("f32", "fmla"), ("i8_dot", "udot")])
def test_neon_tiles_multiply_by_lane_and_spill_nothing(op, instruction, compiler, tmp_path):
    isa = ISAS["neon-dot"]
    built = build(tmp_path, isa, sources([row(isa, op)]), "-c", compiler=compiler())
    listing = subprocess.check_output([require("aarch64-linux-gnu-objdump"), "-d", built], text=True)
    tiles = [function for function in listing.split("\n\n") if re.match(r"\w+ <(stack|flat)_", function)]
    assert len(tiles) == 6 * 4 + 6
    for tile in tiles:
        products = re.findall(rf"\t{instruction}\t.*", tile)
        assert products and all(product.endswith("]") for product in products)
        assert not re.search(r"\t[qs]\d+, .*\[(sp|x29)", tile)  # d8 to d15 are the caller's, and are saved there


@pytest.mark.parametrize(
    ("last", "storage"),
    [(0.5, DType.BF16), (2.0**100, DType.BF16), (1 + 2**-10, DType.F16), (1 + 2**-11, DType.F32), (1e30, DType.F32)],
)
def test_weights_are_narrowed_only_if_every_element_survives(last, storage):
    b = np.ones((40, 50), np.float32)
    b[-1, -1] = last
    assert narrowest_storage(b, STORAGES[:0:-1]) is storage
    assert narrowest_storage(b.T, STORAGES[:0:-1]) is storage


def test_strides_of_zero_broadcast(routines):
    a, b = operands(1, 1, 40)
    for m in (1, 7, 30):
        c = routines.c.place(np.full((m, 32), UNTOUCHED, np.float32), [32, 1], at_end=True)
        routines.call("tw_contract", m, 21, 40, a, 0, b, 1, 0, c, 32)
        assert_product(c[:, :21], a, b)


@pytest.mark.parametrize("isa", ISAS.values(), ids=ISAS)
@pytest.mark.parametrize(("k", "n"), [(0, 5), (5, 0), (1, 1), (7, 64), (5, 131)])
def test_the_panel_at_column_j_starts_at_element_j_times_k(isa, k, n):
    columns = table(isa)[0].columns
    b = np.random.default_rng(n).random((3, n, 2, k), np.float32).transpose(2, 0, 3, 1)[:, ::-1]
    panels = table(isa)[0].panels.pack(b)
    assert panels.flags.c_contiguous and panels.dtype == np.float32
    matrices = panels.reshape(2, 3, k * -(-n // columns) * columns)
    for j in range(0, n, columns):
        panel = matrices[..., j * k : (j + columns) * k].reshape(2, 3, k, columns)
        np.testing.assert_array_equal(panel[..., : n - j], b[..., j : j + columns])
        assert not panel[..., n - j :].any()


def test_register_tiles_follow_from_lanes_and_registers():
    for name, columns in {"avx2": 16, "neon": 16, "avx512": 64, "portable16": 64}.items():
        assert {(op.rows, op.columns) for op in table(ISAS[name]) if not op.fallback} == {(6, columns)}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 compiler")
def test_avx512_compiles_even_where_it_cannot_run(tmp_path):
    build(tmp_path, ISAS["avx512"], sources(table(ISAS["avx512"])[:1]), "-c")


SANITIZED_MAIN = """
#include <stdlib.h>
#include "contract.h"
static float *ones(int64_t count) {
    float *p = malloc(count * sizeof *p);
    for (int64_t i = 0; i < count; i++) p[i] = 1;
    return p;
}
int main(void) {
    static const int64_t rows[] = {0, 1, 2, 3, 4, 6, 16, 25}, sizes[] = {0, 1, 7, 16, 67, 141, 515};
    for (int i = 0; i < 8 * 7 * 7 * 3; i++) {
        int64_t layout = i % 3, m = rows[i / 3 % 8], n = sizes[i / 24 % 7], k = sizes[i / 168];
        int64_t c_row = (n + TW_LANES - 1) / TW_LANES * TW_LANES;
        float *a = ones(m * k), *b = ones(k * (layout ? n : (n + COLUMNS - 1) / COLUMNS * COLUMNS)), *c;
        if (posix_memalign((void **)&c, 64, m * c_row * sizeof *c)) return 2;
        if (layout) tw_contract(m, n, k, a, k, b, layout == 1 ? n : 1, layout == 1 ? 1 : k, c, c_row);
        else tw_contract_packed(m, n, k, a, k, b, c, c_row);
        for (int64_t e = 0; e < m * n; e++)
            if (c[e / n * c_row + e % n] != k) return 1;
        free(a), free(b), free(c);
    }
    return 0;
}
"""


def test_sanitizers_find_nothing(tmp_path):
    if "zig" in require_compiler().command[0]:
        pytest.skip("zig has no AddressSanitizer")
    isa = runnable()[0]
    units = sources(table(isa)[:1]) | {"main.c": SANITIZED_MAIN}
    flags = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    program = build(tmp_path, isa, units, *flags, f"-DCOLUMNS={table(isa)[0].columns}")
    subprocess.run([program], check=True, env={"ASAN_OPTIONS": "detect_leaks=0"})  # leak checks need ptrace
