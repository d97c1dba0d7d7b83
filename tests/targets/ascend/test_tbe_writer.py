"""Scopes built by hand, against the published hashes and the format's rules."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tileweld.errors import TileweldError
from tileweld.ir.dtypes import DType
from tileweld.ir.sizes import Symbol
from tileweld.targets.ascend.tbe.document import write_document
from tileweld.targets.ascend.tbe.naming import hashed_entries, string_hash
from tileweld.targets.ascend.tbe.registry import REGISTRY, Attribute
from tileweld.targets.ascend.tbe.scope import Description, FusionError, Operator, Port, Scope, data

SAMPLES = Path(__file__).resolve().parents[4] / "shared" / "ascend" / "samples" / "tbe"
SLIDE = {"stride": [1] * 4, "pad_list": [0] * 4, "dilation": [1] * 4}


def plain(*shape, dtype=DType.F32):
    return Description(dtype, shape)


def blocked(n, c, h, w):
    return Description(DType.F32, (n, c, h, w), "NC1HWC0", (n, c // 16, h, w, 16))


X, Y, Z = (data(name, blocked(2, 32, 5, 7)) for name in "xyz")
FILTERS = data("w", plain(32, 32, 1, 1))


def op(name, kind, *inputs, results=None, sizes=None, **attributes):
    ports = tuple(Port(x) if isinstance(x, Operator) else x for x in inputs)
    return Operator(name, kind, ports, results or (ports[0].description,), attributes, sizes)


def written(*members, exports=(), **options):
    scope = Scope.of(*members, exports=exports)
    return json.loads(json.dumps(write_document(scope, "Ascend910A", **options)))


def entries(document, data=False):
    return [entry for entry in document["op_list"] if (entry["type"] == "Data") == data]


def names(items):
    return [item["name"] for item in items]


def relu_relu():
    first = op("a", "ReLU", data("x", plain(2, 32, 224, 224)), results=(blocked(2, 32, 224, 224),))
    return written(first, op("b", "ReLU", first))


def add_conv2d():
    x, y, z = data("x", plain(10, 32, 32, 32)), data("y", plain(10, 32, 32, 32)), data("z", plain(32, 32, 3, 3))
    add = op("a", "Add", x, y, results=(blocked(10, 32, 32, 32),))
    return written(add, op("b", "Conv2D", add, z, results=(blocked(10, 32, 30, 30),), **SLIDE))


def square():
    return written(op("Default/Square-op1", "Square", data("x_0", plain(3))), device=2)


def sample(name):
    if not SAMPLES.is_dir():
        pytest.skip("Huawei's samples are not beside the checkout")
    return json.loads((SAMPLES / name).read_text())


@pytest.mark.parametrize(("text", "expected"), [(b"", 6142509188972423790), (b"abc", 3663726644998027833)])
def test_the_hash_of_a_string(text, expected):
    assert string_hash(text) == expected


@pytest.mark.parametrize("build", [relu_relu, add_conv2d])
def test_the_published_hashes_of_fused_scopes(build):
    published, document = sample(f"{build.__name__}.hash.json"), build()
    assert hashed_entries(document["op_list"]) == published["hashed_op_list"]
    assert document["fusion_op_name"] == f"te_fusion_{build.__name__}_{published['expected_hash']}_0"


def test_the_published_job_of_a_single_op():
    published = sample("square_compile_job.json")["job_content"]
    published["op_list"][1]["pattern"] = "ElemWise"  # neither is hashed
    published["op_list"][1]["output_desc"][0]["name"] = "Default/Square-op1"
    assert square() == published


def test_the_name_ignores_the_names_of_tensors_but_not_their_shapes():
    def name(source, device=0):
        first = op(f"{source.producer.name} 1", "Abs", source)
        return written(first, op("last", "Exp", first), device=device)["fusion_op_name"]

    assert name(X) == name(Y) != name(FILTERS)
    assert name(X).startswith("te_fusion_abs_exp_") and name(X, 3) == name(X)[:-1] + "3"


def test_each_use_of_an_outside_tensor_and_each_placeholder_has_a_data_entry():
    first = op("a", "Conv2D", X, FILTERS, **SLIDE)
    second = op("b", "Conv2D", first, FILTERS, data("bias", plain(32)), **SLIDE)
    document = written(first, second, op("c", "Mul", second, X), scope_id=7)
    assert names(document["op_list"]) == [*"xw", "optional_0", "optional_1", "w", "bias", "optional_2", *"xabc"]
    assert entries(document)[1]["input_desc"][3] == {"name": "optional_2", "shape": "NULL", "data_type": 0}
    assert (document["full_name"], document["scope_id"]) == ("FusionOp_Conv2D_Conv2D_Mul", 7)
    assert [entry["pattern"] for entry in entries(document)] == ["Convolution", "Convolution", "ElemWise"]
    assert {entry["op_name"] for entry in entries(document)} == {document["fusion_op_name"]}


def test_inputs_that_only_order_effects_are_skipped():
    first = replace(op("a", "Abs", X), after=(op("earlier", "Exp", Y),))
    assert names(written(first, op("b", "Neg", first))["op_list"]) == ["x", "a", "b"]


def test_variadic_inputs_are_numbered():
    first = op("a", "Abs", X)
    _, total = entries(written(first, op("b", "AddN", Y, first, Z, sizes=(3,), N=3)))
    assert [item["dyn_index"] for item in total["input_desc"]] == [0, 1, 2]


@pytest.mark.parametrize(("users", "labels"), [([1], [0]), ([3], [0, 0]), ([2, 1], [0, 0, 1]), ([1, 2], [0, 1, 1])])
def test_reused_outputs(users, labels):
    first = op("a", "ReLUV2", X, results=(plain(4), plain(4, dtype=DType.U8))[: len(users)])
    outside = [Port(first, number) for number, count in enumerate(users) for _ in range(count)]
    last = op("b", "Abs", outside.pop())
    document = written(first, last, exports=(*outside, Port(last), Port(last)))
    entry, final = entries(document)
    assert [item["output_index"] for item in entry["output_desc"]] == labels
    assert (len(entry["output_data_desc"]), len(final["output_desc"])) == (len(users), 1)
    assert names(entries(document, data=True)) == ["x", "a_1"][: len(users)]
    for position, stub in list(enumerate(entry["output_desc"]))[len(users) :]:
        assert (stub["name"], stub["shape"], len(stub)) == (f"a_{position}", [], 12)
        assert stub["data_type"] == ["float32", "uint8"][len(users) - 1]


@pytest.mark.parametrize(
    ("kind", "size", "order"),
    [
        ("Sub", 4, "01"),
        ("Conv2DBackpropInput", 4, "10"),
        ("Conv2DBackpropFilter", 4, "10"),
        ("Conv2DBackpropInput", Symbol("n"), "210"),
        ("Conv2DBackpropFilter", Symbol("n"), "120"),
        ("LogSoftmaxGrad", 4, "10"),
        ("LayerNormGrad", 4, "10234"),
        ("LayerNormXBackprop", 4, "10234"),
        ("LayerNormXBackpropV2", 4, "10234"),
        ("LayerNormBetaGammaBackprop", 4, "1023"),
        ("MinimumGrad", 4, "201"),
        ("MaximumGrad", Symbol("n"), "201"),
        ("ApplyCenteredRMSProp", 4, "012356784"),
    ],
)
def test_the_order_of_inputs(kind, size, order):
    document = written(op("a", kind, *(data(name, plain(size)) for name in sorted(order))))
    assert names(entries(document)[0]["input_desc"]) == names(entries(document, data=True)) == list(order)


def test_data_beside_a_convolution_is_reshaped():
    conv = op("a", "Conv2D", X, FILTERS, **SLIDE)
    add, total = op("b", "Add", Y, Z), op("c", "AddN", conv, Y, Z, sizes=(3,))
    members = conv, add, total, op("d", "ReluGradV2", total, Z)
    document, whole, merged = written(*members), [2, 2, 5, 7, 16], [2, 2, 35, 16]
    copies = [entry["output_desc"][0] for entry in entries(document, data=True)][4:]
    assert [copy["shape"] for copy in copies] == [merged, whole, merged, merged, merged]
    assert [copy["data_type"] for copy in copies] == ["float32"] * 4 + ["bool"]
    assert all(item["shape"] == whole for entry in entries(document)[1:] for item in entry["input_desc"])
    assert all(entry["output_desc"][0]["shape"] == whole for entry in entries(written(*members[1:]), data=True))


def test_descriptors():
    mask, scalar = data("m", plain(Symbol("n"), 3, dtype=DType.BOOL)), replace(plain(), value=np.float32(0.1))
    choice = op("a", "SelectV2", mask, data("c", scalar), data("v", plain(3)), results=(plain(Symbol("n"), 3),))
    (entry,) = entries(written(choice))
    first, second, third = entry["input_desc"]
    assert (entry["unknown_shape"], entry["pattern"]) == (True, "Broadcast")
    assert (first["shape"], first["data_type"], first["format"], first["ori_format"]) == ([-1, 3], "int8", "ND", "NCHW")
    assert (second["shape"], second["const_value"]) == ([1], [0.10000000149011612])
    assert "const_value" not in third and "attrs" not in entry and "attr_desc" not in entry
    (volume,) = entries(written(op("a", "Conv3D", *[data("x", plain(1, 1, 1, 1, 1))] * 2, format="NCDHW")))
    assert [volume["output_desc"][0][key] for key in ("format", "ori_format")] == ["NCDHW"] * 2


def test_attributes(monkeypatch):
    declared = Attribute("alpha", "float32", 0.1), Attribute("unset", "int32"), Attribute("isRef", "bool", True)
    monkeypatch.setitem(REGISTRY, "Abs", replace(REGISTRY["Abs"], attributes=declared))
    (entry,) = entries(written(op("a", "Abs", X)))
    assert entry["attrs"][1] == {"name": "unset", "valid": False}
    assert (names(entry["attrs"]), entry["attr_desc"]) == (["alpha", "unset", "isRef"], [0.10000000149011612])


def test_respelt_types():
    kinds = "ReLU ReLUV2 ReLU6 GeLU FastGeLU PReLU SeLU ReLU6Grad FastGeLUGrad Pad Concat Gather TransposeNOD"
    spelt = "Relu ReluV2 Relu6 Gelu FastGelu PRelu Selu Relu6Grad FastGeluGrad PadD ConcatD GatherV2 Transpose"
    assert [entries(written(op("a", kind, X, sizes=(1,))))[0]["type"] for kind in kinds.split()] == spelt.split()


FIRST, CONV = op("a", "Abs", X), op("conv", "Conv2D", X, FILTERS, **SLIDE)
PAIR = Scope.of(FIRST, op("b", "Add", FIRST, X))
REJECTED = [
    ("is no operator", Scope.of(X.producer, FIRST)),
    ("lists 1 inputs, but reads 2", replace(PAIR, inputs=(X,))),
    ("dyn_input_sizes .1, 1.", Scope.of(op("b", "AddN", X, Y, sizes=(1, 1)))),
    ("dyn_input_sizes .3.", Scope.of(op("b", "AddN", X, Y, sizes=(3,)))),
    ("no dyn_input_sizes", Scope.of(op("b", "AddN", X, Y))),
    ("output_used_num .1, 1.", replace(PAIR, output_used_num={FIRST: (1, 1)})),
    ("needs an input from outside", Scope.of(CONV, op("b", "Add", CONV, CONV))),
    ("needs an input from outside", Scope.of(CONV, op("b", "AddN", CONV, sizes=(1,)))),
    ("needs an input from outside", Scope.of(CONV, op("b", "ReluGradV2", CONV, CONV))),
    ("a cycle", Scope.of(FIRST, op("b", "Add", FIRST, op("far", "Neg", op("outside", "Exp", FIRST))))),
    ("a cycle", Scope.of(FIRST, replace(op("b", "Neg", FIRST), after=(op("outside", "Exp", FIRST),)))),
]


@pytest.mark.parametrize(("reason", "scope"), REJECTED)
def test_rejections(reason, scope):
    with pytest.raises(FusionError, match=f"^Fusion Error: .*{reason}") as caught:
        write_document(scope, "Ascend910A")
    assert isinstance(caught.value, TileweldError)
