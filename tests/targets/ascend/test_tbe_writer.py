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
from tileweld.targets.ascend.tbe.scope import Description, FusionError, Op, Scope, data

SAMPLES = Path(__file__).resolve().parents[4] / "shared" / "ascend" / "samples" / "tbe"
SLIDE = {"stride": [1] * 4, "pad_list": [0] * 4, "dilation": [1] * 4}


def plain(*shape, dtype=DType.F32):
    return Description(dtype, shape)


def blocked(n, c, h, w):
    return Description(DType.F32, (n, c, h, w), "NC1HWC0", (n, c // 16, h, w, 16))


X, Y, Z = (data(name, blocked(2, 32, 5, 7)) for name in "xyz")
FILTERS = data("w", plain(32, 32, 1, 1))


def op(name, kind, *inputs, result=None, **attributes):
    return Op(name, kind, inputs, result or inputs[0].description, attributes)


def written(*members, exports=(), **options):
    scope = Scope(members, exports)
    return json.loads(json.dumps(write_document(scope, "Ascend910A", **options)))


def entries(document, data=False):
    return [entry for entry in document["op_list"] if (entry["type"] == "Data") == data]


def names(items):
    return [item["name"] for item in items]


def relu_relu():
    first = op("a", "ReLU", data("x", plain(2, 32, 224, 224)), result=blocked(2, 32, 224, 224))
    return written(first, op("b", "ReLU", first))


def add_conv2d():
    x, y, z = data("x", plain(10, 32, 32, 32)), data("y", plain(10, 32, 32, 32)), data("z", plain(32, 32, 3, 3))
    add = op("a", "Add", x, y, result=blocked(10, 32, 32, 32))
    return written(add, op("b", "Conv2D", add, z, result=blocked(10, 32, 30, 30), **SLIDE))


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
        first = op(f"{source.name} 1", "Abs", source)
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


def test_variadic_inputs_are_numbered():
    first = op("a", "Abs", X)
    _, total = entries(written(first, op("b", "Concat", Y, first, Z, axis=0)))
    assert [item["dyn_index"] for item in total["input_desc"]] == [0, 1, 2]


@pytest.mark.parametrize(("users", "labels"), [(1, [0]), (2, [0, 0]), (3, [0, 0])])
def test_reused_outputs(users, labels):
    first = op("a", "Abs", X)
    last = op("b", "Abs", first)
    entry, final = entries(written(first, last, exports=(*[first] * (users - 1), last, last)))
    assert [item["output_index"] for item in entry["output_desc"]] == labels
    assert (len(entry["output_data_desc"]), len(final["output_desc"])) == (1, 1)
    for stub in entry["output_desc"][1:]:
        assert (stub["name"], stub["shape"], stub["data_type"], len(stub)) == ("a_1", [], "float32", 12)


def test_data_beside_a_convolution_is_reshaped():
    members = op("a", "Conv2D", X, FILTERS, **SLIDE), op("b", "Add", Y, Z), op("c", "Mul", Y, Z)
    document, whole, merged = written(*members), [2, 2, 5, 7, 16], [2, 2, 35, 16]
    copies = [entry["output_desc"][0] for entry in entries(document, data=True)][4:]
    assert [copy["shape"] for copy in copies] == [merged, whole, whole, whole]
    assert all(item["shape"] == whole for entry in entries(document)[1:] for item in entry["input_desc"])
    assert all(entry["output_desc"][0]["shape"] == whole for entry in entries(written(*members[1:]), data=True))


def test_descriptors():
    mask, scalar = data("m", plain(Symbol("n"), 3, dtype=DType.BOOL)), replace(plain(), value=np.float32(0.1))
    choice = op("a", "SelectV2", mask, data("c", scalar), data("v", plain(3)), result=plain(Symbol("n"), 3))
    (entry,) = entries(written(choice))
    first, second, third = entry["input_desc"]
    assert (entry["unknown_shape"], entry["pattern"]) == (True, "Broadcast")
    assert (first["shape"], first["data_type"], first["format"], first["ori_format"]) == ([-1, 3], "int8", "ND", "NCHW")
    assert (second["shape"], second["const_value"]) == ([1], [0.10000000149011612])
    assert "const_value" not in third and "attrs" not in entry and "attr_desc" not in entry
    (volume,) = entries(written(op("a", "Conv3D", *[data("x", plain(1, 1, 1, 1, 1))] * 2, format="NCDHW")))
    assert [volume["output_desc"][0][key] for key in ("format", "ori_format")] == ["NCDHW"] * 2


def test_an_attribute_with_no_value_is_not_valid():
    (entry,) = entries(written(op("a", "TransData", X, src_format="NCHW")))
    assert entry["attrs"][1] == {"name": "dst_format", "valid": False}
    assert (names(entry["attrs"]), entry["attr_desc"]) == (["src_format", "dst_format", "groups"], ["NCHW", 1])


def test_respelt_types():
    spelt = [entries(written(op("a", kind, X)))[0]["type"] for kind in ("ReLU", "Concat", "Gather")]
    assert spelt == ["Relu", "ConcatD", "GatherV2"]


FIRST, CONV = op("a", "Abs", X), op("conv", "Conv2D", X, FILTERS, **SLIDE)
REJECTED = [
    ("is empty", Scope(())),
    ("is no operator", Scope((X, FIRST))),
    ("needs an input from outside", Scope((CONV, op("b", "Add", CONV, CONV)))),
    ("a cycle", Scope((FIRST, op("b", "Add", FIRST, op("far", "Neg", op("outside", "Exp", FIRST)))))),
]


@pytest.mark.parametrize(("reason", "scope"), REJECTED)
def test_rejections(reason, scope):
    with pytest.raises(FusionError, match=f"^Fusion Error: .*{reason}") as caught:
        write_document(scope, "Ascend910A")
    assert isinstance(caught.value, TileweldError)
