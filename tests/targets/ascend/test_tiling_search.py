"""The search by cost against an exhaustive search and against AxesReorder. Costs are the model's; nothing is timed."""

import itertools

import pytest
from handmade_phases import FREE, SIZES, kernel, launch, phase, schedule, tiler
from tiling_cases import FUSION, ascend_solver, program, sizes

from tileweld.ir.sizes import Symbol
from tileweld.targets.ascend.chips import Chip
from tileweld.targets.ascend.tiling.problem import Problem


@pytest.mark.parametrize("name", FUSION)
def test_the_fusion_suite_is_within_five_per_cent_of_an_exhaustive_search(name):
    for ordered, searched, least, _ in ascend_solver.compare(program(name), sizes(name)):
        assert 0 < least <= searched <= min(1.05 * least, ordered)


def test_the_exhaustive_search_finds_what_plain_loops_find():
    small = tiler("HighPerf", Chip.named("Ascend910B1", cores=3))
    tiled, parts = phase({"reduced": True}, {"align": 8}, exps=30, extra_bytes=FREE - 1024), Symbol("parts")

    def options(*extents):
        problem = Problem(small.model(tiled), extents, FREE)
        for factors in filter(problem.fits, itertools.product(*(range(1, most + 1) for most in problem.most))):
            for tiles_per_core in range(-(-problem.tiles(factors) // 3), problem.tiles(factors) + 1):
                yield problem.choice(0, factors, 3, tiles_per_core), problem.counts(factors)[0]

    (m, n, _), known = SIZES, dict(zip(SIZES, (9, 20, 0), strict=True))
    split = schedule(launch(tiled, exports=((parts, tiled.phase.loops[:1]),)), launch(tiled, parts, n, reads="y"))
    second = {count: min(x.cycles for x, _ in options(count, 20)) for count in range(1, 10)}
    least = min(first.cycles + second[count] for first, count in options(9, 20))
    assert ascend_solver.Exhaustive(small).kernel(kernel(split), known) == least

    parallel = schedule(launch(tiled), launch(tiled, n, m, writes="z"))
    pairs = itertools.product([x for x, _ in options(9, 20)], [x for x, _ in options(20, 9)])
    least = min(max(a.cycles, b.cycles) if a.cores + b.cores <= 3 else a.cycles + b.cycles for a, b in pairs)
    assert ascend_solver.Exhaustive(small).kernel(kernel(parallel), known) == least
    assert small.solve(kernel(parallel), known).cycles <= 1.05 * least
