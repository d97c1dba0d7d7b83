"""The generated host tiling function, built with g++, decides exactly what the Python solvers decide."""

import ast
import math
import random
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from handmade_phases import FREE, SIZES, kernel, launch, phase, schedule, tiler
from tiling_cases import FUSION, program, sizes

from tileweld import UnsupportedError
from tileweld.ir.dtypes import DType
from tileweld.ir.sizes import Symbol, evaluate, minimum
from tileweld.ir.values import Buffer, Role
from tileweld.targets.ascend.chips import Chip
from tileweld.targets.ascend.tiling import host
from tileweld.targets.ascend.tiling.settings import ALGORITHMS, Settings
from tileweld.targets.ascend.tiling.tiler import Tiler, arguments

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
KIB = 1024


def run(folder, solver, made, calls, *flags):
    (folder / host.HEADER_NAME).write_text(host.tiling_header(solver, made))
    (folder / "tiling_func.cpp").write_text(host.tiling_source(solver, made))
    includes = [f"-I{folder}", f"-I{host.SOLVER_HEADERS[0].parent}", f"-DARGUMENTS={len(arguments(made))}"]
    source, binary = Path(__file__).with_name("tiling_driver.cpp"), folder / "driver"
    warnings = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    subprocess.run(["g++", "-std=c++17", *warnings, *flags, *includes, source, "-o", binary], check=True)
    text = "\n".join(" ".join(map(str, (*chip, *map(known.get, arguments(made))))) for chip, known in calls)
    output = subprocess.run([binary], input=text, text=True, capture_output=True, check=True, timeout=60).stdout
    return [ast.literal_eval(line) for line in output.splitlines()]


def check(folder, solver, made, calls, *flags):
    """`calls` holds (cores, bytes of the buffer) and sizes. Returns how many of them fit."""
    fitted = 0
    for ((cores, ub_bytes), known), printed in zip(calls, run(folder, solver, made, calls, *flags), strict=True):
        status, key, cycles, blocks, block_dim, workspace, offsets, *phases = printed
        other = Tiler(Chip.named("Ascend910B1", cores=cores, ub_bytes=ub_bytes), None, solver.settings)
        other.model = solver.model
        other = solver if other.chip == solver.chip else other
        try:
            found = other.solve(made, known)
        except UnsupportedError:
            assert status == -1
            continue
        fitted += 1
        assert (status, key, cycles) == (0, host.tiling_key(made, found.index), found.cycles), (cores, ub_bytes, known)
        assert blocks == block_dim == max(found.cores, 1)
        for x, (values, factors, *rest) in zip(found.phases, phases, strict=False):
            assert (tuple(values[: len(x.sizes)]), tuple(factors[: len(x.factors)])) == (x.sizes, x.factors)
            assert rest == [math.prod(x.counts), x.tiles_per_core, x.cores, x.first_core, x.wave, x.ub_bytes]
        end = 0
        for buffer, offset in zip(found.schedule.workspace, offsets, strict=False):
            assert offset >= end and offset % 512 == 0
            end = offset + evaluate(buffer.size, found.sizes.__getitem__) * buffer.dtype.bytes
        assert workspace == host.workspace_bytes(found) and end <= workspace - 16 * KIB * KIB < end + 512
    return fitted


@pytest.mark.parametrize("name", FUSION)
def test_the_fusion_suite(name, tmp_path):
    built = program(name)
    ordered = Tiler(built.chip, built.functions.__getitem__, Settings("AxesReorder"))
    solver = ordered if name in ("rope", "distill_loss") else built.tiler
    calls = [((48, 192 * KIB), known) for known in sizes(name, 0)] + [((7, 248 * KIB), sizes(name, 3)[2])]
    for made in built.plan.kernels:
        assert check(tmp_path, solver, made, calls) == len(calls)


def handmade():
    """Every kind of loop, schedule and score, in one kernel. The sizes and the buffer decide among them."""
    (m, n, k), parts = SIZES, Symbol("parts")
    partial = phase({"reduced": True}, {"align": 16}, reduced=True, exps=9, extra_bytes=4 * KIB)
    split = schedule(
        launch(partial, exports=((parts, partial.phase.loops[:1]),)),
        launch(phase({"single": True}, {"align": 16}), parts, n, reads="y"),
        workspace=(Buffer("a", DType.F32, parts * n, Role.TEMPORARY), Buffer("b", DType.U8, k, Role.TEMPORARY)),
        score=minimum(k % 3 - 1, 0),
    )
    parallel = schedule(
        launch(phase({"align": 8}, {"align": 8}, transposed=True, extra_bytes=2 * KIB)),
        launch(phase({"divides": True}, {}, pitch=3), k, m, writes="z"),
        launch(phase({}, exps=40), n, writes="w"),
        score=k % 2,
    )
    cube = schedule(launch(phase({}, {"divides": True}, {"align": 8}, exps=3, extra_bytes=KIB)), score=-(m % 2))
    return kernel(replace(split, key=7), replace(parallel, key=3), replace(cube, key=11), schedule(score=5))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_random_sizes_and_chips_under_sanitizers(algorithm, tmp_path):
    rng, calls = random.Random(5), []
    for _ in range(100 if algorithm == "AxesReorder" else 25):
        chip = rng.choice([1, 2, 7, 40, 48, 48, 200]), rng.choice([1, 2, 3, 16, 192, 192]) * KIB
        calls.append(
            (chip, {size: int(2 ** rng.uniform(-0.5, top)) for size, top in zip(SIZES, (13, 15, 8), strict=True)})
        )
    calls.append(((48, 192 * KIB), dict(zip(SIZES, (3, 2**31 - 1, 2), strict=True))))  # a prime, with no tail
    fitted = check(
        tmp_path, tiler(algorithm), handmade(), calls, "-fsanitize=address,undefined", "-fno-sanitize-recover"
    )
    assert len(calls) / 2 < fitted < len(calls)


def test_bad_arguments_are_refused(tmp_path):
    m, n = Symbol("m", 2, 100), Symbol("n")
    made = kernel(schedule(launch(phase({}, {}, {}), m, n, n)))
    calls = [((48, FREE), {m: size, n: 5}) for size in (1, 2, 100, 101)]
    calls += [((0, FREE), {m: 5, n: 5}), ((48, 0), {m: 5, n: 5}), ((48, FREE), {m: 5, n: 2**32 - 1})]
    assert [line[0] for line in run(tmp_path, tiler(), made, calls)] == [-1, 0, 0, -1, -1, -1, -1]
