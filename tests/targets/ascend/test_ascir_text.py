"""AscIR's text forms and expressions, the graph builder's errors, and AscIR files as models."""

import math
import pickle
import random
import re
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from ascir_sketch import CHIP, Impl, Sketch, feed, normal
from numpy.testing import assert_allclose, assert_array_equal

import tileweld
from tileweld.ascend import FusedGraph, HintGraph, SizeExpr, ascir, ascir_api, deserialize, dtypes, ops, serialize
from tileweld.cli.main import main
from tileweld.frontends import ascir as frontend
from tileweld.frontends.ascir import expressions
from tileweld.ir.sizes import Symbol, evaluate

SAMPLES = Path(__file__).parents[4] / "shared/ascend/samples/cann-licensed"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="Huawei's samples are not beside the checkout")


def refused(words):
    return pytest.raises(TypeError, match=words, check=lambda error: isinstance(error, tileweld.TileweldError))


def centred(name='rows "ü"'):
    g = Sketch("s0", "s1", name=name)
    x = g.LeakyRelu(g.load(), negative_slope=0.5)
    return g.out(g.Sub(x, g.Broadcast(g.Mean(x, size=[g.sizes[0], 1]))))


def centred_in_numpy(x):
    x = np.where(x < 0, x / 2, x)
    return x - x.mean(1, keepdims=True)


def wrapped(graph):
    fused = FusedGraph("outer")
    call = ops.AscGraph("call", graph, fused)
    call.x = [ops.Data("x", fused).y]
    ops.Output("y").x = call.y[0]
    return fused


@needs_samples
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("asc_graph_one_data", "asc_graph"),
        ("asc_graph_abs_chain", "asc_graph"),
        ("compute_graph_abs_chain", "compute_graph"),
    ],
)
def test_huaweis_dumps_load_and_round_trip(name, kind):
    text = serialize(deserialize(kind, (SAMPLES / f"{name}.txt").read_text()))
    assert serialize(deserialize(kind, text)) == text
    assert len(re.findall(r'type: \\?"Abs', text)) == 12 * ("chain" in name)


@needs_samples
@pytest.mark.parametrize(("name", "target"), [("asc_graph_abs_chain", "cpu"), ("compute_graph_abs_chain", CHIP)])
def test_huaweis_abs_chain_runs(name, target):
    model, x = tileweld.compile(SAMPLES / f"{name}.txt", target=target), normal(1024, 1025, 10)
    assert len(model.kernels) == 1
    assert np.array_equal(feed(model, x)[0], np.abs(x))


def test_written_graphs_read_back_the_same():
    impl = Impl(centred(), key=5)
    impl.split(0)
    for kind, graph in ("asc_graph", centred()), ("asc_graph", impl.graph), ("compute_graph", wrapped(centred())):
        text = serialize(graph)
        again = deserialize(kind, text)
        assert text.isascii() and serialize(again) == text and again.get_name() == graph.get_name()
        assert ascir.utils.debug_str(again) == ascir.utils.debug_str(graph)
    text = serialize(centred())
    assert "tiling_key: -1" in text and 'align: "1"' in text and "dtype" not in text and "id: 0" not in text


def test_older_dumps_read_as_todays():
    text = serialize(centred())
    old = re.sub(r"\s*output_nums: 1", "", text.replace('align: "1"', "align: 1"))
    old = re.sub(r"api \{[^}]*\}", "api { type: 2 compute_type: 8 unit: 7 }", old)
    assert serialize(deserialize("asc_graph", old)) == text
    with refused(rf'line {old.count(chr(10)) + 1}, .*no field named "colour"'):
        deserialize("asc_graph", old + "colour: 1")


def test_nodes_may_come_in_any_order():
    head, *nodes = re.split(r"(?m)^(?=asc_node|graph_name)", serialize(centred()))
    x = normal(4, 9)
    model = tileweld.compile("".join([*reversed(nodes), head]).encode(), target=CHIP)
    assert_allclose(feed(model, x)[0], centred_in_numpy(x), atol=1e-6)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("tiling_key: -1", "tiling_keys: -1", r'line 2, column 3: .* no field named "tiling_keys"'),
        ("tiling_key: -1", 'tiling_key: "x"', "line 2"),
        ('src_node_name: "load_0"', 'src_node_name: "lost"', "LeakyRelu 'leakyrelu_0': src_node_name 'lost'"),
        ('src_node_name: "load_0"', 'src_node_name: "load_0" src_out_index: 1', "src_out_index is 1"),
        ('src_node_name: "load_0"', 'src_node_name: "sub_0"', "depends on its own result"),
        ('name: "mean_0"\n    type', 'name: "sub_0"\n    type', "Two nodes have the name 'sub_0'"),
        ("input_nums: 1", "", "input_names, input_ir_type, input_nums in ir_def differ in length"),
        ('strides: "s1"', "", "Load 'load_0': axis_ids, repeats and strides differ in length"),
        ('repeats: "s1"', 'repeats: "s1 +"', r"Load 'load_0': 's1 \+' is not an expression"),
        ('size: "s0"', "size: \"__import__('os')\"", "axis 'z0': .* is not an expression"),
        ("axis_ids: 1", "axis_ids: 9", r"axis_ids is \[0, 9\]"),
    ],
)
def test_bad_text_names_its_line_or_key(old, new, words):
    text = serialize(centred()).replace(old, new, 1)
    with refused(words):
        deserialize("asc_graph", text)
    with refused(words):
        tileweld.compile(text.encode())


def test_bad_compute_graphs_and_kinds():
    text = serialize(wrapped(centred()))
    for old, new, words in [
        ('"call:0"', '"gone:0"', "op 'y': 'gone:0' is not the name of an op"),
        ('"call:0"', '"call:3"', "'call' has no such output"),
        ('"x:0"', '""', "input 0, which Data 'data_0' reads, is not connected"),
        ("tiling_key", "key", "op 'call': its attribute `ascgraph`, line 2"),
    ]:
        with refused(words):
            deserialize("compute_graph", text.replace(old, new))
    for kind, bad, words in (
        ("graph", text, "value of type is invalid"),
        ("asc_graph", 5, "str"),
        ("asc_graph", "", "empty"),
    ):
        with refused(words):
            deserialize(kind, bad)


def test_a_compute_graphs_descriptors_and_shape_environment_count():
    def shape(*sizes):
        fields = " ".join(f'origin_symbol_shape: "{size}"' for size in sizes)
        return f"{{ attr_groups {{ attr_group_def {{ tensor_attr_group {{ {fields} }} }} }} }}"

    text = serialize(wrapped(centred())).replace('input: "x:0"', f'input: "x:0" output_desc {shape("(s0 * s1)")}')
    text = text.replace('type: "Data"\n}', 'type: "Data" output_desc { shape { dim: -1 dim: 2 dim: -1 } } }')
    text = text.replace('repeats: \\"s1\\"', 'repeats: \\"(2 * h)\\"').replace('\\"s1\\"', '\\"(2 * h)\\"')
    text = text.replace('size_var: \\"(2 * h)\\"', "").replace("(s0 * s1)", "(s0 * 2 * h)")
    text += """attr_groups { attr_group_def { shape_env_attr_group {
        symbol_to_source { key: "s0" value {} } symbol_to_source { key: "h" value { dim_idx: 2 } }
        symbol_check_infos { expr: "LogicAnd(ExpectLt(s0, 5), ExpectNe(h, 1))" } shape_setting { new_field: 1 } } } }"""
    model, x = tileweld.compile(text.encode(), target=CHIP), normal(3, 2, 7)
    assert_allclose(feed(model, x)[0], centred_in_numpy(x.reshape(3, 14)).ravel(), atol=1e-6)
    for bad in (5, 2, 7), (3, 2, 1):
        with pytest.raises(tileweld.TileweldError, match="holds only where LogicAnd"):
            feed(model, normal(*bad))


def test_symbol_sources_and_output_shapes():
    info = deserialize(
        "symbol_source_info",
        '{"s0": "GetDimValueFromGraphInputData(0, 0);", "s1": "GetDimValueFromGraphInputData(2,1)"}',
    )
    assert [info.source(name) for name in info] == [(0, "dim", 0), (2, "dim", 1)]
    assert len(deserialize("symbol_source_info", "[1]")) == 0
    assert deserialize("output_symbol_shape", '[["s0", "4"], []]') == [["s0", "4"], []]
    for kind, text, words in [
        ("symbol_source_info", '{"s0": 1}', "key 's0'"),
        ("symbol_source_info", '{\n"s0": }', "line 2"),
        ("output_symbol_shape", '[["1"], [2]]', "output 1"),
        ("output_symbol_shape", '[["s0 s1"]]', "output 0: 's0 s1' is not an expression"),
    ]:
        with refused(words):
            deserialize(kind, text)


def mutations(text, rng, count):
    words = re.findall(r'"(?:\\.|[^"])*"|[\w.-]+|\s+|.', text)
    strings = [word for word in words if word.startswith('"')]
    strings += [
        '"0"',
        '"-1"',
        '"s0 / 0"',
        '"s1 / 3"',
        '"Pow(s0, 99)"',
        '"Concat"',
        '"Split"',
        '"Gather"',
        '"Scalar"',
        '""',
    ]
    places = [n for n, word in enumerate(words) if word.startswith('"') or word.lstrip("-").isdigit()]
    for _ in range(count):
        changed = list(words)
        for n in rng.sample(places, rng.randint(1, 3)):
            changed[n] = (
                rng.choice(strings) if words[n].startswith('"') else str(rng.choice([-1, 0, 1, 2, 3, 5, 27, 2**62]))
            )
        lines = "".join(changed).splitlines()
        if rng.random() < 0.3:
            at = rng.randrange(len(lines))
            lines[at : at + rng.randint(1, 4)] = rng.choice([[], [lines[at]] * 2])
        yield "\n".join(lines)


def test_a_damaged_text_gives_a_graph_or_an_error():
    impl, outcomes = Impl(centred(), key=1), set()
    impl.split(impl.split(0)[0], block=True)
    for graph in centred(), impl.graph, wrapped(centred()):
        for text in mutations(serialize(graph), random.Random(0), 40):
            try:
                outcomes.add(type(frontend.to_graph(frontend.load(text))).__name__)
            except tileweld.TileweldError as error:
                assert isinstance(error, TypeError | tileweld.UnsupportedError)
                outcomes.add(type(error).__name__)
    assert outcomes >= {"Graph", "BadText"}


FUNCTIONS = {"Ceiling": math.ceil, "Floor": math.floor, "Abs": abs, "Max": max, "Min": min, "Pow": pow}
FUNCTIONS |= {"Mod": lambda a, b: a % b, "Rational": lambda a, b: a / b}


def random_expression(rng, depth):
    if not depth:
        return rng.choice(["a", "b", "2", "3", "Rational(1 , 2)"])
    x, y = (random_expression(rng, rng.randrange(depth)) for _ in "xy")
    forms = [*(f"({x} {sign} {y})" for sign in "+-*/"), *(f"{f}({x}, {y})" for f in ("Max", "Min", "Mod"))]
    return rng.choice([*forms, *(f"{f}({x})" for f in ("Ceiling", "Floor", "Abs", "-")), f"Pow({x}, 2)"])


def test_expressions_agree_with_fractions_and_survive_printing():
    rng, checked = random.Random(1), 0
    for _ in range(300):
        text, values = random_expression(rng, 3), {"a": rng.randrange(9), "b": rng.randrange(1, 9)}
        scope = {**FUNCTIONS, "F": Fraction, **{name: Fraction(n) for name, n in values.items()}}
        scope |= {name: lambda x, f=FUNCTIONS[name]: Fraction(f(x)) for name in ("Ceiling", "Floor")}
        try:
            expected = eval(re.sub(r"\d+", r"F(\g<0>)", text), scope)
        except ZeroDivisionError:
            continue
        for form in text, SizeExpr(text).expression:
            parts = (evaluate(x, lambda var, values=values: values[var.name]) for x in expressions.ratio(form, Symbol))
            assert Fraction(*parts) == expected, (text, form, values)
        checked += 1
    assert checked > 250


def test_size_expressions_do_arithmetic():
    s = HintGraph("g").create_size("s0")
    assert (SizeExpr(1) / 2).expression == "Rational(1 , 2)" and (s * 6 / 3).expression == "(s0 * 2)"
    assert (s + 1) ** 2 - s * s == 2 * s + 1 and -s + s == 0 and (4 * s + 1) // 2 == 2 * s and (4 * s + 1) % 2 == 1
    assert s < s + 1 and not s > s and ascir.Max(s, s + 2) == s + 2 and ascir.Min(3, 5) == ascir.Mod(7, 4)
    assert SizeExpr("Sqrt(16) + Exp(0) + Log(1)") == 5
    with refused("depends on the sizes"):
        s < 5  # noqa: B015


def test_the_builder_refuses_mistakes():
    g, other = Sketch("s0"), Sketch("s0")
    x = g.load()
    for mistake, words in [
        (lambda: setattr(ops.Abs("abs"), "x1", x), "no input 'x1'"),
        (lambda: setattr(ops.Abs("abs"), "x", 3), "another node's output"),
        (lambda: setattr(ops.Load("load").attr.ir_attr, "ofset", 3), "no attribute 'ofset'"),
        (lambda: g.Add(x, other.load()), "another graph"),
        (lambda: g.Add(x), "takes 2 inputs"),
        (lambda: g.graph.create_size("a b"), "no name for a size"),
        (lambda: tileweld.compile(other.graph), "has no outputs"),
        (lambda: tileweld.compile(other.out(other.Exp(other.load(), dtype=dtypes.float16))), "its dtype is f16"),
        (lambda: other.out(other.load(axis=g.axes)).serialize(), "its own graph"),
    ]:
        with refused(words):
            mistake()


def test_mapped_axes_are_one_loop():
    g = Sketch(5)
    alias = g.graph.create_axis("alias", 5)
    g.graph.set_axis_map({g.axes[0]: [alias]})
    ascir_api.Output(g.graph, g.Store(g.load(axis=[alias])))
    assert "alias" not in ascir.utils.debug_str(g.graph).split("\n", 1)[1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_a_model_whatever_its_name(tmp_path, encoding):
    path, x = tmp_path / "model.onnx", normal(6, 11)
    path.write_text("# a comment\n" + serialize(centred()), encoding, newline="\r\n")
    assert_allclose(feed(tileweld.compile(path, target=CHIP), x)[0], centred_in_numpy(x), atol=1e-6)


def test_a_model_is_cached_and_pickles_and_the_command_line_takes_it(tmp_path, capsys):
    path, x = tmp_path / "graph.txt", normal(6, 11)
    path.write_text(serialize(centred()))
    model = tileweld.compile(path)
    assert tileweld.compile(path)._dispatcher.first.cached
    assert main(["explain", str(path), "--target", CHIP]) == 0
    assert "Mean 'mean_0'" in capsys.readouterr().out
    saved = pickle.dumps(model)
    path.unlink()
    assert_array_equal(feed(pickle.loads(saved), x)[0], feed(model, x)[0])


def test_the_package_loads_on_first_use():
    script = "import sys, tileweld; assert 'google.protobuf' not in sys.modules; tileweld.ascend.HintGraph('g')"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'onnx' not in sys.modules"], check=True)
