"""Huawei's own compiler lowers our HIVM to calls into its device library, and finds room for our tiles."""

from dataclasses import replace
from pathlib import Path

import pytest
import random_graphs
import subgraphs
from bishengir import CHIP, compiled, complaints, sizes_of, solutions
from huggingface_hub import hf_hub_download
from sketch import Sketch

from tileweld.targets.ascend.hivm import print_function


def shapes_of(workload, size):
    return {name: [size.get(dim, dim) for dim in spec.dims] for name, spec in workload.inputs.items()}


def accepted(program, shapes):
    """Checks every phase of every schedule, and returns their tilings."""
    found = solutions(program, sizes_of(program, shapes))
    assert {function for function, tiling in found if tiling} == set(program.functions.values())
    for function, tiling in found:
        assert complaints(print_function("kernel", function, tiling)) == [], function
    return [tiling for _, tiling in found]


def test_the_fusion_suite(subgraph):
    model, workload = subgraph
    tilings = accepted(compiled(model), shapes_of(workload, workload.sizes[-1]))
    assert max(tiling.ub_bytes for tiling in tilings) > CHIP.ub_bytes // 2  # or that they fit would say little


def test_minilm(workloads):
    workload = workloads["minilm"]
    program = compiled(Path(hf_hub_download(*workload.published)))
    tilings = accepted(program, shapes_of(workload, {"batch": 32, "seq": 200}))
    assert max(tiling.ub_bytes for tiling in tilings) > CHIP.ub_bytes * 0.9


def sketched(build):
    sketch = Sketch()
    program = compiled(sketch.model(build(sketch)))
    sizes = {"n": 30011, "m": 777}
    return program, {x.name: [sizes.get(dim, dim) for dim in x.shape] for x, _ in sketch.inputs}


@pytest.mark.parametrize(
    "build", [subgraphs.half_norm, subgraphs.stencil, subgraphs.lookup_loss, subgraphs.any_and_all]
)
def test_halves_padding_faults_and_bools(build):
    accepted(*sketched(build))


def test_results_that_are_computed_in_place():
    graph, sizes = random_graphs.RandomGraph(41), {"a": 301, "b": 77, "c": 1000}
    shapes = {x.name: [sizes.get(dim, dim) for dim in x.shape] for x, _ in graph.inputs}
    accepted(compiled(graph.model(graph.outputs)), shapes)


@pytest.mark.parametrize("build", [subgraphs.softmax, subgraphs.pixels])
def test_an_oversized_tile_is_rejected(build):
    program, shapes = sketched(build)
    function, tiling = solutions(program, sizes_of(program, shapes))[0]
    assert complaints(print_function("kernel", function, tiling)) == []
    doubled = replace(tiling, factors=(2 * tiling.factors[0], *tiling.factors[1:]))
    assert "ub overflow" in complaints(print_function("kernel", function, doubled))[0]


@pytest.mark.parametrize(
    ("op", "result", "complaint"),
    [
        ("vtanh ins(%x : !T) outs(%y : !U)", "4x8x64", "vtanh is left"),
        ("vreduce <sum> ins(%x : !T) outs(%y : !U) reduce_dims = [1]", "4x1x64", "lacks reduce_sum_ara_float"),
    ],
)
def test_the_check_sees_what_the_exit_status_hides(op, result, complaint):
    text = f"""!T = memref<4x8x64xf32>
        !U = memref<{result}xf32>
        func.func @k(%a: !T, %b: !U) attributes {{hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>}} {{
          %x = memref.alloc() : !T
          %y = memref.alloc() : !U
          hivm.hir.load ins(%a : !T) outs(%x : !T)
          hivm.hir.{op}
          hivm.hir.store ins(%y : !U) outs(%b : !U)
          return
        }}"""
    assert complaint in complaints(text)[0]
