"""Attention as exporters write it out, and as one op. Every variant has to be one kernel."""

import numpy as np
import pytest
import torch
from sketch import F32, Sketch
from torch_oracle import by_torch, normal, pick

import tileweld

SIZES = [(1, 1, 0), (1, 1, 40), (2, 7, 0), (3, 19, 14), (1, 70, 65)]
FEATURES = ["mask", "added mask", "causal", "grouped", "bias", "cap", "nan guard", "cache"]


class Layer:
    def __init__(self, rng, features):
        self.sketch, self.features = Sketch(), features
        self.shared, self.repeats = pick(rng, 1, 2, 3), pick(rng, 2, 3) if "grouped" in features else 1
        self.heads, self.width = self.shared * self.repeats, pick(rng, 8, 20, 32, 64)
        self.q = self.input(self.heads, "length")
        self.k, self.v = (self.input(self.shared, "length" if "cache" in features else "total") for _ in range(2))

    def input(self, heads, length):
        return self.sketch.input(("batch", heads, length, self.width), F32, normal)

    def scalar(self, value):
        return self.sketch.constant(value, F32)

    def size(self, x, axis):
        return self.sketch.op("Shape", [x], lambda x: [x.shape[axis]], [1], np.int64, start=axis, end=axis + 1)

    def shape(self, *parts):
        tensors = [self.sketch.constant([part]) if isinstance(part, int) else part for part in parts]
        return self.sketch.op("Concat", tensors, lambda *parts: np.concatenate(parts), axis=0)

    def with_past(self, x):
        return self.sketch.op("Concat", [self.input(self.shared, "past"), x], lambda *p: np.concatenate(p, 2), axis=2)

    def for_every_head(self, x):
        op, batch, total = self.sketch.op, self.size(x, 0), self.size(x, 2)
        x = op("Unsqueeze", [x, self.sketch.constant([2])], lambda x, _: x[:, :, None])
        x = op("Expand", [x, self.shape(batch, self.shared, self.repeats, total, self.width)], np.broadcast_to)
        return op("Reshape", [x, self.shape(batch, self.heads, total, self.width)], np.reshape)

    def visible(self, k):
        """The queries are the last of the positions."""
        op, length, total = self.sketch.op, self.size(self.q, 2), self.size(k, 2)
        ones = op("Expand", [self.sketch.constant(True, bool), self.shape(length, total)], np.broadcast_to)
        past = op("Squeeze", [op("Sub", [total, length], np.subtract)], np.squeeze)
        return op("Trilu", [ones, past], np.tril, upper=0)

    def mask(self):
        """With a guard against NaN, some rows hide every key. Else the first key always shows."""
        shown, first = (0.1, False) if "nan guard" in self.features else (0.7, True)

        def sample(rng, shape):
            return (rng.random(shape) < shown) | (first & (np.arange(shape[-1]) == 0))

        return self.sketch.input(("batch", 1, "length", "total"), bool, sample)

    def scores(self, k):
        op, features, hidden = self.sketch.op, self.features, self.scalar(-np.inf)
        turned = op("Transpose", [k], by_torch(lambda k: k.mT), perm=[0, 1, 3, 2])
        s = op("Mul", [op("MatMul", [self.q, turned], by_torch(torch.matmul)), self.scalar(0.25)], np.multiply)
        if "cap" in features:
            s = op(
                "Mul", [op("Tanh", [op("Div", [s, self.scalar(3)], np.divide)], np.tanh), self.scalar(3)], np.multiply
            )
        if "bias" in features:
            s = op("Add", [s, self.sketch.input((1, self.heads, "length", "total"), F32, normal)], np.add)
        if "added mask" in features:
            keys = self.sketch.input(("batch", 1, 1, "total"), bool, lambda _, n: np.indices(n)[-1] % 3 != 2)
            lowest = self.scalar(np.finfo(F32).min)
            s = op("Add", [s, op("Where", [keys, self.scalar(0), lowest], np.where, dtype=F32)], np.add)
        for name, make in ("mask", self.mask), ("causal", lambda: self.visible(k)):
            if name in features:
                s = op("Where", [make(), s, hidden], np.where, dtype=F32)
        return s

    def written_out(self):
        op, k, v = self.sketch.op, self.k, self.v
        present = [k := self.with_past(k), v := self.with_past(v)] if "cache" in self.features else []
        if self.repeats > 1:
            k, v = self.for_every_head(k), self.for_every_head(v)
        p = op("Softmax", [self.scores(k)], by_torch(lambda s: s.softmax(-1)))
        if "nan guard" in self.features:
            p = op("Where", [op("IsNaN", [p], np.isnan, dtype=bool), self.scalar(0), p], np.where, dtype=F32)
        return [op("MatMul", [p, v], by_torch(torch.matmul)), *present]

    def check(self, outputs, opset=21):
        model = tileweld.compile(self.sketch.model(outputs, opset))
        for batch, length, past in SIZES:
            sizes = {"batch": batch, "length": length, "past": past, "total": past + length}
            self.sketch.compare(model, outputs, sizes)
        return model.kernels


def random_features(seed):
    rng = np.random.default_rng(seed)
    return " + ".join(feature for feature in FEATURES if rng.random() < 0.5)


@pytest.mark.parametrize("features", ["", "mask + nan guard", " + ".join(FEATURES), *map(random_features, range(7))])
def test_attention_written_out_is_one_kernel(features):
    layer = Layer(np.random.default_rng(len(features)), features.split(" + "))
    outputs = layer.written_out()
    assert len(layer.check(outputs)) <= len(outputs)  # each new cache is an output, which may take a copy of its own


@pytest.mark.parametrize("features", ["causal", "grouped + mask + nan guard"])
def test_the_attention_op_is_one_kernel(features):
    layer, causal = Layer(np.random.default_rng(len(features)), features.split(" + ")), features == "causal"

    def attend(*operands):
        return torch.nn.functional.scaled_dot_product_attention(*operands, is_causal=causal, enable_gqa=True)

    operands = [layer.q, layer.k, layer.v, *([] if causal else [layer.mask()])]
    y = layer.sketch.op("Attention", operands, by_torch(attend), is_causal=int(causal))
    assert len(layer.check([y], opset=23)) == 1
