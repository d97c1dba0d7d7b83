"""Random graphs at random sizes, against NumPy in float64, on every instruction set that this CPU runs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import random_graphs

from tileweld.targets.cpu.isa import runnable

ISAS = [isa.name for isa in runnable()]


@pytest.mark.parametrize("seed", range(100))
def test_random_graph(seed):
    random_graphs.check(seed)


@pytest.mark.parametrize("seed", range(100, 112))
@pytest.mark.parametrize("isa", ISAS[1:])
def test_random_graph_on_other_instruction_sets(isa, seed):
    random_graphs.check(seed + 12 * ISAS.index(isa), isa=isa)


@pytest.mark.parametrize("seed", range(200, 208))
def test_random_graph_unfused_and_on_three_threads(seed):
    random_graphs.check(seed, fuse=False, threads=3)


def test_the_seeds_reach_every_kind_of_op():
    used = {node.op_type for seed in range(100) for node in random_graphs.RandomGraph(seed).nodes}
    views = {"Reshape", "Transpose", "Slice", "Expand", "Pad", "Concat", "Gather", "GatherElements"}
    reductions = {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ArgMax", "Softmax", "MatMul"}
    assert used >= views | reductions | {"Cast", "Where", "Add", "Exp"}


# The sanitizers cannot see inside x86's masked moves, so the portable header is the stricter check of tails.
@pytest.mark.parametrize(("isa", "seeds"), [(ISAS[0], range(300, 308)), ("portable", range(308, 320))])
def test_kernels_are_clean_under_the_sanitizers(isa, seeds):
    runtime = subprocess.run(["gcc", "-print-file-name=libasan.so"], capture_output=True, text=True).stdout.strip()
    if not os.path.isabs(runtime):
        pytest.skip("gcc's AddressSanitizer runtime is not installed")
    environment = os.environ | {
        "CC": "gcc",
        "TILEWELD_TEST_CFLAGS": "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all",
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    # The compilers that it starts would be slow under the sanitizer's allocator.
    script = "import os, random_graphs\ndel os.environ['LD_PRELOAD']\n"
    script += f"for seed in {seeds}: random_graphs.check(seed, isa={isa!r})"
    result = subprocess.run(
        [sys.executable, "-c", script],
        env=environment,
        cwd=Path(__file__).with_name("support"),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-3000:]
