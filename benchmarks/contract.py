"""Times the matmul routines on one thread, as a share of the FMA peak measured beside them.

    python benchmarks/contract.py [packed] [strided] [--isa NAME] [--row NAME] [--seconds S]

Constant weights cycle through 64 MB of huge pages, so that they come from memory as they do in a real model.
"""

import argparse
import ctypes
import itertools
import mmap
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tileweld.ir.dtypes import DType
from tileweld.targets.cpu.contract.table import CpuOp, matrix_ops
from tileweld.targets.cpu.isa import Isa, at_precision, runnable
from tileweld.targets.cpu.runtime.toolchain import FLAGS, INCLUDE, require_compiler

WEIGHT_BYTES = 64 << 20
HUGE_PAGE = 2 << 20
SAMPLE_FLOPS = 5e7  # under a millisecond, so that most samples miss the scheduler's interruptions

ENCODER_WEIGHTS = [(384, 384), (384, 1536), (1536, 384), (768, 768), (768, 3072), (3072, 768)]
ENCODER_ROWS = [1, 4, 16, 128, 1232]
# name, m, n, k, a_row, b_k, b_n
STRIDED = [
    *[("Q K^T", m, n, k, 1152, 1, 1152) for m, n, k in [(16, 16, 32), (77, 77, 32), (128, 128, 32), (197, 197, 64)]],
    *[("Q K^T", m, n, k, 384, 1, 384) for m, n, k in [(96, 1500, 64), (4, 512, 64), (1, 512, 64), (1, 512, 128)]],
    *[("P V", m, n, k, k, 1152, 1) for m, n, k in [(16, 32, 16), (77, 32, 77), (128, 32, 128), (197, 64, 197)]],
    *[("P V", m, n, k, k, 384, 1) for m, n, k in [(96, 64, 1500), (4, 64, 512), (1, 64, 512), (1, 128, 512)]],
    *[("A B", m, 256, 1024, 1024, 1024, 1) for m in (1, 16, 192)],
    *[("A B^T", m, 256, 1024, 1024, 1, 1024) for m in (1, 16, 192)],
]

DRIVER = """
#include "contract.h"
#include "vector.h"

/* 12 independent chains: more than the latency of an FMA times the pipes that run it. */
#define CHAINS(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11)
#define START(i) vf32 sum##i = tw_load_f32(seed + i);
#define STEP(i) sum##i = tw_fma_f32(sum##i, x, y);
#define GATHER(i) y += sum##i;
float peak(int64_t steps, const float *seed) {
    vf32 x = tw_load_f32(seed), y = tw_load_f32(seed + 1);
    CHAINS(START)
    while (steps--) { CHAINS(STEP) }
    CHAINS(GATHER)
    return tw_fold_add_f32(y)[0];
}

void packed(int64_t count, int64_t m, int64_t n, int64_t k, int64_t tile_n, const void *a, const WEIGHT *b,
            int64_t column, void *c) {
    for (; count--; b += column * n)
        for (int64_t j = 0; j < n; j += tile_n)
            PACKED(m, n - j < tile_n ? n - j : tile_n, k, a, k, b + j * column, c, tile_n);
}

#ifdef STRIDED
void strided(int64_t count, int64_t m, int64_t n, int64_t k, const void *a, int64_t a_row, const void *b, int64_t b_k,
             int64_t b_n, void *c) {
    while (count--) STRIDED(m, n, k, a, a_row, b, b_k, b_n, c, (n + TW_LANES - 1) / TW_LANES * TW_LANES);
}
#endif
"""


def build(isa: Isa, op: CpuOp, folder: Path) -> ctypes.CDLL:
    sources = {f"unit{number}.c": source for number, source in enumerate(op.sources)}
    names = dict(zip(("PACKED", "STRIDED"), op.routines, strict=False), WEIGHT=f"tw_{op.panels.dtype}")
    sources["driver.c"] = "".join(f"#define {macro} {name}\n" for macro, name in names.items()) + DRIVER
    for name, source in sources.items():
        (folder / name).write_text(source)
    flags = [*FLAGS, *isa.flags, f"-I{INCLUDE}", "-fvisibility=default", "-shared"]
    subprocess.run([*require_compiler().command, *flags, *sources, "-o", "bench.so"], cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "bench.so"))


def on_huge_pages(elements: int, dtype: DType = DType.F32) -> np.ndarray:
    """Random values: zeros would draw less power, and so run at a higher clock, than real weights."""
    memory = mmap.mmap(-1, dtype.bytes * elements + 2 * HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    memory.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(memory, dtype.numpy)
    array = whole[-whole.ctypes.data % HUGE_PAGE // dtype.bytes :][:elements]
    array[:] = np.random.default_rng(0).random(elements, np.float32) * (1 if dtype.is_float else 60)
    return array


def bind(function: Callable[..., object], *arguments: int | np.ndarray) -> Callable[[], float]:
    """A call that returns its own duration."""
    words = [ctypes.c_int64(x.ctypes.data if isinstance(x, np.ndarray) else x) for x in arguments]

    def call() -> float:
        start = time.perf_counter()
        function(*words)
        return time.perf_counter() - start

    return call


class Bench:
    def __init__(self, isa: Isa, op: CpuOp, library: ctypes.CDLL, seconds: float) -> None:
        self.isa, self.op, self.library, self.seconds = isa, op, library, seconds
        self.weights = on_huge_pages(WEIGHT_BYTES // op.panels.dtype.bytes, op.panels.dtype)
        self.a, self.b = on_huge_pages(1232 * 3072, op.a), on_huge_pages(1 << 20, op.b)
        self.c, self.seed = on_huge_pages(1 << 20), on_huge_pages(64)

    def rates(self, samples: Sequence[Callable[[], float]], flops: float) -> tuple[float, float]:
        """GFLOP/s of the samples, taken in turn, and of the peak. The lower quartile of the times counts, because
        the very best is a sample whose weights happened to be cached."""
        steps = 100_000
        peak = bind(self.library.peak, steps, self.seed)
        times, peaks = [], []
        end = time.perf_counter() + self.seconds
        for index, sample in enumerate(itertools.cycle(samples)):
            times.append(sample())
            if index % 4 == 0:
                peaks.append(peak())
            if time.perf_counter() > end:
                break
        return flops / np.quantile(times, 0.25) / 1e9, steps * 24 * self.isa.lanes / np.quantile(peaks, 0.25) / 1e9

    def packed(self, m: int, k: int, n: int, tile_m: int, tile_n: int) -> tuple[float, float]:
        """A sample is one row of tiles, on as many matrices as fill `SAMPLE_FLOPS`."""
        panels = self.op.panels.pack(self.b[:k, None].repeat(n, 1)).reshape(-1)
        size, column = panels.size, self.op.panels.column_elements(k, None)
        self.weights[: len(self.weights) // size * size].reshape(-1, size)[:] = panels
        count = max(1, int(SAMPLE_FLOPS / (2 * max(tile_m, 16) * k * n)))
        samples = [
            bind(
                self.library.packed, count, tile_m, n, k, tile_n, self.a[i * k :], self.weights[start:], column, self.c
            )
            for start in range(0, len(self.weights) - count * size, count * size)
            for i in range(0, m - tile_m + 1, tile_m)
        ]
        return self.rates(samples, 2 * count * tile_m * k * n)

    def strided(self, m: int, n: int, k: int, a_row: int, b_k: int, b_n: int) -> tuple[float, float]:
        count = max(1, int(SAMPLE_FLOPS / (2 * max(m, 8) * k * n)))
        sample = bind(self.library.strided, count, m, n, k, self.a, a_row, self.b, b_k, b_n, self.c)
        return self.rates([sample], 2 * count * m * k * n)


def report_packed(bench: Bench) -> None:
    print(f"{'packed':8}{'m':>6}{'k':>6}{'n':>6}{'GFLOP/s':>9}{'peak':>7}{'share':>7}{'GB/s of B':>11}")
    for m, (k, n) in itertools.product(ENCODER_ROWS, ENCODER_WEIGHTS):
        tile_m = m if m <= 128 else 16 * bench.op.rows
        rate, peak = bench.packed(m, k, n, tile_m, 384)
        bandwidth = rate / (2 * tile_m) * bench.weights.itemsize
        print(f"{'':8}{m:6}{k:6}{n:6}{rate:9.1f}{peak:7.1f}{rate / peak:7.0%}{bandwidth:11.1f}")


def report_strided(bench: Bench) -> None:
    print(f"{'strided':8}{'m':>6}{'k':>6}{'n':>6}{'GFLOP/s':>9}{'peak':>7}{'share':>7}")
    for name, m, n, k, *strides in STRIDED * bench.op.strided:
        rate, peak = bench.strided(m, n, k, *strides)
        print(f"{name:8}{m:6}{k:6}{n:6}{rate:9.1f}{peak:7.1f}{rate / peak:7.0%}")


def main() -> None:
    reports = {"packed": report_packed, "strided": report_strided}
    isas = {isa.name: isa for isa in runnable()}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reports", nargs="*", metavar="|".join(reports), default=list(reports))
    parser.add_argument("--isa", choices=isas, default=next(iter(isas)))
    parser.add_argument("--row", default="f32", help="of the table of matrix ops, such as bf16_dot or i8_vnni")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each shape")
    options = parser.parse_args()
    if unknown := set(options.reports) - set(reports):
        parser.error(f"no report is called {', '.join(unknown)}")
    isa = at_precision(isas[options.isa], "exact")
    rows = {op.name: op for op in matrix_ops(isa) if not op.panels.blockwise}
    if options.row not in rows:
        parser.error(f"{isa.name} has no row called {options.row} on this CPU, only {', '.join(rows)}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(isa, rows[options.row], build(isa, rows[options.row], Path(folder)), options.seconds)
        for name in options.reports:
            reports[name](bench)


if __name__ == "__main__":
    main()
