"""AxesReorder's steps and the rules for cases, results and waves, against figures worked out by hand."""

import math

import pytest
from handmade_phases import CHIP, FREE, SIZES, kernel, launch, phase, schedule, solve, tiler

from tileweld import TileweldError, UnsupportedError
from tileweld.ir.dtypes import DType
from tileweld.ir.sizes import Symbol
from tileweld.ir.values import Buffer, Role
from tileweld.targets.ascend.chips import Chip
from tileweld.targets.ascend.tiling.axes_reorder import prefers
from tileweld.targets.ascend.tiling.settings import ALGORITHMS, Settings

M, N, K = SIZES
ROOM = FREE // 8  # elements in the largest tile: 24,544
COARSE = {"att_accuracy_level": 0}


def only(*arguments, **options):
    (found,) = solve(*arguments, **options).phases
    return found


def test_a_tile_fills_the_buffer_and_the_tiles_fill_the_cores():
    found = only(phase({"align": 16}), 10**7, **COARSE)
    assert (found.factors, found.ub_bytes) == ((ROOM // 16,), FREE)
    assert (found.counts, found.tiles_per_core, found.cores) == ((408,), 9, 46)


def test_the_innermost_axis_grows_first_and_stops_at_its_rounded_up_extent():
    assert only(phase({}, {"align": 16}), 5000, 1000, **COARSE).factors == (ROOM // 1008, 63)


def test_an_axis_with_no_tail_steps_down_to_a_divisor():
    assert only(phase({"divides": True}, {"align": 16}), 7 * 11 * 13, 1000, **COARSE).factors == (13, 63)


@pytest.mark.parametrize(("extent", "tile"), [(13, 13), (101, 101), (128, 128), (131, 128), (1001, 1000)])
def test_an_innermost_tile_is_whole_blocks_unless_it_is_short(extent, tile):
    assert only(phase({}), extent, **COARSE).factors == (tile,)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_loop_that_the_graph_does_not_split_takes_single_steps(algorithm):
    assert only(phase({"single": True}, {"align": 16}), 5000, 32, algorithm=algorithm).factors[0] == 1


def test_the_two_innermost_axes_of_a_transpose_grow_together():
    rows, columns = only(phase({"align": 8}, {"align": 8}, transposed=True), 4096, 4096, **COARSE).factors
    assert sorted((8 * rows, 8 * columns)) == [152, 160]  # the square root of ROOM is 156


def test_the_r_sub_case_comes_first_and_reverses_the_order():
    tiled = phase({"reduced": True}, {"align": 16}, reduced=True)
    assert [(case.key, case.tag) for case in tiled.cases] == [(0, "R"), (0, "")]
    assert tiler().model(tiled).orders == ((1, 0), (0, 1))
    found = only(tiled, 100_000, 1024)
    assert (found.case.tag, found.factors) == ("R", (ROOM // 1024, 64))
    assert only(tiled, 1, 1024).case.tag == ""  # its score is -1 while the reduced axis is too short to divide


@pytest.mark.parametrize(
    ("later", "earlier", "wins"),
    [
        ((1000, 1), (6001, 90), True),  # a gap above 5000 cycles decides
        ((6001, 90), (1000, 1), False),
        ((6000, 19), (1000, 18), True),  # below it, 19% of the buffer beats less
        ((1000, 18), (6000, 19), False),
        ((2000, 9), (1000, 8), True),  # and of two that use less, the fuller wins
        ((1000, 19), (1001, 90), True),  # otherwise the cheaper
        ((1000, 90), (1000, 19), False),  # a tie keeps the earlier
    ],
)
def test_choosing_a_case(later, earlier, wins):
    assert prefers(*later, *earlier, 100) is wins


def test_trade_off_mode_shrinks_tiles_for_the_cores_but_keeps_a_share_of_the_buffer():
    heavy, strided = phase({}, {"align": 16}, reduced=True), phase({}, {"align": 16}, pitch=2)
    assert only(heavy, 200, 1024).cores == 20  # 40% of 48
    assert only(strided, 200, 1024).cores == 40  # 80% is 39, and no tile size makes 39
    assert only(heavy, 24, 1024).factors == (3, 52)  # 10% of the buffer is 2.4 whole rows, and then 3 rows of 819
    plain = phase({}, {"align": 16})
    assert only(plain, 200, 1024, **COARSE).cores == 9
    assert only(plain, 200, 1024, att_corenum_threshold=100).factors[0] == math.ceil(0.2 * FREE / (8 * 1024))
    assert only(plain, 200, 1024, att_ub_threshold=0).cores == 20


def test_refinement_tries_other_core_counts_and_evens_the_tiles():
    tiled = phase({"align": 16}, exps=20)
    coarse, refined = only(tiled, 100_000, **COARSE), only(tiled, 100_000)
    assert coarse.cores == 5 and refined.cores > 5 and refined.cycles < coarse.cycles
    assert refined.factors[0] == math.ceil(100_000 / 16 / (refined.cores * refined.tiles_per_core))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_empty_axis_succeeds_at_once_even_where_nothing_would_fit(algorithm):
    found = solve(phase({}, {}, extra_bytes=10**6), 0, 7, algorithm=algorithm)
    assert (found.cycles, found.cores, found.phases[0].counts) == (0, 0, (0, 7))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_nothing_fits(algorithm):
    with pytest.raises(UnsupportedError, match=f"Exp 'e'.*smallest tile takes {FREE + 64} bytes, and {FREE} are free"):
        solve(phase({}, extra_bytes=FREE), 100, algorithm=algorithm)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("kinds", "scores", "winner"),
    [
        ("dear cheap", (0, 0), 1),
        ("cheap cheap", (0, 0), 0),
        ("dear cheap", (0, -1), 0),
        ("cheap dear cheap", (0, 1, 1), 1),
        ("dear unfit cheap", (0, 1, -1), 2),
        ("none dear", (1, 0), 1),
    ],
)
def test_choosing_a_result(algorithm, kinds, scores, winner):
    phases = {"cheap": [phase({})], "dear": [phase({}, exps=99)], "unfit": [phase({}, extra_bytes=FREE)], "none": []}
    made = (
        schedule(*map(launch, phases[kind]), score=score) for kind, score in zip(kinds.split(), scores, strict=True)
    )
    assert solve(kernel(*made), 10**5, algorithm=algorithm).index == winner


def test_independent_phases_are_packed_in_order_into_waves():
    tiled = phase({"align": 16})
    launches = [launch(tiled, size, writes=f"y{n}") for n, size in enumerate((M, N, K, N))]
    found = solve(kernel(schedule(*launches)), 20 * ROOM, 25 * ROOM, 4 * ROOM)
    assert [(x.wave, x.first_core, x.cores) for x in found.phases] == [(0, 0, 20), (0, 20, 25), (1, 0, 4), (1, 4, 25)]
    cycles = [x.cycles for x in found.phases]
    assert (found.cycles, found.cores) == (max(cycles[:2]) + max(cycles[2:]), 45)


@pytest.mark.parametrize("cores", [1, 2, 48])
def test_the_search_gives_the_phases_of_a_wave_disjoint_cores(cores):
    tiled, chip = phase({"align": 16}), Chip.named(CHIP.name, cores=cores)
    made = kernel(schedule(*(launch(tiled, size, writes=f"y{n}") for n, size in enumerate((M, N, K, N)))))
    found = solve(made, 30_000, 9_000, 0, algorithm="HighPerf", chip=chip)
    taken = [(x.wave, x.first_core + core) for x in found.phases for core in range(x.cores)]
    assert len(set(taken)) == len(taken) and found.cores <= cores
    assert len({wave for wave, _ in taken}) == {1: 3, 2: 2, 48: 1}[cores]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_phases_that_depend_on_each_other_take_turns(algorithm):
    tiled, between = phase({"align": 16}), Buffer("w", DType.F32, M, Role.TEMPORARY)
    for made in (
        schedule(launch(tiled), launch(tiled, reads="y", writes="z")),
        schedule(launch(tiled), launch(tiled, reads="z", writes="x")),
        schedule(launch(tiled), launch(tiled, writes="z"), workspace=(between,)),
    ):
        found = solve(kernel(made), 1000, algorithm=algorithm)
        assert [(x.wave, x.first_core) for x in found.phases] == [(0, 0), (1, 0)]
        assert found.cycles == sum(x.cycles for x in found.phases)


def two_phases():
    """The second has 2000 operations to do for each tile of the first."""
    first, second, parts = (
        phase({"align": 16, "reduced": True}, exps=50),
        phase({"single": True}, exps=2000),
        Symbol("p"),
    )
    return kernel(
        schedule(launch(first, exports=((parts, first.phase.loops),)), launch(second, parts, reads="y"))
    ), parts


def test_a_later_phase_gets_the_tile_count_and_the_search_weighs_what_that_costs():
    made, parts = two_phases()
    ordered, searched = (solve(made, 48 * 48 * 500, algorithm=algorithm) for algorithm in ALGORITHMS)
    for found in ordered, searched:
        assert found.sizes[parts] == found.phases[0].counts[0] == found.phases[1].sizes[0]
    assert searched.cycles <= ordered.cycles and searched.sizes[parts] <= 48


def test_kernels_that_differ_in_the_names_of_their_sizes_share_a_solver_and_its_solution():
    tiled, shared = phase({"align": 16}), tiler("HighPerf")
    first, second = (shared.solve(kernel(schedule(launch(tiled, size))), {size: 10**5}) for size in (M, K))
    assert first.phases[0].factors is second.phases[0].factors
    assert shared.model.cache_info().misses == 1


@pytest.mark.parametrize(
    "options", [{"tiling_algorithm": "Golden"}, {"att_ub_threshold": 101}, {"att_accuracy_level": None}]
)
def test_bad_settings_are_named(options):
    with pytest.raises(TileweldError, match=f"{next(iter(options))} must be"):
        Settings(**options)
