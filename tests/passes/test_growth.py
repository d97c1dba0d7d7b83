"""Compiling grows no faster than the graph. Nothing is timed: the work is counted in calls and in bytes of C."""

import cProfile
import sys

import numpy as np
import onnxruntime
import pytest
from growing import FAMILIES

import tileweld
from tileweld.ir import sizes
from tileweld.ir.sizes import Named, Symbol, evaluate, maximum, minimum, proves, substitute, symbols, total
from tileweld.ir.trace import Trace
from tileweld.ir.variants import Variant
from tileweld.options import Options
from tileweld.schedule.pipeline import plan_graph
from tileweld.store.sources import ModelSource
from tileweld.targets.cpu.facts import cpu_target
from tileweld.targets.cpu.isa import ISAS
from tileweld.targets.cpu.program import assemble

# Counts at which each family has met the bound that it is about.
COUNTS = {
    "shuffles": 12,
    "padded_shuffles": 12,
    "shuffled_ranges": 8,
    "transposed_reshapes": 10,
    "slices": 20,
    "strided_slices": 6,
    "computed_pads": 8,
    "resizes": 6,
    "fixed_appends": 14,
    "concat": 24,
    "concat_of_columns": 24,
    "concat_and_split": 20,
    "sum_of_many": 24,
}


def program_of(origin):
    graph = origin.graph(Options.checked(), Variant(), Trace())
    return assemble(plan_graph(graph, cpu_target(ISAS["avx2"]), fuse=True, trace=Trace()), ISAS["avx2"])


def work(name, count):
    """Calls of Python functions, and bytes of C."""
    origin, profile = ModelSource(FAMILIES[name].model(count)[0].SerializeToString()), cProfile.Profile(builtins=False)
    for module in [sys.modules[name] for name in sys.modules if name.startswith(("tileweld.ir", "tileweld.passes"))]:
        for function in vars(module).values():
            getattr(function, "cache_clear", lambda: None)()
    with profile:
        program = program_of(origin)
    return np.array([sum(entry.callcount for entry in profile.getstats()), sum(map(len, program.units))])


@pytest.mark.parametrize("name", COUNTS)
def test_three_times_the_graph_is_about_three_times_the_work(name):
    work(name, 1)  # imports
    assert max(work(name, 3 * COUNTS[name]) / work(name, COUNTS[name])) < 5


@pytest.mark.parametrize("name", [*COUNTS, "gathers", "pads", "halves"])
def test_results_are_right_past_the_bounds(name):
    model, feeds = FAMILIES[name].model(COUNTS.get(name, 36))
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for got, want in zip(tileweld.compile(model).run(feeds), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, strict=True)


@pytest.mark.parametrize("target", ["cpu", "Ascend910B1"])
def test_a_deep_chain_of_sizes_is_right_at_each_size_and_when_empty(target):
    model = tileweld.compile(FAMILIES["slices"].model(40)[0], target=target)
    for length in 0, 1, 79, 80, 81, 200:
        x = np.random.default_rng(length).random((2, length), np.float32)
        np.testing.assert_array_equal(model.run({"x0": x})[0], x[:, 40:-40], strict=True)


def test_the_parts_of_a_wide_concat_share_their_code():
    origin = ModelSource(FAMILIES["concat"].model(40)[0].SerializeToString())
    program = program_of(origin)
    assert len(program.units) < 8


def nested(n, steps, least, most):
    """Each step mentions the last three times, and some are negative."""
    for step in range(steps):
        n = most(least(n // 3 - step % 7, 90) + n % 5, -20) - n // 4
    return n


def test_nested_sizes_stay_short_and_keep_their_values():
    n, m = Symbol("n"), Symbol("m")
    size = nested(n, 120, minimum, maximum)
    assert len(size.key) < 2000 and len(str(size)) < 10_000 and symbols(size) == (n,)
    renamed = substitute(size, {n: m})
    assert symbols(renamed) == (m,)
    for value in 0, 1, 17, 10**6:
        assert evaluate(size, {n: value}.get) == evaluate(renamed, {m: value}.get) == nested(value, 120, min, max)


def test_a_name_keeps_the_sign_of_its_size_and_gives_way_when_that_is_short():
    parts = [Symbol(f"n{i}") for i in range(20)]
    whole, difference = sizes.bounded(total(parts)), sizes.bounded(total(parts[1:]) - parts[0])
    assert isinstance(whole, Named) and isinstance(difference, Named)
    assert proves(whole) and not proves(difference) and not proves(-difference)
    assert substitute(whole, dict.fromkeys(parts, parts[0])) == 20 * parts[0]
