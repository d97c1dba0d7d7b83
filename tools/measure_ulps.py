"""Print the largest error of each vector math function, as the table in docs/numerics.md.

    python tools/measure_ulps.py [--step N] [--samples N]

It takes about 20 s, on every instruction set that this CPU runs. Besides float32's bit patterns it tries edge values,
and seeded arguments from several distributions: any bits, ordinary sizes, the range of exp, and the neighbours of
multiples of pi / 2. The reference is NumPy in float64 for float32, and in long double for float64. For erf it is
math.erf, and for float64 mpmath, on an eighth as many arguments.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tileweld.ir.dtypes import DType
from tileweld.targets.cpu.isa import runnable

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests/targets/cpu/include"))
from vector_driver import SYSTEM_CC, Driver
from vector_samples import MEASURED, exact, in_domain, math_arguments, ulps

BATCH = 2**14  # draws from each distribution in one call of the driver


def batches(name: str, dtype: DType, step: int, samples: int) -> Iterator[list[Any]]:
    if dtype is DType.F32 and name != "pow":
        for first in range(0, 2**32, 8 * BATCH * step):
            yield [np.arange(first, min(first + 8 * BATCH * step, 2**32), step).astype(np.uint32).view(np.float32)]
    if (name, dtype) == ("erf", DType.F64):
        samples //= 8  # its reference is mpmath
    rng = np.random.default_rng(0)
    for _ in range(0, samples, BATCH):
        yield math_arguments(name, dtype, BATCH, rng)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--step", type=int, default=499, help="try every Nth float32; 1 tries all, and takes hours")
    parser.add_argument("--samples", type=int, default=2**17, help="random arguments from each distribution")
    options = parser.parse_args()
    isas = [isa for isa in runnable() if isa.name != "portable16"]  # its arithmetic is that of portable
    names = [f"{name}_{dtype}" for name, dtype, _ in MEASURED]
    cells: dict[str, dict[DType, str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        drivers = [Driver(SYSTEM_CC, isa, Path(tempfile.mkdtemp(dir=folder)), names=names) for isa in isas]
        for name, dtype, bound in MEASURED:
            worst = np.zeros(len(isas))
            for batch in batches(name, dtype, options.step, options.samples):
                arguments = in_domain(name, batch)
                expected = exact(name, *arguments)
                errors = [ulps(driver.map(f"{name}_{dtype}", dtype, *arguments), expected) for driver in drivers]
                worst = np.maximum(worst, [error.max(initial=0) for error in errors])
            cells.setdefault(name, {})[dtype] = f"{bound} ({', '.join(f'{error:.2f}' for error in worst)})"
        for driver in drivers:
            driver.close()
    print(f"In brackets: {', '.join(isa.name for isa in isas)}.\n\n| Function | f32 | f64 |\n|---|---|---|")
    for name, row in cells.items():
        print(f"| `{name}` | {row[DType.F32]} | {row.get(DType.F64, '')} |")


if __name__ == "__main__":
    main()
