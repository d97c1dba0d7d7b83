"""Reads model_info.json as its format describes it, with none of the writer's code."""

import json
import math
import operator
import re

import pytest
from handmade_phases import kernel, launch, phase, schedule, tiler
from tiling_cases import FUSION, program, sizes

from tileweld.targets.ascend.tiling.model_info import model_info
from tileweld.targets.ascend.tiling.tiler import arguments

CALLS = {"Ceiling": math.ceil, "Floor": math.floor, "Max": max, "Min": min, "Mod": operator.mod}
AXIS_KEYS = {"axis_pos", "bind_multicore", "from_axis", "is_last", "is_node_innerest_dim", "name", "orig_axis", "size"}
SIZE_KEYS = {"align", "const_value", "expr_max_value", "max_value", "min_value", "related_scope", "symbol_expr", "type"}
PIPE_ORDER = ["AIV_MTE2", "AIV_MTE3", "AIV_VEC"]


def unwrap(wrapped):
    ((text,),) = wrapped
    assert isinstance(text, str) and text
    return text


def value(text, known):
    """AscIR's expressions are Python's, given these calls and no other operators."""
    assert not re.search(r"[^\w.,+*/() -]|\*\*|//|\de", text)
    return eval(text, {"__builtins__": CALLS}, known)


def read(text):
    document = json.loads(text)
    assert text == json.dumps(document, sort_keys=True, separators=(",", ":")) and list(document) == ["model_info"]
    for entry in document["model_info"]:
        ours = {"shared_exprs", "cache_line_config"}
        assert set(entry) == {"arg_list", "eq_exprs", "hardware_cons", "leq_exprs", "objects", "tiling_case_id", *ours}
        earlier = {}
        for axis in entry["arg_list"]:
            size, position = axis["size"], unwrap(axis["axis_pos"])
            assert set(axis) == AXIS_KEYS and set(size) == SIZE_KEYS and axis["name"] not in earlier
            *parents, end = axis["from_axis"].split(",")
            *originals, other_end = axis["orig_axis"].split(",")
            assert end == other_end == "" and set(parents) <= set(earlier)
            assert (position == "ORIGIN") == (not parents) and {earlier[name] for name in originals} <= {"ORIGIN"}
            fixed = size["expr_max_value"], size["const_value"] if size["type"] == "var" else size["symbol_expr"]
            assert fixed == {"var": ("null", 0), "const": ("0", "")}[size["type"]]
            earlier[axis["name"]] = position
    return document["model_info"]


def check(entry, known, tiling):
    """The entry, evaluated at the solver's choice, says what the solver says."""
    known, axes = dict(known), {axis["name"]: axis for axis in entry["arg_list"]}
    for loop, factors in zip(tiling.launch.tiled.phase.loops, tiling.factors, strict=True):
        size = axes[f"z{loop.position}t"]["size"]
        known[size["symbol_expr"]] = factors * value(unwrap(size["align"]), known)
        assert [*map(unwrap, size["related_scope"])] == ["UB"]
    split = {unwrap(axis["axis_pos"]): axis["size"]["symbol_expr"] for axis in axes.values() if axis["bind_multicore"]}
    if tiling.factors:
        known[split["INNER"]] = tiling.tiles_per_core
        assert value(split["OUTER"], known) == tiling.cores
    for position, count in enumerate(tiling.counts):
        assert value(axes[f"z{position}T"]["size"]["symbol_expr"], known) == count
    for name, text in entry["shared_exprs"]:
        known[unwrap(name)] = value(unwrap(text), known)
    for copy in entry["cache_line_config"]:
        assert copy["cache_line_size"] == 512 and value(unwrap(copy["cache_line_expr"]), known) > 0
    hardware = [(unwrap(name), value(unwrap(use), known)) for name, use in entry["hardware_cons"]]
    assert hardware == [("UB", tiling.ub_bytes), ("CORENUM", tiling.cores)]
    pipes = {unwrap(pipe): float(value(unwrap(cycles), known)) for pipe, cycles in entry["objects"]}
    assert list(pipes) == [pipe for pipe in PIPE_ORDER if pipe in pipes]
    assert {pipe: pipes.get(pipe, 0) for pipe in PIPE_ORDER} == pytest.approx(tiling.pipes)
    assert abs(max(pipes.values()) + 300 - tiling.cycles) <= 0.51
    assert all(value(unwrap(excess), known) <= 0 for excess in entry["leq_exprs"].get("NORMAL", []))
    for parent, child in entry["eq_exprs"].get("NO_TAIL", []):
        assert value(unwrap(parent), known) % value(unwrap(child), known) == 0


@pytest.mark.parametrize("name", FUSION)
def test_the_expressions_give_the_solvers_figures(name):
    built = program(name)
    for made in built.plan.kernels:
        entries = read(text := model_info(built.tiler, made))
        assert len(text) < 200_000 and entries[0]["cache_line_config"]
        assert len(entries) == sum(len(x.launches) for x in made.schedules)
        for values in sizes(name)[1:]:
            found = built.tiler.solve(made, values)
            known = {f"s{n}": values[size] for n, size in enumerate(arguments(made))}
            exported = [size for x in found.schedule.launches for size, _ in x.exports]
            known |= {f"Rm{n or ''}_org_size": found.sizes[size] for n, size in enumerate(exported)}
            first = sum(len(x.launches) for x in made.schedules[: found.index])
            for entry, tiling in zip(entries[first:], found.phases, strict=False):
                check(entry, known, tiling)


def test_the_r_sub_case_stands_before_its_base_with_the_same_id_and_the_other_order():
    made = kernel(schedule(launch(phase({"reduced": True, "divides": True}, {"align": 16}, reduced=True))))
    entries = read(model_info(tiler(), made))
    inner = [[x["name"] for x in entry["arg_list"] if x["axis_pos"] == [["INNER"]]] for entry in entries]
    assert inner == [["z1t", "z0t", "z0Tz1Tb"], ["z0t", "z1t", "z0Tz1Tb"]]
    assert [entry["tiling_case_id"] for entry in entries] == [0, 0]
    assert entries[0]["eq_exprs"] == {"NO_TAIL": [[[["s0"]], [["z0t_size"]]]]}
    assert next(axis for axis in entries[0]["arg_list"] if axis["name"] == "z1t") == {
        **{"name": "z1t", "axis_pos": [["INNER"]], "from_axis": "z1,", "orig_axis": "z1,"},
        **{"bind_multicore": False, "is_last": True, "is_node_innerest_dim": True},
        "size": {
            **{"type": "var", "symbol_expr": "z1t_size", "const_value": 0, "expr_max_value": "null"},
            **{"align": [["16"]], "related_scope": [[["UB"]]], "min_value": -1, "max_value": -1},
        },
    }
    found = tiler().solve(made, dict(zip(arguments(made), (1001, 333), strict=True)))
    check(entries[0], {"s0": 1001, "s1": 333}, found.phases[0])
    assert len(read(model_info(tiler("HighPerf"), made))) == 1
