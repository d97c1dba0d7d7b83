"""Damages the project's own models, in their bytes and in their structure.

Run with `FIRST LAST [--run]`, this file tries the mutants with those seeds, and prints each that gives
anything but a result or a TileweldError. They go through every pass, and with `--run` are also built and run.
"""

from __future__ import annotations

import random
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper, parser

import tileweld
from tileweld.errors import CompilerBug
from tileweld.ir.trace import Trace
from tileweld.ir.variants import Variant
from tileweld.options import Options
from tileweld.store.cache import Cache
from tileweld.store.sources import ModelSource
from tileweld.targets.backend import Request
from tileweld.targets.cpu.backend import CpuBackend
from tileweld.targets.cpu.isa import choose

_HEAD = '<ir_version: 10, opset_import: ["": 20, "local": 1]>'
_TEXTS = [
    """control (float[n, 4] x, int64 count, bool flag) => (float[n, 4] y, float[m, n] sums) <int64[1] last = {1}> {
        y, sums = Loop(count, flag, x) <body = step (int64 i, bool on, float[n, 4] v)
                => (bool still, float[n, 4] w, float[n] sum) {
            still = Identity(on)
            w = If(on) <then_branch = yes () => (float[n, 4] a) { a = Add(v, x) },
                        else_branch = no () => (float[n, 4] b) { b = local.Twice <k = 2.0> (v) }>
            sum = ReduceSum <keepdims = 0> (w, last) }> }
    <domain: "local", opset_import: ["": 20]>
    Twice <k> (p) => (q) { q = LeakyRelu <alpha: float = @k> (p) }""",
    """sequences (float[n, 4] x, float[4] h) => (float[4] last, float[n, 4] y) <int64 zero = {0}> {
        last, all = Scan <num_scan_inputs = 1, body = step (float[4] s, float[4] row) => (float[4] t, float[4] u) {
            t = Mul(s, row)
            u = Tanh(t) }> (h, x)
        rows = SplitToSequence <axis = 1> (all)
        first = SequenceAt(rows, zero)
        more = SequenceInsert(rows, first)
        y = ConcatFromSequence <axis = 1> (more) }""",
    """measured (float[n, 4] x) => (float[k] y, int64[n, 2] where) <int64[1] two = {2}, float zero = {0}> {
        positive = Greater(x, zero)
        places = NonZero(positive)
        rows = Transpose(places)
        picked = GatherND(x, rows)
        y = ScatterND(x, rows, picked)
        best, where = TopK(x, two) }""",
    """foreign (float[n] x) => (float[n] y) <string[1] tail = {"0"}> {
        text = Cast <to = 8> (x)
        longer = StringConcat(text, tail)
        back = Cast <to = 1> (longer)
        y = Relu(back) }""",
    """windows (float[n, 2, 6, 6] x) => (float[n, 2] y)
            <float[2, 2, 1, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}, float[4] scales = {1, 1, 2, 2}, int64[2] to = {0, -1}> {
        a = Conv <pads = [0, 1, 0, 1], strides = [1, 2], dilations = [1, 1], group = 1> (x, w)
        b = Resize <mode = "linear"> (a, "", scales)
        c = MaxPool <kernel_shape = [2, 2], auto_pad = "SAME_UPPER"> (b)
        d = ConvTranspose <strides = [2, 1]> (c, w)
        e = GlobalAveragePool(d)
        y = Reshape(e, to) }""",
    """layers (float[t, n, 2] x) => (float[t, 1, n, 1] y, int32[t, n, 1] z)
            <float[1, 4, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}, float[1, 4, 1] r = {1, 2, 3, 4}, int8[2, 1] k = {3, -4}> {
        y = LSTM <hidden_size = 1, direction = "reverse"> (x, w, r)
        codes, scale, zero = DynamicQuantizeLinear(x)
        z = MatMulInteger(codes, k, zero) }""",
]
_NUMBERS = [0, 1, -1, 2, -2, 3, 5, 33, 1000, 2**31, -(2**31), 2**40, 2**63 - 1, -(2**63)]
_FLOATS = [0.0, -1.0, 0.5, 1e30, 1e-30, float("inf"), float("nan")]
_OPS = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})


def originals() -> list[onnx.ModelProto]:
    files = sorted(Path(__file__).parents[2].glob("targets/ascend/fusion_suite/*.onnxtxt"))[:4]
    models = [parser.parse_model(text) for text in (*(_HEAD + text for text in _TEXTS), *map(Path.read_text, files))]
    for model in models[: len(_TEXTS)]:
        for output in model.graph.output:
            output.type.tensor_type.ClearField("shape")
    return models


def mutant(models: list[onnx.ModelProto], seed: int) -> bytes:
    chance, model = random.Random(seed), onnx.ModelProto()
    model.CopyFrom(chance.choice(models))
    if chance.random() < 0.2:
        data = bytearray(model.SerializeToString())
        start = chance.randrange(len(data))
        data[start : start + chance.choice([0, 1, 1, 1, 1, 8])] = chance.randbytes(chance.choice([0, 1, 1, 1]))
        return bytes(data)
    for _ in range(chance.choice([1, 1, 2, 3])):
        parts = list(_messages(model))
        kind = chance.choice([kind for kind in _CHANGES if any(isinstance(part, kind) for part in parts)])
        _CHANGES[kind](chance.choice([part for part in parts if isinstance(part, kind)]), parts, chance)
    return model.SerializeToString()


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _messages(part)


def _edit(items, new, chance):
    """Replaces, drops or adds an item of a repeated field."""
    place, action = chance.randrange(len(items) or 1), chance.random()
    if items and action < 0.6:
        items[place] = new
    elif items and action < 0.8:
        del items[place]
    else:
        items.append(new)


def _change_node(node, parts, chance):
    names = ["", *(name for part in parts if isinstance(part, onnx.NodeProto) for name in part.input)]
    action = chance.randrange(5)
    if action == 0:
        node.op_type = chance.choice(_OPS)
    elif action == 1:
        _edit(node.output, chance.choice(["", "fresh"]), chance)
    elif action == 2 and onnx.defs.has(node.op_type, node.domain):
        for name, schema in sorted(onnx.defs.get_schema(node.op_type, node.domain).attributes.items()):
            if chance.random() < 0.3:
                _change_attribute(node.attribute.add(name=name, type=int(schema.type)), parts, chance)
    else:
        _edit(node.input, chance.choice(names), chance)


def _change_attribute(attribute, parts, chance):
    if chance.random() < 0.1:
        attribute.type = chance.choice(AttributeProto.AttributeType.values())
    attribute.i, attribute.f = chance.choice(_NUMBERS), chance.choice(_FLOATS)
    attribute.s = chance.choice([b"", b"\xff", b"none", b"max", b"VALID", b"cubic", b"bidirectional", b"...i,i->"])
    _edit(attribute.ints, chance.choice(_NUMBERS), chance)
    _edit(attribute.floats, chance.choice(_FLOATS), chance)


def _change_tensor(tensor, parts, chance):
    action = chance.randrange(6)
    if action == 0:
        _edit(tensor.dims, chance.choice(_NUMBERS), chance)
    elif action == 1:
        tensor.data_type = chance.randrange(30)
    else:
        shape = list(tensor.dims)
        if action == 2:
            _edit(shape, chance.randrange(4), chance)
        if tensor.data_type in (TensorProto.INT64, TensorProto.FLOAT) and all(0 <= size < 100 for size in shape):
            whole = tensor.data_type == TensorProto.INT64
            values = chance.choices(_NUMBERS if whole else _FLOATS, k=min(int(np.prod(shape)), 16))
            array = np.resize(np.array(values, np.int64 if whole else np.float32), shape)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _change_type(tensor, parts, chance):
    sizes = [dim.dim_param or dim.dim_value for dim in tensor.shape.dim]
    _edit(sizes, chance.choice([*_NUMBERS, "n", "other", "n"]), chance)
    if chance.random() < 0.4:
        tensor.elem_type = chance.randrange(30)
    else:
        tensor.shape.CopyFrom(helper.make_tensor_type_proto(1, sizes).tensor_type.shape)


def _change_graph(graph, parts, chance):
    items = chance.choice([graph.node, graph.input, graph.output, graph.output])
    if items and chance.random() < 0.5:
        del items[chance.randrange(len(items))]
    elif items:
        items.append(chance.choice(items))


def _change_opset(opset, parts, chance):
    opset.version = chance.randrange(1, 30)


_CHANGES = {
    onnx.NodeProto: _change_node,
    AttributeProto: _change_attribute,
    TensorProto: _change_tensor,
    onnx.TypeProto.Tensor: _change_type,
    onnx.GraphProto: _change_graph,
    onnx.OperatorSetIdProto: _change_opset,
}


def survives(data: bytes, run: bool = False) -> bool:
    """Whether it compiles, or with `run`, runs. A TileweldError is caught, unless it reports a bug."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if run:
                model = tileweld.compile(data)
                shapes = [[size if isinstance(size, int) else 3 for size in info.shape] for info in model.inputs]
                if all(np.prod([size or 1 for size in shape], dtype=float) < 1e7 for shape in shapes):
                    model.run({x.name: np.ones(shape, x.dtype) for x, shape in zip(model.inputs, shapes, strict=True)})
            else:
                request = Request(ModelSource(data), Variant(), Cache(), Trace())
                CpuBackend(Options.checked()).program(request, choose(None), lambda unit: None)
    except tileweld.TileweldError as error:
        if isinstance(error, CompilerBug) or "the C compiler" in str(error):
            raise
        return False
    return True


if __name__ == "__main__":
    models = originals()
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            survives(mutant(models, seed), "--run" in sys.argv)
        except Exception:
            print(f"seed {seed}:", traceback.format_exc(-2), flush=True)
