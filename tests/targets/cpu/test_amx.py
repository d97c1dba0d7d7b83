"""The rows for AMX against NumPy and ONNX Runtime, on `amx_stand_in.h`. The instructions are only disassembled."""

import ctypes
import itertools
import os
import platform
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from c_exports import Export
from onnx_sketch import Sketch, by_onnxruntime, normal
from programs import require
from test_contract import Fenced, Routines, assert_product, build, operands, rounded, row

import tileweld
from tileweld.ir.dtypes import DType
from tileweld.ir.matrix import Operands, pick
from tileweld.store.saved import SavedSource
from tileweld.targets.cpu import isa as isas
from tileweld.targets.cpu.contract.table import matrix_ops
from tileweld.targets.cpu.isa import AMX, ISAS, at_precision

F32, F16, BF16 = DType.F32, DType.F16, DType.BF16
STAND_IN = ("-DTW_AMX_STAND_IN", f"-I{Path(__file__).absolute().parent}")
HAS_VNNI = not isas.lacking([*ISAS["avx512"].features, "avx512_vnni"])
ISA = ISAS["avx512"] if HAS_VNNI else replace(ISAS["portable16"], optional=AMX)
EXACT = ["amx_f32", "amx_f16", "amx_bf16"]
ROWS = [*EXACT, "amx_pairs", "amx_i8"]
STRIDED = [(name, layout) for name in ("amx_f32", "amx_pairs", "amx_i8") for layout in ("rows", "columns", "scattered")]
CASES = [*((name, "packed") for name in ROWS), *STRIDED]
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 compiler")


class Log:
    """Of the stand-in."""

    def __init__(self, path):
        self.path = path

    def take(self):
        """Each release's count of products and of configurations."""
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        self.path.write_text("")
        return [tuple(map(int, line.split())) for line in lines]

    def products(self):
        return sum(products for products, _ in self.take())


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setenv("AMX_LOG", str(tmp_path / "log"))
    return Log(tmp_path / "log")


# Another library, which leaves tiles of 8 rows by 32 bytes.
NEIGHBOUR = """
#include "amx.h"
void reconfigure(void) { amx_set_shapes(&(amx_shapes){.palette = 1, .bytes = {32}, .rows = {8}}); }
"""


class OnTiles(Routines):
    """Each row as it is, and as `eager_<name>`, which takes tiles for any product of over four rows."""

    def __init__(self, folder):
        self.isa, self.a, self.b, self.c = ISA, Fenced(), Fenced(), Fenced()
        self.ops = {name: row(ISA, name) for name in ROWS}
        for name, op in list(self.ops.items()):
            routines = tuple(f"eager_{routine}" for routine in op.routines)
            unit = replace(op.units[0], routines=routines, plain=replace(op.fallback, per_cycle=1e-9))
            self.ops[f"eager_{name}"] = replace(op, routines=routines, units=(unit,))
        texts = dict.fromkeys([NEIGHBOUR, *(text for op in self.ops.values() for text in op.sources)])
        units = {f"unit{number}.c": text for number, text in enumerate(texts)}
        self.library = ctypes.CDLL(str(build(folder, ISA, units, *STAND_IN, "-O1", "-shared", "-fvisibility=default")))

    def product(self, name, layout, a, b, **keywords):
        result = self.multiply(layout, a, b, op=self.ops[name], **keywords)
        self.library.tw_amx_end()
        return result


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    return OnTiles(tmp_path_factory.mktemp("amx"))


def suited(name, m, n, k):
    """Operands that the row takes without rounding."""
    if name == "amx_i8":
        rng = np.random.default_rng([m, n, k])
        a, b = rng.integers(0, 256, (m, k), np.uint8), rng.integers(-128, 128, (k, n), np.int8)
        a[:1], b[:, :1], b[:, 1:2] = 255, -128, 127
        return a, b
    op, (a, b) = row(ISA, name), operands(m, n, k)
    return a.astype(op.a.numpy).astype(np.float32), b.astype(op.panels.dtype.numpy).astype(np.float32)


def assert_right(result, a, b):
    if a.dtype == np.uint8:
        np.testing.assert_array_equal(result, a.astype(np.float64) @ b, f"{a.shape} {b.shape}")
    else:
        assert_product(result, a, b)


@pytest.mark.parametrize(("name", "layout"), CASES)
def test_every_edge_of_a_tile_a_strip_and_a_block(tiles, log, name, layout):
    sides = itertools.product([0, 1, 4, 5, 16, 17, 32, 48, 65], [0, 1, 16, 17, 32, 33, 65, 129, 193, 257], [67])
    depths = [0, 1, 2, 3, 4, 15, 16, 17, 31, 32, 33, 63, 64, 65, 128, 129, 192, 193, 576, 577, 1153, 1280]
    deep = ((m, n, k) for m, n in [(16, 81), (37, 19)] for k in depths)
    for i, (m, n, k) in enumerate([*sides, *deep, (33, 321, 1216)]):
        a, b = suited(name, m, n, k)
        for at_end, gap in (True, 3 + i % 2), (False, -k % 64 + 64 * (i % 2) + 64):  # the last may be read in place
            assert_right(tiles.product(f"eager_{name}", layout, a, b, at_end=at_end, gap=gap), a, b)
        assert (log.products() > 0) == (m > 4 and n * k > 0)


@pytest.mark.parametrize(("name", "products"), list(zip(ROWS, [6, 5, 3, 1, 0.5], strict=True)))
def test_tiles_serve_large_products_and_vectors_the_others(tiles, log, name, products):
    for sides, on_tiles in [
        ((128, 256, 128), True),
        ((4, 512, 512), False),
        ((128, 64, 3), False),
        ((8, 16, 16), False),
    ]:
        a, b = suited(name, *sides)
        assert_right(tiles.product(name, "packed", a, b), a, b)
        assert log.products() == on_tiles * products * np.prod(sides) / (16 * 16 * 32)


@pytest.mark.parametrize("k", [32, 768])
@pytest.mark.parametrize("name", EXACT)
def test_pieces_are_no_less_exact_than_fma(tiles, name, k):
    for a, b in (pair := suited(name, 32, 64, k)), map(abs, pair):  # errors of one sign would add up in the latter
        exact = a.astype(np.float64) @ b
        by_fma = tiles.multiply("packed", a, b, op=tiles.ops[name].fallback)
        assert np.linalg.norm(tiles.product(f"eager_{name}", "packed", a, b) - exact) <= np.linalg.norm(by_fma - exact)


@pytest.mark.parametrize(("name", "layout"), [*((name, "packed") for name in EXACT), ("amx_f32", "columns")])
def test_an_identity_keeps_every_bit_of_every_size(tiles, name, layout):
    rng = np.random.default_rng(0)
    for low, high in (0, 1), (0, 30), (30, 200), (200, 255):  # exponents, from the subnormal numbers up
        x = rng.integers(low << 23, high << 23, (48, 48), np.uint32).view(np.float32) * np.sign(normal(48, 48))
        identity = np.eye(48, dtype=np.float32)
        np.testing.assert_array_equal(tiles.product(f"eager_{name}", layout, x, identity), x)
        if name != "amx_f16":
            x = x if name == "amx_f32" else (x.view(np.uint32) & 0xFFFF0000).view(np.float32)
            np.testing.assert_array_equal(tiles.product(f"eager_{name}", layout, identity, x), x)


@pytest.mark.parametrize("name", ["amx_f32", "amx_bf16"])
def test_products_keep_their_size_at_both_ends_of_the_range(tiles, name):
    a, b = suited(name, 20, 40, 70)
    for left, right in (-135, 60), (60, -120), (-70, -68), (-100, -100), (60, 60), (126, -120):
        x, y = np.ldexp(a, left), np.ldexp(b, right) if name == "amx_f32" else rounded(np.ldexp(b, right))
        exact, sizes = x.astype(np.float64) @ y, abs(x).astype(np.float64) @ abs(y)
        assert (abs(tiles.product(f"eager_{name}", "packed", x, y) - exact) <= 2**-21 * sizes + 2.0**-149).all()


@pytest.mark.parametrize(("name", "layout"), [case for case in CASES if case[0] != "amx_i8"])
def test_nan_and_infinities_reach_exactly_the_results_that_depend_on_them(tiles, name, layout):
    odd_nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32)
    for value, side, place in itertools.product([np.inf, -np.inf, *odd_nans], [0, 1], [(-1, -1), (3, 18)]):
        a, b = pair = suited(name, 37, 50, 141)
        a[0, -1] = b[-1, 0] = 0  # so that an infinity in a corner meets a zero
        pair[side][place] = value
        with np.errstate(invalid="ignore"):
            expected = (a[:, :, None].astype(np.float64) * b).sum(axis=1)
            np.testing.assert_allclose(tiles.product(f"eager_{name}", layout, a, b), expected, atol=1e-4)


def test_tiles_are_configured_again_only_after_another_library_has_changed_them(tiles, log):
    a, b = suited("amx_i8", 32, 64, 64)
    for interferes in False, True:
        for _ in range(3):
            assert_right(tiles.multiply("packed", a, b, op=tiles.ops["eager_amx_i8"]), a, b)
            if interferes:
                tiles.library.reconfigure()
        tiles.library.tw_amx_end()
        assert log.take() == [(3 * 8, 6 if interferes else 1)]


@on_x86
@pytest.mark.parametrize("compiler", ["gcc", "clang", "zig"])
def test_the_instructions_assemble_with_their_operands_in_order(compiler, tmp_path):
    if compiler == "zig":
        pytest.importorskip("ziglang")
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-linux-gnu"]

    def listing(text):
        built = build(
            tmp_path, ISAS["avx512"], {"unit.c": text}, "-c", compiler=zig if compiler == "zig" else [require(compiler)]
        )
        return subprocess.check_output([require("objdump"), "-d", "-Mintel", built], text=True)

    for name, instruction, products in ("amx_f32", "tdpbf16ps", 6), ("amx_i8", "tdpbusd", 1):
        code = listing(row(ISAS["avx512"], name).sources[0])
        found = re.findall(rf"\t{instruction} +tmm(\d),tmm(\d),tmm(\d)", code)  # sums, A, B
        assert set(map("".join, found)) == {"046", "147", "256", "357"} and len(found) >= 9 * products
        assert set(re.findall(r"\ttileloaddt1 +tmm(\d),\[", code)) == set("67")
        assert set(re.findall(r"\ttileloadd +tmm(\d),\[", code)) == set("012345")
        assert set(re.findall(r"\ttilestored +\[.*\],tmm(\d)", code)) == set("0123")
    state = listing(row(ISAS["avx512"], "amx_i8").sources[1])
    assert all(f"\t{x}" in state for x in ("cpuid", "syscall", "ldtilecfg", "sttilecfg", "tilezero", "tilerelease"))


@pytest.mark.parametrize(
    ("a", "b", "precision", "sides", "name"),
    [
        (F32, F32, "exact", (1000, 768, 768), "amx_f32"),
        (F32, F32, "exact", (16, 768, 768), "f32"),
        (F32, F32, "exact", (1000, 16, 27), "f32"),
        (F32, F16, "exact", (1000, 768, 768), "amx_f16"),
        (F32, BF16, "exact", (64, 768, 768), "amx_bf16"),
        (F32, BF16, "exact", (1, 768, 768), "bf16"),
        (F32, F32, "bf16", (64, 768, 768), "amx_pairs"),
        (F32, F32, "bf16", (1, 768, 768), "bf16"),
        (DType.U8, DType.I8, "exact", (64, 768, 768), "amx_i8"),
        (DType.U8, DType.I8, "exact", (1, 768, 768), "i8_vnni"),
    ],
)
def test_the_sizes_decide_the_row(a, b, precision, sides, name):
    rows = matrix_ops(at_precision(ISAS["avx512"], precision, ISAS["avx512"].optional))
    assert pick(rows, Operands(a, b, F32 if a.is_float else DType.I32, constant=True), precision, *sides).name == name


@pytest.fixture
def with_amx(monkeypatch):
    """This CPU seems to have AMX."""
    features = isas._cpu_features() | set(AMX)
    monkeypatch.setattr(isas, "_cpu_features", lambda: features)
    monkeypatch.setitem(ISAS, ISA.name, ISA)
    monkeypatch.setattr(isas, "runnable", isas.runnable.__wrapped__)
    monkeypatch.setenv("TILEWELD_ISA", ISA.name)


@pytest.fixture
def emulated(with_amx, monkeypatch, log):
    monkeypatch.setenv("TILEWELD_TEST_CFLAGS", " ".join(STAND_IN))
    return log


def dense(rows=150, seed=0):
    """With weights that fit bf16."""
    s = Sketch()
    x = s.input(normal(rows, 100), ["rows", 100])
    s.output("Relu", s.step("MatMul", x, rounded(normal(100, 200, seed=seed))))
    return s


def attention():
    s = Sketch()
    q, k, v = (s.input(normal(2, 190, 64, seed=seed), [2, "length", 64]) for seed in range(3))
    scores = s.step("MatMul", s.step("MatMul", q, normal(64, 64) / 16), s.step("Transpose", k, perm=[0, 2, 1]))
    s.output("MatMul", s.step("Softmax", s.step("Mul", scores, 0.25)), s.step("Tanh", v))
    return s


def convolution():
    s = Sketch()
    x = s.step("Conv", s.input(normal(1, 28, 43, 43)), normal(128, 28, 3, 3), normal(128), pads=[1] * 4, strides=[2, 2])
    s.output("Conv", s.step("Relu", x), normal(136, 128, 1, 1))
    return s


def integers():
    s, rng = Sketch(), np.random.default_rng(0)
    x = s.input(rng.integers(0, 256, (70, 130), np.uint8), ["rows", 130])
    # Seven bits, at which ONNX Runtime's own sums cannot saturate.
    s.output("MatMulInteger", x, rng.integers(-64, 64, (130, 90), np.int8), np.uint8(7))
    s.output("MatMulInteger", x, s.input(rng.integers(-64, 64, (130, 50), np.int8)))
    return s


def assert_close(results, sketch, tolerance=2e-6):
    for got, want in zip(results, by_onnxruntime(sketch.model(), sketch.feeds), strict=True):
        assert np.linalg.norm(got - want) <= tolerance * (got.dtype != np.int32) * np.linalg.norm(want)


@pytest.mark.parametrize(
    ("make", "precision"),
    [*itertools.product([dense, attention, convolution], ["exact", "bf16"]), (integers, "exact")],
)
def test_models_match_onnx_runtime(emulated, make, precision):
    sketch = make()
    model = tileweld.compile(sketch.model(), precision=precision, threads=2)
    assert_close(model.run(sketch.feeds), sketch, 2e-6 if precision == "exact" else 1e-2)
    assert emulated.products() > 0


def test_one_build_takes_tiles_or_vectors_by_its_rows_and_survives_a_fork(emulated):
    model = tileweld.compile(dense().model(), threads=2)
    for rows in 1, 4, 1000:
        sketch = dense(rows)
        assert_close(results := model.run(sketch.feeds), sketch)
        assert (emulated.products() > 0) == (rows > 4)
    if not (child := os.fork()):
        try:
            os._exit(int(not np.array_equal(model.run(sketch.feeds)[0], results[0])))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0 and emulated.products() > 0


KERNELS = ["works", "refuses", "wrongly"]


@pytest.mark.parametrize(("kernel", "precision"), [("refuses", "bf16"), ("wrongly", "exact")])
def test_plain_code_runs_where_the_tiles_cannot_be_used(emulated, monkeypatch, kernel, precision):
    monkeypatch.setenv("AMX_KERNEL", kernel)
    sketch = dense(seed=KERNELS.index(kernel))  # a library of its own, since each asks only once
    model = tileweld.compile(sketch.model(), precision=precision)
    assert_close(model.run(sketch.feeds), sketch, 2e-6 if precision == "exact" else 1e-2)
    assert emulated.products() == 0


@pytest.mark.skipif(not HAS_VNNI, reason="needs AVX-512")
def test_the_real_instructions_run_or_give_way(with_amx):
    sketch = dense()
    model = tileweld.compile(sketch.model())
    assert_close(model.run(sketch.feeds), sketch)
    assert "tw_amx_contract_packed_bf16(" in model._dispatcher.first.kernels[0].source


def test_a_saved_file_has_one_more_build_and_the_same_weights(emulated, monkeypatch, tmp_path):
    sketch, path = dense(), tmp_path / "model.twm"
    tileweld.compile(sketch.model()).save(path, isa=ISA.name)
    origin = SavedSource(path)
    plain, rich = origin.builds_for(origin.options)
    assert set(rich.platform.features) - set(plain.platform.features) == set(AMX)
    assert rich.parts["weights.bin"] == plain.parts["weights.bin"]
    monkeypatch.setenv("CC", "/no/such/compiler")
    for kernel, held in *((kernel, rich) for kernel in KERNELS), ("works", plain):
        monkeypatch.setenv("AMX_KERNEL", kernel)
        monkeypatch.setattr(isas, "_cpu_features", lambda held=held: frozenset(held.platform.features))
        assert_close(tileweld.load(path).run(sketch.feeds), sketch)
        assert (emulated.products() > 0) == (kernel == "works" and held is rich)


def test_an_export_uses_the_tiles_only_if_they_work(with_amx, log, monkeypatch, tmp_path):
    sketch = dense()
    export = Export.of(sketch.model(), tmp_path).make(flags=" ".join(STAND_IN))
    for kernel in KERNELS:
        monkeypatch.setenv("AMX_KERNEL", kernel)
        assert_close(export.run(sketch.feeds), sketch)
        assert (log.products() > 0) == (kernel == "works")
