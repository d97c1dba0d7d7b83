"""The fusion suite's programs for a chip, and the benchmark that searches their tilings exhaustively."""

import sys
from functools import cache
from pathlib import Path

import onnx.parser

from tileweld.targets.ascend.chips import Chip

sys.path.append(str(Path(__file__).parents[3] / "benchmarks"))
import ascend_solver

FUSION = ascend_solver.FUSION


def onnx_model(name):
    text = (Path(__file__).with_name("fusion_suite") / f"{name}.onnxtxt").read_text(encoding="utf-8")
    return onnx.parser.parse_model(text)


@cache
def program(name):
    return ascend_solver.compiled(onnx_model(name), Chip.named("Ascend910B1"))


def sizes(name, *more):
    """The values of the program's symbols at the suite's small and large size, and at any others."""
    workload = FUSION[name]
    return [
        ascend_solver.symbol_values(program(name), workload, x) for x in (*workload.sizes, *({"n": n} for n in more))
    ]
