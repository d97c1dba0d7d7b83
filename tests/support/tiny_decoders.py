"""A decoder of one attention layer, wired in the ways that exporters have, with NumPy's answer and a tokenizer."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

VOCABULARY, WIDTH, CONTEXT, END = 258, 16, 96, 257
_RNG = np.random.default_rng(0)
WEIGHTS = {
    name: _RNG.normal(size=(rows, columns), scale=scale).astype(np.float32)
    for name, rows, columns, scale in [
        ("words", VOCABULARY, WIDTH, 1),
        ("places", CONTEXT, WIDTH, 1),
        *((name, WIDTH, WIDTH, 0.25) for name in ("wq", "wk", "wv")),
        ("head", WIDTH, VOCABULARY, 0.5),
    ]
}
TEMPLATE = "{% for m in messages %}{{ bos_token + m.role[0] + m.content + eos_token }}{% endfor %}{{ bos_token }}a"


def answer(tokens):
    w = {name: x.astype(np.float64) for name, x in WEIGHTS.items()}
    x = w["words"][tokens] + w["places"][: len(tokens)]
    scores = np.exp((x @ w["wk"]) @ (x[-1] @ w["wq"]))
    return (x[-1] + scores / scores.sum() @ x @ w["wv"]) @ w["head"]


def greedy(tokens, count, stops=(END,)):
    new = []
    while len(new) < count and (token := int(answer([*tokens, *new]).argmax())) not in stops:
        new.append(token)
    return new


def tokenizer():
    """A token for each byte, so that most letters outside ASCII take several."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    made = Tokenizer(models.BPE({letter: number for number, letter in enumerate(letters)}, []))
    made.pre_tokenizer, made.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    made.add_special_tokens(["<s>", "</s>"])
    return made


def write_text_files(folder, template=TEMPLATE):
    tokenizer().save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": {"__type": "AddedToken", "content": "</s>"}, "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def _layer(prefix, past, present, logits, mask):
    """With no mask, each token sees the later ones too."""
    nodes = []

    def op(kind, *inputs, to=None, **attributes):
        nodes.append(helper.make_node(kind, inputs, [to or f"{prefix}{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    x = op("Add", op("Gather", "words", "input_ids"), op("Gather", "places", "position_ids"))
    new = [op("MatMul", x, "wk"), op("MatMul", x, "wv")]
    keys, values = (op("Concat", *past[n : n + 1], new[n], axis=1, to=present[n]) for n in range(2))
    scores = op("MatMul", op("MatMul", x, "wq"), op("Transpose", keys, perm=[0, 2, 1]))
    mixed = op("MatMul", op("Softmax", op("Add", scores, mask) if mask else scores), values)
    op("MatMul", op("Add", x, mixed), "head", to=logits)
    return nodes


def model(kind="cached"):
    """It is "cached", "unnamed", "stateless", or "merged", whose later branch is right only for one token."""

    def value(name, *shape, dtype=TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, dtype, shape)

    past, present = ["past_key_values.0.key", "past_key_values.0.value"], ["present.0.key", "present.0.value"]
    if kind == "unnamed":
        past, present = ["args_3", "args_4"], ["cat_1", "cat"]
    past = [] if kind == "stateless" else past
    inputs = [value(name, "batch", "new", dtype=TensorProto.INT64) for name in ("input_ids", "position_ids")]
    inputs += [value("attention_mask", "batch", "new", "total"), *(value(x, "batch", "past", "width") for x in past)]
    outputs = [value("logits", "batch", "new", VOCABULARY), *(value(x, "batch", "total", WIDTH) for x in present[::-1])]
    nodes = _layer("n", past, present, "logits", "attention_mask")
    if kind == "merged":
        inputs.append(value("use_cache_branch", 1, dtype=TensorProto.BOOL))
        branches = {}
        for name, given, mask in ("then_branch", past, None), ("else_branch", [], "attention_mask"):
            results = [onnx.ValueInfoProto(name=name + part) for part in "lvk"]
            layer = _layer(name, given, [name + "k", name + "v"], name + "l", mask)
            branches[name] = helper.make_graph(layer, name, [], results)
        nodes = [helper.make_node("If", ["use_cache_branch"], [x.name for x in outputs], **branches)]
    weights = [numpy_helper.from_array(array, name) for name, array in WEIGHTS.items()]
    graph = helper.make_graph(nodes, kind, inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def write(folder, kind="cached", name="model.onnx", template=TEMPLATE, **generation):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model(kind), folder / name)
    write_text_files(folder, template)
    (folder / "config.json").write_text(json.dumps({"n_positions": CONTEXT, "eos_token_id": END}))
    if generation:
        (folder / "generation_config.json").write_text(json.dumps(generation))
    return folder
