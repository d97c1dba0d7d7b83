"""What a profile counts. How long anything takes is for the benchmarks."""

from __future__ import annotations

import dataclasses

import numpy as np
from sketch import F32, Sketch

import tileweld
from tileweld.cli.profile import Row, profile, table
from tileweld.runtime.decisions import profiling
from tileweld.runtime.limits import Limits, measure


def test_a_profile_counts_every_kernel_and_the_flops_of_the_matmuls() -> None:
    g = Sketch()
    y = g.input(("n", 48))
    for seed in range(3):
        y = g.op("MatMul", [y, g.constant(np.random.default_rng(seed).random((48, 48)), F32)], None)
    model, feeds = tileweld.compile(g.model([g.op("Neg", [y], None)]), fuse=False), g.feeds({"n": 37})
    build = model._run_with_build(feeds)[1]
    limits = measure(build.isa, build.machine, 0)
    assert all(0 < rate < np.inf for rate in dataclasses.astuple(limits))

    rows = profile(model, build, feeds, limits, 0)
    assert len(rows) < sum(row.count for row in rows) == len(model.kernels)
    assert sum(row.flops for row in rows) == 3 * 2 * 37 * 48 * 48
    assert all(row.bytes > 0 for row in rows)

    with profiling(build) as ticks:
        model.run(feeds)
    counted = list(ticks)
    model.run(feeds)
    assert any(counted) and list(ticks) == counted


def test_the_table_sets_rates_beside_the_limits() -> None:
    limits = Limits(flops=100e9, read=20e9, write=10e9, copy=16e9, ticks=1e9)
    rows = [Row("k0", 2, 3e-3, 150e6, 30e6, ("MatMul 'a'", "Add 'b'", "Add 'c'")), Row("k1", 1, 1e-3, 0, 2e6, ())]
    assert [" ".join(line.split()) for line in table(rows, limits)][1:] == [
        "k0 2 3 ms 75.0% 50.0 50% 10.0 50% MatMul, Add x2",
        "k1 1 1 ms 25.0% - - 2.0 10%",
        "in all 3 4 ms 100.0% 37.5 38% 8.0 40%",
    ]
