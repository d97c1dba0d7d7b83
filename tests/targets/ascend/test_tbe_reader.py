"""A TBE fusion JSON is a model like any other."""

import copy
import json

import numpy as np
import pytest
from test_tbe_round_trip import folded
from test_tbe_writer import SAMPLES, add_conv2d, relu_relu, sample, square

import tileweld
from tileweld.errors import TileweldError, UnsupportedError, ValuesNeeded
from tileweld.frontends import tbe

RNG = np.random.default_rng(0)
A, B = RNG.standard_normal((2, 4, 6), np.float32)
TARGETS = ["cpu", "Ascend910B1"]


def described(name, array, **more):
    return {"name": name, "shape": list(array.shape), "data_type": array.dtype.name, "format": "ND", **more}


def single(kind, inputs, outputs, **attributes):
    """An input that is a list becomes a constant."""
    entry = {"name": "op", "type": kind, "attrs": [{"name": k, "value": v} for k, v in attributes.items()]}
    entry["input_desc"] = [
        described(f"x{n}", np.array(x), **({"const_value": x} if isinstance(x, list) else {}))
        for n, x in enumerate(inputs)
    ]
    entry["output_desc"] = [described(f"y{n}", y) for n, y in enumerate(outputs)]
    return {"op_list": [entry]}


@pytest.mark.parametrize("target", TARGETS)
def test_the_square_job(target):
    sample("square_compile_job.json")
    model = tileweld.compile(SAMPLES / "square_compile_job.json", target=target)
    assert model.run({"x_0": np.float32([1, -2, 3])})[0].tolist() == [1, 4, 9]


def test_ge_s_dialect():
    text = json.dumps(sample("../cann-licensed/ge_accumulate_nv2.json"))
    model = tileweld.compile(text.encode())
    feeds = {x.name: RNG.standard_normal(x.shape).astype(np.float16) for x in model.inputs}
    np.testing.assert_array_equal(model.run(feeds)[0], np.add(*feeds.values()))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_wrapped_job_as_windows_saves_it(tmp_path, encoding):
    text = json.dumps({"job_content": square(), "job_id": 1}, indent=2).replace("\n", "\r\n")
    (path := tmp_path / "job.json").write_bytes(text.encode(encoding))
    assert tileweld.compile(path, target="Ascend910B1").run({"x_0": np.float32([1, 2, 3])})[0].tolist() == [1, 4, 9]


def test_tensors_come_and_go_in_their_storage_formats():
    x = RNG.standard_normal((2, 32, 224, 224), np.float32)
    (y,) = tileweld.compile(json.dumps(relu_relu()).encode()).run({"x": x})
    np.testing.assert_array_equal(y, np.maximum(x, 0).reshape(2, 2, 16, 224, 224).transpose(0, 1, 3, 4, 2))


def test_a_convolution_with_optional_inputs_left_out():
    feeds = {x.name: RNG.standard_normal(x.shape, np.float32) for x in tbe.load(json.dumps(add_conv2d())).inputs}
    (y,) = tileweld.compile(json.dumps(add_conv2d()).encode()).run(feeds)
    windows = np.lib.stride_tricks.sliding_window_view(feeds["x"] + feeds["y"], (3, 3), (2, 3))
    expected = np.einsum("nchwij,ocij->nhwo", windows, feeds["z"], optimize=True)
    np.testing.assert_allclose(y.transpose(0, 2, 3, 1, 4).reshape(expected.shape), expected, atol=2e-3)


def test_a_shape_may_be_an_input():
    document = single("Reshape", [A, np.int64([3, 8])], [A])
    document["op_list"][0]["output_desc"][0]["shape"] = [-1, -1]
    model = tileweld.compile(json.dumps(document).encode(), target="Ascend910B1")
    for shape in [3, 8], [12, 2]:
        np.testing.assert_array_equal(model.run({"x0": A, "x1": np.int64(shape)})[0], A.reshape(shape))


SOFTMAX = np.exp(A) / np.exp(A).sum(0)
WHOLE, DIVISORS = np.int32([-7, -1, 0, 7]), np.int32([2, -3, 5, -2])
OPS = [
    ("Reciprocal", [A], 1 / A, {}),
    ("Rsqrt", [abs(A)], abs(A) ** -0.5, {}),
    ("Sign", [A], np.sign(A), {}),
    ("Relu6", [A * 5], np.clip(A * 5, 0, 6), {}),
    ("Sigmoid", [A], 1 / (1 + np.exp(-A)), {}),
    ("Softplus", [A], np.logaddexp(A, 0), {}),
    ("Gelu", [A], A / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (A + 0.044715 * A**3))), {}),
    ("ReluGrad", [A, B], A * (B > 0), {}),
    ("SquaredDifference", [A, B[0]], (A - B[0]) ** 2, {}),
    ("Greater", [A, B], np.int8(A > B), {}),
    ("GreaterEqual", [A, A], np.int8(A == A), {}),
    ("FloorDiv", [WHOLE, DIVISORS], WHOLE // DIVISORS, {}),
    ("FloorMod", [WHOLE, DIVISORS], WHOLE % DIVISORS, {}),
    ("TruncateDiv", [A, B], np.trunc(A / B), {}),
    ("Cast", [WHOLE], np.int8(WHOLE != 0), {"dst_type": 12}),
    ("Select", [np.int8([1, 0, 0, 1]), A, B], np.stack([A[0], B[1], B[2], A[3]]), {}),
    ("AddN", [A, B, A], A + B + A, {}),
    ("BiasAdd", [A[None], B[:, 0]], A[None] + B[:, :1], {}),
    ("ReduceMeanD", [A], A.mean(1), {"axes": [-1]}),
    ("ReduceMax", [A, [0]], A.max(0, keepdims=True), {"keep_dims": True}),
    ("ReduceSum", [A], A.sum()[None], {}),
    ("SoftmaxV2", [A], SOFTMAX, {"axes": [0]}),
    ("LogSoftmax", [A], np.log(SOFTMAX), {"axis": 0}),
    ("MatMulV2", [A, B, A[:, 0]], A @ B.T + A[:, 0], {"transpose_x2": True}),
    ("Transpose", [A, [1, 0]], A.T, {}),
    ("PadD", [A], np.pad(A, [[1, 0], [2, 3]]), {"paddings": [[1, 0], [2, 3]]}),
    ("StridedSlice", [A, [0, 1], [0, -1], [-1, 2]], A[::-1, 1:-1:2], {"begin_mask": 1, "end_mask": 1}),
    ("Split", [A], np.split(A, 3, 1), {"axis": 1}),
    ("GatherNd", [A, np.int64([[3], [0]])], A[[3, 0]], {}),
    ("Range", [[9], [2], [-3]], np.arange(9, 2, -3), {}),
]


@pytest.mark.parametrize(("kind", "inputs", "expected", "attributes"), OPS, ids=[case[0] for case in OPS])
def test_ops_that_only_other_writers_use(kind, inputs, expected, attributes):
    expected = expected if isinstance(expected, list) else [expected]
    feeds = {f"x{n}": x for n, x in enumerate(inputs) if not isinstance(x, list)}
    found = folded(json.dumps(single(kind, inputs, expected, **attributes)), feeds)
    for got, want in zip(found.values(), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)


def changed(document, path, value):
    document = copy.deepcopy(document)
    *parents, last = path
    node = document
    for key in parents:
        node = node[key]
    if value is ...:
        del node[last]
    else:
        node[last] = value
    return json.dumps(document)


RELU = "op_list", 2
BAD = [
    ('{"op_list": [\n\n{"type": }]}', "line 3: "),
    ('{"job_content": {"SocInfo": {}}}', "job_content: the key 'op_list' is missing"),
    ('{"op_list": []}', "op_list: it has no compute entry"),
    ('{"op_list":' + "[" * 100_000, "nested too deeply"),
    (changed(relu_relu(), (*RELU, "input_desc"), ...), r"op_list\[2\]: the key 'input_desc' is missing"),
    (changed(relu_relu(), (*RELU, "input_desc"), []), r"op_list\[2\].input_desc: Relu takes 1 inputs"),
    (changed(relu_relu(), (*RELU, "input_desc", 0, "name"), "c"), r"input_desc\[0\].name: no output .* is called 'c'"),
    (changed(relu_relu(), (*RELU, "input_desc", 0, "name"), "b"), r"op_list\[2\]: its inputs depend on its own"),
    (changed(relu_relu(), (*RELU, "input_desc", 0, "data_type"), "int32"), "another data_type here"),
    (changed(relu_relu(), (*RELU, "output_desc", 0, "name"), "a"), "'a' names two outputs"),
    (changed(relu_relu(), (*RELU, "output_desc", 0, "data_type"), "real"), r"data_type: 'real' is not one of"),
    (changed(relu_relu(), (*RELU, "output_desc", 0, "data_type"), "int32"), "gives float32, not int32"),
    (changed(relu_relu(), (*RELU, "output_desc", 0, "shape", 1), 3), r"\.shape: it is \[2, 3, 224"),
    (changed(relu_relu(), (*RELU, "output_desc", 0, "ori_shape", 1), "32"), r"ori_shape\[1\]: expected a whole"),
    (json.dumps(single("Add", [A, A.T], [A])), r"op_list\[0\]: .*do not broadcast"),
    (json.dumps(single("ReduceSum", [A], [A], axis=[2])), r"attrs\[0\].value: \[2\] is out of range"),
]


@pytest.mark.parametrize(("text", "message"), BAD, ids=[message for _, message in BAD])
def test_bad_text_names_its_line_or_key(text, message):
    with pytest.raises(TypeError, match=message) as caught:
        tileweld.compile(text.encode())
    assert isinstance(caught.value, TileweldError)


def test_unknown_ops_are_named():
    with pytest.raises(UnsupportedError, match=r"op_list\[2\].type: tileweld lacks 'Mystery'"):
        tileweld.compile(changed(relu_relu(), (*RELU, "type"), "Mystery").encode())


def paths(node, prefix=()):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield (*prefix, key)
        yield from paths(child, (*prefix, key))


def test_no_damaged_document_gives_another_kind_of_error():
    values = [..., None, True, -1, 0, 3, 2**70, 1.5, "", "NC1HWC0", "FRACTAL_Z", "int64", [], [-1], [0, 0], [[1]], {}]
    rng, refused = np.random.default_rng(0), 0
    for document in add_conv2d(), *(single(k, i, y if isinstance(y, list) else [y], **a) for k, i, y, a in OPS):
        places = list(paths(document))
        for _ in range(len(places) // 2):
            text = changed(document, places[rng.integers(len(places))], values[rng.integers(len(values))])
            try:
                tbe.to_graph(tbe.load(text))
            except TileweldError:
                refused += 1
            except ValuesNeeded:
                pass
    assert refused > 100
