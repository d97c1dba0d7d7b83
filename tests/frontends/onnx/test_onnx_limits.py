"""Models past the limits, and damaged ones, get a clear refusal."""

from __future__ import annotations

import mutations
import numpy as np
import pytest
from onnx import parser

import tileweld
from tileweld.errors import LimitError
from tileweld.ir import limits

X = np.float32([1, -2])


def model(nodes, functions="", signature="(float[n] x, bool c) => (float[m] y)"):
    return parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20, "f": 1]> g {signature} {{ {nodes} }} {functions}'
    )


def nested_functions(depth, body):
    head = '<domain: "f", opset_import: ["": 20, "f": 1]>'
    texts = [f"{head} F{n} (a) => (b) {{ {body.replace('NEXT', f'f.F{n + 1}')} }}" for n in range(1, depth)]
    return model("y = f.F1(x)", "\n".join([*texts, f"{head} F{depth} (a) => (b) {{ b = Neg(a) }}"]))


def nested_branches(depth):
    nodes = f"y{depth} = Neg(x)"
    for n in reversed(range(depth)):
        nodes = f"""y{n} = If(c) <then_branch = t () => (float[n] y{n + 1}) {{ {nodes} }},
                                  else_branch = e () => (float[n] z) {{ z = Identity(x) }}>"""
    return model(f"{nodes} y = Identity(y0)")


def growing_loops(depth):
    """Each level appends one element to what it carries."""
    nodes = f"w{depth} = Identity(v{depth})"
    for n in reversed(range(depth)):
        nodes = f"""w{n} = Loop(one, "", start) <body = b (int64 i{n}, bool c{n}, float[?] u{n})
                => (bool d{n}, float[?] t{n}) {{
            d{n} = Identity(c{n})
            v{n + 1} = Identity(u{n})
            {nodes}
            t{n} = Concat <axis = 0> (u{n}, w{n + 1}) }}>"""
    constants = "one = Constant <value_int = 1> () start = Constant <value_floats = [7.0]> ()"
    return model(f"{constants} {nodes} y = Identity(w0)")


def doublings(count):
    steps = (f"n{n} = Neg(v{n}) v{n + 1} = Concat <axis = 0> (v{n}, n{n})" for n in range(count))
    return model(f"v0 = Constant <value = int8[1] {{1}}> () {' '.join(steps)} y = Cast <to = 1> (v{count})")


def test_models_at_the_limits_run():
    feeds = {"x": X, "c": np.array(True)}
    for deep in nested_functions(limits.MOST_NESTING, "b = NEXT(a)"), nested_branches(24):
        np.testing.assert_array_equal(tileweld.compile(deep, strict=True).run(feeds)[0], -X)
    np.testing.assert_array_equal(tileweld.compile(growing_loops(3), strict=True).run(feeds)[0], [7] * 4)
    tall = model("y = Neg(x)", signature=f"(float[{'1,' * (limits.MOST_AXES - 1)}2] x) => (float y)")
    np.testing.assert_array_equal(tileweld.compile(tall).run({"x": X.reshape(*[1] * 31, 2)})[0].reshape(-1), -X)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: nested_functions(limits.MOST_NESTING + 1, "b = NEXT(a)"), "nest over 64"),
        (lambda: nested_functions(40, "t = NEXT(a) b = NEXT(t)"), "250,000 nodes"),
        (lambda: growing_loops(20), "built over 256 times"),
        (lambda: model("y = Neg(x)", signature=f"(float[{'1,' * 32}2] x) => (float y)"), "32 axes"),
        (lambda: model(f"a = Constant <value_ints = {list(range(32))}> () y = Unsqueeze(x, a)"), "32 axes"),
        (lambda: model(f"s = Constant <value_ints = [{2**40}, {2**40}]> () y = ConstantOfShape(s)"), "56 elements"),
    ],
    ids=["nesting", "nodes", "rebuilds", "input's rank", "result's rank", "elements"],
)
def test_a_model_past_a_limit_is_refused_and_does_not_fall_back(make, words):
    with pytest.raises(LimitError, match=words):
        tileweld.compile(make())


def test_the_limit_on_elements_holds_inside_an_op():
    signature = "(float[1, 1, 4, 4] x, float[3, 4] boxes, int64[3] images) => (float y)"
    with pytest.raises(LimitError, match=r"RoiAlign.*56 elements"):
        tileweld.compile(model(f"y = RoiAlign <sampling_ratio = {2**62}> (x, boxes, images)", signature=signature))


def test_subgraphs_too_deep_for_protobuf_are_not_called_corrupt():
    deep = model("y = Neg(x)")
    graph = deep.graph
    for _ in range(40):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=5).g
    with pytest.raises(LimitError, match="nests its subgraphs"):
        tileweld.compile(deep)


@pytest.mark.parametrize(
    "make",
    [lambda: model("s = Constant <value_ints = [1099511627776]> () y = ConstantOfShape(s)"), lambda: doublings(40)],
)
def test_a_constant_larger_than_memory_is_refused(make):
    with pytest.raises(tileweld.TileweldError, match="memory"):
        tileweld.compile(make()).run({"x": X, "c": np.array(True)})


def test_mutants_give_a_program_or_a_tileweld_error():
    models = mutations.originals()
    assert all(mutations.survives(original.SerializeToString()) for original in models)
    assert 20 < sum(mutations.survives(mutations.mutant(models, seed)) for seed in range(200)) < 180
